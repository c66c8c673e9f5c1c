"""What the benchmarks share: an instrumented process, interleaved timing, and Markdown tables."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import provider_drift

from .overhead.worker import create_providers


@contextmanager
def instrument_in_memory(**settings: Any) -> Iterator[InMemoryMetricReader]:
    """Instrument with new providers that export nothing, and yield their metric reader."""
    tracer_provider, meter_provider, reader = create_providers()
    provider_drift.instrument(tracer_provider=tracer_provider, meter_provider=meter_provider, **settings)
    try:
        yield reader
    finally:
        provider_drift.uninstrument()


def measure_seconds(function: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    start_seconds = clock()
    function()
    return clock() - start_seconds


def compare_durations(
    *functions: Callable[[], object], round_count: int, clock: Callable[[], float] = time.process_time
) -> list[tuple[float, float]]:
    """Call `functions` in turn. Return each one's median seconds, and its median ratio to the first."""
    rounds = [[measure_seconds(function, clock) for function in functions] for _ in range(round_count)]
    return [
        (
            statistics.median(durations[index] for durations in rounds),
            statistics.median(durations[index] / durations[0] for durations in rounds),
        )
        for index in range(len(functions))
    ]


def print_row(*cells: object) -> None:
    print("|", *(f"{cell} |" for cell in cells), flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---|" + "--:|" * (len(titles) - 1))

"""Makes each call twice in a row, with and without the patches, so that both run at the same CPU speed."""

import gc
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

import provider_drift
from benchmarks.measurement import measure_seconds
from benchmarks.overhead.worker import PatchToggle, create_providers
from provider_drift import _state

WARMUP_PAIR_COUNT = 8

type Calls = Iterator[Callable[[], object]]
"""Yields functions that make one call. The generator's own calls are instrumented, but not timed."""


@dataclass(kw_only=True)
class Samples:
    """Each pair of seconds is for one call: without instrumentation, then with it."""

    cpu_pairs: list[tuple[float, float]] = field(default_factory=list)
    latency_pairs: list[tuple[float, float]] = field(default_factory=list)
    cause_counts: Counter[str | None] = field(default_factory=Counter)
    """Of the timed calls' spans."""

    def __add__(self, other: Samples) -> Samples:
        return Samples(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def format_cells(self) -> list[str]:
        added_cpu, added_latencies = (
            [own - baseline for baseline, own in pairs] for pairs in (self.cpu_pairs, self.latency_pairs)
        )
        baseline_seconds = statistics.mean(baseline for baseline, _ in self.cpu_pairs)
        error_seconds = statistics.stdev(added_cpu) / len(added_cpu) ** 0.5
        percentiles = statistics.quantiles(added_latencies, n=100, method="inclusive")
        return [
            f"{statistics.mean(added_cpu) * 1e6:,.0f} ± {error_seconds * 1e6:,.0f}",
            f"{baseline_seconds * 1e6:,.0f}",
            f"{statistics.mean(added_cpu) / baseline_seconds:.2f}",
            *(f"{percentiles[index] * 1e3:.1f}" for index in (49, 98, 0)),
        ]


COLUMN_TITLES = ("Added CPU, µs", "Plain call, µs", "Ratio", "Added ms: p50", "p99", "p1 (noise)")


class _CauseRecorder(SpanProcessor):
    def __init__(self) -> None:
        self.causes: list[Any] = []

    def on_end(self, span: ReadableSpan) -> None:
        self.causes.append(span.attributes.get("provider_drift.miss.cause"))


def wait_for_history() -> None:
    """Wait for the history's thread. `provider_drift.flush()` would also collect the metrics."""
    _state.active.analyzer.flush_history(1)


def measure_pairs(
    workloads: Mapping[str, Calls],
    pair_count: int,
    *,
    clients: tuple[str, ...] = ("openai",),
    thread_count: int = 1,
    **settings: Any,
) -> dict[str, Samples]:
    """Time `pair_count` pairs of each workload, round-robin. A pair has one call for each thread."""
    tracer_provider, meter_provider, _ = create_providers()
    tracer_provider.add_span_processor(recorder := _CauseRecorder())
    samples, rng = {name: Samples() for name in workloads}, random.Random(0)

    def set_up(*_: object) -> None:
        provider_drift.instrument(tracer_provider=tracer_provider, meter_provider=meter_provider, **settings)

    def measure_pair(calls: Calls) -> Samples:
        functions, cpu_seconds, latencies = [next(calls) for _ in range(thread_count)], {}, {}
        wait_for_history()
        gc.collect(1)
        recorder.causes.clear()
        for is_enabled in rng.sample((False, True), 2):
            toggle.set_enabled(is_enabled)
            start_seconds = time.process_time()
            latencies[is_enabled] = list(map_calls(measure_latency, functions))
            wait_for_history()
            gc.collect(1)  # otherwise the call that allocates most would collect the garbage of all
            cpu_seconds[is_enabled] = (time.process_time() - start_seconds) / thread_count
        toggle.set_enabled(True)
        if len(recorder.causes) != thread_count:
            raise RuntimeError(f"expected {thread_count} spans in a pair, not {len(recorder.causes)}")
        return Samples(
            cpu_pairs=[(cpu_seconds[False], cpu_seconds[True])],
            latency_pairs=list(zip(latencies[False], latencies[True], strict=True)),
            cause_counts=Counter(recorder.causes),
        )

    measure_latency = partial(measure_seconds, clock=time.perf_counter)
    with ExitStack() as stack:
        toggle = PatchToggle(set_up, tracer_provider, meter_provider, *clients)
        stack.callback(provider_drift.uninstrument)
        map_calls = stack.enter_context(ThreadPoolExecutor(thread_count)).map if thread_count > 1 else map
        for index in range(-WARMUP_PAIR_COUNT, pair_count):
            for name in rng.sample(list(workloads), len(workloads)):
                pair = measure_pair(workloads[name])
                if index >= 0:
                    samples[name] += pair
    return samples

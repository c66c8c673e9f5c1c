"""Measures one instrumentor: reads workload names from stdin, and prints one round's result for each."""

import gc
import importlib
import json
import logging
import os
import pkgutil
import socket
import sys
import time
import warnings
from collections import ChainMap, Counter
from typing import Any

import openai
from openai.resources import Embeddings, chat
from openai.resources.responses import Responses
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, DEFAULT_ON

from .instrumentors import PROVIDER_DRIFT, SETUP_FUNCTIONS, SetupFunction
from .other_clients import OFFLINE_ENVIRONMENT, PATCHED_CLASS_PATHS
from .workloads import WORKLOADS

_PATCHED_CLASSES = (
    *(openai.OpenAI, openai.AsyncOpenAI, openai.Stream, openai.AsyncStream),
    *(chat.Completions, chat.AsyncCompletions, Embeddings),
    Responses,
)

MIN_CALLS_PER_ROUND = 8
"""Equals provider-drift's metric batch size, so that every round includes a flush of the batch."""


class SpanCounter(SpanProcessor):
    span_count = 0

    def on_end(self, span: Any) -> None:
        self.span_count += 1


def create_providers(is_sampled: bool = True) -> tuple[Any, MeterProvider, InMemoryMetricReader]:
    tracer_provider: Any = TracerProvider(DEFAULT_ON if is_sampled else ALWAYS_OFF)
    tracer_provider.span_counter, tracer_provider.is_sampled = SpanCounter(), is_sampled
    tracer_provider.add_span_processor(tracer_provider.span_counter)
    reader = InMemoryMetricReader()
    return tracer_provider, MeterProvider([reader]), reader


def _snapshot_attributes(client: str) -> dict[tuple[Any, str], Any]:
    """Return the functions of the module `client`, and the attributes of the classes that may be patched."""
    roots = [*_PATCHED_CLASSES, *map(pkgutil.resolve_name, PATCHED_CLASS_PATHS.get(client, ()))]
    classes = {cls for root in roots for cls in root.__mro__ if cls.__module__.startswith(("openai", client))}
    module = importlib.import_module(client)
    functions = {(module, name): value for name, value in vars(module).copy().items() if callable(value)}
    return functions | {(cls, name): value for cls in classes for name, value in vars(cls).items()}


class PatchToggle:
    """Applies and reverts an instrumentor's patches, since several instrumentors cannot be disabled."""

    def __init__(
        self, set_up: SetupFunction, tracer_provider: Any, meter_provider: Any, *clients: str
    ) -> None:
        originals = ChainMap(*map(_snapshot_attributes, clients))
        set_up(tracer_provider, meter_provider)
        patches = {
            key: value
            for key, value in ChainMap(*map(_snapshot_attributes, clients)).items()
            if originals.get(key, self) is not value
        }
        self._attributes = {True: patches, False: {key: originals.get(key) for key in patches}}

    def set_enabled(self, is_enabled: bool) -> None:
        for (cls, name), value in self._attributes[is_enabled].items():
            if value is not None:
                setattr(cls, name, value)
            elif name in vars(cls):
                delattr(cls, name)


def disable_network() -> None:
    def raise_network_error(*args: Any, **kwargs: Any) -> None:
        raise OSError("network access is disabled in the benchmark")

    socket.socket.connect = socket.socket.connect_ex = socket.getaddrinfo = raise_network_error


def main(instrumentor: str, is_sampled: bool, companion: str | None, client: str) -> None:
    os.environ.update(OFFLINE_ENVIRONMENT)
    disable_network()
    logging.disable(logging.WARNING)  # some peers exceed the span limits, and the SDK logs each occurrence
    warnings.filterwarnings("ignore", "Pydantic serializer")  # one peer triggers this for each embedding
    tracer_provider, meter_provider, _ = create_providers(is_sampled)
    span_counter = tracer_provider.span_counter
    if companion:
        SETUP_FUNCTIONS[companion](tracer_provider, meter_provider)
    toggle = PatchToggle(SETUP_FUNCTIONS[instrumentor], tracer_provider, meter_provider, client)
    current_name, runners = None, {}
    for round_index, name in enumerate(map(str.strip, sys.stdin)):
        workload = WORKLOADS[name]
        if name != current_name:
            current_name = name
            runners = {is_enabled: workload.create_runner() for is_enabled in (False, True)}
            for is_enabled, make_calls in runners.items():
                toggle.set_enabled(is_enabled)
                needs_warmup = is_enabled and instrumentor == PROVIDER_DRIFT
                make_calls(max(MIN_CALLS_PER_ROUND, workload.warmup_call_count if needs_warmup else 0))
            gc.collect()
            gc.freeze()
        cpu_seconds, span_counts = Counter(), Counter()
        for is_enabled, make_calls in runners.items():
            toggle.set_enabled(is_enabled)
            make_calls(max(2, workload.batch_size))  # refill the CPU caches after the other workers' rounds
        # ABBA order cancels a linear change in CPU speed. Alternating it with BAAB cancels warm-up effects.
        order = (True, False, False, True) if round_index % 2 else (False, True, True, False)
        for is_enabled in order * (MIN_CALLS_PER_ROUND // workload.batch_size // 2 or 1):
            toggle.set_enabled(is_enabled)
            start_span_count, start_seconds = span_counter.span_count, time.process_time()
            runners[is_enabled](workload.batch_size)
            cpu_seconds[is_enabled] += time.process_time() - start_seconds
            span_counts[is_enabled] += span_counter.span_count - start_span_count
        is_instrumented = span_counts[True] > span_counts[False] or not is_sampled or companion
        call_count = max(MIN_CALLS_PER_ROUND, 2 * workload.batch_size)
        added_microseconds = (cpu_seconds[True] - cpu_seconds[False]) / call_count * 1e6
        print(json.dumps(added_microseconds if is_instrumented else None), flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))

"""Open streams, large prompts, metric collection and `summary()`: `python -m benchmarks.limits`."""

import argparse
import gc
import itertools
import statistics
import tracemalloc
from functools import partial

from opentelemetry.metrics import Observation
from xxhash import xxh3_64_digest

import provider_drift
from provider_drift._analysis.analyzer import CacheAnalyzer
from provider_drift._formats.openai.prompt import parse_prompt
from provider_drift._gateways.registry import identify_server
from provider_drift._pricing import catalog
from provider_drift._records import RequestInfo, ResponseInfo, Usage

from .isolation import isolate_history
from .measurement import compare_durations, instrument_in_memory, measure_seconds
from .overhead import mock_client, workloads
from .overhead.worker import create_providers

_REQUEST = RequestInfo(
    api="chat", operation="chat", server=identify_server("http", "gateway", 80, ""), model="m"
)


def measure_stream_memory() -> None:
    def measure_retained_bytes(chunk_count: int) -> int:
        chunks = mock_client.build_chat_stream(chunk_count)
        # Allocate each chunk on read, as a socket does.
        completions = mock_client.create_client(
            lambda: (bytes(memoryview(chunk)) for chunk in chunks)
        ).chat.completions
        tracemalloc.start()
        stream = completions.create(model="m", messages=[workloads.SYSTEM_8K], **workloads.STREAM)
        peak_bytes = 0
        for _ in itertools.islice(stream, chunk_count - 100):
            pass
        gc.collect()
        for _ in itertools.islice(stream, 90):
            peak_bytes = max(peak_bytes, tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        return peak_bytes

    catalog.load_catalog()  # the first call would load it on a thread, during the measurement
    for chunk_count in (2000, 20_000):
        baseline_bytes = min(measure_retained_bytes(200), measure_retained_bytes(chunk_count))
        with instrument_in_memory():
            measure_retained_bytes(200)
            added_bytes = measure_retained_bytes(chunk_count) - baseline_bytes
        print(f"Retained by an open stream of {chunk_count:,} chunks: {added_bytes / 1e3:.0f} KB")


def measure_large_prompts() -> None:
    analyzer = CacheAnalyzer({}, {}, 32_000_000)
    response = ResponseInfo(is_complete=True, usage=Usage(input_tokens=10**5, cache_read_tokens=0))

    def analyze_prompt(text: str) -> None:
        prompt = parse_prompt("chat", {"messages": [workloads.build_user_message(text)]})
        analyzer.finish_request(_REQUEST, response, analyzer.start_request(_REQUEST, b"", prompt, 1), True, 1)

    for megabytes in (1, 10):
        samples, baseline_samples = [], []
        for index in range(31):
            text = f"{index} {workloads.generate_text(10**4, index) * 100 * megabytes}"
            samples.append(measure_seconds(partial(analyze_prompt, text)))
            baseline_samples.append(measure_seconds(lambda text=text: xxh3_64_digest(text.encode())))
        microseconds, baseline_microseconds = (
            statistics.median(times) / megabytes * 1e6 for times in (samples, baseline_samples)
        )
        ratio = microseconds / baseline_microseconds
        print(f"A new {megabytes} MB prompt: {microseconds:.0f} µs per MB, {ratio:.1f} times encode + XXH3")


def measure_metric_collection() -> None:
    with instrument_in_memory() as reader:
        workloads.call_each_route(100, 10)
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics

    # Baseline: the SDK collects the same points from precomputed observations.
    _, baseline_provider, baseline_reader = create_providers()
    meter = baseline_provider.get_meter("baseline")
    for metric in metrics:
        if hasattr(metric.data.data_points[0], "value"):
            observations = [Observation(point.value, point.attributes) for point in metric.data.data_points]
            meter.create_observable_counter(metric.name, [lambda _, observations=observations: observations])
        else:
            histogram = meter.create_histogram(metric.name)
            for point in metric.data.data_points:
                histogram.record(1, point.attributes)
    _, (own_seconds, ratio) = compare_durations(
        baseline_reader.get_metrics_data, reader.get_metrics_data, round_count=15
    )
    point_count = sum(len(metric.data.data_points) for metric in metrics)
    print(f"Collecting {point_count:,} points: {own_seconds * 1e3:.0f} ms, {ratio:.2f} times the SDK alone")


def measure_summary(workload_count: int) -> None:
    """Give each workload one call, on one of nine upstreams."""
    bodies = [mock_client.build_completion(provider=f"Upstream {index}") for index in range(9)]
    make_calls = workloads.create_chat_runner(itertools.repeat([workloads.HELLO]), itertools.cycle(bodies))
    with instrument_in_memory():
        for index in range(workload_count):
            with provider_drift.workload(f"tenant-{index}"):
                make_calls(1)
    functions = {
        "summary()": lambda: str(provider_drift.summary()),
        'summary(by="workload")': lambda: str(provider_drift.summary(by="workload")),
        "summary(workload=...)": lambda: str(provider_drift.summary(workload="tenant-0")),
    }
    _, *results = compare_durations(partial(make_calls, 10), *functions.values(), round_count=9)
    for name, (seconds, ratio) in zip(functions, results, strict=True):
        print(f"{name}, {workload_count:,} workloads: {seconds * 1e3:.1f} ms, as much as ", end="")
        print(f"{ratio * 10:.0f} plain calls")


if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__).parse_args()
    with isolate_history():
        measure_stream_memory()
        measure_large_prompts()
        measure_metric_collection()
        measure_summary(1000)
        measure_summary(10_000)

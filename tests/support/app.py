"""Helpers for scripts that run as subprocesses. Importing this module prints suppressed errors to stderr."""

import concurrent.futures.thread  # noqa: F401  openai 1.x imports it lazily, which fails at exit
import functools
import json
import os
import time
import traceback
lazy import multiprocessing
lazy from importlib.metadata import entry_points

import openai
lazy from opentelemetry.sdk.metrics import MeterProvider
lazy from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
lazy from opentelemetry.sdk.resources import Resource
lazy from opentelemetry.sdk.trace import TracerProvider
lazy from opentelemetry.sdk.trace.export import BatchSpanProcessor

from provider_drift import _errors, _state
from provider_drift._records import AnalysisResult, CallRecord, RequestInfo, ResponseInfo, ServerInfo, Usage
from tests.support.payloads import MESSAGES

_USAGE = Usage(input_tokens=2000, output_tokens=5, cache_read_tokens=1024, cache_write_tokens=0)

_errors.error_observers.append(traceback.print_exception)


@functools.cache
def _get_client(pid):
    return openai.OpenAI(max_retries=0)


def send_request(model="m", **arguments):
    return _get_client(os.getpid()).chat.completions.create(model=model, messages=MESSAGES, **arguments)


def record_call(model="m", upstream="Alder", workload=None):
    """Record a call without a client, which is far faster than `send_request`."""
    server = ServerInfo(url="http://127.0.0.1", host="127.0.0.1", port=80)
    providers = _state.active.providers
    providers.get_tracer().start_span("chat", attributes={"gen_ai.request.model": model}).end()
    call = CallRecord(
        request=RequestInfo(api="chat", operation="chat", server=server, model=model, workload=workload),
        response=ResponseInfo(upstream=upstream, is_complete=True, usage=_USAGE),
        analysis=AnalysisResult(outcome="hit", cost_usd=0.01, cost_source="reported"),
        error_type=None,
        error_status_code=None,
        is_served=True,
        retry_count=0,
        duration_seconds=0.1,
        first_chunk_seconds=0.05,
        first_token_seconds=0.05,
        end_time=time.time(),
    )
    providers.recorder.record_call(call)


def run_in_forks(*functions):
    """Run each function in a child process, concurrently, and print their exit codes as JSON, by name."""
    context = multiprocessing.get_context("fork")
    processes = {function.__name__: context.Process(target=function) for function in functions}
    for process in processes.values():
        process.start()
    for process in processes.values():
        process.join()
    print(json.dumps({name: process.exitcode for name, process in processes.items()}))


def _create_otlp_exporter(signal):
    name = "otlp_proto_grpc" if os.environ["OTEL_EXPORTER_OTLP_PROTOCOL"] == "grpc" else "otlp_proto_http"
    (entry_point,) = entry_points(group=f"opentelemetry_{signal}_exporter", name=name)
    return entry_point.load()()


def _create_resource(service_name):
    return Resource.create({"service.name": service_name})


def create_tracer_provider(service_name="app"):
    provider = TracerProvider(resource=_create_resource(service_name))
    provider.add_span_processor(BatchSpanProcessor(_create_otlp_exporter("traces")))
    return provider


def create_meter_provider(service_name="app"):
    return MeterProvider(
        [PeriodicExportingMetricReader(_create_otlp_exporter("metrics"))], _create_resource(service_name)
    )

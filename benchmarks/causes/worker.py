"""An instrumented app in a subprocess, whose clocks the benchmark can advance."""

import time
from dataclasses import dataclass
from typing import Any

import openai
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

import provider_drift

from .workloads import Json

_real_perf_counter = time.perf_counter
_real_time = time.time
_span_exporter = InMemorySpanExporter()
_client: openai.OpenAI


@dataclass(frozen=True, kw_only=True)
class ReportedMiss:
    """The miss attributes of a call's span."""

    cause: str | None
    missed_tokens: int
    waste: float | None


def start_app(base_url: str) -> None:
    global _client
    tracer_provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False)
    tracer_provider.add_span_processor(SimpleSpanProcessor(_span_exporter))
    # Without request_details, the Responses API does not report the upstream.
    provider_drift.instrument(
        tracer_provider=tracer_provider, meter_provider=MeterProvider(), request_details=True
    )
    _client = openai.OpenAI(base_url=base_url, api_key="unused", max_retries=0, timeout=60)


def send_requests(bodies: list[Json], clock_offset_seconds: float) -> None:
    time.perf_counter = lambda: _real_perf_counter() + clock_offset_seconds
    time.time = lambda: _real_time() + clock_offset_seconds
    responses = [_send_request(body) for body in bodies]
    for response in responses:
        if isinstance(response, openai.Stream):
            list(response)


def _send_request(body: Json) -> Any:
    return (_client.chat.completions if "messages" in body else _client.responses).create(**body)


def stop_app() -> dict[str, ReportedMiss]:
    """Uninstrument the app, and return its reports by response ID."""
    _client.close()
    provider_drift.uninstrument()
    spans: list[Json] = [dict(span.attributes or {}) for span in _span_exporter.get_finished_spans()]
    _span_exporter.clear()
    return {
        span["gen_ai.response.id"]: ReportedMiss(
            cause=span.get("provider_drift.miss.cause"),
            missed_tokens=span.get("provider_drift.miss.tokens", 0),
            waste=span.get("provider_drift.miss.waste"),
        )
        for span in spans
        if "gen_ai.response.id" in span
    }

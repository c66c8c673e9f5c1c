"""Setup functions for the instrumentors, with content capture and network access disabled.

The imports are lazy because each environment has only some of the packages, and because
`benchmarks.startup` includes import time in the setup time.
"""

import importlib
import json
import os
import pkgutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

from openai._base_client import SyncAPIClient
from opentelemetry import context, metrics, trace
lazy import logfire
lazy import openlit
lazy from langfuse import Langfuse
lazy from openinference.instrumentation import TraceConfig
lazy from opentelemetry._logs import set_logger_provider
lazy from opentelemetry.sdk._logs import LoggerProvider
lazy from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

lazy import provider_drift

type SetupFunction = Callable[[Any, Any], None]
"""Takes the tracer provider and the meter provider."""


PROVIDER_DRIFT, SDK_BASELINE = "provider-drift", "sdk-baseline"
PEERS = {
    "langfuse": "langfuse",
    "official": "opentelemetry-instrumentation-genai-openai",
    "openllmetry": "opentelemetry-instrumentation-openai",
    "openinference": "openinference-instrumentation-openai",
    "openlit": "openlit",
    "logfire": "logfire",
}
"""The distribution of each instrumentor of openai."""
PEERS_BY_CLIENT = {
    "openai": PEERS,
    "anthropic": {
        "official-anthropic": "opentelemetry-instrumentation-genai-anthropic",
        "openllmetry-anthropic": "opentelemetry-instrumentation-anthropic",
        "openinference-anthropic": "openinference-instrumentation-anthropic",
    },
    "litellm": {
        "openllmetry-litellm": "opentelemetry-instrumentation-litellm",
        "openinference-litellm": "openinference-instrumentation-litellm",
        "openlit": "openlit",
    },
    "openrouter": {},
}


def set_up_provider_drift(tracer_provider: Any, meter_provider: Any) -> None:
    provider_drift.instrument(tracer_provider=tracer_provider, meter_provider=meter_provider)


def set_up_sdk_baseline(tracer_provider: Any, meter_provider: Any) -> None:
    """Make only the SDK calls that provider-drift makes for a non-streaming call, with constant values."""
    start_attributes = {f"start.{index}": value for index, value in enumerate([*"abcd", 443])}
    end_attributes = {
        f"end.{index}": value for index, value in enumerate([*"abcdef", ("stop",), 0.1, 8200, 16, 8192])
    }
    labels = {f"label.{index}": value for index, value in enumerate([*"abcde", 443])}
    tracer = tracer_provider.get_tracer(SDK_BASELINE)
    histogram = meter_provider.get_meter(SDK_BASELINE).create_histogram(SDK_BASELINE)
    original_request = SyncAPIClient.request
    context_without_span = context.Context({SDK_BASELINE: True})
    pending_durations = []

    def wrap_request(*args: Any, **kwargs: Any) -> Any:
        parent = context.get_current()
        span = tracer.start_span("chat", parent, trace.SpanKind.CLIENT, start_attributes)
        token = context.attach(trace.set_span_in_context(span, parent))
        response = original_request(*args, **kwargs)
        context.detach(token)
        if span.is_recording():
            span.set_attributes(end_attributes)
        span.end()
        pending_durations.append(0.001)
        if len(pending_durations) == 8:
            while pending_durations:
                histogram.record(pending_durations.pop(), labels, context_without_span)
        return response

    SyncAPIClient.request = wrap_request


def set_up_langfuse(tracer_provider: Any, meter_provider: Any) -> None:
    os.environ["LANGFUSE_MEDIA_UPLOAD_ENABLED"] = "false"
    Langfuse(
        public_key="unused",
        secret_key="unused",
        base_url="http://langfuse.invalid",
        tracer_provider=tracer_provider,
        span_exporter=InMemorySpanExporter(),
        should_export_span=lambda span: False,
        mask=lambda **_: None,  # it has no option that disables content capture
    )
    importlib.import_module("langfuse.openai")  # patches openai on import


def set_up_instrumentor(class_path: str, tracer_provider: Any, meter_provider: Any) -> None:
    """Set up an official or an OpenLLMetry instrumentor."""
    os.environ["TRACELOOP_TRACE_CONTENT"] = "false"
    instrumentor = pkgutil.resolve_name(f"opentelemetry.instrumentation.{class_path}")()
    instrumentor.instrument(tracer_provider=tracer_provider, meter_provider=meter_provider)


def set_up_openinference(class_path: str, tracer_provider: Any, meter_provider: Any) -> None:
    pkgutil.resolve_name(f"openinference.instrumentation.{class_path}")().instrument(
        tracer_provider=tracer_provider, config=TraceConfig(hide_inputs=True, hide_outputs=True)
    )


def set_up_openlit(tracer_provider: Any, meter_provider: Any) -> None:
    trace.set_tracer_provider(tracer_provider)
    metrics.set_meter_provider(meter_provider)
    set_logger_provider(LoggerProvider())
    with tempfile.NamedTemporaryFile("w", suffix=".json") as pricing_file:  # prevents a price download
        json.dump({"chat": {}}, pricing_file)
        pricing_file.flush()
        client = "litellm" if "litellm" in sys.modules else "openai"
        other_instrumentors = [name for name in openlit.MODULE_NAME_MAP if name != client]
        openlit.init(
            pricing_json=pricing_file.name,
            capture_message_content=False,
            disabled_instrumentors=other_instrumentors,
        )


def set_up_logfire(tracer_provider: Any, meter_provider: Any) -> None:
    """Set up Logfire, which creates its own providers and cannot disable content capture."""
    logfire.configure(
        send_to_logfire=False,
        console=False,
        fleet=False,
        additional_span_processors=[tracer_provider.span_counter],
        sampling=logfire.SamplingOptions(head=float(tracer_provider.is_sampled)),
    )
    logfire.instrument_openai()


SETUP_FUNCTIONS: dict[str, SetupFunction] = {
    PROVIDER_DRIFT: set_up_provider_drift,
    SDK_BASELINE: set_up_sdk_baseline,
    "langfuse": set_up_langfuse,
    "official": partial(set_up_instrumentor, "genai.openai:OpenAIInstrumentor"),
    "openllmetry": partial(set_up_instrumentor, "openai:OpenAIInstrumentor"),
    "openinference": partial(set_up_openinference, "openai:OpenAIInstrumentor"),
    "official-anthropic": partial(set_up_instrumentor, "genai.anthropic:AnthropicInstrumentor"),
    "openllmetry-anthropic": partial(set_up_instrumentor, "anthropic:AnthropicInstrumentor"),
    "openinference-anthropic": partial(set_up_openinference, "anthropic:AnthropicInstrumentor"),
    "openllmetry-litellm": partial(set_up_instrumentor, "litellm:LiteLLMInstrumentor"),
    "openinference-litellm": partial(set_up_openinference, "litellm:LiteLLMInstrumentor"),
    "openlit": set_up_openlit,
    "logfire": set_up_logfire,
}

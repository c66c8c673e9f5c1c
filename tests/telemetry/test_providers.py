"""Each signal uses the provider argument, else the global provider, else a private pipeline."""

import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from provider_drift.simulator import published
from tests.support.otlp import GRPC, HTTP

SET_TRACER_PROVIDER = "trace.set_tracer_provider(create_tracer_provider('global'))"
SET_METER_PROVIDER = "metrics.set_meter_provider(create_meter_provider('global-m'))"
INSTRUMENT = "provider_drift.instrument()"


def get_service_names(points):
    return sorted(point.resource["service.name"] for point in points for _ in range(int(point.value)))


@pytest.mark.parametrize(
    ("protocol", "sampler", "span_count"), [(None, None, 20), (GRPC, None, 20), (None, "always_off", 0)]
)
def test_private_pipeline_exports_the_published_run(runner, protocol, sampler, span_count):
    receiver = runner.start_receiver(protocol or HTTP)
    source = """
        import openai
        from provider_drift.simulator import published

        provider_drift.instrument()
        client = openai.OpenAI()
        for messages in published.build_conversations():
            client.chat.completions.create(model=published.MODEL, messages=messages)
    """
    with published.create_gateway(time_scale=0) as gateway:
        variables = {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol, "OTEL_TRACES_SAMPLER": sampler}
        runner.run(source, receiver, OPENAI_BASE_URL=gateway.base_url, **variables)
    call_series = receiver.get_series("calls")
    assert receiver.get_call_counts() == (span_count, 20, 20)
    assert len({series.attributes["provider_drift.upstream"] for series in call_series}) == 9
    assert len(receiver.get_series("upstream.last_seen")) == 9
    assert (
        sum(
            series.value
            for series in call_series
            if series.attributes["provider_drift.cache.outcome"] == "hit"
        )
        == 4
    )


@pytest.mark.parametrize(
    ("statements", "span_service", "metric_service"),
    [
        (
            [
                SET_TRACER_PROVIDER,
                SET_METER_PROVIDER,
                "provider_drift.instrument(tracer_provider=create_tracer_provider('t'), "
                "meter_provider=create_meter_provider('m'))",
            ],
            "t",
            "m",
        ),
        ([SET_TRACER_PROVIDER, INSTRUMENT, SET_METER_PROVIDER], "global", "global-m"),
        ([SET_METER_PROVIDER, INSTRUMENT, SET_TRACER_PROVIDER], "global", "global-m"),
        (
            ["provider_drift.instrument(tracer_provider=create_tracer_provider('t'))", SET_METER_PROVIDER],
            "t",
            "global-m",
        ),
        (
            [SET_TRACER_PROVIDER, "provider_drift.instrument(meter_provider=create_meter_provider('m'))"],
            "global",
            "m",
        ),
        ([INSTRUMENT, SET_TRACER_PROVIDER], "global", "global"),
        (["provider_drift.instrument(meter_provider=create_meter_provider('m'))"], "m", "m"),
    ],
    ids=[
        "passed",
        "meter-provider-late",
        "tracer-provider-late",
        "tracer-provider-passed",
        "meter-provider-passed",
        "no-meter-provider",
        "no-tracer-provider",
    ],
)
def test_provider_precedence_per_signal(runner, statements, span_service, metric_service):
    receiver = runner.start_receiver()
    runner.run("\n".join([*statements, "send_request()"]), receiver)
    assert get_service_names(receiver.spans) == [span_service]
    assert (
        get_service_names(receiver.get_series("calls"))
        == get_service_names(receiver.get_series("duration"))
        == [metric_service]
    )


def test_providers_set_after_the_first_call_lose_no_call(runner):
    receiver = runner.start_receiver()
    source = """
        provider_drift.instrument()
        for _ in range(3):
            send_request()
        assert "Proxy" in type(trace.get_tracer_provider()).__name__
        assert "Proxy" in type(metrics.get_meter_provider()).__name__
        trace.set_tracer_provider(create_tracer_provider("shop"))
        metrics.set_meter_provider(create_meter_provider("shop"))
        send_request()
        send_request()
    """
    runner.run(source, receiver, OTEL_SERVICE_NAME="shop")
    assert receiver.get_call_counts() == (5, 5, 5)


@pytest.mark.parametrize("setup_source", ["", "provider_drift.instrument(request_details=True)"])
def test_auto_instrumentation_exports_without_code_changes(runner, setup_source):
    receiver = runner.start_receiver()
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    runner.run(
        f"{setup_source}\nsend_request()",
        receiver,
        command=(launcher, sys.executable, "script.py"),
        OTEL_SERVICE_NAME="shop",
        OTEL_LOGS_EXPORTER="none",
        OTEL_PYTHON_DISABLED_INSTRUMENTATIONS=list_other_instrumentors(),
    )
    assert receiver.get_call_counts() == (1, 1, 1)
    assert get_service_names(receiver.spans) == ["shop"]


def list_other_instrumentors():
    return ",".join(entry_points(group="opentelemetry_instrumentor").names - {"provider_drift"})

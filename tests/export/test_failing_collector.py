"""A collector that is down, hangs or rejects a signal logs one warning and blocks neither calls nor exit."""

import pytest

from tests.support.otlp import GRPC, HTTP

# The export timeout exceeds PROCESS_TIMEOUT_SECONDS, so a call or an exit that blocks on an export fails.
FREQUENT_EXPORT_VARIABLES = {
    "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
    "OTEL_BSP_SCHEDULE_DELAY": "10",
    "OTEL_BSP_MAX_QUEUE_SIZE": "4",
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",
    "OTEL_METRIC_EXPORT_INTERVAL": "10",
}
TWENTY_CALLS_SOURCE = """
    provider_drift.instrument()
    for _ in range(20):
        send_request()
"""


@pytest.mark.parametrize(("protocol", "state"), [(HTTP, "down"), (GRPC, "hanging")])
def test_one_warning_names_the_endpoint_and_the_variable(runner, protocol, state):
    receiver = runner.start_receiver(protocol, state)
    endpoint = f"http://me:secret@{receiver.address}/secret"
    warning = runner.run(
        TWENTY_CALLS_SOURCE,
        receiver,
        warning_count=1,
        OTEL_EXPORTER_OTLP_ENDPOINT=endpoint,
        **FREQUENT_EXPORT_VARIABLES,
    )
    assert receiver.url in warning
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in warning
    assert "secret" not in warning


def test_rejected_metrics_do_not_affect_traces(runner):
    receiver = runner.start_receiver(GRPC, accepted_signals=["traces"])
    warning = runner.run(TWENTY_CALLS_SOURCE, receiver, warning_count=1, OTEL_METRIC_EXPORT_INTERVAL="10")
    assert "OTEL_METRICS_EXPORTER=none" in warning
    assert receiver.get_call_counts() == (20, 0, 0)


def test_hanging_trace_export_does_not_affect_metrics(runner):
    hanging_receiver, healthy_receiver = runner.start_receiver(state="hanging"), runner.start_receiver()
    source = TWENTY_CALLS_SOURCE + "    provider_drift.uninstrument()\n" + TWENTY_CALLS_SOURCE
    warning = runner.run(
        source, healthy_receiver, warning_count=1, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=hanging_receiver.url
    )
    assert hanging_receiver.url in warning
    assert healthy_receiver.get_call_counts() == (0, 40, 40)


def test_app_exporter_logs_are_not_filtered(runner):
    source = """
        import logging

        logging.basicConfig(format="%(name)s")
        provider_drift.instrument(tracer_provider=create_tracer_provider())
        send_request()
    """
    logger_names = runner.run(source, runner.start_receiver(accepted_signals=[]), warning_count=2).split()
    assert sorted(name.partition(".")[0] for name in logger_names) == ["opentelemetry", "provider_drift"]

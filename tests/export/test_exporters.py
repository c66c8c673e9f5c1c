"""The standard OTEL_* variables, including differences in letter case and whitespace."""

import pytest

from provider_drift._export.exporters import resolve_otlp_target
from tests.support.assertions import count_by_model
from tests.support.otlp import GRPC, PROTOCOLS

ONE_CALL_SOURCE = "provider_drift.instrument()\nsend_request()"


@pytest.mark.parametrize(
    ("variables", "protocol", "endpoint"),
    [
        ({}, "http", "http://localhost:4318/v1/traces"),
        ({"ENDPOINT": " ", "PROTOCOL": ""}, "http", "http://localhost:4318/v1/traces"),
        ({"PROTOCOL": " GRPC "}, "grpc", "http://localhost:4317"),
        ({"ENDPOINT": "http://otel:4317/"}, "grpc", "http://otel:4317"),
        ({"ENDPOINT": "http://me:secret@otel:4317"}, "grpc", "http://otel:4317"),
        ({"ENDPOINT": "http://otel:4317", "PROTOCOL": "http/protobuf"}, "http", "http://otel:4317/v1/traces"),
        ({"ENDPOINT": "http://otel:14317"}, "http", "http://otel:14317/v1/traces"),
        ({"ENDPOINT": "https://otel/otlp/"}, "http", "https://otel/otlp/v1/traces"),
        ({"ENDPOINT": "https://otel/v1/metrics"}, "http", "https://otel/v1/traces"),
        ({"ENDPOINT": "localhost:4317"}, "grpc", "http://localhost:4317"),
        ({"ENDPOINT": "[::1]:4318"}, "http", "http://[::1]:4318/v1/traces"),
        ({"ENDPOINT": "localhost:4317", "CERTIFICATE": "ca.pem"}, "grpc", "https://localhost:4317"),
        ({"ENDPOINT": "localhost.example"}, "http", "https://localhost.example/v1/traces"),
        ({"ENDPOINT": "otel:4317"}, "grpc", "https://otel:4317"),
        ({"ENDPOINT": "otel:4317", "INSECURE": "True"}, "grpc", "http://otel:4317"),
        ({"ENDPOINT": "unix:///run/otel.sock", "PROTOCOL": "grpc"}, "grpc", "unix:///run/otel.sock"),
        ({"ENDPOINT": "http://a:4317", "TRACES_ENDPOINT": "http://b/in"}, "http", "http://b/in"),
        ({"PROTOCOL": "grpc", "TRACES_PROTOCOL": "http/protobuf"}, "http", "http://localhost:4318/v1/traces"),
    ],
)
def test_protocol_and_endpoint_resolution(monkeypatch, variables, protocol, endpoint):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    assert resolve_otlp_target("traces") == (protocol, endpoint)


@pytest.mark.parametrize("name", ["PROTOCOL", "TRACES_PROTOCOL"])
@pytest.mark.parametrize(("value", "port", "protocol"), [("gprc", 4317, "grpc"), ("http/json", 4318, "http")])
def test_unsupported_protocol_is_named_in_one_warning(monkeypatch, caplog, name, value, port, protocol):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    assert [resolve_otlp_target("traces")[0] for _ in range(2)] == [protocol] * 2
    (message,) = caplog.messages
    assert f"OTEL_EXPORTER_OTLP_{name} must be grpc or http/protobuf, not {value!r}" in message


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_headers_resource_and_compression_are_applied(runner, protocol):
    receiver = runner.start_receiver(protocol)
    runner.run(
        ONE_CALL_SOURCE,
        receiver,
        OTEL_EXPORTER_OTLP_ENDPOINT=f" {receiver.address}/ ",
        OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20key,x-team=search",
        OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
        OTEL_TRACES_EXPORTER="OTLP, otlp",
        OTEL_SERVICE_NAME="shop",
        OTEL_RESOURCE_ATTRIBUTES="service.instance.id=pod-1,team=search",
    )
    assert receiver.get_call_counts() == (1, 1, 1)
    assert {(headers["authorization"], headers["x-team"]) for headers in receiver.headers} == {
        ("Bearer key", "search")
    }
    expected = {"service.name": "shop", "team": "search"}
    for point in receiver.spans + receiver.get_series("calls"):
        assert point.resource.items() >= expected.items()
        assert point.resource["service.instance.id"].startswith("pod-1-")


def test_protocol_and_endpoint_are_configurable_per_signal(runner):
    trace_receiver, metric_receiver = runner.start_receiver(GRPC), runner.start_receiver()
    runner.run(
        ONE_CALL_SOURCE,
        metric_receiver,
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=trace_receiver.url,
        OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="grpc",
    )
    assert (trace_receiver.get_call_counts(), metric_receiver.get_call_counts()) == ((1, 0, 0), (0, 1, 1))


def test_variables_disable_export(runner):
    receiver = runner.start_receiver()
    source = """
        import os

        def create_case(model, **variables):
            return lambda: (os.environ.update(variables), provider_drift.instrument(), send_request(model))

        run_in_forks(create_case("disabled", OTEL_SDK_DISABLED="TRUE"))
        run_in_forks(create_case("metrics", OTEL_TRACES_EXPORTER="none", OTEL_SDK_DISABLED="false"))
        run_in_forks(create_case("traces", OTEL_METRICS_EXPORTER=" None"))
        run_in_forks(create_case("private", PROVIDER_DRIFT_EXPORT="false"))
    """
    runner.run(source, receiver)
    assert count_by_model(receiver.spans) == {"traces": 1}
    assert count_by_model(receiver.get_series("calls")) == {"metrics": 1}


def test_console_exporter_writes_to_stdout(runner):
    receiver = runner.start_receiver()
    output = runner.run(
        ONE_CALL_SOURCE, receiver, OTEL_TRACES_EXPORTER="console", OTEL_METRICS_EXPORTER="console,otlp"
    )
    assert '"chat m"' in output
    assert '"provider_drift.calls"' in output
    assert receiver.get_call_counts() == (0, 1, 1)


@pytest.mark.parametrize(
    ("variable", "value", "span_count"),
    [
        ("OTEL_TRACES_EXPORTER", "otpl", 0),
        ("OTEL_SPAN_EVENT_COUNT_LIMIT", "many", 0),
        ("OTEL_METRIC_EXPORT_INTERVAL", "5s", 1),
    ],
)
def test_invalid_value_logs_one_warning_and_disables_at_most_its_signal(runner, variable, value, span_count):
    receiver = runner.start_receiver()
    assert "OTEL_" in runner.run(ONE_CALL_SOURCE, receiver, warning_count=1, **{variable: value})
    assert receiver.get_call_counts() == (span_count, 1, 1)


@pytest.mark.parametrize("variable", ["OTEL_BSP_SCHEDULE_DELAY", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"])
def test_export_happens_before_exit(runner, variable):
    receiver = runner.start_receiver()
    variables = {"OTEL_BSP_SCHEDULE_DELAY": "inf", variable: "2", "OTEL_METRIC_EXPORT_INTERVAL": "50"}
    source = f"{ONE_CALL_SOURCE}\nsend_request()\nimport signal; signal.pause()"
    runner.start(source, receiver, **variables)
    receiver.wait_for_call_counts((2, 2, 2))

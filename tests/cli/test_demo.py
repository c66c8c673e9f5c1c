import re

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.cli.commands import run_in_subprocess
from tests.cli.server import MockResponse


def assert_published_results(result):
    assert (result.status, result.stderr) == (0, "")
    assert "simulated gateway" in result.stdout
    for row in (r"upstreams +9 +1", r"hit rate +4/20 \(20%\) +19/20 \(95%\)", r"cost +\$0.0102 +\$0.0026"):
        assert re.search(row, result.stdout.replace("|", "")), result.stdout


def test_results_ignore_environment_variables():
    result = run_in_subprocess(
        "demo",
        OTEL_TRACES_SAMPLER="always_off",
        OTEL_SDK_DISABLED="true",
        OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT="1",
        PROVIDER_DRIFT_HISTORY_MB="0",
        PROVIDER_DRIFT_PRICES="not JSON",
        PROVIDER_DRIFT_UPSTREAM_HEADER="content-type",
        PYTHONIOENCODING="ascii",
    )
    assert_published_results(result)
    assert "upstream_changed: 8 calls" in result.stdout
    assert "'order': ['Alder']" in result.stdout
    assert re.search(r"unchanged +3 upstreams +0% cached", result.stdout)
    assert re.search(r"autofix +1 upstream +8\d% cached", result.stdout)
    assert re.search(r"Alder +o( #){19}", result.stdout)


def test_exports_spans_and_metrics_to_otlp_endpoint(start_server):
    collector = start_server(lambda request: MockResponse())
    assert_published_results(run_in_subprocess("demo", OTEL_EXPORTER_OTLP_ENDPOINT=collector.origin))

    def decode_requests(path, message_type):
        return [
            message_type.FromString(request.body) for request in collector.requests if request.path == path
        ]

    exports = decode_requests("/v1/traces", ExportTraceServiceRequest)
    batches = [batch for export in exports for batch in export.resource_spans]
    assert sum(len(scope.spans) for batch in batches for scope in batch.scope_spans) == 40
    scopes = decode_requests("/v1/metrics", ExportMetricsServiceRequest)[-1].resource_metrics[0].scope_metrics
    [calls] = [
        metric for scope in scopes for metric in scope.metrics if metric.name == "provider_drift.calls"
    ]
    assert sum(point.as_int for point in calls.sum.data_points) == 40

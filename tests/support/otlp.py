"""An OTLP receiver on loopback, over HTTP or gRPC, that stores the requests it receives."""

import gzip
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA

HTTP, GRPC = PROTOCOLS = ("http/protobuf", "grpc")

_REQUEST_TYPES = {"traces": ExportTraceServiceRequest, "metrics": ExportMetricsServiceRequest}
_GRPC_SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}


class DataPoint(NamedTuple):
    """A span (`value` is 1), or the current value of one metric series."""

    resource: dict
    attributes: dict
    value: float = 1


def _decode_attributes(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class OtlpReceiver:
    """`state` is "up", "down" or "hanging". Signals outside `accepted_signals` are rejected."""

    def __init__(self, protocol=HTTP, state="up", accepted_signals=("traces", "metrics"), latency_seconds=0):
        self.protocol, self.state, self.accepted_signals = protocol, state, accepted_signals
        self.received = {"traces": [], "metrics": []}
        self.headers, self.latency_seconds = [], latency_seconds
        self._closing = threading.Event()

    def __enter__(self):
        start = self._reserve_port if self.state == "down" else self._serve_http
        port, self._stop = self._serve_grpc() if self.protocol == GRPC and self.state != "down" else start()
        self.address = f"127.0.0.1:{port}"
        self.url = f"http://{self.address}"
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol,
        }
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._stop()

    def _receive(self, signal, body, headers):
        self._closing.wait(None if self.state == "hanging" else self.latency_seconds)
        if signal not in self.accepted_signals:
            return False
        self.received[signal].append(_REQUEST_TYPES[signal].FromString(body))
        self.headers.append({name.lower(): value for name, value in headers})
        return True

    def _reserve_port(self):
        """Bind a port without listening, so that connections are refused and the port stays reserved."""
        reserved_socket = socket.socket()
        reserved_socket.bind(("127.0.0.1", 0))
        return reserved_socket.getsockname()[1], reserved_socket.close

    def _serve_http(self):
        receive = self._receive

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                if self.headers["content-encoding"] == "gzip":
                    body = gzip.decompress(body)
                is_accepted = receive(self.path.removeprefix("/v1/"), body, self.headers.items())
                self.send_response_only(200 if is_accepted else 404)
                self.send_header("content-length", "0")
                self.end_headers()

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server.server_port, lambda: (server.shutdown(), server.server_close())

    def _serve_grpc(self):
        def create_handler(signal):
            def export(body, context):
                if not self._receive(signal, body, context.invocation_metadata()):
                    context.abort(grpc.StatusCode.UNIMPLEMENTED, "unknown service")
                return b""

            methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
            return grpc.method_handlers_generic_handler(_GRPC_SERVICES[signal], methods)

        server = grpc.server(ThreadPoolExecutor(8), [create_handler(signal) for signal in _GRPC_SERVICES])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        return port, lambda: server.stop(None).wait()

    @property
    def spans(self):
        return [
            DataPoint(_decode_attributes(group.resource.attributes), _decode_attributes(span.attributes))
            for request in self.received["traces"]
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def _iterate_metrics(self, name):
        for request in self.received["metrics"]:
            for group in request.resource_metrics:
                for scope in group.scope_metrics:
                    for metric in scope.metrics:
                        if metric.name == f"provider_drift.{name}":
                            yield (
                                _decode_attributes(group.resource.attributes),
                                getattr(metric, metric.WhichOneof("data")),
                            )

    def get_series(self, name):
        """Return the series of metric `name`: delta points are summed, cumulative points overwrite."""
        series_by_key = {}
        for resource, data in self._iterate_metrics(name):
            for point in data.data_points:
                value = point.count if hasattr(point, "count") else getattr(point, point.WhichOneof("value"))
                assert value >= 0
                attributes = _decode_attributes(point.attributes)
                key = (resource.get("service.name"), resource.get("service.instance.id"), *attributes.items())
                if (
                    key in series_by_key
                    and getattr(data, "aggregation_temporality", 0) == AGGREGATION_TEMPORALITY_DELTA
                ):
                    value += series_by_key[key].value
                series_by_key[key] = DataPoint(resource, attributes, value)
        return list(series_by_key.values())

    def get_total(self, name):
        return sum(series.value for series in self.get_series(name))

    def get_call_counts(self):
        """Return the call count according to the spans, the counter and the duration histogram."""
        return len(self.spans), self.get_total("calls"), self.get_total("duration")

    def wait_for_call_counts(self, expected_counts, timeout_seconds=60):
        deadline = time.monotonic() + timeout_seconds
        while self.get_call_counts() != expected_counts:
            assert time.monotonic() < deadline, self.get_call_counts()
            time.sleep(0.05)

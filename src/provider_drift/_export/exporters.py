"""Selects a private pipeline's exporters, and reports their failures in one warning."""

import contextlib
import logging
import os
import re
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, Literal

from opentelemetry import context

from provider_drift._errors import warn_once
from provider_drift._export.flushing import Flusher
from provider_drift._export.fork_lock import ForkLock

type Signal = Literal["traces", "metrics"]

_GRPC_PORT = 4317
_DEFAULT_ENDPOINTS = {"grpc": f"http://localhost:{_GRPC_PORT}", "http": "http://localhost:4318"}
_PROTOCOLS = ("", "grpc", "http", "http/protobuf")
_MAX_GRPC_POINT_COUNT = 900
"""Keeps a request below gRPC's default limit of 4 MiB, even if every label has its maximum length."""
_LOOPBACK_PATTERN = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:|$)")
_SIGNAL_PATH_PATTERN = re.compile(r"(/v1/(traces|metrics))?/*$")


def _get_otlp_variable(signal: Signal, name: str) -> tuple[str, bool]:
    """Return the variable's value, and whether it is specific to `signal`."""
    specific = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", "").strip()
    return specific or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip(), bool(specific)


def _read_protocol(signal: Signal) -> str:
    """Return the configured protocol, or an empty string if it is unset or unsupported."""
    value, is_specific = _get_otlp_variable(signal, "PROTOCOL")
    if value.lower() in _PROTOCOLS:
        return value.lower()
    variable = f"OTEL_EXPORTER_OTLP_{f'{signal.upper()}_' if is_specific else ''}PROTOCOL"
    message = "provider-drift: %s must be grpc or http/protobuf, not %r; using gRPC for port 4317, else HTTP."
    warn_once(variable, message, variable, value)
    return ""


def resolve_otlp_target(signal: Signal) -> tuple[str, str]:
    """Return the protocol, and the exporter's `endpoint` argument."""
    endpoint, is_specific = _get_otlp_variable(signal, "ENDPOINT")
    protocol = _read_protocol(signal)
    if endpoint and "://" not in endpoint and not endpoint.startswith(("unix:", "dns:")):
        # Headers contain keys, so TLS is omitted only on request or on loopback.
        is_local = (
            _LOOPBACK_PATTERN.match(_get_origin(endpoint))
            and not _get_otlp_variable(signal, "CERTIFICATE")[0]
        )
        is_insecure = _get_otlp_variable(signal, "INSECURE")[0].lower() == "true" or is_local
        endpoint = f"{'http' if is_insecure else 'https'}://{endpoint}"
    if protocol == "grpc" or (not protocol and _get_origin(endpoint).endswith(f":{_GRPC_PORT}")):
        # gRPC would resolve a user and password as part of the host name.
        endpoint = _get_origin(endpoint) if endpoint.startswith("http") else endpoint
        return "grpc", endpoint or _DEFAULT_ENDPOINTS["grpc"]
    base_url = _SIGNAL_PATH_PATTERN.sub("", endpoint or _DEFAULT_ENDPOINTS["http"], count=1)
    return "http", endpoint if is_specific else f"{base_url}/v1/{signal}"


def _get_origin(endpoint: str) -> str:
    """Remove the user, password, path and query, which may all be secret."""
    scheme, separator, rest = endpoint.partition("://") if "://" in endpoint else ("", "", endpoint)
    return scheme + separator + re.split("[/?#]", rest.rpartition("@")[2])[0]


@cache
def _load_exporter_class(signal: Signal, name: str) -> Any:
    entries = entry_points(group=f"opentelemetry_{signal}_exporter", name=name)
    return next((entry.load() for entry in entries), None)


def load_exporter_factories(signal: Signal) -> list[Callable[[], Any]]:
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    names = os.environ.get(variable, "").lower().replace(",", " ").split() or ["otlp"]
    factories: list[Callable[[], Any]] = []
    for name in [] if "none" in names else dict.fromkeys(names):
        arguments: dict[str, object] = {}
        if name == "otlp":
            protocol, endpoint = resolve_otlp_target(signal)
            name, arguments = f"otlp_proto_{protocol}", {"endpoint": endpoint}
            if protocol == "http":
                with contextlib.suppress(ImportError):
                    import_module("requests")  # the exporter would import it during the app's first call
            if (protocol, signal) == ("grpc", "metrics"):
                arguments["max_export_batch_size"] = _MAX_GRPC_POINT_COUNT
        if exporter_class := _load_exporter_class(signal, name):
            factories.append(partial(exporter_class, **arguments))
        else:
            warn_once(
                (variable, name), "provider-drift: %s names %r, which is not installed.", variable, name
            )
    return factories


class ExporterLogFilter(logging.Filter, threading.local):
    """Drops the SDK's repeated warnings, on a private pipeline's thread only."""

    is_enabled = False

    def filter(self, record: logging.LogRecord) -> bool:
        return not self.is_enabled or record.levelno < logging.WARNING


_log_filter = ExporterLogFilter()


class ExportMonitor:
    """Reports the result of each export to `flusher`, and the first failure to the log."""

    flusher: Flusher

    def __init__(self, signal: Signal) -> None:
        self._signal, self._origin = signal, _get_origin(resolve_otlp_target(signal)[1])

    def wrap_exporter(self, exporter: Any) -> Any:
        for name in list(logging.root.manager.loggerDict):
            if name.startswith("opentelemetry.exporter."):
                logging.getLogger(name).addFilter(_log_filter)
        if export := getattr(exporter, "export", None):
            is_grpc = ".grpc." in type(exporter).__module__
            if is_grpc and hasattr(exporter, "_export"):  # one `export` can send many requests
                exporter._export = partial(self._send_request, exporter._export)
            exporter.export = partial(self._run_export, ForkLock(export) if is_grpc else export)
        return exporter

    def _send_request(self, send: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = send(*args, **kwargs)
        if getattr(result, "name", None) == "SUCCESS":
            self.flusher.last_progress_time = time.monotonic()
        return result

    def _run_export(self, export: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # An instrumented HTTP client would otherwise trace the export.
        token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        _log_filter.is_enabled = True
        try:
            result = self._send_request(export, *args, **kwargs)
        except Exception:  # older exporters raise where newer ones return FAILURE
            result = None
        finally:
            _log_filter.is_enabled = False
            context.detach(token)
        if getattr(result, "name", None) != "SUCCESS":
            self.record_failure()
        return result

    def record_failure(self) -> None:
        self.flusher.failure_count += 1
        self.log_failure()

    def log_failure(self) -> None:
        warn_once(
            ("export", self._origin),
            "provider-drift could not export %s to %s. Start an OpenTelemetry Collector there, or set "
            "OTEL_EXPORTER_OTLP_ENDPOINT to yours. If it does not accept %s%s, set OTEL_%s_EXPORTER=none. "
            "Calls are unaffected, and this is logged only once.",
            self._signal,
            self._origin,
            self._signal,
            " (Jaeger does not)" if self._signal == "metrics" else "",
            self._signal.upper(),
        )

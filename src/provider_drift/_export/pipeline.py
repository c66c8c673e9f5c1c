"""The private pipelines, one for each signal and process, configured by the standard OTEL_* variables.

A `Flusher` drives each. The SDK's threads would restart in every forked child, which builds its own
pipelines; under gevent, that also lets the app's greenlets run in the child of any `subprocess` call.
"""

import math
import os
import threading
from collections import deque
from functools import partial
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

from provider_drift._errors import is_from_signal_handler, suppress_errors, warn_once
from provider_drift._export import shutdown
from provider_drift._export.exporters import ExportMonitor, Signal, load_exporter_factories
from provider_drift._export.flushing import Flusher, flush_provider
from provider_drift._export.resource import INSTANCE_ID, build_instance_id, get_resource

_BURST_CAPACITY, _FAILURE_CAPACITY = 32_768, 2048
"""The default size of the span queue, and its size from a failed export until a successful one."""

_providers: dict[tuple[int, Signal], Any] = {}
_locks_by_pid: dict[int, Any] = {}


@suppress_errors
def import_exporters(signal: Signal) -> None:
    """Run the imports, but start no thread and open no connection: the process may still fork."""
    load_exporter_factories(signal)


def get_private_provider(signal: Signal, other_provider: Any) -> Any:
    """Return None if the exporter is `none`. `other_provider` is the app's, for the other signal."""
    pid = os.getpid()
    # Created after gevent's patches, the lock also excludes greenlets.
    with _locks_by_pid.setdefault(pid, threading.RLock()):
        try:
            if _providers.get((pid, signal)) is None:
                _providers[pid, signal] = _build_provider(signal, other_provider)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            # The error's message is omitted: it can quote a header.
            message = "provider-drift cannot export %s: setup raised %s. Check the OTEL_* variables."
            warn_once("setup", message, signal, type(error).__name__)
    return _providers.get((pid, signal))


def _build_provider(signal: Signal, other_provider: Any) -> Any:
    if not (factories := load_exporter_factories(signal)):
        return None
    monitor, resource = ExportMonitor(signal), _build_resource(other_provider)
    exporters = [monitor.wrap_exporter(factory()) for factory in factories]
    provider: Any
    if signal == "traces":
        provider = _TracerProvider(resource=resource, shutdown_on_exit=False)
        interval_seconds = _read_positive("OTEL_BSP_SCHEDULE_DELAY", 5000) / 1000
        provider.add_span_processor(_SpanBatcher(exporters, monitor))
    else:
        readers = [
            each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each, math.inf)
            for each in exporters
        ]
        provider = _MeterProvider(readers, resource, shutdown_on_exit=False)
        interval_seconds = _read_positive("OTEL_METRIC_EXPORT_INTERVAL", 60_000) / 1000
    monitor.flusher = Flusher(partial(flush_provider, provider), monitor.log_failure, interval_seconds)
    shutdown.private_flushers.append(monitor.flusher)
    return provider


def _read_positive(variable: str, default: int) -> float:
    text = os.environ.get(variable, "").strip()
    try:
        if (value := float(text or default)) >= 1:
            return min(value, 2.0**31)
    except ValueError:
        pass
    warn_once(variable, "provider-drift: %s must be 1 or more, not %r; using %d.", variable, text, default)
    return default


class _IgnoreForkMixin:
    def _handle_fork(self) -> None:
        """Do nothing. The SDK would start threads to detect the child's resource."""


class _TracerProvider(_IgnoreForkMixin, TracerProvider):
    pass


class _MeterProvider(_IgnoreForkMixin, MeterProvider):
    pass


class _SpanBatcher(SpanProcessor):
    """Queues spans for the next flush, and requests one when a batch is full."""

    def __init__(self, exporters: list[Any], monitor: ExportMonitor) -> None:
        self._exporters, self._monitor = exporters, monitor
        self._capacity = self._max_capacity = int(_read_positive("OTEL_BSP_MAX_QUEUE_SIZE", _BURST_CAPACITY))
        self._failure_capacity = int(_read_positive("OTEL_BSP_MAX_QUEUE_SIZE", _FAILURE_CAPACITY))
        self._batch_size = min(int(_read_positive("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)), self._capacity)
        self._queue: deque[ReadableSpan] = deque()

    def on_end(self, span: ReadableSpan) -> None:
        if len(self._queue) >= self._capacity:
            self._monitor.record_failure()
            return
        self._queue.append(span)
        if len(self._queue) >= self._batch_size:
            self._monitor.flusher.schedule_flush()

    def force_flush(self, timeout_millis: int = 0) -> bool:
        """Export only the spans that are queued now, so that a busy app still fills whole batches."""
        remaining_count = len(self._queue)
        while remaining_count:
            batch = [self._queue.popleft() for _ in range(min(remaining_count, self._batch_size))]
            remaining_count -= len(batch)
            results = [exporter.export(batch) for exporter in self._exporters]
            self._capacity = (
                self._max_capacity if SpanExportResult.SUCCESS in results else self._failure_capacity
            )
        return True


def _build_resource(other_provider: Any) -> Resource:
    resource = configured = get_resource(other_provider)
    if not isinstance(resource, Resource):
        # Ignore the SDK's random ID: a provider that the app sets later has it, with separate totals.
        configured = OTELResourceDetector().detect()
        try:
            resource = Resource.create()
        except RuntimeError:  # its detectors use a thread pool, which fails after the main thread ends
            resource = Resource({SERVICE_NAME: "unknown_service"}).merge(configured)
    identity = Resource({INSTANCE_ID: build_instance_id(configured.attributes.get(INSTANCE_ID))})
    merged: Resource = resource.merge(identity)
    return merged

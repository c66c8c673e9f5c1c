"""The instruments of one meter provider."""

import threading
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from provider_drift._errors import is_from_signal_handler, suppress_errors
from provider_drift._export.resource import build_worker_attributes
from provider_drift._fork import register_fork_hooks
from provider_drift._records import CallRecord
from provider_drift._telemetry import names
from provider_drift._telemetry.aggregation import Series, SeriesAggregator, build_point_attributes
from provider_drift._telemetry.names import Metric

_BUCKET_BOUNDARIES_SECONDS = [0.01 * 2**exponent for exponent in range(14)]
_BATCH_SIZE = 8
"""A batch takes half the time for each call, since its code stays in the CPU cache."""
_CONTEXT_WITHOUT_SPAN = Context({"provider_drift.no_span": True})
"""With an empty context, the SDK would use an unrelated current span as an exemplar."""
_SERIES_FIELDS = {
    names.CALLS_METRIC: "call_count",
    names.INPUT_TOKENS_METRIC: "input_tokens",
    names.CACHE_READ_TOKENS_METRIC: "cache_read_tokens",
    names.CACHE_WRITE_TOKENS_METRIC: "cache_write_tokens",
    names.OUTPUT_TOKENS_METRIC: "output_tokens",
    names.COST_METRIC: "cost_usd",
    names.MISSED_TOKENS_METRIC: "missed_tokens",
    names.WASTE_METRIC: "waste_usd",
    names.OVERCHARGE_METRIC: "overcharge_usd",
    names.CONVERSATIONS_METRIC: "conversation_count",
    names.LAST_SEEN_METRIC: "last_seen_time",
}


class MetricRecorder:
    """Counters are observed from plain totals, at a twentieth of the cost of `Counter.add`."""

    def __init__(self, provider: MeterProvider) -> None:
        self._reset_totals(provider)
        self._snapshot: list[Series] = []
        meter = provider.get_meter(names.SCOPE)
        self._duration, self._first_token = (
            meter.create_histogram(
                m.name, m.unit, m.description, explicit_bucket_boundaries_advisory=_BUCKET_BOUNDARIES_SECONDS
            )
            for m in (names.DURATION_METRIC, names.FIRST_TOKEN_METRIC)
        )
        self._instruments: list[object] = [self._duration, self._first_token]
        for metric in _SERIES_FIELDS:
            create = getattr(meter, f"create_observable_{metric.kind}")
            callbacks = [partial(self._observe_metric, metric)]
            self._instruments.append(create(metric.name, callbacks, metric.unit, metric.description))

    def _reset_totals(self, provider: MeterProvider) -> None:
        self._aggregator = SeriesAggregator(build_worker_attributes(provider))
        self._pending_calls: deque[CallRecord] = deque()
        self._lock = threading.RLock()
        self._is_aggregating = False
        self._unobserved_metrics: set[Metric] = set()
        self._attribute_cache: dict[tuple[object, ...], tuple[tuple[object, ...], dict[str, Any]]] = {}

    @suppress_errors
    def record_call(self, call: CallRecord) -> None:
        self._pending_calls.append(call)
        if len(self._pending_calls) >= _BATCH_SIZE:
            self._aggregate_pending_calls()

    def take_snapshot(self) -> list[Series]:
        with self._lock:
            self._aggregate_pending_calls()
            return self._aggregator.take_snapshot()

    def take_summary_snapshot(self) -> list[Series]:
        with self._lock:
            self._aggregate_pending_calls()
            return self._aggregator.take_summary_snapshot()

    def _aggregate_pending_calls(self) -> None:
        with self._lock:
            if self._is_aggregating:  # a signal handler or a finalizer has interrupted this thread
                return
            self._is_aggregating = True
            try:
                while self._pending_calls:
                    self._aggregate_first_call()
            finally:
                self._is_aggregating = False

    def _aggregate_first_call(self) -> None:
        """Keep the call pending until it is counted, in case a signal handler raises an exception."""
        call = self._pending_calls[0]
        is_timed = call.is_served and call.response.is_complete and not call.retry_count
        try:
            attributes = self._aggregator.add_call(call, is_timed).histogram_attributes
        except Exception as error:
            if not is_from_signal_handler(error):
                del self._pending_calls[0]
            raise
        del self._pending_calls[0]
        if is_timed:
            self._duration.record(call.duration_seconds, attributes, _CONTEXT_WITHOUT_SPAN)
            if call.first_token_seconds is not None:
                self._first_token.record(call.first_token_seconds, attributes, _CONTEXT_WITHOUT_SPAN)

    def _observe_metric(self, metric: Metric, options: CallbackOptions) -> Iterable[Observation]:
        return self._build_observations(metric) or ()

    @suppress_errors
    def _build_observations(self, metric: Metric) -> list[Observation]:
        # One snapshot serves a whole collection, so that both sides of a ratio cover the same calls.
        if metric not in self._unobserved_metrics:
            self._snapshot, self._unobserved_metrics = self.take_snapshot(), set(_SERIES_FIELDS)
        self._unobserved_metrics.discard(metric)
        field, is_gauge = _SERIES_FIELDS[metric], metric.kind == "gauge"
        points: dict[tuple[object, ...], tuple[float, dict[str, Any]]] = {}
        for series in self._snapshot:
            value, cache_key = getattr(series, field), (series.labels, metric.labels)
            if value is None or (is_gauge and series.labels.upstream is None):
                continue
            if cache_key not in self._attribute_cache:
                attributes = (
                    build_point_attributes(series.labels, metric) | self._aggregator.worker_attributes
                )
                self._attribute_cache[cache_key] = tuple(attributes.items()), attributes
            key, attributes = self._attribute_cache[cache_key]
            if key in points:
                value = max(value, points[key][0]) if is_gauge else value + points[key][0]
            points[key] = value, attributes
        return [Observation(value, attributes) for value, attributes in points.values()]

    def reset_after_fork(self, provider: Any) -> None:
        """Discard the parent's data. The SDK would export its histograms again, and a negative delta."""
        self._reset_totals(provider)
        if consumer := getattr(provider, "_measurement_consumer", None):  # there is no public reset
            for storage in consumer._reader_storages.values():
                for instrument in self._instruments:
                    storage._instrument_view_instrument_matches.pop(instrument, None)


# A provider ignores a second callback with the same name, so its recorder outlives `uninstrument()`.
_recorders: WeakKeyDictionary[MeterProvider, MetricRecorder] = WeakKeyDictionary()


def find_metric_recorder(provider: MeterProvider | None) -> MetricRecorder | None:
    return _recorders.get(provider) if provider else None


def get_metric_recorder(provider: MeterProvider) -> MetricRecorder:
    if provider not in _recorders:
        _recorders[provider] = MetricRecorder(provider)
    return _recorders[provider]


def _reset_after_fork() -> None:
    for provider, recorder in list(_recorders.items()):
        recorder.reset_after_fork(provider)


register_fork_hooks(after_in_child=_reset_after_fork)

"""Running totals for each series. The counters and the summary both read them."""

import copy
from typing import Any

from msgspec import Struct

from provider_drift._records import CallRecord, CallSite
from provider_drift._telemetry import names
from provider_drift._telemetry.cardinality import (
    OTHER,
    BoundedSet,
    CardinalityLimiter,
    Labels,
    LabelValueLimiter,
)

_MAX_FIELD_PATH_COUNT = 16
MAX_SUMMARY_WORKLOAD_COUNT = 2000
MAX_SUMMARY_SERIES_COUNT = 50_000
_MAX_LABELED_SERIES_COUNT = 20_000
_MAX_CALL_SITE_COUNT = 128


class Series(Struct, kw_only=True):
    """A total is None until a call reports its quantity."""

    labels: Labels
    histogram_attributes: dict[str, Any]
    call_site: CallSite | None = None
    changed_at_counts: dict[str, int] = {}
    gateway: str | None = None
    latest_call: CallRecord | None = None
    latest_miss: CallRecord | None = None
    call_count: int = 0
    served_count: int = 0
    last_seen_time: float | None = None
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    missed_tokens: int | None = None
    waste_usd: float | None = None
    overcharge_usd: float | None = None
    long_ttl_gain_usd: float | None = None
    discount_check: tuple[float, bool] | None = None
    """The time and the result of the latest check for a cache discount."""
    conversation_count: int | None = None
    first_token_count: int = 0
    first_token_seconds: float = 0.0


def build_point_attributes(labels: Labels, metric: names.Metric) -> dict[str, Any]:
    is_waste = metric in (names.MISSED_TOKENS_METRIC, names.WASTE_METRIC)
    values = dict(zip(names.COMMON_LABELS, labels, strict=False)) | {
        names.OUTCOME: labels.outcome,
        names.MISS_CAUSE: labels.cause,
        names.ERROR_TYPE: labels.error_type,
        names.COST_SOURCE: labels.waste_source if is_waste else labels.cost_source,
    }
    attributes = {
        key: values[key] for key in (*names.COMMON_LABELS, *metric.labels) if values[key] is not None
    }
    return attributes | {names.LABEL_PREFIX + key: value for key, value in labels.user_labels}


def _add_to_series(series: Series, call: CallRecord, is_timed: bool) -> None:
    """Add `call`, unless it was the last one added.

    The updates contain no call and no loop, so a signal handler cannot run between them.
    """
    if series.latest_call is call:
        return
    response, analysis, miss = call.response, call.analysis, call.analysis.miss
    counts, path = series.changed_at_counts, miss and miss.changed_at
    if path and (path in counts or len(counts) < _MAX_FIELD_PATH_COUNT):
        counts = counts | {path: counts.get(path, 0) + 1}  # snapshots share `counts`
    series.latest_call, series.changed_at_counts = call, counts
    series.call_count += 1
    series.gateway = response.gateway or series.gateway
    if call.is_served:
        series.served_count += 1
        series.last_seen_time = call.end_time
    if usage := response.usage:
        # Reads count only with their input, so that both sides of the cached share cover the same calls.
        if usage.input_tokens is not None:
            series.input_tokens = (series.input_tokens or 0) + usage.input_tokens
            if usage.cache_read_tokens is not None:
                series.cache_read_tokens = (series.cache_read_tokens or 0) + usage.cache_read_tokens
        if usage.cache_write_tokens is not None:
            series.cache_write_tokens = (series.cache_write_tokens or 0) + usage.cache_write_tokens
        if usage.output_tokens is not None:
            series.output_tokens = (series.output_tokens or 0) + usage.output_tokens
    if analysis.cost_usd is not None:
        series.cost_usd = (series.cost_usd or 0.0) + analysis.cost_usd
    if analysis.overcharge_usd is not None:
        series.overcharge_usd = (series.overcharge_usd or 0.0) + analysis.overcharge_usd
    if analysis.long_ttl_gain_usd is not None:
        series.long_ttl_gain_usd = (series.long_ttl_gain_usd or 0.0) + analysis.long_ttl_gain_usd
    if analysis.has_cache_discount is not None:
        series.discount_check = call.end_time, analysis.has_cache_discount
    if call.autofix:
        series.conversation_count = (series.conversation_count or 0) + call.autofix.starts_conversation
    if call.first_token_seconds is not None and is_timed:
        series.first_token_count += 1
        series.first_token_seconds += call.first_token_seconds
    if miss:
        series.latest_miss = call
        if miss.missed_tokens is not None:
            series.missed_tokens = (series.missed_tokens or 0) + miss.missed_tokens
        if analysis.waste_usd is not None:
            series.waste_usd = (series.waste_usd or 0.0) + analysis.waste_usd


class SeriesAggregator:
    def __init__(self, worker_attributes: dict[str, str]) -> None:
        self.worker_attributes = worker_attributes
        self._series: dict[Labels, Series] = {}
        self._summary_series: dict[tuple[Labels, CallSite | None], Series] = {}
        """With higher limits than the metrics, and with all of the user's labels."""
        self._workloads: set[str | None] = {None}
        self._user_labels = LabelValueLimiter(MAX_SUMMARY_WORKLOAD_COUNT)
        self._call_sites = BoundedSet(_MAX_CALL_SITE_COUNT)
        self._limiter = CardinalityLimiter()

    def add_call(self, call: CallRecord, is_timed: bool) -> Series:
        """Return the metric series of `call`. Repeating this after an interruption counts `call` once."""
        request, response, analysis = call.request, call.response, call.analysis
        miss = analysis.miss
        labels = Labels(
            operation=request.operation,
            model=request.model,
            address=request.server.host,
            port=request.server.port,
            upstream=response.upstream,
            workload=request.workload,
            autofix_group=call.autofix.group if call.autofix else None,
            user_labels=request.metric_labels,
            outcome=analysis.outcome,
            cause=miss.cause if miss else None,
            error_type=call.error_type,
            cost_source=analysis.cost_source,
            waste_source=analysis.waste_source,
        )
        series = self._series.get(labels) or self._create_series(labels)
        if request.labels or series.labels != labels:
            labels = series.labels._replace(workload=request.workload, user_labels=request.labels)
        summary_series = self._summary_series.get((labels, call.call_site))
        _add_to_series(summary_series or self._create_summary_series(labels, call.call_site), call, is_timed)
        _add_to_series(series, call, is_timed)
        return series

    def _create_summary_series(self, labels: Labels, call_site: CallSite | None) -> Series:
        """Past the limits, drop the user's labels first, and the workload last."""
        all_series = self._summary_series
        labels = labels._replace(user_labels=self._user_labels.limit_values(labels.user_labels))
        if not self._call_sites.try_add(call_site):
            call_site = None
        if (labels, call_site) not in all_series and len(all_series) >= _MAX_LABELED_SERIES_COUNT:
            labels, call_site = labels._replace(user_labels=labels.user_labels and ((OTHER, OTHER),)), None
        if (labels, call_site) not in all_series:
            is_tracked = (
                labels.workload in self._workloads or len(self._workloads) <= MAX_SUMMARY_WORKLOAD_COUNT
            )
            if is_tracked and len(all_series) < MAX_SUMMARY_SERIES_COUNT:
                self._workloads.add(labels.workload)
            else:
                labels = labels._replace(workload=labels.workload and OTHER)
        empty_series = Series(labels=labels, histogram_attributes={}, call_site=call_site)
        return all_series.setdefault((labels, call_site), empty_series)

    def _create_series(self, labels: Labels) -> Series:
        labels = self._limiter.limit_labels(labels, self._series)
        if labels not in self._series:
            attributes = build_point_attributes(labels, names.DURATION_METRIC) | self.worker_attributes
            self._series[labels] = Series(labels=labels, histogram_attributes=attributes)
        return self._series[labels]

    def take_snapshot(self) -> list[Series]:
        return list(map(copy.copy, self._series.values()))

    def take_summary_snapshot(self) -> list[Series]:
        return [copy.copy(series) for series in self._summary_series.values() if series.call_count]

"""A process's totals for each model. None means unknown. Field names are the documented JSON keys."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, cast

import msgspec

from provider_drift._analysis.advice import format_fix
from provider_drift._errors import warn_once
from provider_drift._reporting.formatting import format_summary
from provider_drift._reporting.models import (
    AutofixComparison,
    CallSiteSummary,
    CallStatistics,
    CauseSummary,
    GroupSummary,
    ModelSummary,
)
from provider_drift._telemetry.aggregation import MAX_SUMMARY_SERIES_COUNT, MAX_SUMMARY_WORKLOAD_COUNT, Series
from provider_drift._telemetry.cardinality import OTHER

_MIN_GROUP_CONVERSATION_COUNT = 30
_LISTED_CALL_SITE_COUNT = 5


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    models: list[ModelSummary]

    def to_dict(self) -> dict[str, Any]:
        return cast("dict[str, Any]", msgspec.to_builtins(self))

    def __str__(self) -> str:
        return format_summary(self.models)


def build_summary(all_series: list[Series], workload: str | None, label_key: str | None = None) -> Summary:
    if workload not in (None, OTHER) and any(s.labels.workload == OTHER for s in all_series):
        message = (
            "provider-drift: summary(workload=%r) may be incomplete. Calls beyond the limit of %d workloads "
            "or %d series are in the workload %s. This is logged only once."
        )
        warn_once(
            "summary limit", message, workload, MAX_SUMMARY_WORKLOAD_COUNT, MAX_SUMMARY_SERIES_COUNT, OTHER
        )
    series = [s for s in all_series if workload in (None, s.labels.workload)]
    models = [
        _summarize_model(group, label_key)
        for group in _group_series(series, lambda s: s.labels[1:4]).values()
    ]
    return Summary(models=sorted(models, key=lambda model: -model.calls))


def _group_series[K](series: Iterable[Series], get_key: Callable[[Series], K]) -> dict[K, list[Series]]:
    groups = defaultdict(list)
    for each in series:
        groups[get_key(each)].append(each)
    return groups


def _sum_known(values: Iterable[Any]) -> Any:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _compute_ratio(numerator: float | None, denominator: float | None) -> float | None:
    return (numerator or 0) / denominator if denominator else None


def _compute_mean_first_token(series: list[Series]) -> float | None:
    return _compute_ratio(
        sum(s.first_token_seconds for s in series), sum(s.first_token_count for s in series)
    )


def _count_calls(series: Iterable[Series]) -> int:
    return sum(s.call_count for s in series)


def _compute_statistics(series: list[Series]) -> CallStatistics:
    hits, misses = ([s for s in series if s.labels.outcome == outcome] for outcome in ("hit", "miss"))
    reported_count, missed_tokens = _count_calls(hits + misses), _sum_known(s.missed_tokens for s in series)
    priced_tokens = _sum_known(s.missed_tokens for s in series if s.labels.waste_source)
    priced = [s for s in series if s.cost_usd is not None and s.input_tokens]
    return CallStatistics(
        calls=_count_calls(series),
        errors=_count_calls(s for s in series if s.labels.error_type),
        no_usage_calls=_count_calls(s for s in series if s.labels.outcome == "no_usage"),
        hits=_count_calls(hits),
        misses=_count_calls(misses),
        hit_rate=_compute_ratio(_count_calls(hits), reported_count),
        cached_share=_compute_ratio(
            _sum_known(s.cache_read_tokens for s in hits), _sum_known(s.input_tokens for s in hits + misses)
        ),
        coverage=_compute_ratio(
            reported_count, _count_calls(s for s in series if s.labels.operation != "embeddings")
        ),
        input_tokens=_sum_known(s.input_tokens for s in series),
        cache_read_tokens=_sum_known(s.cache_read_tokens for s in series),
        output_tokens=_sum_known(s.output_tokens for s in series),
        cost_usd=_sum_known(s.cost_usd for s in series),
        priced_calls=_count_calls(s for s in series if s.labels.cost_source),
        estimated_calls=_count_calls(s for s in series if s.labels.cost_source == "estimated"),
        first_token_warm=_compute_mean_first_token(hits),
        first_token_cold=_compute_mean_first_token(misses),
        missed_tokens=missed_tokens,
        waste_usd=_sum_known(s.waste_usd for s in series),
        waste_priced_share=_compute_ratio(priced_tokens, missed_tokens),
        overcharge_usd=_sum_known(s.overcharge_usd for s in series),
        cost_per_million_input_tokens=_compute_ratio(
            sum(s.cost_usd or 0 for s in priced) * 1e6, _sum_known(s.input_tokens for s in priced)
        ),
    )


def _select_best_upstream(by_upstream: dict[str, list[Series]]) -> str | None:
    """Rank by hit rate on warm prefixes, then by hit count, then by the price of the hits."""

    def compute_rank(name: str) -> tuple[float, int, float]:
        hits = [s for s in by_upstream[name] if s.labels.outcome == "hit"]
        hit_count = _count_calls(hits)
        miss_count = _count_calls(s for s in by_upstream[name] if s.labels.cause == "unexplained")
        rate = _compute_ratio(_sum_known(s.cost_usd for s in hits), _sum_known(s.input_tokens for s in hits))
        return hit_count / (hit_count + miss_count + 1), hit_count, -(rate or 0)

    best = max((name for name in by_upstream if name != OTHER), key=compute_rank, default=None)
    return best if best and compute_rank(best)[1] else None


def _summarize_cause(series: list[Series], best_upstream: str | None) -> CauseSummary:
    statistics, call = _compute_statistics(series), max(series, key=lambda s: s.call_count).latest_miss
    assert call
    assert call.analysis.miss
    path_counts = Counter[str]()
    for counts in filter(None, (s.changed_at_counts for s in series)):
        path_counts.update(counts)
    changed_at = dict(path_counts.most_common())
    miss = msgspec.structs.replace(
        call.analysis.miss, changed_at=next(iter(changed_at), None), warm_upstream=best_upstream
    )
    return CauseSummary(
        cause=miss.cause,
        calls=statistics.calls,
        missed_tokens=statistics.missed_tokens,
        waste_usd=statistics.waste_usd,
        waste_priced_share=statistics.waste_priced_share,
        changed_at=changed_at,
        fix=format_fix(miss, call.request, call.response),
    )


def _summarize_call_sites(series: list[Series]) -> list[CallSiteSummary]:
    summaries = [
        msgspec.convert(
            msgspec.structs.asdict(_compute_statistics(group)) | msgspec.structs.asdict(site), CallSiteSummary
        )
        for site, group in _group_series(series, lambda s: s.call_site).items()
        if site
    ]
    summaries.sort(key=lambda site: (site.waste_usd or 0, site.missed_tokens or 0), reverse=True)
    return summaries[:_LISTED_CALL_SITE_COUNT]


def _compare_autofix_groups(series: list[Series]) -> AutofixComparison | None:
    groups = _group_series(series, lambda s: s.labels.autofix_group)
    if "holdout" not in groups:
        return None
    treatment, holdout = (
        GroupSummary(
            **msgspec.structs.asdict(_compute_statistics(group)),
            conversations=sum(s.conversation_count or 0 for s in group),
            first_token=_compute_mean_first_token(group),
        )
        for group in (groups["treatment"], groups["holdout"])
    )
    is_enough = min(treatment.conversations, holdout.conversations) >= _MIN_GROUP_CONVERSATION_COUNT
    return AutofixComparison(treatment=treatment, holdout=holdout, has_enough_conversations=is_enough)


def _lacks_cache_discount(series: list[Series]) -> bool:
    return not max((s.discount_check for s in series if s.discount_check), default=(0, True))[1]


def _get_label_value(series: Series, key: str) -> str:
    if key == "workload":
        return series.labels.workload or ""
    labels = dict(series.labels.user_labels)
    return labels.get(key) or labels.get(OTHER, "")


def _summarize_model(series: list[Series], label_key: str | None) -> ModelSummary:
    labels, gateway = series[0].labels, next((s.gateway for s in series if s.gateway), None)
    by_upstream = {
        name: group for name, group in _group_series(series, lambda s: s.labels.upstream).items() if name
    }
    served_counts = Counter({name: sum(s.served_count for s in group) for name, group in by_upstream.items()})
    best_upstream, by_cause = (
        _select_best_upstream(by_upstream),
        _group_series(series, lambda s: s.labels.cause),
    )
    causes = [_summarize_cause(group, best_upstream) for cause, group in by_cause.items() if cause]
    by_label = _group_series(series, lambda s: _get_label_value(s, label_key)) if label_key else {}
    # The gain is unknown if calls with writes had no price.
    has_gain = "expired" in by_cause and all(s.long_ttl_gain_usd is not None for s in by_cause["expired"])
    return ModelSummary(
        **msgspec.structs.asdict(_compute_statistics(series)),
        model=labels.model,
        server_address=labels.address,
        server_port=labels.port,
        gateway=gateway,
        upstreams=dict((+served_counts).most_common()),
        by_upstream={name: _compute_statistics(group) for name, group in by_upstream.items()},
        best_upstream=best_upstream,
        causes=sorted(causes, key=lambda cause: -(cause.missed_tokens or 0)),
        call_sites=_summarize_call_sites(series),
        no_cache_discount=[
            name
            for name, group in _group_series(series, lambda s: s.labels.upstream).items()
            if _lacks_cache_discount(group)
        ],
        long_ttl_gain_usd=_sum_known(s.long_ttl_gain_usd for s in series) if has_gain else None,
        autofix=_compare_autofix_groups(series),
        by_label={value: _compute_statistics(group) for value, group in by_label.items()},
    )

"""Aggregates counter increases into totals, groups and fixes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import cast

import msgspec

from provider_drift._analysis.advice import format_fix
from provider_drift._gateways.registry import identify_server
from provider_drift._records import CacheMiss, Cause, RequestInfo, ResponseInfo
from provider_drift._sanitize import sanitize_label
from provider_drift._telemetry import names
from provider_drift._telemetry.cardinality import OTHER
from provider_drift.cli.report.increases import Increase
from provider_drift.cli.report.models import Fix, Group, Totals

OPERATION_LABEL = names.OPERATION.replace(".", "_")
MODEL_LABEL = names.REQUEST_MODEL.replace(".", "_")
ADDRESS_LABEL = names.SERVER_ADDRESS.replace(".", "_")
UPSTREAM_LABEL = names.UPSTREAM.replace(".", "_")
WORKLOAD_LABEL = names.WORKLOAD.replace(".", "_")
OUTCOME_LABEL = names.OUTCOME.replace(".", "_")
CAUSE_LABEL = names.MISS_CAUSE.replace(".", "_")
SOURCE_LABEL = names.COST_SOURCE.replace(".", "_")
ERROR_LABEL = names.ERROR_TYPE.replace(".", "_")

_MEASURED_OUTCOMES = ("hit", "miss")
_COST_SOURCES = ("reported", "estimated")
_MAX_FIX_COUNT = 3


def _sum_counter(increases: Iterable[Increase], counter: str, label: str = "", *values: str | None) -> float:
    """Sum `counter` over the series whose `label`, if given, has one of `values`."""
    return sum(
        i.amount for i in increases if i.counter == counter and (not label or i.labels.get(label) in values)
    )


def _divide(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def compute_totals(increases: list[Increase]) -> Totals:
    def sum_counter(counter: str, label: str = "", *values: str | None) -> float:
        return _sum_counter(increases, counter, label, *values)

    call_count, cost_usd, input_tokens = map(sum_counter, ("calls", "cost", "input_tokens"))
    measured_count = sum_counter("calls", OUTCOME_LABEL, *_MEASURED_OUTCOMES)
    priced_tokens = sum_counter("input_tokens", SOURCE_LABEL, *_COST_SOURCES)
    cost_with_usage_usd = sum_counter("cost", OUTCOME_LABEL, *_MEASURED_OUTCOMES, "unreported", None)
    missed_tokens, waste_usd = sum_counter("missed_tokens"), sum_counter("waste")
    priced_missed_tokens = sum_counter("missed_tokens", SOURCE_LABEL, *_COST_SOURCES)
    is_waste_known = waste_usd or priced_missed_tokens or (measured_count and not missed_tokens)
    upstreams = {
        i.labels.get(UPSTREAM_LABEL)
        for i in increases
        if i.counter == "calls" and ERROR_LABEL not in i.labels
    }
    return Totals(
        calls=round(call_count),
        errors=round(call_count - sum_counter("calls", ERROR_LABEL, None)),
        upstream_count=len(upstreams - {None, OTHER}) or None,
        hit_rate=_divide(sum_counter("calls", OUTCOME_LABEL, "hit"), measured_count),
        cached_share=_divide(
            sum_counter("cache_read_tokens", OUTCOME_LABEL, "hit"),
            sum_counter("input_tokens", OUTCOME_LABEL, *_MEASURED_OUTCOMES),
        ),
        coverage=_divide(measured_count, call_count - sum_counter("calls", OPERATION_LABEL, "embeddings")),
        input_tokens=round(input_tokens) or None,
        cost_usd=cost_usd if cost_usd or priced_tokens else None,
        cost_priced_share=_divide(priced_tokens, input_tokens),
        cost_estimated_share=_divide(sum_counter("cost", SOURCE_LABEL, "estimated"), cost_usd),
        cost_per_million_input_tokens_usd=_divide(1e6 * cost_with_usage_usd, priced_tokens),
        missed_tokens=round(missed_tokens) if missed_tokens or measured_count else None,
        waste_usd=waste_usd if is_waste_known else None,
        waste_priced_share=_divide(priced_missed_tokens, missed_tokens),
        overcharge_usd=sum_counter("overcharge") or None,
    )


def _partition_increases(
    increases: Iterable[Increase], *labels: str
) -> dict[tuple[str | None, ...], list[Increase]]:
    partitions = defaultdict(list)
    for increase in increases:
        partitions[tuple(map(increase.labels.get, labels))].append(increase)
    return partitions


def compute_groups(increases: list[Increase], label: str) -> list[Group]:
    """Return the totals for each value of `label`, ordered by cost and then by waste."""
    if label == CAUSE_LABEL:  # cost and input tokens do not have this label
        increases = [increase for increase in increases if CAUSE_LABEL in increase.labels]
    groups = (
        Group(name=sanitize_label(name), **msgspec.structs.asdict(compute_totals(partition)))
        for (name,), partition in _partition_increases(increases, label).items()
    )
    return sorted(
        groups,
        key=lambda g: (
            -(g.cost_usd or 0),
            -(g.waste_usd or 0),
            -(g.missed_tokens or 0),
            -g.calls,
            g.name or "",
        ),
    )


def _select_best_upstream(increases: list[Increase]) -> str | None:
    """Return the upstream with the highest hit rate on prefixes that it had already served."""
    scores = {
        name: hit_count / (hit_count + _sum_counter(partition, "calls", CAUSE_LABEL, "unexplained") + 1)
        for (name,), partition in _partition_increases(increases, UPSTREAM_LABEL).items()
        if name and name != OTHER and (hit_count := _sum_counter(partition, "calls", OUTCOME_LABEL, "hit"))
    }
    return sanitize_label(max(sorted(scores), key=scores.__getitem__, default=None))


def compute_fixes(increases: list[Increase]) -> list[Fix]:
    """Return the fixes for the combinations of model, server and cause with the most waste."""
    fixes = []
    for key, partition in _partition_increases(increases, MODEL_LABEL, ADDRESS_LABEL).items():
        model, address = map(sanitize_label, key)
        server = identify_server("https", address or "", None, "")
        request = RequestInfo(api="chat", operation="chat", server=server, model=model)
        best_upstream = _select_best_upstream(partition)
        for group in compute_groups(partition, CAUSE_LABEL):
            miss = CacheMiss(cause=cast("Cause", group.name), warm_upstream=best_upstream)
            text = format_fix(miss, request, ResponseInfo(gateway=server.gateway, model=model))
            if text and (group.missed_tokens or group.waste_usd):
                fixes.append(
                    Fix(
                        cause=miss.cause,
                        model=model,
                        server_address=address,
                        missed_tokens=group.missed_tokens,
                        waste_usd=group.waste_usd,
                        fix=text,
                    )
                )
    return sorted(fixes, key=lambda fix: (-(fix.waste_usd or 0), -(fix.missed_tokens or 0)))[:_MAX_FIX_COUNT]

"""Formats a summary as plain text."""

from collections.abc import Iterator

from provider_drift._reporting.models import (
    AutofixComparison,
    CallSiteSummary,
    CallStatistics,
    CauseSummary,
    ModelSummary,
)
from provider_drift._telemetry.cardinality import OTHER

UNKNOWN = "not reported"
_MAX_LISTED_UPSTREAMS = 12


def format_percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    # A share between 0 and 1 must not round to either.
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def format_usd(amount: float | None) -> str:
    if amount is None:
        return "no price"
    if 0 < amount < 1e-6:
        return "<$0.000001"
    return f"${amount:,.{2 if amount >= 1 or not amount else 4 if amount >= 0.001 else 6}f}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_cost(statistics: CallStatistics) -> str:
    notes, priced_count = [], statistics.priced_calls
    if statistics.estimated_calls:
        notes.append("estimated" if statistics.estimated_calls == priced_count else "partly estimated")
    if 0 < priced_count < statistics.calls:
        notes.append(f"{priced_count:,} of {statistics.calls:,} calls priced")
    return format_usd(statistics.cost_usd) + (f" ({', '.join(notes)})" if notes else "")


def format_waste(totals: CallStatistics | CauseSummary | CallSiteSummary) -> str:
    if not totals.missed_tokens:
        return "none found"
    tokens = f"about {totals.missed_tokens:,} tokens"
    if totals.waste_usd is None:
        return f"{tokens}, no price"
    share = format_percent(totals.waste_priced_share)
    return f"{tokens}, {format_usd(totals.waste_usd)} on the {share} that had a price"


def format_summary(models: list[ModelSummary]) -> str:
    return "\n\n".join("\n".join(_format_model(model)) for model in models) or "provider-drift saw no calls."


def _format_model(model: ModelSummary) -> Iterator[str]:
    port = f":{model.server_port}" if model.server_port not in (None, 443) else ""
    yield f"{model.model or '(no model)'} at {model.server_address}{port}"
    yield _format_row("calls", f"{model.calls:,}" + (f" ({model.errors:,} failed)" if model.errors else ""))
    if model.no_usage_calls:
        yield _format_row("no usage", f"{format_count(model.no_usage_calls, 'call')}, with unknown tokens")
    yield _format_row("upstreams", _format_upstreams(model.upstreams) if model.upstreams else UNKNOWN)
    if model.hit_rate is not None:
        rate = f"{format_percent(model.hit_rate)} ({model.hits:,}/{model.hits + model.misses:,})"
        shares = (
            f"cached share {format_percent(model.cached_share)}, coverage {format_percent(model.coverage)}"
        )
        yield _format_row("hit rate", f"{rate}, {shares}")
    elif model.coverage is not None:
        yield _format_row("hit rate", UNKNOWN)
    yield _format_row("cost", format_cost(model))
    yield from format_billing_rows(model)
    means = (("warm", model.first_token_warm), ("cold", model.first_token_cold))
    if times := [f"{seconds:.2f} s {state}" for state, seconds in means if seconds is not None]:
        yield _format_row("first token", f"{', '.join(times)} (means)")
    if model.causes:
        yield _format_row("waste", format_waste(model))
        yield "  likely causes"
    for cause in model.causes:
        paths = f" at {', '.join(list(cause.changed_at)[:3])}" if cause.changed_at else ""
        waste = f", {format_waste(cause)}" if cause.missed_tokens else ""
        yield f"    {cause.cause}{paths}: {format_count(cause.calls, 'call')}{waste}"
        if cause.fix:
            yield f"      {cause.fix}"
        if cause.cause == "expired" and (gain_usd := model.long_ttl_gain_usd) is not None:
            verdict = "have paid: it saves" if gain_usd > 0 else "not have paid: it adds"
            amount = format_usd(abs(gain_usd))
            yield f"      A one-hour ttl would {verdict} about {amount}, net of its write premium."
    if model.call_sites:
        yield "  call sites with the most waste"
    for site in model.call_sites:
        call_count = format_count(site.calls, "call")
        yield f"    {site.file_path}:{site.line_number}: {call_count}, {format_waste(site)}"
    if model.autofix:
        yield from _format_autofix(model.autofix)
    if model.by_label:
        yield "  by label"
    for value, totals in sorted(model.by_label.items(), key=lambda item: -(item[1].cost_usd or 0)):
        yield (
            f"    {value or '(none)'}: {format_count(totals.calls, 'call')}, {format_cost(totals)}, "
            f"cached share {format_percent(totals.cached_share)}, waste {format_waste(totals)}"
        )


def format_billing_rows(model: ModelSummary) -> Iterator[str]:
    if model.overcharge_usd:
        upstreams = ", ".join(name for name, totals in model.by_upstream.items() if totals.overcharge_usd)
        text = f"{format_usd(model.overcharge_usd)} above the known price"
        yield _format_row("overcharge", f"{text}, on {upstreams}" if upstreams else text)
    if model.no_cache_discount:
        upstreams = ", ".join(name or "this server" for name in model.no_cache_discount)
        yield _format_row(
            "billing", f"no cache discount on {upstreams}: cached tokens cost as much as others"
        )


def _format_autofix(comparison: AutofixComparison) -> Iterator[str]:
    note = "" if comparison.has_enough_conversations else " (too few conversations to tell)"
    yield f"  autofix{note}"
    for name, group in (("treatment", comparison.treatment), ("holdout", comparison.holdout)):
        first_token = UNKNOWN if group.first_token is None else f"{group.first_token:.2f} s"
        yield (
            f"    {name}: {format_count(group.conversations, 'conversation')}, "
            f"cached share {format_percent(group.cached_share)}, "
            f"{format_usd(group.cost_per_million_input_tokens)} per million input tokens, "
            f"first token {first_token}"
        )


def _format_upstreams(call_counts: dict[str, int]) -> str:
    items = [f"{name} {count:,}" for name, count in call_counts.items()]
    listed = ", ".join(items[:_MAX_LISTED_UPSTREAMS]) + (
        ", ..." if len(items) > _MAX_LISTED_UPSTREAMS else ""
    )
    count = max(1, len(call_counts.keys() - {OTHER}))  # OTHER may include the listed names
    return f"{'at least ' if OTHER in call_counts else ''}{count}{' (drift)' if count > 1 else ''}: {listed}"


def _format_row(name: str, value: str) -> str:
    return f"  {name:<12} {value}"

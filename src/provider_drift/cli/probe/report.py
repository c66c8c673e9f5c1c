"""Renders the probe's results as text or JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from provider_drift._analysis.advice import format_arguments
from provider_drift._sanitize import sanitize_label
from provider_drift.cli import display
from provider_drift.cli.probe import billing, evaluation, messages
from provider_drift.cli.probe.audit import ProbeResult
from provider_drift.cli.recording import LATENCY_GROUPS, Arm

_VERDICT_STYLES = {True: "bold red", False: "bold green", None: "bold yellow"}


def render_text(results: list[ProbeResult], errors: list[str]) -> Iterator[RenderableType]:
    for result in results:
        if result is not results[0]:
            yield Text()
        yield from _render_model(result)
    for message in errors:
        yield Text(f"Incomplete: {message}", "yellow")


def _render_model(result: ProbeResult) -> Iterator[RenderableType]:
    arms, builder = result.arms, result.builder
    default = arms[0]
    yield Text(f"{sanitize_label(builder.model)} at {builder.target.display_url}", "bold")
    yield Text(messages.format_verdict(default), _VERDICT_STYLES[evaluation.detect_drift(default)])
    yield Text()
    yield from display.render_measurements(arms)
    if default.summary.missed_tokens:
        yield from display.render_causes(default, include_fixes=False)
    if best := evaluation.select_best_arm(arms):
        yield Text()
        yield Text(messages.format_improvement(best, default), "bold")
        yield Text("Pass this to create():")
        yield Text(f"  {format_arguments(result.get_recommended_arguments(best))}", "cyan")
        if best.name == "sticky":
            yield Text(messages.STICKY_NOTE)
    if notes := list(messages.format_notes(result)):
        yield Text()
        yield from map(Text, notes)


def render_json(results: list[ProbeResult], errors: list[str], spent_usd: float | None) -> dict[str, Any]:
    return {
        "results": [_serialize_arm(result, arm) for result in results for arm in result.arms],
        "models": [_serialize_model(result) for result in results],
        "spent_usd": spent_usd,
        "errors": errors,
    }


def _serialize_arm(result: ProbeResult, arm: Arm) -> dict[str, Any]:
    summary = arm.summary
    is_reported = summary.hit_rate is not None
    return {
        "model": result.builder.model,
        "arm": arm.name,
        "calls": len(arm.calls),
        "hits": summary.hits if is_reported else None,
        "hit_rate": summary.hit_rate,
        "upstreams": summary.upstreams or None,
        "cost_usd": summary.cost_usd,
        "complete": arm.is_complete,
        "arguments": arm.routing,
        "misses": summary.misses if is_reported else None,
        "hits_in_name": arm.count_calls("marginal_hit") if is_reported else None,
        "cached_share": summary.cached_share,
        "coverage": summary.coverage,
        "input_tokens": summary.input_tokens,
        "cached_tokens": summary.cache_read_tokens,
        "priced_calls": summary.priced_calls,
        "estimated_calls": summary.estimated_calls,
        "cost_multiple": arm.calculate_cost_multiple(result.arms),
        "first_token": {name: arm.summarize_latency(*states) for name, states in LATENCY_GROUPS.items()},
        "empty_answers": arm.empty_response_count,
        "errors": arm.count_calls("failed"),
        "causes": {cause.cause: cause.calls for cause in summary.causes},
        "missed_tokens": summary.missed_tokens,
        "waste_usd": summary.waste_usd,
        "waste_priced_share": summary.waste_priced_share,
        "overcharge_usd": summary.overcharge_usd,
        "per_call": [asdict(call) for call in arm.calls],
    }


def _serialize_model(result: ProbeResult) -> dict[str, Any]:
    default, best = result.arms[0], evaluation.select_best_arm(result.arms)
    arguments = result.get_recommended_arguments(best) if best else {}
    return {
        "model": result.builder.model,
        "gateway": default.summary.gateway,
        "drift": evaluation.detect_drift(default),
        "verdict": messages.format_verdict(default),
        "recommendation": best
        and {"arm": best.name, "arguments": arguments, "code": format_arguments(arguments)},
        "idle": result.idle and asdict(result.idle),
        "overcharge_usd": billing.sum_overcharge_usd(result.arms),
        "no_cache_discount": billing.list_undiscounted_upstreams(result.arms),
        "hits_no_faster": [asdict(latency) for latency in billing.find_slow_hits(result.arms)],
        "notes": list(messages.format_notes(result)),
    }

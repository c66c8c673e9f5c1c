"""Formats the report's verdict and notes."""

from collections.abc import Iterator

from provider_drift._reporting.formatting import format_count, format_percent
from provider_drift.cli.probe import billing, evaluation
from provider_drift.cli.probe.audit import IdleResult, ProbeResult
from provider_drift.cli.recording import COLD_STATES, Arm

STICKY_NOTE = (
    "Calls that share a prefix must share the id, and a new session can land on another upstream. "
    "One constant id would route all users to one upstream."
)


def format_verdict(default: Arm) -> str:
    upstreams, calls = default.summary.upstreams, format_count(default.success_count, "call")
    drift = evaluation.detect_drift(default)
    if drift:
        routing = f"Drift: {calls} went to {len(upstreams)} upstreams"
    elif drift is False:
        routing = f"No drift: all {default.success_count} answers came from {next(iter(upstreams))}"
    elif not upstreams:
        routing = "Could not tell whether calls drift: the upstream is not reported"
    elif (reported_count := sum(upstreams.values())) < default.success_count:
        routing = f"Could not tell whether calls drift: only {reported_count} of {calls} named an upstream"
    else:
        routing = f"Could not tell whether calls drift from only {calls}"
    return f"{routing}, and {_format_cache_usage(default)}."


def _format_cache_usage(arm: Arm) -> str:
    summary = arm.summary
    if summary.hit_rate is None:
        return "cached tokens are not reported"
    marginal_count = arm.count_calls("marginal_hit")
    marginal = f", {marginal_count} of them only in name" if marginal_count else ""
    share = f"cached share {format_percent(summary.cached_share)}"
    return f"{summary.hits} of {summary.hits + summary.misses} hit the cache{marginal} ({share})"


def format_improvement(best: Arm, default: Arm) -> str:
    changes = []
    if best.summary.cached_share is not None and default.summary.cached_share is not None:
        after, before = (
            format_percent(best.summary.cached_share),
            format_percent(default.summary.cached_share),
        )
        changes.append(f"cached share {after}, up from {before}")
    if best.mean_cost_usd is not None and default.mean_cost_usd:
        changes.append(
            f"{format_percent(best.mean_cost_usd / default.mean_cost_usd)} of the default arm's cost"
        )
    return f"The {best.name} arm measured best: {'; '.join(changes)}."


def format_notes(result: ProbeResult) -> Iterator[str]:
    arms = result.arms
    yield from billing.format_billing_notes(arms)
    yield from _format_fix_notes(arms)
    if (hint := result.session_hint) and hint.requirement:
        warning = f"; {hint.warning}" if hint.warning else ""
        yield f"Sticky routing needs {hint.requirement}{warning}."
    for arm in arms:
        yield from _format_miss_notes(arm)
    for name, error in result.last_error_by_arm.items():
        suffix = "'s last error" if result.arms_by_name[name].success_count else " got no answer"
        yield f"The {name} arm{suffix}: {error}"
    if result.idle:
        yield _format_idle_note(result.idle)
    yield from _format_request_notes(result, arms[0])
    if (min_hit_rate := result.builder.options.min_hit_rate) is not None:
        yield _format_hit_rate_note(arms[0], min_hit_rate)


def _format_fix_notes(arms: list[Arm]) -> Iterator[str]:
    default, *others = arms
    for arm in others:
        if reason := evaluation.get_rejection_reason(arm, default):
            yield f"The {arm.name} arm is not recommended: {reason}."
    if not others:
        for cause in default.summary.causes:
            if cause.cause == "upstream_changed" and cause.fix:
                yield f"No fix was measured. Untested: {cause.fix}"
    elif others[0].name == "sticky" and evaluation.detect_drift(others[0]):
        yield "Sticky routing may have to be turned on in the gateway's own settings."


def _format_miss_notes(arm: Arm) -> Iterator[str]:
    later_calls = [call for call in arm.calls if not call.error][1:]
    miss_count = sum(call.state in COLD_STATES for call in later_calls)
    is_too_short = any(call.cause == "too_short" for call in later_calls)
    if not miss_count or evaluation.detect_drift(arm) or is_too_short:
        return
    counts = f"{miss_count} of the {format_count(len(later_calls), 'call')} after the first"
    if upstream := next(iter(arm.summary.upstreams), None):
        subject = "The pinned upstream" if arm.name == "pinned" else f"In the {arm.name} arm,"
        yield f"{subject} {upstream} still missed {counts}: perhaps replicas, eviction or no cache."
    else:
        yield f"In the {arm.name} arm, {counts} missed: perhaps hidden drift, replicas or no cache."


def _format_idle_note(idle: IdleResult) -> str:
    delay = f"a pause of {idle.seconds:g} s ({idle.arm} arm)"
    if idle.survived is None:
        return f"Could not tell whether the cache survives {delay}: no upstream that had hit reported again."
    return f"The cache survived {delay}." if idle.survived else f"The cache missed after {delay}."


def _format_request_notes(result: ProbeResult, default: Arm) -> Iterator[str]:
    builder, summary = result.builder, default.summary
    features, omitted = builder.list_features(), builder.rejected_features
    if omitted:
        yield f"After a rejection, the calls went without: {', '.join(sorted(omitted))}."
    if not summary.upstreams:
        yield "If a proxy of yours names the upstream in a response header, pass --upstream-header NAME."
    outcomes = {call.outcome for call in default.calls}
    if "no_usage" in outcomes and "stream" in features:
        yield "Streams came without usage; --no-stream may get it."
    if "replayed" in outcomes:
        yield "The gateway replayed stored answers, which say nothing about the prompt cache."
    if any(cause.cause == "too_short" for cause in summary.causes):
        min_tokens = builder.cache_rule.minimum_tokens
        yield f"The prefix is probably too short: caching starts at about {min_tokens:,} tokens."
    elif summary.hit_rate == 0 and "cache_control" not in {*features, *omitted}:
        yield "If this model caches only with a cache_control marker, pass --marker."
    if default.empty_response_count:
        yield "An empty answer can mean that reasoning used up --max-tokens."
    if summary.cost_usd is None:
        yield "No call had a price, so --max-cost did not apply."


def _format_hit_rate_note(default: Arm, min_hit_rate: float) -> str:
    passed, option = evaluation.meets_hit_rate(default, min_hit_rate), f"--min-hit-rate {min_hit_rate:g}"
    if passed is None and evaluation.has_many_failures(default):
        failures = f"{default.count_calls('failed')} of {format_count(len(default.calls), 'call')} failed"
        return f"{option} could not be checked: {failures}."
    if passed is None:
        return f"{option} could not be checked."
    qualifier = ", hits in name aside," if default.count_calls("marginal_hit") else ""
    rate = format_percent(evaluation.get_effective_hit_rate(default))
    return f"The hit rate of {rate}{qualifier} {'meets' if passed else 'is below'} {option}."

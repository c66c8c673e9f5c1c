"""Derives drift, the recommended arm and the exit status from the measurements."""

from provider_drift.cli.recording import COLD_STATES, Arm

EXIT_NO_DRIFT, EXIT_DRIFT, EXIT_INCONCLUSIVE = 0, 1, 2

_MIN_CACHED_SHARE_GAIN = 0.01
"""Prefix lengths vary slightly between arms, and so does the share that complete cache blocks cover."""
_COST_TOLERANCE = 0.03
_FAILURE_RATE_TOLERANCE = 0.1


def detect_drift(arm: Arm) -> bool | None:
    """Return whether `arm` used several upstreams, or None if its calls are inconclusive."""
    if len(arm.summary.upstreams) > 1:
        return True
    all_report_upstream = all(call.upstream for call in arm.calls if not call.error)
    return False if all_report_upstream and arm.is_complete and arm.success_count > 1 else None


def get_effective_hit_rate(arm: Arm) -> float | None:
    """Return the hit rate with marginal hits counted as misses, or None if no call reported cache usage."""
    reported_count = arm.count_calls("hit", *COLD_STATES)
    return arm.count_calls("hit") / reported_count if reported_count else None


def has_many_failures(arm: Arm) -> bool:
    return arm.count_calls("failed") / len(arm.calls) > _FAILURE_RATE_TOLERANCE


def meets_hit_rate(arm: Arm, min_hit_rate: float) -> bool | None:
    """Return None if the rate is unknown, or is met while failures may hide misses or another upstream."""
    rate = get_effective_hit_rate(arm)
    if rate is None or not arm.is_complete:
        return None
    return None if rate >= min_hit_rate and has_many_failures(arm) else rate >= min_hit_rate


def get_exit_status(default: Arm, min_hit_rate: float | None) -> int:
    if (drift := detect_drift(default)) or min_hit_rate is None:
        return EXIT_INCONCLUSIVE if drift is None else EXIT_DRIFT if drift else EXIT_NO_DRIFT
    passed = meets_hit_rate(default, min_hit_rate)
    return EXIT_INCONCLUSIVE if passed is None else EXIT_NO_DRIFT if passed else EXIT_DRIFT


def get_rejection_reason(arm: Arm, default: Arm) -> str | None:
    """Return why `arm` is not recommended, or None if it outperformed `default`."""
    if drift := detect_drift(arm):
        return f"its calls still went to {len(arm.summary.upstreams)} upstreams"
    if drift is None:
        return "too few of its calls named their upstream" if arm.is_complete else "it did not finish"
    if _get_failure_rate(arm) > _get_failure_rate(default) + _FAILURE_RATE_TOLERANCE:
        return "more of its calls failed or were empty"
    if arm.summary.cached_share is None or default.summary.cached_share is None:
        return None if _is_cheaper(arm, default) else "no saving was reported"
    if not _has_higher_cached_share(arm, default):
        return "it cached no more than the default arm"
    return "it cost more than the default arm" if _is_cheaper(default, arm) else None


def select_best_arm(arms: list[Arm]) -> Arm | None:
    """Return the arm to recommend over `arms[0]`, or None. Sticky wins a tie, as it preserves failover."""
    best = None
    for arm in arms[1:]:
        if not get_rejection_reason(arm, arms[0]) and (not best or _is_better(arm, best)):
            best = arm
    return best


def _is_better(arm: Arm, other: Arm) -> bool:
    return _is_cheaper(arm, other) or (_has_higher_cached_share(arm, other) and not _is_cheaper(other, arm))


def _has_higher_cached_share(arm: Arm, other: Arm) -> bool:
    gain = (arm.summary.cached_share or 0) - (other.summary.cached_share or 0)
    hit_rates_differ = get_effective_hit_rate(arm) != get_effective_hit_rate(other)
    return gain > _MIN_CACHED_SHARE_GAIN and arm.count_calls("hit") > 0 and hit_rates_differ


def _is_cheaper(arm: Arm, other: Arm) -> bool:
    cost_usd, other_usd = arm.mean_cost_usd, other.mean_cost_usd
    return cost_usd is not None and other_usd is not None and cost_usd < other_usd * (1 - _COST_TOLERANCE)


def _get_failure_rate(arm: Arm) -> float:
    return (arm.count_calls("failed") + arm.empty_response_count) / len(arm.calls)

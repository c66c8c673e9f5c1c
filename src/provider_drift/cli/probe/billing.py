"""Checks whether reported cache hits lower the reported cost and the time to first token."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from provider_drift._reporting.formatting import format_usd
from provider_drift.cli.recording import Arm

_MIN_HIT_COUNT, _MIN_MISS_COUNT = 5, 3


@dataclass(frozen=True, kw_only=True)
class LatencyComparison:
    """One upstream's median times to first token. The field names are the JSON keys of `hits_no_faster`."""

    upstream: str | None
    hit_count: int
    miss_count: int
    hit_median_seconds: float
    miss_median_seconds: float


def sum_overcharge_usd(arms: list[Arm]) -> float | None:
    """Return None if no reported cost could be compared with a known price."""
    amounts_usd = [arm.summary.overcharge_usd for arm in arms if arm.summary.overcharge_usd is not None]
    return sum(amounts_usd) if amounts_usd else None


def list_undiscounted_upstreams(arms: list[Arm]) -> list[str | None]:
    return list(dict.fromkeys(name for arm in arms for name in arm.summary.no_cache_discount))


def find_slow_hits(arms: list[Arm]) -> Iterator[LatencyComparison]:
    """Compare hits and misses per upstream, because upstreams differ in latency."""
    calls = [call for arm in arms for call in arm.calls]
    for upstream in dict.fromkeys(call.upstream for call in calls):
        timings = [(call.state, call.first_token) for call in calls if call.upstream == upstream]
        hit_seconds = [seconds for state, seconds in timings if seconds and state == "hit"]
        miss_seconds = [seconds for state, seconds in timings if seconds and state == "miss"]
        has_enough_calls = len(hit_seconds) >= _MIN_HIT_COUNT and len(miss_seconds) >= _MIN_MISS_COUNT
        if has_enough_calls and median(hit_seconds) >= median(miss_seconds):
            yield LatencyComparison(
                upstream=upstream,
                hit_count=len(hit_seconds),
                miss_count=len(miss_seconds),
                hit_median_seconds=median(hit_seconds),
                miss_median_seconds=median(miss_seconds),
            )


def format_billing_notes(arms: list[Arm]) -> Iterator[str]:
    if overcharge_usd := sum_overcharge_usd(arms):
        names = dict.fromkeys(
            name for arm in arms for name, totals in arm.summary.by_upstream.items() if totals.overcharge_usd
        )
        suffix = f", on {', '.join(names)}" if names else ""
        yield f"Overcharge: the reported cost is {format_usd(overcharge_usd)} above the known price{suffix}."
    if upstreams := list_undiscounted_upstreams(arms):
        servers = ", ".join(name or "this server" for name in upstreams)
        yield f"Billing shows no cache discount on {servers}: cached tokens cost as much as others."
    for latency in find_slow_hits(arms):
        yield (
            f"In this run, reported hits on {latency.upstream or 'this server'} were no faster than misses: "
            f"median first token {latency.hit_median_seconds:.2f} s over {latency.hit_count} hits, "
            f"{latency.miss_median_seconds:.2f} s over {latency.miss_count} misses."
        )

"""Selects the cause of a call that read less from the cache than was cacheable."""

from msgspec.structs import replace

from provider_drift._analysis.change_details import ChangeDetails
from provider_drift._analysis.evidence import (
    CacheRead,
    Evidence,
    EvidenceCollector,
    compare_caches,
    format_changed_settings,
)
from provider_drift._analysis.in_flight import Lookup
from provider_drift._analysis.profile import asks_for_long_ttl
from provider_drift._analysis.tokens import MAX_BYTES_PER_TOKEN, estimate_tokens
from provider_drift._analysis.turns import list_identity_changes
from provider_drift._history.store import CacheEntry
from provider_drift._records import CacheMiss, Cause, ProviderDiagnostics

_MIN_SHORTFALL_TOKENS = 64
"""For a prefix whose token count an earlier call has reported."""
_MIN_ESTIMATED_SHORTFALL_TOKENS, _MIN_ESTIMATED_SHORTFALL_SHARE = 256, 0.1

_CAUSES_BY_PROVIDER_REASON: dict[str, tuple[Cause, str]] = {
    "tools_changed": ("prefix_changed", "tools"),
    "system_changed": ("prefix_changed", "system"),
    "messages_changed": ("prefix_changed", "messages"),
    "input_changed": ("prefix_changed", "input"),
    "context_compacted": ("prefix_changed", "input"),
    "model_changed": ("settings_changed", "model"),
    "prompt_cache_key_changed": ("settings_changed", "prompt_cache_key"),
    "text_format_changed": ("settings_changed", "text.format"),
    "reasoning_effort_changed": ("settings_changed", "reasoning.effort"),
    "verbosity_changed": ("settings_changed", "text.verbosity"),
    "service_tier_changed": ("settings_changed", "service_tier"),
}
_CAUSE_PRECEDENCE: tuple[Cause, ...] = (
    "marker_missing",
    "concurrent",
    "upstream_changed",
    "expired",
    "unexplained",
    "marker_misplaced",
    "settings_changed",
    "prefix_changed",
    "unattributed",
)


def convert_provider_diagnostics(diagnostics: ProviderDiagnostics, lookup: Lookup | None) -> CacheMiss | None:
    if diagnostics.reason not in _CAUSES_BY_PROVIDER_REASON:
        return None
    cause, changed_at = _CAUSES_BY_PROVIDER_REASON[diagnostics.reason]
    miss = CacheMiss(cause=cause, missed_tokens=diagnostics.missed_tokens, changed_at=changed_at)
    # The provider gives no index, offset or kind.
    if lookup and lookup.change and changed_at in ("input", "messages", lookup.change.details.field_path):
        return _add_change_details(miss, lookup.change.details)
    return miss


def _add_change_details(miss: CacheMiss, change: ChangeDetails) -> CacheMiss:
    return replace(miss, changed_at=change.field_path, changed_offset=change.offset, change_kind=change.kind)


def infer_cause(read: CacheRead) -> CacheMiss | None:
    """Return None for a hit that read all that was cacheable."""
    if read.request.is_chained:
        miss = _compare_previous_turn(read)
    else:
        miss = None if read.cached_tokens and _is_full_hit(read) else _select_cause(read)
    profile, fingerprint = read.profile, read.request.fingerprint
    if miss and miss.cause == "expired" and profile.drops_ttl and asks_for_long_ttl(fingerprint):
        return replace(miss, detail="ttl_dropped")
    if miss and miss.cause == "unexplained" and not read.cached_tokens and read.written_tokens == 0:
        # A gateway that reports hits and never a write may send a constant 0.
        is_zero_reliable = profile.reports_writes or not profile.has_hits
        if is_zero_reliable and fingerprint.marker_offsets and profile.get_breakpoint_offsets(fingerprint):
            return replace(miss, cause="marker_missing", detail="markers_dropped")
    return miss


def _select_cause(read: CacheRead) -> CacheMiss | None:
    evidence = EvidenceCollector(read).collect_evidence()
    if not (shortfalls := _estimate_shortfalls(read, evidence)):
        return None if read.cached_tokens else CacheMiss(cause="cold")
    # No other cause explains the tokens that were warm in this cache.
    warm_tokens = shortfalls.get("unexplained", 0)
    explained = {cause: tokens - warm_tokens for cause, tokens in shortfalls.items()}
    explained["unexplained"] = warm_tokens
    threshold = max(explained.values()) / 2
    cause = next(cause for cause in _CAUSE_PRECEDENCE if explained.get(cause, 0) >= threshold)
    selected = evidence[cause]
    miss = CacheMiss(
        cause=cause,
        missed_tokens=max(shortfalls.values()),
        changed_at=selected.changed_at,
        warm_upstream=selected.key.upstream if selected.key and cause == "upstream_changed" else None,
        detail=selected.detail,
        age_seconds=read.request.pending.start_time - selected.entry.time
        if cause == "expired" and selected.entry
        else None,
    )
    return _add_change_details(miss, selected.change) if selected.change else miss


def _compare_previous_turn(read: CacheRead) -> CacheMiss | None:
    """Infer the cause for a request whose cacheable prefix is the input of its `previous_response_id`."""
    request, turn = read.request, read.lookup.previous_turn
    # A shorter input was truncated or compacted by the server.
    if not turn or not turn.input_tokens or turn.input_tokens > read.input_tokens:
        return None
    if turn.input_tokens < read.profile.minimum_tokens:
        return None if read.cached_tokens else CacheMiss(cause="cold")
    if read.cached_tokens and not _is_significant(read, turn.input_tokens):
        return None
    age_seconds = max(0, request.pending.start_time - turn.time)
    cause = compare_caches(read.key, turn.key, age_seconds, turn.ttl_seconds) or "settings_changed"
    changed_at = None
    if age_seconds > turn.ttl_seconds:
        cause = "expired"
    elif changes := list_identity_changes(request, turn):
        cause, changed_at = "settings_changed", ", ".join(changes)
    elif cause == "settings_changed":
        changed_at = format_changed_settings(read.key, turn.key)
    elif turn.header_hashes != (hashes := request.fingerprint.header_hashes):
        cause, changed_at = (
            "prefix_changed",
            "tools" if turn.header_hashes[0] != hashes[0] else "instructions",
        )
    block_tokens = read.profile.get_block_tokens()
    return CacheMiss(
        cause=cause,
        missed_tokens=turn.input_tokens // block_tokens * block_tokens - read.cached_tokens,
        changed_at=changed_at,
        warm_upstream=turn.key.upstream if cause == "upstream_changed" else None,
        change_kind="text_edited" if changed_at == "instructions" else None,
    )


def record_entry_age(read: CacheRead) -> tuple[int, int]:
    """Update the profile's TTL. Return `Completion.hit`."""
    if not (entry := read.covering_entry):
        return 0, 0
    profile, cached_tokens, matched_bytes = read.profile, read.cached_tokens, read.lookup.matched_bytes
    age_seconds = read.request.pending.start_time - entry.time
    if cached_tokens < read.input_tokens * 0.9:
        estimate, lower_bound = _estimate_tokens(read, matched_bytes, entry)
        if not cached_tokens and estimate >= profile.minimum_tokens and entry.breakpoint_offsets != ():
            profile.record_miss(age_seconds)
        if not cached_tokens or cached_tokens < lower_bound * 0.9:
            return 0, 0
    # With an incomplete history, another worker may have refreshed the entry.
    if age_seconds <= profile.rule.ttl_seconds or (not read.unseen_calls and _has_read_expired_entry(read)):
        profile.record_hit(age_seconds)
    return matched_bytes, cached_tokens


def _estimate_tokens(
    read: CacheRead, prefix_bytes: int, entry: CacheEntry | None = None, cached_tokens: int = 0
) -> tuple[int, int]:
    return estimate_tokens(prefix_bytes, read.request.fingerprint, read.input_tokens, entry, cached_tokens)


def _is_full_hit(read: CacheRead) -> bool:
    """Check the common case: the longest match was sent to this cache, and was read."""
    lookup = read.lookup
    if read.input_tokens - read.cached_tokens <= _MIN_SHORTFALL_TOKENS:
        return True
    if lookup.change or lookup.concurrent_requests or lookup.previous_turn or read.unseen_calls:
        return False
    if not (entry := read.covering_entry):
        return not lookup.matches
    if entry.breakpoint_offsets is not None:  # the evidence also tracks repeated text after the last marker
        return False
    estimate, _ = _estimate_tokens(read, lookup.matched_bytes, entry, lookup.matches[-1].cached_tokens)
    return estimate - read.cached_tokens <= _MIN_ESTIMATED_SHORTFALL_TOKENS


def _estimate_shortfalls(read: CacheRead, evidence: dict[Cause, Evidence]) -> dict[Cause, int]:
    """Return the missed tokens for each cause whose shortfall is significant."""
    block_tokens, cached_tokens = read.profile.get_block_tokens(), read.cached_tokens
    estimates = {
        cause: _estimate_tokens(read, each.cacheable_bytes, each.entry, each.cached_tokens)
        for cause, each in evidence.items()
    }
    warm_tokens, _ = estimates.get("unexplained", (0, 0))
    shortfalls: dict[Cause, int] = {}
    for cause, (estimate, lower_bound) in estimates.items():
        shortfall = estimate // block_tokens * block_tokens - cached_tokens
        if estimate < read.profile.minimum_tokens or shortfall <= 0:
            continue
        if cached_tokens and not _is_certain(read, evidence[cause], lower_bound, warm_tokens):
            # A hit that ends near the end of the warm prefix has missed the remainder.
            if cause != "unexplained" and cached_tokens - warm_tokens < (estimate - warm_tokens) / 3:
                remainder = estimate - warm_tokens
            else:
                remainder = _count_tokens_after_known_hit(read, evidence[cause])
            if not _is_significant(read, max(lower_bound, min(estimate, cached_tokens + remainder))):
                continue
        shortfalls[cause] = shortfall
    return shortfalls


def _is_certain(read: CacheRead, evidence: Evidence, lower_bound: int, warm_tokens: int) -> bool:
    """Return whether a reported token count shows that another cache had at least one more block."""
    profile = read.profile
    margin_tokens = max(profile.max_block_tokens, profile.rule.block_tokens, _MIN_SHORTFALL_TOKENS)
    return evidence.entry is not None and lower_bound - max(warm_tokens, read.cached_tokens) > margin_tokens


def _is_significant(read: CacheRead, cacheable_tokens: int) -> bool:
    """Return whether a shortfall exceeds an estimate's error. An unconfirmed block size counts as large."""
    max_block_tokens = read.profile.max_block_tokens
    block_tokens = min(
        max_block_tokens, max(read.profile.get_block_tokens(), _MIN_ESTIMATED_SHORTFALL_TOKENS)
    )
    shortfall = cacheable_tokens // block_tokens * block_tokens - read.cached_tokens
    min_tokens = max(max_block_tokens, _MIN_ESTIMATED_SHORTFALL_TOKENS)
    return shortfall > max(min_tokens, cacheable_tokens * _MIN_ESTIMATED_SHORTFALL_SHARE)


def _count_tokens_after_known_hit(read: CacheRead, evidence: Evidence) -> int:
    """Return a lower bound of the missed tokens, if this hit equals one on a shorter prefix."""
    for match in reversed(read.lookup.matches):
        if (
            match.cached_tokens
            and abs(match.cached_tokens - read.cached_tokens) < read.profile.max_block_tokens
        ):
            return (evidence.cacheable_bytes - match.matched_bytes) // MAX_BYTES_PER_TOKEN
    return 0


def _has_read_expired_entry(read: CacheRead) -> bool:
    """Return whether the hit read clearly more than was sent within the published TTL."""
    min_time, fresh_bytes = read.request.pending.start_time - read.profile.rule.ttl_seconds, 0
    for match in read.lookup.matches:
        if (entry := match.entries.get(read.key)) and entry.time >= min_time:
            fresh_bytes = min(entry.cacheable_bytes, match.matched_bytes)
    threshold = 1.5 * _estimate_tokens(read, fresh_bytes)[0] + _MIN_ESTIMATED_SHORTFALL_TOKENS
    return not read.lookup.concurrent_requests and read.cached_tokens > threshold

"""Collects, for each cause, the longest prefix that was cacheable without it."""

import math

from msgspec import Struct

from provider_drift._analysis.change_details import ChangeDetails
from provider_drift._analysis.coverage import UnseenCalls
from provider_drift._analysis.in_flight import InFlightRequest, Lookup
from provider_drift._analysis.markers import classify_misplacement, find_last_breakpoint, is_within_lookback
from provider_drift._analysis.profile import CacheProfile
from provider_drift._analysis.turns import list_identity_changes
from provider_drift._history.store import CacheEntry, CacheKey, PrefixMatch
from provider_drift._prompts.fingerprint import count_common_blocks
from provider_drift._records import Cause, MissDetail

_MIN_BREAKPOINT_BYTES = 1024
"""No model that requires markers caches a shorter prefix."""
_MIN_MISPLACED_TOKENS = 1024


class Evidence(Struct, frozen=True, kw_only=True, gc=False):
    cacheable_bytes: int
    entry: CacheEntry | None = None
    cached_tokens: int = 0
    """What a hit on exactly `cacheable_bytes` has read; 0 if unknown."""
    key: CacheKey | None = None
    changed_at: str | None = None
    detail: MissDetail | None = None
    change: ChangeDetails | None = None


def compare_caches(key: CacheKey, other: CacheKey, age_seconds: float, ttl_seconds: float) -> Cause | None:
    """Return why the cache `key` lacks a prefix that `other` got `age_seconds` earlier, or None if moot."""
    is_rerouted, is_expired = is_other_route(key, other), age_seconds > ttl_seconds
    if other.settings != key.settings:
        return None if is_rerouted or is_expired or age_seconds < 0 else "settings_changed"
    if age_seconds < 0:
        return None if is_rerouted else "concurrent"
    return "expired" if is_expired else "upstream_changed" if is_rerouted else "unexplained"


def is_other_route(key: CacheKey, other: CacheKey) -> bool:
    """Return whether the upstream or the model is named in both keys, and differs."""
    return bool(
        (other.upstream != key.upstream and other.upstream and key.upstream)
        or (other.model != key.model and other.model and key.model)
    )


def format_changed_settings(key: CacheKey, other: CacheKey) -> str:
    return ", ".join(sorted({name for name, _ in set(other.settings) ^ set(key.settings)}))


class CacheRead(Struct, frozen=True, kw_only=True, gc=False):
    """A completed request that read `cached_tokens` of its `input_tokens` from the cache `key`."""

    request: InFlightRequest
    lookup: Lookup
    key: CacheKey
    covering_entry: CacheEntry | None
    """The result of `lookup.get_covering_entry(key)`."""
    profile: CacheProfile
    input_tokens: int
    cached_tokens: int
    written_tokens: int | None
    unseen_calls: UnseenCalls


class EvidenceCollector:
    def __init__(self, read: CacheRead) -> None:
        self._read, self._fingerprint = read, read.request.fingerprint
        self._start_time = read.request.pending.start_time
        self._ttl_seconds = read.profile.get_ttl_seconds(self._fingerprint)
        self._breakpoints = read.profile.get_breakpoint_offsets(self._fingerprint)
        self._evidence: dict[Cause, Evidence] = {}
        self._has_checked_repeat = False

    def collect_evidence(self) -> dict[Cause, Evidence]:
        for match in self._list_matches():
            for other, entry in match.entries.items():
                self._add_entry(match, other, entry)
        self._add_prefix_change()
        self._add_previous_turn()
        return self._evidence

    def _is_longer(self, cause: Cause, size_bytes: int) -> bool:
        return cause not in self._evidence or size_bytes > self._evidence[cause].cacheable_bytes

    def _add_entry(self, match: PrefixMatch, other: CacheKey, entry: CacheEntry) -> None:
        read, breakpoints = self._read, self._breakpoints
        size = matched_bytes = min(match.matched_bytes, entry.cacheable_bytes)
        # A request cannot extend the TTL of an entry that it does not read.
        uses_entry_ttl = self._fingerprint.ttl_seconds or is_other_route(read.key, other)
        ttl_seconds = entry.ttl_seconds if uses_entry_ttl else self._ttl_seconds
        if not (cause := compare_caches(read.key, other, self._start_time - entry.time, ttl_seconds)):
            return
        if breakpoints is not None:
            size = min(matched_bytes, max(breakpoints, default=0))
            if entry.breakpoint_offsets is not None:
                size = find_last_breakpoint(entry.breakpoint_offsets, size)
            while size and not is_within_lookback(self._fingerprint, breakpoints, size):
                size = find_last_breakpoint(entry.breakpoint_offsets or (), size - 1)
            if cause != "expired" and not self._add_misplacement(entry, matched_bytes, size, cause):
                # A request that adds the first marker has nothing to read yet.
                if not read.cached_tokens and (entry.breakpoint_offsets or not breakpoints):
                    if max(size, find_last_breakpoint(breakpoints, matched_bytes)) < _MIN_BREAKPOINT_BYTES:
                        cause, size = "marker_missing", matched_bytes
        if cause == "expired" and read.unseen_calls is UnseenCalls.CERTAIN:
            cause = "unattributed"  # another worker may have refreshed the entry
        if self._is_longer(cause, size):
            tokens = match.cached_tokens if size == match.matched_bytes else 0
            changed_at = format_changed_settings(read.key, other) if cause == "settings_changed" else None
            self._evidence[cause] = Evidence(
                cacheable_bytes=size, entry=entry, cached_tokens=tokens, key=other, changed_at=changed_at
            )

    def _add_misplacement(
        self, entry: CacheEntry, matched_bytes: int, readable_bytes: int, cause: Cause
    ) -> bool:
        """Add evidence if other markers would have made all of `matched_bytes` readable."""
        read, fingerprint = self._read, self._fingerprint
        unreadable_tokens = (matched_bytes - readable_bytes) * read.input_tokens / fingerprint.size_bytes
        if cause not in ("unexplained", "upstream_changed") or unreadable_tokens < _MIN_MISPLACED_TOKENS:
            return False
        # With automatic breakpoints alone, a prefix that has none at all is `marker_missing`.
        if not self._breakpoints or not (
            fingerprint.marker_offsets or readable_bytes >= _MIN_BREAKPOINT_BYTES
        ):
            return False
        if not self._is_longer("marker_misplaced", matched_bytes):
            return True
        if not (found := classify_misplacement(fingerprint, self._breakpoints, entry, matched_bytes)):
            return False
        is_conclusive, detail = found
        if not is_conclusive and readable_bytes >= _MIN_BREAKPOINT_BYTES and not self._has_checked_repeat:
            self._has_checked_repeat = True
            hashes = map(fingerprint.get_prefix_hash, (readable_bytes, matched_bytes))
            is_conclusive = read.profile.record_unmarked_prefix(*hashes)
        if is_conclusive:
            path = read.request.fields.format_path(
                read.request.message_indexes[fingerprint.find_segment(matched_bytes - 1)],
            )
            self._evidence["marker_misplaced"] = Evidence(
                cacheable_bytes=matched_bytes, entry=entry, changed_at=path, detail=detail
            )
        return is_conclusive

    def _add_prefix_change(self) -> None:
        read, change = self._read, self._read.lookup.change
        if not change or self._start_time - change.earlier.time > self._ttl_seconds:
            return
        if (
            change.repeated_bytes * read.input_tokens
            >= read.profile.minimum_tokens * self._fingerprint.size_bytes
        ):
            size = change.cacheable_bytes
            if earlier_breakpoints := read.profile.get_breakpoint_offsets(change.earlier.fingerprint):
                offset = find_last_breakpoint(earlier_breakpoints, change.earlier_cacheable_bytes)
                size = max(0, size - (change.earlier_cacheable_bytes - offset)) if offset else 0
            self._evidence["prefix_changed"] = Evidence(cacheable_bytes=size, change=change.details)

    def _add_previous_turn(self) -> None:
        """Add evidence for the prompt of the previous turn, if the history of this namespace lacks it."""
        read, fingerprint, turn = self._read, self._fingerprint, self._read.lookup.previous_turn
        size = fingerprint.segment_ends[fingerprint.find_turn_start()]
        if size <= read.lookup.matched_bytes:
            return
        if self._breakpoints is not None:
            size = min(size, max(self._breakpoints, default=0))
        if turn:
            if self._start_time - turn.time <= turn.ttl_seconds and self._is_longer("settings_changed", size):
                changed_at = ", ".join(list_identity_changes(read.request, turn))
                self._evidence["settings_changed"] = Evidence(cacheable_bytes=size, changed_at=changed_at)
        elif read.unseen_calls and not read.lookup.change and self._is_longer("unattributed", size):
            self._evidence["unattributed"] = Evidence(cacheable_bytes=size)

    def _list_matches(self) -> list[PrefixMatch]:
        """Return the nonempty matches, longest first, then one for each concurrent request."""
        lookup, key, profile = self._read.lookup, self._read.key, self._read.profile
        matches = [match for match in reversed(lookup.matches) if match.matched_bytes]
        if not lookup.concurrent_requests:
            return matches
        concurrent = [other for other in lookup.concurrent_requests if not other.cache_write_skipped]
        upstreams = {other.upstream for match in lookup.matches for other in match.entries}
        upstreams.update(other.route[0] for other in concurrent if other.route)
        # The route of a request without a response is known only if all requests have the same one.
        default_route = (key.upstream, key.model) if upstreams <= {key.upstream} else None
        for other in concurrent:
            if route := other.route or default_route:
                fingerprint = other.fingerprint
                entry = profile.build_cache_entry(fingerprint, other.first_token_time or math.inf, None)
                count = count_common_blocks(fingerprint.block_hashes, self._fingerprint.block_hashes)
                entries = {profile.build_cache_key(fingerprint, route): entry}
                matches.append(
                    PrefixMatch(matched_bytes=self._fingerprint.block_ends[count], entries=entries)
                )
        return matches

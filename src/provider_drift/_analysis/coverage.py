"""Detects that the history lacks calls, because other workers do not share it."""

from enum import IntEnum

from provider_drift._analysis.in_flight import InFlightRequest, Lookup
from provider_drift._analysis.tokens import MIN_BYTES_PER_TOKEN
from provider_drift._history.store import CacheKey
from provider_drift._prompts.fingerprint import MIN_BLOCK_BYTES, PromptFingerprint, count_common_blocks

_EVIDENCE_TTL_SECONDS = 3600
_MIN_EXCESS_TOKENS = 512
"""A provider may cache a hidden prefix of its own."""
_MAX_KNOWN_TURN_COUNT = 20
"""After this many consecutive turns whose previous turn is in the history, it is complete again."""
_MAX_NAMESPACE_COUNT = 2048


class UnseenCalls(IntEnum):
    """The evidence of calls that the history lacks."""

    NONE = 0
    LIKELY = 1
    """A hit on a prefix that was sent only to other upstreams, which may also share one cache."""
    CERTAIN = 2
    """A hit on a prefix that was never sent."""


class CoverageTracker:
    def __init__(self) -> None:
        self._evidence: dict[int, tuple[UnseenCalls, float, int]] = {}
        """By namespace: the strongest evidence, its time, and the number of known turns since."""

    def update_coverage(
        self, request: InFlightRequest, lookup: Lookup, key: CacheKey, cached_tokens: int
    ) -> UnseenCalls:
        """Record a call, and return the current evidence for its namespace."""
        if lookup.covers_all_hosts or request.is_chained:
            return UnseenCalls.NONE
        namespace, fingerprint, now = (
            request.identity.namespace,
            request.fingerprint,
            request.pending.start_time,
        )
        level, evidence_time, known_count = self._evidence.pop(namespace, (UnseenCalls.NONE, now, 0))
        if level and (turn_index := fingerprint.find_turn_start()):
            is_known = lookup.matched_bytes >= fingerprint.segment_ends[turn_index]
            known_count = known_count + 1 if is_known else 0
        if known_count >= _MAX_KNOWN_TURN_COUNT or now - evidence_time > _EVIDENCE_TTL_SECONDS:
            level = UnseenCalls.NONE
        # A skipped lookup may lack the entry that explains a hit, and a known prompt explains any.
        is_evidence = cached_tokens > _MIN_EXCESS_TOKENS and not (
            request.repeated_prefix_hash
            or (lookup.matched_bytes == fingerprint.size_bytes and lookup.get_covering_entry(key))
        )
        if is_evidence and cached_tokens > _bound_known_tokens(fingerprint, lookup, key):
            is_unknown = cached_tokens > _bound_known_tokens(fingerprint, lookup, None)
            if (new_level := UnseenCalls.CERTAIN if is_unknown else UnseenCalls.LIKELY) >= level:
                level, evidence_time, known_count = new_level, now, 0
        if level:
            if len(self._evidence) >= _MAX_NAMESPACE_COUNT:
                del self._evidence[next(iter(self._evidence))]
            self._evidence[namespace] = level, evidence_time, known_count
        return level


def _bound_known_tokens(fingerprint: PromptFingerprint, lookup: Lookup, key: CacheKey | None) -> float:
    """Return an upper bound of a hit that the history explains, on the upstream of `key` or on any."""
    known_bytes, max_tokens = 0, float("inf")
    for match in reversed(lookup.matches):
        if match.matched_bytes < known_bytes:
            break
        for other, entry in match.entries.items():
            size_bytes = min(match.matched_bytes, entry.cacheable_bytes)
            if size_bytes > known_bytes and (not key or other.upstream in (key.upstream, None)):
                known_bytes, max_tokens = size_bytes, entry.input_tokens or float("inf")
    for request in lookup.concurrent_requests:
        count = count_common_blocks(request.fingerprint.block_hashes, fingerprint.block_hashes)
        if fingerprint.block_ends[count] > known_bytes:
            known_bytes, max_tokens = fingerprint.block_ends[count], float("inf")
    if not (known_bytes and fingerprint.media_end):  # the size of media does not bound its tokens
        # The match is known to within one block.
        max_tokens = min(max_tokens, (known_bytes * 17 / 16 + MIN_BLOCK_BYTES) / MIN_BYTES_PER_TOKEN)
    # Some servers also cache the response, which the next turn repeats.
    response_end = fingerprint.assistant_flags.find(0, fingerprint.find_segment(known_bytes))
    response_bytes = max(0, fingerprint.segment_ends[response_end] - known_bytes)
    return max_tokens + response_bytes / MIN_BYTES_PER_TOKEN + _MIN_EXCESS_TOKENS

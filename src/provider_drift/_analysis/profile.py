"""The observed cache behavior of one model on one upstream, which overrides its published rule."""

import math
from collections import deque

from msgspec import Struct

from provider_drift._analysis.rules import ResolvedCacheRule
from provider_drift._history.store import CacheEntry, CacheKey
from provider_drift._pricing.reported_rates import CostSample, ReportedRates
from provider_drift._prompts.fingerprint import PromptFingerprint
from provider_drift._records import LONG_TTL_SECONDS, Route, Usage

_MAX_BLOCK_TOKENS = 2048
_MIN_DISTINCT_READ_COUNT = 4
"""Fewer read sizes can share a factor by chance."""
_MAX_SHARED_READ_COUNT = 8
_MAX_UNMARKED_PREFIX_COUNT = 16


def asks_for_long_ttl(fingerprint: PromptFingerprint) -> bool:
    return (fingerprint.ttl_seconds or 0) >= LONG_TTL_SECONDS


class SharedProfile(Struct, frozen=True, kw_only=True, gc=False, array_like=True):
    """What one worker has observed. Only cost samples are passed on, so the rest ends with its source."""

    route: Route
    time: float
    reports_reads: bool
    read_sizes: list[int]
    adds_markers: bool
    cost_samples: list[CostSample]


class CacheProfile:
    def __init__(self, rule: ResolvedCacheRule) -> None:
        self.rule = rule
        self.minimum_tokens = rule.minimum_tokens
        self.reports_reads = self.has_hits = False
        self.rates = ReportedRates()
        self.max_block_tokens = _MAX_BLOCK_TOKENS
        """Every observed read is a multiple of this."""
        self.drops_ttl = False
        """A marker asked for an hour, and the usage reported a five-minute write."""
        self.reports_writes = False
        self.published_time = 0.0
        self._adds_markers = self._has_seen_added_marker = self._has_seen_read_count = False
        self._latest_reads: deque[int] = deque(maxlen=_MAX_SHARED_READ_COUNT)
        self._merged_time = 0.0
        self._unmarked_prefixes: dict[bytes, bytes] = {}
        self._read_sizes: set[int] = set()
        self._hit_count = self._miss_count = self._contradiction_count = 0
        self._max_hit_age_seconds = 0.0
        self._min_miss_age_seconds = math.inf

    def record_usage(self, usage: Usage, fingerprint: PromptFingerprint | None) -> None:
        read_tokens, write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
        if read_tokens is not None:
            self.reports_reads = self._has_seen_read_count = True
        if usage.is_multi_pass:
            return
        self.reports_writes |= bool(write_tokens)
        if read_tokens:
            self._record_read(read_tokens)
            self._latest_reads.append(read_tokens)
        if not fingerprint:
            return
        if self.rule.breakpoint_mode == "markers" and not fingerprint.marker_offsets:
            if read_tokens or write_tokens:
                self._adds_markers = self._has_seen_added_marker = True
        if write_tokens and usage.long_cache_write_tokens is not None and asks_for_long_ttl(fingerprint):
            # After a read, the write may belong to a later marker that has the default TTL.
            if usage.long_cache_write_tokens or not read_tokens or len(fingerprint.marker_offsets) == 1:
                self.drops_ttl = not usage.long_cache_write_tokens

    def _record_read(self, read_tokens: int) -> None:
        block_tokens = math.gcd(self.max_block_tokens, read_tokens)
        is_informative = read_tokens < self.minimum_tokens or block_tokens < self.max_block_tokens
        if is_informative or len(self._read_sizes) < _MIN_DISTINCT_READ_COUNT:
            self._read_sizes.add(read_tokens)
            self.has_hits = True
            self.minimum_tokens, self.max_block_tokens = min(self.minimum_tokens, read_tokens), block_tokens

    def build_shared_profile(self, route: Route, now: float) -> SharedProfile:
        self.published_time = self._merged_time = now
        return SharedProfile(
            route=route,
            time=now,
            reports_reads=self._has_seen_read_count,
            read_sizes=sorted(set(self._latest_reads)),
            adds_markers=self._has_seen_added_marker,
            cost_samples=self.rates.hits + self.rates.misses,
        )

    def merge_shared_profile(self, shared: SharedProfile) -> None:
        if shared.time != self._merged_time:
            self._merged_time = shared.time
            self.reports_reads |= shared.reports_reads
            self._adds_markers |= shared.adds_markers
            self.rates.merge_samples(shared.cost_samples)
            for read_tokens in shared.read_sizes:
                self._record_read(read_tokens)

    def record_unmarked_prefix(self, marked_hash: bytes, matched_hash: bytes) -> bool:
        """Return whether the last request that read up to `marked_hash` had the same unmarked match."""
        is_repeated = self._unmarked_prefixes.pop(marked_hash, None) == matched_hash
        if len(self._unmarked_prefixes) >= _MAX_UNMARKED_PREFIX_COUNT:
            del self._unmarked_prefixes[next(iter(self._unmarked_prefixes))]
        self._unmarked_prefixes[marked_hash] = matched_hash
        return is_repeated

    def record_hit(self, age_seconds: float) -> None:
        self._hit_count += 1
        if age_seconds > self.rule.ttl_seconds:
            self._contradiction_count = 0
        self._max_hit_age_seconds = max(self._max_hit_age_seconds, age_seconds)

    def record_miss(self, age_seconds: float) -> None:
        if self.rule.ttl_seconds < age_seconds < self._max_hit_age_seconds:
            self._contradiction_count += 1
            if self._contradiction_count > 1:  # another process must have refreshed the entry of that hit
                self._max_hit_age_seconds = self.rule.ttl_seconds
        self._miss_count += 1
        self._min_miss_age_seconds = min(self._min_miss_age_seconds, age_seconds)

    def get_block_tokens(self) -> int:
        if len(self._read_sizes) >= _MIN_DISTINCT_READ_COUNT:
            return self.max_block_tokens
        return math.gcd(self.rule.block_tokens, self.max_block_tokens)

    def get_ttl_seconds(self, fingerprint: PromptFingerprint) -> float:
        published = (not self.drops_ttl and fingerprint.ttl_seconds) or self.rule.ttl_seconds
        # Replicas miss at any age. Misses indicate expiry only if all are much older than every hit.
        if self._hit_count >= 3 and self._miss_count >= 2:
            if self._min_miss_age_seconds > max(1, 3 * self._max_hit_age_seconds):
                return min(published, self._min_miss_age_seconds * 0.9)
        return max(published, self._max_hit_age_seconds)

    def get_breakpoint_offsets(self, fingerprint: PromptFingerprint) -> tuple[int, ...] | None:
        """Return the offsets at which a hit can end, or None if it can end anywhere."""
        mode = self.rule.breakpoint_mode
        if fingerprint.requires_markers or (mode == "markers" and not self._adds_markers):
            return fingerprint.marker_offsets
        if mode == "breakpoints":
            return (*fingerprint.marker_offsets, fingerprint.system_prompt_end, fingerprint.size_bytes)
        return None

    def build_cache_key(self, fingerprint: PromptFingerprint, route: Route) -> CacheKey:
        settings = fingerprint.settings
        settings = settings and tuple(pair for pair in settings if pair[0] in self.rule.settings)
        return CacheKey(upstream=route[0], model=route[1], settings=settings)

    def build_cache_entry(
        self, fingerprint: PromptFingerprint, time: float, usage: Usage | None
    ) -> CacheEntry:
        has_short_write = usage and usage.cache_write_tokens and usage.long_cache_write_tokens == 0
        is_shortened = has_short_write and asks_for_long_ttl(fingerprint)
        return CacheEntry(
            cacheable_bytes=fingerprint.size_bytes,
            time=time,
            ttl_seconds=self.rule.ttl_seconds if is_shortened else self.get_ttl_seconds(fingerprint),
            size_bytes=fingerprint.size_bytes,
            input_tokens=usage.input_tokens if usage and not usage.is_multi_pass else None,
            media_end=fingerprint.media_end,
            breakpoint_offsets=self.get_breakpoint_offsets(fingerprint),
        )

"""The records of the history, and the interface of a store that processes share."""

from collections.abc import Generator
from typing import Protocol

from msgspec import Struct

from provider_drift._errors import suppress_errors
from provider_drift._prompts.fingerprint import PromptFingerprint
from provider_drift._prompts.segments import SettingHashes
from provider_drift._records import Route

FORMAT_VERSION = 1
"""Part of the file name and of every Redis key, so a store of another version is left intact."""
MIN_RETENTION_SECONDS, MAX_RETENTION_SECONDS = 3600, 86_400


class CacheKey(Struct, frozen=True, kw_only=True, gc=False, array_like=True, cache_hash=True):
    """Identifies one prompt cache within a namespace."""

    upstream: str | None
    model: str | None
    settings: SettingHashes = ()


class CacheEntry(Struct, frozen=True, kw_only=True, gc=False, array_like=True):
    """The latest prompt that had a given prefix and `CacheKey`."""

    cacheable_bytes: int
    """How far the prompt is known to share the prefix."""
    time: float
    """Unix time of the first token."""
    ttl_seconds: float
    size_bytes: int
    input_tokens: int | None = None
    media_end: int = 0
    breakpoint_offsets: tuple[int, ...] | None = None
    """Where a hit can end; None for anywhere."""

    def is_fresh(self, now: float) -> bool:
        """Return whether the entry is so far from expiry that a later use of it would change no cause."""
        return now - self.time < self.ttl_seconds / 2


class PrefixMatch(Struct, frozen=True, kw_only=True, gc=False):
    """A prefix that a prompt shares with earlier prompts."""

    matched_bytes: int
    entries: dict[CacheKey, CacheEntry]
    cached_tokens: int = 0
    """What a hit on exactly this prefix has read; 0 if unknown."""


class PendingRequest(Struct, kw_only=True, eq=False, gc=False, array_like=True):
    """A request that was in flight when another started."""

    fingerprint: PromptFingerprint
    start_time: float
    first_token_time: float | None = None
    route: Route | None = None
    cache_write_skipped: bool = False
    """The request failed, or a gateway replayed its response."""


class TurnRecord(Struct, frozen=True, kw_only=True, gc=False, array_like=True):
    """A completed request, for the next turn of its conversation to find under any credential or model."""

    account_hash: int
    request_model: str | None
    header_hashes: tuple[int, int]
    key: CacheKey
    time: float
    ttl_seconds: float
    input_tokens: int | None


type FieldMap = dict[bytes, bytes]


class Batch(Struct, kw_only=True, gc=False):
    """The reads and then the writes of one round trip. A key holds either one value or a `FieldMap`."""

    value_keys: list[bytes] = []
    map_keys: list[bytes] = []
    value_writes: dict[bytes, bytes] = {}
    map_writes: dict[bytes, dict[bytes, bytes | None]] = {}
    """None deletes a field."""
    retention_seconds: int = MIN_RETENTION_SECONDS


class BatchResult(Struct, kw_only=True, gc=False):
    """Has only the keys that exist."""

    values: dict[bytes, bytes] = {}
    maps: dict[bytes, FieldMap] = {}


type Job = Generator[Batch, BatchResult]
"""Yields each batch and receives its result. A store that fails or is overloaded drops the job."""


class HistoryStore(Protocol):
    is_remote: bool
    secret: bytes
    """Keys the hashes that must be equal for all API keys. It is not in the store."""

    def submit_job(self, job: Job) -> None:
        """Run `job` now or in the background. Never wait for another process or for the network."""

    def flush_writes(self, timeout_seconds: float) -> bool:
        """Wait for the submitted jobs, and return whether they completed."""

    def close(self) -> None: ...


@suppress_errors
def advance_job(job: Job, result: BatchResult | None) -> Batch | None:
    """Return the job's next batch, or None if it has ended. `result` is None for the first batch."""
    try:
        return next(job) if result is None else job.send(result)
    except StopIteration:
        return None

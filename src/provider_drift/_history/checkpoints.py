"""The shared prefix history, as a bounded number of keys for each prompt.

A checkpoint is a block whose chained hash is a key. Prompts with a common prefix select the same checkpoints
within it. A key holds the latest prompt of each cache, with the block hashes that follow, which locate the
end of the match. The result can be shorter than that of `PrefixTree`, but never longer.
"""

from bisect import bisect_left

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from provider_drift._history.encoding import CHECKPOINT_PREFIX, StoredEntry, ValueDecoder, encode_value
from provider_drift._history.memory import MAX_ENTRIES_PER_PREFIX
from provider_drift._history.store import CacheEntry, CacheKey, FieldMap, PendingRequest, PrefixMatch
from provider_drift._prompts.fingerprint import HASH_SIZE_BYTES, PromptFingerprint, count_common_blocks

MIN_SHARED_BYTES = 256
"""A shorter prompt is not worth a round trip."""
MAX_CLOCK_SKEW_SECONDS = 60
_MAX_PENDING_SECONDS = 60
"""An older request without a first token is assumed to belong to a worker that was killed."""
_CHECKPOINT_OFFSETS = (1024, *(4096 << exponent for exponent in range(17)))
_CONVERSATION_ID_BYTES = 512
_TURN_CHECKPOINT_COUNT = 2

_decode_entry = ValueDecoder(StoredEntry).decode_value
_decode_pending = ValueDecoder(PendingRequest).decode_value


class Checkpoint(Struct, frozen=True, kw_only=True, gc=False):
    key: bytes
    hash_count: int
    """The number of block hashes up to and including this block's."""
    next_hashes: bytes
    is_fixed: bool
    """Every prompt with this prefix selects it, however it continues."""


def select_checkpoints(fingerprint: PromptFingerprint) -> list[Checkpoint]:
    """Return, shortest first: doubling offsets, the conversation's start, its last turns, and the end."""
    ends, hashes, size_bytes = fingerprint.block_ends, fingerprint.block_hashes, fingerprint.size_bytes
    offsets = (*_CHECKPOINT_OFFSETS[: bisect_left(_CHECKPOINT_OFFSETS, size_bytes)], size_bytes)
    boundaries = [bisect_left(ends, offset) for offset in offsets]
    fixed = {*boundaries[:-1], bisect_left(ends, fingerprint.system_prompt_end + _CONVERSATION_ID_BYTES)}
    counts, turn_index = {*fixed, boundaries[-1]} - {len(ends)}, None
    for _ in range(_TURN_CHECKPOINT_COUNT):
        if turn_index := fingerprint.find_turn_start(turn_index):
            counts.add(bisect_left(ends, fingerprint.segment_ends[turn_index]))
    checkpoints = []
    for count in sorted(counts):
        start = count * HASH_SIZE_BYTES
        end = boundaries[min(bisect_left(boundaries, count + 1), len(boundaries) - 1)] * HASH_SIZE_BYTES
        key = CHECKPOINT_PREFIX + hashes[start - HASH_SIZE_BYTES : start]
        checkpoints.append(
            Checkpoint(key=key, hash_count=count, next_hashes=hashes[start:end], is_fixed=count in fixed)
        )
    return checkpoints


def build_entry_field(key: CacheKey) -> bytes:
    return xxh3_64_digest(encode_value(key))


class CheckpointReader:
    """Converts the maps of a prompt's checkpoints into matches and pending requests."""

    def __init__(
        self, fingerprint: PromptFingerprint, start_time: float, max_time: float, worker_id: bytes
    ) -> None:
        """Accept the times up to `max_time`. Those after `start_time` come from a clock that is ahead."""
        self._fingerprint, self._worker_id = fingerprint, worker_id
        self._start_time, self._max_time = start_time, max_time
        self.pending_requests: dict[bytes, PendingRequest] = {}
        self.stale_fields: dict[bytes, dict[bytes, bytes | None]] = {}
        """The writes that keep each map bounded."""

    def merge_matches(
        self, own_matches: list[PrefixMatch], checkpoints: list[Checkpoint], maps: dict[bytes, FieldMap]
    ) -> list[PrefixMatch]:
        """Return the stored matches together with `own_matches`, shortest first."""
        entries = {match.matched_bytes: match.entries.copy() for match in own_matches}
        cached_tokens = {match.matched_bytes: match.cached_tokens for match in own_matches}
        latest_times: dict[bytes, float] = {}
        warm_fields: set[bytes] = set()
        for checkpoint in reversed(checkpoints):
            if not (fields := maps.get(checkpoint.key)):
                continue
            if warm_fields and len(fields) <= MAX_ENTRIES_PER_PREFIX:
                if fields.keys() <= warm_fields:
                    continue
                fields = {field: value for field, value in fields.items() if field not in warm_fields}
            for field, stored in self.read_fields(checkpoint.key, fields).items():
                entry = stored.entry
                # A longer match that is no older supersedes this one.
                if not latest_times.get(field, 0) < entry.time <= self._max_time:
                    continue
                latest_times[field] = entry.time
                # A match that is still warm also supersedes the later ones that are shorter.
                if entry.breakpoint_offsets is None and entry.is_fresh(self._start_time):
                    warm_fields.add(field)
                count = checkpoint.hash_count + count_common_blocks(
                    stored.next_hashes, checkpoint.next_hashes
                )
                matched_bytes = self._fingerprint.block_ends[count]
                if entry.time > self._start_time:
                    entry = replace(entry, time=self._start_time)
                group = entries.setdefault(matched_bytes, {})
                own = group.get(stored.key)
                if not own or own.time < entry.time or own.cacheable_bytes < matched_bytes:
                    group[stored.key] = entry
                if stored.hit_bytes == matched_bytes and not cached_tokens.get(matched_bytes):
                    cached_tokens[matched_bytes] = stored.cached_tokens
        return [
            PrefixMatch(matched_bytes=size, entries=entries[size], cached_tokens=cached_tokens.get(size, 0))
            for size in sorted(entries)
        ]

    def read_fields(self, key: bytes, fields: FieldMap) -> dict[bytes, StoredEntry]:
        """Return the entries among `fields`, and collect the pending requests and the stale fields."""
        entries, stale = {}, []
        for field, value in fields.items():
            if len(field) == HASH_SIZE_BYTES:
                if stored := _decode_entry(value):
                    entries[field] = stored
                else:
                    stale.append(field)
            elif not (request := _decode_pending(value)) or self._is_abandoned(request):
                stale.append(field)
            elif request.start_time <= self._max_time and not field.startswith(self._worker_id):
                if request.first_token_time:
                    request.first_token_time = min(request.first_token_time, self._start_time)
                self.pending_requests[field] = request
        if len(entries) > MAX_ENTRIES_PER_PREFIX:
            stale += sorted(entries, key=lambda field: entries[field].entry.time)[:-MAX_ENTRIES_PER_PREFIX]
        if stale:
            self.stale_fields[key] = dict.fromkeys(stale)
        return entries

    def _is_abandoned(self, request: PendingRequest) -> bool:
        max_age_seconds = _MAX_PENDING_SECONDS * (10 if request.first_token_time else 1)
        return self._start_time - request.start_time > max_age_seconds


def encode_entry(checkpoint: Checkpoint, key: CacheKey, entry: CacheEntry, hit: tuple[int, int]) -> bytes:
    """Encode a prompt for `checkpoint`. `hit` is its `hit_bytes` and `cached_tokens`."""
    return encode_value(
        StoredEntry(
            key=key, entry=entry, next_hashes=checkpoint.next_hashes, hit_bytes=hit[0], cached_tokens=hit[1]
        )
    )

"""Requests in flight, and what the history held when each started."""

from bisect import bisect_left, bisect_right
from operator import attrgetter

from msgspec import Struct

from provider_drift._analysis.changes import PrefixChange
from provider_drift._history.change_index import IndexedPrompt
from provider_drift._history.checkpoints import Checkpoint
from provider_drift._history.store import CacheEntry, CacheKey, PendingRequest, PrefixMatch, TurnRecord
from provider_drift._prompts.fingerprint import HASH_SIZE_BYTES, PromptFingerprint
from provider_drift._prompts.segments import FieldNames

_NEIGHBOR_COUNT = 16
_MAX_REQUEST_SECONDS = 3600


class Identity(Struct, frozen=True, kw_only=True, gc=False):
    """Who sends a request, and to which model."""

    namespace: int
    """The key of the prompt's hashes: a cache is private to an endpoint, an account and a model."""
    endpoint_key: int
    """The key of the hashes that are equal for all accounts and models."""
    account_hash: int
    model: str | None


class Lookup(Struct, frozen=True, kw_only=True, gc=False):
    """Immutable, so that a background lookup replaces it in one step."""

    matches: list[PrefixMatch] = []
    """Shortest first."""
    matched_bytes: int = 0
    """Of the longest match."""
    is_continuation: bool = False
    """The prompt only appends to an earlier one."""
    concurrent_requests: tuple[PendingRequest, ...] = ()
    previous_turn: TurnRecord | None = None
    has_searched_changes: bool = False
    indexed_prompt: IndexedPrompt | None = None
    change: PrefixChange | None = None
    covers_all_hosts: bool = False

    def get_covering_entry(self, key: CacheKey) -> CacheEntry | None:
        """Return the entry of the cache `key` for the longest match, if it covers the whole match."""
        entry = self.matches[-1].entries.get(key) if self.matches else None
        return entry if entry and entry.cacheable_bytes >= self.matched_bytes else None


class InFlightRequest(Struct, kw_only=True, eq=False, gc=False):
    identity: Identity
    fingerprint: PromptFingerprint
    pending: PendingRequest
    """The part that concurrent requests reference."""
    fields: FieldNames
    message_indexes: list[int]
    """For each segment."""
    has_default_ttl_marker: bool
    is_chained: bool
    """The server holds the earlier turns, so the fingerprint covers only a part of the prompt."""
    is_shared: bool
    """The request is long enough for the shared history."""
    turn_key: bytes | None
    previous_turn_key: bytes | None
    lookup: Lookup = Lookup()
    checkpoints: list[Checkpoint] = []
    pending_location: tuple[bytes, bytes] | None = None
    """The key and field under which the shared store has `pending`."""
    repeated_prefix_hash: bytes | None = None
    """Set if the shared lookup was skipped, because one for this prefix has just run."""
    is_finished: bool = False


class Completion(Struct, frozen=True, kw_only=True, gc=False):
    """What a successful request adds to the history."""

    key: CacheKey
    entry: CacheEntry
    hit: tuple[int, int]
    """A prefix size in bytes and the tokens that a hit on exactly that prefix read; zeros if unknown."""
    indexed_prompt: IndexedPrompt | None
    turn: TurnRecord
    response_key: bytes | None
    """Finds `turn` by `previous_response_id`."""


_get_sort_key = attrgetter("fingerprint.block_hashes")


class PendingRequests:
    """Sorted by block hashes, so the requests that share the longest prefix with one are next to it."""

    def __init__(self) -> None:
        self._requests: list[PendingRequest] = []

    def add_request(self, request: PendingRequest) -> tuple[PendingRequest, ...]:
        """Return the nearest requests that have the same first block."""
        hashes = _get_sort_key(request)
        index = bisect_right(self._requests, hashes, key=_get_sort_key)
        neighbors = self._requests[max(0, index - _NEIGHBOR_COUNT) : index + _NEIGHBOR_COUNT]
        self._requests.insert(index, request)
        if not neighbors:
            return ()
        first_block = hashes[: 2 * HASH_SIZE_BYTES]
        min_start_time = request.start_time - _MAX_REQUEST_SECONDS
        return tuple(
            other
            for other in neighbors
            if other.start_time > min_start_time and _get_sort_key(other).startswith(first_block)
        )

    def remove_request(self, request: PendingRequest) -> None:
        start = bisect_left(self._requests, _get_sort_key(request), key=_get_sort_key)
        del self._requests[self._requests.index(request, start)]

"""The jobs that read and write the history which the workers share."""

import itertools
import os
import time
from collections.abc import Callable, Generator

from msgspec.structs import replace

from provider_drift._analysis.changes import ChangeSearch, has_new_content
from provider_drift._analysis.in_flight import Completion, InFlightRequest, Lookup
from provider_drift._analysis.profile import SharedProfile
from provider_drift._analysis.shared_profiles import SharedProfiles, add_profile_write, build_profile_key
from provider_drift._analysis.turns import select_previous_turn
from provider_drift._history.change_index import IndexedPrompt
from provider_drift._history.checkpoints import (
    MAX_CLOCK_SKEW_SECONDS,
    MIN_SHARED_BYTES,
    CheckpointReader,
    build_entry_field,
    encode_entry,
    select_checkpoints,
)
from provider_drift._history.encoding import (
    INDEX_PREFIX,
    PROMPT_PREFIX,
    TURN_PREFIX,
    ValueDecoder,
    encode_value,
)
from provider_drift._history.store import (
    MAX_RETENTION_SECONDS,
    MIN_RETENTION_SECONDS,
    Batch,
    BatchResult,
    CacheKey,
    HistoryStore,
    Job,
    TurnRecord,
)
from provider_drift._prompts.fingerprint import HASH_SIZE_BYTES, count_common_blocks, pack_hash
from provider_drift._prompts.segments import ParsedPrompt

_MIN_PENDING_BYTES = 1024
"""A request that adds less to the history is not announced to the other workers."""
_MAX_LOOKUP_DELAY_SECONDS = 0.25
_MIN_REPEAT_SECONDS = 1.0
"""A process does not repeat a lookup or a write more often, so a common system prompt is no hot key."""
_MAX_TRACKED_KEYS = 4096

_decode_prompt = ValueDecoder(IndexedPrompt).decode_value
_decode_turn = ValueDecoder(TurnRecord).decode_value


class SharedHistory:
    def __init__(
        self,
        store: HistoryStore,
        profiles: SharedProfiles,
        find_own_prompts: Callable[[list[int]], dict[int, IndexedPrompt]],
    ) -> None:
        self.store, self._profiles, self._find_own_prompts = store, profiles, find_own_prompts
        self._worker_id, self._request_numbers = os.urandom(HASH_SIZE_BYTES), itertools.count()
        self._last_operations: dict[object, tuple[float, object]] = {}

    def start_lookup(self, request: InFlightRequest, prompt: ParsedPrompt) -> None:
        """Submit the lookup, unless the request adds little to a warm prefix that has just been looked up."""
        fingerprint, lookup, now = request.fingerprint, request.lookup, request.pending.start_time
        if (
            not self.store.is_remote  # it could not answer `complete_lookup` in time
            and lookup.matched_bytes
            and fingerprint.size_bytes - lookup.matched_bytes < MIN_SHARED_BYTES
            and (latest := next(reversed(lookup.matches[-1].entries.values()), None))
            and latest.is_fresh(now)
        ):
            prefix_hash = fingerprint.get_prefix_hash(lookup.matched_bytes)
            if not self._is_due(prefix_hash, None, now):
                request.repeated_prefix_hash = prefix_hash
                return
        self.store.submit_job(self._look_up(request, prompt))

    def complete_lookup(self, request: InFlightRequest, key: CacheKey) -> None:
        """Run a skipped lookup, unless this process knows that the cache `key` was warm."""
        entry = request.lookup.get_covering_entry(key)
        if not (entry and entry.is_fresh(request.pending.start_time)):
            self.store.submit_job(self._look_up(request, None))

    def _look_up(self, request: InFlightRequest, prompt: ParsedPrompt | None) -> Job:
        """Extend `request.lookup` in at most three round trips. With `prompt`, also announce the request."""
        if prompt and request.is_finished:
            return
        fingerprint, start_time, own = request.fingerprint, request.pending.start_time, request.lookup
        namespace, is_remote = request.identity.namespace, self.store.is_remote
        checkpoints = request.checkpoints = [] if request.is_chained else select_checkpoints(fingerprint)
        batch = Batch(map_keys=[checkpoint.key for checkpoint in checkpoints])
        if reads_turns := request.previous_turn_key and not own.previous_turn:
            batch.value_keys = [
                TURN_PREFIX + key for key in (request.previous_turn_key, request.turn_key) if key
            ]
        if reads_profiles := self._profiles.is_expired(namespace, start_time):
            batch.map_keys.append(build_profile_key(namespace))
        result = yield batch

        # A delayed lookup cannot tell a clock that is ahead from a request that started later.
        is_delayed = not prompt or (is_remote and time.time() - start_time > _MAX_LOOKUP_DELAY_SECONDS)
        max_time = start_time + (0 if is_delayed else MAX_CLOCK_SKEW_SECONDS)
        reader = CheckpointReader(fingerprint, start_time, max_time, self._worker_id)
        matches = reader.merge_matches(own.matches, checkpoints, result.maps)
        size_bytes, previous_turn = matches[-1].matched_bytes if matches else 0, own.previous_turn
        if reads_turns and (values := result.values):
            previous_turn = select_previous_turn(
                request, lambda key: _decode_turn(values.get(TURN_PREFIX + key))
            )
        lookup = replace(
            own,
            matches=matches,
            matched_bytes=size_bytes,
            concurrent_requests=(*own.concurrent_requests, *reader.pending_requests.values()),
            previous_turn=previous_turn,
            covers_all_hosts=is_remote,
        )
        if size_bytes > own.matched_bytes:
            is_continuation = any(entry.size_bytes == size_bytes for entry in matches[-1].entries.values())
            lookup = replace(lookup, is_continuation=is_continuation, change=None)
        request.lookup = lookup
        batch = Batch(map_writes=reader.stale_fields)
        if reads_profiles:
            self._profiles.load_profiles(namespace, start_time, result, batch)
        if request.is_finished or not prompt:
            return

        search, found = None, {}
        if not request.is_chained and has_new_content(fingerprint, size_bytes, lookup.is_continuation):
            search = ChangeSearch(prompt, fingerprint, namespace, size_bytes, lookup.is_continuation)
            batch.value_keys = [INDEX_PREFIX + pack_hash(key) for key in search.keys]
            self._announce_request(request, lookup, batch)
        if batch.value_keys or batch.map_writes:
            result = yield batch
            for key, fields in result.maps.items():  # a request that started at the same time
                reader.read_fields(key, fields)
            if search and search.keys:
                found = yield from self._read_prompts(search.keys, batch.value_keys, result)
        request.lookup = replace(
            lookup,
            concurrent_requests=(*own.concurrent_requests, *reader.pending_requests.values()),
            has_searched_changes=True,
            change=search and search.find_change(found),
            indexed_prompt=search and search.indexed_prompt,
        )

    def _announce_request(self, request: InFlightRequest, lookup: Lookup, batch: Batch) -> None:
        """Write the request at its first checkpoint that no other request has, if it adds enough."""
        fingerprint, known_bytes = request.fingerprint, lookup.matched_bytes
        for other in lookup.concurrent_requests:
            count = count_common_blocks(other.fingerprint.block_hashes, fingerprint.block_hashes)
            known_bytes = max(known_bytes, fingerprint.block_ends[count])
        if fingerprint.size_bytes - known_bytes >= _MIN_PENDING_BYTES:
            ends, checkpoints = fingerprint.block_ends, request.checkpoints
            new = (each for each in checkpoints if each.is_fixed and ends[each.hash_count] > known_bytes)
            key = next(new, checkpoints[-1]).key
            field = b"%b%d" % (self._worker_id, next(self._request_numbers))
            request.pending_location = key, field
            batch.map_keys.append(key)
            batch.map_writes.setdefault(key, {})[field] = encode_value(request.pending)

    def _read_prompts(
        self, index_keys: list[int], store_keys: list[bytes], result: BatchResult
    ) -> Generator[Batch, BatchResult, dict[int, IndexedPrompt]]:
        """Return the latest prompt for each index key, from this process or from the store."""
        found, values = self._find_own_prompts(index_keys), result.values
        pointers = {
            key: values[each] for key, each in zip(index_keys, store_keys, strict=True) if each in values
        }
        prompts: dict[bytes, IndexedPrompt | None] = {
            _build_prompt_key(each): each for each in found.values()
        }
        if missing := list(dict.fromkeys(pointer for pointer in pointers.values() if pointer not in prompts)):
            values = (yield Batch(value_keys=missing)).values
            prompts |= {pointer: _decode_prompt(values.get(pointer)) for pointer in missing}
        return found | {key: prompt for key, pointer in pointers.items() if (prompt := prompts[pointer])}

    def update_pending(self, request: InFlightRequest) -> Job:
        """Publish the route of a request whose stream has begun."""
        if request.pending_location and not request.is_finished:
            key, field = request.pending_location
            yield Batch(map_writes={key: {field: encode_value(request.pending)}})

    def finish_request(
        self, request: InFlightRequest, completion: Completion | None, profile: SharedProfile | None
    ) -> None:
        """Remove the announcement, and write `completion` and `profile` unless they are None."""
        if profile or not (completion and self._is_redundant(request, completion)):
            self.store.submit_job(self._write_results(request, completion, profile))

    def _is_redundant(self, request: InFlightRequest, completion: Completion) -> bool:
        """Return whether this process has just written all of `completion` that another worker can use."""
        breakpoints = completion.entry.breakpoint_offsets
        if not request.repeated_prefix_hash or completion.response_key:
            return False
        if breakpoints and max(breakpoints) > request.lookup.matched_bytes:
            return False
        return not self._is_due(
            (request.repeated_prefix_hash, completion.key), breakpoints, completion.entry.time
        )

    def _write_results(
        self, request: InFlightRequest, completion: Completion | None, profile: SharedProfile | None
    ) -> Job:
        batch = Batch()
        if completion:
            self._add_completion(request, completion, batch)
        if profile:
            add_profile_write(request.identity.namespace, profile, batch)
        if request.pending_location:
            key, field = request.pending_location
            batch.map_writes.setdefault(key, {})[field] = None
        if batch.map_writes or batch.value_writes:
            yield batch

    def _add_completion(self, request: InFlightRequest, completion: Completion, batch: Batch) -> None:
        entry, field, writes = completion.entry, build_entry_field(completion.key), batch.value_writes
        retention_seconds = min(max(2 * entry.ttl_seconds, MIN_RETENTION_SECONDS), MAX_RETENTION_SECONDS)
        batch.retention_seconds = int(retention_seconds)
        if not request.checkpoints and not request.is_chained:  # the lookup did not run
            request.checkpoints = select_checkpoints(request.fingerprint)
        for checkpoint in request.checkpoints:
            content = checkpoint.next_hashes, entry.breakpoint_offsets
            if self._is_due(checkpoint.key + field, content, entry.time):
                value = encode_entry(checkpoint, completion.key, entry, completion.hit)
                batch.map_writes[checkpoint.key] = {field: value}
        for key in (request.turn_key, completion.response_key):
            if key and self._is_due(key, (request.identity, field), entry.time):
                writes[TURN_PREFIX + key] = encode_value(completion.turn)
        if prompt := completion.indexed_prompt:
            pointer = _build_prompt_key(prompt)
            writes[pointer] = encode_value(prompt)
            for index_key in prompt.index_keys:
                writes[INDEX_PREFIX + pack_hash(index_key)] = pointer

    def _is_due(self, key: object, content: object, now: float) -> bool:
        """Record an operation, unless it repeats the last one for `key` within `_MIN_REPEAT_SECONDS`."""
        last = self._last_operations.get(key)
        if last and content == last[1] and abs(now - last[0]) < _MIN_REPEAT_SECONDS:
            return False
        if len(self._last_operations) >= _MAX_TRACKED_KEYS:
            self._last_operations = {}
        self._last_operations[key] = now, content
        return True


def _build_prompt_key(prompt: IndexedPrompt) -> bytes:
    return PROMPT_PREFIX + prompt.fingerprint.block_hashes[-HASH_SIZE_BYTES:]

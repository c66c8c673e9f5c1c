"""Finds an earlier prompt whose content repeats after a change."""

from bisect import bisect_right
from itertools import islice

from msgspec import Struct

from provider_drift._analysis.anchors import ANCHOR_BYTES, hash_anchors
from provider_drift._analysis.change_details import ChangeDetails, describe_change
from provider_drift._history.change_index import IndexedPrompt
from provider_drift._prompts.fingerprint import (
    HASH_SIZE_BYTES,
    MIN_BLOCK_BYTES,
    PromptFingerprint,
    count_common_blocks,
    match_blocks,
    unpack_hashes,
)
from provider_drift._prompts.segments import SYSTEM_ROLES, TOOLS_INDEX, ParsedPrompt
from provider_drift._prompts.tools import get_tool_hashes, hash_tool_set

_MIN_REPEATED_BYTES = 256
_SMALL_CHANGE_BYTES = 3 * MIN_BLOCK_BYTES
"""A change is located only to a block, and can span two."""
_MAX_CANDIDATE_COUNT = 4
_MAX_SEARCHED_SEGMENTS = 256
"""Keeps the comparison of two long conversations linear."""


class PrefixChange(Struct, frozen=True, kw_only=True, gc=False):
    details: ChangeDetails
    repeated_bytes: int
    """Content of the earlier prompt that repeats after the common prefix."""
    cacheable_bytes: int
    """The common prefix without the change."""
    earlier: IndexedPrompt
    earlier_cacheable_bytes: int
    """The same position in the earlier prompt."""


class _Alignment(Struct, kw_only=True, gc=False):
    changed_segment_index: int
    first_repeat: tuple[int, int] | None = None
    """The indexes of the first repeated segment in the earlier prompt and in this one."""
    repeated_bytes: int = 0
    cacheable_bytes: int = 0
    earlier_cacheable_bytes: int = 0
    repeated_end: int = 0
    changed_bytes: int = 0
    repeated_segment_count: int = 0
    repeats_assistant_message: bool = False
    dropped_segment_count: int = 0
    """Segments of the earlier prompt after the last repeated one."""


def has_new_content(fingerprint: PromptFingerprint, matched_bytes: int, is_continuation: bool) -> bool:
    """Return whether enough of a prompt follows its longest match for a `ChangeSearch`."""
    return fingerprint.size_bytes - matched_bytes >= (1 if is_continuation else _MIN_REPEATED_BYTES)


class ChangeSearch:
    """Computes a prompt's index keys, then compares the prompt with those that the keys find."""

    def __init__(
        self,
        prompt: ParsedPrompt,
        fingerprint: PromptFingerprint,
        namespace: int,
        matched_bytes: int,
        is_continuation: bool,
    ) -> None:
        self.prompt, self.fingerprint, self.namespace = prompt, fingerprint, namespace
        self.matched_bytes = matched_bytes
        self.keys: list[int] = []
        """To look up in the change index."""
        first, count = fingerprint.find_segment(matched_bytes), len(prompt.segments)
        last_hashes = unpack_hashes(fingerprint.segment_hashes, max(first, count - 32), count)
        index_keys = dict.fromkeys(last_hashes[-3:], 0)
        tool_hashes = (
            get_tool_hashes(prompt.tools, fingerprint.header_hashes[0], namespace) if prompt.tools else b""
        )
        self.indexed_prompt = IndexedPrompt(
            fingerprint=fingerprint, index_keys=index_keys, tool_hashes=tool_hashes
        )
        if is_continuation:
            return

        block_count = bisect_right(fingerprint.block_ends, matched_bytes) - 1
        [self._branch_key] = unpack_hashes(fingerprint.block_hashes, block_count - 1, block_count)
        [self._start_key] = unpack_hashes(fingerprint.block_hashes, 1, 2)
        self._anchors = hash_anchors(prompt, fingerprint, fingerprint.block_ends[block_count + 1], namespace)
        has_new_tools = prompt.segments[first].message_index == TOOLS_INDEX
        self._tools_key = hash_tool_set(tool_hashes) if has_new_tools else 0
        next_hashes = unpack_hashes(fingerprint.segment_hashes, first + 1, min(first + 3, count))
        shared_keys = [key for key in (self._tools_key, self._branch_key, self._start_key) if key]
        index_keys |= dict.fromkeys((*next_hashes, *shared_keys), 0) | self._anchors
        self._candidate_keys = [*reversed(last_hashes), *self._anchors, *next_hashes, self._tools_key]
        self.keys = list(dict.fromkeys(filter(None, (*self._candidate_keys, *shared_keys))))

    def find_change(self, found: dict[int, IndexedPrompt]) -> PrefixChange | None:
        """Return the largest avoidable change. `found` has the latest prompt for each of `keys`."""
        if not self.keys:
            return None
        indexed = self.indexed_prompt
        # A prompt that diverged at this offset has its anchors here. Any other is found only by its start.
        latest = found.get(self._branch_key)
        keys = (
            [*self._candidate_keys, self._start_key]
            if self._tools_key or not latest
            else self._candidate_keys
        )
        indexed.follows_template = is_first = (
            latest is None and self.fingerprint.find_segment(self.matched_bytes) == 0
        )
        best: PrefixChange | None = None
        for earlier in islice(dict.fromkeys(filter(None, map(found.get, keys))), _MAX_CANDIDATE_COUNT):
            if not (alignment := self._align_prompts(earlier)):
                continue
            is_small = alignment.changed_bytes <= max(_SMALL_CHANGE_BYTES, alignment.repeated_bytes // 7)
            is_template = self._count_large_change(
                indexed, earlier, alignment, latest or found.get(self._start_key)
            )
            if is_small and latest in (None, earlier):
                indexed.follows_template = True
                is_template |= earlier.follows_template if latest else is_first
            is_avoidable = is_template or self._is_avoidable_change(alignment, is_small)
            if is_avoidable and (best is None or alignment.repeated_bytes > best.repeated_bytes):
                best = PrefixChange(
                    details=describe_change(self.prompt, indexed, earlier, alignment.first_repeat),
                    repeated_bytes=alignment.repeated_bytes,
                    cacheable_bytes=alignment.cacheable_bytes,
                    earlier=earlier,
                    earlier_cacheable_bytes=alignment.earlier_cacheable_bytes,
                )
        return best

    def _count_large_change(
        self,
        indexed: IndexedPrompt,
        earlier: IndexedPrompt,
        alignment: _Alignment,
        previous: IndexedPrompt | None,
    ) -> bool:
        """Update `indexed.repeat_count`, and return whether the change recurs too often to be chance."""
        unmatched_bytes = (
            min(earlier.fingerprint.size_bytes, self.fingerprint.size_bytes) - self.matched_bytes
        )
        is_mostly_repeated = alignment.repeated_bytes > max(alignment.changed_bytes, unmatched_bytes / 2)
        is_moved = self._is_moved_by_turn(alignment, earlier.fingerprint)
        if not is_moved and not (is_mostly_repeated and earlier is previous):
            return False
        indexed.repeat_count = max(indexed.repeat_count, earlier.repeat_count + 1)
        # Retrieved documents in a user message are the most likely to repeat by chance.
        is_system = self.prompt.segments[alignment.changed_segment_index].role in SYSTEM_ROLES
        return earlier.repeat_count >= (1 if is_moved or is_system else 2)

    def _is_moved_by_turn(self, alignment: _Alignment, old: PromptFingerprint) -> bool:
        """Return whether most of the old prompt's end now follows one more turn of its conversation."""
        new, first = self.fingerprint, alignment.changed_segment_index
        turn_index = new.find_turn_start()
        return (
            new.find_turn_start(turn_index) <= first < turn_index
            and alignment.repeated_end > new.segment_ends[turn_index]
            and not alignment.repeats_assistant_message
            and 2 * alignment.repeated_bytes > old.size_bytes - old.segment_ends[first]
        )

    def _is_avoidable_change(self, alignment: _Alignment, is_small: bool) -> bool:
        """Distinguish a broken prefix from normal reuse, such as a document that is retrieved twice."""
        segment = self.prompt.segments[alignment.changed_segment_index]
        return (
            (alignment.repeats_assistant_message and alignment.dropped_segment_count <= 1)
            or (alignment.repeated_segment_count >= 3 and alignment.dropped_segment_count == 0)
            or segment.message_index == TOOLS_INDEX
            or (is_small and segment.role in SYSTEM_ROLES)
        )

    def _align_prompts(self, earlier: IndexedPrompt) -> _Alignment | None:
        """Measure how much of `earlier` repeats, in order, after the first difference."""
        old, has_same_tools = earlier.fingerprint, self._tools_key in earlier.index_keys
        anchor_pairs = [
            (earlier.index_keys[key], at) for key, at in self._anchors.items() if key in earlier.index_keys
        ]
        new, segments = self.fingerprint, self.prompt.segments
        first, old_count = (
            count_common_blocks(old.segment_hashes, new.segment_hashes),
            len(old.segment_ends) - 1,
        )
        if first >= min(old_count, len(segments)):
            return None
        result = _Alignment(changed_segment_index=first)
        change_offset = new.block_ends[count_common_blocks(old.block_hashes, new.block_hashes)]
        aligned_bytes = partial_search_count = 0
        expected_index = first
        for index in range(first, old_count):
            old_start, old_end = old.segment_ends[index], old.segment_ends[index + 1]
            found = 0 if index == 0 and has_same_tools else self._find_segment(old, index, expected_index)
            length = old_end - old_start
            # A short segment such as "yes" repeats by chance, so it counts only at the expected index.
            if found >= 0 and (found <= expected_index + 1 or length > 2 * ANCHOR_BYTES):
                end = new.segment_ends[found + 1]
                result.repeated_segment_count += 1
                result.repeats_assistant_message |= segments[found].role == "assistant"
            else:
                found = (
                    expected_index if aligned_bytes else max(expected_index, min(index, len(segments) - 1))
                )
                pairs = [pair for pair in anchor_pairs if old_start <= pair[0] < old_end]
                if pairs:
                    found = max(expected_index, new.find_segment(pairs[-1][1]))
                if length <= 2 * MIN_BLOCK_BYTES or partial_search_count == 2 or found >= len(segments):
                    continue
                partial_search_count += 1
                shifts = {at - new.segment_ends[found] - (old_at - old_start) for old_at, at in pairs}
                length, old_end, shift = self._match_segment(old, index, found, change_offset, shifts)
                if not length:
                    continue
                end = new.segment_ends[found] + old_end - old_start + shift
            aligned_bytes, expected_index = aligned_bytes + length, found + 1
            result.first_repeat = result.first_repeat or (index, found)
            result.repeated_bytes += max(0, min(length, end - self.matched_bytes))
            result.repeated_end, result.earlier_cacheable_bytes = end, old_end
            result.dropped_segment_count = old_count - 1 - index
        if result.repeated_bytes < _MIN_REPEATED_BYTES:
            return None
        end, old_end = result.repeated_end, result.earlier_cacheable_bytes
        result.changed_bytes = max(end, old_end) - change_offset - aligned_bytes
        # Content that was inserted between the repeated segments could not have been cached.
        result.cacheable_bytes = min(end, old_end + _SMALL_CHANGE_BYTES)
        return result

    def _find_segment(self, old: PromptFingerprint, old_index: int, start_index: int) -> int:
        """Return the index of the first equal segment from `start_index`, or -1."""
        segment_hash = old.segment_hashes[old_index * HASH_SIZE_BYTES : (old_index + 1) * HASH_SIZE_BYTES]
        start, end = start_index * HASH_SIZE_BYTES, (start_index + _MAX_SEARCHED_SEGMENTS) * HASH_SIZE_BYTES
        index, remainder = divmod(
            self.fingerprint.segment_hashes.find(segment_hash, start, end), HASH_SIZE_BYTES
        )
        return -1 if remainder else index

    def _match_segment(
        self, old: PromptFingerprint, old_index: int, index: int, min_offset: int, shifts: set[int]
    ) -> tuple[int, int, int]:
        """Return the size of the old segment's repeated blocks, their end in `old`, and their shift."""
        data, ends = self.prompt.segments[index].data, old.block_ends
        start, end = old.segment_ends[old_index], old.segment_ends[old_index + 1]
        blocks = range(bisect_right(ends, max(start, min_offset)) - 1, bisect_right(ends, end) - 1)
        best = (0, 0, 0)
        sample = [*blocks[1:4], *blocks[len(blocks) // 2 :][:1], *blocks[-3:]]
        for shift in {0, len(data) - (end - start), *shifts}:
            if match_blocks(old, sample, data, shift - start, self.namespace):  # most shifts fail here
                matched = match_blocks(old, blocks, data, shift - start, self.namespace)
                best = max(best, (sum(ends[i + 1] - ends[i] for i in matched), ends[matched[-1] + 1], shift))
        return best

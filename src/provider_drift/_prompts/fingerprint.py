"""Hashes a prompt into values that are equal in every process, and that contain no text.

A long segment is split into blocks, so that a constant prefix with a variable suffix still matches.
Block hashes are chained: each identifies the whole prefix that ends with its block.
"""

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from provider_drift._prompts.segments import INSTRUCTIONS_INDEX, TOOLS_INDEX, ParsedPrompt, SettingHashes

HASH_SIZE_BYTES = 8
MIN_BLOCK_BYTES = 512
MAX_PROMPT_BYTES = 256 * 2**20
_PREFIX_TO_BLOCK_RATIO = 16
"""A block is 1/16 of its prefix: the resolution is 6%, and 10 MB has 135 blocks."""

BLOCK_BOUNDARIES = array("I", (MIN_BLOCK_BYTES,))
while (_offset := BLOCK_BOUNDARIES[-1]) < MAX_PROMPT_BYTES:
    BLOCK_BOUNDARIES.append(_offset + max(MIN_BLOCK_BYTES, _offset // _PREFIX_TO_BLOCK_RATIO))

type _Blocks = tuple[array[int], array[int]]
"""The hashes and the ends of one segment's blocks."""

_MAX_CACHED_SEGMENT_COUNT = 256
_blocks_by_segment: dict[tuple[int, int], _Blocks] = {}
"""By the hashes of the prefix and of the segment, so an equal text in a new string is found."""
pack_hash = struct.Struct("=Q").pack


class PromptFingerprint(Struct, frozen=True, kw_only=True, gc=False, array_like=True):
    """Offsets are bytes from the start of the prompt."""

    block_hashes: bytes
    """The hash of the empty prefix, which identifies the namespace, then one hash for each block."""
    block_ends: array[int]
    """`block_ends[n]` is the size of the prefix that the first `n` hashes identify."""
    segment_hashes: bytes
    """Not chained, so a segment that moves keeps its hash."""
    segment_ends: array[int]
    """Starts with 0."""
    assistant_flags: bytes
    """For each segment, 1 if it is model output."""
    content_block_counts: bytes
    """For each segment; empty if the prompt has no marker."""
    header_hashes: tuple[int, int]
    """The segment hashes of the tools and of the instructions; 0 for none."""
    size_bytes: int
    marker_offsets: tuple[int, ...]
    system_prompt_end: int
    media_end: int
    settings: SettingHashes
    ttl_seconds: float | None
    """The cache lifetime that the request asks for."""
    requires_markers: bool

    def find_turn_start(self, end_index: int | None = None) -> int:
        """Return the segment index at which the last assistant turn before `end_index` starts, or 0.

        The segments before it were the prompt that produced that turn.
        """
        return self.assistant_flags.rfind(b"\0\1", 0, end_index) + 1

    def find_segment(self, offset: int) -> int:
        """Return the index of the segment that contains the byte at `offset`."""
        return bisect_right(self.segment_ends, offset) - 1

    def get_prefix_hash(self, offset: int) -> bytes:
        """Return the hash of the last block that ends at or before `offset`."""
        end = (bisect_right(self.block_ends, offset) - 1) * HASH_SIZE_BYTES
        return self.block_hashes[end - HASH_SIZE_BYTES : end]


def compute_fingerprint(prompt: ParsedPrompt, namespace: int) -> PromptFingerprint | None:
    """Hash `prompt` with the key `namespace`. Return None if it is empty or over `MAX_PROMPT_BYTES`."""
    previous_hash = xxh3_64_intdigest(b"", namespace ^ xxh3_64_intdigest(b"", namespace))
    block_hashes, block_ends = array("Q", (previous_hash,)), array("I", (0, 0))
    segment_hashes, segment_ends, end = array("Q"), array("I", (0,)), 0
    for segment in prompt.segments:
        data, start = segment.data, end
        if (end := start + (size := len(data))) > MAX_PROMPT_BYTES:
            return None
        segment_hashes.append(segment_hash := xxh3_64_intdigest(data, namespace))
        segment_ends.append(end)
        if size > MIN_BLOCK_BYTES and size * _PREFIX_TO_BLOCK_RATIO > start:
            key = previous_hash, segment_hash
            hashes, ends = _blocks_by_segment.get(key) or _hash_blocks(key, data, start, namespace)
            block_hashes += hashes
            block_ends += ends
            previous_hash = hashes[-1]
        else:
            block_hashes.append(previous_hash := xxh3_64_intdigest(data, previous_hash ^ namespace))
            block_ends.append(end)
    if not end:
        return None
    segments = prompt.segments
    headers = {}
    if segments[0].message_index < 0:
        headers = {
            each.message_index: value for each, value in zip(segments[:2], segment_hashes, strict=False)
        }
    block_counts = b""
    marker_offsets: tuple[int, ...] = ()
    if prompt.marker_segment_counts:
        block_counts = bytes([min(each.content_block_count, 255) for each in segments])
        marker_offsets = tuple(map(segment_ends.__getitem__, prompt.marker_segment_counts))
    return PromptFingerprint(
        block_hashes=block_hashes.tobytes(),
        block_ends=block_ends,
        segment_hashes=segment_hashes.tobytes(),
        segment_ends=segment_ends,
        assistant_flags=bytes([each.role == "assistant" for each in segments]),
        content_block_counts=block_counts,
        header_hashes=(headers.get(TOOLS_INDEX, 0), headers.get(INSTRUCTIONS_INDEX, 0)),
        size_bytes=end,
        marker_offsets=marker_offsets,
        system_prompt_end=segment_ends[prompt.count_system_segments()],
        media_end=segment_ends[prompt.media_segment_count],
        settings=prompt.settings,
        ttl_seconds=prompt.ttl_seconds,
        requires_markers=prompt.requires_markers,
    )


def _hash_blocks(key: tuple[int, int], data: bytes, start: int, namespace: int) -> _Blocks:
    """Split a segment at the offset `start` into blocks, and cache the result under `key`."""
    view, hashes, (previous_hash, _), end = memoryview(data), array("Q"), key, start + len(data)
    ends = BLOCK_BOUNDARIES[bisect_right(BLOCK_BOUNDARIES, start) : bisect_left(BLOCK_BOUNDARIES, end)]
    ends.append(end)
    offset = 0
    for block_end in ends:
        block = view[offset : (offset := block_end - start)]
        hashes.append(previous_hash := xxh3_64_intdigest(block, previous_hash ^ namespace))
    if len(_blocks_by_segment) >= _MAX_CACHED_SEGMENT_COUNT:
        _blocks_by_segment.clear()
    _blocks_by_segment[key] = hashes, ends
    return hashes, ends


def unpack_hashes(packed: bytes, start_index: int, end_index: int) -> Sequence[int]:
    return array("Q", packed[start_index * HASH_SIZE_BYTES : end_index * HASH_SIZE_BYTES])


def match_blocks(
    fingerprint: PromptFingerprint, indexes: Sequence[int], data: bytes, shift_bytes: int, namespace: int
) -> list[int]:
    """Return those `indexes` whose block, moved by `shift_bytes`, has the same content in `data`."""
    view, ends, matched = memoryview(data), fingerprint.block_ends, []
    hashes = memoryview(fingerprint.block_hashes).cast("Q")
    for index in indexes:
        block = view[ends[index] + shift_bytes : ends[index + 1] + shift_bytes]
        if xxh3_64_intdigest(block, hashes[index - 1] ^ namespace) == hashes[index]:
            matched.append(index)
    return matched


def count_common_blocks(first: bytes, second: bytes) -> int:
    """Return the number of leading hashes that are equal in `first` and `second`."""
    length = min(len(first), len(second))
    differing_bits = (int.from_bytes(first[:length]) ^ int.from_bytes(second[:length])).bit_length()
    return (length * 8 - differing_bits) // (HASH_SIZE_BYTES * 8)

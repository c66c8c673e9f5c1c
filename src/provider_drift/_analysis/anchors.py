"""Selects short byte ranges by their content, so that they are found again after text has moved."""

from xxhash import xxh3_64_intdigest

from provider_drift._prompts.fingerprint import MIN_BLOCK_BYTES, PromptFingerprint
from provider_drift._prompts.segments import ParsedPrompt

ANCHOR_BYTES = 64
_DELIMITERS = b". "
"""A newline is treated as a period."""
_MIN_SAMPLED_BYTES, _MAX_SAMPLED_BYTES, _MAX_SAMPLED_LINE_COUNT = 2048, 16_384, 256


def hash_anchors(
    prompt: ParsedPrompt, fingerprint: PromptFingerprint, changed_end: int, namespace: int
) -> dict[int, int]:
    """Return the offsets of anchors by hash. `changed_end` is the end of the first block without a match."""
    ends, segments = fingerprint.segment_ends, prompt.segments
    first = fingerprint.find_segment(changed_end - 1)
    index, offsets = first, _find_edge_offsets(segments[first].data, changed_end - ends[first])
    if not offsets and first + 1 < len(segments):  # too little of this segment remains
        index, offsets = first + 1, _find_edge_offsets(segments[first + 1].data, 0)
    positions = [(index, offset) for offset in offsets]
    index = max(
        range(first, len(segments)), key=lambda index: ends[index + 1] - max(ends[index], changed_end)
    )
    offsets = _find_middle_offsets(segments[index].data, max(0, changed_end - ends[index]))
    positions += [(index, offset) for offset in offsets]
    return {
        xxh3_64_intdigest(segments[index].data[offset : offset + ANCHOR_BYTES], namespace): ends[index]
        + offset
        for index, offset in positions
    }


def _find_edge_offsets(data: bytes, min_offset: int) -> list[int]:
    """Return offsets at the first delimiters after `min_offset`, and one near the end."""
    if len(data) < min_offset + MIN_BLOCK_BYTES:
        return []
    start = min_offset + ANCHOR_BYTES
    offsets = [start, len(data) - 2 * ANCHOR_BYTES]
    window = data[start : start + 3 * MIN_BLOCK_BYTES].replace(b"\n", b".")
    for delimiter in _DELIMITERS:
        index = -1
        for _ in range(3):  # several, since a change of length moves some out of the window
            if (index := window.find(delimiter, index + 1)) < 0:
                break
            offsets.append(start + index)
    return offsets


def _find_middle_offsets(data: bytes, min_offset: int) -> list[int]:
    """Return the offsets of the lines or sentences with the least and the greatest hash, near the middle."""
    if len(data) - min_offset < _MIN_SAMPLED_BYTES:
        return []
    start = max(min_offset, (min_offset + len(data) - _MAX_SAMPLED_BYTES) // 2)
    window = data[start : start + _MAX_SAMPLED_BYTES].replace(b"\n", b".")
    lines = window.split(b".", _MAX_SAMPLED_LINE_COUNT)[1:-1]
    # A short line may occur many times.
    by_hash = {xxh3_64_intdigest(line): line for line in lines if len(line) > 16}
    return [start + window.find(by_hash[select(by_hash)]) for select in (min, max) if by_hash]

"""Where a hit can end on a model that caches only at breakpoints, and how a marker is misplaced."""

from provider_drift._history.store import CacheEntry
from provider_drift._prompts.fingerprint import PromptFingerprint
from provider_drift._records import MissDetail

_LOOKBACK_COUNT = 20
"""Content blocks before a marker; with automatic breakpoints, turns before the end."""


def find_last_breakpoint(offsets: tuple[int, ...], max_offset: int) -> int:
    return max((offset for offset in offsets if offset <= max_offset), default=0)


def is_within_lookback(fingerprint: PromptFingerprint, breakpoints: tuple[int, ...], offset: int) -> bool:
    """Return whether the server looks for an entry that ends at `offset`."""
    next_offset = min((each for each in breakpoints if each >= offset), default=offset)
    start, end = fingerprint.find_segment(offset), fingerprint.find_segment(next_offset)
    if breakpoints != fingerprint.marker_offsets:
        return fingerprint.assistant_flags.count(b"\0\1", start, end) <= _LOOKBACK_COUNT
    return sum(fingerprint.content_block_counts[start:end]) <= _LOOKBACK_COUNT


def classify_misplacement(
    fingerprint: PromptFingerprint, breakpoints: tuple[int, ...], entry: CacheEntry, matched_bytes: int
) -> tuple[bool, MissDetail | None] | None:
    """Explain why the earlier prompt `entry` left no readable breakpoint at `matched_bytes`.

    Return whether one occurrence is conclusive, and the detail; or None if the markers are in order.
    """
    earlier_breakpoints, index = entry.breakpoint_offsets or (), fingerprint.find_segment(matched_bytes)
    segment_start = fingerprint.segment_ends[index]
    if matched_bytes in earlier_breakpoints and max(breakpoints) >= matched_bytes:
        return (
            None if is_within_lookback(fingerprint, breakpoints, matched_bytes) else (True, "beyond_lookback")
        )
    if matched_bytes > segment_start:
        # The match is known to within one block.
        block_end = fingerprint.block_ends[fingerprint.block_ends.index(matched_bytes) + 1]
        segment_end = fingerprint.segment_ends[index + 1]
        if any(matched_bytes < each <= block_end and each < segment_end for each in earlier_breakpoints):
            return True, "text_appended"
    if max(breakpoints) >= segment_start > max(earlier_breakpoints, default=0):
        return None  # this request adds the marker, so there is nothing to read yet
    start = fingerprint.find_segment(find_last_breakpoint(earlier_breakpoints, matched_bytes))
    # A conversation's history repeats on every turn, whereas a document may repeat by chance.
    return fingerprint.assistant_flags.find(1, start, index + 1) >= 0, None

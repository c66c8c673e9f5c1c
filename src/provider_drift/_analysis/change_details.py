"""Infers the position and the kind of a prefix change from hashes, without the earlier prompt's text."""

from msgspec import Struct

from provider_drift._history.change_index import IndexedPrompt
from provider_drift._prompts.fingerprint import PromptFingerprint, count_common_blocks
from provider_drift._prompts.segments import ParsedPrompt
from provider_drift._prompts.tools import classify_tool_change
from provider_drift._records import ChangeKind


class ChangeDetails(Struct, frozen=True, kw_only=True, gc=False):
    field_path: str
    offset: int
    """In characters of the field's text: the start of the first block that differs."""
    kind: ChangeKind | None


def describe_change(
    prompt: ParsedPrompt, indexed: IndexedPrompt, earlier: IndexedPrompt, first_repeat: tuple[int, int] | None
) -> ChangeDetails:
    """`first_repeat` has the indexes, in `earlier` and in `prompt`, of the first segment that repeats."""
    old, new = earlier.fingerprint, indexed.fingerprint
    index = count_common_blocks(old.segment_hashes, new.segment_hashes)
    common_bytes = new.block_ends[count_common_blocks(old.block_hashes, new.block_hashes)]
    offset = prompt.count_field_characters(index, max(0, common_bytes - new.segment_ends[index]))
    if old.header_hashes[0] != new.header_hashes[0]:
        kind = classify_tool_change(earlier.tool_hashes, indexed.tool_hashes)
        return ChangeDetails(field_path="tools", offset=offset, kind=kind)
    return ChangeDetails(
        field_path=prompt.get_field_path(index),
        offset=offset,
        kind=_classify_message_change(old, new, index, first_repeat),
    )


def _classify_message_change(
    old: PromptFingerprint, new: PromptFingerprint, index: int, first_repeat: tuple[int, int] | None
) -> ChangeKind | None:
    """Return None for inserted messages, and for dropped parts of model output such as reasoning."""
    old_system_count, new_system_count = (each.find_segment(each.system_prompt_end) for each in (old, new))
    if index < max(old_system_count, new_system_count):
        return "text_edited" if old_system_count == new_system_count else None
    if not first_repeat:
        return None
    old_index, new_index = first_repeat
    if old_index == new_index:
        return "text_edited"
    has_dropped_input = old_index > new_index and 0 in old.assistant_flags[index:old_index]
    return "messages_dropped" if has_dropped_input else None

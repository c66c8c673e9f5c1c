"""Finds and formats the text that differs between two prompts, for `run --explain` and for tests."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from msgspec import Struct

from provider_drift._prompts.fields import PromptField
from provider_drift._prompts.segments import TOOLS_INDEX
from provider_drift._prompts.tools import classify_tool_change, get_tool_name, hash_tools
from provider_drift._prompts.value_types import find_value
from provider_drift._records import ChangeKind
from provider_drift._sanitize import escape_text

_CONTEXT_LENGTH = 40
_MAX_CHANGE_LENGTH = 160
_MAX_HUNK_COUNT = 3
_SEARCH_LENGTH = 1000
"""The end of a change is searched for within this many characters."""
_MIN_MATCH_LENGTH = 24
"""A shorter equal text between two changes does not separate them."""
_TOKEN_PATTERN = re.compile(r"\w+|\W")
_WORD_END_PATTERN = re.compile(r"\w{1,20}\Z")


class Hunk(Struct, frozen=True, kw_only=True, gc=False):
    """One change, as two excerpts with context. Both are printable."""

    old_excerpt: str
    new_excerpt: str
    column: int
    """Where the change starts in both excerpts."""
    value_type: str | None
    """What the changed text looks like, such as "a UUID"."""
    value_context: str | None
    """The text before such a value, which is equal in each call that has this change."""


class PromptDiff(Struct, frozen=True, kw_only=True, gc=False):
    field_path: str
    is_system: bool
    """The field is the tool list, the instructions or a system message."""
    kind: ChangeKind | None
    description: str
    offset: int | None
    """Of the first differing character in the field's text; None if only its other keys differ."""
    hunks: list[Hunk]

    def format_hunks(self) -> Iterator[str]:
        for hunk in self.hunks:
            yield f"- {hunk.old_excerpt}"
            yield f"+ {hunk.new_excerpt}"
            yield f"  {' ' * hunk.column}^" + (f" looks like {hunk.value_type}" if hunk.value_type else "")


class FieldChange(Struct, frozen=True, kw_only=True, gc=False):
    """Two versions of a field, of which one may be absent."""

    old: PromptField | None
    new: PromptField | None
    shift: tuple[ChangeKind | None, str] | None = None
    """The kind and the description, if `old` and `new` are different messages."""

    @property
    def field(self) -> PromptField:
        field = self.new or self.old
        assert field
        return field


def find_field_change(old: Sequence[PromptField], new: Sequence[PromptField]) -> FieldChange | None:
    """Return the first field of `old` that `new` changes or drops, or None if `new` only appends."""
    index = next(
        (
            index
            for index, field in enumerate(old)
            if index == len(new) or field.content != new[index].content
        ),
        None,
    )
    if index is None:
        return None
    old_field, new_field = old[index], new[index] if index < len(new) else None
    if new_field and min(old_field.message_index, new_field.message_index) < 0:
        # Only one of the prompts may have tools or instructions.
        if new_field.message_index < old_field.message_index:
            return FieldChange(old=None, new=new_field)
        return FieldChange(old=old_field, new=new_field if new_field.path == old_field.path else None)
    shift: tuple[ChangeKind | None, str] | None = None
    is_system_edit = new_field and old_field.role == new_field.role == "system"
    if not is_system_edit and (dropped_count := _count_shift(old[index:], new[index:])):
        is_output = all(field.role == "assistant" for field in old[index : index + dropped_count])
        shift = (None, "model output dropped") if is_output else ("messages_dropped", "messages dropped")
    elif not is_system_edit and _count_shift(new[index:], old[index:]):
        shift = None, "messages inserted"
    return FieldChange(old=old_field, new=new_field, shift=shift)


def _count_shift(longer: Sequence[PromptField], shorter: Sequence[PromptField]) -> int:
    """Return how many leading fields of `longer` must be removed to align it with `shorter`, or 0."""
    longer_contents, shorter_contents = ([field.content for field in each] for each in (longer, shorter))
    if not longer or not shorter:
        return len(longer)
    if longer[0].role == shorter[0].role and longer_contents[1:3] == shorter_contents[1:3] != []:
        return 0  # only the first field differs
    for index in range(1, len(longer)):
        overlap = min(2, len(longer) - index, len(shorter))
        if longer_contents[index : index + overlap] == shorter_contents[:overlap]:
            return index
    return 0


def describe_change(change: FieldChange, *, finds_ends: bool = True) -> PromptDiff:
    """Compare the texts. Unless `finds_ends`, which takes milliseconds, one hunk extends to their ends."""
    old, new, shift, field = change.old, change.new, change.shift, change.field
    old_text, new_text = (each.text if each else "" for each in (old, new))
    offset: int | None = _count_common_characters(old_text, new_text)
    kind, description = shift or ("text_edited", "text edited")
    if field.message_index == TOOLS_INDEX:
        kind, description = _describe_tool_change(json.loads(old_text or "[]"), json.loads(new_text or "[]"))
    elif not (shift or (old and new)):
        kind, description = None, "field added" if new else "field removed"
    elif old_text == new_text or (shift and not (old_text and new_text)):
        old_text, new_text = (f"{each.text} {each.attributes}".strip() if each else "" for each in (old, new))
        offset, description = None, description if shift else "message keys changed"
    elif not shift and _is_reordered(old_text, new_text):
        description = "the same text in another order"
    is_edit = kind == "text_edited" and "order" not in description
    return PromptDiff(
        field_path=field.path,
        is_system=field.role == "system",
        kind=kind,
        description=description,
        offset=offset,
        hunks=list(_find_hunks(old_text, new_text, is_edit, finds_ends)),
    )


def _count_common_characters(first: str, second: str) -> int:
    """Return the length of the common prefix."""
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])


def _is_reordered(old: str, new: str) -> bool:
    if len(old) != len(new):
        return False
    # Counting the first changed characters rejects most edits, and is much faster than tokenizing.
    offset = _count_common_characters(old, new)
    if any(old.count(each) != new.count(each) for each in old[offset : offset + _CONTEXT_LENGTH]):
        return False
    return Counter(_TOKEN_PATTERN.findall(old)) == Counter(_TOKEN_PATTERN.findall(new))


def _describe_tool_change(old: list[object], new: list[object]) -> tuple[ChangeKind, str]:
    kind = classify_tool_change(hash_tools(old), hash_tools(new))
    old_names, new_names = (list(map(get_tool_name, tools)) for tools in (old, new))
    if kind == "tools_reordered":
        return kind, "dictionary keys in another order" if old_names == new_names else "tools reordered"
    if kind == "text_edited":
        return kind, "tool definition edited"
    names = set(new_names) - set(old_names) if kind == "tool_added" else set(old_names) - set(new_names)
    listed_names = _shorten_text(", ".join(sorted(names)))
    return kind, kind.replace("_", " ") + (f" ({escape_text(listed_names)})" if names else "")


def _find_hunks(old: str, new: str, is_edit: bool, finds_ends: bool) -> Iterator[Hunk]:
    """Yield the first changes. Unless `is_edit`, yield one, without a value type."""
    old_index = new_index = 0
    for _ in range(_MAX_HUNK_COUNT if is_edit else 1):
        if old[old_index:] == new[new_index:]:
            return
        common = old[old_index:][: _count_common_characters(old[old_index:], new[new_index:])]
        word = _WORD_END_PATTERN.search(common[-20:])
        length = len(common) - (len(word[0]) if word else 0)
        old_start, new_start = old_index + length, new_index + length
        lengths = _measure_change(old[old_start:], new[new_start:]) if finds_ends else None
        old_index, new_index = (
            (old_start + lengths[0], new_start + lengths[1]) if lengths else (len(old), len(new))
        )
        old_value = find_value(old, old_start + len(common) - length)
        new_value = find_value(new, new_start + len(common) - length)
        value = new_value if is_edit and old_value and new_value and old_value[0] == new_value[0] else None
        # The context starts before the whole value, although only its last digits may differ.
        context_start = max(0, min(new_start, value[1] if value else new_start) - _CONTEXT_LENGTH)
        before = ("..." if context_start else "") + escape_text(new[context_start:new_start])
        yield Hunk(
            old_excerpt=before + _format_change(old, old_start, old_index),
            new_excerpt=before + _format_change(new, new_start, new_index),
            column=len(before),
            value_type=value[0] if value else None,
            value_context=new[context_start : value[1]] if value else None,
        )


def _measure_change(old: str, new: str) -> tuple[int, int] | None:
    """Return the lengths of the differing starts of `old` and `new`, or None if no equal text follows."""
    old_tokens, new_tokens = (_TOKEN_PATTERN.findall(text[:_SEARCH_LENGTH]) for text in (old, new))
    matcher = SequenceMatcher(None, old_tokens, new_tokens, autojunk=False)
    candidates = []
    # In repetitive text the longest match can be far away, so the equal ends are a candidate too.
    if suffix_length := _count_common_characters(old[::-1], new[::-1]):
        candidates.append((len(old) - suffix_length, len(new) - suffix_length))
    for old_index, new_index, count in matcher.get_matching_blocks():
        if len("".join(old_tokens[old_index : old_index + count])) >= _MIN_MATCH_LENGTH:
            if old_index or new_index:
                candidates.append(
                    (len("".join(old_tokens[:old_index])), len("".join(new_tokens[:new_index])))
                )
    return min(candidates, key=sum, default=None)


def _format_change(text: str, start: int, end: int) -> str:
    """Return the changed text and the context after it."""
    after = text[end : end + _CONTEXT_LENGTH] + ("..." if end + _CONTEXT_LENGTH < len(text) else "")
    return escape_text(_shorten_text(text[start:end]) + after)


def _shorten_text(text: str) -> str:
    if len(text) <= _MAX_CHANGE_LENGTH:
        return text
    return f"{text[: _MAX_CHANGE_LENGTH - _CONTEXT_LENGTH]} ... {text[-_CONTEXT_LENGTH:]}"

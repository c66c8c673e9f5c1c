"""Infers, for each call of a run, the previous call of its conversation."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile

from provider_drift._prompts.fields import PromptField
from provider_drift._prompts.segments import TOOLS_INDEX
from provider_drift._prompts.tools import get_tool_name
from provider_drift._records import Api, CallSite
from provider_drift.testing._replies import STUB_ID_PATTERN

_MIN_AGENT_SIMILARITY = 0.5
_MIN_COPIED_LENGTH = 6
_WORD_PATTERN = re.compile(r"[^\W\d_]+")


@dataclass(kw_only=True, eq=False)
class RecordedCall:
    api: Api
    number: int
    """Starts at 1 in each run."""
    call_site: CallSite | None
    fields: list[PromptField]
    stub_id: str
    response_id: str
    previous_response_id: str | None
    conversation_id: str | None
    previous: RecordedCall | None = None

    @cached_property
    def header(self) -> list[PromptField]:
        """The tools, the instructions and the leading system messages."""
        return list(takewhile(lambda field: field.role == "system", self.fields))

    @cached_property
    def messages(self) -> list[PromptField]:
        return self.fields[len(self.header) :]

    @cached_property
    def header_contents(self) -> list[tuple[str, str]]:
        return [field.content for field in self.header]

    @cached_property
    def message_contents(self) -> list[tuple[str, str]]:
        return [field.content for field in self.messages]

    @cached_property
    def system_words(self) -> frozenset[str]:
        texts = [field.text for field in self.header if field.message_index != TOOLS_INDEX]
        distinct_tokens = {token for text in texts for token in text.split()}  # shortens the pattern's input
        return frozenset(_WORD_PATTERN.findall(" ".join(distinct_tokens)))

    @cached_property
    def tool_names(self) -> frozenset[str]:
        tool_lists = [json.loads(field.text) for field in self.header if field.message_index == TOOLS_INDEX]
        return frozenset(get_tool_name(tool) for tools in tool_lists for tool in tools)

    @property
    def is_chained(self) -> bool:
        """Whether the server holds the earlier messages."""
        return bool(self.previous_response_id or self.conversation_id)

    def measure_similarity(self, other: RecordedCall) -> float:
        """Return the share of the shorter system text's words that the other has, or 1 if either is empty."""
        word_count = min(len(self.system_words), len(other.system_words))
        return len(self.system_words & other.system_words) / word_count if word_count else 1.0

    def is_same_agent(self, other: RecordedCall) -> bool:
        """Distinguish an edited prompt from a handoff, in which another agent receives the history."""
        if self.api != other.api:
            return False
        if self.header_contents == other.header_contents or self.system_words == other.system_words:
            return True
        return self.tool_names == other.tool_names and self.measure_similarity(other) >= _MIN_AGENT_SIMILARITY


def link_conversations(calls: Sequence[RecordedCall]) -> None:
    """Set `previous` on each of `calls` that continues a conversation."""
    for index, call in enumerate(calls):
        earlier_calls = calls[:index][::-1]
        candidates: Iterable[RecordedCall]
        if call.previous_response_id:
            candidates = [each for each in earlier_calls if each.response_id == call.previous_response_id]
        elif call.conversation_id:
            candidates = [each for each in earlier_calls if each.conversation_id == call.conversation_id]
        else:
            candidates = _rank_previous_calls(call, [each for each in earlier_calls if not each.is_chained])
        call.previous = next(filter(call.is_same_agent, candidates), None)


def _is_edited_copy(old: PromptField, new: PromptField) -> bool:
    shorter, longer = sorted((old.text, new.text), key=len)
    return old.attributes == new.attributes and len(shorter) >= _MIN_COPIED_LENGTH and shorter in longer


def _rank_previous_calls(call: RecordedCall, candidates: list[RecordedCall]) -> Iterator[RecordedCall]:
    """Yield the candidates whose response or newest message is in the history of `call`, the last first."""
    messages, contents = call.messages, call.message_contents
    indexes_by_content = {content: index for index, content in enumerate(contents[:-1])}
    indexes_by_stub_id: dict[str, int] = {}
    for index, message in enumerate(messages):
        if message.role == "assistant":
            for stub_id in STUB_ID_PATTERN.findall(message.text + message.attributes):
                indexes_by_stub_id.setdefault(stub_id, index)

    def find_response_index(other: RecordedCall) -> int | None:
        if other.stub_id in indexes_by_stub_id:
            return indexes_by_stub_id[other.stub_id]
        if not (count := len(other.messages)):
            return None
        # The app does not send the stub back, or the caller supplied its text.
        index = indexes_by_content.get(other.message_contents[-1])
        if index is None and count < len(messages) and other.message_contents[:-1] == contents[: count - 1]:
            # Only its newest message differs. Calls that share nothing but few-shot examples do so too.
            if other.previous or _is_edited_copy(other.messages[-1], messages[count - 1]):
                index = count - 1
        if index is None:
            return None
        next_message = messages[index + 1]
        if next_message.role != "assistant":
            return index + 1 if other.header_contents == call.header_contents else None
        is_other_response = STUB_ID_PATTERN.search(next_message.text + next_message.attributes)
        return None if is_other_response else index + 1

    def rank_candidate(other: RecordedCall) -> tuple[bool, bool, bool]:
        is_extended = other.message_contents == contents[: len(other.messages)]
        has_same_header = other.header_contents == call.header_contents
        return other.stub_id in indexes_by_stub_id, is_extended, has_same_header

    indexes = {other: found for other in candidates if (found := find_response_index(other)) is not None}
    for _, group in groupby(sorted(indexes, key=indexes.__getitem__, reverse=True), indexes.__getitem__):
        yield from sorted(group, key=rank_candidate, reverse=True)

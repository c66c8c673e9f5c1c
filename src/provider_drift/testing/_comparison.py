"""Compares the prompts of the two runs and of each conversation, and formats the differences."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from provider_drift._analysis.advice import format_fix
from provider_drift._prompts.diff import FieldChange, describe_change, find_field_change
from provider_drift._prompts.fields import PromptField
from provider_drift._records import CacheMiss, CallSite, RequestInfo, ResponseInfo, ServerInfo
from provider_drift.testing._conversations import RecordedCall, link_conversations
from provider_drift.testing._replies import STUB_ID_PATTERN

_MAX_LISTED_PROBLEM_COUNT = 5
_HEADING_LENGTH = 8
_UNKNOWN_SERVER = ServerInfo(url="", host="", port=0)
_DIGITS_PATTERN = re.compile(r"\d+")

type _Contents = tuple[tuple[str, str], ...]


class Problem(Struct, frozen=True, kw_only=True):
    change: FieldChange
    call: RecordedCall
    comparison: str
    """Names the two calls that differ."""


def find_problems(first_run: Sequence[RecordedCall], second_run: Sequence[RecordedCall]) -> list[Problem]:
    """Return one problem for each call site and system field, and for each call site's history."""
    problems = list(_compare_runs(first_run, second_run))
    for calls, other_calls in ((first_run, second_run), (second_run, first_run)):
        link_conversations(calls)
        other_fields = {field for call in other_calls for field in call.messages}
        other_contents = set(map(_normalize_field, other_fields))
        problems += filter(None, (_compare_turns(call, other_contents) for call in calls))
    distinct: dict[tuple[CallSite | None, str | None], Problem] = {}
    for problem in problems:
        field = problem.change.field
        path = field.path if field.role == "system" else None
        distinct.setdefault((problem.call.call_site, path), problem)
    return list(distinct.values())


def _normalize_field(field: PromptField) -> tuple[str, str]:
    """Remove the stubs' numbers, which depend on the order of concurrent calls."""
    return STUB_ID_PATTERN.sub("stub", field.text), STUB_ID_PATTERN.sub("stub", field.attributes)


def _compare_runs(first_run: Sequence[RecordedCall], second_run: Sequence[RecordedCall]) -> Iterator[Problem]:
    """Compare sets of system fields, since threads and tasks change the order of the calls."""
    first, second = map(_group_system_fields, (first_run, second_run))
    only_first = [first[key] for key in first if key not in second]
    only_second = [second[key] for key in second if key not in first]
    pairs = [(_find_counterpart(each, only_first or list(first.values())), each) for each in only_second] or [
        (each, _find_counterpart(each, list(second.values()))) for each in only_first
    ]
    # A call that only one run makes, such as one whose result the app caches, is no change.
    is_replaced = bool(only_first and only_second) or len(first_run) == len(second_run)
    for (old_call, old), (new_call, new) in pairs:
        if (is_replaced or old_call.is_same_agent(new_call)) and (change := _find_any_change(old, new)):
            comparison = f"between the two runs (call {new_call.number})"
            yield Problem(change=change, call=new_call, comparison=comparison)


type _SystemFields = tuple[RecordedCall, list[PromptField]]


def _group_system_fields(calls: Sequence[RecordedCall]) -> dict[_Contents, _SystemFields]:
    """Return the first call for each distinct list of tools, instructions and system messages."""
    newest_contents = {call.message_contents[-1] for call in calls if call.messages}
    groups: dict[_Contents, _SystemFields] = {}
    for call in calls:
        later = [
            each for each in call.messages if each.role == "system" and each.content not in newest_contents
        ]
        fields = call.header + later
        groups.setdefault(tuple(map(_normalize_field, fields)), (call, fields))
    return groups


def _find_counterpart(group: _SystemFields, candidates: list[_SystemFields]) -> _SystemFields:
    """Prefer the same call site, then the same tools, then similar words, then the nearest call number."""
    call = group[0]
    candidates = [each for each in candidates if each[0].call_site == call.call_site] or candidates
    candidates = [each for each in candidates if each[0].tool_names == call.tool_names] or candidates
    candidates = sorted(candidates, key=lambda each: abs(call.number - each[0].number))

    def measure_similarity(candidate: _SystemFields) -> float:
        return round(call.measure_similarity(candidate[0]), 1)

    # Comparing words is slow, so stop at the first candidate with the maximum similarity.
    equal_candidates = (each for each in candidates if measure_similarity(each) == 1)
    return next(equal_candidates, None) or max(candidates, key=measure_similarity)


def _find_any_change(old: Sequence[PromptField], new: Sequence[PromptField]) -> FieldChange | None:
    """Like `find_field_change`, but an appended field is a change too."""
    appended = FieldChange(old=None, new=new[len(old)]) if len(new) > len(old) else None
    return find_field_change(old, new) or appended


def _compare_turns(call: RecordedCall, other_run_contents: set[tuple[str, str]]) -> Problem | None:
    if not (previous := call.previous):
        return None
    if call.is_chained:
        old, new = ([field for field in each.header if field.message_index < 0] for each in (previous, call))
        change = _find_any_change(old, new)
    else:
        is_exempt = _is_newest_message_exempt(previous, call, other_run_contents)
        change = find_field_change(previous.fields[:-1] if is_exempt else previous.fields, call.fields)
    comparison = f"between calls {previous.number} and {call.number} of a conversation"
    return Problem(change=change, call=call, comparison=comparison) if change else None


def _is_newest_message_exempt(
    previous: RecordedCall, call: RecordedCall, other_run_contents: set[tuple[str, str]]
) -> bool:
    """Return whether `call` only removes from the newest message of `previous` what each newest one gets."""
    index = len(previous.fields) - 1
    if not previous.messages or index >= len(call.fields):
        return False
    old, new, newest = previous.fields[index], call.fields[index], call.fields[-1]
    # The whole message is temporary, such as a reminder or a clock after the question.
    if new.role == "assistant" and old.role != "assistant" and old.attributes == newest.attributes:
        return len(previous.messages) > 1 and previous.messages[-2].role != "assistant"
    if old.attributes != new.attributes or old.attributes != newest.attributes:
        return False
    if _normalize_field(old) not in other_run_contents and _normalize_field(new) in other_run_contents:
        return True  # the history omits a clock or a random value
    if not new.text or new.text not in old.text:
        return False
    partition = old.text.partition if old.text.startswith(new.text) else old.text.rpartition
    before, _, after = (_DIGITS_PATTERN.sub("0", text) for text in partition(new.text))
    newest_text = _DIGITS_PATTERN.sub("0", newest.text)
    # A section such as retrieved context has a constant heading and a variable body.
    has_same_section = after.startswith("\n") and after[:_HEADING_LENGTH] in newest_text
    return newest_text.startswith(before[:_HEADING_LENGTH]) and (
        has_same_section or newest_text.endswith(after)
    )


def format_problems(problems: Sequence[Problem]) -> str:
    sections = ["\n".join(_format_problem(problem)) for problem in problems[:_MAX_LISTED_PROBLEM_COUNT]]
    if len(problems) > len(sections):
        sections.append(f"Not listed: {len(problems) - len(sections)} more.")
    return "The prompt prefix is not stable: " + "\n\n".join(sections)


def _format_problem(problem: Problem) -> Iterator[str]:
    diff, site = describe_change(problem.change), problem.call.call_site
    position = f" at character {diff.offset:,}" if diff.offset else ""
    yield f"{diff.field_path} differs {problem.comparison}{position}: {diff.description}"
    yield from (f"  {line}" for line in diff.format_hunks())
    yield f"  Call site: {f'{site.file_path}:{site.line_number}' if site else 'unknown'}"
    miss = CacheMiss(cause="prefix_changed", changed_at=diff.field_path, change_kind=diff.kind)
    request = RequestInfo(api=problem.call.api, operation="chat", server=_UNKNOWN_SERVER, model=None)
    yield f"  Fix: {format_fix(miss, request, ResponseInfo())}"

"""Retains recent prompts in memory, and compares them when a call reads `prefix_changed`."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from provider_drift._analysis.advice import format_fix
from provider_drift._analysis.in_flight import InFlightRequest
from provider_drift._errors import suppress_errors
from provider_drift._prompts.diff import FieldChange, describe_change, find_field_change
from provider_drift._prompts.fields import render_fields
from provider_drift._prompts.fingerprint import HASH_SIZE_BYTES, MIN_BLOCK_BYTES, PromptFingerprint
from provider_drift._prompts.segments import ParsedPrompt
from provider_drift._records import CacheMiss, CallRecord
from provider_drift._sanitize import escape_text
from provider_drift.cli.explain.report import Change, ChangeReport

MAX_RETAINED_BYTES = 64 * 2**20
_PROMPT_OVERHEAD_BYTES, _SEGMENT_OVERHEAD_BYTES = 600, 150

type _PromptKey = bytes | tuple[int, int]
"""A prompt's last block hash, or the hashes of its tools and instructions."""


class ChangeRecorder:
    def __init__(self, max_bytes: int = MAX_RETAINED_BYTES) -> None:
        self.report = ChangeReport()
        self.size_bytes, self._max_bytes = 0, max_bytes
        self._prompts: OrderedDict[_PromptKey, ParsedPrompt] = OrderedDict()
        self._latest_keys: dict[tuple[object, ...], _PromptKey] = {}
        """The latest changed prompt, by call site, model and field."""
        self._lock = threading.RLock()

    def observe_prompt(self, prompt: ParsedPrompt, request: InFlightRequest) -> Callable[[CallRecord], None]:
        prompt = ParsedPrompt(fields=prompt.fields, segments=prompt.segments)  # without the app's objects
        self._retain_prompt(_get_prompt_key(request.fingerprint), prompt)
        # A call with `previous_response_id` is compared by its tools and instructions alone.
        if prompt.fields.messages == "input":
            headers = [segment for segment in prompt.segments[:2] if segment.message_index < 0]
            self._retain_prompt(request.fingerprint.header_hashes, replace(prompt, segments=headers))
        return partial(self._record_call, prompt, request)

    def _retain_prompt(self, key: _PromptKey, prompt: ParsedPrompt) -> None:
        if (size_bytes := _estimate_size_bytes(prompt)) > self._max_bytes:
            return
        with self._lock:
            if self._prompts.setdefault(key, prompt) is prompt:
                self.size_bytes += size_bytes
            self._prompts.move_to_end(key)
            while self.size_bytes > self._max_bytes:
                self.size_bytes -= _estimate_size_bytes(self._prompts.popitem(last=False)[1])

    def _find_earlier_prompt(self, request: InFlightRequest) -> ParsedPrompt | None:
        lookup = request.lookup
        if request.is_chained and lookup.previous_turn:
            return self._prompts.get(lookup.previous_turn.header_hashes)
        return (
            self._prompts.get(_get_prompt_key(lookup.change.earlier.fingerprint)) if lookup.change else None
        )

    def _find_field_change(
        self, prompt: ParsedPrompt, request: InFlightRequest, origin: tuple[object, ...], path: str | None
    ) -> FieldChange | None:
        """Compare `prompt` with the one that the history matched, or else the latest from `origin`."""
        latest = self._prompts.get(self._latest_keys.get((*origin, path), b""))
        self._latest_keys[(*origin, path)] = _get_prompt_key(request.fingerprint)
        if earlier := self._find_earlier_prompt(request):
            return find_field_change(render_fields(earlier), render_fields(prompt))
        # The shared history matched a prompt of another process or run. Only system text is comparable.
        change = find_field_change(render_fields(latest), render_fields(prompt)) if latest else None
        return change if change and (change.field.role, change.field.path) == ("system", path) else None

    @suppress_errors
    def _record_call(self, prompt: ParsedPrompt, request: InFlightRequest, call: CallRecord) -> None:
        miss = call.analysis.miss
        if not miss or miss.cause != "prefix_changed":
            return
        site, waste_usd = call.call_site, call.analysis.waste_usd
        field_change = self._find_field_change(prompt, request, (site, call.request.model), miss.changed_at)
        diff = describe_change(field_change, finds_ends=False) if field_change else None
        if diff:
            miss = replace(
                miss, changed_at=diff.field_path, changed_offset=diff.offset, change_kind=diff.kind
            )
        change = Change(
            call_site=f"{site.file_path}:{site.line_number}" if site else "unknown",
            field_path=miss.changed_at or "the prompt",
            kind=miss.change_kind,
            diff=diff,
            excerpt=None if diff else _format_excerpt(prompt, miss),
            fix=format_fix(miss, call.request, call.response),
            missed_tokens=miss.missed_tokens or 0,
            priced_tokens=0 if waste_usd is None else miss.missed_tokens or 0,
            waste_usd=waste_usd or 0.0,
        )
        with self._lock:
            listed = self.report.add_change(change)
            if field_change and listed and listed.diff is diff:  # only the first call's text is shown
                listed.diff = describe_change(field_change)


def _get_prompt_key(fingerprint: PromptFingerprint) -> bytes:
    return fingerprint.block_hashes[-HASH_SIZE_BYTES:]


def _estimate_size_bytes(prompt: ParsedPrompt) -> int:
    return _PROMPT_OVERHEAD_BYTES + sum(len(each.data) + _SEGMENT_OVERHEAD_BYTES for each in prompt.segments)


def _format_excerpt(prompt: ParsedPrompt, miss: CacheMiss) -> str | None:
    """Return the start of the first block that differs, or None if its position is unknown."""
    field = next((each for each in render_fields(prompt) if each.path == miss.changed_at), None)
    if field is None or miss.changed_offset is None:
        return None
    return escape_text(field.text[miss.changed_offset :][:MIN_BLOCK_BYTES]) or None

"""Reads server-sent events in constant memory, without parsing most of them.

Every event is parsed until the first token. After it, the bytes are searched for the events that can
change the result, and the last few matches of each pattern are parsed at the end.
"""

import re
from collections.abc import Iterator
from typing import Protocol

import msgspec
from msgspec import Struct

from provider_drift._records import ResponseInfo, Route

MAX_EVENT_BYTES = 64 * 2**20
# Integers, since `in` with a bytes operand first builds and discards an exception.
_CR, _LF = b"\r\n"
_DATA_LINE_PATTERN = re.compile(rb"^data: ?(.*)", re.MULTILINE)
_ERROR_LINE_PATTERN = re.compile(rb"^error: ?(.*)", re.MULTILINE)
_TRAILER_BYTES = 1024
"""This much of the end of a batch is searched for a token."""


class EventPattern(Struct, frozen=True, kw_only=True, gc=False):
    key: bytes
    regex: re.Pattern[bytes]
    """Starts with `key`."""
    is_trailing: bool
    """The event ends the generation: of the events that follow it, only the next can contain a token."""


class Accumulator(Protocol):
    """The part of reading a response that depends on the API format."""

    has_final_event: bool

    def get_event_patterns(self) -> tuple[EventPattern, ...]:
        """Return patterns for the events after the first token that can change the result."""

    def add_event(self, data: bytes) -> bool | None:
        """Add an event's data. Return whether it contains a token, or None if it is not a JSON object."""

    def get_token_regex(self) -> re.Pattern[bytes]:
        """Return an expression that matches within the usual events that contain a token."""

    def add_body(self, body: bytes) -> bool:
        """Add a JSON body, and return whether it is complete."""

    def get_route(self) -> Route: ...

    def build_response_info(self, is_at_end: bool) -> ResponseInfo:
        """Build the result. `is_at_end`: a complete body was parsed, or a stream's last byte was read."""


def compile_event_pattern(key: bytes, suffix_pattern: bytes = b"", is_trailing: bool = False) -> EventPattern:
    return EventPattern(key=key, regex=re.compile(re.escape(key) + suffix_pattern), is_trailing=is_trailing)


# llama.cpp reports a failure in the nonstandard field `error`.
_ERROR_FIELD_PATTERN = compile_event_pattern(b"\nerror:", is_trailing=True)


def extract_event_data(event: bytes) -> bytes:
    if event.startswith(b"data: ") and _LF not in event:
        return event[6:]
    if error := _ERROR_LINE_PATTERN.search(event):
        try:
            return b'{"error": %b}' % msgspec.json.decode(error[1], type=msgspec.Raw)
        except ValueError, msgspec.DecodeError:
            return b'{"error": "not JSON"}'
    return b"\n".join(_DATA_LINE_PATTERN.findall(event))


def _find_matches_reversed(pattern: EventPattern, events: bytes, start: int, end: int) -> Iterator[int]:
    """Yield the match offsets between `start` and the last occurrence of the key, which is at `end`.

    `rfind` is several times faster than the regular expression, unless most events have the key.
    """
    mismatch_count = 0
    while end >= 0:
        if pattern.regex.match(events, end):
            yield end
        elif (mismatch_count := mismatch_count + 1) == 2:
            for match in reversed(list(pattern.regex.finditer(events, start, end))):
                yield match.start()
            return
        end = events.rfind(pattern.key, start, end)


def _find_event_start(events: bytes, offset: int) -> int:
    separator = events.rfind(b"\n\n", 0, offset)
    return separator + 2 if separator >= 0 else 0


def _find_event_end(events: bytes, offset: int) -> int:
    # A search for one byte is many times faster than a search for two.
    while events[(offset := events.index(_LF, offset) + 1)] != _LF:
        pass
    return offset - 1


class EventReader(Struct, kw_only=True, eq=False, gc=False):
    accumulator: Accumulator
    max_choice_count: int = 1
    first_chunk_time: float | None = None
    first_token_time: float | None = None
    _searched_bytes: int = 0
    _ends_with_cr: bool = False
    _is_oversized: bool = False
    _partial_event: bytearray = bytearray()
    _matched_events: dict[bytes, list[tuple[int, bytes]]] = {}

    def add_chunk(self, chunk: bytes, now: float) -> bool:
        """Return whether `chunk` completes the first token. Later chunks may be passed in batches."""
        events = self._take_complete_events(chunk)
        if self.first_token_time is not None:
            self._search_events(events)
            return False
        start = 0
        while start < len(events) - 1:
            end = _find_event_end(events, start)
            has_token, start = self._parse_event(events[start:end]), end + 2
            if has_token is not None and self.first_chunk_time is None:
                self.first_chunk_time = now
            if has_token:
                self.first_token_time = now
                if start < len(events):
                    self._search_events(events[start:])
                return True
        return False

    def build_response_info(self, is_at_end: bool) -> ResponseInfo:
        """Build the result so far. More chunks may follow."""
        if self._partial_event:
            remainder = bytes(self._partial_event)
            # A server may respond to a streaming request with plain JSON.
            is_body = self.first_chunk_time is None and self.accumulator.add_event(remainder) is not None
            if is_at_end and not is_body and not self._is_oversized:
                self._matched_events[b""] = [(self._searched_bytes, remainder)]
        events = {offset: event for matches in self._matched_events.values() for offset, event in matches}
        for offset in sorted(events):
            self._parse_event(events[offset])
        self._matched_events.clear()
        return self.accumulator.build_response_info(is_at_end)

    def _parse_event(self, event: bytes) -> bool | None:
        return self.accumulator.add_event(data) if (data := extract_event_data(event)) else None

    def _take_complete_events(self, chunk: bytes) -> bytes:
        """Return the events that `chunk` completes, with LF line endings."""
        if not chunk:
            return chunk
        if self._ends_with_cr or _CR in chunk:
            start = self._ends_with_cr and chunk.startswith(b"\n")
            self._ends_with_cr = chunk.endswith(b"\r")
            chunk = chunk[start:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        buffer = self._partial_event
        if not buffer and chunk.endswith(b"\n\n"):
            return chunk
        search_start = max(len(buffer) - 1, 0)
        buffer += chunk
        if (end := buffer.rfind(b"\n\n", search_start)) < 0:
            if len(buffer) > MAX_EVENT_BYTES:
                self._is_oversized = True
                del buffer[:-1]
            return b""
        skipped_bytes = buffer.find(b"\n\n") + 2 if self._is_oversized else 0
        self._is_oversized = False
        return buffer.take_bytes(end + 2)[skipped_bytes:]

    def _find_trailer_start(self, events: bytes) -> int:
        """Return the offset from which `events` can contain a trailing event."""
        if self.max_choice_count > 1 or len(events) <= _TRAILER_BYTES:
            return 0
        token = self.accumulator.get_token_regex().search(events, len(events) - _TRAILER_BYTES)
        if not token:
            return 0
        previous_end = max(0, _find_event_start(events, token.start()) - 2)
        return max(0, _find_event_start(events, previous_end) - 1)

    def _search_events(self, events: bytes) -> None:
        if events.startswith(b"error:"):
            events = b"\n" + events
        limit, trailer_start = self.max_choice_count + 2, self._find_trailer_start(events)
        for pattern in (*self.accumulator.get_event_patterns(), _ERROR_FIELD_PATTERN):
            search_start = trailer_start if pattern.is_trailing else 0
            if (last_offset := events.rfind(pattern.key, search_start)) < 0:
                continue
            matches: list[tuple[int, bytes]] = []
            start = len(events)
            for offset in _find_matches_reversed(pattern, events, search_start, last_offset):
                if offset < start:
                    offset += 1  # a key may start with the LF before its line
                    start = _find_event_start(events, offset)
                    event = events[start : _find_event_end(events, offset)]
                    matches.append((self._searched_bytes + start, event))
                    if len(matches) == limit:
                        break
            if matches:
                matches += self._matched_events.get(pattern.key, [])
                self._matched_events[pattern.key] = matches[:limit]
        self._searched_bytes += len(events)

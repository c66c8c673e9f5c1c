"""Removes the usage event from a stream whose app did not request it."""

import re

from provider_drift._errors import suppress_errors
from provider_drift._formats.openai.payloads import decoder, has_token
from provider_drift._formats.sse import MAX_EVENT_BYTES, extract_event_data

_EVENT_END_PATTERN = re.compile(rb"\n\n|\r\n\r\n|\r\r")
_USAGE_PATTERN = re.compile(rb'usage"\s*:\s*\{')


def _has_only_usage(event: bytes) -> bool:
    if not _USAGE_PATTERN.search(event):
        return False
    payload = decoder.decode_json(extract_event_data(event.replace(b"\r", b"\n")))
    if payload is None or any(choice.finish_reason for choice in payload.choices or ()):
        return False
    return bool(payload.usage) and not (payload.error or has_token(payload))


class UsageFilter:
    """Buffers only an incomplete event, which the client cannot parse yet."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    @suppress_errors
    def filter_chunk(self, chunk: bytes) -> bytes:
        buffer = self._buffer
        if not buffer and chunk.endswith(b"\n\n") and not _USAGE_PATTERN.search(chunk):
            return chunk
        search_start = max(len(buffer) - 3, 0)
        buffer += chunk
        events, start = [], 0
        for end in [match.end() for match in _EVENT_END_PATTERN.finditer(buffer, search_start)]:
            if not _has_only_usage(event := bytes(buffer[start:end])):
                events.append(event)
            start = end
        del buffer[:start]
        if len(buffer) > MAX_EVENT_BYTES:
            events.append(self.flush_buffer())
        return b"".join(events)

    def flush_buffer(self) -> bytes:
        return self._buffer.take_bytes()

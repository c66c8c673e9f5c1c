"""Buffers the chunks of a response that the app reads incrementally."""

import time
from collections.abc import Callable

from provider_drift._errors import suppress_errors
from provider_drift._formats.sse import Accumulator, EventReader
from provider_drift._records import ResponseInfo, Route

MAX_BODY_BYTES = 256 * 2**20
_BATCH_BYTES = 16 * 2**10


def parse_body(accumulator: Accumulator, body: bytes) -> ResponseInfo:
    return accumulator.build_response_info(len(body) <= MAX_BODY_BYTES and accumulator.add_body(body))


class BodyReader:
    """Collects a JSON body, with the interface of `EventReader`."""

    first_chunk_time = first_token_time = None

    def __init__(self, accumulator: Accumulator) -> None:
        self.accumulator, self._body, self._size_bytes = accumulator, bytearray(), 0

    def add_chunk(self, chunk: bytes, now: float) -> bool:
        self._size_bytes += len(chunk)
        self._body += chunk
        if self._size_bytes > MAX_BODY_BYTES:
            self._body.clear()
        return False

    def build_response_info(self, is_at_end: bool) -> ResponseInfo:
        return parse_body(self.accumulator, bytes(self._body))


class ResponseBuffer:
    """Passes chunks to `reader`: one by one until the first token, then in batches of `_BATCH_BYTES`."""

    def __init__(
        self,
        reader: EventReader | BodyReader,
        on_first_token: Callable[[Route], object],
        convert_framing: Callable[[bytes], bytes] | None = None,
    ) -> None:
        self.reader: EventReader | BodyReader | None = reader
        """None after an internal error, and after the call is recorded."""
        self.is_at_end = False
        self.last_chunk_time = time.perf_counter()
        """From `time.perf_counter`, as are the reader's times."""
        self._on_first_token, self._convert_framing = on_first_token, convert_framing
        self._pending_chunks = bytearray()
        self._batch_bytes = 0

    def add_chunk(self, chunk: bytes) -> bytes:
        """Return `chunk`, so that this method can be mapped over a stream."""
        self.last_chunk_time = time.perf_counter()
        self._pending_chunks += chunk
        if len(self._pending_chunks) > self._batch_bytes:
            self._parse_buffered_chunks()
        return chunk

    def add_unread_chunk(self, chunk: bytes) -> None:
        """Add a chunk that the app did not read, and whose arrival time is therefore unknown."""
        self._pending_chunks += chunk

    def _parse_buffered_chunks(self) -> None:
        data = self._pending_chunks.take_bytes()
        if (reader := self.reader) and not self._add_to_reader(reader, data):
            self.reader = None

    @suppress_errors
    def _add_to_reader(self, reader: EventReader | BodyReader, data: bytes) -> bool:
        if self._convert_framing:
            data = self._convert_framing(data)
        if reader.add_chunk(data, self.last_chunk_time):
            self._batch_bytes = _BATCH_BYTES
            self._on_first_token(reader.accumulator.get_route())
        return True

    @suppress_errors
    def build_response_info(self) -> ResponseInfo | None:
        self._parse_buffered_chunks()
        return self.reader.build_response_info(self.is_at_end) if self.reader else None

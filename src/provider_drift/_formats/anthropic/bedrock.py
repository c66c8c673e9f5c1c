"""Converts Bedrock's `application/vnd.amazon.eventstream` frames to server-sent events.

A frame has its length, the length of its headers and a checksum (4 bytes each), the headers, a JSON
payload, and another checksum. The client verifies the checksums.
"""

import re
import struct

from msgspec import Struct, field

from provider_drift._formats.decoding import LenientDecoder

MAX_FRAME_BYTES = 32 * 2**20
_PRELUDE, _CHECKSUM_BYTES = struct.Struct(">II4x"), 4
# A string header has its name, the type 7 and a length of 2 bytes before its value.
_EXCEPTION_PATTERN = re.compile(rb":(?:exception-type|error-code)\x07\x00(.)", re.DOTALL)
_WORD_START_PATTERN = re.compile(rb"(?<=[a-z])(?=[A-Z])")


class _Chunk(Struct, gc=False):
    event: bytes = field(default=b"", name="bytes")


_decoder = LenientDecoder(_Chunk)


class FrameConverter:
    """Passes a stream of server-sent events through: only a frame starts with a byte below 2."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._is_framed: bool | None = None

    def convert_chunk(self, chunk: bytes) -> bytes:
        if self._is_framed is None and chunk:
            self._is_framed = chunk[0] < 2
        if not self._is_framed:
            return chunk
        events: list[bytes] = []
        buffer, start = self._buffer, 0
        buffer += chunk
        while len(buffer) - start >= _PRELUDE.size:
            frame_bytes, header_bytes = _PRELUDE.unpack_from(buffer, start)
            if not _PRELUDE.size + header_bytes + _CHECKSUM_BYTES <= frame_bytes <= MAX_FRAME_BYTES:
                del buffer[:start], buffer[_PRELUDE.size :]  # no later frame can be located
                return b"".join(events)
            if len(buffer) - start < frame_bytes:
                break
            payload_start, end = start + _PRELUDE.size + header_bytes, start + frame_bytes
            headers, payload = buffer[start:payload_start], buffer[payload_start : end - _CHECKSUM_BYTES]
            events.append(b"data: %b\n\n" % _extract_event(bytes(headers), bytes(payload)))
            start = end
        del buffer[:start]
        return b"".join(events)


def _extract_event(headers: bytes, payload: bytes) -> bytes:
    if match := _EXCEPTION_PATTERN.search(headers):
        name = _WORD_START_PATTERN.sub(b"_", headers[match.end() : match.end() + match[1][0]]).lower()
        return b'{"type":"error","error":{"type":"%b"}}' % re.sub(rb"\W", b"", name)
    chunk = _decoder.decode_json(payload)
    return chunk.event.replace(b"\n", b" ").replace(b"\r", b" ") if chunk else b""

"""Reads the bytes that have already arrived on a stream that the app is closing."""

import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from itertools import islice
from typing import Any
lazy import asyncio

from provider_drift._errors import suppress_errors
from provider_drift._formats.buffer import ResponseBuffer

MAX_CHUNK_COUNT = 64
_MAX_READ_COUNT = 8
_HTTP_PACKAGES = ("httpcore", "httpx")
_SOCKET_READ_TIMEOUT_SECONDS = 0.002
"""An event loop needs an iteration to read even a readable socket."""


def _get_own_connection(extensions: Mapping[str, Any]) -> Any:
    """Return httpcore's network stream, unless other responses share it, as they do in HTTP/2."""
    return extensions.get("network_stream") if extensions.get("http_version") == b"HTTP/1.1" else None


@suppress_errors
def _ignore_read_error(error: Exception) -> None:
    """Ignore an error of the HTTP library, since the app has its answer. Treat any other as internal."""
    if not type(error).__module__.startswith(_HTTP_PACKAGES):
        raise error


class _NoMoreBytes(BaseException):
    """Ends the iteration of a response. It is no `Exception`, so no instrumented transport reports it."""


@suppress_errors
def read_received_chunks(
    chunks: Iterator[bytes], extensions: Mapping[str, Any], buffer: ResponseBuffer
) -> None:
    """Add what `chunks` yields without blocking. Only httpcore's transport can be read in that way."""
    if (connection := _get_own_connection(extensions)) is None or getattr(chunks, "gi_running", False):
        return
    read = connection.read

    def read_without_blocking(max_bytes: int, timeout: float | None = None) -> Any:
        try:
            if data := read(max_bytes, timeout=0):
                return data
        except Exception as error:
            _ignore_read_error(error)
        raise _NoMoreBytes

    connection.read = read_without_blocking
    try:
        with contextlib.suppress(_NoMoreBytes):
            for chunk in islice(chunks, MAX_CHUNK_COUNT):
                buffer.add_unread_chunk(chunk)
    finally:
        del connection.read


async def read_received_chunks_async(
    chunks: AsyncIterator[bytes],
    extensions: Mapping[str, Any],
    buffer: ResponseBuffer,
    close_stream: Callable[[], Awaitable[object]],
) -> None:
    """Do as `read_received_chunks` does, with one more step: `close_stream` precedes the iteration.

    `chunks` then never suspends. If it did, an event loop that shuts down would log an error for it.
    """
    if (connection := _get_own_connection(extensions)) is None or getattr(chunks, "ag_running", False):
        return
    if _may_be_shutting_down():
        return
    received = await _read_socket(connection)
    await close_stream()

    async def read_received(max_bytes: int, timeout: float | None = None) -> bytes:
        if not received:
            raise _NoMoreBytes
        return received.take_bytes()

    connection.read = read_received  # an unfinished response's connection is closed, never reused
    try:
        for _ in range(MAX_CHUNK_COUNT):
            buffer.add_unread_chunk(await anext(chunks))
    except StopAsyncIteration, _NoMoreBytes:
        pass
    except Exception as error:
        _ignore_read_error(error)
    finally:
        del connection.read


def _may_be_shutting_down() -> bool:
    """Return whether the event loop may be closing all generators. Only asyncio's own loop records that."""
    is_finalizing = isinstance(sys.exception(), GeneratorExit)
    return is_finalizing and getattr(asyncio._get_running_loop(), "_asyncgens_shutdown_called", True)


async def _read_socket(connection: Any) -> bytearray:
    received = bytearray()
    try:
        for _ in range(_MAX_READ_COUNT):
            # The TLS layer may hold records although the socket is not readable.
            timeout = _SOCKET_READ_TIMEOUT_SECONDS if connection.get_extra_info("is_readable") else 0
            if not (data := await connection.read(2**16, timeout=timeout)):
                break
            received += data
    except Exception as error:
        _ignore_read_error(error)
    return received

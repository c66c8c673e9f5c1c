"""Observes the bytes of an httpx response as the app reads them. The app keeps the client's own objects."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any

from wrapt import ObjectProxy

from provider_drift._clients import finalizers, unread_bytes
from provider_drift._errors import suppress_errors
from provider_drift._formats.buffer import ResponseBuffer
from provider_drift._formats.openai.usage_filter import UsageFilter
from provider_drift._invocation import Invocation


@suppress_errors
def observe_response(invocation: Invocation, response: Any, is_async: bool) -> None:
    raw_headers = response.headers.raw
    if invocation.routing_headers:
        raw_headers = [*invocation.routing_headers, *raw_headers]
    headers = invocation.state.header_parser.parse_headers(raw_headers)
    is_received = hasattr(response, "_content")
    if is_received and not (invocation.request.is_streamed and response.is_success):
        invocation.parse_response(headers, response.content)
        return
    # OpenRouter always sends the usage event, so the app may rely on it.
    hides_usage = invocation.hides_usage and headers.gateway != "openrouter"
    observer = _ChunkObserver(invocation.create_buffer(headers), UsageFilter() if hides_usage else None)
    if is_received:
        response._content = observer.observe_chunk(response._content) + observer.end_stream()
    else:
        _wrap_response_stream(invocation, response, observer, is_async)


def _wrap_response_stream(
    invocation: Invocation, response: Any, observer: _ChunkObserver, is_async: bool
) -> None:
    decoder = response._get_content_decoder()
    if is_compressed := type(decoder).__name__ != "IdentityDecoder":
        response._decoder = DecoderProxy(decoder, observer)
    finalizers.register_gc_callback()
    proxy_class = AsyncByteStreamProxy if is_async else SyncByteStreamProxy
    response.stream = proxy_class(response.stream, invocation, observer, is_compressed, response.extensions)


class _ChunkObserver:
    """`observe_chunk` and `end_stream` return the bytes that the app receives."""

    def __init__(self, buffer: ResponseBuffer, usage_filter: UsageFilter | None) -> None:
        self.buffer, self.usage_filter = buffer, usage_filter
        self.observe_chunk = self._filter_chunk if usage_filter else buffer.add_chunk

    def _filter_chunk(self, chunk: bytes) -> bytes:
        self.buffer.add_chunk(chunk)
        filtered = self.usage_filter.filter_chunk(chunk) if self.usage_filter else None
        return chunk if filtered is None else filtered

    def end_stream(self) -> bytes:
        self.buffer.is_at_end = True
        return self.usage_filter.flush_buffer() if self.usage_filter else b""


class DecoderProxy:
    """Observes a compressed body after decompression."""

    def __init__(self, decoder: Any, observer: _ChunkObserver) -> None:
        self._decoder, self._observer = decoder, observer

    def decode(self, data: bytes) -> bytes | Iterator[bytes]:
        decoded, observe = self._decoder.decode(data), self._observer.observe_chunk
        # httpx returns bytes, and httpx2 an iterator.
        return observe(decoded) if isinstance(decoded, bytes) else map(observe, decoded)

    def flush(self) -> bytes | Iterable[bytes]:
        decoded, observer = self._decoder.flush(), self._observer
        if isinstance(decoded, bytes):
            return observer.observe_chunk(decoded) + observer.end_stream()
        return [*map(observer.observe_chunk, decoded), observer.end_stream()]


class ByteStreamProxy(ObjectProxy):  # type: ignore[type-arg]
    """Replaces the response's byte stream, so it has the same lifetime as the response."""

    def __init__(
        self,
        stream: Any,
        invocation: Invocation,
        observer: _ChunkObserver,
        is_compressed: bool,
        extensions: dict[str, Any],
    ) -> None:
        super().__init__(stream)
        self._self_invocation, self._self_observer = invocation, observer
        self._self_is_compressed, self._self_extensions = is_compressed, extensions
        self._self_chunks: Any = None
        """The iterator of the wrapped stream, while the app is reading."""

    def _take_unread_chunks(self) -> Any:
        """Return the wrapped iterator, at most once, if the app has left just before the usage event."""
        chunks, self._self_chunks = self._self_chunks, None
        invocation = self._self_invocation
        if chunks is None or self._self_is_compressed or not invocation.is_open:
            return None
        return chunks if invocation.is_usage_pending() else None

    def _end_stream(self) -> bytes:
        self._self_observer.buffer.is_at_end, self._self_chunks = True, None
        return b"" if self._self_is_compressed else self._self_observer.end_stream()

    def _finish_invocation(self, error: BaseException | None) -> None:
        invocation = self._self_invocation
        if invocation.is_open and finalizers.is_in_finalizer(error or sys.exception()):
            finalizers.run_in_background(invocation.finish)
        else:
            invocation.finish(error)

    def __del__(self) -> None:
        if self._self_invocation.is_open:
            finalizers.run_in_background(self._self_invocation.finish)


class SyncByteStreamProxy(ByteStreamProxy):
    def __iter__(self) -> Iterator[bytes]:
        observe, is_compressed = self._self_observer.observe_chunk, self._self_is_compressed
        chunks = self._self_chunks = iter(self.__wrapped__)
        try:
            for chunk in chunks:
                yield chunk if is_compressed else observe(chunk)
            if remainder := self._end_stream():
                yield remainder
        except BaseException as error:
            try:
                if isinstance(error, GeneratorExit):
                    self._read_received_chunks()
            finally:
                self._self_chunks = None
                self._finish_invocation(error)
            raise

    def close(self) -> None:
        try:
            self._read_received_chunks()
        finally:
            try:
                self.__wrapped__.close()
            finally:
                self._finish_invocation(None)

    def _read_received_chunks(self) -> None:
        if chunks := self._take_unread_chunks():
            unread_bytes.read_received_chunks(chunks, self._self_extensions, self._self_observer.buffer)


class AsyncByteStreamProxy(ByteStreamProxy):
    _self_is_draining = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        observe, is_compressed = self._self_observer.observe_chunk, self._self_is_compressed
        chunks = self._self_chunks = aiter(self.__wrapped__)
        try:
            async for chunk in chunks:
                yield chunk if is_compressed else observe(chunk)
            if remainder := self._end_stream():
                yield remainder
        except Exception as error:
            self._self_invocation.finish(error)
            raise
        except GeneratorExit:
            # The event loop finalizes each generator in a separate task, so `aclose` may be running.
            if not self._self_is_draining:
                await self._close_async(getattr(chunks, "aclose", None))
            raise
        except BaseException as error:
            await self._finish_async(error)
            raise

    async def aclose(self) -> None:
        await self._close_async(self.__wrapped__.aclose)

    async def _close_async(self, close: Callable[[], Awaitable[object]] | None) -> None:
        try:
            if not finalizers.is_in_finalizer(None) and (chunks := self._take_unread_chunks()):
                self._self_is_draining, buffer = True, self._self_observer.buffer
                try:
                    await unread_bytes.read_received_chunks_async(
                        chunks, self._self_extensions, buffer, self.__wrapped__.aclose
                    )
                finally:
                    self._self_is_draining = False
        finally:
            try:
                if close:
                    await close()
            finally:
                await self._finish_async(None)

    async def _finish_async(self, error: BaseException | None) -> None:
        invocation = self._self_invocation
        if finalizers.is_in_finalizer(None):
            finalizers.run_in_background(invocation.finish)
            return
        try:
            await invocation.load_prices()
        finally:
            invocation.finish(error)

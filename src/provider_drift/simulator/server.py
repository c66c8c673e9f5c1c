"""The HTTP server: connections, paths, authentication and stream framing."""

import contextlib
import socket
import socketserver
import sys
import threading
from collections.abc import Collection, Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any

import msgspec

from .engine import Engine
from .errors import GatewayError
from .messages import MessageBuilder
from .request import Api, parse_request
from .responses import Json, ResponseBuilder

BASE_PATH = "/api/v1"
BASELINE_HEADER = "x-simulator-baseline"
_LAST_CHUNK = b"0\r\n\r\n"

_API_BY_PATH: dict[str, Api] = {
    f"{BASE_PATH}/chat/completions": "chat",
    f"{BASE_PATH}/responses": "responses",
    f"{BASE_PATH}/completions": "completions",
    f"{BASE_PATH}/embeddings": "embeddings",
    f"{BASE_PATH}/messages": "messages",
}


# http.server.HTTPServer would block on a DNS lookup of its host name at startup.
class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512

    def __init__(
        self, address: tuple[str, int], engine: Engine, api_key: str | None, models: Collection[str]
    ) -> None:
        super().__init__(address, _Handler)
        self.engine = engine
        self.api_key = api_key
        self.models = models
        self.host = "127.0.0.1" if address[0] in ("", "0.0.0.0") else address[0]
        self.port: int = self.server_address[1]
        self._connections: set[socket.socket] = set()
        self._is_stopping = False
        self._thread = threading.Thread(
            target=self._accept_connections, name="simulated-gateway", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._is_stopping = True
        # Connecting unblocks handle_request() immediately; serve_forever() would poll.
        socket.create_connection((self.host, self.port)).close()
        self._thread.join()
        self.server_close()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self) -> None:
        while not self._is_stopping:
            self.handle_request()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        if self.path.partition("?")[0] == f"{BASE_PATH}/models":
            self._send_json(200, {"data": [{"id": model} for model in self.server.models]})
        else:
            self._send_error(GatewayError(404, "Not Found"))

    def do_POST(self) -> None:
        try:
            builder = self._start_call()
        except GatewayError as error:
            self._send_error(error)
            return
        headers = {"x-generation-id": builder.call.id}
        try:
            if builder.call.request.stream:
                self._send_stream(builder.generate_events(), headers)
            else:
                self._send_json(200, builder.build_body(), headers)
        finally:
            # An upstream finishes its prefill even if the client has disconnected.
            builder.call.finish_prefill()

    def _get_api(self) -> Api | None:
        return _API_BY_PATH.get(self.path.partition("?")[0])

    def _start_call(self) -> ResponseBuilder | MessageBuilder:
        content_length = self.headers.get("content-length", "")
        if not content_length.isdecimal():
            self.close_connection = True
            raise GatewayError(411, "Content-Length is required")
        body = self.rfile.read(int(content_length))
        api = self._get_api()
        if api is None:
            raise GatewayError(404, "Not Found")
        has_key = self.headers["authorization"] == f"Bearer {self.server.api_key}" or (
            api == "messages" and self.headers["x-api-key"] == self.server.api_key
        )
        if self.server.api_key and not has_key:
            raise GatewayError(401, "No auth credentials found")
        request = parse_request(body, api)
        if self.server.models and request.model not in self.server.models:
            raise GatewayError(400, f"{request.model} is not a valid model ID")
        request.session_id = request.session_id or self.headers["x-session-id"] or request.prompt_cache_key
        request.stream = request.stream and api != "embeddings"
        call = self.server.engine.start_call(api, request, self.headers[BASELINE_HEADER])
        if api == "messages":
            return MessageBuilder(call=call)
        include_metadata = self.headers["x-openrouter-metadata"] == "enabled"
        return ResponseBuilder(api=api, call=call, include_metadata=include_metadata)

    def _send_error(self, error: GatewayError) -> None:
        body = (
            error.build_messages_body() if self._get_api() == "messages" else {"error": error.build_payload()}
        )
        # `retry-after-ms` shortens the client's retry backoff in tests.
        self._send_json(error.status, body, {"retry-after-ms": "1"})

    def _send_json(self, status: int, body: Json, headers: dict[str, str] | None = None) -> None:
        data = msgspec.json.encode(body)
        self._send_headers(status, "application/json", {"content-length": str(len(data)), **(headers or {})})
        self.wfile.write(data)

    def _send_stream(self, events: Iterator[Json], headers: dict[str, str]) -> None:
        self._send_headers(200, "text/event-stream", {"transfer-encoding": "chunked", **headers})
        self._send_event(b": OPENROUTER PROCESSING")
        is_messages = self._get_api() == "messages"
        for event in events:
            name_line = f"event: {event['type']}\n".encode() if is_messages else b""
            self._send_event(name_line + b"data: " + msgspec.json.encode(event))
        if is_messages:
            self.wfile.write(_LAST_CHUNK)
        else:
            self._send_event(b"data: [DONE]", suffix=_LAST_CHUNK)

    def _send_event(self, event: bytes, suffix: bytes = b"") -> None:
        self.wfile.write(b"%x\r\n%b\n\n\r\n%b" % (len(event) + 2, event, suffix))

    def _send_headers(self, status: int, content_type: str, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for name, value in {"content-type": content_type, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:  # noqa: A002
        pass

"""A loopback HTTP server whose responses come from a test's handler function."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from tests.support import payloads

SSE_HEADERS = {"content-type": "text/event-stream"}


class MockRequest(NamedTuple):
    index: int
    path: str
    headers: Any
    body: Any


class MockResponse(NamedTuple):
    chunks: Any = ()
    status: int = 200
    headers: Any = None


def build_stream(cached_tokens=0, *, upstream="A", word_count=1, headers=None, include_usage=True, **fields):
    usage = payloads.build_usage(cached_tokens=cached_tokens, **fields) if include_usage else None
    provider = {"provider": upstream} if upstream else {}
    events = [event | provider for event in payloads.build_events(word_count, usage=usage)]
    return MockResponse(chunks=payloads.encode_events(events), headers=SSE_HEADERS | (headers or {}))


def build_json(body, status=200, headers=None):
    headers = {"content-type": "application/json", **(headers or {})}
    return MockResponse(chunks=[json.dumps(body).encode()], status=status, headers=headers)


def build_error(status, message, headers=None):
    return build_json({"error": {"message": message}}, status, headers)


def respond_with_cache(request, **options):
    """Report a cache miss for the first request, and a hit for each later one."""
    return build_stream(1920 if request.index else 0, **options)


class MockServer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handler=respond_with_cache):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.handler, self.requests = handler, []
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.base_url = f"{self.origin}/v1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers.get_content_type() == "application/json":
            body = json.loads(body)
        request = MockRequest(
            index=len(self.server.requests), path=self.path, headers=self.headers, body=body
        )
        self.server.requests.append(request)
        response = self.server.handler(request)
        with contextlib.suppress(ConnectionError):
            self.send_response_only(response.status)
            for name, value in (response.headers or {}).items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in response.chunks:
                self.wfile.write(chunk)

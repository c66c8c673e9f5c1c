"""A loopback HTTP server that sends the replies that a test queues."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

DISCONNECT, HOLD = object(), object()
"""As a stream's last chunk: close the connection, or keep it open and send nothing."""


class ScriptedServer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.replies, self.requests = [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def add_json(self, body, status=200):
        self.replies.append((status, "application/json", [json.dumps(body).encode()]))

    def add_stream(self, chunks):
        """Queue `chunks`. A function among them is called after the earlier ones have been sent."""
        self.replies.append((200, "text/event-stream", chunks))

    def server_close(self):
        self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append(({name.lower(): value for name, value in self.headers.items()}, body))
        status, content_type, chunks = self.server.replies.pop(0)
        data = f"HTTP/1.1 {status} X\r\ncontent-type: {content_type}\r\n".encode()
        data += b"transfer-encoding: chunked\r\n\r\n"
        # Chunks are sent in one write, so that all have arrived when the client reads the first.
        for chunk in chunks:
            if type(chunk) is bytes:
                data += b"%x\r\n%b\r\n" % (len(chunk), chunk)
            elif callable(chunk):
                self.wfile.write(data)
                data = b""
                chunk()
        self.wfile.write(data + (b"0\r\n\r\n" if type(chunks[-1]) is bytes else b""))
        self.close_connection = chunks[-1] is DISCONNECT

    def log_message(self, *arguments):
        pass

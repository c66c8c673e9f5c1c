"""Real `openai` clients with a mock transport."""

import importlib
import inspect
import json

import openai

from tests.support.payloads import MESSAGES, build_events, encode_events

httpx = importlib.import_module("httpx2" if int(openai.__version__.split(".")[0]) >= 3 else "httpx")


class ChunkedBody(httpx.SyncByteStream, httpx.AsyncByteStream):
    """An HTTP body that yields `chunks` one at a time, and raises any item that is an exception."""

    def __init__(self, chunks):
        self.chunks, self.read_count, self.closed = iter(chunks), 0, False

    def __iter__(self):
        for chunk in self.chunks:
            if isinstance(chunk, BaseException):
                raise chunk
            self.read_count += 1
            yield chunk

    async def __aiter__(self):
        for chunk in self:
            yield chunk

    def close(self):
        self.closed = True

    async def aclose(self):
        self.close()


def build_json_response(body, status=200, headers=None):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return httpx.Response(
        status, headers={"content-type": "application/json", **(headers or {})}, stream=ChunkedBody([content])
    )


def build_stream_response(chunks, headers=None):
    return httpx.Response(
        200, headers={"content-type": "text/event-stream", **(headers or {})}, stream=ChunkedBody(chunks)
    )


def create_client(*responses, base_url="http://gateway.test/v1", is_async=False, **options):
    """Create a client that receives `responses` in order and appends each request to `.requests`."""
    queue, requests = list(responses), []

    def handle_request(request):
        requests.append(request)
        return queue.pop(0)

    http_client = (httpx.AsyncClient if is_async else httpx.Client)(
        transport=httpx.MockTransport(handle_request)
    )
    options = {"api_key": "key", "max_retries": 0} | options
    client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(
        base_url=base_url, http_client=http_client, **options
    )
    client.requests = requests
    return client


def send_chat(client, **arguments):
    """Make one synchronous chat call, and consume the stream if there is one."""
    result = client.chat.completions.create(**{"model": "m", "messages": MESSAGES} | arguments)
    return list(result) if arguments.get("stream") else result


def open_stream(chunks=None, **client_options):
    """Start a chat stream whose body is `chunks`, by default a complete stream."""
    client = create_client(build_stream_response(chunks or encode_events(build_events())), **client_options)
    return client.chat.completions.create(model="m", messages=MESSAGES, stream=True)


async def await_if_needed(value):
    return await value if inspect.isawaitable(value) else value

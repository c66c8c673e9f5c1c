"""Synthetic responses, and real openai clients that receive them from a mock transport."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import httpx2
import openai

MODEL = "deepseek/deepseek-chat"
type Json = dict[str, Any]
_JSON_HEADERS = {"content-type": "application/json"}


def build_usage(input_tokens: int = 8200, cached_tokens: int = 8192, has_cost: bool = True) -> Json:
    token_counts = {"prompt_tokens": input_tokens, "completion_tokens": 16, "total_tokens": input_tokens + 16}
    cost = (
        {"cost": ((input_tokens - cached_tokens) * 0.3 + cached_tokens * 0.03 + 16) / 1e6} if has_cost else {}
    )
    return token_counts | {"prompt_tokens_details": {"cached_tokens": cached_tokens}} | cost


def _build_chat_object(object_type: str, choices: list[Json], **fields: Any) -> Json:
    return {
        "id": "gen-1",
        "object": object_type,
        "created": 1,
        "model": MODEL,
        "provider": "Novita",
        "choices": choices,
    } | fields


def build_completion(**fields: Any) -> bytes:
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": "Hello there."},
        "finish_reason": "stop",
    }
    return json.dumps(_build_chat_object("chat.completion", [choice], usage=build_usage()) | fields).encode()


def _encode_events(events: Iterable[Json]) -> list[bytes]:
    return [
        b": PROCESSING\n\n",
        *(f"data: {json.dumps(event)}\n\n".encode() for event in events),
        b"data: [DONE]\n\n",
    ]


def build_chat_stream(event_count: int, choice_count: int = 1, **event_fields: Any) -> list[bytes]:
    def build_events(delta: Json, finish_reason: str | None = None) -> list[Json]:
        choice_deltas = [
            {"index": index, "delta": delta, "finish_reason": finish_reason} for index in range(choice_count)
        ]
        return [
            _build_chat_object("chat.completion.chunk", [choice], **event_fields) for choice in choice_deltas
        ]

    content_events = [
        event
        for index in range(event_count // choice_count - 3)
        for event in build_events({"content": f" word{index % 97}"})
    ]
    usage_event = _build_chat_object("chat.completion.chunk", [], usage=build_usage())
    return _encode_events(
        [
            *build_events({"role": "assistant", "content": ""}),
            *content_events,
            *build_events({}, "stop"),
            usage_event,
        ]
    )


def build_responses_stream(event_count: int) -> list[bytes]:
    words = [f" word{index % 97}" for index in range(event_count - 7)]
    part = {"type": "output_text", "text": "".join(words), "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    token_counts = {
        "input_tokens": 8200,
        "output_tokens": event_count,
        "total_tokens": 8200 + event_count,
        "cost": 0.00015,
    }
    token_counts |= {
        "input_tokens_details": {"cached_tokens": 8192},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": MODEL, "provider": "Novita"}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    indexes = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    events = [
        ("created", {"response": response | {"status": "in_progress", "output": []}}),
        ("output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}),
        ("content_part.added", indexes | {"part": part | {"text": ""}}),
        *(("output_text.delta", indexes | {"delta": word, "logprobs": []}) for word in words),
        ("output_text.done", indexes | {"text": part["text"], "logprobs": []}),
        ("content_part.done", indexes | {"part": part}),
        ("output_item.done", {"output_index": 0, "item": item}),
        (
            "completed",
            {"response": response | {"status": "completed", "output": [item], "usage": token_counts}},
        ),
    ]
    return _encode_events(
        {"type": f"response.{event_type}", "sequence_number": index} | payload
        for index, (event_type, payload) in enumerate(events)
    )


class _ChunkStream(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks

    def __iter__(self) -> Any:
        yield from self._chunks

    async def __aiter__(self) -> Any:
        for chunk in self._chunks:
            yield chunk


def build_litellm_headers(call_index: int) -> dict[str, str]:
    """Return the 24 headers of a LiteLLM response. The call ID and cost depend on `call_index`."""
    litellm_headers = {
        "call-id": f"{call_index:036}",
        "version": "1.80.0",
        "model-name": "azure/gpt-4o",
        "model-id": "f" * 64,
        "model-api-base": "https://east.example.com/openai/",
        "response-cost": f"0.000{call_index}",
    }
    upstream_headers = {f"llm_provider-x-header-{index}": "1000" for index in range(17)}
    return (
        _JSON_HEADERS
        | {f"x-litellm-{name}": value for name, value in litellm_headers.items()}
        | upstream_headers
    )


def create_client(
    get_response: Callable[[], bytes | Iterable[bytes] | tuple[bytes, dict[str, str]]],
    is_async: bool = False,
    host: str = "gateway.invalid",
) -> Any:
    def handle_request(request: httpx2.Request) -> httpx2.Response:
        if isinstance(body := get_response(), tuple):
            return httpx2.Response(200, content=body[0], headers=body[1])
        if isinstance(body, bytes):
            return httpx2.Response(200, content=body, headers=_JSON_HEADERS)
        return httpx2.Response(200, stream=_ChunkStream(body), headers={"content-type": "text/event-stream"})

    http_client = (httpx2.AsyncClient if is_async else httpx2.Client)(
        transport=httpx2.MockTransport(handle_request)
    )
    client_class = openai.AsyncOpenAI if is_async else openai.OpenAI
    return client_class(api_key="unused", base_url=f"https://{host}/v1", http_client=http_client)

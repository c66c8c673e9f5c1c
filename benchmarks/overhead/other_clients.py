"""Real `anthropic`, `litellm` and `openrouter` clients with a mock transport."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2
lazy import anthropic
lazy import httpx
lazy import litellm
lazy import openrouter
lazy from litellm.llms.custom_httpx.http_handler import HTTPHandler

from .mock_client import MODEL, build_chat_stream, build_completion, create_client

OFFLINE_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
}
PATCHED_CLASS_PATHS = {
    "anthropic": ("anthropic:Anthropic", "anthropic:Stream", "anthropic.resources:Messages"),
    "litellm": ("litellm.llms.custom_httpx.http_handler:HTTPHandler",),
    "openrouter": ("openrouter.chat:Chat",),
}
_BASE_URL, _CLAUDE_MODEL = "https://gateway.invalid", "claude-sonnet-4-6"
_QUESTION = {"role": "user", "content": "Hello"}


def _build_message_chunks(event_count: int) -> list[bytes]:
    """Return a stream of `event_count` events, or a JSON body if it is 0."""
    usage = {
        "input_tokens": 8,
        "cache_read_input_tokens": 8192,
        "cache_creation_input_tokens": 0,
        "output_tokens": 16,
    }
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": _CLAUDE_MODEL, "usage": usage}
    stop = {"stop_reason": "end_turn", "stop_sequence": None}
    if not event_count:
        return [json.dumps(message | stop | {"content": [{"type": "text", "text": "Hello there."}]}).encode()]
    deltas = [{"type": "text_delta", "text": f" word{index % 97}"} for index in range(event_count - 5)]
    events = [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def _build_chat_chunks(event_count: int) -> list[bytes]:
    return build_chat_stream(event_count) if event_count else [build_completion(system_fingerprint=None)]


def _create_http_client(library: Any, chunks: list[bytes]) -> Any:
    headers = {"content-type": "text/event-stream" if len(chunks) > 1 else "application/json"}
    transport = library.MockTransport(lambda _: library.Response(200, content=iter(chunks), headers=headers))
    return library.Client(transport=transport)


def _repeat_call(send_request: Callable[..., Any], is_streamed: bool, call_count: int) -> None:
    for _ in range(call_count):
        result = send_request(stream=is_streamed)
        for _ in result if is_streamed else ():
            pass


def create_openai_runner(system_text: str, event_count: int) -> Callable[[int], None]:
    chunks = _build_chat_chunks(event_count)
    completions = create_client(lambda: chunks if event_count else chunks[0]).chat.completions
    arguments = {"model": MODEL, "messages": [{"role": "system", "content": system_text}, _QUESTION]}
    return partial(_repeat_call, partial(completions.create, **arguments), event_count > 0)


def create_anthropic_runner(system_text: str, event_count: int) -> Callable[[int], None]:
    http_client = _create_http_client(httpx2, _build_message_chunks(event_count))
    messages = anthropic.Anthropic(api_key="unused", base_url=_BASE_URL, http_client=http_client).messages
    arguments = {"model": _CLAUDE_MODEL, "max_tokens": 16, "system": system_text, "messages": [_QUESTION]}
    return partial(_repeat_call, lambda stream: messages.create(stream=stream, **arguments), event_count > 0)


def create_litellm_runner(system_text: str, event_count: int) -> Callable[[int], None]:
    arguments = {
        "model": f"openrouter/{MODEL}",
        "messages": [{"role": "system", "content": system_text}, _QUESTION],
        "api_key": "unused",
        "api_base": f"{_BASE_URL}/v1",
        "client": HTTPHandler(client=_create_http_client(httpx, _build_chat_chunks(event_count))),
    }
    return partial(
        _repeat_call, lambda stream: litellm.completion(stream=stream, **arguments), event_count > 0
    )


def create_openrouter_runner(system_text: str, event_count: int) -> Callable[[int], None]:
    http_client = _create_http_client(httpx, _build_chat_chunks(event_count))
    chat = openrouter.OpenRouter(api_key="unused", server_url=f"{_BASE_URL}/v1", client=http_client).chat
    arguments = {"model": MODEL, "messages": [{"role": "system", "content": system_text}, _QUESTION]}
    return partial(_repeat_call, lambda stream: chat.send(stream=stream, **arguments), event_count > 0)


RUNNER_FACTORIES = {
    "anthropic": create_anthropic_runner,
    "litellm": create_litellm_runner,
    "openrouter": create_openrouter_runner,
}

"""Builds the body of a stub response for each API."""

import base64
import json
import struct
from collections.abc import Mapping
from typing import Any

from provider_drift._clients.request_info import COMPACTION_PATH
from provider_drift._records import Api
from provider_drift.testing._replies import Json, Reply, convert_to_reply

_EMBEDDING_DIMENSIONS = 1536
_CHAT_USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}


def build_body(api: Api, request: Json, response: Any, stub_id: str) -> Json:
    """Convert the caller's `response`. If it is already a body, add only the keys that it lacks."""
    if hasattr(response, "model_dump"):
        response = response.model_dump(mode="json", exclude_none=True)
    output_key = {"responses": "output", "messages": "content"}.get(api, "choices")
    supplied = dict(response) if isinstance(response, Mapping) and output_key in response else {}
    reply = Reply() if supplied else convert_to_reply(response, request, stub_id)
    build = {"responses": _build_response, "messages": _build_message, "chat": _build_chat}.get(api)
    return (
        {"model": request.get("model", "stub")}
        | (build or _build_completion)(request, reply, stub_id)
        | supplied
    )


def _build_completion(request: Json, reply: Reply, stub_id: str) -> Json:
    choice = {"text": reply.text or "", "finish_reason": "stop", "logprobs": None}
    return _build_choices(request, choice) | {"id": f"cmpl-{stub_id}", "object": "text_completion"}


def _build_chat(request: Json, reply: Reply, stub_id: str) -> Json:
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.reasoning:  # gateways use either name
        message |= {"reasoning": reply.reasoning, "reasoning_content": reply.reasoning}
    if reply.tool_calls:
        message["tool_calls"] = [
            {
                "id": f"call_{stub_id}_{index}",
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(dict(call.arguments))},
            }
            for index, call in enumerate(reply.tool_calls)
        ]
    choice = {"message": message, "finish_reason": "tool_calls" if reply.tool_calls else "stop"}
    return _build_choices(request, choice) | {"id": f"chatcmpl-{stub_id}", "object": "chat.completion"}


def _build_choices(request: Json, choice: Json) -> Json:
    choices = [{"index": index} | choice for index in range(request.get("n") or 1)]
    # Pydantic AI requires the provider in a response from OpenRouter.
    return {
        "created": 1,
        "system_fingerprint": None,
        "provider": "stub",
        "choices": choices,
        "usage": _CHAT_USAGE,
    }


def _build_response(request: Json, reply: Reply, stub_id: str) -> Json:
    output: list[Json] = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        output.append(
            {"type": "reasoning", "id": f"rs_{stub_id}", "summary": summary, "encrypted_content": stub_id}
        )
    if reply.text is not None:
        content = [{"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}]
        output.append(
            {
                "type": "message",
                "id": f"msg_{stub_id}",
                "role": "assistant",
                "status": "completed",
                "content": content,
            }
        )
    output += (
        {
            "type": "function_call",
            "id": f"fc_{stub_id}_{index}",
            "call_id": f"call_{stub_id}_{index}",
            "name": call.name,
            "arguments": json.dumps(dict(call.arguments)),
            "status": "completed",
        }
        for index, call in enumerate(reply.tool_calls)
    )
    return {
        "id": f"resp_{stub_id}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 1,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 1,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 2,
        },
    }


def _build_message(request: Json, reply: Reply, stub_id: str) -> Json:
    content: list[Json] = []
    if reply.reasoning:
        content.append({"type": "thinking", "thinking": reply.reasoning, "signature": stub_id})
    if reply.text is not None:
        content.append({"type": "text", "text": reply.text})
    content += (
        {
            "type": "tool_use",
            "id": f"toolu_{stub_id}_{index}",
            "name": call.name,
            "input": dict(call.arguments),
        }
        for index, call in enumerate(reply.tool_calls)
    )
    return {
        "id": f"msg_{stub_id}",
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": "tool_use" if reply.tool_calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


def build_auxiliary_body(path: str, request: Json, request_number: int) -> Json | None:
    """Return the response of an endpoint whose requests are not checked, or None if it has no stub."""
    inputs = request.get("input")
    # A list of integers is one tokenized input.
    input_count = len(inputs) if isinstance(inputs, list) and inputs and type(inputs[0]) is not int else 1
    envelope = {"id": f"stub_{request_number}", "model": request.get("model", "stub")}
    if path.endswith("/embeddings"):
        vector = [1.0] + [0.0] * ((request.get("dimensions") or _EMBEDDING_DIMENSIONS) - 1)
        packed = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        embedding = packed if request.get("encoding_format") == "base64" else vector
        data = [
            {"object": "embedding", "index": index, "embedding": embedding} for index in range(input_count)
        ]
        return envelope | {"object": "list", "data": data, "usage": _CHAT_USAGE}
    if path.endswith("/moderations"):
        return envelope | {
            "results": [{"flagged": False, "categories": {}, "category_scores": {}}] * input_count
        }
    if path.endswith(("/messages/count_tokens", "/responses/input_tokens")):
        return {"input_tokens": 1}
    if path.endswith("/conversations"):
        return envelope | {"object": "conversation", "created_at": 1, "metadata": {}}
    if path.endswith(COMPACTION_PATH):
        item = {"type": "compaction", "id": envelope["id"], "encrypted_content": "stub"}
        return _build_response(request, Reply(), "stub") | {"object": "response.compaction", "output": [item]}
    return None

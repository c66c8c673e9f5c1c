"""Converts a response body into the server-sent events of its API."""

import json
from collections.abc import Iterator

from provider_drift._formats.decoding import get_nested
from provider_drift._records import Api
from provider_drift.testing._replies import Json


def encode_stream(api: Api, request: Json, body: Json) -> bytes:
    if api == "messages":
        events = list(_generate_message_events(body))
    elif api == "responses":
        events = [
            each | {"sequence_number": index} for index, each in enumerate(_generate_response_events(body))
        ]
    else:
        chunks = _generate_chunks(body, bool(get_nested(request, "stream_options", "include_usage")))
        return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]")).encode()
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def _generate_chunks(body: Json, includes_usage: bool) -> Iterator[Json]:
    envelope = {
        key: value for key, value in body.items() if key not in ("choices", "usage") and value is not None
    }
    if envelope["object"] == "chat.completion":
        envelope["object"] = "chat.completion.chunk"
    for index, choice in enumerate(body["choices"]):
        if message := choice.get("message"):
            delta = {"role": "assistant"} | message
            if tool_calls := message.get("tool_calls"):
                delta["tool_calls"] = [
                    {"index": call_index} | call for call_index, call in enumerate(tool_calls)
                ]
            first: Json = {"delta": delta}
            last: Json = {"delta": {}}
        else:
            first, last = {"text": choice["text"]}, {"text": ""}
        yield envelope | {"choices": [{"index": index, "finish_reason": None, **first}]}
        yield envelope | {
            "choices": [{"index": index, "finish_reason": choice.get("finish_reason", "stop"), **last}]
        }
    if includes_usage:
        yield envelope | {"choices": [], "usage": body["usage"]}


def _generate_message_events(body: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": body | {"content": [], "stop_reason": None}}
    for index, block in enumerate(body["content"]):
        start: Json = {}
        deltas: list[Json] = []
        if block["type"] == "tool_use":
            start, deltas = (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
            )
        for key in ("text", "thinking", "signature"):
            if key in block:
                start[key] = ""
                deltas.append({"type": f"{key}_delta", key: block[key]})
        yield {"type": "content_block_start", "index": index, "content_block": block | start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": body["stop_reason"], "stop_sequence": body["stop_sequence"]}
    yield {"type": "message_delta", "delta": delta, "usage": body["usage"]}
    yield {"type": "message_stop"}


def _generate_response_events(body: Json) -> Iterator[Json]:
    for event_type in ("response.created", "response.in_progress"):
        yield {"type": event_type, "response": body | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        position = {"output_index": index, "item_id": item.get("id")}
        empty_values: Json = {"content": [], "summary": [], "arguments": ""}
        start = item | {key: value for key, value in empty_values.items() if key in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": start}
        yield from (position | event for event in _generate_item_events(item))
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": body}


def _generate_item_events(item: Json) -> Iterator[Json]:
    if item["type"] == "function_call":
        yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
        yield {
            "type": "response.function_call_arguments.done",
            "name": item["name"],
            "arguments": item["arguments"],
        }
    for key, part_event, text_event in (
        ("content", "response.content_part", "response.output_text"),
        ("summary", "response.reasoning_summary_part", "response.reasoning_summary_text"),
    ):
        for index, part in enumerate(item.get(key) or ()):
            position, text = {f"{key}_index": index}, part.get("text", "")
            yield {"type": f"{part_event}.added", "part": part | {"text": ""}, **position}
            yield {"type": f"{text_event}.delta", "delta": text, "logprobs": [], **position}
            yield {"type": f"{text_event}.done", "text": text, "logprobs": [], **position}
            yield {"type": f"{part_event}.done", "part": part, **position}

"""Builders of OpenAI and Messages response bodies and server-sent events."""

import json

MESSAGES = [{"role": "user", "content": "Hello"}]


def build_usage(input_tokens=2000, cached_tokens=0, output_tokens=10, **fields):
    details = {} if cached_tokens is None else {"prompt_tokens_details": {"cached_tokens": cached_tokens}}
    return (
        {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        }
        | details
        | fields
    )


def build_completion(**fields):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Hi"}}
    return {
        "id": "c-1",
        "object": "chat.completion",
        "model": "m",
        "choices": [choice],
        "usage": build_usage(),
    } | fields


def build_event(delta=None, finish_reason=None, **fields):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    return {"id": "c-1", "object": "chat.completion.chunk", "model": "m", "choices": choices} | fields


def build_events(word_count=3, **final_fields):
    """Build a complete chat stream whose last event has the usage and `final_fields`."""
    content_events = [build_event({"content": " word"})] * word_count
    return [
        build_event({"role": "assistant", "content": ""}),
        *content_events,
        build_event({}, "stop"),
        build_event(**{"usage": build_usage()} | final_fields),
    ]


def build_response(**fields):
    usage = {"input_tokens": 2000, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 0}}
    return {
        "id": "resp_1",
        "object": "response",
        "model": "m",
        "status": "completed",
        "output": [],
        "usage": usage,
    } | fields


def build_message(**fields):
    usage = {
        "input_tokens": 100,
        "cache_read_input_tokens": 1500,
        "cache_creation_input_tokens": 400,
        "output_tokens": 10,
    }
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [{"type": "text", "text": "Hi"}],
        "stop_reason": "end_turn",
        "usage": usage,
    } | fields


def build_message_events(word_count=3, **fields):
    """Build a complete Messages stream of the message that `build_message(**fields)` returns."""
    message = build_message(**fields)
    start = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " word"}}
    return [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *[delta] * word_count,
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": message["usage"]},
        {"type": "message_stop"},
    ]


def encode_events(events, done=True):
    encoded = [
        (f"event: {event['type']}\n" if "type" in event else "").encode()
        + f"data: {json.dumps(event)}\n\n".encode()
        for event in events
    ]
    return encoded + [b"data: [DONE]\n\n"] * done

"""Builds the arguments of a Chat Completions or Responses call from a `RequestSpec`."""

from .faults import RequestSpec
from .workloads import Json, Turn


def build_chat_body(model: str, spec: RequestSpec, turn: Turn) -> Json:
    messages = turn.messages
    if spec.has_markers:
        # The second marker is always on the last message.
        messages = [_add_marker(messages[0]), *messages[1:-1], _add_marker(messages[-1])]
    return {"model": model, "tools": turn.tools, "messages": messages, **spec.settings}


def _add_marker(message: Json) -> Json:
    content = message["content"]
    *parts, last_part = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {**message, "content": [*parts, {**last_part, "cache_control": {"type": "ephemeral"}}]}


def build_responses_body(chat: Json) -> Json:
    """Convert the Chat Completions body `chat`, which must have only plain text and no tool results."""
    system, *messages = chat["messages"]
    body = {
        "model": chat["model"],
        "tools": [{"type": "function", **tool["function"]} for tool in chat["tools"]],
        "instructions": system["content"],
        "input": messages,
    }
    if effort := chat.get("reasoning_effort"):
        body["reasoning"] = {"effort": effort}
    if choice := chat.get("tool_choice"):
        body["tool_choice"] = {"type": "function", **choice["function"]}
    if response_format := chat.get("response_format"):
        body["text"] = {"format": {"type": "json_schema", **response_format["json_schema"]}}
    return body

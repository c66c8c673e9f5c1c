"""What a stub response says, independent of the API."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from provider_drift._formats.decoding import get_nested
from provider_drift._prompts.tools import get_tool_name
from provider_drift.testing._schemas import generate_instance

type Json = dict[str, Any]

STUB_ID_PATTERN = re.compile(r"stub\d{4}")


@dataclass(frozen=True)
class ToolCall:
    """A response in which the model calls the tool `name`."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Reply:
    """A response with any of text, tool calls and reasoning."""

    text: str | None = None
    tool_calls: Sequence[ToolCall] = ()
    reasoning: str | None = None


type Response = str | ToolCall | Sequence[ToolCall] | Reply | Mapping[str, Any] | None
type Responder = Callable[[Json], Response]


def format_stub_id(call_index: int) -> str:
    """Return a word that identifies a response when the app sends it back."""
    return f"stub{call_index + 1:04}"


def convert_to_reply(response: Any, request: Json, stub_id: str) -> Reply:
    match response:
        case None:
            return _generate_reply(request, stub_id)
        case Reply():
            return response
        case str():
            return Reply(text=response)
        case ToolCall():
            return Reply(tool_calls=[response])
        case [*tool_calls] if all(isinstance(each, ToolCall) for each in tool_calls):
            return Reply(tool_calls=tool_calls)
    raise TypeError(
        "a response must be a text, a ToolCall, a list of ToolCall, a Reply, the API's response body "
        f"or None, not {response!r}"
    )


def _generate_reply(request: Json, stub_id: str) -> Reply:
    """Return the tool call or the JSON that `request` requires, or else a text."""
    text = f"This is response {stub_id}."
    if tool := _find_required_tool(request):
        definition = tool.get("function") or tool
        schema = definition.get("parameters") or definition.get("input_schema") or {"type": "object"}
        return Reply(tool_calls=[ToolCall(get_tool_name(tool), generate_instance(schema, stub_id))])
    output_format: Any = (
        request.get("response_format")
        or request.get("output_format")
        or get_nested(request, "text", "format")
        or get_nested(request, "output_config", "format")
        or {}
    )
    if schema := output_format.get("json_schema", output_format).get("schema"):
        text = json.dumps(generate_instance(schema, stub_id))
    elif output_format.get("type") == "json_object":
        text = json.dumps({"text": text})
    return Reply(text=text)


def _find_required_tool(request: Json) -> Json | None:
    tools: list[Json] = request.get("tools") or []
    choice: Any = request.get("tool_choice")
    if not (tools and choice):
        return None
    if (
        choice == "required"
        or get_nested(choice, "type") == "any"
        or get_nested(choice, "mode") == "required"
    ):
        return tools[-1]  # agent frameworks append the tool that ends the loop
    return next((tool for tool in tools if get_tool_name(tool) == get_tool_name(choice)), None)

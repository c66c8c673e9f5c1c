"""`autofix="markers"`: copies a request's prompt with markers, within the limits of the APIs.

A position is a number of segments: the marker goes on the block that ends with the last of them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from provider_drift._formats.decoding import get_nested
from provider_drift._gateways.hints import MARKER_FIELDS, MarkerHint
from provider_drift._prompts.segments import TOOLS_INDEX, ParsedPrompt, encode_json
from provider_drift._records import Api
from provider_drift._rewrite.additions import RequestAdditions

MAX_MARKER_COUNT = 4
_DEFAULT_TTL_SECONDS = 300
_MAX_SKIPPED_SEGMENT_COUNT = 32
_MARKABLE_TYPES = {
    "messages": ("text", "image", "document", "search_result", "tool_use", "tool_result"),
    "chat": ("text", "image_url"),
    "responses": ("input_text", "input_image", "input_file"),
}
_GATEWAY_MARKER_PATHS = (
    ("providerOptions", "gateway", "caching"),
    ("requesty", "auto_cache"),
    ("prompt_cache_options", "mode"),
    ("cache_control_injection_points",),
)

type Path = tuple[str | int, ...]


def delegates_markers(body: Mapping[str, Any]) -> bool:
    """Return whether the app has told a gateway whether to add markers."""
    return any(get_nested(body.get(name), *keys) is not None for name, *keys in _GATEWAY_MARKER_PATHS)


class MarkerWriter:
    """Copies only the containers between the body and each marked block."""

    def __init__(self, api: Api, body: Mapping[str, Any], prompt: ParsedPrompt, hint: MarkerHint) -> None:
        self._api, self._prompt, self._hint = api, prompt, hint
        self._body, self._original_body = dict(body), body

    def add_markers(self, positions: Iterable[int], min_position: int) -> list[int]:
        """Mark `positions`, in order of priority, or the closest earlier ones. Return those marked."""
        prompt = self._prompt
        app_positions, app_count = prompt.marker_segment_counts, self._count_app_markers()
        if app_count > len(app_positions):  # the position and the TTL of a nested marker are unknown
            return []
        if app_positions and (prompt.ttl_seconds or 0) > _DEFAULT_TTL_SECONDS:  # longer TTLs must come first
            min_position = max(min_position, app_positions[-1])
        marked: list[int] = []
        for target in positions:
            if len(app_positions) + len(marked) >= MAX_MARKER_COUNT:
                break
            for position in range(target, max(min_position - 1, target - _MAX_SKIPPED_SEGMENT_COUNT, 0), -1):
                if position in app_positions or position in marked:
                    break
                if self._mark_position(position):
                    marked.append(position)
                    break
        return marked

    def build_additions(self) -> RequestAdditions:
        fields = {name: value for name, value in self._body.items() if value is not self._original_body[name]}
        return RequestAdditions(body=fields, keywords=(self._hint.field,))

    def _count_app_markers(self) -> int:
        """Count the markers at any depth. The quotes of a field name inside a string are escaped."""
        fields = self._prompt.fields
        data = encode_json(
            [self._body.get(name) or None for name in ("tools", fields.instructions, fields.messages)]
        )
        count = sum(data.count(b'"%b":{' % name.encode()) for name in MARKER_FIELDS)
        return count + bool(self._body.get("cache_control"))

    def _mark_position(self, position: int) -> bool:
        segments, fields = self._prompt.segments, self._prompt.fields
        message_index = segments[position - 1].message_index
        if message_index == TOOLS_INDEX:
            return self._mark_last_tool()
        if position < len(segments) and not segments[position].content_block_count:
            return False  # inside a tool result
        start = position
        while start and segments[start - 1].message_index == message_index:
            start -= 1
        part_index = sum(bool(each.content_block_count) for each in segments[start:position]) - 1
        if message_index < 0:  # `instructions` takes only a string
            return self._api == "messages" and self._mark_part((fields.instructions,), part_index)
        if isinstance(messages := self._body[fields.messages], str):
            if parts := self._copy_with_marker(messages, 0):
                self._body[fields.messages] = [{"role": "user", "content": parts}]
            return bool(parts)
        message = messages[message_index]
        if type(message) is not dict or not self._accepts_parts(message):
            return False
        key = "output" if "output" in message else "content"
        return key in message and self._mark_part((fields.messages, message_index, key), part_index)

    def _accepts_parts(self, message: dict[str, Any]) -> bool:
        if self._api == "responses":
            is_input = message.get("role") in ("system", "developer", "user")
            return is_input or message.get("type") == "function_call_output"
        # Tool calls follow the content, so a marker on it would not be at the end of the message.
        return not (
            message.get("tool_calls") or message.get("function_call") or message.get("role") == "function"
        )

    def _mark_last_tool(self) -> bool:
        tools = self._body.get("tools")
        if self._api == "responses" or self._hint.field != "cache_control" or type(tools) is not list:
            return False
        for index, tool in reversed(list(enumerate(tools))):
            if type(tool) is dict and not tool.get("defer_loading"):
                self._body = _replace_nested(self._body, ("tools", index), self._add_field(tool))
                return True
        return False

    def _mark_part(self, path: Path, part_index: int) -> bool:
        content: Any = self._body
        for key in path:
            content = content[key]
        if parts := self._copy_with_marker(content, part_index):
            self._body = _replace_nested(self._body, path, parts)
        return bool(parts)

    def _copy_with_marker(self, content: Any, part_index: int) -> list[Any] | None:
        types = _MARKABLE_TYPES[self._api]
        parts = [{"type": types[0], "text": content}] if isinstance(content, str) else content
        if type(parts) is not list or not parts or get_nested(part := parts[part_index], "type") not in types:
            return None
        if part["type"] == types[0] and not str(part.get("text") or "").strip():
            return None  # a marker on empty text is an error
        return [*parts[:part_index], self._add_field(part), *parts[part_index + 1 :]]

    def _add_field(self, block: dict[str, Any]) -> dict[str, Any]:
        return block | {self._hint.field: dict(self._hint.value)}


def _replace_nested(container: Any, path: Path, value: Any) -> Any:
    copied: Any = dict(container) if isinstance(path[0], str) else list(container)
    copied[path[0]] = _replace_nested(container[path[0]], path[1:], value) if path[1:] else value
    return copied

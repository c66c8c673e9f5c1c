"""Converts a `ParsedPrompt` back to readable text, one item for each request field."""

import json
from itertools import groupby
from operator import attrgetter

import msgspec
from msgspec import Struct

from provider_drift._prompts.segments import ParsedPrompt, Segment


class PromptField(Struct, frozen=True, kw_only=True, gc=False):
    """The tool list, the instructions or one message."""

    path: str
    message_index: int
    role: str
    text: str
    """Text parts as they are, and other parts as JSON."""
    attributes: str
    """The message's other keys, such as `role` and `tool_calls`, as JSON."""

    @property
    def content(self) -> tuple[str, str]:
        """Equal for two fields that a server renders equally, whatever their positions."""
        return self.text, self.attributes


def render_fields(prompt: ParsedPrompt) -> list[PromptField]:
    fields = []
    for message_index, group in groupby(prompt.segments, attrgetter("message_index")):
        segments = list(group)
        headers = dict.fromkeys(each.data[: each.header_bytes] for each in segments if each.header_bytes)
        field = PromptField(
            path=prompt.fields.format_path(message_index),
            message_index=message_index,
            role=str(segments[0].role),
            text="".join(map(_render_content, segments)),
            attributes=" ".join(map(_convert_to_json, headers)),
        )
        fields.append(field)
    return fields


def _render_content(segment: Segment) -> str:
    data = segment.data[segment.header_bytes :]
    if segment.encoding == "media_hash":
        return f"<media {data[:8].hex()}>"
    return data.decode() if segment.encoding == "text" else _convert_to_json(data)


def _convert_to_json(data: bytes) -> str:
    value = msgspec.msgpack.decode(data)
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=repr)

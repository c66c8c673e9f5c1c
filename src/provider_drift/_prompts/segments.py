"""A prompt as segments, in the order in which a server renders them, without cache markers.

A `ParsedPrompt` holds prompt text, so it is released when the history lookup ends.
"""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

TOOLS_INDEX, INSTRUCTIONS_INDEX = -2, -1
SYSTEM_ROLES = ("system", "developer")
CACHE_KEY_SETTINGS = frozenset(
    (
        "response_format",
        "text",
        "reasoning",
        "reasoning_effort",
        "thinking",
        "output_config",
        "tool_choice",
        "parallel_tool_calls",
        "verbosity",
        "service_tier",
        "speed",
        "prompt_cache_key",
        "cache_salt",
        "chat_template_kwargs",
    )
)
"""Request arguments that are part of some provider's cache key."""

type SegmentEncoding = Literal["text", "msgpack", "media_hash"]
type SettingHashes = tuple[tuple[str, int], ...]


def _convert_to_builtin(value: Any) -> Any:
    if isinstance(value, str):
        return value[:]
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_unset=True, mode="json")
    raise TypeError(f"{type(value).__name__} is not JSON serializable")


# A server ignores the order of a message's keys, but renders that of a schema.
encode_sorted = msgspec.msgpack.Encoder(enc_hook=_convert_to_builtin, order="deterministic").encode
encode_json = msgspec.json.Encoder(enc_hook=_convert_to_builtin).encode


class Segment(Struct, kw_only=True, gc=False):
    """The tool list, the instructions, or one message or content part."""

    data: bytes
    """Text comes last and has no length prefix, so appending to it leaves earlier bytes unchanged."""
    message_index: int
    """Or `TOOLS_INDEX` or `INSTRUCTIONS_INDEX`."""
    role: object
    """Is "assistant" for all model output, and "system" for tools and system text."""
    header_bytes: int = 0
    """`data` starts with the message's other fields, as MessagePack."""
    encoding: SegmentEncoding = "text"
    """Of `data` after the header. The tool list is JSON text."""
    content_block_count: int = 1
    """How many content blocks a provider's marker lookback counts for it, including tool calls."""


class FieldNames(Struct, frozen=True, kw_only=True, gc=False):
    """The request fields that hold a prompt."""

    messages: str
    instructions: str = "instructions"

    def format_path(self, message_index: int) -> str:
        if message_index < 0:
            return "tools" if message_index == TOOLS_INDEX else self.instructions
        return "prompt" if self.messages == "prompt" else f"{self.messages}[{message_index}]"


class ParsedPrompt(Struct, kw_only=True, eq=False, gc=False):
    """Each `_count` field is the number of segments before a position."""

    fields: FieldNames
    segments: list[Segment] = []
    tools: list[Any] = []
    marker_segment_counts: tuple[int, ...] = ()
    media_segment_count: int = 0
    """Up to the last image, audio or file."""
    ttl_seconds: float | None = None
    has_default_ttl_marker: bool = False
    settings: SettingHashes = ()
    requires_markers: bool = False
    """The request disables automatic caching."""
    previous_response_id: str | None = None
    """The server inserts that response's input and output after the tools and the instructions."""

    def get_field_path(self, segment_index: int) -> str:
        return self.fields.format_path(self.segments[segment_index].message_index)

    def count_field_characters(self, segment_index: int, size_bytes: int) -> int:
        """Return the length of a field's text up to `size_bytes` into its segment at `segment_index`."""
        last = self.segments[segment_index]
        return sum(
            len(each.data[each.header_bytes : size_bytes if each is last else None].decode(errors="ignore"))
            for each in self.segments[: segment_index + 1]
            if each.message_index == last.message_index and each.encoding == "text"
        )

    def count_system_segments(self) -> int:
        """Return the number of leading segments that are tools, instructions or system messages."""
        for index, segment in enumerate(self.segments):
            if segment.role not in SYSTEM_ROLES:
                return index
        return len(self.segments)

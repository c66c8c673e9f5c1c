"""Adds tools, messages, cache markers and settings to a `ParsedPrompt`, for every request format."""

import re
from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from provider_drift._prompts.segments import (
    CACHE_KEY_SETTINGS,
    SYSTEM_ROLES,
    TOOLS_INDEX,
    ParsedPrompt,
    Segment,
    encode_json,
    encode_sorted,
)

MAX_MESSAGE_COUNT = 50_000
_MAX_MARKER_COUNT = 8
_MEDIA_HASH_REPEAT_COUNT = 400
"""The token count of media is unrelated to its size, so its segment is always 3,200 bytes."""
_MEDIA_KEYS = ("image_url", "input_audio", "file", "file_data", "file_id", "file_url", "video_url", "source")
_MARKER_KEYS = frozenset(("cache_control", "prompt_cache_breakpoint"))
_OPTION_KEYS = CACHE_KEY_SETTINGS | {"cache_control", "prompt_cache_retention", "prompt_cache_options"}
_MODEL_OUTPUT_TYPES = ("reasoning", "compaction", "mcp_list_tools", "mcp_approval_request")
"""Responses items without a role. So are tool calls, whose types end with "_call"."""
_TTL_PATTERN = re.compile(r"(\d{1,4})([smh])")
_CLAUDE_TTLS = {"30m": "5m", "12h": "1h"}
"""How Cloudflare maps `prompt_cache_options.ttl` to the two TTLs that Claude has."""
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600}
_SECONDS_BY_RETENTION = {"in_memory": 300.0, "in-memory": 300.0, "24h": 1800.0}


def add_tools(prompt: ParsedPrompt, tools: Any) -> None:
    prompt.tools = list(map(_remove_markers, tools)) if type(tools) is list else [tools]
    prompt.segments.append(Segment(data=encode_json(prompt.tools), message_index=TOOLS_INDEX, role="system"))
    if type(tools) is list and prompt.tools != tools:  # compares identical items at once
        for tool in tools:
            add_marker(prompt, tool)


def add_message(prompt: ParsedPrompt, index: int, message: Any) -> None:
    segments = prompt.segments
    if type(message) is not dict:
        segments.append(
            Segment(data=encode_sorted(message), message_index=index, role=None, encoding="msgpack")
        )
        return
    has_marker = not _MARKER_KEYS.isdisjoint(message)
    fields = _remove_markers(message) if has_marker else message.copy()
    content = fields.pop("output" if "output" in fields else "content", None)
    role, header = fields.get("role"), encode_sorted(fields)
    if role is None:
        item_type = str(fields.get("type"))
        role = "assistant" if item_type.endswith("_call") or item_type in _MODEL_OUTPUT_TYPES else None
    elif role in SYSTEM_ROLES:
        role = "system"
    if type(content) is list and content:
        for part in content:
            add_part(prompt, index, role, header, part)
    else:
        add_content(prompt, index, role, header, content)
    if role == "assistant" and type(tool_calls := fields.get("tool_calls")) is list and tool_calls:
        segments[-1].content_block_count = bool(content) + len(tool_calls)
    if has_marker:
        add_marker(prompt, message)


def add_content(prompt: ParsedPrompt, index: int, role: object, header: bytes, content: Any) -> None:
    """Add `content` as one segment of the message at `index`, whose other fields are encoded in `header`."""
    is_text = isinstance(content, str)
    segment = Segment(
        data=header + (content.encode() if is_text else encode_sorted(content)),
        message_index=index,
        role=role,
        header_bytes=len(header),
        encoding="text" if is_text else "msgpack",
    )
    prompt.segments.append(segment)


def add_part(prompt: ParsedPrompt, index: int, role: object, header: bytes, part: Any) -> None:
    """Add one content part and its marker. The other parameters are those of `add_content`."""
    # One text part equals a plain string: apps convert to it to add a marker.
    if isinstance(text := part.get("text") if type(part) is dict else part, str):
        add_content(prompt, index, role, header, text)
    elif type(part) is dict and any(map(part.__contains__, _MEDIA_KEYS)):
        data = xxh3_64_digest(encode_sorted(_remove_markers(part))) * _MEDIA_HASH_REPEAT_COUNT
        prompt.segments.append(Segment(data=data, message_index=index, role=role, encoding="media_hash"))
        prompt.media_segment_count = len(prompt.segments)
    else:
        add_content(prompt, index, role, header, _remove_markers(part))
    add_marker(prompt, part)


def add_options(prompt: ParsedPrompt, body: Mapping[str, Any]) -> None:
    if _OPTION_KEYS.isdisjoint(body):
        return
    names = sorted(name for name in CACHE_KEY_SETTINGS.intersection(body) if body[name] is not None)
    prompt.settings = tuple((name, xxh3_64_intdigest(encode_json(body[name]))) for name in names)
    if retention_seconds := _SECONDS_BY_RETENTION.get(body.get("prompt_cache_retention", "")):
        prompt.ttl_seconds = max(prompt.ttl_seconds or 0, retention_seconds)
    if type(cache_options := body.get("prompt_cache_options")) is dict:
        ttl = str(cache_options.get("ttl"))
        is_claude = "claude" in str(body.get("model")).lower()
        _extend_ttl(prompt, {"ttl": _CLAUDE_TTLS.get(ttl, ttl) if is_claude else ttl})
        prompt.requires_markers = cache_options.get("mode") == "explicit"
    add_marker(prompt, {"cache_control": body.get("cache_control")})


def add_marker(prompt: ParsedPrompt, item: Any) -> None:
    """If `item` has a cache marker, record one after the last segment."""
    if type(item) is dict and (marker := item.get("cache_control") or item.get("prompt_cache_breakpoint")):
        counts = (*prompt.marker_segment_counts, len(prompt.segments))
        prompt.marker_segment_counts = counts[-_MAX_MARKER_COUNT:]
        prompt.has_default_ttl_marker |= type(marker) is not dict or marker.get("ttl") in (None, "5m")
        _extend_ttl(prompt, marker)


def _extend_ttl(prompt: ParsedPrompt, options: Any) -> None:
    if type(options) is dict and (ttl := _TTL_PATTERN.fullmatch(str(options.get("ttl")))):
        prompt.ttl_seconds = max(prompt.ttl_seconds or 0, int(ttl[1]) * _SECONDS_BY_UNIT[ttl[2]])


def _remove_markers(item: Any) -> Any:
    if type(item) is not dict or _MARKER_KEYS.isdisjoint(item):
        return item
    return {key: value for key, value in item.items() if key not in _MARKER_KEYS}

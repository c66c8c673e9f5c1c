"""The fields of a Messages body or event that have no equivalent in OpenAI's formats."""

from typing import Any

from msgspec import Raw, Struct

from provider_drift._formats.decoding import Count, LenientDecoder


class CacheCreation(Struct, gc=False):
    ephemeral_5m_input_tokens: Count = None
    ephemeral_1h_input_tokens: Count = None


class OutputDetails(Struct, gc=False):
    thinking_tokens: Count = None


class ServerToolUse(Struct, gc=False):
    web_search_requests: Count = None
    web_fetch_requests: Count = None


class Iteration(Struct, gc=False):
    type: str | None = None


class UsagePayload(Struct, gc=False):
    input_tokens: Count = None
    """Without cache reads and writes."""
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: CacheCreation | None = None
    output_tokens_details: OutputDetails | None = None
    server_tool_use: ServerToolUse | None = None
    iterations: list[Iteration] | None = None
    speed: str | None = None
    inference_geo: str | None = None


class MissReason(Struct, gc=False):
    type: str | None = None
    cache_missed_input_tokens: Count = None


class Diagnostics(Struct, gc=False):
    cache_miss_reason: MissReason | None = None


class ContextManagement(Struct, gc=False):
    applied_edits: Any = None


class ContentBlock(Struct, gc=False):
    type: str | None = None
    name: str | None = None


class Delta(Struct, gc=False):
    stop_reason: str | None = None
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None


class Message(Struct, gc=False):
    content: list[ContentBlock] | None = None
    stop_reason: str | None = None
    usage: UsagePayload | None = None
    diagnostics: Diagnostics | None = None
    context_management: ContextManagement | None = None


class Payload(Message, gc=False):
    """A response body or an event."""

    type: str | None = None
    message: Message | None = None
    content_block: ContentBlock | None = None
    delta: Delta | None = None


class MessageStart(Struct, gc=False):
    message: Raw


decoder = LenientDecoder(Payload)

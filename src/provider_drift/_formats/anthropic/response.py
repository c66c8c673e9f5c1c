"""Accumulates the payloads of a Messages response into one `ResponseInfo`."""

import json
import re

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from provider_drift._formats.anthropic.payloads import (
    ContentBlock,
    Message,
    MessageStart,
    UsagePayload,
    decoder,
)
from provider_drift._formats.anthropic.usage import merge_usage, parse_usage
from provider_drift._formats.sse import Accumulator, EventPattern, compile_event_pattern
from provider_drift._records import ProviderDiagnostics, ResponseInfo, Route
from provider_drift._sanitize import sanitize_label

# A quote inside a JSON string is escaped, so generated text cannot match these keys.
_EVENT_PATTERNS = (
    compile_event_pattern(b'"message_', rb'(?:delta|stop)"', is_trailing=True),
    compile_event_pattern(b'_tool_use"', rb"\s*[,}]"),
    compile_event_pattern(b'"error"', rb"(?!\s*:\s*null)"),
)
_TOKEN_REGEX = re.compile(b'"content_block_delta"')
_HOSTED_TOOL_BLOCK_TYPES = ("server_tool_use", "mcp_tool_use")
_TOKEN_BLOCK_TYPES = ("tool_use", "redacted_thinking", *_HOSTED_TOOL_BLOCK_TYPES)
_REASONS_WITHOUT_VERDICT = (None, "previous_message_not_found", "unavailable")
_decode_message_start = msgspec.json.Decoder(MessageStart).decode


def _extract_message(message_start: bytes) -> bytes:
    try:
        return bytes(_decode_message_start(message_start).message)
    except ValueError, msgspec.DecodeError:
        return json.dumps(json.loads(message_start)["message"]).encode()


class MessagesAccumulator(Struct, kw_only=True, eq=False, gc=False):
    """Implements `sse.Accumulator`."""

    envelope: Accumulator
    """Reads what gateways send alike in every format: the ID, model, upstream, cost and error."""
    has_final_event: bool = False
    _usage: UsagePayload | None = None
    _is_usage_final: bool = False
    _stop_reason: str | None = None
    _diagnostics: ProviderDiagnostics | None = None
    _is_multi_pass: bool = False
    _has_fees: bool = False

    def get_event_patterns(self) -> tuple[EventPattern, ...]:
        return _EVENT_PATTERNS

    def add_event(self, data: bytes) -> bool | None:
        if not (event := decoder.decode_json(data)):
            return None
        match event.type:
            case "content_block_delta":
                delta = event.delta
                return bool(delta and (delta.text or delta.thinking or delta.partial_json))
            case "content_block_start" if event.content_block:
                self._add_block(event.content_block)
                return event.content_block.type in _TOKEN_BLOCK_TYPES
            case "message_start" if event.message:
                self.envelope.add_event(_extract_message(data))
                self._add_message(event.message)
            case "message_stop":
                self.has_final_event = True
            case "ping":
                return None
            case "content_block_stop":
                pass
            case _:  # `message_delta`, an error, or a whole message in place of a stream
                self.envelope.add_event(data)
                self._add_message(event)
                self._is_usage_final |= event.usage is not None
                if event.delta and event.delta.stop_reason:
                    self._stop_reason = event.delta.stop_reason
        return False

    def get_token_regex(self) -> re.Pattern[bytes]:
        return _TOKEN_REGEX

    def add_body(self, body: bytes) -> bool:
        if message := decoder.decode_json(body):
            self._add_message(message)
            self._is_usage_final = True
        return self.envelope.add_body(body)

    def _add_message(self, message: Message) -> None:
        self._stop_reason = message.stop_reason or self._stop_reason
        for block in message.content or ():
            self._add_block(block)
        if usage := message.usage:
            self._usage = merge_usage(self._usage, usage) if self._usage else usage
        if message.context_management and message.context_management.applied_edits:
            self._is_multi_pass = True  # the counts describe the server's edit of the prompt
        reason = message.diagnostics.cache_miss_reason if message.diagnostics else None
        if reason and reason.type not in _REASONS_WITHOUT_VERDICT:
            missed_tokens = reason.cache_missed_input_tokens
            self._diagnostics = ProviderDiagnostics(reason=reason.type, missed_tokens=missed_tokens)

    def _add_block(self, block: ContentBlock) -> None:
        if block.type in _HOSTED_TOOL_BLOCK_TYPES:
            self._is_multi_pass = True
            self._has_fees |= "code_execution" in (block.name or "")  # billed by container time

    def get_route(self) -> Route:
        return self.envelope.get_route()

    def build_response_info(self, is_at_end: bool) -> ResponseInfo:
        response, usage = self.envelope.build_response_info(is_at_end), None
        if self._usage and not response.is_replayed:
            usage = parse_usage(
                self._usage,
                is_final=self._is_usage_final,
                is_multi_pass=self._is_multi_pass,
                has_fees=self._has_fees,
            )
        stop_reason = sanitize_label(self._stop_reason)
        return replace(
            response,
            usage=usage,
            is_complete=response.is_complete or self.has_final_event or stop_reason is not None,
            finish_reasons=(stop_reason,) if stop_reason else None,
            diagnostics=self._diagnostics,
        )

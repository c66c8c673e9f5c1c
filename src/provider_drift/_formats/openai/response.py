"""Accumulates a response's headers and payloads into one `ResponseInfo`."""

import re
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from provider_drift._formats.decoding import get_nested
from provider_drift._formats.openai.payloads import Body, Payload, Timings, UsagePayload, decoder, has_token
from provider_drift._formats.openai.usage import apply_timings, merge_usage, parse_cost, parse_usage
from provider_drift._formats.sse import EventPattern, compile_event_pattern
from provider_drift._gateways.headers import GatewayHeaders
from provider_drift._records import ProviderDiagnostics, RequestInfo, ResponseInfo, Route
from provider_drift._sanitize import sanitize_label

MAX_CHOICE_COUNT = 128
_MIN_VECTOR_SKIP_BYTES = 16 * 2**10
_OLLAMA_PORT = 11434
_ITEM_TYPES_WITH_FEE = frozenset(
    ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "x_search_call")
)
# The provider ran a tool or compacted the context, and then sampled the model again.
_MULTI_PASS_ITEM_TYPES = _ITEM_TYPES_WITH_FEE | {"mcp_call", "shell_call_output", "compaction"}
# Portkey sends the type of Anthropic's error event as the finish reason.
_ERROR_REASON_SUFFIXES = ("error", "ERROR", "request_too_large", "insufficient_system_resource")
_FINAL_EVENT_TYPES = ("response.completed", "response.incomplete", "response.failed")
# A less strict pattern could match an echoed prompt or key.
_ERROR_CODE_PATTERN = re.compile(r"[a-z_]{1,48}|[A-Za-z]{1,32}Error|[1-5]\d\d")

_compile_trailing_pattern = partial(compile_event_pattern, is_trailing=True)
# A quote inside a JSON string is escaped, so generated text cannot match these keys.
_COMMON_PATTERNS = (
    compile_event_pattern(b'"error"', rb"(?!\s*:\s*null)"),
    _compile_trailing_pattern(b"[DONE]"),
)
_RESPONSES_PATTERNS = (_compile_trailing_pattern(b'"response"', rb"\s*:\s*\{"), *_COMMON_PATTERNS)
_CHAT_PATTERNS = (
    compile_event_pattern(b'usage"', rb"\s*:\s*\{"),
    _compile_trailing_pattern(b'finish_reason"', rb'\s*:\s*"[^"]'),
    _compile_trailing_pattern(b'_metadata"', rb"\s*:\s*\{"),
    _compile_trailing_pattern(b'"cost"', rb"\s*:\s*\{"),
    *_COMMON_PATTERNS,
)
_CHAT_TOKEN_REGEX = re.compile(rb'"(?:content|reasoning|reasoning_content|arguments)": ?"[^"]')
_RESPONSES_TOKEN_REGEX = re.compile(rb'"delta": ?"[^"]')
_BIFROST_REPLAY_PATTERN = compile_event_pattern(b'"cache_hit"', rb"\s*:\s*true")


def _get_error_type(error: Any) -> str:
    for code in (get_nested(error, "code"), get_nested(error, "type")):
        if type(code) in (str, int) and _ERROR_CODE_PATTERN.fullmatch(str(code)):
            return str(code)
    return "_OTHER"


def _decode_without_vectors(body: bytes) -> Payload | None:
    """Decode an embeddings response without its vectors, if they are its only list."""
    start, end = body.find(b"["), body.rfind(b"]")
    payload = decoder.decode_json(body[: start + 1] + body[end:]) if 0 < start < end else None
    return payload if payload and payload.usage and payload.model else None


class ResponseAccumulator(Struct, kw_only=True, eq=False, gc=False):
    """Implements `sse.Accumulator`."""

    request: RequestInfo
    headers: GatewayHeaders
    has_final_event: bool = False
    _id: str | None = None
    _model: str | None = None
    _provider: Any = None
    _gateway: str | None = None
    _server_software: str | None = None
    _service_tier: str | None = None
    _error_type: str | None = None
    _usage: UsagePayload | None = None
    _timings: Timings | None = None
    _cost_usd: float | None = None
    _diagnostics: ProviderDiagnostics | None = None
    _finish_reasons: dict[int, str] = {}
    _has_tool_fees: bool = False
    _is_multi_pass: bool = False
    _is_replayed: bool = False
    _is_queued: bool = False

    def get_event_patterns(self) -> tuple[EventPattern, ...]:
        patterns = _RESPONSES_PATTERNS if self.request.api == "responses" else _CHAT_PATTERNS
        is_bifrost = "bifrost" in (self._gateway, self.headers.gateway)
        return (*patterns, _BIFROST_REPLAY_PATTERN) if is_bifrost else patterns

    def add_event(self, data: bytes) -> bool | None:
        if data.startswith(b"[DONE]"):
            self.has_final_event = True
        elif payload := decoder.decode_json(data):
            self._add_payload(payload)
            return has_token(payload)
        return None

    def get_token_regex(self) -> re.Pattern[bytes]:
        return _RESPONSES_TOKEN_REGEX if self.request.api == "responses" else _CHAT_TOKEN_REGEX

    def add_body(self, body: bytes) -> bool:
        has_vectors = self.request.api == "embeddings" and len(body) > _MIN_VECTOR_SKIP_BYTES
        complete = (has_vectors and _decode_without_vectors(body)) or decoder.decode_json(body)
        if payload := complete or decoder.decode_truncated_json(body):
            self._add_payload(payload)
        return complete is not None

    def _add_payload(self, payload: Payload) -> None:
        body: Body = payload
        if event_type := payload.type:
            body = payload.response or payload
            if event_type in _FINAL_EVENT_TYPES:
                self.has_final_event = True
            if body is not payload and payload.extra_fields:
                self._add_extensions(payload)
            if event_type in ("error", "response.failed"):
                self._add_error(body.error or {"code": payload.code})
            elif body is payload and event_type.startswith("response."):
                return
        self._id = self._id or body.id
        self._model = body.model or self._model
        self._provider = body.provider or self._provider
        for choice in body.choices or ():
            if reason := choice.finish_reason:
                self._finish_reasons[(choice.index or 0) % MAX_CHOICE_COUNT] = sanitize_label(reason) or ""
            if choice.error or (reason and reason.endswith(_ERROR_REASON_SUFFIXES)):
                self._add_error(choice.error or {"code": None if reason == "error" else reason})
            if choice.usage:
                self._add_usage(choice.usage)
            if (message := choice.delta or choice.message) and message.provider_metadata:
                if provider := get_nested(message.provider_metadata, "gateway", "routing", "finalProvider"):
                    self._provider, self._gateway = provider, "vercel"
        if body.status and not body.choices:
            self._add_response_status(body)
        if body.error:
            self._add_error(body.error)
        if body.service_tier:
            self._service_tier = body.service_tier
        if fingerprint := body.system_fingerprint:
            if fingerprint == "fp_ollama":
                self._server_software = "ollama"
            elif fingerprint.startswith("vllm"):
                self._server_software = "vllm"
        if body.openrouter_metadata or body.extra_fields or body.x_groq or body.timings or body.cost:
            self._add_extensions(body)
        if body.usage:
            self._add_usage(body.usage)

    def _add_response_status(self, body: Body) -> None:
        self._is_queued = body.status in ("queued", "in_progress")
        items = body.output or ()
        item_types = {item.type for item in items}
        self._has_tool_fees = not _ITEM_TYPES_WITH_FEE.isdisjoint(item_types)
        self._is_multi_pass = not _MULTI_PASS_ITEM_TYPES.isdisjoint(item_types) or (
            "tool_search_call" in item_types and any(item.execution == "server" for item in items)
        )
        if body.status == "failed":
            self._add_error(body.error)
        elif body.status in ("completed", "incomplete"):
            if body.status == "completed":
                self._finish_reasons[0] = "tool_calls" if "function_call" in item_types else "stop"
            else:
                reason = sanitize_label(get_nested(body.incomplete_details, "reason")) or "incomplete"
                self._finish_reasons[0] = "length" if reason == "max_output_tokens" else reason
        if result := body.prompt_cache_diagnostics:
            if result.type == "cache_hit" or (result.type == "cache_miss" and result.reason):
                missed_tokens = result.cache_missed_tokens
                self._diagnostics = ProviderDiagnostics(reason=result.reason, missed_tokens=missed_tokens)

    def _add_extensions(self, body: Body) -> None:
        if type(endpoints := get_nested(body.openrouter_metadata, "endpoints", "available")) is list:
            selected = [each.get("provider") for each in endpoints if get_nested(each, "selected") is True]
            self._provider, self._gateway = selected[0] if selected else self._provider, "openrouter"
        if bifrost := body.extra_fields:
            if bifrost.provider:
                self._provider, self._gateway = bifrost.provider, "bifrost"
            if bifrost.cost:
                self._cost_usd = bifrost.cost.total_cost
            if get_nested(bifrost.cache_debug, "cache_hit") is True:
                self._is_replayed = True
        if body.x_groq:
            self._server_software = "groq"
            if body.x_groq.usage:
                self._add_usage(body.x_groq.usage)
            if error := body.x_groq.error:
                self._add_error({"code": error} if isinstance(error, str) else error)
        if body.timings and body.timings.prompt_n is not None:
            self._server_software, self._timings = "llama.cpp", body.timings
        if body.cost and not body.cost.diem:  # Venice reports 0 USD for a call paid in its own credits
            self._cost_usd = body.cost.usd

    def _add_usage(self, usage: UsagePayload) -> None:
        self._usage = merge_usage(self._usage, usage) if self._usage else usage

    def _add_error(self, error: Any) -> None:
        self._error_type = self._error_type or _get_error_type(error)
        self._provider = self._provider or get_nested(error, "metadata", "provider_name")

    def get_route(self) -> Route:
        headers = self.headers
        model = headers.model or sanitize_label(self._model)
        if headers.is_replayed or self._is_replayed:
            return None, model  # a replayed response names the upstream of the original call
        provider, upstream = sanitize_label(self._provider), headers.upstream
        if not upstream:
            return provider, model
        if provider and not headers.is_custom_upstream and not upstream.lower().startswith(provider.lower()):
            return sanitize_label(f"{upstream}/{provider}"), model  # chained gateways
        return upstream, model

    def build_response_info(self, is_at_end: bool) -> ResponseInfo:
        request, headers, reasons = self.request, self.headers, self._finish_reasons
        upstream, model = self.get_route()
        gateway = headers.gateway or self._gateway or request.server.gateway
        response_id = sanitize_label(self._id)
        if gateway is None and upstream and response_id and response_id.startswith("gen-"):
            gateway = "openrouter"

        usage = cost_usd = input_cost_usd = fee_usd = None
        service_tier = self._service_tier
        is_replayed = headers.is_replayed or self._is_replayed
        if not is_replayed:
            if payload := self._correct_usage():
                usage = parse_usage(
                    payload,
                    is_embeddings=request.api == "embeddings",
                    gateway=gateway,
                    model=(headers.underlying_model or model or request.model or "").lower(),
                    has_tool_fees=self._has_tool_fees,
                    is_multi_pass=self._is_multi_pass,
                )
                cost_usd, input_cost_usd = parse_cost(payload)
                if payload.is_byok and isinstance(payload.cost, float):
                    fee_usd = payload.cost
                service_tier = service_tier or payload.service_tier
            if cost_usd is None:
                # A stream's headers are sent before its cost is known.
                has_header_cost = headers.cost_usd is not None and not request.is_streamed
                cost_usd = headers.cost_usd if has_header_cost else self._cost_usd

        if request.is_streamed:
            is_complete = self.has_final_event or bool(reasons and (is_at_end or usage))
        else:
            has_fields = bool(reasons or usage or is_replayed or response_id or model)
            is_complete = is_at_end and has_fields and not self._is_queued
        return ResponseInfo(
            upstream=upstream,
            gateway=gateway,
            model=model,
            id=response_id,
            error_type=self._error_type,
            is_complete=is_complete,
            is_replayed=is_replayed,
            usage=usage,
            cost_usd=cost_usd,
            input_cost_usd=input_cost_usd,
            gateway_fee_usd=fee_usd,
            finish_reasons=tuple([reasons[index] for index in sorted(reasons)]) or None,
            service_tier=service_tier and sanitize_label(service_tier),
            diagnostics=self._diagnostics,
            billing_provider=headers.billing_provider or upstream,
            underlying_model=headers.underlying_model,
            server_software=self._server_software,
        )

    def _correct_usage(self) -> UsagePayload | None:
        usage, server = self._usage, self.request.server
        if self._timings:
            return apply_timings(usage, self._timings)
        if usage and self.headers.cache_read_tokens is not None:
            return replace(usage, cached_tokens=self.headers.cache_read_tokens)
        if usage and usage.input_tokens_details and not usage.input_tokens_details.cached_tokens:
            if self._server_software == "ollama" or server.port == _OLLAMA_PORT or "ollama" in server.host:
                # A constant in older versions. After the first hit, an absent count is a miss.
                return replace(usage, input_tokens_details=None)
        return usage

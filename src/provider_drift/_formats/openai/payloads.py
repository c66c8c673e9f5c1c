"""The fields that are read from a JSON body or event."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from provider_drift._formats.decoding import Count, LenientDecoder, Usd, get_nested


class CacheWriteDetails(Struct, gc=False):
    """Cache writes by TTL, under Anthropic's, Helicone's and Bifrost's field names."""

    ephemeral_5m_input_tokens: Count = None
    ephemeral_1h_input_tokens: Count = None
    write_5m_tokens: Count = None
    write_1h_tokens: Count = None
    cached_write_tokens_5m: Count = None
    cached_write_tokens_1h: Count = None


class TokenDetails(Struct, gc=False):
    cached_tokens: Count = None
    cached_read_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_write_tokens: Count = None
    cache_creation_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cached_write_tokens: Count = None
    caching_tokens: Count = None
    created_cache_tokens: Count = None
    cache_creation: CacheWriteDetails | None = None
    cache_creation_token_details: CacheWriteDetails | None = None
    cache_write_details: CacheWriteDetails | None = None
    cached_write_token_details: CacheWriteDetails | None = None
    tool_use_tokens: Count = None
    web_search_requests: Count = None
    num_search_queries: Count = None
    reasoning_tokens: Count = None
    audio_tokens: Count = None
    image_tokens: Count = None


class CostDetails(Struct, gc=False):
    total_cost: Usd = None
    usd: Usd = None
    diem: Usd = None
    upstream_inference_cost: Usd = None
    upstream_inference_prompt_cost: Usd = None
    upstream_inference_input_cost: Usd = None


class UsagePayload(Struct, gc=False):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    input_tokens: Count = None
    output_tokens: Count = None
    total_tokens: Count = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None
    cache_read_input_tokens: Count = None
    cached_tokens: Count = None
    prompt_cache_hit_tokens: Count = None
    num_cached_tokens: Count = None
    cache_creation_input_tokens: Count = None
    tensorzero_provider_cache_write_input_tokens: Count = None
    cache_creation: CacheWriteDetails | None = None
    reasoning_tokens: Count = None
    server_tool_use: dict[str, Any] | None = None
    server_tool_use_details: dict[str, Any] | None = None
    num_server_side_tools_used: Count = None
    num_sources_used: Count = None
    num_search_queries: Count = None
    iterations: list[Any] | None = None
    speed: str | None = None
    cost: CostDetails | Usd = None
    cost_details: CostDetails | None = None
    cost_in_usd_ticks: Annotated[int, Meta(ge=0, lt=10**18)] | None = None
    estimated_cost: Usd = None
    tensorzero_cost: Usd = None
    is_byok: bool | None = None
    service_tier: str | None = None


class Timings(Struct, gc=False):
    cache_n: Count = None
    prompt_n: Count = None
    predicted_n: Count = None


class Extension(Struct, gc=False):
    """Groq's `x_groq` and Bifrost's `extra_fields`."""

    usage: UsagePayload | None = None
    provider: str | None = None
    cost: CostDetails | None = None
    error: Any = None
    cache_debug: Any = None


class Diagnostics(Struct, gc=False):
    type: str | None = None
    reason: str | None = None
    cache_missed_tokens: Count = None


class Message(Struct, gc=False):
    provider_metadata: Any = None


class Delta(Message, gc=False):
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None
    refusal: Any = None
    tool_calls: Any = None
    function_call: Any = None
    audio: Any = None


class Choice(Struct, gc=False):
    index: int | None = 0
    finish_reason: str | None = None
    delta: Delta | None = None
    message: Message | None = None
    text: str | None = None
    error: Any = None
    usage: UsagePayload | None = None


class OutputItem(Struct, gc=False):
    type: str | None = None
    execution: str | None = None


class Body(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    provider: str | None = None
    choices: list[Choice] | None = None
    usage: UsagePayload | None = None
    error: Any = None
    service_tier: str | None = None
    system_fingerprint: str | None = None
    status: str | None = None
    output: list[OutputItem] | None = None
    incomplete_details: Any = None
    prompt_cache_diagnostics: Diagnostics | None = None
    openrouter_metadata: Any = None
    extra_fields: Extension | None = None
    x_groq: Extension | None = None
    timings: Timings | None = None
    cost: CostDetails | None = None


class Payload(Body, gc=False):
    """A response body, a chat event or a Responses event."""

    type: str | None = None
    response: Body | None = None
    item: OutputItem | None = None
    delta: Any = None
    code: Any = None


decoder = LenientDecoder(Payload)


def has_token(event: Payload) -> bool:
    """Return whether `event` contains text, reasoning, a refusal, audio or a tool call."""
    for choice in event.choices or ():
        if choice.text or ((delta := choice.delta) and _has_content(delta)):
            return True
    if event.item:
        return event.item.type in ("function_call", "custom_tool_call")
    return bool(event.delta and event.type and event.type.endswith(".delta"))


def _has_content(delta: Delta) -> bool:
    return bool(
        delta.content
        or delta.reasoning
        or delta.reasoning_content
        or delta.reasoning_details
        or delta.refusal
        or delta.tool_calls
        or delta.function_call
        or (delta.audio and (get_nested(delta.audio, "data") or get_nested(delta.audio, "transcript")))
    )

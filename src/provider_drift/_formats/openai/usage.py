"""Reads token counts and reported cost from the fields that each provider uses."""

from msgspec import Struct
from msgspec.structs import asdict, replace

from provider_drift._formats.openai.payloads import Timings, TokenDetails, UsagePayload
from provider_drift._records import Usage
from provider_drift._sanitize import sanitize_label

_NO_DETAILS = TokenDetails()
_XAI_TICKS_PER_USD = 1e10
_FREE_TOOL_COUNTERS = ("web_fetch_requests", "tool_search_requests")


def _select_count(*counts: int | None) -> int | None:
    """Return the first positive count: a gateway can send a default 0 beside the provider's own field."""
    result = None
    for count in counts:
        if count is not None:
            if count:
                return count
            result = 0
    return result


def _is_empty(usage: UsagePayload) -> bool:
    return not (usage.prompt_tokens or usage.completion_tokens or usage.input_tokens or usage.output_tokens)


def merge_usage(earlier: UsagePayload, later: UsagePayload) -> UsagePayload:
    """Merge running totals: a value in `later` replaces the one in `earlier`, unless it is empty."""
    if _is_empty(later) and not _is_empty(earlier):
        return replace(earlier, cost=later.cost or earlier.cost)
    return _merge_fields(earlier, later)


def _merge_fields[T: Struct](earlier: T, later: T) -> T:
    fields = asdict(earlier)
    for name, new in asdict(later).items():
        if isinstance(new, Struct) and type(new) is type(fields[name]):
            fields[name] = _merge_fields(fields[name], new)
        elif new or fields[name] is None:
            fields[name] = new
    return type(earlier)(**fields)


def apply_timings(usage: UsagePayload | None, timings: Timings) -> UsagePayload:
    """Add llama.cpp's counters, which have lower precedence than the fields of `usage`."""
    if usage:
        return replace(usage, cached_tokens=timings.cache_n)
    total = None if timings.cache_n is None else timings.cache_n + (timings.prompt_n or 0)
    return UsagePayload(
        prompt_tokens=total, completion_tokens=timings.predicted_n, cached_tokens=timings.cache_n
    )


def parse_usage(
    usage: UsagePayload,
    *,
    is_embeddings: bool,
    gateway: str | None,
    model: str,
    has_tool_fees: bool,
    is_multi_pass: bool = False,
) -> Usage | None:
    """Normalize `usage`. `has_tool_fees` and `is_multi_pass` come from the response's output items."""
    input_tokens, output_tokens = usage.prompt_tokens, usage.completion_tokens
    if input_tokens is None and output_tokens is None:
        input_tokens, output_tokens = usage.input_tokens, usage.output_tokens
    inputs = usage.prompt_tokens_details or usage.input_tokens_details or _NO_DETAILS
    outputs = usage.completion_tokens_details or usage.output_tokens_details or _NO_DETAILS
    read_tokens = _select_count(
        inputs.cached_tokens,
        usage.cache_read_input_tokens,
        usage.prompt_cache_hit_tokens,
        usage.num_cached_tokens,
        usage.cached_tokens,
        inputs.cached_read_tokens,
        inputs.cache_read_input_tokens,
    )
    write_tokens, long_write_tokens = _parse_cache_writes(usage, inputs)
    reasoning_tokens = _select_count(outputs.reasoning_tokens, usage.reasoning_tokens)
    read, write = read_tokens or 0, write_tokens or 0

    if input_tokens is None or output_tokens is None:
        if not input_tokens and is_embeddings:
            input_tokens = usage.total_tokens
        if input_tokens is None and output_tokens is None and read_tokens is None:
            return None
    else:
        gap = (usage.total_tokens or 0) - input_tokens - output_tokens
        if gap >= (inputs.tool_use_tokens or 0):
            gap -= inputs.tool_use_tokens or 0  # Gemini's search results: neither prompt nor output
        if gap <= 0:
            if reasoning_tokens and gateway == "vercel" and "gemini" in model:
                output_tokens += reasoning_tokens  # billed, but in neither total
        elif gap in (read + write, read, write, inputs.audio_tokens):
            # Helicone's `total_tokens` adds the reads that `prompt_tokens` already includes.
            is_read_twice = gateway == "helicone" and gap == read + write and read <= input_tokens
            input_tokens += write if is_read_twice and usage.cache_read_input_tokens is None else gap
        elif gap == reasoning_tokens or (input_tokens and "gemini" in model):  # excluded from the output
            output_tokens += gap
        elif not input_tokens and "gemini" not in model:
            input_tokens = gap
    if input_tokens is not None and read + write > input_tokens:
        input_tokens = _add_excluded_tokens(input_tokens, read, write_tokens, usage, model)
    if input_tokens == 0:  # a placeholder, as are the cache counts beside it
        input_tokens = read_tokens = write_tokens = long_write_tokens = None

    uses_tools, has_reported_fees = _detect_hosted_tools(usage, inputs, outputs)
    is_search_model = "-search-" in model and "gpt-" in model  # has a fee that usage does not show
    has_media = inputs.audio_tokens or outputs.audio_tokens or outputs.image_tokens
    return Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=read_tokens,
        cache_write_tokens=write_tokens,
        long_cache_write_tokens=long_write_tokens,
        reasoning_tokens=reasoning_tokens,
        speed=usage.speed and sanitize_label(usage.speed.lower()),
        is_multi_pass=is_multi_pass or uses_tools,
        has_extra_charges=bool(has_tool_fees or has_reported_fees or has_media or is_search_model),
    )


def _parse_cache_writes(usage: UsagePayload, inputs: TokenDetails) -> tuple[int | None, int | None]:
    """Return the tokens written to the cache, and the part of them with a TTL of one hour."""
    write_tokens = _select_count(
        inputs.cache_write_tokens,
        inputs.cache_creation_tokens,
        inputs.cache_creation_input_tokens,
        inputs.cached_write_tokens,
        inputs.caching_tokens,
        inputs.created_cache_tokens,
        usage.cache_creation_input_tokens,
        usage.tensorzero_provider_cache_write_input_tokens,
    )
    for split in (
        usage.cache_creation,
        inputs.cache_creation_token_details,
        inputs.cache_write_details,
        inputs.cached_write_token_details,
        inputs.cache_creation,
    ):
        if split is None:
            continue
        short = split.ephemeral_5m_input_tokens or split.write_5m_tokens or split.cached_write_tokens_5m or 0
        long = split.ephemeral_1h_input_tokens or split.write_1h_tokens or split.cached_write_tokens_1h or 0
        if short or long:
            write_tokens = write_tokens or short + long
            # After hosted tools, the split can cover only the first pass.
            return write_tokens, min(long, write_tokens)
    return write_tokens, None


def _add_excluded_tokens(
    input_tokens: int, read_tokens: int, write_tokens: int | None, usage: UsagePayload, model: str
) -> int | None:
    """Correct an input total that is less than the cache counts. Return None if it is undetermined."""
    write = write_tokens or 0
    if max(read_tokens, write) <= input_tokens and (read_tokens == write or "gemini" in model):
        return input_tokens  # Gemini reports the same tokens as read and as written
    if 0 < read_tokens <= input_tokens:
        return None  # the total excludes the writes, and may or may not include the reads
    # Anthropic's own total excludes both counts. Other models' excess reads have no known meaning.
    has_anthropic_counts = write_tokens is not None or usage.cache_read_input_tokens or "claude" in model
    return input_tokens + read_tokens + write if has_anthropic_counts else None


def _detect_hosted_tools(
    usage: UsagePayload, inputs: TokenDetails, outputs: TokenDetails
) -> tuple[bool, bool]:
    """Return whether the provider ran a tool, and whether that can have a fee."""
    has_fee = bool(
        inputs.web_search_requests
        or inputs.tool_use_tokens
        or outputs.num_search_queries
        or usage.num_search_queries
        or usage.num_sources_used
        or usage.num_server_side_tools_used
    )
    if not (usage.server_tool_use or usage.server_tool_use_details or usage.iterations):
        return has_fee, has_fee
    counters = (usage.server_tool_use or {}) | (usage.server_tool_use_details or {})
    used_names = {name for name, count in counters.items() if count}
    has_fee = has_fee or bool(used_names.difference(_FREE_TOOL_COUNTERS))
    return has_fee or bool(used_names) or len(usage.iterations or ()) > 1, has_fee


def parse_cost(usage: UsagePayload) -> tuple[float | None, float | None]:
    """Return the total cost and the input cost, in USD."""
    cost, details = usage.cost, usage.cost_details
    if cost is None:
        ticks = usage.cost_in_usd_ticks  # resellers of xAI's models send a placeholder 0
        if ticks:
            return ticks / _XAI_TICKS_PER_USD, None
        return usage.estimated_cost if usage.tensorzero_cost is None else usage.tensorzero_cost, None
    if not isinstance(cost, float):
        return cost.total_cost, None
    if usage.is_byok:
        upstream_cost = details.upstream_inference_cost if details else None
        cost = cost + upstream_cost if upstream_cost else None
    if details:
        return cost, details.upstream_inference_prompt_cost or details.upstream_inference_input_cost or None
    return cost, None

"""Converts the token counts of a Messages response to totals."""

from msgspec.structs import asdict, replace

from provider_drift._formats.anthropic.payloads import ServerToolUse, UsagePayload
from provider_drift._records import Usage
from provider_drift._sanitize import sanitize_label

_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_NO_TOOL_USE = ServerToolUse()


def _count_input_tokens(usage: UsagePayload) -> int:
    return (
        (usage.input_tokens or 0)
        + (usage.cache_read_input_tokens or 0)
        + (usage.cache_creation_input_tokens or 0)
    )


def merge_usage(earlier: UsagePayload, later: UsagePayload) -> UsagePayload:
    """Replace each count in `earlier` that `later` has. Input counts that are all 0 are placeholders."""
    fields = {name: value for name, value in asdict(later).items() if value is not None}
    if _count_input_tokens(earlier) and not _count_input_tokens(later):
        fields = {name: value for name, value in fields.items() if name not in _INPUT_FIELDS}
    return replace(earlier, **fields)


def _count_long_write_tokens(usage: UsagePayload) -> int | None:
    """Return None unless the split by TTL adds up to the total: in a stream it can be stale."""
    total, split = usage.cache_creation_input_tokens, usage.cache_creation
    if not total:
        return total
    if split and (split.ephemeral_5m_input_tokens or 0) + (split.ephemeral_1h_input_tokens or 0) == total:
        return split.ephemeral_1h_input_tokens or 0
    return None


def parse_usage(usage: UsagePayload, *, is_final: bool, is_multi_pass: bool, has_fees: bool) -> Usage | None:
    """Return None if `usage` has only placeholders. Until it `is_final`, its output count is one."""
    input_tokens = _count_input_tokens(usage) if usage.input_tokens is not None else None
    output_tokens = usage.output_tokens if is_final else None
    if not (input_tokens or output_tokens or usage.cache_read_input_tokens):
        return None
    tool_use, iterations = usage.server_tool_use or _NO_TOOL_USE, usage.iterations or ()
    # Compaction, advisor and fallback passes are billed outside the totals, or at another model's rates.
    has_other_passes = any(iteration.type != "message" for iteration in iterations)
    uses_hosted_tool = bool(tool_use.web_search_requests or tool_use.web_fetch_requests)
    details = usage.output_tokens_details
    return Usage(
        input_tokens=input_tokens or None,  # no prompt is empty
        output_tokens=output_tokens,
        cache_read_tokens=usage.cache_read_input_tokens,
        cache_write_tokens=usage.cache_creation_input_tokens,
        long_cache_write_tokens=_count_long_write_tokens(usage),
        reasoning_tokens=details.thinking_tokens if details and is_final else None,
        speed=sanitize_label(usage.speed),
        is_multi_pass=is_multi_pass or uses_hosted_tool or has_other_passes or len(iterations) > 1,
        has_extra_charges=bool(
            has_fees or has_other_passes or tool_use.web_search_requests or usage.inference_geo == "us"
        ),
    )

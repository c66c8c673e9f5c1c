"""The records of a summary. Field names are the documented JSON keys, and None means unknown."""

from msgspec import Struct


class CallStatistics(Struct, frozen=True, kw_only=True):
    calls: int
    errors: int
    no_usage_calls: int
    """Calls whose response had no usage, so that their tokens are missing from the totals."""
    hits: int
    misses: int
    hit_rate: float | None
    cached_share: float | None
    """Of the input tokens of hits and misses."""
    coverage: float | None
    """The share of calls, except embeddings, that are hits or misses."""
    input_tokens: int | None
    cache_read_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    priced_calls: int
    estimated_calls: int
    """Priced calls whose cost was not reported."""
    first_token_warm: float | None
    """Mean seconds, on hits."""
    first_token_cold: float | None
    missed_tokens: int | None
    waste_usd: float | None
    waste_priced_share: float | None
    """The share of `missed_tokens` that had a price."""
    overcharge_usd: float | None
    """None if no reported cost could be compared with a known price."""
    cost_per_million_input_tokens: float | None
    """The whole cost of the priced calls, divided by their input."""


class GroupSummary(CallStatistics, frozen=True, kw_only=True):
    conversations: int
    first_token: float | None
    """Mean seconds."""


class AutofixComparison(Struct, frozen=True, kw_only=True):
    treatment: GroupSummary
    holdout: GroupSummary
    has_enough_conversations: bool


class CallSiteSummary(Struct, frozen=True, kw_only=True):
    file_path: str
    line_number: int
    calls: int
    missed_tokens: int | None
    waste_usd: float | None
    waste_priced_share: float | None


class CauseSummary(Struct, frozen=True, kw_only=True):
    cause: str
    calls: int
    missed_tokens: int | None
    waste_usd: float | None
    waste_priced_share: float | None
    changed_at: dict[str, int]
    fix: str | None


class ModelSummary(CallStatistics, frozen=True, kw_only=True):
    model: str | None
    server_address: str
    server_port: int | None
    gateway: str | None
    upstreams: dict[str, int]
    """Successful calls by upstream. Empty if no upstream is reported."""
    by_upstream: dict[str, CallStatistics]
    best_upstream: str | None
    causes: list[CauseSummary]
    call_sites: list[CallSiteSummary]
    """Those with the most waste."""
    no_cache_discount: list[str | None]
    """The upstreams whose reported costs are the same for cached and uncached tokens."""
    long_ttl_gain_usd: float | None
    """What a one-hour TTL would have saved, less its write premium. Set only if entries expired."""
    autofix: AutofixComparison | None
    by_label: dict[str, CallStatistics]
    """By the value of the key in `summary(by=...)`. Calls without that label have an empty value."""

"""The records of a report. Field names are the documented JSON keys, and None means unknown."""

from msgspec import Struct


class Totals(Struct, frozen=True, kw_only=True):
    calls: int
    errors: int
    upstream_count: int | None
    """Named upstreams that served a successful call."""
    hit_rate: float | None
    cached_share: float | None
    coverage: float | None
    input_tokens: int | None
    cost_usd: float | None
    cost_priced_share: float | None
    """The share of `input_tokens` that `cost_usd` covers."""
    cost_estimated_share: float | None
    """The share of `cost_usd` that was not reported."""
    cost_per_million_input_tokens_usd: float | None
    """The whole cost of the priced calls with usage, output included."""
    missed_tokens: int | None
    waste_usd: float | None
    waste_priced_share: float | None
    overcharge_usd: float | None
    """None if none was found, which includes calls whose expected cost is unknown."""


class Group(Totals, frozen=True, kw_only=True):
    name: str | None
    """None for the calls without the label."""


class Fix(Struct, frozen=True, kw_only=True):
    cause: str
    model: str | None
    server_address: str | None
    missed_tokens: int | None
    waste_usd: float | None
    fix: str


class ComparisonSide(Struct, frozen=True, kw_only=True):
    name: str
    totals: Totals
    groups: list[Group]
    causes: list[Group]


class Comparison(Struct, frozen=True, kw_only=True):
    before: ComparisonSide
    after: ComparisonSide


class Report(Struct, frozen=True, kw_only=True):
    start: str
    end: str
    by: str
    totals: Totals
    groups: list[Group]
    causes: list[Group]
    upstreams: list[Group]
    fixes: list[Fix]
    comparison: Comparison | None
    notes: list[str]

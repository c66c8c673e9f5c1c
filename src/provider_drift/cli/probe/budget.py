"""Estimates the probe's cost and enforces `--max-cost`."""

import time
from dataclasses import dataclass

from provider_drift._pricing.catalog import get_list_price
from provider_drift._pricing.price import calculate_cost
from provider_drift._records import Usage
from provider_drift._reporting.formatting import format_count, format_usd
from provider_drift._sanitize import sanitize_label
from provider_drift.cli.errors import CommandError
from provider_drift.cli.probe.request import RequestBuilder

_TOLERANCE_USD = 1e-12


@dataclass(kw_only=True)
class Budget:
    limit_usd: float
    spent_usd: float | None = None  # None until a call has a price

    def add_cost(self, cost_usd: float | None) -> None:
        if cost_usd is not None:
            self.spent_usd = (self.spent_usd or 0) + cost_usd

    def check_limit(self, next_cost_usd: float) -> None:
        if (self.spent_usd or 0) + next_cost_usd > self.limit_usd + _TOLERANCE_USD:
            spent, limit = format_usd(self.spent_usd or 0), format_usd(self.limit_usd)
            raise CommandError(f"stopped at {spent}: the next call could exceed --max-cost {limit}.")


def estimate_cold_call_cost(builder: RequestBuilder) -> float | None:
    """Return the cost in USD of one cache miss, or None if the model has no known price."""
    model, url, input_tokens = builder.model, builder.target.url, builder.estimated_prefix_tokens
    price = builder.settings.prices.get(model.lower())
    if price is None and url.startswith("https:"):
        price = get_list_price(f"{url}/", model, None, input_tokens, time.time())
    write_tokens = input_tokens if "cache_control" in builder.list_features() else 0
    usage = Usage(
        input_tokens=input_tokens, output_tokens=builder.options.max_tokens, cache_write_tokens=write_tokens
    )
    return calculate_cost(price, usage) if price else None


def format_plan(builders: list[RequestBuilder]) -> str:
    options, prefix_tokens = builders[0].options, builders[0].estimated_prefix_tokens
    call_count = options.calls * len(builders)
    models = ", ".join(str(sanitize_label(builder.model)) for builder in builders)
    size = f"about {prefix_tokens:,} tokens each, {call_count * prefix_tokens:,} in all"
    comparison = f"up to {2 * call_count} more to measure the fix if there is drift"
    extra = [] if options.no_compare else [comparison]
    extra += [f"up to {2 * len(builders)} more for the pause"] if options.idle else []
    costs = [cost for builder in builders if (cost := estimate_cold_call_cost(builder)) is not None]
    estimate = "No price is known beforehand"
    if len(costs) == len(builders):
        estimate = (
            f"Estimate for the first {call_count}, if none hits: {format_usd(sum(costs) * options.calls)}"
        )
    return (
        f"Sending {format_count(call_count, 'call')} ({size}) to {models} at {builders[0].target.display_url}"
        f"{', then ' if extra else ''}{' and '.join(extra)}. "
        f"{estimate}; stopping at {format_usd(options.max_cost)} of known cost."
    )

"""Compares a reported cost with the cost that a known price gives."""

from msgspec.structs import replace

from provider_drift._pricing.price import Price, calculate_cost, count_uncached_tokens
from provider_drift._pricing.reported_rates import CostSample
from provider_drift._records import Usage

OVERCHARGE_TOLERANCE = 0.06
"""Above the markups of 5 to 5.5% that gateways publish."""
_ROUNDING_USD = 1e-6
_CONFIRMATION_TOLERANCE = 0.02


def is_confirmed_price(price: Price, uncached_call: CostSample) -> bool:
    """Return whether `price` reproduces the reported cost of `uncached_call`."""
    (uncached_tokens, _, write_tokens, output_tokens), reported_usd = uncached_call.row
    usage = Usage(
        input_tokens=int(uncached_tokens + write_tokens),
        cache_write_tokens=int(write_tokens),
        output_tokens=int(output_tokens),
    )
    for long_tokens in {0, usage.cache_write_tokens}:
        usd = calculate_cost(price, replace(usage, long_cache_write_tokens=long_tokens))
        if usd and abs(usd - reported_usd) <= _CONFIRMATION_TOLERANCE * usd:
            return True
    return False


def calculate_overcharge(price: Price, usage: Usage, reported_usd: float) -> float | None:
    """Return the whole difference, 0 within the tolerance, or None if `price` does not cover `usage`."""
    if usage.cache_write_tokens and price.cache_write is None:
        return None
    if usage.long_cache_write_tokens and price.cache_write_1h is None:
        return None
    if (expected_usd := calculate_cost(price, usage)) is None:
        return None
    highest_usd = expected_usd
    if usage.cache_write_tokens is None and price.cache_write:
        # Without a write count, all uncached input may have been written.
        premium = max(price.cache_write_1h or 0, price.cache_write, price.input) - price.input
        highest_usd += count_uncached_tokens(usage) * premium / 1e6
    is_overcharged = reported_usd > highest_usd * (1 + OVERCHARGE_TOLERANCE) + _ROUNDING_USD
    return reported_usd - expected_usd if is_overcharged else 0.0

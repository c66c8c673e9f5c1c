"""A price, and the arithmetic on it."""

from typing import Annotated

from msgspec import Meta, Struct

from provider_drift._records import Usage

Rate = Annotated[float, Meta(ge=0, le=1e9)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """USD per million tokens. `cache_write_1h` defaults to `cache_write`, which defaults to `input`."""

    input: Rate
    output: Rate | None = None
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None


def count_uncached_tokens(usage: Usage) -> int:
    # Gemini can count one token as both read and written.
    cached_tokens = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return max(0, (usage.input_tokens or 0) - cached_tokens)


def _get_write_rate(price: Price, usage: Usage) -> float:
    """Return the mean rate of the cache writes in `usage`."""
    rate = price.input if price.cache_write is None else price.cache_write
    if usage.long_cache_write_tokens and usage.cache_write_tokens and price.cache_write_1h is not None:
        rate += (price.cache_write_1h - rate) * usage.long_cache_write_tokens / usage.cache_write_tokens
    return rate


def calculate_cost(price: Price, usage: Usage) -> float | None:
    """Return USD, or None if `usage` has tokens for which `price` has no rate."""
    read_tokens, output_tokens = usage.cache_read_tokens or 0, usage.output_tokens or 0
    if (read_tokens and price.cache_read is None) or (output_tokens and price.output is None):
        return None
    write_cost = (usage.cache_write_tokens or 0) * _get_write_rate(price, usage)
    total = count_uncached_tokens(usage) * price.input + write_cost
    return (total + read_tokens * (price.cache_read or 0) + output_tokens * (price.output or 0)) / 1e6


def calculate_savings(price: Price, usage: Usage, missed_tokens: int) -> float | None:
    """Return the USD that a call with `usage` would have saved by reading `missed_tokens` more."""
    if price.cache_read is None:
        return None
    written_tokens = min(missed_tokens, usage.cache_write_tokens or 0)
    paid = (missed_tokens - written_tokens) * price.input + written_tokens * _get_write_rate(price, usage)
    return (paid - missed_tokens * price.cache_read) / 1e6


def calculate_long_ttl_gain(price: Price, usage: Usage, recovered_tokens: int) -> float | None:
    """Return the USD saved by reading `recovered_tokens`, less the one-hour premium on the other writes."""
    savings_usd = calculate_savings(price, usage, recovered_tokens)
    if savings_usd is None or price.cache_write_1h is None:
        return None
    written_tokens = max(0, (usage.cache_write_tokens or 0) - recovered_tokens)
    return savings_usd - written_tokens * (price.cache_write_1h - _get_write_rate(price, usage)) / 1e6

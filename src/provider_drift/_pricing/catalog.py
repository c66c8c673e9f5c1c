"""List prices from the data bundled with genai-prices, loaded on first use."""

import re
import threading
from datetime import UTC, datetime
from functools import lru_cache

lazy from genai_prices.data_snapshot import get_snapshot
lazy from genai_prices.types import ModelInfo, Provider, TieredPrices

from provider_drift._fork import register_fork_hooks
from provider_drift._pricing.price import Price

STANDARD_SERVICE_TIERS = (None, "default", "auto", "standard", "on_demand")
_HOST_END_PATTERN = r"(?:(?<=[.:/?#])|(?![\w.-]))"
"""api.openai.com.example.org is not OpenAI."""
_RATE_FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
# Normalized provider names that differ between gateways and the catalog.
_PROVIDER_ALIASES = {
    "amazonbedrock": "aws",
    "bedrock": "aws",
    "azureopenai": "azure",
    "fireworksai": "fireworks",
    "gemini": "google",
    "googleaistudio": "google",
    "googlevertex": "google",
    "vertex": "google",
    "vertexai": "google",
    "mistralai": "mistral",
    "moonshot": "moonshotai",
    "novitaai": "novita",
}

providers: list[Provider] = []
_load_lock = threading.RLock()
# A child that is forked during the import would wait forever for the import lock.
register_fork_hooks(
    before=_load_lock.acquire,
    after_in_parent=_load_lock.release,
    after_in_child=lambda: _load_lock._at_fork_reinit(),  # type: ignore[attr-defined]
)


def load_catalog() -> None:
    with _load_lock:
        if not providers:
            providers.extend(get_snapshot().providers)


def _normalize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _find_provider(name: str) -> Provider | None:
    if "://" in name:
        return next((p for p in providers if re.match(f"(?:{p.api_pattern}){_HOST_END_PATTERN}", name)), None)
    name = _PROVIDER_ALIASES.get(_normalize_name(name), _normalize_name(name))
    return next((p for p in providers if name in map(_normalize_name, (p.id, p.name or ""))), None)


@lru_cache(maxsize=1024)
def _find_model(billing_provider: str, model: str) -> tuple[ModelInfo, bool] | None:
    """Return the model, and whether `billing_provider` lists it directly instead of reselling it."""
    load_catalog()
    if provider := _find_provider(billing_provider):
        for name in (model, model.partition("/")[2]):
            if name and (info := provider.find_model(name, all_providers=providers)):
                return info, any(info is listed for listed in provider.models)
    return None


@lru_cache(maxsize=1024)
def _get_tiered_prices(
    billing_provider: str, model: str, service_tier: str | None, speed: str | None, unix_minute: int
) -> list[tuple[int, Price]]:
    """Return each price with the input token count above which it applies, largest first."""
    if not (found := _find_model(billing_provider, model)):
        return []
    info, is_listed_directly = found
    when = datetime.fromtimestamp(unix_minute * 60, UTC)  # some prices depend on the time of day
    context = {} if service_tier in STANDARD_SERVICE_TIERS else {"service_tier": str(service_tier)}
    if speed and speed != "standard":
        context["speed"] = speed
    variants = (is_listed_directly and info.price_variants) or ()
    if context and not any(
        each.when == context and (not each.constraint or each.constraint.active(when)) for each in variants
    ):
        return []
    prices = info.get_prices(when, context)
    rates = {
        name: rate
        for name, field in _RATE_FIELDS.items()
        if (rate := getattr(prices, field, None)) is not None
    }
    if "input" not in rates or prices.requests_kcount is not None:
        return []

    def resolve_rate(rate: object, input_tokens: int) -> float:
        if isinstance(rate, TieredPrices):
            rate = next(
                (tier.price for tier in reversed(rate.tiers) if tier.start <= input_tokens), rate.base
            )
        return float(str(rate))

    starts = {tier.start for rate in rates.values() if isinstance(rate, TieredPrices) for tier in rate.tiers}
    return [
        (start, Price(**{name: resolve_rate(rate, start) for name, rate in rates.items()}))
        for start in sorted({-1, *starts}, reverse=True)
    ]


def get_list_price(
    billing_provider: str,
    model: str,
    service_tier: str | None,
    input_tokens: int,
    unix_time: float,
    speed: str | None = None,
) -> Price | None:
    """Return None if the catalog has no price. `billing_provider` is a URL or a provider's name."""
    for start, price in _get_tiered_prices(
        billing_provider, model, service_tier, speed, int(unix_time // 60)
    ):
        if input_tokens > start:
            return price
    return None

"""Selects the price of a call and of its waste: reported, else the user's, else the list price."""

from collections.abc import Mapping

from msgspec.structs import replace

from provider_drift._pricing import catalog
from provider_drift._pricing.overcharge import calculate_overcharge, is_confirmed_price
from provider_drift._pricing.price import Price, calculate_cost, calculate_long_ttl_gain, calculate_savings
from provider_drift._pricing.reported_rates import CostSample
from provider_drift._records import (
    LONG_TTL_SECONDS,
    AnalysisResult,
    CacheMiss,
    CostSource,
    Outcome,
    RequestInfo,
    ResponseInfo,
    Usage,
)

_LIST_PRICE_TOLERANCE = 0.05
_LONG_CONTEXT_TOKENS = 128_000


class CostCalculator:
    def __init__(self, user_prices: Mapping[str, Price]) -> None:
        self._user_prices = user_prices

    def may_load_catalog(self, request: RequestInfo, response: ResponseInfo) -> bool:
        if catalog.providers or response.usage is None or self._get_user_price(request, response):
            return False
        return bool(_list_billing_providers(request, response))

    def price_call(
        self,
        request: RequestInfo,
        response: ResponseInfo,
        *,
        outcome: Outcome | None,
        miss: CacheMiss | None,
        waste_usd: float | None,
        has_long_ttl: bool,
        now: float,
        has_mixed_ttls: bool = False,
        uncached_call: CostSample | None = None,
    ) -> AnalysisResult:
        """Complete the result. `waste_usd` comes from reported rates, and is None if they are unknown.

        `has_long_ttl`: the request asks for one hour. `has_mixed_ttls`: another marker has a shorter TTL.
        `uncached_call` is the upstream's latest, which can confirm a list price.
        """
        usage, cost_usd, missed_tokens = response.usage, response.cost_usd, miss and miss.missed_tokens
        cost_source: CostSource | None = None if cost_usd is None else "reported"
        waste_source: CostSource | None = None if waste_usd is None else "reported"
        overcharge_usd = gain_usd = price = None
        user_price = self._get_user_price(request, response)
        needs_price = usage and (cost_usd is None or missed_tokens or usage.cache_write_tokens)
        if usage and (needs_price or user_price or uncached_call):
            is_split_assumed = (
                has_long_ttl and usage.cache_write_tokens and usage.long_cache_write_tokens is None
            )
            if is_split_assumed:
                usage = replace(usage, long_cache_write_tokens=usage.cache_write_tokens)
            prices = [user_price] if user_price else _find_list_prices(request, response, usage, now)
            if is_split_assumed and has_mixed_ttls:
                prices = [price for price in prices if price.cache_write_1h is None]
            if prices and needs_price:
                price = user_price or _select_list_price(prices, usage, cost_usd)
            if prices and _is_fully_counted(request, response, usage):
                if cost_usd is not None:
                    overcharge_usd = _find_overcharge(
                        prices, bool(user_price), uncached_call, request, response, usage
                    )
                elif price and (cost_usd := calculate_cost(price, usage)) is not None:
                    cost_source = "estimated"
        if usage and price:
            if missed_tokens and waste_usd is None:
                waste_usd = calculate_savings(price, usage, missed_tokens)
                waste_source = None if waste_usd is None else "estimated"
            if usage.cache_write_tokens and not has_long_ttl:
                is_recoverable = miss and miss.age_seconds and miss.age_seconds <= LONG_TTL_SECONDS
                gain_usd = calculate_long_ttl_gain(price, usage, (is_recoverable and missed_tokens) or 0)
        if waste_usd is not None:
            waste_usd = max(0.0, waste_usd if cost_usd is None else min(waste_usd, cost_usd))
        return AnalysisResult(
            outcome=outcome,
            cost_usd=cost_usd,
            cost_source=cost_source,
            miss=miss,
            waste_usd=waste_usd,
            waste_source=waste_source,
            overcharge_usd=overcharge_usd,
            long_ttl_gain_usd=gain_usd,
        )

    def _get_user_price(self, request: RequestInfo, response: ResponseInfo) -> Price | None:
        if self._user_prices:
            for model in (response.underlying_model, response.model, request.model):
                if model and (price := self._user_prices.get(model.lower())):
                    return price
        return None


def _list_billing_providers(request: RequestInfo, response: ResponseInfo) -> list[tuple[str, str | None]]:
    """Return the providers that may have billed the call, each with its name for the model."""
    model, provider = response.model or request.model, response.billing_provider
    if response.gateway == "huggingface":
        return [(f"huggingface_{provider}", (request.model or "").partition(":")[0])]
    hosts = [(request.server.url, model)] if request.server.url.startswith("https:") else []
    if request.server.provider == "aws.bedrock":
        # Only the requested ID shows whether global or regional rates apply.
        hosts = [("aws", request.model)]
    if response.gateway == "openrouter" and response.cost_usd is not None:
        hosts = [("openrouter", model)]  # under any host name, since the reported cost verifies the price
    if not provider:
        return hosts
    if response.underlying_model:
        providers = [provider]
        if response.cost_usd is not None:  # under any host name, since the reported cost verifies the price
            providers.append(response.underlying_model.partition("/")[0])
        return [(each, response.underlying_model) for each in providers]
    if response.gateway == "litellm":  # the body repeats the alias, which can be any model's name
        deployment, separator, _ = (response.upstream or "").partition("#")
        return [(provider, deployment)] if "/" in deployment or not separator else []
    return [*hosts, (provider, model)] if response.gateway == "openrouter" else [(provider, model), *hosts]


def _find_list_prices(request: RequestInfo, response: ResponseInfo, usage: Usage, now: float) -> list[Price]:
    if usage.has_extra_charges or not usage.input_tokens:
        return []
    if usage.speed is None and request.speed not in (None, "standard"):
        return []  # the gateway may have dropped the argument
    tier = response.service_tier or request.service_tier
    return [
        price
        for provider, model in _list_billing_providers(request, response)
        if model
        and (price := catalog.get_list_price(provider, model, tier, usage.input_tokens, now, usage.speed))
        and (price.cache_write_1h is not None or not usage.long_cache_write_tokens)
    ]


def _select_list_price(prices: list[Price], usage: Usage, reported_usd: float | None) -> Price | None:
    """Return the first that matches the reported cost, since the catalog has one price for all upstreams."""
    if reported_usd is None:
        return prices[0]
    for price in prices:
        list_usd = calculate_cost(price, usage)
        if list_usd is not None and abs(list_usd - reported_usd) <= _LIST_PRICE_TOLERANCE * reported_usd:
            return price
    return None


def _is_fully_counted(request: RequestInfo, response: ResponseInfo, usage: Usage) -> bool:
    """Return whether the token counts determine the cost."""
    has_output = usage.output_tokens is not None or request.api == "embeddings"
    return bool(usage.input_tokens and has_output and response.is_complete and not usage.has_extra_charges)


def _is_standard_call(request: RequestInfo, response: ResponseInfo, usage: Usage) -> bool:
    """A user's price has no rates for service tiers, fast mode or long contexts."""
    return (
        (response.service_tier or request.service_tier) in catalog.STANDARD_SERVICE_TIERS
        and (usage.speed or request.speed) in (None, "standard")
        and (usage.input_tokens or 0) <= _LONG_CONTEXT_TOKENS
    )


def _find_overcharge(
    prices: list[Price],
    is_user_price: bool,
    uncached_call: CostSample | None,
    request: RequestInfo,
    response: ResponseInfo,
    usage: Usage,
) -> float | None:
    """Return the overcharge under the user's price, or the smallest under a confirmed list price."""
    if not is_user_price:
        prices = [price for price in prices if uncached_call and is_confirmed_price(price, uncached_call)]
    elif not _is_standard_call(request, response, usage):
        return None
    # The suffix adds a search fee.
    if not prices or usage.is_multi_pass or (request.model or "").endswith(":online"):
        return None
    billed_usd = (response.cost_usd or 0) - (response.gateway_fee_usd or 0)
    amounts = [calculate_overcharge(price, usage, billed_usd) for price in prices]
    return min((amount for amount in amounts if amount is not None), default=None)

"""Reported costs against known prices, through the real client."""

import pytest

import provider_drift
from provider_drift import Price
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.payloads import build_completion, build_usage

PRICE = Price(input=0.25, output=2, cache_read=0.025)  # also the list price of gpt-5-mini
INPUT_TOKENS, CACHED_TOKENS = 10_000, 8192
DISCOUNT_USD = CACHED_TOKENS * 0.225e-6


def send_billed_call(cached_tokens, read_rate=0.025, factor=1.0, usage_fields=(), model="m", **fields):
    cost = factor * ((INPUT_TOKENS - cached_tokens) * 0.25 + cached_tokens * read_rate + 10 * 2) / 1e6
    usage = build_usage(INPUT_TOKENS, cached_tokens, cost=cost) | dict(usage_fields)
    body = build_completion(usage=usage, provider="OpenAI", model=model, **fields)
    send_chat(create_client(build_json_response(body), base_url="https://openrouter.ai/api/v1"), model=model)


def get_model_summary():
    (model,) = provider_drift.summary().models
    return model


def test_reads_billed_at_the_input_rate_are_an_overcharge(telemetry):
    telemetry.instrument(prices={"m": PRICE})
    for _ in range(3):
        send_billed_call(CACHED_TOKENS, read_rate=0.25)
    assert telemetry.last_attributes["provider_drift.cost.overcharge"] == pytest.approx(DISCOUNT_USD)
    assert telemetry.get_total("overcharge") == pytest.approx(3 * DISCOUNT_USD)
    assert get_model_summary().overcharge_usd == pytest.approx(3 * DISCOUNT_USD)
    assert "$0.0055 above the known price, on OpenAI" in str(provider_drift.summary())


@pytest.mark.parametrize(
    ("arguments", "expected_usd"),
    [
        ({}, 0),
        ({"factor": 1.055}, 0),
        ({"factor": 0.5}, 0),
        ({"factor": 2, "service_tier": "priority"}, None),
        ({"factor": 9, "usage_fields": {"server_tool_use": {"web_search_requests": 1}}}, None),
        ({"factor": 2, "usage_fields": {"cache_creation_input_tokens": 1000}}, None),
        ({"usage_fields": {"is_byok": True, "cost_details": {"upstream_inference_cost": 0.00067}}}, 0),
    ],
    ids=["exact", "markup", "discount", "service tier", "search fee", "write without a rate", "own key"],
)
def test_explained_cost_is_no_overcharge(telemetry, arguments, expected_usd):
    telemetry.instrument(prices={"m": PRICE})
    send_billed_call(CACHED_TOKENS, **arguments)
    assert "provider_drift.cost.overcharge" not in telemetry.last_attributes
    assert get_model_summary().overcharge_usd == expected_usd


def test_unreported_writes_are_no_overcharge(telemetry):
    telemetry.instrument(prices={"m": Price(input=0.25, output=2, cache_read=0.025, cache_write=0.3125)})
    send_billed_call(0, factor=1.24)
    assert get_model_summary().overcharge_usd == 0


@pytest.mark.parametrize(("factor", "expected_usd"), [(1, DISCOUNT_USD), (1.3, None)])
def test_list_price_needs_an_uncached_call_that_confirms_it(telemetry, factor, expected_usd):
    for cached_tokens in (CACHED_TOKENS, 0, CACHED_TOKENS):
        send_billed_call(cached_tokens, read_rate=0.25, factor=factor, model="openai/gpt-5-mini")
    assert get_model_summary().overcharge_usd == (expected_usd and pytest.approx(expected_usd))


@pytest.mark.parametrize(("read_rate", "expected_upstreams"), [(0.25, ["OpenAI"]), (0.225, []), (0.025, [])])
def test_missing_discount_is_found_without_prices(telemetry, read_rate, expected_upstreams):
    for cached_tokens in (0, CACHED_TOKENS, CACHED_TOKENS):
        send_billed_call(cached_tokens, read_rate)
    model = get_model_summary()
    assert (model.no_cache_discount, model.overcharge_usd) == (expected_upstreams, None)
    assert ("no cache discount on OpenAI" in str(provider_drift.summary())) == bool(expected_upstreams)

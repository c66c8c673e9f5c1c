"""Waste is priced with rates derived from the costs that the gateway reports."""

import pytest

from provider_drift import Price
from provider_drift.simulator import generate_text
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.payloads import build_completion, build_usage

COST = "gen_ai.usage.cost"
WASTE = "provider_drift.miss.waste"
LONG_MESSAGES = [{"role": "system", "content": generate_text(4000)}]


def send_billed_call(cached_tokens, output_tokens, price_factor=1.0, written_tokens=0):
    cost = (
        price_factor
        * (
            (4000 - cached_tokens - written_tokens) * 2
            + cached_tokens * 0.5
            + written_tokens * 3
            + output_tokens * 8
        )
        / 1e6
    )
    usage = build_usage(
        4000, cached_tokens, output_tokens, cost=cost, cache_creation_input_tokens=written_tokens
    )
    send_chat(
        create_client(build_json_response(build_completion(provider="A", usage=usage))),
        messages=LONG_MESSAGES,
    )


def test_waste_uses_reported_costs_once_they_determine_the_rates(telemetry):
    send_billed_call(0, 10)
    send_billed_call(0, 500)
    assert WASTE not in telemetry.last_attributes
    assert telemetry.last_attributes["provider_drift.miss.tokens"] == 4000
    send_billed_call(4000, 70)
    send_billed_call(0, 300)
    assert telemetry.last_attributes[WASTE] == pytest.approx(4000 * 1.5 / 1e6)
    send_billed_call(0, 20, written_tokens=4000)
    assert telemetry.last_attributes[WASTE] == pytest.approx(4000 * 2.5 / 1e6)
    tokens_by_source = {
        point.attributes.get("provider_drift.cost.source"): point.value
        for point in telemetry.get_points("missed_tokens")
    }
    assert tokens_by_source == {None: 4000, "reported": 8000}


def test_waste_never_exceeds_the_cost(telemetry):
    telemetry.instrument(prices={"m": Price(1000, 1000, 1)})
    send_billed_call(0, 10)
    send_billed_call(0, 10)
    assert telemetry.last_attributes[WASTE] == telemetry.last_attributes[COST]


def test_derived_rates_follow_a_price_change(telemetry):
    wastes = []
    for price_factor in (1, 3):
        for index in range(12):
            send_billed_call(4000 * (index % 2 == 0), 10 + index**2, price_factor)
            wastes.append(telemetry.last_attributes.get(WASTE))
    assert {round(waste * 1e4) for waste in wastes if waste} == {60, 180}

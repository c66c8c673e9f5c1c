"""The summary's holdout comparison, call sites and longer-TTL estimate."""

import time

import pytest

import provider_drift
from provider_drift import Price
from provider_drift.simulator import generate_text
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.payloads import build_completion, build_usage

MODEL = "anthropic/claude-sonnet-4.5"
PRICE = Price(input=3, output=15, cache_read=0.3, cache_write=3.75, cache_write_1h=6)


@pytest.mark.parametrize(("conversation_count", "is_enough"), [(20, False), (120, True)])
def test_summary_and_metrics_compare_the_autofix_groups(telemetry, conversation_count, is_enough):
    telemetry.instrument(autofix=["affinity"], autofix_holdout=0.5)
    for index in range(conversation_count):
        client = create_client(build_json_response(build_completion(usage=build_usage(cost=0.004))))
        send_chat(client, messages=[{"role": "user", "content": f"Question {index}"}])
    comparison = provider_drift.summary().models[0].autofix
    assert comparison.has_enough_conversations == is_enough
    assert ("too few conversations" in str(provider_drift.summary())) != is_enough
    assert comparison.holdout.cost_per_million_input_tokens == pytest.approx(2)
    counts = {
        point.attributes["provider_drift.autofix.group"]: point.value
        for point in telemetry.get_points("autofix.conversations")
    }
    assert counts == {
        "treatment": comparison.treatment.conversations,
        "holdout": comparison.holdout.conversations,
    }
    assert sum(counts.values()) == conversation_count


@pytest.mark.parametrize(
    ("interval_seconds", "expected_usd", "expected_text"),
    [(600, 0.004 * (3 * 3.45 - 2.25), "would have paid"), (7200, -0.004 * 4 * 2.25, "would not have paid")],
)
def test_summary_says_whether_a_longer_ttl_pays(
    telemetry, monkeypatch, interval_seconds, expected_usd, expected_text
):
    telemetry.instrument(prices={MODEL: PRICE})
    part = {"type": "text", "text": generate_text(4000, "handbook"), "cache_control": {"type": "ephemeral"}}
    usage, start_time = build_usage(4000, cache_creation_input_tokens=4000), time.time()
    for index in range(4):
        monkeypatch.setattr(time, "time", lambda now=start_time + index * interval_seconds: now)
        client = create_client(build_json_response(build_completion(usage=usage, model=MODEL)))
        send_chat(client, model=MODEL, messages=[{"role": "user", "content": [part]}])
    (model,) = provider_drift.summary().models
    assert model.long_ttl_gain_usd == pytest.approx(expected_usd, rel=0.02)
    assert expected_text in str(provider_drift.summary())
    assert [site.calls for site in model.call_sites] == [3]
    assert model.call_sites[0].waste_usd == pytest.approx(model.waste_usd)

"""Costs estimated from catalog prices and configured prices."""

import asyncio
import os
import subprocess
import sys
import threading
from datetime import UTC, datetime

import genai_prices
import pytest

from provider_drift import Price
from provider_drift._gateways.registry import identify_server
from provider_drift._pricing import catalog
from provider_drift._pricing.calculator import CostCalculator
from provider_drift._records import RequestInfo, ResponseInfo, Usage
from tests.support.client_libraries import requires_current_responses_types
from tests.support.clients import build_json_response, build_stream_response, create_client, send_chat
from tests.support.payloads import (
    MESSAGES,
    build_completion,
    build_events,
    build_response,
    build_usage,
    encode_events,
)

OPENAI_URL = "https://api.openai.com/v1"
COST = "gen_ai.usage.cost"


def calculate_expected_cost(model, billing_provider, tier=None, **token_counts):
    context = {"service_tier": tier} if tier else None
    price = genai_prices.calc_price(
        genai_prices.Usage(**token_counts),
        model,
        provider_id=billing_provider,
        price_context=context,
        genai_request_timestamp=datetime.now(UTC),
    )
    return pytest.approx(float(price.total_price))


@pytest.mark.parametrize("tier", [None, "flex", "priority"])
@pytest.mark.parametrize("input_tokens", [5000, 272_000, 272_001])
def test_catalog_cost_matches_genai_prices(telemetry, input_tokens, tier):
    usage = build_usage(
        input_tokens, prompt_tokens_details={"cached_tokens": 3000, "cache_write_tokens": 1000}
    )
    send_chat(
        create_client(
            build_json_response(build_completion(model="gpt-5.6", usage=usage, service_tier=tier)),
            base_url=OPENAI_URL,
        )
    )
    token_counts = {
        "input_tokens": input_tokens,
        "cache_read_tokens": 3000,
        "cache_write_tokens": 1000,
        "output_tokens": 10,
    }
    assert telemetry.last_attributes[COST] == calculate_expected_cost(
        "gpt-5.6", "openai", tier, **token_counts
    )
    assert telemetry.last_attributes["provider_drift.cost.source"] == "estimated"


@pytest.mark.parametrize(
    ("headers", "model"),
    [
        ({"x-portkey-provider": "openai"}, "gpt-4o"),
        ({"x-litellm-model-name": "openai/gpt-4o", "x-litellm-model-id": "1"}, "gpt-5"),
    ],
)
def test_upstream_header_selects_the_billing_provider(telemetry, headers, model):
    send_chat(create_client(build_json_response(build_completion(model=model), headers=headers)))
    assert telemetry.last_attributes[COST] == calculate_expected_cost(
        "gpt-4o", "openai", input_tokens=2000, output_tokens=10
    )


@pytest.mark.parametrize(
    ("url", "fields", "headers"),
    [
        ("http://localhost:8000/v1", {"model": "deepseek-r1"}, {}),
        ("https://llm.corp.test/v1", {"model": "gpt-4o"}, {}),
        ("https://api.openai.com.corp.test/v1", {"model": "gpt-4o"}, {}),
        ("http://x.test", {"model": "gpt-4o", "provider": "my-openai-box"}, {}),
        (
            "http://x.test",
            {},
            {"x-litellm-model-name": "openai/gpt-4o", "x-litellm-model-api-base": "http://box:8000"},
        ),
        (OPENAI_URL, {"model": "no-such-model"}, {}),
        (OPENAI_URL, {"model": "gpt-4o", "service_tier": "scale"}, {}),
        (OPENAI_URL, {"model": "gpt-4-turbo", "usage": build_usage(cached_tokens=1024)}, {}),
        (
            OPENAI_URL,
            {"model": "gpt-4o", "usage": build_usage(prompt_tokens_details={"audio_tokens": 500})},
            {},
        ),
        (OPENAI_URL, {"model": "gpt-4o", "usage": None}, {}),
    ],
)
def test_cost_is_omitted_when_no_catalog_price_applies(telemetry, url, fields, headers):
    send_chat(create_client(build_json_response(build_completion(**fields), headers=headers), base_url=url))
    assert COST not in telemetry.last_attributes


@requires_current_responses_types
def test_cost_is_omitted_for_hosted_tool_calls(telemetry):
    response = build_response(model="gpt-4o", output=[{"type": "web_search_call"}])
    create_client(build_json_response(response), base_url=OPENAI_URL).responses.create(
        model="gpt-4o", input="x"
    )
    assert COST not in telemetry.last_attributes


@pytest.mark.parametrize(
    ("price", "usage", "expected_cost"),
    [
        (Price(1, 2, 0.1), build_usage(2000, 1000), 0.00112),
        (Price(1, 2), build_usage(2000, 1000), None),
        (Price(1, 2, 0.1, 3), build_usage(2000, 0, cache_creation_input_tokens=500), 0.00302),
        (Price(1, 2), build_usage(cost=0.5), 0.5),
    ],
)
def test_precedence_is_reported_cost_then_configured_price_then_catalog(
    telemetry, price, usage, expected_cost
):
    telemetry.instrument(prices={"GPT-4o": price})
    send_chat(
        create_client(
            build_json_response(build_completion(model="gpt-4o-2024-08-06", usage=usage)), base_url=OPENAI_URL
        ),
        model="gpt-4o",
    )
    assert telemetry.last_attributes.get(COST) == pytest.approx(expected_cost)


@pytest.mark.parametrize("stream", [False, True])
def test_catalog_loads_outside_the_event_loop_thread(telemetry, monkeypatch, stream):
    threads, load = [], catalog.load_catalog
    monkeypatch.setattr(catalog, "providers", [])
    monkeypatch.setattr(catalog, "load_catalog", lambda: (threads.append(threading.current_thread()), load()))

    async def send_async_chat():
        response = (
            build_stream_response(encode_events(build_events(model="gpt-4o")))
            if stream
            else build_json_response(build_completion(model="gpt-4o"))
        )
        client = create_client(response, base_url=OPENAI_URL, is_async=True)
        result = await client.chat.completions.create(model="gpt-4o", messages=MESSAGES, stream=stream)
        return [event async for event in result] if stream else result

    asyncio.run(send_async_chat())
    assert threads[0] is not threading.current_thread()
    assert telemetry.last_attributes[COST] > 0


ANTHROPIC_HEADERS = {"x-portkey-provider": "anthropic"}


def send_claude_call(usage, ttl="5m", model="claude-opus-5"):
    part = {"type": "text", "text": "x" * 8000, "cache_control": {"type": "ephemeral", "ttl": ttl}}
    response = build_json_response(build_completion(model=model, usage=usage), headers=ANTHROPIC_HEADERS)
    send_chat(create_client(response), model=model, messages=[{"role": "user", "content": [part]}])


@pytest.mark.parametrize(
    ("ttl", "split", "speed", "expected_micro_usd"),
    [
        ("5m", None, "standard", 5000 + 6250 + 250),
        ("1h", None, None, 5000 + 10_000 + 250),
        ("1h", (1000, 0), None, 5000 + 6250 + 250),
        ("1h", (400, 600), None, 5000 + 2500 + 6000 + 250),
        ("1h", (0, 1000), "fast", 10_000 + 20_000 + 500),
    ],
)
def test_ttl_and_speed_select_the_list_price(telemetry, ttl, split, speed, expected_micro_usd):
    tokens_by_ttl = split and {"ephemeral_5m_input_tokens": split[0], "ephemeral_1h_input_tokens": split[1]}
    send_claude_call(
        build_usage(cache_creation_input_tokens=1000, cache_creation=tokens_by_ttl, speed=speed), ttl
    )
    assert telemetry.last_attributes[COST] == pytest.approx(expected_micro_usd / 1e6)


def test_cost_is_omitted_for_a_rate_that_the_catalog_lacks(telemetry):
    send_claude_call(build_usage(speed="fast"), model="claude-sonnet-4-5")
    assert COST not in telemetry.last_attributes
    usage = build_usage(prompt_tokens_details={"cache_write_tokens": 1500})
    client = create_client(
        build_json_response(build_completion(model="gpt-5.6", usage=usage)), base_url=OPENAI_URL
    )
    send_chat(client, extra_body={"prompt_cache_options": {"ttl": "12h"}})
    assert COST not in telemetry.last_attributes


@pytest.mark.parametrize(("rate", "expected_cost"), [(7, 0.00802), (None, 0.00402)])
def test_configured_one_hour_rate_defaults_to_the_write_rate(telemetry, rate, expected_cost):
    telemetry.instrument(prices={"claude-opus-5": Price(1, 2, 0.1, 3, cache_write_1h=rate)})
    send_claude_call(build_usage(cache_creation_input_tokens=1000), "1h")
    assert telemetry.last_attributes[COST] == pytest.approx(expected_cost)


@pytest.mark.parametrize("prices", [{}, {"claude-opus-5": Price(1, 2)}])
@pytest.mark.parametrize("usage", [build_usage(0), build_usage(server_tool_use={"web_search_requests": 1})])
def test_incomplete_estimate_is_omitted(telemetry, usage, prices):
    telemetry.instrument(prices=prices)
    send_claude_call(usage)
    assert COST not in telemetry.last_attributes


@pytest.mark.parametrize(
    ("host", "model", "input_rate"),
    [
        ("api.anthropic.com", "claude-opus-5", 5),
        ("aiplatform.googleapis.com", "claude-opus-5", 5),
        ("bedrock-runtime.us-east-1.amazonaws.com", "global.anthropic.claude-opus-5", 5),
        ("bedrock-runtime.us-east-1.amazonaws.com", "us.anthropic.claude-opus-5", 5.5),
        ("bedrock-mantle.us-east-1.api.aws", "anthropic.claude-opus-5", 5.5),
    ],
)
def test_claude_has_the_list_price_of_each_host(telemetry, host, model, input_rate):
    response = build_json_response(build_completion(model="claude-opus-5", usage=build_usage(1000, 0, 0)))
    send_chat(create_client(response, base_url=f"https://{host}/v1"), model=model)
    assert telemetry.last_attributes[COST] == pytest.approx(input_rate / 1000)


@pytest.mark.parametrize(
    ("speed", "has_mixed_ttls", "expected_cost"),
    [(None, False, 0.01), ("fast", False, None), (None, True, None)],
)
def test_cost_is_omitted_if_usage_does_not_determine_the_rate(speed, has_mixed_ttls, expected_cost):
    server = identify_server("https", "api.anthropic.com", None, "/")
    request = RequestInfo(api="messages", operation="chat", server=server, model="claude-opus-5", speed=speed)
    usage = Usage(input_tokens=1000, output_tokens=0, cache_write_tokens=1000)
    result = CostCalculator({}).price_call(
        request,
        ResponseInfo(usage=usage, is_complete=True),
        outcome="miss",
        miss=None,
        waste_usd=None,
        has_long_ttl=True,
        now=datetime.now(UTC).timestamp(),
        has_mixed_ttls=has_mixed_ttls,
    )
    assert result.cost_usd == pytest.approx(expected_cost)


def test_instrument_loads_the_catalog_only_if_it_has_no_bytecode(tmp_path):
    source = (
        "import sys, provider_drift; provider_drift.instrument(export=False); "
        "print('genai_prices.data' in sys.modules)"
    )
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path)}
    outputs = [subprocess.check_output([sys.executable, "-c", source], env=variables) for _ in range(2)]
    assert [output.strip() for output in outputs] == [b"True", b"False"]

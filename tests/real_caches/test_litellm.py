"""The probe and `instrument()` against a real LiteLLM proxy with several deployments of each model."""

import ast
import re

import openai
import pytest

import provider_drift
from provider_drift._gateways.hints import SESSION_PLACEHOLDER
from provider_drift._telemetry import names
from provider_drift.simulator import generate_text
from tests.cli.commands import run_in_process
from tests.real_caches.conversations import send_conversations
from tests.real_caches.litellm_proxy import API_KEY, CUSTOM_MODEL, CUSTOM_PRICE, LISTED_MODEL, start_litellm

# The proxy routes at random. The probability that this many calls reach one deployment is below 1e-7.
CALL_COUNT = 16
STREAM_ARGUMENTS = {
    "stream": True,
    "stream_options": {"include_usage": True},
    "extra_headers": {"x-litellm-include-cost-in-streaming-usage": "true"},
}


@pytest.fixture(scope="module")
def proxy():
    with start_litellm() as proxy:
        yield proxy


def send_calls(proxy, model, workload, **arguments):
    """Send one prefix, which is unique to `workload`, and return the summary of the calls."""
    prefix = generate_text(2000, workload)
    with openai.OpenAI(base_url=proxy.base_url, api_key=API_KEY) as client, provider_drift.workload(workload):
        for call_index in range(CALL_COUNT):
            messages = [
                {"role": "system", "content": prefix},
                {"role": "user", "content": "?" * (call_index + 1)},
            ]
            response = client.chat.completions.create(model=model, messages=messages, **arguments)
            if arguments.get("stream"):
                list(response)
    return provider_drift.summary(workload=workload).models[0]


def get_drifted_spans(telemetry):
    spans = (span.attributes for span in telemetry.spans)
    return [span for span in spans if span.get(names.MISS_CAUSE) == "upstream_changed"]


def test_printed_advice_removes_the_drift(proxy, telemetry):
    before = send_calls(proxy, LISTED_MODEL, "before")
    assert len(before.upstreams) == before.misses > 1
    fix = get_drifted_spans(telemetry)[0][names.MISS_FIX]
    assert "session_affinity" in fix
    assert "Redis" in fix

    headers = re.search(r"extra_headers=(\{.*?\})", fix)[1].replace(SESSION_PLACEHOLDER, "conversation-1")
    after = send_calls(proxy, LISTED_MODEL, "after", extra_headers=ast.literal_eval(headers))
    assert (len(after.upstreams), after.hits) == (1, CALL_COUNT - 1)
    assert after.cost_usd < before.cost_usd


@pytest.mark.parametrize("arguments", [{}, STREAM_ARGUMENTS], ids=["body", "stream"])
def test_waste_of_a_listed_model_has_a_price_before_any_hit(proxy, telemetry, arguments):
    summary = send_calls(proxy, LISTED_MODEL, f"listed {bool(arguments)}", **arguments)
    assert (summary.priced_calls, summary.estimated_calls, summary.waste_priced_share) == (CALL_COUNT, 0, 1)
    assert summary.waste_usd == pytest.approx(summary.missed_tokens * (2.5 - 1.25) / 1e6, rel=1e-3)


def test_waste_of_a_custom_model_is_priced_from_reported_costs(proxy, telemetry):
    for session_index in range(3):
        send_calls(proxy, CUSTOM_MODEL, f"custom {session_index}")
    telemetry.exporter.clear()
    send_calls(proxy, CUSTOM_MODEL, "custom")
    spans = get_drifted_spans(telemetry)
    assert spans
    for span in spans:
        expected_usd = span[names.MISS_TOKENS] * (CUSTOM_PRICE.input - CUSTOM_PRICE.cache_read) / 1e6
        assert span[names.MISS_WASTE] == pytest.approx(expected_usd, rel=0.01)


def test_upstream_names_show_the_host_and_are_equal_for_streams(proxy, telemetry):
    session = {"x-litellm-session-id": "conversation-2"}
    body = send_calls(proxy, LISTED_MODEL, "body", extra_headers=session)
    stream = send_calls(proxy, LISTED_MODEL, "stream", **STREAM_ARGUMENTS | {"extra_headers": session})
    assert body.upstreams == stream.upstreams
    [upstream] = body.upstreams
    host = re.fullmatch(r"openai/gpt-4o#(.+)~[0-9a-f]{8}", upstream)[1]
    assert f"http://{host}" in [deployment.origin for deployment in proxy.deployments]


def test_probe_recommends_a_session_header_without_its_own_id(proxy, capsys):
    options = ("--base-url", proxy.base_url, "--api-key", API_KEY, "--model", LISTED_MODEL)
    result = run_in_process(
        capsys, "probe", *options, "--calls", CALL_COUNT, "--prefix-tokens", 2000, "--json"
    )
    assert (result.status, result.arms["sticky"]["hits"]) == (1, CALL_COUNT - 1)
    assert result.default_arm["waste_usd"] > 0
    expected_arguments = {"extra_headers": {"x-litellm-session-id": SESSION_PLACEHOLDER}}
    assert result.first_model["recommendation"]["arguments"] == expected_arguments
    assert any("Redis" in note for note in result.first_model["notes"])


def test_autofix_recovers_the_cached_share_with_no_change_to_the_app(proxy, telemetry):
    def run_app(workload):
        with (
            openai.OpenAI(base_url=proxy.base_url, api_key=API_KEY) as client,
            provider_drift.workload(workload),
        ):
            send_conversations(client, LISTED_MODEL, workload, conversation_count=12)
        return provider_drift.summary(workload=workload).models[0]

    before = run_app("unchanged")
    telemetry.instrument(autofix=True)
    after = run_app("autofix")
    print(f"cached share: {before.cached_share:.2f} unchanged, {after.cached_share:.2f} with autofix")
    assert after.misses == 12 < before.misses
    assert after.cached_share > before.cached_share
    assert len(after.upstreams) > 1

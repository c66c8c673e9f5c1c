"""The probe and `instrument()` against llama.cpp's prompt cache, behind nginx and Portkey."""

import openai
import pytest

import provider_drift
from examples.llama_cpp.stack import UPSTREAM_HEADER
from provider_drift._telemetry import names
from provider_drift.simulator import generate_text
from tests.cli.commands import run_in_process


def run_probe(capsys, endpoint, *arguments):
    headers = [
        argument for name, value in endpoint.headers.items() for argument in ("--header", f"{name}: {value}")
    ]
    gateway_options = ("--base-url", endpoint.base_url, "--model", endpoint.model, *headers)
    return run_in_process(
        capsys, "probe", *gateway_options, "--prefix-tokens", 1500, "--max-tokens", 4, "--json", *arguments
    )


def assert_only_first_calls_miss(calls):
    first_call_by_upstream = {}
    for call in calls:
        if first_call_by_upstream.setdefault(call["upstream"], call) is not call:
            assert call["cached_tokens"] > 0.95 * call["input_tokens"]
            assert call["cause"] is None
        else:
            assert call["cached_tokens"] < 0.02 * call["input_tokens"]
    assert [call["cause"] for call in first_call_by_upstream.values()] == ["cold"] + ["upstream_changed"] * (
        len(first_call_by_upstream) - 1
    )


def test_probe_finds_three_upstreams_behind_nginx(capsys, nginx):
    result = run_probe(capsys, nginx, "--upstream-header", UPSTREAM_HEADER)
    assert result.status == 1
    assert result.default_arm["upstreams"] == dict(zip(nginx.servers, (7, 7, 6), strict=True))
    assert (result.default_arm["hits"], result.default_arm["cost_usd"]) == (17, None)
    assert_only_first_calls_miss(result.default_arm["per_call"])


@pytest.mark.parametrize("server_count", [1])
def test_single_server_misses_only_the_first_call(capsys, nginx):
    result = run_probe(capsys, nginx, "--upstream-header", UPSTREAM_HEADER)
    assert (result.status, result.default_arm["hits"], result.default_arm["calls"]) == (0, 19, 20)


def test_portkey_targets_are_separate_upstreams(capsys, portkey):
    # Portkey routes at random. The probability that 40 calls omit a server is below 1e-6.
    result = run_probe(capsys, portkey, "--calls", 40, "--no-compare")
    assert (result.status, len(result.default_arm["upstreams"]), result.default_arm["hits"]) == (1, 3, 37)
    assert result.first_model["gateway"] == "portkey"
    assert_only_first_calls_miss(result.default_arm["per_call"])


def test_span_cached_tokens_equal_the_server_timings(nginx, telemetry):
    telemetry.instrument(upstream_header=UPSTREAM_HEADER)
    expected_cached_tokens = []
    with openai.OpenAI(base_url=nginx.base_url, api_key="unused") as client:
        for call_index in range(9):
            messages = [
                {"role": "system", "content": generate_text(1500)},
                {"role": "user", "content": f"{call_index}?"},
            ]
            response = client.chat.completions.create(
                model=nginx.model, messages=messages, stream=call_index % 2 == 1
            )
            expected_cached_tokens.append(
                (list(response)[-1] if call_index % 2 else response).timings["cache_n"]
            )
    spans = [span.attributes for span in telemetry.spans]
    assert [span[names.CACHE_READ_TOKENS] for span in spans] == expected_cached_tokens
    assert [span[names.UPSTREAM] for span in spans] == nginx.servers * 3
    assert [span.get(names.MISS_CAUSE) for span in spans] == ["cold", *["upstream_changed"] * 2, *[None] * 6]
    assert provider_drift.summary().models[0].upstreams == dict.fromkeys(nginx.servers, 3)

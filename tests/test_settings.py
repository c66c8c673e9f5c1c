"""Validation of arguments and PROVIDER_DRIFT_* variables."""

import pytest

import provider_drift
from provider_drift import CacheRule, Price, ProviderDriftInstrumentor
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.payloads import build_completion
from tests.support.telemetry import InMemoryTelemetry

INSTRUMENT_FUNCTIONS = [provider_drift.instrument, ProviderDriftInstrumentor().instrument]


@pytest.mark.parametrize(
    "arguments",
    [
        {"tracer_provider": "global"},
        {"meter_provider": object()},
        {"upstream_header": "X Upstream"},
        {"upstream_header": ""},
        {"upstream_header": ["a"]},
        {"prices": [Price(1, 2)]},
        {"prices": {"m": 3}},
        {"prices": {"m": Price(-1, 2)}},
        {"prices": {"m": Price(float("nan"), 2)}},
        {"prices": {"m": {"input": 1, "ouput": 2}}},
        {"prices": {"m": Price(1, 2), "M": Price(3, 4)}},
        {"cache_rules": {"m": CacheRule(block=0)}},
        {"cache_rules": {"m": CacheRule(stops="never")}},
        {"request_details": "false"},
        {"history_mb": -1},
    ],
)
@pytest.mark.parametrize("instrument", INSTRUMENT_FUNCTIONS)
def test_invalid_argument_raises_with_its_name(instrument, arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        instrument(**arguments)
    assert not ProviderDriftInstrumentor().is_instrumented_by_opentelemetry


@pytest.mark.parametrize("instrument", INSTRUMENT_FUNCTIONS)
def test_unknown_argument_raises_type_error(instrument):
    with pytest.raises(TypeError, match="upstream_headers"):
        instrument(upstream_headers="x-upstream")
    assert not ProviderDriftInstrumentor().is_instrumented_by_opentelemetry


@pytest.mark.parametrize(
    ("name", "value"), [("PRICES", "{"), ("REQUEST_DETAILS", "maybe"), ("HISTORY_MB", "large")]
)
def test_invalid_variable_raises_with_its_name(monkeypatch, name, value):
    monkeypatch.setenv(f"PROVIDER_DRIFT_{name}", value)
    with pytest.raises(ValueError, match=f"PROVIDER_DRIFT_{name}"):
        InMemoryTelemetry().instrument()


def test_variables_ignore_case_and_whitespace(monkeypatch, telemetry):
    monkeypatch.setenv("PROVIDER_DRIFT_UPSTREAM_HEADER", " X-Upstream\r")
    monkeypatch.setenv("PROVIDER_DRIFT_PRICES", '{" M ": {"input": 1, "output": 2}}\r\n')
    monkeypatch.setenv("PROVIDER_DRIFT_REQUEST_DETAILS", " TRUE ")
    telemetry.instrument()
    client = create_client(build_json_response(build_completion(), headers={"x-upstream": "a"}))
    send_chat(client)
    assert telemetry.last_attributes["provider_drift.upstream"] == "a"
    assert telemetry.last_attributes["gen_ai.usage.cost"] == pytest.approx(0.00202)
    assert "x-openrouter-metadata" in client.requests[0].headers

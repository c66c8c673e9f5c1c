"""Workload labels on spans, on metrics and in the summary."""

import asyncio

import pytest

import provider_drift
from provider_drift import workload
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.payloads import build_completion

CLIENT_RESPONSE_COUNT = 300


@pytest.fixture
def client():
    return create_client(*(build_json_response(build_completion()) for _ in range(CLIENT_RESPONSE_COUNT)))


def get_labels(attributes):
    prefixes = "provider_drift.label.", "provider_drift.workload"
    return {key.rpartition(".")[2]: value for key, value in attributes.items() if key.startswith(prefixes)}


def count_calls_by(key):
    (model,) = provider_drift.summary(by=key).models
    return {value: totals.calls for value, totals in model.by_label.items()}


def test_nested_blocks_merge_and_only_chosen_labels_reach_metrics(telemetry, client):
    telemetry.instrument(metric_labels=[" Team "])
    with workload("outer", team="care", customer="a"), workload("inner", customer=4711):
        send_chat(client)
    assert get_labels(telemetry.last_attributes) == {"workload": "inner", "team": "care", "customer": "4711"}
    for metric in ("calls", "duration"):
        (point,) = telemetry.get_points(metric)
        assert get_labels(point.attributes) == {"workload": "inner", "team": "care"}


def test_decorator_covers_functions_coroutines_and_generators(telemetry, client):
    @workload("function")
    def call_function():
        send_chat(client)

    @workload("coroutine")
    async def call_coroutine():
        await asyncio.sleep(0)
        send_chat(client)

    @workload("generator")
    def generate_calls():
        for _ in range(2):
            yield send_chat(client)

    call_function()
    asyncio.run(call_coroutine())
    for _ in generate_calls():
        send_chat(client)
    assert count_calls_by("workload") == {"function": 1, "coroutine": 1, "generator": 2, "": 2}


def test_many_customers_do_not_displace_the_team(telemetry, client):
    telemetry.instrument(metric_labels=["team", "customer"])
    for index in range(CLIENT_RESPONSE_COUNT):
        with workload("triage", team=f"team-{index % 2}", customer=f"c-{index}"):
            send_chat(client)
    points = [get_labels(point.attributes) for point in telemetry.get_points("calls")]
    assert {labels["team"] for labels in points} == {"team-0", "team-1"}
    assert len({labels["customer"] for labels in points} - {"_OTHER"}) == 64
    assert telemetry.get_total("calls") == CLIENT_RESPONSE_COUNT
    assert count_calls_by("TEAM") == {"team-0": 150, "team-1": 150}
    assert count_calls_by("customer") == {f"c-{index}": 1 for index in range(CLIENT_RESPONSE_COUNT)}
    assert "    team-0: 150 calls" in str(provider_drift.summary(by="team"))

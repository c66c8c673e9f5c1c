"""`provider_drift.summary()`, as data and as text."""

import json

import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import provider_drift
from provider_drift._telemetry import aggregation
from tests.support.app import record_call
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.payloads import build_completion, build_usage
from tests.support.published_run import replay_published_run


@pytest.mark.parametrize("tracer_options", [{}, {"sampler": ALWAYS_OFF}], ids=["sampled", "unsampled"])
def test_summary_matches_the_gateway_log(tracer_options):
    _, gateway_log = replay_published_run(**tracer_options)
    summary = provider_drift.summary(workload="audit")
    (model,) = json.loads(json.dumps(summary.to_dict()))["models"]
    assert (model["hit_rate"], model["coverage"], len(model["upstreams"])) == (0.2, 1, 9)
    assert model["cached_share"] == sum(entry.read_tokens for entry in gateway_log) / sum(
        entry.input_tokens for entry in gateway_log
    )
    assert str(summary).index("session_id") < str(summary).index(repr(model["best_upstream"]))
    assert provider_drift.summary(workload="other").models == []


def count_calls(workload=None):
    return sum(model.calls for model in provider_drift.summary(workload=workload).models)


def test_summary_is_exact_for_each_of_many_workloads(telemetry):
    expected = {f"tenant-{index}": 1 + index % 3 for index in range(1000)}
    for workload, call_count in expected.items():
        for index in range(call_count):
            record_call(upstream=f"up-{index}", workload=workload)
    assert {workload: count_calls(workload) for workload in expected} == expected
    assert count_calls() == telemetry.get_total("calls") == sum(expected.values())


def test_summary_warns_beyond_its_workload_limit(telemetry, monkeypatch, caplog):
    monkeypatch.setattr(aggregation, "MAX_SUMMARY_WORKLOAD_COUNT", 70)
    for index in range(80):
        record_call(workload=f"tenant-{index}")
    assert (count_calls("tenant-79"), count_calls("_OTHER"), count_calls()) == (0, 10, 80)
    assert "summary(workload='tenant-79') may be incomplete" in caplog.text


@pytest.mark.parametrize(("workload", "error_type"), [("", ValueError), (" ", ValueError), (7, TypeError)])
def test_summary_rejects_an_invalid_workload(workload, error_type):
    with pytest.raises(error_type, match=f"workload .* not {workload!r}"):
        provider_drift.summary(workload=workload)


def test_summary_shows_calls_without_usage(telemetry):
    record_call()
    send_chat(create_client(build_json_response(build_completion() | {"usage": None})), model="bare")
    assert {model.model: model.no_usage_calls for model in provider_drift.summary().models} == {
        "m": 0,
        "bare": 1,
    }
    assert str(provider_drift.summary()).count("no usage     1 call") == 1


def test_unreported_values_are_none_not_zero(telemetry):
    send_chat(create_client(build_json_response(build_completion(usage=build_usage(cached_tokens=None)))))
    (model,) = provider_drift.summary().models
    assert (model.hit_rate, model.cached_share, model.cost_usd, model.coverage) == (None, None, None, 0)
    assert telemetry.get_points("cache_read_tokens") == telemetry.get_points("cost") == []
    assert str(provider_drift.summary()).splitlines()[2:] == [
        "  upstreams    not reported",
        "  hit rate     not reported",
        "  cost         no price",
    ]

"""The number of metric series is bounded."""

import itertools

import provider_drift
from provider_drift._telemetry import cardinality
from tests.support.app import record_call
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.payloads import build_completion, build_usage


def send_call(model, upstream, status=200, cached_tokens=0):
    try:
        send_chat(
            create_client(
                build_json_response(
                    build_completion(provider=upstream, usage=build_usage(cached_tokens=cached_tokens)),
                    status,
                )
            ),
            model=model,
        )
    except Exception:
        assert status != 200


def count_calls_by_label(telemetry, label):
    totals = {}
    for point in telemetry.get_points("calls"):
        totals[point.attributes.get(label)] = totals.get(point.attributes.get(label), 0) + point.value
    return totals


def test_unbounded_label_values_do_not_displace_recurring_models(telemetry):
    send_call("early", "A")
    for index in range(700):
        send_call(f"unique-{index}", f"up-{index}")
        send_call(f"typo-{index}", None, 404)
        send_call("many-upstreams", f"up-{index}")
    send_call("early", "B", cached_tokens=64)
    for _ in range(5):
        send_call("late", "A")

    calls_by_model = count_calls_by_label(telemetry, "gen_ai.request.model")
    assert sum(calls_by_model.values()) == 2107
    assert None not in calls_by_model
    assert (calls_by_model["early"], calls_by_model["many-upstreams"], calls_by_model["late"]) == (2, 700, 4)
    assert len(telemetry.get_points("calls")) < 400
    models = {model.model: model for model in provider_drift.summary().models}
    assert models["early"].upstreams == {"A": 1, "B": 1}
    assert models[cardinality.OTHER].upstreams == {}
    assert "upstreams    at least 64 (drift)" in str(provider_drift.summary())


def test_workload_is_dropped_before_model_and_upstream(telemetry, caplog):
    for model, upstream, workload in itertools.product(range(6), range(6), range(50)):
        record_call(f"model-{model}", f"up-{upstream}", f"tenant-{workload}")
    record_call("model-0", "late", "tenant-0")
    calls_by_upstream = count_calls_by_label(telemetry, "provider_drift.upstream")
    assert calls_by_upstream == {f"up-{index}": 300 for index in range(6)} | {"late": 1}
    assert cardinality.OTHER not in count_calls_by_label(telemetry, "gen_ai.request.model")
    assert count_calls_by_label(telemetry, "provider_drift.workload")[cardinality.OTHER] == 801
    assert sum(model.calls for model in provider_drift.summary(workload="tenant-0").models) == 37
    assert len(caplog.records) == 1


def test_series_count_stays_below_the_sdk_limit():
    limiter, series = cardinality.CardinalityLimiter(), set()
    label_values = [str(index) for index in range(9)]
    for model, upstream, workload, error in itertools.product(
        [str(index) for index in range(300)], label_values, label_values, (None, "e")
    ):
        for outcome in ("hit", "miss"):
            label_set = cardinality.Labels(
                "chat", model, "x", 1, upstream, workload, None, (), outcome, None, error, None, None
            )
            series.add(label_set if label_set in series else limiter.limit_labels(label_set, series))
    assert len(series) < 2000

"""Assertions on recorded telemetry, in memory or at an OTLP receiver."""

import threading
from collections import Counter


def count_by_model(points):
    counts = Counter()
    for point in points:
        counts[point.attributes["gen_ai.request.model"]] += point.value
    return dict(+counts)


def assert_counted_once(receiver, expected):
    """Assert that spans, counter and histogram all match `expected`, the call count by model."""
    assert count_by_model(receiver.spans) == expected
    assert count_by_model(receiver.get_series("calls")) == expected
    assert count_by_model(receiver.get_series("duration")) == expected


def get_instance_ids(receiver):
    return {series.resource.get("service.instance.id") for series in receiver.get_series("calls")}


def join_finalizer_threads():
    for thread in threading.enumerate():
        if thread.name.startswith("provider-drift-final"):
            thread.join(10)


def assert_call_abandoned(telemetry):
    """Assert that the only call was counted, with no error, cache outcome or duration."""
    join_finalizer_threads()
    (span,) = telemetry.spans
    assert span.status.is_ok
    assert not {"error.type", "provider_drift.cache.outcome"} & set(span.attributes)
    assert (telemetry.get_total("calls"), telemetry.get_points("duration")) == (1, [])

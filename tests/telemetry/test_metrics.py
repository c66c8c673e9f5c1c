"""Metric values and labels."""

import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from provider_drift._telemetry import names
from tests.support.published_run import replay_published_run


@pytest.mark.parametrize("tracer_options", [{}, {"sampler": ALWAYS_OFF}], ids=["sampled", "unsampled"])
def test_metrics_match_the_gateway_log(tracer_options):
    telemetry, gateway_log = replay_published_run(**tracer_options)
    hit_count = sum(
        point.value for point in telemetry.get_points("calls") if point.attributes[names.OUTCOME] == "hit"
    )
    assert (hit_count, telemetry.get_total("calls"), len(telemetry.get_points("upstream.last_seen"))) == (
        4,
        20,
        9,
    )
    assert telemetry.get_total("cost") == pytest.approx(sum(entry.cost for entry in gateway_log))
    assert telemetry.get_total("missed_tokens") == pytest.approx(
        sum(entry.missed_tokens for entry in gateway_log), rel=0.05
    )
    for metric in names.METRICS:
        for point in telemetry.get_points(metric.name.removeprefix("provider_drift.")):
            assert (
                set(names.COMMON_LABELS) - {names.AUTOFIX_GROUP}
                <= set(point.attributes)
                <= {*names.COMMON_LABELS, *metric.labels, "service.instance.id"}
            )

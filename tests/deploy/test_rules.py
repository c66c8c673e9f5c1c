"""Unit tests of rules.yaml, run by `promtool test rules` from Prometheus 2 and 3."""

from dataclasses import replace

import pytest

from tests.support import processes

from . import config_files
from .promtool import RuleTest
from .series import MODEL_LABELS, Call, build_failure, build_miss, build_series

UPSTREAMS = "ABCDEFGHI"
DRIFT_DESCRIPTION = (
    "m at gateway (shop): an estimated 45% of input tokens missed the cache although "
    "they seem to have been sent before. Drift is the likely cause."
)


@pytest.fixture(params=["promtool2", "promtool"])
def rule_test(request, tmp_path):
    return RuleTest(processes.require_executable(request.param), tmp_path)


def build_burst(minute, **fields):
    """Return 20 calls as in the published run: 4 hits, and 9 upstreams of which 7 serve one call."""
    calls = [build_miss(minute, "A", "cold"), *(build_miss(minute, upstream) for upstream in UPSTREAMS[1:])]
    calls += [Call(minute, upstream) for upstream in "AABB"] + [build_miss(minute, "B", "unexplained")] * 7
    return [replace(call, **fields) for call in calls]


def build_steady_calls(minutes, upstream="A", **fields):
    return [Call(minute, upstream, **fields) for minute in minutes for _ in range(2)]


def build_drifting_calls(minutes, **fields):
    return [build_miss(minute, UPSTREAMS[minute % 9], **fields) for minute in minutes] + [
        Call(minute, **fields) for minute in minutes
    ]


def test_first_sample_of_a_new_series_is_counted(rule_test):
    rule_test.add_calls(build_burst(5), last_minute=25)
    rule_test.expect_recorded(
        range(5, 20), upstreams=9, hit_rate=0.2, span_upstreams=9, span_hit_rate=0.2, measured_calls=20
    )
    rule_test.expect_recorded(
        [5], cached_share=0.18, coverage=1, lost_to_drift=0.675, cost_per_million_tokens=0.672
    )
    rule_test.expect_by_cause(5, "waste", upstream_changed=0.0064, unexplained=0.0056)
    rule_test.expect_panel(5, "Waste from drift (est.)", 0.012)
    rule_test.expect_panel(5, "Spend", 0.0168)
    rule_test.expect_recorded(
        [4, 20, 25], upstreams=None, hit_rate=None, span_upstreams=None, span_hit_rate=None
    )
    rule_test.run_promtool()


def test_burst_is_summed_across_exports_and_exited_workers(rule_test):
    calls = build_burst(5)
    calls[::2] = [replace(call, minute=6, worker="w2") for call in calls[::2]]
    rule_test.add_calls(calls, last_minute=45, exit_minutes={"w1": 5})
    rule_test.expect_recorded(range(6, 20), upstreams=9, hit_rate=0.2, measured_calls=20)
    rule_test.expect_recorded([21, 26, 45], upstreams=None, hit_rate=None)
    rule_test.expect_firing(range(46))
    rule_test.run_promtool()


def test_sustained_drift_fires_and_pinning_resolves_it(rule_test):
    rule_test.add_calls(build_drifting_calls(range(60)) + build_steady_calls(range(60, 100)), last_minute=99)
    # The twentieth call is at minute 9.
    rule_test.expect_firing([38])
    rule_test.expect_firing(range(39, 70), "ProviderDrift")
    rule_test.expect_recorded([59], upstreams=9, hit_rate=0.5)
    rule_test.expect_recorded(range(74, 100), upstreams=1, span_upstreams=1, hit_rate=1, lost_to_drift=0)
    rule_test.expect_firing(range(74, 100))
    rule_test.expect_panel(80, "Waste from drift (est.)", 0)
    rule_test.expect_description(
        50,
        "ProviderDrift",
        f"{DRIFT_DESCRIPTION} Those with a price wasted about $0.0120 in 15 minutes.",
    )
    rule_test.run_promtool()


def test_unattributed_misses_fire_provider_drift_only_with_several_upstreams(rule_test):
    fields = {"cause": "unattributed", "has_price": False}
    rule_test.add_calls(
        [replace(call, **fields) if call.cause else call for call in build_drifting_calls(range(45))]
        + build_steady_calls(range(45), outcome="miss", job="blog", **fields),
        last_minute=44,
    )
    rule_test.expect_firing([38])
    rule_test.expect_firing(range(39, 45), "ProviderDrift")
    rule_test.expect_description(44, "ProviderDrift", f"{DRIFT_DESCRIPTION} They have no price.")
    rule_test.run_promtool()


def test_lasting_marker_waste_fires_until_the_markers_are_fixed(rule_test):
    causes = ("marker_missing", "marker_misplaced")
    misses = [build_miss(minute, cause=cause) for minute in range(50) for cause in causes]
    rule_test.add_calls(misses + build_steady_calls(range(50, 70)), last_minute=69)
    rule_test.expect_firing([38, *range(64, 70)])
    rule_test.expect_firing(range(39, 60), "CacheMarkerWaste")
    rule_test.expect_description(
        45,
        "CacheMarkerWaste",
        "m at gateway (shop): an estimated 90% of input tokens missed the cache because a marker seems to be "
        "missing, misplaced or dropped by the gateway. "
        "Those with a price wasted about $0.0240 in 15 minutes.",
    )
    rule_test.run_promtool()


def test_lasting_overcharge_fires_and_a_single_one_does_not(rule_test):
    rule_test.add_calls(
        [Call(1, overcharge_usd=5), *build_steady_calls(range(20, 60), overcharge_usd=0.001)], last_minute=80
    )
    rule_test.expect_firing([*range(50), *range(74, 81)])
    rule_test.expect_firing(range(50, 74), "GatewayOvercharge")
    rule_test.expect_description(
        55,
        "GatewayOvercharge",
        "m at gateway (shop): reported costs were $0.0300 above the expected costs in 15 minutes.",
    )
    rule_test.run_promtool()


def test_custom_labels_and_versions_are_kept_in_the_gain_rule(rule_test):
    for team, version in (("care", "1"), ("growth", "2")):
        labels = f',provider_drift_label_team="{team}",service_version="{version}"}}'
        series = build_series(build_burst(1, worker=team), last_minute=2)
        rule_test.series |= {name.replace("}", labels): values for name, values in series.items()}
    rule_test.expect_recorded([1], upstreams=9, hit_rate=0.2, measured_calls=40, lost_to_drift=0.675)
    rule_test.expect_query(
        [1],
        "sum by (provider_drift_label_team, service_version) "
        '(upstream:provider_drift_gain:15m{counter="calls"})',
        [
            ({"provider_drift_label_team": "care", "service_version": "1"}, 20),
            ({"provider_drift_label_team": "growth", "service_version": "2"}, 20),
        ],
    )
    rule_test.run_promtool()


@pytest.mark.parametrize("skew_seconds", [-1800, 1800])
def test_upstream_count_is_independent_of_the_worker_clock(rule_test, skew_seconds):
    rule_test.add_calls(build_steady_calls(range(60)) + build_burst(30), last_minute=59)
    for name, values in rule_test.series.items():
        if "_seconds{" in name:
            values[:] = [None if value is None else value + skew_seconds for value in values]
    rule_test.expect_recorded(range(30, 45), upstreams=9)
    rule_test.expect_recorded([29, *range(45, 60)], upstreams=1)
    rule_test.run_promtool()


def test_restart_with_a_new_instance_id_preserves_the_call_count(rule_test):
    calls = build_burst(20)
    calls[10:] = [replace(call, minute=22, worker="restarted") for call in calls[10:]]
    rule_test.add_calls(build_steady_calls([1]) + calls, last_minute=40, exit_minutes={"w1": 20})
    rule_test.expect_recorded(range(22, 35), upstreams=9, hit_rate=0.2, measured_calls=20)
    rule_test.run_promtool()


def test_restart_with_the_same_instance_id_is_a_counter_reset(rule_test):
    series_before_restart = build_series(build_steady_calls(range(20)), last_minute=50)
    series_after_restart = build_series([Call(40), build_miss(40, "B")], last_minute=50)
    missing_samples = [None] * 51
    rule_test.series = {
        name: series_before_restart.get(name, missing_samples)[:40]
        + series_after_restart.get(name, missing_samples)[40:]
        for name in series_before_restart | series_after_restart
    }
    rule_test.expect_recorded(range(40, 51), upstreams=2, hit_rate=0.5, measured_calls=2)
    rule_test.run_promtool()


def test_scrape_outage_does_not_recount_earlier_drift(rule_test):
    rule_test.add_calls(
        build_burst(1) + build_steady_calls(range(20, 90)), last_minute=89, unscraped_minutes=range(35, 60)
    )
    rule_test.expect_recorded([*range(20, 49), *range(61, 90)], upstreams=1, hit_rate=1)
    # The 52 calls that were made during the outage are in no window.
    rule_test.expect_recorded([65], measured_calls=10)
    rule_test.expect_recorded(range(75, 90), measured_calls=30)
    rule_test.expect_recorded(range(51, 60), upstreams=None, hit_rate=None)
    rule_test.expect_firing(range(90))
    rule_test.run_promtool()


def test_short_scrape_outage_keeps_an_alert_firing(rule_test):
    rule_test.add_calls(build_drifting_calls(range(60)), last_minute=59, unscraped_minutes=range(45, 50))
    rule_test.expect_firing(range(39, 60), "ProviderDrift")
    rule_test.run_promtool()


def test_first_scrape_of_an_old_process_excludes_earlier_totals(rule_test):
    rule_test.add_calls(
        build_drifting_calls(range(60)) + build_steady_calls(range(60, 150)),
        last_minute=149,
        unscraped_minutes=range(100),
    )
    rule_test.expect_recorded(range(100, 150), upstreams=1)
    rule_test.expect_recorded([100], hit_rate=None, measured_calls=None, lost_to_drift=None)
    rule_test.expect_recorded([105], hit_rate=1, measured_calls=10, lost_to_drift=0)
    rule_test.expect_recorded(range(115, 150), hit_rate=1, measured_calls=30)
    rule_test.expect_firing(range(100, 150))
    rule_test.run_promtool()


def test_old_process_whose_upstreams_are_all_recent_is_detected_by_its_start_time(rule_test):
    earlier_calls = [build_miss(minute, "AB"[minute % 2]) for minute in range(60)]
    later_calls = [Call(minute, upstream) for minute in range(60, 150) for upstream in "AB"]
    rule_test.add_calls(earlier_calls + later_calls, last_minute=149, unscraped_minutes=range(100))
    rule_test.expect_recorded([105], upstreams=2, measured_calls=10, hit_rate=1, span_measured_calls=10)
    rule_test.expect_recorded(range(115, 150), hit_rate=1, measured_calls=30)
    rule_test.expect_firing(range(100, 150))
    rule_test.run_promtool()


def test_delayed_first_export_is_counted(rule_test):
    rule_test.add_calls(build_burst(1), last_minute=20, unscraped_minutes=range(4))
    rule_test.expect_recorded(range(4, 19), hit_rate=0.2)
    rule_test.run_promtool()


def test_unreported_cache_counts_fire_cache_data_missing(rule_test):
    rule_test.add_calls(
        build_steady_calls(range(60), upstream="", outcome="unreported", has_price=False), last_minute=59
    )
    rule_test.expect_recorded(
        [0, 30, 59], coverage=0, upstreams=None, hit_rate=None, cached_share=None, lost_to_drift=None
    )
    rule_test.expect_recorded([30], cost_per_million_tokens=None, span_hit_rate=None, span_upstreams=None)
    rule_test.expect_firing([38])
    rule_test.expect_firing(range(39, 60), "CacheDataMissing")
    for title in ("Upstreams, worst model", "Waste from drift (est.)", "Spend"):
        rule_test.expect_panel(30, title, None)
    rule_test.expect_panel(30, "All tokens with a price", 0)
    rule_test.run_promtool()


def test_unmeasured_calls_affect_only_coverage(rule_test):
    unmeasured_calls = [Call(1, outcome=outcome) for outcome in ("unreported", "no_usage", "replayed")]
    embedding = Call(1, outcome="", operation="embeddings")
    rule_test.add_calls([Call(1), build_miss(1, cause="cold"), *unmeasured_calls, embedding], last_minute=2)
    rule_test.expect_recorded([1], hit_rate=0.5, cached_share=0.45, coverage=0.4)
    rule_test.run_promtool()


def test_minority_of_unmeasured_responses_fires_no_alert(rule_test):
    rule_test.add_calls(
        2 * build_steady_calls(range(60)) + build_steady_calls(range(60), outcome="no_usage"), last_minute=59
    )
    rule_test.expect_firing(range(60))
    rule_test.run_promtool()


def test_failed_calls_are_neither_misses_nor_upstreams(rule_test):
    rule_test.add_calls(
        build_steady_calls(range(60))
        + [build_failure(minute, upstream) for minute in range(60) for upstream in "BCDEFG"],
        last_minute=59,
    )
    rule_test.expect_recorded([30], upstreams=1, hit_rate=1, coverage=0.25, span_upstreams=1, span_hit_rate=1)
    rule_test.expect_firing(range(60))
    rule_test.run_promtool()


def test_failed_call_with_usage_keeps_its_outcome(rule_test):
    rule_test.add_calls([Call(1), build_miss(1, "B", "cold", error="APIError")], last_minute=2)
    rule_test.expect_recorded([1], upstreams=1, span_upstreams=1, hit_rate=0.5, cached_share=0.45)
    rule_test.run_promtool()


def test_gateway_outage_does_not_fire_cache_data_missing(rule_test):
    rule_test.add_calls([build_failure(minute) for minute in range(60) for _ in range(5)], last_minute=59)
    rule_test.expect_recorded([30], upstreams=None, hit_rate=None, coverage=0)
    rule_test.expect_firing(range(60))
    rule_test.run_promtool()


def test_rules_have_no_samples_without_traffic(rule_test):
    rule_test.add_calls(build_burst(1), last_minute=120)
    rule_test.expect_query([0, 16, 60, 120], 'count({__name__=~".+:15m"})', [])
    rule_test.expect_firing(range(121))
    rule_test.run_promtool()


def test_hit_rate_is_zero_when_all_calls_miss(rule_test):
    rule_test.add_calls([build_miss(1, cause="cold"), build_miss(1, cause="too_short")], last_minute=2)
    rule_test.expect_recorded([1], hit_rate=0, span_hit_rate=0, cached_share=0, lost_to_drift=0)
    rule_test.expect_by_cause(1, "waste")
    rule_test.run_promtool()


def test_cost_and_waste_include_only_priced_calls(rule_test):
    unpriced_calls = [build_miss(20, has_price=False)] * 3 + [
        build_miss(20, cause="expired", has_price=False)
    ]
    rule_test.add_calls([build_miss(1, cause="expired"), build_miss(20), *unpriced_calls], last_minute=21)
    rule_test.expect_recorded([20], cost_per_million_tokens=0.8)
    rule_test.expect_by_cause(20, "waste", upstream_changed=0.0008)
    rule_test.expect_by_cause(20, "waste_priced_share", upstream_changed=0.25, expired=0)
    rule_test.expect_panel(20, "Lost tokens with a price", 0.25)
    rule_test.expect_panel(20, "All tokens with a price", 0.2)
    rule_test.run_promtool()


def test_cost_without_usage_is_excluded_from_cost_per_token(rule_test):
    rule_test.add_calls([build_miss(1), Call(1, outcome="no_usage")], last_minute=2)
    rule_test.expect_recorded([1], cost_per_million_tokens=0.8)
    rule_test.expect_panel(1, "Spend", 0.002)
    rule_test.run_promtool()


def test_waste_is_unknown_without_a_price(rule_test):
    rule_test.add_calls(build_burst(1, has_price=False), last_minute=2)
    rule_test.expect_panel(1, "Waste from drift (est.)", None)
    rule_test.expect_panel(1, "Lost tokens with a price", 0)
    rule_test.run_promtool()


def test_zero_price_gives_zero_cost_and_waste(rule_test):
    rule_test.add_calls([build_miss(1)], last_minute=2)
    rule_test.series |= {
        name: [None, 0, 0] for name in rule_test.series if "_cost_total" in name or "_waste_total" in name
    }
    rule_test.expect_recorded([1], cost_per_million_tokens=0)
    rule_test.expect_by_cause(1, "waste", upstream_changed=0)
    rule_test.expect_panel(1, "Spend", 0)
    rule_test.run_promtool()


def test_failover_and_failback_fire_no_alert(rule_test):
    failover_misses = [build_miss(100, "B")] * 10 + [build_miss(113, "A")] * 10
    rule_test.add_calls(
        build_steady_calls(range(100))
        + build_steady_calls(range(100, 113), "B")
        + build_steady_calls(range(113, 170))
        + failover_misses,
        last_minute=169,
    )
    rule_test.expect_recorded([105], upstreams=2, lost_to_drift=0.225)
    rule_test.expect_firing(range(170))
    rule_test.run_promtool()


def test_low_traffic_fires_no_alert(rule_test):
    causes = ("upstream_changed", "prefix_changed")
    calls = [build_miss(minute, UPSTREAMS[minute % 9], causes[minute % 2]) for minute in range(120, 200)]
    rule_test.add_calls(build_steady_calls(range(120)) + calls, last_minute=199)
    rule_test.expect_recorded([180], upstreams=9, hit_rate=0)
    rule_test.expect_firing(range(200))
    rule_test.run_promtool()


def test_several_upstreams_without_misses_fire_no_alert(rule_test):
    rule_test.add_calls(
        [Call(minute, upstream) for minute in range(60) for upstream in "ABC"], last_minute=59
    )
    rule_test.expect_recorded([59], upstreams=3, hit_rate=1)
    rule_test.expect_firing(range(60))
    rule_test.run_promtool()


def test_drift_below_five_percent_fires_no_alert(rule_test):
    rule_test.add_calls(
        9 * build_steady_calls(range(60)) + [build_miss(minute, "B") for minute in range(60)], last_minute=59
    )
    rule_test.expect_recorded([59], upstreams=2, lost_to_drift=0.9 / 19)
    rule_test.expect_firing(range(60))
    rule_test.run_promtool()


def test_misses_on_one_upstream_are_not_drift(rule_test):
    rule_test.add_calls(
        build_steady_calls(range(60)) + [build_miss(minute, cause="unexplained") for minute in range(60)],
        last_minute=59,
    )
    rule_test.expect_recorded([59], upstreams=1, lost_to_drift=0.3)
    rule_test.expect_firing(range(60))
    rule_test.run_promtool()


def test_overflow_and_empty_upstream_labels_are_not_counted(rule_test):
    rule_test.add_calls([Call(1), Call(1, "_OTHER"), Call(1, "")], last_minute=2)
    rule_test.expect_recorded([1], upstreams=1)
    rule_test.run_promtool()


def test_share_by_upstream_includes_unnamed_and_excludes_failed_calls(rule_test):
    rule_test.add_calls(
        [Call(1)] * 3 + [Call(1, ""), build_failure(1, "B"), Call(1, "", "replayed")], last_minute=2
    )
    (query,) = config_files.load_panel_queries()["Share of calls by upstream"]
    shares = {"A": 0.75, "(not named)": 0.25}
    samples = [(MODEL_LABELS | {"provider_drift_upstream": name}, share) for name, share in shares.items()]
    rule_test.expect_query([1], query, samples)
    rule_test.run_promtool()


def test_hit_rate_drop_fires_until_recovery(rule_test):
    expired_misses = [build_miss(minute, cause="expired") for minute in range(180, 260) for _ in range(2)]
    rule_test.add_calls(
        build_steady_calls(range(180)) + expired_misses + build_steady_calls(range(260, 290)), last_minute=289
    )
    rule_test.expect_firing([212, *range(275, 290)])
    rule_test.expect_firing(range(213, 261), "CacheHitRateDropped")
    rule_test.run_promtool()


def test_constant_low_hit_rate_fires_no_alert(rule_test):
    rule_test.add_calls(
        build_steady_calls(range(150), outcome="miss", cause="cold") + build_steady_calls(range(0, 150, 5)),
        last_minute=149,
    )
    rule_test.expect_firing(range(150))
    rule_test.run_promtool()


def test_single_hit_does_not_set_the_baseline_hit_rate(rule_test):
    rule_test.add_calls(
        [Call(1), *build_steady_calls(range(70, 130), outcome="miss", cause="cold")], last_minute=129
    )
    rule_test.expect_firing(range(130))
    rule_test.run_promtool()


def test_prefix_changes_fire_prompt_prefix_unstable(rule_test):
    rule_test.add_calls(
        build_steady_calls(range(50), outcome="miss", cause="prefix_changed")
        + build_steady_calls(range(50, 70)),
        last_minute=69,
    )
    rule_test.expect_firing([38, *range(64, 70)])
    rule_test.expect_firing(range(39, 60), "PromptPrefixUnstable")
    rule_test.run_promtool()


def test_jobs_and_models_are_aggregated_separately(rule_test):
    rule_test.add_calls(
        build_steady_calls(range(45))
        + build_steady_calls(range(45), "B", model="n")
        + build_drifting_calls(range(45), job="blog"),
        last_minute=44,
    )
    unrelated_series = (
        'calls_total{job="shop"}',
        'traces_span_metrics_calls_total{job="shop"}',
        'up{job="node"}',
    )
    rule_test.series |= {name: list(range(45)) for name in unrelated_series}
    blog_labels = MODEL_LABELS | {"job": "blog"}
    expected = [(MODEL_LABELS, 1), (MODEL_LABELS | {"gen_ai_request_model": "n"}, 1), (blog_labels, 9)]
    rule_test.expect_query([44], "model:provider_drift_upstreams:15m", expected)
    rule_test.expect_query(
        [44], "count by (job, alertname) (ALERTS)", [({"job": "blog", "alertname": "ProviderDrift"}, 1)]
    )
    rule_test.run_promtool()

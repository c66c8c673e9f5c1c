"""`provider-drift report` and the dashboard's totals, on Prometheus 2 and 3 with a backfilled day."""

import functools
import time

import pytest

from tests.cli.commands import run_in_process

from . import backfill, config_files, fleet
from .fleet import DAY_SECONDS, Worker
from .series import Call, build_miss

START_TIME = int(time.time()) // 3600 * 3600 - 2 * DAY_SECONDS + 17  # between two scrapes
END_TIME = START_TIME + DAY_SECONDS
DEPLOY_TIME = START_TIME + DAY_SECONDS // 2
WORKERS = fleet.generate_workers(START_TIME, DEPLOY_TIME)
GROUP_LABELS = {
    "workload": "provider_drift_workload",
    "upstream": "provider_drift_upstream",
    "version": "service_version",
    "Team": "provider_drift_label_team",
}
# For tests of the command's own logic, whose queries other tests run on both versions.
on_latest_prometheus = pytest.mark.parametrize("server", ["prometheus"], indirect=True)


def build_worker(job, first_minute, last_minute, call=None, instance="w", **fields):
    """Return a worker that makes one call a minute. The minutes are relative to `START_TIME`."""
    times = [START_TIME + minute * 60 + 1 for minute in range(first_minute, last_minute)]
    calls = [(call_time, call or Call(0)) for call_time in times]
    return Worker(job=job, instance=instance, start_time=times[0], exit_time=times[-1], calls=calls, **fields)


SPECIAL_WORKERS = [
    build_worker("resource", 10, 20, build_miss(0), "a", resource_labels={"service_version": "1.0"}),
    build_worker("resource", 20, 50, Call(0), "b", resource_labels={"service_version": "1.1"}),
    build_worker("fixed-id", 10, 20, resource_labels={"service_version": "1.0"}),
    build_worker("fixed-id", 30, 60, resource_labels={"service_version": "1.1"}),
    build_worker("late", -100, 30, first_scrape_time=START_TIME + 600),
    build_worker("restart-at-start", -60, -50),
    build_worker("restart-at-start", 10, 40),
    build_worker("running", 1400, 1500, instance="a.b(\\"),
    build_worker("running", 10, 20, instance="a-b(\\"),
    build_worker("running", 1400, 1500, instance="shared", labels={"service_version": "2"}),
    build_worker("running", 10, 20, instance="shared", labels={"service_version": "1"}),
    build_worker("overcharged", -10, 20, Call(0, overcharge_usd=0.5)),
    build_worker("unpriced", 600, 610, build_miss(0, has_price=False)),
    build_worker("unreported", 10, 20, Call(0, "", "unreported")),
    build_worker('a"b\\|`c` [red]', 10, 20),
]


@functools.cache
def encode_all_batches():
    return backfill.encode_batches(fleet.build_samples(WORKERS + SPECIAL_WORKERS))


@pytest.fixture(scope="module", params=["prometheus", "prometheus2"])
def server(request, tmp_path_factory):
    with backfill.start_empty_prometheus(request.param, tmp_path_factory.mktemp(request.param)) as server:
        for batch in encode_all_batches():
            backfill.post_series(server, batch)
        yield server


@pytest.fixture
def run_report(server, capsys):
    def run_report(*arguments, job="shop"):
        defaults = ("--prometheus-url", server.address, "--since", START_TIME, "--until", END_TIME)
        return run_in_process(capsys, "report", *defaults, "--job", job, "--json", *arguments)

    return run_report


def query_panel(server, title, job="shop", **variable_values):
    """Return the panel's values by the value of their only label, or by None."""
    (query,) = config_files.load_panel_queries(job=job, __range_s=DAY_SECONDS, **variable_values)[title]
    result = server.call_api("query", query=query, time=END_TIME)["result"]
    return {next(iter(sample["metric"].values()), None): float(sample["value"][1]) for sample in result}


def compute_expected(start_time=START_TIME, end_time=END_TIME, **labels):
    totals = fleet.sum_increments(WORKERS, start_time, end_time, **labels)
    return {
        "calls": totals["calls"],
        "cost_usd": totals["cost"],
        "waste_usd": totals["waste"],
        "missed_tokens": totals["missed_tokens"],
        "cached_share": totals["cache_read_tokens"] / totals["input_tokens"],
        "cost_per_million_input_tokens_usd": 1e6 * totals["cost"] / totals["input_tokens"],
    }


def assert_totals(actual, expected, relative_tolerance=0.01):
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=relative_tolerance)


def test_report_totals_for_200_workers_are_within_one_percent(run_report):
    report = run_report().json
    assert_totals(report["totals"], compute_expected() | {"upstream_count": 2, "coverage": 1})
    assert [cause["name"] for cause in report["causes"]] == ["upstream_changed", "expired"]
    for cause in report["causes"]:
        expected = fleet.sum_increments(
            WORKERS, START_TIME, END_TIME, provider_drift_miss_cause=cause["name"]
        )
        assert_totals(cause, {"waste_usd": expected["waste"], "calls": expected["calls"]})
    assert [(fix["model"], fix["cause"]) for fix in report["fixes"]] == [
        ("unique-id", "upstream_changed"),
        ("unique-id", "expired"),
        ("fixed-id", "upstream_changed"),
    ]
    assert report["notes"] == []


@on_latest_prometheus
def test_report_is_exact_for_unique_instance_ids_between_two_scrape_times(run_report):
    start_time, end_time = START_TIME + 3583, END_TIME - 3617
    report = run_report("--since", start_time, "--until", end_time, "--model", "unique-id").json
    expected = compute_expected(start_time, end_time, gen_ai_request_model="unique-id")
    assert_totals(report["totals"], expected, relative_tolerance=1e-9)


@pytest.mark.parametrize(("name", "label"), GROUP_LABELS.items())
@on_latest_prometheus
def test_groups_are_within_one_percent_and_ordered_by_cost(run_report, name, label):
    groups = run_report("--by", name).json["groups"]
    assert len(groups) > 1
    assert groups == sorted(groups, key=lambda group: -group["cost_usd"])
    for group in groups:
        assert_totals(group, compute_expected(**{label: group["name"] or ""}))


@on_latest_prometheus
def test_comparison_at_a_time_partitions_the_period(run_report):
    report = run_report("--compare-at", DEPLOY_TIME).json
    assert_totals(report["comparison"]["before"]["totals"], compute_expected(end_time=DEPLOY_TIME))
    assert_totals(report["comparison"]["after"]["totals"], compute_expected(start_time=DEPLOY_TIME))
    assert report["totals"] == pytest.approx(run_report().json["totals"])


@on_latest_prometheus
def test_comparison_of_versions_uses_the_label(run_report):
    comparison = run_report("--compare-versions", "1", "2").json["comparison"]
    assert_totals(comparison["before"]["totals"], compute_expected(service_version="1"))
    assert_totals(comparison["after"]["totals"], compute_expected(service_version="2"))


def test_comparison_of_versions_falls_back_to_target_info(run_report):
    comparison = run_report("--compare-versions", "1.0", "1.1", job="resource").json["comparison"]
    assert_totals(comparison["before"]["totals"], {"calls": 10, "cached_share": 0})
    assert_totals(comparison["after"]["totals"], {"calls": 30, "cached_share": 0.9})


def test_instance_with_two_versions_is_attributed_to_neither(run_report):
    report = run_report("--by", "version", job="fixed-id").json
    assert [(group["name"], group["calls"]) for group in report["groups"]] == [("(several versions)", 40)]
    assert "several versions" in report["notes"][-1]


@pytest.mark.parametrize(("job", "call_count"), [("late", 19), ("restart-at-start", 30)])
def test_calls_before_the_period_are_excluded(server, run_report, job, call_count):
    report = run_report(job=job).json
    assert report["totals"]["calls"] == call_count
    assert any("first scrape" in note for note in report["notes"]) == (job == "late")
    assert query_panel(server, "Total calls", job) == {None: call_count}


def test_ended_series_are_counted_beside_running_ones(run_report):
    assert run_report(job="running").json["totals"]["calls"] == 2 * (40 + 10)


def test_overcharge_is_totaled_where_one_was_found(server, run_report):
    assert run_report(job="overcharged").json["upstreams"][0]["overcharge_usd"] == 10
    assert query_panel(server, "Total overcharge", "overcharged") == {None: 10}
    assert run_report(job="late").json["totals"]["overcharge_usd"] is None
    assert query_panel(server, "Total overcharge", "late") == {}


def test_unknown_figures_are_not_zero(server, run_report):
    report = run_report(job="unpriced").json
    assert {"cost_usd": None, "waste_usd": None, "missed_tokens": 9000}.items() <= report["totals"].items()
    assert "Prometheus has no calls before" in report["notes"][0]
    expected = {"cached_share": None, "waste_usd": None, "upstream_count": None, "coverage": 0}
    assert expected.items() <= run_report(job="unreported").json["totals"].items()
    for title in ("Total spend", "Total waste (est.)", "Cost per 1M input tokens"):
        assert query_panel(server, title, "unpriced") == {}


def test_job_is_quoted_in_queries(run_report):
    assert run_report(job=SPECIAL_WORKERS[-1].job).json["totals"]["calls"] == 10


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (("--job", "other"), 'with {job="other"}: check --job'),
        (("--job", "", "--since", "9d", "--until", "8d"), "that Prometheus scrapes the Collector"),
        (("--by", "customer"), "add it to metric_labels in the app, or pass one of model, job"),
        (("--compare-versions", "1", "3"), "version 3 made no call in the period, which has 1, 2"),
        (("--job", "late", "--by", "version"), "OTEL_RESOURCE_ATTRIBUTES=service.version"),
    ],
)
@on_latest_prometheus
def test_missing_data_error_names_the_cause(run_report, arguments, expected_text):
    result = run_report(*arguments)
    assert (result.status, result.stdout) == (2, "")
    assert expected_text in result.error_line


@pytest.mark.parametrize(
    ("title", "key"),
    [
        ("Total spend", "cost_usd"),
        ("Total waste (est.)", "waste_usd"),
        ("Total calls", "calls"),
        ("Overall cached share", "cached_share"),
        ("Cost per 1M input tokens", "cost_per_million_input_tokens_usd"),
    ],
)
def test_dashboard_totals_for_200_workers_are_within_one_percent(server, title, key):
    assert query_panel(server, title) == pytest.approx({None: compute_expected()[key]}, rel=0.01)


@pytest.mark.parametrize(("name", "values"), [("workload", ("triage", "search", "")), ("version", "12")])
@pytest.mark.parametrize(("model", "relative_tolerance"), [("unique-id", 0.01), ("fixed-id", 0.1)])
def test_dashboard_splits_match_the_simulation(server, name, values, model, relative_tolerance):
    """Under a fixed instance ID a restart is a counter reset, across which the dashboard extrapolates."""
    expected = {
        value or "(none)": compute_expected(gen_ai_request_model=model, **{GROUP_LABELS[name]: value})
        for value in values
    }
    for title, key in (
        (f"Spend by {name}", "cost_usd"),
        (f"Waste by {name} (est.)", "waste_usd"),
        (f"Cached share by {name}", "cached_share"),
    ):
        expected_values = {value: totals[key] for value, totals in expected.items()}
        assert query_panel(server, title, model=model) == pytest.approx(
            expected_values, rel=relative_tolerance
        )

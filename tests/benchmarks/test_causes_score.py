"""The accuracy benchmark meets its targets for correct reports, and misses one for each type of error."""

from dataclasses import replace

import pytest

from benchmarks.causes.models import UNLISTED
from benchmarks.causes.runner import CallResult
from benchmarks.causes.scenarios import DRIFT, FOUR_PROCESSES, HEALTHY, Scenario
from benchmarks.causes.score import CAUSES, evaluate_targets
from benchmarks.causes.worker import ReportedMiss
from provider_drift.simulator import GroundTruth


def build_result(fault, cause, build_report):
    ground_truth = GroundTruth(
        id="gen-1",
        model=UNLISTED.name,
        upstream="Alder",
        replica_index=0,
        input_tokens=2000,
        output_tokens=10,
        read_tokens=0,
        written_tokens=0,
        readable_tokens=1000,
        cause=cause,
        input_cost=1.0,
        output_cost=0.1,
        waste=0.5 if cause else 0.0,
        delay_seconds=0.0,
    )
    correct_report = ReportedMiss(
        cause=cause, missed_tokens=ground_truth.missed_tokens, waste=ground_truth.waste
    )
    scenario = Scenario(seed=1, workload_name="support", fault=fault, model=UNLISTED)
    return CallResult(
        scenario=scenario, call_index=0, ground_truth=ground_truth, report=build_report(correct_report)
    )


@pytest.mark.parametrize(
    ("build_report", "expected_missed_targets"),
    [
        (lambda report: report, set()),
        (lambda report: report if report.cause else None, {"Calls with a span"}),
        (lambda report: replace(report, waste=report.waste * 1.2), {"Priced waste against the ground truth"}),
        (
            lambda report: replace(report, waste=None) if report.cause == "expired" else report,
            {"Missed tokens with a price"},
        ),
        (
            lambda report: replace(report, cause=report.cause or "expired"),
            {"False positives on healthy calls", "Precision of `expired`"},
        ),
        (
            lambda report: replace(report, cause=None) if report.cause == "expired" else report,
            {"Wasted tokens with the right cause", "Precision of `expired`"},
        ),
    ],
)
def test_report_error_misses_corresponding_targets(build_report, expected_missed_targets):
    results = [build_result(DRIFT, cause, build_report) for cause in CAUSES]
    results += [build_result(fault, None, build_report) for fault in (HEALTHY, FOUR_PROCESSES)]
    missed_targets = {
        target.name.partition(",")[0] for target in evaluate_targets(results) if not target.is_met
    }
    assert missed_targets == expected_missed_targets

"""The accuracy targets and their evaluation."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .models import UNLISTED
from .runner import CallResult

WASTEFUL_CAUSES = (
    "marker_missing",
    "concurrent",
    "upstream_changed",
    "expired",
    "unexplained",
    "settings_changed",
    "prefix_changed",
)
CAUSES = ("too_short", *WASTEFUL_CAUSES, "cold")


class Threshold(NamedTuple):
    description: str
    predicate: Callable[[float], bool]


EXACTLY_100_PERCENT = Threshold(description="100%", predicate=lambda ratio: ratio == 1)
AT_LEAST_95_PERCENT = Threshold(description="at least 95%", predicate=lambda ratio: ratio >= 0.95)
OVER_90_PERCENT = Threshold(description="over 90%", predicate=lambda ratio: ratio > 0.9)
UNDER_1_PERCENT = Threshold(description="under 1%", predicate=lambda ratio: ratio < 0.01)
WITHIN_10_PERCENT = Threshold(description="90% to 110%", predicate=lambda ratio: 0.9 <= ratio <= 1.1)


class Target(NamedTuple):
    name: str
    threshold: Threshold
    numerator: float
    denominator: float
    unit: str = "calls"

    @property
    def is_met(self) -> bool:
        """Return whether the ratio satisfies `threshold`; False if `denominator` is 0."""
        return self.denominator > 0 and self.threshold.predicate(self.numerator / self.denominator)


def evaluate_targets(results: Sequence[CallResult]) -> Iterator[Target]:
    yield Target(
        name="Calls with a span",
        threshold=EXACTLY_100_PERCENT,
        numerator=sum(result.report is not None for result in results),
        denominator=len(results),
    )

    misses = [result for result in results if result.ground_truth.cause in WASTEFUL_CAUSES]
    correct_misses = [miss for miss in misses if miss.cause == miss.ground_truth.cause]
    yield Target(
        name="Wasted tokens with the right cause",
        threshold=AT_LEAST_95_PERCENT,
        numerator=sum(miss.ground_truth.missed_tokens for miss in correct_misses),
        denominator=sum(miss.ground_truth.missed_tokens for miss in misses),
        unit="tokens",
    )

    for cause in CAUSES:
        actual_causes = [result.ground_truth.cause for result in results if result.cause == cause]
        yield Target(
            name=f"Precision of `{cause}`",
            threshold=AT_LEAST_95_PERCENT,
            numerator=actual_causes.count(cause),
            denominator=len(actual_causes),
        )

    healthy_results = [result for result in results if not result.scenario.fault.causes]
    for label, process_count in (("one process", 1), ("four processes", 4)):
        calls = [result for result in healthy_results if result.scenario.fault.process_count == process_count]
        yield Target(
            name=f"False positives on healthy calls, {label}",
            threshold=UNDER_1_PERCENT,
            numerator=sum(call.cause in WASTEFUL_CAUSES for call in calls),
            denominator=len(calls),
        )

    unlisted_results = [result for result in results if result.scenario.model is UNLISTED]
    yield from _evaluate_waste_targets("all models", results)
    yield from _evaluate_waste_targets("unlisted model", unlisted_results)


def _evaluate_waste_targets(label: str, results: Sequence[CallResult]) -> Iterator[Target]:
    misses = [
        (result.report, result.ground_truth)
        for result in results
        if result.report and result.cause in WASTEFUL_CAUSES
    ]
    priced_misses = [(report, ground_truth) for report, ground_truth in misses if report.waste is not None]
    yield Target(
        name=f"Priced waste against the ground truth, {label}",
        threshold=WITHIN_10_PERCENT,
        numerator=sum(report.waste or 0 for report, _ in priced_misses),
        denominator=sum(ground_truth.waste for _, ground_truth in priced_misses),
        unit="USD",
    )
    yield Target(
        name=f"Missed tokens with a price, {label}",
        threshold=OVER_90_PERCENT,
        numerator=sum(report.missed_tokens for report, _ in priced_misses),
        denominator=sum(report.missed_tokens for report, _ in misses),
        unit="tokens",
    )

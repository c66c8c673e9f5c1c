"""Formats the results as Markdown tables."""

from collections import Counter
from collections.abc import Iterable, Sequence

from .runner import CallResult
from .score import CAUSES, Target


def format_confusion_matrix(results: Sequence[CallResult]) -> str:
    call_counts = Counter((result.ground_truth.cause, result.cause) for result in results)
    causes = (*CAUSES, None)
    return _format_table(
        ["True cause (rows), reported (columns)", *map(_format_cause, causes)],
        (
            [_format_cause(expected), *(call_counts[expected, reported] or "" for reported in causes)]
            for expected in causes
        ),
    )


def format_targets(targets: Iterable[Target]) -> str:
    def build_row(target: Target) -> list[str]:
        measured = (
            f"{target.numerator / target.denominator:.1%}" if target.denominator else "nothing to measure"
        )
        denominator = f"{target.denominator:,.{4 if target.unit == 'USD' else 0}f} {target.unit}"
        return [
            target.name,
            target.threshold.description,
            measured,
            denominator,
            "yes" if target.is_met else "**no**",
        ]

    return _format_table(["Measure", "Target", "Measured", "Of", "Met"], map(build_row, targets))


def format_disagreements(results: Iterable[CallResult]) -> str:
    def build_row(result: CallResult) -> list[object]:
        scenario, ground_truth = result.scenario, result.ground_truth
        call_cells = [
            scenario.seed,
            scenario.name,
            ground_truth.model,
            result.call_index,
            ground_truth.input_tokens,
            ground_truth.read_tokens,
        ]
        expected = (
            f"{_format_cause(ground_truth.cause)} {ground_truth.readable_tokens - ground_truth.read_tokens}"
        )
        return [
            *call_cells,
            expected,
            f"{_format_cause(result.cause)} {result.report.missed_tokens}" if result.report else "no span",
        ]

    return _format_table(
        ["Seed", "Scenario", "Model", "Call", "Input", "Read", "True cause, tokens", "Reported"],
        (build_row(result) for result in results if result.cause != result.ground_truth.cause),
    )


def _format_cause(cause: str | None) -> str:
    return f"`{cause}`" if cause else "none"


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])

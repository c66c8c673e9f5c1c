"""Lays out a report as headings, paragraphs and tables, independent of the output format."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from provider_drift._reporting.formatting import UNKNOWN, format_count, format_percent, format_usd
from provider_drift.cli.report.models import Comparison, Fix, Group, Report, Totals


class Verbatim(str):
    """Text that comes from a label value, and must not be parsed as markup."""


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    parts: tuple[str, ...]


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    is_numeric: bool = True


type Block = Heading | Paragraph | Table

_MAX_ROW_COUNT = 20
_NO_LABEL = "(none)"
_COST_RATE_HEADING = "cost per 1M input tokens"
_COLUMNS: dict[str, Callable[[Totals], str]] = {
    "cached share": lambda totals: format_percent(totals.cached_share),
    _COST_RATE_HEADING: lambda totals: format_usd(totals.cost_per_million_input_tokens_usd),
    "spend": lambda totals: format_usd(totals.cost_usd),
    "waste": lambda totals: UNKNOWN if totals.missed_tokens is None else format_usd(totals.waste_usd),
    "overcharge": lambda totals: format_usd(totals.overcharge_usd) if totals.overcharge_usd else "none found",
    "missed tokens": lambda totals: UNKNOWN if totals.missed_tokens is None else f"{totals.missed_tokens:,}",
    "with a price": lambda totals: format_percent(totals.waste_priced_share) if totals.missed_tokens else "-",
    "hit rate": lambda totals: format_percent(totals.hit_rate),
    "coverage": lambda totals: format_percent(totals.coverage),
    "upstreams": lambda totals: str(totals.upstream_count or UNKNOWN),
    "calls": lambda totals: f"{totals.calls:,}",
}
_GROUP_COLUMNS = ("spend", "waste", "cached share", "coverage", "calls")


def build_document(report: Report) -> Iterator[Block]:
    yield Heading(f"LLM spend from {report.start} to {report.end}")
    for note in report.notes:
        yield Paragraph(("Note: ", Verbatim(note)))
    if report.comparison:
        yield from _build_comparison(report.comparison, report.by)
        yield Heading("Whole period")
    yield Table(headings=["figure", "total"], rows=list(_build_total_rows(report.totals)), is_numeric=False)
    columns = (*_GROUP_COLUMNS, "overcharge") if report.totals.overcharge_usd else _GROUP_COLUMNS
    if report.by not in ("cause", "upstream"):
        yield from _build_group_table("Spend", report.by, report.groups, (*columns, "upstreams"))
    cause_columns = ("waste", "missed tokens", "with a price", "calls")
    yield from _build_group_table("Waste", "inferred cause", report.causes, cause_columns)
    if report.by == "upstream" or report.totals.upstream_count:
        yield from _build_group_table("Spend", "upstream", report.upstreams, columns)
    if report.fixes:
        yield Heading("Fixes for the largest items")
    for fix in report.fixes:
        yield from _build_fix(fix)


def _build_total_rows(totals: Totals) -> Iterator[list[str]]:
    def build_row(heading: str, *notes: str | None) -> list[str]:
        suffix = ", ".join(filter(None, notes))
        return [heading, _COLUMNS[heading](totals) + (suffix and f" ({suffix})")]

    estimated_share = totals.cost_estimated_share
    yield build_row("cached share")
    yield build_row(_COST_RATE_HEADING, "output included" if totals.cost_usd else None)
    yield build_row(
        "spend",
        _describe_priced_share(totals.cost_priced_share, "input"),
        f"{format_percent(estimated_share)} estimated" if estimated_share else None,
    )
    yield build_row(
        "waste",
        f"inferred: about {totals.missed_tokens:,} tokens" if totals.missed_tokens else None,
        _describe_priced_share(totals.waste_priced_share, "those"),
    )
    yield build_row("overcharge", "only calls with a known price are checked")
    yield build_row("hit rate")
    yield build_row("coverage")
    yield build_row("upstreams")
    yield build_row("calls", f"{totals.errors:,} failed" if totals.errors else None)


def _describe_priced_share(share: float | None, subject: str) -> str | None:
    return f"{format_percent(share)} of {subject} had a price" if share and share < 1 else None


def _format_name(name: str | None) -> str:
    return Verbatim(name) if name else _NO_LABEL


def _limit_rows(table: Table) -> Iterator[Block]:
    yield table._replace(rows=table.rows[:_MAX_ROW_COUNT])
    if (omitted_count := len(table.rows) - _MAX_ROW_COUNT) > 0:
        yield Paragraph((f"{format_count(omitted_count, 'smaller row')} omitted; --json has all.",))


def _build_group_table(
    subject: str, group_name: str, groups: list[Group], columns: tuple[str, ...]
) -> Iterator[Block]:
    if groups:
        yield Heading(f"{subject} by {group_name}")
        rows = [[_format_name(g.name), *(_COLUMNS[column](g) for column in columns)] for g in groups]
        yield from _limit_rows(Table(headings=[group_name, *columns], rows=rows))


def _build_fix(fix: Fix) -> Iterator[Paragraph]:
    amount = f"about {fix.missed_tokens:,} tokens" if fix.waste_usd is None else format_usd(fix.waste_usd)
    model, address = _format_name(fix.model), _format_name(fix.server_address)
    yield Paragraph(
        (f"{amount}: ", Verbatim(fix.cause), " on ", model, " at ", address, ". ", Verbatim(fix.fix))
    )


def _format_share_change(before: float | None, after: float | None) -> str:
    return "" if before is None or after is None else f"{100 * (after - before):+.1f} points"


def _format_relative_change(before: float | None, after: float | None) -> str:
    return f"{after / before - 1:+.1%}" if before and after is not None else ""


def _build_comparison(comparison: Comparison, group_name: str) -> Iterator[Block]:
    before, after = comparison.before.totals, comparison.after.totals
    yield Heading("Comparison")
    yield Paragraph(
        ("Before: ", Verbatim(comparison.before.name), ". After: ", Verbatim(comparison.after.name), ".")
    )
    # The sides differ in volume, so only ratios get a change.
    changes = {
        "cached share": _format_share_change(before.cached_share, after.cached_share),
        _COST_RATE_HEADING: _format_relative_change(
            before.cost_per_million_input_tokens_usd, after.cost_per_million_input_tokens_usd
        ),
        "hit rate": _format_share_change(before.hit_rate, after.hit_rate),
        "coverage": _format_share_change(before.coverage, after.coverage),
    } | dict.fromkeys(("spend", "waste", "upstreams", "calls"), "")
    yield Table(
        headings=["figure", "before", "after", "change"],
        rows=[[name, _COLUMNS[name](before), _COLUMNS[name](after), text] for name, text in changes.items()],
    )
    if group_name != "cause":
        columns = ("cached share", _COST_RATE_HEADING)
        yield from _compare_groups(group_name, comparison.before.groups, comparison.after.groups, columns)
    yield from _compare_groups(
        "inferred cause", comparison.before.causes, comparison.after.causes, ("waste",)
    )


def _compare_groups(
    group_name: str, before: list[Group], after: list[Group], columns: tuple[str, ...]
) -> Iterator[Block]:
    sides = [{group.name: group for group in groups} for groups in (before, after)]
    rows = [
        [_format_name(name)]
        + [
            _COLUMNS[column](side[name]) if name in side else "no calls"
            for column in columns
            for side in sides
        ]
        for name in sides[0] | sides[1]
    ]
    if rows:
        headings = [f"{column} {side}" for column in columns for side in ("before", "after")]
        yield from _limit_rows(Table(headings=[group_name, *headings], rows=rows))

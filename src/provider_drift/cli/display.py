"""Terminal output shared by `demo` and `probe`. No string is parsed as rich markup."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rich import box
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.table import Table
from rich.text import Text

from provider_drift._reporting.formatting import (
    UNKNOWN,
    format_cost,
    format_count,
    format_percent,
    format_waste,
)
from provider_drift.cli.recording import LATENCY_GROUPS, MARGINAL_HIT_SHARE, Arm, CallState, MeasuredCall

type ProgressCallback = Callable[[str], None]


class StateStyle(NamedTuple):
    symbol: str
    ascii: str
    color: str
    legend: str


_MARGINAL_LEGEND = f"hit in name (under {MARGINAL_HIT_SHARE:.0%} cached)"
_STATE_STYLES: dict[CallState, StateStyle] = {
    "hit": StateStyle(symbol="●", ascii="#", color="green", legend="hit"),
    "marginal_hit": StateStyle(symbol="◔", ascii="+", color="yellow", legend=_MARGINAL_LEGEND),
    "miss": StateStyle(symbol="○", ascii="o", color="red", legend="miss"),
    "unreported": StateStyle(symbol="?", ascii="?", color="yellow", legend="cache not reported"),
    "failed": StateStyle(symbol="x", ascii="x", color="magenta", legend="error"),
}
_create_console = partial(Console, markup=False, emoji=False, highlight=False)


@contextmanager
def show_progress(*, log_when_redirected: bool) -> Iterator[ProgressCallback]:
    """Yield a callback that writes to stderr. On a terminal, each line replaces the previous one."""
    console = _create_console(stderr=True)
    if console.is_interactive:
        with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
            yield lambda line: live.update(Text(line), refresh=True)
    else:
        yield lambda line: console.out(line) if log_when_redirected else None


def format_progress(arm: Arm) -> str:
    call = arm.calls[-1]
    suffix = f" on {call.upstream}" if call.upstream else ""
    return f"{arm.name} {len(arm.calls)}/{arm.planned_count}: {_STATE_STYLES[call.state].legend}{suffix}"


def print_report(renderables: Iterable[RenderableType]) -> None:
    console = _create_console()
    for renderable in renderables:
        # Soft wrapping inserts no line break into an argument that the user will copy.
        console.print(renderable, soft_wrap=isinstance(renderable, Text))


def _build_comparison_table(arms: list[Arm]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("", *(arm.name for arm in arms)):
        table.add_column(heading, overflow="fold")

    def add_row(heading: str, cells: Iterable[object]) -> None:
        table.add_row(Text(heading, "dim"), *(Text(str(cell)) for cell in cells))

    add_row("calls", (f"{len(a.calls)}" + ("" if a.is_complete else f" of {a.planned_count}") for a in arms))
    add_row("upstreams", (len(arm.summary.upstreams) or UNKNOWN for arm in arms))
    add_row("hit rate", map(_format_hit_rate, arms))
    add_row("cached share", (format_percent(arm.summary.cached_share) for arm in arms))
    add_row("cost", (format_cost(arm.summary) for arm in arms))
    if any(multiples := [arm.calculate_cost_multiple(arms) for arm in arms]):
        add_row("  against the best", (f"{ratio:.2f}x" if ratio else "unknown" for ratio in multiples))
    for group, states in LATENCY_GROUPS.items():
        if any(arm.count_calls(*states) for arm in arms):
            heading = f"first token, {'cache unknown' if group == 'unreported' else group}"
            add_row(heading, (_format_latency(arm, states) for arm in arms))
    add_row("empty answers", (arm.empty_response_count for arm in arms))
    add_row("errors", (arm.count_calls("failed") for arm in arms))
    return table


def _format_hit_rate(arm: Arm) -> str:
    summary = arm.summary
    if summary.hit_rate is None:
        return UNKNOWN
    lines = [f"{summary.hits}/{summary.hits + summary.misses} ({format_percent(summary.hit_rate)})"]
    if marginal_count := arm.count_calls("marginal_hit"):
        lines.append(f"{marginal_count} only in name")
    if summary.coverage != 1:
        lines.append(f"coverage {format_percent(summary.coverage)}")
    return "\n".join(lines)


def _format_latency(arm: Arm, states: tuple[CallState, ...]) -> str:
    if not (latency := arm.summarize_latency(*states)):
        return "not measured" if arm.count_calls(*states) else "no such call"
    median, minimum, maximum = (f"{latency[key]:.3f}" for key in ("median", "min", "max"))
    return f"{median} s" + (f" ({minimum}-{maximum})" if minimum != maximum else "")


@dataclass(frozen=True, kw_only=True)
class CallTimeline:
    """A grid with one row per upstream and one column per call."""

    arms: list[Arm]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        calls = [call for arm in self.arms for call in arm.calls]
        name_width = min(max(Text(_get_row_name(call)).cell_len for call in calls), options.max_width // 2)
        column_count = max(1, (options.max_width - name_width - 4) // 2)
        symbols = {
            state: Text(style.ascii if options.ascii_only else style.symbol, style.color)
            for state, style in _STATE_STYLES.items()
        }
        placeholder = Text("." if options.ascii_only else "·", "dim")
        for arm in self.arms:
            for start in range(0, len(arm.calls), column_count):
                page = arm.calls[start : start + column_count]
                end = start + len(page)
                yield Text.assemble((arm.name, "bold"), (f", calls {start + 1} to {end}", "dim"))
                grid = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
                grid.add_column(width=name_width, overflow="fold")
                for name in dict.fromkeys(map(_get_row_name, page)):
                    cells = (symbols[c.state] if _get_row_name(c) == name else placeholder for c in page)
                    grid.add_row(Text(name), Text(" ").join(cells))
                yield grid
        states = [state for state in symbols if any(call.state == state for call in calls)]
        yield Text("   ").join(Text.assemble(symbols[s], f" {_STATE_STYLES[s].legend}") for s in states)


def _get_row_name(call: MeasuredCall) -> str:
    return call.upstream or f"({UNKNOWN})"


def render_measurements(arms: list[Arm]) -> Iterator[RenderableType]:
    yield _build_comparison_table(arms)
    if any(call.first_token for arm in arms for call in arm.calls):
        yield Text("Times are medians, with their range.", "dim")
    yield Text()
    yield CallTimeline(arms=arms)


def render_causes(arm: Arm, *, include_fixes: bool) -> Iterator[Text]:
    if not arm.summary.causes:
        return
    yield Text()
    yield Text.assemble(
        (f"Waste in the {arm.name} arm: ", "bold"), f"{format_waste(arm.summary)}. Likely causes:"
    )
    for cause in arm.summary.causes:
        suffix = f", {format_waste(cause)}" if cause.missed_tokens else ""
        yield Text(f"  {cause.cause}: {format_count(cause.calls, 'call')}{suffix}")
        if include_fixes and cause.fix:
            yield Text(f"    {cause.fix}", "cyan")

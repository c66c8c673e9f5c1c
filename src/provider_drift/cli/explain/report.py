"""Sums the calls that have the same change, and formats the result."""

from collections.abc import Iterator

from msgspec import Struct

from provider_drift._prompts.diff import PromptDiff
from provider_drift._records import ChangeKind
from provider_drift._reporting.formatting import format_count, format_percent, format_usd

MAX_CHANGE_COUNT = 50


class Change(Struct, kw_only=True):
    """The text of the first call that had a change, and the totals of all."""

    call_site: str
    field_path: str
    kind: ChangeKind | None
    diff: PromptDiff | None
    """None if this process does not have the earlier prompt."""
    excerpt: str | None
    """Without `diff`, the text at `changed_offset`."""
    fix: str | None
    missed_tokens: int
    priced_tokens: int
    waste_usd: float
    call_count: int = 1

    def is_same_change(self, other: Change) -> bool:
        if (self.call_site, self.kind) != (other.call_site, other.kind):
            return False
        if not (self.diff and other.diff):
            return self.field_path == other.field_path
        # A change to the history moves to a higher index as the conversation grows.
        if not (self.diff.is_system or other.diff.is_system):
            return True
        own_values, other_values = (
            [(hunk.value_type, hunk.value_context) for hunk in diff.hunks[:1]]
            for diff in (self.diff, other.diff)
        )
        return self.field_path == other.field_path and own_values == other_values


class ChangeReport(Struct, kw_only=True):
    changes: list[Change] = []
    unlisted_call_count: int = 0
    """Calls whose change was new when `changes` had `MAX_CHANGE_COUNT` items."""

    def add_change(self, change: Change) -> Change | None:
        """Return the item of `changes` that includes `change`, or None if it is not listed."""
        if listed := next(filter(change.is_same_change, self.changes), None):
            listed.diff = listed.diff or change.diff
            listed.call_count += change.call_count
            listed.missed_tokens += change.missed_tokens
            listed.priced_tokens += change.priced_tokens
            listed.waste_usd += change.waste_usd
        elif len(self.changes) < MAX_CHANGE_COUNT:
            self.changes.append(listed := change)
        else:
            self.unlisted_call_count += change.call_count
        return listed

    def merge_report(self, other: ChangeReport) -> None:
        self.unlisted_call_count += other.unlisted_call_count
        for change in other.changes:
            self.add_change(change)

    def format_report(self) -> str:
        if not self.changes:
            return "Prompt changes: none found that cost cached tokens."
        changes = sorted(self.changes, key=lambda change: change.missed_tokens, reverse=True)
        sections = [
            "Prompt changes, by missed tokens",
            *("\n".join(_format_change(each)) for each in changes),
        ]
        if self.unlisted_call_count:
            sections.append(f"Not listed: other changes in {format_count(self.unlisted_call_count, 'call')}.")
        return "\n\n".join(sections)


def _format_change(change: Change) -> Iterator[str]:
    diff = change.diff
    description = diff.description if diff else (change.kind or "changed").replace("_", " ")
    position = f" at character {diff.offset:,}" if diff and diff.offset else ""
    yield f"{change.field_path}{position}: {description}"
    yield f"  call site    {change.call_site}"
    yield f"  waste        {format_count(change.call_count, 'call')}, {_format_waste(change)}"
    if diff:
        yield from (f"  {line}" for line in diff.format_hunks())
    else:
        yield "  This process does not have the earlier prompt."
        if change.excerpt:
            yield f"  The change begins in or after: {change.excerpt}"
    if change.fix:
        yield f"  {change.fix}"


def _format_waste(change: Change) -> str:
    if not change.missed_tokens:
        return "tokens not reported"
    usd = format_usd(change.waste_usd if change.priced_tokens else None)
    if 0 < change.priced_tokens < change.missed_tokens:
        usd += f" on the {format_percent(change.priced_tokens / change.missed_tokens)} that had a price"
    return f"about {change.missed_tokens:,} tokens, {usd}"

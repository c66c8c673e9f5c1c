"""Renders a document for the terminal, or as GitHub Flavored Markdown."""

import re
from collections.abc import Iterable, Iterator

import rich.table
from rich import box
from rich.console import RenderableType
from rich.text import Text

from provider_drift.cli.report.document import Block, Heading, Paragraph, Table, Verbatim


def render_text(blocks: Iterable[Block]) -> Iterator[RenderableType]:
    for index, block in enumerate(blocks):
        if index:
            yield Text()
        match block:
            case Heading():
                yield Text(block.text, "bold")
            case Paragraph():
                yield Text("".join(block.parts))
            case Table():
                yield _render_text_table(block)


def _render_text_table(table: Table) -> rich.table.Table:
    rendered = rich.table.Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        padding=(0, 0, 0, 1),
        show_header=table.is_numeric,
    )
    for index, heading in enumerate(table.headings):
        if index and table.is_numeric:  # with a fixed width, so that a narrow terminal folds no number
            width = max(map(len, (*heading.split(), *(row[index] for row in table.rows))), default=0)
            rendered.add_column(heading, justify="right", overflow="fold", width=width)
        else:
            rendered.add_column(heading, overflow="fold")
    for row in table.rows:
        rendered.add_row(*map(Text, row))
    return rendered


def render_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_render_markdown_block, blocks))


def _render_markdown_block(block: Block) -> str:
    match block:
        case Heading():
            return f"### {block.text}"
        case Paragraph():
            return "".join(map(_escape_markdown, block.parts))
        case Table():
            alignments = ["---"] + ["---:" if block.is_numeric else "---"] * (len(block.headings) - 1)
            return "\n".join(
                "| " + " | ".join(_escape_markdown(cell).replace("|", r"\|") for cell in row) + " |"
                for row in (block.headings, alignments, *block.rows)
            )


def _escape_markdown(text: str) -> str:
    """Put verbatim text in a code span, where it creates no link, mention or HTML."""
    if not isinstance(text, Verbatim):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{text}{padding}{fence}"

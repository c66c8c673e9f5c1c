"""Saves a report as an SVG image with no external resources."""

import io
import os
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console, RenderableType
from rich.terminal_theme import TerminalTheme

from provider_drift._sanitize import sanitize_label
from provider_drift.cli.errors import CommandError

_COLUMNS = 100
_THEME = TerminalTheme(
    background=(22, 27, 34),
    foreground=(230, 237, 243),
    normal=[
        (72, 79, 88),
        (255, 123, 114),
        (86, 211, 100),
        (227, 179, 65),
        (121, 192, 255),
        (210, 168, 255),
        (86, 212, 221),
        (230, 237, 243),
    ],
)
# rich's default template fetches a web font.
_TEMPLATE = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">
<style>
text {{ font-family: Menlo, "DejaVu Sans Mono", Consolas, monospace; font-size: {char_height}px }}
.{unique_id}-title {{ font-weight: bold }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}{matrix}</g>
</svg>
"""


def check_writable(path: Path) -> None:
    """Raise `CommandError` if `path` is not writable, so that the probe fails before its first call."""
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        raise CommandError(
            f"--svg must name a file in an existing directory, not {sanitize_label(str(path))}."
        )
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise CommandError(f"--svg names a file that cannot be written: {sanitize_label(str(path))}.")


def save_svg(renderables: Iterable[RenderableType], path: Path, title: str) -> None:
    console = Console(file=io.StringIO(), record=True, width=_COLUMNS, markup=False, legacy_windows=False)
    for renderable in renderables:
        console.print(renderable)
    title = sanitize_label(title) or ""
    svg = console.export_svg(title=title, theme=_THEME, code_format=_TEMPLATE, unique_id="report")
    try:
        path.write_text(svg, encoding="utf-8")
    except OSError as error:
        raise CommandError(f"cannot write {sanitize_label(str(path))}: {error.strerror}.") from None

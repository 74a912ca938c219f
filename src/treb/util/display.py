"""Lay out a summary as plain text or as HTML. A user's text is never read as markup or as a control code."""

import re
import shutil
import textwrap
from collections.abc import Sequence
from html import escape
from io import StringIO
from itertools import zip_longest
from typing import NamedTuple

from treb.util.notice import MAX_DETAILS, Notice

MAX_WIDTH = 100


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int  # the first ones, which are aligned left. The rest hold figures.


Part = str | Notice | TextTable  # of a summary. An empty text is a blank line.


def escape_unprintable(text: str) -> str:
    """Escape the characters that a terminal would not print."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def terminal_width() -> int:
    return min(shutil.get_terminal_size().columns, MAX_WIDTH)


def wrap(text: str, indent: int = 0) -> str:
    return textwrap.fill(
        escape_unprintable(text),
        terminal_width(),
        initial_indent=" " * indent,
        subsequent_indent=" " * 2 * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def as_text(part: Part) -> str:
    if isinstance(part, str):
        return wrap(part)
    if isinstance(part, Notice):
        return "\n".join([wrap(part.message), *(wrap(line, indent=2) for line in _lines_below(part))])
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table, output = Table(box=None, pad_edge=False), StringIO()
    for position, title in enumerate(part.header):
        side = "left" if position < part.text_columns else "right"
        table.add_column(title, justify=side, overflow="fold", no_wrap=position > 0)  # type: ignore[arg-type]
    for row in part.rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    Console(file=output, width=terminal_width(), color_system=None, force_jupyter=False).print(table)
    return output.getvalue().removesuffix("\n")


def as_html(part: Part) -> str:
    if isinstance(part, str):
        return part and f"<p>{_html_text(part)}</p>"
    if isinstance(part, Notice):
        items = "".join(f"<li>{_html_text(line)}</li>" for line in _lines_below(part))
        return as_html(part.message) + (items and f"<ul>{items}</ul>")
    sides = ["left" if position < part.text_columns else "right" for position in range(len(part.header))]
    rows = []
    for tag, row in [("th", part.header), *(("td", row) for row in part.rows)]:
        pairs = zip_longest(sides, row, fillvalue="")  # a row may end early
        cells = (f'<{tag} style="text-align: {side}">{_html_text(cell)}</{tag}>' for side, cell in pairs)
        rows.append(f"<tr>{''.join(cells)}</tr>")
    return f"<table>{''.join(rows)}</table>"


def _lines_below(notice: Notice) -> list[str]:
    more = len(notice.details) - MAX_DETAILS
    ending = [f"and {more:,} more"] if more > 0 else []
    return [*notice.details[:MAX_DETAILS], *ending, *map(str, notice.advice)]


def _html_text(text: str) -> str:
    """Escape a text, and show its settings as code. A notebook would read $5 to $9 as a formula."""
    escaped = escape(escape_unprintable(text)).replace("$", "<span>$</span>")
    return re.sub("`([^`]+)`", r"<code>\1</code>", escaped)

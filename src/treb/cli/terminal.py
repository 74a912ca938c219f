"""Print to standard error. Text from a user's file is never read as markup or as a control code."""

import re
import shlex
import shutil
import textwrap
from collections.abc import Iterable, Sequence

import typer

WIDEST = 100
MOST_LISTED = 6
LONGEST_QUOTE = 40

SETTING = re.compile(r"`([a-z_]+)(?:=([^`]+))?`")  # as the library's messages name one
OPTIONS = {  # those that are not just the setting's own name
    "output": "-o",
    "random_state": "--seed",
    "rules": "--rule",
    "donors": "--no-donors",
    "m": "--draws",
    "day_first=False": "--month-first",
}


def in_options(message: str) -> str:
    """A message of the library, in the command's terms."""

    def as_option(found: re.Match[str]) -> str:
        name, value = found.groups()
        if known := OPTIONS.get(found[0].strip("`")):
            return known
        flag = f"--{'no-' * (value == 'False')}{name.replace('_', '-')}"
        return flag if value in (None, "True", "False") else f"{flag} {value.strip(chr(34))}"

    return SETTING.sub(as_option, message)


def visible(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def width() -> int:
    return min(shutil.get_terminal_size().columns, WIDEST)


def say(text: str = "", indent: int = 0) -> None:
    margin = " " * indent
    wrapped = textwrap.fill(
        visible(in_options(text)),
        width(),
        initial_indent=margin,
        subsequent_indent=margin * 2,
        break_long_words=False,
        break_on_hyphens=False,
    )
    typer.echo(wrapped, err=True)


def suggest(purpose: str, option: str, values: Iterable[str]) -> None:
    """Options to paste into a shell, so never broken over lines."""
    options = " ".join(f"{option} {shlex.quote(visible(value))}" for value in dict.fromkeys(values))
    typer.echo(f"  {purpose}: {options}", err=True)


def show_commands(purpose: str, commands: Iterable[str]) -> None:
    """Lines to paste into another program, so never broken."""
    say(f"{purpose}:")
    for command in commands:
        typer.echo(f"  {visible(command)}", err=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for position, title in enumerate(header):
        is_text = position < text_columns
        table.add_column(title, justify="left" if is_text else "right", overflow="fold", no_wrap=position > 0)
    for row in rows:
        table.add_row(*(Text(visible(cell)) for cell in row))
    Console(stderr=True, width=width()).print(table)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def quoted(text: str) -> str:
    return repr(text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "...")


def listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - MOST_LISTED:,} more" if len(items) > MOST_LISTED else ""
    return ", ".join(items[:MOST_LISTED]) + more

"""Print to standard error. Text from a user's file is never read as markup or as a control code."""

import re
import shlex
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import typer

from treb.util.notice import MAX_DETAILS

MAX_WIDTH = 100

# A message names a setting in backticks. Text in quotes is the user's own, whatever it holds.
SETTING_OR_QUOTE = re.compile(r"""`([a-z_]+)(?:=([^`]+))?`|(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")""")
IRREGULAR_OPTIONS = {  # those that are not just the setting's own name
    "output": "-o",
    "random_state": "--seed",
    "rules": "--rule",
    "donors": "--no-donors",
    "m": "--draws",
    "day_first=False": "--month-first",
}


def spell_as_options(message: str, options: Mapping[str, str] = IRREGULAR_OPTIONS) -> str:
    """Return a message of the library with each setting spelled as the command's option."""

    def as_option(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name is None:
            return match[0]
        if irregular := options.get(match[0].strip("`")):
            return irregular
        flag = name.replace("_", "-")
        if value == "False":
            return f"--no-{flag}"
        if value in (None, "True"):
            return f"--{flag}"
        return f"--{flag} " + value.strip('"')

    return SETTING_OR_QUOTE.sub(as_option, message)


def escape_unprintable(text: str) -> str:
    """Escape the characters that a terminal would not print."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def terminal_width() -> int:
    return min(shutil.get_terminal_size().columns, MAX_WIDTH)


def say(text: str = "", indent: int = 0) -> None:
    _print_wrapped(spell_as_options(text), indent)


def show_lines(lines: Sequence[str]) -> None:
    """Print the details under a message. They hold the user's text, so none of it is a setting."""
    for line in lines[:MAX_DETAILS]:
        _print_wrapped(line, indent=2)
    if len(lines) > MAX_DETAILS:
        say(f"and {len(lines) - MAX_DETAILS:,} more", indent=2)


def _print_wrapped(text: str, indent: int) -> None:
    margin = " " * indent
    wrapped = textwrap.fill(
        escape_unprintable(text),
        terminal_width(),
        initial_indent=margin,
        subsequent_indent=margin * 2,
        break_long_words=False,
        break_on_hyphens=False,
    )
    typer.echo(wrapped, err=True)


def suggest(purpose: str, option: str, values: Iterable[str]) -> None:
    """Print options to paste into a shell, which must not be wrapped."""
    options = " ".join(
        f"{option} {shlex.quote(escape_unprintable(value))}" for value in dict.fromkeys(values)
    )
    typer.echo(f"  {purpose}: {options}", err=True)


def show_commands(purpose: str, commands: Iterable[str]) -> None:
    """Print lines to paste into another program, which must not be wrapped."""
    say(f"{purpose}:")
    for command in commands:
        typer.echo(f"  {escape_unprintable(command)}", err=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for position, title in enumerate(header):
        is_text = position < text_columns
        table.add_column(title, justify="left" if is_text else "right", overflow="fold", no_wrap=position > 0)
    for row in rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    Console(stderr=True, width=terminal_width()).print(table)

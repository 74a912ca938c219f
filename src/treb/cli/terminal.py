"""Print to standard error, with each setting spelled as the command's option."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace

import typer

from treb.util.display import Part, as_text, escape_unprintable, wrap
from treb.util.notice import Notice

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


def show(*parts: Part) -> None:
    """Print parts of a summary. Tables and details hold the user's text, so none of that is a setting."""
    for part in parts:
        if not isinstance(part, Notice):
            typer.echo(as_text(spell_as_options(part) if isinstance(part, str) else part), err=True)
            continue
        typer.echo(as_text(replace(part, message=spell_as_options(part.message), advice=())), err=True)
        for advice in part.advice:
            if advice.values:
                suggest(advice.purpose, f"--{advice.setting}", advice.values)
            else:
                typer.echo(wrap(spell_as_options(str(advice)), indent=2), err=True)


def suggest(purpose: str, option: str, values: Iterable[str]) -> None:
    """Print options to paste into a shell, which must not be wrapped."""
    options = " ".join(
        f"{option} {shlex.quote(escape_unprintable(value))}" for value in dict.fromkeys(values)
    )
    typer.echo(f"  {purpose}: {options}", err=True)


def show_commands(purpose: str, commands: Iterable[str]) -> None:
    """Print lines to paste into another program, which must not be wrapped."""
    show(f"{purpose}:")
    for command in commands:
        typer.echo(f"  {escape_unprintable(command)}", err=True)

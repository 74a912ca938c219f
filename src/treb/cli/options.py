"""The options that the commands share, and the way from them to the library's settings."""

import csv
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from treb.errors import TrebError

DECIMAL_MARKS = {None: None, ".": ".", ",": ",", "point": ".", "comma": ","}
TABLE_HELP = "Text (also .gz), .parquet, .feather, .jsonl, .xlsx, .xls, .ods, .sav or .dta, or a .zip of one."
KIND_HELP = "Declare a column: number, category, ordered, boolean, date, input or ignore."
ORDERED_HELP = "A column's labels, from the lowest to the highest."


def option(name: str, metavar: str | None, text: str, *aliases: str) -> Any:
    return typer.Option(name, *aliases, metavar=metavar, help=text, show_default=False)


def repeatable(name: str, metavar: str, text: str, *aliases: str) -> Any:
    return typer.Option(
        name, *aliases, metavar=metavar, help=f"{text} Repeatable.", show_default=False, default_factory=list
    )


TableArgument = Annotated[Path, typer.Argument(help=TABLE_HELP, show_default=False)]
Force = Annotated[bool, option("--force", None, "Replace the output if it exists.")]
Device = Annotated[str, option("--device", "NAME", "auto, cpu, cuda or cuda:N. [default: auto]")]


class EffortName(StrEnum):
    quick = "quick"
    normal = "normal"
    best = "best"


class Strategy(StrEnum):
    median = "median"
    mean = "mean"


class EngineName(StrEnum):
    cells = "cells"
    wide = "wide"
    paper = "paper"


@dataclass(frozen=True, kw_only=True)
class Request:
    """None, or an empty list, means that the option was not given."""

    effort: Annotated[EffortName | None, option("--effort", None, "How long to train. [default: normal]")] = (
        None
    )
    strategy: Annotated[Strategy | None, option("--strategy", None, "A number's fill. [default: median]")] = (
        None
    )
    engine: Annotated[EngineName | None, option("--engine", None, "The model to train. [default: cells]")] = (
        None
    )
    seed: Annotated[
        int | None, option("--seed", "N", "One seed gives one answer. [default: 0]", "--random-state")
    ] = None
    device: Device = "auto"
    no_donors: Annotated[
        bool, option("--no-donors", None, "Use no rows or rare values, so that one file holds the model.")
    ] = False
    add_indicator: Annotated[
        bool, option("--add-indicator", None, "Add NAME_was_blank for each column that is filled.")
    ] = False
    complete: Annotated[
        bool, option("--complete", None, "For treb fit: in a Python pipeline, the model leaves no blank.")
    ] = False
    verbose: Annotated[
        bool | None, option("--verbose/--no-verbose", None, "Show progress. [default: on a terminal]")
    ] = None

    ignore: Annotated[list[str], repeatable("--ignore", "COL", "Neither fill a column nor learn from it.")]
    only: Annotated[list[str], repeatable("--only", "COL", "Fill just this column.")]
    category: Annotated[list[str], repeatable("--category", "COL", "Read a column as labels.")]
    date: Annotated[list[str], repeatable("--date", "COL", "Fill this column of dates too.")]
    ordered: Annotated[list[str], repeatable("--ordered", "COL=A,B,C", ORDERED_HELP)]
    columns: Annotated[list[str], repeatable("--columns", "COL=KIND", KIND_HELP)]
    bounds: Annotated[
        list[str],
        repeatable("--bounds", "COL=LOW:HIGH", "Keep fills in a range, as in age=18: or age=0:120."),
    ]
    na: Annotated[list[str], repeatable("--na", "[COL=]TEXT", "One more value that means blank.")]

    rule: Annotated[
        list[str], repeatable("--rule", "RULE", "What must hold, as in 'total == a + b'.", "--rules")
    ]
    no_find_rules: Annotated[
        bool,
        option("--no-find-rules", None, "Find no equations, lookups or blanks that do not apply."),
    ] = False
    structural: Annotated[
        list[str],
        repeatable("--structural", "[COL=]leave|fill", "For blanks that may not apply to their row."),
    ]
    censored: Annotated[
        str | None, option("--censored", "leave|fill", "For entries such as <5 in one fill. [default: leave]")
    ] = None
    by: Annotated[
        str | None, option("--by", "COL", "Fit a model of its own for each label, such as an arm.")
    ] = None
    exclude: Annotated[list[str], repeatable("--exclude", "COL=OTHER", "COL's fills may not lean on OTHER.")]
    group: Annotated[list[str], repeatable("--group", "COL", "Rows with one value here inform each other.")]
    time: Annotated[
        list[str], repeatable("--time", "COL", "Orders the rows. Repeat it for a date and a time.")
    ]
    find_links: Annotated[
        bool | None,
        option(
            "--find-links/--no-find-links",
            None,
            "Find groups and an order of the rows. [default: not in fit]",
        ),
    ] = None
    past_only: Annotated[bool, option("--past-only", None, "Fill from earlier rows only.")] = False
    max_gap: Annotated[int | None, option("--max-gap", "N", "Leave gaps of more than N rows blank.")] = None

    delimiter: Annotated[
        str | None, option("--delimiter", "CHAR", "The separator: a character, tab or space.")
    ] = None
    decimal: Annotated[str | None, option("--decimal", "MARK", "The decimal mark: point or comma.")] = None
    day_first: Annotated[
        bool | None, option("--day-first/--month-first", None, "How to read 01/02/2024.")
    ] = None
    encoding: Annotated[str | None, option("--encoding", "NAME", "The text's encoding, such as cp1252.")] = (
        None
    )
    header_row: Annotated[
        int | None, option("--header-row", "N", "The line or row of the column names, from 1.")
    ] = None
    no_header: Annotated[bool, option("--no-header", None, "The table has no column names.")] = False
    sheet: Annotated[str | None, option("--sheet", "NAME", "A workbook's sheet, by name or number.")] = None

    def settings(self) -> dict[str, Any]:
        """Those that were given, as `treb.impute` takes them."""
        if self.decimal not in DECIMAL_MARKS:
            raise TrebError(f"--decimal is a point or a comma, not {self.decimal!r}.")
        settings = {
            name: each.value if isinstance(each, StrEnum) else each for name, each in vars(self).items()
        }
        for name in ("ignore", "category", "date", "ordered", "bounds"):
            del settings[name]
        settings |= {"columns": self.declared(), "decimal": DECIMAL_MARKS[self.decimal]}
        settings |= {"random_state": settings.pop("seed"), "rules": settings.pop("rule")}
        settings |= {"structural": _structural(self.structural), "exclude": _excluded(self.exclude)}
        for name in ("donors", "find_rules"):
            settings[name] = False if settings.pop(f"no_{name}") else None
        for name in ("past_only", "no_header", "add_indicator", "complete"):
            settings[name] = settings[name] or None
        return {name: value for name, value in settings.items() if value not in (None, [], {})}

    def declared(self) -> dict[str, Any]:
        """The `columns` setting."""
        declared: dict[str, Any] = {}
        for name, _, declaration in self.declarations():
            if declared.setdefault(name, declaration) != declaration:
                raise TrebError(f"Column {name!r} is declared in two ways. Keep one.")
        return declared

    def declarations(self) -> list[tuple[str, str, Any]]:
        """Each column that is declared, the option that does so, and its declaration."""
        named = [
            (name, f"--{kind}", kind)
            for kind in ("ignore", "category", "date")
            for name in getattr(self, kind)
        ]
        kinds = (_split(entry, "--columns", "COL=KIND, as in arm=input") for entry in self.columns)
        orders = (entry.partition("=") for entry in self.ordered)  # a label may be >=65
        return [
            *named,
            *((name, "--columns", kind) for name, kind in kinds),
            *((name, "--ordered", next(csv.reader([text])) or "ordered") for name, _, text in orders),
            *map(_bounds, self.bounds),
        ]


def parse_shifts(entries: Sequence[str]) -> dict[str, float]:
    shifts: dict[str, float] = {}
    for entry in entries:
        name, text = _split(entry, "--shift", form := "COL=AMOUNT, as in income=-5000 or dose=0.5")
        if name in shifts:
            raise TrebError(f"--shift names {name!r} twice.")
        shifts[name] = _number(text, f"--shift takes {form}, not {entry!r}.")
    return shifts


def by_label(shifts: Mapping[str, float], columns: Sequence[object]) -> dict[str, Any]:
    """COL:LABEL is a label of a column, unless a column has that very name."""
    names, nested = list(map(str, columns)), dict[str, Any]()
    for typed, amount in shifts.items():
        name = max((each for each in names if f"{typed}:".startswith(f"{each}:")), key=len, default=typed)
        if name in nested and (name == typed or not isinstance(nested[name], dict)):
            raise TrebError(f"--shift names both {name!r} and one of its labels.")
        nested[name] = amount if name == typed else nested.get(name, {}) | {typed[len(name) + 1 :]: amount}
    return nested


def parse_reference(entry: str | None) -> dict[str, str] | None:
    return None if entry is None else dict([_split(entry, "--reference", "COL=LABEL, as in arm=control")])


def _structural(entries: Sequence[str]) -> str | dict[str, str]:
    if len(entries) == 1 and "=" not in entries[0]:
        return entries[0]
    return dict(
        _split(entry, "--structural", "one choice alone, or COL=leave and COL=fill") for entry in entries
    )


def _excluded(entries: Sequence[str]) -> dict[str, list[str]]:
    pairs = [_split(entry, "--exclude", "COL=OTHER, as in y3=status") for entry in entries]
    return {name: [other for each, other in pairs if each == name] for name, _ in pairs}


def _split(entry: str, flag: str, form: str) -> tuple[str, str]:
    name, _, text = entry.rpartition("=")
    if not name:
        raise TrebError(f"{flag} takes {form}, not {entry!r}.")
    return name, text


def _number(text: str, complaint: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise TrebError(complaint)
    return number


def _bounds(entry: str) -> tuple[str, str, Any]:
    from treb.table.schema import Number

    name, span = _split(entry, "--bounds", form := "COL=LOW:HIGH, as in age=0:120 or age=18:")
    if len(sides := span.split(":")) != 2:
        raise TrebError(f"--bounds takes {form}, not {entry!r}.")
    ends = [
        _number(side, f"--bounds takes {form}, not {entry!r}.") if side.strip() else None for side in sides
    ]
    try:
        return name, "--bounds", Number(*ends)
    except TrebError as error:
        raise TrebError(f"--bounds {entry}: {error}") from None


def with_request(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `Request` as options, in place of the command's first parameter."""
    _, *own = signature(command).parameters.values()
    shared = signature(Request).parameters

    @wraps(command)
    def run(**given: Any) -> None:
        request = Request(**{name: given.pop(name) for name in shared})
        try:
            command(request, **given)
        except TrebError as error:  # several options make up `columns`
            message = str(error)
            for name, flag, _ in request.declarations():
                message = message.replace(f"`columns` names {name!r}", f"{flag} names {name!r}")
            raise TrebError(message) from error

    run.__signature__ = Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    return run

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

from treb.cli.terminal import IRREGULAR_OPTIONS, spell_as_options
from treb.errors import DeclarationError, TrebError
from treb.parse.options import FILE_OPTIONS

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
class SharedOptions:
    """The options of every command that reads a table. None or an empty list means one was not given."""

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
        bool,
        option("--no-donors", None, "Keep no rows or rare values. The model is one file, but less accurate."),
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
        repeatable(
            "--structural", "[COL=]leave|fill", "For structurally missing cells, such as skipped questions."
        ),
    ]
    censored: Annotated[
        str | None, option("--censored", "leave|fill", "For entries such as <5 in one fill. [default: leave]")
    ] = None
    by: Annotated[
        str | None, option("--by", "COL", "Fit a model of its own for each label, such as an arm.")
    ] = None
    exclude: Annotated[list[str], repeatable("--exclude", "COL=OTHER", "Do not use OTHER to predict COL.")]
    group: Annotated[list[str], repeatable("--group", "COL", "Rows with one value here inform each other.")]
    time: Annotated[
        list[str], repeatable("--time", "COL", "Orders the rows. Repeat it for a date and a time.")
    ]
    find_links: Annotated[
        bool | None,
        option(
            "--find-links/--no-find-links",
            None,
            "Find groups and an order of the rows. [default: on, but off for treb fit]",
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
        """Return the settings that were given, as `treb.impute` takes them."""
        from treb.settings import SETTING_NAMES

        if self.decimal not in DECIMAL_MARKS:
            raise TrebError(f"--decimal is a point or a comma, not {self.decimal!r}.")
        # Most options are passed on as they are.
        names = (*SETTING_NAMES, *FILE_OPTIONS)
        settings = {name: value for name, value in vars(self).items() if name in names}
        for name in ("effort", "strategy", "engine"):
            if choice := getattr(self, name):
                settings[name] = choice.value
        for name in ("past_only", "no_header", "add_indicator", "complete"):
            if not getattr(self, name):  # a flag that is off was not given
                del settings[name]
        if self.no_donors:
            settings["donors"] = False
        if self.no_find_rules:
            settings["find_rules"] = False
        settings |= {
            "random_state": self.seed,
            "rules": self.rule,
            "columns": {name: declaration for name, (_, declaration) in self.declarations().items()},
            "decimal": DECIMAL_MARKS[self.decimal],
            "structural": _parse_structural(self.structural),
            "exclude": _parse_exclusions(self.exclude),
        }
        return {name: value for name, value in settings.items() if value not in (None, [], {})}

    def declarations(self) -> dict[str, tuple[str, Any]]:
        """Return for each declared column the option that declares it, and its entry in `columns`."""
        declarations: dict[str, tuple[str, Any]] = {}

        def declare(name: str, flag: str, declaration: Any) -> None:
            _, earlier = declarations.setdefault(name, (flag, declaration))
            if earlier != declaration:
                raise TrebError(f"Column {name!r} is declared in two ways. Keep one.")

        for kind in ("ignore", "category", "date"):
            for name in getattr(self, kind):
                declare(name, f"--{kind}", kind)
        for entry in self.columns:
            name, kind = _split_pair(entry, "--columns", "COL=KIND, as in arm=input")
            declare(name, "--columns", kind)
        for entry in self.ordered:
            name, _, labels = entry.partition("=")  # at the first sign, since a label may be >=65
            declare(name, "--ordered", next(csv.reader([labels])) or "ordered")
        for entry in self.bounds:
            name, bounds = _parse_bounds(entry)
            declare(name, "--bounds", bounds)
        return declarations


def parse_shifts(entries: Sequence[str]) -> dict[str, float]:
    form = "COL=AMOUNT, as in income=-5000 or dose=0.5"
    shifts: dict[str, float] = {}
    for entry in entries:
        name, text = _split_pair(entry, "--shift", form)
        if name in shifts:
            raise TrebError(f"--shift names {name!r} twice.")
        shifts[name] = _parse_number(text, f"--shift takes {form}, not {entry!r}.")
    return shifts


def nest_label_shifts(shifts: Mapping[str, float], columns: Sequence[object]) -> dict[str, Any]:
    """Turn each COL:LABEL into {COL: {LABEL: amount}}, unless a column has that very name."""
    nested: dict[str, Any] = {}
    for key, amount in shifts.items():
        candidates = [name for name in map(str, columns) if f"{key}:".startswith(f"{name}:")]
        name = max(candidates, key=len, default=key)
        is_whole_column = name == key
        if name in nested and (is_whole_column or not isinstance(nested[name], dict)):
            raise TrebError(f"--shift names both {name!r} and one of its labels.")
        if is_whole_column:
            nested[name] = amount
        else:
            nested.setdefault(name, {})[key.removeprefix(f"{name}:")] = amount
    return nested


def parse_reference(entry: str | None) -> dict[str, str] | None:
    if entry is None:
        return None
    name, label = _split_pair(entry, "--reference", "COL=LABEL, as in arm=control")
    return {name: label}


def _parse_structural(entries: Sequence[str]) -> str | dict[str, str]:
    if len(entries) == 1 and "=" not in entries[0]:
        return entries[0]
    form = "one choice alone, or COL=leave and COL=fill"
    return dict(_split_pair(entry, "--structural", form) for entry in entries)


def _parse_exclusions(entries: Sequence[str]) -> dict[str, list[str]]:
    exclusions: dict[str, list[str]] = {}
    for entry in entries:
        name, predictor = _split_pair(entry, "--exclude", "COL=OTHER, as in y3=status")
        exclusions.setdefault(name, []).append(predictor)
    return exclusions


def _split_pair(entry: str, flag: str, form: str) -> tuple[str, str]:
    name, _, text = entry.rpartition("=")
    if not name:
        raise TrebError(f"{flag} takes {form}, not {entry!r}.")
    return name, text


def _parse_number(text: str, complaint: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise TrebError(complaint)
    return number


def _parse_bounds(entry: str) -> tuple[str, Any]:
    from treb.table.schema import Number

    form = "COL=LOW:HIGH, as in age=0:120 or age=18:"
    complaint = f"--bounds takes {form}, not {entry!r}."
    name, span = _split_pair(entry, "--bounds", form)
    if span.count(":") != 1:
        raise TrebError(complaint)
    low, high = (_parse_number(side, complaint) if side.strip() else None for side in span.split(":"))
    try:
        return name, Number(low, high)
    except TrebError as error:
        raise TrebError(f"--bounds {entry}: {error}") from None


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `SharedOptions` as options, in place of the command's first parameter."""
    _, *command_parameters = signature(command).parameters.values()
    shared_parameters = signature(SharedOptions).parameters

    @wraps(command)
    def run(**arguments: Any) -> None:
        shared = SharedOptions(**{name: arguments.pop(name) for name in shared_parameters})
        try:
            command(shared, **arguments)
        except DeclarationError as error:  # Name the very option that declared the column.
            flag, _ = shared.declarations()[str(error.column)]
            raise TrebError(spell_as_options(str(error), IRREGULAR_OPTIONS | {"columns": flag})) from error

    run.__signature__ = Signature([*command_parameters, *shared_parameters.values()])  # type: ignore[attr-defined]
    return run

"""The options that the commands share, their help, and the way from them to the library's settings."""

import csv
import math
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from treb.cli.terminal import IRREGULAR_OPTIONS, spell_as_options
from treb.errors import DeclarationError, TrebError

# The headings of the help, in order.
COMMON, COLUMNS, RULES, LINKS, DRAWS, MODEL, READING = HEADINGS = (
    "Common options",
    "Columns",
    "Rules",
    "Groups and time",
    "Multiple imputation",
    "Model and computing",
    "Reading the file",
)
DECIMAL_MARKS = {".": ".", ",": ",", "point": ".", "comma": ","}
TABLE_HELP = "Text (also .gz), .parquet, .feather, .jsonl, .xlsx, .xls, .ods, .sav or .dta, or a .zip of one."


def option(usage: str, text: str, *aliases: str, heading: str = COMMON, **more: Any) -> Any:
    """Declare an option by how it is used, as in "--seed N". One that ends in "..." may be repeated."""
    flag, _, metavar = usage.removesuffix("...").partition(" ")
    if usage.endswith("..."):
        text = f"{text} Repeatable."
    more |= {"metavar": metavar or None, "help": text, "rich_help_panel": heading}
    return typer.Option(flag, *aliases, show_default=False, **more)


Engine = Literal["cells", "wide", "paper"]
Effort = Literal["quick", "normal", "best"]
TableArgument = Annotated[Path, typer.Argument(help=TABLE_HELP, show_default=False)]
Force = Annotated[bool, option("--force", "Replace an output that exists, unless it changes during the run.")]
Texts = list[str]

# The options of every command that reads a table: a name, a type, and the arguments of `option`.
SHARED_OPTIONS: dict[str, list[tuple[Any, ...]]] = {
    COMMON: [
        ("effort", Effort, "--effort quick|normal|best", "How long to train. [default: normal]"),
        ("na", Texts, "--na [COL=]TEXT...", "One more value that means blank, in every column or in one."),
        ("ignore", Texts, "--ignore COL...", "Neither fill a column nor learn from it."),
        ("only", Texts, "--only COL...", "Fill just this column. The others still inform it."),
        ("random_state", int, "--seed N", "One seed gives one answer. [default: 0]", "--random-state"),
    ],
    COLUMNS: [
        ("category", Texts, "--category COL...", "Read a column as labels."),
        ("date", Texts, "--date COL...", "Fill this column of dates too."),
        ("ordered", Texts, "--ordered COL=A,B,C...", "A column's labels, from the lowest to the highest."),
        (
            "columns",
            Texts,
            "--columns COL=KIND...",
            "Declare a column: number, category, ordered, boolean, date, input or ignore.",
        ),
        ("bounds", Texts, "--bounds COL=LOW:HIGH...", "Keep fills in a range, as in age=18: or age=0:120."),
        ("add_indicator", bool, "--add-indicator", "Add NAME_was_blank for each column that is filled."),
    ],
    RULES: [
        ("rules", Texts, "--rule RULE...", "What must hold, as in 'total == a + b'.", "--rules"),
        ("no_find_rules", bool, "--no-find-rules", "Find no equations, lookups or structural blanks."),
        ("structural", Texts, "--structural [COL=]leave|fill...", "For blanks that may not apply to a row."),
        ("censored", str, "--censored leave|fill", "For entries such as <5 in one fill. [default: leave]"),
        ("exclude", Texts, "--exclude COL=OTHER...", "Do not use OTHER to predict COL."),
    ],
    LINKS: [
        ("group", Texts, "--group COL...", "Rows with one value here inform each other."),
        ("time", Texts, "--time COL...", "Orders the rows. A date and a time of day are added up."),
        (
            "find_links",
            bool,
            "--find-links/--no-find-links",
            "Find groups and an order of the rows. [default: on, but off for treb fit]",
        ),
        ("past_only", bool, "--past-only", "Fill from earlier rows only."),
        ("max_gap", int, "--max-gap N", "Leave gaps of more than N rows blank."),
        ("by", str, "--by COL", "Fit a model of its own for each label, such as an arm."),
    ],
    MODEL: [
        ("strategy", str, "--strategy median|mean", "A number's fill. [default: median]"),
        ("engine", Engine, "--engine cells|wide|paper", "The model to train. [default: cells]"),
        ("no_donors", bool, "--no-donors", "Keep no rows or rare values: one model file, but less accurate."),
        ("complete", bool, "--complete", "For treb fit: in a Python pipeline, the model leaves no blank."),
        ("device", str, "--device NAME", "auto, cpu, cuda or cuda:N. [default: auto]"),
        ("verbose", bool, "--verbose/--no-verbose", "Show progress. [default: on a terminal]"),
    ],
    READING: [
        ("sheet", str, "--sheet NAME", "A workbook's sheet, by name or number."),
        ("header_row", int, "--header-row N", "The line or row of the column names, from 1."),
        ("no_header", bool, "--no-header", "The table has no column names."),
        ("delimiter", str, "--delimiter CHAR", "The separator: a character, tab or space."),
        ("decimal", str, "--decimal MARK", "The decimal mark: point or comma."),
        ("day_first", bool, "--day-first/--month-first", "How to read 01/02/2024."),
        ("encoding", str, "--encoding NAME", "The text's encoding, such as cp1252."),
    ],
}


class GroupedCommand(TyperCommand):
    """A command whose plain help lists the options under their headings, as only Typer's boxed help does."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records: dict[str, list[Any]] = {heading: [] for heading in ("Arguments", *HEADINGS)}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else COMMON
            heading = getattr(parameter, "rich_help_panel", None) or usual
            records[heading].append(parameter.get_help_record(ctx))
        for heading in filter(records.get, records):
            with formatter.section(heading):
                formatter.write_dl(records[heading], col_max=24)


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options that a command does not declare itself, and pass it their settings first."""
    _, *own = signature(command).parameters.values()
    shared = {
        name: Annotated[kind | None, option(*arguments, heading=heading)]
        for heading, entries in SHARED_OPTIONS.items()
        for name, kind, *arguments in entries
        if name not in signature(command).parameters
    }

    @wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: value for name in shared if (value := arguments.pop(name)) is not None}
        if declarations := _pop_declarations(given):
            given["columns"] = {name: declaration for name, (_, declaration) in declarations.items()}
        given |= {name: False for name in ("donors", "find_rules") if given.pop(f"no_{name}", False)}
        parsers = {"decimal": _parse_decimal, "structural": _parse_structural, "exclude": _parse_exclusions}
        given |= {name: parse(given[name]) for name, parse in parsers.items() if name in given}
        try:
            command(given, **arguments)
        except DeclarationError as error:  # Name the very option that declared the column.
            flag, _ = declarations[str(error.column)]
            raise TrebError(spell_as_options(str(error), IRREGULAR_OPTIONS | {"columns": flag})) from error

    added = [Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=shared[key]) for key in shared]
    run.__signature__ = Signature([*own, *added])  # type: ignore[attr-defined]
    return run


def _pop_declarations(given: dict[str, Any]) -> dict[str, tuple[str, Any]]:
    """Remove the options that declare columns, and return each column's option and its entry in `columns`."""
    declarations: dict[str, tuple[str, Any]] = {}
    for kind in ("ignore", "category", "date", "columns", "ordered", "bounds"):
        for entry in given.pop(kind, ()):
            name, declaration = _parse_declaration(kind, entry)
            if declarations.setdefault(name, (f"--{kind}", declaration))[1] != declaration:
                raise TrebError(f"Column {name!r} is declared in two ways. Keep one.")
    return declarations


def _parse_declaration(kind: str, entry: str) -> tuple[str, Any]:
    if kind == "columns":
        return _split_pair(entry, "--columns", "COL=KIND, as in arm=input")
    if kind == "ordered":
        name, _, labels = entry.partition("=")  # at the first sign, since a label may be >=65
        return name, next(csv.reader([labels])) or "ordered"
    return _parse_bounds(entry) if kind == "bounds" else (entry, kind)


def _parse_decimal(mark: str) -> str:
    if mark not in DECIMAL_MARKS:
        raise TrebError(f"--decimal is a point or a comma, not {mark!r}.")
    return DECIMAL_MARKS[mark]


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

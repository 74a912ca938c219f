"""Between a file's columns and the imputer's: what the options declare, and what a saved model expects."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from treb.cli.request import DECIMAL_MARKS, Request
from treb.errors import TrebError
from treb.parse.column import ParsedColumn, as_number, is_number
from treb.parse.options import KnownColumn, ReadOptions, find_column, split_setting
from treb.table.cells import Cells
from treb.table.matching import learn_schema, markers
from treb.table.schema import Column, Keys, Kind, Number, Schema
from treb.table.tables import open_table
from treb.table.values import NUMERIC, Family, spelling

Declaration = str | Number


def read_options(request: Request, schema: Schema | None = None, fitted_na: Any = None) -> ReadOptions:
    used = [c for c in schema.columns if c.kind not in (Kind.IGNORED, Kind.EMPTY)] if schema else []
    return ReadOptions(
        delimiter=request.delimiter,
        decimal=DECIMAL_MARKS[request.decimal],
        encoding=request.encoding,
        day_first=request.day_first,
        header_row=request.header_row,
        no_header=request.no_header,
        sheet=request.sheet,
        na=tuple(request.na),
        categories=tuple(request.category),
        groups=tuple(request.group),
        ignored=tuple(request.ignore),
        times=(*request.time, *request.date),
        fitted={str(column.name): _fitted(column, markers(fitted_na, column.name)) for column in used},
    )


def _fitted(column: Column, blanks: Sequence[object]) -> KnownColumn:
    if column.kind is Kind.GROUP:
        holds = "keys"
    elif column.kind is Kind.DATE:
        holds = "dates"
    elif column.kind is Kind.NUMBER or column.family in NUMERIC:
        holds = "numbers"
    else:
        holds = "booleans" if column.family is Family.BOOLEAN else "text"
    fractions = holds == "numbers" and column.family is not Family.INTEGER
    return KnownColumn(holds, tuple(map(spelling, column.labels)), tuple(map(spelling, blanks)), fractions)


@dataclass(frozen=True)
class Plan:
    """What to do with each column, by the options and by what the file declares."""

    table: pa.Table
    declared: dict[str, Declaration]  # for `Imputer(columns=...)`
    withheld: dict[str, str]  # the columns that the options keep from being filled, and why
    keys: Keys

    @classmethod
    def of(cls, columns: Sequence[ParsedColumn], request: Request, fitted: Schema | None = None) -> Self:
        values = {column.name: column.values for column in columns}
        asked = _asked(request, values)
        keys = _keys(request, list(values), fitted)
        linking = {*keys.group, *keys.time}
        if clash := [name for name in asked if name in linking]:
            raise TrebError(f"Column {clash[0]!r} is the group or the time, so it takes no other role.")
        declared: dict[str, Declaration] = {
            column.name: column.kind for column in columns if column.kind and column.name not in linking
        } | asked
        withheld = {name: "named by --ignore" for name, kind in asked.items() if kind == "ignore"}
        only = {find_column(name, list(values), "--only") for name in request.only}
        if both := only & withheld.keys():
            raise TrebError(f"Column {min(both)!r} is named by both --only and --ignore.")
        for name in values if only else ():
            if name in only:
                if _is_time(values[name]):
                    declared.setdefault(name, "date")
            elif declared.get(name) != "ignore" and name not in linking:
                if declared.get(name) == "category":  # "input" takes its kind from the type
                    values[name] = values[name].dictionary_encode()
                declared[name], withheld[name] = "input", "not named by --only"
        return cls(pa.table(values), declared, withheld, keys)

    def learn(self) -> tuple[Schema, Mapping[Hashable, Cells]]:
        """What the imputer will make of the columns, to check options before it is trained."""
        return learn_schema(open_table(self.table), self.declared, None, self.keys)


def _keys(request: Request, names: Sequence[str], fitted: Schema | None) -> Keys:
    group, time = (
        tuple(dict.fromkeys(find_column(name, names, option) for name in typed))
        for option, typed in (("--group", request.group), ("--time", request.time))
    )
    keys = fitted.keys if fitted else Keys(group, time, request.past_only)
    if both := [name for name in group if name in time]:
        raise TrebError(f"Column {both[0]!r} is named by both --group and --time.")
    if not keys.time and (request.past_only or request.max_gap):
        option = "--past-only" if request.past_only else "--max-gap"
        raise TrebError(
            f"{option} needs the order of the rows. {'Fit with' if fitted else 'Add'} --time COL."
        )
    return keys


def _asked(request: Request, values: dict[str, pa.Array]) -> dict[str, Declaration]:
    names = list(values)
    entries: list[tuple[str, Declaration]] = [_bounds(entry, values) for entry in request.bounds]
    for kind, typed in (("category", request.category), ("date", request.date), ("ignore", request.ignore)):
        entries += [(find_column(name, names, f"--{kind}"), kind) for name in typed]
    asked: dict[str, Declaration] = {}
    for name, declaration in entries:
        if asked.setdefault(name, declaration) != declaration:
            raise TrebError(f"Column {name!r} is given two of --bounds, --category, --date and --ignore.")
        if declaration == "date" and not _is_time(values[name]):
            raise TrebError(
                f"--date names {name!r}, but its cells are not dates or times that treb can read."
            )
    return asked


def _bounds(entry: str, values: dict[str, pa.Array]) -> tuple[str, Number]:
    name, span = split_setting(entry, list(values))
    sides = span.rpartition("=")[2].split(":")
    numbers = [as_number(side) for side in sides]
    unreadable = any(side.strip() and number is None for side, number in zip(sides, numbers, strict=True))
    if "=" not in entry or len(sides) != 2 or unreadable:
        raise TrebError(f"--bounds takes COL=LOW:HIGH, as in age=0:120 or age=18:, not {entry!r}.")
    name = name or find_column(entry.rpartition("=")[0], list(values), "--bounds")
    cells = values[name]
    if not (is_number(cells) or pa.types.is_decimal(cells.type) or cells.null_count == len(cells)):
        raise TrebError(f"--bounds names {name!r}, which is not a column of numbers.")
    try:
        return name, Number(*numbers)
    except TrebError as error:
        raise TrebError(f"--bounds {entry}: {error}") from None


def _is_time(values: pa.Array) -> bool:
    return bool(pa.types.is_temporal(values.type))

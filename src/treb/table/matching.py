"""Read a table's columns by the user's settings when fitting, and by the fitted columns afterwards."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, Self

import numpy as np

from treb.errors import TrebError
from treb.parse.options import KnownColumn, ReadOptions, match_name
from treb.settings import Settings, as_tuple
from treb.table.cells import Cells
from treb.table.keys import PLACE, ROW, RUN, key_column, position_cells
from treb.table.kinds import DECLARATIONS, Declaration, decide, stratifying, withheld, without_chance_codes
from treb.table.reading import read_pandas
from treb.table.schema import Column, Keys, Kind, Number, Schema
from treb.table.tables import ParsedTable, Table, index_levels, plain_name
from treb.table.text import needs_parsing, parse_text
from treb.table.values import NUMERIC, Family, spelling
from treb.util.arrays import BoolArray, IntArray
from treb.util.wording import list_quoted

MANY_COLUMNS, MOST_COLUMNS = 256, 50_000


@dataclass(frozen=True)
class Declarations:
    """What the settings say of a table's columns, under the names that the table has."""

    kinds: dict[Hashable, Declaration]
    only: tuple[Hashable, ...]
    keys: Keys

    @classmethod
    def of(cls, settings: Settings, names: Sequence[Hashable]) -> Self:
        if isinstance(settings.na, Mapping):
            _by_name("na", settings.na, names)
        kinds = {
            name: _checked(name, each) for name, each in _by_name("columns", settings.columns, names).items()
        }
        group, time, only = (_named(key, getattr(settings, key), names) for key in ("group", "time", "only"))
        if both := [name for name in group if name in time]:
            raise TrebError(f"{list_quoted(both)} cannot be both the `group` and the `time`.")
        if both := [name for name in only if kinds.get(name) == "ignore"]:
            raise TrebError(f"{list_quoted(both)} is named by `only`, but it is ignored.")
        keys = Keys(group, time, bool(settings.past_only))
        if not settings.find_links:
            check_order(settings, keys)
        return cls(kinds, only, keys)


def check_order(settings: Settings, keys: Keys) -> None:
    for name in ("past_only", "max_gap"):
        if getattr(settings, name) and not keys.time:
            raise TrebError(f"`{name}` needs the order of the rows. Fit with a `time` column.")


def find_column(typed: Any, names: Sequence[Hashable], setting: str) -> Hashable:
    if (name := match_name(plain_name(typed), names)) is not None:
        return name
    folded = {str(name).casefold(): name for name in names}
    close = get_close_matches(str(typed).casefold(), folded, n=1)
    hint = (
        f"Did you mean {folded[close[0]]!r}?" if close else f"Its columns are {list_quoted(names, most=8)}."
    )
    raise TrebError(f"`{setting}` names {typed!r}, but the table has no such column. {hint}")


@dataclass(frozen=True)
class TypedTable:
    """A table's columns as cells. New rows have them under their fitted names, and in the fitted order."""

    cells: dict[Hashable, Cells]
    rows: int
    library: str
    names: tuple[Hashable, ...]  # as the table itself has them
    positions: dict[Hashable, int]  # of the cells among those; columns from outside the table come after
    index: dict[Hashable, Cells]  # a pandas index's levels
    row_numbers: IntArray  # in the whole table, if these rows are some of it

    @property
    def known_names(self) -> tuple[Hashable, ...]:
        """All that a setting may name."""
        return (*self.names, *self.index)

    def extended(self, names: Iterable[Hashable], period: int) -> Self:
        """With index levels, or the columns that follow from the rows' positions."""
        more = {
            name: self.index[name] if name in self.index else position_cells(name, self.row_numbers, period)
            for name in names
            if name not in self.cells
        }
        positions = {name: len(self.names) + len(self.cells) + at for at, name in enumerate(more)}
        return replace(self, cells=self.cells | more, positions=self.positions | positions) if more else self

    @property
    def own_names(self) -> list[Hashable]:
        """Those of the cells that are the table's own columns, in its order."""
        own = (name for name, position in self.positions.items() if position < len(self.names))
        return sorted(own, key=self.positions.__getitem__)

    def display_name(self, name: Hashable) -> Hashable:
        """What the table's owner calls a column. An array's have no names of their own."""
        is_named = self.library != "numpy" and self.positions[name] < len(self.names)
        return self.names[self.positions[name]] if is_named else name

    def find(self, typed: Any, setting: str) -> Hashable:
        """The column that a setting names, by either of its names."""
        shown = {self.display_name(name): name for name in self.cells}
        name = plain_name(typed)
        return name if name in self.cells else shown[find_column(typed, list(shown), setting)]

    def take(self, rows: IntArray, hidden: BoolArray | None = None) -> Self:
        """Some rows, in which the `hidden` cells (rows, columns) are blank and have left no trace."""
        none = np.zeros(len(rows), bool)
        pairs = zip(self.cells.items(), [none] * len(self.cells) if hidden is None else hidden.T, strict=True)
        cells = {name: each.take(rows, gone) for (name, each), gone in pairs}
        index = {name: each.take(rows, none) for name, each in self.index.items()}
        return replace(self, cells=cells, index=index, rows=len(rows), row_numbers=self.row_numbers[rows])


def read_table(table: Table, settings: Settings, scale: float = 1) -> TypedTable:
    """A table to learn from. In a sample, each row stands for `scale` rows."""
    declared = Declarations.of(settings, (*table.names, *index_levels(table)))
    if not table.rows or not table.names:
        raise TrebError(f"There is nothing to learn from {table.rows} rows and {len(table.names)} columns.")
    if (used := sum(declared.kinds.get(name) != "ignore" for name in table.names)) > MOST_COLUMNS:
        raise TrebError(f"The table has {used:,} columns, and the limit is {MOST_COLUMNS:,}. Ignore some.")
    typed = _read(
        table, {name: position for position, name in enumerate(table.names) if name != ROW}, settings, {}
    )
    typed = typed.extended((*declared.keys.group, *declared.keys.time), 0)
    return replace(typed, cells={name: replace(each, scale=scale) for name, each in typed.cells.items()})


def learn_schema(table: TypedTable, settings: Settings) -> Schema:
    declared = Declarations.of(settings, table.known_names)
    keys, only = declared.keys, declared.only
    by = None if settings.by is None else table.find(settings.by, "by")
    if by in (*keys.group, *keys.time):
        raise TrebError(f"{by!r} cannot be both the `by` and a `group` or `time`.")

    def column(name: Hashable, cells: Cells) -> Column:
        if name in (*keys.group, *keys.time):
            return replace(key_column(name, cells, keys), outside=name in table.index)
        found = decide(
            name, cells, declared.kinds.get(name), table.library == "numpy", name in only, table.cells
        )
        return stratifying(found, cells) if name == by else withheld(found, only)

    columns = tuple(map(column, table.cells, table.cells.values()))
    if len(columns) > max(table.rows, MANY_COLUMNS):
        columns = without_chance_codes(columns, table.cells)
    return Schema(columns, table.library, table.rows, keys)


def read_new_rows(
    table: Table, schema: Schema, settings: Settings, need_ignored: bool = False, extra_pass: bool = False
) -> TypedTable:
    """With `extra_pass`, columns that the model lacks come last, in place of an error."""
    positions = _locate(schema, table, need_ignored)
    used = set(positions.values())
    extra = {
        name: position for position, name in enumerate(table.names) if position not in used and name != ROW
    }
    if extra and not extra_pass:
        raise TrebError(
            f"The table has columns that the imputer was not fitted on: {list_quoted(extra)}. Drop them."
        )
    outside = [column.name for column in schema.columns if column.outside and column.name not in positions]
    typed = _read(table, positions | extra, settings, schema.by_name, with_index=bool(outside))
    if missing := [name for name in outside if name not in (*typed.index, ROW, RUN, PLACE)]:
        raise TrebError(
            f"The table's index lacks levels that the imputer was fitted on: {list_quoted(missing)}."
        )
    return typed.extended(outside, schema.keys.period)


def read_columns(
    table: Table, names: Collection[Hashable], settings: Settings, schema: Schema | None = None
) -> dict[Hashable, Cells]:
    """Just some columns of a part of a table."""
    positions = {name: table.names.index(name) for name in names}
    return _read(table, positions, settings, schema.by_name if schema else {}).cells


def read_options(settings: Settings, fitted: Mapping[Hashable, Column] | None = None) -> ReadOptions:
    """What the settings, and any fitted columns, say of how text is read."""
    declared = settings.columns.items() if isinstance(settings.columns, Mapping) else ()
    kinds = {str(name): _checked(name, each) for name, each in declared}

    def declared_as(*words: str) -> tuple[str, ...]:
        return tuple(name for name, each in kinds.items() if _word(each) in words)

    used = [column for column in (fitted or {}).values() if column.kind not in (Kind.IGNORED, Kind.EMPTY)]
    return ReadOptions(
        decimal=settings.decimal,
        day_first=settings.day_first,
        na=na_entries(settings.na),
        categories=declared_as("category", "ordered", "boolean"),
        numbers=declared_as("number"),
        dates=declared_as("date"),
        ignored=declared_as("ignore"),
        groups=tuple(map(str, as_tuple(settings.group))),
        times=tuple(map(str, as_tuple(settings.time))),
        fitted={str(column.name): _known(column) for column in used},
    )


def na_entries(na: Any) -> tuple[str, ...]:
    """The `na` setting as texts, each of which is TEXT or COLUMN=TEXT."""
    if not isinstance(na, Mapping):
        return tuple(map(spelling, as_tuple(na)))
    return tuple(f"{name}={spelling(marker)}" for name, each in na.items() for marker in as_tuple(each))


def markers(na: Any, name: Hashable) -> list[Any]:
    """The values that `na` makes blank in one column."""
    if isinstance(na, Mapping):
        return [each for key, values in na.items() if plain_name(key) == name for each in as_tuple(values)]
    return [each.removeprefix(f"{name}=") if isinstance(each, str) else each for each in as_tuple(na)]


def _read(
    table: Table,
    positions: dict[Hashable, int],
    settings: Settings,
    fitted: Mapping[Hashable, Column],
    with_index: bool = True,
) -> TypedTable:
    cells = {name: table.cells(position) for name, position in positions.items()}
    if not isinstance(table, ParsedTable):
        named = {name: markers(settings.na, name) for name in cells}
        texts = [name for name in cells if needs_parsing(cells[name], fitted.get(name), named[name])]
        if texts:
            options = read_options(settings, {name: fitted[name] for name in texts if name in fitted})
            cells |= parse_text(cells, texts, options, fitted)
        cells = {name: each if each.parsed else each.without(named[name]) for name, each in cells.items()}
    index = {name: read_pandas(level) for name, level in index_levels(table).items()} if with_index else {}
    if ROW in table.names:  # of a streamed table's rows, which travel apart
        row_numbers = (numbered := table.cells(table.names.index(ROW))).distinct[numbered.index]
    else:
        row_numbers = np.arange(table.rows)
    names = tuple(name for name in table.names if name != ROW)
    return TypedTable(cells, table.rows, table.library, names, positions, index, row_numbers)


def _locate(schema: Schema, table: Table, need_ignored: bool) -> dict[Hashable, int]:
    """Where the table has each fitted column, in fitted order. An array's columns are matched by position."""
    fitted = [column.name for column in schema.own_columns]
    if "numpy" in (schema.library, table.library):
        if len(table.names) != len(fitted):
            raise TrebError(
                f"X has {len(table.names)} features, but Imputer is expecting {len(fitted)} features as input"
            )
        return {name: position for position, name in enumerate(fitted)}
    places = {name: position for position, name in enumerate(table.names)}
    found = {name: places.get(name, places.get(str(name))) for name in fitted}  # a file's names are text
    required = [
        column.name for column in schema.own_columns if need_ignored or column.kind is not Kind.IGNORED
    ]
    if missing := [name for name in required if found[name] is None]:
        raise TrebError(f"The table lacks columns that the imputer was fitted on: {list_quoted(missing)}.")
    found |= {
        c.name: places.get(c.name) for c in schema.columns if c.outside and c.name != ROW
    }  # once a column
    return {name: position for name, position in found.items() if position is not None}


def _known(column: Column) -> KnownColumn:
    if column.kind is Kind.GROUP:
        holds = "keys"
    elif column.kind is Kind.DATE:
        holds = "dates"
    elif column.kind is Kind.NUMBER or column.family in NUMERIC:
        holds = "numbers"
    else:
        holds = "booleans" if column.family is Family.BOOLEAN else "text"
    fractions = holds == "numbers" and column.family is not Family.INTEGER
    return KnownColumn(holds, tuple(map(spelling, column.labels)), column.markers, fractions, column.examples)


def _checked(name: Hashable, declaration: Any) -> Declaration:
    if isinstance(declaration, list | tuple) and declaration:
        return tuple(declaration)
    if isinstance(declaration, Number) or (isinstance(declaration, str) and declaration in DECLARATIONS):
        return declaration
    choices = f"{', '.join(DECLARATIONS)}, a list of labels in order, or a treb.Number"
    raise TrebError(f"Column {name!r} must be {choices}, not {declaration!r}.")


def _word(declaration: Declaration) -> str:
    if isinstance(declaration, str):
        return declaration
    return "number" if isinstance(declaration, Number) else "ordered"


def _by_name(setting: str, by_column: Any, names: Sequence[Hashable]) -> dict[Hashable, Any]:
    if by_column is not None and not isinstance(by_column, Mapping):
        raise TrebError(f"`{setting}` must be a dict with column names as keys, not {by_column!r}.")
    return {find_column(name, names, setting): value for name, value in (by_column or {}).items()}


def _named(setting: str, given: Any, names: Sequence[Hashable]) -> tuple[Hashable, ...]:
    """A tuple may be one name, of a column with several levels."""
    typed = [given] if isinstance(given, tuple) and plain_name(given) in names else as_tuple(given)
    return tuple(dict.fromkeys(find_column(name, names, setting) for name in typed))

"""Read a table's columns by the user's settings when fitting, and by the fitted columns afterwards.

A frame's text columns are parsed as the same text in a file would be, and are filled in their own format.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
import pyarrow as pa

from treb.errors import DeclarationError, TrebError
from treb.parse.column import ParsedColumn
from treb.parse.interpret import sketch_column, text_readers
from treb.parse.labels import MARKERS
from treb.parse.options import KnownColumn, ReadOptions, match_name
from treb.settings import Settings, as_tuple
from treb.table.cells import BLANK, Cells, read_pandas, read_parsed
from treb.table.keys import POSITION_IN_RUN, ROW, RUN, key_column, position_cells
from treb.table.kinds import (
    DECLARATIONS,
    Declaration,
    as_stratum_column,
    exclude_unless_requested,
    infer_column,
    with_named_labels,
    without_chance_codes,
)
from treb.table.schema import Column, Keys, Kind, Number, Schema
from treb.table.tables import ParsedTable, Table, index_levels, plain_name
from treb.table.values import NUMERIC, Family, label_text
from treb.util.arrays import BoolArray, IntArray
from treb.util.wording import list_quoted

MAX_COLUMNS = 50_000
MAX_NARROW_COLUMNS = 256  # a table with more, and with more columns than rows, has missing codes by chance

UNPARSED_KINDS = (Kind.IDENTIFIER, Kind.FREE_TEXT, Kind.GROUP, Kind.IGNORED, Kind.EMPTY)


@dataclass(frozen=True)
class Declarations:
    """What the settings say about a table's columns, under the names that the table has."""

    kinds: dict[Hashable, Declaration]
    only: tuple[Hashable, ...]
    keys: Keys

    @classmethod
    def from_settings(cls, settings: Settings, names: Sequence[Hashable]) -> Self:
        if isinstance(settings.na, Mapping):
            _match_dict_keys("na", settings.na, names)  # only to check that the columns exist
        declared = _match_dict_keys("columns", settings.columns, names)
        kinds = {name: _check_declaration(name, declaration) for name, declaration in declared.items()}
        group = _match_names("group", settings.group, names)
        time = _match_names("time", settings.time, names)
        only = _match_names("only", settings.only, names)
        if both := [name for name in group if name in time]:
            raise TrebError(f"{list_quoted(both)} cannot be both the `group` and the `time`.")
        if both := [name for name in only if kinds.get(name) == "ignore"]:
            raise TrebError(f"{list_quoted(both)} is named by `only`, but it is ignored.")
        keys = Keys(group, time, bool(settings.past_only))
        if not settings.find_links:
            check_time_is_known(settings, keys)
        return cls(kinds, only, keys)


def check_time_is_known(settings: Settings, keys: Keys) -> None:
    """Raise an error if a setting needs a time column, and there is none."""
    for name in ("past_only", "max_gap"):
        if getattr(settings, name) and not keys.time:
            raise TrebError(f"`{name}` needs the order of the rows. Fit with a `time` column.")


def find_column(requested: Any, names: Sequence[Hashable], setting: str) -> Hashable:
    """Return the column that a setting names, or raise an error that suggests one."""
    name = match_name(plain_name(requested), names)
    if name is not None:
        return name
    by_folded = {str(name).casefold(): name for name in names}
    if close := get_close_matches(str(requested).casefold(), by_folded, n=1):
        hint = f"Did you mean {by_folded[close[0]]!r}?"
    else:
        hint = f"Its columns are {list_quoted(names, most=8)}."
    message = f"`{setting}` names {requested!r}, but the table has no such column. {hint}"
    raise DeclarationError(message, requested) if setting == "columns" else TrebError(message)


def _match_dict_keys(setting: str, by_column: Any, names: Sequence[Hashable]) -> dict[Hashable, Any]:
    if by_column is not None and not isinstance(by_column, Mapping):
        raise TrebError(f"`{setting}` must be a dict with column names as keys, not {by_column!r}.")
    return {find_column(name, names, setting): value for name, value in (by_column or {}).items()}


def _match_names(setting: str, value: Any, names: Sequence[Hashable]) -> tuple[Hashable, ...]:
    is_multilevel_name = isinstance(value, tuple) and plain_name(value) in names
    requested = [value] if is_multilevel_name else as_tuple(value)
    return tuple(dict.fromkeys(find_column(name, names, setting) for name in requested))


def _check_declaration(name: Hashable, declaration: Any) -> Declaration:
    if isinstance(declaration, list | tuple) and declaration:
        return tuple(declaration)
    if isinstance(declaration, Number) or (isinstance(declaration, str) and declaration in DECLARATIONS):
        return declaration
    choices = f"{', '.join(DECLARATIONS)}, a list of labels in order, or a treb.Number"
    raise TrebError(f"Column {name!r} must be {choices}, not {declaration!r}.")


@dataclass(frozen=True)
class TypedTable:
    """A table's columns as cells. New rows have them under their fitted names, and in the fitted order."""

    cells: dict[Hashable, Cells]
    rows: int
    library: str
    names: tuple[Hashable, ...]  # as the table itself has them
    positions: dict[Hashable, int]  # of each of `cells` in `names`; those from outside the table come after
    index: dict[Hashable, Cells]  # a pandas index's levels
    row_numbers: IntArray  # in the whole table, if these rows are a part of it

    @property
    def known_names(self) -> tuple[Hashable, ...]:
        """All the names that a setting may use."""
        return (*self.names, *self.index)

    @property
    def column_names(self) -> list[Hashable]:
        """The names of the cells that are columns of the table itself, in its order."""
        names = [name for name, position in self.positions.items() if position < len(self.names)]
        return sorted(names, key=self.positions.__getitem__)

    def with_outside_columns(self, names: Iterable[Hashable], period: int) -> Self:
        """Return the table with cells for these index levels or row positions."""
        added = {
            name: self.index[name] if name in self.index else position_cells(name, self.row_numbers, period)
            for name in names
            if name not in self.cells
        }
        if not added:
            return self
        positions = {name: position for position, name in enumerate(added, len(self.names) + len(self.cells))}
        return replace(self, cells=self.cells | added, positions=self.positions | positions)

    def display_name(self, name: Hashable) -> Hashable:
        """Return the name that the user knows a column by. An array's columns go by their fitted names."""
        is_named = self.library != "numpy" and self.positions[name] < len(self.names)
        return self.names[self.positions[name]] if is_named else name

    def find(self, requested: Any, setting: str) -> Hashable:
        """Return the column that a setting names, by its fitted name or its display name."""
        if plain_name(requested) in self.cells:
            return plain_name(requested)
        by_display_name = {self.display_name(name): name for name in self.cells}
        return by_display_name[find_column(requested, list(by_display_name), setting)]

    def take(self, rows: IntArray, hidden: BoolArray | None = None) -> Self:
        """Return some rows, in which the `hidden` cells (rows, columns) are blank and leave no trace."""
        if hidden is None:
            hidden = np.zeros((len(rows), len(self.cells)), bool)
        masks = dict(zip(self.cells, hidden.T, strict=True))
        cells = {name: column.take(rows, masks[name]) for name, column in self.cells.items()}
        index = {name: level.take(rows, np.zeros(len(rows), bool)) for name, level in self.index.items()}
        return replace(self, cells=cells, index=index, rows=len(rows), row_numbers=self.row_numbers[rows])


def read_table(table: Table, settings: Settings, scale: float = 1) -> TypedTable:
    """Read a table to learn from. In a sample, each row stands for `scale` rows."""
    declared = Declarations.from_settings(settings, (*table.names, *index_levels(table)))
    if not table.rows or not table.names:
        raise TrebError(f"There is nothing to learn from {table.rows} rows and {len(table.names)} columns.")
    used = sum(declared.kinds.get(name) != "ignore" for name in table.names)
    if used > MAX_COLUMNS:
        raise TrebError(f"The table has {used:,} columns, and the limit is {MAX_COLUMNS:,}. Ignore some.")
    positions = {name: position for position, name in enumerate(table.names) if name != ROW}
    typed = _read_cells(table, positions, settings, fitted={})
    typed = typed.with_outside_columns((*declared.keys.group, *declared.keys.time), period=0)
    return replace(
        typed, cells={name: replace(cells, sample_weight=scale) for name, cells in typed.cells.items()}
    )


def learn_schema(table: TypedTable, settings: Settings) -> Schema:
    declared = Declarations.from_settings(settings, table.known_names)
    keys, only = declared.keys, declared.only
    by = None if settings.by is None else table.find(settings.by, "by")
    if by in (*keys.group, *keys.time):
        raise TrebError(f"{by!r} cannot be both the `by` and a `group` or `time`.")

    def learn_column(name: Hashable, cells: Cells) -> Column:
        if name in (*keys.group, *keys.time):
            return replace(key_column(name, cells, keys), outside=name in table.index)
        in_array = table.library == "numpy"
        column = infer_column(name, cells, declared.kinds.get(name), in_array, name in only, table.cells)
        return as_stratum_column(column, cells) if name == by else column

    learned = [learn_column(name, cells) for name, cells in table.cells.items()]
    columns = with_named_labels(learned, table.cells, declared.kinds)
    columns = tuple(exclude_unless_requested(column, only) for column in columns)
    if len(columns) > max(table.rows, MAX_NARROW_COLUMNS):
        columns = without_chance_codes(columns, table.cells)
    return Schema(columns, table.library, table.rows, keys)


def read_new_rows(
    table: Table, schema: Schema, settings: Settings, need_ignored: bool = False, extra_pass: bool = False
) -> TypedTable:
    """Read a table to fill. With `extra_pass`, columns that the model lacks come last and are no error."""
    positions = _locate_fitted_columns(schema, table, need_ignored)
    used = set(positions.values())
    extra = {
        name: position for position, name in enumerate(table.names) if position not in used and name != ROW
    }
    if extra and not extra_pass:
        raise TrebError(
            f"The table has columns that the imputer was not fitted on: {list_quoted(extra)}. Drop them."
        )
    outside = [column.name for column in schema.columns if column.outside and column.name not in positions]
    typed = _read_cells(table, positions | extra, settings, schema.by_name, with_index=bool(outside))
    if missing := [name for name in outside if name not in (*typed.index, ROW, RUN, POSITION_IN_RUN)]:
        raise TrebError(
            f"The table's index lacks levels that the imputer was fitted on: {list_quoted(missing)}."
        )
    return typed.with_outside_columns(outside, schema.keys.period)


def _locate_fitted_columns(schema: Schema, table: Table, need_ignored: bool) -> dict[Hashable, int]:
    """Return each fitted column's position in the table, in fitted order. Arrays are matched by position."""
    fitted = schema.table_columns
    if "numpy" in (schema.library, table.library):
        if len(table.names) != len(fitted):
            raise TrebError(
                f"X has {len(table.names)} features, but Imputer is expecting {len(fitted)} features as input"
            )
        return {column.name: position for position, column in enumerate(fitted)}
    available = {name: position for position, name in enumerate(table.names)}
    positions, missing = {}, []
    for column in fitted:
        position = available.get(column.name, available.get(str(column.name)))  # a file's names are text
        if position is not None:
            positions[column.name] = position
        elif need_ignored or column.kind is not Kind.IGNORED:
            missing.append(column.name)
    if missing:
        raise TrebError(f"The table lacks columns that the imputer was fitted on: {list_quoted(missing)}.")
    for column in schema.columns:  # a fitted index level may now be a column
        if column.outside and column.name != ROW and column.name in available:
            positions[column.name] = available[column.name]
    return positions


def _read_cells(
    table: Table,
    positions: dict[Hashable, int],
    settings: Settings,
    fitted: Mapping[Hashable, Column],
    with_index: bool = True,
) -> TypedTable:
    cells = {name: table.cells(position) for name, position in positions.items()}
    if not isinstance(table, ParsedTable):
        na_values = {name: na_markers(settings.na, name) for name in cells}
        text_names = [
            name for name in cells if _needs_parsing(cells[name], fitted.get(name), na_values[name])
        ]
        if text_names:
            cells |= _parse_text_columns(cells, text_names, settings, fitted)
        for name, column in cells.items():
            if not column.parsed:
                cells[name] = column.with_markers_blank(na_values[name])
    index = {name: read_pandas(level) for name, level in index_levels(table).items()} if with_index else {}
    if ROW in table.names:  # a streamed chunk carries the numbers of its rows
        numbered = table.cells(table.names.index(ROW))
        row_numbers = numbered.distinct[numbered.index]
    else:
        row_numbers = np.arange(table.rows)
    names = tuple(name for name in table.names if name != ROW)
    return TypedTable(cells, table.rows, table.library, names, positions, index, row_numbers)


def read_options(settings: Settings, fitted: Mapping[Hashable, Column] | None = None) -> ReadOptions:
    """Collect what the settings, and any fitted columns, say about how text is parsed."""
    kinds: dict[str, str] = {}
    if isinstance(settings.columns, Mapping):
        for name, value in settings.columns.items():
            declaration = _check_declaration(name, value)
            if not isinstance(declaration, str):
                declaration = "number" if isinstance(declaration, Number) else "ordered"
            kinds[str(name)] = declaration
    kinds |= {str(name): "time" for name in as_tuple(settings.time)}
    kinds |= {str(name): "group" for name in as_tuple(settings.group)}
    used = [column for column in (fitted or {}).values() if column.kind not in (Kind.IGNORED, Kind.EMPTY)]
    return ReadOptions(
        decimal=settings.decimal,
        day_first=settings.day_first,
        na=na_entries(settings.na),
        kinds=kinds,
        fitted={str(column.name): _to_known_column(column) for column in used},
    )


def _to_known_column(column: Column) -> KnownColumn:
    if column.kind is Kind.GROUP:
        holds = "keys"
    elif column.kind is Kind.DATE:
        holds = "dates"
    elif column.kind is Kind.NUMBER or column.family in NUMERIC:
        holds = "numbers"
    else:
        holds = "booleans" if column.family is Family.BOOLEAN else "text"
    fractions = holds == "numbers" and column.family is not Family.INTEGER
    return KnownColumn(
        holds, tuple(map(label_text, column.labels)), column.markers, fractions, column.examples
    )


def na_entries(na: Any) -> tuple[str, ...]:
    """Return the `na` setting as texts, each of which is TEXT or COLUMN=TEXT."""
    if not isinstance(na, Mapping):
        return tuple(map(label_text, as_tuple(na)))
    return tuple(f"{name}={label_text(value)}" for name, values in na.items() for value in as_tuple(values))


def na_markers(na: Any, name: Hashable) -> list[Any]:
    """Return the values that the `na` setting makes blank in one column."""
    if isinstance(na, Mapping):
        return [value for key, values in na.items() if plain_name(key) == name for value in as_tuple(values)]
    return [value.removeprefix(f"{name}=") if isinstance(value, str) else value for value in as_tuple(na)]


def _needs_parsing(cells: Cells, fitted: Column | None, na_values: Sequence[object]) -> bool:
    if cells.categories is not None:
        return False
    if not len(cells.distinct):
        return bool(fitted and fitted.as_text)
    if cells.family is not Family.TEXT:
        return cells.family is Family.MIXED and any(isinstance(value, str) for value in cells.distinct)
    if fitted is None or na_values:
        return True
    if fitted.kind in UNPARSED_KINDS:
        return any(not text or text != text.strip() or text.lower() in MARKERS for text in cells.distinct)
    # New rows that hold only fitted labels are not parsed, which keeps a single row quick.
    return fitted.family is not Family.TEXT or any(text not in fitted.codes for text in cells.distinct)


def _parse_text_columns(
    table: Mapping[Hashable, Cells],
    names: Sequence[Hashable],
    settings: Settings,
    fitted: Mapping[Hashable, Column],
) -> dict[Hashable, Cells]:
    """Parse the named columns together, since one may settle what another leaves open, such as day first."""
    texts, arrays = {}, {}
    for name in names:
        index = table[name].index
        texts[name] = [_cell_text(value) for value in table[name].distinct.tolist()]
        arrays[name] = pa.array(texts[name], pa.large_string()).take(pa.array(index, mask=index == BLANK))
    options = read_options(settings, {name: fitted[name] for name in names if name in fitted})
    has_floats = any(cells.family in (Family.FLOAT, Family.MIXED) for cells in table.values())
    readers = text_readers({str(name): sketch_column(arrays[name]) for name in names}, options, has_floats)
    return {
        name: _parsed_cells(readers[str(name)](arrays[name]), table[name], texts[name], name in fitted)
        for name in names
    }


def _cell_text(value: object) -> str:
    """Return a value as the text that a file would hold."""
    if isinstance(value, str):  # Arrow refuses half of a surrogate pair
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, datetime) and value.time() == time.min:
        value = value.date()
    return label_text(value)


def _parsed_cells(parsed: ParsedColumn, stored: Cells, texts: list[str], is_fitted: bool) -> Cells:
    """Return the parsed cells, with a way to write their fills as the `stored` values are written."""
    cells = replace(read_parsed(parsed), stored_text=stored)
    values = stored.distinct.tolist()
    if cells.family is not Family.TEXT:
        is_text = np.array([isinstance(value, str) for value in values], bool)[stored.index[cells.observed]]
        return replace(cells, spell=parsed.spell if 2 * is_text.sum() >= len(is_text) else None)

    # Each trimmed text stands for its commonest stored value. In a tie, that with the fewest spaces wins.
    lengths = np.array([len(text) for text in texts])
    order = np.lexsort((-lengths, stored.counts)).tolist()
    originals = {texts[index].strip(): values[index] for index in order}

    def spell_label(label: str) -> object:
        text = parsed.spell(label)
        return originals.get(text.strip(), text)

    if not is_fitted:  # the model's labels keep their spaces, for new rows that do not show them
        labels = np.array([label_text(originals.get(label, label)) for label in cells.distinct], object)
        cells = replace(cells, distinct=labels)
    return replace(cells, spell=spell_label)

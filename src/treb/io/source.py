"""A file that has been read, whole or a chunk at a time, and can be written again with its blanks filled."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import MappingProxyType
from typing import Any, Generic, TypeVar
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.compute as pc

from treb.errors import TrebError
from treb.io.draws import (
    LABELS,
    Modelled,
    Opening,
    modelled_values,
    stray_entries,
    text_column_name,
    write_stacked,
)
from treb.io.exact import decoded, in_own_zone, keeps_digits, keeps_text
from treb.io.export import export, export_pieces
from treb.io.formats import NO_METADATA, Format, Metadata, format_of, on_disk
from treb.io.grid import Grid
from treb.io.layout import Outline
from treb.parse.column import ColumnReader, ParsedColumn, is_text, mixed, replaced
from treb.parse.options import ReadOptions
from treb.parse.texts import flags, given, without
from treb.table.schema import Kind
from treb.util.notice import Notice

UNMODELLED: Modelled = MappingProxyType({})
_MEASURED = (Kind.NUMBER, Kind.DATE)

# What the formats' libraries raise for a file that is cut short, or is something else.
_DAMAGED = (
    OSError,
    ValueError,
    LookupError,
    SyntaxError,
    EOFError,
    BadZipFile,
    NotImplementedError,
    RecursionError,
    zlib.error,
    pa.ArrowException,
)


class TableFile(ABC):
    """A file is a sequence of chunks. One that was read whole is a single chunk."""

    remarks: Sequence[Notice] = ()  # what was decided about the file as a whole
    metadata = NO_METADATA

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @abstractmethod
    def chunks(self) -> Iterator["Source"]: ...

    def write_chunks(
        self,
        filled: Iterable[tuple["Source", pa.Table]],
        name: Path,
        target: Path,
        modelled: Modelled = UNMODELLED,
        indicators: Collection[str] = (),
    ) -> None:
        """Write each chunk with its fills. `indicators` names further columns of the filled tables to add."""
        file: Any = self
        if isinstance(self, Source):
            if not indicators:
                [(_, table)] = filled
                return self.write(table, name, target, modelled)
            as_text = self.inexact(modelled)
        elif not indicators:
            file.write(filled, name, target, modelled)
            return None
        else:
            as_text = file.inexact(name, modelled)

        def pieces() -> Iterator[pa.Table]:
            for chunk, table in filled:
                piece = chunk.completed_for(table, name, as_text)
                for indicator in indicators:
                    piece = piece.append_column(indicator, table[indicator])
                yield piece

        return export_pieces(pieces(), name, target, self.metadata)


class Source(TableFile):
    """In each method, `filled` is `table`, or some of its columns, as the imputer gives it back.

    `modelled` is what the imputer made of the columns, which tells a measurement from a label in digits.
    """

    columns: list[ParsedColumn]
    file: Any = None  # what the chunks of one file share

    def chunks(self) -> Iterator["Source"]:
        yield self

    @property
    def table(self) -> pa.Table:
        return pa.table({column.name: column.values for column in self.columns})

    @property
    def rows(self) -> int:
        return len(self.columns[0].values)

    @property
    def total_rows(self) -> int:
        """Of the table that these rows stand for."""
        return self.rows

    @property
    def is_sample(self) -> bool:
        return self.rows < self.total_rows

    @property
    def blanks(self) -> dict[str, int]:
        """By column, in all the rows that these stand for."""
        return {column.name: int(column.blank.sum()) for column in self.columns}

    def completed(self, filled: pa.Table) -> pa.Table:
        """The file's own cells with the fills put in, ready for `export` in any format."""
        return pa.table({column.name: column.completed(column.values, filled) for column in self.columns})

    def completed_for(self, filled: pa.Table, name: Path, as_text: Collection[str] = ()) -> pa.Table:
        """For the format of `name`. Columns that were read from text stay so if `as_text` names them."""
        return self.completed(filled)

    def inexact(self, modelled: Modelled, for_analysis: bool = False) -> set[str]:
        """The columns that were read from text, and would lose something in the type of their values."""
        return set()

    def write(self, filled: pa.Table, name: Path, target: Path, modelled: Modelled = UNMODELLED) -> None:
        """Write to `target` in the format of `name`. A source overrides this to keep more of its own."""
        export(self.completed_for(filled, name, self.inexact(modelled)), name, target, self.metadata)

    def remarks_on(self, filled: pa.Table, name: Path, is_new: bool = False) -> list[str]:
        """What the table's owner should know of the file that is written. A new one holds just the table."""
        return []

    def write_draws(
        self, draws: Iterable[pa.Table], name: Path, target: Path, modelled: Modelled = UNMODELLED
    ) -> Opening:
        """Write the table with its blanks, and below it one completed copy for each draw."""
        as_text, metadata = self.inexact(modelled, for_analysis=True), self.metadata_for(name)
        draws, drawn = iter(draws), set[str]()
        first = next(draws)
        example = self._for_analysis(first, name, modelled, as_text)

        def copies() -> Iterator[pa.Table]:
            for number, filled in enumerate(chain([first], draws)):
                drawn.update(column.name for column in self.columns if len(column.fills(filled)[0]))
                copy = self._for_analysis(filled, name, modelled, as_text) if number else example
                if format_of(name) is Format.TEXT:
                    copy = self._spelled(copy, filled, metadata)
                if number == 0:
                    yield self._without_fills(copy, filled)
                yield copy

        strays, remarks = dict[str, pa.Array](), []
        for column, entries in stray_entries(self.columns, example).items():
            text_name = text_column_name(column, {*example.column_names, *strays})
            strays[text_name] = entries
            remarks.append(
                f"The stray entries of {column!r} ({given(entries).sum():,}) are missing there in every "
                f"copy, so that it can be analysed. They are kept in the added column {text_name!r}."
            )
        opening = write_stacked(copies(), strays, example.schema, modelled, drawn, metadata, name, target)
        return opening._replace(remarks=remarks)

    def _without_fills(self, copy: pa.Table, filled: pa.Table) -> pa.Table:
        """Make copy 0 from a draw, since the fills may have widened a column's type."""
        columns = []
        for column, cells in zip(self.columns, copy.columns, strict=True):
            hidden = column.blank.copy()
            hidden[column.fills(filled)[0]] = True  # censored entries are drawn too
            columns.append(without(cells, hidden))
        return pa.Table.from_arrays(columns, schema=copy.schema)

    def _for_analysis(
        self, filled: pa.Table, name: Path, modelled: Modelled, as_text: Collection[str]
    ) -> pa.Table:
        """Other programs know a blank only as a null, and not as ? or as a code that `na` names."""
        own, fields, columns = self._own(filled, as_text), [], []
        for column, field, cells in zip(self.columns, own.schema, own.columns, strict=True):
            model, cells = modelled.get(column.name), decoded(cells.combine_chunks())
            is_modelled = model.kind in (*LABELS, *_MEASURED) if model else pa.types.is_union(cells.type)
            if model and model.kind is Kind.DATE and is_text(cells):
                is_modelled = keeps_digits(column, pc.utf8_trim_whitespace(cells))
            if (is_modelled and column.name not in as_text) or column.missing_codes:
                values = self._as_modelled(column, modelled_values(column, filled), cells, name)
                cells = values.cast(cells.type) if is_text(values) and is_text(cells) else values
            cells = without(cells, column.left(filled))
            fields.append(field.with_name(column.name).with_type(cells.type).with_nullable(True))
            columns.append(cells)
        # What pandas notes of the columns holds only while their types do.
        is_alike = [field.type for field in fields] == own.schema.types
        return pa.Table.from_arrays(
            columns, schema=pa.schema(fields, own.schema.metadata if is_alike else None)
        )

    def _own(self, filled: pa.Table, as_text: Collection[str]) -> pa.Table:
        return self.completed(filled)

    def _as_modelled(self, column: ParsedColumn, values: pa.Array, cells: pa.Array, name: Path) -> pa.Array:
        return values

    def metadata_for(self, name: Path) -> Metadata:
        return self.metadata

    def _spelled(self, copy: pa.Table, filled: pa.Table, metadata: Metadata) -> pa.Table:
        return copy


class GridSource(Source):
    """A source whose cells were read as text."""

    def __init__(
        self, outline: Outline, grid: Grid, readers: Mapping[str, ColumnReader], options: ReadOptions
    ) -> None:
        self._grid, self._options = grid, options
        self.layout, self.remarks = outline.layout(grid), outline.remarks
        columns = (read(self.layout.cells[name]) for name, read in readers.items())
        self.columns = [replace(column, kind=outline.kinds.get(column.name)) for column in columns]

    def inexact(self, modelled: Modelled, for_analysis: bool = False) -> set[str]:
        """Analysis takes numbers and labels as they were modelled, and 1.50 or $2 as a number anywhere."""
        told, found = self._options.by_column([column.name for column in self.columns]), set()
        for column in self.columns:
            name, cells = column.name, self.layout.cells[column.name]
            kind = modelled[name].kind if name in modelled else None
            is_ignored = told[name].is_unused or column.kind == "ignore"
            if for_analysis and kind in (*LABELS, Kind.NUMBER):
                continue
            if is_text(column.values):
                is_exact = not is_ignored  # or its markers, which nothing fills, would be lost
            elif is_ignored or told[name].is_category or kind not in (None, *_MEASURED):
                is_exact = keeps_text(column, cells, for_analysis) and keeps_digits(column, cells)
            else:
                is_exact = keeps_digits(column, cells)
            if not is_exact:
                found.add(name)
        return found

    def completed(self, filled: pa.Table) -> pa.Table:
        return self._own(filled, ())

    def completed_for(self, filled: pa.Table, name: Path, as_text: Collection[str] = ()) -> pa.Table:
        return self._own(filled, as_text)

    def _own(self, filled: pa.Table, as_text: Collection[str]) -> pa.Table:
        return pa.table(
            {
                column.name: (self._as_text if column.name in as_text else self._typed)(column, filled)
                for column in self.columns
            }
        )

    def _exact_cells(self, column: ParsedColumn) -> pa.Array:
        cells = self._grid.column(self.layout.positions[column.name], self.layout.rows, exact=True)
        return without(cells, flags(pc.equal(self.layout.cells[column.name], "")))

    def _as_text(self, column: ParsedColumn, filled: pa.Table) -> pa.Array:
        """The cells as they were typed, with the fills spelled to match."""
        cells, (rows, fills) = self._exact_cells(column), column.fills(filled)
        return replaced(cells, rows, pa.array(map(column.spell, fills.to_pylist()), cells.type))

    def _typed(self, column: ParsedColumn, filled: pa.Table) -> pa.Array:
        if is_text(column.values):
            return column.completed(without(self._exact_cells(column), column.blank), filled)
        rows, fills = column.fills(filled)
        values = in_own_zone(column, replaced(column.values.cast(fills.type), rows, fills))
        texts = without(self.layout.cells[column.name], column.blank | given(values))
        return mixed(values, texts) if column.unparsed else values

    def _as_modelled(self, column: ParsedColumn, values: pa.Array, cells: pa.Array, name: Path) -> pa.Array:
        return in_own_zone(column, values)


Chunk = TypeVar("Chunk", bound=Source)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong is said in one line, which names the file."""
    try:
        yield
    except TrebError as error:
        raise TrebError(f"{path}: {error}") from None
    except MemoryError:  # Arrow's is also an ArrowException, but says nothing about the file
        raise
    except _DAMAGED as error:
        detail = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        raise TrebError(f"{path} cannot be read as {format_of(path).value}: {detail}.") from error


class Stream(TableFile, Generic[Chunk]):
    """How each column is read was decided for the whole file, so the chunks agree. Some may have no rows."""

    rows: int = 0

    def __init__(self, path: Path) -> None:
        self.path = path
        self._first_version = self._version()

    def chunks(self) -> Iterator[Chunk]:
        with reading(self.path):
            for chunk in self._chunks():
                self._check_unchanged()
                yield chunk
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        if self._version() != self._first_version:
            raise TrebError("The file changed while it was being read.")

    def _version(self) -> tuple[int, ...]:
        status = on_disk(self.path).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    @abstractmethod
    def _chunks(self) -> Iterable[Chunk]: ...

    def inexact(self, name: Path, modelled: Modelled) -> set[str]:
        return set()

    def write(
        self,
        filled: Iterable[tuple[Chunk, pa.Table]],
        name: Path,
        target: Path,
        modelled: Modelled = UNMODELLED,
    ) -> None:
        """As a source does, from every chunk in turn with its fills."""
        as_text = self.inexact(name, modelled)
        pieces = (chunk.completed_for(table, name, as_text) for chunk, table in filled)
        export_pieces(pieces, name, target, self.metadata)

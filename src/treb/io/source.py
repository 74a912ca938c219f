"""A file's table as all formats present it, and how it is written out with its fills.

A `TableFile` is a sequence of chunks, and each chunk is a `Source`: some rows in memory. A file that is read
whole is a `Source` that is its own only chunk. A larger file is a `Stream`, which reads its chunks on demand.

Throughout, `filled` is a chunk's `table`, or some of its columns, with the fills put in. `name` is the path
whose extension picks the output's format, and `target` is the temporary file that is really written.
`modelled` is what the model made of the columns, which tells a measurement from a label in digits.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import MappingProxyType
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.compute as pc

from treb.errors import TrebError
from treb.io.compression import path_on_disk
from treb.io.draws import LABELS, Modelled, OpeningCommands, Stack
from treb.io.export import decode, export_pieces, in_written_zone, keeps_digits, keeps_text
from treb.io.formats import NO_METADATA, Format, Metadata, format_of
from treb.io.grid import Grid
from treb.io.layout import Layout
from treb.parse.column import (
    ColumnReader,
    ParsedColumn,
    is_nonempty,
    is_observed_value,
    is_text,
    mix_with_texts,
    replace_rows,
    with_nulls,
)
from treb.parse.options import ReadOptions
from treb.table.schema import Kind
from treb.util.notice import Notice

UNMODELLED: Modelled = MappingProxyType({})

# What the formats' libraries raise for a file that is cut short, or is something else.
_DAMAGED_FILE_ERRORS = (
    *(OSError, ValueError, LookupError, SyntaxError, EOFError, NotImplementedError, RecursionError),
    *(BadZipFile, zlib.error, pa.ArrowException),
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while reading into an error of one line that names the file."""
    try:
        yield
    except TrebError as error:
        raise TrebError(f"{path}: {error}") from None
    except MemoryError:  # Arrow's is also an ArrowException, but says nothing about the file
        raise
    except _DAMAGED_FILE_ERRORS as error:
        detail = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        raise TrebError(f"{path} cannot be read as {format_of(path).value}: {detail}.") from error


class TableFile(ABC):
    """A file, as a sequence of one or more chunks that agree on how each column is read."""

    notices: Sequence[Notice] = ()  # what was decided about the file as a whole
    metadata = NO_METADATA

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @abstractmethod
    def chunks(self) -> Iterator["Source"]: ...

    def text_columns(self, modelled: Modelled, output: Format, for_analysis: bool = False) -> set[str]:
        """Return the columns that were read from text, and would lose something as typed values."""
        return set()

    def write_chunks(
        self,
        filled: Iterable[tuple["Source", pa.Table]],
        name: Path,
        target: Path,
        modelled: Modelled = UNMODELLED,
        indicators: Collection[str] = (),
    ) -> None:
        """Write each chunk with its fills. `indicators` names further columns of the filled tables to add."""
        filled = iter(filled)
        first_chunk, first_table = next(filled)
        filled = chain([(first_chunk, first_table)], filled)
        if first_chunk.writes_back(name) and not indicators:
            first_chunk.write_back(filled, name, target)
            return
        output = format_of(name)
        as_text = self.text_columns(modelled, output)

        def piece(chunk: Source, table: pa.Table) -> pa.Table:
            completed = chunk.completed(table, as_text, output)
            for indicator in indicators:
                completed = completed.append_column(indicator, table[indicator])
            return completed

        export_pieces((piece(*pair) for pair in filled), name, target, self.metadata)


class Stream(TableFile):
    """A file that stays on disk, and is read again each time that its chunks are needed."""

    rows: int = 0

    def __init__(self, path: Path) -> None:
        self.path = path
        self._first_version = self._version()

    @abstractmethod
    def _read_chunks(self) -> Iterable["Source"]: ...

    def chunks(self) -> Iterator["Source"]:
        with reading(self.path):
            for chunk in chain(self._read_chunks(), [None]):
                if self._version() != self._first_version:
                    raise TrebError("The file changed while it was being read.")
                if chunk:
                    chunk.file = self
                    yield chunk

    def _version(self) -> tuple[int, ...]:
        status = path_on_disk(self.path).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns


class Source(TableFile):
    """Rows of a file in memory. A format that keeps more of a file than its table overrides `write_back`."""

    columns: list[ParsedColumn]
    file: Stream | None = None  # the file that these rows are a chunk of, unless they are all of it

    def chunks(self) -> Iterator["Source"]:
        yield self

    @property
    def table(self) -> pa.Table:
        return pa.table({column.name: column.values for column in self.columns})

    @property
    def rows(self) -> int:
        return len(self.columns[0].values)

    @property
    def blanks(self) -> dict[str, int]:
        """The count of each column's blanks, in the whole table if these rows are its sample."""
        return {column.name: int(column.blank.sum()) for column in self.columns}

    def writes_back(self, name: Path) -> bool:
        """Return whether an output of this name is a copy of the file itself, rather than a new table."""
        return False

    def write_back(self, filled: Iterable[tuple["Source", pa.Table]], name: Path, target: Path) -> None:
        """Copy the file with its blanks filled. `filled` has all its chunks, starting with this one."""
        raise NotImplementedError

    def describe_output(self, filled: pa.Table, name: Path, is_new: bool = False) -> list[str]:
        """Return what the user should know of the output. One that `is_new` was not written back."""
        return []

    def completed(
        self, filled: pa.Table, as_text: Collection[str] = (), output: Format | None = None
    ) -> pa.Table:
        """Return the file's own cells with the fills put in, in the form that loses least in `output`."""
        return pa.table({column.name: column.with_fills(column.values, filled) for column in self.columns})

    def metadata_for(self, name: Path) -> Metadata:
        """Return the metadata that makes a new file of this name as much like the input as it can be."""
        return self.metadata

    def write_draws(
        self, draws: Iterable[pa.Table], name: Path, target: Path, modelled: Modelled = UNMODELLED
    ) -> OpeningCommands:
        """Write the table with its blanks, and below it one completed copy for each draw."""
        as_text = self.text_columns(modelled, format_of(name), for_analysis=True)
        copies = ((filled, self._copy_for_analysis(filled, name, modelled, as_text)) for filled in draws)
        stack = Stack(self.columns, copies, modelled, name, self.metadata_for(name), self._respell_copy)
        return stack.write(target)

    def _copy_for_analysis(
        self, filled: pa.Table, name: Path, modelled: Modelled, as_text: Collection[str]
    ) -> pa.Table:
        """Return one draw with its values as they were modelled, and with nulls for `?` and other markers."""
        completed = self.completed(filled, as_text)
        fields, columns = [], []
        for column, field, chunks in zip(self.columns, completed.schema, completed.columns, strict=True):
            cells = decode(chunks.combine_chunks())
            rows, fills = column.fills(filled)
            if column.missing_codes or (column.name not in as_text and _is_analysed(column, cells, modelled)):
                values = replace_rows(decode(column.values).cast(decode(fills).type), rows, decode(fills))
                values = self._values_for_analysis(column, values, cells, name)
                cells = values.cast(cells.type) if is_text(values) and is_text(cells) else values
            is_unfilled = column.blank.copy()
            is_unfilled[rows] = False
            fields.append(field.with_name(column.name).with_type(cells.type).with_nullable(True))
            columns.append(with_nulls(cells, is_unfilled))
        # What pandas notes of the columns holds only while their types do.
        has_same_types = [field.type for field in fields] == completed.schema.types
        return pa.table(columns, pa.schema(fields, completed.schema.metadata if has_same_types else None))

    def _values_for_analysis(
        self, column: ParsedColumn, values: pa.Array, cells: pa.Array, name: Path
    ) -> pa.Array:
        """Put back into a draw's modelled `values` what only the file's own `cells` hold."""
        return values

    def _respell_copy(self, copy: pa.Table, filled: pa.Table, name: Path) -> pa.Table:
        """Give a draw the input's own spelling, where the output can hold it."""
        return copy


def _is_analysed(column: ParsedColumn, cells: pa.Array, modelled: Modelled) -> bool:
    """Return whether draws hold the column's modelled values, rather than the file's own cells."""
    if column.name not in modelled:
        return bool(pa.types.is_union(cells.type))
    kind = modelled[column.name].kind
    if kind is Kind.DATE and is_text(cells):
        return keeps_digits(column, pc.utf8_trim_whitespace(cells))
    return kind in (*LABELS, Kind.NUMBER, Kind.DATE)


class GridSource(Source):
    """The base of the formats whose cells are read as text: delimited text and workbooks."""

    def __init__(
        self, layout: Layout, grid: Grid, readers: Mapping[str, ColumnReader], options: ReadOptions
    ) -> None:
        self._grid, self._options, self._positions = grid, options, layout.positions
        self._grid_rows = layout.rows_in(grid)
        self.numbers = grid.numbers[self._grid_rows]  # the rows' lines, or their rows in the sheet
        self.texts = {
            name: grid.column(position, self._grid_rows) for name, position in layout.positions.items()
        }
        self.notices = layout.notices
        self.columns = [
            replace(read(self.texts[name]), kind=layout.kinds.get(name)) for name, read in readers.items()
        ]

    def text_columns(self, modelled: Modelled, output: Format, for_analysis: bool = False) -> set[str]:
        options = self._options.by_column(list(self.texts))

        def is_exact(column: ParsedColumn, cells: pa.Array) -> bool:
            kind = modelled[column.name].kind if column.name in modelled else None
            is_ignored = options[column.name].is_unused or column.kind == "ignore"
            if for_analysis and kind in (*LABELS, Kind.NUMBER):
                return True  # an analysis takes these as they were modelled
            if is_text(column.values):
                return not is_ignored  # or its markers, which nothing fills, would be lost
            if column.unparsed and not (for_analysis or output.value.is_text or output is Format.WORKBOOK):
                return False  # a column has one type there
            is_label = (
                is_ignored or options[column.name].is_category or kind not in (None, Kind.NUMBER, Kind.DATE)
            )
            return keeps_digits(column, cells) and (not is_label or keeps_text(column, cells, for_analysis))

        return {column.name for column in self.columns if not is_exact(column, self.texts[column.name])}

    def completed(
        self, filled: pa.Table, as_text: Collection[str] = (), output: Format | None = None
    ) -> pa.Table:
        columns = {}
        for column in self.columns:
            complete = self._complete_as_text if column.name in as_text else self._complete_as_values
            columns[column.name] = complete(column, filled)
        return pa.table(columns)

    def _untrimmed_cells(self, column: ParsedColumn) -> pa.Array:
        cells = self._grid.column(self._positions[column.name], self._grid_rows, exact=True)
        return with_nulls(cells, ~is_nonempty(self.texts[column.name]))

    def _complete_as_text(self, column: ParsedColumn, filled: pa.Table) -> pa.Array:
        """Return the cells as they were typed, with the fills spelled to match."""
        cells = self._untrimmed_cells(column)
        rows, fills = column.fills(filled)
        return replace_rows(cells, rows, pa.array(map(column.spell, fills.to_pylist()), cells.type))

    def _complete_as_values(self, column: ParsedColumn, filled: pa.Table) -> pa.Array:
        """Return the typed values and fills, with any unparsed values as text among them."""
        if is_text(column.values):
            return column.with_fills(with_nulls(self._untrimmed_cells(column), column.blank), filled)
        rows, fills = column.fills(filled)
        values = in_written_zone(column, replace_rows(column.values.cast(fills.type), rows, fills))
        if column.unparsed_texts is None:
            return values
        return mix_with_texts(values, with_nulls(column.unparsed_texts, is_observed_value(values)))

    def _values_for_analysis(
        self, column: ParsedColumn, values: pa.Array, cells: pa.Array, name: Path
    ) -> pa.Array:
        return in_written_zone(column, values)

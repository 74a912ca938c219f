"""What a format must provide, and what all formats share.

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
from typing import ClassVar
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.compute as pc

from treb.errors import TrebError
from treb.io.draws import LABELS, MICE, Modelled, OpeningCommands, RScript, Stack, Stacking
from treb.io.export import decode, export_pieces, in_written_zone, keeps_digits, keeps_text
from treb.io.formats import NO_METADATA, Metadata, format_of, path_on_disk
from treb.io.grid import Grid
from treb.io.layout import FileLayout
from treb.io.limits import MEMORY_PER_CELL, Size
from treb.parse.column import (
    ColumnReader,
    ParsedColumn,
    is_observed_value,
    is_text,
    mix_with_texts,
    replace_rows,
    to_mask,
    with_nulls,
)
from treb.parse.options import ReadOptions
from treb.table.schema import Kind
from treb.util.notice import Notice
from treb.util.progress import Progress

UNMODELLED: Modelled = MappingProxyType({})
_MEASUREMENTS = (Kind.NUMBER, Kind.DATE)

# What the formats' libraries raise for a file that is cut short, or is something else.
_DAMAGED_FILE_ERRORS = (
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
        pairs = chain([(first_chunk, first_table)], filled)
        if first_chunk.writes_back(name) and not indicators:
            first_chunk.write_back(pairs, name, target)
            return
        as_text = self._columns_kept_as_text(name, modelled)

        def pieces() -> Iterator[pa.Table]:
            for chunk, table in pairs:
                piece = chunk.completed_for(table, name, as_text)
                for indicator in indicators:
                    piece = piece.append_column(indicator, table[indicator])
                yield piece

        export_pieces(pieces(), name, target, self.metadata)

    def _columns_kept_as_text(self, name: Path, modelled: Modelled) -> set[str]:
        return set()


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
            for chunk in self._read_chunks():
                self._check_unchanged()
                chunk.file = self
                yield chunk
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        if self._version() != self._first_version:
            raise TrebError("The file changed while it was being read.")

    def _version(self) -> tuple[int, ...]:
        status = path_on_disk(self.path).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns


class Source(TableFile):
    """Rows of a file in memory. Each format is a subclass.

    A format must provide `read` and `write_new`, and for draws either `r_reader` or `write_stack`. It may
    provide `writes_back` and `write_back`, to keep more of a file than its table. If it is registered as
    streamed, it also provides `stream` and `exceeds`.
    """

    columns: list[ParsedColumn]
    file: Stream | None = None  # the file that these rows are a chunk of, unless they are all of it

    stacking: ClassVar[Stacking] = MICE  # the columns that number the copies in a file of draws
    r_reader: ClassVar[str]  # the R call that reads the format, with {} for the file
    memory_per_written_cell: ClassVar[int] = MEMORY_PER_CELL  # in bytes, unless the format is streamed

    # Reading

    @classmethod
    def read(cls, path: Path, options: ReadOptions) -> "Source":
        """Read a whole file."""
        raise NotImplementedError

    @classmethod
    def stream(
        cls, paths: Sequence[Path], options: ReadOptions, progress: Progress, are_parts: bool
    ) -> Sequence[Stream]:
        """Survey the files of one table, and return a stream for each."""
        raise NotImplementedError

    @classmethod
    def exceeds(cls, path: Path, size: Size) -> bool:
        """Return whether the file's table is larger than `size`, without holding it in memory."""
        raise NotImplementedError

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
        """The rows of the table that these stand for, which are more if these are a sample."""
        return self.rows

    @property
    def is_sample(self) -> bool:
        return self.rows < self.total_rows

    @property
    def blanks(self) -> dict[str, int]:
        """The count of each column's blanks, in all the rows that these stand for."""
        return {column.name: int(column.blank.sum()) for column in self.columns}

    # Writing the file back

    def writes_back(self, name: Path) -> bool:
        """Return whether an output of this name is a copy of the file itself, rather than a new table."""
        return False

    def write_back(self, filled: Iterable[tuple["Source", pa.Table]], name: Path, target: Path) -> None:
        """Copy the file with its blanks filled. `filled` has all its chunks, starting with this one."""
        raise NotImplementedError

    def describe_output(self, filled: pa.Table, name: Path, is_new: bool = False) -> list[str]:
        """Return what the user should know of the output. One that `is_new` was not written back."""
        return []

    # Writing a new table

    @classmethod
    def write_new(cls, pieces: Iterable[pa.Table], name: Path, target: Path, metadata: Metadata) -> None:
        """Write any Arrow tables, one below the other, as a new file in this format."""
        raise NotImplementedError

    def completed(self, filled: pa.Table, as_text: Collection[str] = ()) -> pa.Table:
        """Return the file's own cells with the fills put in. The columns in `as_text` stay text."""
        return pa.table({column.name: column.with_fills(column.values, filled) for column in self.columns})

    def completed_for(self, filled: pa.Table, name: Path, as_text: Collection[str] = ()) -> pa.Table:
        """Return the completed table in the form that loses least in the format of `name`."""
        return self.completed(filled, as_text)

    def metadata_for(self, name: Path) -> Metadata:
        """Return the metadata that makes a new file of this name as much like the input as it can be."""
        return self.metadata

    def inexact_columns(self, modelled: Modelled, for_analysis: bool = False) -> set[str]:
        """Return the columns that were read from text, and would lose something as typed values."""
        return set()

    def _columns_kept_as_text(self, name: Path, modelled: Modelled) -> set[str]:
        return self.inexact_columns(modelled)

    # Writing draws

    @classmethod
    def write_stack(cls, stack: Stack, name: Path, target: Path) -> OpeningCommands:
        """Write stacked draws in this format, and return the commands that open them."""
        export_pieces(stack.numbered_copies(), name, target, stack.metadata)
        return OpeningCommands("R", cls._r_commands(RScript(stack, name)))

    @classmethod
    def _r_commands(cls, script: RScript) -> list[str]:
        script.read_with(cls.r_reader)
        return script.finish()

    def write_draws(
        self, draws: Iterable[pa.Table], name: Path, target: Path, modelled: Modelled = UNMODELLED
    ) -> OpeningCommands:
        """Write the table with its blanks, and below it one completed copy for each draw."""
        as_text = self.inexact_columns(modelled, for_analysis=True)
        draws = iter(draws)
        first_draw = next(draws)
        first_copy = self._copy_for_analysis(first_draw, name, modelled, as_text)
        drawn_columns = set[str]()

        def copies() -> Iterator[pa.Table]:
            for number, filled in enumerate(chain([first_draw], draws)):
                drawn_columns.update(column.name for column in self.columns if len(column.fills(filled)[0]))
                copy = self._copy_for_analysis(filled, name, modelled, as_text) if number else first_copy
                copy = self._respell_copy(copy, filled, name)
                if number == 0:
                    yield self._remove_fills(copy, filled)
                yield copy

        writer: type[Source] = format_of(name).import_class()
        metadata = writer.stacking.add_labels(self.metadata_for(name))
        stack = Stack(copies(), first_copy.schema, modelled, drawn_columns, writer.stacking, metadata)
        remarks = stack.keep_unparsed_values(self.columns, first_copy)
        return writer.write_stack(stack, name, target)._replace(remarks=remarks)

    def _remove_fills(self, copy: pa.Table, filled: pa.Table) -> pa.Table:
        """Make copy 0 from a draw, since the fills may have widened a column's type."""
        columns = []
        for column, cells in zip(self.columns, copy.columns, strict=True):
            hidden = column.blank.copy()
            hidden[column.fills(filled)[0]] = True  # censored values are drawn too
            columns.append(with_nulls(cells, hidden))
        return pa.Table.from_arrays(columns, schema=copy.schema)

    def _copy_for_analysis(
        self, filled: pa.Table, name: Path, modelled: Modelled, as_text: Collection[str]
    ) -> pa.Table:
        """Return one draw with its values as they were modelled, and with nulls for `?` and other markers."""
        completed = self.completed(filled, as_text)
        fields, columns = [], []
        for column, field, chunks in zip(self.columns, completed.schema, completed.columns, strict=True):
            cells = decode(chunks.combine_chunks())
            if column.missing_codes or (column.name not in as_text and _is_analysed(column, cells, modelled)):
                rows, fills = column.fills(filled)
                values = replace_rows(decode(column.values).cast(decode(fills).type), rows, decode(fills))
                values = self._values_for_analysis(column, values, cells, name)
                cells = values.cast(cells.type) if is_text(values) and is_text(cells) else values
            cells = with_nulls(cells, column.unfilled_blanks(filled))
            fields.append(field.with_name(column.name).with_type(cells.type).with_nullable(True))
            columns.append(cells)
        # What pandas notes of the columns holds only while their types do.
        has_same_types = [field.type for field in fields] == completed.schema.types
        schema = pa.schema(fields, completed.schema.metadata if has_same_types else None)
        return pa.Table.from_arrays(columns, schema=schema)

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
    return kind in (*LABELS, *_MEASUREMENTS)


class GridSource(Source):
    """The base of the formats whose cells are read as text: delimited text and workbooks."""

    def __init__(
        self, outline: FileLayout, grid: Grid, readers: Mapping[str, ColumnReader], options: ReadOptions
    ) -> None:
        self._grid = grid
        self._options = options
        self.layout = outline.locate(grid)
        self.notices = outline.notices
        columns = (read(self.layout.cells[name]) for name, read in readers.items())
        self.columns = [replace(column, kind=outline.kinds.get(column.name)) for column in columns]

    def inexact_columns(self, modelled: Modelled, for_analysis: bool = False) -> set[str]:
        options = self._options.by_column([column.name for column in self.columns])
        inexact = set()
        for column in self.columns:
            name, cells = column.name, self.layout.cells[column.name]
            kind = modelled[name].kind if name in modelled else None
            is_ignored = options[name].is_unused or column.kind == "ignore"
            if for_analysis and kind in (*LABELS, Kind.NUMBER):
                continue  # an analysis takes these as they were modelled
            if is_text(column.values):
                is_exact = not is_ignored  # or its markers, which nothing fills, would be lost
            elif is_ignored or options[name].is_category or kind not in (None, *_MEASUREMENTS):
                is_exact = keeps_text(column, cells, for_analysis) and keeps_digits(column, cells)
            else:
                is_exact = keeps_digits(column, cells)
            if not is_exact:
                inexact.add(name)
        return inexact

    def completed(self, filled: pa.Table, as_text: Collection[str] = ()) -> pa.Table:
        columns = {}
        for column in self.columns:
            complete = self._complete_as_text if column.name in as_text else self._complete_as_values
            columns[column.name] = complete(column, filled)
        return pa.table(columns)

    def _untrimmed_cells(self, column: ParsedColumn) -> pa.Array:
        cells = self._grid.column(self.layout.positions[column.name], self.layout.rows, exact=True)
        return with_nulls(cells, to_mask(pc.equal(self.layout.cells[column.name], "")))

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
        if not column.unparsed:
            return values
        return mix_with_texts(
            values, with_nulls(self.layout.cells[column.name], column.blank | is_observed_value(values))
        )

    def _values_for_analysis(
        self, column: ParsedColumn, values: pa.Array, cells: pa.Array, name: Path
    ) -> pa.Array:
        return in_written_zone(column, values)

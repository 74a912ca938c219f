"""A file that has been read, whole or a chunk at a time, and can be written again with its blanks filled."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar
from zipfile import BadZipFile

import pyarrow as pa

from treb.arrays import BoolArray
from treb.errors import TrebError
from treb.files.export import export, export_pieces
from treb.files.formats import NO_CODEBOOK, Codebook, format_of
from treb.files.grid import Grid
from treb.files.layout import Outline
from treb.files.stacking import stacking_for
from treb.parse.column import ColumnReader, ParsedColumn, is_text, mixed, replaced
from treb.parse.texts import given, without

# What the formats' libraries raise for a file that is cut short, or is something else.
_DAMAGED = (
    OSError,
    ValueError,
    LookupError,
    SyntaxError,
    EOFError,
    BadZipFile,
    zlib.error,
    pa.ArrowException,
)


class Source(ABC):
    """In each method, `filled` is `table`, or some of its columns, as the imputer gives it back."""

    columns: list[ParsedColumn]
    remarks: Sequence[str] = ()  # what was decided about the file as a whole
    codebook = NO_CODEBOOK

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

    @abstractmethod
    def completed(self, filled: pa.Table) -> pa.Table:
        """The file's own cells with the fills put in, ready for `export` in any format."""

    def write(self, filled: pa.Table, name: Path, target: Path) -> None:
        """Write to `target` in the format of `name`. A source overrides this to keep more of its own."""
        self._export(self.completed_for(filled, name), name, target, self.codebook)

    def write_draws(self, draws: Sequence[pa.Table], name: Path, target: Path) -> None:
        """Write the table with its blanks, and below it one completed copy for each draw."""
        copies = [self.completed_for(filled, name) for filled in draws]
        left = [[column.left(filled) for column in self.columns] for filled in draws]
        original = _blanked(copies[0], [column.blank for column in self.columns])
        stacking = stacking_for(name)
        stacked = stacking.stack([original, *map(_blanked, copies, left)])
        self._export(stacked, name, target, stacking.described(self.codebook))

    def completed_for(self, filled: pa.Table, name: Path) -> pa.Table:
        return self.completed(filled)

    def _export(self, table: pa.Table, name: Path, target: Path, codebook: Codebook) -> None:
        export(table, name, target, codebook)


def _blanked(table: pa.Table, hidden: Sequence[BoolArray]) -> pa.Table:
    """Other programs know a blank only as a null, and not as ? or as a code that --na names."""
    schema = pa.schema([field.with_nullable(True) for field in table.schema], table.schema.metadata)
    pairs = zip(table.columns, hidden, strict=True)
    return pa.Table.from_arrays([without(cells, flags) for cells, flags in pairs], schema=schema)


class GridSource(Source):
    """A source whose cells were read as text."""

    def __init__(self, outline: Outline, grid: Grid, readers: Mapping[str, ColumnReader]) -> None:
        self.layout, self.remarks = outline.layout(grid), outline.remarks
        columns = (read(self.layout.cells[name]) for name, read in readers.items())
        self.columns = [replace(c, kind="ignore") if c.name == outline.row_names else c for c in columns]

    def completed(self, filled: pa.Table) -> pa.Table:
        return pa.table({column.name: self._completed(column, filled) for column in self.columns})

    def _completed(self, column: ParsedColumn, filled: pa.Table) -> pa.Array:
        texts = without(self.layout.cells[column.name], column.blank)
        if is_text(column.values):
            return column.completed(texts, filled)
        rows, fills = column.fills(filled)
        values = replaced(column.values.cast(fills.type), rows, fills)
        return mixed(values, without(texts, given(values))) if column.strays else values


Chunk = TypeVar("Chunk", bound=Source)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong is said in one line, which names the file."""
    try:
        yield
    except TrebError as error:
        raise TrebError(f"{path}: {error}") from None
    except _DAMAGED as error:
        detail = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        raise TrebError(f"{path} cannot be read as {format_of(path).value}: {detail}.") from error


class Stream(ABC, Generic[Chunk]):
    """How each column is read was decided for the whole file, so the chunks agree. Some may have no rows."""

    rows: int
    remarks: Sequence[str] = ()

    def __init__(self, path: Path) -> None:
        self.path = path
        self._first_version = self._version()

    def chunks(self) -> Iterator[Chunk]:
        with reading(self.path):
            for chunk in self._chunks():
                if self._version() != self._first_version:
                    raise TrebError("The file changed while it was being read.")
                yield chunk

    def _version(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    @abstractmethod
    def _chunks(self) -> Iterable[Chunk]: ...

    def write(self, filled: Iterable[tuple[Chunk, pa.Table]], name: Path, target: Path) -> None:
        """As a source does, from every chunk in turn with its fills."""
        export_pieces((chunk.completed_for(table, name) for chunk, table in filled), name, target)

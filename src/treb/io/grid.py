"""Rows of text cells, as a text file or a sheet holds them, before anything is known of them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.io.limits import check_columns
from treb.parse.column import is_nonempty
from treb.table.typed import MAX_COLUMNS
from treb.util.arrays import IntArray

BATCH_ROWS = 2_000  # rows held as Python objects at a time
_ROWS = pa.large_list(pa.large_string())


class Grid:
    """Rows that may differ in length. The cells are trimmed, unless `exact` ones are asked for."""

    # Each has an entry for each row.
    numbers: IntArray  # as the user sees them: lines of text, or rows of a sheet
    widths: IntArray  # how many cells it has
    reaches: IntArray  # its width without the empty cells at its end
    counts: IntArray  # how many of its cells are not empty

    def __init__(self, lists: pa.Array, numbers: IntArray) -> None:
        self._lists = lists
        self._starts = np.asarray(lists.offsets, np.int64)
        trimmed = pc.utf8_trim_whitespace(lists.values)
        self._cells = lists.values if trimmed.equals(lists.values) else trimmed  # one copy, where it will do
        nonempty = np.flatnonzero(is_nonempty(self._cells))
        nonempty_before = np.searchsorted(nonempty, self._starts)
        last_ends = np.append(nonempty + 1, 0)[nonempty_before[1:] - 1]
        self.numbers = numbers
        self.widths = np.diff(self._starts)
        self.counts = np.diff(nonempty_before)
        self.reaches = np.where(self.counts > 0, last_ends - self._starts[:-1], 0)

    def __len__(self) -> int:
        return len(self.numbers)

    @staticmethod
    def concat(grids: Sequence["Grid"]) -> "Grid":
        if len(grids) == 1:
            return grids[0]
        lists = pa.concat_arrays([grid.lists() for grid in grids])
        return Grid(lists, np.concatenate([grid.numbers for grid in grids]))

    def lists(self) -> pa.Array:
        return self._lists

    def slice(self, start: int, stop: int) -> "Grid":
        lists = pa.concat_arrays([self.lists()[start:stop]])  # a slice alone would keep every cell
        return Grid(lists, self.numbers[start:stop])

    def keep_columns(self, columns: range | None) -> "Grid":
        """Return the grid with the other columns' cells emptied."""
        if columns is None:
            return self
        lists = self.lists()
        positions = np.arange(len(lists.values)) - np.asarray(lists.offsets[:-1]).repeat(self.widths)
        cells = pc.if_else((columns.start <= positions) & (positions < columns.stop), lists.values, "")
        return Grid(pa.LargeListArray.from_arrays(lists.offsets, cells), self.numbers)

    def count_cells(self, positions: Iterable[int], rows: IntArray) -> IntArray:
        """Count, for each of the rows, the cells of those columns that are not empty."""
        counts = np.zeros(len(rows), np.int64)
        for position in positions:
            counts += is_nonempty(self.column(position, rows))
        return counts

    @property
    def size(self) -> int:
        """The number of bytes that it would take as delimited text."""
        return len(self._cells) + int(pc.sum(pc.binary_length(self._lists.values)).as_py() or 0)

    def row(self, index: int) -> list[str]:
        return list(self._cells.slice(self._starts[index], self.reaches[index]).to_pylist())

    def column(self, position: int, rows: IntArray, exact: bool = False) -> pa.Array:
        indices = pa.array(self._starts[rows] + position, mask=position >= self.widths[rows])
        return (self._lists.values if exact else self._cells).take(indices).fill_null("")


class ColumnGrid(Grid):
    """A grid whose rows are equally long, kept by column as Arrow reads them."""

    def __init__(self, columns: Sequence[pa.Array], numbers: IntArray) -> None:
        self._exact = columns
        self._columns = list(map(pc.utf8_trim_whitespace, columns))
        nonempty = np.array([is_nonempty(column) for column in self._columns])  # (columns, rows)
        self.numbers = numbers
        self.widths = np.full(len(numbers), len(columns))
        self.counts = nonempty.sum(axis=0)
        self.reaches = np.where(self.counts > 0, len(columns) - nonempty[::-1].argmax(axis=0), 0)

    def lists(self) -> pa.Array:
        cells, width = pa.concat_arrays(self._exact), len(self._exact)
        by_row = cells.take(np.arange(len(cells)).reshape(width, -1).T.ravel())
        return pa.LargeListArray.from_arrays(np.arange(0, len(cells) + 1, width), by_row)

    @property
    def size(self) -> int:
        return sum(len(cells) + int(pc.sum(pc.binary_length(cells)).as_py()) for cells in self._exact)

    def row(self, index: int) -> list[str]:
        return [column[index].as_py() for column in self._columns[: self.reaches[index]]]

    def column(self, position: int, rows: IntArray, exact: bool = False) -> pa.Array:
        if position >= len(self._columns):
            return pa.repeat(pa.scalar("", pa.large_string()), len(rows))
        cells = (self._exact if exact else self._columns)[position]
        is_run = len(rows) and (np.diff(rows) == 1).all()
        return cells.slice(rows[0], len(rows)) if is_run else cells.take(rows)


def cell_lists(rows: Iterable[list[str]]) -> pa.Array:
    """Convert rows to the Arrow lists that a grid is made from."""
    return pa.chunked_array(_batches(rows), _ROWS).combine_chunks()


def _batches(rows: Iterable[list[str]]) -> Iterator[pa.Array]:
    checked = (row if len(row) <= MAX_COLUMNS else _drop_padding(row) for row in rows)
    while batch := list(islice(checked, BATCH_ROWS)):
        yield pa.array(batch, _ROWS)


def _drop_padding(row: list[str]) -> list[str]:
    """Drop the thousands of empty cells that Excel may pad a row with, which do not count as columns."""
    if any(row[MAX_COLUMNS:]):
        check_columns(len(row))
    return row[:MAX_COLUMNS]

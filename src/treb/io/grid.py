"""Rows of text cells, as a text file or a sheet holds them, before anything is known of them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.io.limits import check_columns
from treb.parse.texts import flags
from treb.table.matching import MOST_COLUMNS
from treb.util.arrays import BoolArray, IntArray

BATCH_ROWS = 2_000  # rows held as Python objects at a time
_ROWS = pa.large_list(pa.large_string())


class Grid:
    """The cells are trimmed, unless `exact` ones are asked for. Rows may differ in length."""

    def __init__(self, lists: pa.Array, numbers: IntArray) -> None:
        self.numbers = numbers  # of the rows, as the user sees them: lines of text, or rows of a sheet
        self._lists, self._starts = lists, np.asarray(lists.offsets, np.int64)
        trimmed = pc.utf8_trim_whitespace(lists.values)
        self._cells = lists.values if trimmed.equals(lists.values) else trimmed
        self.widths: IntArray = np.diff(self._starts)
        filled = np.flatnonzero(flags(pc.not_equal(self._cells, "")))
        before = np.searchsorted(filled, self._starts)
        self.counts: IntArray = np.diff(before)  # of the cells that are not empty
        ends = np.append(filled + 1, 0)[before[1:] - 1] - self._starts[:-1]
        self.reaches: IntArray = np.where(self.counts > 0, ends, 0)  # widths, less the empty cells at the end

    @staticmethod
    def joined(grids: Sequence["Grid"]) -> "Grid":
        if len(grids) == 1:
            return grids[0]
        lists, numbers = [grid.lists() for grid in grids], [grid.numbers for grid in grids]
        return Grid(pa.concat_arrays(lists), np.concatenate(numbers))

    def lists(self) -> pa.Array:
        return self._lists

    def part(self, start: int, stop: int) -> "Grid":
        lists = pa.concat_arrays([self.lists()[start:stop]])  # a slice alone would keep every cell
        return Grid(lists, self.numbers[start:stop])

    def within(self, columns: range | None) -> "Grid":
        """With the other columns' cells emptied."""
        if columns is None:
            return self
        lists = self.lists()
        positions = np.arange(len(lists.values)) - np.asarray(lists.offsets[:-1]).repeat(self.widths)
        cells = pc.if_else((columns.start <= positions) & (positions < columns.stop), lists.values, "")
        return Grid(pa.LargeListArray.from_arrays(lists.offsets, cells), self.numbers)

    def given(self, position: int, rows: IntArray) -> BoolArray:
        return flags(pc.not_equal(self.column(position, rows), ""))

    @property
    def size(self) -> int:
        """In bytes, as delimited text."""
        return len(self._cells) + int(pc.sum(pc.binary_length(self._lists.values)).as_py() or 0)

    def row(self, index: int) -> list[str]:
        return list(self._cells.slice(self._starts[index], self.reaches[index]).to_pylist())

    def column(self, position: int, rows: IntArray, exact: bool = False) -> pa.Array:
        places = pa.array(self._starts[rows] + position, mask=position >= self.widths[rows])
        return (self._lists.values if exact else self._cells).take(places).fill_null("")


class ColumnGrid(Grid):
    """One whose rows are equally long, kept by column as Arrow reads them."""

    def __init__(self, columns: Sequence[pa.Array], numbers: IntArray) -> None:
        self.numbers, self._exact = numbers, columns
        self._columns = list(map(pc.utf8_trim_whitespace, columns))
        given = np.array(
            [
                np.diff(np.frombuffer(each.buffers()[1], np.int64)[: len(each) + 1]) > 0
                for each in self._columns
            ]
        )
        self.widths, self.counts = np.full(len(numbers), len(columns)), given.sum(axis=0)
        self.reaches = (
            (given * np.arange(1, len(columns) + 1, dtype=np.int32)[:, None]).max(axis=0).astype(np.int64)
        )

    def lists(self) -> pa.Array:
        cells, width = pa.concat_arrays(self._exact), len(self._exact)
        by_row = cells.take(np.arange(len(cells)).reshape(width, -1).T.ravel())
        return pa.LargeListArray.from_arrays(np.arange(0, len(cells) + 1, width), by_row)

    @property
    def size(self) -> int:
        return sum(len(each) + int(pc.sum(pc.binary_length(each)).as_py()) for each in self._exact)

    def row(self, index: int) -> list[str]:
        return [column[index].as_py() for column in self._columns[: self.reaches[index]]]

    def column(self, position: int, rows: IntArray, exact: bool = False) -> pa.Array:
        if position >= len(self._columns):
            return pa.repeat(pa.scalar("", pa.large_string()), len(rows))
        cells = (self._exact if exact else self._columns)[position]
        is_run = len(rows) and (np.diff(rows) == 1).all()
        return cells.slice(rows[0], len(rows)) if is_run else cells.take(rows)


def cell_lists(rows: Iterable[list[str]]) -> pa.Array:
    """The rows as a grid takes them."""
    return pa.chunked_array(_batches(rows), _ROWS).combine_chunks()


def _batches(rows: Iterable[list[str]]) -> Iterator[pa.Array]:
    checked = (row if len(row) <= MOST_COLUMNS else _narrowed(row) for row in rows)
    while batch := list(islice(checked, BATCH_ROWS)):
        yield pa.array(batch, _ROWS)


def _narrowed(row: list[str]) -> list[str]:
    """Excel pads rows with thousands of empty cells, and those do not count as columns."""
    if any(row[MOST_COLUMNS:]):
        check_columns(len(row))
    return row[:MOST_COLUMNS]

"""Where the table lies in a file, apart from titles, notes and padding. One pass over its grids finds it."""

import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.arrays import BoolArray, IntArray
from treb.errors import TrebError
from treb.files import limits
from treb.files.grid import Grid
from treb.files.header import PROFILE_ROWS, HeaderBlock, Profile, shape, used_rows
from treb.parse.options import ReadOptions, unique_names
from treb.parse.sketch import ColumnSketch
from treb.parse.texts import Texts, flags
from treb.table.matching import MOST_COLUMNS

MOST_DEVIATIONS = 4  # by which their count may exceed the expected one
LEAST_CHANCE_OF_RUN = 0.001  # that the table would end in so many of them

MAX_ROWS_BELOW = 50
_NOTE = re.compile(r"(?i)[#*†©`]|(notes?|sources?)\b|[^:]+:( |$)")
_TOTAL = re.compile(r"(?i)((grand |sub-?)?totals?(,? (\(|all |for |of ).*)?|sum|summe|gesamt|mean|average):?")

MOST_LISTED = 8


@dataclass(frozen=True)
class BlankRows:
    """The widths of the empty rows that are read as rows of blanks, above and below the last row of data."""

    inside: range = range(0)
    below: range = range(0)

    def among(self, widths: IntArray, is_below: BoolArray) -> BoolArray:
        inside, below = ((each.start <= widths) & (widths < each.stop) for each in (self.inside, self.below))
        return np.where(is_below, below, inside)


def at_least(width: int) -> range:
    return range(width, sys.maxsize)


class EmptyRows:
    """Counts a table's empty rows by their width, and how often each column is blank."""

    def __init__(self) -> None:
        self.leading, self.inside, self.below = Counter[int](), Counter[int](), Counter[int]()
        self._seen, self._given = Counter[int](), Counter[int]()  # by column

    def add_column(self, position: int, given: BoolArray, counts: IntArray) -> None:
        """A cell that is alone in its row could not have been seen blank, and would bias the rate."""
        others = given[counts > given]
        self._seen[position] += len(others)
        self._given[position] += int(others.sum())

    def count(self, chosen: BlankRows) -> int:
        return _count(self.leading + self.inside, chosen.inside) + _count(self.below, chosen.below)

    def padding(self, chosen: BlankRows) -> int:
        """Bare line ends at the bottom are no rows."""
        inside = (count for width, count in self.inside.items() if width not in chosen.inside)
        below = (count for width, count in self.below.items() if width > 1 and width not in chosen.below)
        return sum(inside) + sum(below)

    def of_new_rows(self, possible: BlankRows) -> BlankRows:
        """Spreadsheets pad the end with a run of them."""
        return possible if _count(self.below, possible.below) == 1 else BlankRows(possible.inside)

    def by_chance(self, possible: BlankRows, rows: int) -> BlankRows:
        """Those that the other blanks account for, if the columns are blank independently of each other."""
        chance = math.prod(1 - self._given[at] / seen for at, seen in self._seen.items() if seen)
        if chance ** _count(self.below, possible.below) < LEAST_CHANCE_OF_RUN:
            possible = BlankRows(possible.inside)
        expected = chance * (rows + self.count(possible))
        return possible if self.count(possible) <= expected + MOST_DEVIATIONS * expected**0.5 else BlankRows()


def _count(by_width: Counter[int], widths: range) -> int:
    return sum(count for width, count in by_width.items() if width in widths)


def without_notes(
    grid: Grid, rows: IntArray, profile: Profile, width: int | None, seen: Callable[[int, str], bool]
) -> IntArray:
    """`width` is the number of fields in a row, where rows have a length of their own.

    `seen` says whether a column has a text in the rows above this grid.
    """
    ragged = grid.widths[rows] != width if width else np.zeros(len(rows), dtype=bool)
    full = rows[~ragged & (2 * grid.counts[rows] > profile.fullest)]
    end = len(rows)
    while end > max(1, len(rows) - MAX_ROWS_BELOW):
        first = next((at, cell) for at, cell in enumerate(grid.row(rows[end - 1])) if cell)
        if seen(*first) or not _is_note(
            grid, rows[:end], full[full < rows[end - 1]], profile, ragged[end - 1]
        ):
            break
        end -= 1
    return rows[:end]


def _is_note(grid: Grid, rows: IntArray, full_rows: IntArray, profile: Profile, ragged: bool) -> bool:
    """Judges the last of the rows, by how its first cell differs from those of the full rows above."""
    cells = {position: cell for position, cell in enumerate(grid.row(rows[-1])) if cell}
    position, text = min(cells.items())
    if shape(text) != "word" or not len(full_rows):
        return False
    column = grid.column(position, full_rows)
    if flags(pc.equal(column, text)).any():
        return False
    above = column[-MAX_ROWS_BELOW:].to_pylist()
    marked = bool(_NOTE.match(text)) and not any(map(_NOTE.match, above))
    prose = any(map(profile.holds_values, cells)) and all(shape(cell) == "word" for cell in cells.values())
    if _TOTAL.fullmatch(text) and len(cells) > 1:
        return True
    if not ragged and 2 * len(cells) > profile.fullest:
        return prose and marked
    wordier = len(text.split()) > 1 + max(len(cell.split()) for cell in above)
    lone = len(cells) == 1 and (ragged or wordier or prose)
    return marked or lone or (prose and ragged) or _is_set_apart(rows, full_rows)


def _is_set_apart(rows: IntArray, full_rows: IntArray) -> bool:
    """Whether an empty row follows the last full one, in a table that is not double-spaced."""
    together = np.diff(rows) == 1
    return bool(together.any() and not together[rows[1:] > full_rows[-1]].all())


@dataclass(frozen=True)
class Layout:
    """The table's part of one grid."""

    rows: IntArray  # the grid's rows that hold data
    numbers: IntArray  # of those rows, as the user sees them: lines of text, or rows of a sheet
    positions: dict[str, int]  # the grid's column for each name
    cells: dict[str, pa.Array]


@dataclass(frozen=True)
class Outline:
    """What holds for the whole file. Its table lies `after` one row's number, and up to the `last`."""

    header: list[str]
    after: int
    last: int
    blank_rows: BlankRows
    rows: int
    positions: dict[str, int]
    texts: dict[str, Texts]  # by column, what its sketch found
    row_names: str | None  # the unnamed first column that R and pandas write
    remarks: list[str]

    def layout(self, grid: Grid) -> Layout:
        is_below = grid.numbers > self.last
        chosen = np.where(grid.counts > 0, ~is_below, self.blank_rows.among(grid.widths, is_below))
        rows = without_repeats(grid, np.flatnonzero(chosen & (grid.numbers > self.after)), self.header)
        cells = {name: grid.column(position, rows) for name, position in self.positions.items()}
        return Layout(rows, grid.numbers[rows], self.positions, cells)


def without_repeats(grid: Grid, rows: IntArray, header: list[str]) -> IntArray:
    """Files that were joined end to end repeat their header."""
    repeats = rows if len(header) > 1 else rows[:0]
    for position, name in enumerate(header):
        if len(repeats):
            repeats = repeats[flags(pc.equal(grid.column(position, repeats), name))]
    return np.delete(rows, np.searchsorted(rows, repeats))


def survey(grids: Iterable[Grid], unit: str, options: ReadOptions) -> Outline:
    """`unit` is what the rows' numbers count: lines, or rows."""
    surveyor = None
    for grid, is_last in _ample(grids, options):
        surveyor = surveyor or _Surveyor(HeaderBlock(grid, unit, options), unit, options)
        surveyor.take(grid, is_last)
    assert surveyor  # a file has at least one grid
    return surveyor.outline()


def _ample(grids: Iterable[Grid], options: ReadOptions) -> Iterator[tuple[Grid, bool]]:
    """Joined until each has enough rows to tell titles and notes by, and with whether it is the last."""
    held, waiting = list[Grid](), list[Grid]()
    rows = 0
    for grid in grids:
        waiting.append(grid)
        if (rows := rows + len(used_rows(grid, options))) >= PROFILE_ROWS.stop:
            if held:
                yield Grid.joined(held), False
            held, waiting, rows = waiting, [], 0
        limits.check_held(sum(each.size for each in waiting), sum(len(each.numbers) for each in waiting))
    yield Grid.joined(held + waiting), True


class _Surveyor:
    """Its `rows` are those that hold data and are not empty."""

    def __init__(self, top: HeaderBlock, unit: str, options: ReadOptions) -> None:
        self.top, self.unit, self.options = top, unit, options
        self.rows, self.last, self.has_notes = 0, top.end, False
        self.reach = 0  # of any row that is in use, titles and notes too
        self.sketches, self.empty = defaultdict[int, ColumnSketch](ColumnSketch), EmptyRows()
        self.forms: dict[tuple[int, int], tuple[int, int]] = {}  # by width and reach: first row, and count
        self.outside: list[int] = []  # the first of the rows that are no data
        self.outside_count = 0

    def take(self, grid: Grid, is_last: bool) -> None:
        top, used = self.top, used_rows(grid, self.options)
        self.reach = max(self.reach, grid.reaches[used].max())
        rows = used[grid.numbers[used] > top.end]
        if is_last:
            rows = without_notes(grid, rows, top.profile, None if top.padded else top.width, self._seen)
        rows = without_repeats(grid, rows, top.names)
        if len(rows):
            self.last, self.has_notes = int(grid.numbers[rows[-1]]), rows[-1] != used[-1]
        self._take_empty(grid, rows, is_last)
        self._take_cells(grid, rows)
        self._take_forms(grid, rows)
        unread = (grid.counts > 0) & (grid.numbers != top.header)
        unread[rows] = False
        outside = grid.numbers[unread]
        self.outside = [*self.outside, *outside[:MOST_LISTED].tolist()][:MOST_LISTED]
        self.outside_count += len(outside)
        self.rows += len(rows)

    def _seen(self, position: int, text: str) -> bool:
        return position in self.sketches and self.sketches[position].has(text)

    def _take_empty(self, grid: Grid, rows: IntArray, is_last: bool) -> None:
        empty = (grid.counts == 0) & (grid.numbers > self.top.end)
        below = empty & (grid.numbers > self.last) & is_last
        leading = empty & (np.arange(len(empty)) < (rows[0] if len(rows) and not self.rows else 0))
        self.empty.leading.update(grid.widths[leading].tolist())
        self.empty.inside.update(grid.widths[empty & ~leading & ~below].tolist())
        self.empty.below.update(grid.widths[below].tolist())

    def _take_cells(self, grid: Grid, rows: IntArray) -> None:
        for position in range(grid.reaches[rows].max(initial=0)):
            cells = grid.column(position, rows)
            self.sketches[position].add(cells)
            self.empty.add_column(position, flags(pc.not_equal(cells, "")), grid.counts[rows])

    def _take_forms(self, grid: Grid, rows: IntArray) -> None:
        codes = grid.widths[rows] * (MOST_COLUMNS + 1) + grid.reaches[rows]
        _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        for row, count in zip(rows[firsts], counts.tolist(), strict=True):
            form = int(grid.widths[row]), int(grid.reaches[row])
            first, so_far = self.forms.get(form, (int(grid.numbers[row]), 0))
            self.forms[form] = first, so_far + count

    def outline(self) -> Outline:
        top, blank_rows = self.top, self._blank_rows()
        if not (rows := self.rows + self.empty.count(blank_rows)):
            raise TrebError("The file has a header but no rows of data.")
        self._check_widths()
        names = [*top.names, *[""] * (len(self.sketches) - len(top.names))]
        positions = {
            name: at for at, name in enumerate(unique_names(names)) if names[at] or self.sketches[at].cells
        }
        name, first = next(iter(positions.items()))
        unique = not self.sketches[first].repeats and rows - self.sketches[first].cells <= 1
        return Outline(
            top.names,
            top.end,
            self.last,
            blank_rows,
            rows,
            positions,
            texts={name: self.sketches[at].texts() for name, at in positions.items()},
            row_names=name if top.header is not None and not names[first] and unique else None,
            remarks=self._remarks(blank_rows),
        )

    def _blank_rows(self) -> BlankRows:
        """Which empty rows hold blanks of the table. The others are padding."""
        padded, fitted = self.top.padded, bool(self.options.fitted)
        if self.reach == 1:  # a blank can look no other way, unless it is quoted
            if not self.rows:
                return BlankRows(below=at_least(0)) if fitted else BlankRows()
            return BlankRows(at_least(0), range(1, 2))
        wide = at_least(0 if padded else int(self.reach))
        are_new_rows = fitted and not padded
        if not self.rows:
            return BlankRows(below=wide) if are_new_rows else BlankRows()
        # An empty row may set notes apart.
        possible = BlankRows(wide) if padded or self.has_notes else BlankRows(wide, wide)
        return self.empty.of_new_rows(possible) if are_new_rows else self.empty.by_chance(possible, self.rows)

    def _check_widths(self) -> None:
        needed = len(self.top.names) or min(self.top.width, len(self.sketches))
        ragged = Counter(
            {
                (first, width): count
                for (width, reach), (first, count) in self.forms.items()
                if width < needed or reach > self.top.room
            }
        )
        if ragged and not self.top.padded:
            line, width = min(ragged)
            more = f" Lines like it: {ragged.total():,}." if ragged.total() > 1 else ""
            raise TrebError(
                f"Line {line} has {width} fields, but the table has "
                f"{needed} columns.{more} Mend it, or check `delimiter` and `header_row`."
            )

    def _remarks(self, blank_rows: BlankRows) -> list[str]:
        remarks = []
        if self.top.header is None and not self.options.no_header:
            remarks.append("No header was found, so the columns are numbered. `header_row` names one.")
        if self.outside:
            shown, others = ", ".join(map(str, self.outside)), self.outside_count - len(self.outside)
            more = f" and {others:,} more" if others else ""
            remarks.append(f"Not read as data (titles, units, notes or totals): {self.unit} {shown}{more}.")
        if blank := self.empty.count(blank_rows):
            remarks.append(f"Wholly empty {self.unit}s are read as rows of blanks: {blank:,}.")
        if empty := self.empty.padding(blank_rows):
            remarks.append(f"Wholly empty {self.unit}s are taken for padding, and stay empty: {empty:,}.")
        return remarks

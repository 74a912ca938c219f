"""Where the table lies in a file, apart from titles, notes and padding. One pass over its grids finds it."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.errors import TrebError
from treb.io import limits
from treb.io.grid import Grid
from treb.io.header import PROFILE_ROWS, HeaderBlock, shape, used_rows
from treb.io.margins import MINOR_BLOCK, Body, is_margin, own_columns, without_notes
from treb.parse.options import ReadOptions, unique_names
from treb.parse.sketch import ColumnSketch
from treb.parse.texts import Texts, flags, sample
from treb.table.matching import MOST_COLUMNS
from treb.util.arrays import BoolArray, IntArray
from treb.util.notice import Notice, NoticeKind
from treb.util.wording import join_some

MOST_DEVIATIONS = 4  # by which their count may exceed the expected one
LEAST_CHANCE_OF_RUN = 0.001  # that the table would end in so many of them

MOST_LISTED = 8
FEWEST_RANKED = 10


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

    after: int
    last: int
    skipped: IntArray  # the numbers of the rows between those that are no data
    columns: range | None  # the table's, if another stands beside it
    blank_rows: BlankRows
    rows: int
    positions: dict[str, int]
    texts: dict[str, Texts]  # by column, what its sketch found
    kinds: dict[str, str]  # of the columns that only name or number the rows
    remarks: list[Notice]

    def layout(self, grid: Grid) -> Layout:
        grid, is_below = grid.within(self.columns), grid.numbers > self.last
        chosen = np.where(grid.counts > 0, ~is_below, self.blank_rows.among(grid.widths, is_below))
        rows = np.flatnonzero(chosen & (grid.numbers > self.after) & ~np.isin(grid.numbers, self.skipped))
        cells = {name: grid.column(position, rows) for name, position in self.positions.items()}
        return Layout(rows, grid.numbers[rows], self.positions, cells)


def survey(grids: Callable[[], Iterable[Grid]], unit: str, options: ReadOptions) -> Outline:
    """`unit` is what the rows' numbers count: lines, or rows."""
    ample = _ample(grids(), options)
    top = _header_block(grid := next(ample), unit, options)  # a file has at least one grid
    if columns := own_columns(top, grids):
        ample = _ample((each.within(columns) for each in grids()), options)
        top = _header_block(grid := next(ample), unit, options)
    surveyor = _Surveyor(top, unit, options, columns)
    for following in chain(ample, [None]):
        # Another table may start at the very top of the next grid, and have its title in this one.
        ahead = used_rows(following, options)[: PROFILE_ROWS.stop][-1] + 1 if following else 0
        has_gap = not grid.counts.all() or (following and not following.counts[:ahead].all())
        window = Grid.joined([grid, following.part(0, ahead)]) if following and has_gap else grid
        if has_gap and (end := surveyor.body.end(window, is_last=not following)) is not None:
            surveyor.take(window.part(0, end), is_last=True)
            surveyor.other_table = int(window.numbers[end])
            break
        surveyor.take(grid, is_last=not following)
        grid = following or grid
    return surveyor.outline()


def _header_block(grid: Grid, unit: str, options: ReadOptions) -> HeaderBlock:
    """That of the first table, unless it is a small box above a far larger one."""
    top, used = HeaderBlock(grid, unit, options), used_rows(grid, options)[: PROFILE_ROWS.stop]
    if options.header_row or options.no_header or grid.counts[used[0] : used[-1]].all():
        return top
    end = Body(top).end(grid.part(0, used[-1] + 1), is_last=True)
    if not end:
        return top
    above, below = (grid.numbers[used] > top.end) & (used < end), (used > end) & (grid.counts[used] > 1)
    if above.sum() < MINOR_BLOCK * below.sum():
        return HeaderBlock(grid, unit, options, end)
    return HeaderBlock(grid.part(0, end), unit, options)  # with no regard to the other's cells


def _ample(grids: Iterable[Grid], options: ReadOptions) -> Iterator[Grid]:
    """Joined until each has enough rows to tell titles and notes by."""
    held, waiting = list[Grid](), list[Grid]()
    rows = 0
    for grid in grids:
        waiting.append(grid)
        if (rows := rows + len(used_rows(grid, options))) >= PROFILE_ROWS.stop:
            if held:
                yield Grid.joined(held)
            held, waiting, rows = waiting, [], 0
        limits.check_held(sum(each.size for each in waiting), sum(len(each.numbers) for each in waiting))
    yield Grid.joined(held + waiting)


class _Surveyor:
    """Its `rows` are those that hold data and are not empty."""

    def __init__(self, top: HeaderBlock, unit: str, options: ReadOptions, columns: range | None) -> None:
        self.top, self.unit, self.options, self.columns, self.body = top, unit, options, columns, Body(top)
        self.other_table: int | None = None  # the row on which it starts
        self.skipped, self.ends_empty = [np.zeros(0, np.int64)], False
        self.ranked: int | None = 0  # the rows that the first column has numbered, if it does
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
        inside, after_gap = rows, np.append(self.ends_empty, grid.counts[:-1] == 0)
        rows, self.ends_empty = self.body.data(grid, inside, after_gap), not grid.counts[-1]
        self.skipped.append(grid.numbers[np.setdiff1d(inside, rows, assume_unique=True)])
        if len(rows):
            self.last, self.has_notes = int(grid.numbers[rows[-1]]), rows[-1] != used[-1]
        self._take_empty(grid, rows, is_last)
        self._take_cells(grid, rows)
        self._take_forms(grid, rows)
        self._take_ranks(grid, rows)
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

    def _take_ranks(self, grid: Grid, rows: IntArray) -> None:
        """A rank is its row's place, or with a tie a little less. The rows that have none come last."""
        if self.ranked is None or not self.body.stubs:
            return
        cells = grid.column(self.body.stubs[0], rows)
        count = int(flags(pc.not_equal(cells, "")).sum())
        if count and (
            self.ranked < self.rows
            or not flags(pc.match_substring_regex(cells[:count], "^[0-9]{1,9}$")).all()
        ):
            self.ranked = None
            return
        ranks, places = np.asarray(cells[:count].cast(pa.int64())), self.ranked + 1 + np.arange(count)
        is_tied = np.append(ranks[:1] < places[:1], np.diff(ranks) == 0)[:count]
        self.ranked = self.ranked + count if ((ranks == places) | is_tied).all() else None

    def outline(self) -> Outline:
        top, blank_rows = self.top, self._blank_rows()
        if not (rows := self.rows + self.empty.count(blank_rows)):
            raise TrebError("The file has a header but no rows of data.")
        self._check_widths()
        names = [*top.names, *[""] * (len(self.sketches) - len(top.names))]
        texts = [self.sketches[at].texts() for at in range(len(names))]
        used = [at for at, name in enumerate(names) if name or self.sketches[at].cells]
        named = [at for at in used if names[at]]
        margins = [
            at for at in used[1:] if named and not names[at] and is_margin(texts[at], rows, at > named[-1])
        ]
        shortest = len(names) if top.padded else min((width for width, _ in self.forms), default=len(names))
        margins = sorted(
            {*margins, *(at for at in used[1:] if at >= shortest)}
        )  # which some rows do not reach
        kept = set(used) - set(margins)
        positions = {name: at for at, name in enumerate(unique_names(names)) if at in kept}
        name, first = next(iter(positions.items()))
        unique = not self.sketches[first].repeats and rows - self.sketches[first].cells <= 1
        kinds = {name: "ignore"} if top.header is not None and not names[first] and unique else {}
        ranked = self.ranked or 0
        is_rank = FEWEST_RANKED <= ranked < min(rows, 2 * len(texts[first].distinct))
        is_side_heading = bool(named) and not names[first] and 2 * self.sketches[first].cells < rows
        if not kinds and (is_rank or is_side_heading or self.body.names_groups):
            kinds = {name: "input"}
        return Outline(
            top.end,
            self.last,
            np.concatenate(self.skipped),
            self.columns,
            blank_rows,
            rows,
            positions,
            texts={name: texts[at] for name, at in positions.items()},
            kinds=kinds,
            remarks=self._remarks(blank_rows, margins, [each for each in kinds if kinds[each] == "input"]),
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
        is_followed = padded or self.has_notes or self.other_table or self.columns
        possible = BlankRows(wide) if is_followed else BlankRows(wide, wide)
        return self.empty.of_new_rows(possible) if are_new_rows else self.empty.by_chance(possible, self.rows)

    def _check_widths(self) -> None:
        needed = len(self.top.names) or min(self.top.width, len(self.sketches))
        # A cell too many would push a number past the last name, so words there are remarks.
        extra = (
            cell
            for at, each in self.sketches.items()
            if at >= self.top.room
            for cell in sample(each.texts().distinct)
        )
        has_remarks = self.top.profile.holds_values(needed - 1) and all(
            shape(cell) == "word" for cell in extra
        )
        ragged = Counter(
            {
                (first, width): count
                for (width, reach), (first, count) in self.forms.items()
                if width < needed or (reach > self.top.room and not has_remarks)
            }
        )
        if ragged and not self.top.padded:
            line, width = min(ragged)
            more = f" Lines like it: {ragged.total():,}." if ragged.total() > 1 else ""
            raise TrebError(
                f"Line {line} has {width} fields, but the table has "
                f"{needed} columns.{more} Mend it, or check `delimiter` and `header_row`."
            )

    def _remarks(self, blank_rows: BlankRows, margins: list[int], stubs: list[str]) -> list[Notice]:
        remarks = []

        def note(message: str, kind: NoticeKind = NoticeKind.FILE_LAYOUT) -> None:
            remarks.append(Notice(kind, message))

        if self.top.header is None and not self.options.no_header:
            note("No header was found, so the columns are numbered. `header_row` names one.")
        if self.outside:
            shown, others = ", ".join(map(str, self.outside)), self.outside_count - len(self.outside)
            more = f" and {others:,} more" if others else ""
            note(
                f"Not read as data (titles, units, notes or totals): {self.unit} {shown}{more}.",
                NoticeKind.ROWS_NOT_READ,
            )
        if margins:
            shown = join_some(at + 1 for at in margins)
            note(f"Not read as data (footnote marks or remarks with no name): column {shown}.")
        for name in stubs:
            note(f"Column {name!r} only ranks or groups the rows, so its empty cells stay.")
        if self.other_table:
            note(
                f"Another table starts on {self.unit} {self.other_table}, and is left as it is.",
                NoticeKind.ROWS_NOT_READ,
            )
        if self.columns:
            span = f"{self.columns.start + 1} to {self.columns.stop}"
            note(f"Only columns {span} are read. The table beside them is left as it is.")
        if blank := self.empty.count(blank_rows):
            note(f"Wholly empty {self.unit}s are read as rows of blanks: {blank:,}.")
        if empty := self.empty.padding(blank_rows):
            note(f"Wholly empty {self.unit}s are taken for padding, and stay empty: {empty:,}.")
        return remarks

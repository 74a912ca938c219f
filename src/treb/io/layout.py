"""Find where the table lies in a file, in one pass over its grids. `find_layout` has the steps.

The first rows are profiled (`profile.py`), and the header is found among them (`header.py`). Every row then
gets a role (`roles.py`). This module tallies the rows of data, and chooses the table's columns.
"""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from treb.errors import TrebError
from treb.io import limits
from treb.io.grid import Grid
from treb.io.header import Header, candidate_rows, find_header
from treb.io.profile import (
    MAX_PROFILE_ROWS,
    MIN_COMPARED_ROWS,
    NEARLY_ALL,
    VALUE_TYPES,
    are_footnote_marks,
    cell_type,
    is_word,
    transpose,
)
from treb.io.roles import Role, RowClassifier
from treb.parse.column import Texts, is_nonempty, matches, sample_texts
from treb.parse.options import ReadOptions, unique_names
from treb.parse.sketch import ColumnSketch
from treb.util.arrays import BoolArray, IntArray
from treb.util.notice import Notice, NoticeKind
from treb.util.wording import join_some

MIN_TABLE_SHARE = 0.1  # a block with less than this share of another's size is not the main table
MAX_BLANK_ROW_Z = 4  # standard deviations by which wholly blank rows may exceed their expected count
MIN_RUN_PROBABILITY = 0.001  # a less likely run of empty rows is not put down to blanks


@dataclass(frozen=True)
class ChunkLayout:
    """The table's part of one grid."""

    rows: IntArray  # the indices of the grid's rows that hold data
    numbers: IntArray  # of those rows, as the user sees them: lines of text, or rows of a sheet
    positions: dict[str, int]  # the grid's column for each name
    cells: dict[str, pa.Array]


@dataclass(frozen=True)
class FileLayout:
    """Where the table lies in the whole file. Rows are known by their numbers, as the user sees them."""

    last_row: int
    skipped: IntArray  # the titles, headers, totals, notes and padding, in order
    rows: int
    positions: dict[str, int]
    texts: dict[str, Texts]  # for each column, the texts of its sketch
    kinds: dict[str, str]  # of the columns that only name or number the rows
    notices: list[Notice]

    def locate(self, grid: Grid) -> ChunkLayout:
        is_skipped = self.skipped.searchsorted(grid.numbers) < self.skipped.searchsorted(
            grid.numbers, "right"
        )
        rows = np.flatnonzero(~is_skipped & (grid.numbers <= self.last_row))
        cells = {name: grid.column(position, rows) for name, position in self.positions.items()}
        return ChunkLayout(rows, grid.numbers[rows], self.positions, cells)


def find_layout(grids: Callable[[], Iterable[Grid]], unit: str, options: ReadOptions) -> FileLayout:
    """Find the table. `grids` reads the file from its start, and `unit` is "line", or "row" for a sheet."""
    windows = _windows(grids(), options)
    first = next(windows)
    header = _main_header(first[0], unit, options)
    if columns := _main_columns(header, grids):
        windows = _windows((grid.keep_columns(columns) for grid in grids()), options)
        first = next(windows)
        header = _main_header(first[0], unit, options)

    classifier = RowClassifier(header)
    tally = _Tally(classifier, options, columns)
    for grid, next_start in chain([first], windows):
        end = classifier.find_other_table(grid, is_last=next_start is None)
        if end is None and next_start is not None:
            grid = grid[:next_start]
            tally.add(grid, classifier.classify(grid, None, tally.has_text))
        else:
            tally.add(grid, classifier.classify(grid, end or len(grid), tally.has_text))
            break
    return tally.outline()


def _windows(grids: Iterable[Grid], options: ReadOptions) -> Iterator[tuple[Grid, int | None]]:
    """Yield grids that overlap by enough rows to tell notes by, each with where the next one starts."""
    grids = iter(grids)
    window = next(grids)  # a file has at least one
    for following in grids:
        rows = candidate_rows(window, options)
        if len(rows) > MAX_PROFILE_ROWS:
            next_start = int(rows[-MAX_PROFILE_ROWS - 1]) + 1  # so that a gap stays with the row below it
            yield window, next_start
            window = window[next_start:]
        limits.check_held(window.size, len(window))
        window += following
    yield window, None


def _main_header(grid: Grid, unit: str, options: ReadOptions) -> Header:
    """Return the header of the first table, unless that is a small box above a far larger one."""
    header = find_header(grid, unit, options)
    rows = candidate_rows(grid, options)[:MAX_PROFILE_ROWS]
    if options.header_row or options.no_header or grid.counts[rows[0] : rows[-1]].all():
        return header
    second = RowClassifier(header).find_other_table(grid[: rows[-1] + 1], is_last=True)
    if not second:
        return header
    first_size = np.sum((grid.numbers[rows] > header.end) & (rows < second))
    second_size = np.sum((rows > second) & (grid.counts[rows] > 1))
    if first_size < MIN_TABLE_SHARE * second_size:
        return find_header(grid, unit, options, second)
    return find_header(grid[:second], unit, options)  # profiled without the second table's cells


def _main_columns(header: Header, grids: Callable[[], Iterable[Grid]]) -> range | None:
    """Return the main table's columns, if another table stands beside it, past an empty column."""
    is_used = [any(cells) for cells in transpose([*header.rows[-1:], *header.first_data])]
    edges = np.flatnonzero(np.diff([False, *is_used, False])).tolist()
    blocks = [
        range(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if stop - start > 1
    ]
    if len(blocks) < 2:
        return None

    # For each block: how many rows have several cells in it, and after how many rows the last of them comes.
    filled, length = Counter[range](), Counter[range]()
    rows_before = 0
    for grid in grids():
        rows = np.flatnonzero((grid.counts > 1) & (grid.numbers > header.end))
        for block in blocks:
            indices = np.flatnonzero(grid.count_cells(block, rows) > 1)
            filled[block] += len(indices)
            if len(indices):
                length[block] = rows_before + int(indices[-1]) + 1
        rows_before += len(rows)
    max_cells = max(filled[block] * len(block) for block in blocks)
    main = next(block for block in blocks if filled[block] * len(block) >= MIN_TABLE_SHARE * max_cells)
    names = dict(enumerate(header.names))

    def is_other_table(block: range) -> bool:
        name = names.get(block.start)
        if name and name == names.get(main.start):
            return True
        shorter, longer = sorted((main, block), key=length.__getitem__)
        extra_rows = length[longer] - length[shorter]
        holds_values = [header.profile.holds_values(position) for position in block]
        has_own_labels = any(holds_values) and not holds_values[0]
        could_stand_alone = has_own_labels or not name or 2 * extra_rows > length[longer]
        is_sparse_part_of_main = length[block] > max(2 * filled[block], 2 * filled[main] / 3)
        if not could_stand_alone or is_sparse_part_of_main:
            return False
        # The two end on different rows, and the shorter one's blanks do not account for that.
        empty_share = 1 - filled[shorter] / (length[shorter] + 1)
        return extra_rows > 1 and empty_share**extra_rows < MIN_RUN_PROBABILITY

    others = [block for block in blocks if block != main and is_other_table(block)]
    if not others:
        return None
    start = max((block.stop for block in others if block.start < main.start), default=0)
    stop = min((block.start for block in others if block.start > main.start), default=len(is_used))
    return range(start, stop)


class _Tally:
    """Gathers what must be known of the whole table, a grid at a time, and then makes its outline."""

    def __init__(self, classifier: RowClassifier, options: ReadOptions, columns: range | None) -> None:
        self.classifier, self.header, self.profile = classifier, classifier.header, classifier.profile
        self.options, self.columns = options, columns
        self.data_rows = 0
        self.first_row, self.last_row = sys.maxsize, self.header.end  # the numbers of the data's ends
        self.other_table: int | None = None  # the row on which it starts
        self.max_reach = 0  # of any row, titles and notes too
        self.min_width = sys.maxsize  # of a line of data
        self.ranked_rows: int | None = 0  # that the first column has ranked so far; None if it holds no ranks
        self.sketches = defaultdict[int, ColumnSketch](ColumnSketch)
        # The number, role, width and reach of each row that is no data, or is data of an odd length.
        self.odd_rows: list[IntArray] = []
        # For each column, the cells that could have been seen to be blank, and those that were not blank.
        self.visible_cells, self.observed_cells = Counter[int](), Counter[int]()

    def has_text(self, position: int, text: str) -> bool:
        return position in self.sketches and self.sketches[position].has(text)

    def add(self, grid: Grid, roles: IntArray) -> None:
        rows, is_inside = np.flatnonzero(roles == Role.DATA), roles != Role.OTHER_TABLE
        self.first_row = int(grid.numbers[rows].min(initial=self.first_row))
        self.last_row = int(grid.numbers[rows].max(initial=self.last_row))
        if not is_inside.all():
            self.other_table = int(grid.numbers[~is_inside][0])
        is_considered = is_inside & (grid.numbers >= (self.options.header_row or 0))
        self.max_reach = int(grid.reaches[is_considered].max(initial=self.max_reach))
        is_odd = roles != Role.DATA
        if not self.profile.is_sheet:
            self.min_width = int(grid.widths[rows].min(initial=self.min_width))
            is_odd |= grid.widths < (len(self.header.names) or self.profile.width)
            is_odd |= grid.reaches > self.header.max_fields
        self.odd_rows.append(
            np.stack([grid.numbers, roles, grid.widths, grid.reaches])[:, is_odd & is_inside]
        )

        for position in range(grid.reaches[rows].max(initial=0)):
            cells = grid.column(position, rows)
            self.sketches[position].add(cells)
            # A cell that is alone in its row could not have been seen blank, and would bias the rate.
            is_observed = is_nonempty(cells)
            is_visible = grid.counts[rows] > is_observed
            self.visible_cells[position] += int(is_visible.sum())
            self.observed_cells[position] += int((is_visible & is_observed).sum())
        if self.ranked_rows is not None and self.classifier.label_columns:
            self.ranked_rows = self._count_ranks(
                grid.column(self.classifier.label_columns[0], rows), self.ranked_rows
            )
        self.data_rows += len(rows)

    def _count_ranks(self, cells: pa.Array, ranked: int) -> int | None:
        """Follow a first column that counts the rows, with ties, and leaves only the last ones unranked."""
        cells = cells[: is_nonempty(cells).sum()]
        if not len(cells):
            return ranked
        if ranked < self.data_rows or not matches(cells, "[0-9]{1,9}").all():
            return None
        ranks = np.asarray(cells.cast(pa.int64()))
        is_tied = np.append(ranks[0] <= ranked, np.diff(ranks) == 0)
        return (
            ranked + len(ranks) if ((ranks == ranked + 1 + np.arange(len(ranks))) | is_tied).all() else None
        )

    def outline(self) -> FileLayout:
        numbers, roles, widths, reaches = np.concatenate(self.odd_rows, axis=1)
        is_data, is_empty = roles == Role.DATA, roles == Role.EMPTY
        not_read = numbers[~is_data & ~is_empty]
        has_notes = bool((not_read > self.last_row).any())
        is_empty &= numbers > self.header.end
        is_blank = is_empty.copy()
        is_blank[is_empty] = self._are_blank_rows(
            numbers[is_empty] > self.last_row, widths[is_empty], has_notes
        )
        rows = self.data_rows + int(is_blank.sum())
        if not rows:
            raise TrebError("The file has a header but no rows of data.")
        self._check_lengths(numbers[is_data], widths[is_data], reaches[is_data])

        names = self.header.names + [""] * (len(self.sketches) - len(self.header.names))
        texts = [self.sketches[position].texts() for position in range(len(names))]
        first, *others = (
            position for position, name in enumerate(names) if name or self.sketches[position].cells
        )
        notes = [at for at in others if at >= self.min_width or _holds_notes(at, names, texts[at], rows)]
        kept = {first, *others}.difference(notes)
        positions = {name: position for position, name in enumerate(unique_names(names)) if position in kept}
        first_name, kind = next(iter(positions)), self._first_column_kind(first, names, texts[first], rows)

        # Bare line ends at the bottom are no rows, and nor is a gap below the header.
        is_padding = (
            is_empty & ~is_blank & np.where(numbers > self.last_row, widths > 1, numbers > self.first_row)
        )
        group_column = first_name if kind == "input" else None
        return FileLayout(
            int(numbers[is_blank].max(initial=self.last_row)),
            numbers[~is_data & ~is_blank],
            rows,
            positions,
            texts={name: texts[position] for name, position in positions.items()},
            kinds={first_name: kind} if kind else {},
            notices=list(
                self._notices(not_read.tolist(), notes, group_column, is_blank.sum(), is_padding.sum())
            ),
        )

    def _are_blank_rows(self, is_below: BoolArray, widths: IntArray, has_notes: bool) -> BoolArray:
        """Return which of the empty rows, among the data or below it, are rows of blanks and not padding."""
        is_sheet, has_model = self.profile.is_sheet, bool(self.options.fitted)
        if self.max_reach == 1:  # in a single column, a blank is an empty line unless it is quoted
            return np.where(self.data_rows, ~is_below | (widths == 1), has_model)
        is_full: BoolArray = (widths >= self.max_reach) | is_sheet
        are_new_rows = has_model and not is_sheet  # for a saved model to fill
        if not self.data_rows:
            return is_full & are_new_rows
        if is_sheet or has_notes or self.other_table or self.columns:  # a row below may only set those apart
            is_full &= ~is_below
        run = (is_full & is_below).sum()
        if are_new_rows:  # spreadsheets pad the end with a run of them
            return is_full if run == 1 else is_full & ~is_below

        # Otherwise they must be as few as the other blanks would leave, if columns are blank independently.
        visible = (+self.visible_cells).items()
        probability = math.prod(1 - self.observed_cells[position] / count for position, count in visible)
        is_blank: BoolArray = is_full & (~is_below | (probability**run >= MIN_RUN_PROBABILITY))
        expected = probability * (self.data_rows + is_blank.sum())
        return is_blank & bool(is_blank.sum() <= expected + MAX_BLANK_ROW_Z * math.sqrt(expected))

    def _check_lengths(self, numbers: IntArray, widths: IntArray, reaches: IntArray) -> None:
        """Refuse a line of data with too few fields or too many."""
        needed, allowed = (
            len(self.header.names) or min(self.profile.width, len(self.sketches)),
            self.header.max_fields,
        )
        extra = (sketch.texts().distinct for position, sketch in self.sketches.items() if position >= allowed)
        # A cell too many would push a number past the last name, so words there are only remarks.
        has_remarks = self.profile.holds_values(needed - 1) and all(
            is_word(cell) for cells in extra for cell in sample_texts(cells)
        )
        ragged = np.flatnonzero((widths < needed) | ((reaches > allowed) & (not has_remarks)))
        if len(ragged):
            more = f" Lines like it: {len(ragged):,}." if len(ragged) > 1 else ""
            raise TrebError(
                f"Line {numbers[ragged[0]]} has {widths[ragged[0]]} fields, but the table has "
                f"{needed} columns.{more} Correct it, or check `delimiter` and `header_row`."
            )

    def _first_column_kind(self, position: int, names: list[str], texts: Texts, rows: int) -> str | None:
        """Return "ignore" for row names from R or pandas, and "input" for ranks or the names of groups."""
        sketch, is_unnamed = self.sketches[position], not names[position]
        if is_unnamed and self.header.number is not None and not sketch.repeats and rows - sketch.cells <= 1:
            return "ignore"
        holds_ranks = MIN_COMPARED_ROWS <= (self.ranked_rows or 0) < min(rows, 2 * len(texts.distinct))
        holds_side_headings = is_unnamed and any(names) and 2 * sketch.cells < rows
        return "input" if holds_ranks or holds_side_headings or self.classifier.has_group_column else None

    def _notices(
        self, not_read: list[int], note_columns: list[int], group_column: str | None, blank: int, padding: int
    ) -> Iterator[Notice]:
        unit = self.profile.unit
        of_layout, of_rows = (
            partial(Notice, NoticeKind.FILE_LAYOUT),
            partial(Notice, NoticeKind.ROWS_NOT_READ),
        )
        if self.header.number is None and not self.options.no_header:
            yield of_layout("No header was found, so the columns are numbered. `header_row` names one.")
        if skipped := [number for number in not_read if number != self.header.number]:
            yield of_rows(f"Not read as data (titles, units, notes or totals): {unit} {join_some(skipped)}.")
        if note_columns:
            listed = join_some(position + 1 for position in note_columns)
            yield of_layout(f"Not read as data (footnote marks or remarks with no name): column {listed}.")
        if group_column:
            yield of_layout(
                f"Column {group_column!r} only ranks or groups the rows, so its empty cells stay."
            )
        if self.other_table:
            yield of_rows(f"Another table starts on {unit} {self.other_table}, and is left as it is.")
        if self.columns:
            span = f"{self.columns.start + 1} to {self.columns.stop}"
            yield of_layout(f"Only columns {span} are read. The table beside them is left as it is.")
        if blank:
            yield of_layout(f"Wholly empty {unit}s are read as rows of blanks: {blank:,}.")
        if padding:
            yield of_layout(f"Wholly empty {unit}s are taken for padding, and stay empty: {padding:,}.")


def _holds_notes(position: int, names: list[str], texts: Texts, rows: int) -> bool:
    """Return whether a column has no name, and holds footnote marks or remarks."""
    if names[position] or not any(names):
        return False
    cells, filled_share = sample_texts(texts.distinct), texts.counts.sum() / rows
    if are_footnote_marks(cells):
        return bool(filled_share < NEARLY_ALL)
    has_values = any(cell_type(cell) in VALUE_TYPES for cell in cells)
    return bool(filled_share < 0.5) and not (has_values and any(names[position:]))

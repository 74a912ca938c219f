"""Find where the table lies in a file, in one pass over its grids. `survey` has the steps.

The first rows are profiled (`profile.py`), and the header is found among them (`header.py`). Every row then
gets a role (`roles.py`). This module tallies the rows of data, and chooses the table's columns.
"""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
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
from treb.util.arrays import IntArray
from treb.util.notice import Notice, NoticeKind
from treb.util.wording import join_some

MIN_TABLE_SHARE = 0.1  # a block with less than this share of another's size is not the main table
MAX_BLANK_ROW_Z = 4  # standard deviations by which wholly blank rows may exceed their expected count
MIN_RUN_PROBABILITY = 0.001  # a less likely run of empty rows is not put down to blanks

NO_WIDTH = range(0)


@dataclass(frozen=True)
class ChunkLayout:
    """The table's part of one grid."""

    rows: IntArray  # the indices of the grid's rows that hold data
    numbers: IntArray  # of those rows, as the user sees them: lines of text, or rows of a sheet
    positions: dict[str, int]  # the grid's column for each name
    cells: dict[str, pa.Array]


@dataclass(frozen=True)
class BlankRows:
    """Which empty rows are read as rows of blanks, by their count of fields. The others are padding."""

    inside: range = NO_WIDTH  # above the last row of data
    below: range = NO_WIDTH


@dataclass(frozen=True)
class FileLayout:
    """Where the table lies in the whole file. Rows are known by their numbers, as the user sees them."""

    header_end: int
    last_data_row: int
    skipped: IntArray  # the titles, headers, totals and notes
    columns: range | None  # the table's, if another stands beside it
    blank_rows: BlankRows
    rows: int
    positions: dict[str, int]
    texts: dict[str, Texts]  # for each column, the texts of its sketch
    kinds: dict[str, str]  # of the columns that only name or number the rows
    notices: list[Notice]

    def locate(self, grid: Grid) -> ChunkLayout:
        grid = grid.keep_columns(self.columns)
        is_below = grid.numbers > self.last_data_row
        inside, below = self.blank_rows.inside, self.blank_rows.below
        is_blank_row = np.where(
            is_below,
            (below.start <= grid.widths) & (grid.widths < below.stop),
            (inside.start <= grid.widths) & (grid.widths < inside.stop),
        )
        is_data = ~is_below & ~np.isin(grid.numbers, self.skipped)
        rows = np.flatnonzero(
            (grid.numbers > self.header_end) & np.where(grid.counts > 0, is_data, is_blank_row)
        )
        cells = {name: grid.column(position, rows) for name, position in self.positions.items()}
        return ChunkLayout(rows, grid.numbers[rows], self.positions, cells)


def find_layout(grids: Callable[[], Iterable[Grid]], unit: str, options: ReadOptions) -> FileLayout:
    """Find the table. `grids` reads the file from its start, and `unit` is "line", or "row" for a sheet."""
    chunks = _join_small_grids(grids(), options)
    grid = next(chunks)  # a file has at least one
    header = _main_header(grid, unit, options)
    columns = _main_columns(header, grids)
    if columns:
        chunks = _join_small_grids((grid.keep_columns(columns) for grid in grids()), options)
        grid = next(chunks)
        header = _main_header(grid, unit, options)

    classifier = RowClassifier(header)
    tally = _Tally(classifier, options, columns)
    follows_gap = False
    for following in chain(chunks, [None]):
        grid, end = _find_end(classifier, grid, following, options)
        roles = classifier.classify(grid, end, follows_gap, tally.has_text)
        tally.add(grid, roles, is_last=end is not None)
        if following is None or end is not None:
            break
        follows_gap = roles[-1] == Role.EMPTY
        grid = following
    return tally.outline()


def _join_small_grids(grids: Iterable[Grid], options: ReadOptions) -> Iterator[Grid]:
    """Join grids until each has enough rows to tell titles and notes by."""
    enough: list[Grid] = []  # held back, so that a short last grid can join them
    waiting: list[Grid] = []
    rows = 0
    for grid in grids:
        waiting.append(grid)
        rows += len(candidate_rows(grid, options))
        if rows >= MAX_PROFILE_ROWS:
            if enough:
                yield Grid.concat(enough)
            enough, waiting = waiting, []
            rows = 0
        limits.check_held(sum(part.size for part in waiting), sum(map(len, waiting)))
    yield Grid.concat(enough + waiting)


def _main_header(grid: Grid, unit: str, options: ReadOptions) -> Header:
    """Return the header of the first table, unless that is a small box above a far larger one."""
    header = find_header(grid, unit, options)
    rows = candidate_rows(grid, options)[:MAX_PROFILE_ROWS]
    if options.header_row or options.no_header or grid.counts[rows[0] : rows[-1]].all():
        return header
    second = RowClassifier(header).find_other_table(grid.slice(0, rows[-1] + 1), is_last=True)
    if not second:
        return header
    first_size = np.sum((grid.numbers[rows] > header.end) & (rows < second))
    second_size = np.sum((rows > second) & (grid.counts[rows] > 1))
    if first_size < MIN_TABLE_SHARE * second_size:
        return find_header(grid, unit, options, second)
    return find_header(grid.slice(0, second), unit, options)  # profiled without the second table's cells


def _find_end(
    classifier: RowClassifier, grid: Grid, following: Grid | None, options: ReadOptions
) -> tuple[Grid, int | None]:
    """Return the grid to classify, and the index at which the table ends if it does so there."""
    if following is None:
        return grid, classifier.find_other_table(grid, is_last=True) or len(grid)
    # Another table may start at the very top of the next grid, and have its title in this one.
    ahead = candidate_rows(following, options)[:MAX_PROFILE_ROWS][-1] + 1
    if grid.counts.all() and following.counts[:ahead].all():
        return grid, None
    window = Grid.concat([grid, following.slice(0, ahead)])
    end = classifier.find_other_table(window, is_last=False)
    return (grid, None) if end is None else (window, end)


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
        self.classifier = classifier
        self.header = classifier.header
        self.profile = classifier.profile
        self.options = options
        self.columns = columns

        self.data_rows = 0
        self.last_data_row = self.header.end
        self.skipped: list[int] = []
        self.other_table: int | None = None  # the row on which it starts
        self.max_reach = 0  # of any row, titles and notes too
        self.ranked_rows: int | None = 0  # that the first column has ranked so far; None if it holds no ranks
        self.sketches = defaultdict[int, ColumnSketch](ColumnSketch)
        # For each width and reach that rows of data have: how many rows, and the number of the first.
        self.length_counts = Counter[tuple[int, int]]()
        self.first_with_length: dict[tuple[int, int], int] = {}

        # The empty rows, by their width: above the first row of data, among the data, and below it.
        self.empty_above = Counter[int]()
        self.empty_inside = Counter[int]()
        self.empty_below = Counter[int]()
        # For each column, the cells that could have been seen to be blank, and those that were not blank.
        self.visible_cells = Counter[int]()
        self.observed_cells = Counter[int]()

    def has_text(self, position: int, text: str) -> bool:
        return position in self.sketches and self.sketches[position].has(text)

    def add(self, grid: Grid, roles: IntArray, is_last: bool) -> None:
        rows = np.flatnonzero(roles == Role.DATA)
        if len(rows):
            self.last_data_row = int(grid.numbers[rows[-1]])
        if roles[-1] == Role.OTHER_TABLE:
            self.other_table = int(grid.numbers[roles == Role.OTHER_TABLE][0])
        self.skipped += grid.numbers[~np.isin(roles, [Role.DATA, Role.EMPTY, Role.OTHER_TABLE])].tolist()
        is_considered = (roles != Role.OTHER_TABLE) & (grid.numbers >= (self.options.header_row or 0))
        self.max_reach = int(grid.reaches[is_considered].max(initial=self.max_reach))

        is_empty = (roles == Role.EMPTY) & (grid.numbers > self.header.end)
        is_below = (grid.numbers > self.last_data_row) & is_last
        is_above = np.zeros(len(grid), bool)
        if len(rows) and not self.data_rows:
            is_above[: rows[0]] = True
        self.empty_above.update(grid.widths[is_empty & is_above].tolist())
        self.empty_inside.update(grid.widths[is_empty & ~is_above & ~is_below].tolist())
        self.empty_below.update(grid.widths[is_empty & is_below].tolist())

        self._add_cells(grid, rows)
        self._add_lengths(grid, rows)
        self._add_ranks(grid, rows)
        self.data_rows += len(rows)

    def _add_cells(self, grid: Grid, rows: IntArray) -> None:
        for position in range(grid.reaches[rows].max(initial=0)):
            cells = grid.column(position, rows)
            self.sketches[position].add(cells)
            # A cell that is alone in its row could not have been seen blank, and would bias the rate.
            is_observed = is_nonempty(cells)
            is_visible = grid.counts[rows] > is_observed
            self.visible_cells[position] += int(is_visible.sum())
            self.observed_cells[position] += int((is_visible & is_observed).sum())

    def _add_lengths(self, grid: Grid, rows: IntArray) -> None:
        codes = grid.widths[rows] * (self.max_reach + 1) + grid.reaches[rows]
        _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        for row, count in zip(rows[firsts], counts.tolist(), strict=True):
            length = int(grid.widths[row]), int(grid.reaches[row])
            self.length_counts[length] += count
            self.first_with_length.setdefault(length, int(grid.numbers[row]))

    def _add_ranks(self, grid: Grid, rows: IntArray) -> None:
        """Follow a first column that counts the rows, with ties, and leaves only the last ones unranked."""
        if self.ranked_rows is None or not self.classifier.label_columns:
            return
        cells = grid.column(self.classifier.label_columns[0], rows)
        cells = cells[: is_nonempty(cells).sum()]
        if not len(cells):
            return
        if self.ranked_rows < self.data_rows or not matches(cells, "[0-9]{1,9}").all():
            self.ranked_rows = None
            return
        ranks = np.asarray(cells.cast(pa.int64()))
        expected = self.ranked_rows + 1 + np.arange(len(ranks))
        is_tied = np.append(ranks[0] < expected[0], np.diff(ranks) == 0)
        self.ranked_rows = self.ranked_rows + len(ranks) if ((ranks == expected) | is_tied).all() else None

    def outline(self) -> FileLayout:
        blank_rows = self._choose_blank_rows()
        rows = self.data_rows + self._count_blank_rows(blank_rows)
        if not rows:
            raise TrebError("The file has a header but no rows of data.")
        if not self.profile.is_sheet:
            self._check_lengths()

        names = self.header.names + [""] * (len(self.sketches) - len(self.header.names))
        texts = [self.sketches[position].texts() for position in range(len(names))]
        used = [position for position, name in enumerate(names) if name or self.sketches[position].cells]
        notes = self._find_note_columns(used[1:], names, texts, rows)
        kept = set(used).difference(notes)
        positions = {name: position for position, name in enumerate(unique_names(names)) if position in kept}
        first_name, first = next(iter(positions.items()))
        kind = self._first_column_kind(first, names, texts[first], rows)
        return FileLayout(
            self.header.end,
            self.last_data_row,
            np.array(self.skipped, np.int64),
            self.columns,
            blank_rows,
            rows,
            positions,
            texts={name: texts[position] for name, position in positions.items()},
            kinds={first_name: kind} if kind else {},
            notices=list(self._notices(blank_rows, notes, first_name if kind == "input" else None)),
        )

    def _choose_blank_rows(self) -> BlankRows:
        is_sheet, has_model = self.profile.is_sheet, bool(self.options.fitted)
        any_width = range(sys.maxsize)
        if self.max_reach == 1:  # in a single column, a blank is an empty line unless it is quoted
            if self.data_rows:
                return BlankRows(inside=any_width, below=range(1, 2))
            return BlankRows(below=any_width) if has_model else BlankRows()

        full_width = any_width if is_sheet else range(self.max_reach, sys.maxsize)
        are_new_rows = has_model and not is_sheet  # for a saved model to fill
        if not self.data_rows:
            return BlankRows(below=full_width) if are_new_rows else BlankRows()
        # An empty row below the data may only set notes, or another table, apart.
        has_notes = bool(self.skipped) and self.skipped[-1] > self.last_data_row
        is_followed = is_sheet or has_notes or self.other_table or self.columns
        below = NO_WIDTH if is_followed else full_width
        run = _count_widths(self.empty_below, below)
        if are_new_rows:  # spreadsheets pad the end with a run of them
            return BlankRows(full_width, below if run == 1 else NO_WIDTH)

        # Otherwise they must be as few as the other blanks would leave, if columns are blank independently.
        probability = math.prod(
            1 - self.observed_cells[position] / count
            for position, count in self.visible_cells.items()
            if count
        )
        blank_rows = BlankRows(full_width, below if probability**run >= MIN_RUN_PROBABILITY else NO_WIDTH)
        count = self._count_blank_rows(blank_rows)
        expected = probability * (self.data_rows + count)
        return blank_rows if count <= expected + MAX_BLANK_ROW_Z * math.sqrt(expected) else BlankRows()

    def _count_blank_rows(self, blank_rows: BlankRows) -> int:
        inside = _count_widths(self.empty_above + self.empty_inside, blank_rows.inside)
        return inside + _count_widths(self.empty_below, blank_rows.below)

    def _check_lengths(self) -> None:
        """Refuse a line of data with too few fields or too many."""
        needed = len(self.header.names) or min(self.profile.width, len(self.sketches))
        extra_columns = [
            sketch for position, sketch in self.sketches.items() if position >= self.header.max_fields
        ]
        # A cell too many would push a number past the last name, so words there are only remarks.
        has_remarks = self.profile.holds_values(needed - 1) and all(
            is_word(cell) for sketch in extra_columns for cell in sample_texts(sketch.texts().distinct)
        )
        ragged = [
            (width, reach)
            for width, reach in self.length_counts
            if width < needed or (reach > self.header.max_fields and not has_remarks)
        ]
        if ragged:
            first = min(ragged, key=self.first_with_length.__getitem__)
            count = sum(self.length_counts[length] for length in ragged)
            more = f" Lines like it: {count:,}." if count > 1 else ""
            raise TrebError(
                f"Line {self.first_with_length[first]} has {first[0]} fields, but the table has "
                f"{needed} columns.{more} Correct it, or check `delimiter` and `header_row`."
            )

    def _find_note_columns(
        self, positions: list[int], names: list[str], texts: list[Texts], rows: int
    ) -> list[int]:
        """Find the columns that some lines do not reach, or that have no name and hold marks or remarks."""
        shortest = len(names)
        if not self.profile.is_sheet:
            shortest = min((width for width, _ in self.length_counts), default=shortest)

        def holds_notes(position: int) -> bool:
            if names[position] or not any(names):
                return False
            cells, filled_share = sample_texts(texts[position].distinct), texts[position].counts.sum() / rows
            if are_footnote_marks(cells):
                return bool(filled_share < NEARLY_ALL)
            has_values = any(cell_type(cell) in VALUE_TYPES for cell in cells)
            is_past_last_name = not any(names[position:])
            return bool(filled_share < 0.5) and (is_past_last_name or not has_values)

        return [position for position in positions if position >= shortest or holds_notes(position)]

    def _first_column_kind(self, position: int, names: list[str], texts: Texts, rows: int) -> str | None:
        """Return "ignore" for row names from R or pandas, and "input" for ranks or the names of groups."""
        sketch, is_unnamed = self.sketches[position], not names[position]
        if is_unnamed and self.header.number is not None and not sketch.repeats and rows - sketch.cells <= 1:
            return "ignore"
        holds_ranks = MIN_COMPARED_ROWS <= (self.ranked_rows or 0) < min(rows, 2 * len(texts.distinct))
        holds_side_headings = is_unnamed and any(names) and 2 * sketch.cells < rows
        return "input" if holds_ranks or holds_side_headings or self.classifier.has_group_column else None

    def _notices(
        self, blank_rows: BlankRows, note_columns: list[int], group_column: str | None
    ) -> Iterator[Notice]:
        unit, layout, not_read = self.profile.unit, NoticeKind.FILE_LAYOUT, NoticeKind.ROWS_NOT_READ
        if self.header.number is None and not self.options.no_header:
            yield Notice(layout, "No header was found, so the columns are numbered. `header_row` names one.")
        if skipped := [number for number in self.skipped if number != self.header.number]:
            yield Notice(
                not_read, f"Not read as data (titles, units, notes or totals): {unit} {join_some(skipped)}."
            )
        if note_columns:
            listed = join_some(position + 1 for position in note_columns)
            yield Notice(
                layout, f"Not read as data (footnote marks or remarks with no name): column {listed}."
            )
        if group_column:
            yield Notice(
                layout, f"Column {group_column!r} only ranks or groups the rows, so its empty cells stay."
            )
        if self.other_table:
            yield Notice(
                not_read, f"Another table starts on {unit} {self.other_table}, and is left as it is."
            )
        if self.columns:
            span = f"{self.columns.start + 1} to {self.columns.stop}"
            yield Notice(layout, f"Only columns {span} are read. The table beside them is left as it is.")
        if count := self._count_blank_rows(blank_rows):
            yield Notice(layout, f"Wholly empty {unit}s are read as rows of blanks: {count:,}.")
        padding = self.empty_inside.total() - _count_widths(self.empty_inside, blank_rows.inside)
        for width, count in self.empty_below.items():
            if width > 1 and width not in blank_rows.below:  # bare line ends at the bottom are no rows
                padding += count
        if padding:
            yield Notice(layout, f"Wholly empty {unit}s are taken for padding, and stay empty: {padding:,}.")


def _count_widths(by_width: Counter[int], widths: range) -> int:
    return sum(count for width, count in by_width.items() if width in widths)

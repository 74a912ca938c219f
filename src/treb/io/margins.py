"""What lies in and around a table and is no data: headings, totals, notes, footnote marks and other tables.

Each is told by how it differs from the table's first rows, so a file is read alike whole or streamed.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import compress, groupby, pairwise, takewhile, zip_longest

import numpy as np
import pyarrow.compute as pc

from treb.io.grid import Grid
from treb.io.header import HeaderBlock, Profile, are_marks, are_sorted, padded, pattern, shape
from treb.parse.column import as_number
from treb.parse.texts import Texts, flags, matches, sample
from treb.util.arrays import BoolArray, IntArray

MAX_ROWS_BELOW, ROWS_AHEAD = 150, 20
MOST_STUBS = 3  # the columns at the left, which name the rows
RARE = 0.02  # the most chance that blanks alone would leave a row as bare as a heading
UNLIKELY = 0.001
MOST, NEARLY_ALL = 0.75, 0.9
MINOR_BLOCK = 0.1  # a block with less than this share of the fullest one's cells is not the table

_NOTE = re.compile(r"(?i)[#*†©`]|(notes?|sources?)\b|[^:]+:( |$)")
_PRINTED_BLANK = re.compile(r"\.{2,}|[:\u2013\u2014\u2026]")
_TOTAL = re.compile(
    r"(?i)((grand |sub[- ]?)?totals?(,? (\(|all |for |of ).*)?|sum|summe|gesamt|mean|median|average):?"
)
# The patterns below are read by both Python's and Arrow's regular expressions.
_SUBTOTAL = (
    r"(?i)(\S+ ){0,3}(sub[- ]?totals?|grand total|zwischensumme|sous-total)(:|,? (\(|for |of |- ).*| \S+)?"
)
_MAYBE_TOTAL = rf"{_SUBTOTAL}|(.* )?(totals?|sum|summe|gesamt|insgesamt):?|total\b.*"


class Body:
    """The habits of the rows under the header, by which other rows are judged."""

    def __init__(self, top: HeaderBlock) -> None:
        self.top, self.profile = top, top.profile
        rows = padded(top.body, top.width)
        used = [at for at, kind in enumerate(self.profile.shapes) if kind != "empty" and at < top.width]
        words = takewhile(lambda at: not self.profile.holds_values(at), used[1:MOST_STUBS])
        self.stubs = [*used[:1], *words]
        self.stubs = self.stubs if len(self.stubs) < len(used) else used[:1]
        worded = [at for at in used if at not in self.stubs and not self.profile.holds_values(at)]
        # Where a row may be called a total.
        self._labelled = sorted({*self.stubs, *used[:2], *worded[:MOST_STUBS]})
        self._others = others = [at for at in used if at not in self.stubs]
        is_bare = [not any(row[at] for at in others) for row in rows]
        full = [row for row, bare in zip(rows, is_bare, strict=True) if not bare]
        self._labels = {at: Counter(pattern(row[at]) for row in full) for at in self.stubs}
        plain = [row for row in full if not self._says_total(row)]
        empty = {at: sum(not row[at] for row in plain) / max(len(plain), 1) for at in used}
        self._always = [at for at in self._labelled if not empty[at] and (at in self.stubs or at in worded)]
        self._may_have_headings = (
            bool(others)
            and 2 * len(full) > max(len(rows), 6)
            and math.prod(empty[at] for at in others) < RARE
        )
        values = {row[at] for row in full for at in others if self.profile.holds_values(at)}
        # A publisher who prints every blank as .. would have printed those of a real row too.
        prints_blanks = "" not in values and any(map(_PRINTED_BLANK.fullmatch, values))
        self._has_sections = prints_blanks or (bool(others) and self._are_sections(rows, is_bare))
        self._bare_in_capitals = sum("".join(row).isupper() for row in compress(rows, is_bare))
        self.names_groups = bool(others) and self._names_groups(full)
        self._double_spaced = top.is_double_spaced
        totals = [row for row in full if self._says_total(row)]
        self._has_totals = bool(totals)
        self._totals_are_apart = self._are_apart(totals) or self._add_up(rows, is_bare)

    def _are_sections(self, rows: list[list[str]], is_bare: list[bool]) -> bool:
        """Whether the first column shows that the rows with only a name divide the table into sections.

        It does if it numbers the other rows without counting these, or starts again under each of them.
        """
        first, starts = self.stubs[0], list(compress(range(len(rows)), is_bare))
        labels = [row[first] for row, bare in zip(rows, is_bare, strict=True) if not bare]
        if self.profile.holds_values(first):
            ranks = ["0", *takewhile(bool, labels)]
            is_counted = (
                rank in (str(place), above) for place, (above, rank) in enumerate(pairwise(ranks), 1)
            )
            return starts[:1] == [0] and len(set(ranks)) > len(labels) / 2 and all(is_counted)
        names = {rows[at][first] for at in starts}.difference(labels)
        sections = [
            [row[first] for row in rows[start + 1 : end]] for start, end in pairwise([*starts, len(rows)])
        ]
        if len(names) < max(len(starts), 2) or starts[0] > 0 or not all(sections):
            return False
        if len({section[0] for section in sections}) == 1:
            return True
        return are_sorted(*sections) and all(below[0] < above[-1] for above, below in pairwise(sections))

    def _names_groups(self, rows: list[list[str]]) -> bool:
        """Whether the first column is written only where the second starts anew, as a year beside months."""
        first, second = [*self.stubs[:1], *sorted([*self.stubs[1:], *self._others])][:2]
        starts = [row for row in rows if row[first]]
        if len(starts) < 2 or 2 * len(starts) > len(rows) or not rows[0][first]:
            return False
        again = [row for row in rows if row[second] == rows[0][second] != ""]
        both = sum(bool(row[first]) for row in again)
        return both >= MOST * max(len(starts), len(again)) and (len(starts) / len(rows)) ** both < RARE

    def data(self, grid: Grid, rows: IntArray, after_gap: BoolArray) -> IntArray:
        """The rows, less repeated headers, headings and subtotals. `after_gap` is by row of the grid."""
        others = [_repeats(grid, rows, header) for header in self.top.rows]
        if self._may_have_headings:
            bare = rows[grid.counts[rows] <= len(self.stubs)]
            bare = bare[grid.counts[bare] == sum(grid.given(at, bare).astype(int) for at in self.stubs)]
            others.append(bare[np.array([self._is_heading(grid, at, after_gap[at]) for at in bare], bool)])
        for position in self._labelled if self._others else ():
            others.append(self._totals(grid, rows, position))
        return rows[~np.isin(rows, np.concatenate([rows[:0], *others]))]

    def _is_heading(self, grid: Grid, row: int, after_gap: bool) -> bool:
        """A row of names alone may also be one whose values are all blank, so it takes another sign."""
        cells = {at: cell for at, cell in enumerate(grid.row(row)) if cell}
        alike = max(self._labels[at][pattern(cell)] for at, cell in cells.items())
        # A section of one row may have that row's name.
        if alike > self._has_sections or "marker" in map(shape, cells.values()):
            return False
        position, text = min(cells.items())
        if self.profile.holds_values(position):
            return shape(text) == "word"
        is_short = not self.top.padded and grid.widths[row] == 1
        # One word in capitals may be a name such as NVIDIA.
        is_in_capitals = (
            text.isupper()
            and len(text) > 4
            and (" " in text or self._bare_in_capitals > 1)
            and not any(label.isupper() for label in self._labels[position])
        )
        is_apart = after_gap and not self._double_spaced
        is_marked = is_in_capitals or text.startswith("# ") or text.endswith(":")
        return bool(self._has_sections or is_apart or is_short or is_marked)

    def _totals(self, grid: Grid, rows: IntArray, position: int) -> IntArray:
        cells = grid.column(position, rows)
        if self.profile.holds_values(
            position
        ):  # where nearly every text differs, and few start with a letter
            return rows[matches(cells, _MAYBE_TOTAL)] if (pc.max(cells).as_py() or "") >= "A" else rows[:0]
        texts = Texts.of(cells)
        found = matches(texts.distinct, _MAYBE_TOTAL if self._totals_are_apart else _SUBTOTAL)[texts.codes]
        if not self._has_totals:  # the first come too late to be compared with each other
            plain = np.flatnonzero(matches(texts.distinct, "(?i)totals?:?")[texts.codes])
            for at in self._always:
                found[plain] |= ~grid.given(at, rows[plain])
        return rows[found]

    def _says_total(self, row: list[str]) -> bool:
        return any(re.fullmatch(_MAYBE_TOTAL, row[at]) for at in self._labelled)

    def _are_apart(self, totals: list[list[str]]) -> bool:
        """Whether all lack a label that the other rows have. Beside Male and Female, Total is a label."""
        return bool(totals) and any(not any(row[at] for row in totals) for at in self._always)

    def _add_up(self, rows: list[list[str]], is_bare: list[bool]) -> bool:
        """Whether most totals hold the sum of three or more rows above them."""
        ends = [at for at, row in enumerate(rows) if is_bare[at] or self._says_total(row)]
        found = [
            end - start > 3
            and any(_is_sum([row[at] for row in rows[start + 1 : end + 1]]) for at in self._others)
            for start, end in pairwise([-1, *ends])
            if not is_bare[end]
        ]
        return 2 * sum(found) > len(found)

    def end(self, grid: Grid, is_last: bool) -> int | None:
        """The row of the grid at which another table starts, below an empty row."""
        used = np.flatnonzero((grid.counts > 0) & (grid.numbers > self.top.end))
        places = np.flatnonzero(np.diff(used) > 1) + 1
        if self._double_spaced or not self._others:
            places = np.flatnonzero(np.diff(used) > 2) + 1
        for place in places[places < len(used) - (0 if is_last else ROWS_AHEAD)].tolist():
            if self._is_other_table(
                grid, used[max(0, place - MAX_ROWS_BELOW) : place], used[place : place + ROWS_AHEAD]
            ):
                return int(used[place])
        return None

    def _is_other_table(self, grid: Grid, above: IntArray, rows: IntArray) -> bool:
        """It has a header of its own, or under a title it leaves the table's first column empty."""
        first = next((at for at, row in enumerate(rows[:MOST_STUBS]) if grid.counts[row] > 1), None)
        if first is None or first + 1 == len(rows) or not self.stubs:
            return False
        row, is_titled = grid.row(rows[first]), first > 0
        if row in self.top.rows:
            return False
        below = rows[first:][grid.counts[rows[first:]] > 1]
        above = above[grid.counts[above] > 1]
        is_keyed = grid.given(self.stubs[0], above).sum() > NEARLY_ALL * len(above)
        if is_keyed and is_titled and len(below) > 2 and not grid.given(self.stubs[0], below).any():
            return True
        if self.profile.counts_columns(row):
            return True
        names = [cell for at, cell in enumerate(row) if cell and self.profile.holds_values(at)]
        if not names or any(shape(cell) != "word" or cell[0] in "<>" for cell in names):
            return False
        labels = ((row[at], grid.column(at, above).to_pylist()) for at in self.stubs if any(row[at : at + 1]))
        seen = any(pattern(cell) in map(pattern, others) for cell, others in labels)
        reach = np.median(grid.reaches[below])
        differs = is_titled or len(set(names)) > 1 or reach != len(self.profile.shapes)
        has_figures = any(shape(cell) == "number" for at in below[1:4] for cell in grid.row(at))
        return bool(not seen and differs and has_figures)


def _is_sum(cells: list[str]) -> bool:
    """Whether the last is the sum of the others, of which some may be blank."""
    *parts, total = (as_number(cell.replace(",", "")) for cell in cells)
    given = [part for part in parts if part is not None]
    if not total or len(given) < 2:
        return False
    return math.isclose(sum(given) * len(parts) / len(given), total, rel_tol=1.005 - len(given) / len(parts))


def _repeats(grid: Grid, rows: IntArray, header: list[str]) -> IntArray:
    """Files that were joined end to end repeat their header, and so do printed pages."""
    repeats = rows[grid.reaches[rows] == len(header)] if len(header) > 1 else rows[:0]
    for position, name in enumerate(header):
        if len(repeats):
            repeats = repeats[flags(pc.equal(grid.column(position, repeats), name))]
    return repeats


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
    shapes = Counter(shape(cell) for at, cell in cells.items() if profile.holds_values(at))
    prose = shapes["word"] > shapes["number"] + shapes["date"]
    is_rule = (
        len(cells) == 1
        and bool(re.fullmatch("[-=_*]{3,}", text))
        and (ragged or not profile.holds_values(position))
    )  # a line of dashes
    if is_rule or (prose and ragged):
        return True
    if not len(full_rows):
        return False
    if shape(text) != "word":  # a figure that was jotted down below the table
        is_keyless = position > 0 and grid.given(0, full_rows).all() and 2 * len(cells) <= profile.fullest
        return bool(is_keyless and _is_set_apart(rows, full_rows))
    column = grid.column(position, full_rows)
    above = column[-MAX_ROWS_BELOW:].to_pylist()
    if len(cells) == 1 and not any(above) and not profile.holds_values(position):  # in a column for notes
        return bool(grid.counts[full_rows[-MAX_ROWS_BELOW:]].min() > 1)
    if prose and profile.holds_values(position) and _is_set_apart(rows, full_rows[:-1]):
        return True
    if flags(pc.equal(column, text)).any():
        return False
    marked = bool(_NOTE.match(text)) and not any(map(_NOTE.match, above))
    if _TOTAL.fullmatch(text) and len(cells) > 1:
        return True
    if not ragged and 2 * len(cells) > profile.fullest:
        return prose and marked
    words = text.split()
    is_long = len(words) > 1 + max(len(cell.split()) for cell in above)
    # Most words of a long name, such as Saint Vincent and the Grenadines, start with a capital.
    is_sentence = is_long and 2 * sum(word[0].isupper() for word in words) <= len(words)
    lone = len(cells) == 1 and (ragged or is_sentence or prose)
    return marked or lone or _is_set_apart(rows, full_rows)


def _is_set_apart(rows: IntArray, full_rows: IntArray) -> bool:
    """Whether an empty row follows the last full one, in a table that is not double-spaced."""
    together = np.diff(rows) == 1
    return bool(len(full_rows) and together.any() and not together[rows[1:] > full_rows[-1]].all())


def is_margin(texts: Texts, rows: int, is_outside: bool) -> bool:
    """Whether a column with no name holds footnote marks or remarks. One `is_outside` the named columns."""
    cells = sample(texts.distinct)
    are_words = not any(shape(cell) in ("number", "date") for cell in cells)
    share = NEARLY_ALL if are_marks(cells) else 0.5 * (are_words or is_outside)
    return bool(texts.counts.sum() < share * rows)


def own_columns(top: HeaderBlock, grids: Callable[[], Iterable[Grid]]) -> range | None:
    """Those of the table, if another stands beside it, past an empty column."""
    is_used = [any(cells) for cells in zip_longest(*top.rows[-1:], *top.body, fillvalue="")]
    runs = [[at for at, _ in run] for used, run in groupby(enumerate(is_used), lambda each: each[1]) if used]
    blocks = [range(run[0], run[-1] + 1) for run in runs if len(run) > 1]
    if len(blocks) < 2:
        return None
    rows, ends = Counter[range](), Counter[range]()  # of the rows that have several cells in a block
    seen = 0
    for grid in grids():
        used = np.flatnonzero((grid.counts > 1) & (grid.numbers > top.end))
        for block in blocks:
            places = np.flatnonzero(sum(grid.given(at, used).astype(int) for at in block) > 1)
            rows[block] += len(places)
            ends[block] = seen + int(places[-1]) + 1 if len(places) else ends[block]
        seen += len(used)
    most = max(rows[block] * len(block) for block in blocks)
    main = next(block for block in blocks if rows[block] * len(block) >= MINOR_BLOCK * most)

    def is_apart(block: range) -> bool:
        """It names its rows anew, and ends elsewhere than chance would have it, or repeats the first name."""
        short, long = sorted((main, block), key=ends.__getitem__)
        absent = 1 - rows[short] / (ends[short] + 1)
        names = [top.names[each.start] if each.start < len(top.names) else "" for each in (main, block)]
        extra = ends[long] - ends[short]
        labelled = sum(map(top.profile.holds_values, block)) and not top.profile.holds_values(block.start)
        if (
            not (labelled or not names[1] or 2 * extra > ends[long])
            or 2 * rows[block] < ends[block] > 2 * rows[main] / 3
        ):
            return bool(names[0]) and names[0] == names[1]
        return (extra > 1 and absent**extra < UNLIKELY) or (bool(names[0]) and names[0] == names[1])

    apart = [block for block in blocks if block != main and is_apart(block)]
    start = max((block.stop for block in apart if block.start < main.start), default=0)
    stop = min((block.start for block in apart if block.start > main.start), default=len(is_used))
    return range(start, stop) if apart else None

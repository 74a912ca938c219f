"""Text whose columns are lined up with spaces. A cell may be absent, or have spaces of its own."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from treb.io.grid import CellType, cell_type, is_word

MIN_DATA_LINES = 3
MAX_HEADER_LINES = 6  # lines that lie further above the data are notes
MAX_CROSSING_SHARE = 0.05  # of the lines, which may cross the gaps between columns as notes do

_WORD = re.compile(r"\S+")
_COMMENT = re.compile("^([#%;!]+|//)")

Span = tuple[int, int]  # the start and the end of some characters of a line


@dataclass(frozen=True)
class Alignment:
    spans: tuple[Span, ...]  # the characters that each column's cells take
    edges: tuple[tuple[int, bool], ...] = ()  # where each column's cells line up, and whether on their left
    captions: tuple[str, ...] = ()  # the lines just above the data, which may be names even in a comment
    notes: frozenset[str] = frozenset()  # the lines that lie too far above the data to be its names

    def cells(self, line: str) -> list[str]:
        """Split a line. A title or a note is one cell."""
        is_comment = bool(_COMMENT.match(line))
        if line in self.notes or (is_comment and line not in self.captions):
            return [line.strip()]
        located = self.locate_cells(line)
        if is_comment or not (len(located) == len(line.split()) or _is_data_line(line)):
            return self._split_names(line, is_comment)
        return self._cut(line, located) if located else line.split()

    def _split_names(self, line: str, is_comment: bool) -> list[str]:
        """Split a line of names or of prose. Names may be commented out, or be wider than their columns."""
        uncommented = _COMMENT.sub(lambda mark: " " * len(mark[0]), line)
        words, located, width = uncommented.split(), self.locate_cells(uncommented), len(self.spans)
        spans = [span for position, span in located.items() if position < width]
        gaps = _gaps(spans)
        is_prose = len(words) > len(located) and bool(gaps) and 2 * gaps.count(1) >= len(gaps)
        if not located or is_prose or len(words) == width > len(located):
            for names in (re.split("  +", uncommented.strip()), words):
                if len(names) == width:
                    return names
            return [line.strip()]
        return [line.strip()] if is_comment and len(located) < 2 else self._cut(line, located)

    def _cut(self, line: str, located: Mapping[int, Span]) -> list[str]:
        cells = [""] * max(len(self.spans), max(located) + 1)
        for position, (start, end) in located.items():
            cells[position] = line[start:end]
        return cells

    def insert_fills(self, line: str, fills: Mapping[int, str]) -> str:
        """Put the fills in. Each takes its room from the spaces beside it, so the other cells stay put."""
        located = self.locate_cells(line) or dict(enumerate(word.span() for word in _WORD.finditer(line)))
        for position in sorted(fills, reverse=True):
            text = fills[position]
            edge, is_left_aligned = self.edges[min(position, len(self.edges) - 1)]
            start, end = located.get(position, (edge, edge))
            before, after = line[:start].ljust(start), line[end:]

            # Leave a space after the cell to the left, and room for any fill that is still to go there.
            min_start = len(before.rstrip(" ")) + (1 if before.strip() else 0)
            if absent := [other for other in fills if other < position and other not in located]:
                min_start = max(min_start, self.spans[max(absent)][1] + 1)
            start = max(min_start, start if is_left_aligned else end - len(text))

            rest = after.lstrip(" ")
            line = before[:start].ljust(start) + text + (" " if rest else "")
            line = line.ljust(end + len(after) - len(rest)) + rest
        return line

    @cached_property
    def _bounds(self) -> list[int]:
        return [bound for span in self.spans for bound in span]

    def locate_cells(self, line: str) -> dict[int, Span]:
        """Return each cell's span by its column, or none if the line does not keep to the columns.

        Whatever starts past the last column is one more cell.
        """
        located: dict[int, Span] = {}
        bounds, width, previous = self._bounds, len(self.spans), -1
        for word in _WORD.finditer(line):
            start, end = word.span()
            position = bisect(bounds, start) // 2  # the first column that ends after the word starts
            left = (bisect(bounds, end - 1) - 1) // 2  # the last column that starts before the word ends
            if position < left:
                return {}
            if position > left >= 0:  # it lies in the gap between the two
                continues_left = left == previous and start == located[left][1] + 1
                is_nearer_left = (
                    position < width and start - self.spans[left][1] < self.spans[position][0] - end
                )
                starts_phrase = re.match(r" \S", line[end : end + 2])  # as St. does in St. Lawrence
                if continues_left or (is_nearer_left and not starts_phrase):
                    position = left
            if position == previous:  # a cell may have several words, but not two numbers
                start = located[position][0]
                first_word = line[start:].split()[0]
                if position < width and cell_type(first_word) is cell_type(word[0]) is not CellType.WORD:
                    return {}
            located[position] = (start, end)
            previous = position
        return located


def detect_alignment(lines: list[str]) -> Alignment | None:
    """Find the columns by the lines that hold numbers. Return None unless nearly all keep to them."""
    data = [line for line in lines if not _COMMENT.match(line) and _is_data_line(line)]
    text = "".join(data)
    if len(data) < MIN_DATA_LINES or "  " not in text or '"' in text or "\t" in text:
        return None
    spans = _column_spans(data)
    located = list(map(Alignment(tuple(spans)).locate_cells, data))
    if len(spans) < 2 or sum(map(bool, located)) < (1 - MAX_CROSSING_SHARE) * len(data):
        return None
    edges = [
        _common_edge([cells[position] for cells in located if position in cells] or [span])
        for position, span in enumerate(spans)
    ]
    fitting = {line for line, cells in zip(data, located, strict=True) if len(cells) > len(spans) / 2}
    above = _lines_above_data(lines, fitting)

    # In "Site 12" one space parts two words of a cell, where the columns are parted by more.
    first_gap, *other_gaps = _gaps(spans)
    is_split = first_gap == 1 < min(other_gaps, default=0) and is_word(data[-1].split()[0])
    if is_split and above and len(above[-1].split()) < len(spans):
        start, end = spans[0][0], spans[1][1]
        spans[:2] = [(start, end)]
        edges[:2] = [(start, True)]
    notes = frozenset(above[:-MAX_HEADER_LINES]) - fitting
    return Alignment(tuple(spans), tuple(edges), tuple(above[-2:]), notes)


def _column_spans(lines: list[str]) -> list[Span]:
    """Return the runs of characters in which more than a few lines have text."""
    taken = np.zeros(max(map(len, lines)) + 2, int)  # with a free character on either side
    for line in lines:
        for word in _WORD.finditer(line):
            taken[word.start() + 1 : word.end() + 1] += 1
    bounds = np.flatnonzero(np.diff(taken > MAX_CROSSING_SHARE * len(lines))).tolist()
    return list(zip(bounds[::2], bounds[1::2], strict=True))


def _common_edge(cells: list[Span]) -> tuple[int, bool]:
    [(start, same_starts)] = Counter(start for start, _ in cells).most_common(1)
    [(end, same_ends)] = Counter(end for _, end in cells).most_common(1)
    return (start, True) if same_starts > same_ends else (end, False)


def _lines_above_data(lines: list[str], fitting: set[str]) -> list[str]:
    """Return the lines above the first run of those that fit the columns. A note may fit too, but alone."""
    lines = [line for line in lines if _COMMENT.sub("", line).strip()]
    run = next(
        (index for index in range(len(lines)) if fitting.issuperset(lines[index : index + MIN_DATA_LINES])), 0
    )
    just_above = range(max(0, run - MAX_HEADER_LINES), run)
    return lines[: next((index for index in just_above if lines[index] in fitting), run)]


def _gaps(spans: Iterable[Span]) -> list[int]:
    return [after[0] - before[1] for before, after in pairwise(spans)]


def _is_data_line(line: str) -> bool:
    """Return whether half of the words are values or markers, or a third where they are widely spaced."""
    types = Counter(map(cell_type, line.split()))
    values = types[CellType.NUMBER] + types[CellType.DATE]
    max_words_per_value = 3 if "  " in line.strip() else 2
    return values > 0 and 1 < types.total() <= max_words_per_value * (values + types[CellType.MARKER])

"""Text whose columns are lined up with spaces. A cell may be absent, or have spaces of its own."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from treb.io.header import shape

FEWEST_LINES, MOST_CAPTIONS = 3, 6
ODD_LINES = 0.05  # the share that may cross the gaps between columns, as notes do
_WORD, _COMMENT = re.compile(r"\S+"), re.compile("^([#%;!]+|//)")

Span = tuple[int, int]


@dataclass(frozen=True)
class Alignment:
    spans: tuple[Span, ...]  # the characters that each column's cells take
    margins: tuple[tuple[int, bool], ...] = ()  # where each column's cells line up, and whether on their left
    captions: tuple[str, ...] = ()  # the lines just above the data, which may be names even in a comment
    notes: frozenset[str] = frozenset()  # the lines that lie too far above the data to be its names

    @classmethod
    def of(cls, lines: list[str]) -> Self | None:
        """By the lines that hold figures. None unless each of those keeps to a column of its own."""
        data = [
            found
            for line in lines
            if not _COMMENT.match(line) and _holds_figures(found := list(_WORD.finditer(line)))
        ]
        text = "".join(words[0].string for words in data)
        if len(data) < FEWEST_LINES or "  " not in text or '"' in text or "\t" in text:
            return None
        taken = np.zeros(max(words[-1].end() for words in data) + 2, int)
        for word in (word for words in data for word in words):
            taken[word.start() + 1 : word.end() + 1] += 1
        edges = np.flatnonzero(np.diff(taken > ODD_LINES * len(data))).tolist()
        spans = list(zip(edges[::2], edges[1::2], strict=True))
        draft = cls(tuple(spans))
        placed = [each for words in data if (each := draft._placed(words))]
        if len(spans) < 2 or len(placed) < (1 - ODD_LINES) * len(data):
            return None
        margins = []
        for position in range(len(spans)):
            cells = [each[position] for each in placed if position in each] or [spans[position]]
            (start, starts), (end, ends) = (
                Counter(each).most_common(1)[0] for each in zip(*cells, strict=True)
            )
            margins.append((start, True) if starts > ends else (end, False))
        # Notes may hold figures too, but seldom in several lines running.
        fitting = {words[0].string for words in data if len(draft._placed(words) or ()) > len(spans) / 2}
        lines = [line for line in lines if _COMMENT.sub("", line).strip()]
        first = next((at for at in range(len(lines)) if fitting.issuperset(lines[at : at + FEWEST_LINES])), 0)
        first = next(
            (at for at in range(max(0, first - MOST_CAPTIONS), first) if lines[at] in fitting), first
        )
        names = lines[:first]
        # In "Site 12" one space parts two words of a cell, where the columns are parted by more.
        gaps = [after[0] - before[1] for before, after in pairwise(spans)]
        is_split = gaps[0] == 1 < min(gaps[1:], default=0) and shape(data[-1][0][0]) == "word"
        if is_split and names and len(names[-1].split()) < len(spans):
            spans[:2], margins[:2] = [(spans[0][0], spans[1][1])], [(spans[0][0], True)]
        return cls(
            tuple(spans), tuple(margins), tuple(names[-2:]), frozenset(names[:-MOST_CAPTIONS]) - fitting
        )

    def cells(self, line: str) -> list[str]:
        """A title or a note is one cell. Names may be commented out, or be wider than their columns."""
        if line in self.notes or (_COMMENT.match(line) and line not in self.captions):
            return [line.strip()]
        words = list(_WORD.finditer(line))
        placed, width = self._placed(words), len(self.spans)
        is_plain = len(placed or ()) == len(words) or _holds_figures(words)
        if _COMMENT.match(line) or not is_plain:
            words = list(_WORD.finditer(_COMMENT.sub(lambda mark: " " * len(mark[0]), line)))
            placed = self._placed(words)
            ends = [span for at, span in (placed or {}).items() if at < width]
            runs_on = (
                2 * sum(after[0] - before[1] == 1 for before, after in pairwise(ends)) >= len(ends) - 1 > 0
            )
            if not placed or (runs_on and len(words) > len(placed)) or len(words) == width > len(placed):
                text = _COMMENT.sub("", line).strip()
                return next(
                    (each for each in (re.split("  +", text), text.split()) if len(each) == width),
                    [line.strip()],
                )
            if _COMMENT.match(line) and len(placed) < 2:
                return [line.strip()]
        if not placed:
            return [word[0] for word in words]
        cells = [""] * max(width, max(placed) + 1)
        for position, (start, end) in placed.items():
            cells[position] = line[start:end]
        return cells

    def filled(self, line: str, fills: Mapping[int, str]) -> str:
        """A fill takes its room from the spaces beside it, so the other cells stay where they are."""
        words = list(_WORD.finditer(line))
        placed = self._placed(words) or {position: word.span() for position, word in enumerate(words)}
        for position in sorted(fills, reverse=True):
            text, (edge, is_left) = fills[position], self.margins[min(position, len(self.margins) - 1)]
            start, end = placed.get(position, (edge, edge))
            before, after = line[:start].ljust(start), line[end:]
            least = len(before.rstrip(" ")) + bool(before.strip())
            if absent := [at for at in fills if at < position and at not in placed]:
                least = max(least, self.spans[max(absent)][1] + 1)
            start = max(least, start if is_left else end - len(text))
            rest = after.lstrip(" ")
            line = (before[:start].ljust(start) + text + " " * bool(rest)).ljust(
                end + len(after) - len(rest)
            ) + rest
        return line

    @cached_property
    def _edges(self) -> list[int]:
        return [edge for span in self.spans for edge in span]

    def _placed(self, words: list[re.Match[str]]) -> dict[int, Span] | None:
        """Each cell's place by its column. Whatever starts past the last column is one more cell."""
        placed: dict[int, Span] = {}
        edges, previous = self._edges, -1
        for word in words:
            start, end = word.span()
            first, last = bisect(edges, start) // 2, (bisect(edges, end - 1) - 1) // 2
            if first < last:
                return None
            position = first
            if first > last >= 0:  # it lies in a gap
                follows = last == previous and start == placed[last][1] + 1
                is_nearer = first < len(self.spans) and start - edges[2 * last + 1] < edges[2 * first] - end
                leads = bool(re.match(r" \S", word.string[end : end + 2]))  # as St. does in St. Lawrence
                position = last if follows or (is_nearer and not leads) else first
            if position == previous:
                start = placed[position][0]
                if (
                    position < len(self.spans)
                    and shape(word.string[start:].split()[0]) == shape(word[0]) != "word"
                ):
                    return None
            placed[position], previous = (start, end), position
        return placed


def _holds_figures(words: list[re.Match[str]]) -> bool:
    shapes = Counter(shape(word[0]) for word in words)
    is_spaced = len(words) > 1 and "  " in words[0].string.strip()
    figures = shapes["number"] + shapes["date"]
    return (
        len(words) > 1
        and figures > 0
        and (3 if is_spaced else 2) * (figures + shapes["marker"]) >= len(words)
    )

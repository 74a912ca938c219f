"""How rows belong together: by group, and in time.

Rows are lined up by group and then by time, ties keeping the table's order. A *series* is one group's
stretch of that line, and a row's *position* is its place on it.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from treb.util.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Links:
    group: IntArray  # (rows,) codes from 0
    time: FloatArray | None = None  # (rows,); a row whose time is NaN is a series by itself
    past_only: bool = False
    # For each code, a hash of the group's key, by which it is known in another table. Only with a time.
    group_hashes: IntArray = field(default_factory=lambda: np.zeros(1, np.int64))

    def __getitem__(self, rows: IntArray) -> Self:
        return replace(self, group=self.group[rows], time=None if self.time is None else self.time[rows])

    @cached_property
    def order(self) -> IntArray:
        """The row at each position."""
        return np.lexsort([self.group] if self.time is None else [self.time, self.group])

    @cached_property
    def position(self) -> IntArray:
        return self.order.argsort()

    @cached_property
    def series(self) -> tuple[IntArray, IntArray]:
        """For each row, the first and last position of its series."""
        return self.runs(np.zeros(len(self.group)))

    def runs(self, marks: FloatArray | IntArray | BoolArray) -> tuple[IntArray, IntArray]:
        """Return each row's run of equal `marks` within its series, as its first and last position."""
        group, marks = self.group[self.order], marks[self.order]
        starts = np.ones(len(group), bool)
        starts[1:] = (group[1:] != group[:-1]) | (marks[1:] != marks[:-1])
        if self.time is not None:
            starts |= np.isnan(self.time[self.order])
        first, run = np.flatnonzero(starts), (starts.cumsum() - 1)[self.position]
        return first[run], np.append(first[1:], len(group))[run] - 1

    def nearest(self, observed: BoolArray) -> tuple[IntArray, IntArray]:
        """Return, for each cell, the nearest row before and after in which its column is observed, or -1."""
        rows, lined_up = len(observed), observed[self.order]
        positions, edge = np.arange(rows)[:, None], np.ones((1, observed.shape[1]), np.int64)
        before = np.vstack([-edge, np.maximum.accumulate(np.where(lined_up, positions, -1))[:-1]])[
            self.position
        ]
        after = np.minimum.accumulate(np.where(lined_up, positions, rows)[::-1])[::-1]
        after = np.vstack([after[1:], rows * edge])[self.position]
        first, last = (end[:, None] for end in self.series)
        order = np.append(self.order, -1)
        return np.where(before >= first, order[before], -1), np.where(after <= last, order[after], -1)

    def gaps(self, blank: BoolArray) -> IntArray:
        """Return the length of the run of blanks that each row is in (so far, if `past_only`)."""
        first, last = self.runs(blank)
        return ((self.position if self.past_only else last) - first + 1) * blank

    def repeated(self, copies: int) -> Self:
        """Return the links of that many stacked copies of the table, which are unrelated to each other."""
        group = np.arange(copies)[:, None] * (self.group.max(initial=0) + 1) + self.group
        return replace(
            self, group=group.ravel(), time=None if self.time is None else np.tile(self.time, copies)
        )

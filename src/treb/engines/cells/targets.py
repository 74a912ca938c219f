"""Cells to forecast, and the runs of linked rows that are hidden with them in training."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treb.arrays import BoolArray, IntArray
from treb.engines.links import Links

WIDE_SHARE, WIDEST_PRACTICE = 0.15, 64  # of the practice cells, and in rows to each side


@dataclass(frozen=True)
class Targets:
    """Cells to forecast. Each array is (t,)."""

    row: IntArray
    column: IntArray
    before: IntArray  # how many positions before the cell are hidden with it
    after: IntArray

    @classmethod
    def alone(cls, row: IntArray, column: IntArray) -> Self:
        return cls(row, column, np.zeros_like(row), np.zeros_like(row))

    def __getitem__(self, at: IntArray | BoolArray | slice) -> Self:
        return type(self)(self.row[at], self.column[at], self.before[at], self.after[at])


def in_runs(targets: Targets, links: Links | None, marks: IntArray | BoolArray) -> Targets:
    """Hide each target with the cells around it in time that have the same of the `marks`, (n, c)."""
    if links is None or links.time is None:
        return targets
    before, after = np.zeros((2, len(targets.row)), np.int64)
    for column in np.unique(targets.column):
        at = targets.column == column
        rows, (first, last) = targets.row[at], links.runs(marks[:, column])
        before[at], after[at] = links.position[rows] - first[rows], last[rows] - links.position[rows]
    return Targets(targets.row, targets.column, before, after)


def in_practice_gaps(
    targets: Targets, links: Links | None, blank: BoolArray, rng: np.random.Generator
) -> Targets:
    """Hide each target in a run like the gap around one of its column's real blanks.

    Some lose many more neighbours, as cells in other tables will, and in draws that are under way.
    """
    if links is None:
        return targets
    count = len(targets.row)
    runs = np.zeros((2, count), np.int64)
    for column in np.intersect1d(targets.column, np.flatnonzero(blank.any(axis=0))):
        at = targets.column == column
        rows = rng.choice(np.flatnonzero(blank[:, column]), at.sum())
        like = in_runs(Targets.alone(rows, targets.column[at]), links, blank)
        runs[:, at] = like.before, like.after
    # A gap that takes most of a column would leave no example with near neighbours to learn from.
    varied = (rng.random(count) < WIDE_SHARE) | (runs.max(axis=0, initial=0) > WIDEST_PRACTICE)
    any_length = (WIDEST_PRACTICE ** rng.random((2, count))).astype(np.int64)
    return Targets(targets.row, targets.column, *np.where(varied, any_length, runs))

"""Which cells are hidden in training: some at random, those that go blank with them, and runs in time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from scipy.special import bdtrc, ndtr
from torch import Tensor

from treb.engines.links import Links
from treb.engines.protocol import Exclusions
from treb.engines.runtime import rand_like
from treb.util.arrays import BoolArray, FloatArray, IntArray

MOST_ROWS = 20_000
SIGNIFICANT = 3.5  # standard errors, beyond which two columns' blanks are taken to go together
FEW_TOGETHER = 10  # rows. For fewer, that test is too rough, and the binomial tail is asked too.
# How much of the chance applies where a part learns, since new rows may have lone blanks.
FOR_NETWORK, FOR_OTHERS = 0.5, 0.85
INPUT_MASKING = 0.05

WIDE_SHARE, LONGEST_RUN = 0.15, 64  # of the training cells, and in rows to each side


@dataclass(frozen=True)
class CoMissingness:
    """Blanks come in blocks, such as a skipped page. With its block in view, a cell is misleadingly easy."""

    chance: (
        FloatArray  # (c, c) of hiding the second column with the first, to be blank as often as it really is
    )
    excluded: Exclusions = field(default_factory=dict)  # always hidden, as they will be from the fills

    @classmethod
    def of(cls, values: FloatArray, excluded: Exclusions | None = None) -> Self:
        blank = np.isnan(values[:: len(values) // MOST_ROWS + 1]).astype(np.float32)
        blanks, both = blank.sum(0)[:, None], blank.T @ blank
        givens, lr = len(blank) - blanks, blanks.T / len(blank)
        with np.errstate(divide="ignore", invalid="ignore"):
            if_blank, if_given = both / blanks, (blanks.T - both) / givens
            real = if_blank - if_given > SIGNIFICANT * np.sqrt(lr * (1 - lr) * (1 / blanks + 1 / givens))
            first, second = np.nonzero(real & (both < FEW_TOGETHER))
            tail = bdtrc(both[first, second] - 1, blanks[first, 0].astype(int), lr[0, second])
            real[first, second] = (tail < ndtr(-SIGNIFICANT)) & (both[first, second] > 1)
            chance = np.where(real, (if_blank - if_given) / (1 - if_given), 0)
        for column, others in (excluded or {}).items():
            chance[column, list(others)] = 1
        return cls(chance.astype(float), excluded or {})

    def for_training(self) -> Self:
        return type(self)(FOR_OTHERS * self.chance, self.excluded)

    def hidden_with(self, columns: IntArray, rng: np.random.Generator) -> BoolArray:
        """(t, c) with each row's one target included. One draw serves a row, so that blocks stay whole."""
        hidden = rng.random((len(columns), 1)) < self.chance[columns]
        hidden[np.arange(len(columns)), columns] = True
        self.exclude(hidden, np.arange(len(columns)), columns)
        return hidden

    def exclude(self, hidden: BoolArray, rows: IntArray, columns: IntArray) -> None:
        """In place, hide from each of the `rows` what its target's column excludes."""
        for column, others in self.excluded.items():
            hidden[np.ix_(rows[columns == column], others)] = True


@dataclass(frozen=True)
class Masking:
    predicted: Tensor  # (c,)
    comissing: Tensor  # (c, c)
    mask_rate: float  # a row's masking rate is uniform up to this
    generator: torch.Generator

    def targets(self, candidates: Tensor) -> Tensor:
        """(..., c) One or more a row, and what goes blank with it. A few lose nearly all, like new rows."""
        draw = rand_like(candidates, self.generator) + 2 * ~candidates
        chance, together = draw.new_empty(2, *draw.shape[:-1], 1).uniform_(generator=self.generator)
        least, first = draw.min(-1, keepdim=True)
        mask_rate = torch.maximum(self.mask_rate * chance + (1 - self.mask_rate) * chance**32, least)
        in_block: Tensor = together < FOR_NETWORK * self.comissing[first[..., 0]]
        return ((draw <= mask_rate) | in_block) & candidates

    def shown(self, known: Tensor, targets: Tensor) -> Tensor:
        """Columns that only inform are never targets, but new rows may lack them."""
        if self.predicted.all():
            return known & ~targets
        kept = rand_like(known, self.generator) > INPUT_MASKING
        return known & ~targets & (self.predicted | kept)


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


def past_twins(targets: Targets, links: Links | None, twins: Mapping[int, IntArray]) -> Targets:
    """Lengthen each target's run until it takes in the twins in its series."""
    if links is None or not twins:
        return targets
    before, after = targets.before.copy(), targets.after.copy()
    for column, codes in twins.items():
        sets = np.unique(codes * len(codes) + links.series[0], return_inverse=True)[1]
        first, last = np.full(len(sets), len(sets)), np.zeros_like(sets)
        np.minimum.at(first, sets, links.position)
        np.maximum.at(last, sets, links.position)
        rows = targets.row[at := targets.column == column]
        before[at] = np.maximum(before[at], links.position[rows] - first[sets[rows]])
        after[at] = np.maximum(after[at], last[sets[rows]] - links.position[rows])
    return Targets(targets.row, targets.column, before, after)


def in_training_gaps(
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
    varied = (rng.random(count) < WIDE_SHARE) | (runs.max(axis=0, initial=0) > LONGEST_RUN)
    any_length = (LONGEST_RUN ** rng.random((2, count))).astype(np.int64)
    return Targets(targets.row, targets.column, *np.where(varied, any_length, runs))

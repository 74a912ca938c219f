"""Which cells are hidden in training: some at random, those that go blank with them, and gaps in time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from treb.engines.cells import config
from treb.engines.links import Links
from treb.engines.missingness import CoMissingness
from treb.engines.runtime import rand_like
from treb.util.arrays import BoolArray, IntArray


@dataclass(frozen=True)
class Masking:
    """Draws the network's training masks, all of which are (..., c)."""

    predicted: Tensor  # (c,)
    comissing: Tensor  # (c, c)
    mask_rate: float  # a row's own rate is about uniform up to this
    generator: torch.Generator

    def draw_targets(self, candidates: Tensor) -> Tensor:
        """Choose one or more cells in each row, and those that go blank with the first of them."""
        priority = rand_like(candidates, self.generator) + 2 * ~candidates
        uniform, block_draw = priority.new_empty(2, *priority.shape[:-1], 1).uniform_(
            generator=self.generator
        )
        lowest, first = priority.min(-1, keepdim=True)
        # The high power makes a few rows lose nearly all their cells, as new rows may.
        rate = torch.maximum(self.mask_rate * uniform + (1 - self.mask_rate) * uniform**32, lowest)
        in_block: Tensor = block_draw < config.COMISSING_FACTOR * self.comissing[first[..., 0]]
        return ((priority <= rate) | in_block) & candidates

    def draw_visible(self, known: Tensor, targets: Tensor) -> Tensor:
        """Hide the targets, and now and then a column that is only a predictor, as new rows may lack it."""
        if self.predicted.all():
            return known & ~targets
        kept = rand_like(known, self.generator) > config.INPUT_MASK_RATE
        return known & ~targets & (self.predicted | kept)


@dataclass(frozen=True)
class Targets:
    """Cells to forecast, each in a gap of cells of its series that are hidden with it. Arrays are (t,)."""

    row: IntArray
    column: IntArray
    before: IntArray  # how many positions the gap reaches back
    after: IntArray

    @classmethod
    def without_gaps(cls, row: IntArray, column: IntArray) -> Self:
        return cls(row, column, np.zeros_like(row), np.zeros_like(row))

    def __getitem__(self, index: IntArray | BoolArray | slice) -> Self:
        return type(self)(self.row[index], self.column[index], self.before[index], self.after[index])


def hide_runs(targets: Targets, links: Links | None, marks: IntArray | BoolArray) -> Targets:
    """Hide each target with the run of cells around it in time that have the same of the `marks`, (n, c)."""
    if links is None or links.time is None:
        return targets
    before, after = np.zeros((2, len(targets.row)), np.int64)
    for column in np.unique(targets.column):
        in_column = targets.column == column
        rows = targets.row[in_column]
        first, last = links.runs(marks[:, column])
        before[in_column] = links.position[rows] - first[rows]
        after[in_column] = last[rows] - links.position[rows]
    return replace(targets, before=before, after=after)


def hide_duplicates(targets: Targets, links: Links | None, duplicates: Mapping[int, IntArray]) -> Targets:
    """Lengthen each target's gap until it takes in its row's duplicates in the same series."""
    if links is None or not duplicates:
        return targets
    before, after = targets.before.copy(), targets.after.copy()
    for column, codes in duplicates.items():
        set_of_row = np.unique(codes * len(codes) + links.series[0], return_inverse=True)[1]
        first, last = np.full(len(codes), len(codes)), np.zeros_like(set_of_row)  # positions, for each set
        np.minimum.at(first, set_of_row, links.position)
        np.maximum.at(last, set_of_row, links.position)
        in_column = targets.column == column
        rows = targets.row[in_column]
        before[in_column] = np.maximum(before[in_column], links.position[rows] - first[set_of_row[rows]])
        after[in_column] = np.maximum(after[in_column], last[set_of_row[rows]] - links.position[rows])
    return replace(targets, before=before, after=after)


def draw_gaps(targets: Targets, links: Links | None, blank: BoolArray, rng: np.random.Generator) -> Targets:
    """Hide each target in a gap like the one around a real blank of its column.

    Some get a gap of random length instead, as cells in other tables will, and in draws that are under way.
    """
    if links is None:
        return targets
    count = len(targets.row)
    lengths = np.zeros((2, count), np.int64)
    for column in np.intersect1d(targets.column, np.flatnonzero(blank.any(axis=0))):
        in_column = targets.column == column
        rows = rng.choice(np.flatnonzero(blank[:, column]), in_column.sum())
        real_gaps = hide_runs(Targets.without_gaps(rows, targets.column[in_column]), links, blank)
        lengths[:, in_column] = real_gaps.before, real_gaps.after
    # A gap that takes most of a column would leave no example with near neighbours to learn from.
    is_too_long = lengths.max(axis=0, initial=0) > config.MAX_GAP_ROWS
    is_random = (rng.random(count) < config.RANDOM_GAP_SHARE) | is_too_long
    random_lengths = (config.MAX_GAP_ROWS ** rng.random((2, count))).astype(np.int64)
    lengths = np.where(is_random, random_lengths, lengths)
    if links.time is not None:  # the first and last rows of a new batch have neighbours on one side only
        lengths[rng.random((2, count)) < config.OPEN_SIDE_SHARE] = len(blank)
    return Targets(targets.row, targets.column, *lengths)


@dataclass(frozen=True)
class MaskedViews:
    """Each target belongs to a *view*: a row as one ensemble member sees it, with some cells hidden."""

    targets: Targets
    view: IntArray  # (t,)
    row: IntArray  # (views,)
    member: IntArray  # (views,)
    hidden: BoolArray  # (views, c)

    @classmethod
    def draw(
        cls,
        targets: Targets,
        member: IntArray,
        comissing: CoMissingness,
        rng: np.random.Generator,
        is_random: BoolArray,
        is_held_out: bool = False,
    ) -> Self:
        """Deal the targets into views, which hide them and their co-missing cells, and show the rest.

        A target that `is_random` has random cells of its row hidden instead of the co-missing ones.
        """
        keys = np.stack([is_random, member, targets.row])  # which the targets of one view have in common
        order = np.lexsort((rng.random(len(member)), *keys))
        starts_set = np.diff(keys[:, order], prepend=-1).any(axis=0)
        index_in_set = np.arange(len(order)) - np.flatnonzero(starts_set)[starts_set.cumsum() - 1]
        targets_per_view = max(1, len(comissing.probability) // config.COLUMNS_PER_TARGET)
        starts_view = index_in_set % targets_per_view == 0
        view = (starts_view.cumsum() - 1)[order.argsort()]
        first_target = order[starts_view]
        draws = (
            comissing.row_draws[targets.row[first_target]] if is_held_out else rng.random(len(first_target))
        )
        hidden = comissing.hidden_with(targets.column[first_target], draws)
        random_views = np.flatnonzero(is_random[first_target])
        rate = rng.uniform(0, config.MAX_RANDOM_VIEW_RATE, (len(random_views), 1))
        hidden[random_views] = rng.random((len(rate), hidden.shape[1])) < rate
        comissing.hide_targets(hidden, view, targets.column)
        return cls(targets, view, targets.row[first_target], member[first_target], hidden)

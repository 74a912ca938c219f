"""The rows of one table as each other's neighbours, within a group and in time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from treb.engines.cells.masking import Targets
from treb.engines.cells.network import Network
from treb.engines.cells.queries import CellPredictions, Space, predict_each_cell
from treb.engines.cells.search import Donors
from treb.engines.cells.tokens import Tokens, each_tensor, joined
from treb.engines.links import Links
from treb.util.arrays import BoolArray, FloatArray, IntArray

EACH_SIDE = 16  # neighbours before, and as many after
FARTHEST = 1e6  # in steps of time


@dataclass(frozen=True)
class NearestRows:
    """The nearest rows that hold each target's column, as (t, 2, each side): before, then after."""

    row: IntArray
    usable: BoolArray
    distance: FloatArray  # in the table's usual steps of time, or 0 where there is no time


@dataclass(frozen=True)
class RowPredictions:
    """What the network expects of each cell from its own row. It is costly, so draws keep the first one."""

    position: Tensor  # (n, d)
    doubt: Tensor  # (n, c)
    moments: Tensor  # (n, c, 2) the mean place, and its mean square
    expected: Tensor  # (n, c, scales)

    @classmethod
    def of(cls, batch: CellPredictions, place: Tensor, scales: Tensor) -> Self:
        """`place` (c, k) and `scales` (c, k, scales) give each bin's value."""
        by_bin = torch.cat([place[..., None], place.square()[..., None], scales], 2)
        means = (batch.probabilities @ by_bin).transpose(0, 1)
        return cls(batch.position, batch.doubt, means[..., :2], means[..., 2:])

    @classmethod
    def of_table(cls, cells: Tokens, network: Network, space: Space, scales: Tensor) -> Self:
        batches = predict_each_cell(network, space, cells)
        return joined([cls.of(batch, space.vocabulary.place, scales) for batch in batches])

    def levelled(self, cells: Tokens, level: Network | None, space: Space, scales: Tensor) -> Self:
        """A `level` network has the say on what is expected."""
        return replace(self, expected=self.of_table(cells, level, space, scales).expected) if level else self

    def repeated(self, copies: int) -> Self:
        return each_tensor(self, lambda tensor: torch.cat([tensor] * copies))


class Neighbourhood:
    def __init__(
        self, space: Space, predictions: RowPredictions, values: FloatArray, links: Links, step: float
    ) -> None:
        self.predictions, self.values, self.links, self.step = predictions, values, links, step
        cells = space.vocabulary.tokenize(values)
        mean, square = predictions.moments.unbind(2)
        surprise = (cells.place() - mean) / (square - mean.square()).clamp(min=1e-4).sqrt()
        self.pool = Donors(
            cells.visible,
            cells.atom,
            cells.bin,
            space.given_or(cells, predictions.position),
            predictions.doubt * ~cells.visible,
            (0.8 * surprise).tanh() * space.vocabulary.is_number,  # close to the rank in a normal forecast
            torch.zeros_like(mean),
        )
        # Every given cell as `column * rows + position`, ascending, between two that match no target.
        given = np.flatnonzero(~np.isnan(values[links.order]).T)
        self._given = np.concatenate([[-1], given, [values.size]])

    @cached_property
    def adjacent(self) -> IntArray:
        """(n, 2) the row that is one usual step before each, and after it, or -1."""
        links = self.links
        rows = np.hstack(links.nearest(np.ones((len(self.values), 1), bool)))
        if links.time is None:
            return np.full_like(rows, -1)
        is_a_step = np.abs(np.abs(links.time[rows] - links.time[:, None]) / self.step - 1) < 0.5
        return np.where(is_a_step & [True, not links.past_only], rows, -1)

    def around(self, targets: Targets, each_side: int = EACH_SIDE) -> NearestRows:
        links, origin = self.links, targets.column * len(self.values)
        key, steps = origin + links.position[targets.row], np.arange(each_side)
        before = np.searchsorted(self._given, key - targets.before)[:, None] - 1 - steps
        after = np.searchsorted(self._given, key + targets.after, side="right")[:, None] + steps
        position = self._given.take(np.stack([before, after], 1), mode="clip") - origin[:, None, None]
        first, last = (end[targets.row, None, None] for end in links.series)
        usable = (first <= position) & (position <= last)
        usable[:, 1] &= not links.past_only
        row = np.where(usable, links.order.take(position, mode="clip"), targets.row[:, None, None])
        if links.time is None:
            return NearestRows(row, usable, np.zeros(row.shape))
        distance = np.abs(links.time[row] - links.time[targets.row, None, None]) / self.step
        return NearestRows(row, usable, np.where(usable, distance.clip(max=FARTHEST), 0))

    def hidden_with(self, targets: Targets, rows: IntArray) -> BoolArray:
        """Which of each target's `rows`, (t, s), lie in the run that is hidden with it."""
        offset = self.links.position[rows] - self.links.position[targets.row, None]
        return (-targets.before[:, None] <= offset) & (offset <= targets.after[:, None])


def usual_step(links: Links) -> float:
    """The median time from one row of a series to the next."""
    if links.time is None:
        return 1.0
    steps = np.diff(links.time[links.order])[np.diff(links.group[links.order]) == 0]
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0

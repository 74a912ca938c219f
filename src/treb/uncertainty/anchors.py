"""Forecast a cell in many copies of its row, while asking the engine about only a few of them.

The copies differ only in the cells that were drawn before this one. Those with the same labels are lined up
by the value that a small regression expects. The engine forecasts a few of them, the *anchors*, and the
quantiles of the others are interpolated. Equal copies share one forecast.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.uncertainty.duplicates import hash_rows
from treb.util.arrays import BoolArray, FloatArray, IntArray

MIN_ANCHORS, COPIES_PER_ANCHOR = 5, 4


@dataclass(frozen=True)
class Anchors:
    asked: IntArray  # the cells that the engine forecasts
    between: IntArray  # (2, cells): the anchors below and above each cell, as positions in `asked`
    share: FloatArray  # (cells,) of the way from the one to the other

    @classmethod
    def choose(cls, rows: FloatArray, is_label: BoolArray, linked: FloatArray, expected: FloatArray) -> Self:
        """Cells are alike if `linked` and their rows' labels agree. With no `expected`, all the row must."""
        compared = np.where(is_label | np.isnan(expected)[:, None], rows, 0)
        alike = np.unique(hash_rows(np.column_stack([compared, linked])), return_inverse=True)[1]
        # A point is a distinct expected value among cells that are alike. The points ascend in each set.
        scores, score_rank = np.unique(np.nan_to_num(expected).round(9), return_inverse=True)
        points, cell, point = np.unique(
            alike * len(scores) + score_rank, return_index=True, return_inverse=True
        )
        kind, score = points // len(scores), scores[points % len(scores)]
        first, size = kind.searchsorted(kind), np.bincount(kind)[kind]
        step = ((size - 1) / (np.maximum(MIN_ANCHORS, size // COPIES_PER_ANCHOR) - 1)).clip(min=1)
        segment = (np.arange(len(points)) - first) // step
        ends = first + np.rint((segment + np.arange(2)[:, None]) * step).astype(int).clip(max=size - 1)
        low, high = score[ends]
        anchors, between = np.unique(ends.ravel(), return_inverse=True)
        share = (score - low) / np.where(high > low, high - low, 1)
        return cls(cell[anchors], between.reshape(2, -1)[:, point], share[point])

    def interpolate(self, forecast: Forecast, rng: np.random.Generator) -> Forecast:
        """Return a forecast of every cell, from that of the anchors."""
        (low, high), share = self.between, self.share[:, None]
        nearer = forecast[np.where(rng.random(len(low)) < self.share, high, low)]
        if not (self.share % 1).any():
            return nearer
        # Averaging would smear a point mass, so there one anchor is taken at random.
        repeats = np.diff(forecast.values, axis=1) == 0
        is_mass = np.pad(repeats, ((0, 0), (0, 1))) | np.pad(repeats, ((0, 0), (1, 0)))
        values = (1 - share) * forecast.values[low] + share * forecast.values[high]
        return Forecast(
            np.sort(np.where(is_mass[low] | is_mass[high], nearer.values, values)), nearer.weights
        )


def hash_linked_rows(copies: FloatArray, links: Links | None) -> FloatArray:
    """Return a code for each row of the stacked copies, which stands for it and for the rest of its group."""
    hashes = np.zeros(copies.shape[:2], np.uint64)
    if links:
        own = hash_rows(copies.reshape(hashes.size, -1)).reshape(hashes.shape)
        own *= 2 * np.arange(copies.shape[1], dtype=np.uint64) + 1  # so that two rows cannot trade values
        np.add.at(hashes.T, links.group, own.T)
        hashes = hashes[:, links.group] - own
    return np.column_stack([np.tile(np.arange(copies.shape[1]), len(copies)), hashes.ravel() >> 11])

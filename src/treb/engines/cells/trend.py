"""The experts that read a number off its neighbours: plain interpolation, and regressions that refine it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.cells.blend import LEVELS, MEDIAN
from treb.engines.cells.linear import Axes, LinearExpert
from treb.engines.cells.neighbours import Neighbourhood
from treb.engines.cells.targets import Targets
from treb.engines.cells.tokens import Vocabulary
from treb.engines.cells.trend_terms import SMOOTHEST, Readings, Terms

RELATED = 12  # other columns whose jumps a column may follow
FEWEST_EXAMPLES, MOST_EXAMPLES = 20, 4000  # for each column
ROUNDS = 6
MOVE_PRIOR, WIDTH_PRIOR = 2.0, 3.0  # in cells
FARTHEST = 50.0  # in standard deviations


@dataclass(frozen=True)
class Trend:
    """One column's regression of least absolute error, with a spread that varies from cell to cell."""

    centre: FloatArray  # (moves,)
    width: FloatArray  # (facts,) of the log of the spread
    shape: FloatArray  # (LEVELS,) the error's quantiles, in spreads

    @classmethod
    def fitted(cls, terms: Terms, truth: FloatArray, moving: bool) -> Self:
        terms, truth = Terms(*(each[~terms.alone] for each in vars(terms).values())), truth[~terms.alone]
        moves, off = terms.moves * moving, truth - terms.base
        centre, width = np.zeros(moves.shape[1]), np.zeros(terms.difficulty.shape[1])
        if len(truth) < FEWEST_EXAMPLES:
            return cls(centre, width, ndtri(LEVELS))
        for _ in range(ROUNDS):
            miss = np.abs(off - moves @ centre)
            width = _ridge(terms.difficulty, np.log(miss + SMOOTHEST), np.ones(len(miss)), WIDTH_PRIOR)
            spread = np.exp(terms.difficulty @ width)
            centre = _ridge(moves, off, 1 / (spread * np.maximum(miss, 0.3 * spread)), MOVE_PRIOR)
        shape = np.quantile((off - moves @ centre) / spread, LEVELS)
        # Centred, so that interpolation leaves the fitted range only where the neighbours do.
        return cls(centre, width, shape - shape[MEDIAN])

    def quantiles(self, terms: Terms) -> FloatArray:
        """NaN, which is no opinion, for a cell without neighbours."""
        spread = np.exp((terms.difficulty @ self.width).clip(max=np.log(FARTHEST)))
        centre = np.where(terms.alone, np.nan, terms.base + terms.moves @ self.centre)
        return np.asarray(centre[:, None] + spread[:, None] * self.shape)


def _ridge(design: FloatArray, outcome: FloatArray, weight: FloatArray, prior: float) -> FloatArray:
    weighted = design.T * weight
    return np.asarray(np.linalg.solve(weighted @ design + prior * np.eye(len(weighted)), weighted @ outcome))


def bin_values(vocabulary: Vocabulary, linear: Sequence[LinearExpert]) -> Tensor:
    """(c, k, scales): each bin's value on the scale of each linear expert."""
    values = vocabulary.place.new_zeros(*vocabulary.place.shape, len(linear))
    for scale, expert in enumerate(linear):
        for j in expert.axes.numbers:
            book = vocabulary.books[j]
            means = book.bin_means(expert.axes.standardized(j, book.atoms))
            values[j, : len(means), scale] = vocabulary.tensor(means)
    return values


class TrendReader:
    """Reads one table on each linear expert's scale. Plain interpolation comes first, on the plain scale."""

    def __init__(self, neighbourhood: Neighbourhood, linear: Sequence[LinearExpert], bins: Tensor) -> None:
        self.neighbourhood, self.linear, self.bins = neighbourhood, linear, bins
        expected = neighbourhood.outlook.expected.double().cpu().numpy()
        self.readings = [
            Readings(_given(expert.axes, neighbourhood.values), expected[:, expert.axes.numbers, scale])
            for scale, expert in enumerate(linear)
        ]
        self.scales = [0, *range(len(linear))]  # of each trend expert

    def fit(self, column: int, targets: Targets, own: Tensor, hidden: BoolArray) -> list[Trend]:
        terms, axis = self._terms(column, targets, own, hidden), self.linear[0].axes.numbers.index(column)
        return [
            Trend.fitted(terms[scale], self.readings[scale].given[targets.row, axis], moving=expert > 0)
            for expert, scale in enumerate(self.scales)
        ]

    def quantiles(
        self, trends: Sequence[Trend], column: int, targets: Targets, own: Tensor, hidden: BoolArray
    ) -> list[FloatArray]:
        """Each expert's (t, LEVELS). `own` (t, k) is the network's forecast, without the `hidden` (t, c)."""
        terms = self._terms(column, targets, own, hidden)
        return [
            self.linear[scale].axes.restored(column, trend.quantiles(terms[scale]), may_leave=expert == 0)
            for expert, (trend, scale) in enumerate(zip(trends, self.scales, strict=True))
        ]

    def _terms(self, column: int, targets: Targets, own: Tensor, hidden: BoolArray) -> list[Terms]:
        around, timed = self.neighbourhood.around(targets), self.neighbourhood.links.time is not None
        mean = own @ self.bins[column]
        spread = (own @ self.bins[column].square() - mean.square()).clamp(min=0).sqrt()
        moments = torch.stack([mean, spread], 2).double().cpu().numpy()  # (t, scales, 2)
        numbers, terms = self.linear[0].axes.numbers, []
        for scale, (readings, expert) in enumerate(zip(self.readings, self.linear, strict=True)):
            related = _related(expert, axis := numbers.index(column))
            shown = np.where(hidden[:, numbers], np.nan, readings.given[targets.row])[:, related]
            terms.append(Terms.of(readings, axis, related, shown, around, moments[:, scale], timed))
        return terms


def _given(axes: Axes, values: FloatArray) -> FloatArray:
    return axes.standard_numbers(values).clip(-FARTHEST, FARTHEST)


def _related(expert: LinearExpert, axis: int) -> IntArray:
    strength = np.abs(expert.gaussian.covariance[axis, : len(expert.axes.numbers)])
    order = (-strength).argsort(kind="stable")
    return np.asarray(order[order != axis][:RELATED])

"""The linear expert: one joint Gaussian, fitted by EM. It wins on tiny, collinear and weak-signal tables.

It comes in two forms. In plain units sums are exact, and in logarithms products and ratios are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.cells.blend import JUDGED, LEVELS, MEDIAN
from treb.engines.cells.data import MaskedViews
from treb.engines.cells.tokens import ColumnCodebook, shrunk
from treb.engines.protocol import Training
from treb.gaussian import Gaussian

NORMAL = ndtri(LEVELS)
INDICATORS = 32  # for the commonest labels, over all the columns
RAREST_INDICATED = 0.02  # share of a column's cells

FEWEST_ROWS, MOST_ROWS = 200, 4000
MOST_WORK = 3e8  # per EM round: the sum over the rows of their blanks cubed
ROWS_PER_AXIS = 60  # beyond which little shrinkage is needed
SHRINKS, FEW_SHRINKS = (20, 5, 1, 0.1, 0.003), (1, 0.001)
ROUNDS = 25  # of EM, shared among the shrinks, since each starts from the one before
FINAL_ROUNDS = 12

Guesses = dict[int, list[FloatArray]]  # by number column, each expert's quantiles (t, LEVELS)


class Axes:
    """Maps a table to the Gaussian's axes: the numbers, standardised, then indicators of common labels."""

    def __init__(self, books: Sequence[ColumnCodebook], logarithmic: bool) -> None:
        self.books, self.logarithmic = books, logarithmic
        self.numbers = [j for j, book in enumerate(books) if book.is_number]
        self.logged = np.array([logarithmic and b.is_number and b.atoms[0] > 0 for b in books])  # (c,)
        self._exponent, self._least = (
            np.array([b.exponent for b in books]),
            np.array([b.atoms[0] for b in books]),
        )
        self.centre, self.scale = np.zeros(len(books)), np.ones(len(books))
        for j in self.numbers:
            atoms, counts = self._bent(j, books[j].atoms), books[j].counts
            self.centre[j] = np.average(atoms, weights=counts)
            self.scale[j] = np.average((atoms - self.centre[j]) ** 2, weights=counts) ** 0.5 or 1.0
        # A column's commonest label is its reference, and needs no indicator.
        shares = [
            (book.counts[label] / book.counts.sum(), j, label)
            for j, book in enumerate(books)
            if not book.is_number
            for label in np.flatnonzero(
                (book.bins > 0) & (book.counts >= max(3, RAREST_INDICATED * book.counts.sum()))
            )
        ]
        self.indicators = np.array(sorted(shares, reverse=True)[:INDICATORS]).reshape(-1, 3)

    def standard_numbers(self, values: FloatArray) -> FloatArray:
        return self.standardized(self.numbers, shrunk(values[:, self.numbers], self._exponent[self.numbers]))

    def standardize(self, values: FloatArray) -> FloatArray:
        share, column, label = self.indicators.T
        codes = values[:, column.astype(int)]
        labels = np.where(np.isnan(codes), np.nan, (codes == label) - share) / (share * (1 - share)) ** 0.5
        return np.hstack([self.standard_numbers(values), labels])

    def quantiles(
        self, column: int, means: FloatArray, deviations: FloatArray, rows: IntArray | BoolArray
    ) -> FloatArray:
        """From some `rows` of all the axes to (t, LEVELS)."""
        axis = self.numbers.index(column)
        return self.restored(column, means[rows, axis, None] + deviations[rows, axis, None] * NORMAL)

    def standardized(self, column: int | list[int], values: FloatArray) -> FloatArray:
        """From the codebook's units."""
        return np.asarray((self._bent(column, values) - self.centre[column]) / self.scale[column])

    def restored(self, column: int, z: FloatArray, may_leave: bool = False) -> FloatArray:
        """Quantiles in the codebook's units and range, which they `may_leave` if their median does."""
        low, high = self._bent(column, self.books[column].atoms[[0, -1]])
        bent = z * self.scale[column] + self.centre[column]
        leaves = may_leave & ((bent[:, MEDIAN] < low) | (bent[:, MEDIAN] > high))
        bent = np.where(leaves[:, None], bent, bent.clip(low, high))
        return np.asarray(np.exp(bent) if self.logged[column] else bent)

    def _bent(self, column: int | list[int], values: FloatArray) -> FloatArray:
        logged, least = self.logged[column], self._least[column]
        return np.asarray(np.log(np.maximum(values, least / 2), out=values.copy(), where=logged))


@dataclass(frozen=True)
class LinearExpert:
    axes: Axes
    gaussian: Gaussian

    def quantiles(self, values: FloatArray, wanted: BoolArray) -> dict[int, FloatArray]:
        """By number column, (t, LEVELS) for the wanted cells."""
        means, deviations = self.gaussian.predict(self.axes.standardize(values))
        asked = [j for j in np.flatnonzero(wanted.any(axis=0)).tolist() if self.axes.books[j].is_number]
        return {j: self.axes.quantiles(j, means, deviations, wanted[:, j]) for j in asked}


def fit_linear_experts(
    books: Sequence[ColumnCodebook], training: Training, held_out: MaskedViews
) -> tuple[list[LinearExpert], Guesses]:
    """The experts, and their guesses for the held-out cells."""
    plain, logarithmic = Axes(books, logarithmic=False), Axes(books, logarithmic=True)
    forms = [plain] * bool(plain.numbers) + [logarithmic] * bool(logarithmic.logged.any())
    fits = [_fit(axes, training, held_out) for axes in forms]
    asked = [j for j in plain.numbers if j in held_out.targets.column]
    return [expert for expert, _ in fits], {j: [guess[j] for _, guess in fits] for j in asked}


def _fit(axes: Axes, training: Training, held_out: MaskedViews) -> tuple[LinearExpert, dict[int, FloatArray]]:
    rows, targets = _sample(training), held_out.targets
    values, held_out_by = _within_range(axes.books, training.values[rows]), training.held_out_by[rows]
    whole, members = axes.standardize(values), np.unique(held_out.member)
    tables = [axes.standardize(np.where(held_out_by == member, np.nan, values)) for member in members]
    asked = axes.standardize(held_out.shown(training.values))
    truth = training.values[targets.row, targets.column]
    shrinks = SHRINKS if len(whole) < ROWS_PER_AXIS * whole.shape[1] else FEW_SHRINKS

    start = Gaussian.standard(whole.shape[1])
    gaussians, best = [start] * len(members), (np.inf, 1.0, dict[int, FloatArray](), start)
    for shrink in shrinks:
        means, deviations = np.zeros((2, *asked.shape))
        for i, own in enumerate(held_out.member == members[:, None]):
            gaussians[i] = gaussians[i].refitted(tables[i], shrink, ROUNDS // len(shrinks))
            means[own], deviations[own] = gaussians[i].predict(asked[own])
        cells = {j: targets.column == j for j in axes.numbers}
        guess = {j: axes.quantiles(j, means, deviations, held_out.view[at]) for j, at in cells.items()}
        loss = sum(_pinball(axes.books[j], guess[j], truth[at]) for j, at in cells.items())
        best = min((loss, shrink, guess, next(iter(gaussians), start)), best, key=lambda each: each[0])
    _, shrink, guess, start = best
    return LinearExpert(axes, start.refitted(whole, shrink, FINAL_ROUNDS)), guess


def _within_range(books: Sequence[ColumnCodebook], values: FloatArray) -> FloatArray:
    """A shareable codebook leaves out the extremes, which the Gaussian's mean would give away."""
    low, high = np.transpose([book.atoms[[0, -1]] for book in books])
    scaled = shrunk(values, np.array([book.exponent for book in books]))
    return np.where((scaled < low) | (scaled > high), np.nan, values)


def _sample(training: Training) -> IntArray:
    rows = np.random.default_rng(training.seed).permutation(len(training.values))[:MOST_ROWS]
    work = (np.isnan(training.values[rows]).sum(1).astype(float) ** 3).cumsum()
    return rows[: max(FEWEST_ROWS, int(np.searchsorted(work, MOST_WORK)))]


def _pinball(book: ColumnCodebook, quantiles: FloatArray, truth: FloatArray) -> float:
    miss = (book.shrink(truth)[:, None] - quantiles[:, JUDGED]) / book.deviation
    return float(np.maximum(LEVELS[JUDGED] * miss, (LEVELS[JUDGED] - 1) * miss).sum())

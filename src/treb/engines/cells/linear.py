"""The linear expert: one joint Gaussian, fitted by EM. It wins on tiny, collinear and weak-signal tables.

It comes in two forms. In plain units sums are exact, and in logarithms products and ratios are. For a label
it is a discriminant analysis. In a series, a third form also sees the rows before and after.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtri

from treb.engines.cells.blend import COMMON_LABELS, JUDGED, LEVELS, MEDIAN
from treb.engines.cells.data import MaskedViews
from treb.engines.cells.neighbours import Neighbourhood
from treb.engines.cells.tokens import ColumnCodebook, shrunk
from treb.engines.protocol import NOT_HELD_OUT, Training
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.gaussian import Gaussian

NORMAL = ndtri(LEVELS)
INDICATORS = 32  # for the commonest labels, over all the columns
RAREST_INDICATED = 0.02  # share of a column's cells

FEWEST_ROWS, MOST_ROWS = 200, 4000
MOST_WORK = 3e8  # per EM round: the sum over the rows of their blanks cubed
ROWS_PER_AXIS = 60  # beyond which little shrinkage is needed
SHRINKS, FEW_SHRINKS = (20, 5, 1, 0.1, 0.003), (1, 0.001)
ROUNDS = 25  # of EM, shared among the shrinks, since each starts from the one before
FINAL_ROUNDS = 12
SETTLED = 0.05  # the change in a round at which EM stops early

LABEL_NOISE, SUREST = 0.02, 8.0  # a share of an indicator's variance, and a logit
FEWEST_PAIRS = 20
MOST_LAGGED, SERIAL = 16, 0.5  # columns, and the correlation with the row before that one of them needs

# By column, each expert's quantiles of a number (t, LEVELS) or probabilities of the labels (t, labels).
Guesses = dict[int, list[FloatArray]]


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

    def can_guess(self, column: int) -> bool:
        return self.books[column].is_number or len(self.books[column].atoms) <= COMMON_LABELS

    def guess(
        self, column: int, means: FloatArray, deviations: FloatArray, rows: IntArray | BoolArray
    ) -> FloatArray:
        """From some `rows` of all the axes to one of the Guesses."""
        if not self.books[column].is_number:
            return self._probabilities(column, means[rows], deviations[rows])
        axis = self.numbers.index(column)
        return self.restored(column, means[rows, axis, None] + deviations[rows, axis, None] * NORMAL)

    def _probabilities(self, column: int, means: FloatArray, deviations: FloatArray) -> FloatArray:
        """Each indicated label against the rest, by Bayes's rule. The others share what is left."""
        own = np.flatnonzero(self.indicators[:, 1] == column)
        (share, _, label), axes = self.indicators[own].T, len(self.numbers) + own
        variance, counts = share * (1 - share), self.books[column].counts
        mean, doubt = share + means[:, axes] * variance**0.5, deviations[:, axes] ** 2 + LABEL_NOISE
        evidence = ((mean - 0.5) / doubt - (share - 0.5) / (1 + LABEL_NOISE)) / variance
        chance = expit((logit(share) + evidence).clip(-SUREST, SUREST))
        rest = np.maximum(1 - chance.sum(axis=1), LABEL_NOISE * (1 - chance.max(axis=1, initial=0)))
        found = rest[:, None] * counts / np.delete(counts, label.astype(int)).sum()
        found[:, label.astype(int)] = chance
        return np.asarray(found / found.sum(axis=1, keepdims=True))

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

    def guesses(self, values: FloatArray, wanted: BoolArray) -> dict[int, FloatArray]:
        means, deviations = self.gaussian.predict(self.axes.standardize(values))
        asked = filter(self.axes.can_guess, np.flatnonzero(wanted.any(axis=0)).tolist())
        return {j: self.axes.guess(j, means, deviations, wanted[:, j]) for j in asked}


@dataclass(frozen=True)
class LaggedExpert:
    """A row with some `columns` of the rows before and after it. Lags and rates of change are then linear."""

    columns: list[int]
    linear: LinearExpert

    @classmethod
    def of(cls, books: Sequence[ColumnCodebook], columns: list[int], gaussian: Gaussian) -> Self:
        return cls(columns, LinearExpert(_lagged_axes(books, columns), gaussian))

    def guesses(
        self, near: Neighbourhood, rows: IntArray, values: FloatArray, wanted: BoolArray
    ) -> dict[int, FloatArray]:
        """`values` and `wanted` are for the `rows`."""
        beside = _beside(near.values, near.adjacent[rows], self.columns, np.nan)
        return self.linear.guesses(np.hstack([values, beside]), wanted)


def fit_linear_experts(
    books: Sequence[ColumnCodebook], training: Training, held_out: MaskedViews
) -> tuple[list[LinearExpert], Guesses]:
    """The experts, and their guesses for the held-out cells."""
    plain, logarithmic = Axes(books, logarithmic=False), Axes(books, logarithmic=True)
    forms = [plain] * bool(plain.numbers or plain.indicators.size)
    fits = [_fit(axes, training, held_out) for axes in forms + [logarithmic] * bool(logarithmic.logged.any())]
    asked = filter(plain.can_guess, np.unique(held_out.targets.column).tolist() if fits else ())
    return [expert for expert, _ in fits], {j: [guess[j] for _, guess in fits] for j in asked}


def fit_lagged_expert(
    axes: Axes, training: Training, held_out: MaskedViews, near: Neighbourhood, guesses: Guesses
) -> LaggedExpert | None:
    """Also adds its guesses for the held-out cells. None if no number follows the row before."""
    z = axes.standard_numbers(training.values)
    before = _beside(z, near.adjacent[:, :1], list(range(z.shape[1])), np.nan)
    pairs = (~np.isnan(z + before)).sum(axis=0)
    serial = np.where(pairs >= FEWEST_PAIRS, 1 - np.nansum((z - before) ** 2, 0) / 2 / pairs.clip(min=1), 0)
    columns = [
        axes.numbers[at] for at in (-serial).argsort(kind="stable")[:MOST_LAGGED] if serial[at] > SERIAL
    ]
    if not columns:
        return None
    values = np.hstack([training.values, _beside(training.values, near.adjacent, columns, np.nan)])
    members = _beside(training.held_out_by, near.adjacent, columns, NOT_HELD_OUT)
    # A row that lies in the target's gap lacks what the target's own row does.
    lacks, targets = np.zeros((len(held_out.row), 2, len(axes.books)), bool), held_out.targets
    for side, reach in enumerate((targets.before, targets.after)):
        lacks[held_out.view[reach > 0], side] = held_out.hidden[held_out.view[reach > 0]]
        for column, others in training.excluded.items():
            lacks[:, side][np.ix_(held_out.view[targets.column == column], others)] = True
    hidden = lacks[..., columns].reshape(len(lacks), 2 * len(columns))
    hidden |= members[held_out.row] == held_out.member[:, None]
    expert, guess = _fit(
        _lagged_axes(axes.books, columns),
        replace(training, values=values, held_out_by=np.hstack([training.held_out_by, members])),
        replace(held_out, hidden=np.hstack([held_out.hidden, hidden])),
    )
    for j in guesses:
        guesses[j].append(guess[j])
    return LaggedExpert(columns, expert)


def _lagged_axes(books: Sequence[ColumnCodebook], columns: list[int]) -> Axes:
    return Axes([*books, *(books[j] for j in 2 * columns)], logarithmic=True)


def _beside(table: NDArray[Any], adjacent: IntArray, columns: list[int], absent: float) -> NDArray[Any]:
    """(rows, sides * columns)"""
    cells = np.where(adjacent[..., None] < 0, absent, table[adjacent[..., None], columns])
    return cells.reshape(len(adjacent), adjacent.shape[1] * len(columns))


def _fit(axes: Axes, training: Training, held_out: MaskedViews) -> tuple[LinearExpert, dict[int, FloatArray]]:
    rows, targets = _sample(training), held_out.targets
    values, held_out_by = _within_range(axes.books, training.values[rows]), training.held_out_by[rows]
    whole, members = axes.standardize(values), np.unique(held_out.member)
    tables = [axes.standardize(np.where(held_out_by == member, np.nan, values)) for member in members]
    asked = axes.standardize(held_out.shown(training.values))
    truth = training.values[targets.row, targets.column]
    cells = {j: targets.column == j for j in np.unique(targets.column).tolist() if axes.can_guess(j)}
    shrinks = SHRINKS if len(whole) < ROWS_PER_AXIS * whole.shape[1] else FEW_SHRINKS

    start = Gaussian.standard(whole.shape[1])
    gaussians, best = [start] * len(members), (np.inf, 1.0, dict[int, FloatArray](), start)
    for shrink in shrinks:
        means, deviations = np.zeros((2, *asked.shape))
        for i, own in enumerate(held_out.member == members[:, None]):
            gaussians[i] = gaussians[i].refitted(tables[i], shrink, ROUNDS // len(shrinks), SETTLED)
            means[own], deviations[own] = gaussians[i].predict(asked[own])
        guess = {j: axes.guess(j, means, deviations, held_out.view[at]) for j, at in cells.items()}
        loss = sum(_loss(axes.books[j], guess[j], truth[at]) for j, at in cells.items())
        if loss >= best[0]:  # less shrinkage still would only overfit more
            break
        best = loss, shrink, guess, next(iter(gaussians), start)
    _, shrink, guess, start = best
    return LinearExpert(axes, start.refitted(whole, shrink, FINAL_ROUNDS, SETTLED / 2)), guess


def _within_range(books: Sequence[ColumnCodebook], values: FloatArray) -> FloatArray:
    """A shareable codebook leaves out the extremes, which the Gaussian's mean would give away."""
    low, high = np.transpose([book.atoms[[0, -1]] for book in books])
    scaled = shrunk(values, np.array([book.exponent for book in books]))
    return np.where((scaled < low) | (scaled > high), np.nan, values)


def _sample(training: Training) -> IntArray:
    rows = np.random.default_rng(training.seed).permutation(len(training.values))[:MOST_ROWS]
    work = (np.isnan(training.values[rows]).sum(1).astype(float) ** 3).cumsum()
    return rows[: max(FEWEST_ROWS, int(np.searchsorted(work, MOST_WORK)))]


def _loss(book: ColumnCodebook, guess: FloatArray, truth: FloatArray) -> float:
    """Brier's for labels, and the pinball loss for a number."""
    if not book.is_number:
        return float(np.square(guess - (truth[:, None] == book.atoms)).sum())
    miss = (book.shrink(truth)[:, None] - guess[:, JUDGED]) / book.deviation
    return float(np.maximum(LEVELS[JUDGED] * miss, (LEVELS[JUDGED] - 1) * miss).sum())

"""Fits the linear experts, choosing their shrinkage on the held-out cells."""

from collections.abc import Sequence

import numpy as np

from treb.arrays import FloatArray, IntArray
from treb.engines.cells.asking import Asking
from treb.engines.cells.blend import JUDGED, LEVELS
from treb.engines.cells.codebook import Codebook
from treb.engines.cells.linear import Axes, LinearExpert
from treb.engines.protocol import Training
from treb.gaussian import Gaussian

FEWEST_ROWS, MOST_ROWS = 200, 4000
MOST_WORK = 3e8  # per EM round: the sum over the rows of their blanks cubed
ROWS_PER_AXIS = 60  # beyond which little shrinkage is needed
SHRINKS, FEW_SHRINKS = (20, 5, 1, 0.1, 0.003), (1, 0.001)
ROUNDS = 25  # of EM, shared among the shrinks, since each starts from the one before
FINAL_ROUNDS = 12

Guesses = dict[int, list[FloatArray]]  # by number column, each expert's quantiles (t, LEVELS)


def fit_linear_experts(
    books: Sequence[Codebook], training: Training, held_out: Asking
) -> tuple[list[LinearExpert], Guesses]:
    """The experts, and their guesses for the held-out cells."""
    plain, logarithmic = Axes(books, logarithmic=False), Axes(books, logarithmic=True)
    forms = [plain] * bool(plain.numbers) + [logarithmic] * bool(logarithmic.logged.any())
    fits = [_fit(axes, training, held_out) for axes in forms]
    asked = [j for j in plain.numbers if j in held_out.targets.column]
    return [expert for expert, _ in fits], {j: [guess[j] for _, guess in fits] for j in asked}


def _fit(axes: Axes, training: Training, held_out: Asking) -> tuple[LinearExpert, dict[int, FloatArray]]:
    rows, targets = _sample(training), held_out.targets
    values, held_out_by = training.values[rows], training.held_out_by[rows]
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
        best = min((loss, shrink, guess, next(iter(gaussians), start)), best, key=lambda trial: trial[0])
    _, shrink, guess, start = best
    return LinearExpert(axes, start.refitted(whole, shrink, FINAL_ROUNDS)), guess


def _sample(training: Training) -> IntArray:
    rows = np.random.default_rng(training.seed).permutation(len(training.values))[:MOST_ROWS]
    work = (np.isnan(training.values[rows]).sum(1).astype(float) ** 3).cumsum()
    return rows[: max(FEWEST_ROWS, int(np.searchsorted(work, MOST_WORK)))]


def _pinball(book: Codebook, quantiles: FloatArray, truth: FloatArray) -> float:
    miss = (book.shrink(truth)[:, None] - quantiles[:, JUDGED]) / book.deviation
    return float(np.maximum(LEVELS[JUDGED] * miss, (LEVELS[JUDGED] - 1) * miss).sum())

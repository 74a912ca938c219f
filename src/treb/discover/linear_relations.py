"""Find nearly exact linear relations among the columns of a matrix. `equations.py` turns them into rules.

1. `propose_relations` runs a forward stepwise regression for each column. Few rows of a table with blanks are
   complete, so each regression uses the rows that are complete in just its own columns.
2. `LinearFit.fit` fits a proposal by weighted least squares. Each row's tolerance is the error that rounding
   of its cells could cause, and the few rows far outside it are set aside as exceptions.
3. `LinearFit.round_coefficients` finds the roundest coefficients that fit as well.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from treb.rules.columns import SINGLE_NOISE
from treb.util.arrays import BoolArray, FloatArray, IntArray

# What counts as a relation.
EXACT = 1e-9  # a residual below this share of a column's spread is zero
MAX_RESIDUAL_SHARE = 0.15  # of the target's standard deviation, in a relation that is worth proposing
MIN_PARTIAL_R2 = 0.04  # that a predictor needs to enter the regression
MIN_SQUARED_T = 3  # that a predictor needs to stay in it
MAX_ROUNDING_MULTIPLE = 2.0  # how many tolerances a row may be off while the coefficients are being fitted
MIN_INLIER_SHARE = 0.9  # of the rows
OUTLIER_RANGES = 5  # a value is an outlier this many 5%-to-95% ranges from the median

# Limits on the work.
MAX_FIT_ROWS = 400
MAX_CANDIDATES = 64  # predictors for one target: the most related, and the nearest in the table
MAX_SUM_STEPS, MAX_OTHER_STEPS = 1_000, 400  # of forward selection, over all the targets
MAX_FACTORS = 5  # predictors, except in a sum
MAX_COPIES = 3  # of one column in other units


def _robust_scale(column: FloatArray) -> FloatArray:
    """Centre and scale a column by its quantiles. Outliers become NaN, since one can hide a relation."""
    observed = np.sort(column[~np.isnan(column)])
    if not len(observed):
        return column
    low, median, high = observed[[len(observed) // 20, len(observed) // 2, -1 - len(observed) // 20]]
    scaled = (column - median) / (high - low or observed[-1] - observed[0] or 1)
    return np.where(np.abs(scaled) > OUTLIER_RANGES, np.nan, scaled)


def propose_relations(targets: FloatArray, terms: FloatArray, is_sum: bool) -> Iterator[list[int]]:
    """Yield lists of indices: a target, and then the terms that explain nearly all of it.

    Both matrices are the same columns, or their logarithms.
    """
    targets, terms = (np.apply_along_axis(_robust_scale, 0, side) for side in (targets, terms))
    steps_left = MAX_SUM_STEPS if is_sum else MAX_OTHER_STEPS
    for target, candidates in _screen_candidates(targets):
        if steps_left < 0:
            return
        for _ in range(MAX_COPIES):
            if not len(candidates):
                break
            chosen, steps = _select_forward(np.c_[targets[:, target], terms[:, candidates]], is_sum)
            steps_left -= steps
            if chosen:
                yield [target, *(candidates[index - 1] for index in sorted(chosen))]
            if len(chosen) != 1:
                break
            # A copy of the target in other units hides what else it follows from, so try again without it.
            candidates = np.delete(candidates, chosen[0] - 1)


def _screen_candidates(table: FloatArray) -> Iterator[tuple[int, IntArray]]:
    """Yield each column, the most promising first, with the others that are nearest and most related."""
    columns = np.arange(table.shape[1])
    if len(columns) <= MAX_CANDIDATES:
        yield from ((target, np.delete(columns, target)) for target in columns.tolist())
        return
    # A part of a long sum says little of the total until all the other columns are held fixed.
    r2 = _partial_r2(table)
    np.fill_diagonal(r2, 0)
    related = np.argsort(-r2, axis=1)[:, : MAX_CANDIDATES * 3 // 4]
    for target in np.argsort(-np.take_along_axis(r2, related[:, :4], axis=1).sum(axis=1)).tolist():
        nearest = np.abs(columns - target).argsort(kind="stable")[: MAX_CANDIDATES // 2]
        yield target, np.setdiff1d(np.append(nearest, related[target]), target)


def _partial_r2(matrix: FloatArray) -> FloatArray:
    """Return the squared correlation of each pair of columns given all the others, by ridge regression."""
    rows, columns = matrix.shape
    scaled = np.nan_to_num(matrix - np.nansum(matrix, axis=0) / (~np.isnan(matrix)).sum(axis=0)).astype("f4")
    scaled /= np.linalg.norm(scaled, axis=0).clip(min=EXACT)
    precision = np.linalg.inv(scaled.T @ scaled + columns / rows * np.eye(columns, dtype="f4"))
    return np.asarray(precision**2 / np.outer(precision.diagonal(), precision.diagonal()))


def _select_forward(table: FloatArray, is_sum: bool) -> tuple[list[int], int]:
    """Return the columns that explain nearly all of column 0, if any do, and the number of steps taken."""
    is_observed = ~np.isnan(table)
    max_predictors = table.shape[1] if is_sum else MAX_FACTORS
    is_long_sum = is_sum and _is_long_sum(table[is_observed.all(axis=1)][:MAX_FIT_ROWS])
    min_gain = -1.0 if is_long_sum else MIN_PARTIAL_R2

    chosen: list[int] = []
    dropped: list[int] = []
    rows = table[is_observed[:, 0]][:MAX_FIT_ROWS]
    residual_sd = 1.0
    steps = 0
    while len(chosen) < max_predictors and residual_sd > EXACT and len(dropped) < MAX_FACTORS:
        steps += 1
        best = _best_predictor_to_add(rows, [0, *chosen], dropped, min_gain)
        if best is None:
            break
        chosen.append(best)
        # Drop the predictors that the new one makes needless, since their blanks cost rows.
        while True:
            rows = table[np.flatnonzero(is_observed[:, [0, *chosen]].all(axis=1))[:MAX_FIT_ROWS]]
            inliers, residuals, squared_t = _trimmed_least_squares(rows[:, [0, *chosen]])
            rows, residual_sd = rows[inliers], float(residuals.std())
            if len(chosen) == 1 or squared_t.min() > MIN_SQUARED_T or (is_long_sum and residual_sd > EXACT):
                break
            dropped.append(chosen.pop(int(squared_t.argmin())))
    is_explained = residual_sd < MAX_RESIDUAL_SHARE * rows[:, 0].std()
    return (chosen if is_explained else []), steps


def _is_long_sum(complete_rows: FloatArray) -> bool:
    """Return whether many columns together explain column 0 exactly, though each explains little."""
    rows, columns = complete_rows.shape
    if columns <= 12 or rows <= 2 * columns:
        return False
    residuals, _ = _least_squares(complete_rows)
    return bool(np.abs(residuals).max() < 1e3 * EXACT)


def _best_predictor_to_add(
    rows: FloatArray, chosen: list[int], dropped: list[int], min_gain: float
) -> int | None:
    """Return the column with the highest adjusted partial R², each measured on the rows where it is observed.

    `chosen` lists the target and then its predictors so far, none of which has a blank in these `rows`.
    """
    if len(rows) < len(chosen) + 4:
        return None
    is_observed = ~np.isnan(rows)
    counts = is_observed.sum(axis=0)
    centred = np.where(is_observed, rows, 0)
    centred = (centred - centred.sum(axis=0) / counts.clip(min=1)) * is_observed

    # An orthonormal basis of a constant, the predictors and, last, the target's residual.
    design = np.column_stack([np.ones(len(rows)), centred[:, chosen[1:]], centred[:, chosen[0]]])
    basis, size = np.linalg.qr(design)[0], design.shape[1]
    products = (basis[:, :, None] * basis[:, None]).reshape(len(rows), -1)
    gram = (is_observed.T @ products).reshape(-1, size, size)  # one for each candidate, on its rows
    cross = centred.T @ basis

    # Partial the predictors out of the target (0) and out of the candidate (1).
    sides = np.stack([gram[:, :-1, -1], cross[:, :-1]], axis=2)
    coefficients = np.linalg.solve(gram[:, :-1, :-1] + 1e-13 * np.eye(size - 1), sides)
    explained = sides.transpose(0, 2, 1) @ coefficients
    squares = (centred**2).sum(axis=0)
    target_left = gram[:, -1, -1] - explained[:, 0, 0]
    candidate_left = squares - explained[:, 1, 1]
    partial_r2 = (cross[:, -1] - explained[:, 0, 1]) ** 2 / (target_left * candidate_left)
    gain = partial_r2 - (1 - partial_r2) / (counts - size - 1)

    usable = (counts >= size + 3) & (target_left > EXACT) & (candidate_left > EXACT * squares)
    usable[chosen + dropped] = False
    gain = np.where(usable & np.isfinite(gain), gain, -np.inf)
    return int(gain.argmax()) if gain.max() >= min_gain else None


def _least_squares(table: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Regress column 0 on the others. Return the residuals, and each coefficient's squared t statistic."""
    centred = table - table.mean(axis=0)
    target, predictors = centred[:, 0], centred[:, 1:]
    inverse = np.linalg.inv(predictors.T @ predictors + 1e-11 * np.eye(predictors.shape[1]))
    coefficients = inverse @ (predictors.T @ target)
    residuals = target - predictors @ coefficients
    variance = max(residuals @ residuals / max(len(table) - table.shape[1], 1), EXACT**2)
    return residuals, coefficients**2 / (variance * np.abs(inverse.diagonal()))


def _trimmed_least_squares(table: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
    """Fit without the few rows that lie far off. Return the other rows, and what `_least_squares` does."""
    inliers = np.arange(len(table))
    for _ in range(4):
        rows = inliers
        residuals, squared_t = _least_squares(table[rows])
        errors = np.abs(residuals)
        inliers = rows[errors <= max(4 * np.sort(errors)[int(0.88 * len(errors))], EXACT)]
        if not MIN_INLIER_SHARE * len(table) <= len(inliers) < len(rows):
            break
        if not np.ptp(table[inliers], axis=0).all():  # a column varies only in the outliers
            break
    return rows, residuals, squared_t


@dataclass(frozen=True)
class LinearFit:
    """Column 0 of a table as a weighted sum of the other columns and a constant."""

    table: FloatArray  # the rows that satisfy the relation
    tolerance: FloatArray  # (rows,): the residual that rounding could cause
    coefficients: FloatArray  # the constant comes last

    @classmethod
    def fit(cls, table: FloatArray, rounding_errors: FloatArray) -> Self | None:
        """Fit complete rows. Return None unless nearly all of them hold to within their cells' rounding."""
        min_rows = table.shape[1] + 3
        if len(table) < min_rows or not (np.isfinite(spread := table.std(axis=0)) & (spread > 0)).all():
            return None

        # Start from the rows with no outlying value and no outlying residual.
        scaled = np.apply_along_axis(_robust_scale, 0, table)
        rows = np.flatnonzero(~np.isnan(scaled).any(axis=1))
        if len(rows) < min_rows:
            return None
        rows = rows[_trimmed_least_squares(scaled[rows])[0]]
        fit = cls(table[rows], np.ones(len(rows)), np.zeros(table.shape[1]))

        # The tolerances depend on the coefficients, and the reverse, so alternate.
        for _ in range(3):
            coefficients = fit._refit(fit.coefficients, np.ones(table.shape[1], bool))
            tolerance = rounding_errors @ np.abs(np.append(1, coefficients[:-1]))
            tolerance = tolerance + 1e-12 * np.abs(table[:, 0]).mean()
            errors = np.abs(cls(table, tolerance, coefficients).residuals())
            is_inlier = errors <= MAX_ROUNDING_MULTIPLE * tolerance
            if is_inlier.mean() < 1 / 2 or is_inlier.sum() < min_rows:
                return None
            is_exact = errors <= EXACT * table[:, 0].std()
            if is_exact.mean() > MIN_INLIER_SHARE:
                is_inlier = is_exact
            fit = cls(table[is_inlier], tolerance[is_inlier], coefficients)
        return fit if is_inlier.mean() >= MIN_INLIER_SHARE else None

    def residuals(self, coefficients: FloatArray | None = None) -> FloatArray:
        coefficients = self.coefficients if coefficients is None else coefficients
        return np.asarray(self.table[:, 0] - self.table[:, 1:] @ coefficients[:-1] - coefficients[-1])

    def round_coefficients(self, in_logs: bool) -> tuple[list[float], int]:
        """Return the roundest coefficients that fit as well, and how many count as fitted parameters.

        Each is fixed in turn at the fewest digits that will do, and the rest are refitted. One of a single
        digit is no fitted parameter. If the table is `in_logs`, the constant is returned as a factor.
        """
        is_free = np.ones(len(self.coefficients), bool)
        coefficients = self._refit(self.coefficients, is_free)
        max_loss = self._max_loss(coefficients)
        rounded = coefficients.copy()
        parameters = 0
        for digits in range(16):
            for index in np.flatnonzero(is_free).tolist():
                is_constant = index == len(is_free) - 1
                is_factor = in_logs and is_constant
                number = float(np.exp(coefficients[index]) if is_factor else coefficients[index])
                if digits:
                    choices, limit = _round_numbers_near(number, digits), max_loss
                else:
                    # First, and more leniently, try a coefficient of ±1 and a constant that does nothing.
                    neutral = 1.0 if in_logs else 0.0
                    choices, limit = [neutral if is_constant else float(np.sign(number))], 2 * max_loss
                still_free = is_free & (np.arange(len(is_free)) != index)
                for choice in choices:
                    trial = coefficients.copy()
                    trial[index] = np.log(choice) if is_factor else choice
                    if not np.isfinite(trial).all():
                        continue
                    if not self._loss(trial) <= limit:
                        trial = self._refit(trial, still_free)
                    # A truncated column is off to one side, which a factor of one digit is still within.
                    is_within = (np.abs(self.residuals(trial)) <= self.tolerance).all()
                    if self._loss(trial) <= limit or (is_factor and digits == 1 and is_within):
                        coefficients, is_free = trial, still_free
                        rounded[index] = choice
                        is_simple = digits < 2 and (not choice or 1e-6 <= abs(choice) <= 1e6)
                        parameters += not is_simple
                        max_loss = max(max_loss, 1.1 * self._loss(trial))
                        break
        return rounded.tolist(), parameters + int(is_free.sum())

    def _loss(self, coefficients: FloatArray) -> float:
        return float(np.mean((self.residuals(coefficients) / self.tolerance) ** 2))

    def _max_loss(self, best: FloatArray) -> float:
        """Return the loss up to which other coefficients are as good as the `best`, but for noise."""
        degrees_of_freedom = max(len(self.table) - len(best), 1)
        best_loss = self._loss(best)
        max_loss = best_loss * (1.1 + (8 + 2 * len(best)) / degrees_of_freedom)
        if best_loss < 1e-6:
            max_loss += 1e-12
        target = self.table[:, 0]
        is_exact = np.abs(self.residuals(best)).max() < EXACT * target.std()
        float_error = 1e-13 * np.abs(self.table).max() if is_exact else SINGLE_NOISE * np.abs(target)
        return max(max_loss, float(np.mean((float_error / self.tolerance) ** 2)))

    def _refit(self, coefficients: FloatArray, is_free: BoolArray) -> FloatArray:
        """Refit the free coefficients by weighted least squares, holding the others fixed."""
        if not is_free.any():
            return coefficients
        design = np.c_[self.table[:, 1:], np.ones(len(self.table))][:, is_free] / self.tolerance[:, None]
        norms = np.linalg.norm(design, axis=0).clip(min=1e-300)
        step = np.linalg.lstsq(design / norms, self.residuals(coefficients) / self.tolerance)[0] / norms
        refitted = coefficients.copy()
        refitted[is_free] += step
        return refitted


def _round_numbers_near(number: float, digits: int) -> list[float]:
    """Return the number to so many digits and, for a fraction like 1/3, the reciprocal of such a number."""
    choices = [float(f"{number:.{digits}g}")]
    if 0 < abs(number) < 1:
        choices.append(1 / float(f"{1 / number:.{digits}g}"))
    return list(dict.fromkeys(choices))

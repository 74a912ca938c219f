"""Measure a fitted model on its held-out cells: its error, its coverage, and how to calibrate it."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import entr

from treb.engines.features import Features
from treb.engines.forecast import Forecast
from treb.engines.protocol import NOT_HELD_OUT, Training, Variable
from treb.table.cells import Cells
from treb.table.encoding import decode, fill_domain, snap_to_domain
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY
from treb.uncertainty.calibration import NOMINAL, Calibration, Outcomes, blank_share, central_interval
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import correlation_z_scores, logistic_regression

MAX_PROPENSITY_ROWS = 5_000
MAX_PROPENSITY_FEATURES = 12
MIN_BLANKS = 10  # blank or observed; with fewer, nothing can be said of where blanks fall
MIN_UNDEDUCED_CELLS = 3  # held-out cells that no rule fixes
MAX_WEIGHT = 10.0  # times the mean weight

REPORTED_LEVEL = 0.9
FOLDS = 5
MAX_EXAMPLES = 2000

FEWEST_SCORED = 10  # cells: no error or coverage is observed from fewer
TOO_FEW, NO_BETTER = "too few cells", "no better than a constant"
UNTESTED = "not among the columns tested"
CLEAR = 2  # standard errors
SLIGHT = 0.05  # of the constant's error: a smaller gain counts only if it is clear


class Propensity:
    """A logistic model of which cells are blank, so that held-out cells can be weighted to resemble them."""

    def __init__(self, values: FloatArray, variables: tuple[Variable, ...], rng: np.random.Generator) -> None:
        self._values = values
        sample = values[rng.permutation(len(values))[:MAX_PROPENSITY_ROWS]]
        self._features = Features.fit(sample, variables)
        self._source = np.concatenate([self._features.column, np.arange(len(variables))])
        self._blank, self._design = np.isnan(sample), self._describe(sample)
        self._strength = correlation_z_scores(self._design, self._blank.astype(float))

    def weights(self, column: int, rows: IntArray) -> FloatArray:
        """Return the odds that each of a column's observed cells would have been blank, with a mean of 1."""
        blank, others = self._blank[:, column], np.flatnonzero(self._source != column)
        if min(blank.sum(), (~blank).sum()) < MIN_BLANKS or not len(others):
            return np.ones(len(rows))
        used = others[(-self._strength[others, column]).argsort(kind="stable")[:MAX_PROPENSITY_FEATURES]]
        design = np.c_[np.ones(len(blank)), self._design[:, used]]
        terms = logistic_regression(design, blank, np.r_[0.0, np.ones(len(used))])
        # Keep only the share of the fit that chance, choosing among all the features, would not explain.
        against = np.where(blank, -1, 1) * (design @ terms)
        gain = 2 * (entr([blank.mean(), 1 - blank.mean()]).sum() - np.logaddexp(0, against)).sum()
        by_chance = len(used) * (1 + 2 * np.log(len(others) / len(used)))
        real = max(0, 1 - by_chance / max(gain, 1e-9))
        log_odds = real * (self._describe(self._values[rows])[:, used] @ terms[1:])
        odds = np.exp(log_odds - log_odds.max())
        odds = np.minimum(odds, MAX_WEIGHT * odds.mean())
        return np.asarray(odds / odds.mean())

    def _describe(self, values: FloatArray) -> FloatArray:
        return np.hstack([np.nan_to_num(self._features(values)), np.isnan(values)])


@dataclass(frozen=True)
class Accuracy:
    """The mean absolute error, or the share of wrong labels, on one column's held-out cells."""

    column: Hashable
    held_out: int = 0
    error: float | None = None
    baseline: float | None = None  # of the median or the commonest label
    coverage: float | None = None  # of a number's intervals
    gain_error: float | None = None  # the standard error of the baseline less the error
    is_tested: bool = True  # False outside the sample of a wide table's columns

    def reported(self) -> "Accuracy":
        """Return the accuracy without any figure that rests on too few cells."""
        return (
            self
            if self.held_out >= FEWEST_SCORED
            else Accuracy(self.column, self.held_out, is_tested=self.is_tested)
        )

    @property
    def is_clear(self) -> bool:
        """Whether the error and the baseline differ by more than sampling error."""
        return abs((self.baseline or 0) - (self.error or 0)) > CLEAR * (self.gain_error or 0)

    def gains(self, is_clear: bool) -> bool:
        return (self.error or 0) < (self.baseline or 0) * (1 if is_clear else 1 - SLIGHT)

    @property
    def note(self) -> str | None:
        if self.reported().error is None:
            return TOO_FEW if self.is_tested else UNTESTED
        return NO_BETTER if self.is_weak else None

    @property
    def is_weak(self) -> bool:
        """Whether enough cells show that the fills are no better than a constant."""
        return self.held_out >= FEWEST_SCORED and bool(self.baseline) and not self.gains(self.is_clear)


@dataclass(frozen=True)
class Overall:
    """The accuracy of many columns together, where each has too few cells to say much."""

    columns: int
    cells: int
    ratio: float  # of the error to a constant's, in the median column
    coverage: float | None

    @classmethod
    def of(cls, accuracy: Iterable[Accuracy]) -> "Overall | None":
        rows = [row for row in accuracy if row.error is not None]
        ratios = [(row.error or 0) / row.baseline for row in rows if row.baseline]
        if (cells := sum(row.held_out for row in rows)) < FEWEST_SCORED or not ratios:
            return None
        covered = np.reshape([(r.coverage, r.held_out) for r in rows if r.coverage is not None], (-1, 2))
        coverage = float(np.average(covered[:, 0], weights=covered[:, 1])) if len(covered) else None
        return cls(len(rows), cells, float(np.median(ratios)), coverage)

    @property
    def is_weak(self) -> bool:
        return self.ratio > 1 - SLIGHT


@dataclass(frozen=True)
class Examples:
    """Some of one column's held-out cells, as numbers or label codes. A model file never holds them."""

    truth: FloatArray
    fill: FloatArray
    lower: FloatArray | None = None  # of a number's interval
    upper: FloatArray | None = None

    def sample(self) -> "Examples":
        at = slice(None, None, math.ceil(len(self.truth) / MAX_EXAMPLES))
        return Examples(**{name: each[at].copy() for name, each in vars(self).items() if each is not None})


@dataclass(frozen=True)
class Assessment:
    calibration: Calibration
    accuracy: tuple[Accuracy, ...]
    examples: dict[Hashable, Examples]


def assess(
    schema: Schema,
    cells: Mapping[Hashable, Cells],
    training: Training,
    held_out: Mapping[int, Forecast],
    strategy: str,
    rng: np.random.Generator,
    deduced: Mapping[Hashable, tuple[FloatArray, BoolArray]] | None = None,
    tested: Sequence[int] | None = None,
) -> Assessment:
    """Score the held-out forecasts of each column, and fit the calibration to them.

    `deduced` has what rules make of each held-out cell, and which real blanks they fix.

    If only some ascending columns were `tested`, they stand for the rest.
    """
    values, columns = training.values, schema.engine_columns
    among = range(values.shape[1]) if tested is None else tested
    propensity = Propensity(values[:, among], tuple(training.variables[j] for j in among), rng)
    numbers, labels, scored, examples, valid, fixed = {}, {}, {}, {}, {}, {}
    weights: dict[int, FloatArray] = {}
    for index, forecast in held_out.items():
        column, is_held_out = columns[index], training.held_out_by[:, index] != NOT_HELD_OUT
        rows, domain = np.flatnonzero(is_held_out), fill_domain(column, cells[column.name], strategy)
        truth, weight = values[rows, index], propensity.weights(bisect_left(among, index), rows)
        valid[index] = snap_to_domain(forecast, domain)
        fills = decode(column, forecast, domain, strategy)
        fixed[index], hard = np.zeros(len(rows), bool), weight
        if deduced and column.name in deduced:
            fixed[index], weight, hard = _with_deduced(*deduced[column.name], weight)
            fills = np.where(fixed[index], deduced[column.name][0], fills)
        weights[index] = weight
        trial = (valid[index], truth, hard, blank_share(values[rows], index))
        if column.labels:
            labels[index] = Outcomes.of_labels(*trial)
        else:
            numbers[index] = Outcomes.of_numbers(*trial)
        by, codes = training.held_out_by[:, index], training.duplicates.get(index)
        # From the cells that each member learned from, or the engine would gain just by seeing more.
        members, member = np.unique(by[rows], return_inverse=True)
        constant = np.array([_constant(column, values[by != each, index]) for each in members])[member]
        sets = np.unique(rows if codes is None else codes[rows], return_inverse=True)[1]
        # With nothing to go by, all blanks get one fill, so a gain over the constant could only be luck.
        is_lone = values.shape[1] == 1 and training.links is None
        scored[index] = _accuracy(column, constant if is_lone else fills, constant, truth, weight, sets)
        examples[index] = Examples(truth, fills)

    for index, nominal in _nominal_levels(numbers, len(columns), rng).items():
        outcomes, (lower, upper) = numbers[index], central_interval(valid[index], NOMINAL[nominal])
        coverage = np.average(
            outcomes.hit[np.arange(len(nominal)), nominal] | fixed[index], weights=weights[index]
        )
        scored[index] = replace(scored[index], coverage=min(1.0, float(coverage)))
        lower, upper = (np.where(fixed[index], examples[index].fill, end) for end in (lower, upper))
        examples[index] = replace(examples[index], lower=lower, upper=upper)
    calibration = Calibration.fit(numbers, labels, len(columns))
    if tested is None:  # or else many columns, each as short as the rest, have shown what few cells cost
        calibration = calibration.widen_small_samples(_examples_in(training)[: len(columns)])
    return Assessment(
        calibration,
        tuple(
            scored.get(index) or Accuracy(column.name, is_tested=tested is None or index in tested)
            for index, column in enumerate(columns)
            if column.predicted
        ),
        {columns[index].name: each.sample() for index, each in examples.items()},
    )


def _with_deduced(
    answers: FloatArray, of_blanks: BoolArray, weight: FloatArray
) -> tuple[BoolArray, FloatArray, FloatArray]:
    """Return the held-out cells that count as deduced, and the weights for the error and the intervals.

    Deduced cells weigh as much as they do among the real blanks, which is nothing for a total that is blank
    only when a part is. The others are the harder ones, and alone say how wide an interval must be.
    """
    fixed = ~np.isnan(answers)
    held = float(np.average(fixed, weights=weight))
    share = float(of_blanks.mean()) if len(of_blanks) >= MIN_BLANKS else held
    if (~fixed).sum() < MIN_UNDEDUCED_CELLS or not fixed.any():
        return fixed & (share > 0.9 * held), weight, weight
    balanced = weight * np.where(fixed, share / held, (1 - share) / (1 - held))
    return fixed, balanced, np.where(fixed, 1e-6, weight / weight[~fixed].mean())


def _examples_in(training: Training) -> IntArray:
    """Count each column's cells to learn from. Duplicates count as one."""
    observed = ~np.isnan(training.values)
    counts: IntArray = observed.sum(axis=0)
    for index, codes in training.duplicates.items():
        counts[index] = len(np.unique(codes[observed[:, index]]))
    return counts


def _constant(column: Column, values: FloatArray) -> FloatArray:
    observed = values[~np.isnan(values)]
    return np.asarray(
        np.bincount(observed.astype(int)).argmax() if column.labels else 2 * np.median(observed / 2)
    )


def _accuracy(
    column: Column,
    fills: FloatArray,
    constant: FloatArray,
    truth: FloatArray,
    weight: FloatArray,
    sets: IntArray,
) -> Accuracy:
    """Score one column. Duplicates have the same code in `sets`, and count as one cell."""
    # Errors are taken in units of the largest value, so that those near the largest float do not overflow.
    unit = 1.0 if column.labels else float(np.abs([truth, fills, constant]).max()) or 1.0
    misses, constant_misses = (
        (guess != truth) * 1.0 if column.labels else np.abs(guess / unit - truth / unit)
        for guess in (fills, constant)
    )
    if column.circle:
        turn = column.circle[1] / unit
        misses, constant_misses = (
            np.minimum(each, np.abs(turn - each)) for each in (misses, constant_misses)
        )
    share, gain = weight / weight.sum(), constant_misses - misses
    figures = (
        share @ misses,
        share @ constant_misses,
        np.linalg.norm(np.bincount(sets, share * (gain - share @ gain))),
    )
    error, baseline, gain_error = (
        float(each) * unit / (DAY if column.kind is Kind.DATE else 1) for each in figures
    )
    return Accuracy(column.name, int(sets.max()) + 1, error, baseline, gain_error=gain_error)


def _nominal_levels(
    numbers: Mapping[int, Outcomes], columns: int, rng: np.random.Generator
) -> dict[int, IntArray]:
    """Return each held-out cell's nominal level, under a calibration that is fitted to the other folds."""
    folds = {index: rng.integers(FOLDS, size=len(outcomes.weight)) for index, outcomes in numbers.items()}
    nominal = {index: np.zeros_like(fold) for index, fold in folds.items()}
    for fold in range(FOLDS):
        rest = {index: outcomes[folds[index] != fold] for index, outcomes in numbers.items()}
        calibration = Calibration.fit(rest, {}, columns)
        for index, outcomes in numbers.items():
            judged = folds[index] == fold
            nominal[index][judged] = calibration.nominal_index(
                index, outcomes.blank_share[judged], REPORTED_LEVEL
            )
    return nominal

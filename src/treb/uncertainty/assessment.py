"""Measure a fitted model on its held-out cells: its error, its coverage, and how to calibrate it."""

import math
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.missingness import ValidationCells
from treb.engines.protocol import Training
from treb.table.cells import Cells
from treb.table.domain import Domain
from treb.table.encoding import decode, fill_domain, snap_to_domain
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY
from treb.uncertainty.calibration import (
    MAX_SEPARATE_BLOCKS,
    REPORTED_LEVEL,
    Calibration,
    EndCorrection,
    Outcomes,
    blank_share,
)
from treb.util.arrays import BoolArray, FloatArray, IntArray

MIN_UNDEDUCED_CELLS = 3  # held-out cells that no rule fixes

NEGLIGIBLE_WEIGHT = 1e-6  # keeps a cell out of a fit, without leaving the fit with no cell
FOLDS = 5
MAX_EXAMPLES = 2000

MIN_SCORED_CELLS = 10  # cells: no error or coverage is observed from fewer
TOO_FEW, NO_BETTER = "too few cells", "no better than a constant"
UNTESTED = "not among the columns tested"
CLEAR = 2  # standard errors
SLIGHT = 0.05  # of the constant's error: a smaller gain counts only if it is clear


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
            if self.held_out >= MIN_SCORED_CELLS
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
        return self.held_out >= MIN_SCORED_CELLS and bool(self.baseline) and not self.gains(self.is_clear)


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
        if (cells := sum(row.held_out for row in rows)) < MIN_SCORED_CELLS or not ratios:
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
    held_out: Mapping[int, ValidationCells],
    forecasts: Mapping[int, Forecast],
    deduced: Mapping[Hashable, tuple[FloatArray, BoolArray]],
    strategy: str,
    rng: np.random.Generator,
    tested: Sequence[int] | None = None,
    informed_by_text: Container[Hashable] = (),
) -> Assessment:
    """Score the fills of each column's held-out cells, and fit the calibration to them.

    `deduced` has what rules make of each held-out cell, and which real blanks they determine. If only some
    columns were `tested`, they stand for the rest.
    """
    columns = schema.engine_columns
    results = {}
    for index, forecast in forecasts.items():
        column = columns[index]
        domain = fill_domain(column, cells[column.name], strategy)
        fills = decode(column, forecast, domain, strategy)
        valid = snap_to_domain(forecast, domain)
        results[index] = _ColumnResult.build(
            training, index, held_out[index], domain, valid, fills, deduced.get(column.name)
        )
    numbers = {
        index: result.outcomes(False) for index, result in results.items() if not columns[index].labels
    }
    labels = {index: result.outcomes(True) for index, result in results.items() if columns[index].labels}
    calibration = Calibration.fit(numbers, labels, len(columns))
    if tested is None:  # or else many columns, each as short as the rest, have shown what few cells cost
        calibration = calibration.widen_small_samples(_examples_in(training)[: len(columns)])

    accuracy, examples = {}, {}
    intervals = _cross_validated_intervals(results, numbers, calibration, rng)
    for index, result in results.items():
        column = columns[index]
        accuracy[index] = _score(training, index, column, result, column.name in informed_by_text)
        if np.average(result.estimated_at_end, weights=result.weight) > 0.5:
            accuracy[index] = replace(
                accuracy[index], held_out=min(accuracy[index].held_out, result.runs_at_ends)
            )
        if column.labels:
            examples[column.name] = Examples(result.truth, result.fills).sample()
            if correction := _correct_labels_at_ends(result, labels[index]):
                calibration.at_ends[index] = correction
            continue
        lower, upper = np.where(result.is_deduced, result.fills, intervals[index])
        if correction := _correct_numbers_at_ends(result, lower, upper, training.values[:, index]):
            calibration.at_ends[index] = correction
        is_covered = ((lower <= result.truth) & (result.truth <= upper)) | result.is_deduced
        coverage = min(1.0, float(np.average(is_covered, weights=result.weight)))
        accuracy[index] = replace(accuracy[index], coverage=coverage)
        examples[column.name] = Examples(result.truth, result.fills, lower, upper).sample()

    rows = []
    for index, column in enumerate(columns):
        if column.predicted:
            rows.append(
                accuracy.get(index) or Accuracy(column.name, is_tested=tested is None or index in tested)
            )
    return Assessment(calibration, tuple(rows), examples)


@dataclass(frozen=True)
class _ColumnResult:
    """How one column's held-out cells were filled."""

    cells: ValidationCells
    truth: FloatArray
    domain: Domain
    forecast: Forecast
    fills: FloatArray  # by a rule where one applies, and otherwise by the engine
    is_deduced: BoolArray
    weight: FloatArray  # for the error and the coverage
    interval_weight: FloatArray  # for the calibration, which is not for deduced cells
    blank_share: FloatArray

    @classmethod
    def build(
        cls,
        training: Training,
        index: int,
        cells: ValidationCells,
        domain: Domain,
        forecast: Forecast,
        fills: FloatArray,
        deduced: tuple[FloatArray, BoolArray] | None,
    ) -> Self:
        is_deduced, weight, interval_weight = np.zeros(len(fills), bool), cells.weight, cells.weight
        if deduced:
            is_deduced, weight, interval_weight = _with_deduced(*deduced, weight)
            fills = np.where(is_deduced, deduced[0], fills)
        if cells.at_end.any() and not cells.at_end.all():  # those have a correction of their own
            interval_weight = np.where(
                cells.at_end, NEGLIGIBLE_WEIGHT, interval_weight / interval_weight[~cells.at_end].mean()
            )
        if index in training.blocks:  # the cells of one block err together, and so say less
            blocks = training.blocks[index]
            interval_weight = interval_weight / np.sqrt(np.bincount(blocks)[blocks[cells.rows]])
        rows = training.values[cells.rows]
        share = blank_share(np.where(cells.hidden, np.nan, rows), index)
        return cls(cells, rows[:, index], domain, forecast, fills, is_deduced, weight, interval_weight, share)

    def outcomes(self, are_labels: bool) -> Outcomes:
        of_kind = Outcomes.of_labels if are_labels else Outcomes.of_numbers
        return of_kind(self.forecast, self.truth, self.interval_weight, self.blank_share)

    @property
    def estimated_at_end(self) -> BoolArray:
        return self.cells.at_end & ~self.is_deduced

    @property
    def runs_at_ends(self) -> int:
        """How many runs of equal values the end blocks hold. Each run tests the model only once."""
        truth, block = self.truth[self.cells.at_end], self.cells.block[self.cells.rows[self.cells.at_end]]
        order = block.argsort(kind="stable")
        starts_run = (truth[order][1:] != truth[order][:-1]) | (np.diff(block[order]) != 0)
        return 1 + int(starts_run.sum())

    @property
    def chance_of_unseen_change(self) -> float:
        """Laplace's chance that a column changes past its end. It is small if the blocks had many runs."""
        return 1 / (self.runs_at_ends + 2)


def _correct_labels_at_ends(result: _ColumnResult, outcomes: Outcomes) -> EndCorrection | None:
    if not (at_end := result.estimated_at_end).any():
        return None
    right, claimed = outcomes.hit[at_end].sum(), outcomes.claimed[at_end].sum()
    return EndCorrection(min(1.0, float((right + 1) / (claimed + 1))), result.chance_of_unseen_change)


def _correct_numbers_at_ends(
    result: _ColumnResult, lower: FloatArray, upper: FloatArray, column: FloatArray
) -> EndCorrection | None:
    """Fit the correction, and in place widen each end block's intervals by what the other blocks suggest."""
    if not (at_end := result.estimated_at_end).any():
        return None
    floor, steps = 0.0, np.abs(np.diff(column[~np.isnan(column)] / 2))
    if result.chance_of_unseen_change > 1 - REPORTED_LEVEL and steps.any():
        floor = 2 * float(np.median(steps[steps > 0]))
    ceiling = 4 * float(np.ptp(np.nanquantile(column / 4, [0.05, 0.95])))
    truth, fills, block = result.truth, result.fills, result.cells.block[result.cells.rows]
    with np.errstate(over="ignore"):
        error = np.nan_to_num(truth - fills)
        reach = np.nan_to_num(np.where(truth < fills, fills - lower, upper - fills))

    def fit_to(cells: BoolArray) -> EndCorrection:
        return EndCorrection.fit_to_numbers(error[cells], reach[cells], block[cells], floor, ceiling)

    fold = np.unique(np.where(at_end, block, -1), return_inverse=True)[1] % FOLDS
    for number in np.unique(fold[at_end]):
        judged, others = at_end & (fold == number), at_end & (fold != number)
        if others.any():
            widened = fit_to(others).widen(fills[judged], lower[judged], upper[judged], REPORTED_LEVEL)
            lower[judged], upper[judged] = widened
    return fit_to(at_end)


def _with_worst_end(column: Column, result: _ColumnResult) -> FloatArray:
    """Return the cells' weights, with all that of a few end blocks on the one that was filled worst.

    Errors past an end are skewed, so the mean of two blocks is usually below the expected error.
    """
    at_end, block, weight = result.cells.at_end, result.cells.block[result.cells.rows], result.weight
    codes = np.unique(block[at_end])
    if not 0 < len(codes) <= MAX_SEPARATE_BLOCKS:
        return weight
    loss = (
        (result.fills != result.truth) * 1.0 if column.labels else np.abs(result.fills / 2 - result.truth / 2)
    )
    is_worst = at_end & (block == max(codes, key=lambda code: (loss / len(loss))[block == code].mean()))
    return np.where(at_end, is_worst * weight[at_end].sum() / is_worst.sum(), weight)


def _score(training: Training, index: int, column: Column, result: _ColumnResult, has_text: bool) -> Accuracy:
    values, rows, held_out_by = training.values, result.cells.rows, training.held_out_by[:, index]
    # The constant comes from the cells that each member learned, or the engine would gain by seeing more.
    members, member = np.unique(held_out_by[rows], return_inverse=True)
    constant = np.array([_constant(column, values[held_out_by != each, index]) for each in members])[member]
    codes = training.duplicates.get(index)
    sets = np.unique(rows if codes is None else codes[rows], return_inverse=True)[1]
    # With nothing to go by, all blanks get one fill, so a gain over the constant could only be luck.
    is_alone = values.shape[1] == 1 and training.links is None and not has_text
    return _accuracy(
        column,
        constant if is_alone else result.fills,
        constant,
        result.truth,
        _with_worst_end(column, result),
        sets,
    )


def _with_deduced(
    answers: FloatArray, of_blanks: BoolArray, weight: FloatArray
) -> tuple[BoolArray, FloatArray, FloatArray]:
    """Return the held-out cells that count as deduced, and the weights for the error and the intervals.

    Deduced cells weigh as much as they do among the real blanks, which is nothing for a total that is blank
    only when a part is. The others are the harder ones, and alone say how wide an interval must be.
    """
    is_deduced = ~np.isnan(answers)
    held_out_share = float(np.average(is_deduced, weights=weight))
    # Few blanks are a rough guide, so the held-out cells count as one more.
    real_share = (of_blanks.sum() + held_out_share) / (len(of_blanks) + 1)
    if (~is_deduced).sum() < MIN_UNDEDUCED_CELLS or not is_deduced.any():
        # There are too few of one sort to weigh, so the rules count only if they reach the real blanks too.
        return is_deduced & (real_share > 0.9 * held_out_share), weight, weight
    balanced = weight * np.where(
        is_deduced, real_share / held_out_share, (1 - real_share) / (1 - held_out_share)
    )
    return is_deduced, balanced, np.where(is_deduced, NEGLIGIBLE_WEIGHT, weight / weight[~is_deduced].mean())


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


def _cross_validated_intervals(
    results: Mapping[int, _ColumnResult],
    numbers: Mapping[int, Outcomes],
    calibration: Calibration,
    rng: np.random.Generator,
) -> dict[int, FloatArray]:
    """Return each held-out number's (2, cells) interval, under a calibration fitted to the other folds."""
    folds = {index: rng.integers(FOLDS, size=len(outcomes.weight)) for index, outcomes in numbers.items()}
    intervals = {index: np.zeros((2, len(fold))) for index, fold in folds.items()}
    for fold in range(FOLDS):
        rest = {index: outcomes[folds[index] != fold] for index, outcomes in numbers.items()}
        fitted = replace(Calibration.fit(rest, {}, len(calibration.by_column)), widening=calibration.widening)
        for index in numbers:
            result, judged = results[index], folds[index] == fold
            ends = fitted.interval(index, result.forecast[judged], result.blank_share[judged], REPORTED_LEVEL)
            intervals[index][:, judged] = result.domain.nearest_valid(np.array(ends))
    return intervals

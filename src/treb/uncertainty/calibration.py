"""Correct forecasts by how they fared on held-out cells, so that a 90% interval covers 90%.

An interval's *nominal* level is the share of its forecast's weight that it spans. Calibration records the
coverage that each nominal level really had, by column and by the share of the row that is blank. A blank then
gets the central interval whose recorded coverage is nearest to the level that the user asked for.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit, ndtri

from treb.engines.forecast import Forecast
from treb.table.domain import MAX_FLOAT, Domain
from treb.table.encoding import snap_to_domain
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import logistic_regression

REPORTED_LEVEL = 0.9  # at which coverage is measured
MAX_SEPARATE_BLOCKS = 4  # at the ends of a column; more are pooled
NOMINAL = np.sin(np.linspace(0, np.pi / 2, 101))  # the nominal levels, closer together near 1
BLANK_SHARES = np.array([0.0, 0.2, 0.5, 1.0])  # of a row's other cells; coverage is interpolated between
# A correction is shrunk by a pseudo-count: the number of cells at which half of it is applied.
OVERALL_PSEUDO_COUNT, PART_PSEUDO_COUNT = 20, 150  # for all columns together, and for one column or share
LABEL_PRIOR_PRECISION = 6.0  # of the logistic regression that corrects labels' probabilities
MIN_PROBABILITY = 1e-4  # and as far from 1, so that log odds are finite
MIN_LEVEL_POWER = 2.5  # a 90% interval spans at least 0.9 ** 2.5, or 77%, of its own forecast
# A forecast from n cells stays within their range and fits them too well, so intervals widen by this over n,
SMALL_SAMPLE_WIDENING = 7.0
MAX_SMALL_SAMPLE = 100  # until there are this many cells.


@dataclass(frozen=True)
class Outcomes:
    """How the forecasts of one column's held-out cells turned out."""

    weight: FloatArray  # (cells,) with a mean of 1
    blank_share: FloatArray  # (cells,)
    claimed: (
        FloatArray  # (cells, NOMINAL) the forecast's weight in each interval; or (cells, 1), on its label
    )
    hit: BoolArray  # the same shape: whether the truth was inside, or the label was right

    @classmethod
    def of_numbers(
        cls, forecast: Forecast, truth: FloatArray, weight: FloatArray, blank_share: FloatArray
    ) -> Self:
        levels = np.concatenate([(1 - NOMINAL) / 2, (1 + NOMINAL) / 2]).clip(min=np.finfo(float).tiny)
        positions = np.array([row.searchsorted(levels * row[-1]) for row in forecast.weights.cumsum(axis=1)])
        first, last = np.hsplit(positions, 2)
        # Intervals include their ends, so on repeated values they claim more than their nominal level.
        before, through = forecast.cumulative()
        claimed = np.take_along_axis(through, last, 1) - np.take_along_axis(before, first, 1)
        lower, upper = (np.take_along_axis(forecast.values, end, 1) for end in (first, last))
        hit = (lower <= truth[:, None]) & (truth[:, None] <= upper)
        return cls(weight, blank_share, claimed.clip(0, 1), hit)

    @classmethod
    def of_labels(
        cls, forecast: Forecast, truth: FloatArray, weight: FloatArray, blank_share: FloatArray
    ) -> Self:
        label = forecast.likeliest()
        return cls(weight, blank_share, forecast.between(label, label)[:, None], (label == truth)[:, None])

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, cells: IntArray | BoolArray) -> Self:
        return type(self)(*(array[cells] for array in vars(self).values()))


@dataclass(frozen=True)
class EndCorrection:
    """How much less sure a column's fills are past the end of its observed cells, where errors add up.

    It is fitted to the held-out blocks at the ends. A block over which the column hardly changed says little,
    so it leaves room for a change.
    """

    factor: float = 1.0  # multiplies an interval's reach on each side of its fill, or a label's probability
    floor: float = 0.0  # the least reach of a 90% interval, or the least chance that a label is wrong
    ceiling: float = 0.0  # the column's usual range, past which no reach is widened

    @classmethod
    def fit_to_numbers(
        cls, error: FloatArray, reach: FloatArray, block: IntArray, floor: float, ceiling: float
    ) -> Self:
        """Take each cell's signed error, and how far its interval reached on the side of the truth."""
        # A few blocks are a few observations, however long they are, so the worst of them counts.
        codes = np.unique(block)
        parts = [block == code for code in codes] if len(codes) <= MAX_SEPARATE_BLOCKS else [block >= 0]
        size, is_point = np.abs(error), reach <= 0
        ratio = np.divide(size, reach, out=np.zeros_like(size), where=~is_point)
        factor = 1.0
        for part in parts:
            # If a block's errors all have one sign, it is one observation, and the next may be twice as far.
            allowance = 1 + np.sign(error[part]).mean() ** 2
            factor = max(factor, allowance * np.quantile(ratio[part], REPORTED_LEVEL))
            floor = max(floor, np.quantile((size * is_point)[part], REPORTED_LEVEL))
        return cls(_two_digits(factor), _two_digits(floor), _two_digits(ceiling))

    def widen(
        self, fill: FloatArray, lower: FloatArray, upper: FloatArray, level: float
    ) -> tuple[FloatArray, FloatArray]:
        floor = self.floor * ndtri((1 + level) / 2) / ndtri((1 + REPORTED_LEVEL) / 2)
        with np.errstate(over="ignore", invalid="ignore"):
            reach = np.array([fill - lower, upper - fill])
            below, above = np.maximum(np.minimum(self.factor * reach, self.ceiling), reach.clip(min=floor))
            return np.maximum(fill - below, -MAX_FLOAT), np.minimum(fill + above, MAX_FLOAT)

    def lower_probability(self, probability: FloatArray) -> FloatArray:
        return np.minimum(self.factor * probability, 1 - self.floor)


def _two_digits(number: float) -> float:
    """Round a figure, so that it gives away no cell of a shared model."""
    return float(f"{number:.2g}")


@dataclass(frozen=True)
class Calibration:
    by_column: FloatArray  # (columns, NOMINAL) the coverage of each nominal level
    by_sparsity: FloatArray  # (BLANK_SHARES, NOMINAL) added to that
    label_terms: FloatArray  # (3,) added to a label's log odds: a constant, per log odds, per blank share
    widening: FloatArray | None = None  # (columns,) as a share of an interval's width
    at_ends: dict[int, EndCorrection] = field(default_factory=dict)  # for columns whose blanks lay at ends

    @classmethod
    def fit(cls, numbers: Mapping[int, Outcomes], labels: Mapping[int, Outcomes], columns: int) -> Self:
        """Fit the corrections to the outcomes of each column of numbers and of labels."""
        by_column, by_share = np.tile(NOMINAL, (columns, 1)), np.zeros((len(BLANK_SHARES), len(NOMINAL)))
        if numbers:
            pooled = Outcomes.concatenate(list(numbers.values()))
            overall = _shrunk_mean(pooled.hit - pooled.claimed, pooled.weight, OVERALL_PSEUDO_COUNT)
            by_column += overall
            for column, outcomes in numbers.items():
                by_column[column] += _shrunk_mean(outcomes.claimed - NOMINAL, outcomes.weight, 1)
                residual = outcomes.hit - outcomes.claimed - overall
                by_column[column] += _shrunk_mean(residual, outcomes.weight, PART_PSEUDO_COUNT)
            residual = pooled.hit - pooled.claimed - overall
            for position, near in enumerate(_interpolation_weights(pooled.blank_share).T):
                by_share[position] = _shrunk_mean(residual, pooled.weight * near, PART_PSEUDO_COUNT)
                # That intervals were too wide is no reason to narrow them in rows unlike those tested.
                untested = OVERALL_PSEUDO_COUNT / (OVERALL_PSEUDO_COUNT + pooled.weight @ near)
                by_share[position] -= untested * overall.clip(min=0)
        label_terms = _fit_label_terms(Outcomes.concatenate(list(labels.values()))) if labels else np.zeros(3)
        return cls(by_column, by_share, label_terms)

    def widen_small_samples(self, cells: IntArray) -> Self:
        """Return the calibration for columns that were each learned from that many cells."""
        widening = SMALL_SAMPLE_WIDENING * (1 / cells.clip(1, MAX_SMALL_SAMPLE) - 1 / MAX_SMALL_SAMPLE)
        return replace(self, widening=widening)

    def nominal_index(self, column: int, blank_share: FloatArray, level: float) -> IntArray:
        """Return, for each cell, the index in NOMINAL whose coverage comes nearest to `level`."""
        coverage = self.by_column[column] + _interpolation_weights(blank_share) @ self.by_sparsity
        coverage = np.maximum.accumulate(coverage, axis=1)
        # Of levels that cover equally, take the widest, which costs nothing on cells like the held-out ones.
        return np.asarray(len(NOMINAL) - 1 - np.abs(coverage - level)[:, ::-1].argmin(axis=1))

    def interval(
        self,
        column: int,
        forecast: Forecast,
        blank_share: FloatArray,
        level: float,
        domain: Domain | None = None,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper ends of calibrated intervals, not yet rounded to the `domain`."""
        nominal = NOMINAL[self.nominal_index(column, blank_share, level)]
        # Where most held-out cells were certain, a very low level covered them. It says nothing of the rest.
        lowest_level = level**MIN_LEVEL_POWER
        if nominal.min(initial=1) < lowest_level:
            valid = snap_to_domain(forecast, domain) if domain else forecast
            claimed = valid.between(*central_interval(valid, nominal))
            nominal = np.where(claimed < lowest_level, level, nominal)
        lower, upper = central_interval(forecast, nominal)
        if self.widening is None or not self.widening[column]:
            return lower, upper
        with np.errstate(over="ignore"):
            margin = self.widening[column] * (upper / 2 - lower / 2)
            return np.maximum(lower - margin, -MAX_FLOAT), np.minimum(upper + margin, MAX_FLOAT)

    def probability(self, claimed: FloatArray, blank_share: FloatArray) -> FloatArray:
        """Return the calibrated probability that each label is right, from the one that it claims."""
        design = _label_design(claimed, blank_share)
        return np.asarray(expit(design[:, 1] + design @ self.label_terms))


def central_interval(forecast: Forecast, nominal: float | FloatArray) -> tuple[FloatArray, FloatArray]:
    return forecast.quantile((1 - nominal) / 2), forecast.quantile((1 + nominal) / 2)


def blank_share(values: FloatArray, column: int | None) -> FloatArray:
    """Return the share of each row's other cells that are blank. No `column` stands for any blank."""
    blank = np.isnan(values)
    own = 1 if column is None else blank[:, column]
    return np.asarray((blank.sum(axis=1) - own) / max(1, values.shape[1] - 1))


def _interpolation_weights(blank_share: FloatArray) -> FloatArray:
    """Return (cells, BLANK_SHARES) weights that interpolate linearly between those shares."""
    positions = np.arange(len(BLANK_SHARES))
    distance = np.abs(np.interp(blank_share, BLANK_SHARES, positions)[:, None] - positions)
    return np.asarray(np.maximum(1 - distance, 0))


def _shrunk_mean(per_cell: FloatArray, weight: FloatArray, pseudo_count: float) -> FloatArray:
    """Return the weighted mean, shrunk towards 0 where few cells, or a few heavy ones, stand behind it."""
    total = weight.sum() + 1e-12
    effective_cells = min(total, total**2 / (weight @ weight + 1e-12))
    return np.asarray(weight @ per_cell / total * effective_cells / (effective_cells + pseudo_count))


def _label_design(claimed: FloatArray, blank_share: FloatArray) -> FloatArray:
    log_odds = logit(claimed.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    return np.column_stack([np.ones(len(claimed)), log_odds, blank_share])


def _fit_label_terms(outcomes: Outcomes) -> FloatArray:
    design = _label_design(outcomes.claimed[:, 0], outcomes.blank_share)
    precision = np.full(3, LABEL_PRIOR_PRECISION)
    return logistic_regression(design, outcomes.hit[:, 0], precision, outcomes.weight, offset=design[:, 1])

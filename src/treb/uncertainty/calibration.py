"""Corrects forecasts by how they fared on held-out cells, so that 90% means 90%.

A forecast's *nominal* level is the share of its own weight that an interval is meant to span. Calibration
finds the nominal level at which intervals really cover, by column and by how much of the row is blank.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from treb.engines.features import logistic_regression
from treb.engines.forecast import Forecast
from treb.table.decoding import snap_to_domain
from treb.table.domain import LARGEST, Domain
from treb.util.arrays import BoolArray, FloatArray, IntArray

NOMINAL = np.sin(np.linspace(0, np.pi / 2, 101))  # closer together near 1, where levels are asked for
SPARSITIES = np.array([0.0, 0.2, 0.5, 1.0])  # shares of a row's other cells that are blank
# How many cells it takes for a correction to be half believed: overall, and for one column or sparsity.
DOUBT_OVERALL, DOUBT_PART = 20, 150
PROBABILITY_PRIOR = 3.0
SUREST = 1e-4
NARROWEST = 2.5  # a power of the level: a 90% interval holds at least 77% of its own forecast
# A forecast from n cells stays within their range and fits them too well. Intervals widen by this over n.
SMALL_SAMPLE, ENOUGH_CELLS = 7.0, 100


@dataclass(frozen=True)
class Trials:
    """One column's held-out cells."""

    weight: FloatArray  # (cells,) mean 1
    sparsity: FloatArray  # (cells,)
    promised: FloatArray  # (cells, NOMINAL) the weight inside each interval; or (cells, 1), the label's
    hit: BoolArray  # the same shape: whether the truth was inside, or the label was right

    @classmethod
    def of_numbers(
        cls, forecast: Forecast, truth: FloatArray, weight: FloatArray, sparsity: FloatArray
    ) -> Self:
        # Intervals include their ends, so on repeated values they promise more than their nominal level.
        values, below = forecast.values, forecast.weights.cumsum(axis=1)
        levels = np.concatenate([(1 - NOMINAL) / 2, (1 + NOMINAL) / 2]).clip(min=np.finfo(float).tiny)
        first, last = np.hsplit(np.array([row.searchsorted(levels * row[-1]) for row in below]), 2)
        before, through = forecast.cumulative()
        promised = np.take_along_axis(through, last, 1) - np.take_along_axis(before, first, 1)
        lower, upper = (np.take_along_axis(values, end, 1) for end in (first, last))
        return cls(
            weight, sparsity, promised.clip(0, 1), (lower <= truth[:, None]) & (truth[:, None] <= upper)
        )

    @classmethod
    def of_labels(
        cls, forecast: Forecast, truth: FloatArray, weight: FloatArray, sparsity: FloatArray
    ) -> Self:
        label = forecast.likeliest()
        return cls(weight, sparsity, forecast.between(label, label)[:, None], (label == truth)[:, None])

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, cells: IntArray | BoolArray) -> Self:
        return type(self)(*(array[cells] for array in vars(self).values()))


@dataclass(frozen=True)
class Calibration:
    by_column: FloatArray  # (columns, NOMINAL) the share that intervals cover
    by_sparsity: FloatArray  # (SPARSITIES, NOMINAL) added to that
    label_terms: FloatArray  # (3,) added to a label's log odds: a constant, per log odds, per sparsity
    widening: FloatArray | None = None  # (columns,) as a share of an interval's width

    @classmethod
    def fitted(cls, numbers: Mapping[int, Trials], labels: Mapping[int, Trials], columns: int) -> Self:
        by_column, by_sparsity = np.tile(NOMINAL, (columns, 1)), np.zeros((len(SPARSITIES), len(NOMINAL)))
        if numbers:
            pooled = Trials.joined(list(numbers.values()))
            overall = _shrunk_mean(pooled.hit - pooled.promised, pooled.weight, DOUBT_OVERALL)
            by_column += overall
            for column, trials in numbers.items():
                by_column[column] += _shrunk_mean(trials.promised - NOMINAL, trials.weight, 1)
                by_column[column] += _shrunk_mean(
                    trials.hit - trials.promised - overall, trials.weight, DOUBT_PART
                )
            surplus = pooled.hit - pooled.promised - overall
            nearness = _nearness(pooled.sparsity).T
            by_sparsity = np.array(
                [_shrunk_mean(surplus, pooled.weight * near, DOUBT_PART) for near in nearness]
            )
        label_terms = _fit_labels(Trials.joined(list(labels.values()))) if labels else np.zeros(3)
        return cls(by_column, by_sparsity, label_terms)

    def for_few(self, cells: IntArray) -> Self:
        """For columns that were learned from that many `cells`."""
        return replace(self, widening=SMALL_SAMPLE * (1 / cells.clip(1, ENOUGH_CELLS) - 1 / ENOUGH_CELLS))

    def nominal(self, column: int, sparsity: FloatArray, level: float) -> IntArray:
        """For each cell, the place in NOMINAL of the interval that comes nearest to covering `level`."""
        covered = np.maximum.accumulate(
            self.by_column[column] + _nearness(sparsity) @ self.by_sparsity, axis=1
        )
        # Of levels that cover equally, a wider one costs nothing on cells like the held-out ones.
        return np.asarray(len(NOMINAL) - 1 - np.abs(covered - level)[:, ::-1].argmin(axis=1))

    def interval(
        self,
        column: int,
        forecast: Forecast,
        sparsity: FloatArray,
        level: float,
        domain: Domain | None = None,
    ) -> tuple[FloatArray, FloatArray]:
        """The `domain` is what the interval's ends will be rounded to."""
        nominal = NOMINAL[self.nominal(column, sparsity, level)]
        # Where most held-out cells were certain, a very low level covered them. It says nothing of the rest.
        if nominal.min(initial=1) < level**NARROWEST:
            legal = snap_to_domain(forecast, domain) if domain else forecast
            promised = legal.between(*central(legal, nominal))
            nominal = np.where(promised < level**NARROWEST, level, nominal)
        lower, upper = central(forecast, nominal)
        if self.widening is None or not self.widening[column]:
            return lower, upper
        with np.errstate(over="ignore"):
            margin = self.widening[column] * (upper / 2 - lower / 2)
            return np.maximum(lower - margin, -LARGEST), np.minimum(upper + margin, LARGEST)

    def probability(self, promised: FloatArray, sparsity: FloatArray) -> FloatArray:
        design = _label_design(promised, sparsity)
        return np.asarray(expit(design[:, 1] + design @ self.label_terms))


def central(forecast: Forecast, nominal: float | FloatArray) -> tuple[FloatArray, FloatArray]:
    return forecast.quantile((1 - nominal) / 2), forecast.quantile((1 + nominal) / 2)


def blank_share(values: FloatArray, column: int | None) -> FloatArray:
    """For each row, the share of its other cells that are blank. No `column` stands for any blank one."""
    blank = np.isnan(values)
    return np.asarray(
        (blank.sum(axis=1) - (1 if column is None else blank[:, column])) / max(1, values.shape[1] - 1)
    )


def _nearness(sparsity: FloatArray) -> FloatArray:
    """(cells, SPARSITIES): the weights that interpolate between them."""
    places = np.arange(len(SPARSITIES))
    return np.asarray(np.maximum(1 - np.abs(np.interp(sparsity, SPARSITIES, places)[:, None] - places), 0))


def _shrunk_mean(per_cell: FloatArray, weight: FloatArray, doubt: float) -> FloatArray:
    """The weighted mean, pulled towards 0 where few cells, or a few heavy ones, stand behind it."""
    total = weight.sum() + 1e-12
    effective = min(total, total**2 / (weight @ weight + 1e-12))
    return np.asarray(weight @ per_cell / total * effective / (effective + doubt))


def _label_design(promised: FloatArray, sparsity: FloatArray) -> FloatArray:
    return np.column_stack([np.ones(len(promised)), logit(promised.clip(SUREST, 1 - SUREST)), sparsity])


def _fit_labels(trials: Trials) -> FloatArray:
    design = _label_design(trials.promised[:, 0], trials.sparsity)
    precision = np.full(3, 2 * PROBABILITY_PRIOR)
    return logistic_regression(design, trials.hit[:, 0], precision, trials.weight, offset=design[:, 1])

"""A table as a few standardised features, for small regressions and for finding what relates to what."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from treb.engines.protocol import Variable
from treb.util.arrays import BoolArray, FloatArray, IntArray

COMMON_LABELS = 8  # of a category; each gets a feature
FARTHEST = 4.0  # in standard deviations, so that an outlier has little leverage
NEWTON_STEPS, SETTLED = 50, 1e-8  # the gain in log likelihood that is not worth a step


@dataclass(frozen=True)
class Features:
    """A number is one feature, and a category has one for each common label but the commonest."""

    column: IntArray  # (features,) where each comes from
    label: FloatArray  # (features,) NaN for a number
    unit: FloatArray  # (features,) the largest size, divided out first so that squares cannot overflow
    centre: FloatArray
    spread: FloatArray

    @classmethod
    def of(cls, values: FloatArray, variables: tuple[Variable, ...]) -> Self:
        found = []
        for place, variable in enumerate(variables):
            given = values[~np.isnan(values[:, place]), place]
            for label in common_labels(given)[1:] if variable.labels else [np.nan]:
                raw = (given == label).astype(float) if variable.labels else given
                if len(raw) and raw.min() < raw.max():
                    unit = np.abs(raw).max()
                    found.append((place, label, unit, np.mean(raw / unit), np.std(raw / unit)))
        column, *rest = np.reshape(found, (-1, 5)).T
        return cls(column.astype(int), *rest)

    def __call__(self, values: FloatArray) -> FloatArray:
        """(rows, features), with NaN for a blank."""
        cells = values[:, self.column]
        raw = np.where(np.isnan(self.label), cells, cells == self.label)
        with np.errstate(over="ignore"):
            z = ((raw / self.unit - self.centre) / self.spread).clip(-FARTHEST, FARTHEST)
        return np.where(np.isnan(cells), np.nan, z)


def common_labels(codes: FloatArray) -> FloatArray:
    """The commonest first."""
    labels, counts = np.unique(codes, return_counts=True)
    return labels[(-counts).argsort(kind="stable")[:COMMON_LABELS]]


def most_related(features: FloatArray, outcomes: FloatArray, count: int) -> IntArray:
    """The `count` features that correlate most with any of the `outcomes`, the strongest first."""
    strength = correlations(features, outcomes).max(axis=1, initial=0)
    return np.asarray((-strength).argsort(kind="stable")[:count])


def correlations(features: FloatArray, outcomes: FloatArray) -> FloatArray:
    """(features, outcomes), without their signs, and times the root of the number of rows."""
    centred = features - features.mean(axis=0)
    sizes = np.outer(np.linalg.norm(centred, axis=0), outcomes.std(axis=0)) + 1e-12
    return np.asarray(np.abs(centred.T @ outcomes) / sizes)


# SciPy and scikit-learn have the next two, but take longer to import than a small table takes to fill.


def ranks_of(values: FloatArray) -> FloatArray:
    """Down the first axis, from 1. Ties share their mean rank, and NaN stays."""
    order = values.T.argsort()
    rising, places = np.take_along_axis(values.T, order, -1), np.arange(len(values))
    starts = np.ones(rising.shape, bool)
    starts[..., 1:] = rising[..., 1:] != rising[..., :-1]
    first = np.maximum.accumulate(np.where(starts, places, 0), -1)
    ends = np.where(np.roll(starts, -1, -1), places, len(values))
    last = np.minimum.accumulate(ends[..., ::-1], -1)[..., ::-1]
    ranks = np.empty(rising.shape)
    np.put_along_axis(ranks, order, (first + last) / 2 + 1, -1)
    return np.where(np.isnan(values), np.nan, ranks.T)


def logistic_regression(
    design: FloatArray,
    outcome: BoolArray,
    precision: FloatArray,
    weight: FloatArray | float = 1.0,
    offset: FloatArray | float = 0.0,
) -> FloatArray:
    """The likeliest coefficients under normal priors about 0, by Newton's method."""

    def loss(terms: FloatArray) -> float:
        surprise = np.logaddexp(0, np.where(outcome, -1, 1) * (offset + design @ terms))
        return float((weight * surprise).sum() + precision @ terms**2 / 2)

    terms = np.zeros(design.shape[1])
    least = loss(terms)
    for _ in range(NEWTON_STEPS):
        chance = expit(offset + design @ terms)
        slope = (weight * (chance - outcome)) @ design + precision * terms
        curvature = (design.T * (weight * chance * (1 - chance))) @ design + np.diag(precision)
        step = np.linalg.solve(curvature, slope)
        while step @ slope > SETTLED and (lower := loss(terms - step)) >= least:
            step /= 2
        if not step @ slope > SETTLED:
            break
        terms, least = terms - step, lower
    return terms

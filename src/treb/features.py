"""A table as a few standardised features, for small regressions and for finding what relates to what."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treb.arrays import FloatArray, IntArray
from treb.engines.protocol import Variable

COMMON_LABELS = 8  # of a category; each gets a feature
FARTHEST = 4.0  # in standard deviations, so that an outlier has little leverage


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

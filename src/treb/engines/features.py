"""Encode a table as standardised features, for small regressions and for finding related columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treb.engines.protocol import Variable
from treb.util.arrays import FloatArray, IntArray
from treb.util.statistics import correlation_z_scores

MAX_LABELS = 8  # of one category that are told apart
MAX_Z = 4.0  # features are clipped here, so that an outlier has little leverage


@dataclass(frozen=True)
class Features:
    """A number is one feature. A category has an indicator for each common label but the commonest."""

    column: IntArray  # (features,): the column that each comes from
    label: FloatArray  # (features,): the label that each indicates, or NaN for a number
    unit: FloatArray  # (features,): the largest magnitude, divided out first so that squares cannot overflow
    centre: FloatArray
    spread: FloatArray

    @classmethod
    def fit(cls, values: FloatArray, variables: tuple[Variable, ...]) -> Self:
        """Choose and scale the features of a table. Constant ones are left out."""
        features = []
        for index, variable in enumerate(variables):
            observed = values[~np.isnan(values[:, index]), index]
            labels = common_labels(observed)[1:] if variable.labels else [np.nan]
            for label in labels:
                raw = (observed == label).astype(float) if variable.labels else observed
                if len(raw) and raw.min() < raw.max():
                    unit = np.abs(raw).max()
                    features.append((index, label, unit, np.mean(raw / unit), np.std(raw / unit)))
        column, *other_fields = np.reshape(features, (-1, 5)).T
        return cls(column.astype(int), *other_fields)

    def __call__(self, values: FloatArray) -> FloatArray:
        """Return the z-scores of some rows as (rows, features), with NaN for a blank."""
        cells = values[:, self.column]
        raw = np.where(np.isnan(self.label), cells, cells == self.label)
        with np.errstate(over="ignore"):
            z = ((raw / self.unit - self.centre) / self.spread).clip(-MAX_Z, MAX_Z)
        return np.where(np.isnan(cells), np.nan, z)


def common_labels(codes: FloatArray) -> FloatArray:
    """Return the commonest labels, in order of frequency."""
    labels, counts = np.unique(codes, return_counts=True)
    return labels[(-counts).argsort(kind="stable")[:MAX_LABELS]]


def most_correlated_features(features: FloatArray, outcomes: FloatArray, count: int) -> IntArray:
    """Return the `count` features that correlate most with any of the `outcomes`, the strongest first."""
    strength = correlation_z_scores(features, outcomes).max(axis=1, initial=0)
    return np.asarray((-strength).argsort(kind="stable")[:count])


def minority_counts(z: FloatArray) -> IntArray:
    """Count the rows on the rarer side of each feature's mean. A low count marks a rare label or outliers."""
    return np.asarray(np.minimum((z > 0).sum(axis=0), (z < 0).sum(axis=0)))

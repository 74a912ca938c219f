"""A column's cells as codes: a number's four decimals once scaled to 0..1, or a label's own code."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from treb.arrays import FloatArray, IntArray

STEPS = 10_000


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    def codes(self, values: FloatArray) -> IntArray:
        """0 to 9999. The maximum is clipped, since the decimals of 1.0000 are those of the minimum."""
        # Halved, because the distance between two finite numbers may overflow.
        span = self.high / 2 - self.low / 2
        shares = (values.clip(self.low, self.high) / 2 - self.low / 2) / (span or 1)
        codes: IntArray = np.rint(shares * STEPS).clip(0, STEPS - 1).astype(np.int64)
        return codes

    def values(self, codes: IntArray) -> FloatArray:
        shares = codes / STEPS
        values: FloatArray = (self.low * (1 - shares) + self.high * shares).clip(self.low, self.high)
        return values


@dataclass(frozen=True)
class Column:
    scale: Scale | None  # None for labels
    # the codes that a blank may be given, ascending: all labels, or the numbers seen in training
    own: IntArray

    @classmethod
    def fit(cls, values: FloatArray, labels: int) -> Self:
        if labels:
            return cls(None, np.arange(labels))
        given = values[~np.isnan(values)]
        scale = Scale(float(given.min()), float(given.max()))
        return cls(scale, np.unique(scale.codes(given)))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(Scale(*saved["scale"]) if saved["scale"] else None, np.array(saved["own"], np.int64))

    def to_json(self) -> dict[str, Any]:
        return {"scale": [self.scale.low, self.scale.high] if self.scale else None, "own": self.own.tolist()}

    def codes(self, values: FloatArray) -> IntArray:
        return self.scale.codes(values) if self.scale else values.astype(np.int64)

    def own_values(self) -> FloatArray:
        return self.scale.values(self.own) if self.scale else self.own.astype(float)

    def nearest_own(self, values: FloatArray) -> IntArray:
        """For each value, the position in `own` of the code that is nearest."""
        midpoints = (self.own[:-1] + self.own[1:]) / 2
        return midpoints.searchsorted(self.codes(values))

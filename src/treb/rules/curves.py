"""The curves that release 0.3.0 found and saved. None is found now, since the engine fills as well."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import scipy

from treb.rules.expressions import Values
from treb.rules.lookups import Lookup
from treb.util.arrays import FloatArray

MIN_MARGIN = 1e-12  # relative; a curve is never exact


@dataclass(frozen=True, eq=False)
class Curve(Lookup):
    """A monotone spline through the entries. A key beyond the first or last entry has no result."""

    log_key: bool = False
    log_result: bool = False
    error: float = 0  # a high quantile of the held-out errors, as a share of the nearby rise
    noise: float = 0  # the part of that error which does not shrink with the rise

    verb = "a smooth function of"

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Lookup:
        """Read a saved curve, or any other kind of lookup."""
        if stored["sort"] != "Curve":
            return Lookup.from_json(stored)
        own = {field.name for field in fields(Curve)} - {field.name for field in fields(Lookup)}
        table = Lookup.from_json({key: stored[key] for key in stored.keys() - own} | {"sort": "Lookup"})
        return Curve(**vars(table), **{key: stored[key] for key in own & stored.keys()})

    @np.errstate(all="ignore")
    def predict(self, values: Values) -> Any:
        key, knots, heights = self._scaled(values)
        result = scipy.interpolate.PchipInterpolator(knots, heights, extrapolate=False)(key)
        return np.exp(result) if self.log_result else result

    def contradicted(self, values: Values) -> Any:
        return np.zeros_like(values[self.name] + values[self.keys[0]], bool)

    @np.errstate(all="ignore")
    def margin(self, values: Values) -> Any:
        key, knots, heights = self._scaled(values)
        nearby = knots.searchsorted(key)[:, None] + np.arange(-2, 1)
        margin = self.noise + self.error * np.abs(np.diff(heights)).take(nearby, mode="clip").max(axis=1)
        size = np.abs(self.predict(values))
        return np.maximum(np.expm1(margin) * size if self.log_result else margin, MIN_MARGIN * size)

    def _scaled(self, values: Values) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the rows' keys, the knots and their heights, on the spline's scales."""
        key, knots = values[self.keys[0]], self.entries[:, 0]
        if self.log_key:
            key, knots = np.log(key), np.log(knots)
        return key, knots, np.log(self.results) if self.log_result else self.results

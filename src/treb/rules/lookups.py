"""A column as a function of others, learned from the fitted table: a lookup table, or bands."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from treb.rules.columns import Masks, TextKey, Values
from treb.table.domain import Domain
from treb.table.tables import plain_name
from treb.util.arrays import BoolArray, FloatArray, IntArray

NEARBY_ENTRIES = np.arange(-12, 12)  # on either side of a fill: those to which a key may move


@dataclass(frozen=True, eq=False)
class Lookup:
    """Rows whose keys match the same entry have the same result in the column `name`.

    An entry is one value of the key or, for bands such as age groups, the least and greatest seen in a band.
    Only files before format 4 have two keys, or the sorts "Mention" and "Curve".
    """

    name: Hashable
    keys: tuple[Hashable, ...]
    entries: FloatArray  # (entries, 1 or 2), sorted
    results: FloatArray  # (entries,)
    error_rates: FloatArray  # (entries,): the chance that each is wrong for a blank, or 0 if it is certain
    exceptions: float = 0  # the share of the fitted rows that break it
    sort: str = "Lookup"  # or "Bands"

    is_required, is_stepwise = False, True

    @property
    def names(self) -> tuple[Hashable, ...]:
        return *self.keys, self.name

    def predict(self, values: Values) -> Any:
        """Return the result for each row's keys, or NaN if it has none."""
        indices, is_matched = self._find_entries(values)
        return np.where(is_matched, self.results[indices], np.nan)

    def error_rate(self, values: Values) -> Any:
        """Return the chance that each row's result is wrong."""
        return self.error_rates[self._find_entries(values)[0]]

    def margin(self, values: Values) -> Any:
        """Return how far off each result may be."""
        return np.zeros(len(values[self.keys[0]]))

    def violated(self, values: Values, filled: Masks | None = None) -> Any:
        """Return the rows whose result differs from the one that their keys give."""
        results = values[self.name]
        return np.abs(self.predict(values) - results) > 1e-7 * np.abs(results)  # allows for single precision

    def alternatives(self, name: Hashable, values: Values, domain: Domain) -> FloatArray:
        """Return the result or, for a key, the entries nearest its fill among those that give the result."""
        if name == self.name:
            results = self.predict(values)
            return np.where(np.isnan(results), values[name], results)
        entries = self.entries if len(self.keys) == 1 else self.entries[:, [self.keys.index(name)]]
        by_result = np.sort(_sortable([self.results[:, None], entries]), axis=None)
        indices = by_result.searchsorted(_sortable([np.nan_to_num(values[self.name]), values[name]]))
        return np.asarray(by_result.take(indices + NEARBY_ENTRIES, mode="clip").imag)

    def supported_by(self, values: Values) -> Self | None:
        """Return a copy in which each entry reaches only as far as these rows show, or None if none does."""
        indices, is_matched = self._find_entries(values)
        agrees = is_matched & (self.results[indices] == values[self.name])
        low, high = np.full((2, len(self.entries)), np.nan)
        np.fmin.at(low, indices[agrees], values[self.keys[0]][agrees])
        np.fmax.at(high, indices[agrees], values[self.keys[0]][agrees])
        kept = ~np.isnan(low)
        entries, results, rates = np.c_[low, high][kept], self.results[kept], self.error_rates[kept]
        return replace(self, entries=entries, results=results, error_rates=rates) if kept.any() else None

    def to_json(self) -> dict[str, Any]:
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        stored["keys"] = [vars(key) if isinstance(key, TextKey) else key for key in self.keys]
        return {key: each.tolist() if isinstance(each, np.ndarray) else each for key, each in stored.items()}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Lookup":
        # Files before format 4 have one rate for all the entries.
        read: dict[str, Any] = {"error_rates": [stored["exceptions"]] * len(stored["results"]), **stored}
        read |= {key: np.array(read[key], float) for key in ("entries", "results", "error_rates")}
        read["name"], read["keys"] = plain_name(stored["name"]), tuple(map(_key_from_json, stored["keys"]))
        kind = Curve if stored["sort"] == "Curve" else Lookup
        return kind(**{field.name: read[field.name] for field in fields(kind) if field.name in read})

    def _find_entries(self, values: Values) -> tuple[IntArray, BoolArray]:
        """Return the index of an entry for each row, and whether that entry matches the row's keys."""
        key, (low, high) = _sortable([values[key] for key in self.keys]), self._ends
        indices = high.searchsorted(key).clip(max=len(high) - 1)
        with np.errstate(invalid="ignore"):
            return indices, (low[indices] <= key) & (key <= high[indices])

    @cached_property
    def _ends(self) -> tuple[Any, Any]:
        columns = list(self.entries.T.copy())
        return (columns[0], columns[-1]) if len(self.keys) == 1 else (_sortable(columns), _sortable(columns))


@dataclass(frozen=True, eq=False)
class Curve(Lookup):
    """A monotone spline through the entries. A key beyond the first or last entry has no result."""

    log_key: bool = False
    log_result: bool = False
    error: float = 0  # a high quantile of the held-out errors, as a share of the nearby rise
    noise: float = 0  # the part of that error which does not shrink with the rise

    @np.errstate(all="ignore")
    def predict(self, values: Values) -> Any:
        key, knots, heights = self._scaled(values)
        result = scipy.interpolate.PchipInterpolator(knots, heights, extrapolate=False)(key)
        return np.exp(result) if self.log_result else result

    def violated(self, values: Values, filled: Masks | None = None) -> Any:
        return np.zeros_like(values[self.name] + values[self.keys[0]], bool)

    @np.errstate(all="ignore")
    def margin(self, values: Values) -> Any:
        key, knots, heights = self._scaled(values)
        nearby = knots.searchsorted(key)[:, None] + np.arange(-2, 1)
        margin = self.noise + self.error * np.abs(np.diff(heights)).take(nearby, mode="clip").max(axis=1)
        size = np.abs(self.predict(values))
        return np.maximum(np.expm1(margin) * size if self.log_result else margin, 1e-12 * size)  # never exact

    def _scaled(self, values: Values) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the rows' keys, the knots and their heights, on the spline's scales."""
        key, knots = values[self.keys[0]], self.entries[:, 0]
        if self.log_key:
            key, knots = np.log(key), np.log(knots)
        return key, knots, np.log(self.results) if self.log_result else self.results


def _key_from_json(key: Any) -> Hashable:
    if not isinstance(key, dict):
        return plain_name(key)
    naming = None if key["naming"] is None else plain_name(key["naming"])
    return TextKey(plain_name(key["column"]), naming, key["first_word"])


def _sortable(keys: list[FloatArray]) -> Any:
    """Join one or two keys into one array. NumPy sorts complex numbers as it would pairs."""
    return keys[0] if len(keys) == 1 else keys[0] + 1j * keys[1]

"""Make a row's fills keep the lookups: a key moves to suit its results, and the results follow their keys."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treb.rules.columns import UNSEEN
from treb.rules.expressions import Values
from treb.rules.lookups import Bands, Curve, Lookup
from treb.rules.solver import Free
from treb.table.domain import Domain
from treb.util.arrays import FloatArray

CHUNK_ROWS = 5_000
DEEPEST = 4  # lookups in a chain
BINDING = 1e9  # the cost of contradicting a cell that cannot move
SUREST = 0.02  # the least chance of being wrong that a label counts as having


@dataclass(frozen=True)
class Agreement:
    lookups: Sequence[Lookup]
    domains: Mapping[Hashable, Domain]  # of the columns that can move
    labelled: set[Hashable]
    units: Mapping[Hashable, float]

    def keyed_by(self, name: Hashable) -> list[Lookup]:
        return [each for each in self.lookups if name in each.keys and not isinstance(each, Curve)]

    def contradicted(self, values: Values, name: Hashable, bands_only: bool = False) -> Any:
        """Where a key gives another result than its row has. The `values` may be broadcast."""
        contradicted: Any = False
        for lookup in (each for each in self.keyed_by(name) if isinstance(each, Bands) or not bands_only):
            contradicted = contradicted | (self._miss(lookup, values) != 0)
        return contradicted

    def with_keys_moved(self, values: Values, free: Free, errors: Values) -> dict[Hashable, FloatArray]:
        """A key gives way to a fill only if `errors` shows that to be the surer, so never in a draw."""
        values = dict(values)
        for name in self.domains:
            if not self.keyed_by(name):
                continue
            rows, moved = np.flatnonzero(free[name] & self.contradicted(values, name)), values[name].copy()
            for first in range(0, len(rows), CHUNK_ROWS):
                part = rows[first : first + CHUNK_ROWS]
                moved[part] = self._best_key(name, values, free, errors, part[:, None])
            values[name] = moved
        return values

    def with_results(self, values: Values, free: Free) -> dict[Hashable, FloatArray]:
        """A key that cannot move has the last word, and of two columns that give each other, the first."""
        values = dict(values)
        for _ in range(DEEPEST):
            changed = False
            for lookup in (each for each in self.lookups if each.name in self.domains):
                rows = np.flatnonzero(free[lookup.name])
                results = lookup.at({key: values[key][rows] for key in lookup.keys})
                rows, results = rows[~np.isnan(results)], results[~np.isnan(results)]
                results = self.domains[lookup.name].nearest_valid(results)
                if (results != values[lookup.name][rows]).any():
                    values[lookup.name], changed = values[lookup.name].copy(), True
                    values[lookup.name][rows] = results
                if isinstance(lookup, Curve):  # whose way back is never quite the same
                    free = {**free, lookup.keys[0]: free[lookup.keys[0]] & ~free[lookup.name]}
                    free[lookup.name] = np.zeros_like(free[lookup.name])
            if not changed:
                break
        return values

    def _miss(self, lookup: Lookup, values: Values) -> Any:
        """0 where either is unknown, as a label is that the lookup never met."""
        own = values[lookup.name]
        is_new = lookup.name in self.labelled and own == UNSEEN
        return np.where(is_new, 0, np.nan_to_num(lookup.at(values) - own))

    def _best_key(self, name: Hashable, values: Values, free: Free, errors: Values, rows: Any) -> FloatArray:
        lookups = self.keyed_by(name)
        fills = {key: values[key][rows] for each in lookups for key in (each.name, *each.keys)}
        choices = np.hstack([fills[name], *(each.choices(name, fills) for each in lookups)])
        choices = self.domains[name].nearest_valid(choices)
        cost = self._cost(name, choices - fills[name], errors, rows)
        for lookup in lookups:
            miss = self._miss(lookup, fills | {name: choices})
            yielding = self._cost(lookup.name, miss, errors, rows) if errors else 0
            cost = cost + np.where(free[lookup.name][rows], yielding, BINDING * (miss != 0))
        return np.take_along_axis(choices, cost.argmin(axis=1, keepdims=True), axis=1)[:, 0]

    def _cost(self, name: Hashable, move: FloatArray, errors: Values, rows: Any) -> Any:
        """How much a move adds to a fill's expected error, as a share of that."""
        unit = self.units.get(name, 1.0)
        error = np.nan_to_num(errors[name][rows], nan=unit) if name in errors else unit
        if name in self.labelled:
            return (move != 0) * np.maximum(1 - error, SUREST) / np.maximum(error, SUREST)
        return np.hypot(move / np.maximum(error, SUREST * unit), 1) - 1

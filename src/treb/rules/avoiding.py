"""A given value rules out the answers for which it would not apply: someone with pregnancies is no man."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.rules.conditions import Skip, comparisons
from treb.rules.expressions import Values, at_rows, solve
from treb.rules.relations import Relation
from treb.table.domain import Domain


@dataclass(frozen=True)
class Avoidance:
    skips: Sequence[Skip]
    answered: Mapping[Hashable, BoolArray]  # by skipped column, its cells that were given
    domains: Mapping[Hashable, Domain]

    @property
    def names(self) -> list[Hashable]:
        """The columns whose fills can make a condition true."""
        named = dict.fromkeys(name for skip in self.skips for name in skip.names)
        return [name for name in named if name in self.domains]

    def contradicted(self, values: Values, rows: Any = slice(None), name: Hashable = None) -> Any:
        """Where a given value does not apply. `values` are those of the `rows`, and may be broadcast."""
        contradicted: Any = False
        for skip in self.skips:
            if name is None or name in skip.names:
                contradicted = contradicted | (skip.applies(values) & self.answered[skip.name][rows])
        return contradicted

    def unmet(self, values: Values, free: Mapping[Hashable, BoolArray]) -> IntArray:
        """The rows in which a fill contradicts a given value."""
        unmet = [
            skip.applies(values) & self.answered[skip.name] & np.any([free[n] for n in skip.names], axis=0)
            for skip in self.skips
        ]
        return np.flatnonzero(np.any(unmet, axis=0))

    def mended(self, values: Values, free: Mapping[Hashable, BoolArray]) -> dict[Hashable, FloatArray]:
        """Settle the conditions' fills in turn, each on the nearest value that contradicts nothing."""
        rows, mended = self.unmet(values, free), dict(values)
        if not len(rows):
            return mended
        fills = at_rows(values, rows[:, None])
        settled = fills | {name: np.where(free[name][rows, None], np.nan, fills[name]) for name in self.names}
        for name in self.names:
            choices = self._choices(name, fills)
            refused = self.contradicted(settled | {name: choices}, rows[:, None], name)
            best = np.where(refused, np.inf, np.abs(choices - fills[name])).argmin(axis=1, keepdims=True)
            settled[name] = np.where(
                free[name][rows, None], np.take_along_axis(choices, best, 1), fills[name]
            )
            mended[name] = values[name].copy()
            mended[name][rows] = settled[name][:, 0]
        return mended

    def _choices(self, name: Hashable, fills: Values) -> FloatArray:
        """(rows, choices): the fill, the column's few values, and those on either side of each threshold."""
        domain, fill = self.domains[name], np.nan_to_num(fills[name])
        choices = [fill, np.broadcast_to(domain.values, (len(fill), len(domain.values)))]
        for test in (test for skip in self.skips for test in comparisons(skip.condition)):
            if isinstance(test, Relation) and name in test.names:
                edge = solve(test.excess, name, np.zeros_like(fill), fills, signed=False)
                edge = np.where(np.isfinite(edge), edge, fill)
                choices.append(edge + np.maximum(domain.spacing, 1e-12 * np.abs(edge)) * [-1, 0, 1])
        return domain.legal(np.hstack(choices))

"""Make every rule hold: move the fills as little as possible."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from treb.rules.expressions import Relation, Skip, Values, at_rows, comparisons, solve
from treb.rules.projection import Projection
from treb.table.domain import Domain
from treb.util.arrays import BoolArray, FloatArray, IntArray

FIRM = 1e-3  # of its usual unit, for a column that should move only if nothing else can
LEEWAY = 100  # the most that a cell's unit differs from its column's, as a factor

Free = Mapping[Hashable, BoolArray]  # by column, the cells that may move


@dataclass(frozen=True)
class Constraints:
    """What a fill keeps by jumping to another value: conditions, and the relations that have any."""

    skips: Sequence[Skip]
    answered: Mapping[Hashable, BoolArray]  # by skipped column, its cells that were given
    domains: Mapping[Hashable, Domain]
    stepwise: Sequence[Relation] = ()

    @property
    def names(self) -> list[Hashable]:
        """The columns whose fills can make a condition true."""
        named = dict.fromkeys(name for each in (*self.skips, *self.stepwise) for name in each.names)  # type: ignore[attr-defined]
        return [name for name in named if name in self.domains]

    def contradicted(self, values: Values, rows: Any = slice(None), name: Hashable = None) -> Any:
        """Where a given value does not apply. `values` are those of the `rows`, and may be broadcast."""
        contradicted: Any = False
        for skip in self.skips:
            if name is None or name in skip.names:
                contradicted = contradicted | (skip.applies(values) & self.answered[skip.name][rows])
        for relation in self.stepwise:
            if name is None or name in relation.names:
                contradicted = contradicted | relation.broken(values)
        return contradicted

    def unmet(self, values: Values, free: Mapping[Hashable, BoolArray]) -> IntArray:
        """The rows in which a fill contradicts a given value."""
        unmet = [
            skip.applies(values) & self.answered[skip.name] & np.any([free[n] for n in skip.names], axis=0)
            for skip in self.skips
        ]
        unmet += [
            each.broken(values, free) & np.any([free[name] for name in each.names], axis=0)
            for each in self.stepwise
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
        conditions = [skip.condition for skip in self.skips]
        conditions += [each for relation in self.stepwise for each in (relation, *relation.conditions)]
        for test in (test for condition in conditions for test in comparisons(condition)):
            if isinstance(test, Relation) and name in test.excess.names:
                edge = solve(test.excess, name, np.zeros_like(fill), fills, signed=False)
                edge = np.where(np.isfinite(edge), edge, fill)
                choices.append(edge + np.maximum(domain.spacing, 1e-12 * np.abs(edge)) * [-1, 0, 1])
        return domain.nearest_valid(np.hstack(choices))


@dataclass(frozen=True)
class Solver:
    relations: Sequence[Relation]
    constraints: Constraints
    domains: Mapping[Hashable, Domain]
    wide_domains: Mapping[Hashable, Domain]  # for rows that the usual values cannot satisfy
    units: Mapping[Hashable, float]

    def moved(
        self, values: Values, free: Free, firm: Collection[Hashable] = (), errors: Values | None = None
    ) -> dict[Hashable, FloatArray]:
        related = self.related(values, free, firm, errors)
        mended = self.constraints.mended(related, free)
        chosen = {name: free[name] & (mended[name] != related[name]) for name in self.constraints.names}
        if not any(rows.any() for rows in chosen.values()):
            return related
        affected = np.any(list(chosen.values()), axis=0)
        return self.related(mended, {n: free[n] & affected & ~chosen.get(n, ~affected) for n in free}, firm)

    def agreed(
        self, before: Values, after: Values, free: Free, shared: Free, group: IntArray
    ) -> dict[Hashable, FloatArray]:
        """A fill that is `shared` by a group goes, in all its rows, as far as any of them moved it."""
        values = dict(after)
        for name, rows in shared.items():
            order = np.lexsort([-np.where(rows, np.abs(after[name] - before[name]), -1), group])
            furthest = order[np.searchsorted(group[order], group)]
            values[name] = np.where(rows, after[name][furthest], after[name])
        changed = np.any([rows & (values[name] != after[name]) for name, rows in shared.items()], axis=0)
        return self.moved(values, {name: rows & changed for name, rows in free.items()}, shared)

    def related(
        self, values: Values, free: Free, firm: Collection[Hashable] = (), errors: Values | None = None
    ) -> dict[Hashable, FloatArray]:
        """With the equations and inequalities made to hold, wherever they can.

        A cell moves in units of its own expected error, if `errors` has that, and else of its column's.
        """
        result = dict(values)
        for names, relations in self._clusters:
            start = np.column_stack([values[name] for name in names])
            movable = np.column_stack([free[name] for name in names])
            if not movable.any():
                continue
            units = np.array([self.units.get(name, 1) for name in names])
            own = [(errors or {}).get(name, np.full(len(start), np.nan)) for name in names]
            leeway = np.nan_to_num(np.column_stack(own) / units, nan=1).clip(1 / LEEWAY, LEEWAY)
            units = units * [FIRM if name in firm else 1 for name in names]
            usual, wide = (
                Projection(relations, names, [domains.get(name, Domain()) for name in names], units)
                for domains in (self.domains, self.wide_domains)
            )
            # An equation may be met to its rounding and still be met better.
            has_equation = any(relation.symbol == "==" for relation in relations)
            rows = np.flatnonzero(movable.any(axis=1) if has_equation else usual.broken(start, movable))
            points = start.copy()
            systems = (usual, wide) if usual.domains != wide.domains else (usual,)
            yielding = movable & [name not in firm for name in names]
            for may_move, system in product(
                (yielding, movable) if set(firm) & set(names) else (movable,), systems
            ):
                points[rows] = system.nearest(start[rows], may_move[rows], leeway[rows])
                rows = rows[system.broken(points[rows], movable[rows], strictly=may_move is yielding)]
            result |= dict(zip(names, points.T, strict=True))
        return result

    def unmet(self, values: Values, free: Free) -> BoolArray:
        """The rows whose fills still break a rule."""
        unmet = np.zeros(len(next(iter(free.values()))), bool)
        unmet[self.constraints.unmet(values, free)] = True
        for relation in self.relations:
            unmet |= relation.broken(values, free) & np.any([free[name] for name in relation.names], axis=0)
        return unmet

    @cached_property
    def _clusters(self) -> list[tuple[list[Hashable], list[Relation]]]:
        """Relations that share no column are solved apart."""
        clusters: list[tuple[list[Hashable], list[Relation]]] = []
        for relation in self.relations:
            joined = [cluster for cluster in clusters if set(cluster[0]) & set(relation.names)]
            relations = [*(each for _, members in joined for each in members), relation]
            names = list(dict.fromkeys(name for each in relations for name in each.names))
            clusters = [*(cluster for cluster in clusters if cluster not in joined), (names, relations)]
        return clusters

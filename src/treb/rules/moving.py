"""Move fills as little as possible, so that every rule holds."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.rules.avoiding import Avoidance
from treb.rules.expressions import Values
from treb.rules.projection import System
from treb.rules.relations import Relation
from treb.table.domain import Domain

FIRM = 1e-3  # of its usual unit, for a column that should move only if nothing else can

Free = Mapping[Hashable, BoolArray]  # by column, the cells that may move


@dataclass(frozen=True)
class Mover:
    relations: Sequence[Relation]
    avoidance: Avoidance
    domains: Mapping[Hashable, Domain]
    wide_domains: Mapping[Hashable, Domain]  # for rows that the usual values cannot satisfy
    units: Mapping[Hashable, float]

    def moved(
        self, values: Values, free: Free, firm: Collection[Hashable] = ()
    ) -> dict[Hashable, FloatArray]:
        related = self.related(values, free, firm)
        mended = self.avoidance.mended(related, free)
        chosen = {name: free[name] & (mended[name] != related[name]) for name in self.avoidance.names}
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
        self, values: Values, free: Free, firm: Collection[Hashable] = ()
    ) -> dict[Hashable, FloatArray]:
        """With the equations and inequalities made to hold, wherever they can."""
        result = dict(values)
        for names, relations in self._clusters:
            start = np.column_stack([values[name] for name in names])
            movable = np.column_stack([free[name] for name in names])
            units = np.array([self.units.get(name, 1) * (FIRM if name in firm else 1) for name in names])
            usual, wide = (
                System(relations, names, [domains.get(name, Domain()) for name in names], units)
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
                points[rows] = system.nearest(start[rows], may_move[rows])
                rows = rows[system.broken(points[rows], movable[rows], strictly=may_move is yielding)]
            result |= dict(zip(names, points.T, strict=True))
        return result

    def unmet(self, values: Values, free: Free) -> BoolArray:
        """The rows whose fills still break a rule."""
        unmet = np.zeros(len(next(iter(free.values()))), bool)
        unmet[self.avoidance.unmet(values, free)] = True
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

"""Move a table's fills as little as possible, so that its rows keep their constraints.

Throughout, `free` marks the cells that may move, and the `firm` columns move only if nothing else can.
`errors` has each fill's expected error. The less certain a fill is, the more it moves.
"""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from treb.rules.columns import FillDomains
from treb.rules.constraints import Constraint, LookupConstraint, RelationConstraint
from treb.rules.expressions import Masks, Values, at_rows
from treb.rules.projection import project_onto_relations
from treb.util.arrays import BoolArray, FloatArray

MAX_ROUNDS = 2  # in which the steps and the projection each adapt to what the other moved
CHUNK_ROWS = 5_000

Repaired = dict[Hashable, FloatArray]


class Repairer:
    """Repairs rows for one set of constraints. No method changes the arrays that it is given."""

    def __init__(self, constraints: Sequence[Constraint], domains: FillDomains) -> None:
        self._domains = domains
        self._relations = [part for part in constraints if isinstance(part, RelationConstraint)]
        self._stepwise = sorted((part for part in constraints if part.is_stepwise), key=_stepping_order)
        keys = dict.fromkeys(key for constraint in self._stepwise for key in constraint.keys)
        self._stepwise_columns = [key for key in keys if key in domains.usual]
        self._checked = [part for part in constraints if not isinstance(part, LookupConstraint)]

    def repair(
        self, start: Values, free: Masks, firm: Collection[Hashable] = (), errors: Values | None = None
    ) -> Repaired:
        """Project onto the relations, step to suit conditions and lookups, and project around the steps."""
        values = self._undo_exceptions(self.project(start, free, firm, errors), start, free)
        for _ in range(MAX_ROUNDS):
            stepped = self._step_to_alternatives(values, free, firm)
            moved = {name: rows & (stepped[name] != values[name]) for name, rows in free.items()}
            disturbed = _violated_by_fills(self._relations, stepped, moved)
            if not disturbed.any():
                return stepped
            still_free = {name: rows & disturbed & ~moved[name] for name, rows in free.items()}
            values = self._undo_exceptions(self.project(stepped, still_free, firm, errors), stepped, free)
        return values

    def project(
        self, values: Values, free: Masks, firm: Collection[Hashable], errors: Values | None = None
    ) -> Repaired:
        relations = [constraint.relation for constraint in self._relations]
        return project_onto_relations(relations, self._domains, values, free, firm, errors or {})

    def projects(self, name: Hashable) -> bool:
        """Return whether `project` may move the column."""
        return any(name in relation.keys for relation in self._relations)

    def failed_rows(self, values: Values, free: Masks) -> BoolArray:
        """Return the rows whose fills break a constraint other than a lookup."""
        return _violated_by_fills(self._checked, values, free)

    def _undo_exceptions(self, values: Repaired, before: Values, free: Masks) -> Repaired:
        """Put back the fills of rows that could not keep a found relation. They are its exceptions."""
        for relation in self._relations:
            if not relation.is_required:
                is_broken = relation.violated(values, free)
                values |= {key: np.where(is_broken, before[key], values[key]) for key in relation.keys}
        return values

    def _step_to_alternatives(self, values: Values, free: Masks, firm: Collection[Hashable]) -> Repaired:
        stepped = {**values, **{name: values[name].copy() for name in self._stepwise_columns}}
        rows = np.flatnonzero(_violated_by_fills(self._stepwise, values, free))
        for first in range(0, len(rows), CHUNK_ROWS):
            chunk = rows[first : first + CHUNK_ROWS, None]  # (rows, 1), to broadcast against candidates
            settled = self._settle(at_rows(values, chunk), at_rows(free, chunk), firm)
            for name in self._stepwise_columns:
                stepped[name][chunk] = settled[name]
        return stepped

    def _settle(self, fills: Repaired, free: Masks, firm: Collection[Hashable]) -> Repaired:
        """Move one column after another to the nearest value that breaks the fewest stepwise constraints."""
        settled = dict(fills)
        for name in self._stepwise_columns:  # a fill is unknown until its turn
            settled[name] = np.where(free[name], np.nan, fills[name])
        for name in sorted(self._stepwise_columns, key=lambda name: name not in firm):
            constraints = [constraint for constraint in self._stepwise if name in constraint.keys]
            is_stated = any(constraint.is_required for constraint in constraints)
            domain = (self._domains.usual if is_stated else self._domains.wide)[name]
            parts = [np.nan_to_num(fills[name])]
            for constraint in constraints:
                parts += constraint.alternatives(name, fills, domain)
            candidates = domain.nearest_valid(np.nan_to_num(np.hstack(parts)))
            broken = np.zeros(candidates.shape)
            for constraint in constraints:
                weight = len(constraints) if constraint.is_required else 1
                broken += weight * constraint.forbids(name, settled | {name: candidates})
            best = np.lexsort([np.abs(candidates - fills[name]), broken])[:, :1]
            nearest = np.take_along_axis(candidates, best, axis=1)
            fills[name] = settled[name] = np.where(free[name], nearest, fills[name])
        return settled


def _stepping_order(constraint: Constraint) -> tuple[bool, int]:
    """Put a town before its county, and relations last, since a projection can still repair those."""
    entries = len(constraint.lookup.entries) if isinstance(constraint, LookupConstraint) else 0
    return isinstance(constraint, RelationConstraint), -entries


def only_in_rows(free: Masks, rows: BoolArray) -> dict[Hashable, BoolArray]:
    return {name: is_free & rows for name, is_free in free.items()}


def _violated_by_fills(constraints: Sequence[Constraint], values: Values, free: Masks) -> BoolArray:
    """Return the rows that break a constraint in which they have a free cell."""
    is_violated = np.zeros(len(next(iter(free.values()), ())), bool)
    for constraint in constraints:
        has_fill = np.any([free[key] for key in constraint.keys], axis=0)
        is_violated |= constraint.violated(values, free) & has_fill
    return is_violated

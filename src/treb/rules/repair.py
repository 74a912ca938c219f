"""Move a table's fills as little as possible, so that its rows keep their constraints.

Throughout, `free` marks the cells that may move, and the `firm` columns move only if nothing else can.
`errors` has each fill's expected error. The less certain a fill is, the more it moves.
"""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from treb.rules.columns import FillDomains, Masks, Values, at_rows
from treb.rules.expressions import Relation
from treb.rules.lookups import Lookup
from treb.rules.parsing import Constraint
from treb.rules.projection import project_onto_relations
from treb.util.arrays import BoolArray, FloatArray

MAX_ROUNDS = 2  # in which the steps and the projection each adapt to what the other moved
CHUNK_ROWS = 5_000

Repaired = dict[Hashable, FloatArray]


class Repairer:
    """Repairs rows for one set of constraints. No method changes the arrays that it is given."""

    def __init__(self, constraints: Sequence[Constraint], domains: FillDomains) -> None:
        self._domains = domains
        self._relations = [part for part in constraints if isinstance(part, Relation)]
        self._stepwise = sorted(filter(is_kept_by_steps, constraints), key=_stepping_order)
        keys = dict.fromkeys(key for constraint in self._stepwise for key in constraint.names)
        self._stepwise_columns = [key for key in keys if key in domains.usual]
        self._checked = [part for part in constraints if not isinstance(part, Lookup)]

    def repair(
        self, start: Values, free: Masks, firm: Collection[Hashable] = (), errors: Values | None = None
    ) -> Repaired:
        """Project onto the relations, step to suit conditions and lookups, and project around the steps."""
        values = self._project(start, free, free, firm, errors or {})
        for _ in range(MAX_ROUNDS):
            stepped = self._step_to_alternatives(values, free, firm)
            moved = {name: rows & (stepped[name] != values[name]) for name, rows in free.items()}
            disturbed = _violated_by_fills(self._relations, stepped, moved)
            if not disturbed.any():
                return stepped
            still_free = {name: rows & disturbed & ~moved[name] for name, rows in free.items()}
            values = self._project(stepped, still_free, free, firm, errors or {})
        return values

    def failed_rows(self, values: Values, free: Masks) -> BoolArray:
        """Return the rows whose fills break a constraint other than a lookup."""
        return _violated_by_fills(self._checked, values, free)

    def _project(
        self, before: Values, free: Masks, filled: Masks, firm: Collection[Hashable], errors: Values
    ) -> Repaired:
        """Project onto the relations. A row that cannot keep a found one is an exception, and is put back."""
        values = project_onto_relations(self._relations, self._domains, before, free, firm, errors)
        for relation in self._relations:
            if not relation.is_required:
                is_broken = relation.violated(values, filled)
                values |= {key: np.where(is_broken, before[key], values[key]) for key in relation.names}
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
            constraints = [constraint for constraint in self._stepwise if name in constraint.names]
            is_stated = any(constraint.is_required for constraint in constraints)
            domain = (self._domains.usual if is_stated else self._domains.wide)[name]
            alternatives = [constraint.alternatives(name, fills, domain) for constraint in constraints]
            candidates = domain.nearest_valid(np.nan_to_num(np.hstack([fills[name], *alternatives])))
            broken = np.zeros(candidates.shape)
            for constraint in constraints:
                weight = len(constraints) if constraint.is_required else 1
                broken += weight * forbids(constraint, name, settled | {name: candidates})
            best = np.lexsort([np.abs(candidates - fills[name]), broken])[:, :1]
            nearest = np.take_along_axis(candidates, best, axis=1)
            fills[name] = settled[name] = np.where(free[name], nearest, fills[name])
        return settled


def is_kept_by_steps(constraint: Constraint) -> bool:
    """A found relation never moves the column in its condition, so only a projection keeps it."""
    return constraint.is_stepwise and (constraint.is_required or isinstance(constraint, Lookup))


def forbids(constraint: Constraint, name: Hashable, values: Values) -> BoolArray:
    """Return which candidates in `values[name]`, of shape (rows, candidates), their rows rule out."""
    if isinstance(constraint, Lookup) and name != constraint.name:
        # A result that no entry gives, such as a new label, says nothing of its key.
        return np.asarray(constraint.violated(values) & np.isin(values[constraint.name], constraint.results))
    return constraint.violated(values)


def _stepping_order(constraint: Constraint) -> tuple[bool, int]:
    """Put a town before its county, and relations last, since a projection can still repair those."""
    entries = len(constraint.entries) if isinstance(constraint, Lookup) else 0
    return isinstance(constraint, Relation), -entries


def only_in_rows(free: Masks, rows: BoolArray) -> dict[Hashable, BoolArray]:
    return {name: is_free & rows for name, is_free in free.items()}


def _violated_by_fills(constraints: Sequence[Constraint], values: Values, free: Masks) -> BoolArray:
    """Return the rows that break a constraint in which they have a free cell."""
    is_violated = np.zeros(len(next(iter(free.values()), ())), bool)
    for constraint in constraints:
        has_fill = np.any([free[key] for key in constraint.names], axis=0)
        is_violated |= constraint.violated(values, free) & has_fill
    return is_violated

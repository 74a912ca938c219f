"""Move a table's fills as little as possible, so that its rows keep their constraints.

Throughout, `free` marks the cells that may move, and the `firm` columns move only if nothing else can.
`errors` has each fill's expected error or, for a label, its chance of being wrong. The less certain a fill
is, the more it moves.
"""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from treb.rules.columns import FillDomains
from treb.rules.constraints import Constraint, LookupConstraint, RelationConstraint
from treb.rules.expressions import Masks, Values, at_rows
from treb.rules.lookups import Curve
from treb.rules.projection import project_onto_relations
from treb.util.arrays import BoolArray, FloatArray, IntArray

MAX_LOOKUP_ROUNDS = 2  # in which lookups and relations each adapt to what the other moved
MAX_LOOKUP_CHAIN = 4  # as in town -> county -> state
MIN_RELATIVE_ERROR = 0.02  # no fill counts as more certain than this
FIXED_CELL_COST = 1e9  # of contradicting a cell that cannot move
CHUNK_ROWS = 5_000

Repaired = dict[Hashable, FloatArray]


class Repairer:
    """Repairs rows for one set of constraints. No method changes the arrays that it is given."""

    def __init__(self, constraints: Sequence[Constraint], domains: FillDomains) -> None:
        self._domains = domains
        self._required = [constraint for constraint in constraints if constraint.is_required]
        self._relations = [part for part in constraints if isinstance(part, RelationConstraint)]
        self._lookups = [part for part in constraints if isinstance(part, LookupConstraint)]
        stepwise = [constraint for constraint in constraints if constraint.is_stepwise]
        # Relations go last, since a projection can still repair them afterwards.
        self._stepwise = sorted(stepwise, key=lambda constraint: isinstance(constraint, RelationConstraint))
        keys = dict.fromkeys(key for constraint in self._stepwise for key in constraint.keys)
        self._stepwise_columns = [key for key in keys if key in domains.usual]

    def repair(self, start: Values, free: Masks, firm: Collection[Hashable], errors: Values) -> Repaired:
        """Return values that keep the relations, the conditions and the lookups, wherever they can."""
        values = self._undo_exceptions(self.solve(start, free, firm, errors), start, free)
        if not self._lookups:
            return values
        free_keys = {name: rows & (name not in firm) for name, rows in free.items()}
        for _ in range(MAX_LOOKUP_ROUNDS):
            looked_up = self._look_up_results(self._move_keys(values, free_keys, errors), free)
            moved = {name: rows & (looked_up[name] != values[name]) for name, rows in free.items()}
            disturbed = _no_rows(free)
            for relation in self._relations:
                has_moved = np.any([moved[key] for key in relation.keys], axis=0)
                disturbed |= relation.violated(looked_up, free) & has_moved
            if not disturbed.any():
                return looked_up
            still_free = {name: rows & disturbed & ~moved[name] for name, rows in free.items()}
            values = self._undo_exceptions(self.solve(looked_up, still_free, firm, errors), looked_up, free)
        return values

    def solve(
        self, values: Values, free: Masks, firm: Collection[Hashable] = (), errors: Values | None = None
    ) -> Repaired:
        """Project onto the relations, step across conditions, and project again around what stepped."""
        projected = self.project(values, free, firm, errors)
        stepped = self._step_to_alternatives(projected, free)
        moved = {name: free[name] & (stepped[name] != projected[name]) for name in self._stepwise_columns}
        if not any(rows.any() for rows in moved.values()):
            return projected
        still_free = only_in_rows(free, np.any(list(moved.values()), axis=0))
        for name, rows in moved.items():
            still_free[name] &= ~rows
        return self.project(stepped, still_free, firm)

    def project(
        self, values: Values, free: Masks, firm: Collection[Hashable], errors: Values | None = None
    ) -> Repaired:
        relations = [constraint.relation for constraint in self._relations]
        return project_onto_relations(relations, self._domains, values, free, firm, errors or {})

    def projects(self, name: Hashable) -> bool:
        """Return whether `project` may move the column."""
        return any(name in relation.keys for relation in self._relations)

    def failed_rows(self, values: Values, free: Masks) -> BoolArray:
        """Return the rows whose fills break a required constraint."""
        return _violated_by_fills(self._required, values, free)

    def _undo_exceptions(self, values: Repaired, before: Values, free: Masks) -> Repaired:
        """Put back the fills of rows that could not keep a found relation. They are its exceptions."""
        for relation in self._relations:
            if not relation.is_required:
                is_broken = relation.violated(values, free)
                values |= {key: np.where(is_broken, before[key], values[key]) for key in relation.keys}
        return values

    def _step_to_alternatives(self, values: Values, free: Masks) -> Repaired:
        """Move one column after another to the nearest value that breaks no stepwise constraint."""
        repaired = dict(values)
        rows = np.flatnonzero(_violated_by_fills(self._stepwise, values, free))
        if not len(rows):
            return repaired
        fills = at_rows(values, rows[:, None])  # (rows, 1), to broadcast against (rows, candidates)
        settled = dict(fills)
        for name in self._stepwise_columns:  # a fill is unknown until its turn
            settled[name] = np.where(free[name][rows, None], np.nan, fills[name])
        for name in self._stepwise_columns:
            domain = self._domains.usual[name]
            constraints = [constraint for constraint in self._stepwise if constraint.restricts(name)]
            parts = [np.nan_to_num(fills[name]), np.tile(domain.values, (len(rows), 1))]
            for constraint in constraints:
                parts += constraint.alternatives(name, fills, domain)
            candidates = domain.nearest_valid(np.hstack(parts))
            cost = np.abs(candidates - fills[name])
            for constraint in constraints:
                cost = np.where(constraint.violated(settled | {name: candidates}), np.inf, cost)
            settled[name] = np.where(free[name][rows, None], _cheapest(candidates, cost), fills[name])
            repaired[name] = values[name].copy()
            repaired[name][rows] = settled[name][:, 0]
        return repaired

    def _move_keys(self, values: Values, free: Masks, errors: Values) -> Repaired:
        """Move a filled key to suit results that are observed, or whose fills are more certain than it."""
        values = dict(values)
        for name in self._domains.wide:
            lookups = [lookup for lookup in self._lookups if lookup.restricts(name)]
            if not lookups:
                continue
            is_wrong = np.any([lookup.residual(values, self._domains) != 0 for lookup in lookups], axis=0)
            rows = np.flatnonzero(free[name] & is_wrong)
            keys = values[name].copy()
            for first in range(0, len(rows), CHUNK_ROWS):
                chunk = rows[first : first + CHUNK_ROWS, None]
                keys[chunk] = self._cheapest_keys(name, lookups, values, free, errors, chunk)
            values[name] = keys
        return values

    def _cheapest_keys(
        self,
        name: Hashable,
        lookups: Sequence[LookupConstraint],
        values: Values,
        free: Masks,
        errors: Values,
        rows: IntArray,  # (rows, 1)
    ) -> FloatArray:
        domain = self._domains.wide[name]
        fills = {key: values[key][rows] for lookup in lookups for key in lookup.keys}
        parts = [fills[name]]
        for lookup in lookups:
            parts += lookup.alternatives(name, fills, domain)
        candidates = domain.nearest_valid(np.hstack(parts))
        cost = self._cost_of_move(name, candidates - fills[name], errors, rows)
        for lookup in lookups:
            result = lookup.lookup.name
            residual = lookup.residual(fills | {name: candidates}, self._domains)
            # A draw has no errors, so its key never gives way to a drawn result.
            result_cost = self._cost_of_move(result, residual, errors, rows) if errors else 0
            cost = cost + np.where(free[result][rows], result_cost, FIXED_CELL_COST * (residual != 0))
        return _cheapest(candidates, cost)

    def _cost_of_move(self, name: Hashable, move: FloatArray, errors: Values, rows: IntArray) -> FloatArray:
        """Return how much a move adds to a fill's expected error, as a share of that error."""
        typical = self._domains.typical_errors.get(name, 1.0)
        error = np.nan_to_num(errors[name][rows], nan=typical) if name in errors else typical
        if name in self._domains.labelled:
            odds_right = np.maximum(1 - error, MIN_RELATIVE_ERROR) / np.maximum(error, MIN_RELATIVE_ERROR)
            return np.where(move != 0, odds_right, 0)
        return np.asarray(np.hypot(move / np.maximum(error, MIN_RELATIVE_ERROR * typical), 1) - 1)

    def _look_up_results(self, values: Values, free: Masks) -> Repaired:
        """Set each free result to what its keys give, and repeat for results that are keys in turn."""
        values, free = dict(values), dict(free)
        lookups = [part.lookup for part in self._lookups if part.lookup.name in self._domains.wide]
        for _ in range(MAX_LOOKUP_CHAIN):
            has_changed = False
            for lookup in lookups:
                name = lookup.name
                rows = np.flatnonzero(free[name])
                results = lookup.predict({key: values[key][rows] for key in lookup.keys})
                is_known = ~np.isnan(results)
                rows, results = rows[is_known], self._domains.wide[name].nearest_valid(results[is_known])
                if (results != values[name][rows]).any():
                    values[name] = values[name].copy()
                    values[name][rows] = results
                    has_changed = True
                if isinstance(lookup, Curve):
                    # A curve and its inverse never quite agree, so the first to be applied is final.
                    free[lookup.keys[0]] = free[lookup.keys[0]] & ~free[name]
                    free[name] = np.zeros_like(free[name])
            if not has_changed:
                break
        return values


def only_in_rows(free: Masks, rows: BoolArray) -> dict[Hashable, BoolArray]:
    return {name: is_free & rows for name, is_free in free.items()}


def _no_rows(free: Masks) -> BoolArray:
    return np.zeros(len(next(iter(free.values()), ())), bool)


def _violated_by_fills(constraints: Sequence[Constraint], values: Values, free: Masks) -> BoolArray:
    is_violated = _no_rows(free)
    for constraint in constraints:
        is_violated |= constraint.violated_by_fills(values, free)
    return is_violated


def _cheapest(candidates: FloatArray, cost: FloatArray) -> FloatArray:
    """Return the first candidate of least cost in each row: (rows, candidates) -> (rows, 1)."""
    return np.take_along_axis(candidates, cost.argmin(axis=1, keepdims=True), axis=1)

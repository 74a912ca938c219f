"""Find the nearest valid fills at which some equations and inequalities all hold, for many rows at once.

Each row is solved on its own. Newton steps on a steep penalty find the nearest point within the bounds. Then
one cell at a time is rounded to a valid value, and the cells that remain move to make up for it.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain, product

import numpy as np

from treb.rules.columns import FillDomains, Masks, Values
from treb.rules.expressions import Relation
from treb.table.domain import Domain
from treb.util.arrays import BoolArray, FloatArray, IntArray

FIRM_UNIT_SCALE = 1e-3  # shrinks the unit of a column that should move only if nothing else can
MAX_ERROR_RATIO = 100  # between a cell's expected error and its column's typical one, either way
PENALTY = 1e10  # the weight of breaking a relation, against that of moving one unit
SLACK_DEVIATIONS = 6  # an equation's rounding slack counts as this many standard deviations
MAX_SEARCH_STEPS = 12  # after these a row looks for any answer, and no longer for the nearest
MAX_STEPS = 30
MIN_MOVE = 1e-6  # in units: a row whose step is smaller has converged
STRICT_MARGIN = 0.99  # in steps: how far the sides of < are kept apart before rounding
NEIGHBOUR_OFFSETS = np.outer(np.arange(1, 41), [1, -1]).reshape(-1, 16)  # 1, -1, 2, ... steps, in batches
CHUNK_NUMBERS = 500_000


def project_onto_relations(
    relations: Sequence[Relation],
    domains: FillDomains,
    values: Values,
    free: Masks,
    firm: Collection[Hashable],
    errors: Values,
) -> dict[Hashable, FloatArray]:
    """Move the `free` cells so that the relations hold, wherever they can.

    A move is measured in units of the cell's expected error if `errors` has it, or else of its column's.
    """
    projected = dict(values)
    for connected in _connected_relations(relations):
        names = list(dict.fromkeys(name for relation in connected for name in relation.names))
        start = np.column_stack([values[name] for name in names])
        is_free = np.column_stack([free[name] for name in names])
        if not is_free.any():
            continue
        units = np.array([domains.typical_errors.get(name, 1) for name in names])
        cell_errors = np.column_stack([errors.get(name, np.full(len(start), np.nan)) for name in names])
        error_ratio = np.nan_to_num(cell_errors / units, nan=1).clip(1 / MAX_ERROR_RATIO, MAX_ERROR_RATIO)
        is_firm = np.array([name in firm for name in names])
        units = units * np.where(is_firm, FIRM_UNIT_SCALE, 1)

        # Rows that fail are tried again with the wider domains, and then with the firm columns free too.
        usual = Projection(connected, names, [domains.usual.get(name, Domain()) for name in names], units)
        wide = Projection(connected, names, [domains.wide.get(name, Domain()) for name in names], units)
        projections = [usual] if usual.domains == wide.domains else [usual, wide]
        holding_firm = [True, False] if is_firm.any() else [False]
        if any(relation.is_equation for relation in connected):
            rows = np.flatnonzero(is_free.any(axis=1))  # one that is met to its rounding may be met better
        else:
            rows = np.flatnonzero(usual.broken(start, is_free))
        points = start.copy()
        for holds_firm, projection in product(holding_firm, projections):
            may_move = is_free & ~is_firm if holds_firm else is_free
            points[rows] = projection.nearest(start[rows], may_move[rows], error_ratio[rows])
            rows = rows[projection.broken(points[rows], is_free[rows], strictly=holds_firm)]
        projected |= dict(zip(names, points.T, strict=True))
    return projected


def _connected_relations(relations: Sequence[Relation]) -> list[list[Relation]]:
    """Split relations into sets that share no column."""
    components: list[list[Relation]] = []
    for relation in relations:
        names = set(relation.names)
        touched = [part for part in components if any(names.intersection(each.names) for each in part)]
        components = [part for part in components if part not in touched] + [[*chain(*touched), relation]]
    return components


@dataclass(frozen=True)
class Projection:
    """Relations that share columns. Every matrix is (rows, names), and a NaN switches its relations off."""

    relations: Sequence[Relation]
    names: Sequence[Hashable]
    domains: Sequence[Domain]
    units: FloatArray  # (names,) moves of one unit cost the same

    def nearest(self, start: FloatArray, free: BoolArray, unit_scale: FloatArray | float = 1) -> FloatArray:
        """Return the nearest valid points. A row that has no valid answer still breaks a relation."""
        chunk_rows = max(1, CHUNK_NUMBERS // (len(self.names) * (len(self.names) + len(self.relations))))
        unit_scale = np.broadcast_to(unit_scale, start.shape)
        points = start.copy()
        with np.errstate(all="ignore"):
            for first in range(0, len(start), chunk_rows):
                chunk = slice(first, first + chunk_rows)
                unrounded = self._project(start[chunk], free[chunk], unit_scale[chunk])
                points[chunk] = self._search_neighbours(self._round(unrounded, free[chunk]), free[chunk])
        return points

    def broken(self, points: FloatArray, filled: BoolArray, strictly: bool = False) -> BoolArray:
        """Return the rows that break a relation in which they have a fill.

        Unless `strictly`, an equation may be missed by as much as the rounding of its fills.
        """
        values = dict(zip(self.names, points.T, strict=True))
        is_fill = dict(zip(self.names, filled.T, strict=True))
        is_broken = np.zeros(len(points), bool)
        for relation in self.relations:
            has_fill = reduce(np.logical_or, (is_fill[name] for name in relation.names))
            is_broken |= relation.violated(values, None if strictly else is_fill) & has_fill
        return is_broken

    @cached_property
    def _steps(self) -> FloatArray:
        return np.array([domain.spacing for domain in self.domains])

    def _round(self, start: FloatArray, filled: BoolArray) -> FloatArray:
        """Round one cell of each row at a time."""
        points, free = start.copy(), filled.copy()
        while len(rows := np.flatnonzero(free.any(axis=1))):
            columns = self._next_to_round(points[rows], free[rows])
            free[rows, columns] = False
            points[rows] = self._round_one_cell(points[rows], free[rows], columns, 0)
        return points

    def _search_neighbours(self, points: FloatArray, free: BoolArray) -> FloatArray:
        """In place, look nearby for an exact answer that rounding missed, such as a divisor of a total."""
        rows = np.flatnonzero(self.broken(points, free, strictly=True) & (free.sum(axis=1) > 1))
        columns = self._next_to_round(points[rows], free[rows])
        has_product = any(not (relation.weights or relation.condition) for relation in self.relations)
        for offsets in NEIGHBOUR_OFFSETS if has_product else NEIGHBOUR_OFFSETS[:1]:
            if not len(rows):
                break
            trial_rows, trial_columns = rows.repeat(len(offsets)), columns.repeat(len(offsets))
            others = free[trial_rows] & (trial_columns[:, None] != np.arange(len(self.names)))
            shift = np.tile(offsets, len(rows)) * self._steps[trial_columns]
            shifted = self._round_one_cell(points[trial_rows], others, trial_columns, shift)
            trials = self._round(shifted, others)
            is_exact = ~self.broken(trials, free[trial_rows], strictly=True)
            solved_rows, first_trial = np.unique(trial_rows[is_exact], return_index=True)
            points[solved_rows] = trials[is_exact][first_trial]
            is_pending = ~np.isin(rows, solved_rows)
            rows, columns = rows[is_pending], columns[is_pending]
        return points

    def _next_to_round(self, points: FloatArray, free: BoolArray) -> IntArray:
        """Return each row's column whose step matters most, which leaves the finest to close an equation.

        Among flags it is the one nearest to 0 or 1, so that a one-hot group's likeliest is left with the 1.
        """
        _, slopes = self._linearize(points, free)
        effects = np.abs(slopes) * self._steps / self.units
        priority = np.nan_to_num(effects / effects.max(axis=2, keepdims=True)).max(axis=1)
        is_flag = [domain.values == (0, 1) for domain in self.domains]
        priority -= 1e-3 * np.where(is_flag, np.abs(points - np.rint(points)), 0)
        return np.asarray(np.where(free, priority, -1).argmax(axis=1))

    def _round_one_cell(
        self, points: FloatArray, free: BoolArray, columns: IntArray, shift: FloatArray | float
    ) -> FloatArray:
        """Shift one cell of each row, make it valid, and move the `free` cells to suit."""
        points = points.copy()
        points[np.arange(len(points)), columns] += shift
        for column in np.unique(columns):
            rows = columns == column
            points[rows, column] = self.domains[column].nearest_valid(points[rows, column])
        return self._project(points, free)

    def _project(self, start: FloatArray, free: BoolArray, unit_scale: FloatArray | float = 1) -> FloatArray:
        """Return the nearest unrounded points, by Newton steps with a set of active relations and bounds."""
        units = np.broadcast_to(self.units * unit_scale, start.shape)
        low, high = np.array([(domain.low, domain.high) for domain in self.domains]).T
        points = start.copy()
        rows = np.flatnonzero(free.any(axis=1))  # those that have not converged
        is_equation = np.array([relation.is_equation for relation in self.relations])
        active_relations = np.tile(is_equation, (len(start), 1))  # (rows, relations)
        active_bounds = np.zeros(start.shape)  # -1 for the lower bound, and 1 for the upper
        is_searching = np.ones(len(start), bool)  # whether a row is still pulled towards its start
        for step in range(MAX_STEPS):
            if not len(rows):
                break
            current, searching = points[rows], is_searching[rows, None]
            side = np.select([current < low, current > high], [-1, 1], active_bounds[rows]) * free[rows]
            # After the search a bound is exact, or an uncertain cell would cross it to spare a certain one.
            is_held = (side != 0) & ~searching
            current = np.where(is_held, np.where(side < 0, low, high), current)

            excess, slopes = self._linearize(current, free[rows] & ~is_held, units[rows])
            active = active_relations[rows] | (excess > 0)
            to_bound = np.select([side < 0, side > 0], [low - current, high - current]) / units[rows]
            to_start = np.where(free[rows] & searching, start[rows] - current, 0) / units[rows]
            move = _newton_step(excess * active, slopes * active[..., None], to_start, side != 0, to_bound)
            points[rows] = np.where(free[rows] & np.isfinite(move), current + move * units[rows], current)

            # Under a penalty, whatever holds a row back is left slightly overstepped, and so stays active.
            is_overstepped = excess + (slopes @ move[..., None])[..., 0] > 0
            active_relations[rows] = is_equation | (active & (is_overstepped | ~searching))
            active_bounds[rows] = side * ((side * (move - to_bound) > 0) | ~searching)
            is_moving = (np.abs(move) > MIN_MOVE).any(axis=1)
            is_searching[rows] &= is_moving & (step < MAX_SEARCH_STEPS)
            rows = rows[is_moving | searching[:, 0]]
        return np.where(free, points.clip(low, high), start)

    def _linearize(
        self, points: FloatArray, free: BoolArray, units: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return each relation's excess (rows, relations) and slopes (rows, relations, names), in units."""
        values = dict(zip(self.names, points.T, strict=True))
        is_fixed = dict(zip(self.names, ~free.T, strict=True))
        excess = np.zeros((len(points), len(self.relations)))
        slopes = np.zeros((*excess.shape, len(self.names)))
        slack = np.zeros_like(excess)  # from the rounding of the cells that stay
        for index, relation in enumerate(self.relations):
            excess[:, index], named_slopes, noise = relation.without_division.measure(values)
            if not relation.is_equation:
                excess[:, index] += noise / 2
            if relation.symbol == "<":
                finest_step = reduce(np.minimum, relation.step_effects(named_slopes).values())
                excess[:, index] += np.maximum(STRICT_MARGIN * finest_step, 2 * noise)
            for name, slope in named_slopes.items():
                slopes[:, index, self.names.index(name)] = slope
            if relation.rounding:
                fixed_slopes = {name: slope * is_fixed[name] for name, slope in named_slopes.items()}
                slack[:, index] = relation.tolerance(values, fixed_slopes)
        slopes *= (free * (self.units if units is None else units))[:, None]
        # An equation pulls less where its slack is large beside the errors of the cells that can move.
        norm = np.abs(slopes).max(axis=2)
        norm = np.where(norm > 0, np.maximum(norm, slack * PENALTY**0.5 / SLACK_DEVIATIONS), 0)
        excess, slopes = excess / norm, slopes / norm[..., None]
        is_usable = np.isfinite(excess) & np.isfinite(norm)
        return np.where(is_usable, excess, 0), np.where(is_usable[..., None], slopes, 0)


def _newton_step(
    excess: FloatArray, slopes: FloatArray, to_start: FloatArray, at_bound: BoolArray, to_bound: FloatArray
) -> FloatArray:
    """Minimise the squared excesses and distances to active bounds, plus that to the start over `PENALTY`."""
    transposed = slopes.transpose(0, 2, 1)
    hessian = transposed @ slopes + np.eye(at_bound.shape[1]) * (at_bound[:, None] + 1 / PENALTY)
    descent = (to_start / PENALTY + to_bound)[..., None] - transposed @ excess[..., None]
    return np.asarray(np.linalg.solve(hessian, descent)[..., 0])

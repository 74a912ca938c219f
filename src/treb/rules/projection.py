"""The nearest legal fills at which some relations all hold, for many rows at once.

Each row is solved alone: first among all numbers within the bounds, by Newton steps on a steep penalty, and
then among the legal ones, by rounding one cell at a time and letting the rest make up for it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from treb.rules.expressions import Relation
from treb.table.domain import Domain
from treb.util.arrays import BoolArray, FloatArray, IntArray

STEEPNESS = 1e10
SLACK_SPREADS = 6  # standard deviations of an equation's excess that its rounding allows
SEARCH_STEPS = 12  # after these a row only looks for any answer, no longer for the nearest
MOST_STEPS = 30
SETTLED, STRAINED = 1e-6, 1e-4  # of a unit
STRICT_MARGIN = 0.99  # of a step, by which the sides of < are kept apart before rounding
NEIGHBOURS = np.outer(np.arange(1, 41), [1, -1]).reshape(-1, 16)  # in steps; a row of them is tried at once
CHUNK_NUMBERS = 500_000


@dataclass(frozen=True)
class Projection:
    """Relations that share columns. Every matrix is (rows, names), and NaN switches a relation off."""

    relations: Sequence[Relation]
    names: Sequence[Hashable]
    domains: Sequence[Domain]
    units: FloatArray  # (names,) moves of one unit cost the same

    def nearest(self, start: FloatArray, free: BoolArray, leeway: FloatArray | float = 1) -> FloatArray:
        """Only `free` cells move, each in its column's units times its `leeway`.

        Where nothing legal satisfies the relations, a row still breaks some.
        """
        rows = max(1, CHUNK_NUMBERS // (len(self.names) * (len(self.names) + len(self.relations))))
        parts = [slice(first, first + rows) for first in range(0, len(start), rows)]
        leeway = np.broadcast_to(leeway, start.shape)
        with np.errstate(all="ignore"):
            near = (self._project(start[part], free[part], leeway[part]) for part in parts)
            return np.vstack([start[:0], *map(self._searched, near, (free[part] for part in parts))])

    def broken(self, points: FloatArray, filled: BoolArray, strictly: bool = False) -> BoolArray:
        """The rows that break a relation in which they have a fill. `strictly` allows fills no slack."""
        values, fills = (dict(zip(self.names, each.T, strict=True)) for each in (points, filled))
        broken = np.zeros(len(points), bool)
        for relation in self.relations:
            has_fill = reduce(np.logical_or, (fills[name] for name in relation.names))
            broken |= relation.broken(values, None if strictly else fills) & has_fill
        return broken

    def _searched(self, start: FloatArray, free: BoolArray) -> FloatArray:
        """Rounding may miss an exact answer, as a count that divides a total is, so try its neighbours."""
        points = self._rounded(start, free)
        rows = np.flatnonzero(self.broken(points, free, strictly=True) & (free.sum(axis=1) > 1))
        places = self._coarsest(points[rows], free[rows])
        for offsets in NEIGHBOURS:
            if not len(rows):
                break
            again, place = rows.repeat(len(offsets)), places.repeat(len(offsets))
            rest = free[again] & (place[:, None] != np.arange(len(self.names)))
            nudge = np.tile(offsets, len(rows)) * self._steps[place]
            trials = self._rounded(self._fixed(points[again], rest, place, nudge), rest)
            exact = ~self.broken(trials, free[again], strictly=True)
            mended, first = np.unique(again[exact], return_index=True)
            points[mended] = trials[exact][first]
            pending = ~np.isin(rows, mended)
            rows, places = rows[pending], places[pending]
        return points

    def _rounded(self, start: FloatArray, filled: BoolArray) -> FloatArray:
        points, free = start.copy(), filled.copy()
        while len(rows := np.flatnonzero(free.any(axis=1))):
            unrounded, places = points[rows], self._coarsest(points[rows], free[rows])
            free[rows, places] = False
            points[rows] = self._fixed(unrounded, free[rows], places, 0)
            trouble = self._trouble(points[rows], free[rows], filled[rows])
            retry = trouble > 0
            rows, places, unrounded = rows[retry], places[retry], unrounded[retry]
            other_way = np.sign(unrounded - points[rows])[np.arange(len(rows)), places]
            second = self._fixed(unrounded, free[rows], places, other_way * self._steps[places] / 2)
            better = self._trouble(second, free[rows], filled[rows]) < trouble[retry]
            points[rows[better]] = second[better]
        return points

    def _coarsest(self, points: FloatArray, free: BoolArray) -> IntArray:
        """The cell whose step matters most is rounded first, which leaves the finest to close an equation.

        Among flags it is the one that is nearest to round, so a one-hot group's likeliest is left its 1.
        """
        effects = np.abs(self._linearized(points, free)[1]) * self._steps / self.units
        shares = np.nan_to_num(effects / effects.max(axis=2, keepdims=True)).max(axis=1)
        is_flag = [domain.values == (0, 1) for domain in self.domains]
        shares -= 1e-3 * np.where(is_flag, np.abs(points - np.rint(points)), 0)
        return np.asarray(np.where(free, shares, -1).argmax(axis=1))

    @property
    def _steps(self) -> FloatArray:
        return np.array([domain.spacing for domain in self.domains])

    def _trouble(self, points: FloatArray, free: BoolArray, filled: BoolArray) -> IntArray:
        """1 where the `free` cells only come near an answer, and 2 where a relation is broken."""
        excess = self._linearized(points, free)[0]
        strained = (np.where(self._equations, np.abs(excess), excess) > STRAINED).any(axis=1)
        return np.where(self.broken(points, filled), 2, strained)

    @property
    def _equations(self) -> BoolArray:
        return np.array([relation.symbol == "==" for relation in self.relations])

    def _fixed(
        self, points: FloatArray, free: BoolArray, places: IntArray, nudge: FloatArray | float
    ) -> FloatArray:
        """Make one cell of each row legal, and move the `free` ones to suit."""
        points = points.copy()
        points[np.arange(len(points)), places] += nudge
        for place in np.unique(places):
            points[places == place, place] = self.domains[place].nearest_valid(points[places == place, place])
        return self._project(points, free)

    def _project(self, start: FloatArray, free: BoolArray, leeway: FloatArray | None = None) -> FloatArray:
        units = self.units * (np.ones(start.shape) if leeway is None else leeway)
        points, rows = start.copy(), np.flatnonzero(free.any(axis=1))
        low, high = np.array([(domain.low, domain.high) for domain in self.domains]).T
        binding = np.tile(self._equations, (len(start), 1))
        at_bound = np.zeros(start.shape)  # -1 for the lower bound, and 1 for the upper
        searching = np.ones(len(start), bool)
        for count in range(MOST_STEPS):
            if not len(rows):
                break
            here, search = points[rows], searching[rows, None]
            side = np.select([here < low, here > high], [-1, 1], at_bound[rows]) * free[rows]
            # After the search a bound holds outright, or a vague cell would bend it to spare a sure one.
            held = (side != 0) & ~search
            here = np.where(held, np.where(side < 0, low, high), here)
            excess, slopes = self._linearized(here, free[rows] & ~held, units[rows])
            binds = binding[rows] | (excess > 0)
            to_bound = np.select([side < 0, side > 0], [low - here, high - here]) / units[rows]
            to_start = np.where(free[rows] & search, start[rows] - here, 0) / units[rows]
            move = _newton_step(excess * binds, slopes * binds[..., None], to_start, side != 0, to_bound)
            points[rows] = np.where(free[rows] & np.isfinite(move), here + move * units[rows], here)
            # Under a penalty, whatever holds a row back is left slightly overstepped.
            overstepped = excess + (slopes @ move[..., None])[..., 0] > 0
            binding[rows] = self._equations | (binds & (overstepped | ~search))
            at_bound[rows] = side * ((side * (move - to_bound) > 0) | ~search)
            moving = (np.abs(move) > SETTLED).any(axis=1)
            searching[rows] &= moving & (count < SEARCH_STEPS)
            rows = rows[moving | search[:, 0]]
        return np.where(free, points.clip(low, high), start)

    def _linearized(
        self, points: FloatArray, free: BoolArray, units: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """(rows, relations) units past each relation, and (rows, relations, names) directions."""
        values = dict(zip(self.names, points.T, strict=True))
        excess = np.zeros((len(points), len(self.relations)))
        slopes = np.zeros((*excess.shape, len(self.names)))
        slack = np.zeros_like(excess)  # from the rounding of the cells that stay
        for number, relation in enumerate(self.relations):
            excess[:, number], by_name, noise = relation.measure(values)
            if relation.symbol != "==":
                excess[:, number] += noise / 2
            if relation.symbol == "<":
                finest = reduce(np.minimum, relation.effects(by_name).values())
                excess[:, number] += np.maximum(STRICT_MARGIN * finest, 2 * noise)
            for name, slope in by_name.items():
                slopes[:, number, self.names.index(name)] = slope
            if relation.rounding:
                staying = {name: each * ~free[:, self.names.index(name)] for name, each in by_name.items()}
                slack[:, number] = relation.tolerance(values, staying)
        slopes *= (free * (self.units if units is None else units))[:, None]
        # An equation pulls less where its slack is large beside the errors of the cells that can move.
        length = np.abs(slopes).max(axis=2)
        length = np.where(length > 0, np.maximum(length, slack * STEEPNESS**0.5 / SLACK_SPREADS), 0)
        excess, slopes = excess / length, slopes / length[..., None]
        usable = np.isfinite(excess) & np.isfinite(length)
        return np.where(usable, excess, 0), np.where(usable[..., None], slopes, 0)


def _newton_step(
    excess: FloatArray, slopes: FloatArray, to_start: FloatArray, pinned: BoolArray, to_bound: FloatArray
) -> FloatArray:
    across = slopes.transpose(0, 2, 1)
    curvature = across @ slopes + np.eye(pinned.shape[1]) * (pinned[:, None] + 1 / STEEPNESS)
    pull = (to_start / STEEPNESS + to_bound)[..., None] - across @ excess[..., None]
    return np.asarray(np.linalg.solve(curvature, pull)[..., 0])

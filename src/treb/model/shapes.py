"""Keep the shape of a series in its gaps: a running total is monotonic, and an angle wraps around."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.engines.protocol import Predictor
from treb.table.cells import Cells
from treb.table.encoding import encode_column
from treb.table.kinds import goes_on
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY, Family
from treb.util.arrays import BoolArray, FloatArray, IntArray

MIN_STEPS, MAX_REVERSAL_SHARE = 20, 0.02  # of a running total, which may be reset now and then
CIRCLES = ((0, 360), (-180, 360), (0, 2 * math.pi), (-math.pi, 2 * math.pi), (0, 24))  # start and length
MIN_WRAPAROUNDS, MAX_SHARE_AT_ENDS = 5, 0.05
MIN_CIRCULAR_GAIN = 0.2  # of the error of plain interpolation
QUANTILE_LEVELS = (np.arange(127) + 0.5) / 127


def with_shapes(schema: Schema, cells: Mapping[Hashable, Cells], links: Links) -> Schema:
    """Note how each column moves in time: how long it rests, and whether it is monotonic or an angle."""

    def with_shape(column: Column) -> Column:
        column = replace(column, goes_on=goes_on(column.kind, cells[column.name], links))
        if not column.predicted or column.labels or column.per_group:
            return column
        values = encode_column(column, cells[column.name])
        seen = np.flatnonzero(~np.isnan(values))
        first, last = links[seen].runs(values[seen])
        column = replace(column, longest_run=int((last - first).max(initial=0)) + 1)
        before, after = _neighbouring_values(values, links)
        steps = np.sign(np.nan_to_num(values / 2 - before / 2))
        rises, falls = (steps > 0).sum(), (steps < 0).sum()
        if rises + falls >= MIN_STEPS and min(rises, falls) <= MAX_REVERSAL_SHARE * (rises + falls):
            way = "rises" if rises > falls else "falls"
            return replace(
                column, direction=1 if rises > falls else -1, reason=f"{column.reason}; it only {way}"
            )
        for start, length in ((0, DAY),) if column.family is Family.TIME else CIRCLES:
            if (column.kind is Kind.NUMBER or length == DAY) and _is_circular(
                values, before, after, start, length
            ):
                return replace(column, circle=(start, length), reason=f"{column.reason}; it wraps around")
        return column

    return replace(schema, columns=tuple(map(with_shape, schema.columns)))


def keep_direction(completed: FloatArray, observed: FloatArray, direction: int, links: Links) -> FloatArray:
    """Keep a monotonic column's fills between the readings on either side, and in order."""
    before, after = (direction * side for side in _neighbouring_values(observed, links))
    after = np.full_like(after, np.nan) if links.past_only else after
    is_fill = np.isnan(observed) & ~np.isnan(completed) & ~(before > after)
    kept = np.where(is_fill, np.fmin(np.fmax(direction * completed, before), after), direction * completed)
    if not links.past_only:
        rows = links.order[is_fill[links.order]]
        kept[rows] = kept[rows][np.lexsort([kept[rows], links.runs(np.isnan(observed))[0][rows]])]
    return direction * kept


@dataclass(frozen=True)
class CircularPredictor:
    """Forecasts an angle from its neighbours, the short way round. The engine would go the long way."""

    predictor: Predictor
    values: FloatArray
    links: Links
    circles: Mapping[int, tuple[float, ...]]  # by index

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        forecasts = self.predictor.forecast(rows, wanted).items()
        return {
            index: self._interpolate_if_circular(each, rows[wanted[:, index]], index)
            for index, each in forecasts
        }

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        return self._interpolate_if_circular(self.predictor.predict_masked(rows, column), rows, column)

    def with_data(self, values: FloatArray) -> "CircularPredictor":
        links = self.links.repeated(len(values) // len(self.values))
        return CircularPredictor(self.predictor.with_data(values), values, links, self.circles)

    def _interpolate_if_circular(self, forecast: Forecast, rows: IntArray, index: int) -> Forecast:
        circle = self.circles.get(index)
        return (
            around_circle(forecast, self.values[:, index], rows, self.links, *circle) if circle else forecast
        )


def around_circle(
    forecast: Forecast, values: FloatArray, rows: IntArray, links: Links, start: float, length: float
) -> Forecast:
    """Interpolate an angle between its neighbours, with the spread that observed cells have about theirs.

    A cell with no neighbour keeps its `forecast`.
    """
    assert links.time is not None
    sides = [each[:, 0] for each in links.nearest(~np.isnan(values[:, None]))]
    sides[1] = np.full_like(sides[1], -1) if links.past_only else sides[1]
    before, after = (np.where(side < 0, np.nan, values[side]) for side in sides)
    since, until = (
        np.where(side < 0, np.inf, np.abs(links.time[side] - links.time) + 1e-9) for side in sides
    )
    with np.errstate(all="ignore"):
        between = before + _shortest_turn(after - before, length) * since / (since + until)
        centre = np.where(np.isnan(before), after, np.where(np.isnan(after), before, between))
        spread = np.sqrt(1 / (1 / since + 1 / until))  # as in a random walk
        misses = _shortest_turn(values - centre, length) / spread
    if (~np.isnan(misses)).sum() < MIN_STEPS:
        return forecast
    with np.errstate(invalid="ignore"):
        atoms = (
            centre[rows, None] + spread[rows, None] * np.nanquantile(misses, QUANTILE_LEVELS) - start
        ) % length + start
    own = np.column_stack([forecast.quantile(level) for level in QUANTILE_LEVELS])
    return Forecast.of(np.where(np.isnan(atoms), own, atoms), np.ones((1, len(QUANTILE_LEVELS))))


def _neighbouring_values(values: FloatArray, links: Links) -> list[FloatArray]:
    """Return the nearest observed value before each cell, and after it."""
    return [
        np.where(rows[:, 0] < 0, np.nan, values[rows[:, 0]])
        for rows in links.nearest(~np.isnan(values[:, None]))
    ]


def _shortest_turn(turn: FloatArray, length: float) -> FloatArray:
    return (turn + length / 2) % length - length / 2


def _is_circular(
    values: FloatArray, before: FloatArray, after: FloatArray, start: float, length: float
) -> bool:
    low, high = np.nanmin(values), np.nanmax(values)
    if not (start <= low <= start + 0.1 * length and start + 0.9 * length <= high <= start + length):
        return False
    if length % 1 and not (values % 1 > 0).any():  # weekdays from 0 to 6 are no radians
        return False
    known = ~np.isnan(values + before + after)
    values, before, after = values[known], before[known], after[known]
    # A few spikes, or a quantity that is often at its least and its most, would pass for wrapping too.
    crossings = (np.abs(values - before) > 0.75 * length).sum()
    at_ends = min((values == start).sum(), (values == start + length).sum())
    if crossings < MIN_WRAPAROUNDS or at_ends > MAX_SHARE_AT_ENDS * len(values):
        return False
    plain = np.abs(_shortest_turn(values - (before + after) / 2, length)).sum()
    wrapped = np.abs(
        _shortest_turn(values - before - _shortest_turn(after - before, length) / 2, length)
    ).sum()
    return bool(known.sum() >= MIN_STEPS and wrapped < (1 - MIN_CIRCULAR_GAIN) * plain)

"""Extrapolate forecasts for rows whose predictors lie outside the range in which a column was observed.

An engine learns nothing out there: its forecast stops at the edge of the data, and stays as narrow as ever.
So each column keeps the range of its predictors, and a ridge regression on them, "the line". Near each end of
each predictor, a second line through the residuals says how the relation bends there.

A forecast outside the range moves along the line and its bend, and widens with the move and the distance.
A row that is only as extreme as a few in any sample would be is widened, but not moved.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from scipy.special import logit

from treb.engines.features import Features
from treb.engines.forecast import Forecast, spans_magnitudes
from treb.engines.links import Links
from treb.engines.missingness import ValidationCells
from treb.engines.protocol import Predictor, Training, Variable, label_indicators
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import Gaussian, correlation_z_scores, standardize

MAX_FEATURES, MAX_LINE_FEATURES = 64, 16  # whose ranges are kept, and that the line reads
MAX_FIT_ROWS = 2000
OUTLIER_Z = 6.0  # a number so far out is left out of the line, on which it would have much leverage
MAX_Z = 2.0**20  # standardised values are clipped here, so that squares stay finite
MIN_Z = 3.0  # standard errors, for a feature to be related or a bend to be followed
TAIL_ROWS = 5  # at each end of a feature. A row may lie a few times their span beyond it by chance.
CHANCE_TAILS = 3
MAX_TAIL_SHARE = 0.2  # of the range. Beyond a longer tail, no row surprises.
END_SHARE = 0.15  # of the rows, on which a bend is measured
EXACT_NOISE = 0.05  # a line with so little noise is followed even by a row that is extreme by chance
MIN_ANCHOR_R2 = 0.75  # of the best predictor, for a fill to stay with it
WIDTH_PER_DISTANCE = 0.7  # the share of its own width that a forecast gains for each standard deviation
WIDTH_PER_MOVE = 0.7  # the standard deviation that it gains, as a share of the move. An exact line adds half.
LOGISTIC_SCALE = 1.79  # gives a logistic distribution a standard normal's 90% interval, with heavier tails
MAX_LINE_ERROR_RATIO = 0.8  # of the engine's error on the held-out ends, for a line to move fills there
# The data have drifted if a share of the cells lie far out, or a larger share lie out at all.
DRIFT_DISTANCE, MIN_FAR_SHARE, MIN_OUTSIDE_SHARE = 0.5, 0.1, 0.25  # the distance is in ranges


@dataclass(frozen=True)
class Regression:
    """One column's k features, and its line on the last of them. The column itself is the last of k + 1.

    `edge` is in the table's units, and all else after `spread` is standardised. The fields from `edge` on are
    (2, k): each feature's low end, and its high end.
    """

    source: IntArray  # (k + 1,): the column that each feature comes from
    label: FloatArray  # (k + 1,): the label that it indicates, or NaN for a number
    centre: FloatArray
    spread: FloatArray
    mean: FloatArray  # of the joint Gaussian that gives the line, and lets a row have blanks
    covariance: FloatArray
    edge: FloatArray  # past which a row is outside: the range, and for an unrelated feature some way beyond
    inner: FloatArray  # the range. Distances are measured from here.
    bend: FloatArray  # the slope of the residuals near that end
    bend_error: FloatArray  # its standard error
    lift: FloatArray  # the residual that is expected at the very end
    chance: FloatArray  # the span of the tail, which is 0 for a time

    def standardize(self, rows: FloatArray) -> FloatArray:
        """Return the k + 1 standardised features, from the `source` columns of some rows."""
        return standardize(label_indicators(rows, self.label), self.centre, self.spread, MAX_Z)

    def excess(self, z: FloatArray) -> FloatArray:
        """Return each feature's signed distance outside its range, as (rows, k)."""
        return np.asarray(z[:, :-1] - z[:, :-1].clip(*self.inner))

    def predict(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        return _predict_last(Gaussian(self.mean, self.covariance), z)


@dataclass(frozen=True)
class ExtrapolatedCells:
    """Those of some cells of one column whose rows have a feature out of range."""

    regression: Regression
    positions: IntArray  # among the cells that were asked about
    rows: IntArray
    z: FloatArray  # (cells, k + 1)
    excess: FloatArray  # (cells, k): signed distances outside the ranges
    neighbour_residual: FloatArray  # (cells,): of the nearest linked row that has the column, or NaN

    @property
    def farthest_column(self) -> IntArray:
        """For each cell, the column that takes it farthest out."""
        return np.asarray(self.regression.source[np.abs(self.excess).argmax(axis=1)])

    def is_drift(self, cells: int) -> bool:
        """Return whether, among that many `cells`, these are more or farther out than chance explains."""
        low, high = self.regression.inner
        is_far = (np.abs(self.excess) > DRIFT_DISTANCE * (high - low).clip(min=1)).any(axis=1)
        is_far &= self._beyond_chance[:, 0] > 0
        if is_far.sum() >= max(MIN_FAR_SHARE * cells, min(2, cells / 2)):  # one odd row among several is none
            return True
        # In a short table many rows are the extreme of some feature, but a drift takes them past one end.
        excess = self.excess[np.isnan(self.neighbour_residual)]  # the end of a series is no drift
        most_past_one_end = np.sum([excess < 0, excess > 0], axis=1).max()
        return bool(most_past_one_end >= max(TAIL_ROWS, MIN_OUTSIDE_SHARE * cells))

    def flatten(self, forecast: Forecast) -> FloatArray:
        """Return the weights of these cells' labels, made less sure."""
        weights = forecast.weights ** (1 / self._widening)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def shift_and_widen(self, forecast: Forecast, may_shift: bool, for_draws: bool) -> FloatArray:
        """Return new values for these cells' forecasts of a number. Each figure for a cell is (cells, 1)."""
        regression = self.regression
        centre, spread = regression.centre[-1], regression.spread[-1]
        engine = Forecast(standardize(forecast.values, centre, spread, MAX_Z), forecast.weights)
        median = engine.quantile(0.5)[:, None]

        # 1. Follow the line to the edge of the range, and from there with its bend.
        at_edge, noise = regression.predict(self.z - np.pad(self.excess, ((0, 0), (0, 1))))
        bends, errors = self._at_end(regression.bend), self._at_end(regression.bend_error)
        shift = regression.predict(self.z)[0] - at_edge
        shift += self._average(_shrink(bends, MIN_Z * errors) * self.excess)
        residual = self.neighbour_residual[:, None]
        at_edge += np.where(np.isnan(residual), self._average(self._at_end(regression.lift)), residual)

        # 2. The engine may have gone some of the way itself. The longer the way, the more the line counts.
        engine_at_edge = median - (median - at_edge).clip(np.minimum(shift, 0), np.maximum(shift, 0))
        weight = shift**2 / (shift**2 + noise**2)
        move = (1 - weight) * engine_at_edge + weight * at_edge + shift - median
        exactness = (2 - noise / EXACT_NOISE).clip(0, 1) * ~self._is_anchored
        trust = np.maximum(self._beyond_chance, exactness) * ~self._is_anchored

        # 3. Each value keeps its rank, and its distance from the median grows.
        ranks = (engine.weights.cumsum(axis=1) - engine.weights / 2).clip(1e-6, 1 - 1e-6)
        score = logit(ranks) / LOGISTIC_SCALE
        doubt = WIDTH_PER_MOVE / (1 + may_shift * exactness) * np.maximum(np.abs(move), np.abs(shift))
        reach = np.hypot(self._widening * (engine.values - median), score * doubt)
        values = np.sort(median + may_shift * trust * move + np.sign(score) * reach)
        if for_draws:  # one outlying draw, in a row that is extreme by chance, would swamp a whole analysis
            values = np.where(trust > 0, values, values.clip(engine.values[:, :1], engine.values[:, -1:]))
        with np.errstate(over="ignore"):
            return np.asarray(np.nan_to_num(centre + spread * values))

    @cached_property
    def _is_anchored(self) -> BoolArray:
        """Whether a strong best predictor is in range, which makes a wild cell beside it the odd one."""
        covariance = self.regression.covariance
        r2 = covariance[-1, :-1] ** 2 / covariance.diagonal()[:-1] / covariance[-1, -1]
        best = [int(r2.argmax()) - len(r2)]  # the line reads the last features
        is_inside = (self.excess[:, best] == 0) & ~np.isnan(self.z[:, :-1][:, best])
        return np.asarray(is_inside & (r2.max() > MIN_ANCHOR_R2) & np.isnan(self.neighbour_residual[:, None]))

    @cached_property
    def _widening(self) -> FloatArray:
        return np.asarray(np.hypot(1, WIDTH_PER_DISTANCE * self._average(np.abs(self.excess))))

    @cached_property
    def _beyond_chance(self) -> FloatArray:
        """From 0 to 1, how surely each row lies farther out than a sample's tail would."""
        low, high = self.regression.inner
        tail = self._at_end(self.regression.chance)
        sureness = (np.abs(self.excess) / (CHANCE_TAILS * tail).clip(min=1e-9) - 1).clip(0, 1)
        return self._average(sureness * (tail <= MAX_TAIL_SHARE * (high - low)))

    def _at_end(self, by_end: FloatArray) -> FloatArray:
        """From a (2, k) field of the regression, pick for each cell the end that each feature is past."""
        return np.asarray(np.where(self.z[:, :-1] > self.regression.inner[1], by_end[1], by_end[0]))

    def _average(self, by_feature: FloatArray) -> FloatArray:
        """Average over the features by their distances, since correlated ones leave their ranges together."""
        return np.asarray(np.average(by_feature, axis=1, weights=np.abs(self.excess), keepdims=True))


@dataclass(frozen=True)
class Ranges:
    """For each column, its regression and the range of its predictors in the rows where it was observed."""

    relations: dict[int, Regression] = field(default_factory=dict)
    in_logs: tuple[int, ...] = ()  # the columns that span orders of magnitude, which are regressed in logs
    widened_only: tuple[int, ...] = ()  # the columns whose held-out ends the line did not clearly help

    @classmethod
    def fit(cls, values: FloatArray, variables: tuple[Variable, ...], times: Collection[int] = ()) -> Self:
        """Fit to a table. The columns that are `times` count as related to every other."""
        numbers = [j for j, variable in enumerate(variables) if not variable.labels and j not in times]
        in_logs = tuple(j for j in numbers if spans_magnitudes(np.sort(values[~np.isnan(values[:, j]), j])))
        targets = [j for j, variable in enumerate(variables) if variable.predicted]
        regressions = _fit_regressions(values, variables, times, [j for j in targets if j not in in_logs])
        if in_logs:
            logs = _take_logs(values, np.isin(np.arange(len(variables)), in_logs))
            regressions |= _fit_regressions(logs, variables, times, [j for j in targets if j in in_logs])
        return cls(regressions, in_logs)

    def find_extrapolated_cells(
        self, values: FloatArray, links: Links | None, column: int, rows: IntArray
    ) -> ExtrapolatedCells | None:
        """Return those of a column's `rows` that have a feature out of range, if there are any."""
        regression = self.relations.get(column)
        if regression is None:
            return None
        is_logged = np.isin(regression.source, self.in_logs) & (column in self.in_logs)

        def read(rows: IntArray) -> FloatArray:
            return _take_logs(values[rows[:, None], regression.source], is_logged)

        cells = read(rows)
        is_outside = (cells[:, :-1] < regression.edge[0]) | (cells[:, :-1] > regression.edge[1])
        positions = np.flatnonzero(is_outside.any(axis=1))
        if not len(positions):
            return None
        z = regression.standardize(cells[positions])
        excess, residual = regression.excess(z), np.full(len(z), np.nan)

        # The rows just before and after that have the column extend its range, and show its residual.
        if links:
            sides = [side[rows[positions], 0] for side in links.nearest(~np.isnan(values[:, [column]]))]
            known = []
            for side in sides[: 1 if links.past_only else 2]:
                near = np.where(side[:, None] < 0, np.nan, regression.standardize(read(side)))
                known.append(regression.excess(near))
                predicted = regression.predict(near)[0][:, 0]
                residual = np.where(np.isnan(residual), near[:, -1] - predicted, residual)
            excess -= excess.clip(np.nan_to_num(np.fmin.reduce(known)), np.nan_to_num(np.fmax.reduce(known)))
        excess = np.where(is_outside[positions], excess, 0)
        kept = excess.any(axis=1)
        if not kept.any():
            return None
        positions = positions[kept]
        return ExtrapolatedCells(
            regression, positions, rows[positions], z[kept], excess[kept], residual[kept]
        )

    def extrapolate(
        self,
        column: int,
        cells: ExtrapolatedCells | None,
        forecast: Forecast,
        is_label: bool,
        for_draws: bool = False,
    ) -> Forecast:
        """Return a column's forecast with these of its cells extrapolated."""
        if not cells:
            return forecast
        values, weights, own = forecast.values.copy(), forecast.weights.copy(), forecast[cells.positions]
        may_shift = column not in self.widened_only
        if is_label:
            weights[cells.positions] = cells.flatten(own)
        elif column in self.in_logs:
            logs = Forecast(np.log(own.values.clip(min=np.finfo(float).tiny)), own.weights)
            change = cells.shift_and_widen(logs, may_shift, for_draws) - logs.values
            with np.errstate(over="ignore"):
                values[cells.positions] = np.sort(np.nan_to_num(own.values * np.exp(change)))
        else:
            values[cells.positions] = cells.shift_and_widen(own, may_shift, for_draws)
        return Forecast(values, weights)


@dataclass(frozen=True)
class ExtrapolatingPredictor:
    """Wraps an engine's predictor for the table `values`, and extrapolates its forecasts."""

    predictor: Predictor
    ranges: Ranges
    variables: tuple[Variable, ...]
    values: FloatArray
    links: Links | None
    for_draws: bool = False

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        forecasts = self.predictor.forecast(rows, wanted)
        return {j: self._extrapolate(j, rows[wanted[:, j]], forecast) for j, forecast in forecasts.items()}

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        return self._extrapolate(column, rows, self.predictor.predict_masked(rows, column))

    def with_data(self, values: FloatArray) -> Self:
        links = self.links and self.links.repeated(len(values) // len(self.values))
        return replace(self, predictor=self.predictor.with_data(values), values=values, links=links)

    def _extrapolate(self, column: int, rows: IntArray, forecast: Forecast) -> Forecast:
        cells = self.ranges.find_extrapolated_cells(self.values, self.links, column, rows)
        is_label = self.variables[column].labels > 0
        return self.ranges.extrapolate(column, cells, forecast, is_label, self.for_draws)


def extrapolate_held_out(
    training: Training,
    held_out: Mapping[int, ValidationCells],
    forecasts: Mapping[int, Forecast],
    times: Collection[int],
) -> tuple[dict[int, Forecast], tuple[int, ...]]:
    """Extrapolate to the held-out cells at ends. Also name the columns where no line won."""
    extrapolated, widened_only = dict(forecasts), []
    columns = [column for column in training.at_end if column in forecasts]
    if not columns:
        return extrapolated, ()
    visible = training.values.copy()
    for column in columns:
        visible[training.at_end[column], column] = np.nan
    variables = tuple(replace(each, predicted=j in columns) for j, each in enumerate(training.variables))
    ranges = Ranges.fit(visible, variables, times)
    for column in columns:
        rows, at_end, forecast = held_out[column].rows, held_out[column].at_end, forecasts[column]
        is_label, truth = variables[column].labels > 0, training.values[rows, column]
        if not is_label:  # an engine never leaves the range that it was shown, which here took in the blocks
            within = forecast.values.clip(np.nanmin(visible[:, column]), np.nanmax(visible[:, column]))
            forecast = Forecast(np.where(at_end[:, None], within, forecast.values), forecast.weights)
            extrapolated[column] = forecast
        shown = visible.copy()
        shown[rows[at_end]] = np.where(held_out[column].hidden[at_end], np.nan, visible[rows[at_end]])
        cells = ranges.find_extrapolated_cells(shown, training.links, column, rows[at_end])
        if cells:
            cells = replace(cells, positions=np.flatnonzero(at_end)[cells.positions])
        extrapolated[column] = ranges.extrapolate(column, cells, forecast, is_label)
        with_line, without = (
            np.abs(each.quantile(0.5) / 2 - truth / 2).mean() for each in (extrapolated[column], forecast)
        )
        if with_line >= MAX_LINE_ERROR_RATIO * without and not is_label:
            widened_only.append(column)
            ranges = replace(ranges, widened_only=(column,))
            extrapolated[column] = ranges.extrapolate(column, cells, forecast, is_label)
    return extrapolated, tuple(widened_only)


def _fit_regressions(
    values: FloatArray, variables: tuple[Variable, ...], times: Collection[int], targets: list[int]
) -> dict[int, Regression]:
    """Fit each target's regression on a sample of the rows. Its ranges are those of all the rows."""
    shuffled = np.random.default_rng(0).permutation(len(values))
    features = Features.fit(values[shuffled[:MAX_FIT_ROWS]], variables)
    z = np.nan_to_num(features(values[shuffled[:MAX_FIT_ROWS]]))
    is_time, strengths = np.isin(features.column, list(times)), correlation_z_scores(z, z)
    is_observed = ~np.isnan(values.T.copy())  # (columns, rows)
    ascending = [column.argsort()[:count] for column, count in zip(values.T, is_observed.sum(1), strict=True)]

    regressions = {}
    for target in set(targets).intersection(features.column.tolist()):
        # 1. Choose the features. The strongest come last, before the target.
        is_own, is_given = features.column == target, is_observed[target]
        strength = np.where(is_time, np.inf, strengths[:, is_own].max(axis=1))
        given, blank = (values[_first_rows(shuffled, each, MAX_FIT_ROWS)] for each in (is_given, ~is_given))
        is_usable = ~is_own & ((~np.isnan(given)).sum(axis=0) >= TAIL_ROWS)[features.column]
        others = np.flatnonzero(is_usable)[strength[is_usable].argsort(kind="stable")[-MAX_FEATURES:]]
        chosen = np.append(others, is_own.argmax())
        source, label = features.column[chosen], features.label[chosen]
        if not len(numbers := np.flatnonzero(np.isnan(label[:-1]))):
            continue
        centre, spread = (features.unit[chosen] * each[chosen] for each in (features.centre, features.spread))

        # 2. Find their ranges and tails. A later time is no chance, nor are blanks that crowd past an end.
        last, inside = np.tile([[-np.inf], [np.inf]], (2, 1, len(others)))
        for i, end in product(numbers, (0, 1)):
            rows = _first_rows(ascending[source[i]][:: -1 if end else 1], is_given, TAIL_ROWS)
            last[end, i], inside[end, i] = values[rows[[0, -1]], source[i]]
        inner, tail_start = (standardize(each, centre[:-1], spread[:-1], MAX_Z) for each in (last, inside))
        blanks_past = np.sum([blank[:, source[:-1]] < last[0], blank[:, source[:-1]] > last[1]], axis=1)
        is_crowded = blanks_past >= max(TAIL_ROWS, MIN_OUTSIDE_SHARE * len(blank))
        tail = np.where(is_time[others] | is_crowded, 0, np.abs(inner - tail_start) + 1 / len(given))
        with np.errstate(over="ignore"):
            edge = last + (strength[others] < MIN_Z) * tail * [[-CHANCE_TAILS], [CHANCE_TAILS]] * spread[:-1]

        # 3. Fit the line and its bends.
        z = standardize(label_indicators(given[:, source], label), centre, spread, MAX_Z)
        z[(np.abs(z) > OUTLIER_Z) & np.isnan(label)] = np.nan
        line = _fit_line(z[:, -1 - MAX_LINE_FEATURES :])
        residuals = z[:, -1] - _predict_last(line, z)[0][:, 0]
        ends = np.stack([_fit_end(z[:, :-1], residuals, outward) for outward in (-1, 1)], axis=1)
        fields = label, centre, spread, line.mean, line.covariance, edge, inner, *ends, tail
        regressions[target] = Regression(source, *fields)
    return regressions


def _fit_line(z: FloatArray) -> Gaussian:
    """Fit a joint Gaussian, with a ridge on the features that grows with the noise in the last column."""
    rows, columns = z.shape
    joint = Gaussian.standard(columns).fit_by_em(z, shrink=1e-5, rounds=8, tolerance=0.05)
    ridge = _predict_last(joint, np.zeros((1, columns)))[1].item() ** 2 * columns / rows
    return Gaussian(joint.mean, joint.covariance + np.diag([ridge] * (columns - 1) + [0]))


def _fit_end(z: FloatArray, residuals: FloatArray, outward: int) -> FloatArray:
    """Regress the residuals on each feature near its low (-1) or high (1) end: `bend` to `lift`, (3, k)."""
    z = np.where(np.isnan(residuals)[:, None], np.nan, z)
    count = max(2 * TAIL_ROWS, round(END_SHARE * len(z)))
    rows = (-outward * z).argsort(axis=0, kind="stable")[:count]  # (count, k), with blanks last
    feature = np.take_along_axis(z, rows, 0)
    is_observed = ~np.isnan(feature)
    counts = is_observed.sum(axis=0).clip(min=1)
    x_mean, y_mean = (np.sum(each, axis=0, where=is_observed) / counts for each in (feature, residuals[rows]))
    x, y = np.where(is_observed, [feature - x_mean, residuals[rows] - y_mean], 0)
    squares = (x**2).sum(axis=0)
    squares = np.where(squares > 1e-9, squares, np.inf)  # rows that all share the end's value show no bend
    bend = (x * y).sum(axis=0) / squares
    noise = np.sqrt(((y - bend * x) ** 2).sum(axis=0) / (counts - 2).clip(min=1))
    lift_error = noise * np.sqrt(1 / counts + x[0] ** 2 / squares)
    return np.array([bend, noise / np.sqrt(squares), _shrink(y_mean + bend * x[0], MIN_Z * lift_error)])


def _predict_last(gaussian: Gaussian, z: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and standard deviation of the last column as (rows, 1), given those before it."""
    known = z[:, -len(gaussian.mean) : -1]
    means, deviations = gaussian.predict(np.column_stack([known, np.full(len(z), np.nan)]))
    return means[:, -1:], deviations[:, -1:]


def _shrink(estimate: FloatArray, threshold: FloatArray) -> FloatArray:
    """Shrink an estimate as James and Stein do, to 0 if it is smaller than the `threshold`."""
    return np.asarray(estimate * (1 - threshold**2 / (estimate**2 + 1e-24)).clip(min=0))


def _take_logs(values: FloatArray, columns: BoolArray) -> FloatArray:
    """Take the logarithm of some columns. A value that has none becomes a blank."""
    return np.log(values, out=np.where(columns, np.nan, values), where=columns & (values > 0))


def _first_rows(rows: IntArray, is_wanted: BoolArray, count: int) -> IntArray:
    """Return the first `count` wanted rows. They are seldom far down, so look near the top first."""
    head = rows[: 8 * count]
    searched = head if is_wanted[head].sum() >= count else rows
    return searched[is_wanted[searched]][:count]

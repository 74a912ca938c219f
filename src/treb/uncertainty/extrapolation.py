"""Extrapolate forecasts for rows whose predictors lie outside the range in which a column was observed.

An engine learns nothing out there: its forecast stops at the edge of the data, and stays as narrow as ever.

**When fitting**, `Ranges.of` gives each column a `Regression`:

1. It chooses the features that correlate most with the column, and records their range.
2. It fits a Bayesian ridge regression on them, "the line", as a joint Gaussian so that blanks do no harm.
3. In the rows nearest each end of each feature, it regresses the line's residuals on that feature. The slope
   is the "bend": how much the relation steepens or flattens there.

**When filling**, `Ranges.beyond` finds the cells with a feature out of range, and `ExtrapolatedCells.adjust`:

4. shifts each forecast along the line, and along the bend if that is significant;
5. widens it with the distance, the size of the shift and the uncertainty of the bend. A label's
   probabilities are flattened instead.

A row that is only as extreme as a few in any sample would be is widened, but not shifted. The fitted values
are saved in model files, so the ranges are rounded to give no row away.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit

from treb.engines.features import Features
from treb.engines.forecast import Forecast, spans_magnitudes
from treb.engines.links import Links
from treb.engines.missingness import ValidationCells
from treb.engines.protocol import Predictor, Training, Variable, label_indicators
from treb.engines.rarity import OFF_CENTRE
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import Gaussian, average_ranks, correlation_z_scores, standardize

# Fitting.
MAX_FEATURES = 16
MIN_ROWS = 5  # that a feature needs. So many rows at each end of it are its *tail*.
MIN_RELATED_Z = 3.0  # for a feature's range to matter
MIN_BEND_Z = 3.0  # for a bend to be followed
END_SHARE, MIN_END_ROWS = 0.15, 8  # of the rows, on which a bend is measured
OUTLIER_RANGES = 3.0  # a value is an outlier this many ranges away, if the range leaves out the tails
MAX_Z = 2.0**20  # standardised values are clipped here, so that squares stay finite
MAX_SAMPLE_ROWS = 5000  # on which features are chosen
MIN_FIT_ROWS, MAX_FIT_ROWS, MAX_FIT_CELLS = 200, 2000, 200_000  # for one regression, and for all together

# Whether a row is extreme by more than chance.
MIN_TAILS, SURE_TAILS = 3, 6  # lengths of the tail beyond the edge, from which it may be, and surely is
MAX_TAIL_SHARE = 0.2  # of the range. Beyond a longer tail, no row surprises.
EXACT_NOISE = 0.05  # a line with so little noise is followed even by a row that is extreme by chance
# The data have drifted if a share of the cells lie far out, or a larger share lie out at all.
DRIFT_DISTANCE, MIN_FAR_SHARE, MIN_OUTSIDE_SHARE = 0.5, 0.1, 0.25  # the distance is in ranges

# Shifting.
HALF_WEIGHT_DISTANCE = 0.1  # at which the line has half its full weight, unless its noise is less
DAMPING = 0.3  # of a shift whose slope is uncertain

# Widening: the standard deviation that a forecast gains.
WIDTH_PER_SHIFT = 0.2
WIDTH_PER_BEND = 2.5  # of the shift that a bend suggests
WIDTH_PER_DISTANCE = 0.5  # as a multiple of its own, for each standard deviation of distance
WIDTH_PER_OVERSHOOT, OVERSHOOT_NOISE = 0.7, 0.1  # more on the far side of the shift, in full from this noise
TYPICAL_BEND = 0.3  # a bend whose standard error is larger is mostly chance, and widens less
LOGISTIC_SCALE = 1.79  # gives a logistic distribution a standard normal's 90% interval, with heavier tails

# A line moves fills past an end only if its error on the held-out ends is below this share of the engine's.
MAX_LINE_ERROR_RATIO = 0.8


@dataclass(frozen=True)
class Regression:
    """One column's regression on k features. The column itself is the last of k + 1.

    `edge` is in the table's units, and all else after `spread` is standardised. The fields from `edge` to
    `chance` are (2, k): each feature's low end, and its high end.
    """

    source: IntArray  # (k + 1,): the column that each feature comes from
    label: FloatArray  # (k + 1,): the label that it indicates, or NaN for a number
    centre: FloatArray
    spread: FloatArray
    mean: FloatArray  # of the joint Gaussian
    covariance: FloatArray  # of the joint Gaussian, with the ridge on the features' diagonal
    edge: FloatArray  # the range, rounded outward. It is infinite for a label or an unrelated feature.
    inner: FloatArray  # the range, rounded inward. Distances are measured from here.
    slope: FloatArray  # of the line near that end
    bend: FloatArray  # what the residuals there add to that slope
    bend_error: FloatArray  # its standard error
    end_noise: FloatArray  # the residuals' standard deviation there
    lift: FloatArray  # the residual that is expected at the very end
    chance: FloatArray  # the length of the tail. It is 0 for a time, or if many fitted blanks lay beyond.
    noise: FloatArray  # (1,): the residuals' standard deviation over all rows
    floor: FloatArray  # (1,): where 0 lies if the column is never negative, or else NaN

    def standardize(self, rows: FloatArray) -> FloatArray:
        """Return the k + 1 standardised features, from the `source` columns of some rows."""
        return standardize(label_indicators(rows, self.label), self.centre, self.spread, MAX_Z)

    def excess(self, z: FloatArray) -> FloatArray:
        """Return each feature's signed distance outside its range, as (rows, k)."""
        return np.asarray(z[:, :-1] - z[:, :-1].clip(*self.inner))

    def predict(self, z: FloatArray) -> FloatArray:
        return _predict_last(self._gaussian, z)[0]

    def variance_from_blanks(self, z: FloatArray) -> FloatArray:
        """Return the variance that each row's blank features add to the line's noise."""
        _, deviation = _predict_last(self._gaussian, z)
        _, deviation_if_complete = _predict_last(self._gaussian, np.zeros_like(z[:1]))
        return (deviation**2 - deviation_if_complete**2).clip(min=0)

    @cached_property
    def _gaussian(self) -> Gaussian:
        return Gaussian(self.mean, self.covariance)


class _LineShift(NamedTuple):
    """What the regression says of some cells. Each field is (cells, 1), and standardised."""

    at_edge: FloatArray  # its prediction with the features clipped to their ranges
    shift: FloatArray  # from there to the cell
    bend_shift: FloatArray  # the shift that the bend suggests, even if that is not significant
    bend_error: FloatArray  # the standard error of that
    blank_variance: FloatArray  # that the row's blank features add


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
        return np.asarray(self.regression.source[self._feature_weights.argmax(axis=1)])

    def is_drift(self, cells: int) -> bool:
        """Return whether, among that many `cells`, these are more or farther out than chance explains."""
        low, high = self.regression.inner
        is_far = (np.abs(self.excess) > DRIFT_DISTANCE * (high - low).clip(min=1)).any(axis=1)
        is_far &= self._beyond_chance()[:, 0] > 0
        if is_far.sum() >= max(MIN_FAR_SHARE * cells, min(2, cells / 2)):  # one odd row among several is none
            return True
        # In a short table many rows are the extreme of some feature, but a drift takes them past one end.
        excess = self.excess[np.isnan(self.neighbour_residual)]  # the end of a series is no drift
        most_past_one_end = np.sum([excess < 0, excess > 0], axis=1).max()
        return bool(most_past_one_end >= max(MIN_ROWS, MIN_OUTSIDE_SHARE * cells))

    def adjust(self, forecast: Forecast, is_label: bool, for_draws: bool) -> Forecast:
        """Return the forecast of all the cells that were asked about, with these cells' extrapolated."""
        values, weights = forecast.values.copy(), forecast.weights.copy()
        distance = self._average(np.abs(self.excess))
        if is_label:
            tempered = weights[self.positions] ** (1 / np.hypot(1, WIDTH_PER_DISTANCE * distance))
            weights[self.positions] = tempered / tempered.sum(axis=1, keepdims=True)
        else:
            values[self.positions] = self._shift_and_widen(forecast[self.positions], distance, for_draws)
        return Forecast(values, weights)

    def _shift_and_widen(self, forecast: Forecast, distance: FloatArray, for_draws: bool) -> FloatArray:
        """Return new values for the forecasts of a number. Each figure for a cell is (cells, 1)."""
        centre, spread, noise = self.regression.centre[-1], self.regression.spread[-1], self.regression.noise
        engine = Forecast(standardize(forecast.values, centre, spread, MAX_Z), forecast.weights)
        lower, median, upper = (engine.quantile(level)[:, None] for level in (0.05, 0.5, 0.95))
        line = self._follow_line(engine.mean()[:, None])
        shift = line.shift

        # The engine may have gone some of the way itself. Take that back, to get its forecast at the edge.
        engine_at_edge = median - (median - line.at_edge).clip(np.minimum(shift, 0), np.maximum(shift, 0))

        # Blend the two by their precisions. The line gains weight with the distance and the shift.
        engine_variance = ((upper - lower) / (2 * 1.645)) ** 2 + shift**2
        line_weight = engine_variance / (engine_variance + noise**2 + line.blank_variance)
        line_weight = line_weight * distance / (distance + noise.clip(max=HALF_WEIGHT_DISTANCE))
        blended = shift + (1 - line_weight) * engine_at_edge + line_weight * line.at_edge

        # Every table has a few extreme rows, about which a noisy line says nothing. Those are only widened.
        exactness = (2 - np.sqrt(noise**2 + line.blank_variance) / EXACT_NOISE).clip(0, 1)
        trust = np.maximum(self._beyond_chance(), exactness)
        new_median = median + trust * (blended - median)
        line_weight = trust * line_weight

        # Each value keeps its rank, and gets the squared distance from the median of a mixture of the two.
        ranks = (engine.weights.cumsum(axis=1) - engine.weights / 2).clip(1e-6, 1 - 1e-6)
        score = logit(ranks) / LOGISTIC_SCALE
        line_variance = (
            self._root_mean_square(self._at_end(self.regression.end_noise)) ** 2 + line.blank_variance
        )
        square = (1 - line_weight) * (engine.values - median) ** 2 + line_weight * score**2 * line_variance
        square += line_weight * (1 - line_weight) * (score * (engine_at_edge - line.at_edge)) ** 2

        # Then it is widened for the distance, the shift and the bend.
        square *= 1 + (WIDTH_PER_DISTANCE * distance) ** 2
        overshoot = WIDTH_PER_OVERSHOOT * (score * shift > 0) * (noise / OVERSHOOT_NOISE).clip(max=1)
        shift_variance = ((WIDTH_PER_SHIFT + overshoot) * shift) ** 2
        slope_error = self._root_mean_square(self._at_end(self.regression.bend_error))
        bend_reliability = 1 / (1 + (slope_error / TYPICAL_BEND) ** 2)
        bend_variance = bend_reliability * ((WIDTH_PER_BEND * line.bend_shift) ** 2 + line.bend_error**2)
        square += score**2 * (shift_variance + bend_variance)
        values = np.sort(new_median + np.sign(score) * np.sqrt(square))

        if for_draws:  # one outlying draw, in a row that is extreme by chance, would swamp a whole analysis
            values = np.where(trust > 0, values, values.clip(engine.values[:, :1], engine.values[:, -1:]))
        with np.errstate(over="ignore"):
            return np.asarray(np.nan_to_num(centre + spread * values))

    def _follow_line(self, engine_mean: FloatArray) -> _LineShift:
        regression = self.regression
        at_edge = regression.predict(self.z - np.pad(self.excess, ((0, 0), (0, 1))))[:, None]
        straight_shift = regression.predict(self.z)[:, None] - at_edge
        residual = self.neighbour_residual[:, None]
        at_edge += np.where(np.isnan(residual), self._average(self._at_end(regression.lift)), residual)

        # A line through large and small values alike would move a small one many times its size. Scale down.
        size, usual_size = engine_mean - regression.floor, at_edge - regression.floor
        scale = np.divide(size, usual_size, out=np.ones_like(size), where=(size < usual_size) & (size >= 0))

        bends, errors = self._at_end(regression.bend), self._at_end(regression.bend_error)

        def shift_by_bend(min_z: float) -> FloatArray:
            by_feature = self._feature_weights * _shrink(bends, min_z * errors) * self.excess
            return np.asarray(scale * by_feature.sum(axis=1, keepdims=True))

        bend_error = scale * self._root_mean_square(errors * self.excess)
        blank_variance = regression.variance_from_blanks(self.z)[:, None]
        shift = scale * straight_shift + shift_by_bend(MIN_BEND_Z)
        shift /= np.sqrt(1 + DAMPING * bend_error**2 / (regression.noise**2 + blank_variance + shift**2))
        return _LineShift(at_edge, shift, shift_by_bend(1), bend_error, blank_variance)

    def _beyond_chance(self) -> FloatArray:
        """Return, from 0 to 1, how surely each row lies farther out than a sample's tail would."""
        low, high = self.regression.inner
        tail = self._at_end(self.regression.chance)
        tails_out = np.abs(self.excess) / tail.clip(min=1e-9)
        sureness = ((tails_out - MIN_TAILS) / (SURE_TAILS - MIN_TAILS)).clip(0, 1)
        is_long_tailed = tail > MAX_TAIL_SHARE * (high - low)
        return self._average(sureness * ~is_long_tailed)

    def _at_end(self, by_end: FloatArray) -> FloatArray:
        """From a (2, k) field of the regression, pick for each cell the end that each feature is past."""
        return np.asarray(np.where(self.z[:, :-1] > self.regression.inner[1], by_end[1], by_end[0]))

    @cached_property
    def _feature_weights(self) -> FloatArray:
        """(cells, k), summing to 1. Correlated features leave their ranges together, so they are averaged."""
        effect = np.abs(self.excess) * (np.abs(self._at_end(self.regression.slope)) + 1e-9)
        return np.asarray(effect / (effect.sum(axis=1, keepdims=True) + np.finfo(float).tiny))

    def _average(self, by_feature: FloatArray) -> FloatArray:
        return np.asarray((self._feature_weights * by_feature).sum(axis=1, keepdims=True))

    def _root_mean_square(self, by_feature: FloatArray) -> FloatArray:
        return np.asarray(np.sqrt(self._average(by_feature**2)))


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
            log_regressions = _fit_regressions(logs, variables, times, [j for j in targets if j in in_logs])
            regressions |= {j: replace(fit, floor=np.array([np.nan])) for j, fit in log_regressions.items()}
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

        # The rows just before and after that have the column extend its range, and show its residual.
        lowest, highest = np.full((2, len(positions), 1), np.nan)
        residual = np.full(len(positions), np.nan)
        for neighbours, exists in _observed_neighbours(values[:, column], links, rows[positions]):
            neighbour_z = np.where(exists[:, None], regression.standardize(read(neighbours)), np.nan)
            lowest = np.fmin(lowest, regression.excess(neighbour_z))
            highest = np.fmax(highest, regression.excess(neighbour_z))
            residual = np.where(exists, neighbour_z[:, -1] - regression.predict(neighbour_z), residual)

        excess = regression.excess(z)
        excess -= excess.clip(np.nan_to_num(lowest), np.nan_to_num(highest))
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
        cells: ExtrapolatedCells,
        forecast: Forecast,
        is_label: bool,
        for_draws: bool = False,
    ) -> Forecast:
        """Return a column's forecast with these of its cells extrapolated."""
        if is_label:
            return cells.adjust(forecast, True, for_draws)
        in_logs, scaled = column in self.in_logs, forecast
        if in_logs:
            scaled = Forecast(np.log(forecast.values.clip(min=np.finfo(float).tiny)), forecast.weights)
        adjusted = cells.adjust(scaled, False, for_draws)
        values = adjusted.values
        if column in self.widened_only:
            values = values - (adjusted.quantile(0.5) - scaled.quantile(0.5))[:, None]
        if in_logs:
            with np.errstate(over="ignore"):
                values = np.sort(np.nan_to_num(forecast.values * np.exp(values - scaled.values)))
        return Forecast(values, forecast.weights)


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
        if not cells:
            return forecast
        return self.ranges.extrapolate(
            column, cells, forecast, self.variables[column].labels > 0, self.for_draws
        )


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
        if not cells:  # so no line could be tested
            widened_only.append(column)
            continue
        cells = replace(cells, positions=np.flatnonzero(at_end)[cells.positions])
        extrapolated[column] = ranges.extrapolate(column, cells, forecast, is_label)
        with_line, without = (
            np.abs(each.quantile(0.5) / 2 - truth / 2).mean() for each in (extrapolated[column], forecast)
        )
        if with_line >= MAX_LINE_ERROR_RATIO * without and not is_label:
            widened_only.append(column)
            extrapolated[column] = replace(ranges, widened_only=(column,)).extrapolate(
                column, cells, forecast, False
            )
    return extrapolated, tuple(widened_only)


def _observed_neighbours(
    column: FloatArray, links: Links | None, rows: IntArray
) -> Iterator[tuple[IntArray, BoolArray]]:
    """Yield each row's nearest observed row after it, and then before it, with whether there is one."""
    if links:
        before, after = (side[rows, 0] for side in links.nearest(~np.isnan(column)[:, None]))
        yield after, (after >= 0) & (not links.past_only)
        yield before, before >= 0


# Fitting


def _fit_regressions(
    values: FloatArray, variables: tuple[Variable, ...], times: Collection[int], targets: list[int]
) -> dict[int, Regression]:
    """Choose each target's features, and fit its regression on a sample of the rows."""
    shuffled = np.random.default_rng(0).permutation(len(values))
    sample = values[shuffled[:MAX_SAMPLE_ROWS]]
    features = Features.fit(sample, variables)
    is_usable = np.isnan(features.label) | (features.centre * len(sample) >= MIN_ROWS)  # not a rare label
    is_time = np.isin(features.column, list(times))
    z = np.nan_to_num(features(sample))
    strengths = correlation_z_scores(z, z)
    max_rows = int(np.clip(MAX_FIT_CELLS / len(variables), MIN_FIT_ROWS, MAX_FIT_ROWS))
    is_observed = ~np.isnan(values.T.copy())  # (columns, rows)

    @cache
    def ascending_rows(column: int) -> IntArray:
        return values[:, column].argsort()[: is_observed[column].sum()]

    def find_tails(target: int, column: int) -> FloatArray:
        """Return a column's lowest and highest values where the target is observed, the outermost first."""
        order = ascending_rows(column)
        ends = [_first_rows(rows, is_observed[target], MIN_ROWS) for rows in (order, order[::-1])]
        return np.array([values[rows, column] for rows in ends])

    regressions = {}
    for target in targets:
        own_features = np.flatnonzero(is_usable & (features.column == target))
        others = np.flatnonzero(is_usable & (features.column != target))
        if not len(own_features) or not len(others):
            continue
        strength = strengths[np.ix_(others, own_features)]
        outcome = own_features[strength.max(axis=0).argmax()]  # for a category, its most predictable label
        priority = np.where(is_time[others], np.inf, strength.max(axis=1))
        chosen = np.append(others[(-priority).argsort(kind="stable")[:MAX_FEATURES]], outcome)
        source, label = features.column[chosen], features.label[chosen]
        rows = label_indicators(
            values[np.ix_(_first_rows(shuffled, is_observed[target], max_rows), source)], label
        )
        blank_rows = values[np.ix_(_first_rows(shuffled, ~is_observed[target], max_rows), source)]
        fit = _fit_regression(rows, blank_rows, source, label, is_time[chosen], partial(find_tails, target))
        if fit:
            regressions[target] = fit
    return regressions


def _fit_regression(
    rows: FloatArray,
    blank_rows: FloatArray,
    source: IntArray,
    label: FloatArray,
    is_time: BoolArray,
    find_tails: Callable[[int], FloatArray],
) -> Regression | None:
    """Regress the last column of `rows` on the others. Return None if no number is related to it."""
    varies = np.fmin.reduce(rows, initial=np.inf) < np.fmax.reduce(rows, initial=-np.inf)
    usable = varies & ((~np.isnan(rows)).sum(axis=0) >= MIN_ROWS)
    if not usable[-1] or not (usable & np.isnan(label))[:-1].any():
        return None
    rows, source, label = rows[:, usable], source[usable], label[usable]
    blank_rows, is_time = blank_rows[:, usable][:, :-1], is_time[usable][:-1]

    # 1. The ranges.
    numbers = np.flatnonzero(np.isnan(label))
    tails = np.array([find_tails(column) for column in source[numbers]])  # (numbers, 2, MIN_ROWS)
    unbounded = np.array([[-np.inf], [np.inf]])
    edge, inner = np.tile(unbounded, (2, 1, len(source)))
    edge[:, numbers], inner[:, numbers] = _round_range(tails)

    # 2. The line. Outliers are left out: they would have much leverage, and a mean could give them away.
    rows[:, numbers] = _without_outliers(rows[:, numbers], tails)
    rows = rows[~np.isnan(rows[:, -1])]
    if len(rows) < MIN_ROWS:
        return None
    centre, spread = _centre_and_spread(rows)
    z = standardize(rows, centre, spread, MAX_Z)
    gaussian, noise, t_values = _bayesian_ridge(z)
    is_significant = np.maximum(t_values, _rank_z_scores(z)) > MIN_RELATED_Z
    is_related = np.isnan(label[:-1]) & (is_time | is_significant)
    if not is_related.any():
        return None
    edge = np.where(is_related, edge[:, :-1], unbounded)
    inner = standardize(inner, centre, spread, MAX_Z)[:, :-1]
    floor = standardize(np.array([0.0 if rows[:, -1].min() >= 0 else np.nan]), centre[-1], spread[-1], MAX_Z)

    # 3. The ends.
    predicted = _predict_last(gaussian, z)[0]
    by_end = [_fit_end(z, predicted, outward) for outward in (-1, 1)]
    slope, bend, bend_error, end_noise, lift = np.stack(by_end, axis=1)

    # How far past an end a row may lie by chance. Where many rows share an end, such as 0, the other decides.
    predictors = numbers[numbers < len(source) - 1]
    z_tails = standardize(tails[: len(predictors)].T, centre[predictors], spread[predictors], MAX_Z)
    lengths = np.abs(z_tails[0] - z_tails[-1])
    chance = np.full_like(inner, MAX_Z)
    chance[:, predictors] = np.where(lengths > 0, lengths, lengths.max(axis=0)) + 1 / len(z)
    # Blanks that crowd past an end are not there by chance, and nor is a later time.
    blanks_past = np.array([blank_rows < edge[0], blank_rows > edge[1]]).sum(axis=1)
    chance[(blanks_past >= max(MIN_ROWS, MIN_OUTSIDE_SHARE * len(blank_rows))) | is_time] = 0

    line = source, label, centre, spread, gaussian.mean, gaussian.covariance
    return Regression(*line, edge, inner, slope, bend, bend_error, end_noise, lift, chance, noise, floor)


def _round_range(tails: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the ends rounded outward, and inward. The longer a tail is, the coarser the rounding."""
    outward = np.array([[-1.0], [1.0]])
    end, tail_start = tails[..., 0].T * outward, tails[..., -1].T * outward
    step = np.ldexp(0.5, np.frexp(end / 2 - tail_start / 2)[1])  # a power of two
    with np.errstate(over="ignore"):
        inner = (np.floor(end / step - OFF_CENTRE) + OFF_CENTRE) * step
        outer = np.maximum(inner + step, end)
    is_common = end == tail_start  # so many rows share it that it is no secret
    return np.where(is_common, end, outer) * outward, np.where(is_common, end, inner) * outward


def _without_outliers(numbers: FloatArray, tails: FloatArray) -> FloatArray:
    low, high = tails[..., -1].T / 2  # all is halved, so that differences cannot overflow
    distance = np.maximum(low - numbers / 2, numbers / 2 - high)
    return np.where((distance / OUTLIER_RANGES > high - low) & (low < high), np.nan, numbers)


def _centre_and_spread(rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    exponent = np.frexp(np.fmax.reduce(np.abs(rows), initial=0))[1]  # so that squares cannot overflow
    scaled, counts = np.ldexp(rows, -exponent), (~np.isnan(rows)).sum(axis=0).clip(min=1)
    mean = np.nansum(scaled, axis=0) / counts
    deviation = np.sqrt(np.nansum((scaled - mean) ** 2, axis=0) / counts)
    mean += deviation * OFF_CENTRE / 1000  # the mean of evenly spaced values would give one of them away
    return np.ldexp(mean, exponent), np.ldexp(np.where(deviation > 1e-14, deviation, 0.5), exponent)


def _bayesian_ridge(z: FloatArray) -> tuple[Gaussian, FloatArray, FloatArray]:
    """Regress the last column on the rest, with the ridge that maximises the evidence (MacKay, 1992).

    Return the joint Gaussian with that ridge added, the residual standard deviation, and the t values.
    """
    rows, features = len(z), z.shape[1] - 1
    joint = Gaussian.standard(features + 1).fit_by_em(z, shrink=1e-5, rounds=8 if np.isnan(z).any() else 1)
    xx, xy, yy = joint.covariance[:-1, :-1], joint.covariance[:-1, -1], joint.covariance[-1, -1]
    next_ridge = 1 / rows
    for _ in range(30):
        ridge = next_ridge
        inverse = np.linalg.inv(xx + ridge * np.eye(features))
        slopes = inverse @ xy
        effective_parameters = features - ridge * inverse.trace()
        variance = max(yy - 2 * slopes @ xy + slopes @ xx @ slopes, 1e-12)
        variance *= rows / max(rows - effective_parameters - 1, 1)
        next_ridge = max(effective_parameters, 1e-3) * variance / rows / (slopes @ slopes + 1e-9)
        if abs(next_ridge / ridge - 1) < 0.02:
            break
    covariance = joint.covariance + np.diag([ridge] * features + [0])
    t_values = np.abs(slopes) / np.sqrt(variance * inverse.diagonal() / rows)
    return Gaussian(joint.mean, covariance), np.sqrt([variance]), t_values


def _rank_z_scores(z: FloatArray) -> FloatArray:
    """Test each feature for a monotonic or U-shaped relation with the last column, by Fisher's z of ranks."""
    is_observed = ~np.isnan(z)
    counts = is_observed.sum(axis=0).clip(min=1)
    ranks = np.where(is_observed, (average_ranks(z) - 0.5) / counts - 0.5, 0)
    extremeness = np.where(is_observed, np.abs(ranks) - 0.25, 0)
    shapes = np.hstack([ranks[:, :-1], extremeness[:, :-1]])
    correlation = correlation_z_scores(shapes, ranks[:, -1:]).reshape(2, -1).max(axis=0) / np.sqrt(len(z))
    return np.asarray(np.arctanh(correlation.clip(max=1 - 1e-9)) * np.sqrt(len(z) - 3))


def _fit_end(z: FloatArray, predicted: FloatArray, outward: int) -> list[FloatArray]:
    """Return the fields from `slope` to `lift`, at the low (-1) or high (1) end of each feature."""
    end_rows = min(len(z), max(MIN_END_ROWS, round(END_SHARE * len(z))))
    rows = (-outward * z[:, :-1]).argsort(axis=0, kind="stable")[:end_rows]  # (end rows, k), blanks last
    feature = np.take_along_axis(z[:, :-1], rows, 0)
    is_observed = ~np.isnan(feature)
    counts = is_observed.sum(axis=0).clip(min=1)

    def mean(values: FloatArray) -> FloatArray:
        return np.asarray(np.sum(values, axis=0, where=is_observed) / counts)

    def centred(values: FloatArray) -> FloatArray:
        return np.where(is_observed, values - mean(values), 0)

    residuals = (z[:, -1] - predicted)[rows]
    x, y = centred(feature), centred(residuals)
    squares = (x**2).sum(axis=0)
    squares = np.where(squares > 1e-9, squares, np.inf)  # rows that all share the end's value show no bend
    slope = (x * centred(predicted[rows])).sum(axis=0) / squares
    bend = (x * y).sum(axis=0) / squares
    noise = np.sqrt(((y - bend * x) ** 2).sum(axis=0) / (counts - 2).clip(min=1))
    bend_error = noise / np.sqrt(squares)
    lift_error = np.hypot(noise / np.sqrt(counts), bend_error * x[0])
    lift = _shrink(mean(residuals) + bend * x[0], MIN_BEND_Z * lift_error)
    return [slope, bend, bend_error, noise, lift]


def _predict_last(gaussian: Gaussian, z: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and standard deviation of the last column, given the others."""
    means, deviations = gaussian.predict(np.column_stack([z[:, :-1], np.full(len(z), np.nan)]))
    return means[:, -1], deviations[:, -1]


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

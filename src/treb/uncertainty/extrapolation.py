"""Forecasts for rows that lie beyond all those that gave a column when the model was fitted.

An engine learns nothing out there: its forecast stops at the edge, and is as narrow as ever. So each column
keeps a small regression on its most related features, how far those went, and how the relation bent near
each end. A forecast beyond an end moves along that line, and widens with the distance.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Self

import numpy as np
from scipy.special import logit

from treb.engines.features import Features, correlations
from treb.engines.forecast import Forecast, spans_magnitudes
from treb.engines.links import Links
from treb.engines.protocol import Predictor, Variable, indicated
from treb.engines.rarity import OFF_CENTRE
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.gaussian import Gaussian
from treb.util.statistics import average_ranks

MOST_FEATURES = 16
FEWEST_ROWS = 5  # that a feature needs, and that make up the tail at each of its ends
SAMPLED_ROWS = 5000  # to choose the features
REGRESSION_ROWS, ROWS_IN_ALL = (200, 2000), 200_000  # for a column, and for all of them together
EM_ROUNDS, EM_SHRINK, RIDGE_ROUNDS = 8, 1e-5, 30
RELATED = 3.0  # standard errors. How far an unrelated feature goes does not matter.
END_SHARE, FEWEST_AT_END = 0.15, 8  # of the rows, which show how the relation bends
OUTLYING = 3.0  # times the range of all but the outermost rows
CLEAR_BEND = 3.0  # standard errors
USUAL_BEND = 0.3  # a bend that is measured with more error than this is mostly chance, and widens less
EXACT_LINE = 0.05  # a line with so little noise is followed even by a row that is extreme by chance
# A tail runs from the fifth row to the last. A row this many tails out starts to be, and is, past chance,
TAILS = (3, 6)
LONG_TAIL = 0.2  # unless the tail is this much of the range
FAR, SOME, MANY = 0.5, 0.1, 0.25  # a drift: some of the cells this far out, in ranges, or many out at all
FARTHEST = 2.0**20  # in standard deviations

# The standard deviation that a forecast gains, as a multiple of its move, of the move that a bend suggests,
# and of its own for each standard deviation of distance.
PER_MOVE, PER_BEND, PER_DISTANCE = 0.2, 2.5, 0.5
OVERSHOOT, EXACT = 0.7, 0.1  # more per move on the far side, unless the line's noise is well below this
ONSET = 0.1  # the distance at which the line has half of its say, unless its noise is less
DAMPING = 0.3  # a slope that is in doubt is followed only a short way
LOGISTIC_SCALE = 1.79  # its 90% interval is then a standard normal's, and its tails are heavier


@dataclass(frozen=True)
class Regression:
    """A column, which is the last of k + 1 features, and the others. Ends are (2, k): low, then high."""

    source: IntArray  # (k + 1,) each feature's variable
    label: FloatArray  # (k + 1,) that it indicates, or NaN for a number
    centre: FloatArray
    spread: FloatArray  # all that follows but `edge` is in these units
    mean: FloatArray
    covariance: FloatArray  # with a ridge on the other features
    edge: FloatArray  # rounded outward; infinite for a label or an unrelated feature
    inner: FloatArray  # the edge rounded inward, from where distance counts
    slope: FloatArray  # of the line near that end
    bend: FloatArray  # what the rows there add to that slope
    bend_error: FloatArray
    end_noise: FloatArray
    lift: FloatArray  # how far off the line those rows end
    chance: FloatArray  # how far past the end a row may lie by chance, or 0 if the fitted blanks crowd there
    noise: FloatArray  # (1,) about the line
    floor: FloatArray  # (1,) where 0 lies if the column is never negative, or NaN

    def standard(self, rows: FloatArray) -> FloatArray:
        """From the `source` columns of some rows."""
        return _standard(indicated(rows, self.label), self.centre, self.spread)

    def excess(self, z: FloatArray) -> FloatArray:
        """(rows, k) signed, and 0 between the ends."""
        return np.asarray(z[:, :-1] - z[:, :-1].clip(*self.inner))

    def line(self, z: FloatArray) -> FloatArray:
        """What the regression expects of the column, from the other features that are given."""
        return _line(self._gaussian, z)[0]

    def blur(self, z: FloatArray) -> FloatArray:
        """The variance that each row's blanks add to the line's noise."""
        return (_line(self._gaussian, z)[1] ** 2 - _line(self._gaussian, np.zeros_like(z[:1]))[1] ** 2).clip(
            0
        )

    @cached_property
    def _gaussian(self) -> Gaussian:
        return Gaussian(self.mean, self.covariance)


@dataclass(frozen=True)
class ExtrapolatedCells:
    """Those of some cells of a column whose rows lie beyond an edge."""

    relation: Regression
    at: IntArray  # among the cells
    rows: IntArray
    z: FloatArray  # (cells, k + 1)
    excess: FloatArray  # (cells, k) signed, and 0 within the edges
    offset: (
        FloatArray  # (cells,) how far the nearest linked row that gives the column is off the line, or NaN
    )

    @property
    def cause(self) -> IntArray:
        """For each cell, the variable that weighs most."""
        return np.asarray(self.relation.source[self._shares().argmax(axis=1)])

    def is_drift(self, cells: int) -> bool:
        """Whether, among that many `cells`, these are more or farther out than chance would make them."""
        low, high = self.relation.inner
        far = (np.abs(self.excess) > FAR * (high - low).clip(min=1)).any(axis=1) & (self._unusual()[:, 0] > 0)
        excess = self.excess[np.isnan(self.offset)]  # the end of a series is no drift
        # In a short table, many rows are the extreme one of some feature. A drift takes them past one end.
        alone = np.sum([excess < 0, excess > 0], axis=1).max()
        least = max(SOME * cells, min(2, cells / 2))  # one odd row among several is none either
        return bool(far.sum() >= least or alone >= max(FEWEST_ROWS, MANY * cells))

    def carried(self, forecast: Forecast, is_label: bool, for_draws: bool = False) -> Forecast:
        """The `forecast` of all the cells, with these changed."""
        values, weights = forecast.values.copy(), forecast.weights.copy()
        distance = (self._shares() * np.abs(self.excess)).sum(axis=1, keepdims=True)
        if is_label:  # the order of the labels stays, and their odds draw together
            tempered = weights[self.at] ** (1 / np.hypot(1, PER_DISTANCE * distance))
            weights[self.at] = tempered / tempered.sum(axis=1, keepdims=True)
        else:
            values[self.at] = self._numbers(forecast[self.at], distance, for_draws)
        return Forecast(values, weights)

    def _numbers(self, forecast: Forecast, distance: FloatArray, for_draws: bool) -> FloatArray:
        """Figures for a cell are (cells, 1)."""
        relation, shares = self.relation, self._shares()
        centre, spread = relation.centre[-1], relation.spread[-1]
        own = Forecast(_standard(forecast.values, centre, spread), forecast.weights)
        lower, middle, upper = (own.quantile(level)[:, None] for level in (0.05, 0.5, 0.95))
        at_edge = relation.line(self.z - np.pad(self.excess, ((0, 0), (0, 1))))[:, None]
        straight = relation.line(self.z)[:, None] - at_edge
        lift, blur = (shares * self._end(relation.lift)).sum(axis=1), relation.blur(self.z)[:, None]
        at_edge += np.where(np.isnan(self.offset), lift, self.offset)[:, None]

        # A line through large and small values alike would move a small one many times its size.
        level, usual = own.mean()[:, None] - relation.floor, at_edge - relation.floor
        size = np.divide(level, usual, out=np.ones_like(level), where=(level < usual) & (level >= 0))
        bends, errors = self._end(relation.bend), self._end(relation.bend_error)
        bend, clear_bend = (
            size * (shares * _beyond_chance(bends, least * errors) * self.excess).sum(axis=1, keepdims=True)
            for least in (1, CLEAR_BEND)
        )
        doubt = size * _root_mean_square(errors * self.excess, shares)
        move = size * straight + clear_bend
        move /= np.sqrt(1 + DAMPING * doubt**2 / (relation.noise**2 + blur + move**2))

        # The engine may have gone some of the way itself. The line has more say the longer the way is.
        gone = (middle - at_edge).clip(np.minimum(move, 0), np.maximum(move, 0))
        unsure = ((upper - lower) / (2 * 1.645)) ** 2 + move**2
        say = (
            unsure
            / (unsure + relation.noise**2 + blur)
            * distance
            / (distance + relation.noise.clip(max=ONSET))
        )
        moved = move + (1 - say) * (middle - gone) + say * at_edge

        # Every table has a few extreme rows, to which a loose line says nothing. Those are only widened.
        exact = (2 - np.sqrt(relation.noise**2 + blur) / EXACT_LINE).clip(0, 1)
        trust = np.maximum(self._unusual(), exact)
        moved, say = middle + trust * (moved - middle), trust * say

        ranks = (own.weights.cumsum(axis=1) - own.weights / 2).clip(1e-6, 1 - 1e-6)
        score, noise = logit(ranks) / LOGISTIC_SCALE, _root_mean_square(self._end(relation.end_noise), shares)
        square = (1 - say) * (own.values - middle) ** 2 + say * score**2 * (noise**2 + blur)
        square += say * (1 - say) * (score * (middle - gone - at_edge)) ** 2
        square *= 1 + (PER_DISTANCE * distance) ** 2
        per_move = PER_MOVE + OVERSHOOT * (score * move > 0) * (relation.noise / EXACT).clip(max=1)
        belief = 1 / (1 + (_root_mean_square(errors, shares) / USUAL_BEND) ** 2)
        square += score**2 * ((per_move * move) ** 2 + belief * ((PER_BEND * bend) ** 2 + doubt**2))
        widened = np.sort(moved + np.sign(score) * np.sqrt(square))
        if for_draws:  # one wild draw in a row that is extreme by chance would swamp a whole analysis
            widened = np.where(trust > 0, widened, widened.clip(own.values[:, :1], own.values[:, -1:]))
        with np.errstate(over="ignore"):
            return np.asarray(np.nan_to_num(centre + spread * widened))

    def _unusual(self) -> FloatArray:
        """(cells, 1) from 0 to 1: whether a row lies farther out than the long tail of a sample would."""
        low, high = self.relation.inner
        chance = self._end(self.relation.chance)
        tails = np.abs(self.excess) / chance.clip(min=1e-9)
        is_long = chance > LONG_TAIL * (high - low)
        unusual = ((tails - TAILS[0]) / (TAILS[1] - TAILS[0])).clip(0, 1) * ~is_long
        return np.asarray((self._shares() * unusual).sum(axis=1, keepdims=True))

    def _end(self, by_end: FloatArray) -> FloatArray:
        return np.asarray(np.where(self.z[:, :-1] > self.relation.inner[1], by_end[1], by_end[0]))

    def _shares(self) -> FloatArray:
        """(cells, k) Related features go beyond together and tell one story, so they are averaged."""
        pull = np.abs(self.excess) * (np.abs(self._end(self.relation.slope)) + 1e-9)
        return np.asarray(pull / (pull.sum(axis=1, keepdims=True) + np.finfo(float).tiny))


@dataclass(frozen=True)
class Ranges:
    """By column, how far the rows that gave it went."""

    relations: dict[int, Regression] = field(default_factory=dict)
    in_logs: tuple[int, ...] = ()  # the columns that span magnitudes, among which a line goes by ratios

    @classmethod
    def of(cls, values: FloatArray, variables: tuple[Variable, ...], times: Collection[int] = ()) -> Self:
        """The variables that are `times` always count as related."""
        places = [place for place, variable in enumerate(variables) if variable.predicted]
        columns = {
            j: np.sort(values[~np.isnan(values[:, j]), j]) for j, v in enumerate(variables) if not v.labels
        }
        in_logs = tuple(j for j, column in columns.items() if j not in times and spans_magnitudes(column))
        relations = cls._relations(values, variables, times, [j for j in places if j not in in_logs])
        if in_logs:
            logs = _logged(values, np.isin(np.arange(len(variables)), in_logs))
            found = cls._relations(logs, variables, times, [j for j in places if j in in_logs])
            relations |= {j: replace(each, floor=np.array([np.nan])) for j, each in found.items()}
        return cls(relations, in_logs)

    @staticmethod
    def _relations(
        values: FloatArray, variables: tuple[Variable, ...], times: Collection[int], places: list[int]
    ) -> dict[int, Regression]:
        rng = np.random.default_rng(0)
        shuffled = rng.permutation(len(values))
        sample = values[shuffled[:SAMPLED_ROWS]]
        features = Features.of(sample, variables)
        common = np.isnan(features.label) | (features.centre * len(sample) >= FEWEST_ROWS)
        z = np.nan_to_num(features(sample))
        strength, is_time = correlations(z, z), np.isin(features.column, list(times))
        most_rows = int(np.clip(ROWS_IN_ALL / len(variables), *REGRESSION_ROWS))
        given, relations = ~np.isnan(values.T.copy()), {}
        ascending = cache(lambda place: values[:, place].argsort()[: given[place].sum()])

        def extremes(place: int, source: int) -> FloatArray:
            """(2, FEWEST_ROWS) the source's values in the rows that give the column, from the outside in."""
            order = ascending(source)
            return np.array([values[:, source][_first(rows, given[place])] for rows in (order, order[::-1])])

        for place in places:
            own, others = (np.flatnonzero(common & ((features.column == place) == side)) for side in (1, 0))
            if not len(own) or not len(others):
                continue
            best = own[strength[np.ix_(others, own)].max(axis=0).argmax()]
            merit = np.where(is_time[others], np.inf, strength[np.ix_(others, own)].max(axis=1))
            chosen = np.append(others[(-merit).argsort(kind="stable")[:MOST_FEATURES]], best)
            source, label = features.column[chosen], features.label[chosen]
            rows = indicated(values[np.ix_(_first(shuffled, given[place], most_rows), source)], label)
            blanks = values[np.ix_(_first(shuffled, ~given[place], most_rows), source)]
            if found := _regression(rows, blanks, source, label, is_time[chosen], partial(extremes, place)):
                relations[place] = found
        return relations

    def beyond(
        self, values: FloatArray, links: Links | None, place: int, rows: IntArray
    ) -> ExtrapolatedCells | None:
        """Among the `rows` of a column. A cell's linked neighbours that give the column extend its range."""
        if (relation := self.relations.get(place)) is None:
            return None
        logged = np.isin(relation.source, self.in_logs) & (place in self.in_logs)
        cells = _logged(values[rows[:, None], relation.source], logged)
        outside = (cells[:, :-1] < relation.edge[0]) | (cells[:, :-1] > relation.edge[1])
        if not len(at := np.flatnonzero(outside.any(axis=1))):
            return None
        z, offset = relation.standard(cells[at]), np.full(len(at), np.nan)
        own, (least, most) = relation.excess(z), np.full((2, len(at), 1), np.nan)
        for near, found in _neighbours(~np.isnan(values[:, place]), links, rows[at]) if links else ():
            theirs = np.where(
                found[:, None],
                relation.standard(_logged(values[near[:, None], relation.source], logged)),
                np.nan,
            )
            least, most = np.fmin(least, relation.excess(theirs)), np.fmax(most, relation.excess(theirs))
            offset = np.where(found, theirs[:, -1] - relation.line(theirs), offset)
        excess = np.where(outside[at], own - own.clip(np.nan_to_num(least), np.nan_to_num(most)), 0)
        far = excess.any(axis=1)
        return (
            ExtrapolatedCells(relation, at[far], rows[at[far]], z[far], excess[far], offset[far])
            if far.any()
            else None
        )


@dataclass(frozen=True)
class ExtrapolatingPredictor:
    """A reader of the table `values`, whose forecasts go on beyond the fitted ranges."""

    reader: Predictor
    ranges: Ranges
    variables: tuple[Variable, ...]
    values: FloatArray
    links: Links | None
    for_draws: bool = False

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        found = self.reader.forecast(rows, wanted)
        return {place: self._carried(place, rows[wanted[:, place]], each) for place, each in found.items()}

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        return self._carried(column, rows, self.reader.predict_masked(rows, column))

    def with_data(self, values: FloatArray) -> Self:
        links = self.links and self.links.repeated(len(values) // len(self.values))
        return replace(self, reader=self.reader.with_data(values), values=values, links=links)

    def _carried(self, place: int, rows: IntArray, forecast: Forecast) -> Forecast:
        beyond = self.ranges.beyond(self.values, self.links, place, rows)
        if not beyond:
            return forecast
        if place not in self.ranges.in_logs:
            return beyond.carried(forecast, self.variables[place].labels > 0, self.for_draws)
        logs = np.log(forecast.values.clip(min=np.finfo(float).tiny))
        move = beyond.carried(Forecast(logs, forecast.weights), False, self.for_draws).values - logs
        with np.errstate(over="ignore"):
            return Forecast(np.sort(np.nan_to_num(forecast.values * np.exp(move))), forecast.weights)


def _logged(values: FloatArray, columns: BoolArray) -> FloatArray:
    """A value that has no logarithm counts as a blank."""
    return np.log(values, out=np.where(columns, np.nan, values), where=columns & (values > 0))


def _regression(
    rows: FloatArray,
    blanks: FloatArray,
    source: IntArray,
    label: FloatArray,
    is_time: BoolArray,
    extremes: Callable[[int], FloatArray],
) -> Regression | None:
    """From some `rows` that give the column, and some `blanks`. None if no number is related to it."""
    known = ~np.isnan(rows)
    usable = (known.sum(axis=0) >= FEWEST_ROWS) & (
        np.fmin.reduce(rows, initial=np.inf) < np.fmax.reduce(rows, initial=-np.inf)
    )
    if not usable[-1] or not (usable & np.isnan(label))[:-1].any():
        return None
    rows, source, label, is_time = rows[:, usable], source[usable], label[usable], is_time[usable][:-1]
    numbers = np.flatnonzero(np.isnan(label))
    edge, inner = np.tile([[-np.inf], [np.inf]], (2, 1, len(source)))
    ends = np.array([extremes(at) for at in source[numbers]])
    edge[:, numbers], inner[:, numbers] = _rounded(ends)
    # Without outliers, which would have much leverage, and which a mean could give away.
    low, high = ends[..., -1].T / 2
    wild = (np.maximum(low - rows[:, numbers] / 2, rows[:, numbers] / 2 - high) / OUTLYING > high - low) & (
        low < high
    )
    rows[:, numbers] = np.where(wild, np.nan, rows[:, numbers])
    rows = rows[~np.isnan(rows[:, -1])]
    if len(rows) < FEWEST_ROWS:
        return None
    centre, spread = _moments(rows)
    z = _standard(rows, centre, spread)
    gaussian, noise, evidence = _ridge(z)
    related = np.isnan(label[:-1]) & (is_time | (np.maximum(evidence, _rank_evidence(z)) > RELATED))
    if not related.any():
        return None
    edge = np.where(related, edge[:, :-1], [[-np.inf], [np.inf]])
    slope, bend, error, end_noise, lift = _ends(z, _line(gaussian, z)[0])
    floor = _standard(np.array([0.0 if rows[:, -1].min() >= 0 else np.nan]), centre[-1], spread[-1])
    inner = _standard(inner, centre, spread)[:, :-1]
    chance = np.full_like(inner, FARTHEST)
    at = numbers[numbers < len(source) - 1]
    reach = _standard(ends[: len(at)].T, centre[at], spread[at])  # (FEWEST_ROWS, 2, numbers)
    # Where many rows share an end, as they do 0, the tail is judged by the other one.
    tails = np.abs(reach[0] - reach[-1])
    chance[:, at] = np.where(tails > 0, tails, tails.max(axis=0)) + 1 / len(z)
    # Of n blanks at random, about n over the count of given cells lie past an end.
    past = np.array([blanks[:, usable][:, :-1] < edge[0], blanks[:, usable][:, :-1] > edge[1]]).sum(axis=1)
    chance[(past >= np.maximum(FEWEST_ROWS, MANY * len(blanks))) | is_time] = 0
    line = source, label, centre, spread, gaussian.mean, gaussian.covariance
    return Regression(*line, edge, inner, slope, bend, error, end_noise, lift, chance, noise, floor)


def _rounded(extremes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """From (features, 2, FEWEST_ROWS) to the ends, rounded outward and inward: the rarer, the coarser."""
    outward = np.array([[-1.0], [1.0]])
    end, fifth = extremes[..., 0].T * outward, extremes[..., -1].T * outward
    step = np.ldexp(0.5, np.frexp(end / 2 - fifth / 2)[1])
    with np.errstate(over="ignore"):
        inner = (np.floor(end / step - OFF_CENTRE) + OFF_CENTRE) * step
        outer = np.maximum(inner + step, end)
    return np.where(end == fifth, end, outer) * outward, np.where(end == fifth, end, inner) * outward


def _moments(rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    exponent = np.frexp(np.fmax.reduce(np.abs(rows), initial=0))[1]  # so that squares cannot overflow
    scaled, counts = np.ldexp(rows, -exponent), (~np.isnan(rows)).sum(axis=0).clip(min=1)
    mean = np.nansum(scaled, axis=0) / counts
    deviation = np.sqrt(np.nansum((scaled - mean) ** 2, axis=0) / counts)
    mean += deviation * OFF_CENTRE / 1000  # the mean of evenly spaced values is one of them
    return np.ldexp(mean, exponent), np.ldexp(np.where(deviation > 1e-14, deviation, 0.5), exponent)


def _ridge(z: FloatArray) -> tuple[Gaussian, FloatArray, FloatArray]:
    """The Gaussian whose regression has the best supported ridge (MacKay, 1992), its noise, and t values."""
    rows, size = len(z), z.shape[1] - 1
    rounds = EM_ROUNDS if np.isnan(z).any() else 1
    fitted = Gaussian.standard(size + 1).refitted(z, EM_SHRINK, rounds)
    (scatter, shared), own = np.hsplit(fitted.covariance[:-1], [size]), fitted.covariance[-1, -1]
    ridge = 1 / rows
    for _ in range(RIDGE_ROUNDS):
        inverse = np.linalg.inv(scatter + (used := ridge) * np.eye(size))
        slopes, freedom = inverse @ shared[:, 0], size - ridge * inverse.trace()
        variance = max(own - 2 * slopes @ shared[:, 0] + slopes @ scatter @ slopes, 1e-12)
        variance *= rows / max(rows - freedom - 1, 1)
        ridge = max(freedom, 1e-3) * variance / rows / (slopes @ slopes + 1e-9)
        if abs(ridge / used - 1) < 0.02:
            break
    covariance = fitted.covariance + np.diag([used] * size + [0])
    evidence = np.abs(slopes) / np.sqrt(variance * inverse.diagonal() / rows)
    return Gaussian(fitted.mean, covariance), np.sqrt([variance]), evidence


def _rank_evidence(z: FloatArray) -> FloatArray:
    """In standard errors, that the column rises or falls with each feature, or is extreme at its ends."""
    known = ~np.isnan(z)
    counts = known.sum(axis=0).clip(min=1)
    ranks = np.where(known, (average_ranks(z) - 0.5) / counts - 0.5, 0)
    shapes = np.hstack([ranks[:, :-1], np.where(known, np.abs(ranks) - 0.25, 0)[:, :-1]])
    strength = correlations(shapes, ranks[:, -1:]).reshape(2, -1).max(axis=0) / np.sqrt(len(z))
    return np.asarray(np.arctanh(strength.clip(max=1 - 1e-9)) * np.sqrt(len(z) - 3))


def _ends(z: FloatArray, line: FloatArray) -> FloatArray:
    """A Regression's fields from `slope` to `lift`, from the rows nearest each end of each feature."""
    count, ends = min(len(z), max(FEWEST_AT_END, round(END_SHARE * len(z)))), []
    for outward in (-1, 1):
        rows = (-outward * z[:, :-1]).argsort(axis=0, kind="stable")[:count]  # (count, k), blanks last
        x = np.take_along_axis(z[:, :-1], rows, 0)
        known = ~np.isnan(x)
        cells = known.sum(axis=0).clip(min=1)
        lift = np.sum((z[:, -1] - line)[rows], axis=0, where=known) / cells
        x, fit, miss = (
            np.where(known, each - np.sum(each, axis=0, where=known) / cells, 0)
            for each in (x, line[rows], (z[:, -1] - line)[rows])
        )
        # Rows that all share the end's value show no bend.
        scatter = np.where((scatter := (x**2).sum(axis=0)) > 1e-9, scatter, np.inf)
        slope, bend = (x * fit).sum(axis=0) / scatter, (x * miss).sum(axis=0) / scatter
        noise = np.sqrt(((miss - bend * x) ** 2).sum(axis=0) / (cells - 2).clip(min=1))
        error = noise / np.sqrt(scatter)
        lift = _beyond_chance(lift + bend * x[0], CLEAR_BEND * np.hypot(noise / np.sqrt(cells), error * x[0]))
        ends.append([slope, bend, error, noise, lift])
    return np.stack(ends, axis=1)


def _line(gaussian: Gaussian, z: FloatArray) -> tuple[FloatArray, FloatArray]:
    means, deviations = gaussian.predict(np.column_stack([z[:, :-1], np.full(len(z), np.nan)]))
    return means[:, -1], deviations[:, -1]


def _standard(values: FloatArray, centre: FloatArray, spread: FloatArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return np.asarray(((values / 2 - centre / 2) / spread * 2).clip(-FARTHEST, FARTHEST))


def _beyond_chance(estimate: FloatArray, chance: FloatArray) -> FloatArray:
    return np.asarray(estimate * (1 - chance**2 / (estimate**2 + 1e-24)).clip(min=0))


def _root_mean_square(figures: FloatArray, shares: FloatArray) -> FloatArray:
    return np.asarray(np.sqrt((shares * figures**2).sum(axis=1, keepdims=True)))


def _first(rows: IntArray, flags: BoolArray, count: int = FEWEST_ROWS) -> IntArray:
    """The first `count` of the `rows` that are flagged. They are seldom far down."""
    head = rows[: 8 * count]
    return (head[flags[head]] if flags[head].sum() >= count else rows[flags[rows]])[:count]


def _neighbours(given: BoolArray, links: Links, rows: IntArray) -> list[tuple[IntArray, BoolArray]]:
    """The nearest other row of each one's series that is `given`, and whether there is one: after, before."""
    before, after = (side[rows, 0] for side in links.nearest(given[:, None]))
    return [(after, (after >= 0) & (not links.past_only)), (before, before >= 0)]

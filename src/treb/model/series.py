"""Blend the series model with the engine, by how each fared on the held-out cells.

The series model is fitted anew to each table that is filled, together with the earlier rows that the fitted
model remembers. So all that is kept is that history, and each column's terms of the blend.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import scipy

from treb.engines.exclusion import hide_columns
from treb.engines.forecast import LEVEL_WEIGHTS, LEVELS, Forecast
from treb.engines.links import Links
from treb.engines.missingness import ValidationCells
from treb.engines.protocol import NOT_HELD_OUT, Exclusions, Predictor, Training
from treb.series.autoregression import Autoregression
from treb.series.cycles import has_dynamics
from treb.series.grid import Grid, find_panel_columns, proportional_rows
from treb.series.smoother import Smoother
from treb.table.keys import POSITION_KEY_NAMES
from treb.table.schema import Kind, Schema
from treb.util.arrays import BoolArray, FloatArray, IntArray

MAX_INPUT_COLUMNS = 16  # beside those that are predicted
MAX_HISTORY_CELLS = 400_000
MIN_TIMES_FOR_PATHS = 24
MAX_PASSES = 4  # for each ensemble member, among which the columns that go blank together are dealt
MAX_FIRST_LOSS_RATIO = 1.5  # if the first member's is higher than this beside the engine's, the test ends
MIN_GAIN = 0.01  # of the engine's loss, for a column to be blended, less what chance allows
MIN_LONG_ROWS, LONG_EFFORT_ROWS = 50_000, 4_000  # from so many rows of series, the engine works as on so few

# The terms of a blend: the log odds of the series model's weight, and their rise with the log of the
# engine's width over its own.
PRIOR_TERMS, PRIOR_DEVIATIONS = np.array([1.0, 2.0]), np.array([0.3, 0.2])
LATER_LOG_ODDS, LATER_WIDENING = 2.0, 1.35  # for the series model, in rows after the fitted ones
SCORED_LEVELS = np.arange(13, 114, 10)  # indices of LEVELS, from 3% to 97%
MAX_SCORED_CELLS = 4000


@dataclass(frozen=True)
class History:
    """The latest fitted rows."""

    values: FloatArray  # (rows, the series model's columns)
    time: FloatArray
    group: IntArray  # as in `Links.group_hashes`


@dataclass(frozen=True)
class SeriesModel:
    columns: tuple[int, ...]  # the engine's columns that are series
    is_wide_panel: bool
    terms: dict[int, FloatArray]  # for each column that is blended
    history: History | None = None

    def smoother(self, values: FloatArray, links: Links | None) -> Smoother | None:
        """Fit the series model to a table. Return None if its rows make no series."""
        cells, history = values[:, self.columns], self.history
        if self.is_wide_panel or not links or not history:
            return Smoother.of(
                cells, _grid(cells, links, self.is_wide_panel), bool(links and links.past_only)
            )

        # Rows at the table's own times are not its history: they may be another thing's, or the same rows.
        assert links.time is not None
        hashes = links.group_hashes[links.group]
        is_same_group = np.isin(history.group, hashes)
        is_earlier = history.time < np.fmin.reduce(links.time, initial=np.inf)
        if links.past_only:  # the table's later rows may not even move the coefficients
            learned = np.vstack([np.full_like(cells, np.nan), history.values[is_same_group]])
            cells = np.vstack([cells, np.where(is_earlier[:, None], history.values, np.nan)[is_same_group]])
            joined = _joined_links(links, hashes, history, is_same_group)
            return Smoother.of(cells, Grid.long(joined, len(self.columns), copies=2), True, learned)
        used = is_same_group & is_earlier
        if grid := Grid.long(_joined_links(links, hashes, history, used), len(self.columns)):
            return Smoother.of(np.vstack([cells, history.values[used]]), grid, False)
        return Smoother.of(cells, Grid.long(links, len(self.columns)), False)  # the history is too long ago


def _grid(cells: FloatArray, links: Links | None, is_wide_panel: bool) -> Grid | None:
    if is_wide_panel:
        return Grid.wide(*cells.shape)
    return Grid.long(links, cells.shape[1]) if links and links.time is not None else None


def _joined_links(links: Links, hashes: IntArray, history: History, used: BoolArray) -> Links:
    assert links.time is not None
    group = np.unique(np.r_[hashes, history.group[used]], return_inverse=True)[1]
    return Links(group, np.r_[links.time, history.time[used]])


@dataclass(frozen=True)
class SeriesPredictor:
    """Wraps an engine's predictor for the table `values`, and blends the series model into its forecasts."""

    predictor: Predictor
    model: SeriesModel
    values: FloatArray
    links: Links | None

    @cached_property
    def smoother(self) -> Smoother | None:
        return self.model.smoother(self.values, self.links)

    @property
    def columns(self) -> list[int]:
        """The columns to draw as paths. In short series the model's own uncertainty matters more."""
        is_long = self.smoother and len(self.smoother.model.season) >= MIN_TIMES_FOR_PATHS
        return list(self.model.terms) if is_long else []

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        forecasts = self.predictor.forecast(rows, wanted)
        for column in forecasts.keys() & self.model.terms.keys():
            if self.smoother:
                own = rows[wanted[:, column]]
                quantiles = self.smoother.quantiles(own, self.model.columns.index(column))
                forecasts[column] = self._blend(column, own, forecasts[column], quantiles)
        return forecasts

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        forecast = self.predictor.predict_masked(rows, column)
        if column not in self.model.terms or not self.smoother:
            return forecast
        quantiles = self.smoother.masked_quantiles(rows, self.model.columns.index(column))
        return self._blend(column, rows, forecast, quantiles)

    def with_data(self, values: FloatArray) -> Predictor:
        """Return the engine's own predictor, since the series are drawn before any other blank."""
        return self.predictor.with_data(values)

    def draw_levels(self, column: int, rows: IntArray, copies: int, rng: np.random.Generator) -> FloatArray:
        """Return (copies, cells) uniform levels, which are joint along each gap and across the columns."""
        assert self.smoother
        return self.smoother.draw_levels(rows, self.model.columns.index(column), copies, rng)

    def _blend(self, column: int, rows: IntArray, engine: Forecast, series: FloatArray) -> Forecast:
        """Blend as on the held-out cells, none of which lay after the fitted times, where more can change."""
        terms, history = np.tile(self.model.terms[column][:, None], len(rows)), self.model.history
        if history and self.links and self.links.time is not None:
            is_later, median = self.links.time[rows] > history.time[-1], series[:, [len(LEVELS) // 2]]
            terms[0] += LATER_LOG_ODDS * is_later
            series = np.where(is_later[:, None], median + LATER_WIDENING * (series - median), series)
        return _blended(engine, series, terms)


def with_series(
    predictor: Predictor,
    model: SeriesModel | None,
    values: FloatArray,
    links: Links | None,
    excluded: Exclusions,
) -> Predictor:
    """Wrap a predictor. A column that any other may not use is kept out of the series altogether."""
    if model is None:
        return predictor
    barred = [other for others in excluded.values() for other in others]
    terms = {column: each for column, each in model.terms.items() if column not in barred}
    return SeriesPredictor(predictor, replace(model, terms=terms), hide_columns(values, tuple(barred)), links)


@dataclass(frozen=True)
class SeriesPlan:
    """The series of a table that is about to be fitted."""

    columns: list[int]
    is_wide_panel: bool
    grid: Grid
    has_real_keys: bool  # and not the rows' positions, which mean nothing in another table
    _held_out: dict[int, FloatArray] = field(default_factory=dict)  # which a shareable model reuses

    @classmethod
    def find(cls, schema: Schema, training: Training, finds_links: bool) -> Self | None:
        """Return None if no column to predict is a series. A wide panel's rows are links that are found."""
        keys, links = schema.keys, training.links
        barred = {other for others in training.excluded.values() for other in others}
        is_number = np.array(
            [
                column.kind is not Kind.DATE
                and not (column.variable.labels or column.per_group or column.circle or column.outside)
                and column.name not in (*keys.time, *keys.group)
                and index not in barred
                for index, column in enumerate(schema.engine_columns)
            ]
        )
        has_time = not POSITION_KEY_NAMES.keys() >= set(keys.time)
        may_be_panel = finds_links and not has_time and not keys.past_only
        panel = find_panel_columns(training.values, is_number) if may_be_panel else []
        numbers = np.flatnonzero(is_number).tolist()
        inputs = [index for index in numbers if not training.variables[index].predicted]
        columns = panel or [index for index in numbers if index not in inputs[MAX_INPUT_COLUMNS:]]
        grid = _grid(training.values[:, columns], links, bool(panel)) if set(columns) - set(inputs) else None
        if grid and not panel:
            # Beside a real time every number is a series if any is. The rows' order may suit only a few.
            is_series = has_dynamics(grid.lay_out(training.values[:, columns]), len(columns))
            if not (has_time and is_series.any()):
                columns = list(compress(columns, is_series))
                grid = _grid(training.values[:, columns], links, False)
        if not grid or set(columns) <= set(inputs):
            return None
        has_real_keys = has_time and POSITION_KEY_NAMES.keys().isdisjoint(keys.group)
        return cls(columns, bool(panel), grid, has_real_keys)

    def with_duplicates(self, training: Training) -> Training:
        """Have a wide panel's rows held out together if they are one series in different units."""
        codes = proportional_rows(training.values[:, self.columns]) if self.is_wide_panel else None
        shared = {} if codes is None else dict.fromkeys(self.columns, codes)
        return replace(training, duplicates={**training.duplicates, **shared})

    def for_engine(self, training: Training) -> Training:
        """Spare the engine most of its work on a long table of series, in which it only refines."""
        predicted = {index for index, variable in enumerate(training.variables) if variable.predicted}
        if self.is_wide_panel or len(training.values) < MIN_LONG_ROWS or not predicted <= set(self.columns):
            return training
        if training.links and training.links.past_only:  # without links, the engine would keep donors
            return training
        return replace(training, links=None, effort_rows=LONG_EFFORT_ROWS)

    def fit(
        self,
        training: Training,
        held_out: Mapping[int, ValidationCells],
        forecasts: Mapping[int, Forecast],
        keeps_rows: bool,
    ) -> tuple[SeriesModel | None, dict[int, Forecast]]:
        """Return the series model if it improves some column's held-out forecasts, and those forecasts."""
        history = self._history(training) if keeps_rows and self.has_real_keys else None
        if training.links and training.links.past_only and not history:
            return None, {}
        engine = {j: forecasts[j].quantiles(LEVELS) for j in self.columns if j in forecasts}
        if not self._held_out:
            self._held_out.update(self._forecast_held_out(training, held_out, engine))
        series = {j: each for j, each in self._held_out.items() if j in engine and not np.isnan(each).all()}
        if not series:
            return None, {}
        scored = {
            j: _ScoredCells.of(engine[j], series[j], training.values[:, j], held_out[j]) for j in series
        }
        shared = _fit_terms(list(scored.values()), PRIOR_TERMS)
        terms = {j: _fit_terms([cells], shared) for j, cells in scored.items()}
        terms = {j: each for j, each in terms.items() if scored[j].may_gain(each)}
        blended = {j: _blended(forecasts[j], series[j], each) for j, each in terms.items()}
        return SeriesModel(
            tuple(self.columns), self.is_wide_panel, terms, history
        ) if terms else None, blended

    def _history(self, training: Training) -> History:
        links = training.links
        assert links
        assert links.time is not None
        in_order = links.time.argsort(kind="stable")[: (~np.isnan(links.time)).sum()]
        rows = in_order[-MAX_HISTORY_CELLS // len(self.columns) :]
        return History(
            training.values[rows][:, self.columns], links.time[rows], links.group_hashes[links.group[rows]]
        )

    def _forecast_held_out(
        self, training: Training, held_out: Mapping[int, ValidationCells], engine: Mapping[int, FloatArray]
    ) -> dict[int, FloatArray]:
        """Forecast each member's held-out cells from a fit without them, unless that proves hopeless."""
        columns, past_only = self.columns, bool(training.links and training.links.past_only)
        cells, member_of = training.values[:, columns], training.held_out_by[:, columns]
        quantiles = {j: np.full_like(each, np.nan) for j, each in engine.items()}
        go_together = any((held_out[j].hidden[:, columns].sum(axis=1) > 1).any() for j in engine)
        passes = min(MAX_PASSES, len(engine)) if go_together else 1
        for turn, member in enumerate(np.unique(member_of[member_of != NOT_HELD_OUT])):
            model = Autoregression.fit(self.grid, np.where(member_of == member, np.nan, cells), past_only)
            is_own = {j: training.held_out_by[held_out[j].rows, j] == member for j in engine}
            for tested in (list(engine)[first::passes] for first in range(passes)):
                hidden = np.zeros(cells.shape, bool)
                for j in tested:
                    hidden[held_out[j].rows[is_own[j]]] |= held_out[j].hidden[is_own[j]][:, columns]
                smoother = Smoother(model, np.where(hidden, np.nan, cells))
                for j in tested:
                    quantiles[j][is_own[j]] = smoother.quantiles(
                        held_out[j].rows[is_own[j]], columns.index(j)
                    )
            truths = {j: training.values[held_out[j].rows, j] for j in engine}
            if turn == 0 and not any(_is_promising(engine[j], quantiles[j], truths[j]) for j in engine):
                return {}
        return quantiles


def _is_promising(engine: FloatArray, series: FloatArray, truth: FloatArray) -> bool:
    medians = np.array([engine[:, len(LEVELS) // 2], series[:, len(LEVELS) // 2]])
    errors = np.abs(medians / 2 - truth / 2)[:, ~np.isnan(medians[1])]
    engine_error, series_error = np.sqrt(errors).sum(axis=1) ** 2  # which one wild miss does not settle
    return bool(series_error < MAX_FIRST_LOSS_RATIO * engine_error)


@dataclass(frozen=True)
class _ScoredCells:
    """Some held-out cells of one column that both models forecast. Quantiles are less the truth."""

    engine: FloatArray  # (cells, SCORED_LEVELS)
    series: FloatArray
    weight: FloatArray  # which sums to the number of independent cells

    @classmethod
    def of(cls, engine: FloatArray, series: FloatArray, column: FloatArray, cells: ValidationCells) -> Self:
        block = cells.block[cells.rows]
        weight = cells.weight / np.sqrt(np.bincount(block)[block])
        used = np.flatnonzero(~np.isnan(series[:, 0]))
        used = used[:: 1 + len(used) // MAX_SCORED_CELLS]
        truth = column[cells.rows[used], None]
        engine, series = (each[np.ix_(used, SCORED_LEVELS)] / 2 - truth / 2 for each in (engine, series))
        unit = max(np.abs([engine, series]).max(initial=0), np.finfo(float).tiny)
        engine, series = engine / unit, series / unit
        # A break in level that neither model could foresee must not settle their weights.
        miss = np.abs(engine).mean(axis=1) + np.abs(series).mean(axis=1)
        return cls(engine, series, weight[used] / np.maximum(1, miss / (np.quantile(miss, 0.9) + 1e-300)))

    def may_gain(self, terms: FloatArray) -> bool:
        """A tie is enough if the series model has a fair weight, since only it draws a gap as one path."""
        needed = MIN_GAIN if terms[0] < 0 else -MIN_GAIN
        return bool(self.loss(terms) < (1 - needed + 2 / self.weight.sum()) * self.loss(None))

    def loss(self, terms: FloatArray | None) -> float:
        """Return the pinball loss of the blend, or of the engine alone."""
        above = (
            self.engine if terms is None else _blend(self.engine, self.series, terms, LEVELS[SCORED_LEVELS])
        )
        losses = above * ((above > 0) - LEVELS[SCORED_LEVELS])
        return float(self.weight @ losses.sum(axis=1)) + 1e-30


def _fit_terms(columns: Sequence[_ScoredCells], prior: FloatArray) -> FloatArray:
    """Return the posterior mode, with Laplace errors and a prior whose tails are heavy."""

    def cost(terms: FloatArray) -> float:
        fit = sum(cells.weight.sum() * np.log(cells.loss(terms)) for cells in columns)
        return float(fit + 2 * np.log1p(np.square((terms - prior) / PRIOR_DEVIATIONS) / 4).sum())

    return np.asarray(
        scipy.optimize.minimize(cost, prior, method="L-BFGS-B", options={"maxiter": 15, "eps": 1e-4}).x
    )


def _blend(engine: FloatArray, series: FloatArray, terms: FloatArray, levels: FloatArray) -> FloatArray:
    """Average two sets of quantiles. In each cell the narrower weighs more, as a short gap's is.

    If their intervals do not even meet, one is falsely sure, and the blend widens by their distance.
    """
    ends = levels.searchsorted(LEVELS[SCORED_LEVELS[[1, -2]]])
    (engine_low, engine_high), (series_low, series_high) = engine[:, ends].T / 2, series[:, ends].T / 2
    conflict = np.maximum(engine_low - series_high, series_low - engine_high).clip(min=0)
    widths = np.array([engine_high - engine_low, series_high - series_low])
    engine_log, series_log = np.log(widths + 0.01 * widths.max(axis=0) + np.finfo(float).tiny)
    weight = scipy.special.expit(terms[0] + terms[1] * (engine_log - series_log))[:, None]
    doubt = 2 * conflict[:, None] * np.sqrt(weight * (1 - weight)) * scipy.special.ndtri(levels)
    return np.asarray(weight * series + (1 - weight) * engine + doubt)


def _blended(engine: Forecast, series: FloatArray, terms: FloatArray) -> Forecast:
    own = engine.quantiles(LEVELS)
    with np.errstate(over="ignore", invalid="ignore"):
        blend = _blend(own, series, terms, LEVELS)
    values = np.where(np.isfinite(blend).all(axis=1, keepdims=True), blend, own)
    return Forecast(np.sort(values), np.broadcast_to(LEVEL_WEIGHTS, values.shape))

"""The fitted `wide` engine: a table as features, each cell's expected value and error, and draws."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr, stdtrit

from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.engines.protocol import Snapshot, Variable, label_indicators
from treb.engines.wide.regression import ProbabilisticPCA, Regressions
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.serialize import record_from_arrays, record_to_arrays

MAX_INDICATORS = 32  # for a column. Its rarer labels are forecast by their frequency.
MIN_LOG_GAIN = 0.15  # nats for each cell, by which a normal curve must fit the logarithms better
MAX_Z = 100.0  # so that an outlier in a new row stays finite
MAX_OVERSHOOT, MAX_LOG_OVERSHOOT = 2.0, 0.25  # of a forecast past a column's range, in such ranges
NEW_ROW_ROUNDS = 3
ROW_ERROR_PSEUDO_COUNT = 20  # with this many cells, a row's own errors are half believed
MAX_SAME_ROW_DISTANCE = 0.02  # as a share of the kernel's width
MIN_ERROR = 1e-6
LOST_POWER = 4  # of the share of a cell's partners that are blank, which gives the PCA's weight in it
LABEL_SMOOTHING = 0.05  # times its frequency is added to each label's probability
SHARED_DRAW_AXES = 8  # along which the draws of a column's blanks move together
MAX_STRETCH, MIN_DRAW_VARIANCE = 1.1, 0.5  # of a draw's mean and variance, over those of its forecast
FORECAST_DEGREES_OF_FREEDOM = 5

# A forecast is Student's t with a mean absolute value of 1, in atoms that lie closer together in the tails.
_EDGES = (1 - np.cos(np.linspace(0, np.pi, 82))) / 2
LEVELS = (_EDGES[1:] + _EDGES[:-1]) / 2
_T_QUANTILES = stdtrit(FORECAST_DEGREES_OF_FREEDOM, LEVELS)
ATOM_WEIGHTS = np.diff(_EDGES)
ATOMS = _T_QUANTILES / (np.abs(_T_QUANTILES) @ ATOM_WEIGHTS)


@dataclass(frozen=True)
class Encoder:
    """Makes a standardised feature of each number and each common label. Every array is (features,)."""

    column: IntArray  # ascending
    label: FloatArray  # NaN for a number
    unit: FloatArray  # the largest size, divided out first so that squares cannot overflow
    shift: FloatArray  # added before the logarithm is taken, or NaN if none is
    centre: FloatArray
    spread: FloatArray
    low: FloatArray  # the bounds of a forecast, in standard deviations
    high: FloatArray

    @classmethod
    def fit(cls, values: FloatArray, variables: tuple[Variable, ...]) -> Self:
        labels = [
            _feature_labels(cells, variable) for cells, variable in zip(values.T, variables, strict=True)
        ]
        column = np.repeat(np.arange(len(labels)), list(map(len, labels)))
        label = np.concatenate(labels)
        raw = label_indicators(values[:, column], label)
        largest = np.fmax.reduce(np.abs(raw), initial=0)
        unit = np.where(largest > 0, largest, 1)
        raw = raw / unit
        shift = np.where(np.isnan(label), _log_shifts(raw), np.nan)
        transformed = _log(raw, shift)
        centre, spread = _mean_and_std(transformed)
        unbounded = cls(column, label, unit, shift, centre, spread, np.zeros(0), np.zeros(0))
        return unbounded.with_bounds((transformed - centre) / spread)

    def with_bounds(self, z: FloatArray) -> Self:
        """Let forecasts go some way past the range of these rows."""
        low, high = np.fmin.reduce(z), np.fmax.reduce(z)
        margin = (high - low).clip(min=1) * np.where(np.isnan(self.shift), MAX_OVERSHOOT, MAX_LOG_OVERSHOOT)
        return replace(self, low=low - margin, high=high + margin)

    def encode(self, values: FloatArray) -> FloatArray:  # (rows, columns) -> (rows, features)
        with np.errstate(over="ignore"):
            transformed = _log(label_indicators(values[:, self.column], self.label) / self.unit, self.shift)
            return np.asarray(((transformed - self.centre) / self.spread).clip(-MAX_Z, MAX_Z))

    def decode(self, z: FloatArray, features: IntArray) -> FloatArray:
        """Return (cells, atoms) in the table's units. Each cell is of one of the `features`."""
        index = features[:, None]
        raw = z.clip(self.low[index], self.high[index]) * self.spread[index] + self.centre[index]
        shift = self.shift[features]
        is_logged = ~np.isnan(shift)
        raw[is_logged] = (np.exp(raw[is_logged]) - shift[is_logged, None]).clip(min=0)
        with np.errstate(over="ignore"):
            return np.asarray(np.nan_to_num(raw * self.unit[index], copy=False))

    @cached_property
    def is_number(self) -> BoolArray:
        return np.isnan(self.label)

    @cached_property
    def first_feature(self) -> IntArray:  # (columns + 1,)
        return self.column.searchsorted(np.arange(self.column[-1] + 2))


def count_labels(codes: FloatArray, variable: Variable) -> IntArray:
    """Return the count of each label, of which a number column has none."""
    if not variable.labels:
        return np.zeros(0, np.int64)
    return np.bincount(codes[~np.isnan(codes)].astype(int), minlength=variable.labels)


def _feature_labels(cells: FloatArray, variable: Variable) -> FloatArray:
    if not variable.labels:
        return np.array([np.nan])
    if variable.labels == 2:  # one indicator says it all
        return np.ones(1)
    return (-count_labels(cells, variable)).argsort(kind="stable")[:MAX_INDICATORS].astype(float)


def _log(raw: FloatArray, shift: FloatArray) -> FloatArray:
    return np.asarray(np.log(raw.clip(min=0) + shift, out=raw.copy(), where=~np.isnan(shift)))


def _mean_and_std(cells: FloatArray) -> tuple[FloatArray, FloatArray]:
    std = np.nanstd(cells, axis=0)
    return np.nanmean(cells, axis=0), np.where(std > 1e-14, std, 1)


def _log_shifts(raw: FloatArray) -> FloatArray:
    """Return a shift for each feature that is better read in logarithms, as counts are, and else NaN."""
    least = np.fmin.reduce(raw)
    least_positive = np.where(raw > 0, raw, np.inf).min(axis=0)
    is_candidate = (least >= 0) & (least_positive < np.fmax.reduce(raw))
    if not is_candidate.any():
        return np.full(len(least), np.nan)
    shift = np.where(least > 0, least_positive / 8, least_positive)
    _, plain_std = _mean_and_std(raw[:, is_candidate])
    log_mean, log_std = _mean_and_std(np.log(raw[:, is_candidate] + shift[is_candidate]))
    gain = np.log(plain_std / log_std) - log_mean  # in log likelihood
    # Few rows say little, and columns of one kind should be read alike, so the median gain counts for half.
    is_logged = is_candidate.copy()
    is_logged[is_candidate] = gain + np.minimum(np.median(gain), gain + MIN_LOG_GAIN) > 2 * MIN_LOG_GAIN
    return np.where(is_logged, shift, np.nan)


@dataclass(frozen=True)
class Errors:
    """Each feature's mean absolute error on the fitted table's observed cells."""

    alone: FloatArray  # of the PCA alone, cross-validated
    left_out: FloatArray  # of the regression, leaving one out

    def row_factors(self, z: FloatArray, expected: FloatArray, optimism: float = 1) -> FloatArray:
        """Return how many times the usual error each row's observed cells have, shrunk towards 1."""
        total = np.nansum(np.abs(z - expected) / self.left_out, axis=1) / optimism
        cells = (~np.isnan(z)).sum(axis=1)
        return np.asarray((total + ROW_ERROR_PSEUDO_COUNT) / (cells + ROW_ERROR_PSEUDO_COUNT))


def mean_absolute_errors(residuals: FloatArray) -> FloatArray:
    """Return one for each feature. As a feature may have few cells, one with the median error is added."""
    total, cells = np.nansum(np.abs(residuals), axis=0), (~np.isnan(residuals)).sum(axis=0)
    return np.asarray((total + np.median(total / cells.clip(min=1))) / (cells + 1)).clip(min=MIN_ERROR)


@dataclass(frozen=True)
class Calibration:
    """What is learned from the held-out cells."""

    optimism: FloatArray  # (1,) their error over the leave-one-out error, whose cell helped to pick partners
    terms: FloatArray  # (2,) the coefficients of a log-linear model of a cell's error
    sharpness: FloatArray  # (1,) the inverse temperature of the labels' probabilities


@dataclass(frozen=True)
class WideModel:
    """All of it is private: with more columns than rows, the weights alone would give the rows away."""

    coding: Encoder
    factors: ProbabilisticPCA
    regressions: Regressions
    errors: Errors
    trust: FloatArray  # (1,) the factor by which the PCA's predictions are shrunk in a new row
    rows: FloatArray  # (rows, features) the fitted ones, with their blanks
    expected: FloatArray  # (rows, features) their leave-one-out predictions
    counts: IntArray  # of each label of each column in turn
    labels: IntArray  # (columns + 1,) where each column's `counts` begin
    corrections: Calibration

    def predictor(self, values: FloatArray, links: Links | None = None) -> "WidePredictor":
        z, is_predictor = self.coding.encode(values), self.regressions.likeness.speaks
        first_guess, pca_variance = self.factors.predict(z, is_predictor)
        index = np.array([self._index_of_row.get(_row_key(row), -1) for row in z[:, is_predictor]], np.int64)
        expected, row_factors = self.expected[index], self._row_factors[index]
        is_new = index < 0
        if is_new.any():
            shrunk_guess = self.trust * first_guess[is_new]
            expected[is_new], row_factors[is_new] = self._predict_new_rows(z[is_new], shrunk_guess)
        # A regression on partners that are mostly blank only repeats their first guesses, unshrunk.
        cells = np.isnan(z).nonzero()
        lost = self.regressions.blank_partner_share(np.isnan(z), *cells)
        expected[cells] += lost**LOST_POWER * (self.trust * first_guess[cells] - expected[cells])
        return WidePredictor(self, np.isnan(z), expected, row_factors, pca_variance)

    def draw_factors(self) -> tuple[float, float]:
        """Return the factors on a draw's mean and noise that keep its variance and its partners' covariance.

        The regressions are shrunk, and their forecasts hold their own error. Both weaken correlations.
        """
        is_used, partners = ~np.isnan(self.rows) & self.coding.is_number, self.regressions.partners
        z, expected = self.rows * is_used, self.expected * is_used
        strongest = np.abs(self.regressions.slopes[:, -partners.shape[1] :]).argmax(axis=1)
        partner = self.rows[:, partners[np.arange(len(partners)), strongest]]
        observed, predicted = np.nansum(z * partner, axis=0), np.nansum(expected * partner, axis=0)
        stretch = np.clip(observed @ observed / (observed @ predicted + 1e-9), 1, MAX_STRETCH)
        error = (
            is_used * self.errors.left_out * self._row_factors[:, None] * np.exp(self.corrections.terms[0])
        )
        room = np.nansum(z**2 - (stretch * expected) ** 2) / (
            np.sum(error**2) * ATOMS**2 @ ATOM_WEIGHTS + 1e-9
        )
        return float(stretch), float(np.clip(room, MIN_DRAW_VARIANCE, 1) ** 0.5)

    def snapshot(self) -> Snapshot:
        return Snapshot({}, {}, record_to_arrays(self))

    @classmethod
    def restore(cls, snapshot: Snapshot) -> "WideModel":
        model: WideModel = record_from_arrays(cls, snapshot.donors)
        return model

    def _predict_new_rows(self, z: FloatArray, expected: FloatArray) -> tuple[FloatArray, FloatArray]:
        for _ in range(NEW_ROW_ROUNDS):
            filled = np.where(np.isnan(z), expected, z)
            expected = self.regressions.predict(filled)
        row_factors = self.errors.row_factors(z, expected, self.corrections.optimism[0])
        # In a fitted row that was changed a little, the observed cells fit too well to tell of the blanks.
        kernel = self.regressions.likeness
        squares = np.add.outer((filled**2).sum(axis=1), (kernel.landmarks**2).sum(axis=1))
        distance = squares - 2 * filled @ kernel.landmarks.T
        is_same_row = distance.min(axis=1) < MAX_SAME_ROW_DISTANCE * kernel.width * z.shape[1]
        return expected, np.maximum(row_factors, is_same_row * self._row_factors[distance.argmin(axis=1)])

    @cached_property
    def _index_of_row(self) -> dict[bytes, int]:
        return {_row_key(row): i for i, row in enumerate(self.rows[:, self.regressions.likeness.speaks])}

    @cached_property
    def _row_factors(self) -> FloatArray:
        return self.errors.row_factors(self.rows, self.expected)


def _row_key(row: FloatArray) -> bytes:
    # It is rounded, since another machine's logarithms may differ in their last digit.
    return np.nan_to_num(row, nan=np.inf).astype(np.float32).tobytes()


@dataclass(frozen=True)
class WidePredictor:
    """A model applied to one table."""

    model: WideModel
    blank: BoolArray  # (rows, features)
    expected: FloatArray  # (rows, features)
    row_factors: FloatArray  # (rows,) as in `Errors`
    pca_variance: FloatArray  # (rows, features)

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        columns, lines = wanted.T.nonzero()
        return self._forecast_cells(rows[lines], columns)

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        return self._forecast_cells(rows, np.full(len(rows), column))[column]

    def with_data(self, values: FloatArray) -> "WidePredictor":
        return self.model.predictor(values)

    def draw_levels(self, wanted: BoolArray, tables: int, rng: np.random.Generator) -> list[FloatArray]:
        """Draw each column's quantile levels, as (tables, wanted cells), from a Gaussian copula.

        Where a cell's partners are blank too, they all err as some mix of the fitted rows does. A column's
        blanks share the error of its regression along the main axes of the rows. The rest is a cell's own.
        """
        model, row_count = self.model, len(self.blank)
        columns, rows = wanted.T.nonzero()
        features = model.coding.first_feature[columns]
        row_share = model.regressions.blank_partner_share(self.blank, rows, features) ** 2
        landmarks = model.regressions.likeness.landmarks
        landmarks = landmarks / (np.linalg.norm(landmarks, axis=0) + 1e-9)
        axes = np.column_stack([np.ones(row_count), self.expected @ model.factors.loadings[:, ::-1]])
        axes = np.linalg.qr(axes[:, :SHARED_DRAW_AXES])[0][rows] * np.sqrt(row_count)  # (cells, axes)
        axes /= np.sqrt((~np.isnan(model.rows)).sum(axis=0))[features, None]
        std = np.sqrt(1 + (axes**2).sum(axis=1))
        levels = np.empty((tables, len(rows)))
        for table in range(tables):
            slopes = rng.standard_normal((wanted.shape[1], axes.shape[1]))[columns]
            cell_noise = (rng.standard_normal(len(rows)) + (axes * slopes).sum(axis=1)) / std
            row_noise = (rng.standard_normal((row_count, len(landmarks))) @ landmarks)[rows, features]
            levels[table] = ndtr(np.sqrt(1 - row_share) * cell_noise + np.sqrt(row_share) * row_noise)
        stretch, narrowing = model.draw_factors()
        moved = (stretch - 1) * self.expected[rows, features] / self._error(rows, features)
        matched = np.interp(moved + narrowing * np.interp(levels, LEVELS, ATOMS), ATOMS, LEVELS)
        levels = np.where(model.coding.is_number[features], matched, levels)
        return np.split(levels, wanted.sum(axis=0).cumsum()[:-1], axis=1)

    def raw_error(self, rows: IntArray, features: IntArray) -> FloatArray:
        """Return some cells' uncalibrated error, which nears the PCA's only once most partners are blank."""
        errors = self.model.errors
        regression_error = errors.left_out[features] * self.row_factors[rows]
        pca_error = errors.alone[features] * self.row_factors[rows]
        lost = self.model.regressions.blank_partner_share(self.blank, rows, features)
        excess = (pca_error**2 - regression_error**2).clip(min=0) + self.pca_variance[
            rows, features
        ] * 2 / np.pi
        return np.asarray(np.sqrt(regression_error**2 + lost**LOST_POWER * excess))

    def calibration_features(self, rows: IntArray, features: IntArray) -> FloatArray:  # (cells, 2)
        extremeness = np.log1p(np.abs(self.expected[rows, features]))
        return np.column_stack([np.ones(len(rows)), extremeness - 0.4])

    def raw_probabilities(self, rows: IntArray, column: int) -> FloatArray:
        """Return (rows, labels), neither calibrated nor normalised."""
        model, encoder = self.model, self.model.coding
        features = slice(encoder.first_feature[column], encoder.first_feature[column + 1])
        counts = model.counts[model.labels[column] : model.labels[column + 1]]
        frequency = counts / counts.sum()
        probabilities = np.tile(frequency, (len(rows), 1))
        predicted = self.expected[rows, features] * encoder.spread[features] + encoder.centre[features]
        probabilities[:, encoder.label[features].astype(int)] = predicted.clip(0, 1)
        if len(counts) == 2:
            probabilities[:, 0] = 1 - probabilities[:, 1]
        return np.asarray(probabilities + LABEL_SMOOTHING * frequency)

    def _error(self, rows: IntArray, features: IntArray) -> FloatArray:
        correction = np.exp(self.calibration_features(rows, features) @ self.model.corrections.terms)
        return np.asarray(self.raw_error(rows, features) * correction)

    def _forecast_cells(self, rows: IntArray, columns: IntArray) -> dict[int, Forecast]:
        """Forecast cells that are sorted by column."""
        encoder, calibration = self.model.coding, self.model.corrections
        features = encoder.first_feature[columns]
        error = self._error(rows, features)
        values = encoder.decode(self.expected[rows, features, None] + error[:, None] * ATOMS, features)
        weights = np.broadcast_to(ATOM_WEIGHTS, values.shape)
        distinct, starts, counts = np.unique(columns, return_index=True, return_counts=True)
        forecasts = {}
        for column, start, count in zip(distinct.tolist(), starts.tolist(), counts.tolist(), strict=True):
            cells = slice(start, start + count)
            if encoder.is_number[features[start]]:
                forecasts[column] = Forecast(values[cells], weights[cells])
            else:
                probabilities = self.raw_probabilities(rows[cells], column) ** calibration.sharpness
                labels = np.arange(probabilities.shape[1], dtype=float)
                forecasts[column] = Forecast.of(labels[None], probabilities)
        return forecasts

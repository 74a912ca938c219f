"""The fitted `wide` engine: what it expects of each cell of some rows, and how sure it is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr, stdtrit

from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.engines.protocol import Snapshot
from treb.engines.wide.coding import Coding
from treb.engines.wide.factors import Factors
from treb.engines.wide.regression import FOLDS, Likeness, batches, predicted
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.serialize import record_from_arrays, record_to_arrays

# A forecast is Student's t with a mean absolute value of 1, in atoms that lie closer together in the tails.
EDGES, FREEDOM = (1 - np.cos(np.linspace(0, np.pi, 82))) / 2, 5
ATOMS, WEIGHTS = stdtrit(FREEDOM, (EDGES[1:] + EDGES[:-1]) / 2), np.diff(EDGES)
ATOMS = ATOMS / (np.abs(ATOMS) @ WEIGHTS)

NEW_ROW_ROUNDS = 3
DOUBT_OF_ROW = 20  # cells that it takes for a row's own errors to be half believed
SAME_ROW = 0.02  # of the kernel's width
LEAST_ERROR = 1e-6
RARE_ODDS = 0.05  # times its share: what a label keeps when its regression gives it nothing
SHARED_AXES = 8  # along which the draws of a column's blanks move together


@dataclass(frozen=True)
class Regressions:
    """One for each feature."""

    likeness: Likeness
    partners: IntArray  # (features, partners)
    slopes: FloatArray  # (features, axes + partners)

    def expect(self, filled: FloatArray) -> FloatArray:
        """(rows, features) for complete rows that the regressions were not fitted on."""
        placed, lined_up = self.likeness.placed(filled), filled.T.copy()
        expected = np.empty_like(lined_up)
        for fold in range(FOLDS):
            for some in batches(
                np.flatnonzero(self.likeness.fold == fold), self.partners[0].size * len(filled)
            ):
                expected[some] = predicted(self.slopes[some], placed[fold], lined_up[self.partners[some]])
        return expected.T

    def unsupported(self, blank: BoolArray, rows: IntArray, features: IntArray) -> FloatArray:
        """For some cells, the share of their partners' say that is blank in their rows."""
        shares, count = np.empty(len(rows)), self.partners.shape[1]
        for at in batches(np.arange(len(rows)), count):
            say = np.abs(self.slopes[features[at], -count:])
            lost = say * blank[rows[at, None], self.partners[features[at]]]
            shares[at] = lost.sum(axis=1) / (say.sum(axis=1) + 1e-30)
        return shares


@dataclass(frozen=True)
class Errors:
    """Mean absolute errors on the fitted table's given cells."""

    alone: FloatArray  # (features,) of the factors, as `Factors.tested`
    left_out: FloatArray  # (features,) of the regressions

    @classmethod
    def of(cls, z: FloatArray, guess: FloatArray, expected: FloatArray) -> Self:
        """The `guess` may be of just the first rows."""
        return cls(_mean_size(z[: len(guess)] - guess), _mean_size(z - expected))

    def of_rows(self, z: FloatArray, expected: FloatArray, optimism: float = 1) -> FloatArray:
        """How many times the usual error each row's given cells have."""
        missed = np.nansum(np.abs(z - expected) / self.left_out, axis=1) / optimism
        return np.asarray((missed + DOUBT_OF_ROW) / ((~np.isnan(z)).sum(axis=1) + DOUBT_OF_ROW))


@dataclass(frozen=True)
class Corrections:
    """What held-out cells teach."""

    optimism: FloatArray  # (1,) their error over the leave-one-out error, whose cell helped to pick partners
    terms: FloatArray  # (2,) of a log-linear model of a cell's error
    sharpness: FloatArray  # (1,) a power of the labels' chances


@dataclass(frozen=True)
class WideModel:
    """All of it is private: with more columns than rows, the weights alone would give the rows away."""

    coding: Coding
    factors: Factors
    regressions: Regressions
    errors: Errors
    trust: FloatArray  # (1,) how much of the factors' guess holds in a new row
    rows: FloatArray  # (rows, features) the fitted ones, with their blanks
    expected: FloatArray  # (rows, features) each without itself
    counts: IntArray  # of each label of each column in turn
    labels: IntArray  # (columns + 1,) where each column's `counts` begin
    corrections: Corrections

    def predictor(self, values: FloatArray, links: Links | None = None) -> "WidePredictor":
        z, speaks = self.coding(values), self.regressions.likeness.speaks
        guess, doubt = self.factors.guess(z, speaks)
        own = np.array([self._places.get(_key(row), -1) for row in z[:, speaks]], np.int64)
        expected, unusual = self.expected[own], self._unusual[own]
        if (new := own < 0).any():
            expected[new], unusual[new] = self._of_new_rows(z[new], self.trust * guess[new])
        return WidePredictor(self, np.isnan(z), expected, unusual, doubt)

    def snapshot(self) -> Snapshot:
        return Snapshot({}, {}, record_to_arrays(self))

    @classmethod
    def restore(cls, snapshot: Snapshot) -> "WideModel":
        model: WideModel = record_from_arrays(cls, snapshot.donors)
        return model

    def _of_new_rows(self, z: FloatArray, expected: FloatArray) -> tuple[FloatArray, FloatArray]:
        blank, likeness = np.isnan(z), self.regressions.likeness
        for _ in range(NEW_ROW_ROUNDS):
            expected = self.regressions.expect(filled := np.where(blank, expected, z))
        unusual = self.errors.of_rows(z, expected, self.corrections.optimism[0])
        # In a fitted row that was changed a little, the given cells fit too well to tell of the blanks.
        marks = likeness.landmarks
        apart = np.add.outer((filled**2).sum(axis=1), (marks**2).sum(axis=1)) - 2 * filled @ marks.T
        is_same = apart.min(axis=1) < SAME_ROW * likeness.width * z.shape[1]
        return expected, np.maximum(unusual, is_same * self._unusual[apart.argmin(axis=1)])

    @cached_property
    def _places(self) -> dict[bytes, int]:
        return {_key(row): at for at, row in enumerate(self.rows[:, self.regressions.likeness.speaks])}

    @cached_property
    def _unusual(self) -> FloatArray:
        return self.errors.of_rows(self.rows, self.expected)


@dataclass(frozen=True)
class WidePredictor:
    """Matrices are (rows, features)."""

    model: WideModel
    blank: BoolArray
    expected: FloatArray
    unusual: FloatArray  # (rows,) as `Errors.of_rows`
    doubt: FloatArray  # as `Factors.guess`

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        columns, at = wanted.T.nonzero()
        return self._forecasts(rows[at], columns)

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        return self._forecasts(rows, np.full(len(rows), column))[column]

    def with_data(self, values: FloatArray) -> "WidePredictor":
        return self.model.predictor(values)

    def draw_levels(self, wanted: BoolArray, tables: int, rng: np.random.Generator) -> FloatArray:
        """(tables, wanted cells, column by column) uniform, from a Gaussian copula with three parts.

        Where a cell's partners are blank too, they all err as some mix of the fitted rows does. A column's
        blanks share the error of its regression along the main axes of the rows. The rest is a cell's own.
        """
        model, (columns, rows) = self.model, wanted.T.nonzero()
        features, likeness = model.coding.starts[columns], model.regressions.likeness
        with_row = model.regressions.unsupported(self.blank, rows, features) ** 2
        marks = likeness.landmarks / (np.linalg.norm(likeness.landmarks, axis=0) + 1e-9)
        axes = np.column_stack([np.ones(len(self.blank)), self.expected @ model.factors.loadings[:, ::-1]])
        axes = np.linalg.qr(axes[:, :SHARED_AXES])[0][rows] * np.sqrt(len(self.blank))
        axes /= np.sqrt((~np.isnan(model.rows)).sum(axis=0))[features, None]
        levels = np.empty((tables, len(rows)))
        for level in levels:
            slopes = rng.standard_normal((wanted.shape[1], axes.shape[1]))[columns]
            own = (rng.standard_normal(len(rows)) + (axes * slopes).sum(axis=1)) / np.sqrt(
                1 + (axes**2).sum(1)
            )
            mixed = (rng.standard_normal((len(self.blank), len(marks))) @ marks)[rows, features]
            level[:] = ndtr(np.sqrt(1 - with_row) * own + np.sqrt(with_row) * mixed)
        return levels

    def design(self, rows: IntArray, features: IntArray) -> tuple[FloatArray, FloatArray]:
        """For some cells: the error to expect before any is held out, and the terms that correct it."""
        far = np.log1p(np.abs(self.expected[rows, features]))
        return self._error(rows, features), np.column_stack([np.ones(len(rows)), far - 0.4])

    def chances(self, rows: IntArray, column: int) -> FloatArray:
        """(rows, labels), before they are sharpened."""
        model, coding = self.model, self.model.coding
        own, counts = (
            slice(*coding.starts[column : column + 2]),
            model.counts[slice(*model.labels[column:][:2])],
        )
        share, codes = counts / counts.sum(), coding.label[own].astype(int)
        chances = np.tile(share, (len(rows), 1))
        chances[:, codes] = (self.expected[rows, own] * coding.spread[own] + coding.centre[own]).clip(0, 1)
        if len(counts) == 2:
            chances[:, 0] = 1 - chances[:, 1]
        return np.asarray(chances + RARE_ODDS * share)

    def _error(self, rows: IntArray, features: IntArray) -> FloatArray:
        """As a cell's partners go blank, only the factors are left. A few partners make up for the rest."""
        errors, unusual = self.model.errors, self.unusual[rows]
        usual, alone = errors.left_out[features] * unusual, errors.alone[features] * unusual
        lost = self.model.regressions.unsupported(self.blank, rows, features)
        more = (alone**2 - usual**2).clip(min=0) + self.doubt[rows, features] * 2 / np.pi
        return np.asarray(np.sqrt(usual**2 + lost**4 * more))

    def _forecasts(self, rows: IntArray, columns: IntArray) -> dict[int, Forecast]:
        """For cells that come column by column."""
        model, found = self.model, {}
        features = model.coding.starts[columns]
        error, design = self.design(rows, features)
        z = (
            self.expected[rows, features, None]
            + (error * np.exp(design @ model.corrections.terms))[:, None] * ATOMS
        )
        values, weights = model.coding.restored(z, features), np.broadcast_to(WEIGHTS, z.shape)
        places, firsts = np.unique(columns, return_index=True)
        ends = [*firsts[1:].tolist(), len(columns)][: len(places)]
        for column, own in zip(places.tolist(), map(slice, firsts.tolist(), ends), strict=True):
            if model.coding.is_number[features[own.start]]:
                found[column] = Forecast(values[own], weights[own])
            else:
                chances = self.chances(rows[own], column) ** model.corrections.sharpness
                found[column] = Forecast.of(np.arange(chances.shape[1], dtype=float)[None], chances)
        return found


def _mean_size(errors: FloatArray) -> FloatArray:
    """By feature, as though one more cell had been missed by the usual amount, since it may have few."""
    missed, cells = np.nansum(np.abs(errors), axis=0), (~np.isnan(errors)).sum(axis=0)
    return np.asarray((missed + np.median(missed / cells.clip(min=1))) / (cells + 1)).clip(min=LEAST_ERROR)


def _key(row: FloatArray) -> bytes:
    """Rounded, since another machine's logarithms may differ in their last digit."""
    return np.nan_to_num(row, nan=np.inf).astype(np.float32).tobytes()

"""The `wide` engine behind the engine protocol, and one fit, round by round."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import scipy

from treb.engines.protocol import NOT_HELD_OUT, Fitted, HoldOut, Training
from treb.engines.wide.coding import Coding
from treb.engines.wide.factors import Factors
from treb.engines.wide.model import Corrections, Errors, Regressions, WideModel, WidePredictor
from treb.engines.wide.regression import FOLDS, Likeness, batches, find_partners, solve
from treb.util.arrays import BoolArray, FloatArray, IntArray

ROUNDS = {"quick": 2, "normal": 2, "best": 4}
MOST_LANDMARKS = 512  # rows
HELD_OUT_CELLS, HELD_OUT_SHARES, HELD_OUT_COLUMNS = 13, (0.1, 0.25), (64, 128)
ENOUGH_HELD_OUT = 1500  # cells, to calibrate

NOISE, LEAST_NOISE = 2.0, 1e-7  # times the measured variance, which partners that fit by chance make too low
FREEDOM = 3  # of the t distribution by which a cell that is far off loses weight
TERMS_PRIOR = 10.0
SHARPNESSES = np.geomspace(0.5, 4, 13)
UNCORRECTED = Corrections(np.ones(1), np.zeros(2), np.ones(1))


class Prior(NamedTuple):
    """The variance that each half of a regression may explain."""

    rows: float
    partners: float


PRIORS = (
    Prior(1.0, 0.5),
    Prior(2.0, 0.2),
    Prior(0.2, 0.5),
    Prior(0.01, 1.0),
)  # the first round has the first


@dataclass(frozen=True)
class WideEngine:
    rounds: int = ROUNDS["normal"]
    name: ClassVar[str] = "wide"

    @classmethod
    def for_effort(cls, effort: str) -> Self:
        return cls(ROUNDS[effort])

    def hold_out(self, rows: int, columns: int) -> HoldOut:
        share = float(np.clip(HELD_OUT_CELLS / rows, *HELD_OUT_SHARES))
        return HoldOut(1, share, int(np.clip(ENOUGH_HELD_OUT / (share * rows), *HELD_OUT_COLUMNS)))

    def fit(self, training: Training) -> Fitted:
        """Held-out cells are hidden until the last round. They pick the prior, and scale the errors."""
        order = np.random.default_rng(training.seed).permutation(len(training.values))  # landmarks first
        values, is_hidden = training.values[order], training.held_out_by[order] != NOT_HELD_OUT
        shown = np.where(is_hidden, np.nan, values)
        coding = Coding.of(shown, training.variables)
        fit, truth = _Fit(coding, coding(shown), training), coding(values)
        every, tested = np.arange(len(coding.column)), np.flatnonzero(is_hidden[:, coding.column].any(axis=0))
        fit.find_partners(every)
        training.progress(1 / (self.rounds + 1))
        for done in range(2, self.rounds + 1):
            fit.place_rows()
            fit.regress(every, PRIORS[0])
            training.progress(done / (self.rounds + 1))

        fit.place_rows()
        prior = fit.best_prior(tested, truth) if len(tested) else PRIORS[0]
        before = fit.expected.copy(), fit.noise.copy(), fit.weight.copy()
        fit.regress(tested, prior)
        trial = fit.model(shown, UNCORRECTED).predictor(shown)
        corrections = _corrections(trial, values, truth, is_hidden)
        held_out = replace(trial, model=replace(trial.model, corrections=corrections))
        forecasts = held_out.forecast(order.argsort(), training.held_out_by != NOT_HELD_OUT)

        fit.coding = coding.reaching(truth)
        fit.z, (fit.expected, fit.noise, fit.weight) = truth, before
        if len(tested):
            fit.find_partners(tested)
        fit.place_rows()
        fit.regress(every, prior)
        training.progress(1.0)
        return Fitted(fit.model(values, corrections), forecasts)


class _Fit:
    """Matrices are (rows, features). Each round starts from the fills, noise and weights of the last."""

    def __init__(self, coding: Coding, z: FloatArray, training: Training) -> None:
        self.coding, self.z, self.variables = coding, z, training.variables
        # Blanks are filled from one another, so a column that one may not lean on informs none.
        self.speaks = ~np.isin(coding.column, [j for each in training.excluded.values() for j in each])
        self.factors = Factors.fitted(z[:MOST_LANDMARKS], self.speaks)
        self.expected = self.factors.guess(z, self.speaks)[0]
        self.noise = np.nanmean((z - self.expected) ** 2, axis=0) / NOISE
        self.weight = self._weights(z - self.expected, np.arange(z.shape[1]))
        self.partners, self.shares = np.zeros((0, 0), np.int64), np.zeros((0, 0))
        self.slopes = np.zeros((0, 0))

    @property
    def filled(self) -> FloatArray:
        return np.where(np.isnan(self.z), self.expected, self.z)

    def find_partners(self, features: IntArray) -> None:
        found = find_partners(self.z, self.filled, features, self.coding.column, self.speaks)
        if len(self.partners):
            self.partners[features], self.shares[features] = found
        else:
            self.partners, self.shares = found

    def place_rows(self) -> None:
        """The regressions read the table as it is filled now."""
        filled = self.filled
        self.likeness = Likeness.of(filled[:MOST_LANDMARKS], self.coding.column % FOLDS, self.speaks)
        self.placed, self.lined_up = self.likeness.placed(filled), filled.T.copy()
        if not len(self.slopes):
            self.slopes = np.zeros((len(self.partners), self.placed.shape[2] + self.partners.shape[1]))

    def regress(self, features: IntArray, prior: Prior) -> None:
        slopes, expected, self.noise[features] = self._solved(features, prior)
        self.slopes[features], self.expected[:, features] = slopes, expected
        self.weight[:, features] = self._weights(self.z[:, features] - expected, features)

    def best_prior(self, features: IntArray, truth: FloatArray) -> Prior:
        is_hidden = np.isnan(self.z[:, features])

        def error(prior: Prior) -> float:
            return float(np.nansum(np.abs(self._solved(features, prior)[1] - truth[:, features])[is_hidden]))

        return min(PRIORS, key=error)

    def model(self, values: FloatArray, corrections: Corrections) -> WideModel:
        counts = [
            np.bincount(codes[~np.isnan(codes)].astype(int), minlength=each.labels) if each.labels else ()
            for codes, each in zip(values.T, self.variables, strict=True)
        ]
        guess = self.factors.tested(self.filled[:MOST_LANDMARKS], self.speaks)
        given = self.z[: len(guess)]
        trust = np.clip(np.nansum(guess * given) / (np.sum(guess**2, where=~np.isnan(given)) + 1e-9), 0, 1)
        return WideModel(
            self.coding,
            self.factors,
            Regressions(self.likeness, self.partners, self.slopes),
            Errors.of(self.z, trust * guess, self.expected),
            np.array([trust]),
            self.z,
            self.expected,
            np.concatenate(counts).astype(np.int64),
            np.cumsum([0, *map(len, counts)]),
            corrections,
        )

    def _solved(self, features: IntArray, prior: Prior) -> tuple[FloatArray, FloatArray, FloatArray]:
        (_, rows, axes), terms = self.placed.shape, self.slopes.shape[1]
        slopes, expected = np.empty((len(features), terms)), np.empty((len(features), rows))
        noise, y = np.empty(len(features)), self.z.T[features]
        precision = self.weight.T[features] / (NOISE * self.noise[features, None] + LEAST_NOISE)
        y, precision = np.nan_to_num(y), np.where(np.isnan(y), 0, precision)
        spread = np.sqrt(prior.partners * self.shares[features])
        for fold, placed in enumerate(self.placed * np.sqrt(prior.rows)):
            kernel = placed @ placed.T if rows <= terms else None
            for at in batches(np.flatnonzero(self.likeness.fold[features] == fold), rows * min(rows, terms)):
                local = self.lined_up[self.partners[features[at]]] * spread[at, :, None]
                slopes[at], expected[at], noise[at] = solve(y[at], precision[at], placed, local, kernel)
        slopes[:, :axes] *= np.sqrt(prior.rows)
        slopes[:, axes:] *= spread
        return slopes, expected.T, noise

    def _weights(self, missed: FloatArray, features: IntArray) -> FloatArray:
        """A number's cells that are far off count for less, so that its regression aims at the median."""
        usual = np.nanmean(np.abs(missed), axis=0) + 1e-9
        weight = 1 / (FREEDOM + (missed / usual) ** 2 * self.coding.is_number[features])
        return np.asarray(np.nan_to_num(weight / np.nanmean(weight, axis=0), nan=1))


def _corrections(
    reader: WidePredictor, values: FloatArray, truth: FloatArray, is_hidden: BoolArray
) -> Corrections:
    """From the cells that the `reader` has not seen."""
    coding = reader.model.coding
    rows, features = (is_hidden[:, coding.column] & coding.is_number).nonzero()
    error, design = reader.design(rows, features)
    missed = np.abs(truth - reader.expected)[rows, features]

    def loss(terms: FloatArray) -> tuple[float, FloatArray]:
        """Of a distribution with heavy tails, which a few wild cells cannot stretch."""
        ratio = (missed / error / np.exp(logs := design @ terms)) ** 2 / FREEDOM
        slope = (1 - (FREEDOM + 1) * ratio / (1 + ratio)) @ design + 2 * TERMS_PRIOR * terms
        return float((logs + (FREEDOM + 1) / 2 * np.log1p(ratio)).sum() + TERMS_PRIOR * terms @ terms), slope

    terms = scipy.optimize.minimize(loss, np.zeros(design.shape[1]), jac=True).x
    surprise = np.log(SHARPNESSES) ** 2
    for column in np.unique(coding.column[is_hidden[:, coding.column].any(axis=0) & ~coding.is_number]):
        rows = np.flatnonzero(is_hidden[:, column])
        chances = (reader.chances(rows, column) + 1e-4) ** SHARPNESSES[:, None, None]
        right = chances[:, np.arange(len(rows)), values[rows, column].astype(int)]
        surprise -= np.log(right / chances.sum(axis=2)).sum(axis=1)
    optimism = ((missed / error).sum() + TERMS_PRIOR) / (len(missed) + TERMS_PRIOR)
    return Corrections(np.array([optimism]), terms, SHARPNESSES[[surprise.argmin()]])

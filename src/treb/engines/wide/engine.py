"""The `wide` engine: one fit, round by round."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import scipy

from treb.engines.protocol import NOT_HELD_OUT, Fitted, HoldOut, Training
from treb.engines.wide.model import (
    Calibration,
    Encoder,
    Errors,
    WideModel,
    WidePredictor,
    count_labels,
    mean_absolute_errors,
)
from treb.engines.wide.regression import (
    COLUMN_FOLDS,
    ProbabilisticPCA,
    Regressions,
    RowKernel,
    batches,
    find_partners,
    fit_ridge,
)
from treb.util.arrays import BoolArray, FloatArray, IntArray


class Prior(NamedTuple):
    """The variance that each half of a regression may explain."""

    kernel: float
    partners: float


PRIORS = (Prior(1.0, 0.5), Prior(2.0, 0.2), Prior(0.2, 0.5), Prior(0.01, 1.0))  # early rounds use the first
ROUNDS = {"quick": 2, "normal": 2, "best": 4}
MAX_LANDMARK_ROWS = 512
HELD_OUT_CELLS, HELD_OUT_CELLS_PER_COLUMN = 1500, 13  # these are aimed at, within the next two ranges
HELD_OUT_SHARE_RANGE, HELD_OUT_COLUMNS_RANGE = (0.1, 0.25), (64, 128)
NOISE_INFLATION = 2.0  # partners that fit by chance make the measured noise too low
MIN_NOISE = 1e-7
ROBUST_DEGREES_OF_FREEDOM = 3  # of the t distribution by which an outlier loses weight
CALIBRATION_L2 = 10.0
INVERSE_TEMPERATURES = np.geomspace(0.5, 4, 13)  # to try for the labels
UNCALIBRATED = Calibration(np.ones(1), np.zeros(2), np.ones(1))


@dataclass(frozen=True)
class WideEngine:
    rounds: int = ROUNDS["normal"]
    name: ClassVar[str] = "wide"

    @classmethod
    def for_effort(cls, effort: str) -> Self:
        return cls(ROUNDS[effort])

    def hold_out(self, rows: int, columns: int) -> HoldOut:
        share = float(np.clip(HELD_OUT_CELLS_PER_COLUMN / rows, *HELD_OUT_SHARE_RANGE))
        return HoldOut(1, share, int(np.clip(HELD_OUT_CELLS / (share * rows), *HELD_OUT_COLUMNS_RANGE)))

    def fit(self, training: Training) -> Fitted:
        # The rows are shuffled, since the first of them are the landmarks.
        order = np.random.default_rng(training.seed).permutation(len(training.values))
        values, is_held_out = training.values[order], training.held_out_by[order] != NOT_HELD_OUT
        masked = np.where(is_held_out, np.nan, values)
        encoder = Encoder.fit(masked, training.variables)
        truth = encoder.encode(values)
        all_features = np.arange(len(encoder.column))
        tested = np.flatnonzero(is_held_out[:, encoder.column].any(axis=0))

        state = _FitState(encoder, encoder.encode(masked), training)
        training.progress(1 / (self.rounds + 1))
        for done in range(2, self.rounds + 1):
            state.embed_rows()
            state.regress(all_features, PRIORS[0])
            training.progress(done / (self.rounds + 1))

        # Rehearse the last round on the tested features, to choose the prior and calibrate the errors.
        state.embed_rows()
        prior = state.best_prior(tested, truth) if len(tested) else PRIORS[0]
        before_rehearsal = state.expected.copy(), state.noise.copy(), state.weight.copy()
        state.regress(tested, prior)
        predictor = state.to_model(masked, UNCALIBRATED).predictor(masked)
        calibration = _calibrate(predictor, values, truth, is_held_out)
        predictor = replace(predictor, model=replace(predictor.model, corrections=calibration))
        held_out = predictor.forecast(order.argsort(), training.held_out_by != NOT_HELD_OUT)

        # Only the last round sees the held-out cells.
        state.expected, state.noise, state.weight = before_rehearsal
        state.encoder, state.z = encoder.with_bounds(truth), truth
        if len(tested):
            state.partners[tested], state.prior_shares[tested] = state.find_partners(tested)
        state.embed_rows()
        state.regress(all_features, prior)
        training.progress(1.0)
        return Fitted(state.to_model(values, calibration), held_out)


class _FitState:
    """What one round hands to the next: fills and weights (rows, features), and each feature's noise."""

    def __init__(self, encoder: Encoder, z: FloatArray, training: Training) -> None:
        self.encoder, self.z, self.variables = encoder, z, training.variables
        all_features = np.arange(z.shape[1])
        # Blanks are filled from one another, so a column that any other excludes is a predictor of none.
        excluded = [j for columns in training.excluded.values() for j in columns]
        self.is_predictor = ~np.isin(encoder.column, excluded)
        self.pca = ProbabilisticPCA.fit(z[:MAX_LANDMARK_ROWS], self.is_predictor)
        self.expected, _ = self.pca.predict(z, self.is_predictor)
        self.noise = np.nanmean((z - self.expected) ** 2, axis=0) / NOISE_INFLATION
        self.weight = self._robust_weights(z - self.expected, all_features)
        self.partners, self.prior_shares = self.find_partners(all_features)
        self.slopes = np.zeros((0, 0))

    @property
    def filled(self) -> FloatArray:
        return np.where(np.isnan(self.z), self.expected, self.z)

    def find_partners(self, features: IntArray) -> tuple[IntArray, FloatArray]:
        return find_partners(self.z, self.filled, features, self.encoder.column, self.is_predictor)

    def embed_rows(self) -> None:
        """Have the next regressions read the table as it is filled now."""
        filled, folds = self.filled, self.encoder.column % COLUMN_FOLDS
        self.kernel = RowKernel.fit(filled[:MAX_LANDMARK_ROWS], folds, self.is_predictor)
        self.embeddings = self.kernel.embed(filled)
        self.by_feature = filled.T.copy()
        if not len(self.slopes):
            self.slopes = np.zeros((len(self.partners), self.embeddings.shape[2] + self.partners.shape[1]))

    def regress(self, features: IntArray, prior: Prior) -> None:
        self.slopes[features], expected, self.noise[features] = self._solve(features, prior)
        self.expected[:, features] = expected
        self.weight[:, features] = self._robust_weights(self.z[:, features] - expected, features)

    def best_prior(self, features: IntArray, truth: FloatArray) -> Prior:
        is_hidden = np.isnan(self.z[:, features])

        def held_out_error(prior: Prior) -> float:
            _, expected, _ = self._solve(features, prior)
            return float(np.nansum(np.abs(expected - truth[:, features])[is_hidden]))

        return min(PRIORS, key=held_out_error)

    def to_model(self, values: FloatArray, calibration: Calibration) -> WideModel:
        counts = [
            count_labels(codes, variable) for codes, variable in zip(values.T, self.variables, strict=True)
        ]
        guess = self.pca.cross_validate(self.filled[:MAX_LANDMARK_ROWS], self.is_predictor)
        observed = self.z[:MAX_LANDMARK_ROWS]
        slope = np.nansum(guess * observed) / (np.sum(guess**2, where=~np.isnan(observed)) + 1e-9)
        shrinkage = np.clip(slope, 0, 1)
        pca_errors = mean_absolute_errors(observed - shrinkage * guess)
        return WideModel(
            coding=self.encoder,
            factors=self.pca,
            regressions=Regressions(self.kernel, self.partners, self.slopes),
            errors=Errors(pca_errors, mean_absolute_errors(self.z - self.expected)),
            trust=np.array([shrinkage]),
            rows=self.z,
            expected=self.expected,
            counts=np.concatenate(counts),
            labels=np.cumsum([0, *map(len, counts)]),
            corrections=calibration,
        )

    def _solve(self, features: IntArray, prior: Prior) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return these features' slopes, leave-one-out predictions (rows, features) and noise."""
        _, rows, axes = self.embeddings.shape
        terms = self.slopes.shape[1]
        slopes = np.empty((len(features), terms))
        expected = np.empty((len(features), rows))
        noise = np.empty(len(features))
        y = self.z.T[features]
        precision = self.weight.T[features] / (NOISE_INFLATION * self.noise[features, None] + MIN_NOISE)
        precision = np.where(np.isnan(y), 0, precision)
        y = np.nan_to_num(y)
        # The inputs are scaled by their prior's standard deviation, and the slopes are scaled back after.
        partner_std = np.sqrt(prior.partners * self.prior_shares[features])
        for fold, embedding in enumerate(self.embeddings * np.sqrt(prior.kernel)):
            kernel = embedding @ embedding.T if rows <= terms else None
            for batch in batches(np.flatnonzero(self.kernel.fold[features] == fold), rows * min(rows, terms)):
                partners = self.by_feature[self.partners[features[batch]]] * partner_std[batch, :, None]
                fit = fit_ridge(y[batch], precision[batch], embedding, partners, kernel)
                slopes[batch], expected[batch], noise[batch] = fit
        slopes[:, :axes] *= np.sqrt(prior.kernel)
        slopes[:, axes:] *= partner_std
        return slopes, expected.T, noise

    def _robust_weights(self, residuals: FloatArray, features: IntArray) -> FloatArray:
        """Give a number's outliers less weight, so that its regression aims at the median."""
        scale = np.nanmean(np.abs(residuals), axis=0) + 1e-9
        weight = 1 / (ROBUST_DEGREES_OF_FREEDOM + (residuals / scale) ** 2 * self.encoder.is_number[features])
        return np.asarray(np.nan_to_num(weight / np.nanmean(weight, axis=0), nan=1))


def _calibrate(
    predictor: WidePredictor, values: FloatArray, truth: FloatArray, is_held_out: BoolArray
) -> Calibration:
    """Fit the scale of the errors and the labels' temperature, on cells that the predictor has not seen."""
    encoder, df = predictor.model.coding, ROBUST_DEGREES_OF_FREEDOM
    held_out_features = is_held_out[:, encoder.column]
    rows, features = (held_out_features & encoder.is_number).nonzero()
    design = predictor.calibration_features(rows, features)
    error_ratio = np.abs(truth - predictor.expected)[rows, features] / predictor.raw_error(rows, features)
    optimism = (error_ratio.sum() + CALIBRATION_L2) / (len(error_ratio) + CALIBRATION_L2)

    def loss_and_gradient(terms: FloatArray) -> tuple[float, FloatArray]:
        """Use the likelihood of a t distribution, whose scale a few outliers cannot stretch."""
        log_scale = design @ terms
        squared = (error_ratio / np.exp(log_scale)) ** 2 / df
        loss = (log_scale + (df + 1) / 2 * np.log1p(squared)).sum() + CALIBRATION_L2 * terms @ terms
        gradient = (1 - (df + 1) * squared / (1 + squared)) @ design + 2 * CALIBRATION_L2 * terms
        return float(loss), gradient

    terms = scipy.optimize.minimize(loss_and_gradient, np.zeros(design.shape[1]), jac=True).x

    log_loss = np.log(INVERSE_TEMPERATURES) ** 2  # it starts as a prior that favours 1
    for column in np.unique(encoder.column[held_out_features.any(axis=0) & ~encoder.is_number]):
        rows = np.flatnonzero(is_held_out[:, column])
        tempered = (predictor.raw_probabilities(rows, column) + 1e-4) ** INVERSE_TEMPERATURES[:, None, None]
        of_truth = tempered[:, np.arange(len(rows)), values[rows, column].astype(int)]
        log_loss -= np.log(of_truth / tempered.sum(axis=2)).sum(axis=1)
    return Calibration(np.array([optimism]), terms, INVERSE_TEMPERATURES[[log_loss.argmin()]])

"""The wide engine's two models of a table: probabilistic PCA, and a Gaussian process for each feature.

The Gaussian process is a ridge regression on a kernel between whole rows and on the feature's partners. Its
leave-one-out errors come with the fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from treb.util.arrays import BoolArray, FloatArray, IntArray

MAX_FACTORS, MIN_ROWS_PER_FACTOR = 24, 4
PCA_ROUNDS = 6
ROW_FOLDS, COLUMN_BLOCKS = 5, 2  # in the PCA's cross-validation
MIN_PCA_NOISE = 1e-6

PARTNERS = 48
CORRELATION_POWER = 8  # a partner's prior variance goes by this power of its correlation
COLUMN_FOLDS = 8  # each is predicted with a kernel that was measured on the others
MAX_KERNEL_AXES = 256
LINEAR_SHARE, RBF_WIDTH, KERNEL_CONSTANT = 0.4, 0.5, 0.3  # the kernel is linear + RBF + constant

CELLS_PER_BATCH = 2**18  # few enough to stay in the processor's cache
CORRELATIONS_PER_BATCH = 2**22


def batches(items: IntArray, cells_per_item: int, cells: int = CELLS_PER_BATCH) -> Iterator[IntArray]:
    step = max(1, cells // max(cells_per_item, 1))
    return (items[start : start + step] for start in range(0, len(items), step))


@dataclass(frozen=True)
class ProbabilisticPCA:
    """A few factors, which give each blank a first guess. Only predictors inform a row's scores."""

    loadings: FloatArray  # (features, factors)
    centre: FloatArray  # (features,)
    noise: FloatArray  # (1,) the variance that the factors leave

    @classmethod
    def fit(cls, z: FloatArray, is_predictor: BoolArray) -> Self:
        filled = np.nan_to_num(z)
        factors = np.clip(len(z) // MIN_ROWS_PER_FACTOR, 1, MAX_FACTORS)
        # Begin with a few, or the weaker ones would settle on the errors of the first fills.
        for count in np.geomspace(1, factors, PCA_ROUNDS)[:-1].round().astype(int):
            means, _ = cls._fit_complete(filled, count, is_predictor).predict(z, is_predictor)
            filled = np.where(np.isnan(z), means, z)
        return cls._fit_complete(filled, factors, is_predictor)

    @classmethod
    def _fit_complete(cls, filled: FloatArray, factors: int, is_predictor: BoolArray) -> Self:
        rows, centre = len(filled), filled.mean(axis=0)
        centred = filled - centre
        predictors = centred[:, is_predictor]
        eigenvalues, scores = np.linalg.eigh(predictors @ predictors.T / max(is_predictor.sum(), 1))
        noise = max(eigenvalues[:-factors].sum() / max(rows - factors - 1, 1), MIN_PCA_NOISE)
        shrunk = scores[:, -factors:] * np.sqrt((1 - noise / eigenvalues[-factors:].clip(min=noise)) / rows)
        return cls(centred.T @ shrunk, centre, np.array([noise]))

    def cross_validate(self, filled: FloatArray, is_predictor: BoolArray) -> FloatArray:
        """Predict each cell as though its row were new, and a whole block of its columns were blank."""
        predicted = np.zeros_like(filled)
        if len(filled) < 2:
            return predicted
        block_of_feature = np.arange(len(is_predictor)) * COLUMN_BLOCKS // len(is_predictor)
        for fold in range(min(ROW_FOLDS, len(filled))):
            is_test = np.arange(len(filled)) % ROW_FOLDS == fold
            pca = self._fit_complete(filled[~is_test], self.loadings.shape[1], is_predictor)
            for block in range(COLUMN_BLOCKS):
                hidden = block_of_feature == block
                loadings = pca.loadings * (is_predictor & ~hidden)[:, None]
                precision = loadings.T @ loadings + pca.noise * np.eye(loadings.shape[1])
                scores = np.linalg.solve(precision, loadings.T @ (filled[is_test] - pca.centre).T).T
                predicted[np.ix_(is_test, hidden)] = scores @ pca.loadings[hidden].T + pca.centre[hidden]
        return predicted

    def predict(self, z: FloatArray, is_predictor: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return each cell's mean and, for a blank, the variance that comes of not knowing the scores."""
        loadings = self.loadings
        is_hidden = np.isnan(z) | ~is_predictor
        scores = np.where(is_hidden, 0, z - self.centre) @ loadings
        full_precision = loadings.T @ loadings + self.noise * np.eye(loadings.shape[1])
        variance = np.zeros_like(z)
        for row, hidden in enumerate(is_hidden):
            lost = loadings[hidden]
            covariance = np.linalg.inv(full_precision - lost.T @ lost)
            scores[row] = covariance @ scores[row]
            variance[row, hidden] = (lost @ covariance * lost).sum(axis=1)
        return scores @ loadings.T + self.centre, self.noise * variance.clip(min=0)


@dataclass(frozen=True)
class RowKernel:
    """A kernel between complete rows, as axes on which any row can be embedded (Nyström's method)."""

    landmarks: FloatArray  # (some fitted rows, features)
    fold: IntArray  # (features,)
    speaks: BoolArray  # (features,) whether each is a predictor
    width: FloatArray  # (1,) of the RBF, as a squared distance
    axes: FloatArray  # (COLUMN_FOLDS, landmarks, axes)

    @classmethod
    def fit(cls, landmarks: FloatArray, fold: IntArray, is_predictor: BoolArray) -> Self:
        width = np.array([2 * RBF_WIDTH * landmarks.var(axis=0).mean() + 1e-9])
        kernels = cls(landmarks, fold, is_predictor, width, np.zeros(0))._to_landmarks(landmarks)
        eigenvalues, eigenvectors = (part[..., -MAX_KERNEL_AXES:] for part in np.linalg.eigh(kernels))
        axes = eigenvectors / np.sqrt(eigenvalues.clip(min=1e-10))[:, None]
        return cls(landmarks, fold, is_predictor, width, axes)

    def embed(self, rows: FloatArray) -> FloatArray:  # (COLUMN_FOLDS, rows, axes)
        return self._to_landmarks(rows) @ self.axes

    def _to_landmarks(self, rows: FloatArray) -> FloatArray:
        """Return kernels (COLUMN_FOLDS, rows, landmarks), each without the features of its fold."""
        in_folds = [self.speaks & (self.fold == fold) for fold in range(COLUMN_FOLDS)]
        pairs = [(rows[:, in_fold], self.landmarks[:, in_fold]) for in_fold in in_folds]
        products = np.array([a @ b.T for a, b in pairs])
        squares = np.array([np.add.outer((a**2).sum(axis=1), (b**2).sum(axis=1)) for a, b in pairs])
        other_features = (self.speaks.sum() - np.sum(in_folds, axis=1)).clip(min=1)[:, None, None]
        products = (products.sum(axis=0) - products) / other_features
        squares = (squares.sum(axis=0) - squares) / other_features
        rbf = np.exp((2 * products - squares).clip(max=0) / self.width)
        return np.asarray(LINEAR_SHARE * products + (1 - LINEAR_SHARE) * rbf + KERNEL_CONSTANT)


def find_partners(
    z: FloatArray, filled: FloatArray, targets: IntArray, column: IntArray, is_predictor: BoolArray
) -> tuple[IntArray, FloatArray]:
    """Return each target's partners among other columns' features, and their shares of the prior variance."""
    count = min(PARTNERS, z.shape[1])
    centred = filled - filled.mean(axis=0)
    normalized = (is_predictor * centred / (np.linalg.norm(centred, axis=0) + 1e-9)).astype(np.float32)
    by_feature = filled.T.copy()
    partners, shares = [], []
    for batch in batches(targets, max(z.shape[1], count * len(z)), CORRELATIONS_PER_BATCH):
        y = z[:, batch].T  # (targets, rows)
        observed = ~np.isnan(y)
        y = np.where(observed, y - np.nanmean(y, axis=1, keepdims=True), 0)
        # The bits of a float that is not negative sort as it does, and integers are partitioned faster.
        strength = np.abs(y.astype(np.float32) @ normalized).view(np.int32)
        best = strength.argpartition(-count, axis=1)[:, -count:].copy()
        # Measure those correlations again, in just the rows where the target is observed.
        x = by_feature[best]  # (targets, partners, rows)
        sums, products = np.moveaxis(x @ np.stack([observed, y], axis=2), 2, 0)
        squares = (x**2 @ observed[..., None].astype(float))[..., 0]
        scatter = squares - sums**2 / observed.sum(axis=1)[:, None]
        correlation = products / np.sqrt(scatter.clip(min=1e-6) * (y**2).sum(axis=1)[:, None] + 1e-12)
        share = correlation**CORRELATION_POWER * (is_predictor[best] & (column[best] != column[batch, None]))
        partners.append(best)
        shares.append(share / (share.sum(axis=1, keepdims=True) + 1e-30))
    return np.concatenate(partners), np.concatenate(shares)


class RidgeFit(NamedTuple):
    slopes: FloatArray  # (features, axes + partners)
    expected: FloatArray  # (features, rows) the leave-one-out predictions
    noise: FloatArray  # (features,) the variance about the regression


def fit_ridge(
    y: FloatArray,  # (features, rows), and 0 at blanks
    precision: FloatArray,  # likewise
    embedding: FloatArray,  # (rows, axes)
    partners: FloatArray,  # (features, partners, rows)
    kernel: FloatArray | None,
) -> RidgeFit:
    """Fit a weighted regression for each feature, with a standard normal prior on every slope.

    Given the embedding's `kernel` (rows, rows), solve the dual problem, which is quicker with few rows.
    """
    root = np.sqrt(precision)
    if kernel is not None:
        system = partners.mT @ partners
        system += kernel
        system *= root[:, None]
        system *= root[..., None]
        factor = _inverse_cholesky(system)
        dual = root * (factor.mT @ (factor @ (root * y)[..., None]))[..., 0]
        slopes = np.hstack([dual @ embedding, (partners @ dual[..., None])[..., 0]])
        one_minus_leverage = np.einsum("fij,fij->fj", factor, factor)
    else:
        design = np.concatenate([embedding.T * root[:, None], partners * root[:, None]], axis=1)
        factor = _inverse_cholesky(design @ design.mT)
        whitened = factor @ design
        slopes = (factor.mT @ (whitened @ (root * y)[..., None]))[..., 0]
        one_minus_leverage = 1 - np.einsum("fij,fij->fj", whitened, whitened)
    one_minus_leverage = one_minus_leverage.clip(1e-9, 1)
    fitted = predict_ridge(slopes, embedding, partners)
    observed, residual = precision > 0, y - fitted
    weight = precision / (precision.sum(axis=1) / observed.sum(axis=1))[:, None]
    noise = (weight * residual**2).sum(axis=1) / (observed * one_minus_leverage).sum(axis=1)
    return RidgeFit(slopes, np.where(observed, y - residual / one_minus_leverage, fitted), noise)


def predict_ridge(slopes: FloatArray, embedding: FloatArray, partners: FloatArray) -> FloatArray:
    on_axes, on_partners = np.hsplit(slopes, [embedding.shape[1]])
    return np.asarray(on_axes @ embedding.T + (on_partners[:, None] @ partners)[:, 0])  # (features, rows)


def _inverse_cholesky(systems: FloatArray) -> FloatArray:
    """Replace each system by the inverse of the Cholesky factor of that system plus the identity."""
    np.einsum("fii->fi", systems)[:] += 1
    lapack = scipy.linalg.lapack
    for system in systems:  # LAPACK sees the transpose, and is three times as quick as NumPy's inverse
        lapack.dtrtri(lapack.dpotrf(system.T, overwrite_a=True)[0], overwrite_c=True)
    return systems


@dataclass(frozen=True)
class Regressions:
    """The fitted regression of each feature."""

    likeness: RowKernel
    partners: IntArray  # (features, partners)
    slopes: FloatArray  # (features, axes + partners)

    def predict(self, filled: FloatArray) -> FloatArray:
        """Return (rows, features) for complete rows that the regressions were not fitted on."""
        embeddings = self.likeness.embed(filled)
        by_feature = filled.T.copy()
        expected = np.empty_like(by_feature)
        for fold, embedding in enumerate(embeddings):
            features = np.flatnonzero(self.likeness.fold == fold)
            for batch in batches(features, self.partners.shape[1] * len(filled)):
                expected[batch] = predict_ridge(
                    self.slopes[batch], embedding, by_feature[self.partners[batch]]
                )
        return expected.T

    def blank_partner_share(self, blank: BoolArray, rows: IntArray, features: IntArray) -> FloatArray:
        """Return, for some cells, the share of their partners that are blank, weighted by their slopes."""
        shares, count = np.empty(len(rows)), self.partners.shape[1]
        for batch in batches(np.arange(len(rows)), count):
            weight = np.abs(self.slopes[features[batch], -count:])
            lost = weight * blank[rows[batch, None], self.partners[features[batch]]]
            shares[batch] = lost.sum(axis=1) / (weight.sum(axis=1) + 1e-30)
        return shares

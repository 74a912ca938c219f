"""A ridge regression for each feature, on how alike whole rows are and on its most correlated features.

Together the two make a Gaussian process over the rows, whose leave-one-out errors come with the fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from treb.util.arrays import BoolArray, FloatArray, IntArray

PARTNERS, SHARPNESS = 48, 8  # a partner's prior variance goes by this power of its correlation
FOLDS = 8  # of the columns. Each is predicted from a likeness of rows that was measured on the others.
MOST_AXES = 256
LINEAR, WIDTH, LEVEL = 0.4, 0.5, 0.3  # of the kernel: its linear share, the bell's width, and a constant
CELLS_AT_ONCE = 2**18  # few enough to stay in the processor's cache
PAIRS_AT_ONCE = 2**22


def batches(items: IntArray, size: int, cells: int = CELLS_AT_ONCE) -> Iterator[IntArray]:
    """Of `items` that take `size` cells each."""
    step = max(1, cells // max(size, 1))
    return (items[start : start + step] for start in range(0, len(items), step))


@dataclass(frozen=True)
class Likeness:
    """A kernel between rows, as axes on which any row can be placed (Nyström's method)."""

    landmarks: FloatArray  # (some fitted rows, features), complete
    fold: IntArray  # (features,)
    speaks: BoolArray  # (features,)
    width: FloatArray  # (1,) a squared distance
    axes: FloatArray  # (FOLDS, landmarks, axes)

    @classmethod
    def of(cls, landmarks: FloatArray, fold: IntArray, speaks: BoolArray) -> Self:
        width = np.array([2 * WIDTH * landmarks.var(axis=0).mean() + 1e-9])
        kernels = cls(landmarks, fold, speaks, width, np.zeros(0)).kernels(landmarks)
        sizes, vectors = (each[..., -MOST_AXES:] for each in np.linalg.eigh(kernels))
        return cls(landmarks, fold, speaks, width, vectors / np.sqrt(sizes.clip(min=1e-10))[:, None])

    def placed(self, rows: FloatArray) -> FloatArray:
        """(FOLDS, rows, axes) of complete rows."""
        return self.kernels(rows) @ self.axes

    def kernels(self, rows: FloatArray) -> FloatArray:
        """(FOLDS, rows, landmarks), each without the features of its fold."""
        members = [self.speaks & (self.fold == fold) for fold in range(FOLDS)]
        pairs = [(rows[:, own], self.landmarks[:, own]) for own in members]
        products = np.array([a @ b.T for a, b in pairs])
        squares = np.array([np.add.outer((a**2).sum(axis=1), (b**2).sum(axis=1)) for a, b in pairs])
        counts = (self.speaks.sum() - np.sum(members, axis=1)).clip(min=1)[:, None, None]
        products, squares = ((each.sum(axis=0) - each) / counts for each in (products, squares))
        bell = np.exp((2 * products - squares).clip(max=0) / self.width)
        return np.asarray(LINEAR * products + (1 - LINEAR) * bell + LEVEL)


def find_partners(
    z: FloatArray, filled: FloatArray, targets: IntArray, column: IntArray, speaks: BoolArray
) -> tuple[IntArray, FloatArray]:
    """For each target, the features of other columns that correlate most, and their shares of the prior."""
    count, centred = min(PARTNERS, z.shape[1]), filled - filled.mean(axis=0)
    unit = (speaks * centred / (np.linalg.norm(centred, axis=0) + 1e-9)).astype(np.float32)
    partners, shares, lined_up = [], [], filled.T.copy()
    for some in batches(targets, max(z.shape[1], count * len(z)), PAIRS_AT_ONCE):
        given = ~np.isnan(own := z[:, some].T)
        own = np.where(given, own - np.nanmean(own, axis=1, keepdims=True), 0)
        best = _largest(np.abs(own.astype(np.float32) @ unit), count)
        # Again, in just the rows that give the target.
        others = lined_up[best]
        sums, products = np.moveaxis(others @ np.stack([given, own], axis=2), 2, 0)
        scatter = (others**2 @ given[..., None].astype(float))[..., 0] - sums**2 / given.sum(axis=1)[:, None]
        correlation = products / np.sqrt(scatter.clip(min=1e-6) * (own**2).sum(axis=1)[:, None] + 1e-12)
        share = correlation**SHARPNESS * (speaks[best] & (column[best] != column[some, None]))
        partners.append(best)
        shares.append(share / (share.sum(axis=1, keepdims=True) + 1e-30))
    return np.concatenate(partners), np.concatenate(shares)


def _largest(scores: FloatArray, count: int) -> IntArray:
    """The places of each row's `count` largest. The bits of a float that is not negative sort as it does."""
    return np.asarray(scores.view(np.int32).argpartition(-count, axis=1)[:, -count:].copy())


class Solved(NamedTuple):
    """For some features."""

    slopes: FloatArray  # (features, axes + partners)
    expected: FloatArray  # (features, rows), each by the regression without that cell
    noise: FloatArray  # (features,) the variance about the regression


def solve(
    y: FloatArray, precision: FloatArray, placed: FloatArray, local: FloatArray, kernel: FloatArray | None
) -> Solved:
    """`y` and its `precision` are (features, rows), and 0 at blanks. Every slope has a standard normal prior.

    `placed` is (rows, axes) and `local` (features, partners, rows). With few rows, the `kernel` of `placed`
    makes it quicker.
    """
    root = np.sqrt(precision)
    if kernel is not None:
        system = local.mT @ local
        system += kernel
        system *= root[:, None]
        system *= root[..., None]
        factor = _inverse_factor(system)
        dual = root * (factor.mT @ (factor @ (root * y)[..., None]))[..., 0]
        slopes = np.hstack([dual @ placed, (local @ dual[..., None])[..., 0]])
        slack = np.einsum("fij,fij->fj", factor, factor)
    else:
        design = np.concatenate([placed.T * root[:, None], local * root[:, None]], axis=1)
        factor = _inverse_factor(design @ design.mT)
        whitened = factor @ design
        slopes = (factor.mT @ (whitened @ (root * y)[..., None]))[..., 0]
        slack = 1 - np.einsum("fij,fij->fj", whitened, whitened)
    fit = predicted(slopes, placed, local)
    given, missed, slack = precision > 0, y - fit, slack.clip(1e-9, 1)  # slack is 1 less the leverage
    weight = precision / (precision.sum(axis=1) / given.sum(axis=1))[:, None]
    noise = (weight * missed**2).sum(axis=1) / (given * slack).sum(axis=1)
    return Solved(slopes, np.where(given, y - missed / slack, fit), noise)


def predicted(slopes: FloatArray, placed: FloatArray, local: FloatArray) -> FloatArray:
    """(features, rows)"""
    on_axes, on_partners = np.hsplit(slopes, [placed.shape[1]])
    return np.asarray(on_axes @ placed.T + (on_partners[:, None] @ local)[:, 0])


def _inverse_factor(systems: FloatArray) -> FloatArray:
    """In place, the inverse of the Cholesky factor of each system plus the identity."""
    np.einsum("fii->fi", systems)[:] += 1
    lapack = scipy.linalg.lapack
    for system in systems:  # LAPACK sees the transpose, and is thrice as quick as NumPy's inverse
        lapack.dtrtri(lapack.dpotrf(system.T, overwrite_a=True)[0], overwrite_c=True)
    return systems

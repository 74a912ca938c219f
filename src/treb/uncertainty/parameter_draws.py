"""The uncertainty of the model itself, which makes draws differ by more than noise.

A small Bayesian regression sits on top of a column's forecasts, and tilts their weights up or down, wider or
narrower, according to the row's other cells. Its estimate undoes the shrinkage that suits a single fill but
would weaken the relations that an analysis measures. Each completed table takes its own coefficients from
the posterior, so tables disagree as much as the given cells leave room for.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from scipy.special import ndtri

from treb.engines.features import MAX_Z, Features, common_labels, most_related
from treb.engines.forecast import Forecast
from treb.util.arrays import FloatArray, IntArray
from treb.util.gaussian import Gaussian
from treb.util.statistics import average_ranks

MOST_TERMS = 40
CELLS_PER_TERM = 5  # and twice as many for a product
CURVED = 4  # the features most related to the column also enter as squares and products
PRIOR_SPREAD = 0.5  # of a coefficient, in forecast standard deviations per feature's; twice that in log odds
# Of the whole tilt, likewise. Many wide priors add up to a belief in wild forecasts, and where few cells
# contradict it, as with a rare label, the draws have far too many of that label.
TOTAL_SPREAD = 1.0
PRODUCT_SHARE, WIDTH_SHARE = (
    0.5,
    0.3,
)  # of PRIOR_SPREAD: for a square or product, and for a slope of the width
SKEWED = 0.03  # the mean square by which a feature differs from its normal scores
MOST_NARROWING = 0.5  # of a forecast's variance
FIXED = 1e-4  # the prior spread of a coefficient that is not wanted
WIDEST = 0.99  # the share of the given cells' forecasts that a tilt moves in full
STEEPEST = 100  # in log odds, so that no weight overflows
NEWTON_STEPS, LONGEST_STEP = 6, 0.5
CENTRING_ROWS, CENTRING_STEPS = 500, 3
EM_ROWS, EM_ROUNDS = 2000, 5


@dataclass(frozen=True)
class Terms:
    """The features that a small regression for one column reads."""

    features: Features
    chosen: IntArray  # the features that enter alone
    joint: Gaussian  # of those, to stand in for their blanks
    pairs: IntArray  # (2, products) among the chosen
    labels: FloatArray | None  # whose odds move, or None for a number

    @classmethod
    def of(
        cls, features: Features, rows: FloatArray, column: int, is_label: bool, excluded: tuple[int, ...] = ()
    ) -> Self:
        """`rows` are those in which the column is given."""
        z, own = features(rows), features.column == column
        others = np.flatnonzero(~own & ~np.isin(features.column, excluded))
        room = min(MOST_TERMS, len(rows) // CELLS_PER_TERM)
        chosen, joint = others[:0], Gaussian.standard(0)
        if room and len(others):
            chosen = others[most_related(np.nan_to_num(z[:, others]), z[:, own], room)]
            joint = Gaussian.standard(len(chosen)).refitted(z[:EM_ROWS, chosen], shrink=1, rounds=EM_ROUNDS)
        pairs = np.array(np.triu_indices(min(CURVED, len(chosen))))
        first, second = chosen[pairs]
        is_indicator = ~np.isnan(features.label[first])
        of_one_category = is_indicator & (features.column[first] == features.column[second])
        pairs = pairs[:, ~of_one_category][
            :, : max(0, min(MOST_TERMS, len(rows) // CELLS_PER_TERM // 2) - len(chosen))
        ]
        return cls(features, chosen, joint, pairs, common_labels(rows[:, column])[1:] if is_label else None)

    def alone(self, rows: FloatArray) -> FloatArray:  # (cells, chosen)
        return self.joint.predict(self.features(rows)[:, self.chosen])[0]

    def products(self, z: FloatArray) -> FloatArray:
        return (z[:, self.pairs[0]] * z[:, self.pairs[1]]).clip(-2 * MAX_Z, 2 * MAX_Z)

    def design(self, rows: FloatArray) -> FloatArray:  # (cells, terms)
        z = self.alone(rows)
        return np.column_stack([np.ones(len(rows)), z, self.products(z)])


@dataclass(frozen=True)
class Design:
    """What a column's tilt depends on, and which aspects of a forecast it moves.

    A few far values would decide a skewed feature's square and products, so those are of its normal scores.
    It enters alone in both forms, since an analysis may be linear in either.
    """

    terms: Terms
    scores: dict[int, tuple[FloatArray, FloatArray]]  # by place among the chosen: values, and their scores
    widest: float  # the standard deviation of the given cells' widest forecasts

    @classmethod
    def of(cls, terms: Terms, rows: FloatArray, given: Forecast) -> Self:
        scores = {}
        for at, z in enumerate(terms.features(rows)[:, terms.chosen[:CURVED]].T):
            z = z[~np.isnan(z)]
            values, first = np.unique(z, return_index=True)
            if len(values) > 2:
                normal = ndtri((average_ranks(z) - 0.5) / len(z))
                normal = z.mean() + z.std() * (normal - normal.mean()) / normal.std()
                if np.square(normal - z).mean() > SKEWED:
                    scores[at] = values, normal[first]
        return cls(terms, scores, float(np.quantile(_deviation(given), WIDEST)) if len(given) else np.inf)

    def __call__(self, rows: FloatArray) -> FloatArray:  # (cells, terms)
        z = self.terms.alone(rows)
        scored = z.copy()
        for at, (values, scores) in self.scores.items():
            scored[:, at] = np.interp(z[:, at], values, scores)
        skews = (z - scored)[:, list(self.scores)]
        return np.column_stack([np.ones(len(rows)), scored, skews, self.terms.products(scored)])

    def aspects(self, forecast: Forecast, values: FloatArray) -> FloatArray:
        """(cells, values, aspects): which label each value is, or how high and how far out it lies."""
        if self.terms.labels is not None:
            return np.asarray(values[..., None] == self.terms.labels, float)
        # A truth beyond the forecast's reach counts as its end: no tilt could put weight there.
        reached, deviation = (
            values.clip(forecast.values[:, :1], forecast.values[:, -1:]),
            _deviation(forecast),
        )
        z = ((reached / 2 - forecast.mean()[:, None] / 2) / deviation * 2).clip(-MAX_Z, MAX_Z)
        # A forecast that was widened beyond the fitted range has the model's doubt in it already.
        z *= np.minimum(self.widest, deviation) / deviation
        return np.stack([z, z * z / 2], axis=2)

    def prior_spread(self) -> FloatArray:  # (terms, aspects)
        terms = self.terms
        counts = [1 + len(terms.chosen) + len(self.scores), terms.pairs.shape[1]]
        by_term = PRIOR_SPREAD * np.repeat([1, PRODUCT_SHARE], counts)
        by_term[1:] *= TOTAL_SPREAD / max(TOTAL_SPREAD, float(np.linalg.norm(by_term[1:])))
        if terms.labels is not None:
            return np.tile(2 * by_term[:, None], len(terms.labels))
        width = np.full(len(by_term), FIXED)
        width[0], width[1 : 1 + min(CURVED, len(terms.chosen))] = PRIOR_SPREAD / 2, PRIOR_SPREAD * WIDTH_SHARE
        return np.column_stack([by_term, width])


@dataclass(frozen=True)
class ParameterDraws:
    """One column's tilt in each completed table."""

    design: Design
    coefficients: FloatArray  # (tables, terms, aspects)
    covariance: FloatArray  # of the posterior, for the coefficients flattened

    @classmethod
    def drawn(
        cls,
        terms: Terms,
        rows: FloatArray,
        forecast: Forecast,
        truth: FloatArray,
        unseen: float,
        rng: np.random.Generator,
        tables: int,
    ) -> Self:
        """From the normal approximation to the posterior. `truth` is NaN for the cells that are blank.

        `unseen` counts the cells that the model learned from beyond those here. They are taken to agree
        with it, and so hold the tilt near zero.
        """
        given = ~np.isnan(truth)
        designed = Design.of(terms, rows, forecast[given])
        design, spread = designed(rows), designed.prior_spread()
        aspects = designed.aspects(forecast, forecast.values)
        prior = np.diag(spread.ravel() ** -2.0)
        if unseen:
            prior += unseen / len(rows) * _information(design, aspects, forecast.weights)

        design, aspects, forecast = design[given], aspects[given], forecast[given]
        observed = designed.aspects(forecast, truth[given, None])[:, 0]
        estimate = np.zeros(spread.size)
        for _ in range(NEWTON_STEPS):
            weights = _tilted(forecast.weights, aspects, design @ estimate.reshape(spread.shape))
            surplus = design.T @ (observed - (weights[:, None] @ aspects)[:, 0])
            factor = scipy.linalg.cho_factor(prior + _information(design, aspects, weights))
            step = scipy.linalg.cho_solve(factor, surplus.ravel() - prior @ estimate)
            estimate += step * LONGEST_STEP / np.abs(step).max(initial=LONGEST_STEP)
        noise = scipy.linalg.solve_triangular(factor[0], rng.standard_normal((tables, spread.size)).T).T
        some = slice(CENTRING_ROWS)
        sample = design[some], aspects[some], forecast[some], estimate.reshape(spread.shape)
        centred = 1 if terms.labels is None else len(terms.labels)
        coefficients = _centred(*sample, noise.reshape(tables, *spread.shape), centred)
        return cls(designed, coefficients, scipy.linalg.cho_solve(factor, np.eye(spread.size)))

    def apply(self, forecast: Forecast, rows: FloatArray, table: IntArray) -> FloatArray:
        """Each cell's weights, tilted by the coefficients of the completed `table` that it belongs to."""
        design, aspects = self.design(rows), self.design.aspects(forecast, forecast.values)
        weights = _tilted(forecast.weights, aspects, (design[:, None] @ self.coefficients[table])[:, 0])
        if self.design.terms.labels is not None:
            return weights
        # The estimate is off by as much as the tables' coefficients vary, so a cell's mean has that twice.
        doubt = 2 * (design @ self.covariance[::2, ::2] * design).sum(axis=1, keepdims=True)
        return _narrowed(weights, aspects[..., 0], doubt)


def _deviation(forecast: Forecast) -> FloatArray:  # (cells, 1), never 0
    unit = np.abs(forecast.values).max(axis=1, keepdims=True).clip(min=1e-290)  # so that squares stay finite
    misses = forecast.values / unit - forecast.mean()[:, None] / unit
    return np.asarray(unit * (np.sqrt((forecast.weights * misses**2).sum(axis=1, keepdims=True)) + 1e-12))


def _narrowed(weights: FloatArray, z: FloatArray, doubt: FloatArray) -> FloatArray:
    """Take out of each forecast's variance what `doubt`, the variance of its pull, adds. Its mean stays.

    Draws would otherwise vary more than the column does, and that noise weakens its effect in any analysis.
    """

    def mean(values: FloatArray) -> FloatArray:
        return np.asarray((weights * values).sum(axis=1, keepdims=True))

    z = z - mean(z)
    variance = mean(z * z) + 1e-12
    farness = z * (z - mean(z * z * z) / variance) - variance  # unrelated to z, and so 0 with two values
    share = (doubt * variance).clip(max=MOST_NARROWING)
    pull = share / (1 - share) * variance / np.maximum(mean(farness**2), 2 * variance**2)
    return _tilted(weights, farness[..., None], -pull)


def _centred(
    design: FloatArray,
    aspects: FloatArray,
    forecast: Forecast,
    estimate: FloatArray,
    noise: FloatArray,
    centred: int,
) -> FloatArray:
    """Each table's coefficients, with intercepts that keep the given cells' average where it should be.

    That goes for the first `centred` aspects. Odds are convex, so noise in the slopes would raise a rare
    label's share in every table. The true posterior lowers the intercept to match, which its normal
    approximation cannot do.
    """
    coefficients, pull = estimate + noise, design @ estimate
    if not aspects.size:
        return coefficients
    information = _information(design, aspects, _tilted(forecast.weights, aspects, pull))[:centred]
    ones, moved, ridge = design[:, :1], aspects[..., :centred], np.eye(centred) * 1e-3
    longest = 1 / max(1, np.abs(moved).max())  # so that no step changes any odds by much

    def total(weights: FloatArray) -> FloatArray:
        return np.asarray((weights[:, None] @ moved).sum(axis=0)[0])

    for own, each in zip(coefficients, noise, strict=True):
        alike = np.zeros(aspects.shape[2])  # the part of the noise that an intercept could stand for
        alike[:centred] = np.linalg.solve(information[:, :centred] + ridge, information @ each.ravel())
        wanted = total(_tilted(forecast.weights, aspects, pull + alike))
        for _ in range(CENTRING_STEPS):
            weights = _tilted(forecast.weights, aspects, design @ own)
            step = np.linalg.solve(_information(ones, moved, weights) + ridge, wanted - total(weights))
            own[0, :centred] += step.clip(-longest, longest)
    return coefficients


def _tilted(weights: FloatArray, aspects: FloatArray, pull: FloatArray) -> FloatArray:
    tilted = weights * np.exp((aspects @ pull[..., None])[..., 0].clip(-STEEPEST, STEEPEST))
    return np.asarray(tilted / tilted.sum(axis=1, keepdims=True))


def _information(design: FloatArray, aspects: FloatArray, weights: FloatArray) -> FloatArray:
    """Fisher's, for the coefficients flattened from (terms, aspects)."""
    centred = aspects - weights[:, None] @ aspects
    covariance = (centred * weights[..., None]).mT @ centred  # (cells, aspects, aspects)
    blocks = np.tensordot(design[:, :, None, None] * covariance[:, None], design, axes=(0, 0))
    size = design.shape[1] * aspects.shape[2]
    return np.asarray(blocks.transpose(0, 1, 3, 2).reshape(size, size))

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
from scipy.special import softmax

from treb.arrays import FloatArray, IntArray
from treb.engines.forecast import Forecast
from treb.features import FARTHEST, Features, common_labels, most_related
from treb.gaussian import Gaussian

MOST_TERMS = 40
CELLS_PER_TERM = 5  # and twice as many for a product
CURVED = 4  # the features most related to the column also enter as squares and products
PRIOR_SPREAD = 0.5  # of a coefficient, in forecast standard deviations per feature's; twice that in log odds
# Of the whole tilt, likewise. Many wide priors add up to a belief in wild forecasts, and where few cells
# contradict it, as with a rare label, the draws have far too many of that label.
TOTAL_SPREAD = 1.0
PRODUCT_SHARE = 0.25  # of that, for a square or a product, of which there are many
FIXED = 1e-4  # the prior spread of a coefficient that is not wanted
NEWTON_STEPS, LONGEST_STEP = 6, 0.5
CENTRING_ROWS, CENTRING_STEPS = 500, 3
EM_ROWS, EM_ROUNDS = 2000, 5


@dataclass(frozen=True)
class Terms:
    """What a column's tilt depends on, and which aspects of a forecast it moves."""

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

    def design(self, rows: FloatArray) -> FloatArray:  # (cells, terms)
        z, _ = self.joint.predict(self.features(rows)[:, self.chosen])
        products = (z[:, self.pairs[0]] * z[:, self.pairs[1]]).clip(-2 * FARTHEST, 2 * FARTHEST)
        return np.column_stack([np.ones(len(rows)), z, products])

    def aspects(self, forecast: Forecast, values: FloatArray) -> FloatArray:
        """(cells, values, aspects): which label each value is, or how high and how far out it lies."""
        if self.labels is not None:
            return np.asarray(values[..., None] == self.labels, float)
        unit = np.abs(forecast.values).max(axis=1, keepdims=True) + np.finfo(float).tiny
        mean = forecast.mean()[:, None] / unit
        variance = (forecast.weights * (forecast.values / unit - mean) ** 2).sum(axis=1, keepdims=True)
        # A truth beyond the forecast's reach counts as its end: no tilt could put weight there.
        reached = values.clip(forecast.values[:, :1], forecast.values[:, -1:]) / unit
        z = ((reached - mean) / (np.sqrt(variance) + 1e-12)).clip(-FARTHEST, FARTHEST)
        return np.stack([z, z**2 / 2], axis=2)

    def prior_spread(self) -> FloatArray:  # (terms, aspects)
        by_term = PRIOR_SPREAD * np.repeat([1, PRODUCT_SHARE], [1 + len(self.chosen), self.pairs.shape[1]])
        by_term[1:] *= TOTAL_SPREAD / max(TOTAL_SPREAD, float(np.linalg.norm(by_term[1:])))
        if self.labels is not None:
            return np.tile(2 * by_term[:, None], len(self.labels))
        width = np.full(len(by_term), FIXED)
        width[0] = PRIOR_SPREAD / 2  # it moves alike in every row
        return np.column_stack([by_term, width])


@dataclass(frozen=True)
class Tilts:
    """One column's tilt in each completed table."""

    terms: Terms
    coefficients: FloatArray  # (tables, terms, aspects)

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
        design, spread, given = terms.design(rows), terms.prior_spread(), ~np.isnan(truth)
        aspects = terms.aspects(forecast, forecast.values)
        prior = np.diag(spread.ravel() ** -2.0)
        prior += unseen / len(rows) * _information(design, aspects, forecast.weights)

        design, aspects, forecast = design[given], aspects[given], forecast[given]
        observed = terms.aspects(forecast, truth[given, None])[:, 0]
        estimate = np.zeros(spread.size)
        for _ in range(NEWTON_STEPS):
            weights = _tilted(forecast, aspects, design @ estimate.reshape(spread.shape))
            surplus = design.T @ (observed - (weights[:, None] @ aspects)[:, 0])
            factor = scipy.linalg.cho_factor(prior + _information(design, aspects, weights))
            step = scipy.linalg.cho_solve(factor, surplus.ravel() - prior @ estimate)
            estimate += step * LONGEST_STEP / np.abs(step).max(initial=LONGEST_STEP)
        noise = scipy.linalg.solve_triangular(factor[0], rng.standard_normal((tables, spread.size)).T).T
        some = slice(CENTRING_ROWS)
        sample = design[some], aspects[some], forecast[some], estimate.reshape(spread.shape)
        centred = 1 if terms.labels is None else len(terms.labels)
        return cls(terms, _centred(*sample, noise.reshape(tables, *spread.shape), centred))

    def apply(self, forecast: Forecast, rows: FloatArray, table: IntArray) -> Forecast:
        """Tilt each cell's forecast by the coefficients of the completed `table` that it belongs to."""
        pull = (self.terms.design(rows)[:, None] @ self.coefficients[table])[:, 0]
        aspects = self.terms.aspects(forecast, forecast.values)
        return Forecast(forecast.values, _tilted(forecast, aspects, pull))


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
    information = _information(design, aspects, _tilted(forecast, aspects, pull))[:centred]
    ones, moved, ridge = design[:, :1], aspects[..., :centred], np.eye(centred) * 1e-3
    longest = 1 / max(1, np.abs(moved).max())  # so that no step changes any odds by much

    def total(weights: FloatArray) -> FloatArray:
        return np.asarray((weights[:, None] @ moved).sum(axis=0)[0])

    for own, each in zip(coefficients, noise, strict=True):
        alike = np.zeros(aspects.shape[2])  # the part of the noise that an intercept could stand for
        alike[:centred] = np.linalg.solve(information[:, :centred] + ridge, information @ each.ravel())
        wanted = total(_tilted(forecast, aspects, pull + alike))
        for _ in range(CENTRING_STEPS):
            weights = _tilted(forecast, aspects, design @ own)
            step = np.linalg.solve(_information(ones, moved, weights) + ridge, wanted - total(weights))
            own[0, :centred] += step.clip(-longest, longest)
    return coefficients


def _tilted(forecast: Forecast, aspects: FloatArray, pull: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore"):
        return np.asarray(softmax(np.log(forecast.weights) + (aspects @ pull[..., None])[..., 0], axis=1))


def _information(design: FloatArray, aspects: FloatArray, weights: FloatArray) -> FloatArray:
    """Fisher's, for the coefficients flattened from (terms, aspects)."""
    centred = aspects - weights[:, None] @ aspects
    covariance = (centred * weights[..., None]).mT @ centred  # (cells, aspects, aspects)
    blocks = np.tensordot(design[:, :, None, None] * covariance[:, None], design, axes=(0, 0))
    size = design.shape[1] * aspects.shape[2]
    return np.asarray(blocks.transpose(0, 1, 3, 2).reshape(size, size))

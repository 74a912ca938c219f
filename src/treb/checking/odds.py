"""The odds that an observed cell is wrong, given its forecast.

Each kind of mistake has a prior, which is multiplied by how much better it explains the value than the
forecast does. So a rare value is suspect only if the rest of its row makes it unlikely, or if a typo, such as
a misplaced decimal point, would explain it.
"""

import math
import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from treb.engines.forecast import Forecast
from treb.table.domain import is_code_like
from treb.table.encoding import YEAR, snap_to_domain
from treb.table.schema import Column, Kind
from treb.table.values import DAY
from treb.util.arrays import BoolArray, FloatArray

# The priors are a few times what a careless table has, since a miss costs more than a second look.
MIX_UP_PRIOR = 0.015  # some other value of the same column
OUTLIER_PRIOR = 0.002  # any number at all
OUTLIER_LOG_SPAN = 20.0  # the range of "any number", on the log scale
# The prior of each typo, by the factor that corrects it.
TYPO_PRIORS = {0.1: 0.025, 10: 0.002, 0.01: 0.004, 100: 0.001, 0.001: 0.004, 1000: 0.001, -1: 0.003}
OFF_GRID_LIKELIHOOD = 0.01  # of a correction that needs more decimals than the column has
WRONG_YEAR_PRIOR = 0.006  # for each of the errors below
YEAR_ERRORS = (-100, -10, -1, 1, 10, 100)
MAX_TYPO_ODDS = 100.0  # beyond these, the forecast is more likely at fault
MAX_CORRECTION_MISS = 0.25  # how far outside its interval a suggested value may lie, in interval widths

# A rare label is a misspelling if it resembles a common one.
MISSPELLING_ODDS = 20.0  # if the row calls for the common label
MAX_MISSPELLED_SHARE = 0.02
MIN_COUNT_RATIO = 5  # of the common label to the rare one
MIN_SIMILARITY = 0.75  # difflib's ratio
MAX_LABELS_COMPARED = 200
SHORT_OR_DIGITS = re.compile(r"\d+|\b\w{1,2}\b|[-+<>]")

# Forecasts are not trusted in full. For mix-ups, they are smoothed on the scale of normal scores.
MIN_UNPREDICTABLE_SHARE = 0.001  # of the correct cells, which no forecast would expect
MAX_ERROR_SHARE = 0.03  # of a column; if more cells look wrong, the forecasts are at fault
BANDWIDTH_SHARE = 0.4  # of a forecast's spread
MIN_BANDWIDTH = 0.02
MIN_CLIPPED_SCORE = 1.9  # a forecast this far out was clipped to the column's range...
MIN_CLIPPED_WEIGHT = 0.8  # ...if it has this much weight at one end
# For typos, a forecast becomes a t distribution with a scale for each side, plus a little of its column's.
SIDE_WEIGHT = 0.4  # in a side's scale: of that side of the 90% interval
WIDTH_WEIGHT = 0.1  # of the whole interval
STEP_WEIGHT = 0.4  # of the step of the last digit
MARGINAL_WEIGHT = 0.01


class ErrorModel:
    """The mistakes that one column may hold. Its `observed` values include the wrong ones."""

    def __init__(self, column: Column, observed: FloatArray) -> None:
        self.column = column
        self.observed = np.sort(observed)
        self._unpredictable_share = MIN_UNPREDICTABLE_SHARE

    def discount_forecasts(self, flagged: int) -> None:
        """Trust the forecasts less if they flagged more cells than even a careless table would have wrong."""
        plausible = MAX_ERROR_SHARE * len(self.observed)
        excess = flagged - plausible - 2 * plausible**0.5 - 1
        self._unpredictable_share = max(MIN_UNPREDICTABLE_SHARE, excess / len(self.observed))

    @np.errstate(all="ignore")
    def odds(self, forecast: Forecast, values: FloatArray) -> FloatArray:
        """Return the odds that each value is wrong."""
        forecast = snap_to_domain(forecast, self.column.domain)
        below, through = self._ranks(values)
        share = through - below  # of the column, which is how likely a mix-up is to give this value
        if self.column.variable.labels:
            probability = forecast.between(values, values)
        else:
            probability = self._rank_probability(forecast, below, through)
        odds = MIX_UP_PRIOR * share / (probability + self._unpredictable_share * share)
        if self.column.variable.labels and self.column.kind is Kind.CATEGORY:
            for misspelled, intended in self._misspellings.items():
                rows = values == misspelled
                codes = np.full(rows.sum(), intended)
                odds[rows] += MISSPELLING_ODDS * forecast[rows].between(codes, codes)
        elif not self.column.variable.labels and not self.column.labels:
            odds += self._typo_odds(forecast, values)
        return np.asarray(odds)

    @np.errstate(all="ignore")
    def marginal_odds(self, values: FloatArray) -> FloatArray:
        """Return the odds of a typo without looking at the row, with the whole column as the forecast."""
        count = len(self._nonzero)
        column = Forecast(self._nonzero[None], np.full((1, count), 1 / count))
        return np.where(values == 0, 0, self._typo_odds(column, values))

    def _ranks(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the shares of the column that lie below each value, and at or below it."""
        below = self.observed.searchsorted(values)
        through = self.observed.searchsorted(values, side="right")
        room = 0.4 * (below == through)  # a value that the column lacks gets some width too
        count = len(self.observed) + 1
        return (below + 0.5 - room) / count, (through + 0.5 + room) / count

    def _rank_probability(self, forecast: Forecast, below: FloatArray, through: FloatArray) -> FloatArray:
        """Return the forecast's probability of a range of ranks. Ranks suit any shape of column."""
        distinct = np.unique(self.observed)
        scores = np.interp(forecast.values, distinct, ndtri(np.mean(self._ranks(distinct), axis=0)))
        centre = (scores * forecast.weights).sum(axis=1, keepdims=True)
        spread = np.sqrt(((scores - centre) ** 2 * forecast.weights).sum(axis=1, keepdims=True))
        # A forecast that is piled up at an end of the column was clipped there, and is not really certain.
        weight_at_low = (forecast.weights * (scores - scores[:, :1] < MIN_BANDWIDTH)).sum(axis=1)
        weight_at_high = (forecast.weights * (scores[:, -1:] - scores < MIN_BANDWIDTH)).sum(axis=1)
        is_piled = np.maximum(weight_at_low, weight_at_high)[:, None] > MIN_CLIPPED_WEIGHT
        is_clipped = is_piled & (np.abs(centre) > MIN_CLIPPED_SCORE)
        bandwidth = np.where(is_clipped, 1, BANDWIDTH_SHARE * spread + MIN_BANDWIDTH)
        low = (ndtri(below)[:, None] - scores) / bandwidth
        high = (ndtri(through)[:, None] - scores) / bandwidth
        return np.asarray((forecast.weights * (_t_cdf(high) - _t_cdf(low))).sum(axis=1))

    def _typo_odds(self, forecast: Forecast, values: FloatArray) -> FloatArray:
        """Return the odds that each value is an outlier, or has the wrong scale, sign or year."""
        density = self._heavy_tailed_density(forecast)
        density_if_wrong = OUTLIER_PRIOR / OUTLIER_LOG_SPAN * self._log_scale_slope(values)
        if self.column.kind is Kind.NUMBER:
            has_negatives = self.observed[len(self.observed) // 50] < 0
            for factor, prior in TYPO_PRIORS.items():
                corrected = values * factor
                is_possible = ((corrected > 0) | has_negatives) & (np.abs(corrected) > self._step / 2)
                weight = abs(factor) * is_possible
                if (
                    0 < factor < 1 and self._step
                ):  # this typo leaves final zeros, which few correct values have
                    round_share = max(_on_grid(self._nonzero * factor, self._step).mean(), factor)
                    is_round = _on_grid(corrected, self._step)
                    weight = weight * np.where(is_round, 1 / round_share, OFF_GRID_LIKELIHOOD)
                density_if_wrong += prior * weight * density(corrected)
        elif self.column.kind is Kind.DATE:
            for years in YEAR_ERRORS:
                density_if_wrong += WRONG_YEAR_PRIOR * density(values - years * YEAR)
        return np.nan_to_num(density_if_wrong / density(values)).clip(max=MAX_TYPO_ODDS)

    def _heavy_tailed_density(self, forecast: Forecast) -> Callable[[FloatArray], FloatArray]:
        """Return a density for the forecast which, unlike ranks, can say how far out a value lies."""
        scaled = Forecast(self._to_log_scale(forecast.values), forecast.weights)
        low, centre, high = (scaled.quantile(level) for level in (0.05, 0.5, 0.95))
        step = STEP_WEIGHT * self._step
        scaled_step = step * self._log_scale_slope(forecast.quantile(0.5))
        left = np.hypot(WIDTH_WEIGHT * (high - low) + SIDE_WEIGHT * (centre - low), scaled_step)
        right = np.hypot(WIDTH_WEIGHT * (high - low) + SIDE_WEIGHT * (high - centre), scaled_step)

        column_low, column_centre, column_high = np.quantile(
            self._to_log_scale(self._nonzero), [0.05, 0.5, 0.95]
        )
        column_step = step * self._log_scale_slope(np.asarray(np.median(self._nonzero)))
        column_spread = np.hypot((column_high - column_low) / 3.3, column_step)  # 90% spans 3.3 deviations
        # If the interval is one point, as for an amount that is mostly 0, the column takes the other weight.
        column_weight = MARGINAL_WEIGHT + (low == high) * (1 - scaled.between(low, high))

        def density(numbers: FloatArray) -> FloatArray:
            points = self._to_log_scale(numbers)
            by_row = (
                _t_density((points - centre) / np.where(points < centre, left, right)) * 2 / (left + right)
            )
            by_column = _t_density((points - column_centre) / column_spread) / column_spread
            mixture = np.nan_to_num(by_row) + column_weight * np.nan_to_num(by_column)
            return np.asarray(mixture * self._log_scale_slope(numbers))

        return density

    def _log_scale_slope(self, values: FloatArray) -> FloatArray:
        return np.asarray(1 / np.hypot(self._unit, values - self._origin))

    def _to_log_scale(self, values: FloatArray) -> FloatArray:
        """Transform like a logarithm, but also take zero and negative numbers."""
        return np.asarray(np.arcsinh((values - self._origin) / self._unit))

    @cached_property
    def novelty(self) -> float:
        """The Good-Turing estimate of the chance that a correct value differs from all the others."""
        _, counts = np.unique(self.observed, return_counts=True)
        return float(((counts == 1).sum() + 0.5) / len(self.observed))

    @cached_property
    def _nonzero(self) -> FloatArray:
        return self.observed[self.observed != 0] if self.observed.any() else self.observed

    @cached_property
    def _origin(self) -> float:
        return float(np.median(self.observed)) if self.column.kind is Kind.DATE else 0.0

    @cached_property
    def _unit(self) -> float:
        """The size below which the log scale is linear."""
        sizes = np.abs(self.observed - self._origin)
        is_signed = self.observed[len(self.observed) // 20] < self._origin
        return float(np.quantile(sizes[sizes > 0], 0.5 if is_signed else 0.1))

    @cached_property
    def _step(self) -> float:
        """The place value of the last digit of most values, or 0 if they are not rounded."""
        if self.column.kind is Kind.DATE:
            return self.column.domain.step
        steps = 10.0 ** np.arange(6, -7, -1)
        return float(next((step for step in steps if _on_grid(self._nonzero, step).mean() >= 0.8), 0))

    @cached_property
    def _misspellings(self) -> dict[int, int]:
        """For each rare label's code, the code of a common label that is spelled nearly alike."""
        counts = np.bincount(self.observed.astype(int), minlength=len(self.column.labels))
        texts = [str(label).casefold() for label in self.column.labels]
        common = (-counts).argsort(kind="stable")[:MAX_LABELS_COMPARED].tolist()
        intended = {}
        for rare in np.flatnonzero(counts <= max(1, MAX_MISSPELLED_SHARE * len(self.observed))).tolist():
            commoner = {
                texts[code]: code for code in common if counts[code] >= MIN_COUNT_RATIO * counts[rare]
            }
            close = [text for text in _transpositions(texts[rare]) if text in commoner]
            close = close or get_close_matches(texts[rare], commoner, 1, MIN_SIMILARITY)
            # "Site 12" and "Site 13" are two labels, and so are "Type A" and "Type B".
            if close and SHORT_OR_DIGITS.findall(close[0]) == SHORT_OR_DIGITS.findall(texts[rare]):
                intended[rare] = commoner[close[0]]
        return intended

    @np.errstate(all="ignore")
    def cause(self, value: float, lower: float, upper: float) -> str | None:
        """Describe the typo, if any, that would have turned a value near the interval into this one."""
        if self.column.kind is Kind.CATEGORY:
            meant = self._misspellings.get(int(value))
            return None if meant is None else f"perhaps a misspelling of {self.column.labels[meant]!r}"
        if self.column.kind is Kind.DATE:
            years = np.rint((value - (lower + upper) / 2) / YEAR)
            is_near = lower - DAY <= value - years * YEAR <= upper + DAY and upper - lower < YEAR / 4
            return "perhaps the wrong year" if years and is_near else None
        if self.column.kind is not Kind.NUMBER:
            return None
        if self.column.fences.is_excluded(np.array([value]))[0] and is_code_like(value):
            return "perhaps a code for no answer"
        reach = MAX_CORRECTION_MISS * (upper - lower) + self._step / 2 + 1e-9 * abs(upper)
        if abs(value - np.clip(value, lower, upper)) <= reach:
            return None
        for corrected, typo in _corrections(value):
            is_typable = not self._step or _on_grid(np.array(corrected), self._step)
            if lower - reach <= corrected <= upper + reach and corrected and is_typable:
                return f"perhaps {corrected:.12g} {typo}"
        return None


def _corrections(value: float) -> Iterator[tuple[float, str]]:
    """Yield the values that might have been meant, each with its typo. Common typos come first."""
    yield -value, "with the wrong sign"
    for power in (10, 100, 1000, 10**6):
        yield value / power, f"times {power:,}"
        yield value * power, f"divided by {power:,}"
    for text in _transpositions(f"{abs(value):.12g}"):
        if "e" not in text:
            yield math.copysign(float(text), value), "with two digits swapped"


def _transpositions(text: str) -> Iterator[str]:
    """Yield the text with each pair of neighbouring letters or digits swapped."""
    for at in range(len(text) - 1):
        if text[at : at + 2].isalnum():
            yield text[:at] + text[at + 1] + text[at] + text[at + 2 :]


def _t_density(t: FloatArray) -> FloatArray:
    """Return the density of Student's t with 5 degrees of freedom."""
    return np.asarray(0.38 * (1 + t**2 / 5) ** -3)


def _t_cdf(t: FloatArray) -> FloatArray:
    """Return the CDF, minus 0.5, of Student's t with 4 degrees of freedom, which has a closed form."""
    bounded = t / np.sqrt(4 + t**2)
    return np.asarray(bounded * (3 - bounded**2) / 4)


def _on_grid(values: FloatArray, step: float) -> BoolArray:
    steps = values / step
    return np.asarray(np.abs(steps - np.rint(steps)) <= 1e-6 * np.abs(steps).clip(max=1e3))

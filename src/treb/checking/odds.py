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
from scipy.special import ndtr

from treb.engines.forecast import Forecast
from treb.table.domain import is_code_like
from treb.table.encoding import YEAR
from treb.table.schema import Column, Kind
from treb.table.values import DAY
from treb.util.arrays import BoolArray, FloatArray

# The priors are a few times what a careless table has, since a miss costs more than a second look.
MIX_UP_PRIOR = 0.015  # some other value of the same column
OUTLIER_PRIOR = 1e-4  # any number at all, for each unit of the log scale
TYPO_PRIORS = {0.1: 0.025, 10: 0.002, 0.01: 0.004, 100: 0.001, 0.001: 0.004, 1000: 0.001, -1: 0.003}
WRONG_YEAR_PRIOR, YEAR_ERRORS = 0.006, (-100, -10, -1, 1, 10, 100)
OFF_GRID_LIKELIHOOD = 0.01  # of a correction that needs more decimals than the column has
MAX_TYPO_ODDS = 100.0  # beyond these, the forecast is more likely at fault
MAX_CORRECTION_MISS = 0.25  # how far outside its interval a suggested value may lie, in interval widths

# A rare label is a misspelling if it resembles a common one.
MISSPELLING_ODDS = 20.0  # if the row calls for the common label
MAX_RARE_SHARE, MIN_COUNT_RATIO = 0.02, 5  # the ratio is of the common label to the rare one
MIN_SIMILARITY, MAX_WRONG_LETTERS, MAX_LABELS_COMPARED = 0.75, 2, 200
SHORT_OR_DIGITS = re.compile(r"\d+|\b\w{1,2}\b|[-+<>]")

# Forecasts are not trusted in full. A number's is smoothed, and mixed with a little of its column's.
UNPREDICTABLE_SHARE, COLUMN_WEIGHT = 0.001, 0.01  # against a mix-up, and against a typo
SPREAD_SHARE, COLUMN_SPREAD_SHARE, STEP_SHARE = 0.55, 0.01, 0.4  # in the bandwidth
LEVEL_EDGES = ndtr(np.linspace(-3, 3, 19))  # of the slices of a forecast, which are finer in its tails
Density = Callable[[FloatArray], FloatArray]


class ErrorModel:
    """The mistakes that one column may hold. Its `observed` values may include wrong ones."""

    def __init__(self, column: Column, observed: FloatArray) -> None:
        self.column = column
        self.observed = np.sort(observed)
        self._nonzero = self.observed[self.observed != 0] if observed.any() else observed
        self._origin = np.median(observed) if column.kind is Kind.DATE else 0
        sizes = np.abs(observed - self._origin)
        is_signed = self.observed[len(observed) // 20] < self._origin
        level = 0.5 if is_signed or column.labels else 0.1
        self._unit = (
            np.quantile(sizes[sizes > 0], level) if sizes.any() else 1
        )  # below it the scale is linear

    def to_log_scale(self, values: FloatArray) -> FloatArray:
        """Transform like a logarithm, but also take zero and negative numbers."""
        return np.asarray(np.arcsinh((values - self._origin) / self._unit))

    @np.errstate(all="ignore")
    def odds(self, forecast: Forecast, values: FloatArray) -> FloatArray:
        """Return the odds that each value is wrong."""
        # A mix-up takes another cell's value, so it cannot explain a unique label, and hardly a lone number.
        if self.column.variable.labels:
            probability, share = forecast.between(values, values), self.share(values, values, own=1)
            meant = np.array([self._misspellings.get(code, -1) for code in range(len(self.column.labels))])
            typo_odds = MISSPELLING_ODDS * forecast.between(*[meant[values.astype(int)]] * 2)
        else:
            density, bandwidth = self._smooth(forecast)
            reach = 1.5 * bandwidth / self._slope(values)
            probability = density(values) * 2 * reach
            share = self.share(values - reach, values + reach, own=0.6)
            typo_odds = self._typo_odds(lambda x: density(x) + COLUMN_WEIGHT * self._density(x), values)
        return np.nan_to_num(MIX_UP_PRIOR * share / (probability + UNPREDICTABLE_SHARE * share)) + typo_odds

    @np.errstate(all="ignore")
    def marginal_odds(self, values: FloatArray) -> FloatArray:
        """Return the odds of a typo without looking at the row."""
        if self.column.labels:
            return np.zeros(len(values))
        return np.where(values == 0, 0, self._typo_odds(self._density, values))

    def share(self, low: FloatArray, high: FloatArray, own: float = 0) -> FloatArray:
        """Return the share of the column in each range. It has at least one cell, less `own` of that."""
        count = self.observed.searchsorted(high, side="right") - self.observed.searchsorted(low)
        return np.asarray((count.clip(1) - own) / len(self.observed))

    def _typo_odds(self, density: Density, values: FloatArray) -> FloatArray:
        """Return the odds that each value is an outlier, or has the wrong scale, sign or year."""
        if_wrong = OUTLIER_PRIOR * self._slope(values) * (not self.column.labels)
        has_negatives = self.observed[len(self.observed) // 50] < 0
        for factor, prior in TYPO_PRIORS.items() if self.column.kind is Kind.NUMBER else ():
            meant = values * factor
            weight = abs(factor) * (((meant > 0) | has_negatives) & (np.abs(meant) > self._step / 2))
            if 0 < factor < 1 and self._step:  # this typo leaves final zeros, which few correct values have
                round_share = max(_on_grid(self._nonzero * factor, self._step).mean(), factor)
                weight = weight * np.where(_on_grid(meant, self._step), 1 / round_share, OFF_GRID_LIKELIHOOD)
            if_wrong += prior * weight * density(meant)
        for years in YEAR_ERRORS if self.column.kind is Kind.DATE else ():
            if_wrong += WRONG_YEAR_PRIOR * density(values - years * YEAR)
        return np.nan_to_num(if_wrong / density(values)).clip(max=MAX_TYPO_ODDS)

    def _smooth(self, forecast: Forecast) -> tuple[Density, FloatArray]:
        """Return a kernel density of each forecast on the log scale, and its bandwidth there."""
        weights = np.diff(LEVEL_EDGES)
        quantiles = forecast.quantiles(LEVEL_EDGES[1:] - weights / 2)
        centres = self.to_log_scale(quantiles)
        spread = np.sqrt((centres - (centres @ weights / weights.sum())[:, None]) ** 2 @ weights)
        median = quantiles[:, len(weights) // 2]
        step = STEP_SHARE * self._step * self._slope(median)
        bandwidth = np.hypot(SPREAD_SHARE * spread + COLUMN_SPREAD_SHARE * self._location[1], step)

        def density(values: FloatArray) -> FloatArray:
            kernels = _t_density((self.to_log_scale(values)[:, None] - centres) / bandwidth[:, None])
            return np.asarray(kernels @ weights / bandwidth * self._slope(values))

        return density, bandwidth

    def _density(self, values: FloatArray) -> FloatArray:
        """Return the column's own density, which a few wrong values do not move."""
        centre, spread = self._location
        return _t_density((self.to_log_scale(values) - centre) / spread) / spread * self._slope(values)

    def _slope(self, values: FloatArray) -> FloatArray:
        return np.asarray(1 / np.hypot(self._unit, values - self._origin))

    @cached_property
    def _location(self) -> tuple[float, float]:
        """The centre and the spread of the column on the log scale. 90% of it spans 3.3 deviations."""
        low, centre, high = np.quantile(self.to_log_scale(self._nonzero), [0.05, 0.5, 0.95])
        step = STEP_SHARE * self._step * self._slope(np.asarray(np.median(self._nonzero)))
        return centre, math.hypot((high - low) / 3.3, step)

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
        for rare in np.flatnonzero(counts <= max(1, MAX_RARE_SHARE * len(self.observed))).tolist():
            commoner = {
                texts[code]: code for code in common if counts[code] >= MIN_COUNT_RATIO * counts[rare]
            }
            close = [text for text in _transpositions(texts[rare]) if text in commoner]
            similarity = max(MIN_SIMILARITY, 1 - MAX_WRONG_LETTERS / max(1, len(texts[rare])))
            close = close or get_close_matches(texts[rare], commoner, 1, similarity)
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
    base = 1 + t * t / 5
    return np.asarray(0.38 / (base * base * base))


def _on_grid(values: FloatArray, step: float) -> BoolArray:
    steps = values / step
    return np.asarray(np.abs(steps - np.rint(steps)) <= 1e-6 * np.abs(steps).clip(max=1e3))

"""The odds that a given cell is wrong, from its forecast.

Each kind of mistake has a prior, which is multiplied by how much better it explains the value than the
forecast does. So a rare value is suspect only if its row speaks against it, or a slip would account for it.
"""

import math
import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from treb.engines.forecast import Forecast
from treb.table.codes import is_code_like
from treb.table.decoding import snap_to_domain
from treb.table.encoding import YEAR
from treb.table.schema import Column, Kind
from treb.table.values import DAY
from treb.util.arrays import BoolArray, FloatArray

# The priors: some other value of the column, any number at all, and a slip, by the factor that mends it.
# They are a few times what a careless table has, since a miss costs more than a second look.
MIX_UP, WILD = 0.015, 0.002
SLIPS = {0.1: 0.025, 10: 0.002, 0.01: 0.004, 100: 0.001, 0.001: 0.004, 1000: 0.001, -1: 0.003}
WRONG_YEAR, WRONG_YEARS = 0.006, (-100, -10, -1, 1, 10, 100)
MISSPELT = 20.0  # the odds, if the row calls for the label that it resembles
RARE_SHARE, RARER, ALIKE, MOST_SPELLINGS = 0.02, 5, 0.75, 200  # the third is difflib's ratio
SHORT_OR_DIGITS = re.compile(r"\d+|\b\w{1,2}\b|[-+<>]")
NEARBY = 0.25  # of an interval's width: how far outside it a mended value may lie

BLUR, LEAST_BLUR = 0.4, 0.02  # of a forecast's spread, and in normal scores
END, PILED = 1.9, 0.8  # a normal score, and a share of a forecast's weight
UNFORESEEN = 0.001  # the share of right cells that no forecast would foresee
CARELESS = 0.03  # the share of a column that mix-ups may take
FAR = 0.01  # the share that are only like their column
SIDE, WIDTH, STEP = 0.4, 0.1, 0.4  # a side's scale: from that side, the whole interval, and the last digit
OFF_GRID = 0.01  # a slip that needs more decimals than the column has is so much less likely
WILD_SPAN = 20.0  # on the scale of logarithms
SUREST = 100.0  # odds: beyond these, a forecast is more likely at fault


class Odds:
    """For one column, whose `given` values include the wrong ones."""

    def __init__(self, column: Column, given: FloatArray) -> None:
        self.column, self.given = column, np.sort(given)
        self._unforeseen = UNFORESEEN

    def allow_for(self, surprises: int) -> None:
        """More of them than a careless table would have are the forecasts' fault."""
        most = CARELESS * len(self.given)
        self._unforeseen = max(UNFORESEEN, (surprises - most - 2 * most**0.5 - 1) / len(self.given))

    @np.errstate(all="ignore")
    def of(self, forecast: Forecast, values: FloatArray) -> FloatArray:
        forecast, (below, through) = snap_to_domain(forecast, self.column.domain), self._ranks(values)
        share = through - below
        if self.column.variable.labels:
            odds = MIX_UP * share / (forecast.between(values, values) + self._unforeseen * share)
            for label, meant in self.respellings.items() if self.column.kind is Kind.CATEGORY else ():
                at = values == label
                odds[at] += MISSPELT * forecast[at].between(*np.full((2, at.sum()), meant))
            return odds
        odds = MIX_UP * share / (self._chance(forecast, below, through) + self._unforeseen * share)
        if not self.column.labels:
            odds += self._slips(forecast, values)
        return np.asarray(odds)

    @np.errstate(all="ignore")
    def by_itself(self, values: FloatArray) -> FloatArray:
        """The odds of a slip, with the column as the forecast."""
        count = len(self._ordinary)
        column = Forecast(self._ordinary[None], np.full((1, count), 1 / count))
        return np.where(values == 0, 0, self._slips(column, values))

    def _ranks(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        below, through = self.given.searchsorted(values), self.given.searchsorted(values, side="right")
        new = 0.4 * (below == through)  # a value that the column lacks has some room too
        return (below + 0.5 - new) / (len(self.given) + 1), (through + 0.5 + new) / (len(self.given) + 1)

    def _chance(self, forecast: Forecast, below: FloatArray, through: FloatArray) -> FloatArray:
        """Of a rank from `below` to `through`. Ranks take in any shape of column, and point masses too."""
        distinct = np.unique(self.given)
        scores = np.interp(forecast.values, distinct, ndtri(np.mean(self._ranks(distinct), axis=0)))
        centre = (scores * forecast.weights).sum(axis=1, keepdims=True)
        spread = np.sqrt(((scores - centre) ** 2 * forecast.weights).sum(axis=1, keepdims=True))
        # A forecast that is piled up at an end of the column was cut off there, and is not sure.
        piled = np.maximum(
            *(
                (forecast.weights * (end < LEAST_BLUR)).sum(axis=1)
                for end in (scores - scores[:, :1], scores[:, -1:] - scores)
            )
        )
        blur = np.where((np.abs(centre) > END) & (piled[:, None] > PILED), 1, BLUR * spread + LEAST_BLUR)
        low, high = ((ndtri(end)[:, None] - scores) / blur for end in (below, through))
        return np.asarray((forecast.weights * (_student_below(high) - _student_below(low))).sum(axis=1))

    def _slips(self, forecast: Forecast, values: FloatArray) -> FloatArray:
        """Ranks cannot say how far out a value lies, so here the forecast is a curve with long tails."""
        own = Forecast(self._scaled(forecast.values), forecast.weights)
        low, centre, high = (own.quantile(level) for level in (0.05, 0.5, 0.95))
        step = STEP * self._step * self._slope(forecast.quantile(0.5))
        sides = [np.hypot(WIDTH * (high - low) + SIDE * side, step) for side in (centre - low, high - centre)]
        least, middle, most = np.quantile(self._scaled(self._ordinary), [0.05, 0.5, 0.95])
        spread = np.hypot(
            (most - least) / 3.3, STEP * self._step * self._slope(np.asarray(np.median(self._ordinary)))
        )
        # As with an amount that is mostly nil, the forecast may have weight where the curve has none.
        elsewhere = FAR + (low == high) * (1 - own.between(low, high))

        def density(numbers: FloatArray) -> FloatArray:
            at = self._scaled(numbers)
            near = _student((at - centre) / np.where(at < centre, *sides)) * 2 / (sides[0] + sides[1])
            far = _student((at - middle) / spread) / spread
            return np.asarray((np.nan_to_num(near) + elsewhere * np.nan_to_num(far)) * self._slope(numbers))

        if_wrong = WILD / WILD_SPAN * self._slope(values)
        for factor, prior in SLIPS.items() if self.column.kind is Kind.NUMBER else ():
            mended = values * factor
            is_possible = (mended > 0) | (self.given[len(self.given) // 50] < 0)
            weight = abs(factor) * is_possible * (np.abs(mended) > self._step / 2)
            if 0 < factor < 1 and self._step:  # a slip leaves zeros at the end, which few right values have
                is_round = _on_grid(self._ordinary * factor, self._step).mean()
                weight = weight * np.where(_on_grid(mended, self._step), 1 / max(is_round, factor), OFF_GRID)
            if_wrong += prior * weight * density(mended)
        for years in WRONG_YEARS if self.column.kind is Kind.DATE else ():
            if_wrong += WRONG_YEAR * density(values - years * YEAR)
        return np.nan_to_num(if_wrong / density(values)).clip(max=SUREST)

    def _slope(self, values: FloatArray) -> FloatArray:
        return np.asarray(1 / np.hypot(self._unit, values - self._origin))

    def _scaled(self, values: FloatArray) -> FloatArray:
        """Like a logarithm, which also takes zero and negative numbers."""
        return np.asarray(np.arcsinh((values - self._origin) / self._unit))

    @cached_property
    def novelty(self) -> float:
        """The chance that a right value is none of the others, by Good and Turing's estimate."""
        return float(((np.unique(self.given, return_counts=True)[1] == 1).sum() + 0.5) / len(self.given))

    @cached_property
    def _ordinary(self) -> FloatArray:
        return self.given[self.given != 0] if self.given.any() else self.given

    @cached_property
    def _origin(self) -> float:
        return float(np.median(self.given)) if self.column.kind is Kind.DATE else 0.0

    @cached_property
    def _unit(self) -> float:
        sizes = np.abs(self.given - self._origin)
        is_signed = self.given[len(self.given) // 20] < self._origin
        return float(np.quantile(sizes[sizes > 0], 0.5 if is_signed else 0.1))

    @cached_property
    def _step(self) -> float:
        """That of the last digit of most values, or 0 if they are not rounded."""
        if self.column.kind is Kind.DATE:
            return self.column.domain.step
        steps = 10.0 ** np.arange(6, -7, -1)
        return float(next((step for step in steps if _on_grid(self._ordinary, step).mean() >= 0.8), 0))

    @cached_property
    def respellings(self) -> dict[int, int]:
        """By a rare label's code, that of a common one which is spelled nearly alike."""
        counts = np.bincount(self.given.astype(int), minlength=len(self.column.labels))
        texts = [str(label).casefold() for label in self.column.labels]
        common, found = (-counts).argsort(kind="stable")[:MOST_SPELLINGS].tolist(), {}
        for rare in np.flatnonzero(counts <= max(1, RARE_SHARE * len(self.given))).tolist():
            likes = {texts[code]: code for code in common if counts[code] >= RARER * counts[rare]}
            close = [each for each in _swaps(texts[rare]) if each in likes]
            close = close or get_close_matches(texts[rare], likes, 1, ALIKE)
            # "Site 12" and "Site 13" are two labels, and so are "Type A" and "Type B".
            if close and SHORT_OR_DIGITS.findall(close[0]) == SHORT_OR_DIGITS.findall(texts[rare]):
                found[rare] = likes[close[0]]
        return found

    @np.errstate(all="ignore")
    def cause(self, value: float, lower: float, upper: float) -> str | None:
        """The slip, if any, that would have made the value of one near the interval."""
        if self.column.kind is Kind.CATEGORY:
            meant = self.respellings.get(int(value))
            return None if meant is None else f"perhaps a misspelling of {self.column.labels[meant]!r}"
        if self.column.kind is Kind.DATE:
            years = np.rint((value - (lower + upper) / 2) / YEAR)
            is_near = lower - DAY <= value - years * YEAR <= upper + DAY and upper - lower < YEAR / 4
            return "perhaps the wrong year" if years and is_near else None
        if self.column.kind is not Kind.NUMBER:
            return None
        if self.column.fences.exclude(np.array([value]))[0] and is_code_like(value):
            return "perhaps a code for no answer"
        reach = NEARBY * (upper - lower) + self._step / 2 + 1e-9 * abs(upper)
        if abs(value - np.clip(value, lower, upper)) <= reach:
            return None
        for mended, slip in _mendings(value):
            is_typable = not self._step or _on_grid(np.array(mended), self._step)
            if lower - reach <= mended <= upper + reach and mended and is_typable:
                return f"perhaps {mended:.12g} {slip}"
        return None


def _mendings(value: float) -> Iterator[tuple[float, str]]:
    """The commoner slips come first."""
    yield -value, "with the wrong sign"
    for power in (10, 100, 1000, 10**6):
        yield value / power, f"times {power:,}"
        yield value * power, f"divided by {power:,}"
    for text in _swaps(f"{abs(value):.12g}"):
        if "e" not in text:
            yield math.copysign(float(text), value), "with two digits swapped"


def _swaps(text: str) -> Iterator[str]:
    """With two neighbouring letters or digits in the other order."""
    for at in range(len(text) - 1):
        if text[at : at + 2].isalnum():
            yield text[:at] + text[at + 1] + text[at] + text[at + 2 :]


def _student(misses: FloatArray) -> FloatArray:
    """The density of Student's t, with 5 degrees of freedom."""
    return np.asarray(0.38 * (1 + misses**2 / 5) ** -3)


def _student_below(misses: FloatArray) -> FloatArray:
    """The distribution function, less a half, with 4 degrees: that one has a quick closed form."""
    bounded = misses / np.sqrt(4 + misses**2)
    return np.asarray(bounded * (3 - bounded**2) / 4)


def _on_grid(values: FloatArray, step: float) -> BoolArray:
    steps = values / step
    return np.asarray(np.abs(steps - np.rint(steps)) <= 1e-6 * np.abs(steps).clip(max=1e3))

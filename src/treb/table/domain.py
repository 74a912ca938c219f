"""Which numbers a column may be filled with, and the way from any number to one of them."""

import math
import sys
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from treb.util.arrays import BoolArray, FloatArray

LARGEST = sys.float_info.max
EXACT_POWERS = 22  # of ten, that a float holds
MEAN_DECIMALS = 2  # a mean gets this many more decimals than its column uses
LONGEST_SCALE = 12  # values: a column with more has just not happened to take any others
DECIMALS_SAMPLE = 5_000  # a sample can only find too few decimals, and those are legal too


@dataclass(frozen=True)
class Domain:
    """Numbers within bounds, which may have to be round, evenly spaced, or among a few values."""

    low: float = -LARGEST
    high: float = LARGEST
    decimals: int | None = None
    values: tuple[float, ...] = ()  # ascending
    step: float = 0  # dates lie a whole number of steps from the origin
    origin: float = 0

    def nearest_valid(self, numbers: FloatArray) -> FloatArray:
        """The nearest legal number to each of `numbers`, which may have any shape."""
        if len(values := self._allowed):
            numbers = _nearest(values, numbers)
        if self.step:
            numbers = self.origin + np.rint((numbers - self.origin) / self.step) * self.step
        if self.decimals is None:
            return numbers.clip(self.low, self.high)
        low, high = _round_bounds(self.low, self.high, self.decimals)
        if low > high:  # no round number lies between the bounds, and the bounds matter more
            return numbers.clip(self.low, self.high)
        return _rounded(numbers.clip(low, high), self.decimals) + 0.0  # adding zero turns -0.0 into 0.0

    def round_at_random(self, numbers: FloatArray, chances: FloatArray) -> FloatArray:
        """The legal number just above or below each, so that uniform `chances` add no bias."""
        if len(values := self._allowed):
            places = np.interp(numbers, values, np.arange(len(values))) + chances
            return self.nearest_valid(np.take(values, places.astype(int), mode="clip"))
        return self.nearest_valid(numbers + (chances - 0.5) * self.spacing)

    @cached_property
    def _allowed(self) -> FloatArray:
        return np.array([value for value in self.values if self.low <= value <= self.high])

    @property
    def spacing(self) -> float:
        """The distance between neighbouring round values."""
        return self.step if self.decimals is None else 10.0**-self.decimals

    def within(self, limits: "Domain") -> Self:
        """What is legal here and also fits the `limits` of a dtype."""
        if limits.decimals is None and limits.low <= self.low <= self.high <= limits.high:
            return self
        low, high = (float(min(max(end, limits.low), limits.high)) for end in (self.low, self.high))
        decimals = min((each for each in (self.decimals, limits.decimals) if each is not None), default=None)
        return replace(self, low=low, high=high, decimals=decimals)

    def for_means(self) -> Self:
        """A mean may fall between the column's values."""
        decimals = None if self.decimals is None else self.decimals + MEAN_DECIMALS
        return replace(self, values=(), decimals=decimals)


class OpenDomain(Domain):
    """Between the least and the greatest of its few values it keeps to them, but it may go past both."""

    @classmethod
    def of(cls, domain: Domain) -> Domain:
        """A scale, such as 1 to 5, stays as it is."""
        kept = {field.name: getattr(domain, field.name) for field in fields(domain)}
        return cls(**kept) if len(domain.values) > LONGEST_SCALE else domain

    def nearest_valid(self, numbers: FloatArray) -> FloatArray:
        return np.where(
            self._is_past(numbers), self._plain.nearest_valid(numbers), super().nearest_valid(numbers)
        )

    def round_at_random(self, numbers: FloatArray, chances: FloatArray) -> FloatArray:
        past = self._plain.round_at_random(numbers, chances)
        return np.where(self._is_past(numbers), past, super().round_at_random(numbers, chances))

    @property
    def _plain(self) -> Domain:
        return Domain(self.low, self.high, self.decimals)

    def _is_past(self, numbers: FloatArray) -> BoolArray:
        return (numbers < self.values[0]) | (numbers > self.values[-1])


@lru_cache(maxsize=4096)
def _round_bounds(low: float, high: float, decimals: int) -> tuple[float, float]:
    scale = 10**decimals
    return math.ceil(Fraction(repr(low)) * scale) / scale, math.floor(Fraction(repr(high)) * scale) / scale


def _rounded(numbers: FloatArray, decimals: int) -> FloatArray:
    """NumPy's round is exact only while floats hold the scale and the scaled numbers. Python's is slow."""
    if 0 <= decimals <= 15 and (np.abs(numbers) < 10.0 ** (15 - decimals)).all():
        return numbers.round(decimals)
    if 0 <= decimals <= EXACT_POWERS:  # at the limit of a float's digits, where many are round already
        scale, is_coarse = 10.0**decimals, np.abs(numbers) >= 2**53 / 10.0**decimals
        steps = np.rint(np.where(is_coarse, 0, numbers) * scale)
        is_round = is_coarse | ((steps - 1) / scale == numbers) | ((steps + 1) / scale == numbers)
        return np.where(is_round, numbers, steps / scale)
    return np.reshape([round(number, decimals) for number in numbers.ravel().tolist()], numbers.shape)


def decimals_used(distinct: FloatArray) -> int:
    """The most decimals that any of the numbers prints with."""
    fractions = distinct[distinct != np.rint(distinct)]
    sample = fractions[:: len(fractions) // DECIMALS_SAMPLE + 1].tolist()
    texts = map(repr, sample)
    return max([len(t) - t.find(".") - 1 if "e" not in t else _decimals_of(t) for t in texts], default=0)


def _decimals_of(text: str) -> int:
    return -int(Decimal(text).as_tuple().exponent)


def _nearest(values: FloatArray, numbers: FloatArray) -> FloatArray:
    above = np.searchsorted(values, numbers).clip(max=len(values) - 1)
    lower, upper = values[(above - 1).clip(min=0)], values[above]
    nearer_lower = numbers / 2 - lower / 2 <= upper / 2 - numbers / 2  # halves never overflow
    nearest: FloatArray = np.where(nearer_lower, lower, upper)
    return nearest

"""The limits of a column's numbers: the `Domain` that a fill lies in, and `Fences` against bad values."""

import math
import re
import sys
from dataclasses import asdict, dataclass, replace
from decimal import ROUND_CEILING, Context, Decimal
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from treb.util.arrays import BoolArray, FloatArray, IntArray

MAX_FLOAT = sys.float_info.max
MAX_EXACT_INTEGER = 2**53  # above this, floats skip integers
MAX_EXACT_POWER = 22  # of ten, that a float holds exactly

MEAN_DECIMALS = 2  # a mean gets this many more decimals than its column uses
MAX_SCALE_VALUES = 12  # a rating scale has no more; a column with more could have taken others
MAX_DECIMALS_SAMPLE = 5_000  # a sample can only find too few decimals, and those are valid too
LAST_MINUTE, MIDNIGHT = 2359, 2400  # as HHMM

NINES = re.compile(r"-?(0\.)?9\.?9[9.]*[6-9]?")  # 99, -9.99, 9998: no other number is a code on sight
CODE_LIKE = re.compile(rf"{NINES.pattern}|-?(9[6-8]|9|6{{3,}}|7+|8+)|-([1-9]0*|1+|3276[78])")

# A jump is a value's distance from the median, as a multiple of the last ordinary value's.
CODE_JUMP = 1.5  # for a missing code that many cells hold
LONE_CODE_JUMP = 3  # for a missing code that few cells hold
OUTLIER_JUMP = 20  # for any number
NEW_ROWS_MARGIN = 5  # the fence lies this many times further, since new rows may have drifted
POPULATION_MARGIN = 1e9  # a second population is excluded only this many times further than an outlier
MIN_CODE_CELLS = 3  # a code in this many cells is no coincidence
FULL_EDGE_CELLS = 10  # a scale ends with this many cells, or one in this many, while a count fades out
MAX_SUSPECTS = 8  # more distinct values beyond a fence are a second population,
MAX_SUSPECT_SHARE = 0.01  # if they are also more than this share of the distinct values
MAX_UNTRIMMED_VALUES = 30  # with more distinct values, the last two do not count towards the tail's length


@dataclass(frozen=True)
class Domain:
    """Numbers within bounds, which may have to be round, evenly spaced, or among a few values."""

    low: float = -MAX_FLOAT
    high: float = MAX_FLOAT
    decimals: int | None = None
    values: tuple[float, ...] = ()  # if there are any, the only valid numbers, in ascending order
    step: float = 0  # dates lie a whole number of steps from the origin
    origin: float = 0
    is_clock: bool = False  # times of day that are written as HHMM, so that 1900 comes after 1859

    def nearest_valid(self, numbers: FloatArray) -> FloatArray:
        """Return the nearest valid number to each of `numbers`, which may have any shape."""
        if len(self._values_in_bounds):
            nearest = _nearest_among(self._values_in_bounds, numbers)
            numbers = np.where(self._may_be_unlisted(numbers), numbers, nearest)
        if self.is_clock:
            minutes = numbers.clip(0, MIDNIGHT) % 100
            numbers = np.where(minutes > 59, numbers - minutes + np.where(minutes < 80, 59, 100), numbers)
        if self.step:
            numbers = self.origin + np.rint((numbers - self.origin) / self.step) * self.step
        if self.decimals is None:
            return numbers.clip(self.low, self.high)
        low, high = _round_bounds_inwards(self.low, self.high, self.decimals)
        if low > high:  # no round number lies between the bounds, and the bounds matter more
            return numbers.clip(self.low, self.high)
        return _round_exactly(numbers.clip(low, high), self.decimals) + 0.0  # which turns -0.0 into 0.0

    def round_at_random(self, numbers: FloatArray, uniforms: FloatArray) -> FloatArray:
        """Round each number up or down to a valid one. With `uniforms` from 0 to 1, this adds no bias."""
        moved = numbers + (uniforms - 0.5) * self.spacing
        if len(values := self._values_in_bounds):
            indices = np.interp(numbers, values, np.arange(len(values))) + uniforms
            listed = np.take(values, indices.astype(int), mode="clip")
            moved = np.where(self._may_be_unlisted(numbers), moved, listed)
        return self.nearest_valid(moved)

    def _may_be_unlisted(self, numbers: FloatArray) -> BoolArray | bool:
        return False

    @cached_property
    def _values_in_bounds(self) -> FloatArray:
        return np.array([value for value in self.values if self.low <= value <= self.high])

    @property
    def spacing(self) -> float:
        """The distance between neighbouring round values."""
        return self.step if self.decimals is None else 10.0**-self.decimals

    def within(self, limits: "Domain") -> Self:
        """Return the part of this domain that also fits the `limits` of a dtype."""
        if limits.decimals is None and limits.low <= self.low <= self.high <= limits.high:
            return self
        low, high = (float(min(max(bound, limits.low), limits.high)) for bound in (self.low, self.high))
        decimals = [count for count in (self.decimals, limits.decimals) if count is not None]
        return replace(self, low=low, high=high, decimals=min(decimals, default=None))

    def with_clock_times(self, distinct: FloatArray) -> Self:
        """Keep to times of day, if a column's ascending values skip 60 to 99 in every hundred."""
        if self.decimals != 0 or distinct[0] < 0 or distinct[-1] > MIDNIGHT:
            return self
        hours, minutes = np.divmod(distinct, 100)
        if minutes.max() > 59:
            return self
        # Count the values in the half hours on either side of a gap. Multiples of 50 have none after one.
        before = ((minutes >= 30) & (hours < hours[-1])).sum()
        after = ((minutes > 0) & (minutes <= 30) & (hours > hours[0])).sum()
        if not _is_beyond_chance(2 * min(before, after), 0, chance=30 / 70):
            return self
        return replace(self, high=min(self.high, max(LAST_MINUTE, float(distinct[-1]))), is_clock=True)

    def for_means(self) -> Self:
        """Return the domain of a mean, which may fall between the column's values."""
        decimals = None if self.decimals is None else self.decimals + MEAN_DECIMALS
        return replace(self, values=(), decimals=decimals)


class OpenDomain(Domain):
    """A domain for extrapolation: it keeps to its listed values within their range, but may go beyond it."""

    @classmethod
    def from_domain(cls, domain: Domain) -> Domain:
        """Open a domain, unless it is a scale such as 1 to 5."""
        return cls(**asdict(domain)) if len(domain.values) > MAX_SCALE_VALUES else domain

    def _may_be_unlisted(self, numbers: FloatArray) -> BoolArray:
        return (numbers < self.values[0]) | (numbers > self.values[-1])


def decimals_used(distinct: FloatArray) -> int:
    """Return the most decimals that any of the numbers prints with."""
    fractions = distinct[distinct != np.rint(distinct)]
    sample = fractions[:: len(fractions) // MAX_DECIMALS_SAMPLE + 1].tolist()
    return max(map(_count_decimals, map(repr, sample)), default=0)


def _count_decimals(text: str) -> int:
    if "e" in text:
        return -int(Decimal(text).as_tuple().exponent)
    return len(text) - text.find(".") - 1  # which is much quicker


@lru_cache(maxsize=4096)
def _round_bounds_inwards(low: float, high: float, decimals: int) -> tuple[float, float]:
    scale = 10**decimals
    return math.ceil(Fraction(repr(low)) * scale) / scale, math.floor(Fraction(repr(high)) * scale) / scale


def _round_exactly(numbers: FloatArray, decimals: int) -> FloatArray:
    # NumPy's round is exact only while floats hold the scale and the scaled numbers. Python's is slow.
    if 0 <= decimals <= 15 and (np.abs(numbers) < 10.0 ** (15 - decimals)).all():
        return numbers.round(decimals)
    if 0 <= decimals <= MAX_EXACT_POWER:  # at the limit of a float's digits, where many are round already
        scale = 10.0**decimals
        is_coarse = np.abs(numbers) >= MAX_EXACT_INTEGER / scale
        steps = np.rint(np.where(is_coarse, 0, numbers) * scale)
        is_round = is_coarse | ((steps - 1) / scale == numbers) | ((steps + 1) / scale == numbers)
        return np.where(is_round, numbers, steps / scale)
    return np.reshape([round(number, decimals) for number in numbers.ravel().tolist()], numbers.shape)


def _nearest_among(values: FloatArray, numbers: FloatArray) -> FloatArray:
    above = np.searchsorted(values, numbers).clip(max=len(values) - 1)
    lower, upper = values[(above - 1).clip(min=0)], values[above]
    is_nearer_lower = numbers / 2 - lower / 2 <= upper / 2 - numbers / 2  # halves never overflow
    nearest: FloatArray = np.where(is_nearer_lower, lower, upper)
    return nearest


@dataclass(frozen=True)
class Fences:
    """Limits that exclude outliers, such as 9.97e36, and missing codes, such as -999 or a 9 among 1 to 5.

    One measurement finds both: the jump from the last ordinary value, against the length of the tail that
    leads up to it. A number that is written like a code needs a smaller jump. A model keeps only the fences,
    since an outlier belongs to few rows and is private.
    """

    low: float = -MAX_FLOAT
    high: float = MAX_FLOAT
    # Numbers that are written in nines, such as 99, are already excluded beyond this inner pair.
    nines_low: float = -MAX_FLOAT
    nines_high: float = MAX_FLOAT

    @classmethod
    def fit(cls, distinct: FloatArray, counts: IntArray, low: float | None, high: float | None) -> Self:
        """Fit fences to finite values in ascending order. Values within a declared bound are ordinary."""
        trusted_down_to = np.inf if low is None else float(low)
        trusted_up_to = -np.inf if high is None else float(high)
        with np.errstate(all="ignore"):
            lower, nines_lower = _upper_fences(-distinct[::-1], counts[::-1], -trusted_down_to, sign=-1)
            upper, nines_upper = _upper_fences(distinct, counts, trusted_up_to, sign=1)
        return cls(-lower, upper, -nines_lower, nines_upper)

    def is_excluded(self, numbers: FloatArray) -> BoolArray:
        """Return which of the finite `numbers` are outliers or missing codes."""
        inside = (max(self.low, self.nines_low) <= numbers) & (numbers <= min(self.high, self.nines_high))
        if inside.all():
            return ~inside
        finite = np.isfinite(numbers)
        excluded: BoolArray = finite & ((numbers < self.low) | (numbers > self.high))
        between_fences = finite & ~excluded & ~inside
        excluded[between_fences] = [_is_nines(number) for number in numbers[between_fences].tolist()]
        return excluded


def is_code_like(number: float) -> bool:
    """Return whether a number is written as missing codes are, such as -1, 98 or 7777."""
    return bool(CODE_LIKE.fullmatch(f"{number:.15g}"))


def _is_nines(number: float) -> bool:
    return bool(NINES.fullmatch(f"{number:.15g}"))


class _UpperTail:
    """The shape of the upper end of some distinct values, which are in ascending order."""

    def __init__(self, values: FloatArray) -> None:
        def quantile(level: float) -> float:
            index, fraction = divmod(level * (len(values) - 1), 1)
            return values[int(index)] * (1 - fraction) + values[int(index) + 1] * fraction  # type: ignore[no-any-return]

        self.size = len(values)
        self.median = quantile(0.5)
        lower_reach = self.median - quantile(0.1)
        self.reach = max(values[-1] - self.median, lower_reach)
        # One or two outliers make no long tail, and must not hide a more extreme value behind them.
        trimmed_end = values[-3] if len(values) > MAX_UNTRIMMED_VALUES else values[-1]
        trimmed_reach = max(trimmed_end - self.median, lower_reach)
        # This is 1 for evenly spread values, about 2 for a normal distribution, and tens for incomes.
        self.heaviness = max(1, trimmed_reach / (2 * (self.median - quantile(0.25))))

    def code_threshold(self) -> float:
        # Just above a heavy tail, such as that of incomes, 99999 is a cap on real values.
        return float(self.median + self.reach * CODE_JUMP * self.heaviness**0.7)

    def lone_code_threshold(self, margin: float = 1) -> float:
        return float(self.median + self.reach * margin * LONE_CODE_JUMP * self.heaviness)

    def outlier_threshold(self, margin: float = 1) -> float:
        jump = OUTLIER_JUMP ** (1 + 3 / self.size)  # a few values say little about their tail
        return float(self.median + self.reach * margin * jump * self.heaviness**2)


def _upper_fences(values: FloatArray, counts: IntArray, trusted: float, sign: int) -> tuple[float, float]:
    """Return the upper fence for any number, and that for nines. Values up to `trusted` are ordinary.

    The lower fences are found as the upper ones of the negated values, for which `sign` is -1.
    """
    start = 0  # skip any codes at the other end
    while start < min(MAX_SUSPECTS, len(values) - 3) and _starts_with_code(values[start:], sign):
        start += 1
    values, counts = values[start:], counts[start:]
    if len(values) < 2:
        return MAX_FLOAT, MAX_FLOAT

    # A cut is the index of the first suspect value. Only those after a gap or a change of sign are tried.
    cuts = np.arange(max(2, min(len(values) // 2, len(values) - MAX_SUSPECTS)), len(values))
    before, after = values[cuts - 1], values[cuts]
    is_gap = after - before >= (CODE_JUMP - 1) * (before - values[cuts // 2])
    changes_sign = (before <= 0) & (after > 0)
    candidates = cuts[(is_gap | changes_sign) & (after > trusted)].tolist()
    cut = next((cut for cut in candidates if _are_suspect_from(values, counts, cut, sign)), len(values))

    tail = _UpperTail(values[:cut])
    fence = tail.outlier_threshold(NEW_ROWS_MARGIN)
    first_suspect = np.inf
    if cut < len(values):
        first_suspect = values[cut]
        fence = min(fence, values[cut - 1] * 0.3 + first_suspect * 0.7)  # near it, but at no real value
    fence = _round_up(max(fence, trusted), limit=first_suspect)
    nines_fence = _round_up(max(tail.lone_code_threshold(2), trusted), limit=np.inf)
    return fence, min(fence, nines_fence)


def _starts_with_code(values: FloatArray, sign: int) -> bool:
    """Return whether the first values look like codes, and a wide gap parts them from the rest."""
    for index in range(min(MAX_SUSPECTS, len(values) - 2)):
        if not is_code_like(sign * values[index]):
            break
        if values[index + 1] - values[index] > 2 * (values[index + 2] - values[index + 1]):
            return True
    return False


def _are_suspect_from(values: FloatArray, counts: IntArray, cut: int, sign: int) -> bool:
    """Return whether all the values from index `cut` on are missing codes or outliers."""
    ordinary, suspects = values[:cut], values[cut:]
    first, tail = suspects[0], _UpperTail(ordinary)
    if len(suspects) > max(MAX_SUSPECTS, MAX_SUSPECT_SHARE * len(values)):
        return bool(first > tail.outlier_threshold(POPULATION_MARGIN))
    codes = (sign * suspects[~(suspects > tail.outlier_threshold())]).tolist()  # too near to be outliers
    if not codes:
        return len(suspects) < len(ordinary) and 0 not in suspects  # a zero means "none", however far off
    if not all(map(is_code_like, codes)):
        return False

    gap, steps = first - ordinary[-1], np.diff(ordinary)
    is_frequent = counts[cut:].sum() >= MIN_CODE_CELLS
    edge_count = counts[cut - 1]
    if sign < 0 and ordinary[-1] <= 0 < first:  # they are the only negative values
        is_far = gap >= 4 * steps.min() and (is_frequent or _is_nines(first))
        if is_far or (cut > MAX_SCALE_VALUES and _is_spike(counts[cut:].sum(), counts[cut - 3 : cut].sum())):
            return True
    if gap < 2 * steps[-3:].max() or _are_prices(ordinary):
        return False

    ends_abruptly = edge_count >= max(MIN_CODE_CELLS, min(FULL_EDGE_CELLS, counts.sum() / FULL_EDGE_CELLS))
    if codes[-1] in (7, 8):  # which may be real, as a car's cylinders are
        return bool(is_frequent and ends_abruptly and cut > 2 and first > tail.lone_code_threshold())
    if ends_abruptly or (is_frequent and counts[cut:].max() > edge_count):
        return bool(first > tail.code_threshold())
    return bool(first > tail.lone_code_threshold())


def _is_spike(count: int, neighbours: int) -> bool:
    """Return whether a value has more cells than its neighbours have together, beyond chance."""
    total = count + neighbours
    return _is_beyond_chance(total, neighbours / total, chance=1 / 2)


def _is_beyond_chance(trials: int, failure_rate: float, chance: float) -> bool:
    # Imported here, so that the command can check `--bounds` without waiting for SciPy.
    from treb.util.statistics import MIN_EVIDENCE, chernoff_evidence

    return chernoff_evidence(trials, failure_rate, chance) >= MIN_EVIDENCE


def _are_prices(values: FloatArray) -> bool:
    """Return whether most large values end in 9. Among 19, 49 and 199, the nines of 999 mean nothing."""
    largest = values[-20:].tolist()
    return 2 * sum(f"{value:.15g}".endswith("9") for value in largest) > len(largest)


def _round_up(fence: float, limit: float) -> float:
    """Round up to the fewest digits that stay below the `limit`, so that the fence reveals no value."""
    if not abs(fence) < MAX_FLOAT:
        return MAX_FLOAT
    for digits in range(1, 17):
        rounded = float(Context(digits, ROUND_CEILING).create_decimal(float(fence)))
        if rounded < limit:
            return rounded
    return float(fence)

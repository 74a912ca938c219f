"""Find wild values, such as 9.97e36, and undeclared codes, such as -999 or a 9 on a scale of 1 to 5.

One measurement finds both: the jump from the last ordinary value, against the stretch of the tail that
leads up to it. A number that is written like a code needs a smaller jump. A model keeps only fences,
since a wild value belongs to few rows.
"""

import re
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from typing import Self

import numpy as np

from treb.table.domain import LARGEST
from treb.util.arrays import BoolArray, FloatArray, IntArray

NINES = re.compile(r"-?(0\.)?9\.?9[9.]*[6-9]?")  # 99, -9.99, 9998: no other number is a code on sight
CODE_LIKE = re.compile(rf"{NINES.pattern}|-?(9[6-8]|9|6{{3,}}|7+|8+)|-([1-9]0*|1+|3276[78])")

# A jump is a value's distance from the middle, as a multiple of the last ordinary value's.
CODE_JUMP, LONE_CODE_JUMP, WILD_JUMP = 1.5, 3, 20
NEW_ROWS_JUMP = 5  # times further, for new rows may have drifted
LEAST_CELLS = 3  # with one code, which then is no chance
FULL_EDGE = 10  # cells with the last value, or one in as many: a scale ends so, and a count fades out
SOME_VALUES = 30
FEW_SUSPECTS, SUSPECT_SHARE = 8, 0.01  # of the different values. More are a second population,
POPULATION_JUMP = 1e9  # unless they lie this many times further than a wild value


@dataclass(frozen=True)
class Fences:
    """Nothing is learned from a number beyond `low` or `high`, or from nines beyond the inner pair."""

    low: float = -LARGEST
    high: float = LARGEST
    nines_low: float = -LARGEST
    nines_high: float = LARGEST

    @classmethod
    def of(cls, distinct: FloatArray, counts: IntArray, least: float | None, most: float | None) -> Self:
        """From finite values in ascending order. A declared bound vouches for the values on its side."""
        real = (np.inf if least is None else float(least), -np.inf if most is None else float(most))
        with np.errstate(all="ignore"):
            low, nines_low = _fences_above(-distinct[::-1], counts[::-1], -real[0], sign=-1)
            high, nines_high = _fences_above(distinct, counts, real[1], sign=1)
        return cls(-low, high, -nines_low, nines_high)

    def exclude(self, numbers: FloatArray) -> BoolArray:
        """Which of the finite `numbers` are wild values or codes."""
        inner = (max(self.low, self.nines_low) <= numbers) & (numbers <= min(self.high, self.nines_high))
        if inner.all():
            return ~inner
        finite = np.isfinite(numbers)
        excluded: BoolArray = finite & ((numbers < self.low) | (numbers > self.high))
        far = finite & ~excluded & ((numbers < self.nines_low) | (numbers > self.nines_high))
        if far.any():
            excluded[far] = [bool(NINES.fullmatch(f"{number:.15g}")) for number in numbers[far].tolist()]
        return excluded


def is_code_like(number: float) -> bool:
    return bool(CODE_LIKE.fullmatch(f"{number:.15g}"))


@dataclass(frozen=True)
class _Tail:
    """The upper end of some different values, in ascending order."""

    middle: float
    reach: float  # from the middle to the end
    stretch: float  # 1 for evenly spread values, about 2 for a bell, and tens for incomes
    size: int

    @classmethod
    def of(cls, values: FloatArray) -> Self:
        def at(share: float) -> float:
            place, past = divmod(share * (len(values) - 1), 1)
            return values[int(place)] * (1 - past) + values[int(place) + 1] * past  # type: ignore[no-any-return]

        middle, depth = at(0.5), at(0.1)
        # One or two outliers make no long tail, and must not hide a wilder value behind them.
        end, body = values[-1] - middle, values[-3 if len(values) > SOME_VALUES else -1] - middle
        stretch = max(body, middle - depth) / (2 * (middle - at(0.25)))
        return cls(middle, max(end, middle - depth), max(1, stretch), len(values))

    @property
    def code(self) -> float:
        """Where codes begin. Just above a long tail, such as that of incomes, 99999 caps real values."""
        return float(self.middle + self.reach * CODE_JUMP * self.stretch**0.7)

    def lone_code(self, times: float = 1) -> float:
        return float(self.middle + self.reach * times * LONE_CODE_JUMP * self.stretch)

    def wild(self, times: float = 1) -> float:
        """Where wild values begin. A few values say little of their tail."""
        return float(self.middle + self.reach * times * WILD_JUMP ** (1 + 3 / self.size) * self.stretch**2)


def _fences_above(values: FloatArray, counts: IntArray, real: float, sign: int) -> tuple[float, float]:
    """For any number, and for nines. The low end is searched as the high end of the negated `values`."""
    start = 0  # past any codes at the other end
    while start < min(FEW_SUSPECTS, len(values) - 3) and _is_remote_code(values[start:], sign):
        start += 1
    values, counts = values[start:], counts[start:]
    if len(values) < 2:
        return LARGEST, LARGEST
    cuts = np.arange(max(2, min(len(values) // 2, len(values) - FEW_SUSPECTS)), len(values))
    edges, firsts = values[cuts - 1], values[cuts]
    apart = (firsts - edges >= (CODE_JUMP - 1) * (edges - values[cuts // 2])) | ((edges <= 0) & (firsts > 0))
    found = (cut for cut in cuts[apart & (firsts > real)].tolist() if _is_cut(values, counts, cut, sign))
    cut = next(found, len(values))
    tail = _Tail.of(values[:cut])
    fence, nines = tail.wild(NEW_ROWS_JUMP), tail.lone_code(2)
    if cut < len(values):  # near the first suspect, but neither at it nor at an ordinary value
        fence = min(fence, values[cut - 1] * 0.3 + values[cut] * 0.7)
    fence = _rounded(max(fence, real), values[cut] if cut < len(values) else np.inf)
    return fence, min(fence, _rounded(max(nines, real), np.inf))


def _is_remote_code(values: FloatArray, sign: int) -> bool:
    """Whether the first value is one of some codes that lie further from the rest than those are wide."""
    for place in range(min(FEW_SUSPECTS, len(values) - 2)):
        if not is_code_like(sign * values[place]):
            break
        if values[place + 1] - values[place] > 2 * (values[place + 2] - values[place + 1]):
            return True
    return False


def _is_cut(values: FloatArray, counts: IntArray, cut: int, sign: int) -> bool:
    """Whether all the values from `cut` on are codes or wild."""
    rest, beyond = values[:cut], values[cut:]
    tail = _Tail.of(rest)
    if len(beyond) > max(FEW_SUSPECTS, SUSPECT_SHARE * len(values)):
        return bool(beyond[0] > tail.wild(POPULATION_JUMP))
    near = (sign * beyond[~(beyond > tail.wild())]).tolist()
    if not near:
        return len(beyond) < len(rest) and 0 not in beyond  # a zero says "none", however far off
    if not all(map(is_code_like, near)):
        return False
    first, steps, is_frequent = beyond[0], np.diff(rest), counts[cut:].sum() >= LEAST_CELLS
    gap = first - rest[-1]
    only_negatives = sign < 0 and rest[-1] <= 0 < first and gap >= 4 * steps.min()
    if only_negatives and (is_frequent or NINES.fullmatch(f"{first:.15g}")):
        return True
    if gap < 2 * steps[-3:].max() or _are_prices(rest):
        return False
    edge = counts[cut - 1]
    is_piled = is_frequent and counts[cut:].max() > edge
    is_abrupt = edge >= max(LEAST_CELLS, min(FULL_EDGE, counts.sum() / FULL_EDGE))
    if near[-1] in (7, 8):  # as engines have cylinders
        return bool(is_frequent and is_abrupt and len(rest) > 2 and first > tail.lone_code())
    return bool(first > (tail.code if is_piled or is_abrupt else tail.lone_code()))


def _are_prices(values: FloatArray) -> bool:
    """Among 19, 49 and 199, the nines of 999 mean nothing."""
    last = values[-20:].tolist()
    return 2 * sum(f"{value:.15g}".endswith("9") for value in last) > len(last)


def _rounded(fence: float, limit: float) -> float:
    """Upwards, to as few digits as keep it below the `limit`, so that it gives no value away."""
    if not abs(fence) < LARGEST:
        return LARGEST
    rounded = (float(Context(digits, ROUND_CEILING).create_decimal(float(fence))) for digits in range(1, 17))
    return min(next((each for each in rounded if each < limit), float(fence)), LARGEST)

"""Find numbers such as -200 and 999, which stand for "no answer" rather than for a quantity."""

import re

import numpy as np

from treb.arrays import FloatArray
from treb.table.schema import Number

# 99, 998, 9999.9, 77 and 888; the same with a minus sign; and -1, -9, -200, -1000 and -32768.
CODE_LIKE = re.compile(r"-?(9+[6-9]|9{2,}\.9+|7{2,}|8{2,})|-([1789]|9\.9+|[1-9]00+|3276[78])")
LEAST_CELLS = 3  # fewer are outliers
FAR = 4


def suspect_codes(values: FloatArray, bounds: Number | None = None) -> list[float]:
    """The frequent, code-like values that lie far from all the rest, and outside any declared `bounds`."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    code_like = np.zeros(len(distinct), bool)
    # Codes lie at the two ends, so the search goes inwards and stops at the first ordinary value.
    for places in (range(len(distinct)), reversed(range(len(distinct)))):
        for place in places:
            if not CODE_LIKE.fullmatch(f"{distinct[place]:.15g}"):
                break
            code_like[place] = True
    rest = distinct[~code_like]
    if len(rest) < 2:
        return []
    far = [place for place in np.flatnonzero(code_like) if _is_far(distinct[place].item(), rest)]
    codes = distinct[far].tolist() if counts[far].sum() >= LEAST_CELLS else []
    return [code for code in codes if not (bounds and _vouched_for(code, bounds))]


def _vouched_for(code: float, bounds: Number) -> bool:
    """A value that the declared bound on its side takes in is a real one."""
    if code < 0:
        return bounds.low is not None and bounds.low <= code
    return bounds.high is not None and code <= bounds.high


def _is_far(code: float, rest: FloatArray) -> bool:
    lowest, highest = float(rest[0]), float(rest[-1])
    if code < 0:
        finest_step = 2 * float(np.diff(rest / 2).min())
        return code < FAR * min(lowest, 0) and lowest - code >= FAR * finest_step
    # Above a long tail, such as that of incomes, 99999 is a cap on real values: the jump to a code has to be
    # larger than the tail's own stretch.
    middle = float(rest[len(rest) // 2])
    stretch = highest / middle if middle > 0 else 1
    return code > max(FAR, stretch) * max(abs(lowest), abs(highest))

"""Find columns that are the exact sum of others.

Few rows of a wide table are complete, so each column is regressed on others one at a time, using rows that
are complete in just those. An exact fit only proposes a sum, which is then checked against every row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.rules.expressions import FLOAT_NOISE

MOST_PARTS = 8
MOST_STEPS = 14  # columns tried for one total, since a lookalike may be taken before a real part
POOL_ROWS, FIT_ROWS = 50_000, 400
LEAST_ROWS = 12  # that differ
LEAST_GAIN = 0.07  # the share of the unexplained variance that the next column has to explain
EXACT = 1e-9  # of the largest value
LEAST_SURPRISE = 14  # in nats, beyond what the number of possible sums explains: one in a million


@dataclass(frozen=True)
class Sum:
    total: int
    parts: tuple[int, ...]


@np.errstate(all="ignore")
def find_sums(columns: Sequence[FloatArray]) -> list[Sum]:
    """The shortest sums come first, and none follows from the ones before it."""
    if len(columns) < 3:
        return []
    rows = np.random.default_rng(0).permutation(len(columns[0]))[:POOL_ROWS]
    search = _SumSearch(columns, rows, np.array([~np.isnan(column[rows]) for column in columns]))
    found = dict.fromkeys(each for place in range(len(columns)) if (each := search.involving(place)))
    kept, signs = list[Sum](), np.zeros((0, len(columns)))
    for each in sorted(found, key=lambda each: len(each.parts)):
        more = np.vstack([signs, np.zeros(len(columns))])
        more[-1, [each.total, *each.parts]] = [-1, *[1] * len(each.parts)]
        if np.linalg.matrix_rank(more) == len(more):
            kept, signs = [*kept, each], more
    return kept


class _SumSearch:
    def __init__(self, columns: Sequence[FloatArray], pool: IntArray, given: BoolArray) -> None:
        self.columns, self.pool, self.given = columns, pool, given  # given is (columns, pool)
        self.table = np.column_stack([column[pool] for column in columns])

    def involving(self, target: int) -> Sum | None:
        chosen, barred = [target], [target]
        awkward = self.table[:0]  # rows that a proposal failed on, such as those where a rare part is not 0
        for _ in range(MOST_STEPS):
            if (best := _best_addition(self._sample(chosen, awkward), chosen, barred)) is None:
                return None
            chosen = [*chosen, best]
            if (weights := _exact_weights(self._sample(chosen, awkward)[:, chosen])) is None:
                continue
            chosen, weights = np.array(chosen)[weights != 0].tolist(), weights[weights != 0]
            if odd := [place for place, weight in zip(chosen, weights, strict=True) if abs(weight) != 1]:
                rejected = odd  # such as a part in other units
            elif len(failures := self._failures(chosen, weights)):
                more = np.column_stack([column[failures[: FIT_ROWS // 4]] for column in self.columns])
                awkward, rejected = np.vstack([more, awkward]), []
            elif (found := _as_sum(chosen, weights)) and self._is_beyond_chance(chosen):
                return found
            else:
                rejected = chosen[1:][-1:]  # such as a copy of the target
            chosen, barred = [place for place in chosen if place not in rejected], barred + rejected
        return None

    def _sample(self, chosen: list[int], awkward: FloatArray) -> FloatArray:
        complete = np.flatnonzero(self.given[chosen].all(axis=0))[:FIT_ROWS]
        return np.vstack([awkward[~np.isnan(awkward[:, chosen]).any(axis=1)], self.table[complete]])

    def _failures(self, chosen: list[int], signs: FloatArray) -> IntArray:
        terms = np.array([self.columns[place] for place in chosen])
        return np.flatnonzero(np.abs(signs @ terms) > FLOAT_NOISE * np.abs(terms).sum(axis=0))

    def _is_beyond_chance(self, chosen: list[int]) -> bool:
        """Even the least varied column would hardly fit in every row if it were unrelated to the rest."""
        terms = np.column_stack([self.columns[place] for place in chosen])
        terms = terms[~np.isnan(terms).any(axis=1)]
        counts = [np.unique(column, return_counts=True)[1] for column in terms.T]
        surprise = min(-each @ np.log(each / len(terms)) for each in counts)
        possible = math.log(len(chosen) * math.comb(len(self.columns), len(chosen)))
        varied = max(map(len, counts)) >= LEAST_ROWS or len(np.unique(terms, axis=0)) >= LEAST_ROWS
        return bool(varied and surprise >= LEAST_SURPRISE + possible)


def _best_addition(rows: FloatArray, chosen: list[int], barred: list[int]) -> int | None:
    """The column that best explains what the chosen ones leave of the first, each on the rows that it has."""
    if len(rows) < LEAST_ROWS:
        return None
    given = ~np.isnan(rows)
    counts = given.sum(axis=0)
    others = np.where(given, rows - np.nansum(rows, axis=0) / counts, 0)
    # (rows, terms), orthonormal: a constant and the chosen columns, and last what is left of the target.
    terms = np.column_stack([np.ones(len(rows)), others[:, chosen[1:]], others[:, chosen[0]]])
    basis, size = np.linalg.qr(terms)[0], terms.shape[1]
    pairs = (basis[:, :, None] * basis[:, None]).reshape(len(rows), -1)
    gram, cross = (given.T @ pairs).reshape(-1, size, size), others.T @ basis
    sides = np.stack([gram[:, :-1, -1], cross[:, :-1]], axis=2)
    explained = sides.transpose(0, 2, 1) @ np.linalg.solve(
        gram[:, :-1, :-1] + 1e-13 * np.eye(size - 1), sides
    )
    squares = (others**2).sum(axis=0)
    target_left, other_left = gram[:, -1, -1] - explained[:, 0, 0], squares - explained[:, 1, 1]
    share = (cross[:, -1] - explained[:, 0, 1]) ** 2 / (target_left * other_left)
    gain = share - (1 - share) / (counts - size - 1)  # less what any column would explain
    usable = (counts >= max(LEAST_ROWS, size + 3)) & (target_left > EXACT) & (other_left > EXACT * squares)
    usable[chosen + barred] = False
    gain = np.where(usable & np.isfinite(gain), gain, 0)
    return int(gain.argmax()) if gain.max() >= LEAST_GAIN else None


def _exact_weights(terms: FloatArray) -> FloatArray | None:
    """Weights, with -1 for the first column, under which every row adds up to a constant."""
    centred = terms - terms.mean(axis=0)
    sizes = np.abs(centred).max(axis=0)
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        return None
    scaled = centred / sizes
    weights = np.linalg.lstsq(scaled[:, 1:], scaled[:, 0])[0]
    if np.abs(scaled[:, 1:] @ weights - scaled[:, 0]).max() > EXACT:
        return None
    return np.append(-1, (weights * sizes[0] / sizes[1:]).round(4))


def _as_sum(chosen: list[int], signs: FloatArray) -> Sum | None:
    sides = [[place for place, sign in zip(chosen, signs, strict=True) if sign == side] for side in (-1, 1)]
    total, parts = sorted(sides, key=len)
    return Sum(total[0], tuple(sorted(parts))) if len(total) == 1 and 2 <= len(parts) <= MOST_PARTS else None

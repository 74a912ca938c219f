"""Search for regions of a table in which a column is almost never given. Arrays in, splits out.

A region is one split of another column, or two together, as in a leaf of a shallow tree. Histograms propose
one. It is kept only if its edge is sharp: given cells are common in the rows just outside, and stop there.
Blanks that merely grow commoner with some value have no such edge, however many rows there are.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import xlogy

from treb.util.arrays import BoolArray, FloatArray, IntArray

BINS = 128  # the last holds the rows without a value
MOST_LEVELS = BINS - 1
LEAST_ROWS = 8
EXCEPTION_SHARE, FEW_EXCEPTIONS = 0.03, 3  # given cells that a region may hold: this share, and a few more
MOST_GIVEN_INSIDE = 0.2  # of all the column's given cells
SHARPNESS = 8  # how many times commoner given cells are just outside an edge than just inside
BAND_ROWS, BAND_SHARE, BAND_GIVEN = 30, 0.25, 15  # "just outside" has this many rows, and given cells
LEAST_EVIDENCE = 9.0  # in nats, beyond what the choice among splits explains: one in 8,000

MOST_REGIONS = 6
SHORTLIST, PARENTS, TRIES = 16, 5, 4  # axes searched for one column, first splits of a pair, and proposals
SCREEN_WORK, LEAST_SCREEN_ROWS = 3e9, 1_000  # rows times axes times columns


@dataclass(frozen=True, eq=False)
class Axis:
    """Something to split the rows by: a number's values, a column's labels, or whether a cell is given."""

    levels: FloatArray  # the distinct values, ascending
    level: NDArray[np.int32]  # (rows,): a place in `levels`, or one past the last for no value
    bin: NDArray[np.uint8]  # (rows,)
    signs: tuple[int, ...]  # 1 may take the lowest levels, -1 the highest, and 0 any set of them

    @classmethod
    def of(cls, values: FloatArray, signs: tuple[int, ...]) -> Self:
        levels, level, counts = np.unique(values, return_inverse=True, return_counts=True)
        known = ~np.isnan(levels)
        bins = np.append(_bins(counts[known]), BINS - 1).astype(np.uint8)
        return cls(levels[known], level.astype(np.int32), bins[level], signs)


@dataclass(frozen=True, eq=False)
class Split:
    axis: Axis
    sign: int
    inside: BoolArray  # by level
    outside: BoolArray  # by level. One that is in neither did not occur among the rows that were split.
    evidence: float  # in nats; minus infinity if the edge is not sharp

    @property
    def rows(self) -> BoolArray:
        return np.append(self.inside, False)[self.axis.level]


Region = tuple[Split, ...]


def rows_of(region: Region) -> BoolArray:
    return np.asarray(np.logical_and.reduce([split.rows for split in region]))


def tolerated(rows: FloatArray | IntArray | int) -> FloatArray:
    """How many given cells among so many rows are exceptions, rather than a sign that the column applies."""
    return np.asarray(EXCEPTION_SHARE * rows + np.minimum(FEW_EXCEPTIONS, rows / 15))


def shortlists(axes: Sequence[Axis], blank: BoolArray, own: Sequence[Sequence[int]]) -> list[list[Axis]]:
    """For each column of `blank`, the axes on which its blanks gather most, other than its `own`.

    Scattered blanks have none, so they cost no search.
    """
    count = int(max(LEAST_SCREEN_ROWS, SCREEN_WORK / (len(axes) * blank.shape[1])))
    rows = np.sort(np.random.default_rng(0).permutation(len(blank))[:count])
    sample, ones, starts = (
        blank[rows].astype(np.float32),
        np.ones(len(rows), np.float32),
        np.arange(len(rows) + 1),
    )
    spread = np.sqrt(sample.var(axis=0)).clip(min=1e-3)
    sample = (sample - sample.mean(axis=0)) / spread
    scores = np.zeros((len(axes), blank.shape[1]), np.float32)  # in standard errors
    for place, axis in enumerate(axes):
        bins = axis.bin[rows]
        sizes = np.bincount(bins, minlength=BINS)[:-1].astype(np.float32)
        members = scipy.sparse.csc_array((ones, bins, starts), shape=(BINS, len(rows)))
        excess = (members @ sample)[:-1][sizes > 0]
        sizes = sizes[sizes > 0]
        for sign in axis.signs:
            total, size = (excess[::sign].cumsum(0), sizes[::sign].cumsum()) if sign else (abs(excess), sizes)
            error = np.sqrt(np.maximum(size * (1 - size / len(rows)), 1))
            error[size < LEAST_ROWS * len(rows) / len(blank)] = np.inf
            scores[place] = np.maximum(scores[place], (total / error[:, None]).max(axis=0, initial=0))
    for column, places in enumerate(own):
        scores[list(places), column] = 0
    by_chance = math.sqrt(2 * math.log(30 * len(axes)))
    best = (-scores.round(2)).argsort(axis=0, kind="stable")[:SHORTLIST]
    # The second split of a pair may show little alone, so one telling axis brings in the rest.
    return [
        [axes[place] for place in sorted(places) if each[place] > 2] if each.max() > by_chance else []
        for places, each in zip(best.T, scores.T, strict=True)
    ]


class RegionSearch:
    """For one column. `choices` counts the axes that the shortlist was chosen from."""

    def __init__(
        self, axes: Sequence[Axis], given: BoolArray, choices: int, vetoed: Callable[[BoolArray], bool]
    ) -> None:
        self.axes, self.given, self.choices, self.vetoed = axes, given, choices, vetoed
        self.ways = [(axis, sign) for axis in axes for sign in axis.signs]
        self._codes = [2 * axis.bin + given for axis in axes]

    def regions(self, counted: BoolArray | None = None) -> list[Region]:
        """Each explains blanks that the ones before it do not. Only the `counted` rows are evidence."""
        found, rest = list[Region](), np.ones(len(self.given), bool) if counted is None else counted.copy()
        while len(found) < MOST_REGIONS and (rest & ~self.given).sum() >= LEAST_ROWS:
            region = next((each for each in self._proposals(rest) if self._holds(each, rest)), None)
            if region is None:
                break
            found.append(region)
            rest &= ~rows_of(region)
        for region in found[:-1]:  # a pair may take in a split that was found first
            others = np.any([rows_of(other) for other in found if other is not region], axis=0)
            if not (rows_of(region) & ~others).any():
                found.remove(region)
        return found

    def marks(self, axis: Axis, sign: int) -> Split | None:
        """The split of one axis that is a region by itself, whether or not `regions` needed it."""
        everywhere = np.ones(len(self.given), bool)
        split = self._split(axis, sign, everywhere)
        return split if split and self._holds((split,), everywhere) else None

    def _proposals(self, rest: BoolArray) -> Iterator[Region]:
        """Single splits, best first, and then pairs."""
        gains, pure, bins = self._scan(rest)
        for way in _best(pure, TRIES):
            if split := self._split(*self.ways[way], rest):
                yield (split,)
        pairs = []
        for way in _best(gains, PARENTS):
            within = rest & bins[way][self.ways[way][0].bin]
            pure = self._scan(within)[1]
            pairs += [(pure[second], way, second, within) for second in _best(pure, 1)]
        for _, way, second, within in sorted(pairs, key=lambda pair: -pair[0])[:TRIES]:
            # Each edge is placed, and judged, among the rows that the other split takes.
            rough = self._split(*self.ways[second], within)
            first = rough and self._split(*self.ways[way], rest & rough.rows)
            if first and (split := self._split(*self.ways[second], rest & first.rows)):
                yield first, split

    def _scan(self, within: BoolArray) -> tuple[FloatArray, FloatArray, BoolArray]:
        """For each way to split: its best gain, the best that leaves no given cell, and the former's bins."""
        rows = np.flatnonzero(within)
        counts = np.array([np.bincount(codes[rows], minlength=2 * BINS) for codes in self._codes])
        counts = counts.repeat([len(axis.signs) for axis in self.axes], axis=0)
        given, sizes = counts[:, 1:-2:2], counts[:, :-2:2] + counts[:, 1:-2:2]  # (ways, levels)
        total_given, signs = self.given[rows].sum(), np.array([[sign] for _, sign in self.ways])
        rates = _shrunk(given, sizes, total_given / len(rows))
        order = np.where(signs == 0, rates, signs * np.arange(MOST_LEVELS)).argsort(axis=1, kind="stable")
        given, sizes = (np.take_along_axis(each, order, 1).cumsum(axis=1) for each in (given, sizes))
        # Any set of a number's values has more freedom, and so yields to a threshold that does as well.
        is_free = np.array([[not sign and len(axis.signs) > 1] for axis, sign in self.ways])
        gains = _gain(given, sizes, total_given, len(rows)) - is_free
        gains[(sizes < LEAST_ROWS) | (sizes == sizes[:, -1:]) | (gains < LEAST_EVIDENCE)] = 0
        bins = np.zeros((len(order), BINS), bool)
        np.put_along_axis(bins, order, np.arange(MOST_LEVELS) <= gains.argmax(axis=1)[:, None], 1)
        return gains.max(axis=1), np.where(given <= tolerated(sizes), gains, 0).max(axis=1), bins

    def _split(self, axis: Axis, sign: int, within: BoolArray) -> Split | None:
        """The likeliest edge of a region, placed among the exact values."""
        level, count = axis.level[within], len(axis.levels)
        sizes, given = (
            np.bincount(each, minlength=count)[:count] for each in (level, level[self.given[within]])
        )
        order = np.flatnonzero(sizes)[:: sign or 1]
        if not sign and len(order):
            rates = _shrunk(given[order], sizes[order], given.sum() / sizes.sum())
            order = order[np.lexsort([rates, given[order] > tolerated(sizes[order])])]
        rows, hits = sizes[order].cumsum(), given[order].cumsum()
        allowed = ((hits <= tolerated(rows)) & (rows >= LEAST_ROWS))[:-1]
        if not sign:
            allowed &= (given[order] <= tolerated(sizes[order]))[:-1]
        if not allowed.any():
            return None
        edge = int(np.where(allowed, _gain(hits, rows, hits[-1], rows[-1])[:-1], -np.inf).argmax())
        # That gain compares with all the other rows. Those next to the edge say better where it lies.
        band_rows, band_given = _band(rows, hits, edge)
        beyond, inside = (band_given + 0.5) / (band_rows + 1), (hits[edge] + 0.5) / (rows[edge] + 1)
        inside = min(inside, beyond / SHARPNESS)
        cost = np.full(len(order), math.log(len(order))) * (1 if sign else np.arange(len(order)) + 1)
        fit = (rows - hits) * math.log((1 - inside) / (1 - beyond)) + hits * math.log(inside / beyond) - cost
        edge = int(np.where(allowed, fit[:-1], -np.inf).argmax())

        chosen = np.zeros(count, bool)
        chosen[order[: edge + 1]] = True
        outside = (sizes > 0) & ~chosen
        if sign:
            chosen = sign * np.arange(count) <= sign * order[edge]
        # Among many labels, the choice of a set explains no more than one bit for each.
        explained = min(cost[edge], len(order) * math.log(2)) + math.log(self.choices)
        return Split(axis, sign, chosen, outside, _evidence(rows, hits, edge, bool(sign)) - explained)

    def _holds(self, region: Region, rest: BoolArray) -> bool:
        evidence, rows = min(split.evidence for split in region), rows_of(region)
        if evidence < LEAST_EVIDENCE or self.given[rows].sum() > MOST_GIVEN_INSIDE * self.given.sum():
            return False
        others = ~self.given[rest & ~rows]
        if others.sum() > (rows & rest).sum():
            # Most blanks have some other cause, of which this region may be just the far end.
            if self.given[rows & rest].sum() > EXCEPTION_SHARE * (rows & rest).sum() + 1:
                return False
            evidence /= 2 * _run_length(others)
        return evidence >= LEAST_EVIDENCE and not self.vetoed(rows & rest)


def _bins(counts: IntArray) -> IntArray:
    """For each level. Bins are finer in the tails, and a common value such as 0 has one to itself."""
    if len(counts) <= MOST_LEVELS:
        return np.arange(len(counts))
    ends = counts.cumsum()
    tail = np.geomspace(LEAST_ROWS, max(ends[-1] / 24, LEAST_ROWS), 8)
    places = np.searchsorted(ends, [*tail, *np.linspace(0, ends[-1], 24), *(ends[-1] - tail)])
    return np.searchsorted(np.union1d(places - 1, places), np.arange(len(counts)))


def _best(gains: FloatArray, most: int) -> list[int]:
    return [int(place) for place in (-gains).argsort(kind="stable")[:most] if gains[place] > 0]


def _shrunk(given: IntArray, sizes: IntArray, usual: float) -> FloatArray:
    """Shares of given cells, drawn towards the usual one so that a label with few rows is not extreme."""
    return np.asarray((given + 2 * usual) / (sizes + 2))


def _gain(given: IntArray, sizes: IntArray, all_given: int, all_rows: int) -> FloatArray:
    """The log likelihood that a split adds, or 0 if its rows have more than their share of given cells."""

    def fit(hits: IntArray | int, rows: IntArray | int) -> FloatArray:
        return np.asarray(xlogy(hits, hits) + xlogy(rows - hits, rows - hits) - xlogy(rows, rows))

    gain = fit(given, sizes) + fit(all_given - given, all_rows - sizes) - fit(all_given, all_rows)
    return np.where(given * all_rows < all_given * sizes, gain, 0)


def _band(rows: IntArray, hits: IntArray, edge: int) -> tuple[int, int]:
    """The rows just outside an edge, and their given cells. `rows` and `hits` are running totals."""
    wide = np.searchsorted(rows, rows[edge] + max(BAND_ROWS, BAND_SHARE * rows[edge]))
    end = min(max(wide, np.searchsorted(hits, hits[edge] + BAND_GIVEN)), len(rows) - 1)
    return int(rows[end] - rows[edge]), int(hits[end] - hits[edge])


def _evidence(rows: IntArray, hits: IntArray, edge: int, ordered: bool) -> float:
    """Fisher's test of a region against the rows just outside it, if the edge between them is sharp."""
    band_rows, band_given = _band(rows, hits, edge)
    size, given = int(rows[edge]), int(hits[edge])
    start = np.searchsorted(rows, size - max(BAND_ROWS, BAND_SHARE * size), "right") - 1 if ordered else -1
    near_rows, near_given = (size - rows[start], given - hits[start]) if start >= 0 else (size, given)
    if SHARPNESS * max(given / size, (near_given - 1) / near_rows) > band_given / band_rows:
        return -math.inf
    ways = _log_choose(size, given) + _log_choose(band_rows, band_given)
    return _log_choose(size + band_rows, given + band_given) - ways


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _run_length(blank: BoolArray) -> float:
    """How many rows count as one, where blanks come in runs, as a panel's do country by country."""
    changes = int(np.count_nonzero(blank[1:] != blank[:-1]))
    return max(1.0, 4 * len(blank) * float(blank.var()) / max(changes, 1) - 1)

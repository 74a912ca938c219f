"""Find the regions of a table in which one column is almost never observed. This file works on arrays.

A region is a leaf of a decision tree of depth one or two that predicts whether the column is observed.

1. `shortlist_axes` picks the columns to split on, by z-scores of the blanks in their histograms.
2. `RegionSearch` proposes splits from the histograms, and places each edge among the exact values.
3. A region is accepted only if its edge is sharp: observed cells are common in a band of rows just outside,
   and stop at the edge, by Fisher's exact test. Blanks that merely grow commoner with some value, as when
   they are missing at random, have no such edge however many rows there are.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import xlogy

from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import log_binomial

# What a region needs to be accepted.
MIN_ROWS = 8
MAX_EXCEPTION_RATE = 0.03  # the share of its rows that may be observed,
MAX_EXTRA_EXCEPTIONS = 3  # and so many more
MAX_OBSERVED_INSIDE = 0.2  # as a share of all the column's observed cells
MIN_SHARPNESS = 8  # how many times commoner observed cells are just outside an edge than just inside
MIN_BAND_ROWS, MIN_BAND_OBSERVED = 30, 15  # that the band just outside an edge holds,
MIN_BAND_SHARE = 0.25  # and its size as a share of the region's
MIN_EDGE_EVIDENCE = 9.0  # -log p, beyond what the choice among splits explains: one in 8,000

# Limits on the work.
BINS = 128  # of a histogram. The last holds the rows without a value.
MAX_LEVELS = BINS - 1
MAX_REGIONS = 6  # for one column
MAX_AXES = 16  # that are searched for one column
MAX_FIRST_SPLITS = 5  # that are split again
MAX_PROPOSALS = 4  # of each depth
MAX_SCREENING_WORK = 3e9  # rows times axes times columns,
MIN_SCREENING_ROWS = 1_000  # unless that leaves fewer rows than this


class Side(IntEnum):
    """Which levels of an axis a split takes. `levels[::side]` starts with those of LOW or HIGH."""

    LOW = 1
    HIGH = -1
    SUBSET = 0


@dataclass(frozen=True, eq=False)
class Axis:
    """Something to split the rows by: a number's values, a column's labels, or whether a cell is blank."""

    levels: FloatArray  # the distinct values, ascending
    level: NDArray[np.int32]  # (rows,): an index into `levels`, or one past the last for no value
    bin: NDArray[np.uint8]  # (rows,)
    sides: tuple[Side, ...]  # that a split may take

    @classmethod
    def from_values(cls, values: FloatArray, sides: tuple[Side, ...]) -> Self:
        levels, level, counts = np.unique(values, return_inverse=True, return_counts=True)
        is_value = ~np.isnan(levels)
        bins = np.append(_bin_levels(counts[is_value]), BINS - 1).astype(np.uint8)
        return cls(levels[is_value], level.astype(np.int32), bins[level], sides)


@dataclass(frozen=True, eq=False)
class Split:
    axis: Axis
    side: Side
    inside: BoolArray  # (levels,)
    outside: BoolArray  # (levels,). A level that is in neither did not occur in the rows that were split.
    evidence: float  # -log p, or minus infinity if the edge is not sharp

    @property
    def rows(self) -> BoolArray:
        return np.append(self.inside, False)[self.axis.level]


Region = tuple[Split, ...]  # the rows that are inside all the splits


def region_rows(region: Region) -> BoolArray:
    return np.asarray(np.logical_and.reduce([split.rows for split in region]))


def max_exceptions(rows: FloatArray | IntArray | int) -> FloatArray:
    """Return how many of so many rows may be observed, if the column does not apply to them."""
    return np.asarray(MAX_EXCEPTION_RATE * rows + np.minimum(MAX_EXTRA_EXCEPTIONS, rows / 15))


def shortlist_axes(
    axes: Sequence[Axis], is_blank: BoolArray, excluded: Sequence[Sequence[int]]
) -> list[list[Axis]]:
    """Return, for each column of `is_blank`, the axes on which its blanks gather most.

    `excluded` lists each column's own axes. Scattered blanks get no axes, and so cost no search.
    """
    sample_size = int(max(MIN_SCREENING_ROWS, MAX_SCREENING_WORK / (len(axes) * is_blank.shape[1])))
    rows = np.sort(np.random.default_rng(0).permutation(len(is_blank))[:sample_size])
    sample = is_blank[rows].astype(np.float32)
    sample = (sample - sample.mean(axis=0)) / np.sqrt(sample.var(axis=0)).clip(min=1e-3)

    z_scores = np.zeros((len(axes), is_blank.shape[1]), np.float32)  # of the best split of each axis
    ones, column_starts = np.ones(len(rows), np.float32), np.arange(len(rows) + 1)
    for index, axis in enumerate(axes):
        bins = axis.bin[rows]
        bin_sizes = np.bincount(bins, minlength=BINS)[:-1].astype(np.float32)
        membership = scipy.sparse.csc_array((ones, bins, column_starts), shape=(BINS, len(rows)))
        bin_excess = (membership @ sample)[:-1][bin_sizes > 0]  # blanks beyond those expected
        bin_sizes = bin_sizes[bin_sizes > 0]
        for side in axis.sides:
            if side is Side.SUBSET:
                excess, size = abs(bin_excess), bin_sizes
            else:
                excess, size = bin_excess[::side].cumsum(axis=0), bin_sizes[::side].cumsum()
            error = np.sqrt(np.maximum(size * (1 - size / len(rows)), 1))
            error[size < MIN_ROWS * len(rows) / len(is_blank)] = np.inf
            z_scores[index] = np.maximum(z_scores[index], (excess / error[:, None]).max(axis=0, initial=0))

    max_by_chance = math.sqrt(2 * math.log(30 * len(axes)))
    shortlists = []
    for scores, excluded_axes in zip(z_scores.T, excluded, strict=True):
        scores[list(excluded_axes)] = 0
        best = sorted((-scores.round(2)).argsort(kind="stable")[:MAX_AXES])
        # The second split of a region may show little alone, so one significant axis brings in weaker ones.
        shortlist = [axes[index] for index in best if scores[index] > 2]
        shortlists.append(shortlist if scores.max() > max_by_chance else [])
    return shortlists


class RegionSearch:
    """The search for one column. Its `axes` were shortlisted from `axis_count`, which the tests allow for.

    `is_outage` says whether the blanks of some rows are only a gap in recording, and so make no region.
    """

    def __init__(
        self,
        axes: Sequence[Axis],
        is_observed: BoolArray,
        axis_count: int,
        is_outage: Callable[[BoolArray], bool],
    ) -> None:
        self.axes = axes
        self.is_observed = is_observed
        self.axis_count = axis_count
        self.is_outage = is_outage
        self.options = [(axis, side) for axis in axes for side in axis.sides]
        self._histogram_codes = [2 * axis.bin + is_observed for axis in axes]

    def find_regions(self, counted: BoolArray | None = None) -> list[Region]:
        """Find regions greedily, each among the rows that the earlier ones leave of those `counted`."""
        regions: list[Region] = []
        remaining = np.ones(len(self.is_observed), bool) if counted is None else counted.copy()
        while len(regions) < MAX_REGIONS and (remaining & ~self.is_observed).sum() >= MIN_ROWS:
            accepted = (region for region in self._propose(remaining) if self._accepts(region, remaining))
            best = next(accepted, None)
            if best is None:
                break
            regions.append(best)
            remaining &= ~region_rows(best)
        for region in regions[:-1]:  # later regions may contain an earlier one
            in_others = np.any([region_rows(other) for other in regions if other is not region], axis=0)
            if not (region_rows(region) & ~in_others).any():
                regions.remove(region)
        return regions

    def single_split(self, axis: Axis, side: Side) -> Split | None:
        """Return the split of one axis that is a region by itself, even if `find_regions` passed it over."""
        all_rows = np.ones(len(self.is_observed), bool)
        split = self._place_edge(axis, side, all_rows)
        return split if split and self._accepts((split,), all_rows) else None

    def _propose(self, remaining: BoolArray) -> Iterator[Region]:
        """Yield single splits, the best first, and then pairs of splits."""
        gains, pure_gains, best_bins = self._scan_histograms(remaining)
        for option in _best(pure_gains, MAX_PROPOSALS):
            if split := self._place_edge(*self.options[option], remaining):
                yield (split,)

        pairs = []
        for first in _best(gains, MAX_FIRST_SPLITS):
            axis, _ = self.options[first]
            within = remaining & best_bins[first][axis.bin]
            _, pure_gains, _ = self._scan_histograms(within)
            pairs += [(pure_gains[second], first, second, within) for second in _best(pure_gains, 1)]
        for _, first, second, within in sorted(pairs, key=lambda pair: -pair[0])[:MAX_PROPOSALS]:
            # Each edge is placed, and tested, among the rows that the other split takes.
            rough = self._place_edge(*self.options[second], within)
            outer = rough and self._place_edge(*self.options[first], remaining & rough.rows)
            inner = outer and self._place_edge(*self.options[second], remaining & outer.rows)
            if outer and inner:
                yield outer, inner

    def _scan_histograms(self, within: BoolArray) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Return each option's best gain, its best with a nearly blank inside, and the former's bins."""
        rows = np.flatnonzero(within)
        counts = np.array([np.bincount(codes[rows], minlength=2 * BINS) for codes in self._histogram_codes])
        counts = counts.repeat([len(axis.sides) for axis in self.axes], axis=0)
        observed = counts[:, 1:-2:2]  # (options, levels)
        sizes = counts[:, :-2:2] + observed
        total_observed = self.is_observed[rows].sum()

        # Put the bins in the order in which a split takes them. For a subset, the blankest come first.
        sides = np.array([[side] for _, side in self.options])
        rates = _shrunk_rates(observed, sizes, total_observed / len(rows))
        order = np.where(sides == Side.SUBSET, rates, sides * np.arange(MAX_LEVELS)).argsort(kind="stable")
        observed = np.take_along_axis(observed, order, 1).cumsum(axis=1)
        sizes = np.take_along_axis(sizes, order, 1).cumsum(axis=1)

        # A subset of a number's values has more freedom, so it loses to a threshold that does as well.
        penalty = np.array([[side is Side.SUBSET and len(axis.sides) > 1] for axis, side in self.options])
        gains = _likelihood_gain(observed, sizes, total_observed, len(rows)) - penalty
        gains[(sizes < MIN_ROWS) | (sizes == sizes[:, -1:]) | (gains < MIN_EDGE_EVIDENCE)] = 0
        best_bins = np.zeros((len(order), BINS), bool)
        np.put_along_axis(best_bins, order, np.arange(MAX_LEVELS) <= gains.argmax(axis=1)[:, None], 1)
        pure_gains = np.where(observed <= max_exceptions(sizes), gains, 0)
        return gains.max(axis=1), pure_gains.max(axis=1), best_bins

    def _place_edge(self, axis: Axis, side: Side, within: BoolArray) -> Split | None:
        """Return the split with the likeliest edge, placed among the exact values."""
        level, count = axis.level[within], len(axis.levels)
        sizes = np.bincount(level, minlength=count)[:count]
        observed = np.bincount(level[self.is_observed[within]], minlength=count)[:count]
        is_ordered = side is not Side.SUBSET
        is_pure = observed <= max_exceptions(sizes)

        # The region is the first levels in this order, up to and including the `edge`.
        order = np.flatnonzero(sizes)
        if is_ordered:
            order = order[::side]
        elif len(order):
            rates = _shrunk_rates(observed[order], sizes[order], observed.sum() / sizes.sum())
            order = order[np.lexsort([rates, ~is_pure[order]])]
        rows, hits = sizes[order].cumsum(), observed[order].cumsum()  # `hits` counts observed cells
        allowed = ((hits <= max_exceptions(rows)) & (rows >= MIN_ROWS))[:-1]
        if not is_ordered:
            allowed &= is_pure[order][:-1]
        if not allowed.any():
            return None

        # A first edge compares the region with all other rows. The band next to it then places it better.
        edge = int(np.where(allowed, _likelihood_gain(hits, rows, hits[-1], rows[-1])[:-1], -np.inf).argmax())
        band_rows, band_hits = _band_outside(rows, hits, edge)
        rate_outside = (band_hits + 0.5) / (band_rows + 1)
        rate_inside = min((hits[edge] + 0.5) / (rows[edge] + 1), rate_outside / MIN_SHARPNESS)
        levels_chosen = np.ones(len(order)) if is_ordered else np.arange(len(order)) + 1
        log_choices = math.log(len(order)) * levels_chosen
        per_blank = math.log((1 - rate_inside) / (1 - rate_outside))
        log_likelihood = (rows - hits) * per_blank + hits * math.log(rate_inside / rate_outside)
        edge = int(np.where(allowed, (log_likelihood - log_choices)[:-1], -np.inf).argmax())

        inside = np.zeros(count, bool)
        inside[order[: edge + 1]] = True
        outside = (sizes > 0) & ~inside
        if is_ordered:  # a threshold also takes the levels that these rows lack
            inside = side * np.arange(count) <= side * order[edge]
        # Choosing a subset of many labels takes no more than one bit for each.
        log_hypotheses = min(log_choices[edge], len(order) * math.log(2)) + math.log(self.axis_count)
        evidence = _edge_evidence(rows, hits, edge, is_ordered) - log_hypotheses
        return Split(axis, side, inside, outside, evidence)

    def _accepts(self, region: Region, remaining: BoolArray) -> bool:
        evidence = min(split.evidence for split in region)
        if evidence < MIN_EDGE_EVIDENCE:
            return False
        inside = region_rows(region)
        if self.is_observed[inside].sum() > MAX_OBSERVED_INSIDE * self.is_observed.sum():
            return False
        inside &= remaining
        is_blank_outside = ~self.is_observed[remaining & ~inside]
        if is_blank_outside.sum() > inside.sum():
            # Most blanks have some other cause, of which this region may be just the far end. Be stricter.
            if self.is_observed[inside].sum() > MAX_EXCEPTION_RATE * inside.sum() + 1:
                return False
            evidence /= 2 * _design_effect(is_blank_outside)
        return evidence >= MIN_EDGE_EVIDENCE and not self.is_outage(inside)


def _bin_levels(counts: IntArray) -> IntArray:
    """Return each level's bin. Bins are finer in the tails, and a common value such as 0 has its own."""
    if len(counts) <= MAX_LEVELS:
        return np.arange(len(counts))
    cumulative = counts.cumsum()
    total = cumulative[-1]
    tail = np.geomspace(MIN_ROWS, max(total / 24, MIN_ROWS), 8)
    cuts = np.searchsorted(cumulative, [*tail, *np.linspace(0, total, 24), *(total - tail)])
    return np.searchsorted(np.union1d(cuts - 1, cuts), np.arange(len(counts)))


def _best(gains: FloatArray, count: int) -> list[int]:
    return [int(index) for index in (-gains).argsort(kind="stable")[:count] if gains[index] > 0]


def _shrunk_rates(observed: IntArray, sizes: IntArray, overall_rate: float) -> FloatArray:
    """Return the shares of observed cells, shrunk so that a label with few rows is not extreme."""
    return np.asarray((observed + 2 * overall_rate) / (sizes + 2))


def _likelihood_gain(observed: IntArray, sizes: IntArray, total_observed: int, total_rows: int) -> FloatArray:
    """Return the log likelihood that each split adds, or 0 if its rows are not blanker than the rest."""

    def log_likelihood(hits: IntArray | int, rows: IntArray | int) -> FloatArray:
        return np.asarray(xlogy(hits, hits) + xlogy(rows - hits, rows - hits) - xlogy(rows, rows))

    split = log_likelihood(observed, sizes) + log_likelihood(total_observed - observed, total_rows - sizes)
    gain = split - log_likelihood(total_observed, total_rows)
    return np.where(observed * total_rows < total_observed * sizes, gain, 0)


def _band_outside(rows: IntArray, hits: IntArray, edge: int) -> tuple[int, int]:
    """Count the rows just outside an edge, and their observed cells. `rows` and `hits` are running totals."""
    enough_rows = np.searchsorted(rows, rows[edge] + max(MIN_BAND_ROWS, MIN_BAND_SHARE * rows[edge]))
    enough_hits = np.searchsorted(hits, hits[edge] + MIN_BAND_OBSERVED)
    end = min(max(enough_rows, enough_hits), len(rows) - 1)
    return int(rows[end] - rows[edge]), int(hits[end] - hits[edge])


def _edge_evidence(rows: IntArray, hits: IntArray, edge: int, is_ordered: bool) -> float:
    """Return -log p of Fisher's test of a region against the band outside it, if their edge is sharp."""
    band_rows, band_hits = _band_outside(rows, hits, edge)
    region_size, region_hits = int(rows[edge]), int(hits[edge])
    rate_inside = region_hits / region_size
    if is_ordered:  # the band just inside the edge must be nearly blank too
        start = np.searchsorted(rows, region_size - max(MIN_BAND_ROWS, MIN_BAND_SHARE * region_size), "right")
        if start > 0:
            rate_at_edge = (region_hits - hits[start - 1] - 1) / (region_size - rows[start - 1])
            rate_inside = max(rate_inside, rate_at_edge)
    if MIN_SHARPNESS * rate_inside > band_hits / band_rows:
        return -math.inf
    log_ways = log_binomial(region_size, region_hits) + log_binomial(band_rows, band_hits)
    return float(log_binomial(region_size + band_rows, region_hits + band_hits) - log_ways)


def _design_effect(is_blank: BoolArray) -> float:
    """Return how many rows are worth one, where blanks come in runs, as a panel's do country by country."""
    changes = int(np.count_nonzero(is_blank[1:] != is_blank[:-1]))
    return max(1.0, 4 * len(is_blank) * float(is_blank.var()) / max(changes, 1) - 1)

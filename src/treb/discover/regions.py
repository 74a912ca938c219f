"""Find the regions of a table in which one column is almost never observed. This file works on arrays.

A region is a leaf of a decision tree of depth one or two that predicts whether the column is observed.

1. `shortlist_axes` picks the columns to split on, by z-scores of the blanks in their histograms.
2. `RegionSearch` proposes splits from the histograms, and places each edge among the exact values.
3. A split is accepted if observed cells are common in a band of rows just outside its edge and stop at the
   edge, by Fisher's exact test. Blanks that merely grow commoner with some value, as when they are missing at
   random, have no such edge. A run of blanks counts as one observation, so an outage is no evidence.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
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
MIN_EDGE_EVIDENCE = 9.0  # -log p. It is below MIN_EVIDENCE, since to invent a value is the worse error.
MAX_EXCEPTION_RATE = 0.03  # of the observed cells that it would have if it were like the rows just outside,
MAX_EXTRA_EXCEPTIONS = 3  # and so many more
MAX_OBSERVED_INSIDE = 0.2  # as a share of all the column's observed cells
MIN_BAND_ROWS, MIN_BAND_OBSERVED = 30, 15  # that the band beside an edge holds,
MIN_BAND_SHARE = 0.25  # and its size as a share of the region's,
LABEL_BAND_SHARE = 2.0  # which is larger beside a set of labels, since that has many more ways to be chosen

# Limits on the work.
MIN_ROWS = 3  # of a region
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

    def values(self, rows: IntArray) -> FloatArray:
        return np.asarray(np.append(self.levels, np.nan)[self.level[rows]])


@dataclass(frozen=True, eq=False)
class Split:
    axis: Axis
    side: Side
    inside: BoolArray  # (levels,)
    outside: BoolArray  # (levels,). A level that is in neither did not occur in the rows that were split.
    evidence: float  # -log p, after Bonferroni's correction

    @property
    def rows(self) -> BoolArray:
        return np.append(self.inside, False)[self.axis.level]


Region = tuple[Split, ...]  # the rows that are inside all the splits


def region_rows(region: Region) -> BoolArray:
    return np.asarray(np.logical_and.reduce([split.rows for split in region]))


def max_exceptions(expected: FloatArray | IntArray | float) -> FloatArray:
    """Return how many cases may break a rule, where so many would be `expected` to without it."""
    return np.asarray(MAX_EXCEPTION_RATE * expected + np.minimum(MAX_EXTRA_EXCEPTIONS, expected / 15))


def in_outages(is_blank: BoolArray, time_orders: Sequence[IntArray]) -> BoolArray:
    """Return the rows in runs of blanks that are too long for chance, in the saved order or in time."""
    in_outage = np.zeros(len(is_blank), bool)
    for order in (np.arange(len(is_blank)), *time_orders):
        ordered = is_blank[order]
        if 0 < ordered.sum() < len(order):
            run = (~ordered).cumsum()
            evidence = -math.log(ordered.mean()) * np.bincount(run, ordered) - math.log((~ordered).sum())
            in_outage[order] |= ordered & (evidence[run] >= MIN_EDGE_EVIDENCE)
    return in_outage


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
    sample_max = sample.max(axis=0)  # a blank's value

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
                # Labels that are each too rare to show may be wholly blank together.
                is_all_blank = bin_excess > (bin_sizes[:, None] - 0.5) * sample_max
                z_scores[index] = np.sqrt(bin_sizes @ is_all_blank) * sample_max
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
    """The search for one column. Its `axes` were shortlisted from others, which the tests allow for.

    `axis_counts` counts those by their sides. Each sort gets an equal share of the significance level, so
    that a few columns of labels are not drowned by many numbers.
    `time_orders` list the rows by each column that may tell when they were recorded.
    """

    def __init__(
        self,
        axes: Sequence[Axis],
        is_observed: BoolArray,
        axis_counts: Mapping[tuple[Side, ...], int],
        time_orders: Sequence[IntArray],
    ) -> None:
        self.axes = axes
        self.is_observed = is_observed
        self.axis_counts = axis_counts
        self.time_orders = time_orders
        self.options = [(axis, side) for axis in axes for side in axis.sides]
        self._histogram_codes = [2 * axis.bin + is_observed for axis in axes]

    def find_regions(self, counted: BoolArray | None = None) -> list[Region]:
        """Find regions greedily, each among the rows that the earlier ones leave of those `counted`."""
        regions: list[Region] = []
        remaining = np.ones(len(self.is_observed), bool) if counted is None else counted.copy()
        in_outage = in_outages(~self.is_observed, self.time_orders)
        while len(regions) < MAX_REGIONS and (remaining & ~self.is_observed).sum() >= MIN_ROWS:
            accepted = (region for region in self._propose(remaining) if self._accepts(region))
            best = next(accepted, None)
            if best:
                regions.append(best)
                remaining &= ~region_rows(best)
            elif (remaining & in_outage).any():  # which may drown a region that the other rows show
                remaining &= ~in_outage
            else:
                break
        for region in regions[:-1]:  # later regions may contain an earlier one
            in_others = np.any([region_rows(other) for other in regions if other is not region], axis=0)
            if not (region_rows(region) & ~in_others).any():
                regions.remove(region)
        return regions

    def single_split(self, axis: Axis, side: Side) -> Split | None:
        """Return the split of one axis that is a region by itself, even if `find_regions` passed it over."""
        split = self._place_edge(axis, side, np.ones(len(self.is_observed), bool))
        return split if split and self._accepts((split,)) else None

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
        rates = (observed + 2 * total_observed / len(rows)) / (sizes + 2)  # shrunk, for the rare labels
        order = np.where(sides == Side.SUBSET, rates, sides * np.arange(MAX_LEVELS)).argsort(kind="stable")
        observed = np.take_along_axis(observed, order, 1).cumsum(axis=1)
        sizes = np.take_along_axis(sizes, order, 1).cumsum(axis=1)

        gains = _likelihood_gain(observed, sizes, total_observed, len(rows))
        gains[(sizes < MIN_ROWS) | (sizes == sizes[:, -1:]) | (gains < MIN_EDGE_EVIDENCE)] = 0
        best_bins = np.zeros((len(order), BINS), bool)
        np.put_along_axis(best_bins, order, np.arange(MAX_LEVELS) <= gains.argmax(axis=1)[:, None], 1)
        pure_gains = np.where(observed <= max_exceptions(sizes), gains, 0)
        return gains.max(axis=1), pure_gains.max(axis=1), best_bins

    def _place_edge(self, axis: Axis, side: Side, within: BoolArray) -> Split | None:
        """Return the split with the likeliest edge, placed among the exact values, and its evidence."""
        level, count = axis.level[within], len(axis.levels)
        sizes = np.bincount(level, minlength=count)[:count]
        observed = np.bincount(level[self.is_observed[within]], minlength=count)[:count]

        # The region is the first levels in this order, up to and including the `edge`.
        order = np.flatnonzero(sizes)
        may_join = (observed <= max_exceptions(sizes)) | (side is not Side.SUBSET)
        if side is Side.SUBSET:
            order = order[np.lexsort([observed[order] / sizes[order], ~may_join[order]])]
        else:
            order = order[::side]
        rows, hits = sizes[order].cumsum(), observed[order].cumsum()  # `hits` counts observed cells
        rate_outside = (hits[-1:] - hits) / (rows[-1:] - rows).clip(min=1)
        allowed = (may_join[order] & (hits <= max_exceptions(rows * rate_outside)))[:-1]
        if not allowed.any() or not 0 < hits[-1] < rows[-1]:
            return None

        inside = np.zeros(count, bool)
        if side is Side.SUBSET:
            # Every label without values goes in, and the rare ones share the evidence of the others.
            edge = int(np.flatnonzero(allowed)[-1])
            inside[order[: edge + 1]] = True
            # If chance explains even the most telling label, the set is a list of rows and no cause.
            rate = hits[-1] / rows[-1]
            telling = max(-math.log(1 - rate) * sizes[inside].max(), -math.log(rate) * observed.max())
            if telling < math.log(len(order)):
                return None
            small_labels = int((sizes[order] <= rows[edge]).sum())  # no other fits in a region of this size
            log_choices = log_binomial(small_labels, edge + 1)
        else:
            edge = _likeliest_threshold(rows, hits, allowed)
            inside = side * np.arange(count) <= side * order[edge]  # with the levels that these rows lack
            log_choices = math.log(edge + 1)

        evidence = _edge_evidence(rows, hits, edge, is_ordered=side is not Side.SUBSET)
        if evidence > MIN_EDGE_EVIDENCE:
            is_label = side is Side.SUBSET or edge == 0
            evidence /= self._rows_per_observation(np.append(inside, False)[axis.level], within, is_label)
        evidence -= log_choices + math.log(self.axis_counts[axis.sides] * len(self.axis_counts))
        return Split(axis, side, inside, (sizes > 0) & ~inside, evidence)

    def _rows_per_observation(self, inside: BoolArray, within: BoolArray, is_label: bool) -> float:
        """Return how many of a region's rows are worth one, since its blanks come in runs.

        In the saved order, a label explains the runs that stop where it does: the table is just sorted by it.
        A threshold does not, since every run in a sorted column begins at some value.
        """
        is_gap = inside | ~self.is_observed
        orders = [order[within[order]] for order in self.time_orders]
        if not (is_label and _runs_stop_at_edges(inside[within], is_gap[within])):
            orders.append(np.flatnonzero(within))
        return max([1.0, *(_design_effect(inside[order], is_gap[order]) for order in orders)])

    def _accepts(self, region: Region) -> bool:
        has_evidence = all(split.evidence >= MIN_EDGE_EVIDENCE for split in region)
        return has_evidence and bool(region_rows(region)[self.is_observed].mean() <= MAX_OBSERVED_INSIDE)


def _bin_levels(counts: IntArray) -> IntArray:
    """Return each level's bin. Bins are finer in the tails, and a common value such as 0 has its own."""
    if len(counts) <= MAX_LEVELS:
        return np.arange(len(counts))
    cumulative = counts.cumsum()
    total = cumulative[-1]
    tail = np.geomspace(8, max(total / 24, 8), 8)
    cuts = np.searchsorted(cumulative, [*tail, *np.linspace(0, total, 24), *(total - tail)])
    return np.searchsorted(np.union1d(cuts - 1, cuts), np.arange(len(counts)))


def _best(gains: FloatArray, count: int) -> list[int]:
    return [int(index) for index in (-gains).argsort(kind="stable")[:count] if gains[index] > 0]


def _likelihood_gain(observed: IntArray, sizes: IntArray, total_observed: int, total_rows: int) -> FloatArray:
    """Return the log likelihood that each split adds, or 0 if its rows are not blanker than the rest."""

    def log_likelihood(hits: IntArray | int, rows: IntArray | int) -> FloatArray:
        return np.asarray(xlogy(hits, hits) + xlogy(rows - hits, rows - hits) - xlogy(rows, rows))

    split = log_likelihood(observed, sizes) + log_likelihood(total_observed - observed, total_rows - sizes)
    gain = split - log_likelihood(total_observed, total_rows)
    return np.where(observed * total_rows < total_observed * sizes, gain, 0)


def _likeliest_threshold(rows: IntArray, hits: IntArray, allowed: BoolArray) -> int:
    """Place an edge against all the other rows, and then place it better against the band next to it."""
    edge = int(np.where(allowed, _likelihood_gain(hits, rows, hits[-1], rows[-1])[:-1], -np.inf).argmax())
    band_rows, band_hits = _band_outside(rows, hits, edge)
    rate_outside = (band_hits + 0.5) / (band_rows + 1)
    rate_inside = min((hits[edge] + 0.5) / (rows[edge] + 1), MAX_EXCEPTION_RATE * rate_outside)
    per_blank = math.log((1 - rate_inside) / (1 - rate_outside))
    log_likelihood = (rows - hits) * per_blank + hits * math.log(rate_inside / rate_outside)
    return int(np.where(allowed, log_likelihood[:-1], -np.inf).argmax())


def _band_outside(
    rows: IntArray, hits: IntArray, edge: int, share: float = MIN_BAND_SHARE
) -> tuple[int, int]:
    """Count the rows just outside an edge, and their observed cells. `rows` and `hits` are running totals."""
    enough_rows = np.searchsorted(rows, rows[edge] + max(MIN_BAND_ROWS, share * rows[edge]))
    enough_hits = np.searchsorted(hits, hits[edge] + MIN_BAND_OBSERVED)
    end = min(max(enough_rows, enough_hits), len(rows) - 1)
    return int(rows[end] - rows[edge]), int(hits[end] - hits[edge])


def _edge_evidence(rows: IntArray, hits: IntArray, edge: int, is_ordered: bool) -> float:
    """Return -log p of Fisher's test of a region against the band outside it, or 0 if it has many values."""
    band_rows, band_hits = _band_outside(rows, hits, edge, MIN_BAND_SHARE if is_ordered else LABEL_BAND_SHARE)
    region_size, region_hits = int(rows[edge]), int(hits[edge])
    if region_hits > max_exceptions(region_size * band_hits / band_rows):
        return 0.0
    start = np.searchsorted(rows, region_size - max(MIN_BAND_ROWS, MIN_BAND_SHARE * region_size), "right")
    if is_ordered and start > 0:  # the band just inside the edge must be as blank
        expected = (region_size - rows[start - 1]) * band_hits / band_rows
        if region_hits - hits[start - 1] > max_exceptions(expected):
            return 0.0
    log_ways = log_binomial(region_size, region_hits) + log_binomial(band_rows, band_hits)
    return float(log_binomial(region_size + band_rows, region_hits + band_hits) - log_ways)


def _design_effect(inside: BoolArray, is_gap: BoolArray) -> float:
    """Return how many of a region's rows lie in a typical row's gap, over how many would if shuffled."""
    rows_by_gap = np.bincount((~is_gap).cumsum()[inside])
    rows = max(rows_by_gap.sum(), 1)
    if_shuffled = 1 + 2 * (rows - 1) / ((~is_gap).sum() + 2)
    return float(rows_by_gap @ rows_by_gap / rows / if_shuffled)


def _runs_stop_at_edges(inside: BoolArray, is_gap: BoolArray) -> bool:
    """Return whether the blanks beside a region's rows run on no further than the other blanks do."""
    is_other_blank = is_gap & ~inside
    lengths = np.bincount((~is_other_blank).cumsum(), is_other_blank)  # of the runs between the other rows
    is_bound_inside = np.r_[False, inside[~is_other_blank], False]
    is_beside = is_bound_inside[:-1] | is_bound_inside[1:]
    overruns = lengths[is_beside & (lengths > 0)]
    return not len(overruns) or bool(overruns.mean() <= lengths[~is_beside].max(initial=0) + 1)

"""Find the regions of a table in which one column is almost never observed. This file works on arrays.

A region is a leaf of a decision tree of depth one or two. Each of its splits must pass one test: observed
cells are common in a band of rows just outside its edge, and stop at the edge. Blanks that merely grow
commoner with some value, as when they are missing at random, have no such edge. A run of blanks counts as one
observation, so an outage is no evidence.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy.special import xlogy

from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import log_binomial

MIN_EDGE_EVIDENCE = 9.0  # about -log p. It is below MIN_EVIDENCE, since to invent a value is the worse error.
MAX_EXCEPTION_RATE = 0.03  # of the observed cells that a region would have if it were like the band,
MAX_EXTRA_EXCEPTIONS = 3  # and so many more
MAX_OBSERVED_INSIDE = 0.2  # as a share of all the column's observed cells
MIN_BAND_ROWS, MIN_BAND_OBSERVED = 30, 15
MIN_ROWS = 3  # of a region
MAX_KINDS = 127  # a column with more labels names people or places

# Limits on the work.
BINS = 128  # in which a number's splits are compared, before an edge is placed among its exact values
MAX_REGIONS = 6  # for one column
MAX_AXES = 16  # that are searched for one column
MAX_PROPOSALS = 5  # of each depth
MAX_SCREENING_WORK = 3e9  # rows times axes times columns


class Axis:
    """Something to split the rows by. A split takes its lowest values if it is ordered, or else any set."""

    def __init__(self, levels: FloatArray, ranks: IntArray, is_ordered: bool) -> None:
        self.is_ordered, self.levels = is_ordered, levels
        self.names_entities = not is_ordered and len(levels) > MAX_KINDS
        # Each row's index into `levels`, and its bin. Both count from 1, and are 0 where there is no value.
        self.level = self.bin = (ranks + 1).astype(np.min_scalar_type(len(levels)))
        if is_ordered and len(levels) > BINS:  # finer among the lowest values
            counts = np.bincount(self.level)[1:]
            bins = BINS * np.sqrt((counts.cumsum() - counts) / len(ranks))
            self.bin = np.append(0, bins + 1).astype(np.uint8)[self.level]


@dataclass(frozen=True, eq=False)
class Split:
    axis: Axis
    inside: IntArray  # levels
    outside: IntArray  # the other levels of the rows that were split
    evidence: float  # the log likelihood that its edge adds, less the log count of the label sets like it
    log_choices: float  # of an axis and a threshold, for Bonferroni's correction

    @property
    def rows(self) -> BoolArray:
        return np.isin(self.axis.level, self.inside)


Region = tuple[Split, ...]  # the rows that are inside all the splits


def region_rows(region: Region) -> BoolArray:
    return np.asarray(np.logical_and.reduce([split.rows for split in region]))


def max_exceptions(expected: FloatArray | IntArray | float) -> FloatArray:
    """Return how many cases may break a rule, where so many would be `expected` to without it."""
    return np.asarray(MAX_EXCEPTION_RATE * expected + np.minimum(MAX_EXTRA_EXCEPTIONS, expected / 15))


def outage_lengths(is_blank: BoolArray, time_orders: Sequence[IntArray]) -> FloatArray:
    """Return the length of each row's run of blanks, as saved or in time, or 0 if chance explains the run."""
    lengths = np.zeros(len(is_blank))
    for order in (np.arange(len(is_blank)), *time_orders):
        ordered = is_blank[order]
        if 0 < ordered.sum() < len(order):
            run = (~ordered).cumsum()
            length = np.bincount(run, ordered)[run] * ordered
            evidence = -math.log(ordered.mean()) * length - math.log((~ordered).sum())
            lengths[order] = np.maximum(lengths[order], length * (evidence >= MIN_EDGE_EVIDENCE))
    return lengths


def shortlist_axes(axes: Sequence[Axis], is_blank: BoolArray, is_barred: BoolArray) -> list[list[Axis]]:
    """Return the axes on which each column's blanks gather most. `is_barred` is (axes, columns)."""
    sample_size = int(max(1_000, MAX_SCREENING_WORK / is_barred.size))
    rows = np.sort(np.random.default_rng(0).permutation(len(is_blank))[:sample_size])
    sample = is_blank[rows].astype(np.float32)
    sample = (sample - sample.mean(axis=0)) / sample.std(axis=0).clip(min=1e-3)
    z_scores, blank_value = np.zeros(is_barred.shape), sample.max(axis=0)
    ones, starts = np.ones(len(rows), np.float32), np.arange(len(rows) + 1)
    for index, axis in enumerate(axes):
        bins = axis.bin[rows]
        sizes = np.bincount(bins)[1:, None]
        membership = scipy.sparse.csc_array((ones, bins, starts), shape=(len(sizes) + 1, len(rows)))
        excess = (membership @ sample)[1:]  # blanks beyond those expected
        if axis.is_ordered:
            excess, sizes = excess.cumsum(axis=0), sizes.cumsum(axis=0)
        else:  # labels that are each too rare to show may be wholly blank together
            z_scores[index] = np.sqrt(sizes.T @ (excess > (sizes - 0.5) * blank_value)) * blank_value
        z = (excess if axis.is_ordered else abs(excess)) / np.sqrt(sizes * (1 - sizes / len(rows)) + 1)
        z_scores[index] = np.maximum(z_scores[index], z.max(axis=0, initial=0))
    z_scores[is_barred] = 0
    # Scattered blanks get no axes, and so cost no search. One significant axis brings in weaker ones,
    # since the second split of a region may show little alone.
    z_scores *= z_scores.max(axis=0) > math.sqrt(2 * math.log(30 * len(axes)))
    best = np.sort((-z_scores.round(2)).argsort(axis=0, kind="stable")[:MAX_AXES], axis=0)
    return [[axes[i] for i in own if z[i] > 2] for own, z in zip(best.T, z_scores.T, strict=True)]


@dataclass(frozen=True, eq=False)
class RegionSearch:
    """The search for one column's regions."""

    axes: Sequence[Axis]
    is_observed: BoolArray
    axis_counts: Sequence[int]  # before the shortlist: of the unordered axes, and of the ordered ones
    time_orders: Sequence[IntArray]  # the rows, by each column that may tell when they were recorded

    def find_regions(self, counted: BoolArray | None = None) -> list[Region]:
        """Find regions greedily, each among the rows that the earlier ones leave of those `counted`."""
        regions: list[Region] = []
        rest = np.ones(len(self.is_observed), bool) if counted is None else counted.copy()
        in_outage = outage_lengths(~self.is_observed, self.time_orders) > 0
        while len(regions) < MAX_REGIONS and (rest & ~self.is_observed).sum() >= MIN_ROWS:
            if best := next((region for region in self._propose(rest) if self._accepts(region, rest)), None):
                rows = region_rows(best)
                regions = [*(region for region in regions if (region_rows(region) & ~rows).any()), best]
                rest &= ~rows
            elif (rest & in_outage).any():  # which may drown a region that the other rows show
                rest &= ~in_outage
            else:
                break
        return regions

    def _propose(self, rest: BoolArray) -> Iterator[Region]:
        """Yield single splits, the best first, and then pairs of splits."""
        for axis, _ in self._rough_splits(rest, must_be_blank=True):
            if split := self._place_edge(axis, rest):
                yield (split,)
        for axis, bins in self._rough_splits(rest, must_be_blank=False):
            within = rest & np.isin(axis.bin, bins)
            for other, _ in self._rough_splits(within, must_be_blank=True)[:1]:
                # Each edge is placed, and tested, among the rows that the other split takes.
                rough = self._place_edge(other, within)
                outer = rough and self._place_edge(axis, rest & rough.rows)
                inner = outer and self._place_edge(other, rest & outer.rows)
                if outer and inner:
                    yield outer, inner

    def _blank_and_observed(self, within: BoolArray) -> tuple[IntArray, IntArray]:
        return np.flatnonzero(within & ~self.is_observed), np.flatnonzero(within & self.is_observed)

    def _running_totals(
        self, codes: IntArray, is_ordered: bool, blank: IntArray, observed: IntArray
    ) -> IntArray:
        """Return the codes in the order that a split takes them, with totals of rows and observed cells."""
        hits = np.bincount(codes.take(observed), minlength=int(codes.max()) + 1)
        sizes = hits + np.bincount(codes.take(blank), minlength=len(hits))
        order = 1 + np.flatnonzero(sizes[1:])
        order = order if is_ordered else order[(hits[order] / sizes[order]).argsort(kind="stable")]
        return np.array([order, sizes[order].cumsum(), hits[order].cumsum()])

    def _rough_splits(self, within: BoolArray, must_be_blank: bool) -> list[tuple[Axis, IntArray]]:
        """Return the axes that best tell the blanks from the observed cells, each with the bins to take."""
        splits, (blank, observed) = [], self._blank_and_observed(within)
        for axis in self.axes:
            order, rows, hits = self._running_totals(axis.bin, axis.is_ordered, blank, observed)
            ratios = _log_ratio(hits, rows, len(observed), len(blank) + len(observed))[:-1]
            ratios *= (hits <= max_exceptions(rows))[:-1] | (not must_be_blank)
            if ratios.max(initial=0) >= MIN_EDGE_EVIDENCE:
                splits.append((-ratios.max(), axis, order[: ratios.argmax() + 1]))
        return [split[1:] for split in sorted(splits, key=lambda split: split[0])[:MAX_PROPOSALS]]

    def _place_edge(self, axis: Axis, within: BoolArray) -> Split | None:
        """Return the split with the sharpest edge, of those that have next to no observed cells inside."""
        order, rows, hits = self._running_totals(
            axis.level, axis.is_ordered, *self._blank_and_observed(within)
        )
        sizes = np.diff(rows, prepend=0)
        if axis.is_ordered:
            edges = np.flatnonzero((hits <= max_exceptions(rows))[:-1])
            band = np.maximum(MIN_BAND_ROWS, rows[edges] / 4)
        else:  # every label without values goes in, so the rare ones share the evidence of the others
            is_empty = np.diff(hits, prepend=0) <= max_exceptions(sizes)
            edges = np.flatnonzero(np.logical_and.accumulate(is_empty)[:-1])[-1:]
            band = np.maximum(MIN_BAND_ROWS, (rows[-1:] - rows[edges]) / 2)  # the blanker of the other labels
        size, found = rows[edges], hits[edges]
        end = np.maximum(rows.searchsorted(size + band), hits.searchsorted(found + MIN_BAND_OBSERVED))
        end = end.clip(max=len(rows) - 1)
        rate = (hits[end] - found) / (rows[end] - size)
        is_blank = (size >= MIN_ROWS) & (found <= max_exceptions(size * rate))
        if axis.is_ordered:  # the band just inside the edge must be as blank
            start = rows.searchsorted(size - band, "right")
            near_size, near_found = size - np.append(0, rows)[start], found - np.append(0, hits)[start]
            is_blank &= near_found <= max_exceptions(near_size * rate)
        ratios = is_blank * _log_ratio(found, size, hits[end], rows[end])
        if not ratios.any() or not (axis.is_ordered or _has_telling_label(sizes, hits, edges[0])):
            return None
        # The band moves with the edge, so the edge is placed by the likelihood at one band's rate.
        per_blank = -math.log1p(-min(rate[ratios.argmax()], 1 - MAX_EXCEPTION_RATE))
        likelihood = (size - found) * per_blank + found * math.log(MAX_EXCEPTION_RATE)
        best = np.where(is_blank, likelihood, -np.inf).argmax()
        count, axes = int(edges[best]) + 1, 2 * self.axis_counts[axis.is_ordered]  # numbers drown no labels
        if axis.is_ordered:
            inside = np.arange(1, order[count - 1] + 1)
            return Split(axis, inside, order[count:], ratios[best], math.log(axes * count))
        evidence = ratios[best] - log_binomial(int((sizes <= size[best]).sum()), count)
        return Split(axis, np.sort(order[:count]), np.sort(order[count:]), evidence, math.log(axes))

    def _accepts(self, region: Region, within: BoolArray) -> bool:
        """Test a region, with its rows worth less as its blanks come in runs.

        In the saved order, a label explains the runs that stop where it does: the table is just sorted by it.
        A threshold does not, since every run in a sorted column begins at some value.
        """
        inside = region_rows(region)
        if inside.mean() < 0.5 and any(split.axis.names_entities for split in region):
            return False  # all of a person's values are often lost together, but not those of most people
        is_gap = inside | ~self.is_observed
        orders = [order[within[order]] for order in self.time_orders]
        is_label = all(not split.axis.is_ordered or len(split.inside) == 1 for split in region)
        if not (is_label and _runs_stop_at_edges(inside[within], is_gap[within])):
            orders.append(np.flatnonzero(within))
        run_length = max([1.0, *(_design_effect(inside[order], is_gap[order]) for order in orders)])
        evidence = min(split.evidence / run_length - split.log_choices for split in region)
        return evidence >= MIN_EDGE_EVIDENCE and bool(inside[self.is_observed].mean() <= MAX_OBSERVED_INSIDE)


def _log_ratio(hits: IntArray, rows: IntArray, all_hits: Any, all_rows: Any) -> FloatArray:
    """Return the log likelihood that some `rows` add with a rate of their own, if that is the lower one."""

    def log_likelihood(hits: IntArray, rows: IntArray) -> FloatArray:
        return np.asarray(xlogy(hits, hits) + xlogy(rows - hits, rows - hits) - xlogy(rows, rows))

    apart = log_likelihood(hits, rows) + log_likelihood(all_hits - hits, all_rows - rows)
    return np.where(hits * all_rows < all_hits * rows, apart - log_likelihood(all_hits, all_rows), 0)


def _has_telling_label(sizes: IntArray, hits: IntArray, edge: int) -> bool:
    """If chance explains even the most telling label, a set of labels is a list of rows and no cause."""
    rate, observed = hits[-1] / sizes.sum(), np.diff(hits, prepend=0)
    least_likely = min((1 - rate) ** sizes[: edge + 1].max(), rate ** observed.max())
    return bool(least_likely * len(sizes) <= 1)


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

"""Which values are too rare for a model that is to be shared, and the numbers that stand in for them."""

import numpy as np

from treb.arrays import BoolArray, FloatArray

FEWEST_ROWS = 5  # a value that fewer rows have is rare
OFF_CENTRE = 1 / np.pi  # in rows: a stand-in falls on no group's mean, which could be a real value
NARROWEST = 2.0**-20  # the step from one stand-in to the next where nothing says how far apart they lie


def rare_labels(codes: FloatArray, labels: int) -> BoolArray:
    """(labels,) from a column's codes, with NaN for blanks."""
    return np.bincount(codes[~np.isnan(codes)].astype(int), minlength=labels) < FEWEST_ROWS


def too_few(values: FloatArray) -> bool:
    """Whether so few cells are given that even their mean would tell what they are."""
    return bool(np.count_nonzero(~np.isnan(values)) < FEWEST_ROWS)


def blurred(numbers: FloatArray, column: FloatArray) -> FloatArray:
    """Some of the `column`'s `numbers`, in the same order, with a stand-in for each rare one.

    Stand-ins are read by rank off a line through the common values and the means of groups of rare ones
    (microaggregation). An outlier leaves no trace, nor does a rare value with too few others beside it.

    >>> column = np.array([0.0] * 6 + [1.0] * 6 + [48213.77])
    >>> blurred(np.array([0, 1, 48213.77]), column).round(2).tolist()
    [0.0, 1.0, 1.64]
    """
    given = np.sort(column[~np.isnan(column)])
    distinct, counts = np.unique(given, return_counts=True)
    middle, common = counts.cumsum() - counts / 2, counts >= FEWEST_ROWS
    at = distinct.searchsorted(numbers)
    if too_few(given):
        return NARROWEST * (at + OFF_CENTRE)

    # Rare rows, in whole groups that no common value interrupts.
    run, rare = np.repeat(common.cumsum(), counts), np.flatnonzero(np.repeat(~common, counts))
    first, end = (run[rare].searchsorted(run[rare], side) for side in ("left", "right"))
    groups = rare[np.arange(len(rare)) - first < (end - first) // FEWEST_ROWS * FEWEST_ROWS]
    groups = groups.reshape(-1, FEWEST_ROWS)
    inner = FEWEST_ROWS // 2
    means = (given.clip(given[inner], given[-1 - inner])[groups] / FEWEST_ROWS).sum(axis=1)

    ranks = np.concatenate([middle[common], groups.mean(axis=1) + 0.5])
    ranks, knots = np.sort(ranks), np.concatenate([distinct[common], means])[ranks.argsort()]
    with np.errstate(over="ignore", invalid="ignore"):
        slopes = np.diff(knots) / np.diff(ranks) if len(knots) > 1 else [NARROWEST * (abs(knots[0]) or 1)]
        ends = [knots[0] - slopes[0] * ranks[0], knots[-1] + slopes[-1] * (len(given) - ranks[-1])]
    low, high = np.nan_to_num(ends)
    if given[0] >= 0:
        low = max(low, knots[0] / 2)
    line = np.interp(middle[at] + OFF_CENTRE, [0, *ranks, len(given)], np.array([low, *knots, high]) / 2) * 2
    return np.where(common[at], numbers, line)

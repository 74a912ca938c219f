"""Which values are too rare for a model that is to be shared, and the numbers that stand in for them.

A value is rare if fewer than five entities have it. An entity is a person or thing that may have many rows.
`entities` holds a code for each row, or is None if every row is an entity of its own.
"""

import numpy as np

from treb.engines.protocol import Variable
from treb.util.arrays import BoolArray, FloatArray, IntArray

FEWEST_ENTITIES = 5
OFF_CENTRE = 1 / np.pi  # in ranks: a stand-in falls on no group's mean, which could be a real value
NARROWEST = 2.0**-20  # the step from one stand-in to the next where nothing says how far apart they lie


def once_per_entity(column: FloatArray, entities: IntArray | None) -> FloatArray:
    """The given values in ascending order, each as many times as there are entities that have it."""
    given = ~np.isnan(column)
    if entities is None:
        return np.sort(column[given])
    # Complex numbers sort as pairs do.
    return np.unique(column[given] + 1j * entities[given]).real


def is_rare(values: FloatArray, column: FloatArray, entities: IntArray | None) -> BoolArray:
    """Whether fewer than five entities have each of the `values` in the `column`."""
    held = once_per_entity(column, entities)
    return np.asarray(held.searchsorted(values, "right") - held.searchsorted(values) < FEWEST_ENTITIES)


def too_few(column: FloatArray, entities: IntArray | None = None) -> bool:
    """Whether so few entities give the column that even their mean would tell what they have."""
    return len(once_per_entity(column * 0, entities)) < FEWEST_ENTITIES


def without_rare_values(
    values: FloatArray, variables: tuple[Variable, ...], entities: IntArray | None
) -> FloatArray:
    """A copy of the table in which rare labels are blank, and rare numbers have stand-ins."""
    values = values.copy()
    for column, variable in zip(values.T, variables, strict=True):
        given = ~np.isnan(column)
        if variable.labels:
            column[is_rare(column, column, entities)] = np.nan
        else:
            column[given] = blurred(column[given], column, entities)
    return values


def blurred(numbers: FloatArray, column: FloatArray, entities: IntArray | None = None) -> FloatArray:
    """Some of the `column`'s `numbers`, in the same order, with a stand-in for each rare one.

    Stand-ins are read by rank off a line through the common values and the means of groups of rare ones
    (microaggregation). An outlier leaves no trace, nor does a rare value with too few others beside it.

    >>> column = np.array([0.0] * 6 + [1.0] * 6 + [48213.77])
    >>> blurred(np.array([0, 1, 48213.77]), column).round(2).tolist()
    [0.0, 1.0, 1.64]
    """
    given = once_per_entity(column, entities)
    distinct, counts = np.unique(given, return_counts=True)
    middle, common = counts.cumsum() - counts / 2, counts >= FEWEST_ENTITIES
    at = distinct.searchsorted(numbers)
    if too_few(column, entities):
        return NARROWEST * (at + OFF_CENTRE)

    # Rare values, in whole groups that no common value interrupts.
    run, rare = np.repeat(common.cumsum(), counts), np.flatnonzero(np.repeat(~common, counts))
    first, end = (run[rare].searchsorted(run[rare], side) for side in ("left", "right"))
    groups = rare[np.arange(len(rare)) - first < (end - first) // FEWEST_ENTITIES * FEWEST_ENTITIES]
    groups = groups.reshape(-1, FEWEST_ENTITIES)
    inner = FEWEST_ENTITIES // 2
    means = (given.clip(given[inner], given[-1 - inner])[groups] / FEWEST_ENTITIES).sum(axis=1)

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

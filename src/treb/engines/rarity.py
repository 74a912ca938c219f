"""Which values are too rare for a model that is to be shared, and the numbers that stand in for them.

A value is rare if fewer than five entities have it. An entity is a person or thing that may have many rows.
`entities` holds a code for each row, or is None if every row is an entity of its own.
"""

import numpy as np

from treb.engines.protocol import Variable
from treb.util.arrays import BoolArray, FloatArray, IntArray

MIN_ENTITIES = 5
OFF_CENTRE = 1 / np.pi  # a shift in ranks, so that no stand-in is a group's mean, which could be a real value
MIN_STEP = 2.0**-20  # between stand-ins, where nothing says how far apart they should lie


def _once_per_entity(column: FloatArray, entities: IntArray | None) -> FloatArray:
    """Return the observed values in ascending order, each once for every entity that has it."""
    observed = ~np.isnan(column)
    if entities is None:
        return np.sort(column[observed])
    return np.unique(column[observed] + 1j * entities[observed]).real  # complex numbers sort as pairs do


def is_rare(values: FloatArray, column: FloatArray, entities: IntArray | None) -> BoolArray:
    """Return whether fewer than five entities have each of the `values` in the `column`."""
    observed = _once_per_entity(column, entities)
    counts = observed.searchsorted(values, "right") - observed.searchsorted(values)
    return np.asarray(counts < MIN_ENTITIES)


def has_too_few_entities(column: FloatArray, entities: IntArray | None = None) -> bool:
    """Return whether so few entities have a value in the column that even its mean would reveal theirs."""
    return len(_once_per_entity(column * 0, entities)) < MIN_ENTITIES


def without_rare_values(
    values: FloatArray, variables: tuple[Variable, ...], entities: IntArray | None
) -> FloatArray:
    """Return a copy of the table in which rare labels are blank, and rare numbers have stand-ins."""
    values = values.copy()
    for column, variable in zip(values.T, variables, strict=True):
        if variable.labels:
            column[is_rare(column, column, entities)] = np.nan
        else:
            observed = ~np.isnan(column)
            column[observed] = replace_rare_numbers(column[observed], column, entities)
    return values


def replace_rare_numbers(
    numbers: FloatArray, column: FloatArray, entities: IntArray | None = None
) -> FloatArray:
    """Replace the rare ones among some `numbers` of the `column` with stand-ins, which keep their order.

    Stand-ins are interpolated by rank between the common values and the means of groups of rare ones
    (microaggregation). An outlier leaves no trace, nor does a rare value with too few others beside it.

    >>> column = np.array([0.0] * 6 + [1.0] * 6 + [48213.77])
    >>> blurred(np.array([0, 1, 48213.77]), column).round(2).tolist()
    [0.0, 1.0, 1.64]
    """
    observed = _once_per_entity(column, entities)
    distinct, counts = np.unique(observed, return_counts=True)
    index = distinct.searchsorted(numbers)
    if has_too_few_entities(column, entities):
        return MIN_STEP * (index + OFF_CENTRE)
    mid_ranks = counts.cumsum() - counts / 2
    is_common = counts >= MIN_ENTITIES

    # The knots are the common values and the groups' means, which are winsorized against outliers.
    groups = _group_rare_values(counts, is_common)
    trimmed = MIN_ENTITIES // 2
    winsorized = observed.clip(observed[trimmed], observed[-1 - trimmed])
    means = (winsorized[groups] / MIN_ENTITIES).sum(axis=1)
    ranks = np.concatenate([mid_ranks[is_common], groups.mean(axis=1) + 0.5])
    knots = np.concatenate([distinct[is_common], means])[ranks.argsort()]
    ranks = np.sort(ranks)

    # The line goes on past the outer knots, but stays positive if the column is.
    with np.errstate(over="ignore", invalid="ignore"):
        slopes = np.diff(knots) / np.diff(ranks) if len(knots) > 1 else [MIN_STEP * (abs(knots[0]) or 1)]
        ends = [knots[0] - slopes[0] * ranks[0], knots[-1] + slopes[-1] * (len(observed) - ranks[-1])]
    low, high = np.nan_to_num(ends)
    if observed[0] >= 0:
        low = max(low, knots[0] / 2)
    halves = np.array([low, *knots, high]) / 2  # whose differences cannot overflow
    stand_ins = np.interp(mid_ranks[index] + OFF_CENTRE, [0, *ranks, len(observed)], halves) * 2
    return np.where(is_common[index], numbers, stand_ins)


def _group_rare_values(counts: IntArray, is_common: BoolArray) -> IntArray:
    """Return the ranks (groups, 5) of neighbouring rare values, in full groups that no common one splits."""
    ranks = np.flatnonzero(np.repeat(~is_common, counts))
    run = np.repeat(is_common.cumsum(), counts)[ranks]  # each common value starts a new run
    run_start, run_end = run.searchsorted(run, "left"), run.searchsorted(run, "right")
    in_full_group = np.arange(len(ranks)) - run_start < (run_end - run_start) // MIN_ENTITIES * MIN_ENTITIES
    return ranks[in_full_group].reshape(-1, MIN_ENTITIES)

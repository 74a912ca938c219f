"""Choose the observed cells that each ensemble member must not learn from."""

from collections.abc import Mapping, Sequence

import numpy as np

from treb.engines.links import Links
from treb.engines.protocol import NOT_HELD_OUT, HoldOut, Variable
from treb.util.arrays import BoolArray, IntArray

MIN_RUNS_PER_MEMBER = 8  # for each member: a longer gap is held out as a shorter run


def tested_columns(
    candidates: BoolArray, variables: Sequence[Variable], count: int, rng: np.random.Generator
) -> IntArray:
    """Sample columns in proportion to their blanks. A few columns of labels are always taken."""
    observed, is_label = candidates.sum(axis=0), np.array([variable.labels > 0 for variable in variables])
    waits = rng.exponential(size=len(observed)) / (len(candidates) - observed + 1e-6)
    waits[is_label & (is_label.sum() <= count / 4)] = 0
    return np.sort(np.flatnonzero(observed > 1)[waits[observed > 1].argsort()[:count]])


def split_held_out(
    candidates: BoolArray,
    hold_out: HoldOut,
    rng: np.random.Generator,
    links: Links | None = None,
    duplicates: Mapping[int, IntArray] | None = None,
) -> IntArray:
    """Deal a share of each column's candidate cells to each member, always leaving the column one cell."""
    held_out_by = np.full(candidates.shape, NOT_HELD_OUT)
    for index in np.flatnonzero(candidates.any(axis=0)).tolist():
        observed = candidates[:, index]
        count = min(round(hold_out.members * hold_out.share * observed.sum()), max(observed.sum() - 1, 0))
        codes = duplicates.get(index) if duplicates else None
        if count and links is not None and links.time is not None:
            rows, turn = _in_runs(observed, count, hold_out.members, links, rng)
            if codes is not None:  # a set of duplicates goes with the first run that it is in
                first = np.full(len(codes), len(codes))
                np.minimum.at(first, codes[rows], turn)
                rows, turn = _in_whole_sets(observed, count, first[codes])
        elif count and codes is not None:
            rows, turn = _in_whole_sets(observed, count, rng.permutation(len(codes))[codes])
        else:
            rows, turn = rng.permutation(np.flatnonzero(observed))[:count], np.arange(count)
        held_out_by[rows, index] = rng.permutation(hold_out.members)[turn % hold_out.members]
    return held_out_by


def _in_whole_sets(observed: BoolArray, count: int, rank: IntArray) -> tuple[IntArray, IntArray]:
    """Return up to `count` rows in whole sets of equal `rank`, and each row's set."""
    rank = rank[observed]
    order = rank.argsort(kind="stable")
    taken = order[rank[order] < rank[order[count]]]
    return np.flatnonzero(observed)[taken], np.unique(rank[taken], return_inverse=True)[1]


def _in_runs(
    observed: BoolArray, count: int, members: int, links: Links, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Return rows in runs as long as the column's real gaps, and each row's run. Lone cells are easier."""
    first, last = links.runs(observed)
    gaps = (last - first + 1)[~observed & (links.position == first)]
    lengths = rng.choice(gaps if len(gaps) else [1], len(observed)).clip(
        max=max(1, count // (MIN_RUNS_PER_MEMBER * members))
    )
    run = np.searchsorted(lengths.cumsum(), np.arange(len(observed)), side="right")  # by position

    # A run beside a real gap would be longer than was drawn, so such runs are taken last.
    blank, beside = ~observed[links.order], np.zeros(len(observed), bool)
    beside[1:] |= blank[:-1] & (run[1:] != run[:-1])
    beside[:-1] |= blank[1:] & (run[1:] != run[:-1])
    priority = (rng.random(run[-1] + 1) + (np.bincount(run, beside) > 0))[run]
    taken = np.flatnonzero(~blank)[priority[~blank].argsort(kind="stable")[:count]]
    return links.order[taken], (np.diff(run[taken], prepend=-1) != 0).cumsum()

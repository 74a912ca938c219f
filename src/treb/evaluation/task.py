"""What another imputer is given, and the way from its answer to legal fills."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from treb.evaluation.scoring import Coded
from treb.table.domain import Domain, decimals_used
from treb.table.kinds import FEW_VALUES
from treb.util.arrays import BoolArray, FloatArray

MOST_CLASSES = 256  # a classifier's memory and time grow with each label that it may give


@dataclass(frozen=True)
class Task:
    table: Coded
    wanted: Sequence[int] | None = None  # the table's columns whose fills are scored; by default, all
    median: bool = True  # whether to aim at a number's median, where the peer can, or at its mean
    seed: int = 0
    threads: int = 1

    @cached_property
    def values(self) -> FloatArray:
        """The columns that vary, as z-scores or as codes 0, 1, ..., which say nothing of hidden labels."""
        values = self.table.standardised()
        for place, labels in self._labels.items():
            given = self.table.given[:, place]
            values[given, place] = np.searchsorted(labels, values[given, place])
        return values[:, self.table.varies]

    @cached_property
    def is_label(self) -> BoolArray:
        return self.table.is_label[self.table.varies]

    @cached_property
    def blank(self) -> BoolArray:
        return np.asarray(np.isnan(self.values))

    @property
    def targets(self) -> list[int]:
        """The wanted columns of `values` that have blanks."""
        wanted = True if self.wanted is None else np.isin(np.flatnonzero(self.table.varies), self.wanted)
        return [int(place) for place in np.flatnonzero(self.blank.any(axis=0) & wanted)]

    def commonest(self, place: int, count: int = MOST_CLASSES) -> FloatArray:
        """The codes of a column's commonest labels, ascending."""
        counts = np.bincount(self.values[~self.blank[:, place], place].astype(int))
        return np.sort(np.argsort(-counts, kind="stable")[:count]).astype(float)

    def training_rows(self, place: int) -> BoolArray:
        """The rows from which a model of one column learns."""
        if self.is_label[place]:
            return np.isin(self.values[:, place], self.commonest(place))
        return ~self.blank[:, place]

    def restored(self, answer: FloatArray) -> FloatArray:
        """From a peer's filled `values` to the table's own columns, codes and ranges."""
        scores = np.full(self.table.values.shape, np.nan)
        scores[:, self.table.varies] = answer
        for place, labels in self._labels.items():
            filled = ~np.isnan(scores[:, place])
            scores[filled, place] = labels.take(np.rint(scores[filled, place]).astype(int), mode="clip")
        return np.where(self.table.given, self.table.values, self.table.from_standard(scores))

    def legal(self, answer: FloatArray) -> FloatArray:
        return rounded(self.restored(answer), self.table)

    @cached_property
    def _labels(self) -> dict[int, FloatArray]:
        places = np.flatnonzero(self.table.is_label & self.table.varies).tolist()
        return {place: np.unique(self.table.values[self.table.given[:, place], place]) for place in places}


def rounded(fills: FloatArray, table: Coded) -> FloatArray:
    """To the decimals or the few values that each of the table's number columns uses."""
    fills = fills.copy()
    for place in np.flatnonzero(table.varies & ~table.is_label):
        given = table.given[:, place]
        distinct, filled = np.unique(table.values[given, place]), ~given & ~np.isnan(fills[:, place])
        few = tuple(distinct.tolist()) if len(distinct) <= min(FEW_VALUES, given.sum() / 2) else ()
        fills[filled, place] = Domain(decimals=decimals_used(distinct), values=few).nearest_valid(
            fills[filled, place]
        )
    return fills

"""When a blank does not apply. A condition is true, false, or unknown because a cell has no value."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from treb.arrays import BoolArray, FloatArray
from treb.rules.expressions import Values
from treb.rules.relations import Relation

TRUE, UNKNOWN = 1.0, 0.5  # with 0 for false, "and" is the least, "or" the most, and "not" the rest of 1


@dataclass(frozen=True)
class Among:
    """A column has one of some labels."""

    name: Hashable
    codes: tuple[float, ...]

    @property
    def names(self) -> tuple[Hashable, ...]:
        return (self.name,)

    def known(self, values: Values) -> BoolArray:
        return ~np.isnan(values[self.name])

    def is_true(self, values: Values) -> BoolArray:
        return np.isin(values[self.name], self.codes)


@dataclass(frozen=True)
class Logic:
    word: str  # "and", "or" or "not"
    parts: tuple["Condition", ...]


Condition = Among | Relation | Logic


def truth(condition: Condition, values: Values) -> FloatArray:
    if not isinstance(condition, Logic):
        return np.where(condition.known(values), condition.is_true(values), UNKNOWN)
    parts = [truth(part, values) for part in condition.parts]
    if condition.word == "not":
        return TRUE - parts[0]
    return reduce(np.minimum if condition.word == "and" else np.maximum, parts)


def comparisons(condition: Condition) -> Iterator[Among | Relation]:
    if isinstance(condition, Logic):
        for part in condition.parts:
            yield from comparisons(part)
    else:
        yield condition


@dataclass(frozen=True)
class Skip:
    """`name is blank if condition`."""

    name: Hashable
    condition: Condition

    @property
    def names(self) -> tuple[Hashable, ...]:
        """The columns of the condition."""
        return tuple(dict.fromkeys(name for each in comparisons(self.condition) for name in each.names))

    def applies(self, values: Values) -> BoolArray:
        applies: BoolArray = truth(self.condition, values) == TRUE
        return applies

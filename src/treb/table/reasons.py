"""Why a blank was left, deduced or estimated as it was."""

from collections.abc import Hashable
from enum import IntEnum
from typing import NamedTuple

from treb.util.arrays import BoolArray


class Reason(IntEnum):
    PREDICTED = 0  # an ordinary estimate, which needs no explanation
    # Why an estimate is unusual.
    EXTRAPOLATED = 1
    CENSORED = 2
    # Why a value could be deduced.
    RULE = 3
    GROUP_CONSTANT = 4
    # Why a blank was left.
    COLUMN_NOT_FILLED = 5
    LOCKED_CELL = 6
    LONG_GAP = 7
    NO_STRATUM_MODEL = 8
    EMPTY_ROW = 9
    STRUCTURAL = 10
    COLUMN_LEFT_WHOLE = 11  # it has too few values, or its blanks may mean "none"
    NO_VALID_VALUE = 12
    LABEL_NOT_NAMED = 13
    NO_LONGER_CONSTANT = 14


class Explanation(NamedTuple):
    """A reason for code to test, and the text that the user sees in the `reason` column."""

    reason: Reason
    text: str


# For each column, the rows that each explanation applies to. Where two apply, the later one counts.
ExplainedRows = dict[Hashable, dict[Explanation, BoolArray]]

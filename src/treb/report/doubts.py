"""The fills that the model is least sure of."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from treb.arrays import FloatArray
from treb.report import wording
from treb.report.fills import Fills
from treb.report.subject import Field, Subject

MOST_LISTED = 10
FEWEST_PER_COLUMN = 3  # the limit, so that one hard column does not take the whole list
SURE = 0.995  # a label this likely is not worth a look


@dataclass(frozen=True)
class Doubt:
    row: int
    name: str
    value: str
    lower: str
    upper: str
    amount: float  # an interval's width in its column's spreads, or the chance that a label is wrong


def half_spread(given: FloatArray) -> float:
    """Half the mean distance from the median. A whole one may overflow."""
    if not len(given):
        return 0.0
    return float((np.abs(given / 2 - np.quantile(given, 0.5, method="lower") / 2) / len(given)).sum())


def least_certain(subject: Subject, fills: Mapping[Field, Fills], *, labels: bool) -> list[Doubt]:
    """Of the labels, or else of the numbers and dates."""
    fields = [
        f for f in fills if f.column.predicted and bool(f.column.labels) == labels and len(fills[f].rows)
    ]
    per_column = max(FEWEST_PER_COLUMN, MOST_LISTED // max(1, len(fields)))
    doubts = []
    for field in fields:
        found = fills[field]
        amounts = _amounts(found, None if labels else subject.given(field))
        for at in (-amounts).argsort(kind="stable")[:per_column].tolist():
            if amounts[at] > (1 - SURE if labels else 0):
                ends = () if labels else (found.lower[at], found.upper[at])
                value, *interval = (
                    wording.cell(float(each), field.column) for each in (found.value[at], *ends)
                )
                lower, upper = interval or ("", "")
                row = subject.row_number(found.rows[at])
                doubts.append(Doubt(row, field.name, value, lower, upper, float(amounts[at])))
    return sorted(doubts, key=lambda doubt: -doubt.amount)[:MOST_LISTED]


def _amounts(fills: Fills, given: FloatArray | None) -> FloatArray:
    if given is None:
        return np.nan_to_num(1 - fills.probability)  # a label that a rule chose has no probability
    half_widths = fills.upper / 2 - fills.lower / 2
    return half_widths / (half_spread(np.append(given, fills.value)) or half_widths.max() or 1)

"""Tell when a table's real blanks are harder to fill than the known cells that were scored.

Cells that are hidden at random flatter a column whose blanks come in blocks or long gaps, and so do a fitted
table's held-out cells if new rows have blanks of another kind. The model's own doubt gives both away.
"""

import numpy as np

from treb.arrays import FloatArray
from treb.evaluation.scoring import FEWEST_UNITS
from treb.table.schema import Column, Kind
from treb.table.values import DAY

HARDER = 2  # times the measured error
WIDTH_IN_ERRORS = 4.1  # a normal distribution's 90% interval, over its mean absolute error
LEAST_SHARE_WRONG = 0.1


def are_harder(
    column: Column, measured: float, lower: FloatArray, upper: FloatArray, probability: FloatArray
) -> bool:
    """Whether the fills' intervals or probabilities, where they have any, imply a far larger error."""
    if column.labels:
        misses, least = 1 - probability, LEAST_SHARE_WRONG
    else:
        width = WIDTH_IN_ERRORS * (DAY if column.kind is Kind.DATE else 1)
        misses, least = upper / width - lower / width, 0.0
    misses = misses[~np.isnan(misses)]
    return len(misses) >= FEWEST_UNITS and bool((misses / len(misses)).sum() > max(HARDER * measured, least))

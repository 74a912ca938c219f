"""A column as rules see it: numbers in its own units, microseconds, or the codes of its labels."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from treb.rules.expressions import Presence
from treb.table.cells import Cells
from treb.table.domain import Domain
from treb.table.encoding import encode_column
from treb.table.schema import Column, Kind
from treb.table.values import DAY, NUMERIC, Family, Label
from treb.util.arrays import FloatArray

FURTHEST_TIME = 9e15  # microseconds either side of 1970; timestamps in nanoseconds end just beyond
UNSEEN = -1.0  # the code of a new label, which differs from all that a rule can name


def is_quantity(column: Column) -> bool:
    return column.kind in (Kind.NUMBER, Kind.DATE) or _is_constant_number(column)


def is_flag(column: Column) -> bool:
    """Whether its codes are the numbers that false and true count as."""
    return column.kind is Kind.BOOLEAN and column.labels == (False, True)


def is_movable(column: Column) -> bool:
    """Whether a rule may choose its fills."""
    return column.filled and not _is_constant_number(column)


def answers(column: Column) -> dict[float, Label]:
    """A column's labels, by their codes."""
    first = 1 if column.kind is Kind.TICK_BOX else 0
    return {float(code): label for code, label in enumerate(column.labels, first)}


def read_column(column: Column, cells: Cells) -> FloatArray:
    """NaN for a blank, and for a stray entry, a suspect code or a label of unknown rank."""
    if _is_constant_number(column):
        fill = float(column.labels[0]) if column.filled else np.nan
        return np.where(cells.blank, fill, cells.spread(cells.numbers()))
    if not is_quantity(column) and not column.labels:
        return np.full(len(cells.blank), np.nan)
    values = encode_column(column, cells)
    if column.labels and column.kind is not Kind.ORDERED:
        values[np.isnan(values) & cells.observed] = UNSEEN
    return values


def read_columns(columns: Iterable[Column], cells: Mapping[Hashable, Cells]) -> dict[Hashable, FloatArray]:
    """All that a rule may read of some columns."""
    values: dict[Hashable, FloatArray] = {}
    for column in columns:
        values[column.name] = read_column(column, cells[column.name])
        values[Presence(column.name)] = (~cells[column.name].blank).astype(float)
    return values


def widened(column: Column, domain: Domain) -> Domain:
    """A rule may call for a number that a column of few values never had, or for a date beyond the rest."""
    if column.kind is not Kind.DATE:
        return replace(domain, values=()) if column.kind is Kind.NUMBER else domain
    low, high = min(domain.low, -FURTHEST_TIME), max(domain.high, FURTHEST_TIME)
    if column.family is Family.TIME:
        low, high = 0, DAY - 1
    elif column.family is Family.DURATION and domain.low >= 0:
        low = 0
    # Dates that happen to lie a week apart still allow every day.
    spacing = math.gcd(int(domain.step), DAY)
    low, high = low + (domain.origin - low) % spacing, high - (high - domain.origin) % spacing
    return replace(domain, low=low, high=high, step=spacing)


def _is_constant_number(column: Column) -> bool:
    return column.kind is Kind.CONSTANT and column.family in NUMERIC

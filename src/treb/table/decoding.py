"""From forecasts to legal numbers, and from those to values that a column can hold."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treb.arrays import FloatArray, IntArray
from treb.engines.forecast import Forecast
from treb.errors import TrebError
from treb.table.cells import Cells
from treb.table.domain import Domain
from treb.table.schema import Column, Kind
from treb.table.values import NUMERIC, Family, from_microseconds, spelling, stored_as, to_number
from treb.table.writing import Patch


def fill_domain(column: Column, cells: Cells, strategy: str) -> Domain:
    """What is legal for the column, in the dtype that these cells have."""
    if column.kind is not Kind.NUMBER:
        return column.domain
    domain = column.domain.for_means() if strategy == "mean" and column.informs else column.domain
    return domain if _needs_new_type(column, cells) else domain.within(cells.limits)


def decode(column: Column, forecast: Forecast, domain: Domain, strategy: str) -> FloatArray:
    """One legal number, time or label's code for each cell."""
    if column.labels:
        return legalized(forecast, domain).likeliest()
    return domain.legal(forecast.mean() if strategy == "mean" else forecast.quantile(0.5))


def legalized(forecast: Forecast, domain: Domain) -> Forecast:
    return Forecast(domain.legal(forecast.values), forecast.weights)


def to_values(column: Column, cells: Cells, numbers: FloatArray, spelled: bool = True) -> list[Any]:
    """Legal `numbers` as values of the cells' own type. Those of a frame's text are `spelled` like it."""
    if _needs_new_type(column, cells) or (cells.family is Family.MIXED and not len(cells.distinct)):
        cells = replace(cells, family=column.family, limits=Domain())
    declared = {spelling(category): category for category in cells.categories or ()}
    distinct, places = np.unique(numbers, return_inverse=True)
    fills = [_meaning(column, number) for number in distinct.tolist()]
    stored = [_stored(column, cells, fill) for fill in fills]
    if declared:
        stored = [declared.get(spelling(fill), value) for fill, value in zip(fills, stored, strict=True)]
    if cells.spell and spelled:
        stored = list(map(cells.spell, stored))
    return [stored[place] for place in places.tolist()]


def to_patch(column: Column, cells: Cells, rows: IntArray, numbers: FloatArray) -> Patch:
    values, retyped = to_values(column, cells, numbers), _needs_new_type(column, cells)
    if stored := cells.stored:
        retyped = not (len(stored.distinct) or stored.holds_anything or stored.family is Family.TEXT)
    categories = None
    if cells.categories is not None:
        gained = to_values(column, cells, np.unique(numbers))
        categories = categories_with(column, cells.categories, gained)
    if retyped:  # the whole column is replaced, with whatever stays blank
        by_row, rows = dict(zip(rows.tolist(), values, strict=True)), np.arange(len(cells.index))
        values = [by_row.get(row) for row in rows.tolist()]
    return Patch(rows, values, categories, retyped)


def _meaning(column: Column, number: float) -> object:
    if column.labels:
        return column.labels[int(number)]
    return from_microseconds(number, column.family) if column.kind is Kind.DATE else number


def _needs_new_type(column: Column, cells: Cells) -> bool:
    """The dtype of a column that is all blank is a library's guess, which may not hold the fills."""
    if len(cells.distinct) or cells.holds_anything or cells.categories is not None:
        return False
    return not (cells.family is column.family or {cells.family, column.family} <= NUMERIC)


def _stored(column: Column, cells: Cells, fill: object) -> object:
    value = stored_as(fill, cells.family)
    if value is None and (cells.holds_anything or cells.categories is not None):
        return fill
    if value is None or (column.labels and _overflows(to_number(value), cells.limits)):
        raise TrebError(
            f"Column {column.name!r} has a dtype here that cannot hold its fill, {fill!r}. "
            f"Give it as in the fitted table, where it held {column.family}."
        )
    return value


def _overflows(number: float, limits: Domain) -> bool:
    largest = math.nextafter(limits.high, math.inf)  # the largest integers of 64 bits round up to this
    return limits.decimals is not None and (number < limits.low or number > largest)


def categories_with(column: Column, declared: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """What a categorical dtype must declare: it gains the fills that it lacks, in any fitted order."""
    categories = list(dict.fromkeys([*declared, *values]))
    ranks = {spelling(label): rank for rank, label in enumerate(column.labels)}
    grown = len(categories) > len(declared)
    if grown and column.kind is Kind.ORDERED and all(spelling(each) in ranks for each in categories):
        categories.sort(key=lambda category: ranks[spelling(category)])
    return categories

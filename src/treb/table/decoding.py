"""From forecasts to legal numbers, and from those to values that a column can hold."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.rarity import too_few
from treb.errors import TrebError
from treb.table.cells import Cells
from treb.table.domain import Domain
from treb.table.encoding import encode_column
from treb.table.schema import Column, Kind, Schema
from treb.table.values import (
    NUMERIC,
    TEMPORAL,
    Family,
    family_of,
    from_microseconds,
    spelling,
    stored_as,
    to_number,
)
from treb.table.writing import Patch
from treb.util.arrays import FloatArray, IntArray

MISSING = "missing"


def fill_domain(column: Column, cells: Cells, strategy: str) -> Domain:
    """What is legal for the column, in the dtype that these cells have."""
    if column.kind is not Kind.NUMBER:
        return column.domain
    domain = column.domain.for_means() if strategy == "mean" and column.informs else column.domain
    return domain if _needs_new_type(column, cells) else domain.within(cells.limits)


def decode(column: Column, forecast: Forecast, domain: Domain, strategy: str) -> FloatArray:
    """One legal number, time or label's code for each cell."""
    if column.labels:
        return snap_to_domain(forecast, domain).likeliest()
    if column.circle:
        start, length = column.circle
        turn = np.angle(
            (forecast.weights * np.exp(2j * np.pi * (forecast.values - start) / length)).sum(axis=1)
        )
        angle = start + turn / (2 * np.pi) % 1 * length
        near, first = domain.nearest_valid(angle), domain.nearest_valid(np.full_like(angle, start))
        is_nearer = first + length - angle < np.abs(angle - near)  # 23.9 is nearer 0 than 23
        return np.where(is_nearer, first, near)
    return domain.nearest_valid(forecast.mean() if strategy == "mean" else forecast.quantile(0.5))


def expected_errors(column: Column, forecast: Forecast, fills: FloatArray) -> FloatArray:
    """The chance that each label is wrong, or how far off each number may well be."""
    misses = np.abs(forecast.values - fills[:, None])
    mean: FloatArray = (forecast.weights * (misses > 0.5 if column.labels else misses)).sum(axis=1)
    if column.labels or len(column.domain.values) == 2:
        return mean
    # A long tail on a value that is nearly always 0 is no reason to move it.
    return np.clip(forecast.quantile(0.8) / 2 - forecast.quantile(0.2) / 2, mean / 4, mean)


def snap_to_domain(forecast: Forecast, domain: Domain) -> Forecast:
    return Forecast(domain.nearest_valid(forecast.values), forecast.weights)


def to_values(column: Column, cells: Cells, numbers: FloatArray, spelled: bool = True) -> list[Any]:
    """Legal `numbers` as values of the cells' own type. Those of a frame's text are `spelled` like it."""
    if _needs_new_type(column, cells) or (cells.family is Family.MIXED and not len(cells.distinct)):
        cells = replace(cells, family=column.family, limits=Domain())
    is_plain = cells.family is Family.FLOAT and cells.categories is None and not (cells.spell and spelled)
    if is_plain and column.kind is Kind.NUMBER:
        return list(numbers.tolist())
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
    """A NaN among the `numbers` gets the column's stand-in."""
    known, retyped = ~np.isnan(numbers), _needs_new_type(column, cells)
    if stored := cells.stored:
        retyped = not (len(stored.distinct) or stored.holds_anything or stored.family is Family.TEXT)
    values = to_values(column, cells, numbers[known])
    gained = to_values(column, cells, np.unique(numbers[known])) if cells.categories is not None else []
    if not known.all():
        gained, fills = [*gained, _stand_in(column, cells)], iter(values)
        values = [next(fills) if is_known else gained[-1] for is_known in known.tolist()]
    categories = None if cells.categories is None else categories_with(column, cells.categories, gained)
    if retyped:  # the whole column is replaced, with whatever stays blank
        by_row, rows = dict(zip(rows.tolist(), values, strict=True)), np.arange(len(cells.index))
        values = [by_row.get(row) for row in rows.tolist()]
    return Patch(rows, values, categories, retyped)


def with_neutral_values(schema: Schema, cells: Mapping[Hashable, Cells]) -> Schema:
    """Each median is rounded to a tenth of its column's spread, so that it is no one row's value."""

    def with_neutral(column: Column) -> Column:
        if column.kind not in (Kind.NUMBER, Kind.DATE):
            return column
        values = encode_column(column, cells[column.name])
        if too_few(values):
            return column
        low, middle, high = np.nanquantile(values / 2, [0.1, 0.5, 0.9], method="lower").tolist()
        step = 10.0 ** math.floor(math.log10(high - low) - 0.7) if high > low else 0
        return replace(column, neutral=2 * middle - math.remainder(2 * middle, step) if step else 2 * middle)

    return replace(schema, columns=tuple(map(with_neutral, schema.columns)))


def _stand_in(column: Column, cells: Cells) -> object:
    """What takes the place of a blank that has no estimate, in a table that must be complete."""
    if column.kind in (Kind.NUMBER, Kind.DATE):
        return to_values(
            column, cells, fill_domain(column, cells, "median").nearest_valid(np.array([column.neutral]))
        )[0]
    is_untyped = _needs_new_type(column, cells) or (cells.family is Family.MIXED and not len(cells.distinct))
    family = column.family if is_untyped else cells.family
    if cells.categories:
        family = family_of(cells.categories[0])
    if family is Family.TEXT or (
        family not in (*NUMERIC, *TEMPORAL, Family.BOOLEAN) and column.kind is not Kind.EMPTY
    ):
        return next(label for label in (f"{MISSING}{'_' * n}" for n in count()) if label not in column.codes)
    if family in TEMPORAL:
        value: object = from_microseconds(0, family)
    elif family is Family.BOOLEAN:
        value = column.kind is Kind.TICK_BOX and not column.labels[0]
    else:  # a code of its own among codes, and otherwise nothing
        is_code = column.kind not in (Kind.TICK_BOX, Kind.EMPTY) and cells.limits.low < 0
        free = (number for number in (count(-1, -1) if is_code else count()) if number not in column.codes)
        value = stored_as(next(free), family if family in NUMERIC else Family.FLOAT)
    return cells.spell(value) if cells.spell else value


def _meaning(column: Column, number: float) -> object:
    if column.labels:
        return column.labels[int(number)]
    return from_microseconds(number, column.family) if column.kind is Kind.DATE else number


def _needs_new_type(column: Column, cells: Cells) -> bool:
    """The dtype of a column that is all blank is a library's guess, which may not hold the fills."""
    if len(cells.distinct) or cells.holds_anything or cells.categories is not None:
        return False
    if column.kind is Kind.EMPTY:
        return cells.family in (Family.OTHER, Family.MIXED)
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

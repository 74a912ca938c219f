"""Encode cells as the numbers that an engine sees, and decode its forecasts into values of a column's type.

A number is itself, a date is microseconds, and a label is its code. Dates add derived features.
"""

import hashlib
import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.rarity import has_too_few_entities
from treb.errors import TrebError
from treb.parse.censored import CensoringLimits, censored_texts, read_limits
from treb.parse.column import text_of
from treb.table.cells import Cells
from treb.table.domain import Domain, is_code_like
from treb.table.schema import Column, DerivedFeature, Kind, Schema
from treb.table.tables import Patch
from treb.table.values import (
    DAY,
    NUMERIC,
    TEMPORAL,
    Family,
    convert_to_family,
    family_of,
    from_microseconds,
    label_text,
    loose_label,
    to_number,
)
from treb.util.arrays import BoolArray, FloatArray, IntArray

YEAR = 365.2425 * DAY
CYCLES = {"hour": DAY, "weekday": 7 * DAY, "season": YEAR}
MIN_CYCLES = 1.5  # within one cycle, a date's phase says no more than the date

WORD = re.compile(r"[^\W\d_]+")


def engine_inputs(schema: Schema, cells: Mapping[Hashable, Cells], rows: int) -> FloatArray:
    """Return the matrix (rows, variables) of the engine columns, followed by the derived features."""
    hashes_by_text = {
        name: list(map(_word_hashes, cells[name].distinct))
        for name in {feature.column for feature in schema.derived if feature.word}
    }
    derived = []
    for feature in schema.derived:
        source = cells[feature.column]
        if feature.word:
            derived.append(
                source.per_row([feature.word in hashes for hashes in hashes_by_text[feature.column]])
            )
        else:
            derived.append(_phase(encode_column(schema.by_name[feature.column], source), feature.cycle))
    return np.column_stack([encode(schema, cells, rows), *derived])


def _word_hashes(text: object) -> set[str]:
    words = (word.encode(errors="replace") for word in WORD.findall(str(text).casefold()))
    return {hashlib.blake2s(word, digest_size=6).hexdigest() for word in words}


def encode(schema: Schema, cells: Mapping[Hashable, Cells], rows: int) -> FloatArray:
    """Return the matrix (rows, engine columns)."""
    values = np.empty((rows, len(schema.engine_columns)))
    for index, column in enumerate(schema.engine_columns):
        values[:, index] = encode_column(column, cells[column.name])
    return values


def encode_column(column: Column, cells: Cells) -> FloatArray:
    """Return a number for each row, with NaN for blanks, outliers, unparsed values and unknown labels."""
    numbers = _encode_distinct(column, cells)
    if column.kind is Kind.TICK_BOX:
        return np.where(cells.per_row(numbers) == 0, 1.0, 0.0)
    if column.labels:
        return cells.per_row(numbers)
    return cells.per_row(np.where(np.isinf(numbers) | column.fences.is_excluded(numbers), np.nan, numbers))


def _encode_distinct(column: Column, cells: Cells) -> FloatArray:
    if not column.labels:
        return cells.microseconds() if column.kind is Kind.DATE else cells.numbers()
    codes = _exact_codes(column, cells)
    for index in np.flatnonzero(np.isnan(codes)):
        codes[index] = column.loose_codes.get(loose_label(cells.distinct[index]), np.nan)
    return codes


def _exact_codes(column: Column, cells: Cells) -> FloatArray:
    codes, values = column.codes, cells.distinct.tolist()
    if cells.family is Family.TEXT:
        return np.array([codes.get(text, np.nan) for text in values], float)
    return np.array([codes.get(label_text(value), codes.get(value, np.nan)) for value in values], float)


def respelled_labels(column: Column, cells: Cells) -> dict[str, int]:
    """Count the entries that are read as a label of another spelling."""
    respelled = dict(cells.parsed.respelled) if cells.parsed else {}
    if not column.labels:
        return respelled
    is_loose = np.isnan(_exact_codes(column, cells)) & ~np.isnan(_encode_distinct(column, cells))
    return respelled | _count_entries(cells, is_loose)


def unseen_labels(column: Column, cells: Cells) -> dict[str, int]:
    """Count the entries of a predictor that are none of its fitted labels."""
    if not (column.labels and column.informs):
        return {}
    return _count_entries(cells, np.isnan(_encode_distinct(column, cells)))


def _count_entries(cells: Cells, is_counted: BoolArray) -> dict[str, int]:
    if not is_counted.any():
        return {}
    texts = map(label_text, cells.distinct[is_counted].tolist())
    return dict(zip(texts, cells.counts[is_counted].tolist(), strict=True))


def unparsed_entries(column: Column, cells: Cells) -> dict[str, int]:
    """Count the entries of a number or date column that are not numbers, dates or censored values."""
    if column.kind not in (Kind.NUMBER, Kind.DATE) or column.personal:
        return {}
    unparsed = cells.parsed.unparsed if cells.parsed else {}
    censored = censored_texts(cells.parsed)
    counts = {text: count for text, count in unparsed.items() if text not in censored}
    return counts | _count_entries(cells, np.isnan(_encode_distinct(column, cells)))


def censoring_limits(column: Column, cells: Cells) -> CensoringLimits | None:
    """Return the censored cells of a number column that the engine sees."""
    return read_limits(cells.parsed) if column.kind is Kind.NUMBER and column.informs else None


def suspect_values(column: Column, cells: Cells, codes: bool) -> dict[str, int]:
    """Count the values beyond the fences: the likely missing codes if `codes`, or else the outliers."""
    if column.kind is not Kind.NUMBER or column.personal:
        return {}
    numbers = cells.numbers()
    excluded = column.fences.is_excluded(numbers)
    if not excluded.any():
        return {}
    suspects = zip(numbers[excluded].tolist(), cells.counts[excluded].tolist(), strict=True)
    return {text_of(number): count for number, count in suspects if is_code_like(number) == codes}


def with_derived_features(schema: Schema, cells: Mapping[Hashable, Cells]) -> Schema:
    """Add the phases of the dates that are only predictors."""
    dates = [column for column in schema.engine_columns if column.kind is Kind.DATE and not column.filled]
    calendar = [feature for column in dates for feature in _calendar_features(column, cells[column.name])]
    return replace(schema, derived=tuple(calendar))


def _calendar_features(column: Column, cells: Cells) -> Iterator[DerivedFeature]:
    times = encode_column(column, cells)
    span = column.domain.high - column.domain.low
    for cycle, length in CYCLES.items():
        phases = _phase(times, cycle)
        varies = np.nanmin(phases) < np.nanmax(phases)
        if varies and span > MIN_CYCLES * length and column.family is not Family.DURATION:
            yield DerivedFeature(column.name, cycle=cycle)


def _phase(microseconds: FloatArray, cycle: str) -> FloatArray:
    """Return the minute of the day, or the day of the week or of the year."""
    unit = DAY / (24 * 60) if cycle == "hour" else DAY
    return np.asarray(microseconds % CYCLES[cycle] // unit)


def fill_domain(column: Column, cells: Cells, strategy: str) -> Domain:
    """Return the valid fills of the column that also fit the dtype of these cells."""
    if column.kind is not Kind.NUMBER:
        return column.domain
    domain = column.domain.for_means() if strategy == "mean" and column.informs else column.domain
    return domain if _needs_new_dtype(column, cells) else domain.within(cells.dtype_limits)


def decode(column: Column, forecast: Forecast, domain: Domain, strategy: str) -> FloatArray:
    """Reduce each cell's forecast to one valid number, time or label code."""
    if column.labels:
        return snap_to_domain(forecast, domain).likeliest()
    if column.circle:
        return _circular_mean(forecast, domain, *column.circle)
    return domain.nearest_valid(forecast.mean() if strategy == "mean" else forecast.quantile(0.5))


def _circular_mean(forecast: Forecast, domain: Domain, start: float, period: float) -> FloatArray:
    points = np.exp(2j * np.pi * (forecast.values - start) / period)
    radians = np.angle((forecast.weights * points).sum(axis=1))
    mean = start + radians / (2 * np.pi) % 1 * period
    nearest = domain.nearest_valid(mean)
    first = domain.nearest_valid(np.full_like(mean, start))
    wraps_around = first + period - mean < np.abs(mean - nearest)  # 23.9 is nearer 0 than 23
    return np.where(wraps_around, first, nearest)


def expected_errors(column: Column, forecast: Forecast, fills: FloatArray) -> FloatArray:
    """Return the probability that each label is wrong, or the typical error of each number."""
    errors = np.abs(forecast.values - fills[:, None])
    mean: FloatArray = (forecast.weights * (errors > 0.5 if column.labels else errors)).sum(axis=1)
    if column.labels or len(column.domain.values) == 2:
        return mean
    # A long tail inflates the mean error of a value that is nearly always 0, so go by the central range.
    return np.clip(forecast.quantile(0.8) / 2 - forecast.quantile(0.2) / 2, mean / 4, mean)


def snap_to_domain(forecast: Forecast, domain: Domain) -> Forecast:
    return Forecast(domain.nearest_valid(forecast.values), forecast.weights)


def to_values(column: Column, cells: Cells, numbers: FloatArray, spelled: bool = True) -> list[Any]:
    """Convert valid `numbers` to the cells' type. If `spelled`, a frame's text column gets text."""
    if _is_untyped(column, cells):
        cells = replace(cells, family=column.family, dtype_limits=Domain())
    spell = cells.spell if spelled else None
    if column.kind is Kind.NUMBER and cells.family is Family.FLOAT and cells.categories is None and not spell:
        return list(numbers.tolist())
    declared = {label_text(category): category for category in cells.categories or ()}
    distinct, inverse = np.unique(numbers, return_inverse=True)
    values = []
    for number in distinct.tolist():
        fill = _decode_number(column, number)
        value = _convert_fill(column, cells, fill)
        if declared:
            value = declared.get(label_text(fill), value)
        values.append(spell(value) if spell else value)
    return [values[index] for index in inverse.tolist()]


def to_patch(column: Column, cells: Cells, rows: IntArray, numbers: FloatArray) -> Patch:
    """Return the patch that puts `numbers` in these rows. A NaN among them gets the column's placeholder."""
    is_known = ~np.isnan(numbers)
    values = to_values(column, cells, numbers[is_known])
    placeholders = [] if is_known.all() else [_placeholder(column, cells)]
    if placeholders:
        fills = iter(values)
        values = [next(fills) if known else placeholders[0] for known in is_known.tolist()]

    categories = None
    if cells.categories is not None:
        distinct_fills = to_values(column, cells, np.unique(numbers[is_known]))
        categories = extend_categories(column, cells.categories, distinct_fills + placeholders)

    if stored := cells.stored_text:
        retyped = not (len(stored.distinct) or stored.is_object_dtype or stored.family is Family.TEXT)
    else:
        retyped = _needs_new_dtype(column, cells)
    if retyped:  # the whole column is replaced, including whatever stays blank
        by_row = dict(zip(rows.tolist(), values, strict=True))
        rows = np.arange(len(cells.index))
        values = [by_row.get(row) for row in rows.tolist()]
    return Patch(rows, values, categories, retyped)


def extend_categories(column: Column, declared: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """Return a dtype's `declared` categories and the `values` that they lack, in any fitted order."""
    categories = list(dict.fromkeys([*declared, *values]))
    if column.kind is Kind.ORDERED and len(categories) > len(declared):
        ranks = {label_text(label): rank for rank, label in enumerate(column.labels)}
        if all(label_text(category) in ranks for category in categories):
            categories.sort(key=lambda category: ranks[label_text(category)])
    return categories


def with_neutral_values(schema: Schema, cells: Mapping[Hashable, Cells]) -> Schema:
    """Record each median, rounded to about a tenth of its column's spread so that it is no row's value."""

    def with_neutral(column: Column) -> Column:
        if column.kind not in (Kind.NUMBER, Kind.DATE):
            return column
        values = encode_column(column, cells[column.name])
        if has_too_few_entities(values):
            return column
        # These are quantiles of halves, whose difference cannot overflow.
        low, middle, high = np.nanquantile(values / 2, [0.1, 0.5, 0.9], method="lower").tolist()
        median = 2 * middle
        step = 10.0 ** math.floor(math.log10(high - low) - 0.7) if high > low else 0
        return replace(column, neutral=median - math.remainder(median, step) if step else median)

    return replace(schema, columns=tuple(map(with_neutral, schema.columns)))


def _placeholder(column: Column, cells: Cells) -> object:
    """Return what replaces a blank that has no estimate, in a table that must be complete."""
    if column.kind in (Kind.NUMBER, Kind.DATE):
        neutral = fill_domain(column, cells, "median").nearest_valid(np.array([column.neutral]))
        return to_values(column, cells, neutral)[0]
    family = column.family if _is_untyped(column, cells) else cells.family
    if cells.categories:
        family = family_of(cells.categories[0])
    if family is Family.TEXT or (family in (Family.MIXED, Family.OTHER) and column.kind is not Kind.EMPTY):
        label = "missing"
        while label in column.codes:
            label += "_"
        return label
    if family in TEMPORAL:
        value: object = from_microseconds(0, family)
    elif family is Family.BOOLEAN:
        value = column.kind is Kind.TICK_BOX and not column.labels[0]
    else:  # among codes it is a negative one, and otherwise zero if that is not a label
        is_code = column.kind not in (Kind.TICK_BOX, Kind.EMPTY) and cells.dtype_limits.low < 0
        candidates = count(-1, -1) if is_code else count()
        unused = next(number for number in candidates if number not in column.codes)
        value = convert_to_family(unused, family if family in NUMERIC else Family.FLOAT)
    return cells.spell(value) if cells.spell else value


def _decode_number(column: Column, number: float) -> object:
    if column.labels:
        return column.labels[int(number)]
    return from_microseconds(number, column.family) if column.kind is Kind.DATE else number


def _needs_new_dtype(column: Column, cells: Cells) -> bool:
    """Return whether the column is all blank, and the dtype that its library guessed cannot hold fills."""
    if len(cells.distinct) or cells.is_object_dtype or cells.categories is not None:
        return False
    if column.kind is Kind.EMPTY:
        return cells.family in (Family.OTHER, Family.MIXED)
    return not (cells.family is column.family or {cells.family, column.family} <= NUMERIC)


def _is_untyped(column: Column, cells: Cells) -> bool:
    """Return whether the cells do not show which type a fill should have, so that the fitted one is used."""
    return _needs_new_dtype(column, cells) or (cells.family is Family.MIXED and not len(cells.distinct))


def _convert_fill(column: Column, cells: Cells, fill: object) -> object:
    value = convert_to_family(fill, cells.family)
    if value is None and (cells.is_object_dtype or cells.categories is not None):
        return fill
    if value is None or (column.labels and _overflows(to_number(value), cells.dtype_limits)):
        raise TrebError(
            f"Column {column.name!r} has a dtype here that cannot hold its fill, {fill!r}. "
            f"Give it as in the fitted table, where it held {column.family}."
        )
    return value


def _overflows(number: float, limits: Domain) -> bool:
    largest = math.nextafter(limits.high, math.inf)  # the largest integers of 64 bits round up to this
    return limits.decimals is not None and (number < limits.low or number > largest)

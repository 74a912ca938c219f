"""The list of a file's blanks, as a file: each with its fill and how sure that is, or why it was left."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from treb.io.source import GridSource, Source
from treb.model.fills import VALUE_FIELDS, Fills
from treb.parse.column import ParsedColumn, is_text, mixed, text_of
from treb.table.identifiers import EXACT_INTEGERS

PROBABILITY_DECIMALS = 4


def count_blanks(source: Source) -> int:
    return sum(source.blanks.values()) + sum(len(column.locked) for column in source.columns)


def list_blanks(source: Source, fills: Fills, first_row: int = 0) -> pa.Table:
    """Rows count from 1. `source` may be a chunk."""
    listed, by_name = fills.cell_list(), {column.name: column for column in source.columns}
    columns = [by_name[each] for each in listed["column"]]
    table = {
        "row": first_row + listed["row"] + 1,
        "column": pa.array(listed["column"], pa.string()),
        **{field: as_in_file(listed[field], columns) for field in VALUE_FIELDS},
        "probability": pa.array(listed["probability"].round(PROBABILITY_DECIMALS), from_pandas=True),
        "reason": pa.array(listed["reason"], pa.string()),
    }
    if "gap" in listed:
        table["gap"] = listed["gap"]
    if isinstance(source, GridSource):
        table["line"] = source.layout.numbers[listed["row"]]
    return pa.table(table | {"how": pa.array(listed["how"], pa.string())})


def _answer(value: Any, column: ParsedColumn) -> float | str | None:
    """A label in the file's spelling, a number if a float holds it, and otherwise plain text."""
    if value is None or isinstance(value, str):
        return column.spell(value) if value and is_text(column.values) else value
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return float(value) if -EXACT_INTEGERS < value < EXACT_INTEGERS else str(value)
    if isinstance(value, float):
        return float(str(np.float32(value))) if pa.types.is_float32(column.values.type) else value
    return text_of(value)


def as_in_file(values: Sequence[Any], columns: Sequence[ParsedColumn]) -> pa.Array:
    """Values of several columns, as one column of a list."""
    values = list(map(_answer, values, columns))
    numbers = pa.array([None if isinstance(value, str) else value for value in values], pa.float64())
    texts = pa.array([value if isinstance(value, str) else None for value in values], pa.string())
    return numbers if texts.null_count == len(texts) else mixed(numbers, texts)

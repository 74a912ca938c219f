"""`--cells`: each blank of the user's file, with its fill and how sure that is, or why it was left."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from treb.arrays import IntArray
from treb.cli.answers import Answers
from treb.cli.filler import LOCKED, Filler
from treb.files.formats import Format, format_of
from treb.files.source import GridSource, Source
from treb.parse.column import ParsedColumn, as_number, is_text, mixed, python_values, text_of
from treb.table.identifiers import EXACT_INTEGERS

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
PROBABILITY_DECIMALS = 4

Answer = float | str | None


class Entry(NamedTuple):
    row: int
    column: str
    value: Answer = None
    lower: Answer = None
    upper: Answer = None
    probability: float | None = None
    reason: str | None = None
    gap: int | None = None


def count_blanks(source: Source) -> int:
    return sum(source.blanks.values()) + sum(len(column.locked) for column in source.columns)


def list_blanks(source: Source, answers: Answers, filler: Filler, name: Path, first_row: int = 0) -> pa.Table:
    """Row by row, and from left to right, for the format of `name`. `source` may be a chunk."""
    entries = [entry for column in source.columns for entry in _entries(column, answers)]
    entries.sort(key=lambda entry: entry.row)
    fields = {field: [entry[place] for entry in entries] for place, field in enumerate(Entry._fields)}
    if format_of(name) is Format.TEXT:
        fields = {field: list(map(_inert, values)) for field, values in fields.items()}
    rows = np.array(fields["row"], int)
    columns = {
        "row": first_row + rows + 1,
        "column": pa.array(fields["column"], pa.string()),
        **{field: _answers(fields[field]) for field in ("value", "lower", "upper", "probability")},
        "reason": pa.array(fields["reason"], pa.string()),
    }
    if filler.imputer and filler.plan.keys.time:
        columns["gap"] = pa.array(fields["gap"], pa.int64())
    if isinstance(source, GridSource):
        columns["line"] = source.layout.numbers[rows]
    return pa.table(columns)


def _entries(column: ParsedColumn, answers: Answers) -> Iterator[Entry]:
    def at(field: str, rows: IntArray) -> list[Any]:
        values = answers.field(field, column.name)
        return [None] * len(rows) if values is None else list(values.take(rows).to_pylist())

    rows, fills = column.fills(answers.filled)
    # The value is the one that the file gets: a label in the file's spelling, or a plain number or date.
    values = map(column.spell, fills.to_pylist()) if is_text(fills) else map(_answer, python_values(fills))
    lowers, uppers = ([_bound(end, fills.type) for end in at(field, rows)] for field in ("lower", "upper"))
    probabilities = [each and round(each, PROBABILITY_DECIMALS) for each in at("probability", rows)]
    judged = zip(values, lowers, uppers, probabilities, at("reason", rows), at("gap", rows), strict=True)
    yield from (Entry(row, column.name, *fields) for row, fields in zip(rows.tolist(), judged, strict=True))

    left = {why: np.flatnonzero(flags) for why, flags in answers.why_left(column).items()}
    for why, rows in (left | {LOCKED: np.array(column.locked, int)}).items():
        pairs = zip(rows.tolist(), at("gap", rows), strict=True)
        yield from (Entry(row, column.name, reason=why, gap=gap) for row, gap in pairs)


def _bound(end: Any, kind: pa.DataType) -> Answer:
    answer = _answer(end)
    return float(str(np.float32(answer))) if answer is not None and pa.types.is_float32(kind) else answer


def _answer(value: Any) -> Answer:
    """A number if a float holds it, and otherwise text."""
    if value is None or value != value:
        return None
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return float(value) if -EXACT_INTEGERS < value < EXACT_INTEGERS else str(value)
    return value if isinstance(value, float) else text_of(value)


def _answers(values: Sequence[Any]) -> pa.Array:
    numbers = pa.array([None if isinstance(value, str) else value for value in values], pa.float64())
    texts = pa.array([value if isinstance(value, str) else None for value in values], pa.string())
    return numbers if texts.null_count == len(texts) else mixed(numbers, texts)


def _inert(value: Any) -> Any:
    """A spreadsheet that opens a text file runs whatever looks like a formula, unless ' comes first."""
    runs = isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) and len(value) > 1
    return f"'{value}" if runs and as_number(value) is None else value

"""JSON Lines: an object on each line. A null and an absent key are blank, and fills are spliced in."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from treb.errors import TrebError
from treb.io import limits
from treb.io.arrow import ArrowSource
from treb.io.compression import read_unpacked, write_bytes
from treb.io.export import BATCH_ROWS, FLOAT_DIGITS, decode, has_same_digits, is_numeric, to_text
from treb.io.formats import Format, Metadata
from treb.io.records import BOM, detect_codec, encoding_error
from treb.io.source import Source
from treb.parse.column import TEXT, matches
from treb.parse.options import ReadOptions, unique_names

_NUMBER = "-?(0|[1-9][0-9]*)(\\.[0-9]+)?([eE][-+]?[0-9]+)?"
_KEY = re.compile(r'\s*[{,](?P<before>\s*)(?P<key>"(?:[^"\\]|\\.)*")(?P<colon>\s*:\s*)')


class _NumberText(str):
    """A number as it was written."""


_DECODER = json.JSONDecoder(parse_float=_NumberText, parse_int=_NumberText, parse_constant=float)


def read(path: Path, options: ReadOptions) -> Source:
    data = read_unpacked(path)
    encoding = detect_codec(data, options.encoding or json.detect_encoding(data))
    try:
        lines = data.decode(encoding).split("\n")
    except UnicodeDecodeError as error:
        raise encoding_error(encoding, error.start) from None
    limits.check_line(max(map(len, lines)))
    rows = {i: _parse_line(line, i + 1) for i, line in enumerate(lines) if line.lstrip(BOM).strip()}
    keys = list(dict.fromkeys(key for row in rows.values() for key in row))
    limits.check_columns(len(keys))
    limits.check_expansion(limits.MEMORY_PER_CELL * len(rows) * len(keys), len(data))

    columns, nested_names, unquoted_keys = [], set(), set()
    for key, name in zip(keys, unique_names(keys), strict=True):
        values = [row.get(key) for row in rows.values()]
        types = set(map(type, values))
        if types & {_NumberText, bool}:
            unquoted_keys.add(key)
        if types & {list, dict}:
            nested_names.add(name)
            values = [None if row.get(key) is None else _value_text(lines[i], key) for i, row in rows.items()]
        columns.append(_to_array(values))
    table, metadata = pa.Table.from_arrays(columns, keys), Metadata(Format.JSON_LINES)
    source = JsonLinesSource.from_table(table, metadata, options, path, ignored=nested_names)
    source.text = _Text(encoding, lines, list(rows), unquoted_keys)
    return source


class _Text(NamedTuple):
    encoding: str
    lines: list[str]
    row_lines: list[int]  # the index of each row's line
    unquoted_keys: set[str]  # those that have any number or Boolean


class JsonLinesSource(ArrowSource):
    text: _Text

    def write_back(self, filled: Iterable[tuple[Source, pa.Table]], name: Path, target: Path) -> None:
        [(_, table)] = filled
        completed = self.completed(table)
        fills_by_line = defaultdict[int, dict[str, str]](dict)
        for column, key, cells in zip(self.columns, completed.column_names, completed.columns, strict=True):
            rows, _ = column.fills(table)
            for row, text in zip(rows.tolist(), _to_json(cells.take(rows).combine_chunks()), strict=True):
                # Numbers with a text among them are read as text, but a fill there is a number too.
                if key in self.text.unquoted_keys and re.fullmatch(f'"({_NUMBER}|true|false)"', text):
                    text = text[1:-1]
                fills_by_line[self.text.row_lines[row]][key] = text
        lines = list(self.text.lines)
        for index, fills in fills_by_line.items():
            lines[index] = _set_values(lines[index], fills)
        # It is encoded lazily, so that `write_bytes` can report a letter that the encoding lacks.
        write_bytes((text.encode(self.text.encoding) for text in ["\n".join(lines)]), name, target)


def write(pieces: Iterable[pa.Table], name: Path, target: Path, metadata: Metadata) -> None:
    def encode(batch: pa.RecordBatch) -> bytes:
        keys = [f"{json.dumps(key, ensure_ascii=False)}:" for key in batch.schema.names]
        rows = zip(*map(_to_json, batch.columns), strict=True)
        return "".join("{" + ",".join(map(add, keys, row)) + "}\n" for row in rows).encode()

    write_bytes((encode(batch) for table in pieces for batch in table.to_batches(BATCH_ROWS)), name, target)


def _parse_line(line: str, number: int) -> dict[str, Any]:
    try:
        row = _DECODER.decode(line.lstrip(BOM))
    except json.JSONDecodeError as error:
        raise TrebError(
            f"Line {number} is not JSON by itself: {error.msg} at column {error.colno}."
        ) from None
    if not isinstance(row, dict):
        raise TrebError(f'Line {number} is no object, such as {{"age": 31}}. Each row must be one.')
    return row


def _to_array(values: list[Any]) -> pa.Array:
    """Type a column. It is text where its values differ in type, or where a type would lose a digit."""
    values = [None if value != value else value for value in values]  # Python writes NaN
    types = {type(value) for value in values if value is not None}
    if types == {bool}:
        return pa.array(values, pa.bool_())
    texts = pa.array(
        [value if isinstance(value, str | None) else json.dumps(value) for value in values], TEXT
    )
    if types != {_NumberText}:
        return texts
    try:
        return texts.cast(pa.int64())
    except pa.ArrowInvalid:
        distinct = set(values) - {None}
        at_risk = [text for text in distinct if len(text) > FLOAT_DIGITS or "e" in text.lower()]
        is_exact = all(has_same_digits(float(text), text) for text in at_risk)
        return texts.cast(pa.float64()) if is_exact else texts


def _to_json(values: pa.Array) -> list[str]:
    """Return each value as JSON, with every digit. What JSON has no type for, such as a date, is text."""
    values = decode(values)
    if pa.types.is_union(values.type):
        pairs = zip(_to_json(values.field(0)), _to_json(values.field(1)), strict=True)
        return [value if text == "null" else text for value, text in pairs]
    if pa.types.is_boolean(values.type) or pa.types.is_nested(values.type):
        return [json.dumps(value, ensure_ascii=False, default=str) for value in values.to_pylist()]
    texts = to_text(values)
    pairs = zip(texts.to_pylist(), matches(texts, _NUMBER) & is_numeric(values.type), strict=True)
    return [text if is_number else json.dumps(text, ensure_ascii=False) for text, is_number in pairs]


def _find_keys(line: str) -> Iterator[tuple[str, re.Match[str], int]]:
    """Yield each key of an object, its match, at whose end its value starts, and where the value ends."""
    end = line.index("{")
    while match := _KEY.match(line, end):
        _, end = _DECODER.raw_decode(line, match.end())
        yield json.loads(match["key"]), match, end


def _value_text(line: str, key: str) -> str:
    return {name: line[match.end() : end] for name, match, end in _find_keys(line)}[key]


def _set_values(line: str, texts: dict[str, str]) -> str:
    """Put values into an object's line. A key that was absent comes last, spaced as the others are."""
    keys = list(_find_keys(line))
    spans = {key: (match.end(), end) for key, match, end in keys}
    if keys:
        _, last_key, end = keys[-1]
        colon = last_key["colon"]
        space = last_key["before"] or (" " if colon.endswith(" ") else "")
    else:
        end = line.index("{") + 1
        colon, space = ":", ""
    absent = [key for key in texts if key not in spans]
    added = "".join(f",{space}{json.dumps(key, ensure_ascii=False)}{colon}{texts[key]}" for key in absent)
    line = line[:end] + (added if keys else added.removeprefix(",")) + line[end:]
    for key in sorted(spans.keys() & texts.keys(), key=spans.__getitem__, reverse=True):
        start, end = spans[key]
        line = line[:start] + texts[key] + line[end:]
    return line

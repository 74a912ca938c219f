"""JSON Lines: an object on each line. A null and an absent key are blank, and fills are spliced in."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from treb.errors import TrebError
from treb.io import limits
from treb.io.draws import Modelled
from treb.io.exact import FLOAT_DIGITS, same_digits
from treb.io.export import JSON_NUMBER, json_values
from treb.io.formats import Format, Metadata, format_of, write_bytes
from treb.io.parquet import TEXT, ParquetSource, WholeTable
from treb.io.records import BOM, codec_of, unpacked, wrong_encoding
from treb.io.source import UNMODELLED
from treb.parse.options import ReadOptions

_KEY = re.compile(r'\s*[{,](?P<before>\s*)(?P<key>"(?:[^"\\]|\\.)*")(?P<colon>\s*:\s*)')


class _Digits(str):
    """A number as it was written."""


_DECODER = json.JSONDecoder(parse_float=_Digits, parse_int=_Digits, parse_constant=float)


class JsonLinesSource(ParquetSource):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        data = unpacked(path)
        self._encoding = codec_of(data, options.encoding or json.detect_encoding(data))
        try:
            self._lines = data.decode(self._encoding).split("\n")
        except UnicodeDecodeError as error:
            raise wrong_encoding(self._encoding, error.start) from None
        self._places = [at for at, line in enumerate(self._lines) if line.lstrip(BOM).strip()]
        rows = list(map(self._object, self._places))
        self._keys = list(dict.fromkeys(key for row in rows for key in row))
        limits.check_columns(len(self._keys))
        limits.check_expansion(limits.MEMORY_PER_CELL * len(rows) * len(self._keys), len(data))
        columns, nested, self._bare = [], set(), set()
        for position, key in enumerate(self._keys):
            values = [row.get(key) for row in rows]
            kinds = [type(value) for value in values if value is not None]
            if _Digits in kinds or bool in kinds:
                self._bare.add(position)
            if {list, dict} & set(kinds):
                nested.add(position)
                values = [
                    None if value is None else self._raw(at, key)
                    for at, value in zip(self._places, values, strict=True)
                ]
            columns.append(_typed(values))
        table = pa.Table.from_arrays(columns, self._keys)
        file = WholeTable.of(path, table, Metadata(Format.JSON_LINES), options)
        file.row_labels = {file.names[position] for position in nested}
        super().__init__(file, table)

    def write(self, filled: pa.Table, name: Path, target: Path, modelled: Modelled = UNMODELLED) -> None:
        if format_of(name) is not Format.JSON_LINES:
            return super().write(filled, name, target, modelled)
        by_line, lines = defaultdict[int, dict[str, str]](dict), list(self._lines)
        for position, (column, cells) in enumerate(
            zip(self.columns, self.completed(filled).columns, strict=True)
        ):
            rows = column.fills(filled)[0]
            fills = cells.take(rows).combine_chunks()
            for row, text in zip(rows.tolist(), json_values(fills), strict=True):
                # Among numbers with a stray text, a fill is a number too.
                is_bare = position in self._bare and re.fullmatch(f'"({JSON_NUMBER}|true|false)"', text)
                by_line[self._places[row]][self._keys[position]] = text[1:-1] if is_bare else text
        for place, texts in by_line.items():
            lines[place] = _with_values(lines[place], texts)
        # A letter that the encoding lacks is reported by `write_bytes`, so it is encoded there.
        return write_bytes((text.encode(self._encoding) for text in ["\n".join(lines)]), name, target)

    def _object(self, place: int) -> dict[str, Any]:
        try:
            found = _DECODER.decode(self._lines[place].lstrip(BOM))
        except json.JSONDecodeError as error:
            raise TrebError(
                f"Line {place + 1} is not JSON by itself: {error.msg} at column {error.colno}."
            ) from None
        if not isinstance(found, dict):
            raise TrebError(f'Line {place + 1} is no object, such as {{"age": 31}}. Each row must be one.')
        return found

    def _raw(self, place: int, key: str) -> str:
        line = self._lines[place]
        return {name: line[found.end() : end] for name, found, end in _members(line)}[key]


def _typed(values: list[Any]) -> pa.Array:
    """A column is text where its values differ in type, or where a type would lose a digit."""
    values = [None if value != value else value for value in values]  # Python writes NaN
    given = {value for value in values if value is not None}
    if given and all(isinstance(value, bool) for value in given):
        return pa.array(values, pa.bool_())
    texts = pa.array(
        [each if each is None or isinstance(each, str) else json.dumps(each) for each in values], TEXT
    )
    if (
        not given
        or any(type(value) is str for value in values)
        or not all(isinstance(value, _Digits) for value in given)
    ):
        return texts
    try:
        return texts.cast(pa.int64())
    except pa.ArrowInvalid:
        is_exact = all(
            same_digits(float(text), text)
            for text in given
            if len(text) > FLOAT_DIGITS or "e" in text.lower()
        )
        return texts.cast(pa.float64()) if is_exact else texts


def _members(line: str) -> Iterator[tuple[str, re.Match[str], int]]:
    """Each key of an object, where it stands, and where its value ends."""
    end = line.index("{")
    while found := _KEY.match(line, end):
        end = _DECODER.raw_decode(line, found.end())[1]
        yield json.loads(found["key"]), found, end


def _with_values(line: str, texts: dict[str, str]) -> str:
    """A key that was absent comes last, spaced as the others are."""
    members = list(_members(line))
    spans = {key: (found.end(), end) for key, found, end in members}
    _, last, end = members[-1] if members else ("", {"before": "", "colon": ":"}, line.index("{") + 1)
    space = last["before"] or " " * last["colon"].endswith(" ")
    added = [
        f",{space}{json.dumps(key, ensure_ascii=False)}{last['colon']}{text}"
        for key, text in texts.items()
        if key not in spans
    ]
    line = line[:end] + "".join(added)[not members :] + line[end:]
    for (start, end), text in sorted(
        ((spans[key], text) for key, text in texts.items() if key in spans), reverse=True
    ):
        line = line[:start] + text + line[end:]
    return line

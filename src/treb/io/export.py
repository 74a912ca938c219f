"""Write any Arrow table in any format. A column of values with stray texts among them is a union."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import add
from pathlib import Path
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from treb.errors import TrebError
from treb.io.exact import decoded, texts_of, unmixed
from treb.io.formats import (
    NO_METADATA,
    Format,
    Metadata,
    TextStyle,
    check_writable_format,
    extension,
    format_of,
    write_bytes,
)
from treb.io.limits import SHEET_ROWS
from treb.io.spool import spool_in
from treb.parse.column import is_text, mixed, text_of
from treb.parse.texts import matches

BATCH_ROWS, FEATHER_BATCH_ROWS = 10_000, 2**16
JSON_NUMBER = "-?(0|[1-9][0-9]*)(\\.[0-9]+)?([eE][-+]?[0-9]+)?"

_SHEET_END = b"</worksheet>"
_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")
_FORMULA = "(?s)^ *[-=+@\t\r]."
_NUMBER = "^ *[-+][$£€]?[0-9.,]+([eE][-+]?[0-9]+)?%? *$"


def check_exportable(rows: int, name: Path) -> None:
    """Refuse now what `export` would refuse after the training."""
    check_writable_format(name)
    if extension(name) == ".xlsm":
        raise TrebError(f"{name} would be a new workbook, which has no macros. Write .xlsx.")
    if format_of(name) is Format.WORKBOOK and rows >= SHEET_ROWS:
        raise TrebError(
            f"A sheet holds {SHEET_ROWS - 1:,} rows, and {name} would have {rows:,}. Write .parquet or .csv."
        )


def export(table: pa.Table, name: Path, target: Path, metadata: Metadata = NO_METADATA) -> None:
    """Write the table to `target`, in the format that `name` asks for."""
    check_exportable(len(table), name)
    match format_of(name):
        case Format.TEXT:
            write_bytes(_text([table], name, metadata), name, target)
        case Format.PARQUET:
            pq.write_table(_for_parquet(table, metadata), target, compression=metadata.compression)
        case Format.FEATHER:
            table = _for_parquet(table, metadata).unify_dictionaries()
            options = pa.ipc.IpcWriteOptions(compression=metadata.feather_compression or None)
            with pa.ipc.new_file(str(target), table.schema, options=options) as writer:
                writer.write_table(table, FEATHER_BATCH_ROWS)
        case Format.JSON_LINES:
            write_bytes(_json_lines(table), name, target)
        case Format.WORKBOOK:
            _write_whole_workbook(_labels_first(table), target)
        case Format.SPSS | Format.STATA:
            from treb.io.stats_write import write_stats

            write_stats(table, extension(name), target, metadata)


def export_pieces(
    pieces: Iterable[pa.Table], name: Path, target: Path, metadata: Metadata = NO_METADATA
) -> None:
    """As `export` would write the pieces, one under the other. Text and Parquet hold only one at a time."""
    if format_of(name) is Format.TEXT:
        return write_bytes(_text(pieces, name, metadata), name, target)
    with spool_in(target.parent) as spool:
        unions: set[str] = set()  # a column's type is known only once every piece has been seen
        for piece in pieces:
            unions |= {field.name for field in piece.schema if pa.types.is_union(field.type)}
            spool.add(piece)
        tables = _retyped(spool.tables(), unions, _as_mixed)
        if format_of(name) is not Format.PARQUET:
            return export(pa.concat_tables(tables), name, target, metadata)
        first = _for_parquet(next(tables), metadata)
        with pq.ParquetWriter(target, first.schema, compression=metadata.compression) as writer:
            for table in filter(len, chain([first], tables)):
                writer.write_table(_for_parquet(table, metadata))
    return None


def _write_whole_workbook(table: pa.Table, target: Path) -> None:
    """Raise an OSError unless the whole sheet was written.

    openpyxl first writes the sheet to a temporary file, through lxml if that is installed. lxml reports a
    failed write with an error of its own, and a failure in the last bytes not at all.
    """
    from treb.io.workbook_write import write_workbook

    cut_short = OSError("only part of it was written, so the temporary folder may be full")
    try:
        write_workbook(table, target)
    except Exception as error:
        if type(error).__name__ == "SerialisationError":
            raise cut_short from error
        raise
    with ZipFile(target) as workbook, workbook.open("xl/worksheets/sheet1.xml") as sheet:
        sheet.seek(-len(_SHEET_END), os.SEEK_END)
        if sheet.read() != _SHEET_END:
            raise cut_short


def row_labels(schema: pa.Schema) -> set[str]:
    """The columns in which pandas has stored an index with no name."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return {name for name in schema.names if name in index and name.startswith(_UNNAMED_INDEX)}


def _labels_first(table: pa.Table) -> pa.Table:
    """And with no name, as pandas writes its index in text and in sheets."""
    labels, names = row_labels(table.schema), table.column_names
    order = sorted(range(len(names)), key=lambda at: names[at] not in labels)
    return table.select(order).rename_columns(["" if names[at] in labels else names[at] for at in order])


def _retyped(
    tables: Iterable[pa.Table], names: set[str], convert: Callable[[pa.Array], pa.Array]
) -> Iterator[pa.Table]:
    for table in tables:
        for name in names:
            place = table.schema.get_field_index(name)
            table = table.set_column(place, name, convert(table[name].combine_chunks()))
        yield table


def _as_mixed(values: pa.Array) -> pa.Array:
    return values if pa.types.is_union(values.type) else mixed(values, pa.nulls(len(values), pa.string()))


def inert(values: pa.Array) -> pa.Array:
    """A spreadsheet that opens a text file runs whatever looks like a formula, unless ' comes first."""
    values = decoded(values)
    if pa.types.is_union(values.type):
        return mixed(inert(values.field(0)), inert(values.field(1)))
    if not (is_text(values) or pa.types.is_string_view(values.type)):
        return values
    texts = texts_of(values)
    runs = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(runs, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _text(tables: Iterable[pa.Table], name: Path, metadata: Metadata) -> Iterator[bytes]:
    style = metadata.text_style or TextStyle.of(name)

    def lines(columns: Sequence[pa.Array]) -> bytes:
        if metadata.origin is not Format.TEXT:  # what was in a text file already means there what it did
            columns = list(map(inert, columns))
        # Between spaces, or alone on its line, an empty field would not be seen.
        fields = [
            _fields(each, style.delimiter, style.delimiter == " " or len(columns) == 1) for each in columns
        ]
        rows = pc.binary_join_element_wise(*fields, pa.scalar(style.delimiter, pa.large_string()))
        return style.line_end.join([*rows.to_pylist(), ""]).encode(style.encoding)

    for place, table in enumerate(map(_labels_first, tables)):
        if not place:
            yield style.bom.encode(style.encoding) + lines([pa.array([each]) for each in table.column_names])
        yield from (lines(batch.columns) for batch in table.to_batches(BATCH_ROWS))


def _fields(values: pa.Array, delimiter: str, quote_empty: bool) -> pa.Array:
    texts = texts_of(values).fill_null("")
    needs = pc.match_substring_regex(texts, f'["\r\n\\x{{{ord(delimiter):x}}}]|^ ' + "|^$" * quote_empty)
    if not needs.true_count:
        return texts
    quoted = pc.replace_substring_regex(pc.replace_substring(texts, '"', '""'), "(?s)^(.*)$", '"\\1"')
    return pc.if_else(needs, quoted, texts)


def _json_lines(table: pa.Table) -> Iterator[bytes]:
    keys = [f"{json.dumps(name, ensure_ascii=False)}:" for name in table.column_names]
    for batch in table.to_batches(BATCH_ROWS):
        rows = zip(*map(json_values, batch.columns), strict=True)
        yield "".join(f"{{{','.join(map(add, keys, row))}}}\n" for row in rows).encode()


def json_values(values: pa.Array) -> list[str]:
    """A number keeps every digit. What JSON has no type for, such as a date or infinity, is text."""
    kind = (values := decoded(values)).type
    if pa.types.is_union(kind):
        pairs = zip(json_values(values.field(0)), json_values(values.field(1)), strict=True)
        return [value if text == "null" else text for value, text in pairs]
    if pa.types.is_boolean(kind) or pa.types.is_nested(kind):
        return [json.dumps(value, ensure_ascii=False, default=str) for value in values.to_pylist()]
    texts, is_number = (
        texts_of(values),
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind),
    )
    pairs = zip(texts.to_pylist(), matches(texts, JSON_NUMBER) & is_number, strict=True)
    return [text if is_bare else json.dumps(text, ensure_ascii=False) for text, is_bare in pairs]


def _for_parquet(table: pa.Table, metadata: Metadata) -> pa.Table:
    fields, columns = [], []
    for field, column in zip(table.schema, table.columns, strict=True):
        if pa.types.is_union(field.type):
            column = pa.chunked_array(map(unmixed, column.chunks), pa.string())
        notes = {"label": metadata.column_labels.get(field.name)}
        if labels := metadata.value_labels.get(field.name):
            notes["value_labels"] = json.dumps({text_of(code): label for code, label in labels.items()})
        known = (field.metadata or {}) | {key: note for key, note in notes.items() if note}
        fields.append(pa.field(field.name, column.type, field.nullable, known or None))
        columns.append(column)
    return pa.table(columns, schema=pa.schema(fields, table.schema.metadata))

"""Write any Arrow table in any format. A column of values with stray texts among them is a union."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from treb.errors import TrebError
from treb.files.formats import NO_CODEBOOK, Codebook, Format, extension, format_of, is_tabbed, write_bytes
from treb.files.spool import spool_in
from treb.parse.column import as_text, mixed, python_values, text_of, unmixed

BATCH_ROWS = 10_000
SHEET_ROWS = 2**20


def check_exportable(rows: int, name: Path) -> None:
    """Refuse now what `export` would refuse after the training."""
    if extension(name) == ".xlsm":
        raise TrebError(f"{name} would be a new workbook, which has no macros. Write .xlsx.")
    if format_of(name) is Format.WORKBOOK and rows >= SHEET_ROWS:
        raise TrebError(
            f"A sheet holds {SHEET_ROWS - 1:,} rows, and {name} would have {rows:,}. Write .parquet or .csv."
        )


def export(table: pa.Table, name: Path, target: Path, codebook: Codebook = NO_CODEBOOK) -> None:
    """Write the table to `target`, in the format that `name` asks for."""
    check_exportable(len(table), name)
    match format_of(name):
        case Format.TEXT:
            write_bytes(_text([table], name), name, target)
        case Format.PARQUET:
            pq.write_table(_for_parquet(table, codebook), target)
        case Format.WORKBOOK:
            from treb.files.workbook_export import write_workbook

            write_workbook(chain.from_iterable(_batches([table])), target)
        case Format.SPSS | Format.STATA:
            from treb.files.stats_export import write_stats

            write_stats(table, extension(name), target, codebook)


def export_pieces(pieces: Iterable[pa.Table], name: Path, target: Path) -> None:
    """As `export` would write the pieces, one under the other. Text and Parquet hold only one at a time."""
    if format_of(name) is Format.TEXT:
        return write_bytes(_text(pieces, name), name, target)
    with spool_in(target.parent) as spool:
        unions: set[str] = set()  # a column's type is known only once every piece has been seen
        for piece in pieces:
            unions |= {field.name for field in piece.schema if pa.types.is_union(field.type)}
            spool.add(piece)
        if format_of(name) is not Format.PARQUET:
            return export(pa.concat_tables(_retyped(spool.tables(), unions, _as_mixed)), name, target)
        tables = _retyped(spool.tables(), unions, as_text)
        first = next(tables)
        with pq.ParquetWriter(target, first.schema) as writer:
            for table in filter(len, chain([first], tables)):
                writer.write_table(table)
    return None


def _retyped(
    tables: Iterable[pa.Table], names: set[str], convert: Callable[[pa.Array], pa.Array]
) -> Iterator[pa.Table]:
    for table in tables:
        yield pa.table(
            {
                name: convert(cells.combine_chunks()) if name in names else cells
                for name, cells in zip(table.column_names, table.columns, strict=True)
            }
        )


def _as_mixed(values: pa.Array) -> pa.Array:
    return values if pa.types.is_union(values.type) else mixed(values, pa.nulls(len(values), pa.string()))


def _batches(tables: Iterable[pa.Table]) -> Iterator[Iterable[Sequence[Any]]]:
    """The header, and then the rows."""
    for place, table in enumerate(tables):
        if not place:
            yield [table.column_names]
        for batch in table.to_batches(BATCH_ROWS):
            yield zip(*map(python_values, batch.columns), strict=True)


def _text(tables: Iterable[pa.Table], name: Path) -> Iterator[bytes]:
    delimiter = "\t" if is_tabbed(name) else ","
    for rows in _batches(tables):
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=delimiter).writerows(map(text_of, row) for row in rows)
        yield buffer.getvalue().encode()


def _for_parquet(table: pa.Table, codebook: Codebook) -> pa.Table:
    for position, field in enumerate(table.schema):
        column = unmixed(table.column(position))
        notes = {"label": codebook.column_labels.get(field.name)}
        if labels := codebook.value_labels.get(field.name):
            notes["value_labels"] = json.dumps({text_of(code): label for code, label in labels.items()})
        metadata = (field.metadata or {}) | {key: note for key, note in notes.items() if note}
        table = table.set_column(
            position, pa.field(field.name, column.type, field.nullable, metadata or None), column
        )
    return table

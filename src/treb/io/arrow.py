"""Feather, which is Arrow's own file format, and what it shares with the other formats of typed columns."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.errors import TrebError
from treb.io import limits
from treb.io.compression import read_unpacked
from treb.io.export import index_columns, unmix
from treb.io.formats import Format, Metadata, format_of
from treb.io.source import Source
from treb.parse.column import TEXT, ColumnReader, ParsedColumn, is_text, text_of
from treb.parse.interpret import read_typed_column, text_readers, trim
from treb.parse.options import ReadOptions, unique_names
from treb.parse.sketch import ColumnSketch

FEATHER_BATCH_ROWS = 2**16

_CODEC_SIGNATURES = {"lz4": 0x184D2204, "zstd": 0xFD2FB528}  # the first bytes of a compressed buffer
_MAX_BUFFER_BYTES = 2**48  # a larger number is data that happens to lie before such bytes


@dataclass(frozen=True)
class ReadingPlan:
    """How each column of one file is read, which is the same for all its chunks."""

    schema: pa.Schema  # that the file is written back with
    types: Mapping[str, pa.DataType]  # that its columns are read as
    readers: Mapping[str, ColumnReader]
    ignored: Collection[str]
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)  # columns from its folders' names
    path: Path | None = None


def column_readers(
    types: Mapping[str, pa.DataType], tables: Iterable[pa.Table], options: ReadOptions
) -> dict[str, ColumnReader]:
    """Return a reader for each column. Only the texts in `tables` are surveyed, since they are parsed."""
    sketches = {name: ColumnSketch() for name, kind in types.items() if kind == TEXT}
    for table in tables if sketches else ():
        for name, sketch in sketches.items():
            if table[name].null_count < len(table):
                sketch.add(trim(to_computable(table[name])))
    by_column = options.by_column(list(types))
    readers: dict[str, ColumnReader] = {
        name: partial(read_typed_column, name, options=by_column[name]) for name in types
    }
    return readers | text_readers(sketches, options, any(map(pa.types.is_floating, types.values())))


class ArrowSource(Source):
    """Cells that were read as an Arrow table, which is written back with its schema and compression."""

    def __init__(self, table: pa.Table, plan: ReadingPlan, metadata: Metadata) -> None:
        self.metadata = metadata
        self._plan = plan
        self._cells = {}
        for name, kind, cells in zip(
            unique_names(plan.schema.names), plan.schema.types, table.columns, strict=True
        ):
            if cells.type != kind and cells.null_count == len(cells):  # it took the type of other parts
                cells = pa.chunked_array([pa.nulls(len(cells), kind)])
            self._cells[name] = to_computable(cells)
        self.columns = [self._read_column(name, len(table)) for name in plan.readers]

    @classmethod
    def from_table(
        cls,
        table: pa.Table,
        metadata: Metadata,
        options: ReadOptions,
        path: Path | None = None,
        ignored: Collection[str] = (),
    ) -> Self:
        """Read a table that is all in memory."""
        limits.check_columns(table.num_columns)
        if not table.num_rows or not table.num_columns:
            raise TrebError("The file has no rows of data.")
        names = unique_names(table.column_names)
        types = dict(zip(names, map(computable_type, table.schema.types), strict=True))
        readers = column_readers(types, [table.rename_columns(names)], options)
        plan = ReadingPlan(table.schema, types, readers, {*index_columns(table.schema), *ignored}, path=path)
        return cls(table, plan, metadata)

    def _read_column(self, name: str, rows: int) -> ParsedColumn:
        read = self._plan.readers[name]
        if name in self._plan.constants:
            column = read(pa.repeat(self._plan.constants[name], rows))
            return replace(column, kind="input", blank=np.zeros(rows, bool))
        cells, kind = self._cells[name], self._plan.types[name]
        column = read(cells if cells.type == kind else cells.cast(kind, safe=False))
        return replace(column, kind="ignore") if name in self._plan.ignored else column

    def completed(
        self, filled: pa.Table, as_text: Collection[str] = (), output: Format | None = None
    ) -> pa.Table:
        columns = dict(self._cells)
        for column in self.columns:
            if column.name not in columns:
                continue
            try:
                columns[column.name] = column.with_fills(columns[column.name], filled)
            except pa.ArrowInvalid as error:
                where = f"{self._plan.path}: " if self._plan.path else ""
                raise TrebError(
                    f"{where}Column {column.name!r} is {columns[column.name].type}, which cannot hold its "
                    "fills. Save it with a wider type."
                ) from error
        fields = [item.with_type(_without_views(item.type)) for item in self._plan.schema]
        schema = pa.schema(fields, self._plan.schema.metadata)
        return pa.Table.from_arrays(list(columns.values()), schema=schema)

    def writes_back(self, name: Path) -> bool:
        return format_of(name) is self.metadata.origin

    def write_back(self, filled: Iterable[tuple[Source, pa.Table]], name: Path, target: Path) -> None:
        pieces = (chunk.completed(table).cast(self._plan.schema) for chunk, table in filled)
        format_of(name).module.write(pieces, name, target, self.metadata)


def read(path: Path, options: ReadOptions) -> Source:
    data = read_unpacked(path)
    sizes = {codec: _declared_bytes(data, signature) for codec, signature in _CODEC_SIGNATURES.items()}
    limits.check_expansion(sum(sizes.values()), len(data))
    table = (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data).read_all()
    table.validate(full=True)  # Arrow trusts a file's offsets
    text_bytes = sum(count_text_bytes(chunk) for column in table.columns for chunk in column.chunks)
    limits.check_expansion(max(text_bytes, table.num_rows * table.num_columns), len(data))
    codec = max(sizes, key=sizes.__getitem__) if any(sizes.values()) else ""
    return ArrowSource.from_table(table, Metadata(Format.FEATHER, feather_compression=codec), options, path)


def write(pieces: Iterable[pa.Table], name: Path, target: Path, metadata: Metadata) -> None:
    tables = (to_storable(table, metadata) for table in pieces)
    first = next(tables)
    if "dictionary" in str(first.schema.types).lower():  # a file has one list of labels for a category
        first = pa.concat_tables([first, *tables]).unify_dictionaries()
    options = pa.ipc.IpcWriteOptions(compression=metadata.feather_compression or None)
    with pa.ipc.new_file(str(target), first.schema, options=options) as writer:
        for table in chain([first], tables):
            writer.write_table(table, FEATHER_BATCH_ROWS)


def _declared_bytes(data: bytes, signature: int) -> int:
    """Add up the decompressed sizes of a Feather file's buffers, which Arrow has no call to tell."""
    # Each compressed buffer follows its size, at a multiple of 8 bytes.
    words = np.frombuffer(data, "<u8", len(data) // 8)
    sizes = words[:-1][words.view("<u4")[2::2] == signature]
    return int(sizes[sizes < _MAX_BUFFER_BYTES].sum())


def to_storable(table: pa.Table, metadata: Metadata) -> pa.Table:
    """Turn mixed columns into text, and put SPSS's and Stata's labels into the columns' metadata."""
    fields, columns = [], []
    for item, column in zip(table.schema, table.columns, strict=True):
        if pa.types.is_union(item.type):
            column = pa.chunked_array(map(unmix, column.chunks), pa.string())
        notes = dict(item.metadata or {})
        if label := metadata.column_labels.get(item.name):
            notes["label"] = label
        if labels := metadata.value_labels.get(item.name):
            notes["value_labels"] = json.dumps({text_of(code): text for code, text in labels.items()})
        fields.append(pa.field(item.name, column.type, item.nullable, notes or None))
        columns.append(column)
    return pa.table(columns, schema=pa.schema(fields, table.schema.metadata))


def count_text_bytes(cells: pa.Array) -> int:
    """Return a column's size in bytes, counting a repeated text each time that it occurs."""
    if pa.types.is_dictionary(cells.type):
        labels = to_computable(pa.chunked_array([cells.dictionary]))
        if is_text(labels):
            return int(pc.sum(pc.binary_length(labels).take(cells.indices)).as_py() or 0)
        return len(cells) * count_text_bytes(cells.dictionary) // max(len(cells.dictionary), 1)
    if pa.types.is_string_view(cells.type) or pa.types.is_binary_view(cells.type):
        lengths = np.frombuffer(cells.buffers()[1] or b"", np.uint32)[::4]  # each view starts with its length
        return int(lengths[cells.offset :][: len(cells)].sum())
    if pa.types.is_struct(cells.type):
        return sum(map(count_text_bytes, cells.flatten()))
    return count_text_bytes(cells.values) if hasattr(cells, "values") else int(cells.nbytes)


def to_computable(column: pa.ChunkedArray) -> pa.Array:
    kind = computable_type(column.type)
    return (column if kind == column.type else column.cast(kind)).combine_chunks()


def computable_type(kind: pa.DataType) -> pa.DataType:
    """Return a type that Arrow can compute with, for the same values. Few kernels take Polars' views."""
    return TEXT if pa.types.is_string(kind) else _without_views(kind)


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    children = [kind.field(index) for index in range(kind.num_fields)]
    children = [child.with_type(_without_views(child.type)) for child in children]
    if pa.types.is_struct(kind):
        return pa.struct(children)
    if pa.types.is_large_list(kind):
        return pa.large_list(children[0])
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(children[0], kind.list_size)
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return TEXT if pa.types.is_string_view(kind) else kind

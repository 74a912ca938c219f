"""One table from one Parquet file or many. Each keeps its schema, its metadata and its compression."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from treb.errors import TrebError
from treb.io import limits
from treb.io.draws import Modelled
from treb.io.export import export, row_labels
from treb.io.formats import Format, Metadata, format_of
from treb.io.records import unpacked
from treb.io.source import UNMODELLED, Source, Stream, reading
from treb.parse.column import ColumnReader, ParsedColumn, is_text
from treb.parse.options import ReadOptions, unique_names
from treb.parse.sketch import ColumnSketch
from treb.parse.typed import count_labels, sketch_of, text_readers, typed_column
from treb.util.progress import Progress, unshown

_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4"}  # the others are read and written under one name
READ_BUFFER = 2**20  # without one, a column's whole row group is loaded, however large

BLANK_FOLDER = "__HIVE_DEFAULT_PARTITION__"
TEXT = pa.large_string()


class ParquetFile(Stream["ParquetSource"]):
    """`parquet_parts` settles its readers and types, since the parts of one table share them."""

    readers: Mapping[str, ColumnReader]
    types: Mapping[str, pa.DataType]  # that the table's columns are read as
    constants: Mapping[str, pa.Scalar]  # the columns that its folders' names give

    def __init__(self, path: Path, whole: bool = False) -> None:
        """One that is read `whole` is read from the disk once, so it may change or go afterwards."""
        super().__init__(path)
        self._source = pa.py_buffer(unpacked(path)) if whole else path
        with self.opened() as file:
            self.schema, self.rows, groups = file.schema_arrow, file.metadata.num_rows, file.num_row_groups
            codec = file.metadata.row_group(0).column(0).compression if groups and self.schema else "snappy"
        self._unpacked = sum(unpacked_bytes(self._source))
        self.metadata = Metadata(Format.PARQUET, compression=_CODECS.get(codec, codec))
        self.names = unique_names(self.schema.names)
        self.row_labels = row_labels(self.schema)

    def opened(self) -> pq.ParquetFile:
        return _opened(self._source)

    def tables(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        with self.opened() as file:
            rows = limits.chunk_rows(len(self.schema), self._unpacked / max(self.rows, 1))
            for batch in file.iter_batches(rows, columns=columns):
                yield pa.table(batch)

    def _chunks(self) -> Iterator["ParquetSource"]:
        for table in self.tables() if self.rows else [self.schema.empty_table()]:
            yield ParquetSource(self, table)

    def write(
        self,
        filled: Iterable[tuple["ParquetSource", pa.Table]],
        name: Path,
        target: Path,
        modelled: Modelled = UNMODELLED,
    ) -> None:
        if format_of(name) is not Format.PARQUET:
            return super().write(filled, name, target, modelled)
        with pq.ParquetWriter(target, self.schema, compression=self.metadata.compression) as writer:
            for chunk, table in filled:
                writer.write_table(chunk.completed(table).cast(self.schema))
        return None


@dataclass
class WholeTable:
    """A typed table from any other file, which is read as a Parquet file's is."""

    path: Path
    schema: pa.Schema
    metadata: Metadata
    row_labels: set[str]  # the columns to ignore
    names: list[str]
    types: Mapping[str, pa.DataType]
    readers: Mapping[str, ColumnReader]
    constants: Mapping[str, pa.Scalar]

    @classmethod
    def of(cls, path: Path, table: pa.Table, metadata: Metadata, options: ReadOptions) -> Self:
        limits.check_columns(table.num_columns)
        if not table.num_rows or not table.num_columns:
            raise TrebError("The file has no rows of data.")
        cells = dict(zip(unique_names(table.column_names), table.columns, strict=True))
        types = {name: workable_type(each.type) for name, each in cells.items()}
        sketches = {name: sketch_of(workable(each)) for name, each in cells.items() if types[name] == TEXT}
        readers = _readers(list(cells), types, sketches, options)
        return cls(path, table.schema, metadata, row_labels(table.schema), list(cells), types, readers, {})


class ParquetSource(Source):
    def __init__(self, file: ParquetFile | WholeTable, table: pa.Table) -> None:
        self.file, self.metadata, self._length = file, file.metadata, len(table)
        self._cells = {
            name: workable(_retyped_if_blank(cells, kind))
            for name, kind, cells in zip(file.names, file.schema.types, table.columns, strict=True)
        }
        self.columns = [self._column(name, read) for name, read in file.readers.items()]

    def _column(self, name: str, read: ColumnReader) -> ParsedColumn:
        if name in self.file.constants:
            column = read(pa.repeat(self.file.constants[name], self._length))
            return replace(column, kind="input", blank=np.zeros(self._length, bool))
        cells, kind = self._cells[name], self.file.types[name]
        column = read(cells if cells.type == kind else cells.cast(kind, safe=False))
        return replace(column, kind="ignore") if name in self.file.row_labels else column

    def completed(self, filled: pa.Table) -> pa.Table:
        cells = {
            each.name: self._completed(each, filled) for each in self.columns if each.name in self._cells
        }
        fields = [field.with_type(_without_views(field.type)) for field in self.file.schema]
        schema = pa.schema(fields, self.file.schema.metadata)
        return pa.Table.from_arrays(list((self._cells | cells).values()), schema=schema)

    def write(self, filled: pa.Table, name: Path, target: Path, modelled: Modelled = UNMODELLED) -> None:
        """A file in the source's own format gets the source's exact schema back, views included."""
        if format_of(name) is not self.metadata.origin:
            return super().write(filled, name, target, modelled)
        return export(self.completed(filled).cast(self.file.schema), name, target, self.metadata)

    def _completed(self, column: ParsedColumn, filled: pa.Table) -> pa.Array:
        cells = self._cells[column.name]
        try:
            return column.completed(cells, filled)
        except pa.ArrowInvalid as error:
            raise TrebError(
                f"{self.file.path}: Column {column.name!r} is {cells.type}, which cannot hold its fills. "
                "Save it with a wider type."
            ) from error


def _readers(
    names: list[str],
    types: Mapping[str, pa.DataType],
    sketches: Mapping[str, ColumnSketch],
    options: ReadOptions,
) -> dict[str, ColumnReader]:
    told = options.by_column(names)
    typed: dict[str, ColumnReader] = {name: partial(typed_column, name, options=told[name]) for name in told}
    return typed | text_readers(sketches, options, any(map(pa.types.is_floating, types.values())))


def _opened(source: Path | pa.Buffer, **settings: Any) -> pq.ParquetFile:
    return pq.ParquetFile(source, buffer_size=READ_BUFFER, pre_buffer=False, **settings)


def unpacked_bytes(source: Path | pa.Buffer) -> tuple[int, int]:
    """Of the texts and of the other values. A file past the limits is refused before it is unpacked."""
    packed = source.stat().st_size if isinstance(source, Path) else source.size
    with _opened(source) as file:
        meta = file.metadata
    limits.check_columns(len(meta.schema.to_arrow_schema()))
    groups = [meta.row_group(at) for at in range(meta.num_row_groups)]
    limits.check_expansion(stored := sum(group.total_byte_size for group in groups), packed)
    limits.check_line(stored / max(meta.num_rows, 1))
    text = others = 0
    for place in range(meta.num_columns):
        leaf, chunks = meta.schema.column(place), [group.column(place) for group in groups]
        nulls = sum(each.statistics.null_count or 0 for each in chunks if each.statistics)
        others += (leaf.length or 8) * (sum(each.num_values for each in chunks) - nulls)
        limits.check_expansion(text + others, packed)
        if leaf.physical_type == "BYTE_ARRAY" and chunks:
            for size in _text_sizes(source, meta, leaf.path, chunks):
                limits.check_expansion((text := text + size) + others, packed)
    limits.check_line((text + others) / max(meta.num_rows, 1))
    return text, others


def _text_sizes(source: Path | pa.Buffer, meta: Any, path: str, chunks: Sequence[Any]) -> Iterator[int]:
    """Stored sizes leave out what repeats: a dictionary's texts, and the starts that texts share."""
    encodings = {encoding for each in chunks for encoding in each.encodings}
    if any(encoding.startswith("DELTA") for encoding in encodings):  # which Arrow cannot read as a dictionary
        rows, coded = (
            max(100, limits.ALWAYS_UNPACKED // max(1, *(each.total_uncompressed_size for each in chunks))),
            [],
        )
    elif any(encoding.endswith("DICTIONARY") for encoding in encodings):
        rows, coded = limits.CHUNK_CELLS, [path]
    else:
        yield sum(each.total_uncompressed_size for each in chunks)
        return
    with _opened(source, metadata=meta, read_dictionary=coded) as file:
        for group in range(meta.num_row_groups):
            for batch in file.iter_batches(rows, [group], [path]):
                yield sum(map(text_bytes, batch.columns))


def text_bytes(cells: pa.Array) -> int:
    """Counting a text each time that it occurs."""
    if pa.types.is_dictionary(cells.type) and is_text(
        labels := workable(pa.chunked_array([cells.dictionary]))
    ):
        return int(pc.sum(pc.binary_length(labels).take(cells.indices)).as_py() or 0)
    if pa.types.is_dictionary(cells.type):
        return len(cells) * text_bytes(cells.dictionary) // max(len(cells.dictionary), 1)
    if pa.types.is_string_view(cells.type) or pa.types.is_binary_view(
        cells.type
    ):  # each starts with its length
        return int(
            np.frombuffer(cells.buffers()[1] or b"", np.uint32)[::4][cells.offset :][: len(cells)].sum()
        )
    if pa.types.is_struct(cells.type):
        return sum(map(text_bytes, cells.flatten()))
    return text_bytes(cells.values) if hasattr(cells, "values") else int(cells.nbytes)


def _retyped_if_blank(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """A column with no value may have been given the type of the other parts'."""
    is_retyped = cells.type != kind and cells.null_count == len(cells)
    return pa.chunked_array([pa.nulls(len(cells), kind)]) if is_retyped else cells


def workable(column: pa.ChunkedArray) -> pa.Array:
    kind = workable_type(column.type)
    return (column if kind == column.type else column.cast(kind)).combine_chunks()


def workable_type(kind: pa.DataType) -> pa.DataType:
    """Return a type that Arrow can compute with, for the same values.

    Few kernels take the string views that Polars writes, and one array of plain strings holds only 2 GB.
    """
    return TEXT if pa.types.is_string(kind) else _without_views(kind)


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    fields = [kind.field(at) for at in range(kind.num_fields)]
    fields = [field.with_type(_without_views(field.type)) for field in fields]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_large_list(kind):
        return pa.large_list(fields[0])
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return TEXT if pa.types.is_string_view(kind) else kind


def read_parquet(path: Path, options: ReadOptions) -> ParquetSource:
    [file] = parquet_parts([path], options, unshown, are_parts=False, whole=True)
    with reading(path), file.opened() as opened:
        return ParquetSource(file, opened.read())


def parquet_parts(
    paths: Sequence[Path], options: ReadOptions, progress: Progress, are_parts: bool, whole: bool = False
) -> list[ParquetFile]:
    """If the files `are_parts`, a folder such as year=2024 gives them a column."""
    parts: list[ParquetFile] = []
    for path in paths:
        with reading(path):
            parts.append(ParquetFile(path, whole))
            _check_columns(parts[-1], parts[0])
    first = parts[0]
    shared = set(first.names).intersection(*(part.names for part in parts))
    types = {name: _settled_type(parts, name) for name in first.names if name in shared}
    constants = _folder_columns(parts) if are_parts else {}
    with reading(first.path):
        if not types or not any(part.rows for part in parts):
            raise TrebError("The file has no rows of data.")
    sketches = _sketches(parts, [name for name, kind in types.items() if kind == TEXT], progress)
    with reading(first.path):
        readers = _readers([*types, *constants], types, sketches, options)
    for place, part in enumerate(parts):
        part.readers, part.types = readers, types
        part.constants = {name: values[place] for name, values in constants.items()}
    return parts


def _check_columns(part: ParquetFile, first: ParquetFile) -> None:
    """pandas stores its row labels only with a part whose rows have been filtered or moved."""
    own, expected = ([name for name in each.names if name not in each.row_labels] for each in (part, first))
    if odd := sorted(set(own) ^ set(expected)):
        raise TrebError(
            f"Its columns are not those of {first.path}: only one of them has {odd[0]!r}. "
            "All parts must match."
        )


def _settled_type(parts: Sequence[ParquetFile], name: str) -> pa.DataType:
    """One that holds every part's values. A part with no value in the column is given that type."""
    fields = {part: part.schema.field(part.names.index(name)) for part in parts}
    if len({workable_type(field.type) for field in fields.values()}) == 1:
        return _common_type(fields)
    valued = {part: field for part, field in fields.items() if _has_values(part, field)} or fields
    kind = _common_type(valued)
    stored = next((field.type for field in valued.values() if workable_type(field.type) == kind), kind)
    for part, field in fields.items():
        if part not in valued:
            part.schema = part.schema.set(part.names.index(name), field.with_type(stored))
    return kind


def _common_type(fields: dict[ParquetFile, pa.Field]) -> pa.DataType:
    """pandas stores whole numbers as floats in just the parts where some are blank."""
    [(first, expected), *others] = fields.items()
    common = pa.schema({"": workable_type(expected.type)})
    for part, field in others:
        try:
            own = pa.schema({"": workable_type(field.type)})
            common = pa.unify_schemas([common, own], promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            raise TrebError(
                f"{part.path}: Column {field.name!r} is {field.type} here, but {expected.type} in "
                f"{first.path}. All parts must match."
            ) from None
    [kind] = common.types
    if others and pa.types.is_dictionary(kind):  # together they may have more labels than any one can count
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return kind


def _has_values(part: ParquetFile, field: pa.Field) -> bool:
    with reading(part.path):
        return any(table[0].null_count < len(table) for table in part.tables([field.name]))


def _folder_columns(parts: Sequence[ParquetFile]) -> dict[str, pa.Array]:
    """By key, each part's value, for the keys that all the parts lie under."""
    pairs = [_folder_pairs(part.path) for part in parts]
    keys = [key for key in pairs[0] if key not in parts[0].names and all(key in each for each in pairs)]
    return {key: _folder_values([each[key] for each in pairs]) for key in keys}


def _folder_pairs(path: Path) -> dict[str, str]:
    folders = takewhile(lambda folder: "=" in folder.name[1:], path.parents)
    pairs = [folder.name.partition("=") for folder in folders]
    return {unquote(key): unquote(text) for key, _, text in reversed(pairs)}


def _folder_values(texts: list[str]) -> pa.Array:
    values = pa.array([None if text == BLANK_FOLDER else text for text in texts], TEXT)
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return values


def _sketches(parts: Sequence[ParquetFile], names: list[str], progress: Progress) -> dict[str, ColumnSketch]:
    """Only text has to be seen to decide how it is read."""
    sketches = {name: ColumnSketch() for name in names}
    done, rows = 0, sum(part.rows for part in parts)
    for part in parts if names else ():
        selected = names if part.names == part.schema.names else None  # a repeated name selects nothing
        with reading(part.path):
            for table in part.tables(selected):
                for name, cells in zip(
                    table.column_names if selected else part.names, table.columns, strict=True
                ):
                    if name in sketches and cells.null_count < len(cells):
                        count_labels(sketches[name], workable(cells))
                progress((done := done + len(table)) / rows)
    return sketches

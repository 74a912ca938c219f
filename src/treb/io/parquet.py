"""One table from one Parquet file or many parts. Each keeps its schema, its metadata and its compression."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from treb.errors import TrebError
from treb.io import limits
from treb.io.arrow import (
    ArrowSource,
    ReadingPlan,
    column_readers,
    computable_type,
    count_text_bytes,
    to_storable,
)
from treb.io.compression import read_unpacked
from treb.io.export import index_columns
from treb.io.formats import Format, Metadata
from treb.io.source import Source, Stream, reading
from treb.parse.column import TEXT
from treb.parse.options import ReadOptions, unique_names
from treb.util.progress import Progress

READ_BUFFER_BYTES = 2**20  # without a buffer, a column's whole row group is loaded, however large

_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4"}  # the others are read and written under one name
_BLANK_FOLDER = "__HIVE_DEFAULT_PARTITION__"


def read(path: Path, options: ReadOptions) -> Source:
    data = pa.py_buffer(read_unpacked(path))
    _measure(data)
    with _open(data) as file:
        return ArrowSource.from_table(file.read(), _read_metadata(file), options, path)


def write(pieces: Iterable[pa.Table], name: Path, target: Path, metadata: Metadata) -> None:
    tables = (to_storable(table, metadata) for table in pieces)
    first = next(tables)
    with pq.ParquetWriter(target, first.schema, compression=metadata.compression) as writer:
        for table in filter(len, chain([first], tables)):
            writer.write_table(table)


def stream(
    paths: Sequence[Path], options: ReadOptions, progress: Progress, are_parts: bool
) -> Sequence[Stream]:
    """Settle how all the files are read. If they `are_parts`, a folder such as year=2024 is a column."""
    parts: list[ParquetFile] = []
    for path in paths:
        with reading(path):
            parts.append(ParquetFile(path))
            _check_same_columns(parts[-1], parts[0])
    first, total_rows = parts[0], sum(part.rows for part in parts)
    shared = set(first.names).intersection(*(part.names for part in parts))
    types = {name: _settle_type(parts, name) for name in first.names if name in shared}
    if not types or not total_rows:
        raise TrebError(f"{first.path}: The file has no rows of data.")
    from_folders = _folder_columns(parts) if are_parts else {}

    def text_columns() -> Iterator[pa.Table]:
        rows_done = 0
        for part in parts:
            with reading(part.path):
                for table in part.read_tables([name for name, kind in types.items() if kind == TEXT]):
                    yield table
                    rows_done += len(table)
                    progress(rows_done / total_rows)

    readers = column_readers(types | dict.fromkeys(from_folders, pa.null()), text_columns(), options)
    for index, part in enumerate(parts):
        constants = {name: values[index] for name, values in from_folders.items()}
        part.plan = ReadingPlan(part.schema, types, readers, index_columns(part.schema), constants, part.path)
    return parts


def exceeds(path: Path, size: limits.Size) -> bool:
    with _open(path) as file:
        is_long = file.metadata.num_rows * len(file.schema_arrow) > size.parquet_cells
    return is_long or _measure(path)[0] > limits.MEMORY_PER_TEXT_BYTE * size.text_bytes


class ParquetFile(Stream):
    """A Parquet file that is read in chunks."""

    plan: ReadingPlan  # set once all the table's parts have been surveyed

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _open(path) as file:
            self.schema = file.schema_arrow
            self.rows = file.metadata.num_rows
            self.metadata = _read_metadata(file)
        self.names = unique_names(self.schema.names)
        self._row_bytes = sum(_measure(path)) / max(self.rows, 1)

    def read_tables(self, names: list[str] | None = None) -> Iterator[pa.Table]:
        """Yield the chunks of at least the named columns."""
        columns = names if self.names == self.schema.names else None  # a repeated name selects nothing
        with _open(self.path) as file:
            rows = limits.chunk_rows(len(self.schema), self._row_bytes)
            for table in map(pa.table, file.iter_batches(rows, columns=columns)):
                yield table if columns else table.rename_columns(self.names)

    def _read_chunks(self) -> Iterator[Source]:
        tables = self.read_tables() if self.rows else [self.schema.empty_table()]
        return (ArrowSource(table, self.plan, self.metadata) for table in tables)


def _open(source: Path | pa.Buffer, **settings: Any) -> pq.ParquetFile:
    return pq.ParquetFile(source, buffer_size=READ_BUFFER_BYTES, pre_buffer=False, **settings)


def _read_metadata(file: pq.ParquetFile) -> Metadata:
    if not file.num_row_groups or not file.schema_arrow:
        return Metadata(Format.PARQUET)
    codec = file.metadata.row_group(0).column(0).compression
    return Metadata(Format.PARQUET, compression=_CODECS.get(codec, codec))


def _measure(source: Path | pa.Buffer) -> tuple[int, int]:
    """Return the decompressed bytes of the texts and of the other values. Stop as soon as a limit is hit."""
    packed = source.stat().st_size if isinstance(source, Path) else source.size
    with _open(source) as file:
        footer = file.metadata
    limits.check_columns(len(footer.schema.to_arrow_schema()))
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    stored = sum(group.total_byte_size for group in groups)
    limits.check_expansion(stored, packed)
    limits.check_line(stored / max(footer.num_rows, 1))
    text_bytes = other_bytes = 0
    for index in range(footer.num_columns):
        column = footer.schema.column(index)
        chunks = [group.column(index) for group in groups]
        nulls = sum(chunk.statistics.null_count or 0 for chunk in chunks if chunk.statistics)
        other_bytes += (column.length or 8) * (sum(chunk.num_values for chunk in chunks) - nulls)
        limits.check_expansion(text_bytes + other_bytes, packed)
        if column.physical_type == "BYTE_ARRAY" and chunks:
            for size in _text_sizes(source, footer, column.path, chunks):
                text_bytes += size
                limits.check_expansion(text_bytes + other_bytes, packed)
    limits.check_line((text_bytes + other_bytes) / max(footer.num_rows, 1))
    return text_bytes, other_bytes


def _text_sizes(source: Path | pa.Buffer, footer: Any, column: str, chunks: Sequence[Any]) -> Iterator[int]:
    """Yield a text column's size in batches. Its stored size leaves out what repeats."""
    encodings = {encoding for chunk in chunks for encoding in chunk.encodings}
    stored_sizes = [chunk.total_uncompressed_size for chunk in chunks]
    if any(encoding.startswith("DELTA") for encoding in encodings):  # Arrow cannot read it as a dictionary
        batch_rows = max(100, limits.ALWAYS_UNPACKED // max(1, *stored_sizes))
        as_dictionary = []
    elif any(encoding.endswith("DICTIONARY") for encoding in encodings):
        batch_rows = limits.CHUNK_CELLS
        as_dictionary = [column]
    else:
        yield sum(stored_sizes)
        return
    with _open(source, metadata=footer, read_dictionary=as_dictionary) as file:
        for group in range(footer.num_row_groups):
            for batch in file.iter_batches(batch_rows, [group], [column]):
                yield sum(map(count_text_bytes, batch.columns))


# The parts of one table


def _check_same_columns(part: ParquetFile, first: ParquetFile) -> None:
    # pandas stores its index only with a part whose rows have been filtered or moved.
    names, expected = (set(file.names) - index_columns(file.schema) for file in (part, first))
    if names != expected:
        raise TrebError(
            f"Its columns are not those of {first.path}: only one of them has {min(names ^ expected)!r}. "
            "All parts must match."
        )


def _settle_type(parts: Sequence[ParquetFile], name: str) -> pa.DataType:
    """Return a type that holds every part's values, and give it to the parts with no value in the column.

    pandas stores whole numbers as floats in just the parts with blanks.
    """
    stored = {part: part.schema.field(part.names.index(name)).type for part in parts}
    if len(set(map(computable_type, stored.values()))) > 1:
        stored = {part: kind for part, kind in stored.items() if _has_values(part, name)} or stored
    first = next(iter(stored))
    common = computable_type(stored[first])
    for part, kind in stored.items():
        try:
            schemas = [pa.schema({"": common}), pa.schema({"": computable_type(kind)})]
            [common] = pa.unify_schemas(schemas, promote_options="permissive").types
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            raise TrebError(
                f"{part.path}: Column {name!r} is {kind} here, but {stored[first]} in {first.path}. "
                "All parts must match."
            ) from None
    if len(stored) > 1 and pa.types.is_dictionary(common):  # together they may have many more labels
        common = pa.dictionary(pa.int32(), common.value_type, common.ordered)
    usual = next((kind for kind in stored.values() if computable_type(kind) == common), common)
    for part in set(parts).difference(stored):
        position = part.names.index(name)
        part.schema = part.schema.set(position, part.schema.field(position).with_type(usual))
    return common


def _has_values(part: ParquetFile, name: str) -> bool:
    with reading(part.path):
        return any(table[name].null_count < len(table) for table in part.read_tables([name]))


def _folder_columns(parts: Sequence[ParquetFile]) -> dict[str, pa.Array]:
    """Return each part's value of each key, such as year in year=2024, that all the parts lie under."""
    by_part = [_folder_keys(part.path) for part in parts]
    columns = {}
    for key in by_part[0]:
        if key in parts[0].names or not all(key in keys for keys in by_part):
            continue
        texts = pa.array([None if keys[key] == _BLANK_FOLDER else keys[key] for keys in by_part], TEXT)
        try:
            columns[key] = texts.cast(pa.int64())
        except pa.ArrowInvalid:
            columns[key] = texts
    return columns


def _folder_keys(path: Path) -> dict[str, str]:
    folders = takewhile(lambda folder: "=" in folder.name[1:], path.parents)
    pairs = [folder.name.partition("=") for folder in folders]
    return {unquote(key): unquote(text) for key, _, text in reversed(pairs)}

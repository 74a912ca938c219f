"""Users' files: read as they were really saved, and given back unchanged but for the blanks.

Each reader is imported when it is needed, so that a wrong name is refused before Arrow has loaded.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treb.errors import TrebError
from treb.io.formats import Format, codec_named, delimiter_named, format_of, is_packed, table_in
from treb.parse.options import ReadOptions

if TYPE_CHECKING:
    import pyarrow as pa

    from treb.io.limits import Size
    from treb.io.source import Source, Stream
    from treb.util.progress import Progress

_APPLIES_TO = {
    "sheet": {Format.WORKBOOK},
    "delimiter": {Format.TEXT},
    "header_row": {Format.TEXT, Format.WORKBOOK},
    "no_header": {Format.TEXT, Format.WORKBOOK},
}


def read(path: Path, options: ReadOptions | None = None) -> Source:
    """Read a whole file, in the format that its extension names."""
    from treb.io.delimited import DelimitedFile
    from treb.io.parquet import read_parquet
    from treb.io.source import reading

    options = options or ReadOptions()
    kind = format_of(path := checked(path, options))
    if kind is Format.PARQUET:
        return read_parquet(path, options)
    with reading(path):
        match kind:
            case Format.TEXT:
                return DelimitedFile(path, options, whole=True).whole
            case Format.FEATHER:
                from treb.io.feather import read_feather

                return read_feather(path, options)
            case Format.JSON_LINES:
                from treb.io.json_lines import JsonLinesSource

                return JsonLinesSource(path, options)
            case Format.WORKBOOK:
                from treb.io.workbook import WorkbookSource

                return WorkbookSource(path, options)
        from treb.io.stats import StatsSource

        return StatsSource(path, options)


def from_arrow(table: pa.Table, options: ReadOptions) -> Source:
    """Read a table in memory, which is then written as a Parquet file of it would be."""
    from treb.io.formats import Metadata
    from treb.io.parquet import ParquetSource, WholeTable

    return ParquetSource(WholeTable.of(Path("table"), table, Metadata(Format.PARQUET), options), table)


def read_table(path: Path) -> pa.Table:
    """A file's typed cells, with nulls for its blanks."""
    return read(path).table


def stream(
    paths: Sequence[Path], options: ReadOptions, progress: Progress | None = None, are_parts: bool = False
) -> Sequence[Stream[Any]]:
    """One file of text, or the Parquet files of one table."""
    from treb.io.delimited import DelimitedFile
    from treb.io.parquet import parquet_parts
    from treb.io.source import reading
    from treb.util.progress import unshown

    paths = [checked(path, options) for path in paths]
    if set(map(format_of, paths)) == {Format.PARQUET}:
        return parquet_parts(paths, options, progress or unshown, are_parts)
    [path] = paths
    with reading(path):
        return [DelimitedFile(path, options, progress=progress or unshown)]


def can_stream(path: Path) -> bool:
    """Not a pipe, a zipped Parquet file, or any format but text and Parquet."""
    kind = format_of(table := table_in(path)) if path.is_file() and path.stat().st_size else None
    return kind is Format.TEXT or (kind is Format.PARQUET and not is_packed(table))


def exceeds(path: Path, size: Size) -> bool:
    """False for what can only be read whole."""
    import pyarrow.parquet as pq

    from treb.io.limits import MEMORY_PER_TEXT_BYTE
    from treb.io.parquet import unpacked_bytes
    from treb.io.records import unpacked_size
    from treb.io.source import reading

    if not can_stream(path):
        return False
    with reading(path := table_in(path)):
        if format_of(path) is Format.TEXT:
            return unpacked_size(path, size.text_bytes) > size.text_bytes
        with pq.ParquetFile(path) as file:
            cells = file.metadata.num_rows * len(file.schema_arrow)
        return bool(
            cells > size.parquet_cells or unpacked_bytes(path)[0] > MEMORY_PER_TEXT_BYTE * size.text_bytes
        )


def checked(path: Path, options: ReadOptions) -> Path:
    """The path of the file's table, if the options suit it."""
    if not path.exists():
        raise TrebError(f"{path} does not exist.")
    if path.is_dir():
        raise TrebError(f"{path} is a folder. Name a file in it.")
    if path.is_file() and not path.stat().st_size:
        raise TrebError(f"{path} is empty.")
    kind = format_of(path := table_in(path))
    for name, formats in _APPLIES_TO.items():
        if getattr(options, name) not in (None, False) and kind not in formats:
            raise TrebError(f"`{name}` does not apply to {path}, which is {kind.value}.")
    if options.delimiter:
        delimiter_named(options.delimiter)
    if options.encoding:
        codec_named(options.encoding)
    return path

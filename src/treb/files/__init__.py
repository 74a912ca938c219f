"""Users' files: read as they were really saved, and given back unchanged but for the blanks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from treb.errors import TrebError
from treb.files.delimited import DelimitedFile
from treb.files.formats import Format, format_of
from treb.files.limits import MEMORY_PER_TEXT_BYTE, Size
from treb.files.parquet import parquet_parts, read_parquet, unpacked_bytes
from treb.files.records import unpacked_size
from treb.files.source import Source, Stream, reading
from treb.parse.options import ReadOptions
from treb.progress import Progress, unshown

_APPLIES_TO = {
    "sheet": {Format.WORKBOOK},
    "delimiter": {Format.TEXT},
    "header_row": {Format.TEXT, Format.WORKBOOK},
    "no_header": {Format.TEXT, Format.WORKBOOK},
}


def read(path: Path, options: ReadOptions | None = None) -> Source:
    """Read a whole file, in the format that its extension names."""
    options = options or ReadOptions()
    kind = _checked_format(path, options)
    if kind is Format.PARQUET:
        return read_parquet(path, options)
    with reading(path):
        if kind is Format.TEXT:
            return DelimitedFile(path, options, whole=True).whole
        if kind is Format.WORKBOOK:  # openpyxl is slow to load, and pyreadstat is an extra
            from treb.files.workbook import WorkbookSource

            return WorkbookSource(path, options)
        from treb.files.stats import StatsSource

        return StatsSource(path, options)


def read_table(path: Path) -> pa.Table:
    """A file's typed cells, with nulls for its blanks."""
    return read(path).table


def stream(
    paths: Sequence[Path], options: ReadOptions, progress: Progress = unshown, are_parts: bool = False
) -> Sequence[Stream[Any]]:
    """One file of text, or the Parquet files of one table."""
    if {_checked_format(path, options) for path in paths} == {Format.PARQUET}:
        return parquet_parts(paths, options, progress, are_parts)
    [path] = paths
    with reading(path):
        return [DelimitedFile(path, options, progress=progress)]


def exceeds(path: Path, size: Size) -> bool:
    """False for what can only be read whole: a pipe, or any format but text and Parquet."""
    kind = format_of(path) if path.is_file() and path.stat().st_size else None
    with reading(path):
        if kind is Format.PARQUET:
            with pq.ParquetFile(path) as file:
                cells = file.metadata.num_rows * len(file.schema_arrow)
            return bool(
                cells > size.parquet_cells or unpacked_bytes(path)[0] > MEMORY_PER_TEXT_BYTE * size.text_bytes
            )
        return kind is Format.TEXT and unpacked_size(path, size.text_bytes) > size.text_bytes


def _checked_format(path: Path, options: ReadOptions) -> Format:
    if not path.exists():
        raise TrebError(f"{path} does not exist.")
    if path.is_dir():
        raise TrebError(f"{path} is a folder. Name a file in it.")
    if path.is_file() and not path.stat().st_size:
        raise TrebError(f"{path} is empty.")
    kind = format_of(path)
    for name, formats in _APPLIES_TO.items():
        if getattr(options, name) not in (None, False) and kind not in formats:
            raise TrebError(f"`{name}` does not apply to {path}, which is {kind.value}.")
    return kind

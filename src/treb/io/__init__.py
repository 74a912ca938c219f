"""Read a user's file as it was really saved, and write it back unchanged but for its blanks.

Each format is a module that `formats.Format` lists. It is imported only when it is needed, so that
a wrong name is refused before Arrow has loaded.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from treb.errors import TrebError
from treb.io.compression import find_table_path, is_compressed
from treb.io.formats import Format, format_of, parse_delimiter, parse_encoding
from treb.io.limits import Size
from treb.parse.options import ReadOptions
from treb.util.progress import Progress, no_progress

if TYPE_CHECKING:
    import pyarrow as pa

    from treb.io.source import Source, TableFile


def read(path: Path, options: ReadOptions) -> Source:
    """Read a whole file, in the format that its extension names."""
    from treb.io.source import reading

    path = check_input(path, options)
    with reading(path):
        return cast("Source", format_of(path).module.read(path, options))


def read_table(path: Path) -> pa.Table:
    """Return a file's typed cells, with nulls for its blanks."""
    return read(path, ReadOptions()).table


def stream(
    paths: Sequence[Path], options: ReadOptions, progress: Progress = no_progress, are_parts: bool = False
) -> Sequence[TableFile]:
    """Open one file of text, or the Parquet files of one table, to be read a chunk at a time."""
    paths = [check_input(path, options) for path in paths]
    return list(format_of(paths[0]).module.stream(paths, options, progress, are_parts))


def can_stream(path: Path) -> bool:
    """Return whether the file can be read in chunks. A pipe cannot, and nor can zipped Parquet."""
    if not path.is_file() or not path.stat().st_size:
        return False
    table = find_table_path(path)
    spec = format_of(table).value
    return spec.is_streamed and (spec.is_text or not is_compressed(table))


def exceeds(path: Path, size: Size) -> bool:
    """Return whether a file that can be streamed is larger than `size`."""
    from treb.io.source import reading

    if not can_stream(path):
        return False
    path = find_table_path(path)
    with reading(path):
        return bool(format_of(path).module.exceeds(path, size))


def check_input(path: Path, options: ReadOptions) -> Path:
    """Check that the options suit the file, and return the path of its table."""
    if path.is_file() and not path.stat().st_size:
        raise TrebError(f"{path} is empty.")
    path = find_table_path(path)
    spec = format_of(path).value
    for other in Format:
        for option in other.value.options:
            if option not in spec.options and getattr(options, option) not in (None, False):
                raise TrebError(f"`{option}` does not apply to {path}, which is {spec}.")
    if options.delimiter:
        parse_delimiter(options.delimiter)
    if options.encoding:
        parse_encoding(options.encoding)
    return path

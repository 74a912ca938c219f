"""The sizes past which a file is streamed or refused, before it can fill the memory."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from treb.errors import TrebError

MAX_SHEET_ROWS = 2**20  # Excel's limit, the header included
MAX_SHEET_CELLS = 50_000_000  # empty ones included: a small workbook can span a vast sheet
MAX_LINE_BYTES = 16_000_000  # bytes of text, or on average of a Parquet row
MAX_RECORD_LINES = 100_000  # more are a quote that is never closed
# Of the rows that are looked at together to find the table. Excel may pad a file to a million rows.
MAX_HELD_BYTES = 100_000_000
MAX_HELD_LINES = 2_000_000

# Compressed files. Repeated text takes no room in them, so a small one could fill the memory.
MAX_UNPACKED_BYTES = 10**9  # of a workbook, or a .gz or .zip file that is read whole
ALWAYS_UNPACKED = 250_000_000  # bytes that any file may unpack to
MAX_EXPANSION = 1_000  # beyond those, the times its own size that a file of columns may unpack to
MAX_ZIP_EXPANSION = 100  # the same, for a workbook or a .gz or .zip file

# The chunks of a streamed file.
CHUNK_CELLS = 1_000_000  # the usual size, of Parquet
CHUNK_BYTES = 2**22  # the usual size, of text
MIN_CHUNK_ROWS = 2_000  # since each column of a chunk has a fixed cost
MAX_CHUNK_BYTES = 2**25

# The least memory, in bytes, that it takes to hold a table, which is far less than it takes to fill it.
MEMORY_PER_TEXT_BYTE = 3
MEMORY_PER_CELL = 8
MEMORY_PER_DRAWN_VALUE = 16  # as it was drawn, and after the rules were enforced
MEMORY_PER_DRAWN_COLUMN = 500  # the Python objects around one column of one draw
CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Size:
    """A bound on a table's size, in the measure of each format that can be streamed."""

    text_bytes: int  # unpacked
    parquet_cells: int


STREAMED_ABOVE = Size(16_000_000, 2_500_000)


def memory_bytes() -> int:
    """Return the memory that this process may use. Windows is not asked, and is left to page."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    sizes = [
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    with suppress(OSError, ValueError):  # outside a container, or in one with no limit
        sizes.append(int(CONTAINER_MEMORY.read_text()))
    return min(size for size in sizes if size > 0)  # -1 means no limit


def check_draws(draws: int, columns: int, blanks: int, copy_bytes: int, remedy: str) -> None:
    """Refuse draws that cannot fit in memory. `copy_bytes` is what is held of each completed table."""
    needed = draws * (columns * MEMORY_PER_DRAWN_COLUMN + blanks * MEMORY_PER_DRAWN_VALUE + copy_bytes)
    if needed > memory_bytes():
        raise TrebError(
            f"{draws:,} draws of this table need about {needed / 1e9:,.1f} GB of memory, and there is "
            f"{memory_bytes() / 1e9:,.1f} GB. {remedy}"
        )


def max_size_in_memory() -> Size:
    """Return the size of the largest table that can be read whole on this machine."""
    return Size(memory_bytes() // MEMORY_PER_TEXT_BYTE, memory_bytes() // MEMORY_PER_CELL)


def block_characters(line: int) -> int:
    """Return how much text is read at a time, where a line has that many characters."""
    return min(max(CHUNK_BYTES, MIN_CHUNK_ROWS * line), MAX_CHUNK_BYTES)


def chunk_rows(columns: int, row_bytes: float) -> int:
    rows = max(CHUNK_CELLS // columns, MIN_CHUNK_ROWS)
    return max(1, min(rows, int(MAX_CHUNK_BYTES / max(row_bytes, 1))))


def check_columns(count: int) -> None:
    from treb.table.typed import MAX_COLUMNS  # which loads Arrow

    if count > MAX_COLUMNS:
        raise TrebError(
            f"The table has {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep only the columns that matter."
        )


def check_sheet(rows: int, cells: int) -> None:
    if rows > MAX_SHEET_ROWS:
        raise TrebError(f"The sheet has more than Excel's limit of {MAX_SHEET_ROWS:,} rows. Save it as CSV.")
    if cells > MAX_SHEET_CELLS:
        raise TrebError(f"The sheet spans more than the limit of {MAX_SHEET_CELLS:,} cells. Save it as CSV.")


def check_unpacked(size: int, packed: int, remedy: str) -> None:
    """Refuse a workbook, or a .gz or .zip file that is read whole, if it unpacks to too much."""
    if size > MAX_UNPACKED_BYTES:
        raise TrebError(
            f"The file unpacks to more than the limit of {MAX_UNPACKED_BYTES / 1e9:g} GB. {remedy}"
        )
    check_expansion(size, packed, MAX_ZIP_EXPANSION)


def check_held(size: int, lines: int) -> None:
    if size > MAX_HELD_BYTES or lines > MAX_HELD_LINES:
        raise TrebError(
            f"A few rows, with the empty lines among them, take more than the limit of "
            f"{MAX_HELD_BYTES / 1e6:g} MB or {MAX_HELD_LINES:,} lines. Is this a table?"
        )


def max_unpacked_bytes(packed: int, times: int = MAX_EXPANSION) -> int:
    return max(ALWAYS_UNPACKED, times * packed)


def check_expansion(unpacked: int, packed: int, times: int = MAX_EXPANSION) -> None:
    if unpacked > max_unpacked_bytes(packed, times):
        raise TrebError(
            f"The file unpacks to more than the limit of {ALWAYS_UNPACKED / 1e6:g} MB or {times:,} times "
            "its own size. Drop the columns that repeat a long text, or save it as plain CSV."
        )


def check_line(size: float) -> None:
    if size > MAX_LINE_BYTES:
        raise TrebError(f"A row is longer than the limit of {MAX_LINE_BYTES / 1e6:g} MB. Is this a table?")

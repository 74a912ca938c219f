"""Tables that wait on disk, in a nameless file that goes away with the process."""

import os
import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from treb.errors import TrebError
from treb.parse.column import mix_with_texts
from treb.util.arrays import IntArray


class Spool:
    """Tables on disk, each in a numbered group, its `shelf`, which is read back as a whole."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._starts = defaultdict[int, list[int]](list)
        self._mixed = set[str]()  # the columns that have texts among their values in any table

    def add(self, table: pa.Table, shelf: int = 0) -> None:
        self._starts[shelf].append(self._file.seek(0, os.SEEK_END))
        self._mixed.update(field.name for field in table.schema if pa.types.is_union(field.type))
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write_table(table)

    def add_by_shelf(self, table: pa.Table, shelves: IntArray) -> None:
        """Put each row on its shelf."""
        order = shelves.argsort(kind="stable")
        table = table.take(order)
        runs = np.unique(shelves[order], return_index=True, return_counts=True)
        for shelf, start, count in np.transpose(runs).tolist():
            self.add(table.slice(start, count), shelf)

    def tables(self, shelf: int = 0) -> Iterator[pa.Table]:
        """Yield a shelf's tables in the order in which they were added. A mixed column is so in all."""
        for start in self._starts[shelf]:
            self._file.seek(start)
            table = pa.ipc.open_stream(self._file).read_all()
            for name in self._mixed:
                if not pa.types.is_union(table[name].type):
                    values = mix_with_texts(table[name].combine_chunks(), pa.nulls(len(table)))
                    table = table.set_column(table.column_names.index(name), name, values)
            yield table


def open_working_file(folder: Path) -> IO[bytes]:
    """Open a nameless file. On Windows, `tempfile` would try name after name in a read-only folder."""
    path = folder / f".treb-{secrets.token_hex(16)}"
    on_windows = getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_BINARY", 0)  # which deletes it on closing
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | on_windows, 0o600), "r+b")
    if not on_windows:
        path.unlink()
    return file


@contextmanager
def spool_in(folder: Path) -> Iterator[Spool]:
    """Open a spool in a folder, usually the output's, since the temporary folder may be in memory."""
    try:
        file = open_working_file(folder)
    except OSError as error:
        raise TrebError(f"Cannot write a working file in {folder}: {error.strerror}.") from None
    with file:
        yield Spool(file)

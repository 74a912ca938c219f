"""Tables that wait on disk, in a nameless file that goes away with the process."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa

from treb.arrays import IntArray
from treb.errors import TrebError


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._starts = defaultdict[int, list[int]](list)

    def add(self, table: pa.Table, shelf: int = 0) -> None:
        self._starts[shelf].append(self._file.seek(0, 2))
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write_table(table)

    def deal(self, table: pa.Table, shelves: IntArray) -> None:
        """Put each row on its shelf."""
        order = shelves.argsort(kind="stable")
        table, found = table.take(order), np.unique(shelves[order], return_index=True, return_counts=True)
        for shelf, start, count in np.transpose(found).tolist():
            self.add(table.slice(start, count), shelf)

    def tables(self, shelf: int = 0) -> Iterator[pa.Table]:
        """In the order in which they were added."""
        for start in self._starts[shelf]:
            self._file.seek(start)
            yield pa.ipc.open_stream(self._file).read_all()


@contextmanager
def spool_in(folder: Path) -> Iterator[Spool]:
    """Beside the output there is likely to be room, while the system's temporary folder may be in memory."""
    try:
        file = TemporaryFile(dir=folder)  # noqa: SIM115
    except OSError as error:
        raise TrebError(f"Cannot write a working file in {folder}: {error.strerror}.") from None
    with file:
        yield Spool(file)

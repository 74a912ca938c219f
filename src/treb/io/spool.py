"""Tables that wait on disk, in a nameless file that goes away with the process."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa

from treb.errors import TrebError
from treb.parse.column import mix_with_texts
from treb.util.arrays import IntArray


class Spool:
    """Tables on disk, in numbered buckets, each of which is read back as a whole."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._starts = defaultdict[int, list[int]](list)
        self._mixed = set[str]()  # the columns that have texts among their values in any table

    def add(self, table: pa.Table, bucket: int = 0) -> None:
        self._starts[bucket].append(self._file.seek(0, os.SEEK_END))
        self._mixed.update(field.name for field in table.schema if pa.types.is_union(field.type))
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write_table(table)

    def distribute(self, table: pa.Table, buckets: IntArray) -> None:
        """Put each row into its bucket."""
        order = buckets.argsort(kind="stable")
        table = table.take(order)
        runs = np.unique(buckets[order], return_index=True, return_counts=True)
        for bucket, start, count in np.transpose(runs).tolist():
            self.add(table.slice(start, count), bucket)

    def tables(self, bucket: int = 0) -> Iterator[pa.Table]:
        """Yield a bucket's tables in the order in which they were added. A mixed column is so in all."""
        for start in self._starts[bucket]:
            self._file.seek(start)
            table = pa.ipc.open_stream(self._file).read_all()
            for name in self._mixed:
                if not pa.types.is_union(table[name].type):
                    values = mix_with_texts(table[name].combine_chunks(), pa.nulls(len(table)))
                    table = table.set_column(table.column_names.index(name), name, values)
            yield table


@contextmanager
def spool_in(folder: Path) -> Iterator[Spool]:
    """Open a spool in a folder, usually the output's, since the temporary folder may be in memory."""
    try:
        file = TemporaryFile(dir=folder)  # noqa: SIM115
    except OSError as error:
        raise TrebError(f"Cannot write a working file in {folder}: {error.strerror}.") from None
    with file:
        yield Spool(file)

"""Make small tables take the paths of large ones."""

import pyarrow as pa

from treb.io import limits
from treb.pipeline.partitions import Partitions


def use_chunks(monkeypatch, size=200, rows=7):
    """Every file is streamed: text `size` characters at a time, and Parquet that many `rows`."""
    monkeypatch.setattr(limits, "STREAMED_ABOVE", limits.Size(0, 0))
    monkeypatch.setattr(limits, "MAX_CHUNK_BYTES", size)
    monkeypatch.setattr(limits, "chunk_rows", lambda columns, row_bytes: rows)


def use_samples(monkeypatch, rows):
    monkeypatch.setattr("treb.pipeline.sampling.MAX_SAMPLE_ROWS", rows)


def sliced_parts(table, size):
    def map_slices(work):
        return (work(table.slice(first, size), first) for first in range(0, len(table), size))

    return Partitions(len(table), map_slices, pa.concat_tables)

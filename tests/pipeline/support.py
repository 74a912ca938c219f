"""Make small tables take the paths of large ones."""

from dataclasses import dataclass

import pyarrow as pa

from treb.io import limits


def use_chunks(monkeypatch, size=200, rows=7):
    """Every file is streamed: text `size` characters at a time, and Parquet that many `rows`."""
    monkeypatch.setattr(limits, "STREAMED_ABOVE", limits.Size(0, 0))
    monkeypatch.setattr(limits, "MAX_CHUNK_BYTES", size)
    monkeypatch.setattr(limits, "chunk_rows", lambda columns, row_bytes: rows)


def use_samples(monkeypatch, rows):
    monkeypatch.setattr("treb.pipeline.sampling.MAX_SAMPLE_ROWS", rows)


@dataclass
class SlicedParts:
    table: pa.Table
    size: int

    @property
    def rows(self):
        return len(self.table)

    def map(self, work):
        return (work(self.table.slice(first, self.size), first) for first in range(0, self.rows, self.size))

    def concatenate(self, parts):
        return pa.concat_tables(parts)

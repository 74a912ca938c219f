"""A table that stays in its files: its chunks, what they hold in all, and a sample that stands for them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from treb import files
from treb.cli.columns import Plan, read_options
from treb.cli.filler import Filler
from treb.cli.parts import Inputs
from treb.cli.request import Request
from treb.cli.sampled import SampleSource, Total, with_blanks
from treb.files.source import Source
from treb.imputer import Imputer
from treb.large.order import KeySample, Result
from treb.large.sampling import Sampler
from treb.progress import bar_or_lines
from treb.settings import seed_of


class StreamedTable:
    """Making one reads the files through: to survey them, to find any groups and times, and to sample."""

    def __init__(self, inputs: Inputs, request: Request, fitted: Imputer | None) -> None:
        self._request, self._schema = request, fitted.schema_ if fitted else None
        with bar_or_lines("Surveying") as progress:
            options = read_options(request, self._schema, fitted.na if fitted else None)
            self.files = files.stream(inputs.paths, options, progress, are_parts=inputs.root is not None)
        self.rows = sum(file.rows for file in self.files)
        self.chunk_rows: list[int] = []

        first = next(chunk for file in self.files for chunk in file.chunks() if chunk.rows)
        filler = Filler(self.plan(first), fitted)
        filler.check_columns()
        keys, names = filler.keys, filler.plan.table.column_names
        self.key_sample = (
            KeySample.of(self.parts("Finding related rows"), keys) if keys.group or keys.time else None
        )
        row_bytes = first.table.nbytes / first.rows
        sampler = Sampler(names, filler.plan.declared, keys, seed_of(request.seed or 0), row_bytes=row_bytes)
        self.source = self._sampled(sampler, [Total(column) for column in first.columns])

    def chunks(self, title: str) -> Iterator[Any]:
        """`title` is the progress bar's."""
        with bar_or_lines(title) as progress:
            done = 0
            for file in self.files:
                for chunk in file.chunks():
                    yield chunk
                    progress((done := done + chunk.rows) / self.rows)

    def plan(self, chunk: Source) -> Plan:
        return Plan.of(chunk.columns, self._request, self._schema)

    def planned(self, title: str) -> Iterator[tuple[Source, Plan]]:
        return ((chunk, self.plan(chunk)) for chunk in self.chunks(title))

    def parts(self, title: str) -> "ChunkParts":
        return ChunkParts(self, title, lambda chunk: self.plan(chunk).table)

    def _sampled(self, sampler: Sampler, totals: list[Total]) -> SampleSource:
        def counted(chunk: Source) -> pa.Table:
            self.chunk_rows.append(chunk.rows)
            for total, column in zip(totals, chunk.columns, strict=True):
                total.add(column)
            return with_blanks(chunk)

        sample = sampler.draw(ChunkParts(self, "Sampling", counted), self.key_sample)
        return SampleSource(
            replace(sample, parts=self.parts("Checking rules")), totals, self.files[0].remarks
        )


@dataclass(frozen=True)
class ChunkParts:
    streamed: StreamedTable
    title: str
    table_of: Callable[[Source], pa.Table]

    @property
    def rows(self) -> int:
        return self.streamed.rows

    def map(self, work: Callable[[Any, int], Result]) -> Iterator[Result]:
        first = 0
        for chunk in self.streamed.chunks(self.title):
            yield work(self.table_of(chunk), first)
            first += chunk.rows

    def joined(self, parts: Sequence[Any]) -> pa.Table:
        return pa.concat_tables(parts).combine_chunks()

"""A table that stays in its files: its chunks, a sample that stands for them, and their fills."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from treb import io
from treb.discover.links import MOST_ROWS, find_links
from treb.errors import TrebError, require_extra
from treb.io import limits
from treb.io.source import Source
from treb.io.spool import Spool, spool_in
from treb.model.blanks import plan_blanks, schema_in_force
from treb.model.estimates import fill_blanks
from treb.model.fills import Fills
from treb.model.fitted import FittedModel
from treb.model.fitting import can_use_links
from treb.parse.column import ParsedColumn
from treb.parse.options import ReadOptions
from treb.parse.texts import given
from treb.pipeline.order import KeySample, Result
from treb.pipeline.paths import Inputs
from treb.pipeline.sampling import Sample, Sampler, sample_rows
from treb.pipeline.windows import WindowSize, windows
from treb.settings import Settings
from treb.table.keys import ROW
from treb.table.matching import Declarations, TypedTable, learn_schema, read_new_rows, read_table
from treb.table.schema import Keys
from treb.table.tables import ParsedTable
from treb.util.arrays import IntArray
from treb.util.notice import Notice
from treb.util.progress import bar_or_lines

TALLIES = ("markers", "possible_markers", "respelled", "unparsed")
MOST_TALLIED = 10_000  # different texts of one sort in a column
MARGIN = 0.1  # of a stretch of a long series: the rows on each side that it may read

Work = Callable[[pa.Table], pa.Table]  # from some rows to their fills, both packed
Tagged = Iterable[tuple[Any, pa.Table]]  # each table has a tag, which comes back with its fills


class ColumnTotals:
    """What one column holds in all the chunks."""

    def __init__(self, like: ParsedColumn) -> None:
        self.like, self.blanks, self.has_values = like, 0, False
        self.tallies = {name: Counter[str]() for name in TALLIES}

    def add(self, column: ParsedColumn) -> None:
        self.blanks += int(column.blank.sum())
        self.has_values |= bool(given(column.values).any())
        for name, tally in self.tallies.items():
            tally.update(getattr(column, name))
            if len(tally) > MOST_TALLIED:
                self.tallies[name] = Counter(dict(islice(tally.items(), MOST_TALLIED)))


class SampleSource(Source):
    """The sample's cells, with the whole table's counts of markers and strays."""

    def __init__(self, sample: Sample, totals: Sequence[ColumnTotals], remarks: Sequence[Notice]) -> None:
        self.sample, self.remarks = sample, remarks
        self._blanks = {total.like.name: total.blanks for total in totals}
        self.typed = frozenset(total.like.name for total in totals if total.has_values)
        pairs = zip(totals, ParsedTable.unpacked(sample.table).columns, strict=False)  # less any row numbers
        self.columns = [self._column(total.like, drawn, total.tallies) for total, drawn in pairs]

    @property
    def total_rows(self) -> int:
        return self.sample.parts.rows

    @property
    def blanks(self) -> dict[str, int]:
        return self._blanks

    def _column(self, like: ParsedColumn, drawn: ParsedColumn, tallies: dict[str, Any]) -> ParsedColumn:
        return replace(
            like, values=drawn.values, blank=drawn.blank, unparsed_texts=drawn.unparsed_texts, **tallies
        )

    def completed(self, filled: pa.Table) -> pa.Table:
        return pa.table({column.name: column.completed(column.values, filled) for column in self.columns})


class StreamedTable:
    """Making one reads the files through: to survey them, to find any groups and times, and to sample."""

    def __init__(
        self,
        inputs: Inputs,
        options: ReadOptions,
        settings: Settings,
        fitted: FittedModel | None,
        scheduler: str | None,
        periodic: bool,
    ) -> None:
        self._inputs, self._options, self._settings, self._scheduler = inputs, options, settings, scheduler
        with self._mapper():  # a cluster is reached first, so that a wrong address costs no training
            pass
        with bar_or_lines(settings.verbose, "Surveying") as progress:
            self.files = io.stream(inputs.paths, options, progress, are_parts=inputs.root is not None)
        self.rows = sum(file.rows for file in self.files)
        self._chunk_rows: list[int] = []

        first = next(chunk for file in self.files for chunk in file.chunks() if chunk.rows)
        table = ParsedTable(first.columns)
        if fitted:
            typed, keys = _new_rows(table, fitted, settings), fitted.schema.keys
            group, time = (tuple(map(typed.display_name, each)) for each in (keys.group, keys.time))
            declared = Declarations({}, (), Keys(group, time, keys.past_only))
        else:
            declared = Declarations.of(settings, table.names)
        self.found_links = self._find_links(periodic) if settings.find_links and not fitted else None
        keys, self._key_sample = self.found_links or declared.keys, None
        self._is_numbered = bool(keys.group or keys.time)
        keys = Keys(
            tuple(name for name in keys.group if name in table.names), keys.time
        )  # runs lie in stretches
        if keys.group or keys.time:
            self._key_sample = KeySample.of(self._parts("Finding related rows"), keys)
        kinds = {column.name: column.kind for column in first.columns} | declared.kinds
        sampler = Sampler(table.names, kinds, keys, settings.seed, row_bytes=first.table.nbytes / first.rows)
        self.source = self._sampled(sampler, [ColumnTotals(column) for column in first.columns])

    def chunks(self, title: str) -> Iterator[Any]:
        """`title` is the progress bar's."""
        with bar_or_lines(self._settings.verbose, title) as progress:
            done = 0
            for file in self.files:
                for chunk in file.chunks():
                    yield chunk
                    progress((done := done + chunk.rows) / self.rows)

    def whole(self) -> Source:
        return io.read(self._inputs.typed, self._options)

    def filled(
        self, model: FittedModel, level: float | None, folder: Path
    ) -> Generator[tuple[Any, Fills], None, None]:
        """Each chunk with its fills. Rows that have to be sorted wait in `folder`."""
        settings = self._settings
        keys = self._key_sample if model.schema.keys.group or model.schema.keys.time else None
        if not (keys or self._scheduler):  # each row is filled by itself, so each chunk can be
            for chunk in self.chunks("Filling"):
                yield chunk, _fill(model, settings, level, ParsedTable(chunk.columns))
            return
        work = partial(_fill_packed, model, settings, level)
        with closing(self._linked(keys, work, folder) if keys else self._sent(work)) as done:
            for chunk, packed in done:
                table = _new_rows(ParsedTable(chunk.columns), model, settings)
                yield chunk, Fills.from_arrow(packed, table, schema_in_force(table, model.schema, settings))

    def in_sample(self, fills: Fills, first_row: int) -> pa.Table:
        """Those of a chunk's fills that lie in the sample, packed, under their rows there."""
        packed, positions = fills.to_arrow(), self.source.sample.positions
        rows = packed["rows"].to_numpy() + first_row
        return _renumbered(packed, positions.searchsorted(rows)).filter(np.isin(rows, positions))

    def in_file_types(self, chunk: Source, values: pa.Table) -> pa.Table:
        """Fills give their own type to a column that is all blank, as one may be in just this chunk."""
        for position, column in enumerate(chunk.columns):
            if column.name in self.source.typed and values[position].type != (kind := column.values.type):
                values = values.set_column(position, column.name, values[position].cast(kind, safe=False))
        return values

    def packed(self, chunk: Source, first_row: int) -> pa.Table:
        """Linked rows take their numbers with them."""
        numbers = ParsedColumn(ROW, pa.array(first_row + np.arange(chunk.rows)), np.zeros(chunk.rows, bool))
        return ParsedTable([*chunk.columns, *[numbers] * self._is_numbered]).packed()

    def _find_links(self, periodic: bool) -> Keys | None:
        head, rows = [], 0
        for chunk in (chunk for file in self.files for chunk in file.chunks()):
            head.append(ParsedTable(chunk.columns).packed())
            if (rows := rows + chunk.rows) >= min(MOST_ROWS, sample_rows(len(chunk.columns), 1)):
                break
        pairs = zip(chunk.columns, ParsedTable.unpacked(pa.concat_tables(head)).columns, strict=True)
        table = read_table(
            ParsedTable([replace(each, kind=like.kind) for like, each in pairs]), self._settings
        )
        try:
            schema = learn_schema(table, self._settings)
        except TrebError:  # a declared column may have no value yet
            return None
        if not can_use_links(replace(schema, rows=self.rows), self._settings):
            return None
        found = find_links(table, schema, self._settings, periodic)
        return found.keys if found else None

    def _parts(self, title: str, seen: Callable[[Source], None] = lambda chunk: None) -> "ChunkParts":
        return ChunkParts(self, title, seen)

    def _sampled(self, sampler: Sampler, totals: list[ColumnTotals]) -> SampleSource:
        def count(chunk: Source) -> None:
            self._chunk_rows.append(chunk.rows)
            for total, column in zip(totals, chunk.columns, strict=True):
                total.add(column)

        sample = sampler.draw(self._parts("Sampling", count), self._key_sample)
        return SampleSource(
            replace(sample, parts=self._parts("Checking rules")), totals, self.files[0].remarks
        )

    @contextmanager
    def _mapper(self) -> Iterator[Callable[[Work, Tagged], Generator[tuple[Any, pa.Table], None, None]]]:
        if not self._scheduler:
            yield lambda work, tables: ((tag, work(table)) for tag, table in tables)
            return
        require_extra("dask", "`scheduler`", "dask", "distributed")
        from treb.pipeline.cluster import connected

        with connected(self._scheduler) as cluster:
            yield cluster.map

    def _mapped(self, work: Work, tables: Tagged) -> Generator[tuple[Any, pa.Table], None, None]:
        with self._mapper() as mapper, closing(mapper(work, tables)) as done:
            yield from done

    def _sent(self, work: Work) -> Generator[tuple[Any, pa.Table], None, None]:
        return self._mapped(
            work, ((each, ParsedTable(each.columns).packed()) for each in self.chunks("Filling"))
        )

    def _linked(
        self, keys: KeySample, work: Work, folder: Path
    ) -> Generator[tuple[Any, pa.Table], None, None]:
        """Rows are sorted on disk to meet their groups and neighbours, and their fills are sorted back."""
        with spool_in(folder) as fills:
            self._fill_windows(keys, work, fills, folder)
            for shelf, chunk in enumerate(self.chunks("Writing")):
                yield chunk, pa.concat_tables([Fills.empty_arrow(), *fills.tables(shelf)])

    def _fill_windows(self, keys: KeySample, work: Work, fills: Spool, folder: Path) -> None:
        """Each fill goes on its chunk's shelf, under its row in that chunk."""
        starts, done = np.cumsum([0, *self._chunk_rows]), 0
        with spool_in(folder) as spool:
            cut = windows(self._parts("Sorting"), keys, self._window_size(), spool)
            tagged = (((each.positions, each.own), each.table) for each in cut)
            with (
                closing(self._mapped(work, tagged)) as filled,
                bar_or_lines(self._settings.verbose, "Filling") as show,
            ):
                for (positions, own), packed in filled:
                    packed = packed.filter(own[packed["rows"].to_numpy()])
                    rows = positions[packed["rows"].to_numpy()]
                    shelves = starts.searchsorted(rows, side="right") - 1
                    fills.deal(_renumbered(packed, rows - starts[shelves]), shelves)
                    show((done := done + own.sum()) / self.rows)

    def _window_size(self) -> WindowSize:
        """What can be learned from at once can be filled at once, so no smaller group is cut."""
        sample = self.source.table
        shape = sample.num_columns, sample.nbytes / len(sample)
        usual = limits.chunk_rows(*shape)
        longest = max(usual, sample_rows(*shape))
        return WindowSize(
            usual, longest, margin=max(int(MARGIN * longest), (self._settings.max_gap or 0) + 1)
        )


@dataclass(frozen=True)
class ChunkParts:
    streamed: StreamedTable
    title: str
    seen: Callable[[Source], None]

    @property
    def rows(self) -> int:
        return self.streamed.rows

    def map(self, work: Callable[[Any, int], Result]) -> Iterator[Result]:
        first = 0
        for chunk in self.streamed.chunks(self.title):
            self.seen(chunk)
            yield work(self.streamed.packed(chunk, first), first)
            first += chunk.rows

    def joined(self, parts: Sequence[Any]) -> pa.Table:
        return pa.concat_tables(parts).combine_chunks()


def _new_rows(table: ParsedTable, model: FittedModel, settings: Settings) -> TypedTable:
    return read_new_rows(table, model.schema, settings, extra_pass=True)


def _fill(model: FittedModel, settings: Settings, level: float | None, table: ParsedTable) -> Fills:
    return fill_blanks(plan_blanks(_new_rows(table, model, settings), model, settings), level)


def _fill_packed(model: FittedModel, settings: Settings, level: float | None, table: pa.Table) -> pa.Table:
    """What a cluster's workers run."""
    return _fill(model, settings, level, ParsedTable.unpacked(table)).to_arrow()


def _renumbered(packed: pa.Table, rows: IntArray) -> pa.Table:
    return packed.set_column(packed.column_names.index("rows"), "rows", [rows])

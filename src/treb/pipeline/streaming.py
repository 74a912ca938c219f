"""A table that stays in its files: its chunks, a sample that stands for them, and their fills."""

from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from treb import io
from treb.discover.links import MAX_LINK_SEARCH_ROWS, add_link_keys, find_links, is_row_order_misleading
from treb.errors import TrebError, require_extra
from treb.io import limits
from treb.io.source import Source, TableFile
from treb.io.spool import Spool, spool_in
from treb.model.blanks import plan_blanks, schema_in_force
from treb.model.estimates import fill_blanks
from treb.model.fills import Fills
from treb.model.fitted import FittedModel
from treb.model.fitting import can_use_links
from treb.parse.column import ParsedColumn, is_observed_value
from treb.parse.options import ReadOptions
from treb.pipeline.datasets import Dataset, FileDataset, FilledChunk, Filler, Purpose
from treb.pipeline.parts import KeySample, Output, WindowSize, cut_windows
from treb.pipeline.paths import Inputs
from treb.pipeline.sampling import Sample, Sampler, max_sample_rows
from treb.settings import Settings
from treb.table.keys import ROW
from treb.table.schema import Keys, Schema
from treb.table.tables import ParsedTable
from treb.table.typed import Declarations, TypedTable, learn_schema, read_new_rows, read_table
from treb.util.arrays import IntArray
from treb.util.notice import Notice
from treb.util.progress import progress_bar_or_log

COUNTED_FIELDS = ("markers", "possible_markers", "respelled", "unparsed")  # of a ParsedColumn
MAX_COUNTED_TEXTS = 10_000  # different texts in one such field
MARGIN_SHARE = 0.1  # of a window of a long series: the rows on each side that its fills may read

FillPacked = Callable[[pa.Table], pa.Table]  # from some packed rows to their packed fills
Tagged = tuple[Any, pa.Table]  # a table, after a tag that comes back with its fills


class _ColumnTotals:
    """What one column holds in all the chunks."""

    def __init__(self, first: ParsedColumn) -> None:
        self.first = first
        self.blanks = 0
        self.has_values = False
        self.counts: dict[str, Any] = {field: Counter[str]() for field in COUNTED_FIELDS}

    def add(self, column: ParsedColumn) -> None:
        self.blanks += int(column.blank.sum())
        self.has_values |= bool(is_observed_value(column.values).any())
        for field, counts in self.counts.items():
            counts.update(getattr(column, field))
            if len(counts) > MAX_COUNTED_TEXTS:
                self.counts[field] = Counter(dict(islice(counts.items(), MAX_COUNTED_TEXTS)))


class _SampleSource(Source):
    """The sample's cells, with the whole table's counts of blanks, markers and unparsed values."""

    def __init__(self, sample: Sample, totals: Sequence[_ColumnTotals], remarks: Sequence[Notice]) -> None:
        self.notices = remarks
        self._total_rows = sample.total_rows
        self._blanks = {total.first.name: total.blanks for total in totals}
        self.columns = []
        sampled = ParsedTable.unpack(sample.table).columns  # which may end with the rows' numbers
        for total, column in zip(totals, sampled, strict=False):
            cells = {"values": column.values, "blank": column.blank, "unparsed_texts": column.unparsed_texts}
            self.columns.append(replace(total.first, **cells, **total.counts))

    @property
    def total_rows(self) -> int:
        return self._total_rows

    @property
    def blanks(self) -> dict[str, int]:
        return self._blanks


@dataclass(frozen=True)
class _ChunkParts:
    """One pass over the chunks, each packed as an Arrow table."""

    chunks: Iterator[Source]
    rows: int
    is_numbered: bool  # whether the rows take their numbers along, as linked rows must

    def map(self, work: Callable[[Any, int], Output]) -> Iterator[Output]:
        first_row = 0
        for chunk in self.chunks:
            columns = list(chunk.columns)
            if self.is_numbered:
                numbers = pa.array(first_row + np.arange(chunk.rows))
                columns.append(ParsedColumn(ROW, numbers, np.zeros(chunk.rows, bool)))
            yield work(ParsedTable(columns).pack(), first_row)
            first_row += chunk.rows

    def concatenate(self, parts: Sequence[Any]) -> pa.Table:
        return pa.concat_tables(parts).combine_chunks()


class StreamedDataset(FileDataset):
    """Opening one reads the files through: to survey them, to find any groups and times, and to sample."""

    is_in_memory = False
    sample: Sample

    def __init__(self, inputs: Inputs, options: ReadOptions, purpose: Purpose, scheduler: str | None) -> None:
        self.settings = settings = purpose.settings
        self._is_in_parts = inputs.root is not None
        self._scheduler = scheduler
        with self._connect():  # first, so that a wrong address costs no training
            pass

        # 1. Survey the files, to decide how each column is read.
        with progress_bar_or_log(settings.verbose, "Surveying") as progress:
            self._files = io.stream(inputs.files, options, progress, are_parts=self._is_in_parts)
        self._rows = sum(file.rows for file in self.files)
        first = next(chunk for file in self.files for chunk in file.chunks() if chunk.rows)
        names = [column.name for column in first.columns]

        # 2. Find the columns that link the rows, and how their values are spread over the table.
        declared = _declarations(first, purpose)
        self._found_links = None
        if settings.find_links and not purpose.fitted_schema:
            self._found_links = self._find_links(periodic=not purpose.for_new_rows)
        links = self._found_links or declared.keys
        self._is_linked = bool(links.group or links.time)
        # A group that is a run of adjacent rows has no column, and stays together with its neighbours anyway.
        keys = Keys(tuple(name for name in links.group if name in names), links.time)
        self._key_sample = None
        if keys.group or keys.time:
            self._key_sample = KeySample.draw(self._parts(self.chunks("Finding related rows")), keys)

        # 3. Draw the sample, and count what the whole table holds on the way.
        kinds = {column.name: column.kind for column in first.columns} | declared.kinds
        sampler = Sampler(names, kinds, keys, settings.seed, row_bytes=first.table.nbytes / first.rows)
        totals = [_ColumnTotals(column) for column in first.columns]
        self._chunk_starts = [0]
        sample = sampler.draw(self._parts(self._counted_chunks(totals)), self._key_sample)
        self._names_with_values = {total.first.name for total in totals if total.has_values}

        source = _SampleSource(sample, totals, self.files[0].notices)
        super().__init__(source, inputs.path, options, purpose, sample)
        if not purpose.fitted_schema:
            self.as_read = replace(self.as_read, row_numbers=sample.positions)

    @property
    def files(self) -> Sequence[TableFile]:
        return self._files

    def chunks(self, title: str) -> Iterator[Source]:
        with progress_bar_or_log(self.settings.verbose, title) as progress:
            rows_done = 0
            for file in self.files:
                for chunk in file.chunks():
                    yield chunk
                    rows_done += chunk.rows
                    progress(rows_done / self._rows)

    def check_fits_in_memory(self, need: str, remedy: str) -> None:
        if self._scheduler or self._is_in_parts:
            conflict = "`scheduler`" if self._scheduler else "a table in parts"
            raise TrebError(f"{need} needs the whole table in memory, so it does not go with {conflict}.")
        if io.exceeds(self._path, limits.max_size_in_memory()):
            raise TrebError(
                f"{need} needs the whole table in memory, and {self._path} cannot fit in this "
                f"machine's {limits.memory_bytes() / 1e9:.0f} GB. {remedy}."
            )

    def whole(self) -> Dataset:
        purpose = Purpose(self.settings, self.purpose.fitted_schema or self.schema)
        return FileDataset(io.read(self._path, self._options), self._path, self._options, purpose)

    def filled_chunks(
        self, filler: Filler, level: float | None, folder: Path
    ) -> Generator[FilledChunk, None, None]:
        model, settings = filler.model, self.settings
        key_sample = self._key_sample if model.schema.keys.group or model.schema.keys.time else None
        if not key_sample and not self._scheduler:  # each row is filled by itself, so each chunk can be
            for chunk in self.chunks("Filling"):
                yield chunk, _fill(model, settings, level, ParsedTable(chunk.columns))
            return
        fill = partial(_fill_packed, model, settings, level)
        if key_sample:
            packed_fills = self._fill_linked_rows(fill, key_sample, folder)
        else:
            tagged = ((chunk, ParsedTable(chunk.columns).pack()) for chunk in self.chunks("Filling"))
            packed_fills = self._map(fill, tagged)
        with closing(packed_fills):
            for chunk, packed in packed_fills:
                table = read_new_rows(ParsedTable(chunk.columns), model.schema, settings, extra_pass=True)
                yield chunk, Fills.from_arrow(packed, table, schema_in_force(table, model.schema, settings))

    def filled_values(self, chunk: Source, fills: Fills, indicators: Mapping[Hashable, str]) -> pa.Table:
        # Fills give their own type to a column that is all blank, as one may be in just this chunk.
        values = super().filled_values(chunk, fills, indicators)
        for position, column in enumerate(chunk.columns):
            file_type = column.values.type
            if column.name in self._names_with_values and values[position].type != file_type:
                values = values.set_column(
                    position, column.name, values[position].cast(file_type, safe=False)
                )
        return values

    def _typed_chunk(self, chunk: Source) -> TypedTable:
        schema = self.purpose.fitted_schema or self.schema
        return read_new_rows(ParsedTable(chunk.columns), schema, self.settings, extra_pass=True)

    def _parts(self, chunks: Iterator[Source]) -> _ChunkParts:
        return _ChunkParts(chunks, self._rows, self._is_linked)

    def _counted_chunks(self, totals: Sequence[_ColumnTotals]) -> Iterator[Source]:
        for chunk in self.chunks("Sampling"):
            self._chunk_starts.append(self._chunk_starts[-1] + chunk.rows)
            for total, column in zip(totals, chunk.columns, strict=True):
                total.add(column)
            yield chunk

    def _find_links(self, periodic: bool) -> Keys | None:
        """Look for groups and an order in the table's first rows."""
        head, rows = [], 0
        for chunk in (chunk for file in self.files for chunk in file.chunks()):
            head.append(ParsedTable(chunk.columns).pack())
            rows += chunk.rows
            if rows >= min(MAX_LINK_SEARCH_ROWS, max_sample_rows(len(chunk.columns), 1)):
                break
        unpacked = ParsedTable.unpack(pa.concat_tables(head)).columns
        columns = [replace(new, kind=old.kind) for old, new in zip(chunk.columns, unpacked, strict=True)]
        table = read_table(ParsedTable(columns), self.settings)
        try:
            schema = learn_schema(table, self.settings)
        except TrebError:  # a declared column may have no value yet
            return None
        if not can_use_links(replace(schema, rows=self._rows), self.settings):
            return None
        links = find_links(table, schema, self.settings, periodic)
        return links.keys if links else None

    def _with_links(self, schema: Schema) -> tuple[TypedTable, Schema]:
        table, keys = self.as_read, self._found_links
        if not keys:
            return table, schema
        # The links were found in the first rows. The sample shows how the later ones are sorted.
        if (
            ROW in keys.time
            and not self.settings.past_only
            and is_row_order_misleading(table, schema, self.settings)
        ):
            return table, schema
        return add_link_keys(table, schema, keys)

    def _connect(self) -> AbstractContextManager[Any]:
        """Connect to the cluster, or give None if there is no scheduler."""
        if not self._scheduler:
            return nullcontext()
        require_extra("dask", "`scheduler`", "dask", "distributed")
        from treb.pipeline.cluster import connect

        return connect(self._scheduler)

    def _map(self, fill: FillPacked, tables: Iterable[Tagged]) -> Generator[Tagged, None, None]:
        """Fill each table, in order, on the cluster if there is one."""
        with self._connect() as cluster:
            if cluster:
                yield from cluster.map(fill, tables)
            else:
                for tag, table in tables:
                    yield tag, fill(table)

    def _fill_linked_rows(
        self, fill: FillPacked, key_sample: KeySample, folder: Path
    ) -> Generator[Tagged, None, None]:
        """Sort the rows on disk to meet their groups and neighbours, and sort their fills back."""
        with spool_in(folder) as fills_by_chunk:
            self._fill_windows(fill, key_sample, fills_by_chunk, folder)
            for number, chunk in enumerate(self.chunks("Writing")):
                yield chunk, pa.concat_tables([Fills.empty_arrow(), *fills_by_chunk.tables(number)])

    def _fill_windows(
        self, fill: FillPacked, key_sample: KeySample, fills_by_chunk: Spool, folder: Path
    ) -> None:
        """Spool each fill under the number of its chunk, with its row in that chunk."""
        starts, rows_done = np.array(self._chunk_starts), 0
        with spool_in(folder) as spool:
            windows = cut_windows(self._parts(self.chunks("Sorting")), key_sample, self._window_size(), spool)
            tagged = (((window.positions, window.is_target), window.table) for window in windows)
            with (
                closing(self._map(fill, tagged)) as filled,
                progress_bar_or_log(self.settings.verbose, "Filling") as progress,
            ):
                for (positions, is_target), packed in filled:
                    packed = packed.filter(is_target[packed["rows"].to_numpy()])
                    rows = positions[packed["rows"].to_numpy()]
                    chunk_numbers = starts.searchsorted(rows, side="right") - 1
                    fills_by_chunk.add_by_shelf(
                        renumber_fills(packed, rows - starts[chunk_numbers]), chunk_numbers
                    )
                    rows_done += is_target.sum()
                    progress(rows_done / self._rows)

    def _window_size(self) -> WindowSize:
        values = self.source.table
        shape = values.num_columns, values.nbytes / len(values)
        usual = limits.chunk_rows(*shape)
        # What can be learned from at once can be filled at once, so no smaller group is cut.
        longest = max(usual, max_sample_rows(*shape))
        margin = max(int(MARGIN_SHARE * longest), (self.settings.max_gap or 0) + 1)
        return WindowSize(usual, longest, margin)


def _declarations(chunk: Source, purpose: Purpose) -> Declarations:
    """Return what the settings or the fitted model say of the columns, under their names in the file."""
    table, schema = ParsedTable(chunk.columns), purpose.fitted_schema
    if not schema:
        return Declarations.from_settings(purpose.settings, table.names)
    typed = read_new_rows(table, schema, purpose.settings, extra_pass=True)
    group = tuple(map(typed.display_name, schema.keys.group))
    time = tuple(map(typed.display_name, schema.keys.time))
    return Declarations({}, (), Keys(group, time, schema.keys.past_only))


def _fill(model: FittedModel, settings: Settings, level: float | None, table: ParsedTable) -> Fills:
    typed = read_new_rows(table, model.schema, settings, extra_pass=True)
    return fill_blanks(plan_blanks(typed, model, settings), level)


def _fill_packed(model: FittedModel, settings: Settings, level: float | None, table: pa.Table) -> pa.Table:
    """Fill a packed table. This is what a cluster's workers run."""
    return _fill(model, settings, level, ParsedTable.unpack(table)).to_arrow()


def renumber_fills(packed: pa.Table, rows: IntArray) -> pa.Table:
    return packed.set_column(packed.column_names.index("rows"), "rows", [rows])

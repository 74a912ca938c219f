"""A table that stays in its files: its chunks, a sample that stands for them, and their fills."""

from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from treb import io
from treb.discover.links import MAX_LINK_SEARCH_ROWS, add_link_keys, find_links, is_row_order_misleading
from treb.errors import TrebError, require_extra
from treb.io import limits
from treb.io.source import Source
from treb.io.spool import spool_in
from treb.model.blanks import plan_blanks, schema_in_force
from treb.model.estimates import fill_blanks
from treb.model.fills import Fills
from treb.model.fitted import FittedModel
from treb.model.fitting import can_use_links
from treb.parse.column import ParsedColumn, is_observed_value
from treb.parse.options import ReadOptions
from treb.pipeline.datasets import Dataset, FileDataset, FilledChunk, Filler, Purpose
from treb.pipeline.partitions import KeySample, Partitions, cut_windows, sort_on_disk
from treb.pipeline.paths import Inputs
from treb.pipeline.sampling import draw_sample, max_sample_rows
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

Tagged = tuple[Any, pa.Table]  # packed rows, after a tag that comes back with their packed fills
FillEach = Callable[[Iterable[Tagged]], Generator[Tagged, None, None]]


class _SampleSource(Source):
    """The sample's cells, with the whole table's counts of blanks, markers and unparsed values."""

    def __init__(self, first: Source, notices: Sequence[Notice]) -> None:
        self.notices = notices
        self._blanks = Counter[str]()
        self.names_with_values = set[str]()
        self.chunk_starts = [0]
        self.columns = []
        for column in first.columns:
            counts: dict[str, Any] = {field: Counter() for field in COUNTED_FIELDS}
            self.columns.append(replace(column, **counts))

    @property
    def blanks(self) -> dict[str, int]:
        return self._blanks

    def count(self, chunk: Source) -> Source:
        """Add a chunk to the counts, and pass it on."""
        self.chunk_starts.append(self.chunk_starts[-1] + chunk.rows)
        self._blanks.update(chunk.blanks)
        for total, column in zip(self.columns, chunk.columns, strict=True):
            if is_observed_value(column.values).any():
                self.names_with_values.add(column.name)
            for field in COUNTED_FIELDS:
                counts = getattr(total, field)
                counts.update(getattr(column, field))
                while len(counts) > MAX_COUNTED_TEXTS:
                    counts.popitem()
        return chunk

    def set_cells(self, packed: pa.Table) -> None:
        *sampled, _row_numbers = ParsedTable.unpack(packed).columns
        self.columns = [
            replace(total, values=cells.values, blank=cells.blank, unparsed_texts=cells.unparsed_texts)
            for total, cells in zip(self.columns, sampled, strict=True)
        ]


class StreamedDataset(FileDataset):
    """Opening one reads the files through: to survey them, to find any groups and times, and to sample."""

    is_in_memory = False
    source: _SampleSource

    def __init__(self, inputs: Inputs, options: ReadOptions, purpose: Purpose, scheduler: str | None) -> None:
        self.settings = settings = purpose.settings
        self._is_in_parts = inputs.root is not None
        self._scheduler = scheduler
        if scheduler:  # first, so that a wrong address costs no training
            require_extra("dask", "`scheduler`", "dask", "distributed")
            from treb.pipeline.cluster import check_cluster

            check_cluster(scheduler)

        # 1. Survey the files, to decide how each column is read.
        with progress_bar_or_log(settings.verbose, "Surveying") as progress:
            self.files = io.stream(inputs.files, options, progress, are_parts=self._is_in_parts)
        self._rows = sum(file.rows for file in self.files)
        first = next(chunk for file in self.files for chunk in file.chunks() if chunk.rows)
        names = [column.name for column in first.columns]

        # 2. Find the columns that link the rows, and how their values are spread over the table.
        declared = _declarations(first, purpose)
        self._found_links = None
        if settings.find_links and not purpose.fitted_schema:
            self._found_links = self._find_links(periodic=not purpose.for_new_rows)
        links = self._found_links or declared.keys
        # A group that is a run of adjacent rows has no column, and stays together with its neighbours anyway.
        keys = replace(links, group=tuple(name for name in links.group if name in names))
        self._key_sample = None
        if keys.group or keys.time:
            self._key_sample = KeySample(self._partitions(self.chunks("Finding related rows")), keys)

        # 3. Draw the sample, and count what the whole table holds on the way.
        source = _SampleSource(first, self.files[0].notices)
        partitions = self._partitions(map(source.count, self.chunks("Sampling")))
        kinds = {column.name: column.kind for column in first.columns} | declared.kinds
        row_bytes = first.table.nbytes / first.rows
        sample = draw_sample(partitions, names, kinds, settings.seed, self._key_sample, row_bytes=row_bytes)
        source.set_cells(sample.table)

        super().__init__(source, inputs.path, options, purpose, sample)
        if not purpose.fitted_schema:
            self.as_read = replace(self.as_read, row_numbers=sample.positions)

    def chunks(self, title: str) -> Iterator[Source]:
        with progress_bar_or_log(self.settings.verbose, title) as progress:
            rows_done = 0
            for chunk in (chunk for file in self.files for chunk in file.chunks()):
                yield chunk
                rows_done += chunk.rows
                progress(rows_done / self._rows)

    def check_fits_in_memory(self, need: str, remedy: str) -> None:
        if self._scheduler or self._is_in_parts:
            conflict = "`scheduler`" if self._scheduler else "a table in parts"
            raise TrebError(f"{need} needs the whole table in memory, so it does not go with {conflict}.")
        if io.exceeds(self.path, limits.max_size_in_memory()):
            raise TrebError(
                f"{need} needs the whole table in memory, and {self.path} cannot fit in this "
                f"machine's {limits.memory_bytes() / 1e9:.0f} GB. {remedy}."
            )

    def whole(self) -> Dataset:
        purpose = Purpose(self.settings, self.purpose.fitted_schema or self.schema)
        return FileDataset(io.read(self.path, self.options), self.path, self.options, purpose)

    def filled_chunks(
        self, filler: Filler, level: float | None, folder: Path
    ) -> Generator[FilledChunk, None, None]:
        schema, settings = filler.model.schema, self.settings
        fill_each = partial(self._map, partial(_fill_packed, filler.model, settings, level))
        if self._key_sample and (schema.keys.group or schema.keys.time):
            filled = self._fill_linked_rows(fill_each, self._key_sample, folder)
        else:  # Each row is filled by itself, so each chunk can be.
            filled = fill_each((chunk, ParsedTable(chunk.columns).pack()) for chunk in self.chunks("Filling"))
        with closing(filled):
            for chunk, packed in filled:
                table = read_new_rows(ParsedTable(chunk.columns), schema, settings, extra_pass=True)
                yield chunk, Fills.from_arrow(packed, table, schema_in_force(table, schema, settings))

    def filled_values(self, chunk: Source, fills: Fills, indicators: Mapping[Hashable, str]) -> pa.Table:
        # Fills give their own type to a column that is all blank, as one may be in just this chunk.
        values = super().filled_values(chunk, fills, indicators)
        for position, column in enumerate(chunk.columns):
            if column.name in self.source.names_with_values and values[position].type != column.values.type:
                cast = values[position].cast(column.values.type, safe=False)
                values = values.set_column(position, column.name, cast)
        return values

    def _typed_chunk(self, chunk: Source) -> TypedTable:
        schema = self.purpose.fitted_schema or self.schema
        return read_new_rows(ParsedTable(chunk.columns), schema, self.settings, extra_pass=True)

    def _partitions(self, chunks: Iterator[Source]) -> Partitions:
        """Return one pass over the chunks. Each is packed with its rows' numbers, which linked rows need."""

        def map_chunks(work: Callable[[Any, int], Any]) -> Iterator[Any]:
            first_row = 0
            for chunk in chunks:
                rows = first_row + np.arange(chunk.rows)
                numbers = ParsedColumn(ROW, pa.array(rows), np.zeros(chunk.rows, bool))
                yield work(ParsedTable([*chunk.columns, numbers]).pack(), first_row)
                first_row += chunk.rows

        return Partitions(self._rows, map_chunks, lambda tables: pa.concat_tables(tables).combine_chunks())

    def _find_links(self, periodic: bool) -> Keys | None:
        """Look for groups and an order in the table's first rows."""
        head = []
        for chunk in (chunk for file in self.files for chunk in file.chunks()):
            head.append(ParsedTable(chunk.columns).pack())
            if sum(map(len, head)) >= min(MAX_LINK_SEARCH_ROWS, max_sample_rows(len(chunk.columns), 1)):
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
        reads_later_rows = ROW in keys.time and not self.settings.past_only
        if reads_later_rows and is_row_order_misleading(table, schema, self.settings):
            return table, schema
        return add_link_keys(table, schema, keys)

    def _map(
        self, fill: Callable[[pa.Table], pa.Table], tables: Iterable[Tagged]
    ) -> Generator[Tagged, None, None]:
        """Fill each table, in order, on the cluster if there is one."""
        if not self._scheduler:
            return ((tag, fill(table)) for tag, table in tables)
        from treb.pipeline.cluster import map_on_cluster

        return map_on_cluster(self._scheduler, fill, tables)

    def _fill_linked_rows(
        self, fill_each: FillEach, key_sample: KeySample, folder: Path
    ) -> Generator[Tagged, None, None]:
        """Sort the rows on disk to meet their groups and neighbours, and sort their fills back."""
        values = self.source.table
        shape = values.num_columns, values.nbytes / len(values)
        usual = limits.chunk_rows(*shape)
        # What can be learned from at once can be filled at once, so no smaller group is cut.
        longest = max(usual, max_sample_rows(*shape))
        margin = max(int(MARGIN_SHARE * longest), (self.settings.max_gap or 0) + 1)
        starts, rows_done = np.array(self.source.chunk_starts), 0
        with spool_in(folder) as fills_by_chunk:
            with spool_in(folder) as spool:
                sorted_rows = sort_on_disk(self._partitions(self.chunks("Sorting")), key_sample, usual, spool)
                windows = ((each, each.table) for each in cut_windows(sorted_rows, usual, longest, margin))
                with (
                    closing(fill_each(windows)) as filled,
                    progress_bar_or_log(self.settings.verbose, "Filling") as progress,
                ):
                    for window, packed in filled:
                        packed = packed.filter(window.is_target[packed["rows"].to_numpy()])
                        rows = window.positions[packed["rows"].to_numpy()]
                        numbers = starts.searchsorted(rows, side="right") - 1
                        fills_by_chunk.distribute(renumber_fills(packed, rows - starts[numbers]), numbers)
                        rows_done += window.is_target.sum()
                        progress(rows_done / self._rows)
            for number, chunk in enumerate(self.chunks("Writing")):
                yield chunk, pa.concat_tables([Fills.empty_arrow(), *fills_by_chunk.tables(number)])


def _declarations(chunk: Source, purpose: Purpose) -> Declarations:
    """Return what the settings or the fitted model say of the columns, under their names in the file."""
    table, schema = ParsedTable(chunk.columns), purpose.fitted_schema
    if not schema:
        return Declarations.from_settings(purpose.settings, table.names)
    typed = read_new_rows(table, schema, purpose.settings, extra_pass=True)
    group = tuple(map(typed.display_name, schema.keys.group))
    time = tuple(map(typed.display_name, schema.keys.time))
    return Declarations({}, (), replace(schema.keys, group=group, time=time))


def _fill_packed(model: FittedModel, settings: Settings, level: float | None, table: pa.Table) -> pa.Table:
    """Return the packed fills of some packed rows. This is what a cluster's workers run."""
    typed = read_new_rows(ParsedTable.unpack(table), model.schema, settings, extra_pass=True)
    return fill_blanks(plan_blanks(typed, model, settings), level).to_arrow()


def renumber_fills(packed: pa.Table, rows: IntArray) -> pa.Table:
    return packed.set_column(packed.column_names.index("rows"), "rows", [rows])

"""Where a table comes from: the rows to learn from, its chunks, and their fills.

A frame, or a file that is read whole, is a single chunk. A file that is too large for that is a
`StreamedDataset` (`streaming.py`).
"""

from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from narwhals.dependencies import is_dask_dataframe

from treb.errors import TrebError
from treb.io.arrow import ArrowSource
from treb.io.export import unmix
from treb.io.formats import Format, Metadata
from treb.io.source import GridSource, Source, TableFile
from treb.model import fitting
from treb.model.blanks import Blanks, plan_blanks, schema_in_force
from treb.model.estimates import fill_blanks
from treb.model.fills import Fills, completed_table
from treb.model.fitted import FittedModel
from treb.parse.column import ParsedColumn, is_observed_value, mix_with_texts, with_nulls
from treb.parse.options import ReadOptions, split_setting
from treb.pipeline.sampling import Sample
from treb.settings import Settings
from treb.table.cells import Cells
from treb.table.schema import Column, Schema
from treb.table.tables import (
    ParsedTable,
    Table,
    make_rereadable,
    open_table,
    to_arrow_table,
    to_pandas_series,
)
from treb.table.typed import (
    TypedTable,
    learn_schema,
    na_entries,
    read_new_rows,
    read_options,
    read_table,
)
from treb.util.arrays import IntArray

FilledChunk = tuple[Any, Fills]  # a file's `Source`, or None for a frame, and its fills
NumberedChunk = tuple[Mapping[Hashable, Cells], IntArray, str]  # cells, row numbers, and what those count


@dataclass(frozen=True)
class Purpose:
    """What a table is read for."""

    settings: Settings
    fitted_schema: Schema | None = None  # of the model that is to fill it, or None if it is to be learned
    for_new_rows: bool = False  # whether the model that learns it is to fill other tables


class Dataset:
    """A table, of which either all the rows or a `sample` are in memory. This class itself is for a frame."""

    is_in_memory = True
    source: Source | None = None  # the rows in memory as their file holds them

    def __init__(
        self, rows: Table, purpose: Purpose, sample: Sample | None = None, frame: Any = None
    ) -> None:
        self.frame = frame
        self.library = rows.library  # of the tables that are returned to the user
        self.purpose = purpose
        self.settings = purpose.settings
        self.sample = sample
        self.total_rows = sample.total_rows if sample else rows.rows
        if purpose.fitted_schema:
            self.as_read = read_new_rows(rows, purpose.fitted_schema, self.settings, extra_pass=True)
        else:
            self.as_read = read_table(rows, self.settings, sample.scale if sample else 1)

    @property
    def table(self) -> TypedTable:
        """The rows in memory, with an added column for any link that is not a column of the table."""
        return self._prepared[0]

    @property
    def schema(self) -> Schema:
        """What is known of the columns before any training."""
        return self._prepared[1]

    @cached_property
    def _prepared(self) -> tuple[TypedTable, Schema]:
        if fitted_schema := self.purpose.fitted_schema:
            return self.as_read, schema_in_force(self.as_read, fitted_schema, self.settings)
        return self._with_links(learn_schema(self.as_read, self.settings))

    def _with_links(self, schema: Schema) -> tuple[TypedTable, Schema]:
        if self.sample:  # whose rows are not each other's neighbours
            return self.as_read, schema
        return fitting.with_links(self.as_read, schema, self.settings, periodic=not self.purpose.for_new_rows)

    def fit_for_new_rows(self) -> FittedModel:
        """Fit a model that can fill any column of other tables, and that can be saved."""
        return fitting.fit(self.table, self.schema, self.settings, sharing=True)

    def numbered_chunks(self) -> Iterator[NumberedChunk]:
        """Yield each chunk's cells, with the numbers by which the user can find its rows."""
        yield self.table.cells, np.arange(self.table.rows), "position"

    def filled_chunks(
        self, filler: "Filler", level: float | None, folder: Path
    ) -> Generator[FilledChunk, None, None]:
        """Yield each chunk with its fills. Without a `level`, they need no intervals.

        Any working files go into `folder`.
        """
        source = self.whole().source
        yield source, filler.fills if level in (None, filler.level) else fill_blanks(filler.blanks, level)

    def check_fits_in_memory(self, need: str, remedy: str) -> None:
        """Stop if the files are too large to read whole. `need` and `remedy` are for the message."""

    def whole(self) -> "Dataset":
        """Return the table with all its rows in memory."""
        return self

    def to_frame(self, filler: "Filler", chunks: Iterable[FilledChunk], for_analysis: bool = False) -> Any:
        """Return the table with the chunks' fills put in, in the user's library."""
        [(_, fills)] = chunks
        return completed_table(open_table(self.frame), filler.blanks, fills, for_analysis=for_analysis)

    def as_file(self) -> "FileDataset":
        """Return the table as a file holds it, which is the form that can be written."""
        options = read_options(self.settings, self.schema.by_name)
        table = to_arrow_table(open_table(self.whole().frame))
        source = ArrowSource.from_table(table, Metadata(Format.PARQUET), options)
        schema = replace(self.schema, columns=self.schema.table_columns)  # a file has no index
        return FileDataset(source, Path("table.parquet"), options, Purpose(self.settings, schema))


@dataclass
class Filler:
    """A model and a dataset. The rows in memory are planned and filled once, when first needed."""

    dataset: Dataset
    model: FittedModel
    level: float  # of the intervals

    @cached_property
    def blanks(self) -> Blanks:
        return plan_blanks(self.dataset.table, self.model, self.dataset.settings)

    @cached_property
    def fills(self) -> Fills:
        return fill_blanks(self.blanks, self.level)

    @cached_property
    def indicators(self) -> dict[Hashable, str]:
        """For each column that gets an indicator of its blanks, the indicator's name."""
        return self.model.indicator_names(self.dataset.settings)


def open_frame(frame: Any, purpose: Purpose) -> Dataset:
    if is_dask_dataframe(frame):
        return DaskDataset(frame, purpose)
    frame = make_rereadable(frame)
    return Dataset(open_table(frame), purpose, frame=frame)


class DaskDataset(Dataset):
    """A Dask DataFrame, which is learned from a sample and filled lazily."""

    is_in_memory = False

    def __init__(self, frame: Any, purpose: Purpose) -> None:
        from treb.pipeline.dask_frames import sample_partitions

        sample = None if purpose.fitted_schema else sample_partitions(frame, purpose.settings)
        super().__init__(open_table(sample.table if sample else frame._meta), purpose, sample, frame)

    def to_frame(self, filler: Filler, chunks: Iterable[FilledChunk], for_analysis: bool = False) -> Any:
        from treb.pipeline.dask_frames import fill_lazily

        return fill_lazily(self.frame, filler.model, self.settings)

    def whole(self) -> Dataset:
        raise TrebError("Only `table` and `report` are there for a Dask DataFrame. Compute it first.")


class FileDataset(Dataset):
    """A file that has been read whole."""

    source: Source

    def __init__(
        self, source: Source, path: Path, options: ReadOptions, purpose: Purpose, sample: Sample | None = None
    ) -> None:
        self.source, self.path, self.options = source, path, options
        if not purpose.fitted_schema:
            _check_na_columns(purpose.settings.na, source)
        super().__init__(ParsedTable(source.columns), purpose, sample)
        self.library = "pandas" if find_spec("pandas") else "pyarrow"

    @cached_property
    def files(self) -> Sequence[TableFile]:
        """The files that the chunks come from, in order."""
        return [self.source]

    @cached_property
    def modelled(self) -> dict[str, Column]:
        """What the model made of each column, under its name in the file."""
        return {
            str(self.table.display_name(name)): self.schema.by_name[name] for name in self.table.column_names
        }

    def chunks(self, title: str) -> Iterator[Source]:
        """Yield the chunks in order. If that takes long, a progress bar has this `title`."""
        yield self.source

    def numbered_chunks(self) -> Iterator[NumberedChunk]:
        first_row = 0
        for chunk in self.chunks("Checking rules"):
            cells = self._typed_chunk(chunk).cells
            if isinstance(chunk, GridSource):
                yield cells, chunk.numbers, "line"
            else:
                yield cells, first_row + np.arange(chunk.rows) + 1, "row"
            first_row += chunk.rows

    def _typed_chunk(self, chunk: Source) -> TypedTable:
        return self.table

    def filled_values(self, chunk: Source, fills: Fills, indicators: Mapping[Hashable, str]) -> pa.Table:
        """Return a chunk's typed values with the fills put in, followed by the indicator columns."""
        extra = {indicator: fills.table.cells[name].blank for name, indicator in indicators.items()}
        return ParsedTable(chunk.columns).patched_copy(range(len(chunk.columns)), fills.patches(), extra)

    def to_frame(self, filler: Filler, chunks: Iterable[FilledChunk], for_analysis: bool = False) -> Any:
        return chunks_to_frame(
            [(chunk, self.filled_values(chunk, fills, filler.indicators)) for chunk, fills in chunks]
        )

    def as_file(self) -> "FileDataset":
        return self


def _check_na_columns(na: Any, source: Source) -> None:
    """Refuse a mistyped column in COLUMN=TEXT, whose codes would be learned as values."""
    if isinstance(na, Mapping):
        return
    names = [column.name for column in source.columns]
    markers_seen = {marker.casefold() for column in source.columns for marker in column.markers}
    for entry in na_entries(na):
        column, _ = split_setting(entry, names)
        seems_to_name_column = "=" in entry.lstrip("<>=")
        if column is None and seems_to_name_column and entry.strip().casefold() not in markers_seen:
            raise TrebError(f"`na` {entry} names no column of the table, and no cell holds that text.")


def chunks_to_frame(chunks: Sequence[tuple[Source, pa.Table]]) -> Any:
    """Join the values of a file's chunks into one frame: pandas if it is installed, or else Arrow."""
    table = pa.concat_tables((values for _, values in chunks), promote_options="permissive")
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    for pieces in zip(*(source.columns for source, _ in chunks), strict=True):
        columns[pieces[0].name] = _restore_text_and_categories(columns[pieces[0].name], pieces)
    mixed_names = [name for name, values in columns.items() if pa.types.is_union(values.type)]
    if not find_spec("pandas"):
        return pa.table(columns | {name: unmix(columns[name]) for name in mixed_names})
    import pandas as pd

    series = {
        name: pd.Series(values.to_pylist(), dtype=object) if name in mixed_names else to_pandas_series(values)
        for name, values in columns.items()
    }
    return pd.DataFrame(series)


def _restore_text_and_categories(values: pa.Array, pieces: Sequence[ParsedColumn]) -> pa.Array:
    """Put a column's unparsed values back as text, or make it categorical if the file declares that."""
    if any(piece.unparsed for piece in pieces):
        texts = []
        for piece in pieces:
            unparsed = pa.nulls(len(piece.values)) if piece.unparsed_texts is None else piece.unparsed_texts
            texts.append(unparsed.cast(pa.large_string()))
        kept = with_nulls(pa.concat_arrays(texts), is_observed_value(values))  # censored ones may be filled
        return mix_with_texts(values, kept) if is_observed_value(kept).any() else values
    kind = pieces[0].kind
    if kind not in ("category", "ordered"):
        return values
    labels = values.unique().drop_null().sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(values, labels), labels, ordered=kind == "ordered")

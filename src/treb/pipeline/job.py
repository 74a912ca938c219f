"""A table that has been read and typed, from a file or a frame, with the settings that apply to it."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from narwhals.dependencies import is_dask_dataframe

from treb import io
from treb.discover.links import linked, order_misleads
from treb.errors import TrebError
from treb.io import limits
from treb.io.draws import check_stackable
from treb.io.export import check_exportable
from treb.io.formats import Format, extension, format_of
from treb.io.source import GridSource, Source
from treb.model import fitting, notices, saving
from treb.model.blanks import plan_blanks, schema_in_force
from treb.model.draws import check_structural_decided
from treb.model.fitted import FittedModel
from treb.model.sensitivity import Sensitivity
from treb.parse.options import FILE_OPTIONS, ReadOptions, split_setting
from treb.pipeline.frames import frame_library
from treb.pipeline.lengthening import longer_frame, longer_source
from treb.pipeline.listing import count_blanks
from treb.pipeline.paths import Destination, Inputs, Outputs
from treb.pipeline.sampling import Sample, read_or_sample
from treb.pipeline.streaming import StreamedTable
from treb.settings import SETTING_NAMES, Settings, as_tuple
from treb.table.absent import AbsentRows, absent_rows
from treb.table.cells import Cells
from treb.table.keys import ROW
from treb.table.matching import (
    TypedTable,
    check_order,
    learn_schema,
    na_entries,
    read_new_rows,
    read_options,
    read_table,
)
from treb.table.schema import Column, Schema
from treb.table.tables import ParsedTable, open_table, reusable
from treb.util.arrays import IntArray
from treb.util.notice import Notice, NoticeKind
from treb.util.wording import counted, list_quoted

SETTLED_BY_FITTING = ("effort", "engine", "donors", "rules", "by", "group", "time", "find_links", "past_only")
STREAMED_FORMATS = (Format.TEXT, Format.PARQUET)


class Job:
    """If the table is too large for memory, `source` and `table` are those of its sample."""

    def __init__(
        self,
        data: Any,
        model: Any = None,
        scheduler: str | None = None,
        new_rows: bool = False,
        **options: Any,
    ) -> None:
        """With `new_rows`, the model is to fill other tables than this one."""
        options = options if model is not None else {"find_links": not new_rows} | options
        self.for_new_rows, self.adds_rows = new_rows, options.pop("add_rows", False)
        if unknown := [name for name in options if name not in (*SETTING_NAMES, *FILE_OPTIONS)]:
            raise TrebError(f"There is no setting named {list_quoted(unknown)}.")
        of_files = {name: options.pop(name) for name in FILE_OPTIONS if name in options}
        self.fitted: FittedModel | None
        self.model_warning: str | None
        self.fitted, self.settings, self.model_warning = (
            (None, Settings(**options), None) if model is None else _loaded(model, options)
        )
        self.inputs = Inputs.of(data) if isinstance(data, str | PathLike | Inputs) else None
        self.frame, self.scheduler = None if self.inputs else (data := reusable(data)), scheduler
        self.source: Source | None = None
        self.stream: StreamedTable | None = None
        self.sample: Sample | None = None
        if self.fitted:
            check_order(self.settings, self.fitted.schema.keys)
        if self.inputs:
            self._read_files(self.inputs, _file_options(self.settings, self.fitted, of_files))
        elif stray := [name for name, value in {**of_files, "scheduler": scheduler}.items() if value]:
            raise TrebError(f"`{stray[0]}` applies to a file, and the table is a {type(data).__name__}.")
        elif self.fitted:
            self.as_read = self.new_rows(open_table(data._meta if is_dask_dataframe(data) else data))
        else:
            self.as_read, self.sample = read_or_sample(data, self.settings)
        self.added = self._add_rows(of_files) if self.adds_rows else None

    @property
    def absent(self) -> AbsentRows | None:
        """The rows that a table with a stated `time` lacks. A sample cannot tell."""
        if self.settings.time is None or self.sample or self.stream or is_dask_dataframe(self.frame):
            return None
        return absent_rows(self.schema, self.table.cells, self.table.rows)

    @property
    def table(self) -> TypedTable:
        """As it was read, with a column for any link that is none of its own."""
        return self._prepared[0]

    @property
    def schema(self) -> Schema:
        """What is known of the columns before any training."""
        return self._prepared[1]

    @cached_property
    def _prepared(self) -> tuple[TypedTable, Schema]:
        table, settings = self.as_read, self.settings
        if self.fitted:
            return table, schema_in_force(table, self.fitted.schema, settings)
        schema = learn_schema(table, settings)
        if not self.sample:
            return fitting.with_links(table, schema, settings, periodic=not self.for_new_rows)
        # A stream's links were found in its first rows, and the sample shows how its last ones are sorted.
        keys = self.stream and self.stream.found_links
        if not keys or (
            ROW in keys.time and not settings.past_only and order_misleads(table, schema, settings)
        ):
            return table, schema
        return linked(table, schema, keys)

    @property
    def by_file_name(self) -> dict[str, Column]:
        return {
            str(self.table.display_name(name)): self.schema.by_name[name] for name in self.table.own_names
        }

    @property
    def library(self) -> str:
        """That of the tables that come back."""
        return frame_library() if self.inputs else self.table.library

    def new_rows(self, table: Any, schema: Schema | None = None) -> TypedTable:
        """Columns that the model lacks pass through."""
        schema = schema or (self.fitted.schema if self.fitted else self.schema)
        return read_new_rows(table, schema, self.settings, extra_pass=True)

    def fit_to(self, destination: Destination) -> FittedModel:
        model = fitting.fit(self.table, self.schema, self.settings, sharing=True)
        destination.check_unchanged()
        saving.save(destination.path, self.settings.as_dict(), model, destination.access)
        return model

    def model(self) -> FittedModel:
        """The given one, or else a new one, which is trained only if some blank is worth it."""
        if self.settings.complete:
            raise TrebError(
                "`complete` is for an Imputer in a pipeline. It would hide which blanks were left."
            )
        if self.fitted:
            return self.fitted
        # A sample has blanks in every column in which its table has.
        if any(fitting.needs_fills(column, self.table) for column in self.schema.columns):
            model = fitting.fit(self.table, self.schema, self.settings, new_rows=False)
            return replace(model, leaves_empty_rows=True)
        return self._untrained

    def notices(self, for_draws: bool = False) -> list[Notice]:
        """Describe how the table was read. None of this needs a trained model."""
        found = []
        if self.sample and self.sample.scale > 1 and not self.fitted:
            rows = counted(len(self.sample.positions), "row")
            found.append(
                Notice(
                    NoticeKind.SAMPLED, f"The model learns from a sample of {rows}, drawn from all of them."
                )
            )
        if self.model_warning:
            found.append(Notice(NoticeKind.MODEL_WITHOUT_ROWS, self.model_warning))
        found += self.file_notices
        found += notices.about_values(self.table, self.schema, self.settings, self.fitted, for_draws)
        found += self._broken_rule_notices
        if self.added:
            found.append(Notice(NoticeKind.ROWS_ADDED, f"Added {self.added.describe()}."))
        elif self.adds_rows:
            message = "No row was added: none is absent, or the times keep to no schedule."
            found.append(Notice(NoticeKind.ROWS_ADDED, message))
        else:
            found += notices.about_absent_rows(self.absent)
        return found

    @property
    def file_notices(self) -> Sequence[Notice]:
        return self.source.remarks if self.source else ()

    @cached_property
    def _broken_rule_notices(self) -> list[Notice]:
        """A streamed table is read again only if there are rules."""
        ignored = {name for name, each in (self.settings.columns or {}).items() if each == "ignore"}
        rules = (self.fitted or self._untrained).rules_in_force(self.settings).rules

        def numbered_chunks() -> Iterator[tuple[Mapping[Hashable, Cells], IntArray, str]]:
            first_row = 0
            for source, table in self._chunks("Checking rules"):
                if isinstance(source, GridSource):
                    yield table.cells, source.layout.numbers, "line"
                elif source:
                    yield table.cells, first_row + np.arange(table.rows) + 1, "row"
                else:
                    yield table.cells, np.arange(table.rows), "position"
                first_row += table.rows

        checked = [rule for rule in rules if ignored.isdisjoint(rule.names)]
        return notices.about_broken_rules(checked, self.schema, numbered_chunks())

    def check(self, outputs: Outputs) -> None:
        """Refuse now what could not be written after the training."""
        if outputs.scenario:
            Sensitivity.of(outputs.scenario, self.table, self.schema)
        name, rows = outputs.names[0], self.source.total_rows if self.source else self.table.rows
        if need := whole_table_need(outputs):
            self.check_fits(need, "Take fewer rows" if outputs.draws else "Write .parquet or .csv")
        if outputs.draws and self.settings.add_indicator:
            raise TrebError("`add_indicator` does not go with `draws`, whose first copy shows the blanks.")
        if outputs.draws:
            check_stackable(
                list(map(str, self.table.names)), rows, self._fillable_blanks(), outputs.draws, name
            )
        elif (
            not self.inputs or self.settings.add_indicator or extension(name) != extension(self.inputs.table)
        ):
            check_exportable(rows, name)
        if outputs.cells and self.source:
            check_exportable(count_blanks(self.source), outputs.list_name)
        if outputs.draws and not (self.fitted or self.sample or isinstance(self.settings.structural, str)):
            model = fitting.with_found_rules(self.table, self._untrained, self.settings)
            check_structural_decided(plan_blanks(self.table, model, self.settings))

    def check_fits(self, need: str, remedy: str) -> None:
        """Stop unless the table can be read whole."""
        if not (self.inputs and self.stream):
            return
        if self.scheduler or self.inputs.root is not None:
            other = "`scheduler`" if self.scheduler else "a table in parts"
            raise TrebError(f"{need} needs the whole table in memory, so it does not go with {other}.")
        if io.exceeds(self.inputs.typed, limits.largest_whole()):
            raise TrebError(
                f"{need} needs the whole table in memory, and {self.inputs.typed} cannot fit in this "
                f"machine's {limits.memory_bytes() / 1e9:.0f} GB. {remedy}."
            )

    def _fillable_blanks(self) -> int:
        """Count the blanks in the columns that get fills. A sample's count is scaled up to its table."""
        columns = [c for c in self.schema.own_columns if c.filled and c.name in self.table.cells]
        blanks = sum(int(self.table.cells[column.name].blank.sum()) for column in columns)
        return round(blanks * self.sample.scale) if self.sample else blanks

    @cached_property
    def _untrained(self) -> FittedModel:
        return fitting.untrained_model(self.table, self.schema, self.settings)

    def _add_rows(self, of_files: Mapping[str, Any]) -> AbsentRows | None:
        if len(as_tuple(self.settings.time)) != 1:
            raise TrebError("`add_rows` needs one `time` column, which says what visits or times are absent.")
        if self.sample or self.stream or is_dask_dataframe(self.frame):
            raise TrebError("`add_rows` needs the whole table in memory, and this one is read in parts.")
        if not (absent := self.absent):
            return None
        if self.inputs and self.source:
            options = _file_options(self.settings, self.fitted, of_files)
            self.source = longer_source(self.source, self.inputs.typed, options, self.table, absent)
        else:
            self.frame = longer_frame(self.frame, self.table, absent)
        table = ParsedTable(self.source.columns) if self.source else open_table(self.frame)
        self.as_read = self.new_rows(table) if self.fitted else read_table(table, self.settings)
        del self._prepared
        return absent

    def _is_large(self, path: Path) -> bool:
        return io.exceeds(path, limits.STREAMED_ABOVE)

    def _read_files(self, inputs: Inputs, options: ReadOptions) -> None:
        if self.scheduler and not all(map(io.can_stream, inputs.paths)):
            raise TrebError(
                f"`scheduler` takes a file of delimited text or Parquet, which {inputs.typed} is not."
            )
        if self.scheduler or inputs.root is not None or self._is_large(inputs.typed):
            self.stream = StreamedTable(
                inputs, options, self.settings, self.fitted, self.scheduler, not self.for_new_rows
            )
            self.source, self.sample = self.stream.source, self.stream.source.sample
        else:
            self.source = io.read(inputs.typed, options)
        _check_na(self.settings.na if not self.fitted else (), self.source)
        table, scale = ParsedTable(self.source.columns), self.sample.scale if self.sample else 1
        self.as_read = self.new_rows(table) if self.fitted else read_table(table, self.settings, scale)
        if self.sample and not self.fitted:
            self.as_read = replace(self.as_read, row_numbers=self.sample.positions)

    def _chunks(self, title: str) -> Iterator[tuple[Source | None, TypedTable]]:
        if not self.stream:
            return iter([(self.source, self.table)])
        return ((chunk, self.new_rows(ParsedTable(chunk.columns))) for chunk in self.stream.chunks(title))


def whole_table_need(outputs: Outputs) -> str | None:
    """What keeps the outputs from being written a chunk at a time."""
    kind = format_of(outputs.names[0])
    return "`draws`" if outputs.draws else None if kind in STREAMED_FORMATS else f"Writing {kind.value}"


def _file_options(settings: Settings, model: FittedModel | None, given: Mapping[str, Any]) -> ReadOptions:
    if given.get("no_header") and given.get("header_row") is not None:
        raise TrebError("Give `header_row` or `no_header`, not both.")
    sheet = None if given.get("sheet") is None else str(given["sheet"])
    return replace(
        read_options(settings, model.schema.by_name if model else None), **{**given, "sheet": sheet}
    )


def _loaded(model: Any, options: dict[str, Any]) -> tuple[FittedModel, Settings, str | None]:
    """A saved model has settled some settings, and to pass over them in silence would mislead."""
    if settled := [name for name in SETTLED_BY_FITTING if name in options]:
        raise TrebError(f"`{settled[0]}` does not go with `model`. Give it when fitting.")
    columns = Settings(**options).columns or {}
    if declared := [name for name, each in columns.items() if each not in ("ignore", "input")]:
        raise TrebError(
            f"`columns` names {declared[0]!r}, whose kind a `model` has settled. Give it when fitting."
        )
    if isinstance(model, str | PathLike):
        saved, fitted, warning = saving.load(Path(model), options.get("device", "auto"))
    else:
        model.schema_  # noqa: B018 (which says if the Imputer is not fitted)
        saved, fitted, warning = model.get_params(deep=False), model.model_, None
    settings = Settings(**{**saved, "add_indicator": False, "complete": False, **options})
    na = [*na_entries(saved["na"]), *na_entries(options["na"])] if "na" in options else settings.na
    return fitted, replace(settings, columns=columns or None, na=na), warning


def _check_na(na: Any, source: Source) -> None:
    """A mistyped column in COLUMN=TEXT would leave its codes to be learned as values."""
    names = [column.name for column in source.columns]
    read = {marker.casefold() for column in source.columns for marker in column.markers}
    entries: Iterable[str] = () if isinstance(na, Mapping) else na_entries(na)
    for entry in entries:
        column, _ = split_setting(entry, names)
        if column is None and entry.lstrip("<>=").partition("=")[1] and entry.strip().casefold() not in read:
            raise TrebError(f"`na` {entry} names no column of the table, and no cell holds that text.")

"""What `treb.impute` gives back: the fills of one table, to look at, to draw from and to write."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from os import PathLike
from pathlib import Path
from tempfile import gettempdir
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from narwhals.dependencies import is_dask_dataframe

from treb.errors import TrebError
from treb.io.draws import Opening
from treb.io.export import export, export_pieces
from treb.io.source import Source
from treb.io.spool import Spool, spool_in
from treb.model import notices
from treb.model.blanks import Blanks, plan_blanks
from treb.model.draws import Draws, Tables, check_copies_fit, draw
from treb.model.estimates import fill_blanks, fill_frame
from treb.model.fills import FillCounts, Fills, cells_table, completed_table
from treb.pipeline.frames import frame_of, source_of
from treb.pipeline.job import Job, whole_table_need
from treb.pipeline.listing import list_blanks
from treb.pipeline.paths import Outputs
from treb.pipeline.streaming import StreamedTable
from treb.settings import DEFAULT_LEVEL, Scenario, check_level
from treb.table.matching import read_options
from treb.table.tables import ParsedTable, open_table, result_table
from treb.util.notice import Notice, NoticeKind, warn_of
from treb.util.permissions import OPEN

if TYPE_CHECKING:
    from treb.report import Report

Chunks = Iterable[tuple[Any, Fills]]  # each with its source, or None if the table is a frame
AddToList = Callable[[Source, Fills, int], None]  # a chunk, its fills and the position of its first row


@dataclass(frozen=True)
class Written:
    """What went into the files. Of draws, the `counts` are those of the first."""

    counts: FillCounts
    source: Source
    draws: Draws | None = None
    notices: list[Notice] = field(default_factory=list)
    opening: Opening | None = None  # the commands that open a file of draws


class Result:
    """The fills of one table. A large file's are made as it is read, each time that they are needed.

    Examples
    --------
    >>> import pandas as pd, treb
    >>> table = pd.DataFrame({"net": [10, 20, None], "tax": [1, 4, 3], "total": [11, 24, 33]})
    >>> result = treb.impute(table, rules=["total == net + tax"], effort="quick")
    >>> result.cells()[["row", "column", "value", "how"]]
       row column  value      how
    0    2    net   30.0  deduced
    """

    def __init__(self, job: Job, level: float = DEFAULT_LEVEL) -> None:
        self.job, self.level, self.model = job, check_level(level), job.model()

    def __repr__(self) -> str:
        if not self.is_in_memory:
            return "<treb.Result of a large table, which is filled as it is read>"
        tally = FillCounts(self.fills)
        left = sum(reasons.total() for reasons in tally.left.values())
        return f"<treb.Result: {tally.filled.total():,} filled, {left:,} left blank>"

    @property
    def is_in_memory(self) -> bool:
        return not (self.job.stream or is_dask_dataframe(self.job.frame))

    @cached_property
    def blanks(self) -> Blanks:
        return plan_blanks(self.job.table, self.model, self.job.settings)

    @cached_property
    def all_notices(self) -> list[Notice]:
        """The decisions that were made for the user. Those on a large table's fills go by its sample."""
        job = self.job
        if self.is_in_memory:
            return job.notices() + self.notices_of_fills(FillCounts(self.fills))
        filled = self.model.columns_with_fills
        return [
            *job.notices(),
            *notices.about_model(job.table, self.model, job.settings, filled),
            *notices.about_lazy_fills(self.model, job.schema, job.settings),
        ]

    def notices_of_fills(self, counts: FillCounts) -> list[Notice]:
        of_model = notices.about_model(self.job.table, self.model, self.job.settings, counts.filled)
        return notices.about_fills(self.blanks, counts) + of_model

    @property
    def notices(self) -> Any:
        """A table with a row for each decision that was made for you: its kind, columns and message."""
        table = {
            "kind": [notice.kind.value for notice in self.all_notices],
            "columns": [", ".join(map(str, notice.columns)) for notice in self.all_notices],
            "message": [str(notice) for notice in self.all_notices],
        }
        return result_table(table, self.job.library)

    @cached_property
    def fills(self) -> Fills:
        """Those of the table, or of a large table's sample."""
        return fill_blanks(self.blanks, self.level)

    @cached_property
    def table(self) -> Any:
        """The filled table, in the input's library. A file's comes as `treb.read` gives it."""
        frame, settings = self.job.frame, self.job.settings
        if is_dask_dataframe(frame):
            from treb.pipeline.dask_frames import filled_lazily

            return filled_lazily(
                frame, partial(fill_frame, self.model, settings), self.model.schema, settings
            )
        return self._frame(self._chunks(self.level))

    def cells(self, level: float | None = None) -> Any:
        """A table with a row for each blank, as `Imputer.cells` gives it, by default at level 0.9."""
        chunks = self._chunks(self.level if level is None else check_level(level))
        return cells_table((fills for _, fills in chunks), self.job.library)

    @property
    def columns(self) -> Any:
        """A table of each column's kind, its blanks, and the reason for that kind."""
        return self.model.columns_table(self.job.library)

    @property
    def accuracy(self) -> Any:
        """A table of each predicted column's error on held-out cells, beside a median or mode fill's."""
        return self.model.accuracy_table(self.job.library)

    @property
    def rules(self) -> Any:
        """A table of each rule in force, and its source."""
        return self.model.rules_table(self.job.settings, self.job.library)

    @property
    def links(self) -> Any:
        """A table of what links the rows: its role, "group" or "time", and source, "stated" or "found"."""
        return self.model.links_table(self.job.library)

    def draw(
        self,
        m: int = 20,
        shift: Mapping[Any, Any] | None = None,
        *,
        shift_if: str | None = None,
        reference: Mapping[Any, Any] | None = None,
    ) -> list[Any]:
        """`m` completed tables for `treb.pool`, as `Imputer.draw` gives them."""
        self.job.check_fits("Drawing", "Take fewer rows")
        source, blanks = self._whole
        check_copies_fit(blanks, m, self.job.library)
        draws = draw(blanks, m, Scenario(shift, shift_if, reference))
        warn_of(draws.notices())
        return Tables((self._frame([(source, fills)], for_analysis=True) for fills in draws.fills), draws)

    def report(self, draws: list[Any] | None = None) -> "Report":
        """A page on the fills and how far to trust them, to show in a notebook or to `save`.

        Given the list from `draw`, it has their diagnostics, and its methods paragraph describes them.
        """
        if draws is not None and not (
            isinstance(draws, Tables) and draws.draws.blanks.table is self._whole[1].table
        ):
            raise TrebError("`draws` must be the list that this result's draw method gave.")
        return self._report(None if draws is None else draws.draws)

    def write(
        self,
        path: str | PathLike[str],
        *,
        cells: str | PathLike[str] | None = None,
        report: str | PathLike[str] | None = None,
        draws: int | None = None,
        shift: Mapping[Any, Any] | None = None,
        shift_if: str | None = None,
        reference: Mapping[Any, Any] | None = None,
    ) -> None:
        """Write what the command would, in the format that the extension names. A file there is replaced.

        `cells` and `report` name further files to write. With `draws`, the file gets that many completed
        tables below the input, as R's mice, SPSS or Stata read them.
        """
        listing, page = (None if each is None else Path(each) for each in (cells, report))
        scenario = Scenario(shift, shift_if, reference)
        outputs = Outputs.checked(self.job.inputs, Path(path), listing, page, draws, scenario, force=True)
        written = self.write_outputs(outputs)
        # The fills of a streamed table were not known until now.
        of_fills = notices.about_fills(self.blanks, written.counts) if self.job.stream else []
        warn_of(written.notices + of_fills)

    def write_outputs(self, outputs: Outputs) -> Written:
        """None of the files takes its place unless all can be written."""
        self.job.check(outputs)
        with ExitStack() as stack:
            targets = stack.enter_context(outputs.writing())
            listed = stack.enter_context(spool_in(targets[0].parent))
            add_to_list = partial(_add_to_list, listed) if outputs.cells else None
            if self.job.stream and not whole_table_need(outputs):
                written = self._write_streamed(self.job.stream, outputs, targets, add_to_list)
            else:
                written = self._write_whole(outputs, targets[0], add_to_list)
            if outputs.cells:
                export_pieces(
                    listed.tables(), outputs.list_name, stack.enter_context(outputs.cells.writing())
                )
            if outputs.report:
                page = self._report(written.draws)
                stack.enter_context(outputs.report.writing()).write_text(page.html, encoding="utf-8")
            outputs.check_unchanged()
        return written

    def _write_whole(self, outputs: Outputs, target: Path, add_to_list: AddToList | None) -> Written:
        (source, blanks), [name] = self._whole, outputs.names
        draws = draw(blanks, outputs.draws, outputs.scenario) if outputs.draws else None
        single = []
        if add_to_list or not draws:
            single = [self.fills if blanks is self.blanks else fill_blanks(blanks, self.level)]
        every = [*single, *(draws.fills if draws else ())]
        if source is None:
            options = read_options(self.job.settings, self.model.schema.by_name)
            source = source_of(open_table(self.job.frame), options)
            every = self._moved_to(source, every)
        if add_to_list:
            add_to_list(source, every[0], 0)
        every, opening = every[len(single) :] if draws else every, None
        values = self._values(source, every[0])
        modelled = {
            str(every[0].table.display_name(each)): blanks.schema.by_name[each]
            for each in blanks.table.own_names
        }
        if draws:
            copies = (self._values(source, fills) for fills in every)
            opening = source.write_draws(copies, name, target, modelled)
        elif self._indicators:
            table = self._with_indicators(source, every[0], name, source.inexact(modelled))
            export(table, name, target, source.metadata)
        else:
            source.write(values, name, target, modelled)
        remarks = source.remarks_on(values, name, bool(draws or self._indicators))
        if opening:
            remarks = [*remarks, *opening.remarks]
        found = [*(draws.notices() if draws else ()), *(Notice(NoticeKind.OUTPUT, each) for each in remarks)]
        return Written(FillCounts(every[0]), source, draws, found, opening)

    def _write_streamed(
        self, stream: StreamedTable, outputs: Outputs, targets: list[Path], add_to_list: AddToList | None
    ) -> Written:
        tally, first_row, modelled = FillCounts(), 0, self.job.by_file_name
        sampled: list[pa.Table] = []

        def noted(chunks: Chunks) -> Iterator[tuple[Any, Fills]]:
            nonlocal first_row
            for chunk, fills in chunks:
                if add_to_list:
                    add_to_list(chunk, fills, first_row)
                if outputs.report:
                    sampled.append(stream.in_sample(fills, first_row))
                first_row += chunk.rows
                tally.add(fills)
                yield chunk, fills

        level = self.level if outputs.cells or outputs.report else None
        with closing(stream.filled(self.model, level, targets[0].parent)) as chunks:
            by_file = groupby(noted(chunks), key=lambda pair: pair[0].file)
            for (file, pairs), name, target in zip(by_file, outputs.names, targets, strict=True):
                if self._indicators:
                    as_text = file.inexact(name, modelled)
                    pieces = (self._with_indicators(*pair, name, as_text) for pair in pairs)
                    export_pieces(pieces, name, target, file.metadata)
                else:
                    file.write(
                        ((chunk, self._values(chunk, fills)) for chunk, fills in pairs),
                        name,
                        target,
                        modelled,
                    )
        if sampled:
            self.fills = Fills.from_arrow(pa.concat_tables(sampled), self.job.table, self.blanks.schema)
        return Written(tally, stream.source)

    @cached_property
    def _whole(self) -> tuple[Source | None, Blanks]:
        if not self.job.stream:
            self._check_computed()
            return self.job.source, self.blanks
        source = self.job.stream.whole()
        return source, plan_blanks(
            self.job.new_rows(ParsedTable(source.columns)), self.model, self.job.settings
        )

    def _chunks(self, level: float) -> Chunks:
        if self.job.stream:
            return self.job.stream.filled(self.model, level, Path(gettempdir()))
        self._check_computed()
        return [(self.job.source, self.fills if level == self.level else fill_blanks(self.blanks, level))]

    def _check_computed(self) -> None:
        if is_dask_dataframe(self.job.frame):
            raise TrebError("Only `table` and `report` are there for a Dask DataFrame. Compute it first.")

    def _frame(self, chunks: Chunks, for_analysis: bool = False) -> Any:
        if self.job.inputs:
            return frame_of(
                [(source, self._values(source, fills, self._indicators)) for source, fills in chunks]
            )
        [(_, fills)] = chunks
        return completed_table(open_table(self.job.frame), self.blanks, fills, for_analysis=for_analysis)

    @cached_property
    def _indicators(self) -> dict[Hashable, str]:
        return self.model.indicator_names(self.job.settings)

    def _values(
        self, source: Source, fills: Fills, indicators: Mapping[Hashable, str] | None = None
    ) -> pa.Table:
        """A file's typed cells with the fills put in."""
        extra = {indicator: fills.table.cells[name].blank for name, indicator in (indicators or {}).items()}
        values = ParsedTable(source.columns).rebuilt(range(len(source.columns)), fills.patches(), extra)
        return self.job.stream.in_file_types(source, values) if self.job.stream else values

    def _with_indicators(
        self, source: Source, fills: Fills, name: Path, as_text: Collection[str]
    ) -> pa.Table:
        values = self._values(source, fills, self._indicators)
        table = source.completed_for(values, name, as_text)
        for indicator in self._indicators.values():
            table = table.append_column(indicator, values[indicator])
        return table

    def _moved_to(self, source: Source, every: list[Fills]) -> list[Fills]:
        """A frame's fills, for the same cells as a file holds them."""
        schema = replace(self.blanks.schema, columns=self.blanks.schema.own_columns)  # a file has no index
        table = self.job.new_rows(ParsedTable(source.columns), schema)
        return [replace(fills, table=table) for fills in every]

    def _report(self, draws: Draws | None) -> "Report":
        from treb.report import Subject, render

        job, sample = self.job, self.job.sample
        # Draws also fill censored cells, and rows that tell the model nothing.
        blanks = draws.blanks if draws and not sample else self.blanks
        is_alike = blanks is self.blanks or (
            draws and FillCounts(draws.fills[0]).filled == FillCounts(self.fills).filled
        )
        subject = Subject(
            *((self.blanks, self.fills) if is_alike else (blanks, fill_blanks(blanks, self.level))),
            title=job.inputs.name.name if job.inputs else None,
            first_row=int(bool(job.inputs)),  # as in the list of a file's cells
            total_rows=sample.parts.rows if sample else None,
            positions=sample.positions if sample else None,
            added_rows=len(job.added or ()),
            draws=draws,
            reading_notices=job.notices(),
        )
        return replace(render(subject), access=job.inputs.access if job.inputs else OPEN)


def _add_to_list(spool: Spool, source: Source, fills: Fills, first_row: int) -> None:
    spool.add(list_blanks(source, fills, first_row))

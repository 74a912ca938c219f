"""Write the filled table or its draws, the list of its blanks and the report: all of them, or none."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from treb.io.draws import OpeningCommands
from treb.io.export import export_pieces
from treb.io.source import GridSource, Source
from treb.io.spool import Spool, spool_in
from treb.model.draws import Draws, draw
from treb.model.fills import VALUE_FIELDS, FillCounts, Fills
from treb.parse.column import ParsedColumn, is_text, mix_with_texts, text_of
from treb.pipeline.datasets import FilledChunk, Filler
from treb.pipeline.paths import Outputs
from treb.pipeline.streaming import renumber_fills
from treb.table.domain import MAX_EXACT_INTEGER
from treb.util.arrays import IntArray
from treb.util.notice import Notice, NoticeKind

if TYPE_CHECKING:
    from treb.report import Report

PROBABILITY_DECIMALS = 4


@dataclass(frozen=True)
class Written:
    """What went into the files."""

    counts: FillCounts  # with draws, those of the first
    source: Source
    notices: list[Notice]
    draws: Draws | None = None
    opening: OpeningCommands | None = None  # the commands that open a file of draws


def write_outputs(
    filler: Filler, outputs: Outputs, make_report: Callable[[Draws | None], "Report"]
) -> Written:
    """Write every output. No file takes its place unless all can be written."""
    with ExitStack() as stack:
        targets = stack.enter_context(outputs.writing())
        cell_list = stack.enter_context(spool_in(targets[0].parent))
        writer = _TableWriter(filler, outputs, cell_list)
        written = (
            writer.write_draws(outputs.draws, *targets) if outputs.draws else writer.write_fills(targets)
        )
        if outputs.cells:
            target = stack.enter_context(outputs.cells.writing())
            export_pieces(cell_list.tables(), outputs.cells.name, target)
        if outputs.report:
            page = make_report(written.draws)
            stack.enter_context(outputs.report.writing()).write_text(page.html, encoding="utf-8")
        outputs.check_unchanged()
    return written


class _TableWriter:
    """Writes the table, and spools the list of its blanks on the way."""

    def __init__(self, filler: Filler, outputs: Outputs, cell_list: Spool) -> None:
        self._filler = filler
        self._outputs = outputs
        self._cell_list = cell_list
        self._file = filler.dataset.as_file()
        table, columns = self._file.table, self._file.schema.by_name
        self._modelled = {str(table.display_name(name)): columns[name] for name in table.column_names}
        self._counts = FillCounts()
        self._remarks: list[str] = []

    def write_fills(self, targets: Sequence[Path]) -> Written:
        """Write each input file to its target, a chunk at a time."""
        filler, outputs = self._filler, self._outputs
        level = filler.level if outputs.cells or outputs.report else None
        indicators = list(filler.indicators.values())
        with closing(filler.dataset.filled_chunks(filler, level, targets[0].parent)) as chunks:
            by_file = groupby(self._record(chunks), key=lambda filled: filled[0].file)
            for file, (_, filled), name, target in zip(
                self._file.files, by_file, outputs.names, targets, strict=True
            ):
                file.write_chunks(self._with_values(filled, name), name, target, self._modelled, indicators)
        return Written(self._counts, self._file.source, _as_notices(self._remarks))

    def write_draws(self, count: int, target: Path) -> Written:
        """Write the table with its blanks, and below it a completed copy for each draw."""
        source, [name] = self._file.source, self._outputs.names
        draws = draw(self._filler.blanks, count, self._outputs.scenario)
        if self._outputs.cells:
            self._cell_list.add(_list_blanks(source, self._in_file(self._filler.fills), first_row=0))

        def values_of(fills: Fills) -> pa.Table:
            return self._file.filled_values(source, self._in_file(fills), {})

        opening = source.write_draws(map(values_of, draws.fills), name, target, self._modelled)
        remarks = [*source.describe_output(values_of(draws.fills[0]), name, True), *opening.remarks]
        notices = [*draws.notices(), *_as_notices(remarks)]
        return Written(FillCounts(draws.fills[0]), source, notices, draws, opening)

    def _in_file(self, fills: Fills) -> Fills:
        """Return the fills of the rows in memory, for the same cells as the file holds them."""
        return replace(fills, table=self._file.table)

    def _record(self, chunks: Iterable[FilledChunk]) -> Iterator[FilledChunk]:
        """Pass on the chunks, while counting and listing their fills."""
        sample = self._file.sample if self._outputs.report else None
        first_row, fills_in_sample = 0, []
        for chunk, fills in chunks:
            if chunk is None:  # a frame
                chunk, fills = self._file.source, self._in_file(fills)
            self._counts.add(fills)
            if self._outputs.cells:
                self._cell_list.add(_list_blanks(chunk, fills, first_row))
            if sample:
                fills_in_sample.append(_select_fills(fills, first_row, sample.positions))
            first_row += chunk.rows
            yield chunk, fills
        if sample:  # The report shows the sample, and must show the very fills that were written.
            packed, blanks = pa.concat_tables(fills_in_sample), self._filler.blanks
            self._filler.fills = Fills.from_arrow(packed, blanks.table, blanks.schema)

    def _with_values(self, chunks: Iterable[FilledChunk], name: Path) -> Iterator[tuple[Source, pa.Table]]:
        indicators = self._filler.indicators
        for chunk, fills in chunks:
            values = self._file.filled_values(chunk, fills, indicators)
            yield chunk, values
            self._remarks += chunk.describe_output(values, name, bool(indicators))


def _as_notices(remarks: Iterable[str]) -> list[Notice]:
    return [Notice(NoticeKind.OUTPUT, remark) for remark in dict.fromkeys(remarks)]


def _select_fills(fills: Fills, first_row: int, positions: IntArray) -> pa.Table:
    """Pack those of a chunk's fills that lie at these positions of the table, numbered among them."""
    packed = fills.to_arrow()
    rows = packed["rows"].to_numpy() + first_row
    return renumber_fills(packed, positions.searchsorted(rows)).filter(np.isin(rows, positions))


def _list_blanks(chunk: Source, fills: Fills, first_row: int) -> pa.Table:
    """List each blank with its fill and how sure that is, or why it was left. Rows count from 1."""
    listed = fills.cell_list()
    by_name = {column.name: column for column in chunk.columns}
    columns = [by_name[name] for name in listed["column"]]
    table = {
        "row": first_row + listed["row"] + 1,
        "column": pa.array(listed["column"], pa.string()),
        **{field: to_file_column(listed[field], columns) for field in VALUE_FIELDS},
        "probability": pa.array(listed["probability"].round(PROBABILITY_DECIMALS), from_pandas=True),
        "reason": pa.array(listed["reason"], pa.string()),
    }
    if "gap" in listed:
        table["gap"] = listed["gap"]
    if isinstance(chunk, GridSource):
        table["line"] = chunk.layout.numbers[listed["row"]]
    table["how"] = pa.array(listed["how"], pa.string())
    return pa.table(table)


def to_file_column(values: Sequence[Any], columns: Sequence[ParsedColumn]) -> pa.Array:
    """Return values that come from several columns as one column of numbers and text."""
    values = list(map(_number_or_text, values, columns))
    numbers = pa.array([None if isinstance(value, str) else value for value in values], pa.float64())
    texts = pa.array([value if isinstance(value, str) else None for value in values], pa.string())
    return numbers if texts.null_count == len(texts) else mix_with_texts(numbers, texts)


def _number_or_text(value: Any, column: ParsedColumn) -> float | str | None:
    """Return a label in the file's spelling, a number if a float holds it, and otherwise plain text."""
    if value is None or isinstance(value, str):
        return column.spell(value) if value and is_text(column.values) else value
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return float(value) if -MAX_EXACT_INTEGER < value < MAX_EXACT_INTEGER else str(value)
    if isinstance(value, float):
        return float(str(np.float32(value))) if pa.types.is_float32(column.values.type) else value
    return text_of(value)

"""Write the filled table or its draws, the list of its blanks and the report: all of them, or none."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from treb.io.draws import OpeningCommands
from treb.io.export import export_pieces
from treb.io.source import Source
from treb.io.spool import Spool, spool_in
from treb.model.draws import Draws, draw
from treb.model.fills import FillCounts, Fills
from treb.pipeline.datasets import FilledChunk, Filler
from treb.pipeline.listing import cells_for_file
from treb.pipeline.paths import Outputs
from treb.pipeline.streaming import renumber_fills
from treb.util.arrays import IntArray
from treb.util.notice import Notice, NoticeKind

if TYPE_CHECKING:
    from treb.report import Report


@dataclass(frozen=True)
class Written:
    """What went into the files."""

    counts: FillCounts  # with draws, those of the first
    is_from_sample: bool
    notices: list[Notice]
    draws: Draws | None = None
    opening: OpeningCommands | None = None  # the commands that open a file of draws


def write_outputs(
    filler: Filler, outputs: Outputs, make_report: Callable[[Draws | None], "Report"]
) -> Written:
    """Write every output. No file takes its place unless all can be written."""
    with outputs.writing() as targets, spool_in(targets[0].parent) as cell_list:
        if outputs.draws:
            written = _write_draws(filler, outputs, outputs.draws, targets[0], cell_list)
        else:
            written = _write_fills(filler, outputs, targets, cell_list)
        if outputs.cells:
            with outputs.cells.writing() as target:
                export_pieces(cell_list.tables(), outputs.cells.name, target)
        if outputs.report:
            outputs.report.write_text(make_report(written.draws).html)
    return written


def _write_fills(filler: Filler, outputs: Outputs, targets: list[Path], cell_list: Spool) -> Written:
    """Write each input file to its target a chunk at a time, and spool the list of its blanks on the way."""
    file = filler.dataset.as_file()
    counts, remarks, fills_in_sample = FillCounts(), list[str](), list[pa.Table]()
    sample, indicators = file.sample if outputs.report else None, filler.indicators

    def with_values(chunks: Iterable[FilledChunk]) -> Iterator[tuple[Source, pa.Table]]:
        first_row = 0
        for chunk, fills in chunks:
            if chunk is None:  # a frame
                chunk, fills = file.source, replace(fills, table=file.table)
            counts.add(fills)
            if outputs.cells:
                cell_list.add(cells_for_file(chunk, fills, first_row))
            if sample:
                fills_in_sample.append(_select_fills(fills, first_row, sample.positions))
            first_row += chunk.rows
            values = file.filled_values(chunk, fills, indicators)
            yield chunk, values
            remarks.extend(chunk.describe_output(values, outputs.parts[0].name, bool(indicators)))

    level = filler.level if outputs.cells or outputs.report else None
    with closing(filler.dataset.filled_chunks(filler, level, targets[0].parent)) as chunks:
        by_file = groupby(with_values(chunks), key=lambda filled: filled[0].file)
        for each, (_, filled), part, target in zip(file.files, by_file, outputs.parts, targets, strict=True):
            each.write_chunks(filled, part.name, target, file.modelled, list(indicators.values()))
    if sample:  # The report shows the sample, and must show the very fills that were written.
        blanks = filler.blanks
        filler.fills = Fills.from_arrow(pa.concat_tables(fills_in_sample), blanks.table, blanks.schema)
    return Written(counts, file.total_rows > file.source.rows, _as_notices(remarks))


def _write_draws(filler: Filler, outputs: Outputs, count: int, target: Path, cell_list: Spool) -> Written:
    """Write the table with its blanks, and below it a completed copy for each draw."""
    file = filler.dataset.as_file()
    source, name = file.source, outputs.parts[0].name
    draws = draw(filler.blanks, count, outputs.scenario)
    if outputs.cells:
        cell_list.add(cells_for_file(source, replace(filler.fills, table=file.table), first_row=0))

    def values_of(fills: Fills) -> pa.Table:
        return file.filled_values(source, replace(fills, table=file.table), {})

    opening = source.write_draws(map(values_of, draws.fills), name, target, file.modelled)
    remarks = [*source.describe_output(values_of(draws.fills[0]), name, True), *opening.remarks]
    notices = [*draws.notices(), *_as_notices(remarks)]
    return Written(FillCounts(draws.fills[0]), False, notices, draws, opening)


def _as_notices(remarks: Iterable[str]) -> list[Notice]:
    return [Notice(NoticeKind.OUTPUT, remark) for remark in dict.fromkeys(remarks)]


def _select_fills(fills: Fills, first_row: int, positions: IntArray) -> pa.Table:
    """Pack those of a chunk's fills that lie at these positions of the table, numbered among them."""
    packed = fills.to_arrow()
    rows = packed["rows"].to_numpy() + first_row
    return renumber_fills(packed, positions.searchsorted(rows)).filter(np.isin(rows, positions))

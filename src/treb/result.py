"""What `treb.impute` gives back: the fills of one table, to look at, to draw from and to write."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import gettempdir
from typing import TYPE_CHECKING, Any

from treb.errors import TrebError
from treb.model import notices
from treb.model.draws import Draws, Tables, check_copies_fit, draw
from treb.model.estimates import fill_blanks
from treb.model.fills import FillCounts
from treb.pipeline import summary
from treb.pipeline.datasets import FilledChunk, Filler
from treb.pipeline.job import Job
from treb.pipeline.listing import cells_table
from treb.pipeline.paths import Destinations, Outputs
from treb.pipeline.writing import Written, write_outputs
from treb.settings import DEFAULT_LEVEL, Scenario, check_level
from treb.table.tables import ParsedTable, open_table, result_table
from treb.util.display import Part, as_html, as_text
from treb.util.notice import Notice, warn_of
from treb.util.permissions import OPEN

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from treb.report import Report


class Result:
    """The fills of one table, from `treb.impute`. Printed, it gives the summary that the command prints.

    A large file is filled as it is read, each time that its fills are needed. `write` then holds one chunk
    at a time, while `table`, `cells` and `draw` bring their whole answer into memory.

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
        self.job = job
        self.level = check_level(level)
        self.model = job.load_or_fit_model()
        self.filler = Filler(job.dataset, self.model, self.level)

    def __repr__(self) -> str:
        return "\n".join(map(as_text, self._summary))

    def _repr_html_(self) -> str:
        return f"<div>{''.join(map(as_html, self._summary))}</div>"

    @property
    def is_in_memory(self) -> bool:
        return self.job.dataset.is_in_memory

    @cached_property
    def _summary(self) -> list[Part]:
        reading = list(summary.of_reading(self.job))
        if self.is_in_memory:
            return [*reading, *summary.of_fills(self.filler, FillCounts(self.filler.fills))]
        return [*reading, *summary.of_lazy_fills(self.job, self.model)]

    @property
    def all_notices(self) -> list[Notice]:
        return [part for part in self._summary if isinstance(part, Notice)]

    @cached_property
    def table(self) -> Any:
        """The filled table, in the input's library. A file's comes as `treb.read` gives it."""
        return self.job.dataset.to_frame(self.filler, self._filled_chunks(self.level))

    @property
    def notices(self) -> Any:
        """A table with a row for each decision that was made for you: its `kind`, `columns` and `message`."""
        table = {
            "kind": [notice.kind.value for notice in self.all_notices],
            "columns": [", ".join(map(str, notice.columns)) for notice in self.all_notices],
            "message": [str(notice) for notice in self.all_notices],
        }
        return result_table(table, self.job.library)

    def cells(self, level: float | None = None) -> Any:
        """Return a table with a row for each blank: its `row` (a position from 0), `column` and `value`.

        A number has `lower` and `upper`, between which the truth lies with probability `level`. A label has
        the `probability` that it is right. `how` is "deduced", "estimated" or "left", and `reason` says why.
        With `time`, `gap` is the length of the blank's gap in rows. Last come the row's index, identifiers,
        group and time, to join on, unless they identify a person.
        """
        chunks = self._filled_chunks(self.level if level is None else check_level(level))
        tables = (
            (ParsedTable(chunk.columns) if chunk else open_table(self.job.frame), fills)
            for chunk, fills in chunks
        )
        return cells_table(tables, self.job.library)

    @property
    def columns(self) -> Any:
        """A table of each `column`, its `kind`, its count of `blanks`, and the `reason` for that kind."""
        return self.model.columns_table(self.job.library)

    @property
    def accuracy(self) -> Any:
        """A table of each filled column's `error` on `held_out` cells, beside a median or mode `baseline`.

        The error is the mean absolute error (in days for dates), or the share of wrong labels. `coverage` is
        the share of the cells inside their 90% intervals. `note` says if there were too few cells, or if the
        fills are no better than a constant. These cells also tune the model, so errors are a little low.
        """
        return self.model.accuracy_table(self.job.library)

    @property
    def rules(self) -> Any:
        """A table of each `rule` in force, and its `source`: "stated", "found" or "bounds"."""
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
        """Return `m` completed tables for multiple imputation, whose analyses `treb.pool` combines.

        The other parameters make a sensitivity analysis, for blanks that may not be missing at random.

        Parameters
        ----------
        shift : dict, optional
            By column, an amount to add to each drawn number, or a dict of amounts to add to labels' log odds.
        shift_if : str, optional
            The rows to shift, as a rule's condition: 'arm == "drug"'.
        reference : dict, optional
            With {"arm": "control"}, every row's blanks are drawn as though it were in that arm.
        """
        self.job.dataset.check_fits_in_memory("Drawing", "Take fewer rows")
        filler, dataset = self._whole, self._whole.dataset
        check_copies_fit(filler.blanks, m, dataset.library)
        draws = draw(filler.blanks, m, Scenario(shift, shift_if, reference))
        warn_of(draws.notices())
        tables = (
            dataset.to_frame(filler, [(dataset.source, fills)], for_analysis=True) for fills in draws.fills
        )
        return Tables(tables, draws)

    def plot(self, column: Any) -> "Figure":
        """Return a Matplotlib figure of a column and its fills: over time, or else as a distribution."""
        from treb.report.charts import plot_column

        return plot_column(self.filler.blanks, self.filler.fills, column, self.level)

    def report(self, draws: list[Any] | None = None) -> "Report":
        """Return an HTML page on the fills and how far to trust them, to show or to `save(path)`.

        Given the list from `draw`, it has their diagnostics, and its methods paragraph describes them.
        """
        if draws is None:
            return self._render_report(None)
        if not isinstance(draws, Tables) or draws.draws.blanks.table is not self._whole.dataset.table:
            raise TrebError("`draws` must be the list that this result's draw method gave.")
        return self._render_report(draws.draws)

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
        files, scenario = Destinations(self.job.inputs), Scenario(shift, shift_if, reference)
        outputs = Outputs.checked(files, Path(path), cells, report, draws, scenario)
        self.job.check_outputs(outputs)
        written = self.write_outputs(outputs)
        new_notices = list(written.notices)
        if not self.is_in_memory:  # whose fills were not known until now
            new_notices += notices.about_fills(self.filler.blanks, written.counts)
        warn_of(new_notices)

    def write_outputs(self, outputs: Outputs) -> Written:
        filler = self._whole if outputs.why_not_streamed() else self.filler
        return write_outputs(filler, outputs, self._render_report)

    @cached_property
    def _whole(self) -> Filler:
        """The filler of the table with all its rows in memory."""
        dataset = self.job.dataset.whole()
        return self.filler if dataset is self.job.dataset else Filler(dataset, self.model, self.level)

    def _filled_chunks(self, level: float) -> Iterator[FilledChunk]:
        return self.job.dataset.filled_chunks(self.filler, level, Path(gettempdir()))

    def _render_report(self, draws: Draws | None) -> "Report":
        from treb.report import Subject, render

        job, sample = self.job, self.job.sample
        blanks, fills = self.filler.blanks, self.filler.fills
        # Draws also fill censored cells, and rows that tell the model nothing.
        if draws and not sample and FillCounts(draws.fills[0]).filled != FillCounts(fills).filled:
            blanks, fills = draws.blanks, fill_blanks(draws.blanks, self.level)
        subject = Subject(
            blanks,
            fills,
            title=job.inputs.name.name if job.inputs else None,
            first_row=1 if job.inputs else 0,  # as in the list of a file's cells
            total_rows=sample.total_rows if sample else None,
            positions=sample.positions if sample else None,
            added_rows=len(job.added_rows or ()),
            draws=draws,
            reading_notices=job.reading_notices(),
        )
        return replace(render(subject), access=job.inputs.access if job.inputs else OPEN)

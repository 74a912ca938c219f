"""The summary of a job, which the command prints, and which a result shows in Python and in a notebook."""

from collections.abc import Hashable, Iterator, Mapping

from treb.model import notices
from treb.model.fills import FillCounts
from treb.model.fitted import FittedModel
from treb.model.fitting import unused_links
from treb.pipeline.datasets import Filler
from treb.pipeline.job import Job
from treb.table.schema import Column, Kind
from treb.table.typed import TypedTable
from treb.uncertainty.assessment import TOO_FEW, Accuracy
from treb.util.display import Part, TextTable
from treb.util.notice import Notice, NoticeKind
from treb.util.wording import MAX_LISTED, counted, format_number


def of_reading(job: Job, for_draws: bool = False) -> Iterator[Part]:
    """Say what was read and noticed. None of this needs a trained model."""
    reading_notices = job.reading_notices(for_draws)  # first, since checking rules may show a progress bar
    if rows := job.dataset.total_rows - len(job.added_rows or ()):
        size = f"{counted(rows, 'row')}, {counted(len(job.table.column_names), 'column')}"
        yield f"Read {job.inputs.path if job.inputs else 'the table'}: {size}."
    yield from reading_notices
    yield ""


def of_fills(filler: Filler, counts: FillCounts, draws: int | None = None) -> Iterator[Part]:
    dataset, model = filler.dataset, filler.model
    filled = {name: counts.filled[name] for name in dataset.table.column_names if counts.filled[name]}
    if filled:
        cells = f"{counted(sum(filled.values()), 'cell')} in {counted(len(filled), 'column')}"
        yield f"Drew {cells}, {counted(draws, 'time')}." if draws else f"Filled {cells}."
    else:
        yield "No cell was filled." if counts.left else "No cell is blank."
    yield from _of_accuracy(dataset.table, model, "Filled", filled)
    yield from notices.about_fills(filler.blanks, counts)
    yield from notices.about_model(dataset.table, model, dataset.settings, counts.filled)


def of_lazy_fills(job: Job, model: FittedModel) -> Iterator[Part]:
    """Say what a large table's sample tells of its fills, which have not been made yet."""
    yield "This large table is filled as it is read, each time that its fills are needed."
    names = [name for name in job.table.column_names if name in model.columns_with_fills]
    blanks = {name: int(job.table.cells[name].blank.sum()) for name in names}
    yield from _of_accuracy(job.table, model, "Blanks in sample", blanks if job.sample else {})
    yield from notices.about_model(job.table, model, job.settings, model.columns_with_fills)
    yield from notices.about_lazy_fills(model, job.schema, job.settings)


def of_model(job: Job, model: FittedModel) -> Iterator[Part]:
    """Say what a model that was fitted to a file can do for new rows."""
    assert job.source
    columns = model.schema.table_columns
    fillable = {column.name: job.source.blanks[str(column.name)] for column in columns if column.filled}
    yield f"The model can fill {counted(len(fillable), 'column')}."
    yield from _of_accuracy(job.table, model, "Blanks", fillable)
    if others := tuple(f"{each.name} ({each.kind_and_reason})" for each in columns if not each.filled):
        yield Notice(NoticeKind.LEFT_BLANK, "It does not fill:", details=others)
    yield from notices.about_model(job.table, model, job.settings, fillable)
    yield from notices.about_undecided_structural(model, job.settings)
    yield from notices.about_unused_links(unused_links(job.table, job.schema, job.settings))


def _of_accuracy(
    table: TypedTable, model: FittedModel, count_title: str, counts: Mapping[Hashable, int]
) -> Iterator[Part]:
    """Give the held-out errors of the columns that have `counts`."""
    columns = model.schema.by_name
    scores = {row.column: row.reported() for row in model.accuracy}
    if overall := model.overall_accuracy(counts):
        coverage = ""
        if overall.coverage is not None:
            coverage = f", and {overall.coverage:.0%} of the numbers lay inside their 90% intervals"
        yield (
            f"To test the model, {counted(overall.cells, 'observed cell')} in "
            f"{counted(overall.columns, 'column')} were hidden from it. In the typical column its error was "
            f"{overall.ratio:.2f} times that of filling in the median or the commonest label{coverage}."
        )
        # Among thousands of measurements, only the few columns of labels are worth a line each.
        measured = [name for name in counts if name in scores and scores[name].error is not None]
        labelled = [name for name in measured if columns[name].labels]
        counts = {name: counts[name] for name in labelled[:MAX_LISTED]}
    if not counts:
        return
    rows = []
    for name, count in counts.items():
        column = columns[name]
        shown_name = str(table.display_name(name))
        rows.append((shown_name, column.kind, f"{count:,}", *_accuracy_cells(column, scores.get(name))))
    yield ""
    header = ("Column", "Kind", count_title, "Typical error", "Median or mode", "Coverage")
    yield TextTable(header, rows, text_columns=2)
    yield ""
    yield (
        "Errors are means over observed cells that were hidden from the model, in each column's units. "
        "Median or mode is the error of filling in the median or the commonest label. "
        "Coverage is the share of those cells that lay inside their 90% intervals."
    )


def _accuracy_cells(column: Column, score: Accuracy | None) -> list[str]:
    if score is None or score.error is None or score.baseline is None:
        return [TOO_FEW if column.informs else "one value"]
    errors = score.error, score.baseline
    if column.labels:
        return [f"{error:.1%} wrong" if 0 < error < 0.01 else f"{error:.0%} wrong" for error in errors]
    unit = " days" if column.kind is Kind.DATE else ""
    coverage = "" if score.coverage is None else f"{score.coverage:.0%}"
    return [*(format_number(error) + unit for error in errors), coverage]

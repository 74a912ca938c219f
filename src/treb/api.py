"""`treb.read`, `treb.impute` and `treb.evaluate`, each for a path or any frame."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from typing import Any

from treb.errors import TrebError, warn
from treb.evaluation import Setup
from treb.evaluation.results import Evaluation, as_table
from treb.pipeline.datasets import chunks_to_frame
from treb.pipeline.job import Job
from treb.pipeline.paths import Destination, Destinations, Inputs
from treb.result import Result
from treb.settings import DEFAULT_LEVEL, as_tuple, check_level
from treb.util.notice import warn_of


def read(path: str | PathLike[str], **options: Any) -> Any:
    """Return a file's table, typed as `impute` types it: in pandas if that is installed, or else in Arrow.

    Blanks and declared missing codes come as missing. Other entries among numbers, such as <5, stay as text.

    Parameters
    ----------
    path : a file in any format that the command reads, or a folder of Parquet files
    **options
        `sheet` (a name or a number), `header_row` (from 1), `no_header`, `delimiter` and `encoding`, where
        treb's own guess is wrong, and `Imputer`'s `na`, `decimal`, `day_first` and `columns`.

    Examples
    --------
    >>> import pathlib, treb
    >>> _ = pathlib.Path("pay.csv").write_text('name,pay\\nAda,"$79,543"\\nBo,n/a\\n')
    >>> treb.read("pay.csv")["pay"].tolist()
    [79543.0, nan]
    """
    job = Job(Inputs.find(path), new_rows=True, **options)
    warn_of(job.file_notices)
    chunks = job.dataset.as_file().chunks("Reading")
    return chunks_to_frame([(chunk, chunk.table) for chunk in chunks])


def impute(
    table: Any,
    *,
    model: Any = None,
    level: float = DEFAULT_LEVEL,
    add_rows: bool = False,
    scheduler: str | None = None,
    **settings: Any,
) -> Result:
    """Fill the blanks of one table, as the command does, and return a `Result`.

    Observed cells, dtypes, the order of the rows and the index stay as they are, and the input is never
    changed. NaN and null are blank, and text is read as a CSV's would be, so "$79,543" is a number and "?" a
    blank. One warning tells of whatever may call for action, such as blanks that were left.

    Parameters
    ----------
    table : a path, or a pandas, Polars, Arrow, DuckDB, NumPy or Dask table
        A large file is learned from a sample, and filled a chunk at a time when the result is written.
    model : a fitted `Imputer` or the path of a saved one, optional
        Fills the table in place of a new model. Columns that it lacks pass through.
    level : float
        The probability of the intervals.
    add_rows : bool
        With `time`, whether visits or timestamps that have no row get one, to be filled.
    scheduler : str, optional
        The address of a Dask cluster that is to fill a file.
    **settings
        Those of `Imputer`, and for a file those of `read`. Here `find_links` is True by default.

    Examples
    --------
    >>> import pandas as pd, treb
    >>> table = pd.DataFrame({"animal": ["cat", "cow"] * 30, "price": ["$40", "$1,500"] * 30})
    >>> table.loc[1, "price"] = None
    >>> result = treb.impute(table, effort="quick")
    >>> result.table.loc[1, "price"]
    '$1,500'
    """
    level = check_level(level)  # before the table is read
    result = Result(Job(table, model, scheduler, add_rows=add_rows, **settings), level)
    warn_of(result.all_notices)
    return result


def evaluate(
    table: Any,
    missing: str = "mcar",
    rate: float = Setup.rate,
    *,
    hide: Any = None,
    against: str | Iterable[str] | None = None,
    time_budget: float = Setup.time_budget,
    max_rows: int = Setup.max_rows,
    report: str | PathLike[str] | None = None,
    **settings: Any,
) -> Any:
    """Hide known cells, fill them with treb and with other imputers, and give each one's error by column.

    The result has a row for each `column` and `imputer`, and then an "(overall)" row for each imputer. It
    gives the `measure`, the count of `hidden` cells, the `error` with its `std_error`, that error `relative`
    to a constant fill's, its paired `difference` from treb's with `difference_std_error` and a `verdict`,
    the `coverage` of treb's 90% intervals, `seconds`, `status` and a `note`.

    Parameters
    ----------
    table : a path or a table, as `impute` takes it
    missing : "mcar", "mar", "mnar", "like-mine", "column" or "outages"
        How cells are hidden, in that order: completely at random; by other columns' values; by values that
        may be hidden too; in the table's own patterns of blanks; one in a row; or in stretches of time.
    rate : float
        The share of a column's cells to hide. For "like-mine", the share of rows that get a pattern.
    hide : a column's name or a list of names, optional
        Where to hide cells. By default, in every column that treb predicts.
    against : a list of names, optional
        By default "knn", "iterative", "missforest" and "lightgbm", and if the rows have a time,
        "interpolation", "seasonal", "regression" and "stl". The "constant" fill always takes part.
    time_budget : float
        The seconds after which another imputer is stopped.
    max_rows : int
        A longer table is sampled, with a warning.
    report : a path, optional
        Where to write the evaluation as a page.
    **settings
        Those of `impute`, such as `effort`, `columns`, `na`, `group` and `time`. `random_state` also picks
        the hidden cells.

    Examples
    --------
    >>> import pandas as pd, treb
    >>> table = pd.DataFrame({"animal": ["cat", "cow"] * 60, "kg": [4, 600] * 60})
    >>> errors = treb.evaluate(table, hide="kg", against=[], effort="quick")
    >>> errors[errors["column"] == "kg"][["imputer", "relative"]]
        imputer  relative
    0      treb       0.0
    1  constant       1.0
    """
    if "model" in settings:
        raise TrebError("`evaluate` fits a model of its own, which must not have seen the hidden cells.")
    baselines = None if against is None else as_tuple(against)
    setup = Setup(missing, rate, as_tuple(hide), baselines, time_budget, max_rows)
    inputs = Inputs.find(table) if isinstance(table, str | PathLike) else None
    page = None if report is None else Destinations(inputs).add(report, "report")
    job = Job(inputs or table, **settings)
    warn_of(job.file_notices)
    evaluation = evaluate_job(job, setup, page)
    if evaluation.rows < evaluation.total_rows:
        warn(
            f"These errors are from a sample of {evaluation.rows:,} of the {evaluation.total_rows:,} rows "
            "(see `max_rows`)."
        )
    return as_table(evaluation, job.library)


def evaluate_job(job: Job, setup: Setup, page: Destination | None) -> Evaluation:
    """Run the evaluation on a job's table, and write its page if there is to be one."""
    from treb.evaluation.run import run_evaluation

    evaluation = run_evaluation(job.as_read, job.settings, setup, job.dataset.total_rows)
    if job.sample:
        evaluation = replace(evaluation, positions=job.sample.positions[evaluation.positions])
    if page:
        from treb.report import evaluation_report

        title, first_row = (job.inputs.name.name, 1) if job.inputs else (None, 0)
        page.write_text(evaluation_report(evaluation, title, first_row).html)
    return evaluation

"""One evaluation from start to finish."""

import math
import time
import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import clone

from treb.arrays import BoolArray, FloatArray
from treb.errors import TrebWarning
from treb.evaluation.copying import holed_copy
from treb.evaluation.hardness import are_harder
from treb.evaluation.known import Known, coded
from treb.evaluation.results import LEVEL, OURS, Evaluation, HiddenCells, Score, Trial
from treb.evaluation.rivals.running import RIVALS, Outcome, Status, run_rival
from treb.evaluation.rivals.task import Task
from treb.evaluation.scoring import Exam
from treb.evaluation.setup import Peer, Setup
from treb.imputer import Imputer
from treb.progress import progress_bar
from treb.settings import SEEDS, check_settings, seed_of
from treb.table.schema import Column, Kind
from treb.table.tables import open_table
from treb.table.values import to_number


def run_evaluation(table: Any, imputer: Imputer, setup: Setup) -> Evaluation:
    """`imputer` gives the settings and the seed. A copy of it is fitted on the table with cells hidden."""
    check_settings(imputer.get_params(deep=False))
    seed = _seed(imputer.random_state)
    known = Known.of(table, imputer, setup.max_rows, seed)
    exam, taken = known.exam(setup, seed)
    holed, imputer = holed_copy(known.table, known.rows, taken), _fresh(imputer, known, seed)
    fills, seconds = _fill_with_treb(imputer, holed, known)
    outcomes = [(OURS, Outcome(Status.DONE, fills, seconds)), *_fill_with_peers(exam, setup, imputer, seed)]
    trials = tuple(_marked(name, outcome, fills, exam, known) for name, outcome in outcomes)
    columns = known.schema.columns
    doubts = _doubts(imputer, holed, columns, len(taken))
    hidden = tuple(_hidden_cells(columns, exam, fills, doubts))
    flattered = tuple(_flattered(columns, trials, taken, doubts))
    return Evaluation(
        setup, seed, known.positions, known.total_rows, imputer, holed, taken, hidden, trials, flattered
    )


def _seed(random_state: Any) -> int:
    """A whole number stays as it is, so that anyone can make the same mask from it."""
    drawn = seed_of(random_state)
    return int(random_state) if isinstance(random_state, Integral) else drawn


def _fresh(imputer: Imputer, known: Known, seed: int) -> Imputer:
    fresh: Imputer = clone(imputer).set_params(random_state=seed, add_indicator=False)
    if len(known.rows) < known.total_rows:  # in a sample, row numbers would pass for measurements
        ids = {column.name: "ignore" for column in known.schema.columns if column.kind is Kind.IDENTIFIER}
        fresh.set_params(columns={**(imputer.columns or {}), **ids} or None)
    return fresh


def _fill_with_treb(imputer: Imputer, holed: Any, known: Known) -> tuple[FloatArray, float]:
    import torch  # noqa: F401  (before the clock starts, as the peers' libraries are)

    start = time.perf_counter()
    imputer.fit(holed)
    with warnings.catch_warnings(action="ignore", category=TrebWarning):  # about a copy that nobody gets
        filled = open_table(imputer.set_output(transform="default").transform(holed))
    seconds, fills = time.perf_counter() - start, np.full(known.truth.values.shape, np.nan)
    for place, column in enumerate(known.schema.columns):
        if column.predicted:
            fills[:, place] = coded(column, filled.cells(place))
    return fills, seconds


def _fill_with_peers(exam: Exam, setup: Setup, imputer: Imputer, seed: int) -> Iterator[tuple[str, Outcome]]:
    """The constant fill always takes part, since every relative error rests on it."""
    import torch

    start = time.perf_counter()
    constants = np.broadcast_to(exam.shown.constants, exam.hidden.shape)
    yield Peer.CONSTANT.value, Outcome(Status.DONE, constants, time.perf_counter() - start)
    median, threads = imputer.strategy == "median", torch.get_num_threads()
    task = Task(exam.shown, exam.places, median, seed % SEEDS, threads)
    for name in dict.fromkeys(map(str, setup.against)):
        if name in RIVALS:
            with progress_bar(imputer.verbose, f"Filling with {name}"):
                outcome = run_rival(RIVALS[name], task, setup.time_budget)
            yield name, outcome


def _marked(name: str, outcome: Outcome, ours: FloatArray, exam: Exam, known: Known) -> Trial:
    trial, fills = Trial(name, outcome.status, outcome.note, outcome.seconds), outcome.fills
    if fills is None:
        return trial
    relative, overall, is_peer = exam.relative(fills), exam.overall(fills), name != OURS
    differences = exam.errors(fills, less=ours) if is_peer else {}
    scores = {
        known.schema.columns[place].name: Score(error, relative.get(place, math.nan), differences.get(place))
        for place, error in exam.errors(fills).items()
    }
    difference = exam.overall(fills, less=ours) if is_peer else None
    return replace(trial, scores=scores, overall=Score(overall, overall.value, difference))


def _doubts(imputer: Imputer, holed: Any, columns: Sequence[Column], rows: int) -> FloatArray:
    """(3, rows, columns) The ends of each number's interval and each label's probability, or else NaN."""
    listing = nw.from_native(imputer.cells(holed, LEVEL), eager_only=True)
    places = {column.name: place for place, column in enumerate(columns)}
    listed = listing["row"].to_numpy(), np.array([places[name] for name in listing["column"].to_list()], int)
    doubts = np.full((3, rows, len(columns)), np.nan)
    for matrix, field in zip(doubts, ("lower", "upper", "probability"), strict=True):
        matrix[listed] = list(map(to_number, listing[field].to_list()))
    doubts[:2, :, [column.kind is not Kind.NUMBER for column in columns]] = np.nan
    return doubts


def _hidden_cells(
    columns: Sequence[Column], exam: Exam, fills: FloatArray, doubts: FloatArray
) -> Iterator[HiddenCells]:
    for place in exam.places:
        rows = np.flatnonzero(exam.hidden[:, place])
        parts = (matrix[rows, place] for matrix in (exam.truth.values, fills, *doubts[:2]))
        yield HiddenCells(columns[place], rows, *parts)


def _flattered(
    columns: Sequence[Column], trials: Sequence[Trial], taken: BoolArray, doubts: FloatArray
) -> Iterator[Hashable]:
    ours, constant = (trial.scores for trial in trials[:2])
    for place, column in enumerate(columns):
        beats_constant = column.name in ours and constant[column.name].sign > 0
        own = doubts[:, ~taken[:, place], place]
        if beats_constant and are_harder(column, ours[column.name].error.value, *own):
            yield column.name

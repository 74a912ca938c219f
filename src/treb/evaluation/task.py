"""The task that a baseline imputer is set, and how to run one on it.

A baseline runs in a process of its own, which can be stopped on time and cannot crash the caller. That
process runs this module and never the caller's script, so notebooks and unguarded scripts are safe.
"""

import faulthandler
import gc
import os
import pickle
import pkgutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from treb.engines.links import Links
from treb.evaluation.scoring import CodedTable
from treb.table.domain import Domain, decimals_used
from treb.table.kinds import MAX_DISCRETE_VALUES
from treb.util.arrays import BoolArray, FloatArray
from treb.util.importing import loading_libraries

MAX_CLASSES = 256  # a classifier's memory and time grow with each label that it may predict
MAX_BUDGET_SECONDS = 1e6  # timers overflow far beyond it
TIMEOUT_MARK = b"Timeout ("  # what faulthandler prints before it ends a process


@dataclass(frozen=True)
class Task:
    """A baseline is a function that takes a task and returns a filled copy of its `values`."""

    table: CodedTable
    wanted: Sequence[int] | None = None  # the table's columns whose fills are scored; by default, all
    median: bool = True  # whether to predict a number's median, where the baseline can, or its mean
    seed: int = 0
    threads: int = 1
    links: Links | None = None

    @cached_property
    def values(self) -> FloatArray:
        """The columns that vary, as z-scores or as codes 0, 1, ..., whose gaps would betray hidden labels."""
        values = self.table.z_scores()
        for index, labels in self._visible_labels.items():
            observed = self.table.observed[:, index]
            values[observed, index] = np.searchsorted(labels, values[observed, index])
        return values[:, self.table.varies]

    @cached_property
    def is_label(self) -> BoolArray:
        return self.table.is_label[self.table.varies]

    @cached_property
    def blank(self) -> BoolArray:
        return np.asarray(np.isnan(self.values))

    @property
    def targets(self) -> list[int]:
        """The wanted columns of `values` that have blanks."""
        wanted = True if self.wanted is None else np.isin(np.flatnonzero(self.table.varies), self.wanted)
        return [int(index) for index in np.flatnonzero(self.blank.any(axis=0) & wanted)]

    def commonest_labels(self, index: int, count: int = MAX_CLASSES) -> FloatArray:
        """Return the codes of a column's commonest labels, in ascending order."""
        counts = np.bincount(self.values[~self.blank[:, index], index].astype(int))
        return np.sort(np.argsort(-counts, kind="stable")[:count]).astype(float)

    def training_rows(self, index: int) -> BoolArray:
        if self.is_label[index]:
            return np.isin(self.values[:, index], self.commonest_labels(index))
        return ~self.blank[:, index]

    def to_table_units(self, filled: FloatArray) -> FloatArray:
        """Convert a baseline's filled `values` back to the table's columns, codes and ranges."""
        z_scores = np.full(self.table.values.shape, np.nan)
        z_scores[:, self.table.varies] = filled
        for index, labels in self._visible_labels.items():
            rows = ~np.isnan(z_scores[:, index])
            z_scores[rows, index] = labels.take(np.rint(z_scores[rows, index]).astype(int), mode="clip")
        return np.where(self.table.observed, self.table.values, self.table.from_z_scores(z_scores))

    def valid_fills(self, filled: FloatArray) -> FloatArray:
        return round_like_observed(self.to_table_units(filled), self.table)

    @cached_property
    def _visible_labels(self) -> dict[int, FloatArray]:
        table = self.table
        indices = np.flatnonzero(table.is_label & table.varies).tolist()
        return {index: np.unique(table.values[table.observed[:, index], index]) for index in indices}


def round_like_observed(fills: FloatArray, table: CodedTable) -> FloatArray:
    """Round each number column's fills to the decimals, or the few values, that its observed cells use."""
    fills = fills.copy()
    for index in np.flatnonzero(table.varies & ~table.is_label):
        observed = table.observed[:, index]
        distinct = np.unique(table.values[observed, index])
        has_few = len(distinct) <= min(MAX_DISCRETE_VALUES, observed.sum() / 2)
        domain = Domain(decimals=decimals_used(distinct), values=tuple(distinct.tolist()) if has_few else ())
        rows = ~observed & ~np.isnan(fills[:, index])
        fills[rows, index] = domain.nearest_valid(fills[rows, index])
    return fills


class Status(StrEnum):
    DONE = "done"
    FAILED = "failed"
    OVER_BUDGET = "over its time budget"
    TOO_WIDE = "not run on so many columns"
    NO_SERIES = "not run on these rows"
    NOT_INSTALLED = "not installed"


@dataclass(frozen=True)
class Outcome:
    status: Status
    fills: FloatArray | None = None  # (rows, columns), if it is done
    seconds: float | None = None  # without starting Python and importing libraries
    note: str = ""  # what went wrong


def run_baseline(function: str, task: Task, budget: float) -> Outcome:
    """Run a baseline, named as "module:function", in a child process for at most `budget` seconds."""
    process = subprocess.run(
        [sys.executable, "-P", "-c", f"import {__name__} as module; module.child_main()"],
        input=pickle.dumps((function, task, float(min(budget, MAX_BUDGET_SECONDS)))),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    if not process.returncode:
        outcome: Outcome = pickle.loads(process.stdout)
        return outcome
    if TIMEOUT_MARK in process.stderr:
        return Outcome(Status.OVER_BUDGET, note=f"stopped after {budget:g} s")
    return Outcome(Status.FAILED, note=f"its process ended with status {process.returncode}")


def child_main() -> None:
    """Read a task from standard input, and write the outcome to standard output."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as output:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints must not reach the output
        pickle.dump(_attempt(*pickle.load(sys.stdin.buffer)), output)
    gc.freeze()  # for a quick exit


def _attempt(function: str, task: Task, budget: float) -> Outcome:
    try:
        with loading_libraries():
            fill = pkgutil.resolve_name(function)
        # This timer needs no interpreter lock, so it stops compiled code too, even if the caller is gone.
        faulthandler.dump_traceback_later(budget, exit=True)
        start = time.perf_counter()
        fills = task.valid_fills(fill(task))
        return Outcome(Status.DONE, fills, time.perf_counter() - start)
    except ModuleNotFoundError as error:
        return Outcome(Status.NOT_INSTALLED, note=f"needs the package {error.name}")
    except Exception as error:
        return Outcome(Status.FAILED, note=" ".join(f"{type(error).__name__}: {error}".split()))
    finally:
        faulthandler.cancel_dump_traceback_later()

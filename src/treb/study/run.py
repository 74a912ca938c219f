"""The study's two experiments: training, in epochs that are measured and saved, and then the ablation.

The ablation blanks each column in turn in every validation row, and scores each method's fills of it.
"""

import hashlib
import math
import pickle
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from treb.engines.paper.engine import word_forecasts
from treb.engines.paper.network import EpochTrainer, MaskedLM, PaperSettings
from treb.engines.paper.text import RowText
from treb.engines.protocol import asking_for
from treb.errors import TrebError
from treb.evaluation.scoring import CodedTable
from treb.evaluation.task import Task
from treb.imputer import Imputer
from treb.study.cost import Usage, metered
from treb.study.data import StudyData
from treb.table.schema import Column
from treb.util.arrays import FloatArray
from treb.util.atomic import atomic_path

ROW_STRIDE = 25  # the heat maps follow every 25th validation row
MAX_TIMING_STEPS, MAX_TIMING_SECONDS = 3, 5  # spent on estimating how long an epoch takes

Filler = Callable[[int], FloatArray]  # a column's fills, when it is blanked in every validation row

METHODS = {
    "likeliest_token": "TREB, likeliest token",
    "distribution_median": "TREB, median",
    "median_fill": "Median fill",
    "lightgbm": "LightGBM",
    "cells": "cells engine",
}


@dataclass(frozen=True)
class Epoch:
    training_loss: float
    validation_loss: float
    misses: dict[int, list[float]]  # by column, the likeliest word's error in the heat maps' rows
    usage: Usage


class Run:
    def __init__(self, data: StudyData, settings: PaperSettings, seed: int, device: torch.device) -> None:
        self.data = data
        self.trainer = EpochTrainer(RowText.fit(data.training, data.variables), settings, seed, device)
        self.epochs = settings.epochs
        self.history: list[Epoch] = []

    @property
    def epochs_left(self) -> int:
        return self.epochs - len(self.history)

    def seconds_per_epoch(self) -> float:
        """Estimate it by timing real steps of a network that is then thrown away."""
        settings, training = self.trainer.settings, self.data.training
        trial = EpochTrainer(self.trainer.network.text, settings, self.trainer.seed, self.trainer.device)
        times: list[float] = []
        while len(times) < MAX_TIMING_STEPS and sum(times) < MAX_TIMING_SECONDS:
            started = time.perf_counter()
            trial.train_epoch(training, min(settings.batch, len(training)))
            times.append(time.perf_counter() - started)
        return min(times) * math.ceil(len(training) / settings.batch)

    def advance(self, progress: Callable[[float], None] = lambda share_done: None) -> Epoch:
        training, validation = self.data.training, self.data.validation
        mapped_rows = validation[::ROW_STRIDE]
        with metered() as usage:
            training_loss = self.trainer.train_epoch(training, len(training), progress)
            validation_loss = self.trainer.loss(validation)
            errors = {}
            for index, column in self.data.studied.items():
                fills, _ = fill_column(self.trainer.network, mapped_rows, index)
                errors[index] = cell_errors(column, fills, mapped_rows[:, index]).tolist()
        self.history.append(Epoch(training_loss, validation_loss, errors, usage))
        return self.history[-1]

    def save(self, path: Path) -> None:
        saved = {
            "of": self._fingerprint(),
            "epochs": self.epochs,
            "trainer": self.trainer.state(),
            "history": [asdict(epoch) for epoch in self.history],
        }
        with atomic_path(path) as partial, partial.open("wb") as file:
            torch.save(saved, file)

    def resume(self, path: Path, epochs: int | None) -> None:
        """Load a checkpoint, to train until `epochs`, or else for as many as were first asked."""
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            differing = [name for name, value in self._fingerprint().items() if saved["of"][name] != value]
        except (OSError, RuntimeError, EOFError, LookupError, TypeError, pickle.UnpicklingError) as error:
            raise TrebError(
                f"{path} is damaged, or is not a checkpoint. Start again in a new folder."
            ) from error
        if differing:
            raise TrebError(
                f"{path} is from a run with another {differing[0]}. Resume with the same table and options, "
                "or use a new folder."
            )
        self.trainer.load_state(saved["trainer"])
        self.history = [Epoch(**epoch | {"usage": Usage(**epoch["usage"])}) for epoch in saved["history"]]
        self.epochs = epochs or saved["epochs"]
        if self.epochs_left < 0:
            done = len(self.history)
            raise TrebError(f"{path} already holds {done} epochs. Resume with --epochs {done} or more.")

    def _fingerprint(self) -> dict[str, Any]:
        """Return all that decides an epoch's result. The number of epochs does not."""
        return {
            "table": hashlib.sha256(self.data.values.tobytes()).hexdigest(),
            "preset": asdict(replace(self.trainer.settings, epochs=0)),
            "seed": self.trainer.seed,
            "--stratify": self.data.stratified_on,
        }


def fill_column(network: MaskedLM, values: FloatArray, index: int) -> tuple[FloatArray, FloatArray]:
    """Return the likeliest words, which are the paper's fills, and the medians. Labels have no median."""
    _, wanted = asking_for(values, index)
    parts = [(part.likeliest(), part.quantile(0.5)) for _, part in word_forecasts(network, values, wanted)]
    likeliest, median = map(np.concatenate, zip(*parts, strict=True))
    return likeliest, median if network.text.columns[index].scale else likeliest


def cell_errors(column: Column, fills: FloatArray, truth: FloatArray) -> FloatArray:
    """Return the absolute error, or 1 for a wrong label. It is NaN where the table has a real blank."""
    distance = np.abs(fills - truth)
    # An ordered label is filled as a number, so it comes back only near its code.
    return np.sign(distance.round()) if column.labels else distance


def baseline_fillers(data: StudyData, seed: int, device: str) -> dict[str, Filler]:
    fillers: dict[str, Filler] = {"median_fill": partial(median_fill, data)}
    if find_spec("lightgbm") and len(data.variables) > 1:
        fillers["lightgbm"] = partial(lightgbm_fill, data, seed)
    return fillers | {"cells": cells_filler(data, seed, device)}


def median_fill(data: StudyData, index: int) -> FloatArray:
    """Fill with the median, or the commonest label."""
    return np.full(len(data.validation_rows), _with_column_blanked(data, index).constant_fills[index])


def lightgbm_fill(data: StudyData, seed: int, index: int) -> FloatArray:
    """Fill with LightGBM, minimising the absolute error, since the other methods fill with medians."""
    from treb.evaluation.baselines import lightgbm

    table = _with_column_blanked(data, index)
    if not table.varies[index] or table.varies.sum() < 2:
        return median_fill(data, index)
    task = Task(table, [index], seed=seed, threads=torch.get_num_threads())
    return np.asarray(task.to_table_units(lightgbm(task))[data.validation_rows, index])


def _with_column_blanked(data: StudyData, index: int) -> CodedTable:
    values = data.values.copy()
    values[data.validation_rows, index] = np.nan
    return CodedTable(values, np.array([bool(column.labels) for column in data.schema.engine_columns]))


def cells_filler(data: StudyData, seed: int, device: str) -> Filler:
    """Fit treb's default engine at its default settings."""
    kinds = {
        str(index): "category" if variable.labels else "number"
        for index, variable in enumerate(data.variables)
    }

    def as_table(values: FloatArray) -> pa.Table:
        return pa.table(list(values.T), names=list(kinds))

    imputer = Imputer(columns=kinds, structural="fill", random_state=seed, device=device)
    imputer.fit(as_table(data.training))

    def fill(index: int) -> FloatArray:
        blanked = data.validation.copy()
        blanked[:, index] = np.nan
        return np.asarray(imputer.transform(as_table(blanked)).column(index), float)

    return fill


def ablation(data: StudyData, network: MaskedLM, fillers: Mapping[str, Filler]) -> dict[str, Any]:
    columns: list[dict[str, Any]] = []
    for index, column in data.studied.items():
        truth = data.validation[:, index]
        likeliest, median = fill_column(network, data.validation, index)
        fills = {"likeliest_token": likeliest, "distribution_median": median}
        fills |= {method: fill(index) for method, fill in fillers.items()}
        columns.append(
            {
                "index": index,
                "name": column.name,
                "measure": "share_wrong" if column.labels else "mae",
                "cells": int((~np.isnan(truth)).sum()),
                "errors": {method: score(column, filled, truth) for method, filled in fills.items()},
            }
        )
    relative = {method: _relative_error(columns, method) for method in columns[0]["errors"]}
    return {"columns": columns, "relative_to_median_fill": relative}


def score(column: Column, fills: FloatArray, truth: FloatArray) -> dict[str, float]:
    errors = cell_errors(column, fills, truth)[~np.isnan(truth)]
    # Dividing first, and `hypot`, keep errors near 1e300 from overflowing.
    mean = float((errors / len(errors)).sum())
    if column.labels:
        return {"share_wrong": mean}
    return {"mae": mean, "rmse": float(np.hypot.reduce(errors / np.sqrt(len(errors))))}


def _relative_error(columns: list[dict[str, Any]], method: str) -> float | None:
    """Return the mean over columns of a method's error divided by the median fill's, unless that is 0."""
    ratios = [
        column["errors"][method][column["measure"]] / baseline
        for column in columns
        if (baseline := column["errors"]["median_fill"][column["measure"]])
    ]
    return float(np.mean(ratios)) if ratios else None

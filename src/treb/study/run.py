"""The study's two experiments: training, in epochs that are measured and saved, and then the ablation.

The ablation blanks each column in turn in every validation row, and scores each method's fills of it.
"""

import hashlib
import math
import pickle
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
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
from treb.evaluation.baselines import lightgbm
from treb.evaluation.scoring import CodedTable
from treb.evaluation.task import Task
from treb.imputer import Imputer
from treb.study.cost import Usage, metered
from treb.study.data import StudyData
from treb.table.schema import Column
from treb.util.arrays import FloatArray

ROW_STRIDE = 25  # the heat maps follow every 25th validation row
MAX_TIMING_STEPS, MAX_TIMING_SECONDS = 3, 5  # spent on estimating how long an epoch takes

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
        with path.open("wb") as file:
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


def baseline_fills(data: StudyData, seed: int, device: str) -> dict[int, dict[str, FloatArray]]:
    """Return, by column and method, the other imputers' fills of the column in the validation rows."""
    is_label = np.array([bool(column.labels) for column in data.schema.engine_columns])
    kinds = {str(index): "category" if each.labels else "number" for index, each in enumerate(data.variables)}
    imputer = Imputer(columns=kinds, structural="fill", random_state=seed, device=device)
    imputer.fit(pa.table(list(data.training.T), names=list(kinds)))
    by_column, rows = {}, data.validation_rows
    for index in data.studied:
        table = CodedTable(data.values.copy(), is_label)
        table.values[rows, index] = np.nan
        fills = by_column[index] = {"median_fill": np.full(len(rows), table.constant_fills[index])}
        if find_spec("lightgbm") and len(kinds) > 1:
            fills["lightgbm"] = fills["median_fill"]
            if table.varies[index] and table.varies.sum() > 1:
                task = Task(table, [index], seed=seed, threads=torch.get_num_threads())
                fills["lightgbm"] = task.to_table_units(lightgbm(task))[rows, index]
        blanked = pa.table(list(table.values[rows].T), names=list(kinds))
        fills["cells"] = np.asarray(imputer.transform(blanked).column(index), float)
    return by_column


def ablation(
    data: StudyData, network: MaskedLM, baselines: Mapping[int, dict[str, FloatArray]]
) -> dict[str, Any]:
    columns = []
    ratios: dict[str, list[float]] = {}  # by method, its error over the median fill's, unless that is 0
    for index, column in data.studied.items():
        truth, measure = data.validation[:, index], "share_wrong" if column.labels else "mae"
        likeliest, median = fill_column(network, data.validation, index)
        fills = {"likeliest_token": likeliest, "distribution_median": median} | baselines[index]
        errors = {method: score(column, filled, truth) for method, filled in fills.items()}
        cells = int((~np.isnan(truth)).sum())
        columns.append(
            {"index": index, "name": column.name, "measure": measure, "cells": cells, "errors": errors}
        )
        for method, error in errors.items():
            ratios.setdefault(method, [])
            if baseline := errors["median_fill"][measure]:
                ratios[method].append(error[measure] / baseline)
    relative = {method: float(np.mean(each)) if each else None for method, each in ratios.items()}
    return {"columns": columns, "relative_to_median_fill": relative}


def score(column: Column, fills: FloatArray, truth: FloatArray) -> dict[str, float]:
    errors = cell_errors(column, fills, truth)[~np.isnan(truth)]
    # Dividing first, and `hypot`, keep errors near 1e300 from overflowing.
    mean = float((errors / len(errors)).sum())
    if column.labels:
        return {"share_wrong": mean}
    return {"mae": mean, "rmse": float(np.hypot.reduce(errors / np.sqrt(len(errors))))}

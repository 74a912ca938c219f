"""For each column in turn: blank it in every validation row, fill it by each method, and score the fills."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from treb.engines.paper.model import word_forecasts
from treb.engines.paper.network import MaskedLM
from treb.evaluation.scoring import Coded
from treb.evaluation.task import Task
from treb.imputer import Imputer
from treb.study.data import StudyData
from treb.table.schema import Column
from treb.util.arrays import FloatArray

Filler = Callable[[int], FloatArray]  # a column's fills, when it is blanked in every validation row

METHODS = {
    "likeliest_token": "TREB, likeliest token",
    "distribution_median": "TREB, median",
    "median_fill": "Median fill",
    "lightgbm": "LightGBM",
    "cells": "cells engine",
}


@dataclass(frozen=True)
class WordFills:
    likeliest: FloatArray  # the paper's rule
    median: FloatArray  # or the likeliest again, for labels that have no order


def fill_column(network: MaskedLM, values: FloatArray, index: int) -> WordFills:
    wanted = np.zeros(values.shape, bool)
    wanted[:, index] = True
    parts = [(part.likeliest(), part.quantile(0.5)) for _, part in word_forecasts(network, values, wanted)]
    likeliest, median = map(np.concatenate, zip(*parts, strict=True))
    return WordFills(likeliest, median if network.text.columns[index].scale else likeliest)


def misses(column: Column, fills: FloatArray, truth: FloatArray) -> FloatArray:
    """The absolute error, or 1 for a wrong label. It is NaN where the table has a real blank."""
    distance = np.abs(fills - truth)
    # An ordered label is filled as a number, so it comes back only near its code.
    return np.sign(distance.round()) if column.labels else distance


def peers(data: StudyData, seed: int, device: str) -> dict[str, Filler]:
    fillers: dict[str, Filler] = {"median_fill": partial(median_fill, data)}
    if find_spec("lightgbm") and len(data.variables) > 1:
        fillers["lightgbm"] = partial(lightgbm_fill, data, seed)
    return fillers | {"cells": cells_filler(data, seed, device)}


def median_fill(data: StudyData, index: int) -> FloatArray:
    """For labels, the commonest."""
    return np.full(len(data.validation_rows), _blanked(data, index).constants[index])


def lightgbm_fill(data: StudyData, seed: int, index: int) -> FloatArray:
    """For numbers it minimises the absolute error, since the other methods fill with medians."""
    from treb.evaluation.baselines import lightgbm

    table = _blanked(data, index)
    if not table.varies[index] or table.varies.sum() < 2:
        return median_fill(data, index)
    task = Task(table, [index], seed=seed, threads=torch.get_num_threads())
    return np.asarray(task.restored(lightgbm(task))[data.validation_rows, index])


def _blanked(data: StudyData, index: int) -> Coded:
    values = data.values.copy()
    values[data.validation_rows, index] = np.nan
    return Coded(values, np.array([bool(column.labels) for column in data.schema.engine_columns]))


def cells_filler(data: StudyData, seed: int, device: str) -> Filler:
    """treb's default engine at its default settings."""
    kinds = {
        str(at): "category" if variable.labels else "number" for at, variable in enumerate(data.variables)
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


def ablation(data: StudyData, network: MaskedLM, peers: Mapping[str, Filler]) -> dict[str, Any]:
    columns: list[dict[str, Any]] = []
    for index, column in data.studied.items():
        truth = data.validation[:, index]
        ours = fill_column(network, data.validation, index)
        fills = {"likeliest_token": ours.likeliest, "distribution_median": ours.median}
        fills |= {method: fill(index) for method, fill in peers.items()}
        columns.append(
            {
                "index": index,
                "name": column.name,
                "measure": "share_wrong" if column.labels else "mae",
                "cells": int((~np.isnan(truth)).sum()),
                "errors": {method: score(column, filled, truth) for method, filled in fills.items()},
            }
        )
    relative = {method: _relative(columns, method) for method in columns[0]["errors"]}
    return {"columns": columns, "relative_to_median_fill": relative}


def score(column: Column, fills: FloatArray, truth: FloatArray) -> dict[str, float]:
    missed = misses(column, fills, truth)[~np.isnan(truth)]
    # Dividing first, and `hypot`, keep errors near 1e300 from overflowing.
    mean = float((missed / len(missed)).sum())
    if column.labels:
        return {"share_wrong": mean}
    return {"mae": mean, "rmse": float(np.hypot.reduce(missed / np.sqrt(len(missed))))}


def _relative(columns: list[dict[str, Any]], method: str) -> float | None:
    """The mean over columns of the method's error divided by a median fill's, where that makes any."""
    ratios = [
        column["errors"][method][column["measure"]] / baseline
        for column in columns
        if (baseline := column["errors"]["median_fill"][column["measure"]])
    ]
    return float(np.mean(ratios)) if ratios else None

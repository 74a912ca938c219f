"""The imputers that the ablation compares with. Each learns from the training rows only."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import torch

from treb.arrays import FloatArray
from treb.evaluation.coded import Coded
from treb.evaluation.rivals.task import Task
from treb.imputer import Imputer
from treb.study.data import Data

Filler = Callable[[int], FloatArray]  # a column's fills, when it is blanked in every validation row


def rivals(data: Data, seed: int, device: str) -> dict[str, Filler]:
    fillers: dict[str, Filler] = {"median_fill": partial(median_fill, data)}
    if find_spec("lightgbm") and len(data.variables) > 1:
        fillers["lightgbm"] = partial(lightgbm_fill, data, seed)
    return fillers | {"cells": cells_filler(data, seed, device)}


def median_fill(data: Data, index: int) -> FloatArray:
    """For labels, the commonest."""
    return np.full(len(data.validation_rows), _blanked(data, index).constants[index])


def lightgbm_fill(data: Data, seed: int, index: int) -> FloatArray:
    """For numbers it minimises the absolute error, since the other methods fill with medians."""
    from treb.evaluation.rivals.boosting import lightgbm

    table = _blanked(data, index)
    if not table.varies[index] or table.varies.sum() < 2:
        return median_fill(data, index)
    task = Task(table, [index], seed=seed, threads=torch.get_num_threads())
    return np.asarray(task.restored(lightgbm(task))[data.validation_rows, index])


def _blanked(data: Data, index: int) -> Coded:
    values = data.values.copy()
    values[data.validation_rows, index] = np.nan
    return Coded(values, np.array([bool(column.labels) for column in data.schema.informing]))


def cells_filler(data: Data, seed: int, device: str) -> Filler:
    """treb's default engine at its default settings."""
    kinds = {
        str(at): "category" if variable.labels else "number" for at, variable in enumerate(data.variables)
    }

    def as_table(values: FloatArray) -> pa.Table:
        return pa.table(list(values.T), names=list(kinds))

    imputer = Imputer(columns=kinds, random_state=seed, device=device).fit(as_table(data.training))

    def fill(index: int) -> FloatArray:
        blanked = data.validation.copy()
        blanked[:, index] = np.nan
        return np.asarray(imputer.transform(as_table(blanked)).column(index), float)

    return fill

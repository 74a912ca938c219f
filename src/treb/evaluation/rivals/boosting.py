"""A LightGBM model for each column, which reads the other columns with their blanks."""

import warnings
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor

from treb.arrays import FloatArray
from treb.evaluation.rivals.task import Task

NUMBER_TREES, LABEL_TREES, LEARNING_RATE = 300, 100, 0.05
LEAF_ROWS, FEWEST_LEAF_ROWS = 20, 3  # LightGBM's own 20 would let a small table split nowhere


def lightgbm(task: Task, quantile: float | None = None) -> FloatArray:
    """A number gets its median or its mean, as the task says, unless a `quantile` is named."""
    filled = task.values.copy()
    for place in task.targets:
        rows, blank, others = task.lessons(place), task.blank[:, place], np.delete(task.values, place, axis=1)
        model = (
            LGBMClassifier(n_estimators=LABEL_TREES) if task.is_label[place] else _regressor(task, quantile)
        )
        model.set_params(
            learning_rate=LEARNING_RATE,
            min_child_samples=max(FEWEST_LEAF_ROWS, min(LEAF_ROWS, len(filled) // LEAF_ROWS)),
            random_state=task.seed % 2**31,
            n_jobs=task.threads,
            deterministic=True,
            force_col_wise=True,
            verbose=-1,
        )
        labels = np.flatnonzero(np.delete(task.is_label, place)).tolist()
        model.fit(others[rows], task.values[rows, place], categorical_feature=labels)
        with warnings.catch_warnings():  # LightGBM makes up names for the columns, and then misses them
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            filled[blank, place] = model.predict(others[blank])
    return filled


def _regressor(task: Task, quantile: float | None) -> Any:
    if quantile is not None:
        return LGBMRegressor(n_estimators=NUMBER_TREES, objective="quantile", alpha=quantile)
    return LGBMRegressor(n_estimators=NUMBER_TREES, objective="l1" if task.median else "l2")

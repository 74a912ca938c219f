"""The imputers that treb is compared with. Their libraries load on import, before any is timed."""

import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from treb.evaluation.scoring import CodedTable
from treb.evaluation.task import MAX_CLASSES, Task
from treb.util.arrays import FloatArray

with suppress(ModuleNotFoundError):  # it is optional, and only one baseline needs it
    import_module("lightgbm")

MAX_ONE_HOT_CELLS = 2**25
KNN_MEGABYTES = 64  # for a chunk of distances, of which it holds several copies

MISSFOREST_ITERATIONS = 4
MISSFOREST_TREES = 100
MAX_NODE_COUNTS = 2**28  # each node of each tree holds a count for each label, and this many take 2 GB

LIGHTGBM_NUMBER_TREES = 300
LIGHTGBM_LABEL_TREES = 100
LIGHTGBM_LEARNING_RATE = 0.05
MIN_LEAF_ROWS, MAX_LEAF_ROWS = 3, 20  # with LightGBM's default of 20, a small table would never split


def knn(task: Task) -> FloatArray:
    with config_context(working_memory=KNN_MEGABYTES):
        return _impute_one_hot(task, KNNImputer())


def iterative(task: Task) -> FloatArray:
    return _impute_one_hot(task, IterativeImputer(random_state=task.seed))


def _impute_one_hot(task: Task, imputer: Any) -> FloatArray:
    """Run a scikit-learn imputer with labels one-hot encoded. The label with the largest score wins."""
    affordable = MAX_ONE_HOT_CELLS // (len(task.values) * max(1, int(task.is_label.sum())))
    count = max(2, min(affordable, MAX_CLASSES))
    labels = {index: task.commonest_labels(index, count) for index in np.flatnonzero(task.is_label).tolist()}
    blocks = [task.values[:, [index]] for index in range(len(task.is_label))]
    for index, codes in labels.items():
        blocks[index] = np.where(task.blank[:, [index]], np.nan, blocks[index] == codes)
    ends = np.cumsum([block.shape[1] for block in blocks])
    filled = np.empty_like(task.values)
    for index, block in enumerate(np.hsplit(imputer.fit_transform(np.hstack(blocks)), ends[:-1])):
        filled[:, index] = labels[index][block.argmax(axis=1)] if index in labels else block[:, 0]
    return filled


def missforest(task: Task) -> FloatArray:
    means, medians = missforest_means_and_medians(task)
    return medians if task.median else means


def missforest_means_and_medians(task: Task) -> tuple[FloatArray, FloatArray]:
    """Refit a forest for each column on the others' latest fills. The medians are over its last trees."""
    first_fills = np.where(task.is_label, CodedTable(task.values, task.is_label).constant_fills, 0)
    means = np.where(task.blank, first_fills, task.values)
    medians = means.copy()
    blank_counts = task.blank.sum(axis=0)
    order = [int(index) for index in blank_counts.argsort() if blank_counts[index]]
    for iteration in range(1, MISSFOREST_ITERATIONS + 1):
        for index in order:
            rows, predictors = task.blank[:, index], np.delete(means, index, axis=1)
            forest = _fit_forest(task, index, predictors)
            means[rows, index] = medians[rows, index] = forest.predict(predictors[rows])
            if iteration == MISSFOREST_ITERATIONS and not task.is_label[index]:
                medians[rows, index] = np.median([tree.predict(predictors[rows]) for tree in forest], axis=0)
    return means, medians


def _fit_forest(task: Task, index: int, predictors: FloatArray) -> Any:
    rows = task.training_rows(index)
    if task.is_label[index]:
        leaves = MAX_NODE_COUNTS // (2 * MISSFOREST_TREES * len(task.commonest_labels(index)))
        forest = RandomForestClassifier(max_leaf_nodes=leaves if leaves < rows.sum() else None)
    else:
        forest = RandomForestRegressor()
    forest.set_params(
        n_estimators=MISSFOREST_TREES, max_features="sqrt", random_state=task.seed, n_jobs=task.threads
    )
    # Threads would add up the trees' votes in any order, and the last digits would vary.
    return forest.fit(predictors[rows], task.values[rows, index]).set_params(n_jobs=1)


def lightgbm(task: Task, quantile: float | None = None) -> FloatArray:
    """Predict each column from the others. A number gets its median or mean, or else the `quantile`."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    filled = task.values.copy()
    for index in task.targets:
        model: Any
        if task.is_label[index]:
            model = LGBMClassifier(n_estimators=LIGHTGBM_LABEL_TREES)
        elif quantile is not None:
            model = LGBMRegressor(n_estimators=LIGHTGBM_NUMBER_TREES, objective="quantile", alpha=quantile)
        else:
            model = LGBMRegressor(n_estimators=LIGHTGBM_NUMBER_TREES, objective="l1" if task.median else "l2")
        model.set_params(
            learning_rate=LIGHTGBM_LEARNING_RATE,
            min_child_samples=max(MIN_LEAF_ROWS, min(MAX_LEAF_ROWS, len(filled) // MAX_LEAF_ROWS)),
            random_state=task.seed % 2**31,
            n_jobs=task.threads,
            deterministic=True,
            force_col_wise=True,
            verbose=-1,
        )
        rows, blank = task.training_rows(index), task.blank[:, index]
        predictors = np.delete(task.values, index, axis=1)
        categorical = np.flatnonzero(np.delete(task.is_label, index)).tolist()
        model.fit(predictors[rows], task.values[rows, index], categorical_feature=categorical)
        with warnings.catch_warnings():  # LightGBM makes up names for the columns, and then misses them
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            filled[blank, index] = model.predict(predictors[blank])
    return filled

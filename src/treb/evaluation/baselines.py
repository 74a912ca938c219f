"""The other imputers. Importing this loads their libraries, so that no clock counts that."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from treb.evaluation.scoring import Coded
from treb.evaluation.task import MOST_CLASSES, Task
from treb.util.arrays import FloatArray

with suppress(ModuleNotFoundError):  # it is no dependency, and only its own peer needs it
    import_module("lightgbm")

MOST_INDICATOR_CELLS = 2**25
DISTANCE_MEGABYTES = 64  # for a chunk of KNN's distances, of which it holds several copies

SWEEPS, TREES = 4, 100
MOST_NODE_COUNTS = 2**28  # each node of each tree holds a count for each label; this many take 2 GB

NUMBER_TREES, LABEL_TREES, LEARNING_RATE = 300, 100, 0.05
LEAF_ROWS, FEWEST_LEAF_ROWS = 20, 3  # LightGBM's own 20 would let a small table split nowhere


PeerFunction = Callable[[Task], FloatArray]


def knn(task: Task) -> FloatArray:
    with config_context(working_memory=DISTANCE_MEGABYTES):
        return _through_indicators(task, KNNImputer())


def iterative(task: Task) -> FloatArray:
    return _through_indicators(task, IterativeImputer(random_state=task.seed))


def _through_indicators(task: Task, imputer: Any) -> FloatArray:
    room = MOST_INDICATOR_CELLS // (len(task.values) * max(1, int(task.is_label.sum())))
    count = max(2, min(room, MOST_CLASSES))
    labels = {place: task.commonest(place, count) for place in np.flatnonzero(task.is_label).tolist()}
    blocks = [task.values[:, [place]] for place in range(len(task.is_label))]
    for place, codes in labels.items():
        blocks[place] = np.where(task.blank[:, [place]], np.nan, blocks[place] == codes)
    wide, filled, start = imputer.fit_transform(np.hstack(blocks)), np.empty_like(task.values), 0
    for place, block in enumerate(blocks):
        own, start = wide[:, start : start + block.shape[1]], start + block.shape[1]
        filled[:, place] = labels[place][own.argmax(axis=1)] if place in labels else own[:, 0]
    return filled


def missforest(task: Task) -> FloatArray:
    means, medians = means_and_medians(task)
    return medians if task.median else means


def means_and_medians(task: Task) -> tuple[FloatArray, FloatArray]:
    """Refit a forest for each column on the others' latest fills. The medians are of its last trees."""
    starts = np.where(task.is_label, Coded(task.values, task.is_label).constants, 0)
    means = np.where(task.blank, starts, task.values)
    medians, blanks = means.copy(), task.blank.sum(axis=0)
    order = [int(place) for place in blanks.argsort() if blanks[place]]
    for sweeps_left in reversed(range(SWEEPS)):
        for place in order:
            rows, others = task.blank[:, place], np.delete(means, place, axis=1)
            forest = _fitted_forest(task, place, others)
            means[rows, place] = medians[rows, place] = forest.predict(others[rows])
            if not sweeps_left and not task.is_label[place]:
                medians[rows, place] = np.median([tree.predict(others[rows]) for tree in forest], axis=0)
    return means, medians


def _fitted_forest(task: Task, place: int, others: FloatArray) -> Any:
    rows = task.training_rows(place)
    forest = RandomForestRegressor(TREES)
    if task.is_label[place]:
        leaves = MOST_NODE_COUNTS // (2 * TREES * len(task.commonest(place)))
        forest = RandomForestClassifier(TREES, max_leaf_nodes=leaves if leaves < rows.sum() else None)
    forest.set_params(max_features="sqrt", random_state=task.seed, n_jobs=task.threads)
    # Threads would add up the trees' votes in any order, and the last digits would vary.
    return forest.fit(others[rows], task.values[rows, place]).set_params(n_jobs=1)


def lightgbm(task: Task, quantile: float | None = None) -> FloatArray:
    """A number gets its median or its mean, as the task says, unless a `quantile` is named."""
    from lightgbm import LGBMClassifier

    filled = task.values.copy()
    for place in task.targets:
        rows, blank, others = (
            task.training_rows(place),
            task.blank[:, place],
            np.delete(task.values, place, axis=1),
        )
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
    from lightgbm import LGBMRegressor

    if quantile is not None:
        return LGBMRegressor(n_estimators=NUMBER_TREES, objective="quantile", alpha=quantile)
    return LGBMRegressor(n_estimators=NUMBER_TREES, objective="l1" if task.median else "l2")

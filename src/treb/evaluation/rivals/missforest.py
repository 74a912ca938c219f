"""MissForest (Stekhoven and Bühlmann, 2012), on scikit-learn's forests."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from treb.arrays import FloatArray
from treb.evaluation.coded import Coded
from treb.evaluation.rivals.task import Task

SWEEPS, TREES = 4, 100
MOST_NODE_COUNTS = 2**28  # each node of each tree holds a count for each label; this many take 2 GB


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
    rows = task.lessons(place)
    forest = RandomForestRegressor(TREES)
    if task.is_label[place]:
        leaves = MOST_NODE_COUNTS // (2 * TREES * len(task.commonest(place)))
        forest = RandomForestClassifier(TREES, max_leaf_nodes=leaves if leaves < rows.sum() else None)
    forest.set_params(max_features="sqrt", random_state=task.seed, n_jobs=task.threads)
    # Threads would add up the trees' votes in any order, and the last digits would vary.
    return forest.fit(others[rows], task.values[rows, place]).set_params(n_jobs=1)

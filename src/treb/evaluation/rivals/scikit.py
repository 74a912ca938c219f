"""scikit-learn's imputers at their defaults. A label goes in as indicators, and the largest comes out."""

from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from treb.arrays import FloatArray
from treb.evaluation.rivals.task import MOST_CLASSES, Task

MOST_INDICATOR_CELLS = 2**25
DISTANCE_MEGABYTES = 64  # for a chunk of KNN's distances, of which it holds several copies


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

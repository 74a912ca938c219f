"""For each column in turn: blank it in every validation row, fill it by each method, and score the fills."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from treb.arrays import FloatArray
from treb.engines.paper.network import Network
from treb.study.data import Data
from treb.study.fills import fill_column, misses
from treb.study.rivals import Filler
from treb.table.schema import Column

METHODS = {
    "likeliest_token": "TREB, likeliest token",
    "distribution_median": "TREB, median",
    "median_fill": "Median fill",
    "lightgbm": "LightGBM",
    "cells": "cells engine",
}


def ablation(data: Data, network: Network, rivals: Mapping[str, Filler]) -> dict[str, Any]:
    columns: list[dict[str, Any]] = []
    for index, column in data.studied.items():
        truth = data.validation[:, index]
        ours = fill_column(network, data.validation, index)
        fills = {"likeliest_token": ours.likeliest, "distribution_median": ours.median}
        fills |= {method: fill(index) for method, fill in rivals.items()}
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

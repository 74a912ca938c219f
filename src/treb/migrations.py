"""Brings the contents of an older model file up to the current format, one version at a time."""

from typing import Any

import numpy as np

from treb.modelfile import FORMAT_VERSION, Arrays


def migrate(version: int, description: dict[str, Any], arrays: Arrays) -> None:
    for each in range(version, FORMAT_VERSION):
        _STEPS[each](description, arrays)


def _from_1(description: dict[str, Any], arrays: Arrays) -> None:
    """The `cells` engine compared rows on every column, and a search read every donor. They still do."""
    if description["settings"]["engine"] != "cells" or (model := description["model"]) is None:
        return
    columns = len(model["columns"])
    arrays["weights/focus"] = np.tile(np.arange(columns), (columns, 1))
    donors = {
        name.removeprefix("donors/"): arrays.pop(name) for name in [*arrays] if name.startswith("donors/")
    }
    arrays |= {f"donors/rows.{name}": array for name, array in donors.items()}
    held = donors.get("visible", np.zeros((0, 0), bool))
    arrays |= {f"donors/leaves.{j}": np.flatnonzero(column)[None] for j, column in enumerate(held.T)}
    model["reach"], model["slices_follow"] = len(held), True
    for name in [name for name in arrays if name.startswith("weights/trend") and name.endswith(".width")]:
        arrays[name] = np.append(arrays[name], 0)  # a trend's spread took no account of the row's blanks


_STEPS = {1: _from_1}

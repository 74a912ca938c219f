"""Send a function that holds a model to each Dask worker once.

This module imports nothing heavy, so that a scheduler can pass a broadcast on without loading the model.
"""

from collections.abc import Callable
from threading import Lock
from typing import Any

import cloudpickle  # which comes with Dask, and can also pickle an engine that a notebook defines

_loading = Lock()  # a worker's threads share one broadcast


class Broadcast:
    """A pickled function, which is loaded at its first call. Later changes to its model do not reach it."""

    _function: Any = None

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._pickled = cloudpickle.dumps(function)

    def apply(self, table: Any) -> Any:
        with _loading:
            self._function = self._function or cloudpickle.loads(self._pickled)
        return self._function(table)

    def __getstate__(self) -> dict[str, bytes]:
        return {"_pickled": self._pickled}

    def __sizeof__(self) -> int:
        return len(self._pickled)

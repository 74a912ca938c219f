"""Send a function that holds a model to each Dask worker once.

This module imports nothing heavy, so that a scheduler can pass a broadcast on without loading the model.
"""

import pickle
from collections.abc import Callable
from threading import Lock
from typing import Any, Self


class Broadcast:
    """A pickled function, which is loaded at its first call. Later changes to its model do not reach it."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._lock = Lock()
        self._function: Callable[[Any], Any] | None = None

    @classmethod
    def from_function(cls, function: Callable[[Any], Any]) -> Self:
        import cloudpickle  # which comes with Dask, and can also pickle an engine that a notebook defines

        return cls(cloudpickle.dumps(function))

    def apply(self, table: Any) -> Any:
        with self._lock:  # a worker's threads share one broadcast
            if self._function is None:
                self._function = pickle.loads(self._pickled)
        return self._function(table)

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self._pickled,)

    def __sizeof__(self) -> int:
        return len(self._pickled)

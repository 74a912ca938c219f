"""What runs on a Dask worker: a model that is sent once, and an allocator that reuses freed memory.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_, so glibc hands each freed tensor back to the system.
Fetching those pages again takes longer than the network's own work.
"""

import ctypes
import os
import pickle
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import parent_process
from threading import Lock
from typing import Generic, Self, TypeVar

Content = TypeVar("Content")

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
FIRST_MMAP_BYTES, MOST_MMAP_BYTES = 2**17, 2**25  # the range in which glibc moves it when left alone

_lock = Lock()
_fills_under_way = 0


class Broadcast(Generic[Content]):
    """A scheduler passes it on without loading the model. Later changes to the content do not reach it."""

    def __init__(self, packed: bytes) -> None:
        self._packed, self._lock = packed, Lock()
        self._opened: list[Content] = []

    @classmethod
    def of(cls, content: Content) -> Self:
        import cloudpickle  # which comes with Dask, and also packs an engine that a notebook defines

        return cls(cloudpickle.dumps(content))

    def opened(self) -> Content:
        with self._lock:  # a worker's threads share one broadcast
            self._opened = self._opened or [pickle.loads(self._packed)]
        return self._opened[0]

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self._packed,)

    def __sizeof__(self) -> int:
        return len(self._packed)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """The worker has its own settings back, and its freed memory is released, when its last fill ends."""
    global _fills_under_way
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    mmap = os.environ.get("MALLOC_MMAP_THRESHOLD_", str(FIRST_MMAP_BYTES))
    # The process that starts a cluster gets the variable too, but too late for it to apply there.
    if not (trim.isdecimal() and mmap.isdecimal() and parent_process() and platform.libc_ver()[0] == "glibc"):
        yield
        return
    libc = ctypes.CDLL(None)
    with _lock:
        _fills_under_way += 1
        libc.mallopt(M_TRIM_THRESHOLD, 2 * MOST_MMAP_BYTES)
        libc.mallopt(M_MMAP_THRESHOLD, MOST_MMAP_BYTES)
    try:
        yield
    finally:
        with _lock:
            _fills_under_way -= 1
            if not _fills_under_way:
                libc.mallopt(M_TRIM_THRESHOLD, int(trim))
                libc.mallopt(M_MMAP_THRESHOLD, int(mmap))
                libc.malloc_trim(0)

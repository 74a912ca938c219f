"""Load large libraries without the garbage collector, and with threads that do not hog a busy machine."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

MIN_OBJECTS_TO_PROMOTE = 10_000  # new objects that are worth moving to the oldest generation at once
# PyTorch's idle threads spin for milliseconds, so where another program wants a core, a fit of small
# operations takes dozens of times as long. OpenMP reads these once, as it loads.
BRIEF_SPIN = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "1"}


@contextmanager
def loading_libraries() -> Iterator[None]:
    """Pause the garbage collector for imports, where it would take a third of the time and free nothing.

    Each call undoes only what it changed itself, so calls may be nested, or overlap in several threads.
    """
    added = [name for name in BRIEF_SPIN if not {name, "OMP_WAIT_POLICY"} & os.environ.keys()]
    os.environ.update({name: BRIEF_SPIN[name] for name in added})
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
        if was_enabled:
            if gc.get_count()[0] > MIN_OBJECTS_TO_PROMOTE and not gc.get_freeze_count():
                gc.freeze()  # The pair moves them to the oldest generation, without looking at each.
                gc.unfreeze()
            gc.enable()

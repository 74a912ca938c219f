"""Load large libraries without the garbage collector, which would spend a third of the time on them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

MANY_OBJECTS = 10_000


@contextmanager
def collector_paused() -> Iterator[None]:
    """For imports, whose hundreds of thousands of new objects all stay alive."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > MANY_OBJECTS and not gc.get_freeze_count():
            gc.freeze()  # The pair moves them to the oldest generation, without looking at each.
            gc.unfreeze()
        if was_enabled:
            gc.enable()

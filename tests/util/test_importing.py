import gc
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from treb.util.importing import BRIEF_SPIN, loading_libraries


@pytest.fixture(autouse=True)
def unset(monkeypatch):
    for name in (*BRIEF_SPIN, "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)


def test_threads_that_overlap_leave_the_settings_as_they_were():
    first, second = loading_libraries(), loading_libraries()
    with ThreadPoolExecutor(1) as other_thread:
        first.__enter__()
        other_thread.submit(second.__enter__).result()
        meanwhile = gc.isenabled(), os.getenv("GOMP_SPINCOUNT")
        first.__exit__(None, None, None)
        other_thread.submit(second.__exit__, None, None, None).result()
    assert meanwhile == (False, "3000")
    assert (gc.isenabled(), os.getenv("GOMP_SPINCOUNT")) == (True, None)


def test_garbage_collection_that_was_off_stays_off():
    gc.disable()
    try:
        with loading_libraries():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()

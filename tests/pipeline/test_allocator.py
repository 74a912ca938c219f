import multiprocessing
import platform
from concurrent.futures import ProcessPoolExecutor

import pytest

from treb.pipeline.workers import reusing_memory

resource = pytest.importorskip("resource")


def page_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        bytearray(b"x") * 2**24
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def faults_around_two_fills():
    before = page_faults()
    with reusing_memory():
        with reusing_memory():
            pass
        during = page_faults()
    return before, during, page_faults()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc reads the variable")
def test_a_worker_reuses_memory_until_its_last_fill_ends(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        before, during, after = worker.submit(faults_around_two_fills).result()
    assert 10 * during < min(before, after)

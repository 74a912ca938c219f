import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest

from treb.evaluation import FOR_SERIES, Baseline, baselines
from treb.evaluation.baselines import MAX_CLASSES, Task
from treb.evaluation.scoring import CodedTable, Scorer
from treb.evaluation.task import Status, run_baseline

HOMEMADE = """
import os

def chatty(task):
    print("progress"), os.write(1, b"more")
    return task.values * 0 + 1

def stuck(task):
    sum(range(10**13))  # compiled code that never lets go of the interpreter

def broken(task):
    raise ValueError("no\\ngood")

def crashing(task):
    os._exit(9)
"""


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr(baselines, "MISSFOREST_TREES", 10)


@pytest.fixture
def homemade(tmp_path, monkeypatch):
    (tmp_path / "homemade.py").write_text(HOMEMADE)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda name, budget=60: run_baseline(name, Task(scorer().visible), budget)


def scorer(rows=200):
    """Whole numbers, huge numbers, labels with gaps in their codes, a constant and an empty column."""
    rng = np.random.default_rng(0)
    x = rng.integers(300, size=rows)
    values = np.column_stack([x, (x + rng.random(rows)) * 1e300, x // 100 * 3, np.ones(rows), x * np.nan])
    hidden = (rng.integers(8, size=(rows, 1)) == np.arange(5)) & (np.arange(5) < 3)
    return Scorer(CodedTable(values, np.arange(5) == 2), hidden)


@pytest.mark.parametrize("name", [name.value for name in Baseline if name not in ("constant", *FOR_SERIES)])
def test_each_baseline_learns_and_its_fills_are_valid(name):
    if name == "lightgbm":
        pytest.importorskip("lightgbm")
    test = scorer()
    task = Task(test.visible)
    fills = task.valid_fills(getattr(baselines, name)(task))
    assert test.overall(fills).value < 0.6
    assert (fills[:, 0] % 1 == 0).all()
    assert set(fills[:, 2]) == {0, 3, 6}
    assert (fills[test.visible.observed] == test.visible.values[test.visible.observed]).all()


def test_fills_are_clipped_and_take_the_columns_own_steps():
    values = np.column_stack([np.resize([0, 10, 50], 40), np.arange(40) / 10])
    task = Task(CodedTable.from_numbers(np.vstack([values, np.full((2, 2), np.nan)])))
    answer = np.vstack([task.values[:40], [0.01, 0.01], [99, -99]])
    assert task.valid_fills(answer)[40:].tolist() == [[10, 2.0], [50, 0]]


def test_missforests_median_stays_on_a_point_mass_that_its_mean_leaves():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.random(300), np.where(rng.random(300) < 0.8, 0, rng.random(300))])
    task = Task(CodedTable.from_numbers(values).without(np.arange(600).reshape(300, 2) % 6 == 1))
    means, medians = (
        task.to_table_units(each)[::3, 1] for each in baselines.missforest_means_and_medians(task)
    )
    assert (medians < 1e-9).mean() > (means < 1e-9).mean() + 0.15


def test_a_classifier_learns_only_the_commonest_labels():
    labels = np.concatenate([np.arange(1000), np.full(5, 999), [np.nan]])
    task = Task(CodedTable(labels[:, None], np.array([True])))
    learned = set(labels[task.training_rows(0)])
    assert len(learned) == MAX_CLASSES
    assert 999 in learned


def test_knn_keeps_within_its_memory_however_many_rows_and_labels(monkeypatch):
    monkeypatch.setattr(baselines, "KNN_MEGABYTES", 1)
    monkeypatch.setattr(baselines, "MAX_ONE_HOT_CELLS", 2**15)
    values = np.column_stack([np.arange(3000) % 1500, np.where(np.arange(3000) % 2, np.nan, np.arange(3000))])
    tracemalloc.start()
    baselines.knn(Task(CodedTable(values, np.array([True, False]))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 2**20  # all the distances would take 36 MB, and so would all the indicators


def test_what_a_baseline_prints_does_not_spoil_its_answer(homemade, capfd):
    outcome = homemade("homemade:chatty", budget=float("inf"))
    assert (outcome.status, outcome.fills.shape) == (Status.DONE, (200, 5))
    assert capfd.readouterr() == ("", "")


def test_a_baseline_is_stopped_at_its_budget(homemade):
    start = time.perf_counter()
    outcome = homemade("homemade:stuck", budget=0.2)
    assert (outcome.status, outcome.fills, outcome.note) == (Status.OVER_BUDGET, None, "stopped after 0.2 s")
    assert time.perf_counter() - start < 60


@pytest.mark.parametrize(
    ("name", "status", "note"),
    [
        ("homemade:broken", Status.FAILED, "ValueError: no good"),
        ("homemade:crashing", Status.FAILED, "its process ended with status 9"),
        ("absent:fill", Status.NOT_INSTALLED, "needs the package absent"),
    ],
)
def test_a_baseline_that_cannot_finish_says_why(homemade, name, status, note):
    outcome = homemade(name)
    assert (outcome.status, outcome.note) == (status, note)


def test_a_script_with_no_main_guard_runs_once(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import numpy as np\n"
        "from treb.evaluation.scoring import CodedTable\n"
        "from treb.evaluation.task import Task, run_baseline\n"
        f"open({str(tmp_path / 'runs')!r}, 'a').write('x')\n"
        "table = CodedTable.from_numbers(np.array([[1, 2], [3, np.nan], [5, 6]]))\n"
        "print(run_baseline('treb.evaluation.baselines:knn', Task(table), 60).fills[1, 1])\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "4.0\n"
    assert (tmp_path / "runs").read_text() == "x"

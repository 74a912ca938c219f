"""The product's peers for pandas tables, and the peers that only the benchmarks run."""

import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from miceforest import ImputationKernel
from protocol import coded, labels_of, number_columns
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from treb.evaluation.task import Task, round_like_observed

MICE_ITERATIONS = 3


def filled_by(peer: Callable[[Task], np.ndarray], holed: pd.DataFrame) -> pd.DataFrame:
    """With legal fills, on one thread."""
    task = Task(coded(holed))
    return _decoded(task.valid_fills(peer(task)), holed)


def made_legal(filled: pd.DataFrame, holed: pd.DataFrame) -> pd.DataFrame:
    return _decoded(round_like_observed(coded(filled, like=holed).values, coded(holed)), holed)


def _decoded(values: np.ndarray, like: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(values, like.index, like.columns)
    return table.assign(**{name: table[name].map(pd.Series(each)) for name, each in labels_of(like).items()})


def miceforest(task: Task) -> np.ndarray:
    """Without mean matching, which adds noise to a single fill."""
    names = np.array([f"x{place}" for place in range(len(task.is_label))])
    table = pd.DataFrame(task.values, columns=names).astype(dict.fromkeys(names[task.is_label], "category"))
    kernel = ImputationKernel(table, mean_match_candidates=0, random_state=task.seed)
    kernel.mice(MICE_ITERATIONS, num_threads=task.threads)
    return kernel.complete_data().to_numpy(float)


def hyperimpute(task: Task, python: Path, cpu_seconds: int) -> np.ndarray:
    """Run by the `python` of an environment that has it."""
    script = Path(__file__).with_name("hyperimpute_peer.py")
    with TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "values.npy", task.values)
        run = subprocess.run(
            [python, script, file, str(cpu_seconds)], capture_output=True, text=True, cwd=folder
        )
        if run.returncode == -signal.SIGPROF:
            raise TimeoutError
        if run.returncode:
            raise RuntimeError(run.stderr[-200:])
        return np.load(file)


def miceforest_draws(table: pd.DataFrame, m: int, seed: int) -> list[pd.DataFrame]:
    """With its default mean matching. One column with blanks needs one iteration."""
    categories = dict.fromkeys(labels_of(table), "category")
    kernel = ImputationKernel(table.astype(categories), num_datasets=m, random_state=seed)
    kernel.mice(1 if table.isna().any().sum() == 1 else MICE_ITERATIONS, num_threads=1)
    return [kernel.complete_data(dataset) for dataset in range(m)]


def scikit_learn_draws(table: pd.DataFrame, m: int, seed: int) -> list[pd.DataFrame]:
    """IterativeImputer sampling its posterior. A category goes in as indicators, and the largest wins."""
    indicators = {
        name: pd.get_dummies(table[name], dtype=float).mask(table[name].isna(), axis=0)
        for name in labels_of(table)
    }
    wide = pd.concat(
        [table[number_columns(table)], *(each.iloc[:, 1:] for each in indicators.values())], axis=1
    )
    draws = []
    for draw in range(m):
        imputer = IterativeImputer(sample_posterior=True, skip_complete=True, random_state=seed * m + draw)
        filled = imputer.set_output(transform="pandas").fit_transform(wide)
        for name, each in indicators.items():
            scores = filled[each.columns[1:]]
            filled[name] = scores.assign(**{each.columns[0]: 1 - scores.sum(axis=1)}).idxmax(axis=1)
        draws.append(filled[table.columns])
    return draws

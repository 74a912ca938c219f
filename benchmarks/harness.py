"""What every benchmark shares: one thread, CPU time, and Markdown tables."""

import argparse
import os
import resource
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

Key = TypeVar("Key")
Result = TypeVar("Result")


def table_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="a folder of CSV tables")
    parser.add_argument("--tables", nargs="+", help="their names without .csv; all by default")
    return parser


def add_jobs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to run at once")


def use_one_thread() -> None:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # for libraries that load later
    torch.set_num_threads(1)
    threadpool_limits(1)


def timed(work: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    """The result, and the seconds of CPU time, which other programs on the machine disturb least."""
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def children_seconds() -> float:
    """The CPU time of the processes that this one has started and seen end."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed_process(arguments: str, folder: Path, source: Path, status: int = 0) -> float:
    """The CPU time of Python from start to exit, run in `folder` with the treb that is in `source`."""
    start, environment = children_seconds(), os.environ | {"PYTHONPATH": str(source)}
    command = [sys.executable, *shlex.split(arguments)]
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    if ran.returncode != status:
        sys.exit(f"{arguments} ended with status {ran.returncode}:\n{ran.stderr.decode()}")
    return children_seconds() - start


def peak_gigabytes() -> float:
    """Linux only. Unlike getrusage's, this figure does not start from the parent process's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**20


def finished(jobs: Mapping[Key, Callable[[], Result]], at_once: int) -> Iterator[tuple[Key, Result]]:
    """Start the jobs in order, each on one thread of a fresh process, so that its peak memory is its own."""
    with ProcessPoolExecutor(at_once, get_context("spawn"), use_one_thread, max_tasks_per_child=1) as pool:
        keys = {pool.submit(job): key for key, job in jobs.items()}
        for future in as_completed(keys):
            yield keys[future], future.result()


def geometric_mean(ratios: Iterable[float]) -> float:
    return float(np.exp(np.log(list(ratios)).mean()))


def best_of(peers: pd.DataFrame) -> pd.DataFrame:
    """By table, the lowest error and RMSE in a CSV of peers' results. A prototype of treb is no peer."""
    return peers.query("imputer != 'prototype'").groupby("table")[["error", "rmse"]].min()


def print_ratio(title: str, ratios: pd.Series) -> None:
    if len(ratios := ratios.dropna()):
        mean, worst = geometric_mean(ratios), f"{ratios.max():.3f} ({ratios.idxmax()})"
        print(f"{title}: geometric mean {mean:.3f} of {len(ratios)} tables, worst {worst}", flush=True)


def print_table(table: pd.DataFrame, decimals: int = 3) -> None:
    rows = [list(table), ["---"] * table.shape[1], *table.round(decimals).to_numpy()]
    print("\n".join(f"| {' | '.join(map(str, row))} |" for row in rows), end="\n\n", flush=True)

"""Run a peer in a process of its own, which can be stopped on time and cannot take the caller down with it.

That process runs this module, never the caller's script, so notebooks and unguarded scripts are safe.
"""

import faulthandler
import gc
import os
import pickle
import pkgutil
import subprocess
import sys
import time
from dataclasses import dataclass
from enum import StrEnum

from treb.evaluation.setup import LONGEST_BUDGET, Peer
from treb.evaluation.task import Task
from treb.util.arrays import FloatArray
from treb.util.importing import loading_libraries

PEERS: dict[str, str] = {
    Peer.KNN: "treb.evaluation.baselines:knn",
    Peer.ITERATIVE: "treb.evaluation.baselines:iterative",
    Peer.MISSFOREST: "treb.evaluation.baselines:missforest",
    Peer.LIGHTGBM: "treb.evaluation.baselines:lightgbm",
}
WATCHDOG_MARK = b"Timeout ("  # how faulthandler begins its last words


class Status(StrEnum):
    DONE = "done"
    FAILED = "failed"
    OVER_BUDGET = "over its time budget"
    TOO_WIDE = "not run on so many columns"
    NOT_INSTALLED = "not installed"


@dataclass(frozen=True)
class Outcome:
    status: Status
    fills: FloatArray | None = None  # (rows, columns), if it is done
    seconds: float | None = None
    note: str = ""  # what went wrong


def run_peer(peer: str, task: Task, budget: float) -> Outcome:
    """`peer` names a function as module:name. Its seconds do not count starting Python or importing it."""
    process = subprocess.run(
        [sys.executable, "-P", "-c", f"import {__name__} as module; module.serve()"],
        input=pickle.dumps((peer, task, float(min(budget, LONGEST_BUDGET)))),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    if not process.returncode:
        outcome: Outcome = pickle.loads(process.stdout)
        return outcome
    if WATCHDOG_MARK in process.stderr:
        return Outcome(Status.OVER_BUDGET, note=f"stopped after {budget:g} s")
    return Outcome(Status.FAILED, note=f"its process ended with status {process.returncode}")


def serve() -> None:
    """The other process's side."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as answer:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints must not reach the answer
        pickle.dump(_attempt(*pickle.load(sys.stdin.buffer)), answer)
    gc.freeze()  # for a quick exit


def _attempt(peer: str, task: Task, budget: float) -> Outcome:
    try:
        with loading_libraries():
            fill = pkgutil.resolve_name(peer)
        # This watchdog needs no interpreter lock, so it stops compiled code too, even if the caller is gone.
        faulthandler.dump_traceback_later(budget, exit=True)
        start = time.perf_counter()
        fills = task.legal(fill(task))
        return Outcome(Status.DONE, fills, time.perf_counter() - start)
    except ModuleNotFoundError as error:
        return Outcome(Status.NOT_INSTALLED, note=f"needs the package {error.name}")
    except Exception as error:
        return Outcome(Status.FAILED, note=" ".join(f"{type(error).__name__}: {error}".split()))
    finally:
        faulthandler.cancel_dump_traceback_later()

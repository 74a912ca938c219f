"""Measure the peers for mechanisms.py and repeats.py. Errors are stored, so no peer fills a table twice."""

import argparse
import hashlib
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import protocol
from frame_peers import hyperimpute, miceforest
from harness import table_arguments, use_one_thread
from protocol import Case

from treb.evaluation.baselines import Task, iterative, knn, lightgbm, missforest_means_and_medians
from treb.evaluation.task import Status

FIELDS = ["checksum", "table", "setting", "imputer", "error", "status"]
HYPERIMPUTE_SECONDS = 240

# One run may give several fills, each under a name of its own.
Peers = dict[tuple[str, ...], Callable[[Task], Iterable[np.ndarray]]]
PEERS: Peers = {
    ("missforest", "missforest_median"): missforest_means_and_medians,
    ("lightgbm_l1", "lightgbm_l2"): lambda task: (lightgbm(task), lightgbm(replace(task, median=False))),
    ("miceforest",): lambda task: [miceforest(task)],
    ("sklearn_iterative",): lambda task: [iterative(task)],
    ("sklearn_knn",): lambda task: [knn(task)],
}


def checksum(holed: pd.DataFrame) -> str:
    values = protocol.coded(holed).values
    return hashlib.sha256(np.nan_to_num(values, nan=np.inf).tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Store:
    """A CSV with a row for each holed table and peer."""

    path: Path

    def of(self, copies: list[pd.DataFrame]) -> pd.DataFrame:
        rows = (
            pd.read_csv(self.path, dtype={"checksum": str})
            if self.path.exists()
            else pd.DataFrame(columns=FIELDS)
        )
        return rows[rows.checksum.isin(list(map(checksum, copies)))]

    def errors(self, copies: list[pd.DataFrame]) -> pd.Series:
        """The mean error of each peer that filled all the copies."""
        errors = self.of(copies).groupby("imputer").error
        return errors.mean()[errors.count() == len(copies)]

    def complete(self, case: Case, peers: Peers = PEERS) -> None:
        for holed in case.copies:
            stored = set(self.of([holed]).imputer)
            for names in [names for names in peers if not stored >= set(names)]:
                errors, status = _attempt(peers[names], case.truth, holed)
                found = [checksum(holed), case.name, case.setting, list(names), errors, status]
                rows = pd.DataFrame(dict(zip(FIELDS, found, strict=True))).round(5)
                rows.to_csv(self.path, mode="a", header=not self.path.exists(), index=False)
                print(rows.to_csv(header=False, index=False), end="", flush=True)


def _attempt(peer: Callable, truth: pd.DataFrame, holed: pd.DataFrame) -> tuple[object, str]:
    scorer = protocol.scorer(truth, holed)
    task = Task(scorer.visible)
    try:
        with warnings.catch_warnings(action="ignore"):
            return [scorer.overall(task.valid_fills(answer)).value for answer in peer(task)], Status.DONE
    except TimeoutError:
        return np.nan, Status.OVER_BUDGET
    except Exception as error:
        return np.nan, f"{Status.FAILED}: {error!r:.200}"


def store_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = table_arguments(description)
    parser.add_argument(
        "--store", type=lambda text: Store(Path(text)), default="peers.csv", help=Store.__doc__
    )
    return parser


def main() -> None:
    parser = store_arguments(__doc__)
    parser.add_argument("--hyperimpute", type=Path, help="the python of an environment that has HyperImpute")
    parser.add_argument("--cpu-minutes", type=float, default=np.inf, help="start no table after this much")
    options = parser.parse_args()
    use_one_thread()
    mechanisms = sorted(
        protocol.mechanism_cases(options.folder, options.tables), key=lambda case: case.truth.size
    )
    jobs = [(case, PEERS) for case in mechanisms + protocol.unrepeated_cases(options.folder, options.tables)]
    if options.hyperimpute:
        fill = partial(hyperimpute, python=options.hyperimpute.absolute(), cpu_seconds=HYPERIMPUTE_SECONDS)
        jobs += [(case, {("hyperimpute",): lambda task: [fill(task)]}) for case in mechanisms]
    for case, peers in jobs:
        if sum(os.times()[:4]) > 60 * options.cpu_minutes:
            print(f"Out of time before {case.name}, {case.setting}. Run again to go on.")
            break
        options.store.complete(case, peers)


if __name__ == "__main__":
    main()

"""treb against the stored peers, case by case."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
import protocol
from harness import add_jobs_option, finished, use_one_thread
from peers import store_arguments
from protocol import Case

import treb
from treb.engines import EFFORTS


def contest_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = store_arguments(description)
    parser.add_argument("--effort", choices=EFFORTS, default="normal")
    parser.add_argument(
        "--no-peers", dest="with_peers", action="store_false", help="run no peer that the store lacks"
    )
    add_jobs_option(parser)
    return parser


def treb_error(case: Case, effort: str) -> float:
    fill = treb.Imputer(effort=effort, verbose=False).fit_transform
    return float(np.mean([protocol.errors(case.truth, holed, fill(holed)).mean() for holed in case.copies]))


def contest(cases: list[Case], options: argparse.Namespace) -> pd.DataFrame:
    """A row for each case. Its best peer is the best of those that filled all its copies."""
    use_one_thread()
    for case in cases if options.with_peers else []:
        options.store.complete(case)
    longest_first = sorted(range(len(cases)), key=lambda place: -cases[place].truth.size)
    jobs = {place: partial(treb_error, cases[place], options.effort) for place in longest_first}
    rows = {}
    for place, error in finished(jobs, options.jobs):
        case = cases[place]
        peers = options.store.errors(case.copies)
        rows[place] = {
            "setting": case.setting,
            "table": case.name,
            "error": error,
            "peers": len(peers),
            "best peer": peers.idxmin() if len(peers) else None,
            "error / best peer": error / peers.min(),
            "error / HyperImpute": error / peers.get("hyperimpute", np.nan),
        }
        print(rows[place], flush=True)
    return pd.DataFrame.from_dict(rows, orient="index").sort_index().dropna(axis=1, how="all")

"""Error, time and memory by effort, with a fifth of the cells hidden completely at random."""

from functools import partial
from pathlib import Path

import pandas as pd
import protocol
from harness import (
    add_jobs_option,
    best_of,
    finished,
    peak_gigabytes,
    print_ratio,
    print_table,
    table_arguments,
    timed,
)

import treb
from treb.engines import EFFORTS
from treb.evaluation.baselines import Task, missforest

LARGE_TABLE = 4000  # rows
COSTS = {"quick": 1, "normal": 3, "MissForest": 6, "best": 20}  # rough, only to start the longest jobs first


def measure_treb(truth: pd.DataFrame, effort: str) -> dict[str, float]:
    imputer = treb.Imputer(effort=effort, verbose=False)
    runs = pd.DataFrame(one_run(imputer, truth, holed) for holed in protocol.holed_copies(truth))
    return runs.mean().to_dict() | {"peak GB": peak_gigabytes()}


def one_run(imputer: treb.Imputer, truth: pd.DataFrame, holed: pd.DataFrame) -> dict[str, float]:
    medians, seconds = timed(imputer.set_params(strategy="median").fit_transform, holed)
    means = imputer.set_params(strategy="mean").transform(holed)
    return {
        "error": protocol.errors(truth, holed, medians).mean(),
        "RMSE": protocol.rmse(truth, holed, means),
        "seconds": seconds,
    }


def time_missforest(truth: pd.DataFrame) -> dict[str, float]:
    return {"seconds": timed(missforest, Task(protocol.coded(protocol.holed_copies(truth)[0])))[1]}


def summarise(effort: str, results: pd.DataFrame, rows: pd.Series, peers: pd.DataFrame | None) -> None:
    """`results` has the imputer and the table as its index."""
    own, seconds, large = results.loc[effort].copy(), results.seconds.unstack(0), rows >= LARGE_TABLE
    if peers is not None:
        best = best_of(peers)
        own["error / best peer"], own["RMSE / best peer"] = own.error / best.error, own.RMSE / best.rmse
    if "MissForest" in seconds:
        own["time / MissForest"] = own.seconds / seconds.MissForest
    print(f'\neffort="{effort}"\n')
    print_table(own.reset_index(names="table"))
    for ratio in own.filter(like="/"):
        print_ratio(ratio, own[ratio])
    if peers is not None:
        theirs = peers.query("imputer == 'missforest'").set_index("table").error
        print_ratio(f"error / missforest's, from {LARGE_TABLE:,} rows", own.error[large] / theirs)
    parts = {"all tables": seconds, f"from {LARGE_TABLE:,} rows": seconds[large], "the rest": seconds[~large]}
    for other in seconds.columns.intersection(["MissForest", "normal"]).difference([effort]):
        sums = [
            f"{part} {each[effort].sum() / each[other].sum():.3f}"
            for part, each in parts.items()
            if len(each)
        ]
        print(f"summed time / {other}'s: {'; '.join(sums)}")


def main() -> None:
    parser = table_arguments(__doc__)
    parser.add_argument("--peers", type=Path, help="a CSV of table, imputer, error and rmse to compare with")
    parser.add_argument("--efforts", nargs="+", choices=EFFORTS, default=["normal"])
    parser.add_argument("--no-missforest", dest="missforest", action="store_false")
    parser.add_argument("--save", type=Path, help="a CSV to write the measurements to")
    add_jobs_option(parser)
    options = parser.parse_args()
    peers = pd.read_csv(options.peers) if options.peers else None
    tables = dict(protocol.tables(options.folder, options.tables))
    measures = {effort: partial(measure_treb, effort=effort) for effort in options.efforts}
    measures |= {"MissForest": time_missforest} if options.missforest else {}
    keys = [(imputer, name) for imputer in measures for name in tables]
    keys.sort(key=lambda key: -COSTS[key[0]] * tables[key[1]].size)
    jobs = {(imputer, name): partial(measures[imputer], tables[name]) for imputer, name in keys}
    found = {}
    for key, row in finished(jobs, options.jobs):
        found[key] = row
        print(*key, *(f"{field} {value:.3f}" for field, value in row.items()), sep=", ", flush=True)
    results = pd.DataFrame.from_dict(found, orient="index").sort_index()
    if options.save:
        results.to_csv(options.save, index_label=["imputer", "table"])
    for effort in options.efforts:
        summarise(effort, results, pd.Series({name: len(tables[name]) for name in sorted(tables)}), peers)


if __name__ == "__main__":
    main()

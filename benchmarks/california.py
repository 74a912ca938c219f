"""California Housing as in "Unmasking Trees for Tabular Data" (McCarter, 2025).

The set-up is that of Jolicoeur-Martineau et al. (2024): 80% of the rows, a fifth of their feature cells
hidden, the target given, and the MAE of all hidden cells after min-max scaling, over three seeds.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import protocol
import torch
from harness import add_jobs_option, finished, print_table
from sklearn.model_selection import train_test_split

import treb
from treb.engines import EFFORTS
from treb.evaluation.baselines import Task, missforest

TARGET, TRAINING_SHARE = "MedHouseVal", 0.8
PUBLISHED = {"MissForest": 0.0388, "UnmaskingTrees": 0.0497, "miceforest": 0.0560}


def split_and_hide(table: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """With the publication's random generators. A row that loses every feature is dropped."""
    truth, _ = train_test_split(table, train_size=TRAINING_SHARE, random_state=seed)
    features, generator = truth.columns.drop(TARGET), torch.Generator().manual_seed(seed)
    hidden = (
        torch.rand(len(truth), len(features), generator=generator, dtype=torch.float64).numpy()
        < protocol.RATE
    )
    holed, kept = truth[features].mask(hidden).join(truth[TARGET]), ~hidden.all(axis=1)
    return truth[kept], holed[kept]


def with_treb(holed: pd.DataFrame, effort: str) -> np.ndarray:
    return treb.Imputer(effort=effort, verbose=False).fit_transform(holed).to_numpy()


def with_missforest(holed: pd.DataFrame) -> np.ndarray:
    """As published: the trees' mean, not rounded."""
    task = Task(protocol.coded(holed), median=False)
    return task.to_table_units(missforest(task))


def scaled_mae(truth: pd.DataFrame, holed: pd.DataFrame, filled: np.ndarray) -> float:
    scorer, spans = protocol.scorer(truth, holed), np.ptp(truth.to_numpy(), axis=0)
    errors = [error.value / spans[place] for place, error in scorer.errors(filled).items()]
    return float(np.average(errors, weights=scorer.hidden.sum(axis=0)[scorer.columns]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder that holds california.csv")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--effort", choices=EFFORTS, default="normal")
    parser.add_argument("--no-peers", dest="with_peers", action="store_false")
    add_jobs_option(parser)
    options = parser.parse_args()
    [(_, table)] = protocol.tables(options.folder, ["california"])
    splits = [split_and_hide(table, seed) for seed in range(options.seeds)]
    fills = {"MissForest": with_missforest} if options.with_peers else {}
    fills["treb"] = partial(with_treb, effort=options.effort)
    jobs = {
        (name, seed): partial(fills[name], holed) for name in fills for seed, (_, holed) in enumerate(splits)
    }
    errors = {}
    for (name, seed), filled in finished(jobs, options.jobs):
        errors[name, seed] = scaled_mae(*splits[seed], filled)
        print(f"{name}, seed {seed}: {errors[name, seed]:.4f}", flush=True)
    measured = pd.Series(errors).groupby(level=0).agg(["mean", "sem"])
    results = measured.join(pd.Series(PUBLISHED, name="published"), how="outer")
    print_table(results.reset_index(names="imputer"), decimals=4)


if __name__ == "__main__":
    main()

"""Do pooled 95% confidence intervals cover the truth? Repeats each simulation with fresh tables.

Each repeat's results are added to a CSV, and a later run does only those that the CSV lacks.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from frame_peers import miceforest_draws, scikit_learn_draws
from harness import add_jobs_option, print_table, use_one_thread
from joblib import Parallel, delayed
from mice_peer import mice_draws
from simulations import LIMIT, SIMULATIONS, Estimand, Simulation, Tables

import treb

DRAWS, BATCH = 10, 25  # a batch of repeats shares one start of R
KEY = ["simulation", "rows", "seed"]
FIGURES = ["estimate", "std_error", "lower", "upper"]
FIELDS = [*KEY, "imputer", "method", "estimand", *FIGURES]

Repeats = dict[int, Tables]  # by seed
Completions = Iterator[dict[str, list[pd.DataFrame]]]  # for each repeat, each method's tables


def by_none(simulation: Simulation, repeats: Repeats) -> Completions:
    for complete, holed in repeats.values():
        yield {"no blanks": [complete], "complete cases": [substituted(holed).dropna(subset=list(complete))]}


def by_treb(simulation: Simulation, repeats: Repeats) -> Completions:
    settings = {"group": simulation.group, "structural": "fill", "censored": "fill", "verbose": False}
    for seed, (_, holed) in repeats.items():
        result = treb.impute(holed, random_state=seed, **settings)
        yield {"treb, one fill": [result.table.infer_objects()], "treb, draws": result.draw(DRAWS)}


def by_mice(simulation: Simulation, repeats: Repeats) -> Completions:
    tables = {seed: substituted(holed) for seed, (_, holed) in repeats.items()}
    return ({"mice": draws} for draws in mice_draws(tables, DRAWS))


def by_peer(name: str, draws: Callable[..., list[pd.DataFrame]]) -> Callable[..., Completions]:
    return lambda _, repeats: (
        {name: draws(substituted(holed), DRAWS, seed)} for seed, (_, holed) in repeats.items()
    )


IMPUTERS = {
    "none": by_none,
    "treb": by_treb,
    "mice": by_mice,
    "miceforest": by_peer("miceforest", miceforest_draws),
    "scikit-learn": by_peer("scikit-learn", scikit_learn_draws),
}


def substituted(holed: pd.DataFrame) -> pd.DataFrame:
    """The others know no intervals, so they get the usual stand-in: the limit over the root of 2."""
    return holed.replace(f"<{LIMIT}", LIMIT / 2**0.5).infer_objects()


def analyse(estimand: Estimand, tables: list[pd.DataFrame]) -> list[float]:
    """The FIGURES."""
    fits = [estimand.model(estimand.formula, table).fit(disp=False) for table in tables]
    if len(fits) > 1:
        return list(treb.pool(fits).set_index("term").loc[estimand.term, FIGURES])
    fit = fits[0]
    at = fit.model.exog_names.index(estimand.term)  # a Cox model's results have no names
    return list(np.column_stack([fit.params, fit.bse, fit.conf_int()])[at])


def run(name: str, rows: int, imputer: str, seeds: list[int]) -> pd.DataFrame:
    use_one_thread()
    warnings.simplefilter("ignore", treb.TrebWarning)
    simulation = SIMULATIONS[name]
    repeats = {seed: simulation.tables(np.random.default_rng(seed), rows) for seed in seeds}
    found = [
        (name, rows, seed, imputer, method, estimand.name, *analyse(estimand, tables))
        for seed, completed in zip(seeds, IMPUTERS[imputer](simulation, repeats), strict=True)
        for (method, tables), estimand in product(completed.items(), simulation.estimands)
    ]
    return pd.DataFrame(found, columns=FIELDS)


def summarise(runs: pd.DataFrame) -> pd.Series:
    """Each ± is one Monte Carlo standard error.

    The added bias is measured from the same repeat's estimate with no blanks. That takes out most of the
    repeat's luck, and any bias that the analysis has of its own.
    """
    covers = 100 * runs.truth.between(runs.lower, runs.upper)
    bias, added = ((runs.estimate - base) / runs.std_error.mean() for base in (runs.truth, runs.no_blanks))
    return pd.Series(
        {
            "Coverage, %": f"{covers.mean():.1f} ± {covers.sem():.1f}",
            "Bias": f"{bias.mean():+.2f} ± {bias.sem():.2f}",
            "Added bias": f"{added.mean():+.2f} ± {added.sem():.2f}",
            "Width": f"{(runs.upper - runs.lower).mean():.3f}",
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="the CSV of results; start a new one when treb changes")
    parser.add_argument("--simulations", nargs="+", choices=SIMULATIONS, default=list(SIMULATIONS))
    parser.add_argument("--rows", type=int, help="in place of each simulation's own")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--imputers", nargs="*", choices=list(IMPUTERS)[1:], default=["treb", "mice"])
    add_jobs_option(parser)
    options = parser.parse_args()
    sizes = {name: options.rows or SIMULATIONS[name].rows for name in options.simulations}
    imputers, store = ["none", *options.imputers], options.store

    if not store.exists():
        pd.DataFrame(columns=FIELDS).to_csv(store, index=False)
    done = set(pd.read_csv(store)[[*KEY, "imputer"]].itertuples(index=False, name=None))
    batches = [
        delayed(run)(name, rows, imputer, seeds)
        for first, (name, rows), imputer in product(range(0, options.repeats, BATCH), sizes.items(), imputers)
        for batch in [range(options.repeats)[first : first + BATCH]]
        if (seeds := [seed for seed in batch if (name, rows, seed, imputer) not in done])
    ]
    for found in Parallel(options.jobs, return_as="generator_unordered")(batches):
        found.to_csv(store, mode="a", header=False, index=False)

    stored, lines = pd.read_csv(store).query("seed < @options.repeats"), []
    for name, rows in sizes.items():
        for estimand in SIMULATIONS[name].estimands:
            runs = stored[(stored.estimand == estimand.name) & (stored.rows == rows)]
            no_blanks = runs[runs.method == "no blanks"].set_index("seed").estimate
            runs = runs.assign(truth=estimand.truth, no_blanks=runs.seed.map(no_blanks))
            for imputer in imputers:
                for method, own in runs[runs.imputer == imputer].groupby("method", sort=False):
                    lines.append({"Estimand": estimand.name, "Method": method, **summarise(own)})
    print_table(pd.DataFrame(lines))


if __name__ == "__main__":
    main()

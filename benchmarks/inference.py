"""Do pooled 95% confidence intervals cover the truth? Repeats each simulation with fresh tables."""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd
from frame_peers import miceforest_draws, scikit_learn_draws
from harness import print_table, use_one_thread
from simulations import SIMULATIONS, Estimand, Simulation

import treb

DRAWS = 10


def completions(simulation: Simulation, rows: int, seed: int, with_peers: bool) -> dict[str, list]:
    complete, holed = simulation.tables(np.random.default_rng(seed), rows)
    imputer = treb.Imputer(group=simulation.group, random_state=seed, verbose=False).fit(holed)
    tables = {
        "no blanks": [complete],
        "complete cases": [holed.dropna()],
        "treb, one fill": [imputer.transform(holed)],
        "treb, draws": imputer.draw(holed, DRAWS),
    }
    if with_peers:
        tables["miceforest"] = miceforest_draws(holed, DRAWS, seed)
        tables["scikit-learn"] = scikit_learn_draws(holed, DRAWS, seed)
    return tables


def analyse(estimand: Estimand, tables: list[pd.DataFrame]) -> dict[str, float]:
    fits = [estimand.model(estimand.formula, table).fit(disp=False) for table in tables]
    if len(fits) > 1:
        return dict(treb.pool(fits).set_index("term").loc[estimand.term])
    fit, term = fits[0], estimand.term
    lower, upper = fit.conf_int().loc[term]
    return {"estimate": fit.params[term], "std_error": fit.bse[term], "lower": lower, "upper": upper}


def repeat(simulation: Simulation, rows: int, repeats: int, with_peers: bool) -> Iterator[dict]:
    for seed in range(repeats):
        for method, tables in completions(simulation, rows, seed, with_peers).items():
            for estimand in simulation.estimands:
                found = analyse(estimand, tables)
                yield {
                    "estimand": estimand.name,
                    "method": method,
                    "covers": found["lower"] <= estimand.truth <= found["upper"],
                    "miss": found["estimate"] - estimand.truth,
                    "std_error": found["std_error"],
                    "width": found["upper"] - found["lower"],
                }


def summarise(runs: pd.DataFrame) -> pd.Series:
    """Each ± is one Monte Carlo standard error."""
    bias = runs.miss / runs.std_error.mean()
    return pd.Series(
        {
            "coverage, %": f"{100 * runs.covers.mean():.1f} ± {100 * runs.covers.sem():.1f}",
            "bias over standard error": f"{bias.mean():+.2f} ± {bias.sem():.2f}",
            "width": f"{runs.width.mean():.3f}",
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", nargs="+", choices=SIMULATIONS, default=list(SIMULATIONS))
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--no-peers", dest="with_peers", action="store_false")
    options = parser.parse_args()
    use_one_thread()
    for name in options.simulations:
        runs = pd.DataFrame(repeat(SIMULATIONS[name], options.rows, options.repeats, options.with_peers))
        print_table(runs.groupby(["estimand", "method"], sort=False).apply(summarise).reset_index())


if __name__ == "__main__":
    main()

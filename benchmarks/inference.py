"""Do pooled 95% confidence intervals cover the truth? Repeats each simulation with fresh tables."""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd
from frame_peers import miceforest_draws, scikit_learn_draws
from harness import print_table, use_one_thread
from mice_peer import mice_draws
from simulations import LIMIT, SIMULATIONS, Estimand, Simulation

import treb

DRAWS = 10
PEERS = {"miceforest": miceforest_draws, "scikit-learn": scikit_learn_draws}


def completions(
    simulation: Simulation, complete: pd.DataFrame, holed: pd.DataFrame, seed: int
) -> dict[str, list]:
    settings = {"structural": "fill", "censored": "fill", "random_state": seed, "verbose": False}
    result = treb.impute(holed, group=simulation.group, **settings)
    return {
        "no blanks": [complete],
        "complete cases": [substituted(holed).dropna()],
        "treb, one fill": [result.table.infer_objects()],
        "treb, draws": result.draw(DRAWS),
    }


def substituted(holed: pd.DataFrame) -> pd.DataFrame:
    """The others know no intervals, so they get the usual stand-in: the limit over the root of 2."""
    return holed.replace(f"<{LIMIT}", LIMIT / 2**0.5).infer_objects()


def analyse(estimand: Estimand, tables: list[pd.DataFrame]) -> dict[str, float]:
    fits = [estimand.model(estimand.formula, table).fit(disp=False) for table in tables]
    if len(fits) > 1:
        return dict(treb.pool(fits).set_index("term").loc[estimand.term])
    fit, term = fits[0], estimand.term
    at = fit.model.exog_names.index(term)  # a Cox model's results have no names
    (lower, upper), estimate, error = (np.asarray(each)[at] for each in (fit.conf_int(), fit.params, fit.bse))
    return {"estimate": estimate, "std_error": error, "lower": lower, "upper": upper}


def repeat(simulation: Simulation, rows: int, repeats: int, peers: list[str]) -> Iterator[dict]:
    pairs = [simulation.tables(np.random.default_rng(seed), rows) for seed in range(repeats)]
    plain = [substituted(holed) for _, holed in pairs]
    by_mice = mice_draws(plain, DRAWS) if "mice" in peers else []
    for seed, pair in enumerate(pairs):
        completed = completions(simulation, *pair, seed)
        completed |= {
            name: by_mice[seed] if name == "mice" else PEERS[name](plain[seed], DRAWS, seed) for name in peers
        }
        for method, tables in completed.items():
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
    parser.add_argument("--rows", type=int, help="in place of each simulation's own")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--peers", nargs="*", choices=["mice", *PEERS], default=["mice", *PEERS])
    options = parser.parse_args()
    use_one_thread()
    for name in options.simulations:
        simulation = SIMULATIONS[name]
        runs = pd.DataFrame(
            repeat(simulation, options.rows or simulation.rows, options.repeats, options.peers)
        )
        print_table(runs.groupby(["estimand", "method"], sort=False).apply(summarise).reset_index())


if __name__ == "__main__":
    main()

"""Random studies, each analysed once: does any kind of study get pooled intervals that miss the truth?

A study takes one choice of each of the TRAITS. Its truth is the estimate from a very long table of its kind.
Each study's results are added to a CSV, and a later run does only those that the CSV lacks.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from harness import print_table, use_one_thread
from mice_peer import mice_draws
from scipy.special import expit
from scipy.stats import t as student

import treb
from treb.evaluation.hiding import logistic_mask

DRAWS, BATCH, LONG_ROWS = 10, 25, 20_000
TRAITS = {
    "rows": (120, 250, 500),
    "outcome": ("number", "log-normal", "count", "0 or 1"),
    "exposure": ("number", "log-normal", "scale", "two labels", "three labels"),
    "effect": ("none", "weak", "strong"),
    "covariates": ("weak", "strong"),
    "form": ("linear", "linear", "interaction"),
    "clusters": ("none", "none", "stated", "not stated"),
    "derived": ("none", "none", "product", "bands"),
    "blanks": ("outcome", "exposure", "both apart", "both together", "dropout", "everywhere"),
    "mechanism": ("by chance", "by a covariate", "by a proxy of the outcome"),
    "order": ("shuffled", "shuffled", "by outcome", "by exposure", "sorted and numbered"),
}


class Study:
    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.traits = {name: choices[self.rng.integers(len(choices))] for name, choices in TRAITS.items()}
        self.complete = self.table(self.traits["rows"])
        self.holed = self.in_order(self.with_blanks(self.complete))

    def table(self, rows):
        rng, traits = self.rng, self.traits
        cluster = np.arange(rows) // 5
        shared = rng.standard_normal((2, rows))[:, cluster] * 0.8 * (traits["clusters"] != "none")
        weight, effect = {"weak": 0.2, "strong": 1}[traits["covariates"]], traits["effect"]
        z, w, noise = rng.standard_normal((3, rows))
        latent = weight * z + shared[0] + noise
        latent /= latent.std()
        scale, level = np.rint(3 + latent).clip(1, 5), np.digitize(latent, [-0.5, 0.5])
        x, dose = {  # as it is recorded, and as it acts
            "number": ((50 + 10 * latent).round(1), latent),
            "log-normal": (np.exp(2 + 0.7 * latent).round(2), latent),
            "scale": (scale, scale - 3),
            "two labels": (np.where(latent > 0.3, "yes", "no"), 2 * (latent > 0.3) - 1),
            "three labels": (np.array(["a", "b", "c"])[level], np.array([-1, 1, 0])[level]),
        }[traits["exposure"]]
        slope = {"none": 0, "weak": 0.3, "strong": 1.2}[effect]
        mean = (
            slope * dose * (1 + z / 2 * (traits["form"] == "interaction")) + weight * (z + w) / 2 + shared[1]
        )
        score = mean + rng.standard_normal(rows)
        y = {
            "number": (100 + 10 * score).round(1),
            "log-normal": np.exp(3 + score / 2).round(2),
            "count": rng.poisson(np.exp(1 + score / 4)),
            "0 or 1": (rng.random(rows) < expit(mean)).astype(int),
        }[traits["outcome"]]
        table = pd.DataFrame({"y": y, "x": x, "z": (20 + 3 * z).round(1), "w": (10 + w).round(2)})
        table["proxy"] = (y / y.std() + 1.5 * rng.standard_normal(rows)).round(2)
        table["site"] = rng.choice(["north", "south", "west"], rows)
        if traits["derived"] == "product":
            table["derived"] = (table.y * table.w).round(2)
        elif traits["derived"] == "bands":
            table["derived"] = np.where(table.y > table.y.mean(), "high", "low")
        return table.assign(cluster=[f"c{n}" for n in cluster]) if traits["clusters"] != "none" else table

    def with_blanks(self, table):
        rng, rate = self.rng, self.rng.uniform(0.15, 0.4)
        causes = {"by a covariate": table.z, "by a proxy of the outcome": table.proxy}
        cause = causes.get(self.traits["mechanism"], rng.standard_normal(len(table)))
        first, second, third, fourth = (logistic_mask(np.asarray(cause), rate, rng) for _ in range(4))
        blanks = {
            "outcome": {"y": first},
            "exposure": {"x": first},
            "both apart": {"y": first, "x": second},
            "both together": {"y": first, "x": first},
            "dropout": {"w": first & second & third, "x": first & second, "y": first},
            "everywhere": {"y": first, "x": second, "w": third, "site": fourth},
        }[self.traits["blanks"]]
        if "derived" in table:
            blanks["derived"] = blanks.get("y", False) | blanks.get("w", np.zeros(len(table), bool))
        return table.assign(**{name: table[name].mask(rows) for name, rows in blanks.items()})

    def in_order(self, holed):
        keys = {"by outcome": ["site", "y"], "by exposure": ["x", "y"], "sorted and numbered": ["y"]}
        order = self.traits["order"]
        holed = holed.sample(frac=1, random_state=self.seed)
        holed = holed.sort_values(keys.get(order, []), kind="stable").reset_index(drop=True)
        return holed.reset_index(names="X") if order == "sorted and numbered" else holed

    def fit(self, table):
        """The analysis, and the name of the exposure's last term in it."""
        traits = self.traits
        y = "np.log(y)" if traits["outcome"] == "log-normal" else "y"
        x = "np.log(x)" if traits["exposure"] == "log-normal" else "x"
        model = (smf.logit if traits["outcome"] == "0 or 1" else smf.ols)(
            f"{y} ~ w + {x} {'*' if traits['form'] == 'interaction' else '+'} z", table
        )
        errors = {"cov_type": "HC3"}
        if traits["clusters"] != "none":
            errors = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(table.cluster)[0]}}
        terms = [name for name in model.exog_names if name.startswith(x)]
        is_wanted = [(":" in name) == (traits["form"] == "interaction") for name in terms]
        return model.fit(disp=False, **errors), terms[is_wanted.index(True)]

    def by_treb(self):
        group = "cluster" if self.traits["clusters"] == "stated" else None
        return treb.impute(self.holed, group=group, structural="fill", verbose=False).draw(DRAWS)

    def judge(self, tables):
        """The pooled interval beside the truth, and the pooled estimate beside the one with no blanks."""
        fits = [self.fit(table)[0] for table in tables]
        before, term = self.fit(self.complete)
        pooled = treb.pool(fits).set_index("term").loc[term]
        truth = self.fit(Study(self.seed).table(LONG_ROWS))[0].params[term]
        moved = pooled.estimate - before.params[term]
        between = np.std([fit.params[term] for fit in fits], ddof=1) * (1 + 1 / len(fits)) ** 0.5
        return {
            "covers": pooled.lower <= truth <= pooled.upper,
            "covers with no blanks": abs(before.params[term] - truth) <= 1.96 * before.bse[term],
            "within the draws' spread": abs(moved) <= student.ppf(0.975, len(fits) - 1) * between + 1e-9,
            "added bias": moved / pooled.std_error * np.sign(truth),
        }


def run(imputer, seeds):
    studies = [Study(seed) for seed in seeds]
    if imputer == "treb":
        draws = (study.by_treb() for study in studies)
    else:  # mice's default methods know no clusters, and would take each one for a label
        tables = {study.seed: study.holed.drop(columns="cluster", errors="ignore") for study in studies}
        draws = (
            [table.combine_first(study.holed.filter(["cluster"])) for table in completed]
            for study, completed in zip(studies, mice_draws(tables, DRAWS), strict=True)
        )
    return pd.DataFrame(
        {"seed": study.seed, "imputer": imputer, **study.traits, **study.judge(tables)}
        for study, tables in zip(studies, draws, strict=True)
    )


def summarise(runs):
    row = {"Studies": runs.seed.nunique(), "No blanks": f"{100 * runs['covers with no blanks'].mean():.0f}"}
    for imputer, own in runs.groupby("imputer", sort=False):
        row[f"{imputer} covers"] = f"{100 * own.covers.mean():.1f}"
        row[f"{imputer}, spread"] = "{:.0f}".format(100 * own["within the draws' spread"].mean())
        row[f"{imputer}, bias"] = f"{own['added bias'].mean():+.2f}"
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="the CSV of results; start a new one when treb changes")
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=[0, 300], help="the first, and one past the last"
    )
    parser.add_argument("--imputers", nargs="*", choices=["treb", "mice"], default=["treb", "mice"])
    options = parser.parse_args()
    use_one_thread()
    warnings.simplefilter("ignore")
    store, seeds = options.store, range(*options.seeds)
    done = set(pd.read_csv(store)[["seed", "imputer"]].itertuples(False, None)) if store.exists() else set()
    for first in range(0, len(seeds), BATCH):
        for imputer in options.imputers:
            if batch := [seed for seed in seeds[first : first + BATCH] if (seed, imputer) not in done]:
                run(imputer, batch).to_csv(store, mode="a", header=not store.exists(), index=False)
    runs = pd.read_csv(store).query("seed in @seeds")
    kinds = [(f"{name}: {choice}", own) for name in TRAITS for choice, own in runs.groupby(name)]
    print_table(pd.DataFrame({"Kind": kind, **summarise(own)} for kind, own in [("all", runs), *kinds]))


if __name__ == "__main__":
    main()

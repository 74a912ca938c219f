"""Tables with a known truth and blanks that are missing at random: named simulations, and random studies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.signal import lfilter
from scipy.special import expit, ndtri
from scipy.stats import t as student

import treb
from treb.evaluation.hiding import logistic_mask

RATE, LIMIT = 0.3, 5
COVARIATES = [f"x{number}" for number in range(15)]

Tables = tuple[pd.DataFrame, pd.DataFrame]  # complete, and with blanks


@dataclass(frozen=True)
class Estimand:
    name: str
    formula: str
    term: str
    truth: float
    model: Callable[..., Any] = smf.ols


@dataclass(frozen=True)
class Simulation:
    tables: Callable[[np.random.Generator, int], Tables]
    estimands: tuple[Estimand, ...]
    group: str | None = None
    rows: int = 500


def _correlated(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    x = rng.standard_normal(rows)
    return x, 0.4 * x + np.sqrt(1 - 0.4**2) * rng.standard_normal(rows)


def _linear(rng: np.random.Generator, rows: int) -> Tables:
    """Blanks in the outcome and in a predictor, both likelier where a proxy of the outcome is high."""
    x, z = _correlated(rng, rows)
    y = 1 + 0.5 * x + 0.5 * z + rng.standard_normal(rows)
    table = pd.DataFrame({"y": y, "x": x, "z": z, "proxy": y + rng.standard_normal(rows)})
    blanks = {name: table[name].mask(logistic_mask(table.proxy, RATE, rng)) for name in ("y", "x")}
    return table, table.assign(**blanks)


def _logistic(rng: np.random.Generator, rows: int) -> Tables:
    """Blanks in a category of three labels, likelier where the outcome and a predictor are high."""
    x, z = _correlated(rng, rows)
    group = np.digitize(0.6 * x + rng.standard_normal(rows), [-0.5, 0.5])
    y = (rng.random(rows) < expit(-0.5 + 0.5 * x + 0.5 * z + 0.5 * group)).astype(int)
    table = pd.DataFrame({"y": y, "x": x, "z": z, "group": np.array(list("abc"))[group]})
    return table, table.assign(group=table.group.mask(logistic_mask(2 * y + x, RATE, rng)))


def _curved(rng: np.random.Generator, rows: int) -> Tables:
    """Blanks in a predictor that has a square and an interaction, likelier where the outcome is high."""
    x, z = _correlated(rng, rows)
    y = x + z + 0.5 * x * z + 0.5 * x**2 + rng.standard_normal(rows)
    table = pd.DataFrame({"y": y, "x": x, "z": z})
    return table, table.assign(x=table.x.mask(logistic_mask(y, RATE, rng)))


def group_sizes(rng: np.random.Generator, rows: int) -> np.ndarray:
    """Each row's group. Groups have 2 to 8 rows."""
    return np.repeat(np.arange(rows), rng.integers(2, 9, rows))[:rows]


def _clustered(rng: np.random.Generator, rows: int) -> Tables:
    """A random intercept, and a treatment given to whole groups. Blanks in the outcome follow a predictor."""
    (x, _), group = _correlated(rng, rows), group_sizes(rng, rows)
    treated = rng.integers(2, size=rows)[group]
    y = 0.5 * treated + x + 0.5 * x**2 + rng.standard_normal(rows)[group] + rng.standard_normal(rows)
    table = pd.DataFrame({"group": group, "y": y, "x": x, "treated": treated})
    return table, table.assign(y=table.y.mask(logistic_mask(x, RATE, rng)))


def _series(rng: np.random.Generator, rows: int) -> Tables:
    """A predictor that drifts down the rows, which nothing declares. Its blanks follow the outcome."""
    x = lfilter([0.6], [1, -0.8], rng.standard_normal(rows))
    table = pd.DataFrame({"y": 0.5 * x + rng.standard_normal(rows), "x": x})
    return table, table.assign(x=table.x.mask(logistic_mask(table.y.to_numpy(), RATE, rng)))


def _trial(rng: np.random.Generator, rows: int) -> Tables:
    """Four visits. After each, those who fare worse are likelier to leave for good: about 30% in all."""
    drug, level = rng.integers(2, size=rows), rng.standard_normal(rows)
    table = pd.DataFrame({"arm": np.where(drug, "drug", "control")})
    holed, gone = table.copy(), np.zeros(rows, bool)
    for visit in range(4):
        table[f"y{visit}"] = y = level - visit * (0.2 + drug / 6) + 0.6 * rng.standard_normal(rows)
        holed[f"y{visit}"] = np.where(gone, np.nan, y)
        gone |= rng.random(rows) < expit(-2.2 + 0.9 * y + 0.4 * drug)
        level += 0.4 * rng.standard_normal(rows)
    return table, holed


def _survival(rng: np.random.Generator, rows: int) -> Tables:
    """Proportional hazards, with blanks in a number and in a label. Both follow a third covariate."""
    x, z = _correlated(rng, rows)
    smoker = rng.random(rows) < expit(0.5 * x)
    death = rng.exponential(np.exp(-0.5 * x - 0.5 * z - 0.5 * smoker))
    end = rng.exponential(2, rows)
    table = pd.DataFrame({"years": np.minimum(death, end), "died": (death < end).astype(int), "x": x, "z": z})
    table["smoker"] = np.where(smoker, "yes", "no")
    return table, table.assign(
        **{name: table[name].mask(logistic_mask(z, RATE, rng)) for name in ("x", "smoker")}
    )


def _wide(rng: np.random.Generator, rows: int) -> Tables:
    """A binary outcome among 15 covariates, of which three have blanks that follow the outcome."""
    x = 0.5 * rng.standard_normal((rows, 1)) + 0.75**0.5 * rng.standard_normal((rows, len(COVARIATES)))
    y = (rng.random(rows) < expit(x[:, :4] @ [0.7, -0.5, 0.4, 0.3])).astype(int)
    table = pd.DataFrame(x, columns=COVARIATES).assign(y=y)
    blanks = {name: table[name].mask(logistic_mask(y + x[:, 3], RATE, rng)) for name in COVARIATES[:3]}
    return table, table.assign(**blanks)


def _limited(rng: np.random.Generator, rows: int) -> Tables:
    """A log-normal predictor with 30% below a detection limit, and a tenth blank besides."""
    x, z = _correlated(rng, rows)
    table = pd.DataFrame({"y": 0.5 * x + 0.5 * z + rng.standard_normal(rows), "z": z})
    table["crp"] = np.exp(x + np.log(LIMIT) - ndtri(RATE)).round(2)
    written = table.crp.astype(object).mask(table.crp < LIMIT, f"<{LIMIT}")
    return table, table.assign(crp=written.mask(logistic_mask(z, 0.1, rng)))


def _skipped_page(rng: np.random.Generator, rows: int) -> Tables:
    """Two related answers that are blank together, and of which the rest of the row says nothing."""
    a = rng.random(rows) < 0.5
    table = pd.DataFrame(
        {"age": rng.integers(18, 80, rows), "sex": rng.choice(["f", "m"], rows), "a": a * 1.0}
    )
    table["b"] = (rng.random(rows) < np.where(a, 0.75, 0.25)) * 1.0
    is_skipped = rng.random(rows) < 0.4
    return table, table.assign(a=table.a.mask(is_skipped), b=table.b.mask(is_skipped))


def _two_arms(rng: np.random.Generator, rows: int, effect: float) -> pd.DataFrame:
    arm = rng.permutation(np.repeat(["control", "drug"], rows // 2))
    before = rng.normal(50, 10, rows).round(1)
    y = (25 + 0.5 * before + effect * (arm == "drug") + rng.normal(0, 8, rows)).round(1)
    site, age = rng.choice(list("ABC"), rows), rng.integers(20, 70, rows)
    return pd.DataFrame({"arm": arm, "site": site, "age": age, "before": before, "y": y})


def _dropout(rng: np.random.Generator, table: pd.DataFrame, drug: float, control: float) -> pd.DataFrame:
    return table.assign(y=table.y.mask(rng.random(len(table)) < np.where(table.arm == "drug", drug, control)))


def _sorted_by_outcome(rng: np.random.Generator, rows: int) -> Tables:
    table = _two_arms(rng, rows, 0).assign(y=lambda table: (table.y > 50) * 1.0)
    return table, _dropout(rng, table, 0.4, 0.15).sort_values(["site", "arm", "y"], ignore_index=True)


def _sorted_by_change(rng: np.random.Generator, rows: int) -> Tables:
    holed = _dropout(rng, table := _two_arms(rng, rows, 0), 0.4, 0.15)
    return table, holed.loc[(holed.y - holed.before).sort_values().index].reset_index(drop=True)


def _sorted_then_numbered(rng: np.random.Generator, rows: int) -> Tables:
    holed = _dropout(rng, table := _two_arms(rng, rows, 0), 0.4, 0.15)
    return table, holed.sort_values("y", ignore_index=True).reset_index(names="X")


def _site_lost_an_arm(rng: np.random.Generator, rows: int) -> Tables:
    holed = _dropout(rng, table := _two_arms(rng, rows, 5), 0.25, 0.25)
    return table, holed.assign(y=holed.y.mask((holed.site == "C") & (holed.arm == "drug")))


def _no_dose_for_controls(rng: np.random.Generator, rows: int) -> Tables:
    holed = _dropout(rng, table := _two_arms(rng, rows, 5), 0.1, 0.4)
    return table, holed.assign(dose=np.where(holed.arm == "drug", rng.choice([10, 20, 40], rows), np.nan))


def _arm_effect(tables: Callable[..., Tables], name: str, truth: float, rows: int = 300) -> Simulation:
    return Simulation(tables, (Estimand(name, "y ~ arm + before", "arm[T.drug]", truth),), rows=rows)


def _cox(formula: str, table: pd.DataFrame) -> Any:
    return smf.phreg(formula, table, status="died")


def _mixed(formula: str, table: pd.DataFrame) -> Any:
    return smf.mixedlm(formula, table, groups="group")


SIMULATIONS = {
    "linear": Simulation(
        _linear, (Estimand("mean", "y ~ 1", "Intercept", 1), Estimand("slope", "y ~ x + z", "x", 0.5))
    ),
    "logistic": Simulation(
        _logistic, (Estimand("log odds ratio", "y ~ x + z + group", "group[T.c]", 1, smf.logit),)
    ),
    "curved": Simulation(_curved, (Estimand("interaction", "y ~ x * z + I(x ** 2)", "x:z", 0.5),)),
    "clustered": Simulation(
        _clustered, (Estimand("treatment", "y ~ treated + x + I(x ** 2)", "treated", 0.5, _mixed),), "group"
    ),
    "series": Simulation(_series, (Estimand("slope in a series", "y ~ x", "x", 0.5),), rows=200),
    "trial": Simulation(
        _trial, (Estimand("effect after dropout", "y3 ~ arm + y0", "arm[T.drug]", -0.5),), rows=300
    ),
    "cox": Simulation(
        _survival, (Estimand("log hazard ratio", "years ~ x + z + smoker", "x", 0.5, _cox),), rows=300
    ),
    "wide": Simulation(
        _wide,
        (Estimand("one of 15 covariates", "y ~ " + " + ".join(COVARIATES), "x0", 0.7, smf.logit),),
        rows=200,
    ),
    "limit": Simulation(
        _limited, (Estimand("slope with a limit", "y ~ np.log(crp) + z", "np.log(crp)", 0.5),), rows=300
    ),
    "page": Simulation(_skipped_page, (Estimand("skipped page", "b ~ a", "a", 0.5),)),
    "outcome": _arm_effect(_sorted_by_outcome, "sorted by outcome", 0),
    "change": _arm_effect(_sorted_by_change, "sorted by change", 0),
    "numbered": _arm_effect(_sorted_then_numbered, "sorted, then numbered", 0),
    "site": _arm_effect(_site_lost_an_arm, "one site lost an arm", 5),
    "dose": _arm_effect(_no_dose_for_controls, "no dose for controls", 5, rows=400),
}

LONG_ROWS = 20_000  # a study's truth is its estimate from so many rows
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

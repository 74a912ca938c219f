"""Tables with a known truth and about 30% of some columns missing at random, each with one named estimand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.signal import lfilter
from scipy.special import expit, ndtri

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

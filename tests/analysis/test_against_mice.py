"""Pooled results equal those of R's mice 3.15. Its numbers are kept here, and checked if R is there."""

import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import treb

FIELDS = ["estimate", "std_error", "df", "p_value", "lower", "upper"]
R_START = """
tables <- split(read.csv("long.csv"), ~ copy)
each <- function(fit) mice::as.mira(lapply(tables, fit))
row <- function(fits, term, ...) {
  found <- summary(mice::pool(fits), conf.int = TRUE, ...)
  unlist(found[found$term == term, c("estimate", "std.error", "df", "p.value", "2.5 %", "97.5 %")])
}
scalar <- function(found, n, k) {
  pooled <- mice::pool.scalar(found[1, ], found[2, ], n = n, k = k)
  c(pooled$qbar, sqrt(pooled$t), pooled$df)
}
linear <- each(function(t) lm(y ~ x + site, t))
logistic <- each(function(t) glm(event ~ x + site, binomial, t, epsilon = 1e-12))
cox <- each(function(t) survival::coxph(survival::Surv(days, event) ~ x + site, t, ties = "breslow"))
at <- data.frame(x = 1, site = "b")
"""


def completed_tables():
    """Made without a random generator, whose stream may change."""
    row = np.arange(60)
    tables = []
    for copy in range(5):
        x = np.sin(row**2 + copy * (row % 4 == 0)).round(3)
        y = (x + row % 3 / 3 + np.cos(row**3 + copy * (row % 5 == 0))).round(3)
        event, days = (np.sin(7.0 * row**2) + x / 2 > 0).astype(int), 1 + row * 37 % 61
        site = np.array(list("abc"))[row % 3]
        tables.append(
            pd.DataFrame({"copy": copy, "x": x, "y": y, "site": site, "event": event, "days": days})
        )
    return tables


def linear():
    return [smf.ols("y ~ x + site", table).fit() for table in completed_tables()]


def logistic():
    return [smf.logit("event ~ x + site", table).fit(disp=False) for table in completed_tables()]


def cox():
    return [smf.phreg("days ~ x + site", table, status="event").fit() for table in completed_tables()]


def row(results, term, fields=6, **options):
    return treb.pool(results, **options).set_index("term").loc[term, FIELDS[:fields]]


AT = pd.DataFrame({"x": [1], "site": ["b"]})
# Ours, and the same in R.
CASES = {
    "linear": (lambda: row(linear(), "x"), 'row(linear, "x")'),
    "odds ratio": (
        lambda: row(logistic(), "x", exponentiate=True),
        'row(logistic, "x", exponentiate = TRUE)',
    ),
    "hazard ratio": (lambda: row(cox(), "x", exponentiate=True), 'row(cox, "x", exponentiate = TRUE)'),
    "D1": (
        lambda: treb.pool_test(linear(), "site").iloc[0],
        "mice::D1(linear, each(function(t) lm(y ~ x, t)))$result[1:4]",
    ),
    "D1 of a logistic model": (
        lambda: treb.pool_test(logistic(), ["site", "x"]).iloc[0],
        "mice::D1(logistic)$result[1:4]",
    ),
    "prediction": (
        lambda: row([fit.get_prediction(AT) for fit in linear()], 0, fields=3, df=56),
        "scalar(sapply(linear$analyses, function(f) with(predict(f, at, se.fit = TRUE), c(fit, se.fit^2))), "
        "60, 4)",
    ),
    "Monte Carlo error": (
        lambda: treb.pool(linear()).mc_error,
        "with(mice::pool(linear)$pooled, sqrt(b / m))[c(1, 3, 4, 2)]",
    ),
    "contrast": (
        lambda: row([fit.t_test_pairwise("site") for fit in linear()], "c-b"),
        'row(each(function(t) lm(y ~ x + s, transform(t, s = relevel(factor(site), "b")))), "sc")',
    ),
    "marginal effect": (
        lambda: row([fit.get_margeff() for fit in logistic()], "x", fields=3),
        "scalar(sapply(logistic$analyses, function(f) { p <- fitted(f); b <- coef(f)[2]; w <- p * (1 - p); "
        "g <- b * colMeans(w * (1 - 2 * p) * model.matrix(f)) + c(0, mean(w), 0, 0); "
        "c(b * mean(w), g %*% vcov(f) %*% g) }), 60, 4)",
    ),
}
MICE = {
    "linear": [1.149322, 0.2179112, 7.839766, 0.0008024316, 0.645024, 1.653619],
    "odds ratio": [1.672316, 0.4447221, 32.78106, 0.2559365, 0.6765061, 4.13395],
    "hazard ratio": [1.4174, 0.3051816, 22.68775, 0.2649552, 0.7535398, 2.666112],
    "D1": [3.934826, 2.0, 25.48716, 0.03241498],
    "D1 of a logistic model": [1.426237, 3.0, 47.55858, 0.2467948],
    "prediction": [1.2888, 0.2509443, 26.22041],
    "Monte Carlo error": [0.0649013, 0.0516647, 0.06380456, 0.0676692],
    "contrast": [0.5497455, 0.2465289, 45.03484, 0.03078044, 0.05322138, 1.04627],
    "marginal effect": [0.1171604, 0.09651986, 30.81414],
}


@pytest.mark.parametrize("name", CASES)
def test_we_give_what_mice_gives(name):
    assert list(CASES[name][0]()) == pytest.approx(MICE[name], rel=1e-4)


def test_the_kept_numbers_are_those_of_mice(tmp_path):
    check = (
        'quit(status = !all(nzchar(sapply(c("mice", "mitml", "survival"), \\(p) system.file(package = p)))))'
    )
    if not os.environ.get("TREB_NEED_R") and (
        not shutil.which("Rscript") or subprocess.call(["Rscript", "-e", check])
    ):
        pytest.skip("needs R, with mice, mitml and survival")
    pd.concat(completed_tables()).to_csv(tmp_path / "long.csv", index=False)
    (tmp_path / "pool.R").write_text(R_START + "".join(f'cat({code}, "\\n")\n' for _, code in CASES.values()))
    lines = subprocess.check_output(["Rscript", "pool.R"], cwd=tmp_path, text=True).splitlines()
    for name, line in zip(CASES, lines, strict=True):
        assert list(map(float, line.split())) == pytest.approx(MICE[name], rel=1e-4), name

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula
import statsmodels.formula.api as smf

import treb


def test_a_worked_example():
    # Within 0.5; between 1, times 4/3; total 11/6; so 8/11 is due to the blanks. Degrees of freedom:
    # 2 / (8/11)**2 = 121/32 from the draws, and 21/23 * 20 * 3/11 = 1260/253 from the data.
    row = treb.pool([1, 2, 3], [0.4, 0.5, 0.6], df=20).iloc[0]
    df = 1 / (32 / 121 + 253 / 1260)
    assert (row.estimate, row.std_error, row.df) == pytest.approx((2, (11 / 6) ** 0.5, df))
    assert row.fmi == pytest.approx((8 / 3 + 2 / (df + 3)) / (8 / 3 + 1))
    assert row.mc_error == pytest.approx((1 / 3) ** 0.5)


def test_the_interval_and_the_p_value_follow_students_t():
    # Total 4 = 1 + 3/2 * 2, and 1 / (3/4)**2 = 16/9 degrees of freedom; with no variance within, exactly 1.
    assert treb.pool([0, 2], [1, 1]).df[0] == pytest.approx(16 / 9, rel=1e-4)
    cauchy = treb.pool([0, 2], [0, 0], level=0.5).iloc[0]
    assert (cauchy.lower, cauchy.upper) == pytest.approx((1 - 3**0.5, 1 + 3**0.5))
    assert cauchy.p_value == pytest.approx(2 / 3)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.standard_normal(90), "y": rng.standard_normal(90), "k": np.arange(90) % 3})


def test_an_estimate_equal_in_every_draw_keeps_its_own_interval(table):
    fit = smf.ols("y ~ x", table).fit()
    pooled = treb.pool([fit] * 5)
    assert list(pooled) == [
        "term",
        "estimate",
        "std_error",
        "lower",
        "upper",
        "df",
        "p_value",
        "fmi",
        "mc_error",
    ]
    assert pooled.term.tolist() == ["Intercept", "x"]
    assert pooled[["lower", "upper"]].to_numpy() == pytest.approx(fit.conf_int().to_numpy(), abs=1e-3)
    assert treb.pool([0.1] * 3, [4] * 3).upper[0] == pytest.approx(0.1 + 2 * 1.96, abs=1e-3)


def test_a_multinomial_models_rows_are_named_by_outcome_and_term(table):
    fit = smf.mnlogit("k ~ x", table.assign(k=10 * table.k)).fit(disp=False)
    pooled = treb.pool([fit, fit]).set_index("term")
    assert list(pooled.index) == ["10: Intercept", "10: x", "20: Intercept", "20: x"]
    assert pooled.estimate["20: x"] == pytest.approx(fit.params.loc["x", 1])
    assert pooled.std_error["10: x"] == pytest.approx(fit.bse.loc["x", 0])


def test_terms_are_matched_by_name():
    pooled = treb.pool([{"a": 1, "b": 10}, {"b": 20, "a": 3}], [{"a": 1, "b": 1}] * 2)
    assert dict(zip(pooled.term, pooled.estimate, strict=True)) == {"a": 2, "b": 15}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], [1]), "at least 2"),
        (([1, 2],), "statsmodels"),
        (([1, 2], [1]), "2 tables' estimates, but 1"),
        (([1, 2], [1, -1]), "negative"),
        (([{"a": 1}, {"b": 1}], [{"a": 1}, {"b": 1}]), "'a', 'b'"),
        ((object(),), "results must be a list"),
        (([1, 2], 1), "variances must be a list"),
        (({0: 1, 1: 2}, [1, 1]), "results must be a list"),
        (([[1, 2]] * 2, [np.eye(2)] * 2), "diagonal"),
        (([object()] * 2, [1, 1]), "must be numbers"),
        (([pd.Series([1, 2], ["a", "a"])] * 2,) * 2, "same name"),
    ],
)
def test_what_cannot_be_pooled_is_explained(arguments, message):
    with pytest.raises(treb.TrebError, match=message):
        treb.pool(*arguments)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_has_a_row_for_each_table(frame):
    pooled = treb.pool(frame({"a": [1, 2, 3], "b": [10, 20, 60]}), frame({"b": [1] * 3, "a": [1] * 3}))
    assert dict(zip(pooled.term, pooled.estimate, strict=True)) == {"a": 2, "b": 30}


def test_clustered_errors_have_only_their_clusters_degrees_of_freedom(table):
    fit = smf.ols("y ~ x", table).fit(cov_type="cluster", cov_kwds={"groups": table.k}, use_t=True)
    assert treb.pool([fit] * 3).df.tolist() == pytest.approx([3 / 5 * 2] * 2)


def test_contrasts_and_predictions_keep_their_clusters_or_ask_for_df(table):
    model, who = smf.ols("y ~ x + C(k)", table), np.arange(90) // 9
    normal, student = (
        model.fit(cov_type="cluster", cov_kwds={"groups": who}, use_t=t) for t in (False, True)
    )
    gee = smf.gee("y ~ x + C(k)", who, table).fit()
    for held in (student.t_test("x = 0"), student.t_test_pairwise("C(k)"), gee.get_margeff()):
        assert treb.pool([held] * 3).df[0] == pytest.approx(10 / 12 * 9)
    contrasts = [normal.t_test("x = 0"), normal.t_test_pairwise("C(k)"), gee.t_test("x = 0")]
    for result in (*contrasts, normal.get_prediction(table[:1])):
        with pytest.raises(treb.TrebError, match="set `df`"):
            treb.pool([result] * 3)
        assert treb.pool([result] * 3, df=9).df[0] == pytest.approx(10 / 12 * 9)
    for fit in (student, gee):  # whose predictions look just like those of a model without clusters
        with pytest.warns(treb.TrebWarning, match="86 residual degrees.*set `df`"):
            treb.pool([fit.get_prediction(table[:1])] * 3)


def test_a_mixed_models_variance_is_named_as_the_ratio_that_it_is(table):
    fit = smf.mixedlm("y ~ x", table.assign(y=3 * (table.y + table.k)), groups="k").fit()
    pooled = treb.pool([fit, fit])
    assert pooled.term.tolist() == ["Intercept", "x", "k Var / scale"]
    assert pooled.estimate[2] == pytest.approx(fit.cov_re.iloc[0, 0] / fit.scale)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("random", "complete_df"),  # of the intercept, size, x and a variance; nlme gives 8 and 79 for size and x
    [
        ({}, [8, 8, 79, 8]),
        ({"re_formula": "~x"}, [7, 7, 7, 7]),
        ({"vc_formula": {"class": "0 + C(k)"}}, [8, 8, 79, 8]),
    ],
)
def test_a_mixed_models_group_level_terms_count_the_groups(table, random, complete_df):
    school = np.arange(90) // 9
    table = table.assign(y=table.y + table.k + school % 3 * (2 + table.x), size=np.sqrt(school))
    fits = [smf.mixedlm("y ~ size + x", table, groups=school, **random).fit()] * 2
    expected = [(df + 1) / (df + 3) * df for df in complete_df]
    assert treb.pool(fits).df[:4].tolist() == pytest.approx(expected)
    assert treb.pool_test(fits, ["size", "x"]).df2[0] == pytest.approx(expected[1])
    assert treb.pool(fits, df=9).df[2] == pytest.approx(10 / 12 * 9)


@pytest.mark.parametrize("failed", [np.nan, np.inf])
def test_a_term_that_one_table_could_not_estimate_is_pointed_out(failed):
    with pytest.warns(treb.TrebWarning, match="for 'b', so"):
        pooled = treb.pool([{"a": 1, "b": 1}] * 2, [{"a": 1, "b": 1}, {"a": 1, "b": failed}])
    assert pooled.std_error.tolist() == pytest.approx([1, np.nan], nan_ok=True)


def test_cox_and_robust_terms_have_their_names(table):
    cox = smf.phreg("abs(y) ~ x + C(k)", table).fit()
    assert treb.pool([cox] * 2).term.tolist() == ["C(k)[T.1]", "C(k)[T.2]", "x"]
    robust = smf.ols("y ~ x", table).fit().get_robustcov_results("HC3")
    assert treb.pool([robust] * 2).term.tolist() == ["Intercept", "x"]


def test_a_gee_and_a_clustered_cox_model_count_their_clusters(table):
    table["who"] = np.arange(90) // 9
    gee, cox = smf.gee("y ~ x", "who", table).fit(), smf.phreg("abs(y) ~ x", table).fit(groups=table.who)
    assert [treb.pool([fit] * 3).df[0] for fit in (gee, cox)] == pytest.approx([10 / 12 * 9] * 2)


def test_a_contrast_is_tested_against_its_own_value(table):
    test = smf.ols("y ~ x", table).fit().t_test("x = 0.2")
    pooled = treb.pool([test] * 2).iloc[0]
    assert (pooled.estimate, pooled.p_value) == pytest.approx((test.effect[0], float(test.pvalue)), rel=0.01)


def test_a_multinomial_models_marginal_effects_and_test(table):
    fit = smf.mnlogit("k ~ x + y", table).fit(disp=False)
    effects = fit.get_margeff()
    pooled = treb.pool([effects] * 2).set_index("term")
    assert pooled.estimate["k=2: x"] == pytest.approx(effects.margeff[0, 2])
    test = treb.pool_test([fit] * 3, "y").iloc[0]
    wald = fit.wald_test(np.eye(6)[[2, 5]], scalar=True).statistic
    assert (test.df1, test.statistic) == pytest.approx((2, wald / 2))


@pytest.mark.parametrize("terms", ["k", "C(k)", ["C(k)[T.1]", "C(k)[T.2]"], ["k", "C(k)[T.2]"]])
@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
def test_with_nothing_missing_the_pooled_test_is_the_f_test(table, terms, engine, monkeypatch):
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", engine)
    fit = smf.ols("y ~ x * C(k)", table).fit()
    own, test = fit.f_test(np.eye(6)[1:3]), treb.pool_test([fit] * 5, terms).iloc[0]
    assert list(test) == pytest.approx([own.fvalue, 2, 85 / 87 * 84, own.pvalue], rel=0.01)
    assert treb.pool_test([fit] * 5, "k:x").df1[0] == 2


@pytest.mark.parametrize(("m", "df"), [(2, 50), (3, 3), (20, 3), (20, 1)])
def test_few_draws_or_rows_still_give_a_test(table, m, df):
    fits = [smf.ols("y ~ C(k)", table.assign(y=table.y + copy % 2 * table.k)).fit() for copy in range(m)]
    test = treb.pool_test(fits, "k", df=df).iloc[0]
    assert 0 < test.df2 < df
    assert 0 < test.p_value < 1


@pytest.mark.filterwarnings("ignore:The design matrix")
def test_what_cannot_be_tested_is_explained(table):
    fits = [smf.ols("y ~ x + I(2 * x)", table).fit()] * 2
    for terms, message in [("z", "no term 'z'.*'x'"), ([], "Name the term"), (["x", "I(2*x)"], "apart")]:
        with pytest.raises(treb.TrebError, match=message):
            treb.pool_test(fits, terms)
    with pytest.raises(treb.TrebError, match="pool_test"):
        treb.pool([fits[0].f_test("x = 0")] * 2)

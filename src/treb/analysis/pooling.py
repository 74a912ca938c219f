"""Rubin's rules: one estimate, interval or test from the same analysis of several completed tables.

The second half of the file reads the estimates out of statsmodels' results.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
from scipy import stats
from scipy.special import stdtridf

from treb.errors import TrebError, warn
from treb.settings import as_tuple
from treb.table.tables import result_table
from treb.util.arrays import FloatArray
from treb.util.wording import list_quoted

MAX_DF = 1e6  # stands for a normal reference, and keeps every figure finite

ByTerm = dict[Hashable, float]


def pool(
    results: Iterable[Any],
    variances: Iterable[Any] | None = None,
    *,
    df: float | None = None,
    level: float = 0.95,
    exponentiate: bool = False,
) -> Any:
    """Combine the analyses of the tables from `draw`.

    Parameters
    ----------
    results : one for each table
        Fitted statsmodels models, or what their `get_margeff`, `get_prediction`, `t_test` or
        `t_test_pairwise` give. Or, with `variances`, estimates: a number, a sequence, a dict or a Series.
        A data frame has a row for each table.
    variances : one for each table, optional
        The estimates' squared standard errors.
    df : float, optional
        The residual degrees of freedom of one analysis. By default a model's own, and unlimited with
        `variances`. Give it for contrasts and predictions, which do not record a model's clusters.
    level : float
        Of the confidence intervals.
    exponentiate : bool
        Whether to give odds, hazard or rate ratios. `std_error` and `mc_error` stay on the log scale.

    Returns a table of term, estimate, std_error, lower, upper, df (Barnard and Rubin's), p_value, fmi
    (the fraction of missing information) and mc_error (how much the estimate would vary with the seed).

    Examples
    --------
    >>> import treb
    >>> treb.pool([0.9, 1.1], variances=[0.06, 0.06])[["estimate", "std_error"]]
       estimate  std_error
    0       1.0        0.3
    """
    results = _at_least_two(results)
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise TrebError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    if variances is None:
        analyses = list(map(_read_result, results))
    else:
        variances = _by_table("variances", variances)
        if len(variances) != len(results):
            raise TrebError(
                f"There are {len(results)} tables' estimates, but {len(variances)} tables' variances."
            )
        analyses = list(map(Estimates, map(_by_term, results), map(_by_term, variances)))

    terms = list(analyses[0].values)
    nulls = np.array([analyses[0].nulls.get(term, 0) for term in terms])
    if df is None and analyses[0].is_prediction and analyses[0].df:
        warn(
            f"Predictions do not record clusters, so {analyses[0].df:,.0f} residual degrees of freedom were "
            "used. For a GEE or clustered errors, set `df` to the number of clusters less one."
        )
    complete_df = np.array([_complete_df(df, analyses, term) for term in terms])
    points = _to_matrix([analysis.values for analysis in analyses], terms)
    within = _to_matrix([analysis.variances for analysis in analyses], terms)
    if (within < 0).any():
        raise TrebError("A variance cannot be negative. Pass the estimates first, and then their variances.")
    finite = (np.isfinite(points) & np.isfinite(within)).all(axis=0)
    if failed := [term for term, usable in zip(terms, finite, strict=True) if not usable]:
        warn(
            f"Some table has no finite estimate or variance for {list_quoted(failed)}, so the result is NaN."
        )
    points[:, ~finite] = within[:, ~finite] = np.nan
    pooled = rubins_rules(points, within, complete_df, level, nulls)
    if exponentiate:
        with np.errstate(over="ignore"):
            pooled |= {name: np.exp(pooled[name]) for name in ("estimate", "lower", "upper")}
    return result_table({"term": terms, **pooled}, "pandas")


def pool_test(fits: Iterable[Any], terms: Any, *, df: float | None = None) -> Any:
    """Test that several coefficients are all zero, by the D1 Wald test of Li, Raghunathan and Rubin.

    Parameters
    ----------
    fits : a fitted statsmodels model for each table
    terms : a name or a list of names
        Each is a coefficient, or a term of the formula, such as a category, with all its coefficients.
    df : float, optional
        The residual degrees of freedom of one analysis. By default the model's own.

    Returns a table with one row: statistic (an F), df1, df2 (Reiter's, for small samples) and p_value.

    Examples
    --------
    >>> import pandas as pd, statsmodels.formula.api as smf, treb
    >>> tables = [pd.DataFrame({"site": list("aabbcc"), "y": [1, 2, 4, 5, 9, y]}) for y in (7, 8, 9)]
    >>> treb.pool_test([smf.ols("y ~ site", table).fit() for table in tables], "site")["df1"].tolist()
    [2]
    """
    fits = _at_least_two(fits)
    matrices, analyses = list(map(_covariance, fits)), list(map(_read_result, fits))
    names, tested = list(analyses[0].values), dict[Hashable, None]()
    for term in as_tuple(terms):
        if not (coefficients := _coefficients_of(fits[0], term, names)):
            raise TrebError(f"The model has no term {term!r}. Its coefficients are {list_quoted(names)}.")
        tested |= dict.fromkeys(coefficients)
    if not tested:
        raise TrebError("Name the term or the coefficients to test.")
    points = _to_matrix([analysis.values for analysis in analyses], names)[:, list(map(names.index, tested))]
    positions = (list(map(list(analysis.values).index, tested)) for analysis in analyses)
    within = np.mean(
        [matrix[np.ix_(kept, kept)] for matrix, kept in zip(matrices, positions, strict=True)], axis=0
    )
    m, k = points.shape  # tables and coefficients
    estimate, errors = points.mean(axis=0), np.sqrt(within.diagonal().clip(min=0))
    is_estimable = np.isfinite(points).all() and np.isfinite(within).all() and errors.all()
    if not is_estimable or np.linalg.matrix_rank(within / np.outer(errors, errors)) < k:
        raise TrebError(
            f"The models cannot tell {list_quoted(list(tested))} apart, or could not estimate them. "
            "Drop collinear terms, or merge sparse levels."
        )
    between = np.atleast_2d(np.cov(points - points[0], rowvar=False))
    increase = float((1 + 1 / m) * np.trace(np.linalg.solve(within, between)) / k)
    statistic = estimate @ np.linalg.solve(within, estimate) / k / (1 + increase)
    df2 = _denominator_df(increase, k, m, min(_complete_df(df, analyses, name) for name in tested))
    test = {"statistic": statistic, "df1": k, "df2": df2, "p_value": stats.f.sf(statistic, k, df2)}
    return result_table({name: np.array([value]) for name, value in test.items()}, "pandas")


def rubins_rules(
    estimates: FloatArray,
    variances: FloatArray,
    complete_df: FloatArray | float = MAX_DF,
    level: float = 0.95,
    nulls: FloatArray | float = 0,
) -> dict[str, FloatArray]:
    """Pool estimates and their variances, which are both (tables, terms)."""
    tables, estimate = len(estimates), estimates.mean(axis=0)
    monte_carlo = (estimates - estimates[0]).var(axis=0, ddof=1) / tables
    between = (tables + 1) * monte_carlo
    total = variances.mean(axis=0) + between
    due_to_blanks = between / np.where(total == 0, 1, total)
    observed_df = _small_sample_df(complete_df) * (1 - due_to_blanks)
    # Barnard and Rubin (1999), as a sum of reciprocals, which stays finite when every draw agrees.
    df = 1 / (due_to_blanks**2 / (tables - 1) + 1 / np.where(observed_df == 0, np.inf, observed_df))
    error = np.sqrt(total)
    margin = stats.t.ppf((1 + level) / 2, df) * error
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * stats.t.sf(np.abs((estimate - nulls) / error), df)
    return {
        "estimate": estimate,
        "std_error": error,
        "lower": estimate - margin,
        "upper": estimate + margin,
        "df": df,
        "p_value": p_value,
        "fmi": due_to_blanks + (1 - due_to_blanks) * 2 / (df + 3),
        "mc_error": np.sqrt(monte_carlo),
    }


def _small_sample_df(complete_df: Any) -> Any:
    return (complete_df + 1) / (complete_df + 3) * complete_df


def _denominator_df(increase: float, k: int, m: int, complete_df: float) -> float:
    """Return Reiter's (2007) df for k terms, m tables and a mean relative `increase` in variance."""
    t, v, share = k * (m - 1), float(_small_sample_df(complete_df)), increase / (1 + increase)
    if t <= 4:
        large_sample = 2 * share**2 / (t * (1 + 1 / k))  # Li, Raghunathan and Rubin's, as a reciprocal
    else:
        a = increase * t / (t - 2)
        less_2, less_4 = v - 2 * (1 + a), v - 4 * (1 + a)
        if less_4 > 0:
            second_order = (
                less_2 / ((1 + a) ** 2 * less_4)
                + 8 * less_2 / ((1 + a) * less_4**2)
                + 4 / ((1 + a) * less_4)
                + 4 / (less_4 * less_2)
                + 16 * less_2 / less_4**3
                + 8 / less_4**2
            )
            return 4 + 1 / (1 / less_4 + a**2 * second_order / (t - 4))
        large_sample = a**2 / (4 * a**2 + (t - 4) * (1 + a) ** 2)
    # Reiter's has no value with so few draws or rows, so the two are joined as Barnard and Rubin join them.
    return 1 / (large_sample + 1 / (v * (1 - share)))


def _complete_df(stated: float | None, analyses: list["Estimates"], term: Hashable) -> float:
    if stated is None and any(analysis.df is None for analysis in analyses):
        raise TrebError(
            "These results do not hold their model's degrees of freedom, so set `df`: the number of clusters "
            "less one for a mixed model, a GEE or clustered errors, and otherwise the model's `df_resid`."
        )
    df = min(each.df_by_term.get(term, each.df or 0) for each in analyses) if stated is None else stated
    if not (isinstance(df, Real) and float(df) > 0):
        raise TrebError(f"The residual degrees of freedom must be positive, not {df!r}.")
    return min(float(df), MAX_DF)


def _at_least_two(results: Any) -> list[Any]:
    listed = _by_table("results", results)
    if len(listed) < 2:
        raise TrebError(f"Pooling needs the results of at least 2 tables, not {len(listed)}.")
    return listed


def _by_table(what: str, results: Any) -> list[Any]:
    if isinstance(frame := nw.from_native(results, pass_through=True), nw.DataFrame):
        return frame.rows(named=True)
    if not isinstance(results, Iterable) or isinstance(results, Mapping):
        raise TrebError(f"The {what} must be a list, with an entry for each completed table.")
    return list(results)


def _to_matrix(tables: list[ByTerm], terms: list[Hashable]) -> FloatArray:
    for numbers in tables:
        if lacking := sorted(set(numbers) ^ set(terms), key=str):
            raise TrebError(
                f"All estimates and variances need the same terms, but not all have {list_quoted(lacking)}. "
                "Terms without names are counted from 0."
            )
    return np.array([[numbers[term] for term in terms] for numbers in tables])


@dataclass(frozen=True)
class Estimates:
    """The result of analysing one completed table."""

    values: ByTerm
    variances: ByTerm
    df: float | None = np.inf  # residual; None if the result does not hold them
    is_prediction: bool = False  # whose df are those of the rows, even in a clustered model
    nulls: Mapping[Hashable, float] = field(default_factory=dict)  # what a contrast is tested against
    df_by_term: Mapping[Hashable, float] = field(default_factory=dict)  # in place of `df`, in a mixed model


def _read_result(result: Any) -> Estimates:
    """Read a fitted statsmodels model, or its marginal effects, predictions or contrasts."""
    if hasattr(result, "params") and hasattr(result, "bse"):
        names = _coefficient_names(result)
        estimates = _with_std_errors(names, result.params, result.bse, _residual_df(result))
        is_mixed = hasattr(result, "k_fe")
        return replace(estimates, df_by_term=_between_within_df(result.model, names) if is_mixed else {})
    if hasattr(result, "margeff"):
        names = list(map(_flat_name, result.summary_frame().index))
        return _with_std_errors(names, result.margeff, result.margeff_se, _residual_df(result.results))
    if hasattr(result, "contrast_labels"):
        # Pairwise contrasts keep no degrees of freedom, but their p-values imply them.
        pairs = result.result_frame
        return _with_std_errors(pairs.index, pairs["coef"], pairs["std err"], _implied_df(pairs))
    if getattr(result, "effect", None) is not None:
        return _read_contrasts(result)
    if hasattr(result, "predicted") and hasattr(result, "se"):
        rows = getattr(result, "row_labels", None)
        rows = range(np.size(result.predicted)) if rows is None else rows
        # A linear model's predictions are normal, and not Student's, only if its errors are robust.
        is_robust = hasattr(result, "se_obs") and not result.dist_args
        df = None if is_robust else getattr(result, "df", None)
        return replace(_with_std_errors(rows, result.predicted, result.se, df), is_prediction=True)
    raise TrebError(
        "Pass fitted statsmodels models, or their marginal effects, predictions or `t_test` contrasts. Or "
        "pass estimates and then their variances. For a test of several coefficients, use `treb.pool_test`."
    )


def _covariance(fit: Any) -> FloatArray:
    """Return the covariance matrix, in the order of the fit's estimates."""
    if not hasattr(fit, "cov_params"):
        raise TrebError("A pooled test needs fitted statsmodels models, one for each completed table.")
    return np.asarray(fit.cov_params(), float)


def _coefficients_of(fit: Any, term: Hashable, names: Sequence[Hashable]) -> list[Hashable]:
    """Return a coefficient, or all those of a formula's term: `site` finds site[T.b] and C(site)[T.c]."""
    if term in names:
        return [term]
    data = getattr(getattr(fit, "model", None), "data", None)
    design: Any = getattr(data, "model_spec", None) or getattr(data, "design_info", None)
    spans = getattr(design, "term_name_slices", None) or getattr(
        design, "term_slices", {}
    )  # patsy, formulaic
    by_term = {str(name): design.column_names[span] for name, span in spans.items()}
    wanted = _factors(str(term))
    exact = [columns for name, columns in by_term.items() if _factors(name) == wanted]
    bare = [
        columns for name, columns in by_term.items() if set(map(_variable_name, _factors(name))) == wanted
    ]
    matched = {column for columns in exact or bare for column in columns}
    # A multinomial model has each coefficient once for every outcome.
    return [name for name in names if name in matched or str(name).partition(": ")[2] in matched]


def _residual_df(fit: Any) -> float:
    """Return the residual df. Clustered errors count clusters in place of rows, and Cox models events."""
    model = getattr(fit, "model", None)
    if clusters := getattr(model, "num_group", None):
        return max(clusters - 1.0, 1)
    if hasattr(model, "surv"):
        if (groups := getattr(model, "groups", None)) is not None:
            return max(len(np.unique(groups)) - 1.0, 1)
        return max(float(np.sum(fit.model.status)) - np.size(fit.params), 1)
    return float(getattr(fit, "df_resid_inference", None) or getattr(fit, "df_resid", None) or np.inf)


def _between_within_df(model: Any, names: Sequence[Hashable]) -> ByTerm:
    """Return the df of a mixed model's terms. Those that random effects could absorb count groups, not rows.

    They are the terms that are constant within groups, those with random slopes, and the variances.
    """
    unexplained = np.zeros(model.k_fe)
    for group, fixed in enumerate(model.exog_li):
        random = np.c_[np.ones(len(fixed)), model.exog_re_li[group] if model.k_re else fixed[:, :0]]
        unexplained += np.square(fixed - random @ np.linalg.lstsq(random, fixed)[0]).sum(axis=0)
    is_within = unexplained > 1e-20 * np.square(model.exog).sum(axis=0)
    between, within = model.n_groups - (~is_within).sum(), model.nobs - model.n_groups - is_within.sum()
    varying = set(compress(names, is_within))
    return {name: float(max(within if name in varying else between, 1)) for name in names}


def _factors(term: str) -> set[str]:
    return set("".join(term.split()).split(":"))


def _variable_name(factor: str) -> str:
    """Return `site` for `C(site, Treatment("b"))`."""
    return factor[2:-1].partition(",")[0] if factor.startswith("C(") else factor


def _flat_name(name: Hashable) -> Hashable:
    return ": ".join(map(str, name)) if isinstance(name, tuple) else name


def _coefficient_names(fit: Any) -> list[Hashable]:
    if np.ndim(fit.params) == 2:
        # A multinomial model has a column for each outcome but the first, and only its intervals name them.
        terms, outcomes = np.shape(fit.params)
        positions = [(outcome + 1, term) for outcome in range(outcomes) for term in range(terms)]
        return list(map(_flat_name, getattr(fit.conf_int(), "index", positions)))
    names = list(_by_term(fit.params))
    model = getattr(fit, "model", None)
    is_named = hasattr(getattr(getattr(model, "data", None), "orig_exog", None), "columns")
    if is_named and not hasattr(fit.params, "items") and len(fit.model.exog_names) == len(names):
        names = list(fit.model.exog_names)  # Cox and robust results hold bare arrays
    # A mixed model's params go on to its random effects' variances, as multiples of the residual one.
    fixed = getattr(fit, "k_fe", len(names))
    return [name if position < fixed else f"{name} / scale" for position, name in enumerate(names)]


def _implied_df(pairs: Any) -> float | None:
    if "t" not in pairs:
        return None
    t, p_value = pairs.loc[(pairs["t"].abs() - 2).abs().idxmin(), ["t", "P>|t|"]]
    df = stdtridf(p_value / 2, -abs(t))
    return float(np.round(df, 3)) if 0 < df < np.inf else None


def _read_contrasts(test: Any) -> Estimates:
    names = test.c_names
    estimates = _with_std_errors(names, test.effect, test.sd, getattr(test, "df_denom", None))
    nulls = np.ravel(test.effect) - np.ravel(test.statistic) * np.ravel(test.sd)  # which it does not keep
    return replace(estimates, nulls=dict(zip(names, nulls.tolist(), strict=True)))


def _with_std_errors(names: Iterable[Hashable], values: Any, errors: Any, df: float | None) -> Estimates:
    names = list(names)
    if len(set(names)) < len(names):
        raise TrebError("Two terms of one result have the same name.")
    estimates = dict(zip(names, np.ravel(values, order="F").tolist(), strict=True))
    variances = dict(zip(names, np.ravel(np.square(errors), order="F").tolist(), strict=True))
    return Estimates(estimates, variances, df)


def _by_term(numbers: Any) -> ByTerm:
    if np.ndim(np.squeeze(numbers)) > 1:
        raise TrebError(
            "Each table needs one number for each term. Of a covariance matrix, pass the diagonal."
        )
    pairs = list(numbers.items() if hasattr(numbers, "items") else enumerate(np.ravel(numbers)))
    try:
        by_term = {term: float(number) for term, number in pairs}
    except (TypeError, ValueError):
        raise TrebError("With variances, both they and the estimates must be numbers.") from None
    if len(by_term) < len(pairs):
        raise TrebError("Two terms of one result have the same name.")
    return by_term

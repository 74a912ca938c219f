"""Rubin's rules: one estimate, interval or test from the same analysis of several completed tables."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
from scipy import stats

from treb.analysis.estimates import ByTerm, coefficients_of, covariance, of_numbers, of_result
from treb.errors import TrebError, warn
from treb.settings import as_tuple
from treb.table.tables import result_table
from treb.util.arrays import FloatArray
from treb.util.wording import list_quoted

LARGEST_DF = 1e6  # stands for a normal reference, and keeps every figure finite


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
        The residual degrees of freedom of one analysis. By default a model's own, or else unlimited.
    level : float
        Of the confidence intervals.
    exponentiate : bool
        Whether to give odds, hazard or rate ratios. `std_error` stays that of their logarithms.

    Returns a table of term, estimate, std_error, lower, upper, df (Barnard and Rubin's), p_value and fmi
    (the fraction of missing information).

    Examples
    --------
    >>> import treb
    >>> treb.pool([0.9, 1.1], variances=[0.06, 0.06])[["estimate", "std_error"]]
       estimate  std_error
    0       1.0        0.3
    """
    results = _results(results)
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise TrebError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    if variances is None:
        found = list(map(of_result, results))
    elif len(spreads := _by_table("variances", variances)) == len(results):
        found = list(map(of_numbers, results, spreads))
    else:
        raise TrebError(f"There are {len(results)} tables' estimates, but {len(spreads)} tables' variances.")

    terms, df = list(found[0].values), _complete_df(df, [each.df for each in found])
    points = _aligned([each.values for each in found], terms)
    within = _aligned([each.variances for each in found], terms)
    if (within < 0).any():
        raise TrebError("A variance cannot be negative. Pass the estimates first, and then their variances.")
    finite = (np.isfinite(points) & np.isfinite(within)).all(axis=0)
    if failed := [term for term, usable in zip(terms, finite, strict=True) if not usable]:
        warn(
            f"Some table has no finite estimate or variance for {list_quoted(failed)}, so the result is NaN."
        )
    points[:, ~finite] = within[:, ~finite] = np.nan
    pooled = combine(points, within, df, level, np.array([found[0].nulls.get(term, 0) for term in terms]))
    if exponentiate:
        with np.errstate(over="ignore"):
            pooled |= {field: np.exp(pooled[field]) for field in ("estimate", "lower", "upper")}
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
    fits = _results(fits)
    matrices, found = list(map(covariance, fits)), list(map(of_result, fits))
    names, tested = list(found[0].values), dict[Hashable, None]()
    for term in as_tuple(terms):
        if not (coefficients := coefficients_of(fits[0], term, names)):
            raise TrebError(f"The model has no term {term!r}. Its coefficients are {list_quoted(names)}.")
        tested |= dict.fromkeys(coefficients)
    if not tested:
        raise TrebError("Name the term or the coefficients to test.")
    points = _aligned([each.values for each in found], names)[:, list(map(names.index, tested))]
    places = (list(map(list(each.values).index, tested)) for each in found)
    within = np.mean([matrix[np.ix_(at, at)] for matrix, at in zip(matrices, places, strict=True)], axis=0)
    (m, k), estimate, errors = points.shape, points.mean(axis=0), np.sqrt(within.diagonal().clip(min=0))
    if not (np.isfinite(points).all() and np.isfinite(within).all() and errors.all()) or (
        np.linalg.matrix_rank(within / np.outer(errors, errors)) < k
    ):
        raise TrebError(
            f"The models cannot tell {list_quoted(list(tested))} apart, or could not estimate them."
        )
    between = np.atleast_2d(np.cov(points - points[0], rowvar=False))
    increase = float((1 + 1 / m) * np.trace(np.linalg.solve(within, between)) / k)
    statistic = estimate @ np.linalg.solve(within, estimate) / k / (1 + increase)
    df2 = _denominator_df(increase, k, m, _complete_df(df, [each.df for each in found]))
    test = {"statistic": statistic, "df1": k, "df2": df2, "p_value": stats.f.sf(statistic, k, df2)}
    return result_table({name: np.array([value]) for name, value in test.items()}, "pandas")


def combine(
    estimates: FloatArray,
    variances: FloatArray,
    complete_df: float = LARGEST_DF,
    level: float = 0.95,
    nulls: FloatArray | float = 0,
) -> dict[str, FloatArray]:
    """The estimates and their variances are (tables, terms)."""
    tables, estimate = len(estimates), estimates.mean(axis=0)
    between = (1 + 1 / tables) * (estimates - estimates[0]).var(axis=0, ddof=1)
    total = variances.mean(axis=0) + between
    due_to_blanks = between / np.where(total == 0, 1, total)
    observed_df = _adjusted(complete_df) * (1 - due_to_blanks)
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
    }


def _adjusted(complete_df: float) -> float:
    return (complete_df + 1) / (complete_df + 3) * complete_df


def _denominator_df(increase: float, k: int, m: int, complete_df: float) -> float:
    """Reiter (2007). `increase` is the mean relative increase in variance that is due to the blanks."""
    t, v, share = k * (m - 1), _adjusted(complete_df), increase / (1 + increase)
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


def _complete_df(stated: float | None, own: list[float]) -> float:
    df = min(own) if stated is None else stated
    if not (isinstance(df, Real) and float(df) > 0):
        raise TrebError(f"The residual degrees of freedom must be positive, not {df!r}.")
    return min(float(df), LARGEST_DF)


def _results(given: Any) -> list[Any]:
    if len(results := _by_table("results", given)) < 2:
        raise TrebError(f"Pooling needs the results of at least 2 tables, not {len(results)}.")
    return results


def _by_table(what: str, given: Any) -> list[Any]:
    if isinstance(frame := nw.from_native(given, pass_through=True), nw.DataFrame):
        return frame.rows(named=True)
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise TrebError(f"The {what} must be a list, with an entry for each completed table.")
    return list(given)


def _aligned(tables: list[ByTerm], terms: list[Hashable]) -> FloatArray:
    for numbers in tables:
        if odd := sorted(set(numbers) ^ set(terms), key=str):
            raise TrebError(
                f"All estimates and variances need the same terms, but not all have {list_quoted(odd)}. "
                "Terms without names are counted from 0."
            )
    return np.array([[numbers[term] for term in terms] for numbers in tables])

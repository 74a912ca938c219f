"""Rubin's rules: one estimate and interval from the same analysis of several completed tables."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
from scipy import stats

from treb.arrays import FloatArray
from treb.errors import TrebError, warn
from treb.table.schema import listed
from treb.table.tables import result_table

LARGEST_DF = 1e6  # stands for a normal reference, and keeps every figure finite


def pool(
    results: Iterable[Any],
    variances: Iterable[Any] | None = None,
    *,
    df: float | None = None,
    level: float = 0.95,
) -> Any:
    """Combine the analyses of the tables from `draw`.

    Parameters
    ----------
    results : one for each table
        Fitted statsmodels models. Or, with `variances`, estimates: a number, a sequence, a dict or a Series.
        A data frame has a row for each table.
    variances : one for each table, optional
        The estimates' squared standard errors.
    df : float, optional
        The residual degrees of freedom of one analysis. By default a model's own, or else unlimited.
    level : float
        Of the confidence intervals.

    Returns a table of term, estimate, std_error, lower, upper, df (Barnard and Rubin's), p_value and fmi
    (the fraction of missing information).

    Examples
    --------
    >>> import treb
    >>> treb.pool([0.9, 1.1], variances=[0.06, 0.06])[["estimate", "std_error"]]
       estimate  std_error
    0       1.0        0.3
    """
    results = _by_table("results", results)
    if len(results) < 2:
        raise TrebError(f"Pooling needs the results of at least 2 tables, not {len(results)}.")
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise TrebError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    if variances is None:
        if not all(hasattr(result, "params") and hasattr(result, "bse") for result in results):
            raise TrebError("Pass fitted statsmodels results, or estimates and then their variances.")
        df = min(map(_residual_df, results)) if df is None else df
        estimates = [_of_model(result, result.params) for result in results]
        spreads = [_of_model(result, result.bse**2) for result in results]
    else:
        estimates, spreads = (
            list(map(_by_term, results)),
            list(map(_by_term, _by_table("variances", variances))),
        )
    if len(spreads) != len(estimates):
        raise TrebError(
            f"There are {len(estimates)} tables' estimates, but {len(spreads)} tables' variances."
        )
    if df is not None and not (isinstance(df, Real) and float(df) > 0):
        raise TrebError(f"The residual degrees of freedom must be positive, not {df!r}.")

    terms = list(estimates[0])
    points, within = _aligned(estimates, terms), _aligned(spreads, terms)
    if (within < 0).any():
        raise TrebError("A variance cannot be negative. Pass the estimates first, and then their variances.")
    finite = (np.isfinite(points) & np.isfinite(within)).all(axis=0)
    if failed := [term for term, usable in zip(terms, finite, strict=True) if not usable]:
        warn(f"Some table has no finite estimate or variance for {listed(failed)}, so the result is NaN.")
    points[:, ~finite] = within[:, ~finite] = np.nan
    pooled = _combine(points, within, min(df or LARGEST_DF, LARGEST_DF), level)
    return result_table({"term": terms, **pooled}, "pandas")


def _by_table(what: str, given: Any) -> list[Any]:
    if isinstance(frame := nw.from_native(given, pass_through=True), nw.DataFrame):
        return frame.rows(named=True)
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise TrebError(f"The {what} must be a list, with an entry for each completed table.")
    return list(given)


def _residual_df(result: Any) -> float:
    """With clustered errors, statsmodels counts the clusters in place of the rows."""
    return float(getattr(result, "df_resid_inference", None) or getattr(result, "df_resid", np.inf))


def _of_model(result: Any, numbers: Any) -> dict[Hashable, float]:
    if np.ndim(numbers) < 2:
        by_term = _by_term(numbers)
        # A mixed model's params go on to its random effects' variances, as multiples of the residual one.
        fixed = getattr(result, "k_fe", len(by_term))
        return {
            term if place < fixed else f"{term} / scale": by_term[term] for place, term in enumerate(by_term)
        }
    # A multinomial model has a column for each outcome but the first, and only its intervals name them.
    terms, outcomes = np.shape(numbers)
    places = [(outcome + 1, term) for outcome in range(outcomes) for term in range(terms)]
    names = (f"{outcome}: {term}" for outcome, term in getattr(result.conf_int(), "index", places))
    return dict(zip(names, np.ravel(numbers, order="F").tolist(), strict=True))


def _by_term(numbers: Any) -> dict[Hashable, float]:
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


def _aligned(tables: list[dict[Hashable, float]], terms: list[Hashable]) -> FloatArray:
    for numbers in tables:
        if odd := sorted(set(numbers) ^ set(terms), key=str):
            raise TrebError(
                f"All estimates and variances need the same terms, but not all have {listed(odd)}. "
                "Terms without names are counted from 0."
            )
    return np.array([[numbers[term] for term in terms] for numbers in tables])


def _combine(
    estimates: FloatArray, variances: FloatArray, complete_df: float, level: float
) -> dict[str, FloatArray]:
    """Both arrays are (tables, terms)."""
    tables, estimate = len(estimates), estimates.mean(axis=0)
    between = (1 + 1 / tables) * (estimates - estimates[0]).var(axis=0, ddof=1)
    total = variances.mean(axis=0) + between
    due_to_blanks = between / np.where(total == 0, 1, total)
    observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - due_to_blanks)
    # Barnard and Rubin (1999), as a sum of reciprocals, which stays finite when every draw agrees.
    df = 1 / (due_to_blanks**2 / (tables - 1) + 1 / np.where(observed_df == 0, np.inf, observed_df))
    error = np.sqrt(total)
    margin = stats.t.ppf((1 + level) / 2, df) * error
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * stats.t.sf(np.abs(estimate / error), df)
    return {
        "estimate": estimate,
        "std_error": error,
        "lower": estimate - margin,
        "upper": estimate + margin,
        "df": df,
        "p_value": p_value,
        "fmi": due_to_blanks + (1 - due_to_blanks) * 2 / (df + 3),
    }

"""One analysis's estimates, from plain numbers or from the attributes of a statsmodels result."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtridf

from treb.errors import TrebError
from treb.util.arrays import FloatArray

ByTerm = dict[Hashable, float]


@dataclass(frozen=True)
class Estimates:
    values: ByTerm
    variances: ByTerm
    df: float = np.inf  # residual
    nulls: Mapping[Hashable, float] = field(default_factory=dict)  # what a contrast is tested against


def of_numbers(values: Any, variances: Any) -> Estimates:
    return Estimates(_by_term(values), _by_term(variances))


def of_result(result: Any) -> Estimates:
    """A fitted model, or its marginal effects, predictions or contrasts."""
    if hasattr(result, "params") and hasattr(result, "bse"):
        return _named(_coefficient_names(result), result.params, result.bse, residual_df(result))
    if hasattr(result, "margeff"):
        names = map(_joined, result.summary_frame().index)
        return _named(names, result.margeff, result.margeff_se, residual_df(result.results))
    if hasattr(result, "contrast_labels"):
        # Pairwise contrasts keep no degrees of freedom, but their p-values imply them.
        pairs = result.result_frame
        return _named(pairs.index, pairs["coef"], pairs["std err"], _implied_df(pairs))
    if getattr(result, "effect", None) is not None:
        return _contrasts(result)
    if hasattr(result, "predicted") and hasattr(result, "se"):
        rows = getattr(result, "row_labels", None)
        rows = range(np.size(result.predicted)) if rows is None else rows
        return _named(rows, result.predicted, result.se, getattr(result, "df", None))
    raise TrebError(
        "Pass fitted statsmodels models, or their marginal effects, predictions or `t_test` contrasts. Or "
        "pass estimates and then their variances. For a test of several coefficients, use `treb.pool_test`."
    )


def covariance(fit: Any) -> FloatArray:
    """In the order of the fit's estimates."""
    if not hasattr(fit, "cov_params"):
        raise TrebError("A pooled test needs fitted statsmodels models, one for each completed table.")
    return np.asarray(fit.cov_params(), float)


def coefficients_of(fit: Any, term: Hashable, names: Sequence[Hashable]) -> list[Hashable]:
    """A coefficient, or all those of a formula's term: `site` finds site[T.b] and C(site)[T.c]."""
    if term in names:
        return [term]
    data = getattr(getattr(fit, "model", None), "data", None)
    design: Any = getattr(data, "model_spec", None) or getattr(data, "design_info", None)
    by_term = {
        name: design.column_names[span] for name, span in getattr(design, "term_name_slices", {}).items()
    }
    wanted = _factors(str(term))
    exact = [each for name, each in by_term.items() if _factors(name) == wanted]
    bare = [each for name, each in by_term.items() if set(map(_bare, _factors(name))) == wanted]
    columns = {column for each in exact or bare for column in each}
    # A multinomial model has each coefficient once for every outcome.
    return [name for name in names if name in columns or str(name).partition(": ")[2] in columns]


def residual_df(fit: Any) -> float:
    """Clustered errors count the clusters in place of the rows, and a Cox model counts its events."""
    model = getattr(fit, "model", None)
    if clusters := getattr(model, "num_group", None):
        return max(clusters - 1.0, 1)
    if hasattr(model, "surv"):
        if (groups := getattr(model, "groups", None)) is not None:
            return max(len(np.unique(groups)) - 1.0, 1)
        return max(float(np.sum(fit.model.status)) - np.size(fit.params), 1)
    return float(getattr(fit, "df_resid_inference", None) or getattr(fit, "df_resid", np.inf))


def _factors(term: str) -> set[str]:
    return set("".join(term.split()).split(":"))


def _bare(factor: str) -> str:
    """`C(site, Treatment("b"))` is `site`."""
    return factor[2:-1].partition(",")[0] if factor.startswith("C(") else factor


def _joined(name: Hashable) -> Hashable:
    return ": ".join(map(str, name)) if isinstance(name, tuple) else name


def _coefficient_names(fit: Any) -> list[Hashable]:
    if np.ndim(fit.params) == 2:
        # A multinomial model has a column for each outcome but the first, and only its intervals name them.
        terms, outcomes = np.shape(fit.params)
        places = [(outcome + 1, term) for outcome in range(outcomes) for term in range(terms)]
        return list(map(_joined, getattr(fit.conf_int(), "index", places)))
    names = list(_by_term(fit.params))
    model = getattr(fit, "model", None)
    is_named = hasattr(getattr(getattr(model, "data", None), "orig_exog", None), "columns")
    if is_named and not hasattr(fit.params, "items") and len(fit.model.exog_names) == len(names):
        names = list(fit.model.exog_names)  # Cox and robust results hold bare arrays
    # A mixed model's params go on to its random effects' variances, as multiples of the residual one.
    fixed = getattr(fit, "k_fe", len(names))
    return [name if place < fixed else f"{name} / scale" for place, name in enumerate(names)]


def _implied_df(pairs: Any) -> float | None:
    if "t" not in pairs:
        return None
    t, p_value = pairs.loc[(pairs["t"].abs() - 2).abs().idxmin(), ["t", "P>|t|"]]
    df = stdtridf(p_value / 2, -abs(t))
    return float(np.round(df, 3)) if 0 < df < np.inf else None


def _contrasts(test: Any) -> Estimates:
    names = test.c_names
    found = _named(names, test.effect, test.sd, getattr(test, "df_denom", None))
    nulls = np.ravel(test.effect) - np.ravel(test.statistic) * np.ravel(test.sd)  # which it does not keep
    return Estimates(found.values, found.variances, found.df, dict(zip(names, nulls.tolist(), strict=True)))


def _named(names: Iterable[Hashable], values: Any, errors: Any, df: float | None) -> Estimates:
    names = list(names)
    if len(set(names)) < len(names):
        raise TrebError("Two terms of one result have the same name.")
    flat = (np.ravel(each, order="F").tolist() for each in (values, np.square(errors)))
    by_name = [dict(zip(names, each, strict=True)) for each in flat]
    return Estimates(by_name[0], by_name[1], float(df or np.inf))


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

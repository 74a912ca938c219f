"""Do intervals still cover beyond the fitted range, with repeated rows, and on tiny tables? At what cost?"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import protocol
from harness import geometric_mean, print_table, table_arguments, timed, use_one_thread
from intervals import FEW_VALUES, LEVEL, hidden_cells, interval_score
from scipy.special import ndtri
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import BayesianRidge

import treb
from treb.engines.protocol import Variable
from treb.uncertainty.duplicates import find_duplicates
from treb.uncertainty.extrapolation import Ranges

PARTS = ("beyond", "later", "repeated", "tiny", "within", "cost")
TINY_ROWS = 14
SHAPES = ((1_000, 20), (250_000, 80), (10_000, 2_000))

Tables = list[tuple[str, pd.DataFrame]]


def number_cells(truth: pd.DataFrame, holed: pd.DataFrame, imputer: treb.Imputer) -> pd.DataFrame:
    cells = hidden_cells(truth, holed, imputer).dropna(subset=["truth", "lower"])
    cells = cells[cells.column.isin(protocol.number_columns(truth))]
    cells = cells.astype(dict.fromkeys(["value", "lower", "upper", "truth"], float))
    return cells.assign(covered=100.0 * cells.truth.between(cells.lower, cells.upper))


def not_carried_on(imputer: treb.Imputer) -> treb.Imputer:
    plain = treb.Imputer(**imputer.get_params(deep=False))
    plain.model_ = replace(imputer.model_, ranges=Ranges())
    return plain


def blank_at_the_top(table: pd.DataFrame) -> tuple[str, pd.DataFrame] | None:
    """Of the most related pair of numbers short of a copy, one is blank in the other's top fifth."""
    numbers = table[[name for name in protocol.number_columns(table) if table[name].nunique() > FEW_VALUES]]
    related = numbers.corr("spearman").abs().stack()
    if (related := related[(related >= 0.5) & (related < 0.97)]).empty:
        return None
    name, other = related.idxmax()
    return name, table.assign(**{name: table[name].where(~(table[other] > table[other].quantile(0.8)))})


def peers(holed: pd.DataFrame, name: str, rows: pd.Series) -> Iterator[np.ndarray]:
    """The iterative imputer's fills, then the ends of a Bayesian regression's intervals."""
    coded = pd.get_dummies(holed).astype(float)
    z, given = ((coded - coded.mean()) / coded.std()).dropna(axis=1, how="all"), holed[name].notna()
    filled = pd.DataFrame(IterativeImputer(random_state=0).fit_transform(z), columns=z.columns)
    others = filled.drop(columns=name).where(z.notna(), 0)
    mean, spread = BayesianRidge().fit(others[given], z[name][given]).predict(others.iloc[rows], True)
    reach = ndtri((1 + LEVEL) / 2) * spread
    for each in (filled[name].to_numpy()[rows], mean - reach, mean + reach):
        yield np.asarray(each) * coded[name].std() + coded[name].mean()


def beyond(tables: Tables, settings: dict) -> None:
    rows = []
    for title, truth in tables:
        if not (found := blank_at_the_top(truth)):
            continue
        name, holed = found
        imputer, row = treb.Imputer(**settings).fit(holed), {"table": title}
        if name not in imputer.cells(holed).query("how == 'estimated'").column.tolist():
            continue  # a sum gives it exactly
        for prefix, each in (("", imputer), ("uncarried ", not_carried_on(imputer))):
            cells = number_cells(truth, holed, each).query("column == @name")
            fills, lower, upper = peers(holed, name, cells.row)
            score = interval_score(cells.lower, cells.upper, cells.truth)
            row[f"{prefix}coverage"] = cells.covered.mean()
            row[f"{prefix}error"] = (cells.value - cells.truth).abs().mean() / (
                fills - cells.truth
            ).abs().mean()
            row[f"{prefix}score"] = score / interval_score(lower, upper, cells.truth)
        rows.append(row | {"regression's coverage": 100 * cells.truth.between(lower, upper).mean()})
    results = pd.DataFrame(rows)
    print_table(results, decimals=2)
    for name, figures in results.drop(columns="table").items():
        mean = figures.mean() if "coverage" in name else geometric_mean(figures)
        print(f"{name}: mean {mean:.2f}, median {figures.median():.2f}, of {len(figures)} tables")


def later(path: Path, settings: dict) -> None:
    """Gapminder is fitted up to 1982, and fills a fifth of its measurements from 2002 on."""
    table = pd.read_csv(path)
    truth = table[table.year >= 2002].reset_index(drop=True)
    holed = protocol.holed_copies(truth)[0].assign(**truth[["country", "continent", "year"]])
    for keys in ({}, {"group": "country", "time": "year"}):
        imputer = treb.Imputer(**settings, **keys).fit(table[table.year <= 1982])
        covered = [
            number_cells(truth, holed, each).covered.mean() for each in (imputer, not_carried_on(imputer))
        ]
        print(f"gapminder {keys}: coverage {covered[0]:.1f}, uncarried {covered[1]:.1f}")


def repeated(tables: Tables, settings: dict) -> None:
    """Cells are hidden, and then each row is repeated two to five times."""
    rows, rng = [], np.random.default_rng(0)
    for title, table in tables:
        at = rng.permutation(np.repeat(np.arange(len(table)), rng.integers(2, 6, len(table))))
        truth, holed = (
            each.iloc[at].reset_index(drop=True) for each in (table, protocol.holed_copies(table)[0])
        )
        imputer = treb.Imputer(**settings).fit(holed)
        covered = number_cells(truth, holed, imputer).covered.mean()
        rows.append({"table": title, "coverage": covered, "claimed": 100 * imputer.accuracy_.coverage.mean()})
    print(f"Repeated rows:\n{pd.DataFrame(rows).describe().round(1)}")


def tiny(tables: Tables, settings: dict) -> None:
    covered = []
    for _, table in tables:
        truth = table.sample(frac=1, random_state=0, ignore_index=True)[protocol.number_columns(table)][:200]
        if truth.shape[1] > 1:
            holed = protocol.holed_copies(truth)[0]
            covered.append(
                number_cells(truth, holed, treb.Imputer(**settings).fit(holed[:TINY_ROWS])).covered.mean()
            )
    print(f"Fitted on {TINY_ROWS} rows:\n{pd.Series(covered).describe().round(1)}")


def within(tables: Tables, settings: dict) -> None:
    """With cells hidden at random, a few lie beyond the range by chance."""
    rows = []
    for title, truth in tables:
        holed = protocol.holed_copies(truth)[0]
        imputer = treb.Imputer(**settings).fit(holed)
        both = imputer, not_carried_on(imputer)
        ours, plain = (number_cells(truth, holed, each) for each in both)
        errors = [protocol.errors(truth, holed, each.transform(holed)).mean() for each in both]
        is_beyond = ours.reason.fillna("").str.startswith("beyond")
        elsewhere = ~ours.row.isin(ours.row[is_beyond])  # a rule may tie a row's fills together
        row = {"table": title, "beyond, %": 100 * is_beyond.mean(), "error ratio": errors[0] / errors[1]}
        row |= {"coverage": ours.covered.mean(), "uncarried coverage": plain.covered.mean()}
        rows.append(row | {"other fills changed": (ours.value != plain.value)[elsewhere].sum()})
    print(f"Hidden at random:\n{pd.DataFrame(rows).describe().round(3).to_string()}")


def cost() -> None:
    rng = np.random.default_rng(0)
    for rows, columns in SHAPES:
        values = (rng.normal(size=(rows, 1)) + rng.normal(size=(rows, columns))).round(2)
        values[rng.random(values.shape) < 0.1] = np.nan
        seconds = (
            timed(Ranges.fit, values, (Variable(),) * columns)[1],
            timed(find_duplicates, values, None, 0)[1],
        )
        print(f"{rows:,} by {columns:,}: ranges {seconds[0]:.2f} s, twins {seconds[1]:.2f} s")


def main() -> None:
    parser = table_arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--gapminder", type=Path, help="its CSV file")
    parser.add_argument("--effort", default="normal")
    options = parser.parse_args()
    use_one_thread()
    warnings.simplefilter("ignore")
    tables = list(protocol.tables(options.folder, options.tables))
    settings = {"effort": options.effort, "structural": "fill", "verbose": False}
    for part in (beyond, repeated, tiny, within):
        if part.__name__ in options.parts:
            part(tables, settings)
    if "later" in options.parts and options.gapminder:
        later(options.gapminder, settings)
    if "cost" in options.parts:
        cost()


if __name__ == "__main__":
    main()

"""How well `treb.check` finds cells that were made wrong, beside random forests and robust z-scores."""

import warnings

import numpy as np
import pandas as pd
from harness import print_table, table_arguments, timed, use_one_thread
from protocol import coded, number_columns, tables
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import average_precision_score

import treb

REPLACED, MULTIPLIED = 0.02, 0.01
TREES, FLAGGED = 100, 0.5


def replaced(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Some given cells take another row's value."""

    def spoilt(column: pd.Series) -> pd.Series:
        others = column.dropna().sample(len(column), replace=True, random_state=rng).to_numpy()
        return column.mask((rng.random(len(column)) < REPLACED) & column.notna(), others)

    return table.apply(spoilt)


def multiplied(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    numbers = table[number_columns(table)]
    return table.assign(**numbers.mask(rng.random(numbers.shape) < MULTIPLIED, 10 * numbers))


def treb_scores(table: pd.DataFrame) -> np.ndarray:
    found, scores = treb.check(table, top=table.size), np.zeros(table.shape)
    scores[found["row"], table.columns.get_indexer(found["column"])] = found["score"]
    return scores


def forest_scores(table: pd.DataFrame) -> np.ndarray:
    """Out-of-bag residuals over their column's mean. A label's is the share of the votes against it."""
    values, scores = coded(table).values, np.zeros(table.shape)
    for place, name in enumerate(table):
        rows, is_number = ~np.isnan(values[:, place]), name in number_columns(table)
        kind = RandomForestRegressor if is_number else RandomForestClassifier
        truth = values[rows, place]
        forest = kind(TREES, max_features="sqrt", oob_score=True, random_state=0)
        forest.fit(np.delete(values[rows], place, axis=1), truth)
        if is_number:
            misses = np.abs(forest.oob_prediction_ - truth)
        else:
            votes = forest.oob_decision_function_
            misses = 1 - votes[np.arange(len(truth)), forest.classes_.searchsorted(truth)]
        scores[rows, place] = misses / (misses.mean() or 1)
    return scores


def z_scores(table: pd.DataFrame) -> np.ndarray:
    """By the median absolute deviation, or the mean one where that is 0. Labels score nothing."""
    numbers = table[number_columns(table)]
    away = (numbers - numbers.median()).abs()
    spread = (1.48 * away.median()).where(away.median() > 0, 1.25 * away.mean())
    return (away / spread).reindex(columns=table.columns).fillna(0).to_numpy()


def measure(table: pd.DataFrame) -> dict[str, float]:
    """A cell counts as wrong only if its value changed."""
    rng, given = np.random.default_rng(1), table.notna().to_numpy()
    mixed, tenfold = replaced(table, rng), multiplied(table, rng)
    wrong, large = ((each != table).to_numpy() & given for each in (mixed, tenfold))
    methods = {"AP, treb": treb_scores, "AP, forests": forest_scores, "AP, z-scores": z_scores}
    figures = {
        name: average_precision_score(wrong[given], way(mixed)[given]) for name, way in methods.items()
    }
    found, seconds = timed(treb.check, table)
    return figures | {
        "Tenfold flagged, %": 100 * (treb_scores(tenfold)[large] > FLAGGED).mean(),
        "Untouched flagged, %": 100 * len(found) / given.sum(),
        "Time over a fit's": seconds / timed(treb.Imputer().fit, table)[1],
    }


def main() -> None:
    arguments, results = table_arguments(__doc__).parse_args(), []
    use_one_thread()
    warnings.simplefilter("ignore")
    for name, table in tables(arguments.folder, arguments.tables):
        results.append({"Table": name, **measure(table)})
        print(
            *(f"{each:.3f}" if isinstance(each, float) else each for each in results[-1].values()), flush=True
        )
    figures = pd.DataFrame(results)
    print_table(pd.DataFrame([*results, {"Table": "Mean", **figures.mean(numeric_only=True)}]))


if __name__ == "__main__":
    main()

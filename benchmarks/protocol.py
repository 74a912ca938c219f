"""Which tables are used and which cells are hidden, for pandas tables. The product hides and scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from treb.evaluation.hiding import hide
from treb.evaluation.scoring import CodedTable, Scorer

RATE = 0.2
SMALL_TABLE = 500  # one set of hidden cells is too noisy below this many rows
# Row numbers, names and dates, which the other imputers cannot take.
DROPPED = {"bike_hour": ["instant", "dteday"], "titanic": ["PassengerId", "Name", "Ticket", "Cabin"]}

MECHANISMS = (("mar", 0.3), ("mnar", 0.3), ("mcar", 0.5))
MECHANISM_TABLES = (
    "uscrime lung penguins titanic german_credit concrete abalone wine_quality bike_hour california"
)
MANY_REPEATS = 0.01  # of a table's rows


@dataclass(frozen=True)
class Case:
    """A table, and its copies with cells hidden in one way."""

    name: str
    setting: str
    truth: pd.DataFrame
    copies: list[pd.DataFrame]


def tables(folder: Path, names: list[str] | None = None) -> Iterator[tuple[str, pd.DataFrame]]:
    for name in names or sorted(path.stem for path in folder.glob("*.csv")):
        table = pd.read_csv(folder / f"{name}.csv", keep_default_na=False, na_values=[""])
        yield name, table.drop(columns=DROPPED.get(name, []))


def holed_copies(
    table: pd.DataFrame, missing: str = "mcar", rate: float = RATE, if_small: int = 5
) -> list[pd.DataFrame]:
    seeds = range(if_small if len(table) < SMALL_TABLE else 1)
    return [table.mask(hide(coded(table), missing, rate, seed)) for seed in seeds]


def mechanism_cases(folder: Path, names: list[str] | None = None) -> list[Case]:
    return [
        Case(name, f"{missing} {rate:.0%}", truth, holed_copies(truth, missing, rate, if_small=3))
        for name, truth in tables(folder, names or MECHANISM_TABLES.split())
        for missing, rate in MECHANISMS
    ]


def unrepeated_cases(folder: Path, names: list[str] | None = None) -> list[Case]:
    """The tables that repeat many rows, with each row once."""
    return [
        Case(name, "no repeats", truth.drop_duplicates(), holed_copies(truth.drop_duplicates()))
        for name, truth in tables(folder, names)
        if truth.duplicated().mean() >= MANY_REPEATS
    ]


def number_columns(table: pd.DataFrame) -> list[str]:
    return list(table.select_dtypes("number"))


def labels_of(table: pd.DataFrame) -> dict[str, pd.Index]:
    return {name: pd.Categorical(table[name]).categories for name in table.select_dtypes(exclude="number")}


def coded(table: pd.DataFrame, like: pd.DataFrame | None = None) -> CodedTable:
    """With the columns and the labels' codes of the table `like`."""
    like = table if like is None else like
    labels = labels_of(like)
    codes = {
        name: np.where(table[name].isna(), np.nan, labels[name].get_indexer(table[name])) for name in labels
    }
    return CodedTable(table.assign(**codes)[like.columns].to_numpy(float), like.columns.isin(labels))


def scorer(truth: pd.DataFrame, holed: pd.DataFrame) -> Scorer:
    return Scorer(coded(truth), (holed[truth.columns].isna() & truth.notna()).to_numpy())


def errors(truth: pd.DataFrame, holed: pd.DataFrame, filled: pd.DataFrame) -> pd.Series:
    """By column, the MAE or the share of wrong labels, over a constant fill's."""
    relative = scorer(truth, holed).relative(coded(filled, like=truth).values)
    return pd.Series(relative.values(), truth.columns[list(relative)])


def rmse(truth: pd.DataFrame, holed: pd.DataFrame, filled: pd.DataFrame) -> float:
    """The mean over the number columns of the RMSE over a mean fill's."""
    names = errors(truth, holed, holed).index.intersection(number_columns(truth))
    want, means = truth[names].where(holed[names].isna()), holed[names].mean()
    ours, baseline = (np.square(want - guess).mean() for guess in (filled[names].fillna(means), means))
    return float(np.sqrt(ours / baseline).mean())

"""Do completed tables look like the real one? The energy distance of treb's draws, and of mice with trees."""

import warnings
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
import protocol
from harness import print_ratio, print_table, table_arguments, use_one_thread
from mice_peer import mice_draws
from sklearn.metrics.pairwise import euclidean_distances

import treb
from treb.evaluation.hiding import hide

MOST_ROWS = 1_500  # the distance compares every pair of rows
ROWS_IN_ALL, MASKS = 3_000, (2, 8)  # a smaller table gets more masks, within these bounds
NORMAL_ROWS, NORMAL_COLUMNS, CORRELATION = 400, 6, 0.3


def energy(truth: pd.DataFrame, completions: list[pd.DataFrame]) -> float:
    """The mean standardised energy distance of Grzesiak, Muller, Josse and Näf (2025). Lower is better."""
    every = pd.get_dummies(pd.concat([truth, *completions])).astype(float)
    real = every.iloc[: len(truth)]
    standard = ((every - real.mean()) / real.std().replace(0, 1)).fillna(0).to_numpy()
    x, *copies = np.split(standard, len(completions) + 1)
    across = np.mean([2 * euclidean_distances(x, y).mean() - euclidean_distances(y).mean() for y in copies])
    return len(x) / 2 * (across - euclidean_distances(x).mean())


def true_draws(holed: pd.DataFrame, m: int, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    """From the distribution that made the normal table, which no imputer knows."""
    precision = np.linalg.inv(CORRELATION + (1 - CORRELATION) * np.eye(NORMAL_COLUMNS))
    for _ in range(m):
        values = holed.to_numpy(copy=True)
        for row in values:
            blank = np.isnan(row)
            covariance = np.linalg.inv(precision[np.ix_(blank, blank)])
            mean = -covariance @ precision[np.ix_(blank, ~blank)] @ row[~blank]
            row[blank] = mean + np.linalg.cholesky(covariance) @ rng.standard_normal(blank.sum())
        yield pd.DataFrame(values, columns=holed.columns)


def distances(truths: list[pd.DataFrame], m: int, is_normal: bool = False) -> pd.DataFrame:
    """A row for each of the `truths`, with its own mask."""
    holed = {
        seed: truth.mask(hide(protocol.coded(truth), "mcar", protocol.RATE, seed))
        for seed, truth in enumerate(truths)
    }
    rows = []
    for truth, (seed, table), trees in zip(truths, holed.items(), mice_draws(holed, m, "cart"), strict=True):
        draws = treb.impute(table, structural="fill", random_state=seed, verbose=False).draw(m)
        row = {"treb": energy(truth, draws), "mice": energy(truth, trees)}
        row["own"] = np.mean([energy(a, [b]) for a, b in pairwise(draws)])
        if is_normal:
            row["the true distribution"] = energy(truth, [*true_draws(table, m, np.random.default_rng(seed))])
        rows.append(row)
    return pd.DataFrame(rows)


def ratio(found: pd.DataFrame, name: str) -> tuple[float, float]:
    """To mice's distance, and its standard error over the masks."""
    mean = found[name].mean() / found.mice.mean()
    return mean, (found[name] - mean * found.mice).sem() / found.mice.mean()


def floor(m: int, repeats: int = 20) -> None:
    """What is left to gain where the rest of a row says little."""
    noise = np.random.default_rng(repeats).standard_normal((repeats, NORMAL_ROWS, NORMAL_COLUMNS + 1))
    tables = CORRELATION**0.5 * noise[..., :1] + (1 - CORRELATION) ** 0.5 * noise[..., 1:]
    found = distances([pd.DataFrame(each).add_prefix("x") for each in tables], m, is_normal=True)
    for name in ("treb", "the true distribution"):
        print("Normal tables, {} / mice: {:.2f} ± {:.2f}".format(name, *ratio(found, name)))


def main() -> None:
    parser = table_arguments(__doc__)
    parser.add_argument("--draws", type=int, default=3, help="for each mask")
    parser.add_argument("--floor", action="store_true", help="also draw normal tables from their true law")
    options, rows = parser.parse_args(), []
    use_one_thread()
    warnings.simplefilter("ignore", treb.TrebWarning)
    for name, table in protocol.tables(options.folder, options.tables):
        truth = table.dropna().sample(frac=1, random_state=0)[:MOST_ROWS].reset_index(drop=True)
        found = distances([truth] * np.clip(ROWS_IN_ALL // len(truth), *MASKS), options.draws)
        means = found.mean()
        rows.append((name, len(found), means.treb, means.mice, *ratio(found, "treb"), means.own))
    columns = ["table", "masks", "treb", "mice, trees", "ratio", "±", "between treb's draws"]
    print_table(results := pd.DataFrame(rows, columns=columns), decimals=2)
    print_ratio("treb / mice", results.set_index("table").ratio)
    if options.floor:
        floor(options.draws)


if __name__ == "__main__":
    main()

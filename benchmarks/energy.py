"""Do completed tables look like the real one? The energy distance of treb's draws, and of mice with trees."""

from itertools import pairwise

import numpy as np
import pandas as pd
import protocol
from harness import print_ratio, print_table, table_arguments, use_one_thread
from mice_peer import mice_draws
from scipy.spatial.distance import cdist

import treb

MOST_ROWS = 1_500  # the distance compares every pair of rows


def energy(truth: pd.DataFrame, completions: list[pd.DataFrame]) -> np.ndarray:
    """The standardised energy distance of Grzesiak, Muller, Josse and Näf (2025). Lower is better."""
    every = pd.get_dummies(pd.concat([truth, *completions])).astype(float)
    real = every.iloc[: len(truth)]
    standard = ((every - real.mean()) / real.std().replace(0, 1)).fillna(0).to_numpy()
    x, *copies = np.split(standard, len(completions) + 1)
    within = cdist(x, x).mean()
    return np.array([len(x) / 2 * (2 * cdist(x, y).mean() - within - cdist(y, y).mean()) for y in copies])


def main() -> None:
    parser = table_arguments(__doc__)
    parser.add_argument("--draws", type=int, default=6)
    options, rows = parser.parse_args(), []
    use_one_thread()
    for name, table in protocol.tables(options.folder, options.tables):
        truth = table.dropna().sample(frac=1, random_state=0)[:MOST_ROWS].reset_index(drop=True)
        [holed] = protocol.holed_copies(truth, if_small=1)
        draws = treb.impute(holed, structural="fill", verbose=False).draw(options.draws)
        ours, own = energy(truth, draws), np.mean([energy(a, [b]) for a, b in pairwise(draws)])
        theirs = energy(truth, mice_draws([holed], options.draws, "cart")[0])
        ratio = ours.mean() / theirs.mean()
        error = ratio * np.hypot(*(each.std(ddof=1) / each.mean() for each in (ours, theirs)))
        rows.append((name, ours.mean(), theirs.mean(), ratio, error / options.draws**0.5, own))
    results = pd.DataFrame(
        rows, columns=["table", "treb", "mice, trees", "ratio", "±", "between treb's draws"]
    )
    print_table(results, decimals=2)
    print_ratio("treb / mice", results.set_index("table").ratio)


if __name__ == "__main__":
    main()

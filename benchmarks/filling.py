"""What a fitted model's fills cost: by the table's size, for donors, and for one row."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import protocol
from flights import flights
from harness import print_table, timed, use_one_thread

import treb

FITTED_ROWS = (10_000, 100_000)
ASKED_ROWS = (3000, 30_000)
SINGLE_ROWS = 300


def loaded(table: pd.DataFrame, effort: str, donors: bool) -> treb.Imputer:
    with TemporaryDirectory() as folder:
        treb.Imputer(effort=effort, donors=donors).fit(table).save(path := Path(folder) / "model.treb")
        return treb.load(path)


def microseconds_per_blank(imputer: treb.Imputer, rows: pd.DataFrame) -> float:
    return 1e6 * timed(imputer.transform, rows)[1] / rows.isna().sum(axis=None)


def milliseconds_for_one_row(imputer: treb.Imputer, rows: pd.DataFrame) -> float:
    singles = [rows.iloc[[i]] for i in np.flatnonzero(rows.isna().any(axis=1))[:SINGLE_ROWS]]
    return 1000 * float(np.median([timed(imputer.transform, row)[1] for row in singles]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effort", default="normal")
    effort = parser.parse_args().effort
    use_one_thread()
    [holed] = protocol.holed_copies(flights().sample(frac=1, random_state=0))
    new, results = holed.tail(max(ASKED_ROWS)), []
    for rows in FITTED_ROWS:
        imputer, alone = (loaded(holed.head(rows), effort, donors) for donors in (True, False))
        costs = {
            f"µs per blank, in {n:,} rows": microseconds_per_blank(imputer, new.head(n)) for n in ASKED_ROWS
        }
        results.append(
            {
                "fitted rows": rows,
                **costs,
                "donors=False": microseconds_per_blank(alone, new),
                "one row, ms": milliseconds_for_one_row(imputer, new),
            }
        )
    print_table(pd.DataFrame(results), decimals=1)


if __name__ == "__main__":
    main()

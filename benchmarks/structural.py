"""How many blanks are left as structural, wrongly and rightly, and how long the search takes."""

from functools import partial

import numpy as np
import pandas as pd
import protocol
from harness import print_table, table_arguments, timed, use_one_thread
from scipy.special import expit

from treb.discover.structural import find_structure
from treb.pipeline.job import Job
from treb.rules.enforcement import RuleEnforcer
from treb.rules.parsing import Origin, parse
from treb.rules.rulebook import Rulebook
from treb.table.kinds import MAX_DISCRETE_VALUES

SETTINGS = (("mcar", 0.2), *protocol.MECHANISMS)
SHAPES = ((1_000, 20), (250_000, 80), (10_000, 2_000))


def read(table: pd.DataFrame) -> tuple:
    job = Job(table, find_links=False)
    return job.schema, job.table.cells


def left_cells(table: pd.DataFrame) -> pd.DataFrame:
    """The blanks that a found rule leaves, or that lie in a column that is left whole."""
    schema, cells = read(table)
    structure = find_structure(schema, cells)
    rules = [parse(text, schema, Origin.FOUND) for text in structure.rules]
    blank = {column.name: cells[column.name].blank for column in schema.columns if column.filled}
    rulebook = Rulebook.from_rules(rules, schema, cells, {}, structure.unfilled)
    enforcer = RuleEnforcer(rulebook, schema, cells, blank, "median", None)
    left = {name: np.any(list(reasons.values()), axis=0) for name, reasons in enforcer.left.items()}
    return pd.DataFrame(left, table.index).reindex(columns=table.columns, fill_value=False)


def wrongly_left(tables: dict[str, pd.DataFrame], missing: str, rate: float) -> dict[str, object]:
    counts = pd.DataFrame(0, list(tables), ["hidden", "left"])
    for name, truth in tables.items():
        for holed in protocol.holed_copies(truth, missing, rate, if_small=3):
            hidden = holed.isna() & truth.notna()
            counts.loc[name] += [hidden.sum().sum(), (hidden & left_cells(holed)).sum().sum()]
    shares = 100 * counts.left / counts.hidden
    return {
        "blanks": f"{missing} {rate:.0%}",
        "hidden cells": counts.hidden.sum(),
        "% left": 100 * counts.left.sum() / counts.hidden.sum(),
        "mean % of a table": shares.mean(),
        "worst table": f"{shares.max():.2f}% ({shares.idxmax()})" if shares.any() else "",
    }


def rightly_left(tables: dict[str, pd.DataFrame]) -> dict[str, object]:
    """One number is blank in 99% of the top fifth of another, in each table that has two."""
    shares = {}
    for name, truth in tables.items():
        numbers = [
            column
            for column in protocol.number_columns(truth)
            if truth[column].nunique() > MAX_DISCRETE_VALUES
        ]
        if len(numbers) >= 2:
            target, driver = numbers[-1], truth[numbers[-2]]
            spared = np.random.default_rng(0).random(len(truth)) < 0.01
            hidden = (driver > driver.quantile(0.8)) & truth[target].notna() & ~spared
            holed = truth.assign(**{target: truth[target].mask(hidden)})
            shares[name] = 100 * left_cells(holed)[target][hidden].mean()
    found = pd.Series(shares)
    return {"tables": len(found), "mean % left": found.mean(), "under half": list(found.index[found < 50])}


def search_time(rows: int, columns: int) -> dict[str, object]:
    """The worst case, in which every other column's blanks depend on another's values. One is structural."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, columns)).round(3)
    values[:, 1::2][rng.random((rows, columns // 2)) < expit(values[:, ::2] - 1)] = np.nan
    values[values[:, 2] < -1, 1] = np.nan
    typed, reading = timed(read, pd.DataFrame(values).add_prefix("x"))
    structure, searching = timed(partial(find_structure, *typed))
    return {
        "rows": rows,
        "columns": columns,
        "typing (s)": reading,
        "search (s)": searching,
        "rules": structure.rules,
    }


def main() -> None:
    options = table_arguments(__doc__).parse_args()
    use_one_thread()
    tables = dict(protocol.tables(options.folder, options.tables))
    print_table(pd.DataFrame([wrongly_left(tables, *setting) for setting in SETTINGS]))
    print_table(pd.DataFrame([rightly_left(tables)]))
    print_table(pd.DataFrame([search_time(*shape) for shape in SHAPES]))


if __name__ == "__main__":
    main()

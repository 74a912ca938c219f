import re

import numpy as np
import pandas as pd

from tests.report.pages import people, report, said, with_blanks
from tests.support import SimpleEngine
from treb import Imputer

MOST_BYTES = 5_000_000


def numbers(rows, columns):
    values = np.random.default_rng(0).normal(size=(rows, columns)).round(3)
    return pd.DataFrame(values).add_prefix("measurement_")


def test_a_long_table_is_counted_in_full_and_makes_a_small_page():
    table = with_blanks(numbers(300_000, 2), 0.01)
    page = Imputer(engine=SimpleEngine(donors=False)).fit(table[:500]).report(table)
    assert f"treb filled {table.isna().sum().sum():,} cells" in said(page, "summary")
    assert "random sample of 100,000 rows" in said(page, "blanks")
    assert len(page.html.encode()) < MOST_BYTES / 10


def test_300_columns_are_all_scored_and_some_charted():
    imputer = Imputer(engine=SimpleEngine(donors=False), find_rules=False)
    table = with_blanks(numbers(100, 300))
    page = imputer.fit(table).report(table)
    assert said(page, "accuracy").count("measurement_") == 300
    assert "Only the 24 columns with the most fills are shown, of 300." in said(page, "profiles")
    assert len(page.html.encode()) < MOST_BYTES / 2


def test_a_column_with_one_blank_is_charted():
    table = people().assign(rare=[None, *np.linspace(0, 1, 299)])
    assert re.search(r"rare number · 1 filled .*? observed 1 fill ", said(report(table), "profiles"))

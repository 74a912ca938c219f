import re

import numpy as np
import pandas as pd
import pytest

import treb
from tests.report.pages import charts, people, report, said, with_blanks, words
from tests.support import SimpleEngine, simple_imputer

N = np.arange(60)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * N, "D")
pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "error::UserWarning", "ignore::treb.TrebWarning"
)


def holed(**columns):
    return with_blanks(pd.DataFrame(columns))


def assert_sensible(page):
    text = words(page.html.partition("</style>")[2] + " ".join(re.findall('alt="(.*?)"', page.html)))
    assert not re.search(r"\b(nan|inf|None)\b", text)
    assert not re.search(
        r"\b(nan|inf)\b", "".join(charts(page)) + "".join(re.findall('style=".*?"', page.html))
    )


@pytest.mark.parametrize(
    ("table", "opening"),
    [
        (pd.DataFrame({"x": N / 7, "y": N % 5}), "and no blank cell. There was nothing to fill."),
        (holed(x=N / 7), "and 1 column,"),
        (pd.DataFrame({"x": [1.5, 2.5, None]}), "treb filled 1 cell in 1 column."),
        (pd.DataFrame({"x": [1.5, 2.5, None]}), "Too few held-out cells to judge: x."),
        (holed(email=[f"{n}@x" for n in N], empty=np.nan), "No cell was filled."),
        (holed(a=np.where(N % 2, "x", "y"), b=np.where(N % 2, "p", "q")), "in 2 columns."),
        (holed(x=N / 7, y=N / 3).to_numpy(), "60 rows and 2 columns"),
        (holed(x=np.where(N % 9, N / 7, np.inf), y=N / 3), "in 2 columns."),
        (holed(x=np.linspace(-1, 1, 60) * 1.7e308, y=N / 3), "in 2 columns."),
        (holed(x=N * 5e-324, y=1e15 + N / 4), "in 2 columns."),
        (holed(x=(N == 3) * 2.5, y=N / 3), "in 2 columns."),
    ],
)
def test_an_odd_table_gets_a_sensible_page(table, opening):
    page = report(table)
    assert opening in said(page, "summary")
    assert_sensible(page)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"x": N / 7, "y": N % 5}),
        pd.DataFrame({"x": [1.5, 2.5, None]}),
        holed(email=[f"{n}@x" for n in N], same="a"),
        with_blanks(pd.DataFrame({"x": np.linspace(-1, 1, 60) * 1.7e308, "y": N % 2 * 2.5}), 0.25),
        with_blanks(pd.DataFrame({"x": np.sin(N), "twin": np.sin(N), "rare": (N == 3) * 2.5}), 0.25),
    ],
)
def test_the_draws_of_an_odd_table_get_a_sensible_page(table):
    result = treb.impute(table, engine=SimpleEngine(), structural="fill")
    assert_sensible(result.report(result.draw(2)))


@pytest.mark.parametrize(
    ("values", "spelled"),
    [
        (DAYS, r"202\d-\d\d-\d\d"),
        (DAYS.tz_localize("Asia/Tokyo"), r"202\d-\d\d-\d\d 15:00"),
        (DAYS - DAYS[0], r"\d+ days"),
    ],
    ids=["dates", "zoned", "durations"],
)
def test_dates_are_shown_as_dates(values, spelled):
    page = report(holed(when=values, x=N / 7), columns={"when": "date"}, find_rules=False)
    assert re.search(f"when{spelled}", said(page, "doubts"))
    assert_sensible(page)
    longer = holed(when=values.append(values + pd.Timedelta(days=420)), x=np.arange(120) / 7)
    assert re.search(r"\d days", said(report(longer, columns={"when": "date"}), "accuracy"))


@pytest.mark.parametrize(
    "rows", [people(60)[:0], people(60)[:1].where(lambda t: t.isna())], ids=["none", "blank"]
)
def test_new_rows_may_hold_nothing(rows):
    page = simple_imputer().fit(people(60)).report(rows)
    assert f"The table has {len(rows)} row" in said(page, "summary")
    assert_sensible(page)

import numpy as np
import pandas as pd
import pytest

from tests.report.pages import charts, report, said, with_blanks, words
from tests.support import evaluation_of, simple_imputer
from treb.evaluation import Setup
from treb.report import evaluation_report


def orders(name, values):
    """Each of the values comes back in many rows."""
    who = np.arange(600) % len(values)
    return with_blanks(pd.DataFrame({name: np.array(values)[who], "amount": np.arange(600) % 47 / 2}))


def evaluated(table, **settings):
    return evaluation_report(evaluation_of(table, simple_imputer(**settings), Setup(against=())))


@pytest.mark.parametrize("page_of", [report, evaluated])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("contact", ["zq1@example.org", "zq2@example.org"]),
        ("from", [f"192.0.2.{n}" for n in range(101, 106)]),
        ("customer_name", ["Zqa", "Zqb", "Zqc"]),
        ("Customer ID", ["Zqa", "Zqb", "Zqc"]),
        ("Kunde", [f"Zq{letter} Qz" for letter in "abcdefghijklmnopqrstuvwxyz"]),
        ("phone number", [5550100 + 7 * n for n in range(40)]),
    ],
)
@pytest.mark.parametrize("declared", [False, True])
def test_people_who_come_back_are_not_shown_even_if_they_are_filled(page_of, name, values, declared):
    page = page_of(orders(name, values), columns={name: "category"} if declared else None)
    everything = " ".join([page.html, *charts(page)]).replace(",", "")
    assert [value for value in values if str(value) in everything] == []
    assert name in said(page, "accuracy") or not declared
    assert (f"No values are shown of {name}," in said(page, "profiles")) == declared


@pytest.mark.parametrize(
    ("name", "values", "settings"),
    [
        ("telephone", ["landline", "without"], {}),
        ("customer_segment", ["retail", "trade", "export"], {}),
        ("state", [f"Zq{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"], {}),
        ("job", [f"Zq grade {n}" for n in range(30)], {"columns": {"job": "category"}}),
    ],
)
def test_ordinary_labels_are_shown_and_the_footer_says_whose(name, values, settings):
    page = report(orders(name, values), **settings)
    assert any(value in said(page, "profiles") for value in values)
    assert f"It shows labels of {name}." in words(page.html)


def pensions(name, spelled):
    """Only the old have a pension, and the first of the young was born a day after the last of the old."""
    rng = np.random.default_rng(0)
    days = rng.permutation(np.append(np.arange(-149, 1) * 47, 1 + np.arange(150) * 47))
    born = pd.Series(pd.Timestamp("1960-03-01") + pd.to_timedelta(days, "D"))
    table = pd.DataFrame({name: spelled(born), "cohort": np.where(days > 2000, "young", "old")})
    table["pension"] = np.where(days > 0, np.nan, rng.integers(500, 2000, 300))
    table.loc[::9, "cohort"] = None
    return table, born


@pytest.mark.parametrize("page_of", [report, evaluated])
@pytest.mark.parametrize(
    ("name", "spelled"),
    [
        ("date_of_birth", lambda born: born),
        ("D.O.B.", lambda born: born.dt.strftime("%d/%m/%Y")),
        ("Geburtsdatum", lambda born: born.dt.strftime("%d.%m.%Y")),
        ("patientbirthdate", lambda born: born.dt.strftime("%Y-%m-%d")),
        ("dob", lambda born: born.dt.strftime("%Y%m%d").astype(int)),
    ],
)
def test_a_found_rule_shows_no_date_of_birth(page_of, name, spelled):
    table, born = pensions(name, spelled)
    page = page_of(table)
    everything = " ".join([page.html, *charts(page)]).replace(",", "")
    assert [
        day for form in ("%Y-%m-%d", "%Y%m%d") for day in born.dt.strftime(form) if day in everything
    ] == []
    assert "(personal)" in said(page, "methods")


def test_a_date_of_birth_that_is_not_charted_is_not_among_the_least_certain_cells(monkeypatch):
    monkeypatch.setattr("treb.report.charts.MAX_CHARTED_COLUMNS", 1)
    table, _ = pensions("dob", lambda born: born.mask(born.index % 50 == 0))
    assert "dob" not in said(report(table, columns={"dob": "date"}), "doubts")

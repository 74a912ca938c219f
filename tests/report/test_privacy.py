import numpy as np
import pandas as pd
import pytest

from tests.report.pages import charts, report, said, with_blanks, words
from tests.support import evaluation_of, simple_imputer
from treb.evaluation.setup import Setup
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

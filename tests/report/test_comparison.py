import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.report.pages import charts, details, lines, people, said
from tests.support import evaluation_of, simple_imputer
from treb.evaluation import Missing, Setup
from treb.evaluation.results import ColumnScore, Trial
from treb.evaluation.task import Status
from treb.report import evaluation_report


@pytest.fixture(scope="module")
def evaluation():
    """An exact sum among noisy parts, which a linear peer finds and the nearest rows do not."""
    parts = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), columns=["a", "b", "c"])
    table = parts.assign(total=parts.sum(axis=1))
    return evaluation_of(table, simple_imputer(find_rules=False), Setup("column", against=("iterative",)))


def test_losses_open_the_page(evaluation):
    opening = said(evaluation_report(evaluation), "summary")
    assert (
        "treb was clearly worse than IterativeImputer. It was clearly better than median or mode." in opening
    )
    assert "treb lost to IterativeImputer in a, b, c and total." in opening


def test_the_figures_are_those_of_the_hidden_cells(evaluation):
    page, cells = evaluation_report(evaluation), evaluation.scores[0].examples
    assert [line[0] for line in lines(page, "comparison")[1:4]] == [
        "IterativeImputer",
        "treb",
        "median or mode",
    ]
    assert lines(page, "comparison")[1][2:4] == ["worse", "0, 0, 4"]
    *_, error, _, coverage, count = lines(page, "accuracy")[1]
    assert float(error) == pytest.approx(np.abs(cells.truth - cells.fill).mean(), rel=0.005)
    is_covered = (cells.lower <= cells.truth) & (cells.truth <= cells.upper)
    assert (coverage, int(count)) == (f"{is_covered.mean():.0%}", evaluation.mask[:, 0].sum())
    assert "No cell is blank, other than those hidden" in said(page, "blanks")


def test_a_baseline_without_a_result_is_named_and_its_error_message_is_not(evaluation):
    failed = Trial("lightgbm", Status.FAILED, "cannot open /home/someone/lib.so")
    page = evaluation_report(replace(evaluation, trials=(*evaluation.trials, failed)))
    assert "There is no result for LightGBM (failed)." in said(page, "summary")
    assert "someone" not in page.html


@pytest.mark.parametrize(
    ("missing", "phrase"),
    list(
        zip(Missing, ["(MCAR)", "(MAR)", "(MNAR)", "pattern of blanks", "took turns", "outages"], strict=True)
    ),
)
def test_the_methods_say_how_cells_were_hidden(missing, phrase):
    table = people(80)[["height", "sport"]]
    assert phrase in said(
        evaluation_report(evaluation_of(table, simple_imputer(), Setup(missing, against=()))), "methods"
    )


def test_dates_are_charted_in_their_own_time():
    table = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=80), "x": np.arange(80) / 7})
    evaluation = evaluation_of(table, simple_imputer(columns={"when": "date"}), Setup(against=()))
    assert re.search(r">2024\b", charts(evaluation_report(evaluation))[1])


def test_a_column_that_hiding_leaves_constant_is_still_scored():
    table = pd.DataFrame({"flag": ["no"] * 39 + ["yes"], "x": np.arange(40) / 7})
    runs = (
        evaluation_of(table, simple_imputer(random_state=n), Setup(rate=0.5, against=())) for n in range(20)
    )
    evaluation = next(each for each in runs if not each.blanks.schema.columns[0].predicted)
    assert ["yes", "0% of 1", "no"] in lines(evaluation_report(evaluation), "profiles")


def test_a_sample_lists_the_tables_own_blanks_by_their_own_rows():
    table = people(400)
    page = evaluation_report(evaluation_of(table, simple_imputer(), Setup(against=(), max_rows=150)))
    doubts = [line for line in lines(page, "doubts") if line[0] != "Row"]
    assert len(doubts) > 5
    assert all(pd.isna(table[name][int(row)]) for row, name, *_ in doubts)


def test_hidden_cells_are_not_counted_as_blanks_of_the_table():
    table = people(200).dropna().reset_index(drop=True)
    table.loc[:9, ["height", "weight"]] = np.nan
    imputer = simple_imputer(columns={"height": "input"})
    page = evaluation_report(evaluation_of(table, imputer, Setup("like-mine", against=())))
    assert "with 20 blank cells" in said(page, "summary")
    assert [line.partition(" (")[0] for line in details(page)] == ["height: 10 cells"]


def test_a_table_without_blanks_lists_its_least_certain_hidden_cells(evaluation):
    assert "among the cells that were hidden" in said(evaluation_report(evaluation), "doubts")


def test_no_relative_error_is_claimed_where_a_constant_makes_none():
    table = pd.DataFrame({"a": [0] * 39 + [1], "b": ["x"] * 39 + ["y"]})
    page = evaluation_report(evaluation_of(table, simple_imputer(), Setup(against=())))
    assert "so there is no relative error" in said(page, "summary")
    assert "n/a" not in said(page, "summary") + said(page, "methods")


def test_the_version_of_lightgbm_is_given_if_it_took_part(evaluation):
    lightgbm = pytest.importorskip("lightgbm")
    trials = (*evaluation.trials, replace(evaluation.trials[-1], imputer="lightgbm"))
    page = evaluation_report(replace(evaluation, trials=trials))
    assert ["lightgbm", lightgbm.__version__] in lines(page, "methods")


def test_the_page_marks_the_columns_whose_blanks_are_harder(evaluation, monkeypatch):
    monkeypatch.setattr(ColumnScore, "has_harder_blanks", property(lambda score: score.name == "total"))
    page = evaluation_report(evaluation)
    assert "harder to fill than the hidden cells in total." in said(page, "summary")
    assert "--missing like-mine tests such blanks" in said(page, "accuracy")


def test_a_single_hidden_cell_has_no_standard_error():
    table = pd.DataFrame({"a": [1.5, 2.5, 4.0, 3.5, 9.0], "b": [2.0, 4.5, 8.5, 7.0, 1.0]})
    page = evaluation_report(evaluation_of(table, simple_imputer(), Setup("column", against=())))
    assert "n/a" not in said(page, "comparison")
    assert "Truth against fill 1 hidden cell" in said(page, "profiles")


def test_it_says_what_only_treb_could_use(evaluation):
    rng = np.random.default_rng(0)
    a, b, tall = rng.integers(100, size=200), rng.integers(100, size=200), np.arange(200) % 2
    remark = [
        f"the {['short', 'tall'][n % 2]} one with ticket {chr(97 + n % 20)}{chr(97 + n // 20)}x"
        for n in range(200)
    ]
    table = pd.DataFrame({"a": a, "b": b, "total": a + b, "height": 160 + 20 * tall + a / 50, "text": remark})
    page = evaluation_report(evaluation_of(table, simple_imputer(), Setup(against=("knn",))))
    for part in ("comparison", "methods"):
        assert re.search(
            r"Only treb read the words in text. Only treb used the table's \d rule", said(page, part)
        )
    assert "Only treb" not in evaluation_report(evaluation).html

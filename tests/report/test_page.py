import re
from copy import copy
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest

import treb
from tests.report.pages import charts, lines, people, report, said, section, with_blanks, words
from tests.support import SimpleEngine, animals, convert, simple_imputer, subject_of, twins
from treb.report.page import render
from treb.util.wording import counted


@pytest.fixture(scope="module")
def imputer():
    return simple_imputer().fit(people())


@pytest.fixture(scope="module")
def page(imputer):
    return imputer.report(people())


def test_it_opens_with_what_was_done_and_which_columns_are_weak(page):
    opening, blanks = said(page, "summary"), people().isna().sum().sum()
    assert f"300 rows and 4 columns, with {blanks} blank cells. treb filled {blanks} cells" in opening
    assert "in 3 of 4 columns" in opening
    assert re.search(r"No better than a constant[^:]*: luck\.", opening)


def test_it_warns_only_where_the_held_out_cells_were_easier_than_the_blanks():
    """The engine holds twins out together if they go blank together, but cannot foresee new rows."""
    whole, blocked = twins(), twins(blank_rows=80)
    warning = "The real blanks look harder to fill than the held-out cells in x and twin."
    assert warning in said(treb.Imputer(effort="quick").fit(whole).report(blocked), "summary")
    assert "harder" not in treb.Imputer(effort="quick").fit(blocked).report(blocked).html


def test_the_figures_are_those_of_accuracy(imputer, page):
    row = imputer.accuracy_.set_index("column").loc["weight"]
    name, verdict, _, error, baseline, coverage, cells = lines(page, "accuracy")[2]
    assert (name, verdict, coverage, int(cells)) == ("weight", "better", f"{row.coverage:.0%}", row.held_out)
    assert [float(error), float(baseline)] == pytest.approx([row.error, row.baseline], rel=0.005)


def test_each_number_has_two_charts_with_text_alternatives(page):
    assert len(charts(page)) == 6
    assert all(name in "".join(charts(page)) for name in (">height<", ">true weight<", ">filled luck<"))
    assert page.html.count("<img") == len(re.findall(r'<img[^>]* alt="[^"]{20,}"', page.html))


def test_the_least_likely_label_is_that_of_cells(imputer, page):
    least = imputer.cells(people()).sort_values("probability", kind="stable").iloc[0]
    assert [str(least.row), "sport", least.value, f"{least.probability:.0%}"] in lines(page, "doubts")


def test_the_widest_interval_is_that_of_cells(imputer, page):
    luck = imputer.cells(people()).query("column == 'luck'")
    widest = luck.loc[(luck.upper - luck.lower).idxmax()]
    expected = [str(widest.row), "luck", f"{widest.value:g}", f"{widest.lower:g} to {widest.upper:g}"]
    assert expected in lines(page, "doubts")


def test_a_loaded_model_keeps_its_errors_and_charts_no_truth(imputer, page, tmp_path, simple_engine_by_name):
    imputer.save(tmp_path / "model.treb")
    loaded = treb.load(tmp_path / "model.treb").report(people())
    assert lines(loaded, "accuracy") == lines(page, "accuracy")
    assert "truth against fill are not available" in said(loaded, "profiles")
    assert len(charts(loaded)) == 3


def test_the_users_chart_settings_neither_apply_nor_change(imputer, page):
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert imputer.report(people()).html == page.html
        assert matplotlib.rcParams["text.usetex"]


def test_it_is_saved_as_one_file(page, tmp_path):
    page.save(tmp_path / "report.html")
    assert [path.read_text(encoding="utf-8") for path in tmp_path.iterdir()] == [page.html]
    assert len(repr(page)) < 100


def test_every_library_gives_the_same_page(library):
    table = animals().select(["species", "weight"])
    assert lines(report(convert(table, library)), "doubts") == lines(report(table), "doubts")


def test_every_engine_can_be_reported_on(fitted):
    page = copy(fitted).set_params(find_rules=False).report(animals())
    assert said(page, "importance").count("measured on") == 5
    assert ("Wang et al., 2024" in said(page, "methods")) == (not isinstance(fitted.engine, SimpleEngine))


def test_what_is_left_is_counted_with_its_reason():
    table = people(120).assign(empty=np.nan, name=[None, *(f"P{n}" for n in range(119))])
    page = report(table, rules=['luck is blank if sport == "riding"'])
    listed = simple_imputer(rules=['luck is blank if sport == "riding"']).fit(table).cells(table)
    left = listed[listed.value.isna()].groupby(["column", "reason"]).size()
    expected = [f"{name}: {counted(n, 'cell')} ({why})" for (name, why), n in left.items()]
    notice = page.html.partition("<p>Left blank:</p>")[2].partition("</ul>")[0]
    assert sorted(map(words, re.findall("<li>.*?</li>", notice))) == sorted(expected)
    assert f"treb filled {listed.value.notna().sum()} cells in 4 columns, and left {left.sum()}" in said(
        page, "summary"
    )


def test_a_sample_says_so(imputer):
    page = render(replace(subject_of(imputer, people()), total_rows=5_000_000))
    assert "a sample: 300 of the table's 5,000,000 rows" in said(page, "summary")
    assert "in a table of 5,000,000 rows were imputed" in said(page, "methods")


def test_the_methods_follow_the_settings(monkeypatch, simple_engine_by_name):
    monkeypatch.setattr(SimpleEngine, "name", "cells")
    table = people(60).assign(clinic=np.arange(60) % 3, day=np.arange(60))
    settings = {"group": "clinic", "time": "day", "past_only": True, "max_gap": 2, "donors": False}
    imputer = treb.Imputer(
        effort="best",
        strategy="mean",
        rules=["weight <= height"],
        random_state=7,
        find_rules=False,
        **settings,
    )
    methods = said(imputer.fit(table).report(table), "methods")
    for phrase in (
        'at effort "best". The random seed was 7.',
        "Rows with the same clinic",
        "ordered by day, and a fill read only earlier rows",
        "Gaps of more than 2 rows",
        "with the mean of its predictive distribution",
        "keep 1 rule: weight <= height.",
        "TREB: a BERT attempt for imputing tabular data imputation",
    ):
        assert phrase in methods
    assert "similar rows" not in methods


def test_a_series_is_drawn_over_time_without_its_groups_names(monkeypatch):
    monkeypatch.setattr(SimpleEngine, "name", "cells")
    table = people(60)[["height"]].assign(ward=["SECRET-a", "SECRET-b"] * 30, day=np.arange(60) // 2)
    page = report(table, group="ward", time="day")
    assert "Over time" in said(page, "profiles")
    assert ">day<" in charts(page)[0]
    assert "SECRET" not in "".join(charts(page))


def test_the_methods_claim_nothing_that_was_not_used():
    methods = said(simple_imputer(find_rules=False).fit(people()).report(people()), "methods")
    assert "a custom engine, simple" in methods
    assert not re.search("effort|neural|ordered by|predictors of each other|keep|drawn", methods)


def test_it_holds_no_identifier_or_free_text(monkeypatch):
    monkeypatch.setattr(SimpleEngine, "name", "cells")
    table, n = people(200), np.arange(200)
    build = np.where(table.height > 170, "towering", "petite")
    private = {
        "email": [f"SECRET{i}@example.invalid" for i in n],
        "account_id": 7_654_321_000 + 7 * n,
        "notes": [
            f"SECRET this {word} person is called {chr(97 + i % 26)}{chr(97 + i // 26)}x"
            for i, word in enumerate(build)
        ],
        "ward": [f"SECRET-{i % 5}" for i in n],
        "doctor": [f"Dr SECRET {i % 3}" for i in n],
        "owner": "SECRET owner",
    }
    table = table.join(with_blanks(pd.DataFrame(private), seed=2)).set_axis([f"SECRET row {i}" for i in n])
    imputer = simple_imputer(
        group="ward", columns={"doctor": "ignore"}, na={"email": ["SECRET3@example.invalid"]}
    )
    page = imputer.fit(table).report(table)
    assert imputer.model_.text
    everything = page.html + "".join(charts(page))
    for planted in ("SECRET", "7654321", "7,654,321", "towering", "petite"):
        assert planted not in everything
    assert "email" in section(page, "notices")


def test_a_notice_that_quotes_cells_names_only_their_columns():
    table = people(120).astype({"weight": object})
    table.loc[5, "weight"] = "SECRET"
    with pytest.warns(treb.TrebWarning, match="SECRET"):
        page = treb.impute(table, engine=SimpleEngine()).report()
    assert "Some entries in weight (not shown on this page)" in said(page, "notices")
    assert "<code>na</code>" in section(page, "notices")
    assert "SECRET" not in page.html

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import treb
from tests.report.pages import charts, lines, said, words
from tests.support import SimpleEngine
from treb.report.diagnostics import diagnose_draws


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    order = ["none", "mild", "bad", "awful"]
    table = pd.DataFrame(
        {"x": x.round(2), "y": (x + rng.normal(size=300) / 3).round(2), "arm": rng.choice(["a", "b"], 300)}
    )
    table["pain"] = pd.Categorical.from_codes(np.digitize(x + rng.normal(size=300), [-1, 0, 1]), order, True)
    table["noise"] = rng.normal(size=300).round(2)
    for name, share in {"y": 0.1, "pain": 0.2, "noise": 0.6}.items():
        table.loc[rng.permutation(300)[: int(300 * share)], name] = None
    return treb.impute(table, engine=SimpleEngine(), structural="fill")


def test_the_variance_between_draws_is_that_of_rubins_rules(result):
    tables = result.draw(10)
    found = diagnose_draws(tables.draws, np.random.default_rng(0))
    columns = {each.field.name: each for each in found.columns}
    between = 1.1 * np.var([each.noise.mean() for each in tables], ddof=1)
    share = between / (between + np.mean([each.noise.var() / 300 for each in tables]))
    assert columns["noise"].between_share == pytest.approx(share)
    assert 100 * share <= found.advised_draws < 100 * share + 10
    assert [label for label, _ in columns["pain"].distribution.shares] == ["none", "mild", "bad", "awful"]


def test_the_page_leads_with_the_draws_and_their_associations(result):
    tables = result.draw(3)
    page = result.report(tables)
    assert said(page, "summary").startswith("treb drew 3 completed tables, each with 270 drawn cells")
    assert re.findall('<section id="(.*?)"', page.html)[1] == "draws"
    assert "Each row was drawn by itself" in said(page, "draws")
    is_drawn = result.cells().query("column == 'y'").row
    observed, drawn = tables[0].drop(is_drawn), pd.concat(table.loc[is_drawn] for table in tables)
    [line] = [line for line in lines(page, "draws") if line[:2] == ["y", "x"]]
    assert line[2] == f"{observed.x.corr(observed.y):.2f} in 270 rows"
    assert line[4] == f"{drawn.x.corr(drawn.y):.2f} in 30 rows"
    assert any(">x<" in chart and ">y<" in chart for chart in charts(page))
    assert "It shows labels of" in words(page.html)


def with_draws(truth, holed, values, **settings):
    """The report on two tables in which the blanks of `holed` have the `values` that a function gives."""
    result = treb.impute(holed, engine=SimpleEngine(), find_rules=False, **settings)
    tables = result.draw(2)
    for number, fills in enumerate(tables.draws.fills):
        columns = {
            name: replace(cells, value=values(truth[name].to_numpy()[cells.rows]))
            for name, cells in fills.columns.items()
        }
        tables.draws.fills[number] = replace(fills, columns=columns)
    return result.report(tables)


@pytest.mark.parametrize("is_sound", [True, False])
def test_it_warns_of_a_lost_association_but_not_of_one_that_the_blanks_cause_explains(is_sound):
    """Both items go blank in a narrow range of their common cause, where they truly correlate less."""
    rng = np.random.default_rng(0)
    age, shared, a, b = rng.normal(size=(4, 1500))
    truth = pd.DataFrame({"age": age, "a": 2 * age + shared + a, "b": 2 * age + shared + b}).round(2)
    holed = truth.mask(np.outer(age > 0.5, [False, True, True]))
    page = with_draws(truth, holed, (lambda values: values) if is_sound else rng.permutation)
    [line] = [line for line in lines(page, "draws") if line[:2] == ["a", "b"]]
    observed, expected = float(line[2].split()[0]), float(line[3])
    assert expected == pytest.approx(truth[age > 0.5].corr().a.b, abs=0.06)
    assert expected < observed - 0.04
    assert (line[5] == "warning") == ("Warning" in said(page, "summary")) == (not is_sound)


def test_it_lists_the_links_and_the_predictors_that_were_dropped(monkeypatch):
    monkeypatch.setattr(SimpleEngine, "name", "cells")
    n = np.arange(120)
    table = pd.DataFrame(
        {"site": n % 4, "x": np.sin(n), "dose": np.cos(n), "mail": [f"{i}@x.org" for i in n]}
    )
    table.loc[::7, "x"] = None
    result = treb.impute(
        table, engine=SimpleEngine(), group="site", exclude={"x": ["dose"]}, find_links=False
    )
    text = said(result.report(result.draw(2)), "draws")
    for phrase in ("Rows with the same site", "x was drawn without dose.", "No draw used mail (identifier"):
        assert phrase in text


@pytest.mark.parametrize(
    ("choice", "sentence"),
    [
        ("leave", "(structurally missing) were not imputed: 150 in pay."),
        ("fill", "Blanks in pay that might have been structurally missing were treated as unknown values"),
    ],
)
def test_the_methods_give_the_decision_on_structural_blanks(choice, sentence):
    n = np.arange(300)
    table = pd.DataFrame({"job": ["yes", "no"] * 150, "pay": np.sin(n).round(2), "x": np.cos(n).round(2)})
    table.loc[1::2, "pay"] = table.loc[::7, "x"] = np.nan
    result = treb.impute(table, engine=SimpleEngine(), structural=choice)
    assert sentence in said(result.report(result.draw(2)), "methods")


def text_of(report):
    return " ".join(re.sub("<[^>]+>", "", report.html.partition("<body>")[2]).split())


def test_the_methods_paragraph_has_the_variables_and_the_pooling(result):
    text = text_of(result.report(result.draw(3, {"y": 2}, shift_if='arm == "a"', reference={"arm": "b"})))
    assert "x (0%), y (10%), arm (0%), pain (20%) and noise (60%)" in text
    for part in ("Rubin's rules", "shifted by +2, where arm ==", "were b (copy reference)", "Draw at least"):
        assert part in text
    assert "No blank was treated as structurally missing." in text
    assert "D1" not in text
    assert "Rubin" not in text_of(result.report())
    assert "One cannot show" in text_of(result.report(result.draw(1)))
    with pytest.raises(treb.TrebError, match="draw method"):
        result.report([result.table])

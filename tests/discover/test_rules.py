import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.rules.support import clinic, holed
from treb.discover.rules import find_rules
from treb.pipeline.job import Job
from treb.rules.rulebook import stated_rules


def found(table, columns=None, stated=None):
    job = Job(pd.DataFrame(table), columns=columns, find_links=False)
    book = find_rules(job.table, job.schema, stated_rules(stated, None, job.schema), True, is_wide=False)
    return [rule.text for rule in book.rules if rule.is_found]


def amounts(rows=1500, columns="abcdefgh"):
    """They share a factor, and so look alike."""
    rng = np.random.default_rng(0)
    size = rng.lognormal(3, 1, (rows, 1))
    return pd.DataFrame((size * rng.gamma(5, 1, (rows, len(columns)))).round(2), columns=list(columns))


@pytest.mark.parametrize("parts", ["ab", "abc", "abcdef"])
@pytest.mark.parametrize("rate", [0, 0.3])
def test_finds_a_sum_among_columns_that_look_alike(parts, rate):
    table = amounts()
    table["total"] = table[list(parts)].sum(axis=1).round(2)
    assert found(holed(table, rate)) == [f"total == {' + '.join(parts)}"]


def test_finds_a_sum_in_a_table_with_no_complete_row():
    table = amounts(columns=[f"x{number}" for number in range(60)])
    table = holed(table.assign(total=(table.x3 + table.x40 + table.x59).round(2)))
    assert table.isna().any(axis=1).all()
    assert found(table) == ["total == x3 + x40 + x59"]


def test_copies_and_other_units_are_not_parts():
    table = amounts(columns="ab")
    table.insert(0, "cents", (100 * table.a).round())
    table.insert(0, "about_b", (table.b + 0.01 * (table.index % 3)).round(2))
    table["total"] = (table.a + table.b).round(2)
    rules = found(table.assign(twice=2 * table.total, zero=0.0))
    assert {"twice == 2 * total", "cents == 100 * a", "total == a + b"} <= set(rules)


def test_a_part_that_is_nearly_always_zero_is_still_a_part():
    table = amounts(rows=5000, columns="ab")
    table["fee"] = np.where(table.index % 600 == 7, table.index, 0)
    table["other"] = np.where(table.index % 500 == 9, 3, 0)
    assert found(table.assign(total=(table.a + table.b + table.fee).round(2))) == ["total == a + b + fee"]


def test_finds_subtotals_and_nothing_that_follows_from_them():
    table = amounts(columns="abc")
    table = table.assign(sub=table.a + table.b, total=table.a + table.b + table.c).round(2)
    assert sorted(found(table)) == ["sub == a + b", "total == c + sub"]


@pytest.mark.parametrize(("every", "rules"), [(100, ["total == a + b"]), (8, ["a <= total", "b <= total"])])
def test_a_sum_may_have_a_few_exceptions(every, rules):
    table = amounts(columns="ab")
    table["total"] = ((table.a + table.b) * np.where(table.index % every, 1, 10)).round(2)
    assert found(table) == rules


def test_a_few_rows_are_no_evidence_however_often_they_repeat():
    few = pd.DataFrame({"a": [1, 2, 0, 4], "b": [1, 0, 3, 2], "c": [2, 2, 3, 6]})
    assert not [text for text in found(pd.concat([few] * 50)) if "==" in text]


def test_a_stated_rule_is_not_found_again():
    table = amounts(columns="ab")
    assert found(table.assign(total=table.a + table.b), stated=["a == total - b"]) == []


def test_finds_blanks_that_do_not_apply():
    assert found(holed(clinic(400), 0.2)) == ['births is blank if sex == "m"']


def test_several_answers_make_one_rule_and_a_narrower_question_makes_none():
    table = pd.DataFrame({"work status": np.resize(["paid", 'it\'s "none"', "retired", "self"], 400)})
    table["pension"] = table["work status"] == "retired"
    table["hours"] = np.where(table["work status"].isin(["paid", "self"]), table.index % 37, np.nan)
    assert found(table)[1:] == ["""hours is blank if `work status` in ('it\\'s "none"', "retired")"""]


def test_a_number_or_a_tick_can_be_the_question():
    table = clinic()
    assert found(table.assign(sex=(table.sex == "m") + 1)) == ["births is blank if sex == 2"]
    assert found(table.assign(sex=np.where(table.sex == "f", "x", None))) == ["births is blank if not sex"]


def test_a_few_rows_make_no_rule():
    assert found(clinic()[:12]) == []


@pytest.mark.parametrize("seed", range(5))
def test_blanks_that_only_grow_commoner_with_an_answer_make_no_rule(seed):
    rng = np.random.default_rng(seed)
    level = rng.binomial(10, 0.5, 3000)
    hidden = rng.random(3000) < expit(1.5 * (level - 5))
    assert found({"level": level, "x": np.where(hidden, np.nan, rng.random(3000))}) == []


def test_no_rule_quotes_an_identifier_or_an_ignored_column():
    table = pd.DataFrame({"patient_id": np.repeat([f"P{n}" for n in range(14)], 60)})
    table["x"] = np.where(table.patient_id == "P3", np.nan, table.index % 11)
    assert found(table) == []
    assert found(clinic(), {"sex": "ignore"}) == []

"""A found rule is used only where it earns its place, and a deduced value cannot be wrong."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.discover.test_relations import base, towns
from tests.discover.test_rules import found
from tests.rules.support import learned, quietly
from tests.support import simple_imputer
from treb.discover.rules import find_relations
from treb.engines.missingness import ValidationCells
from treb.rules.columns import read_column
from treb.rules.holdout import deduce_held_out
from treb.rules.lookups import Lookup
from treb.rules.rulebook import Rulebook
from treb.settings import Settings
from treb.table.keys import row_links, with_group_constants
from treb.table.schema import Keys

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")


def hold_out(table, name, rows, block=None, engine_error=0):
    """The rules that are kept, and the cells that they answer, beside an engine that is off by so much."""
    schema, cells = learned(table)
    book = Rulebook.from_rules(find_relations(schema, cells), schema, cells, {})
    hidden = np.tile([column.name == name for column in schema.engine_columns], (len(rows), 1))
    block = np.arange(len(table)) if block is None else block
    tested = ValidationCells(rows, hidden, block, np.zeros(len(rows), bool), np.ones(len(rows)))
    fills = read_column(schema.by_name[name], cells[name])[rows] + engine_error
    book, deduced = deduce_held_out(book, Settings(), schema, cells, {name: tested}, {name: fills})
    answers = deduced[name][0] if name in deduced else np.full(len(rows), np.nan)
    return [rule.text for rule in book.rules], ~np.isnan(answers)


def cells_of(table, new):
    return quietly(simple_imputer().fit(table).cells, new)


def test_a_lookup_with_exceptions_is_kept_only_if_the_engine_does_no_better():
    table = towns(1000)
    table.loc[:4, "county"] = "nowhere"
    assert hold_out(table, "county", np.arange(200))[0] == []
    assert hold_out(table, "county", np.arange(200), engine_error=1)[0] == ["county is looked up from town"]


def test_an_entry_that_only_a_cells_own_block_supports_does_not_answer_it():
    table = towns()
    rows = np.flatnonzero(table.town == "Aby")
    assert hold_out(table, "county", rows)[1].all()
    assert not hold_out(table, "county", rows, block=pd.factorize(table.town)[0])[1].any()


def test_a_cut_that_only_a_cells_own_block_supports_does_not_answer_it():
    x = np.linspace(1, 5, 200).round(3)
    block = np.arange(200) // 20
    flags = pd.DataFrame({"x": x, "y": x > 3})
    assert hold_out(flags, "y", np.arange(20, 40), block)[1].all()
    assert not hold_out(flags, "y", np.arange(80, 100), block)[1].any()


def test_bands_say_nothing_between_or_beyond_them():
    table = base().query("not 40 < n < 50").assign(old=lambda t: t.n > 45).reset_index(drop=True)
    cells = cells_of(table, table[:4].assign(n=[30, 44, 60, 90], old=None))
    assert cells.how.tolist() == ["deduced", "estimated", "deduced", "estimated"]


def test_one_exception_in_thousands_makes_a_rules_values_estimates():
    table = towns(3000).assign(a=base(3000).a, b=base(3000).b, total=lambda t: (t.a + t.b).round(1))
    table.loc[0, ["county", "total"]] = ["nowhere", 5.0]
    cells = cells_of(table, table[1:20].assign(county=None, total=np.nan))
    assert cells.reason.str.startswith("follows nearly").all()
    assert set(cells.how) == {"estimated"}


@pytest.mark.parametrize(("complete_rows", "how"), [(18, "estimated"), (60, "deduced")])
def test_an_equation_that_few_rows_have_tested_gives_estimates(complete_rows, how):
    truth = base(100).assign(total=lambda t: (t.a + t.b).round(1))
    table = truth.assign(total=truth.total.mask(truth.index >= complete_rows))
    cells = cells_of(table, table)
    assert set(cells.how) == {how}
    assert cells.value.tolist() == truth.total[complete_rows:].tolist()


@pytest.mark.parametrize(
    ("formula", "ties"),
    [
        (lambda t: (0.0254 * t.n + 1e-9).round(2), lambda t: t.n % 50 == 25),
        (lambda t: (t.a / 2 + t.b / 2 + 1e-9).round(1), lambda t: (10 * (t.a + t.b)).round() % 2 == 1),
    ],
)
def test_a_value_at_a_rounding_tie_is_an_estimate_whose_interval_has_both_sides(formula, ties):
    truth = base().assign(y=formula)
    cells = cells_of(truth, truth.assign(y=np.nan))
    assert ties(truth).any()
    assert (cells.how == "estimated").equals(ties(truth))
    assert (cells.value == truth.y)[~ties(truth)].all()
    assert truth.y.between(cells.lower, cells.upper).all()


def test_a_key_seen_once_is_not_certain_if_few_other_keys_repeat():
    table = towns().query("town < 'C'").reset_index(drop=True)
    table.loc[0, "town"] = "Zed"
    table = pd.concat([table, towns().query("town >= 'C' and town < 'D'")], ignore_index=True)
    cells = cells_of(table, table[:2].assign(county=None))
    assert cells.how.tolist() == ["estimated", "deduced"]
    assert 0.9 <= cells.probability[0] < 0.95


def test_equal_measurements_make_nothing_certain_and_allow_no_exception():
    table = towns(1000)
    table = table.assign(claw=pd.factorize(table.town)[0] * 0.7 + 9.1).drop(columns="town").round(1)
    assert found(table) == ["county is looked up from claw"]
    assert set(cells_of(table, table[:20].assign(county=None)).how) == {"estimated"}
    table.loc[0, "county"] = "nowhere"
    assert found(table) == []


def test_a_label_that_only_tends_to_follow_a_whole_number_is_no_lookup():
    rng = np.random.default_rng(0)
    species = rng.integers(3, size=900)
    weight = np.array([100, 400, 1000])[species] * rng.lognormal(0, 0.22, 900)
    table = {"species": np.array(["a", "b", "c"])[species], "weight": (weight / 5).round() * 5}
    assert not [rule for rule in found(table) if "looked up" in rule]


def test_a_lookup_deduces_nothing_where_its_result_may_not_apply():
    kind = np.random.default_rng(0).integers(0, 3, 300)
    table = pd.DataFrame({"card": np.array(["Ad", "Joke", None], object)[kind], "tip": base(300).noise})
    table[["ad", "joke", "none"]] = np.eye(3)[kind]
    cells = cells_of(table, table[kind == 2][:2].assign(ad=np.nan, none=np.nan))
    assert "deduced" not in set(cells.how)


@pytest.mark.parametrize(
    ("groups", "is_found", "is_constant"), [(8, True, False), (8, False, True), (20, True, True)]
)
def test_a_found_groups_constant_needs_many_repeats(groups, is_found, is_constant):
    schema, cells = learned({"site": np.arange(groups).repeat(3), "area": np.arange(groups).repeat(3) ** 2})
    schema = replace(schema, keys=Keys(group=("site",), found=("site",) if is_found else ()))
    schema = with_group_constants(schema, cells, row_links(schema, cells, 3 * groups))
    assert schema.by_name["area"].per_group == is_constant


@pytest.mark.parametrize(("gap", "is_bridged"), [(1, True), (3, True), (9, False)])
def test_blank_keys_join_the_group_around_them_only_if_such_a_stretch_was_tested(gap, is_bridged):
    direction = ["advance"] * 20 + ["retreat"] * 10 + [None] * gap + ["retreat"] * 10
    schema, cells = learned({"direction": direction})
    schema = replace(schema, keys=Keys(group=("direction",), found=("direction",)))
    group = row_links(schema, cells, len(direction)).group
    assert (group[30 : 30 + gap] == group[-1]).tolist() == [is_bridged] * gap


def test_bands_of_an_older_model_file_load():
    stored = {"name": "y", "keys": ["x"], "entries": [[0, 4], [6, 9]], "results": [0, 1], "exceptions": 0.01}
    bands = Lookup.from_json(stored | {"is_open": True, "sort": "Bands"})
    keys = {"x": np.array([1.0, 7.0])}
    assert bands.predict(keys).tolist() == [0, 1]
    assert bands.error_rate(keys).tolist() == [0.01, 0.01]


def test_an_older_model_file_keeps_a_lookup_by_two_keys_and_its_curve():
    schema, _ = learned(base())
    pair = {
        "name": "a",
        "keys": ["n", "on"],
        "entries": [[20, 0], [20, 1]],
        "results": [3, 4],
        "exceptions": 0,
    }
    curve = pair | {"keys": ["b"], "entries": [[1], [2]], "log_key": False, "sort": "Curve"}
    stored = {
        "rules": [("a is looked up from n and on", "found"), ("a is a smooth function of b", "found")],
        "measures": [{"lookups": [pair | {"sort": "Lookup"}]}, {"lookups": [curve]}],
        "columns": [],
    }
    rule, smooth = Rulebook.from_json(stored, schema).rules
    assert smooth.lookups[0].predict({"b": np.array([1.5])}).tolist() == [3.5]
    assert rule.lookups[0].predict({"n": np.array([20.0]), "on": np.array([1.0])}).tolist() == [4]

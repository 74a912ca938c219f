"""Rules as a user of the Imputer meets them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import treb
from tests.rules.support import clinic, every_completion, holed, quietly, rentals
from tests.support import as_lists, convert, simple_imputer

SUM = "total == casual + members"
PARTS = ["casual", "members", "total"]


def rows(*given, like):
    return pd.DataFrame(given, columns=like.columns).astype(
        dict.fromkeys(like.select_dtypes("number"), float)
    )


@pytest.mark.parametrize("strategy", ["median", "mean"])
def test_a_sum_holds_in_every_row_and_is_exact_where_one_cell_is_blank(strategy):
    truth = rentals()
    table = holed(truth)
    imputer = simple_imputer(strategy=strategy).fit(table)
    assert imputer.rules_.to_dict("records") == [{"rule": SUM, "source": "found"}]
    one_blank = table[PARTS].isna().sum(axis=1) == 1
    for filled in every_completion(imputer, table):
        assert filled.total.to_numpy() == pytest.approx(filled.casual + filled.members, abs=1e-9)
        assert (filled[PARTS] >= 0).all(axis=None)
        assert (filled[PARTS] == truth[PARTS])[one_blank].all(axis=None)
        assert filled.mask(table.isna()).equals(table)
        assert strategy == "mean" or (filled[PARTS] % 1 == 0).all(axis=None)


def test_each_engine_keeps_the_rules(engine):
    table = holed(rentals(40))
    imputer = treb.Imputer(engine=engine, rules=[SUM, "casual < members"]).fit(table)
    table = table[table[PARTS].isna().sum(axis=1) > 1]
    for filled in every_completion(imputer, table):
        assert (filled.total == filled.casual + filled.members).all()
        assert (filled.casual < filled.members).all()


def test_deductions_follow_one_another_and_may_give_unseen_values():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"count": rng.integers(1, 4, 40), "price": rng.uniform(1, 9, 40).round(2)})
    table["gross"], table["rate"] = (table["count"] * table.price).round(2), rng.choice([0.1, 0.25], 40)
    table["net"] = (table.gross * (1 - table.rate)).round(2)
    imputer = simple_imputer(rules=["gross == count * price", "net == gross - gross * rate"]).fit(table)
    filled = imputer.transform(rows([None, 2.5, None, 0.1, 45.0], like=table))
    assert filled.iloc[0].tolist() == [20, 2.5, 50, 0.1, 45]


def test_a_ratio_holds_to_the_rounding():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame({"kg": rng.normal(75, 12, 150).round(1), "m": rng.normal(1.7, 0.1, 150).round(2)})
    table = holed(truth.assign(bmi=(truth.kg / truth.m**2).round(1)), 0.35)
    imputer = simple_imputer(rules="bmi == kg / m ** 2").fit(table)
    only_height = table.m.isna() & table.kg.notna() & table.bmi.notna()
    for filled in every_completion(imputer, table):
        assert (filled.bmi - filled.kg / filled.m**2).abs().max() <= 0.0501
        assert filled.m[only_height].equals(truth.m[only_height])
        assert filled.round({"kg": 1, "m": 2, "bmi": 1}).equals(filled)


def test_dates_compare_and_count_in_days():
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=80), "D")
    truth = pd.DataFrame({"start": start, "days": rng.integers(1, 9, 80)})
    table = holed(truth.assign(end=start + pd.to_timedelta(truth.days, "D")), 0.35)
    table.loc[0] = [pd.Timestamp("2025-06-01"), 40, pd.NaT]
    dates = {"start": "date", "end": "date"}
    imputer = simple_imputer(rules=["start < end", "days == end - start"], columns=dates).fit(table)
    for filled in every_completion(imputer, table):
        assert ((filled.end - filled.start).dt.days == filled.days).all()
        assert (filled.days > 0).all()
        assert filled.end[0] == pd.Timestamp("2025-07-11")


def test_the_engine_sees_what_was_deduced():
    table = rentals().assign(heat=lambda table: table.members / 10 + table.heat)
    imputer = simple_imputer().fit(table)
    deduced, given = (rows([10, members, 400, None], like=table) for members in (None, 390))
    seen, forecast = [], imputer.model_.engine_model.forecast
    imputer.model_.engine_model.forecast = lambda values, wanted: (
        seen.append(values) or forecast(values, wanted)
    )
    assert imputer.transform(deduced).equals(imputer.transform(given))
    assert seen[0][0, 1] == 390


def test_a_rows_fill_does_not_depend_on_the_others():
    table = holed(rentals(), 0.4)
    imputer = simple_imputer(rules=[SUM, "casual <= 3 * heat"]).fit(table)
    together = quietly(imputer.transform, table)[:25]
    assert pd.concat([quietly(imputer.transform, table[n : n + 1]) for n in range(25)]).equals(together)


def test_a_shift_keeps_the_rules_and_the_other_draws_give_way():
    table = holed(rentals(), 0.4)
    imputer = simple_imputer(rules=[SUM]).fit(table)
    plain, shifted = (imputer.draw(table, 1, shift)[0] for shift in (None, {"casual": 30}))
    assert (shifted.total == shifted.casual + shifted.members).all()
    moved = shifted.casual - plain.casual
    assert (moved[table.casual.isna() & table.total.isna()] == 30).all()
    assert (moved[table.total.notna() & table.members.notna()] == 0).all()


def test_cells_agree_with_the_fills_and_the_rules():
    table = holed(rentals(), 0.35)
    imputer = simple_imputer().fit(table)
    cells, filled = imputer.cells(table), imputer.transform(table)
    assert cells.value.tolist() == [
        filled.loc[row, name] for row, name in zip(cells.row, cells.column, strict=True)
    ]
    assert ((cells.lower <= cells.value) & (cells.value <= cells.upper)).all()
    deduced = cells.reason == f"follows from {SUM}"
    assert deduced.sum() == (table[PARTS].isna().sum(axis=1) == 1).sum()
    assert (cells.lower == cells.upper)[deduced].all()
    parts = cells[cells.column.isin(["casual", "members"])]
    assert not (parts.upper.to_numpy() > table.total[parts.row]).any()
    assert (parts.lower < parts.upper)[~deduced].mean() > 0.7


def test_a_blank_that_no_valid_value_fits_is_left_and_explained():
    table = rentals()
    imputer = simple_imputer(columns={"members": treb.Number(high=500)}).fit(table)
    new = rows([50, None, 20, None], [0, None, 900, 9], [5, None, 20, 9], like=table)
    with pytest.warns(treb.TrebWarning, match=r"members: 2 cells \(no valid value satisfies total == casual"):
        imputer.transform(new)
    for filled in every_completion(imputer, new):
        assert filled.members.fillna(-1).tolist() == [-1, -1, 15]
        assert filled.heat.notna().all()
    assert imputer.cells(new).reason[0] == f"no valid value satisfies {SUM}"


def test_observed_values_that_break_a_rule_or_bound_stay_and_are_reported():
    table = rentals()
    table.loc[3, "total"] += 1
    table.loc[5, "heat"] = 61
    imputer = simple_imputer(rules=[SUM], columns={"heat": treb.Number(-20, 50)})
    with pytest.warns(treb.TrebWarning) as caught:
        assert imputer.fit_transform(table).equals(table)
    assert f"{SUM}: 1 row (position 3); -20 <= heat <= 50: 1 row (position 5)" in str(caught[0].message)


def test_bounds_hold_in_fills_intervals_and_draws():
    table = holed(rentals(), 0.4)
    imputer = simple_imputer(columns={"heat": treb.Number(14, 16)}).fit(table)
    for filled in every_completion(imputer, table, shift={"heat": 1}):
        assert filled.heat[table.heat.isna()].between(14, 16).all()
    listed = imputer.cells(table).query("column == 'heat'")
    assert (listed.lower.min(), listed.upper.max()) == (14, 16)


def test_blanks_that_do_not_apply_stay_until_overridden(library):
    table = convert(clinic().to_dict("list"), library)
    imputer = simple_imputer().fit(table)
    with pytest.warns(treb.TrebWarning, match='births is blank if sex == "m".*structural="fill"'):
        assert as_lists(imputer.transform(table)) == as_lists(table)
    assert set(as_lists(imputer.cells(table))["reason"]) == {
        'does not apply, or was never recorded: births is blank if sex == "m" (structural)'
    }
    assert None not in as_lists(imputer.set_params(find_rules=False).transform(table))["births"]


def test_a_filled_answer_decides_whether_a_blank_applies_and_an_observed_value_decides_the_answer():
    table = holed(clinic(400))
    imputer = simple_imputer(structural="leave").fit(table)
    completions = every_completion(imputer, table)
    for filled in completions:
        assert (filled.births.isna() == (filled.sex == "m")).all()
        assert set(filled.sex[table.sex.isna() & table.births.isna()]) == {"f", "m"}
    cells = imputer.cells(table).query("column == 'births'").set_index("row")
    assert cells.value.astype(float).equals(completions[0].births[cells.index])
    assert (cells.reason.notna() == cells.value.isna()).all()


@pytest.mark.parametrize("condition", ["height >= 165", "height > 164 or sex == 'm'", "not height < 165"])
def test_an_observed_value_moves_a_number_out_of_its_condition(condition):
    table = clinic()
    imputer = simple_imputer(rules=[f"births is blank if {condition}"], find_rules=False).fit(table)
    for filled in every_completion(imputer, rows(*([births, None, None] for births in range(6)), like=table)):
        assert filled.height.max() == 164
        assert "sex" not in condition or set(filled.sex) == {"f"}


def test_an_all_blank_column_of_another_type_is_filled_only_where_it_applies(library):
    table = clinic().assign(births=lambda table: table.births.map({0: "none", 1: "one", 2: "two"}))
    imputer = simple_imputer(rules=["births is blank if sex == 'm'"]).fit(table)
    new = convert({"births": [np.nan] * 3, "sex": ["m", "f", "m"], "height": [180, 160, 175]}, library)
    assert [cell is None for cell in as_lists(quietly(imputer.transform, new))["births"]] == [
        True,
        False,
        True,
    ]
    assert as_lists(imputer.cells(new))["value"][1] in ("none", "one", "two")


def test_an_arrays_columns_go_by_number():
    values = holed(rentals()).to_numpy()
    imputer = simple_imputer().fit(values)
    assert imputer.rules_.rule.tolist() == ["`2` == `0` + `1`"]
    filled = imputer.transform(values)
    assert (filled[:, 2] == filled[:, 0] + filled[:, 1]).all()


@pytest.mark.usefixtures("simple_engine_by_name")
def test_rules_are_saved_pickled_and_cloned(tmp_path):
    table = holed(pd.concat([rentals(200), clinic()], axis=1), 0.2)
    imputer = treb.Imputer(rules=("heat < 30",), columns={"height": treb.Number(100)}).fit(table)
    assert imputer.rules_.source.tolist() == ["stated", "bounds", "found", "found"]
    quietly(imputer.save, tmp_path / "model.treb")
    loaded = treb.load(tmp_path / "model.treb")
    for copy in (loaded, pickle.loads(pickle.dumps(imputer)), clone(loaded).fit(table)):
        assert copy.rules_.equals(imputer.rules_)
        assert quietly(copy.transform, table).equals(quietly(imputer.transform, table))


def test_a_rule_must_be_text():
    with pytest.raises(treb.TrebError, match="A rule is text"):
        simple_imputer(rules=[len]).fit(rentals())


def test_a_product_is_exact_when_both_its_factors_are_blank():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"count": rng.integers(1, 40, 60), "price": rng.uniform(1, 9, 60).round(2)})
    table["total"] = (table["count"] * table.price).round(2)
    imputer = simple_imputer(rules=["total == count * price"]).fit(table)
    for filled in every_completion(imputer, table.assign(count=np.nan, price=np.nan)):
        assert (filled["count"] * filled.price).to_numpy() == pytest.approx(table.total, abs=1e-9)


def test_a_group_keeps_one_value_when_a_rule_moves_it():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"patient": np.repeat(range(20), 3), "onset": np.repeat(rng.integers(40, 60, 20), 3)}
    )
    table["age"] = table.onset + rng.integers(0, 20, 60)
    imputer = treb.Imputer(effort="quick", group="patient", rules=["onset <= age"]).fit(table)
    new = rows([1, None, 35], [1, None, 20], [1, None, 30], [2, 45, 50], [2, None, 60], like=table)
    for filled in every_completion(imputer, new):
        assert filled.onset.tolist() == [20, 20, 20, 45, 45]


def test_a_label_that_was_never_seen_differs_from_those_that_a_rule_names():
    table = pd.DataFrame({"smoker": ["yes", "no"] * 4, "packs": [1.5, None, 2.5, None] * 2})
    new = pd.DataFrame({"smoker": ["never", "yes"], "packs": np.nan})
    for condition, left in (('smoker != "yes"', True), ('smoker == "no"', False)):
        cells = simple_imputer(rules=[f"packs is blank if {condition}"]).fit(table).cells(new)
        assert cells.value.isna().tolist() == [left, False]

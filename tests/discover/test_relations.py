import numpy as np
import pandas as pd
import pytest

import treb
from tests.discover.test_rules import found
from tests.rules.support import every_completion, holed, quietly
from tests.support import simple_imputer, use_simple_engine

ROWS = 400


def base(rows=ROWS):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "a": rng.lognormal(4, 0.6, rows).round(1),
            "b": rng.lognormal(3, 0.4, rows).round(1),
            "n": rng.integers(18, 70, rows),
            "on": rng.integers(2, size=rows),
            "noise": rng.normal(size=rows).round(2),
        }
    )


def towns(rows=ROWS):
    rng = np.random.default_rng(0)
    town = rng.integers(30, size=rows)
    names = np.array([f"{start}{end}" for start in "ABCDEF" for end in ("by", "ton", "ham", "ley", "wick")])
    county = rng.choice(["north", "south", "east", "west"], 30)
    return pd.DataFrame({"town": names[town], "county": county[town], "rain": rng.gamma(4, 9, rows).round(1)})


def questionnaire():
    rng = np.random.default_rng(0)
    items = (rng.normal(2.5, 0.8, (ROWS, 1)) + rng.normal(0, 1, (ROWS, 5))).round().clip(1, 5)
    table = pd.DataFrame(items).add_prefix("q").assign(q1_rev=lambda table: 6 - table.q1)
    table["total"] = table[["q0", "q1_rev", "q2", "q3", "q4"]].sum(axis=1)
    return table.assign(high=table.total >= 15, age=rng.integers(18, 80, ROWS))


def deduced(imputer, table, truth):
    """The deduced cells, each with its true value."""
    cells = quietly(imputer.cells, table).query("how == 'deduced'")
    return cells.assign(truth=[truth[name][row] for row, name in zip(cells.row, cells.column, strict=True)])


@pytest.mark.parametrize(
    ("formula", "rule"),
    [
        (lambda t: 0.3 * t.a + 0.7 * t.b, "y == 0.3 * a + 0.7 * b"),
        (lambda t: ((t.a + t.b + t.n) / 3).round(2), "y == (a + b + n) / 3"),
        (lambda t: (1.8 * t.a + 32).round(), "y == 1.8 * a + 32"),
        (lambda t: 100 - t.a - t.b, "a + b + y == 100"),
        (lambda t: t.a * t.n, "y == a * n"),
        (lambda t: t.a * t.on, "y == a * on"),
        (lambda t: (1e4 * t.a / t.b**2).round(1), "y == 10000 * a / b ** 2"),
        (lambda t: t.n**2, "y == n ** 2"),
        (lambda t: np.log(t.a).astype("float32"), "y == log(a)"),
        (lambda t: np.log1p(t.n - 18).round(4), "y is looked up from n"),
        (lambda t: (100 * t.a / (t.a + t.b)).round(1), "y == 100 * a / (a + b)"),
        (lambda t: ((t.a - t.b) / t.b).round(3), "y == (a - b) / b"),
        (lambda t: t.a > 50, "y is cut from a above 50"),
        (
            lambda t: pd.cut(t.n, [0, 29, 49, 99], labels=["young", "mid", "old"]),
            "y is cut from n at 30, at 50",
        ),
    ],
)
def test_each_kind_is_found_and_gives_the_hidden_cells(formula, rule):
    truth = base().assign(y=formula)
    table = holed(truth, 0.15)
    imputer = simple_imputer().fit(table)
    assert rule in imputer.rules_.rule.tolist()
    cells = deduced(imputer, table, truth)
    assert (cells.column == "y").sum() > 20
    for value, true in zip(cells.value, cells.truth, strict=True):
        assert value == (true if isinstance(true, str) else pytest.approx(true, rel=1e-5, abs=1e-6))


def test_a_fitted_line_that_holds_only_after_coarse_rounding_is_no_equation():
    rng = np.random.default_rng(0)
    hour = rng.integers(5, 23, 2000)
    table = pd.DataFrame({"hour": hour, "clock": 100 * hour + rng.integers(60, size=2000)})
    assert found(table) == ["hour is cut from clock"]


def test_a_truncated_result_keeps_its_round_factor():
    rng = np.random.default_rng(0)
    height = rng.uniform(50, 195, 700).round(1)
    weight = (rng.uniform(13, 25, 700) * height**2 / 10_000).round(3)
    table = pd.DataFrame(
        {"height": height, "weight": weight, "bmi": np.floor(1e6 * weight / height**2) / 100}
    )
    assert "10000" in " ".join(found(table))


def test_a_duration_is_found_from_two_dates():
    table = base()
    table["start"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((table.a * 10).round(), "D")
    table["end"] = table.start + pd.to_timedelta(table.n, "D")
    filled = simple_imputer().fit_transform(table.assign(n=table.n.mask(table.index < 40)))
    assert (filled.n == table.n).all()


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_columns_and_close_correlations_make_no_rule(seed):
    rng = np.random.default_rng(seed)
    table = pd.concat([questionnaire(), towns(), base()], axis=1).apply(lambda each: rng.permutation(each))
    table["near"] = (table.a + table.b + rng.normal(0, 0.5, ROWS)).round(1)
    table["rare"] = rng.random(ROWS) < 0.02
    table["likely"] = table.a + rng.normal(0, 6, ROWS) > 60
    table[["up", "also_up"]] = rng.gamma(2, 1, (ROWS, 2)).cumsum(axis=0).round(2)
    assert set(found(holed(table, 0.1, seed))) <= {"a <= near"}  # a part is within its noisy total


@pytest.mark.parametrize("dtype", [float, bool])
@pytest.mark.parametrize("labels", [4, 20])
def test_a_one_hot_group_has_exactly_one_1(dtype, labels):
    table = base()
    hot = pd.get_dummies(table.index * 7 % labels, prefix="is", dtype=dtype).astype(
        object if dtype is bool else float
    )
    hot[:40], hot.iloc[40:60, :2] = np.nan, np.nan
    table = pd.concat([table, hot], axis=1)
    for each in every_completion(simple_imputer().fit(table), table):
        assert (each[hot.columns].astype(float).sum(axis=1) == 1).all()


def test_the_blanks_beside_a_one_hot_groups_1_are_deduced():
    table = pd.get_dummies(np.arange(ROWS) % 4, prefix="is", dtype=float).assign(noise=base().noise)
    new = table[:1].assign(is_1=np.nan, is_2=np.nan)
    assert deduced(simple_imputer().fit(table), new, table).value.tolist() == [0, 0]


def test_totals_reversed_items_and_flags_agree_in_fills_and_draws():
    table = holed(questionnaire(), 0.2)
    for each in every_completion(simple_imputer().fit(table), table):
        assert (each.q1 + each.q1_rev == 6).all()
        assert (each.total == each.q0 + each.q1_rev + each.q2 + each.q3 + each.q4).all()
        assert (each.high == (each.total >= 15)).all()


def test_a_observed_flag_bounds_its_number_and_that_numbers_interval():
    table = base().assign(senior=lambda table: table.n >= 65)
    new = table[table.senior].assign(n=np.nan)
    assert (simple_imputer().fit(table).cells(new).value >= 65).all()


def test_a_key_and_its_result_agree_whichever_is_blank():
    truth = towns()
    table, county = holed(truth, 0.3), dict(zip(truth.town, truth.county, strict=True))
    imputer = simple_imputer().fit(table)
    assert imputer.rules_.rule.tolist() == ["county is looked up from town"]
    for each in every_completion(imputer, table):
        assert (each.town.map(county) == each.county).all()


def test_a_chain_of_lookups_agrees_in_fills_and_draws():
    truth = towns().assign(
        half=lambda table: table.county.isin(["north", "east"]).map({True: "A", False: "B"})
    )
    table = holed(truth, 0.3)
    for each in every_completion(simple_imputer().fit(table), table):
        assert len(each.drop_duplicates(["town", "county", "half"])) == truth.town.nunique()


def test_what_rounding_blurs_is_an_estimate_whose_interval_holds_it():
    truth = base().assign(y=lambda table: (table.a / table.b).round(1))
    table = truth.assign(a=truth.a.mask(truth.index < 60))
    cells = quietly(simple_imputer().fit(table).cells, table)
    assert set(cells.how) == {"estimated"}
    assert truth.a[:60].between(cells.lower, cells.upper).all()
    assert (cells.upper - cells.lower).median() < 3


def test_a_lookup_with_slips_still_fills_but_is_not_called_certain():
    truth = towns(1000)
    table = truth.assign(county=truth.county.mask(truth.index < 50))
    table.loc[100:108, "county"] = "nowhere"
    cells = simple_imputer().fit(table).cells(table)
    assert cells.value.tolist() == truth.county[:50].tolist()
    assert set(cells.how) == {"estimated"}
    assert cells.probability.between(0.98, 0.999).all()


def flights():
    rng = np.random.default_rng(0)
    plane = np.append(np.zeros(30, int), rng.integers(250, size=600))
    carrier, seats = rng.choice(["AA", "UA", "DL"], 250), rng.integers(50, 400, 250)
    table = pd.DataFrame({"plane_id": [f"N{number}X" for number in plane], "carrier": carrier[plane]})
    return table.assign(seats=seats[plane], delay=rng.normal(size=630).round(2))


def test_an_identifier_is_a_key_and_the_accuracy_says_so():
    truth = flights()
    table = holed(truth, 0.15).assign(plane_id=truth.plane_id)
    imputer = simple_imputer().fit(table)
    cells = deduced(imputer, table, truth)
    assert len(cells) > 120
    assert (cells.value == cells.truth).all()
    real = (quietly(imputer.transform, table).seats - truth.seats)[table.seats.isna()].abs().mean()
    assert imputer.accuracy_.set_index("column").error.seats == pytest.approx(real, abs=12)


def test_a_row_with_only_its_identifier_is_filled(monkeypatch):
    use_simple_engine(monkeypatch)
    table = flights()
    table.loc[0, ["carrier", "seats", "delay"]] = np.nan
    assert quietly(treb.impute, table).table.seats[0] == table.seats[1]


@pytest.mark.parametrize(
    ("key", "kind"), [("plane_id", "category"), ("plane_id", None), ("customer_id", None)]
)
def test_a_saved_lookup_is_never_shared(key, kind):
    truth = flights().rename(columns={"plane_id": key})
    model = simple_imputer(columns={key: kind} if kind else None).fit(truth).model_
    assert all("N0X" not in rule.text for rule in model.rulebook.rules)
    whole, shared = (
        sum(len(e.entries) for r in each.rulebook.rules for e in r.lookups if e.name == "seats")
        for each in (model, model.shareable)
    )
    counts = truth[key].value_counts()
    assert whole == len(counts)
    assert shared == 0


def test_every_kind_survives_saving(tmp_path):
    truth = pd.concat([flights()[:ROWS], base()], axis=1)
    truth = truth.assign(y=(truth.a / truth.b).round(2), old=truth.n >= 50)
    table = holed(truth, 0.1)
    imputer = treb.Imputer(effort="quick").fit(table)
    imputer.save(tmp_path / "model.treb")
    loaded = treb.load(tmp_path / "model.treb")
    assert all(loaded.rules_.rule.str.contains(word).any() for word in ("==", "looked", "cut"))
    pd.testing.assert_frame_equal(quietly(loaded.cells, table), quietly(imputer.cells, table))


def test_an_excluded_column_is_no_key():
    table = holed(towns(), 0.1)
    assert simple_imputer(exclude={"county": ["town"]}).fit(table).rules_.empty


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        ("y == log(a) + 1", lambda t: np.log(t.a) + 1),
        ("y == exp(noise)", lambda t: np.exp(t.noise)),
        ("y == abs(a - b)", lambda t: (t.a - t.b).abs().round(1)),
        ("y == min(a, b, 25)", lambda t: t[["a", "b"]].min(axis=1).clip(upper=25)),
        ("y == max(a, 3 * b)", lambda t: np.maximum(t.a, 3 * t.b).round(1)),
        ("y == (a >= 50)", lambda t: t.a >= 50),
        ("y == (a > 50) + (n < 30 or on == 1)", lambda t: (t.a > 50) * 1 + ((t.n < 30) | (t.on == 1))),
        ("y == a * on", lambda t: t.a * t.on),
    ],
)
def test_stated_functions_and_comparisons_hold(rule, formula):
    table = holed(base(150).assign(y=formula), 0.2)
    for each in every_completion(simple_imputer(rules=[rule], find_rules=False).fit(table), table):
        assert each.notna().all(axis=None)
        assert each.y.astype(float).to_numpy() == pytest.approx(
            formula(each).astype(float), abs=0.06, rel=0.01
        )


def test_a_rule_with_a_condition_holds_only_there():
    truth = base(200).assign(plan=lambda table: np.where(table.on == 1, "free", "paid")).drop(columns="on")
    truth["fee"] = np.where(truth.plan == "free", 0, truth.b)
    truth["band"] = np.where(truth.n < 30, "junior", np.where(truth.noise > 0, "junior", "senior"))
    rules = ['fee == 0 if plan == "free"', 'band == "junior" if n < 30']
    table = holed(truth, 0.25)
    imputer = simple_imputer(rules=rules, find_rules=False).fit(table)
    for each in every_completion(imputer, table):
        assert each.notna().all(axis=None)
        assert (each.fee[each.plan == "free"] == 0).all()
        assert (each.band[each.n < 30] == "junior").all()
        assert (each.fee > 0).sum() > 60
    cells = deduced(imputer, table, truth)
    assert {"fee", "band"} == set(cells.column)
    assert (cells.value == cells.truth).all()


def test_a_column_that_is_blank_in_one_year_is_no_key_to_the_year():
    table = base().assign(year=np.resize([1987, 1988, 1989], ROWS))
    table = table.assign(last=(table.year == 1989) * 1, on=table.on.mask(table.year == 1987))
    assert [rule for rule in found(table) if "looked up" in rule] == ["last is looked up from year"]


def test_the_accuracy_of_a_total_that_is_blank_with_its_parts_is_not_that_of_the_sum():
    table = holed(questionnaire()[["q0", "q2", "q3", "age"]], 0.15)
    table["total"] = table.q0 + table.q2 + table.q3
    table.loc[:60, "q0"] = np.nan
    imputer = simple_imputer().fit(table)
    assert "total == q0 + q2 + q3" in imputer.rules_.rule.tolist()
    assert imputer.accuracy_.set_index("column").error.total > 0.3


@pytest.mark.parametrize("usual", [0, 100])
def test_unrelated_columns_that_nearly_always_have_one_value_have_no_relations(usual):
    rng = np.random.default_rng(1)
    differs = rng.random((3000, 6)) < [0.2, 0.2, 0.2, 0.03, 0.03, 0.03]
    table = pd.DataFrame(np.where(differs, rng.integers(1, 100, differs.shape) / 10, usual)).add_prefix("x")
    assert simple_imputer().fit(holed(table, 0.1)).rules_.empty


@pytest.mark.parametrize(("power", "is_found"), [(2, True), (20, False)])
def test_a_product_with_wildly_unlike_powers_is_no_formula(power, is_found):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"year": rng.integers(1990, 2024, 200), "gas": rng.lognormal(size=200).round(2)})
    table["y"] = (500 * (2000 / table.year) ** power * table.gas**0.1).round(2)
    rules = simple_imputer().fit(holed(table, 0.1)).rules_.rule
    assert rules.str.contains("**", regex=False).any() == is_found


@pytest.mark.parametrize(("rate", "has_reversed_copies"), [(0, True), (0.05, False)])
def test_a_long_total_is_found_far_from_its_items(rate, has_reversed_copies):
    rng = np.random.default_rng(0)
    traits = rng.normal(3, 0.8, (ROWS, 5)).repeat(18, axis=1)
    table = pd.DataFrame((traits + rng.normal(0, 0.9, traits.shape)).round().clip(1, 5)).add_prefix("q")
    table["total"] = table.iloc[:, :18].sum(axis=1)
    for name in table.columns[:6]:
        if has_reversed_copies:
            table.insert(18, f"{name}_rev", table[name])
        table[name] = 6 - table[name]
    (rule,) = [text for text in found(holed(table, rate)) if "total" in text]
    assert table.eval(rule).all()


def visits(names):
    rng = np.random.default_rng(0)
    weights = (rng.normal(70, 9, (70, 1)) + rng.normal(0, 3, (70, 3)).cumsum(axis=1)).round(1)
    table = pd.DataFrame({"visit": np.tile(names, 70), "weight": weights.ravel()})
    return table.assign(baseline=weights[:, 0].repeat(3))


@pytest.mark.parametrize(("names", "first"), [([0, 1, 2], "0"), (["début", "mi", "fin"], '"début"')])
def test_a_copy_of_the_first_visit_gets_the_same_fill(names, first):
    table = visits(names)
    table.loc[:29, "baseline"], table.loc[:29:3, "weight"] = np.nan, np.nan
    imputer = simple_imputer().fit(table)
    assert f"baseline == weight if visit == {first}" in imputer.rules_.rule.tolist()
    for completed in every_completion(imputer, table):
        assert completed.baseline[::3].equals(completed.weight[::3])


def test_columns_that_are_merely_often_equal_are_no_copies():
    rng = np.random.default_rng(0)
    billed = rng.gamma(3, 40, 2000).round(2)
    paid = np.where(rng.random(2000) < 0.95, billed, rng.gamma(3, 40, 2000).round(2))
    table = pd.DataFrame({"billed": billed, "paid": paid, "shop": rng.integers(60, size=2000)})
    assert not [text for text in found(table) if " if " in text]


def hours(start, end):
    time = pd.date_range(start, end, freq="5h")
    noise = np.random.default_rng(0).normal(size=len(time)).round(2)
    return pd.DataFrame({"at": time, "month": time.month, "day": time.day, "hour": time.hour, "noise": noise})


@pytest.mark.parametrize("start", ["2013-05-01", "2013-06-01"])
def test_a_fitted_equation_fills_no_row_beyond_the_values_that_it_held_at(start, tmp_path, recwarn):
    table = hours(start, "2013-06-30").drop(columns=["month"] if start == "2013-06-01" else [])
    treb.Imputer(effort="quick", donors=False).fit(table).save(tmp_path / "model.treb")
    imputer = treb.load(tmp_path / "model.treb")
    inside = table[40:100].reset_index(drop=True)
    cells = deduced(imputer, inside.assign(day=np.nan), inside)
    assert len(cells) == len(inside)
    assert (cells.value == cells.truth).all()
    later = hours("2013-10-01", "2013-10-30")[table.columns]
    cells = quietly(imputer.cells, later.assign(day=np.nan))
    assert not cells.reason.astype(str).str.contains("follows").any()
    assert (cells.lower < cells.upper).mean() > 0.9


def test_a_blank_may_take_a_new_number_that_its_neighbours_show(recwarn):
    imputer = treb.Imputer(effort="quick", time="at").fit(hours("2013-05-01", "2013-07-03"))
    later = hours("2013-10-01", "2013-10-30")
    cells = imputer.cells(later.assign(month=later.month.mask(later.index == 50)))
    assert cells.value.tolist() == [10]


@pytest.mark.parametrize(
    ("formula", "is_identity"),
    [
        ("a + b + on", True),
        ("a * n", True),
        ("1.8 * a + 32", True),
        ("60 * n + a", True),
        ("a + 30 * on", False),
        ("2.5 * a + 3 * n + 17", False),
    ],
)
def test_only_an_identity_fills_rows_far_from_the_fitted_ones(formula, is_identity):
    imputer = simple_imputer().fit(base().eval(f"y = {formula}"))
    assert len(deduced(imputer, base().assign(y=np.nan), base().eval(f"y = {formula}"))) == ROWS
    far = base(20).assign(n=lambda table: table.n + 60, on=2).eval(f"y = {formula}")
    cells = deduced(imputer, far.assign(y=np.nan), far)
    assert cells.value.tolist() == pytest.approx(far.y.tolist() if is_identity else [])

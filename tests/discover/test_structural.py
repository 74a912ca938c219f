"""Which blanks are taken for no unknown values, and which are not."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.rules.support import clinic, holed, learned, quietly, trial
from tests.support import simple_imputer
from treb.discover.regions import Axis, RegionSearch
from treb.discover.structural import find_structure
from treb.pipeline.job import Job
from treb.rules.parsing import parse


def structure(table, columns=None):
    schema, cells = learned(table, columns)
    found = find_structure(schema, cells)
    for text in found.rules:
        parse(text, schema)
    return found


def rules(table):
    return structure(table).rules


def people(rows=1200):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(0, 90, rows), "sex": rng.choice(["f", "m"], rows)})
    return table.assign(noise=rng.normal(size=rows).round(3), x=rng.gamma(5, 3, rows).round(2))


def blanked(table, rows, name="x"):
    return table.assign(**{name: table[name].mask(rows)})


def chance(table, seed=1):
    return np.random.default_rng(seed).random(len(table))


@pytest.mark.parametrize(
    "conditions",
    [
        ["age < 16"],
        ["age >= 65"],
        ["noise > 1"],
        ['sex == "m" and age < 40'],
        ['sex == "m"', "age < 12", "age >= 55"],
        ["age >= 20 and age < 60"],
    ],
)
@pytest.mark.parametrize("other_blanks", [0, 0.15])
def test_thresholds_alone_and_together(conditions, other_blanks):
    table = people()
    region = table.eval(" or ".join(f"({each})" for each in conditions))
    found = rules(blanked(table, region | (chance(table) < other_blanks)))
    covered = table.eval(" or ".join(f"({text.removeprefix('x is blank if ')})" for text in found))
    assert len(found) == len(conditions)
    assert (covered != region).sum() <= 2


def test_a_threshold_is_a_round_number_and_zero_is_named():
    table = people()
    assert rules(blanked(table, table.age < 16)) == ["x is blank if age < 16"]
    assert rules(blanked(table, table.noise >= 1)) == ["x is blank if noise >= 1"]
    table["area"] = np.where(chance(table) < 0.6, 0, 100 + table.index)
    assert rules(blanked(table, table.area == 0)) == ["x is blank if area == 0"]


@pytest.mark.parametrize("rows", [120, 1200, 12_000])
def test_a_few_exceptions_do_not_hide_a_rule(rows):
    table = people(rows)
    men = np.flatnonzero(table.sex == "m")
    assert rules(blanked(table, table.index.isin(np.delete(men, slice(0, None, 40))))) == [
        'x is blank if sex == "m"'
    ]


def test_rows_that_were_sampled_thinly_are_like_the_observed_ones():
    table = people(5000)
    assert rules(blanked(table, (table.sex == "m") & (chance(table) > 0.08))) == []


@pytest.mark.parametrize("rows", [1000, 100_000])
@pytest.mark.parametrize("slope", [1, 3])
def test_blanks_that_grow_commoner_have_no_edge_at_any_length(rows, slope):
    table = people(rows)
    assert rules(blanked(table, chance(table) < expit(slope * table.noise))) == []


def test_columns_that_are_never_observed_together():
    table = people().assign(y=lambda table: table.x[::-1].to_numpy())
    first = chance(table) < 0.4
    assert rules(blanked(blanked(table, first), ~first, "y")) == [
        "x is blank if y is not blank",
        "y is blank if x is not blank",
    ]


def test_a_observed_cell_and_a_threshold_together():
    table = blanked(
        people(3000).assign(y=lambda table: table.x[::-1].to_numpy()), chance(range(3000)) < 0.5, "y"
    )
    (found,) = rules(blanked(table, table.y.notna() & (table.age < 16)))
    assert set(found.removeprefix("x is blank if ").split(" and ")) == {"y is not blank", "age < 16"}


def test_blanks_after_an_event():
    rng = np.random.default_rng(0)
    died = np.where(rng.random(200) < 0.5, rng.integers(2001, 2009, 200), np.nan)
    table = pd.DataFrame({"year": np.tile(range(2000, 2010), 200), "death_year": died.repeat(10)})
    table["x"] = np.where(table.year > table.death_year, np.nan, rng.normal(size=2000))
    found = structure(table)
    assert found.rules == ["x is blank if year > death_year"]
    assert list(found.unfilled) == ["death_year"]


def test_columns_that_merely_go_blank_together_make_no_rule():
    table = trial().drop(columns="status")
    table["seen_on"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(table.index % 90, "D")).where(
        table.y3.notna()
    )
    found = structure(table)
    assert (found.rules, found.unfilled) == ([], {})


@pytest.mark.parametrize("clock", [["date"], ["date", "season"], ["month", "day"], ["step"], ["year"]])
def test_an_outage_makes_no_rule(clock):
    date = pd.Series(pd.date_range("2023-07-01", periods=365 * 4, freq="6h"))
    times = {"date": date, "month": date.dt.month, "day": date.dt.day, "year": date.dt.year}
    times |= {"step": date.index / 4, "season": "Q" + date.dt.quarter.astype(str)}
    out = date.dt.year == 2024 if clock == ["year"] else date.dt.quarter == 4
    table = people(len(date)).assign(**{name: times[name] for name in clock})
    assert rules(blanked(table, out)) == []


def test_what_recurs_in_time_or_only_looks_like_a_stretch_is_no_outage():
    date = pd.Series(pd.date_range("2024-01-01", periods=1200, freq="h"))
    table = people().assign(date=date, hour=date.dt.hour)
    assert rules(blanked(table, table.hour < 6)) == ["x is blank if hour < 6"]
    table = people().sort_values("sex").assign(week=np.tile(range(10), 120))
    assert rules(blanked(table, table.sex == "m")) == ['x is blank if sex == "m"']


def test_a_condition_that_is_itself_left_blank_counts_as_an_answer():
    table = people().assign(work=lambda table: np.where(chance(table) < 0.7, "paid", "none"))
    table = blanked(table, table.age < 16, "work").drop(columns="age")
    table["pupil"] = np.where(table.work.isna(), "yes", "no")
    found = rules(blanked(table, table.work != "paid"))
    assert 'x is blank if work == "none"' in found
    assert {'x is blank if pupil == "yes"', "x is blank if work is blank"} & set(found)


def test_many_labels_are_named_by_the_shorter_list():
    table = people(3000).assign(kind=np.resize([a + b for a in "abcde" for b in "klmnopqrst"], 3000))
    assert rules(blanked(table, ~table.kind.isin(["ak", "bt"]))) == ['x is blank if kind not in ("ak", "bt")']


def test_a_sample_has_the_rules_of_the_whole():
    table = people(60_000)
    table = blanked(table, ((table.age < 16) & (chance(table) > 0.01)) | (chance(table, 2) < 0.1))
    assert rules(table) == rules(table.sample(6000, random_state=0)) == ["x is blank if age < 16"]


def test_a_rule_is_found_among_many_columns():
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 300)).round(2)).add_prefix("x")
    table = holed(values, 0.1).assign(x200=values.x200)
    assert rules(blanked(table, values.x200 < 0, "x7")) == ["x7 is blank if x200 < 0"]


@pytest.mark.parametrize(
    ("values", "blank_share", "reason"),
    [
        (lambda t: np.where(t.noise > 0, "wood", "wire"), 0.8, "no value for"),
        (lambda t: 2020 - t.age + 30 + t.index % 9, 0.5, "dates an event"),
        (lambda t: t.x, 0.9, "no value for"),
        (lambda t: t.x, 0.995, "too few"),
        (lambda t: np.where(t.noise > 0, "wood", "none"), 0.8, None),
        (lambda t: np.where(t.noise > 0, "wood", "wire"), 0.5, None),
        (lambda t: t.age + t.x, 0.9, None),
    ],
)
def test_a_column_whose_blank_may_mean_none_or_that_has_too_few_values(values, blank_share, reason):
    table = people()
    table = table.assign(born=2020 - table.age, y=values(table)).drop(columns="x")
    table = blanked(table, chance(table) < blank_share, "y")
    found = structure(table)
    assert found.rules == []
    assert reason in found.unfilled["y"] if reason else not found.unfilled
    assert not structure(table, {"y": "number" if table.y.dtype == float else "category"}).unfilled


def test_holes_in_every_column_do_not_mean_none():
    assert structure(holed(people(), 0.8)).unfilled == {}


def test_a_label_marks_the_blanks_that_gather_under_it_and_a_threshold_marks_none():
    table = trial()
    table["finished"] = (table.status == "completed") * 1
    assert structure(table).markers == {name: ["status", "finished"] for name in ("y3", "y1", "y2")}
    assert "height" not in structure(holed(clinic(400))).markers
    assert structure(blanked(people(), people().age < 16)).markers == {}


def test_only_a_status_says_who_has_a_year_of_death():
    rng = np.random.default_rng(0)
    born = rng.integers(1900, 1990, 600)
    died = born + rng.integers(50, 95, 600)
    table = pd.DataFrame({"born": born, "died": np.where((died > 2020) | (chance(born) < 0.1), np.nan, died)})
    assert (structure(table).rules, list(structure(table).unfilled)) == ([], ["died"])
    found = structure(table.assign(alive=died > 2020))
    assert (found.rules, found.unfilled) == (["died is blank if alive == True"], {})


@pytest.mark.parametrize("wholly", [True, False], ids=["whole rows", "a join"])
def test_a_repeated_row_is_no_further_evidence(wholly):
    """Two people with a blank are side by side by chance, however many rows each has."""
    table = people(120).assign(z=np.random.default_rng(2).normal(size=120).round(2))
    youngest = table.age.rank(method="first") <= 2
    table = blanked(blanked(table, youngest), table.noise > 0.8, "z")
    table = table.loc[table.index.repeat(15)].sample(frac=1, random_state=0).reset_index(drop=True)
    table = table if wholly else table.assign(amount=chance(table).round(3))
    job = Job(table, find_links=False)
    assert any(text.startswith("x is blank") for text in find_structure(job.schema, job.table.cells).rules)
    found = quietly(simple_imputer().fit, table).rules_.rule
    assert [text.split(" >")[0] for text in found if "blank" in text] == ["z is blank if noise"]


def test_a_label_that_is_spelled_in_several_columns_still_marks_blanks():
    kind = np.arange(1200) % 10
    table = pd.DataFrame({name: [f"{name}{each}" for each in kind] for name in ("code", "title", "shelf")})
    table["volts"] = np.where(kind < 3, np.nan, 12.0 * kind)
    assert quietly(simple_imputer().fit_transform, table).volts.isna().sum() == 360


def test_an_optional_label_is_left_where_just_half_its_cells_are_blank():
    table = people()
    table["coupon"] = np.where(chance(table) < 0.45, np.random.default_rng(3).choice([*"ABC"], 1200), None)
    table["discount"] = (table.x / 10).round(2).where(table.coupon.notna())
    table["stage"] = (
        pd.cut(table.age + 9 * table.noise, 3, labels=[*"abc"]).astype(str).where(chance(table, 2) < 0.45)
    )
    found = structure(table)
    assert list(found.unfilled) == ["coupon"]
    assert found.rules == ["discount is blank if coupon is blank"]


def test_one_value_in_a_small_array_is_not_copied_down():
    table = np.column_stack([np.arange(9) * 1.5, [3.2, *[np.nan] * 8]])
    assert np.isnan(quietly(simple_imputer().fit_transform, table)[1:, 1]).all()


def matches(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"a": rng.integers(10, 500, rows), "x": rng.normal(100, 20, rows).round(1)})


@pytest.mark.parametrize("name", ["month_end_balance", "day_close", "death_year", "Austritt"])
@pytest.mark.parametrize("lowest", [50, 1950])
def test_a_name_stops_no_fill(name, lowest):
    table = matches().assign(**{name: lambda table: lowest + table.a // 10})
    found = structure(blanked(table, chance(table) < 0.2, name))
    assert (found.rules, found.unfilled) == ([], {})


@pytest.mark.parametrize("names", [["born", "died"], ["Eintritt", "Austritt"], ["a", "b"]])
def test_a_year_that_the_latest_to_begin_lack_dates_an_event(names):
    rng = np.random.default_rng(0)
    start = rng.integers(1850, 1980, 500)
    end = start + rng.integers(30, 95, 500)
    table = pd.DataFrame(dict(zip(names, [start, np.where(end > 2020, np.nan, end)], strict=True)))
    assert "dates an event" in structure(table).unfilled[names[1]]


@pytest.mark.parametrize("rows", [200, 5000])
@pytest.mark.parametrize("runs", [[(0.9, 1)], [(0, 0.73)], [(0.1, 0.2), (0.5, 0.6)]])
@pytest.mark.parametrize("cause", ["counter", "trend", "steps", "labels"])
def test_a_run_in_a_sorted_table_is_an_outage(rows, runs, cause):
    table = matches(rows)
    position = table.index / rows
    table["cause"] = {
        "counter": 1000 + (1 + table.a % 8).cumsum(),
        "trend": (100 * position + 2 * chance(table)).round(2),
        "steps": table.index // (rows // 40),
        "labels": [f"site {number}" for number in (position * 13).astype(int)],
    }[cause]
    is_out = np.any([(position >= start) & (position < end) for start, end in runs], axis=0)
    found = structure(blanked(table, is_out))
    assert (found.rules, found.unfilled) == ([], {})


@pytest.mark.parametrize("name", ["year", "Jahr", "v1"])
def test_a_run_in_time_is_an_outage_in_shuffled_rows_too(name):
    table = matches().assign(**{name: np.resize(range(1990, 2010), 400)}).sample(frac=1, random_state=0)
    assert rules(blanked(table, table[name] < 1995)) == []
    table[name] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table.index, "D")
    assert rules(blanked(table, (table.index > 300) & (table.index != 350))) == []


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(
    ("count", "other_blanks", "is_rule"), [(4, 0, True), (6, 0.05, True), (3, 0.3, False)]
)
def test_a_rare_label_without_values_is_a_cause_unless_chance_explains_it(
    is_sorted, count, other_blanks, is_rule
):
    table = matches().assign(outcome=lambda table: np.where(table.index < count, "walkover", "played"))
    table = blanked(table, (table.index < count) | (chance(table) < other_blanks))
    table = table if is_sorted else table.sample(frac=1, random_state=0)
    assert rules(table) == (['x is blank if outcome == "walkover"'] if is_rule else [])


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("fish", "other_blanks"), [(200, 0.5), (0, 0.1)])
def test_rare_labels_without_values_share_their_evidence(is_sorted, fish, other_blanks):
    kinds = np.repeat(["mammal", "bird", "fish", "tree", "worm", "yeast"], [300, 200, fish, 2, 2, 3])
    table = matches(len(kinds)).assign(kind=kinds)
    table = blanked(table, (table.index >= 500) | (chance(table) < other_blanks))
    (found,) = rules(table if is_sorted else table.sample(frac=1, random_state=0))
    assert list(table.query(found.removeprefix("x is blank if ")).index) == list(range(500, len(table)))


@pytest.mark.parametrize(("events", "ranked"), [(16, 8), (5, 4), (1, 60)])
def test_the_unranked_get_no_rank_and_lost_ranks_are_filled(events, ranked):
    table = matches().assign(event=lambda table: [f"cup {row % events}" for row in table.index])
    table["seed"] = table.groupby("event").x.rank(method="min")
    found = structure(blanked(table.drop(columns="x"), table.seed > ranked, "seed"))
    assert "unranked" in found.unfilled["seed"]
    assert structure(blanked(table, chance(table) < 0.2, "seed")).unfilled == {}


@pytest.mark.parametrize("seed", range(6))
def test_a_patchwork_of_a_counts_values_is_no_rule(seed):
    rng = np.random.default_rng(seed)
    listings = rng.choice([1, 2, 3, 4, 6, 9, 14, 22, 37], 1500, p=[0.6, 0.12, *[0.04] * 7])
    days = np.where(rng.random(1500) < 0.27, 0, rng.integers(1, 365, 1500))
    table = matches(1500, seed).assign(listings=listings, days=days)
    observed_share = np.where(days > 0, 0.93, np.where(np.isin(listings, [6, 22, 37]), 0.45, 0.04))
    assert rules(blanked(table, rng.random(1500) > observed_share)) == []


def test_a_column_of_one_value_that_goes_blank_with_another_is_no_tick_box():
    table = matches().assign(island="Antigua")
    is_lost = chance(table) < 0.2
    assert rules(blanked(blanked(table, is_lost), is_lost, "island")) == []
    assert rules(blanked(blanked(table.assign(island="x"), is_lost), is_lost, "island")) == [
        "x is blank if not island"
    ]


def test_two_columns_are_not_each_others_cause():
    rng = np.random.default_rng(0)
    table = matches().assign(fence=rng.choice(["wood", "wire"], 400), gate=rng.choice(["red", "blue"], 400))
    is_blank = chance(table) < 0.8
    found = structure(blanked(blanked(table, is_blank, "fence"), is_blank, "gate"))
    assert (found.rules, list(found.unfilled)) == ([], ["fence", "gate"])


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("condition", ["age < 16", 'sex == "m"'])
def test_an_outage_does_not_hide_a_rule(condition, is_sorted):
    table = people(2000).assign(year=np.repeat(range(2000, 2010), 200), x=lambda table: table.x - 10)
    table = table if is_sorted else table.sample(frac=1, random_state=0)
    assert rules(blanked(table, table.eval(condition) | (table.year < 2006))) == [
        f"x is blank if {condition}"
    ]


def test_a_third_of_many_labels_that_never_have_a_value_are_a_cause():
    rng = np.random.default_rng(0)
    models = np.array([a + b for a in "abcdefghij" for b in "klmnopqrst"])
    number = np.repeat(np.arange(100), rng.geometric(1 / 9, 100))
    table = people(len(number)).assign(model=models[number])
    [rule] = rules(blanked(table, rng.permutation(100)[number] < 30))
    assert rule.startswith("x is blank if model in (")


def test_rows_with_no_observed_cell_have_no_edge():
    """The second split of a region may be tried among such rows."""
    rows = np.arange(100)
    axis = Axis(np.arange(4.0), rows % 4, is_ordered=False)
    search = RegionSearch([axis], rows < 20, [1, 0], [])
    assert search._place_edge(axis, within=rows >= 20) is None


def test_a_few_small_labels_among_many_are_a_cause_though_other_rows_are_blank_too():
    sectors = np.repeat([f"sector {a}{b}" for a in "abcdefghij" for b in "klmnopqrst"], [6] * 4 + [5] * 96)
    table = matches(len(sectors)).assign(sector=sectors)
    table = blanked(table, (table.index < 24) | (chance(table) < 0.04)).sample(frac=1, random_state=0)
    [rule] = rules(table)
    assert sorted(table.query(rule.removeprefix("x is blank if ")).index) == list(range(24))


@pytest.mark.parametrize(("share", "is_rule"), [(0.9, True), (0.1, False)])
def test_whole_groups_without_a_value_are_a_cause_only_if_most_have_none(share, is_rule):
    race = np.repeat(np.arange(250), 5)
    table = matches(len(race)).assign(race=[f"race {number}" for number in race])
    table["backed"] = np.where(chance(table, 2) < 0.3, "Yes", "No")
    assert bool(rules(blanked(table, chance(range(250))[race] < share, "backed"))) == is_rule


def test_half_of_some_small_groups_without_a_value_are_a_list_of_rows():
    area = np.tile(np.arange(33), 3)
    table = matches(99).assign(area=[f"area {number}" for number in area])
    assert rules(blanked(table, area % 2 == 0)) == []


def test_stages_that_go_blank_together_after_one_long_run_are_filled():
    table = people(750).sort_values("age", ignore_index=True)
    is_blank = (table.index < 320) | (chance(table) < 0.45)
    for name in ("stage", "grade"):
        table[name] = pd.cut(table.age + 9 * table.noise, 5, labels=[*"abcde"]).astype(str).mask(is_blank)
    found = structure(blanked(table, is_blank))
    assert (found.rules, found.unfilled) == ([], {})


def test_neighbouring_schools_without_a_value_are_an_outage():
    table = matches(2000).assign(school=np.arange(2000) // 20)
    assert rules(blanked(table, table.school.isin([58, 59]))) == []


@pytest.mark.parametrize("lost_from_drug", [0, 0.1])
def test_an_arm_marks_a_dose_and_not_the_outcome(lost_from_drug):
    table = matches().assign(arm=np.resize(["control", "drug"], 400))
    table["dose"] = np.where(table.arm == "drug", 10.0 * (1 + table.a % 3), np.nan)
    table = blanked(table, chance(table) < np.where(table.arm == "drug", lost_from_drug, 0.4))
    assert structure(table).markers == {"dose": ["arm"]}


def test_labels_that_vary_among_the_observed_cells_stay_predictors():
    table = matches(600).assign(arm=np.resize(["control", "drug"], 600), site=np.resize([*"ABC"], 600))
    for rows in (table.site == "C", (table.site == "C") & (table.arm == "drug")):
        found = structure(blanked(table, rows))
        assert (len(found.rules), found.markers) == (1, {})

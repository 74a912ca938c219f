import pickle

import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import simple_imputer

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")


def holed(table, names, rate=0.2):
    rng = np.random.default_rng(1)
    return table.assign(**{name: table[name].mask(rng.random(len(table)) < rate) for name in names})


def patients(seed=0):
    rng = np.random.default_rng(seed)
    who, dose = np.repeat(np.arange(100), 5), rng.standard_normal(500)
    pressure = dose + 3 * rng.standard_normal(100)[who] + 0.3 * rng.standard_normal(500)
    names = [f"patient-{seed}-{each}" for each in who]
    return pd.DataFrame(
        {"who": names, "sex": rng.choice(["f", "m"], 100)[who], "dose": dose, "pressure": pressure}
    )


@pytest.fixture(scope="module")
def by_patient():
    return treb.Imputer(effort="quick", group="who").fit(holed(patients(), ["sex", "pressure"]))


def test_unseen_groups_are_filled_from_their_own_rows(by_patient):
    truth = patients(seed=1).sample(frac=1, random_state=0)
    table = holed(truth, ["sex", "pressure"])
    filled = by_patient.transform(table)
    assert (filled.pressure - truth.pressure)[table.pressure.isna()].abs().mean() < 0.6  # 2.4 without groups
    assert filled.sex.equals(truth.sex)


def test_a_column_that_is_constant_in_groups_stays_so_in_fills_and_draws(by_patient):
    table = patients(seed=1).assign(sex=None)
    draws = by_patient.draw(table, m=2)
    for completed in (by_patient.transform(table), *draws):
        assert (completed.groupby("who").sex.nunique() == 1).all()
    assert not draws[0].sex.equals(draws[1].sex)


def test_a_groups_draws_share_its_level(by_patient):
    [drawn] = by_patient.draw(patients(seed=1).assign(pressure=np.nan), m=1)
    levels = (drawn.pressure - drawn.dose).groupby(drawn.who)
    assert levels.mean().std() == pytest.approx(3, rel=0.3)
    assert levels.std().mean() < 1


def test_a_row_with_a_blank_key_stands_alone_and_keeps_the_blank(by_patient):
    table = pd.DataFrame(
        {"who": [None, None, "a", "a"], "sex": "f", "dose": 0.0, "pressure": [6, None, 6, None]}
    )
    filled = by_patient.transform(table)
    assert filled.who.isna().tolist() == [True, True, False, False]
    assert filled.pressure[1] < 2 < 4 < filled.pressure[3]


def test_a_saved_model_holds_no_key_and_fills_alike(by_patient, tmp_path):
    by_patient.save(tmp_path / "model.treb")
    assert b"patient-" not in (tmp_path / "model.treb").read_bytes() + pickle.dumps(by_patient)
    table = holed(patients(seed=2), ["sex", "pressure"])
    assert treb.load(tmp_path / "model.treb").transform(table).equals(by_patient.transform(table))


def test_several_columns_name_a_group():
    truth = patients().assign(ward=np.arange(500) // 50, bed=np.arange(500) // 5 % 10).drop(columns="who")
    filled = treb.Imputer(effort="quick", group=["ward", "bed"], donors=False).fit_transform(
        holed(truth, ["sex"])
    )
    assert filled.sex.equals(truth.sex)


def walk(rows=500):
    """A random walk, read at uneven times of which some are equal."""
    rng = np.random.default_rng(0)
    hours = rng.integers(0, 4, rows)
    when = pd.Timestamp("2024-03-01", tz="Europe/Paris") + pd.to_timedelta(hours.cumsum(), "h")
    level = (np.sqrt(hours) * rng.standard_normal(rows)).cumsum().round(2)
    return pd.DataFrame({"when": when, "level": level, "noise": rng.standard_normal(rows)})


@pytest.fixture(scope="module")
def in_time():
    return treb.Imputer(effort="quick", time="when").fit(holed(walk(), ["level"]))


def test_unsorted_rows_are_filled_as_well_as_by_interpolation(in_time):
    truth, table = walk(), holed(walk(), ["level"])
    given, time = table.level.notna(), table.when.astype("int64")
    interpolated = np.interp(time, time[given], table.level[given])
    filled = in_time.transform(table.sample(frac=1, random_state=0)).sort_index()
    assert (filled.level - truth.level).abs().mean() < 1.15 * (interpolated - truth.level).abs().mean()


def test_long_gaps_get_wider_intervals_and_max_gap_leaves_them(in_time):
    table = walk()
    table.loc[[50, *range(200, 230)], "level"] = np.nan
    cells = in_time.cells(table).set_index("row")
    assert cells.gap.tolist() == [1] + [30] * 30
    assert (cells.upper - cells.lower)[215] > 1.5 * (cells.upper - cells.lower)[50]

    limited = pickle.loads(pickle.dumps(in_time)).set_params(max_gap=29)
    with pytest.warns(treb.TrebWarning, match="level: 30 cells"):
        assert np.flatnonzero(limited.transform(table).level.isna()).tolist() == list(range(200, 230))
    assert set(limited.cells(table).reason.dropna()) == {"in a gap of more than 29 rows"}


def test_fills_follow_a_series_beyond_the_fitted_range(in_time):
    later = holed(walk().assign(level=walk().level + 200), ["level"])
    miss = (in_time.transform(later).level - walk().level - 200)[later.level.isna()]
    assert miss.abs().mean() < 1


def test_a_row_with_a_blank_time_is_still_filled(in_time):
    table = walk()
    table.loc[7, ["when", "level"]] = None
    filled = in_time.transform(table)
    assert filled.isna().sum().to_dict() == {"when": 1, "level": 0, "noise": 0}


def test_past_only_never_reads_a_later_row():
    table = holed(walk(), ["level", "noise"])
    imputer = treb.Imputer(effort="quick", time="when", past_only=True, max_gap=2).fit(table)
    whole = imputer.transform(table)
    pd.testing.assert_frame_equal(imputer.transform(table[:300]), whole[:300])
    assert (whole.level - walk().level)[table.level.isna()].abs().mean() < 2
    assert not imputer.model_.engine_model.snapshot().donors
    later = table.assign(level=table.level.mask(table.when > table.when.median(), 50 * table.level))
    plain, changed = (
        imputer.draw(each, m=2)[0][table.when <= table.when.median()] for each in (table, later)
    )
    assert plain.equals(changed)


@pytest.mark.parametrize("keys", [{"group": "g"}, {"time": "t"}, {"group": "g", "time": "t"}])
@pytest.mark.parametrize(
    "columns",
    [
        {"g": ["a", "b", "c"], "t": [1, 1, 1], "x": [1.5, None, 2.5]},
        {"g": ["a", "a", "a"], "t": [1, 2, None], "x": ["u", None, "v"]},
    ],
)
def test_tiny_linked_tables_are_filled_and_drawn(columns, keys):
    table = pd.DataFrame(columns)
    imputer = treb.Imputer(effort="quick", **keys).fit(table)
    assert all(each.x.notna().all() for each in (imputer.transform(table), *imputer.draw(table, m=2)))
    assert imputer.transform(table[1:2]).x.notna().all()
    assert imputer.transform(table[:0]).empty


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group": "whom"}, "`group` names 'whom'"),
        ({"time": "sex"}, "neither numbers"),
        ({"group": "dose", "time": "dose"}, "both"),
        ({"time": ["dose", "pressure"]}, "'dose' holds numbers of no known unit"),
        ({"past_only": True}, "needs the order"),
        ({"max_gap": 3}, "needs the order"),
        ({"time": "dose", "max_gap": "3h"}, "number of rows"),
    ],
)
def test_bad_keys_are_explained(settings, message):
    with pytest.raises(treb.TrebError, match=message):
        treb.Imputer(**settings).fit(patients())


def test_another_engine_refuses_keys():
    with pytest.raises(treb.TrebError, match="cells engine"):
        simple_imputer(group="who").fit(patients())


def test_lists_name_no_group():
    with pytest.raises(treb.TrebError, match="'who' holds lists"):
        treb.Imputer(group="who").fit(pd.DataFrame({"who": [[1], [2]], "x": [1.5, None]}))


def test_any_collection_names_the_keys_and_a_blank_key_gets_no_false_advice(tmp_path):
    table = pd.DataFrame({"site": ["a", "a", None], "ward": [1, 2, 2], "x": [1.5, 1.5, 1.5]})
    treb.Imputer(group=table.columns[:2]).fit(table).save(tmp_path / "model.treb")
    loaded = treb.load(tmp_path / "model.treb")
    assert loaded.group == ["site", "ward"]
    with pytest.warns(treb.TrebWarning, match=r"names the group\)\.$"):
        loaded.transform(table)

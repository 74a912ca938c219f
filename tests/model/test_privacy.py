"""What the shareable file holds, and how its model fills."""

import json
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

import treb
from tests.engines.paper.tiny import tiny_paper_engine
from tests.support import visits
from treb.model import privacy
from treb.model.fitted import FittedModel

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")

ROWS = 200
RARE_TEXTS = ("Zanzibar", "Quito", "exalted", "Voynich", "lone remark", "1987-06", "2031-11", "Smith")
KINDS = {"day": "date", "surname": "category", "memo": "ignore"}


def private_table():
    """Rare values of every kind, among common ones."""
    rng = np.random.default_rng(0)
    size = rng.normal(50, 9, ROWS).round(4)
    grades = np.array(["low", "high"], object)[(size > 50) * 1]
    table = pd.DataFrame(
        {
            "size": size,
            "cost": (3 * size + rng.normal(size=ROWS)).round(4),
            "fee": rng.normal(700, 50, ROWS).round(4),
            "town": np.array(["Bern", "Oslo", "Rome"], object)[np.arange(ROWS) % 3],
            "grade": pd.Categorical([*grades[1:], "exalted"], ["low", "high", "exalted"], ordered=True),
            "doses": rng.choice([1000.5, 2000.5], ROWS),
            "award": np.zeros(ROWS),
            "day": pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * rng.permutation(ROWS), "D"),
            "hour": 1e6 + 0.61 + np.arange(ROWS) * 1.37,
            "seldom": [4321.875, 8765.125, *[np.nan] * (ROWS - 2)],
            "brand": ["Voynich", *[None] * (ROWS - 1)],
            "surname": [f"Smith{row // 2}" for row in range(ROWS)],
            "memo": ["lone remark", *["x"] * (ROWS - 1)],
        }
    )
    table["total"] = (table.cost + table.fee).round(4)
    table["tax"] = rng.normal(20, 3, ROWS).round(4)
    table.loc[[3, 4, 5, 6], "town"] = ["Zanzibar", "Quito", "Quito", "Quito"]
    table.loc[7, ["cost", "total", "doses", "award"]] = [987654.321, np.nan, 31415.25, 48213.77]
    table.loc[[8, 9], "day"] = [pd.Timestamp("1987-06-15"), pd.Timestamp("2031-11-17")]
    table.loc[table.town.isin(["Rome", "Quito"]), "tax"] = np.nan
    return table


def rare_numbers(table):
    columns = [table[name].dropna() for name in table.select_dtypes("float")]
    columns.append(table.day.astype("datetime64[us]").astype("int64").astype(float))
    counts = pd.concat([column.value_counts() for column in columns])
    return counts.index[counts < 5].to_numpy(float)


def leaks(path, table, rare=None):
    """The rare texts in a file's bytes, and its rare numbers, even if scaled by a power of 2."""
    numbers = []
    with safe_open(path, "numpy") as file:
        json.loads(text := file.metadata()["description"], parse_float=lambda t: numbers.append(float(t)))
        arrays = [file.get_tensor(name).ravel() for name in file.keys()]  # noqa: SIM118
    held = np.concatenate([numbers, *(array for array in arrays if array.dtype == np.float64)])
    rare = rare_numbers(table) if rare is None else rare
    rare = rare[np.frexp(rare)[0] * 64 % 1 != 0]  # a number as round as 20 is in any file
    found = np.isin(np.frexp(rare)[0].round(13), np.frexp(held)[0].round(13))
    spelled = [number for number in rare.tolist() if len(repr(number)) > 6 and f" {number!r} " in text]
    content = text.encode() if "paper" in text else path.read_bytes()  # BERT's own words include towns
    return [each for each in RARE_TEXTS if each.encode() in content] + rare[found].tolist() + spelled


SETTINGS = {
    "donors": {},
    "no donors": {"donors": False},
    "past only": {"time": "hour", "past_only": True},
    "paper": {"engine": tiny_paper_engine()},
}


@pytest.fixture(scope="module", params=SETTINGS)
def saved(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.treb"
    settings = {
        "effort": "quick",
        "columns": KINDS,
        "exclude": {"seldom": ["surname"]},
        "na": {"memo": ["lone remark"]},
    }
    imputer = treb.Imputer(**settings | SETTINGS[request.param]).fit(private_table())
    imputer.save(path)
    return imputer, path


def holed(table):
    holes = np.random.default_rng(1).random(table.shape) < 0.2
    holes[:, table.columns.get_loc("hour")] = False
    return table.mask(holes)


def alone(path, folder):
    (folder / "copy.treb").write_bytes(path.read_bytes())
    return treb.load(folder / "copy.treb")


def test_the_shareable_file_holds_no_rare_value(saved):
    imputer, path = saved
    assert leaks(path, private_table()) == []
    rows = path.with_name("model.treb.rows")
    assert rows.exists() == imputer.donors
    if imputer.donors:  # so the scan can see them
        assert {"Zanzibar", "exalted", "Voynich", 31415.25} <= set(leaks(rows, private_table()))


def test_saving_and_loading_changes_no_fill(saved):
    imputer, path = saved
    loaded, table = treb.load(path), holed(private_table())
    listed = (
        each.cells(table).query("column != 'memo'").reset_index(drop=True) for each in (loaded, imputer)
    )
    pd.testing.assert_frame_equal(*listed, check_exact=True)
    pd.testing.assert_frame_equal(loaded.accuracy_, imputer.accuracy_, check_exact=True)
    assert loaded.schema_ == imputer.schema_


def test_the_first_file_alone_fills_with_real_labels_and_keeps_the_rules(saved, tmp_path):
    table = holed(private_table())
    imputer = alone(saved[1], tmp_path).set_params(structural="leave")
    for filled in (imputer.transform(table), *imputer.draw(table, m=2)):
        assert set(filled.town[table.town.isna()]) <= {"Bern", "Oslo", "Rome"}
        assert set(filled.grade[table.grade.isna()]) <= {"low", "high"}
        assert set(filled.doses[table.doses.isna()]) <= {1000.5, 2000.5}
        assert set(filled.day.dt.day_name()) == {"Monday"}
        assert filled.tax[table.town == "Rome"].isna().all()
        for name in ("seldom", "brand", "surname"):
            assert filled[name].isna().equals(table[name].isna())
    assert "total == cost + fee" in imputer.rules_.rule.tolist()


def test_the_accuracy_and_intervals_without_the_rows_are_those_of_filling_without_them(tmp_path):
    truth = pd.DataFrame(np.tile(np.random.default_rng(0).normal(size=(150, 4)).round(3), (4, 1)))
    table = truth.copy()
    table.loc[hidden := np.random.default_rng(1).random(600) < 0.25, 3] = np.nan
    whole = treb.Imputer(effort="quick").fit(table)
    whole.save(tmp_path / "model.treb")
    shared = alone(tmp_path / "model.treb", tmp_path)
    cells, want = shared.cells(table), truth[3][hidden].to_numpy()
    error = np.abs(cells.value - want).mean()
    assert whole.accuracy_.error[3] < error / 3  # donors copy from the twins
    assert shared.accuracy_.error[3] == pytest.approx(error, rel=0.25)
    assert ((cells.lower <= want) & (want <= cells.upper)).mean() == pytest.approx(0.9, abs=0.08)


def test_a_rare_label_has_no_weights_of_its_own(saved):
    imputer, path = saved
    if imputer.engine != "cells":
        pytest.skip("the cells engine's arrays")
    with safe_open(path, "numpy") as file:
        unknown = (file.get_tensor("weights/network.labels") == 0).all(axis=(0, 2))
    assert unknown.sum() == ROWS // 2 + 2 + 2 + 1  # surnames, towns, numbers seldom given, and the brand


@pytest.mark.usefixtures("simple_engine_by_name")
def test_a_stated_rule_keeps_its_rare_label_and_still_holds(tmp_path):
    table = private_table()[["size", "town", "cost"]]
    treb.Imputer(donors=False, rules=['cost is blank if town == "Quito"']).fit(table).save(tmp_path / "m")
    assert b"Zanzibar" not in (tmp_path / "m").read_bytes()
    filled = treb.load(tmp_path / "m").transform(table.assign(cost=np.nan))
    assert filled.cost.isna().equals(table.town == "Quito")


@pytest.mark.usefixtures("simple_engine_by_name")
@pytest.mark.parametrize("name", ["born", "age"])
def test_a_found_threshold_is_moved_off_a_rare_value(name):
    step = np.random.default_rng(0).permutation(ROWS)
    values = pd.Timestamp("2020-01-06") + pd.to_timedelta(step, "D") if name == "born" else step + 1000
    table = pd.DataFrame({name: values, "score": np.where(step < 70, np.nan, np.sin(step).round(2))})
    edge = "2020-03-16" if name == "born" else "1070"
    model = treb.Imputer(columns={name: "date" if name == "born" else "number"}).fit(table).model_
    (whole,), (shared,) = model.rulebook.rules, model.shareable.rulebook.rules
    assert whole.text.strip('"').endswith(edge)
    assert not shared.text.strip('"').endswith(edge)
    assert shared.text.startswith(f"score is blank if {name} < ")


@pytest.mark.parametrize(
    ("dropped", "settings"),
    [
        ([], {}),
        (["patient_id"], {"donors": False, "by": "arm"}),
        ([], {"group": "patient_id", "complete": True}),
        (["patient_id", "date_of_birth"], {"engine": tiny_paper_engine()}),
    ],
)
def test_the_shareable_file_holds_nothing_of_a_patient_with_many_visits(dropped, settings, tmp_path):
    truth = visits().assign(arm=lambda table: np.where(table.patient_id % 3, "drug", "placebo"))
    truth["cost"] = (
        (truth.income / 100 + truth.pressure).round().astype(str).mask(truth.index % 7 == 0, "<900")
    )
    table = truth.drop(columns=dropped).assign(income=truth.income.mask(truth.index % 11 == 0))
    treb.Imputer(effort="quick", **settings).fit(table).save(path := tmp_path / "model.treb")
    born = truth.date_of_birth.astype("datetime64[us]").astype("int64")
    assert leaks(path, table, np.unique([truth.income, truth.postcode, born])) == []
    assert b'"lookups' not in path.read_bytes()
    filled = alone(path, tmp_path).transform(table.assign(diagnosis=None))
    assert filled.diagnosis.isin(["asthma", "gout"]).all()


def test_the_shareable_file_lists_no_label_that_stands_for_one_patient(tmp_path):
    table = visits()[["postcode", "diagnosis", "pressure"]]
    table["postcode"] = "LS" + table.postcode.astype(str)
    treb.Imputer(effort="quick").fit(table).save(path := tmp_path / "model.treb")
    assert [code for code in table.postcode.unique() if code.encode() in path.read_bytes()] == []
    assert set(alone(path, tmp_path).transform(table.assign(diagnosis=None)).diagnosis) <= {"asthma", "gout"}


@pytest.mark.usefixtures("simple_engine_by_name")
def test_a_stratum_of_three_patients_is_left_blank_and_not_filled_with_stand_ins(tmp_path):
    table = visits().assign(arm=lambda table: np.where(table.patient_id < 3, "drug", "placebo"))
    table.loc[(table.patient_id < 9) & (table.arm == "placebo"), ["arm", "income"]] = ["drug", np.nan]
    treb.Imputer(donors=False, by="arm", find_rules=False).fit(table).save(tmp_path / "model.treb")
    filled = treb.load(tmp_path / "model.treb").transform(table.assign(income=np.nan))
    assert filled.income.isna().equals(table.arm == "drug")


@pytest.mark.usefixtures("simple_engine_by_name")
@pytest.mark.parametrize("gap", [1, 40])
def test_a_shared_threshold_is_nobodys_date_of_birth(gap):
    days = np.append(np.arange(-99, 1) * 50, gap + np.arange(100) * 50)
    born = pd.Timestamp("1960-03-01") + pd.to_timedelta(np.random.default_rng(0).permutation(days), "D")
    table = pd.DataFrame({"dob": born, "pension": np.where(born > "1960-03-01", np.nan, np.sin(days))})
    (rule,) = treb.Imputer(donors=False).fit(table).rules_.rule
    assert rule.startswith('pension is blank if dob >= "1960-0')
    assert not [day for day in born.strftime("%Y-%m-%d") if day in rule]


@pytest.mark.usefixtures("simple_engine_by_name")
def test_only_the_usual_markers_are_shared(tmp_path):
    na = {"cost": [-999, 987654.321], "town": ["?", "Zanzibar"]}
    treb.Imputer(na=na).fit(private_table()[["size", "town", "cost"]]).save(tmp_path / "model.treb")
    assert treb.load(tmp_path / "model.treb").na == na
    with pytest.warns(treb.TrebWarning, match="`na` are private"):
        assert alone(tmp_path / "model.treb", tmp_path).na == {"cost": [-999], "town": ["?"]}


@pytest.mark.parametrize("record", privacy.PUBLIC)
def test_someone_has_decided_whether_each_field_may_be_shared(record):
    """Add a new field to `PUBLIC` if no row's value can be in it. Else to `PRIVATE`, and rewrite it."""
    decided = [*privacy.PUBLIC[record], *privacy.PRIVATE.get(record, ())]
    assert sorted(decided) == sorted(field.name for field in fields(record))


def test_someone_has_decided_what_a_shareable_model_gets_in_each_field():
    """`training.fit` builds it from nothing, so a new field has its default there until it is given."""
    given = "schema engine calibration engine_model accuracy rulebook held_out ranges shareable is_shareable"
    given += " censoring series text leaves_empty_rows"
    assert {field.name for field in fields(FittedModel)} == set(given.split())

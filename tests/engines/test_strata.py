import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import simple_imputer


def arms(rows=160):
    """The slope differs by arm, and one arm has a label and a constant of its own."""
    rng = np.random.default_rng(0)
    drug, x = np.arange(rows) % 2, rng.normal(size=rows).round(2)
    table = pd.DataFrame({"arm": np.where(drug, "drug", "control"), "x": x})
    table["y"] = (np.where(drug, 3, -3) * x + rng.normal(size=rows) / 5).round(2)
    table["reaction"] = np.where(drug, rng.choice(["rash", "itch"], rows), "none")
    table["dose"] = drug * rng.integers(1, 4, rows)
    return table, table.assign(
        **{name: table[name].mask(rng.random(rows) < 0.2) for name in ("y", "reaction", "dose")}
    )


@pytest.fixture(scope="module")
def imputer():
    return treb.Imputer(by="arm", effort="quick", find_rules=False).fit(arms()[1])


def test_each_label_has_its_own_model(imputer):
    truth, table = arms()
    for filled in (imputer.transform(table), *imputer.draw(table, 2)):
        assert (filled.y - truth.y).abs()[table.y.isna()].mean() < 0.6
        # A label that an arm never had keeps a chance of under one in a thousand.
        assert ((filled.reaction == "none") != (truth.arm == "control")).sum() <= 1
        assert (filled.dose[truth.arm == "control"] == 0).all()
    assert imputer.accuracy_.set_index("column").error["y"] < 0.6


def test_the_other_arms_values_move_no_fill():
    _, table = arms()
    other = table.assign(y=table.y.where(table.arm == "control", -table.y))
    first, second = (simple_imputer(by="arm").fit_transform(each) for each in (table, other))
    assert first[::2].equals(second[::2])


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
def test_it_is_saved_and_shared(imputer, tmp_path):
    truth, table = arms()
    imputer.save(path := tmp_path / "model.treb")
    assert treb.load(path).transform(table).equals(imputer.transform(table))
    (tmp_path / "model.treb.rows").unlink()
    assert (treb.load(path).transform(table).y - truth.y).abs()[table.y.isna()].mean() < 0.8
    assert "A separate model was fitted for each label" in imputer.report(table).html


def test_a_row_or_a_column_that_no_model_knows_is_left():
    _, table = arms()
    table.loc[table.arm == "control", "dose"] = None
    table.loc[0, ["arm", "y"]] = None
    cells = simple_imputer(by="arm", structural="fill").fit(table).cells(table)
    left = cells[cells.how == "left"]
    assert set(left.row[left.column == "dose"]) == set(range(0, 160, 2))
    assert left.row[left.column == "y"].tolist() == [0]
    assert "'arm' is blank" in left.reason.iloc[-1]


def test_linked_rows_stay_linked():
    rng = np.random.default_rng(0)
    who, visit = np.divmod(np.arange(240), 4)
    y = (rng.normal(size=60)[who] * 5 + visit * (who % 2) + rng.normal(size=240) / 2).round(1)
    table = pd.DataFrame({"who": who, "arm": who % 2, "visit": visit, "y": y})
    blank = (visit == 3) & (who < 20)
    result = treb.impute(
        table.assign(y=table.y.mask(blank)), group="who", time="visit", by="arm", effort="quick"
    )
    for filled in (result.table, *result.draw(2), *result.draw(2, reference={"arm": 0})):
        assert (filled.y - y).abs()[blank].mean() < 2.5


@pytest.mark.parametrize(
    ("by", "message"), [("x", "2 to 30 labels"), ("arms", "Did you mean"), ("rare", "has 2")]
)
def test_what_cannot_stratify_is_explained(by, message):
    table = arms()[1].assign(rare=["a"] * 2 + ["b"] * 158)
    with pytest.raises(treb.TrebError, match=message):
        simple_imputer(by=by).fit(table)

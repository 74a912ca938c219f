import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import simple_imputer


@pytest.mark.parametrize(("values", "amount"), [(range(100), 0.4), (range(0, 300, 10), 3)])
def test_a_shift_of_less_than_a_step_still_moves_the_mean(values, amount):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"score": rng.choice(values, 400), "x": rng.random(400)})
    table.loc[:199, "score"] = np.nan
    imputer = simple_imputer().fit(table)
    plain, shifted = (
        np.array([drawn.score[:200] for drawn in imputer.draw(table, 5, shift)])
        for shift in (None, {"score": amount})
    )
    assert (shifted - plain).mean() == pytest.approx(amount, rel=0.15)
    assert set((shifted - plain).ravel()) == {0, values.step}


def test_a_shifted_draw_is_still_legal_and_a_shift_that_is_cut_short_is_pointed_out():
    table = pd.DataFrame({"count": [3, 8, None, 21, 40], "x": [0.5, 1.5, 2.5, 3.5, 4.5]})
    imputer = simple_imputer().fit(table)
    [plain], [up] = (imputer.draw(table, m=1, shift=shift) for shift in (None, {"count": 100.3}))
    assert up["count"][2] - plain["count"][2] in (100, 101)
    with pytest.warns(treb.TrebWarning, match=f"by about -{plain['count'][2]:g} on average.* below 0"):
        [down] = imputer.draw(table, m=1, shift={"count": -1000})
    assert down["count"][2] == 0


def test_a_shift_keeps_a_groups_value_constant():
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(60), 3)
    table = pd.DataFrame({"who": who, "age": rng.integers(20, 90, 60)[who], "x": rng.random(180)})
    table.loc[who < 15, "age"] = np.nan
    [drawn] = treb.Imputer(effort="quick", group="who").fit(table).draw(table, 1, {"age": 0.5})
    assert (drawn.groupby("who").age.nunique() == 1).all()


def trial(rows=400, effect=-4.0):
    """The first half has dropped out."""
    rng = np.random.default_rng(0)
    drug, y0 = np.arange(rows) % 2, rng.normal(20, 2, rows)
    table = pd.DataFrame(
        {
            "arm": np.where(drug, "drug", "control"),
            "y0": y0.round(1),
            "y1": (y0 + effect * drug + rng.normal(size=rows)).round(1),
            "smoker": rng.choice(["no", "yes", "once"], rows),
            "relapse": rng.integers(2, size=rows),
            "pain": pd.Categorical(rng.choice(["low", "mid", "high"], rows), ["low", "mid", "high"], True),
        }
    )
    table.loc[: rows // 2 - 1, ["y1", "smoker", "relapse", "pain"]] = None
    return table


@pytest.fixture(scope="module")
def draw():
    imputer = simple_imputer(structural="fill").fit(table := trial())
    return lambda **options: pd.concat(drawn[:200] for drawn in imputer.draw(table, 4, **options))


def test_a_shift_moves_only_the_rows_that_meet_its_condition(draw):
    plain, shifted = draw(), draw(shift={"y1": 3}, shift_if='arm == "drug"')
    assert (shifted.y1 - plain.y1).tolist() == pytest.approx((3 * (plain.arm == "drug")).tolist())


def test_a_condition_reads_drawn_cells_too(draw):
    plain, shifted = draw(), draw(shift={"y1": 3}, shift_if='smoker == "yes" and y1 is blank')
    assert ((shifted.y1 - plain.y1 > 1) == (plain.smoker == "yes")).all()


def log_odds(flags):
    return np.log(flags.mean() / (1 - flags.mean()))


@pytest.mark.parametrize(("name", "label"), [("smoker", "yes"), ("relapse", 1), ("pain", "high")])
def test_a_shift_of_a_labels_odds(draw, name, label):
    plain, shifted = draw(), draw(shift={name: {label: 1.5}}, shift_if='arm == "drug"')
    drug = plain.arm == "drug"
    assert shifted[~drug].equals(plain[~drug])
    # Less than 1.5, since the forecasts' odds differ, and some are zero.
    assert 0.8 < log_odds(shifted[drug][name] == label) - log_odds(plain[drug][name] == label) < 1.6
    assert draw(shift={name: {label: 0}}).equals(plain)


def test_an_ordered_column_shifts_to_higher_labels(draw):
    steps = draw(shift={"pain": 2}).pain.cat.codes - draw().pain.cat.codes
    assert steps.min() == 0
    assert steps.mean() > 0.3


@pytest.mark.parametrize("by", [None, "arm"])
def test_copy_reference_draws_every_row_like_the_reference_arm(by):
    table = trial()[["arm", "y0", "y1"]]
    result = treb.impute(table, effort="quick", by=by)
    for reference, effect in [(None, -4), ({"arm": "control"}, 0)]:
        tables = result.draw(5, reference=reference)
        assert all(drawn.arm.equals(table.arm) and drawn[200:].equals(table[200:]) for drawn in tables)
        drawn = pd.concat(drawn[:200] for drawn in tables)
        change = (drawn.y1 - drawn.y0).groupby(drawn.arm).mean()
        assert change.tolist() == pytest.approx([0, effect], abs=0.4)


def test_a_condition_that_no_draw_meets_is_pointed_out(draw):
    with pytest.warns(treb.TrebWarning, match="No draw of 'y1' was shifted"):
        draw(shift={"y1": 3}, shift_if="y0 > 1000")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shift_if": "y0 > 1"}, "needs a `shift`"),
        ({"shift": {"y1": 1}, "shift_if": "arm = drug"}, "`shift_if` cannot be used"),
        ({"shift": {"y1": 1}, "shift_if": 'arm == "drag"'}, "'control', 'drug'"),
        ({"shift": {"smoker": 1}}, "no order"),
        ({"shift": {"smoker": {"often": 1}}}, "'no', 'once', 'yes'"),
        ({"shift": {"y1": {20: 1}}}, "has none"),
        ({"reference": "control"}, "must be a dict"),
        ({"reference": {"arm": "placebo"}}, "'control', 'drug'"),
        ({"reference": {"smoker": "no"}}, "which 200 lack"),
    ],
)
def test_what_cannot_be_done_is_explained(draw, options, message):
    with pytest.raises(treb.TrebError, match=message):
        draw(**options)

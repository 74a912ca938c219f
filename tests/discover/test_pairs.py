import numpy as np
import pandas as pd
import pytest

import treb
from tests.discover.test_rules import found
from tests.rules.support import every_completion, holed, quietly
from tests.support import simple_imputer


def price_bars(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    ticks = 80 + rng.normal(0, 0.05, rows * 6).cumsum().reshape(rows, 6)
    bars = {"open": ticks[:, 0], "high": ticks.max(axis=1), "low": ticks.min(axis=1), "close": ticks[:, -1]}
    return pd.DataFrame(bars).round(3)


def firms(rows=400):
    rng = np.random.default_rng(0)
    shares, profit = rng.lognormal(10, 0.2, rows).round(), rng.normal(60_000, 45_000, rows).round(-2)
    per_share = (profit / shares).round(2)
    table = pd.DataFrame({"profit": profit, "per_share": per_share, "shares": (profit / per_share).round(1)})
    return table[per_share != 0].reset_index(drop=True)


@pytest.mark.parametrize(("rows", "seed"), [(150, 1), (1000, 2)])
def test_prices_stay_between_low_and_high_in_fills_draws_and_intervals(rows, seed):
    table = holed(price_bars(rows, seed), 0.15)
    imputer = simple_imputer().fit(table)
    assert set(imputer.rules_.rule) == {"low <= open", "low <= close", "open <= high", "close <= high"}
    for completed in every_completion(imputer, table):
        assert completed.open.between(completed.low, completed.high).all()
        assert completed.close.between(completed.low, completed.high).all()
    opens = quietly(imputer.cells, table).query("column == 'open'")
    assert not (opens.upper.to_numpy() > table.high[opens.row].to_numpy()).any()


def test_a_part_stays_within_its_whole_and_a_start_before_its_end():
    rng = np.random.default_rng(0)
    invited = rng.integers(1, 60, 300)
    start = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 400, 300), "D")
    table = pd.DataFrame({"invités": invited, "venus": rng.binomial(invited, rng.random(300))})
    table = table.assign(fin=start + pd.to_timedelta(rng.geometric(0.05, 300), "D"), début=start)
    assert found(holed(table, 0.1), {"fin": "date"}) == ["venus <= invités", "début <= fin"]


def test_columns_that_are_in_order_for_no_reason_make_no_rule():
    rng = np.random.default_rng(0)
    size = rng.normal(0, 10, 500)
    apart = {"age": rng.integers(18, 90, 500), "income": rng.integers(900, 9000, 500)}
    at_a_distance = {"arm": 60 + size + rng.normal(size=500), "leg": 75 + size + rng.normal(size=500)}
    assert found(pd.DataFrame(apart | at_a_distance).round(1)) == []
    assert found(price_bars(8)) == []


def test_two_series_that_happen_not_to_cross_make_no_rule():
    steps = np.random.default_rng(0).normal(size=(200, 2, 400))
    walks = [pair for pair in 100 + steps.cumsum(axis=2) if (pair[0] <= pair[1]).all()]
    assert len(walks) > 3
    for a, b in walks:
        assert found(pd.DataFrame({"a": a, "b": b}).round(2)) == []


def test_repeats_of_a_few_rows_are_no_evidence_of_an_order():
    rules = found(pd.concat([price_bars(15)] * 30))
    assert not [rule for rule in rules if "<=" in rule]


def test_what_a_sum_or_a_stated_rule_says_is_not_found_again():
    parts = pd.DataFrame(np.random.default_rng(0).geometric(0.05, (400, 2)), columns=["a", "b"])
    assert found(parts.assign(total=parts.a + parts.b)) == ["total == a + b"]
    assert found(price_bars(), stated=["low <= open <= high"]) == ["close <= high", "low <= close"]


def test_a_loss_is_a_loss_per_share_despite_one_lost_sign():
    truth = firms()
    table = truth.copy()
    table.loc[::4, ["per_share", "shares"]] = np.nan
    slip = table.index[table.per_share < 0][0]
    table.loc[slip, ["per_share", "shares"]] *= -1
    imputer = simple_imputer().fit(table)
    assert "profit * per_share >= 0" in imputer.rules_.rule.tolist()
    is_loss = table.shares.isna() & (table.profit < 0)
    for completed in every_completion(imputer, table):
        assert (completed.per_share[is_loss] < 0).all()
        assert (completed.shares[is_loss] > 0).all()
        assert completed.shares[slip] == table.shares[slip]
    assert quietly(imputer.transform, table).shares[is_loss].between(11_000, 44_000).all()


@pytest.mark.filterwarnings("error")
def test_a_row_that_cannot_keep_a_found_inequality_is_filled_all_the_same():
    table = price_bars()
    imputer = simple_imputer().fit(table)
    new = table[:20].assign(low=table.high[:20], high=table.low[:20], open=np.nan)
    with pytest.warns(treb.TrebWarning, match="drifted beyond the fitted range of 'low'") as caught:
        filled = imputer.transform(new)
    assert len(str(caught[0].message).splitlines()) == len(caught) == 1
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.drop(columns="open"), new.drop(columns="open"))


@pytest.mark.parametrize("stated", [None, ["total == open + fee"]])
def test_a_found_inequality_gives_way_to_an_equation(stated):
    table = price_bars().assign(fee=np.random.default_rng(0).gamma(2, 3, 300).round(3))
    table["total"] = (table.open + table.fee).round(3)
    new = table[:20].assign(open=np.nan, fee=np.nan, total=table.low[:20] - 1)
    for completed in every_completion(simple_imputer(rules=stated).fit(table), new):
        assert (completed.open + completed.fee).to_numpy() == pytest.approx(new.total)


def test_found_inequalities_survive_saving(tmp_path):
    imputer = treb.Imputer(effort="quick").fit(price_bars(150))
    imputer.save(tmp_path / "model.treb")
    rules = treb.load(tmp_path / "model.treb").model_.rulebook.rules
    assert len(rules) == 4
    assert rules == imputer.model_.rulebook.rules


def test_an_interval_follows_a_fill_that_a_rule_moves_out_of_it():
    table = price_bars()
    lowest = table.nsmallest(5, "low")
    new = lowest.assign(open=np.nan, low=np.nan, close=np.nan)
    imputer = simple_imputer(exclude={"open": ["high"]}).fit(table)
    opens = quietly(imputer.cells, new).query("column == 'open'")
    assert (opens.lower < opens.upper).all()

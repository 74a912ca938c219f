"""The held-out split, and the accuracy measured on it."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import treb
from tests.support import SimpleEngine, animals, as_lists, simple_imputer
from treb.engines.forecast import Forecast
from treb.engines.missingness import choose_held_out
from treb.engines.protocol import NOT_HELD_OUT, HoldOut, Variable


class Spy(SimpleEngine):
    """Remembers its training, and forecasts every held-out cell as `guess`, or not at all."""

    guess = None

    def fit(self, training):
        self.training = training
        counts = (training.held_out_by != NOT_HELD_OUT).sum(axis=0) if self.guess else []
        guesses = {at: Forecast.of(np.full((n, 1), self.guess), np.ones(1)) for at, n in enumerate(counts)}
        return replace(super().fit(training), held_out=guesses)


@given(
    arrays(bool, st.tuples(st.integers(1, 40), st.integers(1, 4))), st.integers(1, 5), st.floats(0.01, 0.5)
)
def test_the_split_deals_given_cells_evenly_and_leaves_each_column_one(candidates, members, share):
    targets = np.ones(candidates.shape[1], bool)
    cells = choose_held_out(~candidates, targets, HoldOut(members, share), np.random.default_rng(0))
    held_out_by = cells.member
    assert (held_out_by[~candidates] == NOT_HELD_OUT).all()
    for index, (column, offered) in enumerate(zip(held_out_by.T, candidates.sum(axis=0), strict=True)):
        dealt = np.bincount(column[column != NOT_HELD_OUT], minlength=members)
        assert dealt.sum() < max(offered, 1)
        if index not in cells.blocks:  # a block goes to one member whole
            assert np.ptp(dealt) <= 1
            assert dealt.sum() == pytest.approx(min(members * share, 1) * offered, abs=1)


def test_what_the_engine_is_given():
    extra = {"when": pa.array([date(2024, 1, 1 + row % 9) for row in range(80)]), "id": pa.array(range(80))}
    table = pa.table(dict(zip(animals().column_names, animals().columns, strict=True)) | extra)
    spy = Spy()
    treb.Imputer(engine=spy, columns={"barks": "input"}, device="cpu").fit(table)
    predicted = (Variable(3), Variable(), Variable(), Variable())
    assert spy.training.variables == (*predicted, Variable(2, predicted=False), Variable(predicted=False))
    assert (spy.training.held_out_by != NOT_HELD_OUT).any(axis=0).tolist() == [True] * 4 + [False] * 2
    assert spy.training.device == "cpu"


def test_accuracy_scores_legal_fills_beside_a_baseline_from_the_other_cells():
    numbers, labels = np.arange(80) ** 2, np.arange(80) % 5 // 3
    spy = Spy()
    spy.guess = 0.8  # as a whole number or a label's code, 1
    table = pa.table({"x": numbers, "y": np.array(["no", "yes"])[labels]})
    accuracy = treb.Imputer(engine=spy).fit(table).accuracy_
    x, y = (spy.training.held_out_by != NOT_HELD_OUT).T
    assert as_lists(accuracy) == {
        "column": ["x", "y"],
        "held_out": [12, 12],
        "error": pytest.approx([np.abs(numbers[x] - 1).mean(), np.mean(labels[y] != 1)]),
        "baseline": pytest.approx(
            [np.abs(numbers[x] - np.median(numbers[~x])).mean(), np.mean(labels[y] != 0)]
        ),
        "coverage": [pytest.approx(np.mean(numbers[x] == 1)), None],
        "note": ["no better than a constant", None],
    }


def test_a_column_without_held_out_forecasts_has_no_error():
    accuracy = as_lists(treb.Imputer(engine=Spy()).fit(animals()).accuracy_)
    assert (accuracy["held_out"], accuracy["error"]) == ([0] * 5, [None] * 5)


def test_dates_are_scored_in_days():
    days = np.random.default_rng(0).integers(0, 20, 90).tolist()
    dates = [date(2024, 1, 1) + timedelta(day) for day in days]
    as_dates = simple_imputer(columns={"x": "date"}).fit(pa.table({"x": dates})).accuracy_
    as_numbers = simple_imputer().fit(pa.table({"x": days})).accuracy_
    assert as_dates.to_pylist() == [pytest.approx(as_numbers.to_pylist()[0])]

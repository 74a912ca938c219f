"""Repeated rows: held-out cells may copy their duplicates only as far as the real blanks can."""

import numpy as np
import pandas as pd
import pytest

import treb
from treb.engines.missingness import choose_held_out
from treb.engines.protocol import NOT_HELD_OUT, HoldOut
from treb.uncertainty.duplicates import find_duplicates

ITEMS = 200
OF_ROW = np.random.default_rng(0).permutation(np.repeat(np.arange(ITEMS), 2 + np.arange(ITEMS) % 4))


def items():
    rng = np.random.default_rng(1)
    return (rng.normal(size=(ITEMS, 1)) + rng.normal(size=(ITEMS, 4))).round(1)


def holed(values, share=0.2):
    return np.where(np.random.default_rng(2).random(values.shape) < share, np.nan, values)


def joined(values):
    """A row for each sale of an item, with columns of the sale's own."""
    rng = np.random.default_rng(3)
    return np.column_stack(
        [values[OF_ROW], rng.normal(size=(len(OF_ROW), 2)).round(2), rng.integers(3, size=len(OF_ROW))]
    )


def share_hidden(values):
    """By column, of the given cells."""
    duplicates = find_duplicates(values, None, 0)
    return {
        j: (np.bincount(codes)[codes] > 1)[~np.isnan(values[:, j])].mean() for j, codes in duplicates.items()
    }


@pytest.mark.parametrize("table", [holed(items())[OF_ROW], joined(holed(items())), items()[OF_ROW]])
def test_duplicates_are_hidden_together_unless_they_give_real_blanks(table):
    assert share_hidden(table) == dict.fromkeys(range(4), 1)


@pytest.mark.parametrize(
    "table", [holed(items()), holed(items()[OF_ROW]), holed(joined(items())), items()[:3]]
)
def test_nothing_changes_without_duplicates_or_where_real_blanks_can_copy_them(table):
    assert share_hidden(table) == {}


def test_rows_of_coarse_columns_that_repeat_by_chance_are_no_duplicates():
    rng = np.random.default_rng(0)
    answers = (rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 4)) > 0).astype(float)
    assert share_hidden(np.column_stack([rng.integers(18, 80, 2000), answers])) == {}


def test_where_half_of_the_blanks_can_copy_half_of_the_duplicates_stay_in_sight():
    table = items()[OF_ROW]
    table[(OF_ROW % 10 == 0) | (np.random.default_rng(0).random(len(table)) < 0.11), 0] = np.nan
    assert share_hidden(table)[0] == pytest.approx(0.5, abs=0.15)


def test_a_set_of_duplicates_is_held_out_whole_by_one_member():
    table = holed(items())[OF_ROW]
    duplicates = find_duplicates(table, None, 0)
    by = choose_held_out(
        np.isnan(table), np.ones(4, bool), HoldOut(4, 0.1), np.random.default_rng(0), duplicates=duplicates
    ).member
    assert (pd.DataFrame(by).groupby(OF_ROW).nunique() == 1).all(axis=None)
    assert (by != NOT_HELD_OUT)[~np.isnan(table)].mean() == pytest.approx(0.4, abs=0.02)


def test_after_a_join_the_claims_are_true_and_draws_are_as_wide_as_the_errors():
    truth, table = joined(items()), pd.DataFrame(joined(holed(items())))
    imputer = treb.Imputer(effort="quick").fit(table)
    cells, accuracy = imputer.cells(table), imputer.accuracy_[:4]
    want = truth[cells.row, cells.column.astype(int)]
    assert ((cells.lower <= want) & (want <= cells.upper)).mean() == pytest.approx(0.9, abs=0.07)
    assert accuracy.error.mean() == pytest.approx(np.abs(cells.value - want).mean(), rel=0.2)
    assert accuracy.held_out.max() < ITEMS / 4  # duplicates count once
    drawn = np.array(
        [each.to_numpy()[cells.row, cells.column.astype(int)] for each in imputer.draw(table, 8)]
    )
    assert drawn.std(axis=0, ddof=1).mean() == pytest.approx((cells.value - want).std(), rel=0.25)


def test_a_model_of_whole_repeated_rows_still_copies_a_duplicate():
    table = pd.DataFrame(items()[OF_ROW])
    filled = (
        treb.Imputer(effort="quick")
        .fit(table)
        .transform(table.drop(columns=0).reindex(columns=table.columns))
    )
    assert (filled[0] == table[0]).mean() > 0.8


@pytest.mark.parametrize("keys", [{"group": "item"}, {"group": "item", "time": "day"}, {"time": "item"}])
def test_linked_rows_are_not_copied_from_duplicates_either(keys):
    truth, table = items()[OF_ROW], pd.DataFrame(holed(items())[OF_ROW]).assign(item=OF_ROW)
    if "group" in keys:
        table["day"] = np.random.default_rng(0).integers(50, size=len(table))
    imputer = treb.Imputer(effort="quick", **keys).fit(table)
    cells = imputer.cells(table)
    want = truth[cells.row, cells.column.astype(int)]
    assert ((cells.lower <= want) & (want <= cells.upper)).mean() == pytest.approx(0.9, abs=0.08)
    assert imputer.accuracy_.error[:4].mean() == pytest.approx(np.abs(cells.value - want).mean(), rel=0.25)

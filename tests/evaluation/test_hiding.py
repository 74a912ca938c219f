import numpy as np
import pytest
from scipy.stats import chi2_contingency

from treb import TrebError
from treb.engines.missingness import saved_order
from treb.evaluation import Missing
from treb.evaluation.hiding import hide
from treb.evaluation.scoring import CodedTable

ROWS = 4000


def normal(columns=4):
    return CodedTable.from_numbers(np.random.default_rng(1).standard_normal((ROWS, columns)))


def messy():
    """Huge numbers, labels, a constant and an empty column, with blanks."""
    rng = np.random.default_rng(2)
    values = np.column_stack(
        [
            rng.standard_normal(ROWS) * 1e300,
            rng.integers(5, size=ROWS),
            rng.exponential(size=ROWS) ** 4,
            np.ones(ROWS),
            np.full(ROWS, np.nan),
        ]
    )
    return CodedTable(values, np.arange(5) == 1).without(rng.random(values.shape) < 0.1)


def shift(values, flags):
    return abs(values[flags].mean() - values[~flags].mean())


def test_mcar_is_the_plain_uniform_mask():
    assert (hide(normal(), "mcar", 0.2, 7) == (np.random.default_rng(7).random((ROWS, 4)) < 0.2)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("missing", Missing)
def test_only_given_cells_of_hideable_columns_are_hidden_and_one_seed_gives_one_mask(missing):
    table, hideable = messy(), np.array([True, True, False, False, False])
    hidden = hide(table, missing, 0.3, 0, hideable)
    assert hidden.any(axis=0).tolist() == hideable.tolist()
    assert table.observed[hidden].all()
    assert (hidden == hide(table, missing, 0.3, 0, hideable)).all()
    assert (hidden != hide(table, missing, 0.3, 1, hideable)).any()


@pytest.mark.parametrize("missing", ["mcar", "mar", "mnar"])
@pytest.mark.parametrize("seed", range(3))
def test_the_rate_is_a_share_of_the_given_cells(missing, seed):
    table = messy()
    shares = hide(table, missing, 0.3, seed)[:, :4].sum(axis=0) / table.observed[:, :4].sum(axis=0)
    assert shares[shares > 0] == pytest.approx(0.3, abs=0.03)


def test_under_mar_whole_columns_set_the_chance_and_the_hidden_values_do_not():
    table = normal()
    hidden = hide(table, "mar", 0.3, 0)
    [driver] = np.flatnonzero(~hidden.any(axis=0))
    for place in {0, 1, 2, 3} - {driver}:
        assert shift(table.values[:, driver], hidden[:, place]) > 0.7
        assert shift(table.values[:, place], hidden[:, place]) < 0.1


def test_under_mnar_the_chance_follows_values_that_are_hidden_too():
    table = normal(2)
    hidden = hide(table, "mnar", 0.3, 0)
    unseen = [shift(table.values[hidden[:, j], j], hidden[hidden[:, j], 1 - j]) for j in (0, 1)]
    assert max(unseen) > 0.7


def test_under_mnar_a_single_column_hides_itself():
    table = normal()
    assert shift(table.values[:, 2], hide(table, "mnar", 0.3, 0, np.arange(4) == 2)[:, 2]) > 0.7


def test_a_label_can_drive():
    table = messy()
    rows = table.observed[:, :2].all(axis=1)
    pair = CodedTable(table.values[rows, :2], table.is_label[:2])
    hidden = hide(pair, "mar", 0.3, 0, np.array([True, False]))[:, 0]
    counts = [np.bincount(pair.values[flags, 1].astype(int)) for flags in (hidden, ~hidden)]
    assert chi2_contingency(counts).pvalue < 1e-20


def test_like_mine_leaves_only_patterns_that_the_table_has():
    patterns = np.array([[0, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 1]], bool)
    table = normal().without(patterns[np.arange(ROWS) % 4])
    hidden = hide(table, "like-mine", 0.2, 0)
    assert hidden[::4].any(axis=1).mean() == pytest.approx(0.2, abs=0.03)
    topped_up = (hidden | ~table.observed)[np.arange(ROWS) % 2 == 0]  # the rows that some pattern takes in
    assert set(map(tuple, topped_up)) == set(map(tuple, patterns))


@pytest.mark.parametrize(("rate", "each"), [(0.1, 400), (0.5, 1000)])
def test_column_hides_at_most_one_cell_in_a_row(rate, each):
    hidden = hide(normal(), "column", rate, 0)
    assert hidden.sum(axis=1).max() == 1
    assert hidden.sum(axis=0).tolist() == [each] * 4


def test_no_column_loses_every_value():
    hidden = hide(CodedTable.from_numbers(np.array([[1, 2], [3, np.nan], [5, 6]])), "mcar", 0.999, 0)
    assert hidden.sum(axis=0).tolist() == [2, 1]


@pytest.mark.parametrize(("missing", "cause"), [("mar", "two columns"), ("like-mine", "have none")])
def test_a_way_that_the_table_cannot_support_is_refused(missing, cause):
    with pytest.raises(TrebError, match=cause):
        hide(normal(1), missing, 0.2, 0)


@pytest.mark.parametrize("line", [None, saved_order(ROWS)], ids=["rows", "series"])
def test_like_mine_keeps_its_rate_beside_an_empty_column(line):
    blank = np.zeros((ROWS, 2), bool)
    blank[:, 0], blank[::100, 1] = True, True
    hidden = hide(normal(2).without(blank), "like-mine", 0.2, 0, links=line)
    assert hidden[:, 1].mean() == pytest.approx(0.2, abs=0.02)


def test_like_mine_hides_the_ends_of_a_table_whose_last_rows_are_blank():
    blank = np.zeros((ROWS, 3), bool)
    blank[-ROWS // 20 :, :2] = True
    hidden = hide(normal(3).without(blank), "like-mine", 0.2, 0)
    assert hidden[-ROWS // 10 : -ROWS // 20, :2].all()
    assert (hidden[:, 0] == hidden[:, 1]).all()
    assert not hidden[:, 2].any()

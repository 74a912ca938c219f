import numpy as np
import pytest
from scipy.stats import sem, ttest_rel

from treb.evaluation.scoring import CodedTable, Estimate, Scorer


def small_exam(unit=1.0):
    """The constants are 2 and label 1, and the last two rows are hidden."""
    values = np.array([[1, 1], [2, 1], [9, 0], [6, 2], [4, 0]]) * [unit, 1]
    return Scorer(CodedTable(values, np.array([False, True])), np.arange(10).reshape(5, 2) >= 6)


def noisy_exam(rng, rows=200, group=None):
    truth = rng.standard_normal((rows, 1)) + 0.3 * rng.standard_normal((rows, 3))
    return Scorer(CodedTable.from_numbers(truth), rng.random(truth.shape) < 0.5, group)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1, 1e307, 1e-300])
def test_errors_are_the_mae_and_the_share_wrong(unit):
    scorer, fills = small_exam(unit), np.tile([5 * unit, 2], (5, 1))
    assert [error.value for error in scorer.errors(fills).values()] == pytest.approx([unit, 0.5], 1e-12, 0)
    assert scorer.relative(fills) == pytest.approx({0: 1 / 3, 1: 0.5})
    assert scorer.overall(fills).value == pytest.approx(5 / 12)


def test_a_cell_left_blank_counts_as_the_constant():
    assert small_exam().errors(np.full((5, 2), np.nan))[0].value == 3


def test_a_column_that_the_constant_gets_right_has_no_relative_error():
    scorer = Scorer(CodedTable.from_numbers(np.array([[0.0], [0], [7], [0]])), np.arange(4)[:, None] == 3)
    assert scorer.relative(np.ones((4, 1))) == {}
    assert np.isnan(scorer.overall(np.ones((4, 1))).value)
    assert np.isnan(scorer.errors(np.ones((4, 1)))[0].std_error)


def test_a_difference_is_paired():
    scorer = noisy_exam(np.random.default_rng(0))
    ours, rows = np.zeros((200, 3)), scorer.hidden[:, 0]
    theirs = -0.02 * np.sign(scorer.truth.values) + np.random.default_rng(1).normal(0, 0.02, ours.shape)
    misses = [np.abs(fills - scorer.truth.values)[rows, 0] for fills in (theirs, ours)]
    difference, error = scorer.errors(theirs, minus=ours)[0], scorer.errors(ours)[0]
    assert error.std_error == pytest.approx(sem(misses[1]))
    assert difference.value / difference.std_error == pytest.approx(ttest_rel(*misses).statistic)
    assert difference.value < error.std_error
    assert (difference.sign, scorer.errors(ours, minus=theirs)[0].sign) == (1, -1)


def test_the_overall_standard_error_is_the_spread_over_fresh_tables():
    exams = [noisy_exam(np.random.default_rng(seed)) for seed in range(400)]
    overall = [scorer.overall(scorer.truth.values[:, [1, 2, 0]]) for scorer in exams]
    spread = np.std([each.value for each in overall])
    assert np.mean([each.std_error for each in overall]) == pytest.approx(spread, rel=0.1)


def test_copies_of_a_row_in_one_group_add_no_certainty():
    once = noisy_exam(np.random.default_rng(0))
    truth, hidden = (each.repeat(5, axis=0) for each in (once.truth.values, once.hidden))
    copied = Scorer(CodedTable.from_numbers(truth), hidden, np.arange(200).repeat(5))
    assert copied.overall(truth / 2).std_error == pytest.approx(once.overall(truth[::5] / 2).std_error)
    assert copied.errors(truth / 2)[0].std_error == pytest.approx(once.errors(truth[::5] / 2)[0].std_error)


def test_a_few_groups_leave_the_rows_as_units():
    alone = noisy_exam(np.random.default_rng(0))
    sites, fills = Scorer(alone.truth, alone.hidden, np.arange(200) % 3), alone.truth.values / 2
    assert sites.overall(fills) == alone.overall(fills)
    assert sites.errors(alone.visible.values, minus=fills)[0].sign == 1


def test_a_handful_of_cells_gives_no_verdict():
    assert (Estimate(1, 0, sample_size=3).sign, Estimate(1, 0, sample_size=30).sign) == (0, 1)


def test_columns_with_one_hidden_cell_each_still_have_a_sampling_error():
    hidden, ratios = np.eye(30, 12, dtype=bool), np.linspace(0, 2.2, 12)
    scorer = Scorer(CodedTable.from_numbers(hidden * 1.0), hidden)
    excess = scorer.overall(np.tile(1 + ratios, (30, 1)), minus=np.zeros((30, 12)))
    assert excess.value == pytest.approx(0.1)
    assert excess.std_error == pytest.approx(ratios.std(ddof=1) / 12**0.5)
    assert excess.sign == 0

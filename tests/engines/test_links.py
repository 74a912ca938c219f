from dataclasses import replace

import numpy as np

from treb.engines.links import Links
from treb.engines.missingness import choose_held_out
from treb.engines.protocol import NOT_HELD_OUT, HoldOut


def test_gaps_run_in_time_within_a_group_whatever_the_order_of_the_rows():
    links = Links(np.array([0, 1, 0, 0, 1, 0, 0]), np.array([3, 1, 1, 4, 2, 2, np.nan]))
    blank = np.array([True, True, False, True, False, True, True])
    assert links.gaps(blank).tolist() == [3, 1, 0, 3, 0, 3, 1]
    assert replace(links, past_only=True).gaps(blank).tolist() == [2, 1, 0, 3, 0, 1, 1]


def test_held_out_cells_come_in_runs_as_long_as_the_real_gaps():
    rows = np.arange(6000)
    links, given = Links(np.zeros(6000, int), rows * 1.0), rows % 200 >= 12
    held_out_by = choose_held_out(
        ~given[:, None], np.ones(1, bool), HoldOut(members=2, share=0.1), np.random.default_rng(0), links
    ).member[:, 0]
    held = held_out_by != NOT_HELD_OUT
    first, last = links.runs(held_out_by)
    assert held.sum() == round(0.2 * given.sum())
    assert not held[~given].any()
    assert np.median((last - first + 1)[held]) == 12

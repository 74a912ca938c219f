"""Held-out cells lie as the real blanks do."""

import numpy as np
import pytest

from treb.engines.links import Links
from treb.engines.missingness import blanks_at_ends, choose_held_out
from treb.engines.protocol import NOT_HELD_OUT, HoldOut

ROWS = np.arange(400)
PANEL = Links(ROWS // 8, (ROWS % 8).astype(float))


def held_out(blank, links=None, members=4):
    rng = np.random.default_rng(0)
    return choose_held_out(blank[:, None], np.ones(1, bool), HoldOut(members, 0.1), rng, links)


@pytest.mark.parametrize("links", [None, PANEL])
@pytest.mark.parametrize("seed", range(10))
def test_scattered_blanks_get_scattered_cells(links, seed):
    cells = held_out(np.random.default_rng(seed).random(400) < 0.2, links)
    assert (cells.blocks, cells.at_end) == ({}, {})


def test_blank_last_rows_are_copied_by_a_block_at_each_end():
    cells = held_out(ROWS >= 360)
    assert np.flatnonzero(cells.at_end[0]).tolist() == [*range(40), *range(320, 360)]
    first, last = cells.member[:40, 0], cells.member[320:360, 0]
    assert len({*first}) == len({*last}) == 1
    assert first[0] != last[0]
    assert len({*cells.blocks[0][320:360]}) == 1


def test_groups_that_drop_out_are_copied_by_the_ends_of_other_groups():
    blank = (ROWS // 8 % 3 == 1) & (ROWS % 8 >= 5)
    assert np.array_equal(blanks_at_ends(blank, PANEL), blank)
    at_end = held_out(blank, PANEL).at_end[0].reshape(-1, 8)
    assert at_end.any(axis=1).sum() > 10
    for hidden, was_blank in zip(at_end, blank.reshape(-1, 8), strict=True):
        last_observed = np.flatnonzero(~was_blank)[-3:].tolist()
        assert np.flatnonzero(hidden).tolist() in ([], last_observed)


def test_groups_that_are_wholly_blank_are_copied_by_whole_groups():
    groups = Links(ROWS % 50)
    at_end = held_out(ROWS % 50 % 5 == 2, groups).at_end[0]
    assert set(np.bincount(groups.group, at_end)) == {0, 8}


def test_outages_are_copied_by_runs_even_if_the_rows_are_not_linked():
    cells = held_out(ROWS % 100 // 10 == 4)
    sizes = np.bincount(cells.blocks[0])[cells.blocks[0]]
    assert np.median(sizes[cells.member[:, 0] != NOT_HELD_OUT]) == 10

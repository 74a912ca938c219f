import numpy as np

from treb.report.patterns import blank_shares, find_patterns
from treb.report.subject import Field
from treb.table.schema import Column, Kind


def patterns_of(blank):
    fields = [Field(f"c{n}", Column(n, Kind.NUMBER, ""), flags, None) for n, flags in enumerate(blank.T)]
    return find_patterns(fields, np.random.default_rng(0))


def test_patterns_and_pairs_are_counted():
    blank = np.zeros((100, 10), bool)
    blank[:20, [0, 9]] = blank[30:35, 1] = True
    blank[np.arange(40, 47), np.arange(2, 9)] = True
    found = patterns_of(blank)
    assert (found.rows_with_blanks, found.distinct_count) == (32, 9)
    assert [(each.names, each.rows) for each in found.commonest[:2]] == [(["c0", "c9"], 20), (["c1"], 5)]
    assert [(each.names, each.rows, each.by_chance) for each in found.pairs] == [(["c0", "c9"], 20, 4)]


def test_columns_with_the_same_blanks_are_listed_once():
    blank = np.zeros((100, 4), bool)
    blank[:20, :3] = blank[5:30, 3] = True
    links = [(link.names, link.rows) for link in patterns_of(blank).pairs]
    assert links == [(["c0", "c1", "c2"], 20), (["c0", "c1", "c2", "c3"], 15)]


def test_scattered_blanks_make_no_pair_however_many_columns_there_are():
    assert patterns_of(np.random.default_rng(0).random((200, 300)) < 0.03).pairs == []


def test_a_lone_blank_shows_in_its_stretch():
    assert np.flatnonzero(blank_shares(np.arange(240_000) == 120_500)).tolist() == [120]

from itertools import product

import numpy as np
import pytest

from tests.rules.support import learned
from treb.rules.parsing import parse
from treb.rules.projection import Projection
from treb.table.domain import Domain

NAMES, TOP = list("abcd"), 9
GRID = np.array(list(product(range(TOP + 1), repeat=4)), float)


def system(texts, units, domain):
    example = [0, 1, 2] if domain.decimals == 0 else [0, 1, np.pi]
    schema, _ = learned(dict.fromkeys(NAMES, example))
    relations = [relation for text in texts for relation in parse(text, schema).relations]
    return Projection(relations, NAMES, [domain] * 4, np.array(units, float))


@pytest.mark.parametrize("units", [(1, 1, 1, 1), (1, 3, 0.5, 2), (1e-3, 1, 50, 1)])
@pytest.mark.parametrize(
    ("texts", "holds"),
    [
        (["a == b + c + d"], lambda a, b, c, d: a == b + c + d),
        (["a < b < c <= d"], lambda a, b, c, d: (a < b) & (b < c) & (c <= d)),
        (["a == b + c", "b > c", "a <= d"], lambda a, b, c, d: (a == b + c) & (b > c) & (a <= d)),
        (["a == b + c", "d == a + b"], lambda a, b, c, d: (a == b + c) & (d == a + b)),
    ],
)
def test_finds_an_answer_whenever_a_full_search_does_and_one_about_as_near(texts, holds, units):
    rng = np.random.default_rng(0)
    start, free = rng.integers(TOP + 1, size=(300, 4)).astype(float), rng.random((300, 4)) < 0.7
    points = system(texts, units, Domain(0, TOP, 0)).nearest(start, free)
    assert np.isin(points, range(TOP + 1)).all()
    assert (points == start)[~free].all()

    answers = GRID[holds(*GRID.T)]
    reachable = ((answers == start[:, None]) | free[:, None]).all(axis=2)
    possible = reachable.any(axis=1)
    assert (holds(*points.T) == possible).all()
    least = np.where(reachable, np.linalg.norm((answers - start[:, None]) / units, axis=2), np.inf).min(
        axis=1
    )
    distance = np.linalg.norm((points - start) / units, axis=1)
    assert (distance <= least + 1e-9)[possible].mean() > 0.85
    assert (distance[least == 0] == 0).all()


def test_a_move_is_shared_by_the_squares_of_the_units():
    solver = system(["a == b + c"], (1, 1, 2, 1), Domain(decimals=15))
    points = solver.nearest(np.array([[10.0, 2, 3, 0]]), np.array([[False, True, True, True]]))
    assert points[0] == pytest.approx([10, 3, 7, 0], abs=1e-4)


def test_unrounded_numbers_end_on_the_right_side_of_a_comparison():
    start = np.random.default_rng(0).normal(size=(500, 4))
    a, b, c, d = (
        system(["a <= b < c", "d == a * b"], (1, 2, 1, 1), Domain(decimals=15)).nearest(start, start < 9).T
    )
    assert (a <= b).all()
    assert (b < c).all()
    assert d == pytest.approx(a * b, abs=1e-12)

import numpy as np
import pytest
import torch

from tests.engines.cells.support import mixed_values, vocabulary_of
from treb.engines.cells.network import Network, Shape
from treb.engines.cells.queries import (
    MOST_COLUMNS,
    FeatureSubset,
    Queries,
    Space,
    predict_each_cell,
    predict_proba,
)
from treb.engines.cells.search import DOUBT_COST, NOBODY, Donors, Search, leaves_of
from treb.engines.cells.tokens import joined, select

ASKED, COUNT = 60, 8


class Scene:
    """The first rows of a table ask for donors of its first column."""

    def __init__(self, values, reach):
        vocabulary = vocabulary_of(values, labels=[values.shape[1] - 1])
        network, space = (
            Network(
                vocabulary, Shape(1, row_width=16, attention_layers=0), torch.arange(len(vocabulary.books))
            ),
            Space(vocabulary),
        )
        cells = vocabulary.tokenize(values)
        subset, donors = (
            FeatureSubset.of(space, cells),
            joined([Donors.of(each, vocabulary) for each in predict_each_cell(network, space, cells)]),
        )
        self.own = own = torch.arange(min(ASKED, len(values)))
        probabilities = predict_proba(network, cells[own])
        self.queries = Queries.of(subset, cells[own], probabilities, own, torch.zeros_like(own))
        weights = torch.arange(subset.columns.shape[1]).double()
        self.weights = (weights / weights.sum()).expand(len(own), -1)
        self.search = Search.built(donors, subset, {0: self.weights[0]}, reach)

        gaps = space.locate(cells[own], probabilities)[0][:, None] - donors.position
        by_column = space.by_column(gaps**2) + DOUBT_COST * donors.doubt
        self.distance = by_column[..., subset.columns[0]] @ self.weights[0]
        self.distance[:, ~donors.visible[:, 0]] = self.distance[own, own] = torch.inf

    def found(self, at=slice(None)):
        return self.search.nearest(select(self.queries, at), self.weights[at], COUNT, self.own[at])

    def share_found(self):
        farthest = self.distance.topk(COUNT, largest=False).values[:, -1:]
        return (self.distance.gather(1, self.found()) <= farthest + 2e-4).double().mean()


@pytest.mark.parametrize(("rows", "columns"), [(40, 4), (2000, 4), (300, MOST_COLUMNS + 9)])
def test_within_its_reach_the_search_finds_the_nearest_other_rows_that_hold_the_cell(rows, columns):
    assert Scene(mixed_values(rows, columns), reach=2048).share_found() == 1


def test_reading_a_few_leaves_finds_nearly_all_of_the_nearest():
    scene = Scene(mixed_values(8000), reach=1024)
    assert len(scene.search.leaves[0]) == 64
    assert scene.share_found() > 0.95


@pytest.mark.parametrize("columns", [4, MOST_COLUMNS + 9])
def test_a_cell_gets_the_same_donors_alone_as_in_company_even_among_ties(columns):
    scene = Scene(mixed_values(3000, columns).round(), reach=256)
    alone = torch.cat([scene.found(slice(i, i + 1)) for i in range(ASKED)])
    assert torch.equal(alone.sort(1).values, scene.found().sort(1).values)


def test_too_few_holders_are_made_up_with_nobody():
    values = mixed_values(40)
    values[:, 0] = [1, 2, 3, *[np.nan] * 37]
    assert sorted(Scene(values, reach=2048).found()[0].tolist()) == [NOBODY] * 6 + [1, 2]


def test_every_point_lies_in_one_leaf():
    leaves = leaves_of(torch.randn(1001, 3))
    assert leaves[leaves != NOBODY].sort().values.tolist() == list(range(1001))


def test_a_wide_table_compares_rows_on_the_related_columns():
    values = mixed_values(500, 100)
    values[:, 70] = -2 * values[:, 5]
    vocabulary = vocabulary_of(values, labels=[99])
    columns = FeatureSubset.of(Space(vocabulary), vocabulary.tokenize(values)).columns
    assert columns.shape == (100, MOST_COLUMNS)
    assert {5, 70} <= {*columns[5].tolist()} & {*columns[70].tolist()}

import numpy as np
import pytest
import torch

from tests.engines.cells.support import mixed_values, vocabulary_of
from treb.engines.cells.config import MAX_SUBSET_COLUMNS, VARIANCE_COST, Shape
from treb.engines.cells.network import Network, Queries, predict_each_cell, predict_proba
from treb.engines.cells.search import NO_ROW, Donors, Search, kd_tree_leaves
from treb.engines.cells.tokens import FeatureSubset, RowSpace, concatenate, select_rows

ASKED, COUNT = 60, 8


class Scene:
    """The first rows of a table ask for donors of its first column."""

    def __init__(self, values, reach):
        vocabulary = vocabulary_of(values, labels=[values.shape[1] - 1])
        shape = Shape(1, row_width=16, attention_layers=0)
        network = Network(vocabulary, shape, torch.arange(values.shape[1]))
        space = RowSpace(vocabulary)
        cells = vocabulary.tokenize(values)
        subset = FeatureSubset.most_correlated(space, cells)
        batches = predict_each_cell(network, space, cells)
        donors = concatenate([Donors.from_predictions(batch, vocabulary) for batch in batches])
        self.own = own = torch.arange(min(ASKED, len(values)))
        probabilities = predict_proba(network, cells[own])
        self.queries = Queries.for_cells(subset, cells[own], probabilities, own, torch.zeros_like(own))
        weights = torch.arange(subset.columns.shape[1]).double()
        self.weights = (weights / weights.sum()).expand(len(own), -1)
        self.search = Search.build(donors, subset, {0: self.weights[0]}, reach)

        gaps = space.locate(cells[own], probabilities)[0][:, None] - donors.position
        by_column = space.sum_by_column(gaps**2) + VARIANCE_COST * donors.doubt
        self.distance = by_column[..., subset.columns[0]] @ self.weights[0]
        self.distance[:, ~donors.visible[:, 0]] = self.distance[own, own] = torch.inf

    def found(self, at=slice(None)):
        return self.search.nearest(select_rows(self.queries, at), self.weights[at], COUNT, self.own[at], {})

    def share_found(self):
        farthest = self.distance.topk(COUNT, largest=False).values[:, -1:]
        return (self.distance.gather(1, self.found()) <= farthest + 2e-4).double().mean()


@pytest.mark.parametrize(("rows", "columns"), [(40, 4), (2000, 4), (300, MAX_SUBSET_COLUMNS + 9)])
def test_within_its_reach_the_search_finds_the_nearest_other_rows_that_hold_the_cell(rows, columns):
    assert Scene(mixed_values(rows, columns), reach=2048).share_found() == 1


def test_reading_a_few_leaves_finds_nearly_all_of_the_nearest():
    scene = Scene(mixed_values(8000), reach=1024)
    assert len(scene.search.leaves[0]) == 64
    assert scene.share_found() > 0.95


@pytest.mark.parametrize("columns", [4, MAX_SUBSET_COLUMNS + 9])
def test_a_cell_gets_the_same_donors_alone_as_in_company_even_among_ties(columns):
    scene = Scene(mixed_values(3000, columns).round(), reach=256)
    alone = torch.cat([scene.found(slice(i, i + 1)) for i in range(ASKED)])
    assert torch.equal(alone.sort(1).values, scene.found().sort(1).values)


def test_too_few_holders_are_made_up_with_padding():
    values = mixed_values(40)
    values[:, 0] = [1, 2, 3, *[np.nan] * 37]
    assert sorted(Scene(values, reach=2048).found()[0].tolist()) == [NO_ROW] * 6 + [1, 2]


def test_every_point_lies_in_one_leaf():
    leaves = kd_tree_leaves(torch.randn(1001, 3))
    assert leaves[leaves != NO_ROW].sort().values.tolist() == list(range(1001))


def test_a_wide_table_compares_rows_on_the_related_columns():
    values = mixed_values(500, 100)
    values[:, 70] = -2 * values[:, 5]
    vocabulary = vocabulary_of(values, labels=[99])
    columns = FeatureSubset.most_correlated(RowSpace(vocabulary), vocabulary.tokenize(values)).columns
    assert columns.shape == (100, MAX_SUBSET_COLUMNS)
    assert {5, 70} <= {*columns[5].tolist()} & {*columns[70].tolist()}

"""Forecasts for one table's cells: the network, attention and the other experts, joined."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.cells.beliefs import Questions, believe, believe_at, rows_at_once
from treb.engines.cells.blend import Blend, Opinions
from treb.engines.cells.codebook import Codebook
from treb.engines.cells.mixture import Mixture
from treb.engines.cells.neighbours import Neighbourhood
from treb.engines.cells.parts import Parts
from treb.engines.cells.records import joined
from treb.engines.cells.shortlist import Sources
from treb.engines.cells.targets import Targets
from treb.engines.cells.tokens import Cells
from treb.engines.cells.trend import TrendReader, bin_values
from treb.engines.forecast import Forecast
from treb.engines.protocol import asking_for
from treb.engines.runtime import denormals_flushed


class CellsReader:
    def __init__(self, parts: Parts, sources: Sources, values: FloatArray) -> None:
        self._parts, self._sources, self._values = parts, sources, values
        self._vocabulary, self._trends = parts.network.vocabulary, None
        if sources.neighbourhood and parts.linear:
            bins = bin_values(self._vocabulary, parts.linear)
            self._trends = TrendReader(sources.neighbourhood, parts.linear, bins)

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        return self._forecast(rows, self._values[rows], wanted)

    def hindcast(self, rows: IntArray, column: int) -> Forecast:
        search, values = self._sources.search, self._values[rows]
        own_donors = search.own_rows(self._vocabulary.tokenize(values)) if search else None
        return self._forecast(rows, *asking_for(values, column), own_donors)[column]

    def holding(self, values: FloatArray) -> Self:
        sources = self._sources
        if near := sources.neighbourhood:
            copies = len(values) // len(near.values)
            outlook, links = near.outlook.repeated(copies), near.links.repeated(copies)
            sources = replace(
                sources, neighbourhood=Neighbourhood(sources.focus.space, outlook, values, links, near.step)
            )
        return type(self)(self._parts, sources, values)

    def _forecast(
        self, rows: IntArray, values: FloatArray, wanted: BoolArray, own_donors: Tensor | None = None
    ) -> dict[int, Forecast]:
        """`values`, `wanted` and `own_donors` are for the `rows`."""
        asked, columns = wanted.nonzero()
        if not len(asked):
            return {}
        table, targets = self._vocabulary.tokenize(values), Targets.alone(rows[asked], columns)
        with torch.inference_mode(), denormals_flushed():
            questions = self._questions(table, asked, columns)
            mixture = self._mixture(questions, targets, None if own_donors is None else own_donors[asked])
        linear = [expert.quantiles(values, wanted) for expert in self._parts.linear]
        guesses = {j: [expert[j] for expert in linear] for j in set().union(*linear)}
        if self._trends:
            for j, guess in guesses.items():
                cells = table[self._vocabulary.tensor(wanted[:, j])]
                own = believe_at(self._parts.level or self._parts.network, cells, j)
                trends, blank = self._parts.trends[j], wanted[wanted[:, j]]
                guess += self._trends.quantiles(trends, j, targets[columns == j], own, blank)
        return forecasts_of(self._vocabulary.books, mixture, guesses, self._parts.blend)

    def _mixture(self, questions: Questions, targets: Targets, own_donors: Tensor | None) -> Mixture:
        if (attention := self._parts.attention) is None:
            return Mixture.of_network(questions)
        shortlists = self._sources.shortlists(attention, questions, targets, own_donors)
        return Mixture.joined(Mixture.of(attention, attention(shortlist)) for shortlist in shortlists)

    def _questions(self, table: Cells, rows: IntArray, columns: IntArray) -> Questions:
        """The cells of one row share a pass through the network."""
        network, tensor, parts = self._parts.network, self._vocabulary.tensor, []
        step = rows_at_once(network)
        for start in range(0, len(table), step):
            cells, at = table[start : start + step], slice(*rows.searchsorted([start, start + step]))
            row, column = tensor(rows[at] - start), tensor(columns[at])
            parts.append(Questions.of(self._sources.focus, cells, believe(network, cells), row, column))
        return joined(parts)


def forecasts_of(
    books: Sequence[Codebook], mixture: Mixture, guesses: Mapping[int, Sequence[FloatArray]], blend: Blend
) -> dict[int, Forecast]:
    """By column. A label comes from the mixture alone, and a number from its blend with the `guesses`."""
    return {
        j: blend.forecast(j, Opinions.of(books[j], mixture.quantiles(j, books[j]), guesses[j]))
        if books[j].is_number
        else mixture.labels(j, books[j])
        for j in mixture.columns()
    }

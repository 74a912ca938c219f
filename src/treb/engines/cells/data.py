"""A table made ready for fitting: its tokens, the cells to train on, and the cells that are held out."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from treb.engines.cells.config import Hyperparameters
from treb.engines.cells.masking import CoMissingness, Masking, Targets, in_runs, in_training_gaps, past_twins
from treb.engines.cells.network import Network
from treb.engines.cells.queries import FeatureSubset, Queries, Space, predict_by_member, rows_at_once
from treb.engines.cells.tokens import ColumnCodebook, Tokens, Vocabulary, joined, select
from treb.engines.protocol import NOT_HELD_OUT, Training, Variable
from treb.engines.rarity import too_few
from treb.engines.runtime import seeded_generator
from treb.util.arrays import BoolArray, FloatArray, IntArray

TWINS_IN_SIGHT = 5  # one set in so many
COLUMNS_PER_TARGET = 32  # a wide row is asked about several cells at once, and hardly misses them


@dataclass(frozen=True)
class MaskedViews:
    """Each target belongs to a *view*: a row as one member sees it, with some of its cells hidden."""

    targets: Targets
    view: IntArray  # (t,)
    row: IntArray  # (views,)
    member: IntArray  # (views,)
    hidden: BoolArray  # (views, c)

    @classmethod
    def of(
        cls, targets: Targets, member: IntArray, comissing: CoMissingness, rng: np.random.Generator
    ) -> Self:
        """A view hides its targets and their co-missing cells, and shows all the rest of the row."""
        order = np.lexsort((rng.random(len(member)), member, targets.row))
        starts = np.diff(np.stack([targets.row[order], member[order]]), prepend=-1).any(axis=0)
        turn = np.arange(len(order)) - np.flatnonzero(starts)[starts.cumsum() - 1]
        opens = turn % max(1, len(comissing.chance) // COLUMNS_PER_TARGET) == 0
        view, first = (opens.cumsum() - 1)[order.argsort()], order[opens]
        hidden = comissing.hidden_with(targets.column[first], rng)
        hidden[view, targets.column] = True
        comissing.exclude(hidden, view, targets.column)
        return cls(targets, view, targets.row[first], member[first], hidden)

    def shown(self, values: FloatArray) -> FloatArray:
        return np.where(self.hidden, np.nan, values[self.row])

    def queries(self, network: Network, subset: FeatureSubset, cells: Tokens) -> Queries:
        """There is at least one target."""
        tensor, step, parts = network.vocabulary.tensor, rows_at_once(network), []
        order = self.view.argsort(kind="stable")
        for start in range(0, len(self.row), step):
            views = slice(start, start + step)
            at = order[slice(*self.view[order].searchsorted([start, start + step]))]
            shown = cells[tensor(self.row[views])].hiding(tensor(self.hidden[views]))
            probabilities = predict_by_member(network, shown, tensor(self.member[views]))
            row, column = tensor(self.view[at] - start), tensor(self.targets.column[at])
            parts.append(Queries.of(subset, shown, probabilities, row, column))
        return select(joined(parts), tensor(order.argsort()))


class TrainingData:
    def __init__(self, training: Training, config: Hyperparameters, device: torch.device) -> None:
        self.training, self.config, self.rng = training, config, np.random.default_rng(training.seed)
        self.generator = seeded_generator(training.seed, device)
        values, held_out_by = training.values, training.held_out_by
        books = [_codebook(values[:, j], each, config.bins) for j, each in enumerate(training.variables)]
        self._tokenize(books, device)

        self.predicted = np.array([variable.predicted for variable in training.variables])
        # An empty row with no neighbours has nothing to be filled from, so it says nothing of other blanks.
        told = np.full(len(values), bool(training.links)) | ~np.isnan(values).all(axis=1)
        comissing = CoMissingness.of(values[told], training.excluded)
        self.masking = Masking(
            self.tensor(self.predicted),
            self.tensor(comissing.chance),
            config.schedule.masking,
            self.generator,
        )
        # Attention and the trends learn from the cells that no member holds out.
        self.trainable = ~np.isnan(values) & self.predicted & (held_out_by == NOT_HELD_OUT)
        self.training_comissing = comissing.for_training()

        rows, columns = np.nonzero(held_out_by != NOT_HELD_OUT)
        targets = in_runs(Targets.alone(rows, columns), training.links, held_out_by)
        targets = past_twins(targets, training.links, training.duplicates)
        # In training some twins stay in sight, since new rows may have twins to copy.
        alone = len(values) + np.arange(len(values))
        self.training_twins = {
            j: np.where(codes % TWINS_IN_SIGHT, codes, alone) for j, codes in training.duplicates.items()
        }
        self.held_out = MaskedViews.of(targets, held_out_by[rows, columns], comissing, self.rng)

    def _tokenize(self, books: list[ColumnCodebook], device: torch.device) -> None:
        self.books, self.vocabulary = books, Vocabulary(books, device, torch.float32)
        self.tensor, self.space = self.vocabulary.tensor, Space(self.vocabulary)
        self.cells = self.vocabulary.tokenize(self.training.values)
        self.subset = FeatureSubset.of(self.space, self.cells)

    def shareable(self) -> Self:
        """The same table and held-out cells, as a model without donors or rare values sees them."""
        data, values, entities = copy.copy(self), self.training.values.copy(), self.training.entities
        books = [book.shareable(column, entities) for book, column in zip(self.books, values.T, strict=True)]
        for book, column in zip(books, values.T, strict=True):
            if not book.is_number:
                column[np.isin(column, book.atoms[book.withheld])] = np.nan
            elif too_few(column, entities):
                column[~np.isnan(column)] = book.expand(book.atoms[0])
        data.training, data.config = replace(self.training, values=values), self.config.for_sharing()
        data._tokenize(books, self.vocabulary.device)
        return data

    def held_out_queries(self, network: Network) -> Queries | None:
        """None if nothing is held out."""
        return self.held_out.queries(network, self.subset, self.cells) if len(self.held_out.row) else None

    def in_gaps(self, rows: IntArray, columns: IntArray) -> Targets:
        """Training cells, each hidden with a run of its neighbours if rows are linked."""
        blank = np.isnan(self.training.values)
        targets = in_training_gaps(Targets.alone(rows, columns), self.training.links, blank, self.rng)
        return past_twins(
            targets, self.training.links, {j: each for j, each in self.training_twins.items() if j in columns}
        )

    def in_order(self, twins: Mapping[int, IntArray], order: IntArray) -> dict[int, Tensor]:
        return {j: self.tensor(codes[order]) for j, codes in twins.items()}

    def bins(self, targets: Targets) -> Tensor:
        return self.cells.bin[self.tensor(targets.row), self.tensor(targets.column)]


def _codebook(values: FloatArray, variable: Variable, bins: int) -> ColumnCodebook:
    given = values[~np.isnan(values)]
    return (
        ColumnCodebook.of_labels(given, variable.labels)
        if variable.labels
        else ColumnCodebook.of_numbers(given, bins)
    )

"""Given cells that are put to the network as real blanks would be: held-out ones, and ones for practice."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.cells.beliefs import Questions, believe_apart, rows_at_once
from treb.engines.cells.focus import Focus
from treb.engines.cells.masks import Companions
from treb.engines.cells.network import Network
from treb.engines.cells.records import joined, select
from treb.engines.cells.targets import Targets
from treb.engines.cells.tokens import Cells

COLUMNS_PER_TARGET = 32  # a wide row is asked about several cells at once, and hardly misses them


@dataclass(frozen=True)
class Asking:
    """Each target belongs to a *view*: a row as one member sees it, with some of its cells hidden."""

    targets: Targets
    view: IntArray  # (t,)
    row: IntArray  # (views,)
    member: IntArray  # (views,)
    hidden: BoolArray  # (views, c)

    @classmethod
    def of(cls, targets: Targets, member: IntArray, companions: Companions, rng: np.random.Generator) -> Self:
        """A view hides its targets and their companions, and shows all the rest of the row."""
        order = np.lexsort((rng.random(len(member)), member, targets.row))
        starts = np.diff(np.stack([targets.row[order], member[order]]), prepend=-1).any(axis=0)
        turn = np.arange(len(order)) - np.flatnonzero(starts)[starts.cumsum() - 1]
        opens = turn % max(1, len(companions.chance) // COLUMNS_PER_TARGET) == 0
        view, first = (opens.cumsum() - 1)[order.argsort()], order[opens]
        hidden = companions.hidden_with(targets.column[first], rng)
        hidden[view, targets.column] = True
        return cls(targets, view, targets.row[first], member[first], hidden)

    def shown(self, values: FloatArray) -> FloatArray:
        return np.where(self.hidden, np.nan, values[self.row])

    def questions(self, network: Network, focus: Focus, cells: Cells) -> Questions:
        """There is at least one target."""
        tensor, step, parts = network.vocabulary.tensor, rows_at_once(network), []
        order = self.view.argsort(kind="stable")
        for start in range(0, len(self.row), step):
            views = slice(start, start + step)
            at = order[slice(*self.view[order].searchsorted([start, start + step]))]
            shown = cells[tensor(self.row[views])].hiding(tensor(self.hidden[views]))
            probabilities = believe_apart(network, shown, tensor(self.member[views]))
            row, column = tensor(self.view[at] - start), tensor(self.targets.column[at])
            parts.append(Questions.of(focus, shown, probabilities, row, column))
        return select(joined(parts), tensor(order.argsort()))

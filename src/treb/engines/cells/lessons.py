"""A table made ready for fitting: its tokens, the cells to practise on, and the cells that are held out."""

import numpy as np
import torch
from torch import Tensor

from treb.arrays import FloatArray, IntArray
from treb.engines.cells.asking import Asking
from treb.engines.cells.beliefs import Questions
from treb.engines.cells.codebook import Codebook
from treb.engines.cells.focus import Focus
from treb.engines.cells.masks import Companions, Masking
from treb.engines.cells.network import Network
from treb.engines.cells.plan import Plan
from treb.engines.cells.space import Space
from treb.engines.cells.targets import Targets, in_practice_gaps, in_runs
from treb.engines.cells.tokens import Vocabulary
from treb.engines.protocol import NOT_HELD_OUT, Training, Variable


class Lessons:
    def __init__(self, training: Training, plan: Plan, device: torch.device) -> None:
        self.training, self.plan, self.rng = training, plan, np.random.default_rng(training.seed)
        values, held_out_by = training.values, training.held_out_by
        self.books = [_codebook(values[:, j], each, plan.bins) for j, each in enumerate(training.variables)]
        self.vocabulary = Vocabulary(self.books, device, torch.float32)
        self.tensor, self.space = self.vocabulary.tensor, Space(self.vocabulary)
        self.cells = self.vocabulary.tokenize(values)
        self.focus = Focus.of(self.space, self.cells)

        self.predicted = np.array([variable.predicted for variable in training.variables])
        companions = Companions.of(values)
        self.masking = Masking(
            self.tensor(self.predicted), self.tensor(companions.chance), plan.schedule.masking
        )
        # Attention and the trends learn from the cells that no member holds out.
        self.practice = ~np.isnan(values) & self.predicted & (held_out_by == NOT_HELD_OUT)
        self.practice_companions = companions.for_practice()

        rows, columns = np.nonzero(held_out_by != NOT_HELD_OUT)
        targets = in_runs(Targets.alone(rows, columns), training.links, held_out_by)
        self.held_out = Asking.of(targets, held_out_by[rows, columns], companions, self.rng)

    def held_out_questions(self, network: Network) -> Questions | None:
        """None if nothing is held out."""
        return self.held_out.questions(network, self.focus, self.cells) if len(self.held_out.row) else None

    def in_gaps(self, rows: IntArray, columns: IntArray) -> Targets:
        """Practice cells, each hidden with a run of its neighbours if rows are linked."""
        blank = np.isnan(self.training.values)
        return in_practice_gaps(Targets.alone(rows, columns), self.training.links, blank, self.rng)

    def bins(self, targets: Targets) -> Tensor:
        return self.cells.bin[self.tensor(targets.row), self.tensor(targets.column)]


def _codebook(values: FloatArray, variable: Variable, bins: int) -> Codebook:
    given = values[~np.isnan(values)]
    return Codebook.of_labels(given, variable.labels) if variable.labels else Codebook.of_numbers(given, bins)

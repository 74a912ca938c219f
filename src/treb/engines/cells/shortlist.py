"""The rows that a target cell may attend to, and how each compares with its own row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from treb.arrays import FloatArray, IntArray
from treb.engines.cells.attention import HEADS, NEAR, DonorAttention, Shortlist
from treb.engines.cells.beliefs import Questions
from treb.engines.cells.donors import Donors, lift
from treb.engines.cells.focus import Focus
from treb.engines.cells.leaves import NOBODY
from treb.engines.cells.neighbours import EACH_SIDE, Around, Neighbourhood
from treb.engines.cells.records import select
from treb.engines.cells.search import Search
from treb.engines.cells.targets import Targets

PAIRS_AT_ONCE = 2**17  # of a target's cell and another row's: few enough to stay in the cache


@dataclass(frozen=True)
class Sources:
    """Donors from the fitted table, and neighbours from the table at hand. Each has its own heads."""

    focus: Focus
    search: Search | None
    neighbourhood: Neighbourhood | None
    order: IntArray | None = None  # while fitting, when the two tables are one: its rows, the donors first

    def shortlists(
        self,
        attention: DonorAttention,
        questions: Questions,
        targets: Targets,
        own_donor: Tensor | None = None,
        step: int | None = None,
    ) -> Iterator[Shortlist]:
        """For `step` targets at a time. `own_donor` (t,) is the target's own row, which it may not copy."""
        donors = self._donors(self.search, attention, questions, targets, own_donor) if self.search else None
        rows = attention.size + 2 * EACH_SIDE * bool(self.neighbourhood)
        step = step or max(1, PAIRS_AT_ONCE // (rows * self.focus.columns.shape[1]))
        for start in range(0, len(targets.row), step):
            at = slice(start, start + step)
            yield self._shortlist(
                attention, select(questions, at), targets[at], None if donors is None else donors[at]
            )

    @torch.no_grad()
    def _shortlist(
        self, attention: DonorAttention, questions: Questions, targets: Targets, donors: Tensor | None
    ) -> Shortlist:
        tensor, parts, usable, timing = attention.vocabulary.tensor, [], [], []
        if self.search and donors is not None:
            parts.append(_compare(self.focus, self.search.donors, questions, donors.clamp(min=0)))
            usable.append(donors != NOBODY)
            timing.append(questions.own.new_zeros(*donors.shape, attention.timing_facts))
        if self.neighbourhood:
            around = self.neighbourhood.around(targets)
            found = tensor(around.row).flatten(1)
            parts.append(_compare(self.focus, self.neighbourhood.pool, questions, found))
            usable.append(tensor(around.usable).flatten(1))
            timing.append(tensor(_timing(around)).flatten(1, 2))
        atom, bins, tilt, differences, facts = map(_side_by_side, zip(*parts, strict=True))
        source = np.repeat(np.arange(len(usable)), [each.shape[1] for each in usable])
        own_heads = tensor(np.arange(attention.heads)[:, None] // HEADS == source)
        return Shortlist(
            questions.column,
            questions.own,
            questions.visible_share,
            _side_by_side(usable)[:, None] & own_heads,
            atom,
            bins,
            tilt,
            differences,
            torch.cat([facts, _side_by_side(timing)], 2),
        )

    def _donors(
        self,
        search: Search,
        attention: DonorAttention,
        questions: Questions,
        targets: Targets,
        own_donor: Tensor | None,
    ) -> Tensor:
        tensor = attention.vocabulary.tensor
        if self._as_donor is not None:
            own_donor = tensor(self._as_donor[targets.row])
        elif own_donor is None:
            own_donor = torch.full_like(questions.column, NOBODY)
        weights = attention.search_weights(questions.column, questions.visible)
        found = search.nearest(questions, weights, attention.size, own_donor)
        if self.neighbourhood and self.order is not None:
            found[tensor(self.neighbourhood.hidden_with(targets, self.order[found.cpu().numpy()]))] = NOBODY
        return found

    @cached_property
    def _as_donor(self) -> IntArray | None:
        """Each row's place among the donors, or else a place beyond them."""
        return None if self.order is None else self.order.argsort()


def _side_by_side(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts), 1) if len(parts) > 1 else parts[0]


def _timing(around: Around) -> FloatArray:
    """(t, 2, EACH_SIDE, TIMING_FACTS): how far, how many neighbours are nearer, which side, and how few."""
    nearer = np.broadcast_to(np.arange(around.row.shape[2]), around.row.shape)
    later = np.broadcast_to(np.arange(2.0)[:, None], around.row.shape)
    few = np.broadcast_to(1 / around.usable.sum(axis=(1, 2), keepdims=True).clip(min=1), around.row.shape)
    return np.stack([np.log1p(around.distance), np.log1p(nearer), later, few], axis=3)


def _compare(focus: Focus, pool: Donors, questions: Questions, found: Tensor) -> tuple[Tensor, ...]:
    """The Shortlist's atom, bin, tilt, differences and facts for the `found` rows of the pool."""
    vocabulary, column = focus.space.vocabulary, questions.column

    def of(per_column: Tensor) -> Tensor:
        return focus.cells_of(per_column, found, column)

    def held(per_column: Tensor) -> Tensor:
        return per_column.take(found * per_column.shape[1] + column[:, None])

    gaps = focus.axes_of(pool.position, found, column).sub_(questions.position[:, None])
    square = focus.by_column(gaps.square_(), column)
    log = (square / NEAR**2).add_(1).log_().div_(2)
    both = (of(pool.visible) & questions.visible[:, None]).to(square)
    unequal = (of(pool.atom) != questions.atom[:, None]).to(square).mul_(both)
    square_given, log_given = square * both, log * both
    differences = [
        square_given,
        log_given,
        unequal,
        square.sub_(square_given),
        log.sub_(log_given),
        of(pool.doubt),
    ]

    rarity = -vocabulary.log_prior[focus.columns[column], questions.bin]  # (t, m)
    coincidence = ((both - unequal) @ rarity[..., None])[..., 0].log1p()
    ones = torch.ones_like(rarity[0])  # a product with these sums a short axis faster than `sum`
    mismatches, compared, bins = unequal @ ones, (both @ ones).clamp(min=1), held(pool.bin)
    facts = [
        lift(questions.own.gather(1, bins), vocabulary.frequency[column].gather(1, bins)) / 2,
        held(pool.expectedness) / 2,
        coincidence,
        (mismatches == 0) * coincidence,  # a twin
        mismatches.log1p(),
        mismatches / compared,
        log_given @ ones / compared,
    ]
    return held(pool.atom), bins, held(pool.tilt), torch.cat(differences, 2), torch.stack(facts, 2)

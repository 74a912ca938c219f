"""Trains the network as BERT is trained: hide cells, and predict them from the rest of the row."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from treb.engines.cells.masking import Masking
from treb.engines.cells.network import Dropout, Network
from treb.engines.cells.optimizers import Optimizer, Soap
from treb.engines.cells.tokens import Tokens, Vocabulary
from treb.engines.runtime import fast_precision, rand_like

CELLS_AT_ONCE = 2**18  # many small batches are dealt together
SPARE_SLOTS = 1.1  # times the mean count of targets in the column that has most

BLUR = 0.7  # in bins: how far a number's training label spreads, so that few rows teach a smooth shape
BLUR_REACH = 2  # bins to each side
RANKED = 2.0  # weight of the ranked error beside the cross-entropy

CHECKS = 12
PATIENCE = 3  # checks without a gain
CHECKED_ROWS = 2048
AVERAGING = 0.05  # share of the steps that the running average of the weights spans
STEPS_PER_AVERAGE = 3
WIDE_ENOUGH_FOR_BFLOAT16 = 128  # narrower layers gain less than the casts cost


@dataclass(frozen=True)
class Batch:
    """Rows with cells hidden. Each member and output has the same number of slots, t, for its targets."""

    cells: Tokens  # (e, b, c)
    place: Tensor  # (e, o, t) among the network's flattened states
    truth: Tensor  # (e, o, t) bins
    weight: Tensor  # (e, o, t) 0 in an empty slot, and summing to 1

    @classmethod
    def each_of(cls, cells: Tokens, targets: Tensor, outputs: Tensor, slots: int) -> Iterator[Self]:
        """From (batches, e, b, c). A column's targets beyond its slots stay hidden, but are not scored."""
        targets = targets.mT[:, :, outputs]
        batches, e, o, b = targets.shape
        turn = targets.cumsum(3)
        slot = turn * (targets & (turn <= slots))  # slot 0 takes all that is not scored
        place = torch.arange(e * b * o, device=targets.device).view(e, b, o).mT.expand_as(slot)
        place = slot.new_zeros(batches, e, o, slots + 1).scatter_(3, slot, place)[..., 1:].contiguous()
        truth = cells.bin[..., outputs].flatten(1).gather(1, place.flatten(1)).view_as(place)
        used = (torch.arange(slots, device=targets.device) < turn[..., -1:]).float()
        weight = used / used.sum((1, 2, 3), keepdim=True).clamp(min=1)
        return (cls(cells[i], place[i], truth[i] * (weight[i] > 0), weight[i]) for i in range(batches))


def training_batches(cells: Tokens, known: Tensor, masking: Masking, rows: int) -> Iterator[Batch]:
    """Without end. Each member draws its own `rows`, and sees its own `known` cells, (e, n, c)."""
    members, _, columns = known.shape
    member = torch.arange(members, device=known.device)[:, None]
    batches = max(1, CELLS_AT_ONCE // (members * rows * columns))
    outputs, slots = masking.predicted.nonzero()[:, 0], 0
    while True:
        drawn = torch.randint(
            len(cells), (batches, members, rows), generator=masking.generator, device=known.device
        )
        given = known[member, drawn]
        targets = masking.targets(given & masking.predicted)
        slots = slots or min(rows, 1 + int(SPARE_SLOTS * targets.sum(2).float().mean((0, 1)).max()))
        shown = replace(cells[drawn], visible=masking.shown(given, targets))
        yield from Batch.each_of(shown, targets, outputs, slots)


class Loss:
    """Logits are (e, o, t, k), for a batch's slots."""

    def __init__(self, vocabulary: Vocabulary, outputs: Tensor) -> None:
        self.vocabulary, device = vocabulary, vocabulary.device
        away = torch.arange(-BLUR_REACH, BLUR_REACH + 1, device=device)
        near = torch.arange(vocabulary.bins, device=device)[:, None] + away  # (k, reach)
        inside = (near >= 0) & (near < vocabulary.sizes[:, None, None])
        blur = torch.where(
            vocabulary.distinct[..., None],
            away == 0,
            (-((away.to(vocabulary.dtype) / BLUR) ** 2) / 2).exp() * inside,
        )
        self._near = near.clamp(0, vocabulary.bins - 1)
        self._blur = blur / blur.sum(2, keepdim=True).clamp(min=1e-9)  # (c, k, reach)
        self._column = outputs[:, None]
        self._gap, self._brier = vocabulary.gap[self._column], vocabulary.brier[self._column, None]

    def ranked_error(self, logits: Tensor, batch: Batch) -> Tensor:
        errors = self.vocabulary.ranked_error(logits.softmax(3), self._column, batch.truth)
        return (errors * batch.weight).sum()

    @torch.no_grad()
    def gradient(self, logits: Tensor, batch: Batch) -> Tensor:
        """Written out, since autograd would take several times as many passes over the logits."""
        probabilities, truth = logits.softmax(3), batch.truth[..., None]
        miss = probabilities.scatter_add(3, truth, logits.new_full(truth.shape, -1))
        below = miss.cumsum(3).mul_(self._gap)
        # Half the ranked error's slope in each probability, up to a constant that the softmax cancels.
        slope = below.sub_(below.cumsum(3)).addcmul_(miss, self._brier).mul_(probabilities)
        slope.addcmul_(probabilities, slope.sum(3, keepdim=True), value=-1)
        gradient = probabilities.add_(slope, alpha=2 * RANKED)
        gradient.scatter_add_(3, self._near[batch.truth], -self._blur[self._column, batch.truth])
        return gradient.mul_(batch.weight[..., None])


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    lr: float = 3e-3
    weight_decay: float = 0.05
    dropout: float = 0.0
    masking: float = 0.4
    soap: bool = False


class NetworkTrainer:
    """A copy of the network in training, and the running average of its weights."""

    def __init__(self, network: Network, schedule: Schedule, generator: torch.Generator) -> None:
        self.network, self.average = copy.deepcopy(network), copy.deepcopy(network)
        self.loss, self.steps = Loss(network.vocabulary, network.outputs), schedule.steps
        self.optimizer = (Soap if schedule.soap else Optimizer)(
            self.network.parameters(), schedule.lr, schedule.steps, schedule.weight_decay
        )
        shape, device = network.shape, network.vocabulary.device
        size = shape.members * schedule.batch * shape.row_width
        self.dropout = Dropout(schedule.dropout, size, generator) if schedule.dropout else None
        self.precision = fast_precision(device, shape.row_width >= WIDE_ENOUGH_FOR_BFLOAT16)

    def step(self, batch: Batch) -> None:
        with self.precision:
            states = self.network.states(batch.cells, self.dropout)
        logits = self.network.logits_at(states, batch.place)
        # A loss with the true one's gradient. Passing that to autograd itself would import SymPy.
        self.optimizer.step(logits.flatten() @ self.loss.gradient(logits, batch).flatten())
        if (done := self.optimizer.done) % STEPS_PER_AVERAGE == 0 or done == self.steps:
            span = min(done / 4, AVERAGING * self.steps)
            _move(self.average, self.network, min(1, STEPS_PER_AVERAGE / span))

    @torch.no_grad()
    def error(self, batch: Batch) -> float:
        logits = self.average.logits_at(self.average.states(batch.cells), batch.place)
        return self.loss.ranked_error(logits, batch).item()


def train_network(
    network: Network,
    cells: Tokens,
    masking: Masking,
    held_out_by: Tensor,
    schedule: Schedule,
    progress: Callable[[float], None],
) -> None:
    """Leave in `network` the averaged weights that did best on the held-out cells."""
    held_out = held_out_by == torch.arange(network.shape.members, device=held_out_by.device)[:, None, None]
    known = cells.visible & ~held_out  # (e, n, c)
    trainer = NetworkTrainer(network, schedule, masking.generator)
    validation = _validation_batch(cells, known, held_out, network.outputs, masking.generator)
    checks = {round(schedule.steps * (check + 1) / CHECKS) for check in range(CHECKS)}
    batches, least_error, idle_checks = training_batches(cells, known, masking, schedule.batch), torch.inf, 0
    for step in range(1, schedule.steps + 1):
        trainer.step(next(batches))
        if step not in checks:
            continue
        progress(step / schedule.steps)
        if (error := trainer.error(validation)) <= least_error:
            least_error, idle_checks = error, 0
            _move(network, trainer.average, 1)
        elif (idle_checks := idle_checks + 1) == PATIENCE:
            break


def _validation_batch(
    cells: Tokens, known: Tensor, held_out: Tensor, outputs: Tensor, generator: torch.Generator
) -> Batch:
    """For each member, some of the rows that have its held-out cells."""
    members, _, columns = known.shape
    count = int(held_out.any(2).sum(1).max().clamp(1, min(CHECKED_ROWS, CELLS_AT_ONCE // columns)))
    rows = (rand_like(known[..., 0], generator) + held_out.any(2)).topk(count).indices[None]
    member = torch.arange(members, device=known.device)[:, None]
    targets, shown = held_out[member, rows], replace(cells[rows], visible=known[member, rows])
    return next(Batch.each_of(shown, targets, outputs, max(1, int(targets.sum(2).max()))))


@torch.no_grad()
def _move(network: Network, towards: Network, share: float) -> None:
    for weight, goal in zip(network.parameters(), towards.parameters(), strict=True):
        weight.lerp_(goal, share)

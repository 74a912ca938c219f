"""The training data, the optimizers, and the network's training loop.

The network is trained as BERT is: cells are hidden, and predicted from the rest of their row.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from treb.engines.cells import config
from treb.engines.cells.config import Hyperparameters, Schedule
from treb.engines.cells.masking import (
    MaskedViews,
    Masking,
    Targets,
    draw_gaps,
    hide_duplicates,
    hide_runs,
)
from treb.engines.cells.network import Dropout, Network, Queries, predict_by_member
from treb.engines.cells.tokens import (
    Codebook,
    FeatureSubset,
    RowSpace,
    Tokens,
    Vocabulary,
    concatenate,
    select_rows,
)
from treb.engines.missingness import CoMissingness, hidden_together
from treb.engines.protocol import NOT_HELD_OUT, Training
from treb.engines.rarity import has_too_few_entities
from treb.engines.runtime import mixed_precision, rand_like, seeded_generator
from treb.util.arrays import IntArray

CELLS_PER_DRAW = 2**18  # the masks of many small batches are drawn together
SLOTS_FACTOR = 1.1  # a batch has room for this many times the mean count of targets in its busiest column


class TrainingData:
    """A table made ready for fitting: its tokens, the cells to train on, and the cells that are held out."""

    def __init__(self, training: Training, hparams: Hyperparameters, device: torch.device) -> None:
        self.training, self.hparams = training, hparams
        self.rng = np.random.default_rng(training.seed)
        self.generator = seeded_generator(training.seed, device)
        values, held_out_by, links = training.values, training.held_out_by, training.links
        codebooks = []
        for column, variable in zip(values.T, training.variables, strict=True):
            observed = column[~np.isnan(column)]
            if variable.labels:
                codebooks.append(Codebook.from_labels(observed, variable.labels))
            else:
                codebooks.append(Codebook.from_numbers(observed, hparams.bins))
        self._tokenize(codebooks, device)

        self.predicted = np.array([variable.predicted for variable in training.variables])
        self.comissing = comissing = CoMissingness.estimate(training)
        predicted, probability = self.tensor(self.predicted), self.tensor(comissing.probability)
        self.masking = Masking(predicted, probability, hparams.schedule.mask_rate, self.generator)

        # The attention and the trends learn from the cells that no ensemble member holds out.
        self.trainable = ~np.isnan(values) & self.predicted & (held_out_by == NOT_HELD_OUT)
        # In training some duplicates stay visible, since new rows may have duplicates to copy.
        unique_codes = len(values) + np.arange(len(values))
        self.training_duplicates = {
            j: np.where(codes % config.VISIBLE_DUPLICATES_PERIOD == 0, unique_codes, codes)
            for j, codes in training.duplicates.items()
        }

        rows, columns = np.nonzero(held_out_by != NOT_HELD_OUT)
        targets = hide_runs(Targets.without_gaps(rows, columns), links, held_out_by)
        self.hidden_together = {
            j: hidden_together(training, j) for j in {*training.duplicates, *training.blocks}
        }
        targets = hide_duplicates(targets, links, self.hidden_together)
        # Every held-out cell is forecast as the real blanks will be, and then some again among random blanks.
        again = np.flatnonzero(self.rng.random(len(rows)) < config.RANDOM_VIEW_SHARE)
        targets = targets[np.concatenate([np.arange(len(rows)), again])]
        member, is_random = held_out_by[targets.row, targets.column], np.arange(len(targets.row)) >= len(rows)
        self.held_out = MaskedViews.draw(targets, member, comissing, self.rng, is_random, is_held_out=True)

    def _tokenize(self, codebooks: list[Codebook], device: torch.device) -> None:
        self.codebooks = codebooks
        self.vocabulary = Vocabulary(codebooks, device, torch.float32)
        self.tensor = self.vocabulary.tensor
        self.cells = self.vocabulary.tokenize(self.training.values)
        self.space = RowSpace(self.vocabulary)
        self.subset = FeatureSubset.most_correlated(self.space, self.cells)

    def for_sharing(self) -> Self:
        """Return the same table and held-out cells, as a model without donors or rare values sees them."""
        values, entities = self.training.values.copy(), self.training.entities
        codebooks = []
        for private, column in zip(self.codebooks, values.T, strict=True):
            codebook = private.without_rare_values(column, entities)
            codebooks.append(codebook)
            if not codebook.is_number:
                column[np.isin(column, codebook.atoms[codebook.withheld])] = np.nan
            elif has_too_few_entities(column, entities):
                column[~np.isnan(column)] = codebook.unscale(codebook.atoms[0])
        data = copy.copy(self)
        data.training = replace(self.training, values=values)
        data.hparams = self.hparams.for_sharing()
        data._tokenize(codebooks, self.vocabulary.device)
        return data

    def draw_examples(self, rows: IntArray, columns: IntArray) -> Targets:
        """Return these training cells as targets, each in a gap of its neighbours if rows are linked."""
        links, blank = self.training.links, np.isnan(self.training.values)
        targets = draw_gaps(Targets.without_gaps(rows, columns), links, blank, self.rng)
        duplicates = {j: codes for j, codes in self.training_duplicates.items() if j in columns}
        return hide_duplicates(targets, links, duplicates)

    def true_bins(self, targets: Targets) -> Tensor:
        return self.cells.bin[self.tensor(targets.row), self.tensor(targets.column)]

    def queries(self, network: Network, views: MaskedViews) -> Queries:
        """Predict the targets, of which there must be some, each by its view's ensemble member."""
        tensor, step = self.tensor, network.rows_per_batch
        order = views.view.argsort(kind="stable")
        parts = []
        for start in range(0, len(views.row), step):
            batch = slice(start, start + step)
            cells = self.cells[tensor(views.row[batch])].hide(tensor(views.hidden[batch]))
            probabilities = predict_by_member(network, cells, tensor(views.member[batch]))
            in_batch = order[slice(*views.view[order].searchsorted([start, start + step]))]
            row, column = tensor(views.view[in_batch] - start), tensor(views.targets.column[in_batch])
            parts.append(Queries.for_cells(self.subset, cells, probabilities, row, column))
        return select_rows(concatenate(parts), tensor(order.argsort()))


class AdamW:
    """AdamW with a warm-up and a linear decay. PyTorch's class imports the compiler, which is slow."""

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, steps: int, weight_decay: float = 0.0
    ) -> None:
        self.parameters = list(parameters)
        self.lr, self.steps, self.weight_decay = lr, steps, weight_decay
        self.steps_done = 0
        self.momenta = [torch.zeros_like(p) for p in self.parameters]
        self.second_moments = [torch.zeros_like(p) for p in self.parameters]
        self.step_counts = [torch.zeros((), dtype=torch.float32, device=p.device) for p in self.parameters]

    def step(self, loss: Tensor) -> None:
        self.apply_gradients(torch.autograd.grad(loss, self.parameters, materialize_grads=True))

    @torch.no_grad()
    def apply_gradients(self, gradients: Iterable[Tensor]) -> None:
        warm_up = (self.steps_done + 1) / min(config.WARM_UP_STEPS, self.steps / 10)
        decay = (1 - self.steps_done / self.steps) / config.LR_DECAY_SHARE
        self.steps_done += 1
        adamw(
            self.parameters,
            [gradient.contiguous() for gradient in gradients],
            self.momenta,
            self.second_moments,
            [],
            self.step_counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.99,
            lr=self.lr * min(warm_up, 1, decay),
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )


class Eigenbasis:
    """The eigenvectors of a weight matrix's gradient covariance, on each side that is short enough."""

    def __init__(self, weight: Tensor) -> None:
        is_bias = min(weight.shape[-2:]) == 1
        short_sides = [side for side in (-2, -1) if weight.shape[side] <= config.MAX_ROTATED_SIDE]
        self.sides = [] if is_bias else short_sides
        self.covariances: dict[int, Tensor] = {}
        self.eigenvectors: dict[int, Tensor] = {}

    def update_covariances(self, gradient: Tensor) -> None:
        for side in self.sides:
            new = gradient @ gradient.mT if side == -2 else gradient.mT @ gradient
            self.covariances[side] = self.covariances.get(side, new).lerp(new, config.COVARIANCE_UPDATE_RATE)

    def update_eigenvectors(self) -> None:
        for side, covariance in self.covariances.items():
            self.eigenvectors[side] = torch.linalg.eigh(covariance.double())[1].to(covariance)

    def rotate(self, x: Tensor, back: bool = False) -> Tensor:
        for side, eigenvectors in self.eigenvectors.items():
            rotation = eigenvectors.mT if back else eigenvectors
            x = rotation.mT @ x if side == -2 else x @ rotation
        return x


class Soap(AdamW):
    """SOAP runs AdamW on copies of the weights, rotated so that correlated inputs cannot slow it down."""

    def __init__(self, weights: Iterable[Tensor], lr: float, steps: int, weight_decay: float = 0.0) -> None:
        self.weights = list(weights)
        self.bases = [Eigenbasis(weight) for weight in self.weights]
        super().__init__((weight.detach().clone() for weight in self.weights), lr, steps, weight_decay)

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        step = self.steps_done
        with torch.no_grad():
            rotated_gradients = []
            for i, basis in enumerate(self.bases):
                if step % config.STEPS_PER_COVARIANCE_UPDATE == 0:
                    basis.update_covariances(gradients[i])
                if step in config.EARLY_ROTATION_STEPS or step % config.STEPS_PER_ROTATION == 0:
                    momentum = basis.rotate(self.momenta[i], back=True)
                    basis.update_eigenvectors()
                    self.momenta[i].copy_(basis.rotate(momentum))
                    self.parameters[i].copy_(basis.rotate(self.weights[i]))
                rotated_gradients.append(basis.rotate(gradients[i]))
            self.apply_gradients(rotated_gradients)
            for basis, weight, rotated in zip(self.bases, self.weights, self.parameters, strict=True):
                weight.copy_(basis.rotate(rotated, back=True))


@dataclass(frozen=True)
class Batch:
    """Rows with cells hidden. Each ensemble member and output has a fixed t slots for its targets."""

    cells: Tokens  # (e, b, c)
    index: Tensor  # (e, o, t) into the network's flattened states
    truth: Tensor  # (e, o, t) bins
    weight: Tensor  # (e, o, t) 0 in an empty slot, and summing to 1


def _pack_batches(cells: Tokens, targets: Tensor, outputs: Tensor, slots: int) -> Iterator[Batch]:
    """Split (batches, e, b, c). A column's targets beyond its slots stay hidden, but are not scored."""
    targets = targets.mT[:, :, outputs]
    batches, e, o, b = targets.shape
    running_count = targets.cumsum(3)
    slot = running_count * (targets & (running_count <= slots))  # slot 0 takes all that is not scored
    index = torch.arange(e * b * o, device=targets.device).view(e, b, o).mT.expand_as(slot)
    index = slot.new_zeros(batches, e, o, slots + 1).scatter_(3, slot, index)[..., 1:].contiguous()
    truth = cells.bin[..., outputs].flatten(1).gather(1, index.flatten(1)).view_as(index)
    is_used = (torch.arange(slots, device=targets.device) < running_count[..., -1:]).float()
    weight = is_used / is_used.sum((1, 2, 3), keepdim=True).clamp(min=1)
    return (Batch(cells[i], index[i], truth[i] * (weight[i] > 0), weight[i]) for i in range(batches))


def training_batches(cells: Tokens, known: Tensor, masking: Masking, size: int) -> Iterator[Batch]:
    """Yield batches without end. Each member draws its own rows, and sees its `known` cells, (e, n, c)."""
    members, _, columns = known.shape
    member = torch.arange(members, device=known.device)[:, None]
    shape = (max(1, CELLS_PER_DRAW // (members * size * columns)), members, size)
    outputs = masking.predicted.nonzero()[:, 0]
    slots = None
    while True:
        rows = torch.randint(len(cells), shape, generator=masking.generator, device=known.device)
        observed = known[member, rows]
        targets = masking.draw_targets(observed & masking.predicted)
        if slots is None:
            slots = min(size, 1 + int(SLOTS_FACTOR * targets.sum(2).float().mean((0, 1)).max()))
        masked = replace(cells[rows], visible=masking.draw_visible(observed, targets))
        yield from _pack_batches(masked, targets, outputs, slots)


def _validation_batch(data: TrainingData, known: Tensor, held_out: Tensor, outputs: Tensor) -> Batch:
    """Return, for each ensemble member, some of the rows that have its held-out cells."""
    members, _, columns = known.shape
    has_target = held_out.any(2)
    count = int(has_target.sum(1).max().clamp(1, min(config.MAX_VALIDATION_ROWS, CELLS_PER_DRAW // columns)))
    rows = (rand_like(known[..., 0], data.generator) + has_target).topk(count).indices[None]
    member = torch.arange(members, device=known.device)[:, None]
    targets = held_out[member, rows]
    masked = replace(data.cells[rows], visible=known[member, rows])
    return next(_pack_batches(masked, targets, outputs, max(1, int(targets.sum(2).max()))))


class Loss:
    """Cross-entropy on smoothed targets, plus the CRPS or the Brier score. Logits are (e, o, t, k)."""

    def __init__(self, vocabulary: Vocabulary, outputs: Tensor) -> None:
        self._vocabulary = vocabulary
        reach, device = config.LABEL_SMOOTHING_BINS, vocabulary.device
        offset = torch.arange(-reach, reach + 1, device=device)
        near_bins = torch.arange(vocabulary.max_bins, device=device)[:, None] + offset  # (k, offsets)
        in_range = (near_bins >= 0) & (near_bins < vocabulary.sizes[:, None, None])
        gaussian = (-((offset.to(vocabulary.dtype) / config.LABEL_SMOOTHING) ** 2) / 2).exp() * in_range
        smoothed = torch.where(vocabulary.is_discrete[..., None], offset == 0, gaussian)
        self._near_bins = near_bins.clamp(0, vocabulary.max_bins - 1)
        self._smoothed = smoothed / smoothed.sum(2, keepdim=True).clamp(min=1e-9)  # (c, k, offsets)
        self._column = outputs[:, None]
        self._crps_weight = vocabulary.crps_weight[self._column]
        self._brier_weight = vocabulary.brier_weight[self._column, None]

    def score(self, logits: Tensor, batch: Batch) -> Tensor:
        return (self._vocabulary.score(logits.softmax(3), self._column, batch.truth) * batch.weight).sum()

    @torch.no_grad()
    def gradient(self, logits: Tensor, batch: Batch) -> Tensor:
        """Return the gradient in the logits. Autograd would take several times as many passes over them."""
        probabilities, truth = logits.softmax(3), batch.truth[..., None]
        error = probabilities.scatter_add(3, truth, logits.new_full(truth.shape, -1))
        cdf_error = error.cumsum(3).mul_(self._crps_weight)
        # Half the score's slope in each probability, up to a constant that the softmax cancels.
        slope = cdf_error.sub_(cdf_error.cumsum(3)).addcmul_(error, self._brier_weight).mul_(probabilities)
        slope.addcmul_(probabilities, slope.sum(3, keepdim=True), value=-1)
        gradient = probabilities.add_(slope, alpha=2 * config.SCORE_WEIGHT)
        gradient.scatter_add_(3, self._near_bins[batch.truth], -self._smoothed[self._column, batch.truth])
        return gradient.mul_(batch.weight[..., None])


class NetworkTrainer:
    """A copy of the network in training, and the exponential moving average (EMA) of its weights."""

    def __init__(self, network: Network, schedule: Schedule, generator: torch.Generator) -> None:
        self.network, self.ema = copy.deepcopy(network), copy.deepcopy(network)
        self.loss = Loss(network.vocabulary, network.outputs)
        optimizer = Soap if schedule.soap else AdamW
        self.optimizer = optimizer(
            self.network.parameters(), schedule.lr, schedule.steps, config.WEIGHT_DECAY
        )
        width = network.shape.row_width
        activations = network.shape.members * schedule.batch * width
        self.dropout = Dropout(schedule.dropout, activations, generator) if schedule.dropout else None
        self.precision = mixed_precision(network.vocabulary.device, width >= config.MIN_BFLOAT16_WIDTH)

    def step(self, batch: Batch) -> None:
        with self.precision:
            states = self.network.states(batch.cells, self.dropout)
        logits = self.network.logits_at(states, batch.index)
        # A surrogate loss with the true one's gradient. Passing that to autograd itself would import SymPy.
        self.optimizer.step(logits.flatten() @ self.loss.gradient(logits, batch).flatten())
        done, steps = self.optimizer.steps_done, self.optimizer.steps
        if done % config.STEPS_PER_EMA_UPDATE == 0 or done == steps:
            span = min(done / 4, config.EMA_SPAN * steps)
            _lerp_weights(self.ema, self.network, min(1, config.STEPS_PER_EMA_UPDATE / span))

    @torch.no_grad()
    def validate(self, batch: Batch) -> float:
        return self.loss.score(self.ema.logits_at(self.ema.states(batch.cells), batch.index), batch).item()


def train_network(network: Network, data: TrainingData, progress: Callable[[float], None]) -> None:
    """Train with early stopping, and leave in `network` the EMA weights that did best on held-out cells."""
    schedule = data.hparams.schedule
    member = torch.arange(network.shape.members, device=data.vocabulary.device)[:, None, None]
    held_out = data.tensor(data.training.held_out_by) == member  # (e, n, c)
    known = data.cells.visible & ~held_out
    trainer = NetworkTrainer(network, schedule, data.generator)
    validation = _validation_batch(data, known, held_out, network.outputs)
    validation_steps = {
        round(schedule.steps * (i + 1) / config.VALIDATIONS) for i in range(config.VALIDATIONS)
    }
    batches = training_batches(data.cells, known, data.masking, schedule.batch)
    best_score, failures = torch.inf, 0
    for step in range(1, schedule.steps + 1):
        trainer.step(next(batches))
        if step not in validation_steps:
            continue
        progress(step / schedule.steps)
        score = trainer.validate(validation)
        if score <= best_score:
            best_score, failures = score, 0
            _lerp_weights(network, trainer.ema, 1)
        else:
            failures += 1
            if failures == config.PATIENCE:
                break


@torch.no_grad()
def _lerp_weights(network: Network, towards: Network, share: float) -> None:
    for weight, goal in zip(network.parameters(), towards.parameters(), strict=True):
        weight.lerp_(goal, share)

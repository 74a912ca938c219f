"""The paper's method as an engine, sized for a user's table, and the model that it fits."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from tokenizers import Tokenizer

from treb.engines.exclusion import with_exclusions
from treb.engines.forecast import Forecast
from treb.engines.paper.network import SMALL, EpochTrainer, MaskedLM, PaperSettings
from treb.engines.paper.text import ColumnCodec, RowText
from treb.engines.protocol import NOT_HELD_OUT, Fitted, HoldOut, RowByRow, Snapshot, Training, asking_for
from treb.engines.rarity import has_too_few_entities, is_rare, replace_rare_numbers
from treb.engines.runtime import SeededLayers, pick_device, seeded_generator
from treb.errors import TrebError
from treb.util.arrays import BoolArray, FloatArray

# A few hundred rows cannot teach the order of 10,000 words, so here the numbers start in order.
FOR_TABLES = replace(SMALL, layers=2, smooth_numbers=True, batch=32, epochs=20, warm_up=30, half_life=6)
MAX_BATCH_TOKENS = 2048  # a wide row teaches more, so fewer of them make a batch
HELD_OUT_SHARE = 0.1
MAX_VALIDATION_TOKENS = 20_000  # that are scored after each epoch
IMPOSSIBLE_LOGIT = -50.0

MAX_ATOMS = 255  # odd, so that one of the quantiles is the median
MAX_FORECAST_TOKENS = 8192


@dataclass(frozen=True)
class PaperEngine:
    """It trains for `passes` over the table, but within a range of steps, which bounds the time.

    The steps are split into `settings.epochs` rounds, and the round with the lowest held-out error is kept.
    """

    settings: PaperSettings = FOR_TABLES
    passes: int = 200
    min_steps: int = 800
    max_steps: int = 4_000
    name: ClassVar[str] = "paper"

    @classmethod
    def for_effort(cls, effort: str) -> Self:
        return {
            "quick": cls(passes=80, min_steps=400, max_steps=1_000),
            "normal": cls(),
            "best": cls(replace(FOR_TABLES, layers=3), passes=400, min_steps=1_600, max_steps=16_000),
        }[effort]

    def hold_out(self, rows: int, columns: int) -> HoldOut:
        return HoldOut(members=1, share=HELD_OUT_SHARE)

    def fit(self, training: Training) -> Fitted:
        held_out = training.held_out_by != NOT_HELD_OUT
        visible = np.where(held_out, np.nan, training.values)
        text = RowText.fit(_without_rare_numbers(training, visible), training.variables)
        settings = replace(self.settings, batch=min(self.settings.batch, MAX_BATCH_TOKENS // len(text)))
        trainer = EpochTrainer(text, settings, training.seed, pick_device(training.device))
        self._train(trainer, training, visible, held_out)

        def as_fitted(network: MaskedLM) -> Fitted:
            model = PaperModel(network)
            predictor = with_exclusions(partial(RowByRow, model), visible, training.excluded)
            return Fitted(model, predictor.forecast(np.arange(len(visible)), held_out))

        fitted = as_fitted(trainer.network)
        shareable = as_fitted(_without_rare_words(trainer.network, training)) if training.sharing else None
        return replace(fitted, shareable=shareable)

    def _train(
        self, trainer: EpochTrainer, training: Training, visible: FloatArray, held_out: BoolArray
    ) -> None:
        network, rounds, batch = trainer.network, trainer.settings.epochs, trainer.settings.batch
        rows = visible[~np.isnan(visible).all(axis=1)]
        steps = np.clip(self.passes * len(rows) / batch, self.min_steps, self.max_steps)
        shuffled = np.random.default_rng(training.seed).permutation(np.flatnonzero(held_out.any(axis=1)))
        validation_rows = shuffled[: MAX_VALIDATION_TOKENS // len(network.text)]

        def report(share_of_round: float) -> None:
            training.progress((trainer.epochs_done + share_of_round) / rounds)

        lowest_error, best = math.inf, network.state_dict()
        for _ in range(rounds):
            trainer.train_epoch(rows, math.ceil(steps / rounds) * batch, report)
            error = _held_out_error(network, training.values[validation_rows], held_out[validation_rows])
            if error <= lowest_error:
                lowest_error, best = error, copy.deepcopy(network.state_dict())
        network.load_state_dict(best)


def _without_rare_numbers(training: Training, visible: FloatArray) -> FloatArray:
    """Blur rare numbers before the words are chosen, since they cannot be removed from trained weights."""
    values, entities = visible.copy(), training.entities
    for column, whole, variable in zip(values.T, training.values.T, training.variables, strict=True):
        if not variable.labels and not has_too_few_entities(whole, entities):
            observed = ~np.isnan(column)
            column[observed] = replace_rare_numbers(
                column[observed], whole if has_too_few_entities(column, entities) else column, entities
            )
    return values


@torch.no_grad()
def _without_rare_words(network: MaskedLM, training: Training) -> MaskedLM:
    """Return a copy that never predicts a rare label, and has no scale for a column of too few numbers."""
    columns, network = list(network.text.columns), copy.deepcopy(network)
    head = network.masked_lm.lm_head.decoder  # its weights are the words' embeddings too
    for index, (cells, variable) in enumerate(zip(training.values.T, training.variables, strict=True)):
        if variable.labels:
            is_withheld = is_rare(np.arange(variable.labels, dtype=float), cells, training.entities)
            rare = network.tensor(network.text.candidate_ids[index][is_withheld])
            head.weight[rare], head.bias[rare] = 0, IMPOSSIBLE_LOGIT
        elif has_too_few_entities(cells, training.entities):
            columns[index] = ColumnCodec.fit(np.zeros(1), 0)
    network.text = RowText(columns, network.text.tokenizer)
    return network


def _held_out_error(network: MaskedLM, values: FloatArray, held_out: BoolArray) -> float:
    """Sum over columns the share of wrong labels, or the mean error as a share of the column's words."""
    total = 0.0
    for index, cells in forecast(network, values, held_out).items():
        column, truth = network.text.columns[index], values[held_out[:, index], index]
        if column.scale:
            errors = column.nearest_candidate(cells.quantile(0.5)) - column.nearest_candidate(truth)
            total += np.abs(errors).mean() / len(column.candidates)
        else:
            total += (cells.likeliest() != truth).mean()
    return total


def word_forecasts(
    network: MaskedLM, values: FloatArray, wanted: BoolArray
) -> Iterator[tuple[int, Forecast]]:
    """Yield, a few rows at a time, each column's forecast of its wanted cells over all its words."""
    rows = np.flatnonzero(wanted.any(axis=1))
    rows_per_pass = MAX_FORECAST_TOKENS // len(network.text)
    network.eval()
    for start in range(0, len(rows), rows_per_pass):
        chunk = rows[start : start + rows_per_pass]
        with torch.no_grad():
            by_column = network.cell_logits(values[chunk], wanted[chunk])
        for index, logits in enumerate(by_column):
            if len(logits):
                weights = logits.double().softmax(dim=1).cpu().numpy()
                candidate_values = network.text.columns[index].candidate_values()
                yield index, Forecast(np.broadcast_to(candidate_values, weights.shape), weights)


def forecast(network: MaskedLM, values: FloatArray, wanted: BoolArray) -> dict[int, Forecast]:
    parts = defaultdict(list)
    for index, part in word_forecasts(network, values, wanted):
        parts[index].append(_as_quantiles(part) if network.text.columns[index].scale else part)
    return {index: Forecast.stack(parts[index]) for index in sorted(parts)}


def _as_quantiles(words: Forecast) -> Forecast:
    """Replace thousands of words by evenly spaced quantiles."""
    if words.values.shape[1] <= MAX_ATOMS:
        return words
    levels = (np.arange(MAX_ATOMS) + 0.5) / MAX_ATOMS
    atoms = np.array([cumulative.searchsorted(levels) for cumulative in words.weights.cumsum(axis=1)])
    return Forecast(np.take_along_axis(words.values, atoms, axis=1), np.full(atoms.shape, 1 / MAX_ATOMS))


class PaperModel:
    def __init__(self, network: MaskedLM) -> None:
        # A fill is one of some discrete words. In float32, the rounding that varies with the other rows
        # of a batch would now and then tip it to the next word.
        self._network = network.double()

    def forecast(self, values: FloatArray, wanted: BoolArray) -> dict[int, Forecast]:
        return forecast(self._network, values, wanted)

    def hindcast(self, values: FloatArray, column: int) -> Forecast:
        return self.forecast(*asking_for(values, column))[column]

    def snapshot(self) -> Snapshot:
        text = self._network.text
        columns = [{"scale": column.scale, "own": column.candidates.tolist()} for column in text.columns]
        settings = {"network": asdict(self._network.settings), "columns": columns}
        weights = {
            name: weight.detach().float().cpu().numpy() for name, weight in self._network.named_parameters()
        }
        tokenizer = np.frombuffer(text.tokenizer.to_str().encode(), np.uint8)
        return Snapshot(settings, {**weights, "tokenizer": tokenizer})

    @classmethod
    def restore(cls, snapshot: Snapshot, device: str = "auto") -> Self:
        try:
            tokenizer = Tokenizer.from_buffer(snapshot.weights["tokenizer"].tobytes())
            columns = snapshot.settings["columns"]
            text = RowText([ColumnCodec(each["scale"], np.array(each["own"])) for each in columns], tokenizer)
            with SeededLayers(seeded_generator(0)), torch.no_grad():
                network = MaskedLM(text, PaperSettings(**snapshot.settings["network"]))
                for name, weight in network.named_parameters():
                    weight.copy_(torch.tensor(snapshot.weights[name].reshape(weight.shape)))
        except ValueError as error:
            raise TrebError("The saved model's tokenizer or weights are damaged. Fit it again.") from error
        return cls(network.to(pick_device(device)))

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[Any, ...]]:
        """Pickle a snapshot, so that a model from a GPU also unpickles where there is none."""
        on_gpu = next(self._network.parameters()).is_cuda
        return self.restore, (self.snapshot(), "auto" if on_gpu else "cpu")

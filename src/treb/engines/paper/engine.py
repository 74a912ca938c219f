"""The paper's method behind the engine protocol, sized for a user's table."""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch

from treb.engines.exclusion import with_exclusions
from treb.engines.paper.model import PaperModel, forecast
from treb.engines.paper.network import SMALL, MaskedLM, PaperSettings
from treb.engines.paper.text import ColumnCodec, RowText
from treb.engines.paper.train import EpochTrainer
from treb.engines.protocol import NOT_HELD_OUT, Fitted, HoldOut, RowByRow, Training
from treb.engines.rarity import blurred, is_rare, too_few
from treb.engines.runtime import pick_device
from treb.util.arrays import BoolArray, FloatArray

# A few hundred rows cannot teach the order of 10,000 words, so here the numbers start in order.
FOR_TABLES = replace(SMALL, layers=2, smooth_numbers=True, batch=32, epochs=20, warm_up=30, half_life=6)
TOKENS_PER_STEP = 2048  # at most: a wide row teaches more, so fewer of them make a batch
HELD_OUT_SHARE = 0.1
TOKENS_PER_CHECK = 20_000
NEVER = -50.0  # a logit


@dataclass(frozen=True)
class PaperEngine:
    """It trains for `passes` over the table, but within a range of steps, which bounds the time.

    That is cut into `settings.epochs` rounds, and the round with the least held-out error is kept.
    """

    settings: PaperSettings = FOR_TABLES
    passes: int = 200
    fewest_steps: int = 800
    most_steps: int = 4_000

    @classmethod
    def for_effort(cls, effort: str) -> Self:
        return {
            "quick": cls(passes=80, fewest_steps=400, most_steps=1_000),
            "normal": cls(),
            "best": cls(replace(FOR_TABLES, layers=3), passes=400, fewest_steps=1_600, most_steps=16_000),
        }[effort]

    @property
    def name(self) -> str:
        return "paper"

    def hold_out(self, rows: int, columns: int) -> HoldOut:
        return HoldOut(members=1, share=HELD_OUT_SHARE)

    def fit(self, training: Training) -> Fitted:
        held_out = training.held_out_by != NOT_HELD_OUT
        visible = np.where(held_out, np.nan, training.values)
        text = RowText.fit(_without_rare_numbers(training, visible), training.variables)
        settings = replace(self.settings, batch=min(self.settings.batch, TOKENS_PER_STEP // len(text)))
        trainer = EpochTrainer(text, settings, training.seed, pick_device(training.device))
        self._train(trainer, training, visible, held_out)

        def assessed(model: PaperModel) -> Fitted:
            reader = with_exclusions(partial(RowByRow, model), visible, training.excluded)
            return Fitted(model, reader.forecast(np.arange(len(visible)), held_out))

        fitted = assessed(PaperModel(trainer.network))
        if training.sharing:
            fitted = replace(fitted, shareable=assessed(PaperModel(_shareable(trainer.network, training))))
        return fitted

    def _train(
        self, trainer: EpochTrainer, training: Training, visible: FloatArray, held_out: BoolArray
    ) -> None:
        network, rounds, batch = trainer.network, trainer.settings.epochs, trainer.settings.batch
        rows = visible[~np.isnan(visible).all(axis=1)]
        steps = np.clip(self.passes * len(rows) / batch, self.fewest_steps, self.most_steps)
        checkable = np.random.default_rng(training.seed).permutation(np.flatnonzero(held_out.any(axis=1)))
        checked = checkable[: TOKENS_PER_CHECK // len(network.text)]

        def report(share_of_round: float) -> None:
            training.progress((trainer.epochs_done + share_of_round) / rounds)

        least, best = math.inf, network.state_dict()
        for _ in range(rounds):
            trainer.train_epoch(rows, math.ceil(steps / rounds) * batch, report)
            error = _error(network, training.values[checked], held_out[checked])
            if error <= least:
                least, best = error, copy.deepcopy(network.state_dict())
        network.load_state_dict(best)


def _without_rare_numbers(training: Training, visible: FloatArray) -> FloatArray:
    """What each column's scale and words are taken from. The weights depend on them, so no later step could
    hide a rare number.
    """
    values, entities = visible.copy(), training.entities
    for column, whole, variable in zip(values.T, training.values.T, training.variables, strict=True):
        if not variable.labels and not too_few(whole, entities):
            given = ~np.isnan(column)
            column[given] = blurred(column[given], whole if too_few(column, entities) else column, entities)
    return values


@torch.no_grad()
def _shareable(network: MaskedLM, training: Training) -> MaskedLM:
    """A copy that never guesses a rare label, and has no scale for a column of too few numbers."""
    columns, network = list(network.text.columns), copy.deepcopy(network)
    head = network.masked_lm.lm_head.decoder  # its weights are the words' embeddings too
    for index, (cells, variable) in enumerate(zip(training.values.T, training.variables, strict=True)):
        if variable.labels:
            is_withheld = is_rare(np.arange(variable.labels, dtype=float), cells, training.entities)
            rare = network.tensor(network.text.own_ids[index][is_withheld])
            head.weight[rare], head.bias[rare] = 0, NEVER
        elif too_few(cells, training.entities):
            columns[index] = ColumnCodec.fit(np.zeros(1), 0)
    network.text = RowText(columns, network.text.tokenizer)
    return network


def _error(network: MaskedLM, values: FloatArray, held_out: BoolArray) -> float:
    """Summed over columns: the share of wrong labels, or the mean miss as a share of the column's words."""
    total = 0.0
    for index, cells in forecast(network, values, held_out).items():
        column, truth = network.text.columns[index], values[held_out[:, index], index]
        if column.scale:
            misses = column.nearest_own(cells.quantile(0.5)) - column.nearest_own(truth)
            total += np.abs(misses).mean() / len(column.own)
        else:
            total += (cells.likeliest() != truth).mean()
    return total

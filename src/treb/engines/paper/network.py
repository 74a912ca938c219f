"""RoBERTa for masked language modelling, with its settings. It gives logits at masked positions only."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import RobertaConfig, RobertaForMaskedLM

from treb.engines.paper.text import MAX_TOKENS, STEPS, RowText
from treb.util.arrays import BoolArray, FloatArray, IntArray

POSITIONS = MAX_TOKENS + 2  # RoBERTa counts positions from after the padding id
SLOWEST_WAVE, FASTEST_WAVE = 0.25, 200  # cycles over a column's range, in smooth number embeddings
HEAD_GAIN = 8  # fixed embeddings cannot grow to make a forecast sharp, so the head starts larger


@dataclass(frozen=True)
class PaperSettings:
    """The defaults are the paper's."""

    width: int = 768
    layers: int = 6
    heads: int = 12
    feed_forward: int = 3072
    vocabulary: int = 51_100  # at least: never fewer than the tokenizer's words
    dropout: float = 0.1
    # "tokens" masks any token and guesses among all words; "cells" masks a cell's word and guesses among
    # its column's, which spends nothing on learning that a colon follows "column 3".
    objective: Literal["tokens", "cells"] = "tokens"
    mask_share: float = 0.15
    smooth_numbers: bool = False  # fix the word embeddings, with near numbers near each other
    batch: int = 64
    epochs: int = 500
    learning_rate: float = 1e-4
    warm_up: int = 1  # steps
    half_life: float | None = None  # of the learning rate, in epochs

    def lr(self, step: int, steps_per_epoch: int) -> float:
        """The learning rate. It ignores `epochs`, so that a finished run can be resumed for more."""
        halvings = step / steps_per_epoch / (self.half_life or math.inf)
        return self.learning_rate * min(1, (step + 1) / self.warm_up) * math.pow(0.5, halvings)


PAPER = PaperSettings()
SMALL = PaperSettings(
    width=64,
    layers=3,
    heads=4,
    feed_forward=128,
    vocabulary=0,
    dropout=0,
    objective="cells",
    mask_share=0.3,
    epochs=40,
    learning_rate=2e-3,
    warm_up=100,
    half_life=12,
)
PRESETS = {"small": SMALL, "paper": PAPER}


class MaskedLM(nn.Module):
    def __init__(self, text: RowText, settings: PaperSettings) -> None:
        super().__init__()
        self.text = text
        self.settings = settings
        self.masked_lm = RobertaForMaskedLM(roberta_config(text, settings))
        if settings.smooth_numbers:
            self._words.requires_grad_(False)
            self._words[text.number_ids] = _waves(settings.width) * self._words.std()
            nn.init.constant_(self.masked_lm.lm_head.layer_norm.weight, HEAD_GAIN)

    @property
    def _words(self) -> Tensor:
        """(vocabulary, width): the embeddings, which the head shares."""
        return self.masked_lm.roberta.embeddings.word_embeddings.weight

    def tensor(self, array: IntArray | BoolArray) -> Tensor:
        return torch.tensor(array, device=self._words.device)

    def token_logits(self, ids: IntArray, masked: BoolArray) -> Tensor:
        """(masked tokens, vocabulary)."""
        logits: Tensor = self.masked_lm.lm_head(self._states(ids)[self.tensor(masked)])
        return logits

    def cell_logits(self, values: FloatArray, wanted: BoolArray) -> list[Tensor]:
        """By column, (wanted cells, the column's own words). Wanted cells are masked, as blanks are."""
        columns, rows = np.nonzero(wanted.T)
        states = self._states(self.text.encode(np.where(wanted, np.nan, values)))
        states = states[self.tensor(rows), self.tensor(self.text.slots[columns])]  # (wanted cells, width)
        head = self.masked_lm.lm_head
        states = head.layer_norm(functional.gelu(head.dense(states)))
        # One look-up for all columns, since each look-up has a gradient as large as the whole vocabulary.
        own = self.tensor(np.concatenate(self.text.own_ids))
        sizes = [len(ids) for ids in self.text.own_ids]
        parts = zip(
            states.split(wanted.sum(axis=0).tolist()),
            head.decoder.weight.index_select(0, own).split(sizes),
            head.decoder.bias.index_select(0, own).split(sizes),
            strict=True,
        )
        return [functional.linear(*part) for part in parts]

    def _states(self, ids: IntArray) -> Tensor:
        states: Tensor = self.masked_lm.roberta(input_ids=self.tensor(ids)).last_hidden_state
        return states  # (rows, tokens, width)


def roberta_config(text: RowText, settings: PaperSettings) -> RobertaConfig:
    word = text.tokenizer.token_to_id
    config = RobertaConfig(
        vocab_size=max(settings.vocabulary, text.tokenizer.get_vocab_size()),
        max_position_embeddings=POSITIONS,
        hidden_size=settings.width,
        num_hidden_layers=settings.layers,
        num_attention_heads=settings.heads,
        intermediate_size=settings.feed_forward,
        hidden_dropout_prob=settings.dropout,
        attention_probs_dropout_prob=settings.dropout,
        type_vocab_size=1,
        pad_token_id=word("[PAD]"),
        bos_token_id=word("[CLS]"),
        eos_token_id=word("[SEP]"),
    )
    if settings.dropout:
        config._attn_implementation = "eager"  # fused attention draws its dropout from the global generator
    return config


def _waves(width: int) -> Tensor:
    """(numbers, width), of unit variance on average: sines and cosines, the slow ones the strongest."""
    cycles = torch.logspace(
        math.log10(SLOWEST_WAVE), math.log10(FASTEST_WAVE), width // 2, dtype=torch.float32
    )
    angles = 2 * math.pi * cycles * torch.arange(STEPS)[:, None] / STEPS
    waves = torch.cat([angles.sin(), angles.cos()], dim=1) / cycles.repeat(2).clamp(min=1).sqrt()
    return waves / waves.square().mean().sqrt()

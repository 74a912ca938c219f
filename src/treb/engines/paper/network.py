"""RoBERTa for masked language modelling, giving logits at masked positions only."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import RobertaConfig, RobertaForMaskedLM

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.paper.columns import STEPS
from treb.engines.paper.settings import Settings
from treb.engines.paper.text import MAX_TOKENS, RowText

POSITIONS = MAX_TOKENS + 2  # RoBERTa counts positions from after the padding id
SLOWEST_WAVE, FASTEST_WAVE = 0.25, 200  # cycles over a column's range, in smooth number embeddings
HEAD_GAIN = 8  # fixed embeddings cannot grow to make a forecast sharp, so the head starts larger


class Network(nn.Module):
    def __init__(self, text: RowText, settings: Settings) -> None:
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


def roberta_config(text: RowText, settings: Settings) -> RobertaConfig:
    word = text.tokenizer.token_to_id
    return RobertaConfig(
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


def _waves(width: int) -> Tensor:
    """(numbers, width), of unit variance on average: sines and cosines, the slow ones the strongest."""
    cycles = torch.logspace(math.log10(SLOWEST_WAVE), math.log10(FASTEST_WAVE), width // 2)
    angles = 2 * math.pi * cycles * torch.arange(STEPS)[:, None] / STEPS
    waves = torch.cat([angles.sin(), angles.cos()], dim=1) / cycles.repeat(2).clamp(min=1).sqrt()
    return waves / waves.square().mean().sqrt()

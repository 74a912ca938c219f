"""RoBERTa for masked language modelling: its settings, the network, and its training."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import RobertaConfig, RobertaForMaskedLM

from treb.engines.paper.text import MAX_TOKENS, STEPS, RowText
from treb.engines.runtime import SeededLayers, flush_denormals, mixed_precision, seeded_generator
from treb.util.arrays import BoolArray, FloatArray, IntArray

POSITIONS = MAX_TOKENS + 2  # RoBERTa counts positions from after the padding id
MIN_FREQUENCY, MAX_FREQUENCY = 0.25, 200  # cycles over a column's range, in smooth number embeddings
HEAD_GAIN = 8  # fixed embeddings cannot grow to make a forecast sharp, so the head starts larger

MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class PaperSettings:
    """The defaults are the paper's."""

    width: int = 768
    layers: int = 6
    heads: int = 12
    feed_forward: int = 3072
    vocabulary: int = 51_100  # at least: never fewer than the tokenizer's words
    dropout: float = 0.1
    # "tokens" masks any token and predicts among all words; "cells" masks a cell's word and predicts among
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
        """Return the learning rate. It ignores `epochs`, so that a finished run can be resumed for more."""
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
            self._embeddings.requires_grad_(False)
            self._embeddings[text.number_ids] = (
                _sinusoidal_embeddings(settings.width) * self._embeddings.std()
            )
            nn.init.constant_(self.masked_lm.lm_head.layer_norm.weight, HEAD_GAIN)

    @property
    def _embeddings(self) -> Tensor:
        """The word embeddings, (vocabulary, width), which the output head shares."""
        return self.masked_lm.roberta.embeddings.word_embeddings.weight

    def tensor(self, array: IntArray | BoolArray) -> Tensor:
        return torch.tensor(array, device=self._embeddings.device)

    def token_logits(self, ids: IntArray, masked: BoolArray) -> Tensor:
        """Return the logits at the masked tokens only, as (masked tokens, vocabulary)."""
        logits: Tensor = self.masked_lm.lm_head(self._states(ids)[self.tensor(masked)])
        return logits

    def cell_logits(self, values: FloatArray, wanted: BoolArray) -> list[Tensor]:
        """Mask the wanted cells, and return each column's logits as (wanted cells, candidate words)."""
        columns, rows = np.nonzero(wanted.T)
        states = self._states(self.text.encode(np.where(wanted, np.nan, values)))
        states = states[self.tensor(rows), self.tensor(self.text.slots[columns])]  # (wanted cells, width)
        head = self.masked_lm.lm_head
        states = head.layer_norm(functional.gelu(head.dense(states)))
        # One look-up for all columns, since each look-up has a gradient as large as the whole vocabulary.
        candidates = self.tensor(np.concatenate(self.text.candidate_ids))
        sizes = [len(ids) for ids in self.text.candidate_ids]
        parts = zip(
            states.split(wanted.sum(axis=0).tolist()),
            head.decoder.weight.index_select(0, candidates).split(sizes),
            head.decoder.bias.index_select(0, candidates).split(sizes),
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


def _sinusoidal_embeddings(width: int) -> Tensor:
    """Return (numbers, width) of sines and cosines, with mean variance 1 and the slowest the strongest."""
    cycles = torch.logspace(
        math.log10(MIN_FREQUENCY), math.log10(MAX_FREQUENCY), width // 2, dtype=torch.float32
    )
    angles = 2 * math.pi * cycles * torch.arange(STEPS)[:, None] / STEPS
    waves = torch.cat([angles.sin(), angles.cos()], dim=1) / cycles.repeat(2).clamp(min=1).sqrt()
    return waves / waves.square().mean().sqrt()


class EpochTrainer:
    """Each epoch draws from its own seed, so a checkpoint needs no random state to continue exactly."""

    def __init__(self, text: RowText, settings: PaperSettings, seed: int, device: torch.device) -> None:
        self.settings, self.seed, self.device = settings, seed, device
        with SeededLayers(seeded_generator(seed)):
            self.network = MaskedLM(text, settings).to(device)
        self.optimizer = torch.optim.AdamW(self.network.parameters(), fused=True)
        self.epochs_done = 0

    def train_epoch(
        self, values: FloatArray, rows: int, progress: Callable[[float], None] = lambda share_done: None
    ) -> float:
        """Train on `rows` shuffled rows, repeating some if there are fewer, and give the mean loss."""
        rng = np.random.default_rng([self.seed, self.epochs_done])
        order = np.resize(rng.permutation(len(values)), rows)
        steps = math.ceil(rows / self.settings.batch)
        total = torch.zeros(2, dtype=torch.float64, device=self.device)
        self.network.train()
        generator = seeded_generator(int(rng.integers(2**63)), self.device)
        with SeededLayers(generator) if self.settings.dropout else nullcontext(), flush_denormals():
            for step, start in enumerate(range(0, rows, self.settings.batch)):
                losses = self._losses(values[order[start : start + self.settings.batch]], rng)
                self._step(losses, self.settings.lr(self.epochs_done * steps + step, steps))
                total += torch.stack([losses.detach().sum(), losses.new_tensor(len(losses))])
                progress((step + 1) / steps)
        self.network.eval()
        self.epochs_done += 1
        return float(total[0] / total[1].clamp(min=1))

    @torch.no_grad()
    def loss(self, values: FloatArray) -> float:
        """Return the mean loss on rows that are not trained on, under the same masks at every call."""
        rng = np.random.default_rng(self.seed)
        self.network.eval()
        batches = np.array_split(values, math.ceil(len(values) / self.settings.batch))
        losses = torch.cat([self._losses(batch, rng) for batch in batches])
        return float(losses.sum() / max(1, len(losses)))

    def state(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "epochs_done": self.epochs_done,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.epochs_done = state["epochs_done"]

    def _losses(self, values: FloatArray, rng: np.random.Generator) -> Tensor:
        with mixed_precision(self.device, enabled=self.device.type == "cuda"):
            return masked_losses(self.network, values, rng)

    def _step(self, losses: Tensor, lr: float) -> None:
        if len(losses) == 0:
            return
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        losses.mean().backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()


def masked_losses(network: MaskedLM, values: FloatArray, rng: np.random.Generator) -> Tensor:
    """Mask afresh, and give the loss on each masked word. A real blank has no word, and so no loss."""
    if network.settings.objective == "tokens":
        ids, mask_id = network.text.encode(values), network.text.mask_id
        masked = (rng.random(ids.shape) < network.settings.mask_share) & (ids != mask_id)
        masked[:, [0, -1]] = False  # [CLS] and [SEP]
        logits = network.token_logits(np.where(masked, mask_id, ids), masked)
        return functional.cross_entropy(logits.float(), network.tensor(ids[masked]), reduction="none")
    masked = (rng.random(values.shape) < network.settings.mask_share) & ~np.isnan(values)
    losses = []
    for index, logits in enumerate(network.cell_logits(values, masked)):
        words = network.text.columns[index].nearest_candidate(values[masked[:, index], index])
        losses.append(functional.cross_entropy(logits.float(), network.tensor(words), reduction="none"))
    return torch.cat(losses)

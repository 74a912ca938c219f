"""Masked-word training, an epoch at a time."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from treb.engines.paper.network import MaskedLM, PaperSettings
from treb.engines.paper.text import RowText
from treb.engines.runtime import LayersDrawFrom, denormals_flushed, seeded_generator
from treb.util.arrays import FloatArray

MAX_GRADIENT_NORM = 1.0


class EpochTrainer:
    """Each epoch draws from its own seed, so a checkpoint needs no random state to continue exactly."""

    def __init__(self, text: RowText, settings: PaperSettings, seed: int, device: torch.device) -> None:
        self.settings, self.seed, self.device = settings, seed, device
        with LayersDrawFrom(seeded_generator(seed)):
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
        with LayersDrawFrom(generator) if self.settings.dropout else nullcontext(), denormals_flushed():
            for step, start in enumerate(range(0, rows, self.settings.batch)):
                losses = self._losses(values[order[start : start + self.settings.batch]], rng)
                self._descend(losses, self.settings.lr(self.epochs_done * steps + step, steps))
                total += torch.stack([losses.detach().sum(), losses.new_tensor(len(losses))])
                progress((step + 1) / steps)
        self.network.eval()
        self.epochs_done += 1
        return float(total[0] / total[1].clamp(min=1))

    @torch.no_grad()
    def loss(self, values: FloatArray) -> float:
        """The mean loss on rows that are not trained on, under the same masks at every call."""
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
        with torch.autocast(self.device.type, torch.bfloat16, enabled=_has_bfloat16(self.device)):
            return masked_losses(self.network, values, rng)

    def _descend(self, losses: Tensor, lr: float) -> None:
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
    mask = _token_losses if network.settings.objective == "tokens" else _cell_losses
    return mask(network, values, rng)


def _token_losses(network: MaskedLM, values: FloatArray, rng: np.random.Generator) -> Tensor:
    ids, mask_id = network.text.encode(values), network.text.mask_id
    masked = (rng.random(ids.shape) < network.settings.mask_share) & (ids != mask_id)
    masked[:, [0, -1]] = False  # [CLS] and [SEP]
    logits = network.token_logits(np.where(masked, mask_id, ids), masked)
    return functional.cross_entropy(logits.float(), network.tensor(ids[masked]), reduction="none")


def _cell_losses(network: MaskedLM, values: FloatArray, rng: np.random.Generator) -> Tensor:
    masked = (rng.random(values.shape) < network.settings.mask_share) & ~np.isnan(values)
    losses = []
    for index, logits in enumerate(network.cell_logits(values, masked)):
        words = network.text.columns[index].nearest_own(values[masked[:, index], index])
        losses.append(functional.cross_entropy(logits.float(), network.tensor(words), reduction="none"))
    return torch.cat(losses)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))

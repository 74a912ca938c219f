"""Parameters, MACs and FLOPs. Only matrix products count, and a multiply-accumulate is two FLOPs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from transformers import RobertaForMaskedLM

from treb.arrays import FloatArray
from treb.engines.paper.network import Network, roberta_config
from treb.engines.paper.settings import PAPER
from treb.engines.paper.text import RowText
from treb.engines.paper.training import masked_losses


@dataclass(frozen=True)
class Cost:
    parameters: int
    batch: int
    tokens: int  # per row
    predictions: int  # the batch's positions that get logits
    forward_macs: int
    forward_flops: int
    forward_backward_macs: int
    forward_backward_flops: int


def step_cost(network: Network, values: FloatArray) -> Cost:
    """One batch as it is trained, with logits at the masked positions only."""
    batch = values[: network.settings.batch]
    rng = np.random.default_rng(0)
    return _count(network, len(batch), len(network.text), lambda: masked_losses(network, batch, rng))


def stated_cost(text: RowText, tokens: int) -> Cost:
    """One batch through the paper's stated model, with logits at every position, as the paper runs it."""
    with torch.device("meta"):  # shapes without numbers, so that counting takes no time
        model = RobertaForMaskedLM(roberta_config(text, PAPER))
        ids = torch.zeros(PAPER.batch, tokens, dtype=torch.int64)
    return _count(model, PAPER.batch, tokens, lambda: model(input_ids=ids).logits.flatten(0, 1))


def _count(model: nn.Module, batch: int, tokens: int, predict: Callable[[], Tensor]) -> Cost:
    model.eval()
    # The counter knows no formula for a CPU's fused attention, and would take it for 0.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        predictions = predict()
        forward = counter.get_total_flops()
        predictions.sum().backward()  # type: ignore[no-untyped-call]
        both = counter.get_total_flops()
    model.zero_grad()
    parameters = sum(weight.numel() for weight in model.parameters())
    return Cost(parameters, batch, tokens, len(predictions), forward // 2, forward, both // 2, both)

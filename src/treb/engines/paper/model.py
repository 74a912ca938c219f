"""A trained network as a model: forecasts, and a snapshot that carries the tokenizer."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from tokenizers import Tokenizer

from treb.engines.forecast import Forecast
from treb.engines.paper.network import MaskedLM, PaperSettings
from treb.engines.paper.text import ColumnCodec, RowText
from treb.engines.protocol import Snapshot, asking_for
from treb.engines.runtime import LayersDrawFrom, pick_device, seeded_generator
from treb.errors import TrebError
from treb.util.arrays import BoolArray, FloatArray

MAX_ATOMS = 255  # odd, so that one of the quantiles is the median
TOKENS_PER_PASS = 8192


def word_forecasts(
    network: MaskedLM, values: FloatArray, wanted: BoolArray
) -> Iterator[tuple[int, Forecast]]:
    """A few rows at a time, each column's forecast over all its own words, for its wanted cells."""
    rows = np.flatnonzero(wanted.any(axis=1))
    rows_per_pass = TOKENS_PER_PASS // len(network.text)
    network.eval()
    for start in range(0, len(rows), rows_per_pass):
        chunk = rows[start : start + rows_per_pass]
        with torch.no_grad():
            by_column = network.cell_logits(values[chunk], wanted[chunk])
        for index, logits in enumerate(by_column):
            if len(logits):
                weights = logits.double().softmax(dim=1).cpu().numpy()
                own_values = network.text.columns[index].own_values()
                yield index, Forecast(np.broadcast_to(own_values, weights.shape), weights)


def forecast(network: MaskedLM, values: FloatArray, wanted: BoolArray) -> dict[int, Forecast]:
    parts = defaultdict(list)
    for index, part in word_forecasts(network, values, wanted):
        parts[index].append(_thinned(part) if network.text.columns[index].scale else part)
    return {index: Forecast.stack(parts[index]) for index in sorted(parts)}


def _thinned(words: Forecast) -> Forecast:
    """Evenly spaced quantiles in place of thousands of words."""
    if words.values.shape[1] <= MAX_ATOMS:
        return words
    levels = (np.arange(MAX_ATOMS) + 0.5) / MAX_ATOMS
    atoms = np.array([below.searchsorted(levels) for below in words.weights.cumsum(axis=1)])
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
        settings = {
            "network": asdict(self._network.settings),
            "columns": [column.to_json() for column in text.columns],
        }
        weights = {
            name: weight.detach().float().cpu().numpy() for name, weight in self._network.named_parameters()
        }
        tokenizer = np.frombuffer(text.tokenizer.to_str().encode(), np.uint8)
        return Snapshot(settings, {**weights, "tokenizer": tokenizer})

    @classmethod
    def restore(cls, snapshot: Snapshot, device: str = "auto") -> Self:
        try:
            tokenizer = Tokenizer.from_buffer(snapshot.weights["tokenizer"].tobytes())
            text = RowText(
                [ColumnCodec.from_json(saved) for saved in snapshot.settings["columns"]], tokenizer
            )
            with LayersDrawFrom(seeded_generator(0)), torch.no_grad():
                network = MaskedLM(text, PaperSettings(**snapshot.settings["network"]))
                for name, weight in network.named_parameters():
                    weight.copy_(torch.tensor(snapshot.weights[name].reshape(weight.shape)))
        except ValueError as error:
            raise TrebError("The saved model's tokenizer or weights are damaged. Fit it again.") from error
        return cls(network.to(pick_device(device)))

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[Any, ...]]:
        """A model from a GPU must also unpickle where there is none."""
        on_gpu = next(self._network.parameters()).is_cuda
        return self.restore, (self.snapshot(), "auto" if on_gpu else "cpu")

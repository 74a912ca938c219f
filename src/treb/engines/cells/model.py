"""A fitted `cells` model."""

from dataclasses import replace
from typing import Self

import numpy as np

from treb.arrays import BoolArray, FloatArray
from treb.engines.cells.neighbours import Neighbourhood, Outlook
from treb.engines.cells.parts import Parts
from treb.engines.cells.reader import CellsReader
from treb.engines.cells.shortlist import Sources
from treb.engines.cells.trend import bin_values
from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.engines.protocol import Snapshot
from treb.engines.runtime import pick_device


class CellsModel:
    def __init__(self, snapshot: Snapshot, device: str = "auto") -> None:
        self._snapshot = snapshot
        self._parts = parts = Parts.restore(snapshot, pick_device(device))
        self._sources = Sources(parts.focus, parts.search, None)

    def __reduce__(self) -> tuple[type[Self], tuple[Snapshot, str]]:
        """A model from a GPU must also unpickle where there is none."""
        on_cpu = self._parts.network.vocabulary.device.type == "cpu"
        return type(self), (self._snapshot, "cpu" if on_cpu else "auto")

    def snapshot(self) -> Snapshot:
        return self._snapshot

    def forecast(self, values: FloatArray, wanted: BoolArray) -> dict[int, Forecast]:
        return CellsReader(self._parts, self._sources, values).forecast(np.arange(len(values)), wanted)

    def hindcast(self, values: FloatArray, column: int) -> Forecast:
        return CellsReader(self._parts, self._sources, values).hindcast(np.arange(len(values)), column)

    def reader(self, values: FloatArray, links: Links) -> CellsReader:
        parts, space = self._parts, self._parts.focus.space
        vocabulary = space.vocabulary
        outlook = Outlook.of(
            vocabulary.tokenize(values),
            parts.network,
            space,
            bin_values(vocabulary, parts.linear),
            parts.level,
        )
        neighbourhood = Neighbourhood(space, outlook, values, links, parts.step)
        return CellsReader(parts, replace(self._sources, neighbourhood=neighbourhood), values)

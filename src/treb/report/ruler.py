"""A chart's axis for one column. Charts draw places from 0 to 1, so any size of number or date will do."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.ticker import MaxNLocator

from treb.arrays import FloatArray
from treb.report import wording
from treb.table.schema import Column, Kind
from treb.table.values import DAY

TAIL = 0.005  # at either end, so that an outlier does not flatten the rest
BINS = 24
MOST_STEPS = 10_000  # with more legal values than this, bins need not line up with them
AXIS_CHARACTERS = 30


@dataclass(frozen=True)
class Ruler:
    column: Column
    low: float
    high: float

    @classmethod
    def over(cls, column: Column, *samples: FloatArray) -> Self:
        present = [sample for sample in samples if len(sample)]
        low = min(np.quantile(sample, TAIL, method="nearest") for sample in present)
        high = max(np.quantile(sample, 1 - TAIL, method="nearest") for sample in present)
        if low == high:
            low, high = min(map(np.min, present)), max(map(np.max, present))
        return cls(column, float(low), float(high))

    @property
    def half_span(self) -> float:
        """A whole span may overflow."""
        return self.high / 2 - self.low / 2

    def place(self, values: FloatArray) -> FloatArray:
        """Values beyond the ends lie at the ends."""
        if not self.half_span:
            return np.select([values < self.low, values > self.high], [0.0, 1.0], 0.5)
        return np.asarray((values.clip(self.low, self.high) / 2 - self.low / 2) / self.half_span)

    def edges(self) -> FloatArray:
        """Of a histogram's bins, each of which spans equally many legal values."""
        spacing = self.column.domain.spacing
        steps = self.half_span / spacing * 2 if spacing else 0
        if not 0.5 < steps < MOST_STEPS:
            return np.linspace(0, 1, BINS + 1)
        per_bin = math.ceil((round(steps) + 1) / BINS)
        return (np.arange(0, round(steps) + 1 + per_bin, per_bin) - 0.5) / steps

    def ticks(self) -> tuple[FloatArray, list[str]]:
        """As many as fit side by side."""
        for count in (5, 4, 3, 2):
            values = self._tick_values(count)
            labels = [wording.cell(value, self.column) for value in values.tolist()]
            if len(labels) * (max(map(len, labels)) + 1) <= AXIS_CHARACTERS:
                break
        return self.place(values), labels

    def _tick_values(self, count: int) -> FloatArray:
        domain, ends = self.column.domain, np.unique([self.low, self.high])
        if self.column.kind is Kind.DATE:
            step = DAY if self.half_span > count * DAY else domain.step or 1
            first, last = math.ceil(self.low / step), math.floor(self.high / step)
            evenly = (
                np.linspace(first, last, count - 1).round() * step if count > 2 and first < last else ends
            )
            return np.unique(evenly)
        if self.half_span < 1e-300:
            return ends
        unit = 10.0 ** math.floor(math.log10(self.half_span)) if self.half_span > 1e9 else 1.0
        locator = MaxNLocator(count, steps=[1, 2, 5, 10], integer=domain.decimals == 0 and unit == 1)
        low, high = self.low / unit, self.high / unit
        inside = [tick * unit for tick in locator.tick_values(low, high) if low <= tick <= high]
        return np.array(inside) if len(inside) > 1 else ends

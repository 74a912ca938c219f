"""Cheap engines that show what a fill could read, and what happened on the worker that made it."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support import SimpleEngine, SimpleModel
from treb.engines.forecast import Forecast
from treb.engines.protocol import Fitted, RowByRow


class NeighbourlyModel(SimpleModel):
    """Forecasts a cell by the next row of its series that has it, or else by the one before."""

    def predictor(self, values, links):
        if links is None:
            return RowByRow(self, values)
        return NeighbourReader(self.rows[0], values, links)


@dataclass
class NeighbourReader:
    usual: np.ndarray
    values: np.ndarray
    links: object

    def forecast(self, rows, wanted):
        return {
            column: Forecast.of([[self._copied(row, column)] for row in rows[wanted[:, column]]], [1])
            for column in np.flatnonzero(wanted.any(axis=0)).tolist()
        }

    def _copied(self, row, column):
        line, position = self.values[self.links.order, column], self.links.position[row]
        first, last = (end[row] for end in self.links.series)
        near = np.r_[line[position : last + 1], line[first:position][::-1], self.usual[column]]
        return near[~np.isnan(near)][0]


class NeighbourlyEngine(SimpleEngine):
    name = "cells"  # the only one that takes groups and time

    def fit(self, training):
        fitted = SimpleEngine(donors=False).fit(training)
        return Fitted(NeighbourlyModel(**vars(fitted.model)), fitted.held_out)


def use_neighbourly_engine(monkeypatch):
    monkeypatch.setattr("treb.engines.create", lambda name, effort, donors: NeighbourlyEngine())
    monkeypatch.setattr(
        "treb.engines.restore", lambda name, snapshot, device: NeighbourlyModel.restore(snapshot)
    )


@dataclass
class WatchedModel(SimpleModel):
    """Logs each process that loads it. The first to find the file `die` takes it, and dies mid-forecast."""

    folder: Path = Path()

    def __setstate__(self, state):
        vars(self).update(state)
        with (self.folder / "loads").open("a") as log:
            log.write(f"{os.getpid()}\n")

    def forecast(self, values, wanted, skip=0):
        self.calls = getattr(self, "calls", 0) + 1
        if self.calls == 2:
            try:
                (self.folder / "die").rename(self.folder / "died")
            except FileNotFoundError:
                pass
            else:
                os._exit(1)
        return super().forecast(values, wanted, skip)


@dataclass(frozen=True)
class WatchedEngine(SimpleEngine):
    folder: Path = Path()

    def fit(self, training):
        fitted = super().fit(training)
        return Fitted(WatchedModel(**vars(fitted.model), folder=self.folder), fitted.held_out)

"""Train an engine on a table, holding out some given cells to measure its fills."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from treb.engines.protocol import Engine, Model, Training
from treb.progress import progress_bar
from treb.rules.book import Rulebook
from treb.table.cells import Cells
from treb.table.encoding import engine_inputs, with_derived_features
from treb.table.keys import links_of, with_group_constants
from treb.table.schema import Schema
from treb.uncertainty.assessment import Accuracy, Examples, assess
from treb.uncertainty.calibration import Calibration
from treb.uncertainty.holdout import split


@dataclass(frozen=True)
class Learned:
    schema: Schema
    engine: str
    calibration: Calibration
    model: Model | None = None  # None if no column needs predicting
    accuracy: tuple[Accuracy, ...] = ()
    rulebook: Rulebook = field(default_factory=Rulebook)
    held_out: Mapping[Hashable, Examples] = field(default_factory=dict)  # empty once saved and loaded

    @property
    def holds_rows(self) -> bool:
        return bool(self.model and self.model.snapshot().donors)


@dataclass(frozen=True)
class Trainer:
    engine: Engine
    strategy: str
    seed: int
    device: str

    def train(self, schema: Schema, cells: Mapping[Hashable, Cells], verbose: bool | str) -> Learned:
        if not any(column.predicted for column in schema.columns):
            return Learned(schema, self.engine.name, Calibration.fitted({}, {}, len(schema.informing)))
        schema, links = with_derived_features(schema, cells), links_of(schema, cells, schema.rows)
        if links and schema.keys.group:
            schema = with_group_constants(schema, cells, links)
        values, rng = engine_inputs(schema, cells, schema.rows), np.random.default_rng(self.seed)
        candidates = ~np.isnan(values) & np.array([variable.predicted for variable in schema.variables])
        held_out_by = split(candidates, self.engine.hold_out(*values.shape), rng, links)
        with progress_bar(verbose, "Learning the table") as progress:
            training = Training(
                values, schema.variables, held_out_by, self.seed, self.device, progress, links
            )
            fitted = self.engine.fit(training)
        found = assess(schema, cells, training, fitted.held_out, self.strategy, rng)
        return Learned(
            schema, self.engine.name, found.calibration, fitted.model, found.accuracy, held_out=found.examples
        )

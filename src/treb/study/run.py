"""The study's training: an epoch at a time, each measured and then saved."""

import hashlib
import math
import pickle
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from treb.engines.paper.network import PaperSettings
from treb.engines.paper.text import RowText
from treb.engines.paper.train import EpochTrainer
from treb.errors import TrebError
from treb.study.ablation import fill_column, misses
from treb.study.cost import Usage, metered
from treb.study.data import StudyData
from treb.util.atomic import atomic_path

ROW_STRIDE = 25  # the heat maps follow every 25th validation row
TRIAL_STEPS, TRIAL_SECONDS = 3, 5


@dataclass(frozen=True)
class Epoch:
    training_loss: float
    validation_loss: float
    misses: dict[int, list[float]]  # by column, the likeliest word's error in the heat maps' rows
    usage: Usage


class Run:
    def __init__(self, data: StudyData, settings: PaperSettings, seed: int, device: torch.device) -> None:
        self.data = data
        self.trainer = EpochTrainer(RowText.fit(data.training, data.variables), settings, seed, device)
        self.epochs = settings.epochs
        self.history: list[Epoch] = []

    @property
    def epochs_left(self) -> int:
        return self.epochs - len(self.history)

    def seconds_per_epoch(self) -> float:
        """An estimate, from timing real steps of a network that is then thrown away."""
        settings, training = self.trainer.settings, self.data.training
        trial = EpochTrainer(self.trainer.network.text, settings, self.trainer.seed, self.trainer.device)
        times: list[float] = []
        while len(times) < TRIAL_STEPS and sum(times) < TRIAL_SECONDS:
            started = time.perf_counter()
            trial.train_epoch(training, min(settings.batch, len(training)))
            times.append(time.perf_counter() - started)
        return min(times) * math.ceil(len(training) / settings.batch)

    def advance(self, progress: Callable[[float], None] = lambda share_done: None) -> Epoch:
        training, validation = self.data.training, self.data.validation
        followed = validation[::ROW_STRIDE]
        with metered() as usage:
            training_loss = self.trainer.train_epoch(training, len(training), progress)
            validation_loss = self.trainer.loss(validation)
            missed = {}
            for index, column in self.data.studied.items():
                fills = fill_column(self.trainer.network, followed, index).likeliest
                missed[index] = misses(column, fills, followed[:, index]).tolist()
        self.history.append(Epoch(training_loss, validation_loss, missed, usage))
        return self.history[-1]

    def save(self, path: Path) -> None:
        saved = {
            "of": self._identity(),
            "epochs": self.epochs,
            "trainer": self.trainer.state(),
            "history": [asdict(epoch) for epoch in self.history],
        }
        with atomic_path(path) as partial, partial.open("wb") as file:
            torch.save(saved, file)

    def resume(self, path: Path, epochs: int | None) -> None:
        """Take up a checkpoint, to train until `epochs`, or else for as many as were first asked."""
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            differing = [name for name, value in self._identity().items() if saved["of"][name] != value]
        except (OSError, RuntimeError, EOFError, LookupError, TypeError, pickle.UnpicklingError) as error:
            raise TrebError(
                f"{path} is damaged, or is no checkpoint. Start again in a new folder."
            ) from error
        if differing:
            raise TrebError(
                f"{path} is from a run with another {differing[0]}. Resume with the same table and options, "
                "or use a new folder."
            )
        self.trainer.load_state(saved["trainer"])
        self.history = [Epoch(**epoch | {"usage": Usage(**epoch["usage"])}) for epoch in saved["history"]]
        self.epochs = epochs or saved["epochs"]
        if self.epochs_left < 0:
            done = len(self.history)
            raise TrebError(f"{path} already holds {done} epochs. Resume with --epochs {done} or more.")

    def _identity(self) -> dict[str, Any]:
        """All that decides an epoch's result. The number of epochs does not."""
        return {
            "table": hashlib.sha256(self.data.values.tobytes()).hexdigest(),
            "preset": asdict(replace(self.trainer.settings, epochs=0)),
            "seed": self.trainer.seed,
            "--stratify": self.data.stratified_on,
        }

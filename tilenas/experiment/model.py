"""A trained model with its decoder, fresh from training or loaded from a run directory."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tilenas.baselines import BASELINES
from tilenas.core.genotype import Genotype
from tilenas.core.grid import Grid
from tilenas.core.learner import Estimator, Learner
from tilenas.core.record import Record, find_run, has_model_file
from tilenas.core.target import Decoder, Target
from tilenas.experiment.plugins import load_plugins, verify_plugins
from tilenas.utils.errors import InputError
from tilenas.utils.recipes import build_from_settings


@dataclass(frozen=True)
class TrainedModel:
    """An estimator, and the decoder that was fitted for it on validation rows."""

    estimator: Estimator
    decoder: Decoder
    grid: Grid
    target: Target
    genotype: Genotype | None

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the target's outputs."""
        return self.target.output_names

    def predict_proba(self, designs: np.ndarray) -> np.ndarray:
        """(N, *grid.shape) raw designs -> (N, classes) calibrated probabilities."""
        if not self.target.has_probabilities:
            raise InputError("a regression has no probabilities; use predict or predict_interval")
        return self.decode(designs)

    def predict(self, designs: np.ndarray) -> np.ndarray:
        """Raw designs -> class indices, (N, labels) indicators, or values in the user's units.

        A regression gives (N,) for one output, and otherwise (N, outputs).
        """
        return self.decoder.decide(self.decode(designs))

    def predict_interval(self, designs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of a regression's 90% prediction intervals, shaped like `predict`."""
        lower, upper = self.decoder.get_interval(self.decode(designs))
        return self.decoder.decide(lower), self.decoder.decide(upper)

    def decode(self, designs: np.ndarray) -> np.ndarray:
        """Raw designs -> (N, outputs) decoded values, as `Target` defines them."""
        designs = np.asarray(designs)
        if designs.shape[1:] != self.grid.shape or not len(designs):
            raise InputError(f"expected designs of shape (N, *{self.grid.shape}), got {designs.shape}")
        if (invalid := self.grid.find_invalid_values(designs)).any():
            index = np.unravel_index(invalid.argmax(), invalid.shape)
            expected = self.grid.format_valid_values()
            raise InputError(
                f"designs[{index[0]}] contains {designs[index]}; the model knows only {expected}"
            )
        return self.decoder.decode(self.estimator.estimate(np.ascontiguousarray(designs)))


@dataclass(frozen=True)
class Model(TrainedModel):
    """The model of a finished run."""

    record: Record


def build_learner(record: Record) -> Learner:
    """The learner that fitted the model of `record`."""
    if record.genotype is None:
        return BASELINES.create(record.settings["model"])[0]
    from tilenas.training.searched import GenotypeLearner, Retraining

    config = build_from_settings(Retraining, record.settings["retraining"], "retraining")
    return GenotypeLearner.from_config(record.genotype, config)


def load_model(run: str | Path, plugins: Sequence[str | Path] = (), device: str = "cpu") -> Model:
    """The model in a run directory, or that of the only searched run below it.

    Args:
        run: The directory.
        plugins: The Python files that the run was made with, if any.
        device: cpu, cuda, or auto.
    """
    from tilenas.training.devices import choose_device

    run_directory = find_run(run)
    record = Record.load(run_directory)
    verify_plugins(record.settings.get("plugins", []), plugins, run_directory)
    load_plugins(plugins)
    if trained_on := record.settings.get("trained_on"):
        raise InputError(
            f"{run_directory} holds only scores; its model is in the run on {trained_on['name']}"
        )
    if not has_model_file(run_directory):
        raise InputError(
            f"{run_directory} holds only scores; repeat the run in another directory to get its model"
        )
    grid, target = record.task.grid, record.task.target
    estimator = build_learner(record).load(run_directory, grid, target, choose_device(device))
    return Model(estimator, record.decoder, grid, target, record.genotype, record)

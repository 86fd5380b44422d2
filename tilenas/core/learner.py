"""One interface for forests, SVMs and networks: a `Learner` fits, and gives an `Estimator`."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from tilenas.core.budget import Budget
from tilenas.core.grid import Grid
from tilenas.core.history import CurvePoint
from tilenas.core.target import Target
from tilenas.core.task import TrainingData


@dataclass(frozen=True)
class InitialWeights:
    """A finished run's network, and the target that its head was trained on."""

    run_directory: Path
    target: Target


@dataclass(frozen=True)
class StageContext:
    """Where and how a stage of a run executes.

    Attributes:
        label: Its name in progress reports.
        checkpoint_directory: Holds the checkpoints from which it resumes.
        curves_directory: Receives its TensorBoard events; None writes none.
        initial_weights: What a network starts from, in place of random weights.
    """

    label: str
    budget: Budget
    seed: int
    device: str
    checkpoint_directory: Path
    curves_directory: Path | None = None
    initial_weights: InitialWeights | None = None

    def create_substage(self, name: str, write_curves: bool = True) -> "StageContext":
        """The context of the part of this stage that is called `name`."""
        subdirectory = name.replace(" ", "-")
        curves = self.curves_directory / subdirectory if write_curves and self.curves_directory else None
        return dataclasses.replace(
            self,
            label=f"{self.label} {name}",
            checkpoint_directory=self.checkpoint_directory / subdirectory,
            curves_directory=curves,
        )


@dataclass(frozen=True)
class FitReport:
    """The cost and the course of a fit. The fields are those of a `Record`."""

    seconds: float
    compute: int | None = None
    epochs: float | None = None
    still_improving: bool = False
    extra_targets: list[str] = field(default_factory=list)
    tuned: dict[str, object] = field(default_factory=dict)
    curve: list[CurvePoint] = field(default_factory=list)


class Estimator(Protocol):
    """A fitted model, without its `Decoder`."""

    @property
    def parameters(self) -> int:
        """The number of trained values that a prediction needs."""

    @property
    def multiply_adds(self) -> int | None:
        """For one prediction, all views included; None for trees."""

    @property
    def views(self) -> int:
        """How many symmetric copies of a design each prediction pools."""

    @property
    def device(self) -> str:
        """Where it was trained and predicts."""

    def estimate(self, designs: np.ndarray) -> np.ndarray:
        """Raw designs -> (N, outputs) float32 estimates, as `Target` defines them."""

    def save(self, run_directory: Path) -> None:
        """Store it without pickle."""


class Learner(Protocol):
    """A model's settings, as a frozen dataclass."""

    def applies_to(self, task_name: str) -> bool:
        """Whether `run` includes it by default on this task."""

    def supports(self, target: Target) -> bool:
        """Whether it can learn this kind of target."""

    def get_budget_fields(self) -> tuple[str, ...]:
        """The fields of `Budget` that affect the fit."""

    def check_size(self, data: TrainingData) -> None:
        """Raise `InputError` if the model would exceed a size limit on `data`."""

    def fit(self, data: TrainingData, context: StageContext) -> tuple[Estimator, FitReport]:
        """Tune on the validation split, and train."""

    def load(self, run_directory: Path, grid: Grid, target: Target, device: str) -> Estimator:
        """The estimator that was saved in `run_directory`."""

"""A task: designs and labels in three splits, and what is known about them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tilenas.core.auxiliary import (
    AuxiliaryLabels,
    LazyRows,
    WeightedTarget,
    build_auxiliary_targets,
    concatenate_labels,
)
from tilenas.core.grid import Grid
from tilenas.core.symmetry import compute_orbit_keys
from tilenas.core.target import Target

Provenance = Literal["published", "exact", "simulated", "user"]
PRIMARY = "label"  # the name of the primary target among a network's heads


@dataclass(frozen=True, eq=False)
class Split:
    """Rows of a task.

    Attributes:
        designs: (N, *grid.shape), uint8 or float32.
        labels: The primary target's labels, in the form that its `Target` defines.
        auxiliary: The labels of each auxiliary target.
    """

    designs: np.ndarray
    labels: np.ndarray
    auxiliary: dict[str, AuxiliaryLabels] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray | slice) -> "Split":
        """The rows at the given indices, mask or slice."""
        auxiliary = {name: labels[rows] for name, labels in self.auxiliary.items()}
        return Split(self.designs[rows], self.labels[rows], auxiliary)

    def join(self, other: "Split") -> "Split":
        """These rows, then those of `other`."""
        return Split(
            np.concatenate([self.designs, other.designs]),
            np.concatenate([self.labels, other.labels]),
            {name: concatenate_labels(own, other.auxiliary[name]) for name, own in self.auxiliary.items()},
        )


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All that a model may see of a task."""

    grid: Grid
    target: Target
    train: Split
    validation: Split

    def get_training_targets(self, with_auxiliary: bool) -> dict[str, WeightedTarget]:
        """The target of each head of a network, the primary one first."""
        auxiliary = build_auxiliary_targets(self.train.auxiliary) if with_auxiliary else {}
        return {PRIMARY: WeightedTarget(self.target, 1.0), **auxiliary}

    @cached_property
    def orbit_keys(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys of the training designs, and those of the validation designs."""
        return compute_orbit_keys(self.train.designs, self.grid), compute_orbit_keys(
            self.validation.designs, self.grid
        )


@dataclass(frozen=True, eq=False)
class Task:
    """A named dataset with its test split.

    Attributes:
        labeller: Computes the true labels of any designs, where physics can.
        source: The recipe from which `load_task` rebuilds this task; empty for arrays.
        label_recipe: Stands for simulated labels in the hash, since their last digits depend on the machine.
        has_fixed_split: False where tilenas drew the split at random, so that `--init` may draw it again.
    """

    name: str
    provenance: Provenance
    grid: Grid
    target: Target
    train: Split
    validation: Split
    test: Split
    labeller: Callable[[np.ndarray], np.ndarray] | None = None
    source: dict[str, Any] = field(default_factory=dict)
    label_recipe: str = ""
    has_fixed_split: bool = True

    def __post_init__(self) -> None:
        for split_name, split in self.splits.items():
            self.target.validate_split(split.labels, self.name, split_name)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the target's outputs."""
        return self.target.output_names

    @property
    def splits(self) -> dict[str, Split]:
        """The three splits by name."""
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @cached_property
    def training_data(self) -> TrainingData:
        """The task without its test split."""
        return TrainingData(self.grid, self.target, self.train, self.validation)

    @cached_property
    def hash(self) -> str:
        """Equal for equal content, whatever the name or the file's format.

        Lazy auxiliary labels are left out, since their last digits depend on the machine and the format.
        """
        grid = self.grid
        header = (grid.shape, grid.tiles, grid.periodic, sorted(grid.symmetries), self.target.output_names)
        digest = hashlib.sha256((repr(header) + self.label_recipe).encode())
        for split in self.splits.values():
            labels = self.target.get_hashed_labels(split.labels)[: 0 if self.label_recipe else None]
            for array in (split.designs, labels, *split.auxiliary.values()):
                if not isinstance(array, LazyRows):
                    digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

"""Auxiliary targets: further labels that networks learn during training, and that no prediction gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tilenas.core.categorical import Categorical
from tilenas.core.target import TrainingTarget

if TYPE_CHECKING:
    from torch import Tensor

_ENVELOPE_WEIGHT = 3.0  # of its mean squared error at unit variance, relative to the primary loss


@dataclass(frozen=True, eq=False)
class LazyRows:
    """Rows of a table that is slow to compute, so `load_table` runs only when `values` is first read."""

    load_table: Callable[[], np.ndarray]
    indices: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "LazyRows":
        return LazyRows(self.load_table, self.indices[rows])

    @cached_property
    def values(self) -> np.ndarray:
        return self.load_table()[self.indices]


# (N,) int64 class indices, or the (N, bands) log envelopes of spectra
AuxiliaryLabels = np.ndarray | LazyRows


def concatenate_labels(first: AuxiliaryLabels, second: AuxiliaryLabels) -> AuxiliaryLabels:
    """The rows of `first`, then those of `second`. Lazy rows must share their table."""
    if isinstance(first, LazyRows) and isinstance(second, LazyRows):
        return LazyRows(first.load_table, np.concatenate([first.indices, second.indices]))
    return np.concatenate([load_labels(first), load_labels(second)])


def load_labels(labels: AuxiliaryLabels) -> np.ndarray:
    """`labels` as an array."""
    return labels.values if isinstance(labels, LazyRows) else labels


@dataclass(frozen=True)
class LogEnvelope(TrainingTarget):
    """A spectrum's log envelope, learned by squared error. One scale serves all bands."""

    band_count: int

    @property
    def output_count(self) -> int:
        return self.band_count

    def encode(self, labels: np.ndarray) -> np.ndarray:
        deviation = max(float(labels.std(0, dtype=np.float64).mean()), 1e-6)
        return (labels.astype(np.float32) - labels.mean(0, dtype=np.float64).astype(np.float32)) / deviation

    def compute_loss(self, outputs: "Tensor", encoded: "Tensor") -> "Tensor":
        return (outputs - encoded).square().mean((-2, -1))


class WeightedTarget(NamedTuple):
    """A target, and the coefficient of its loss."""

    target: TrainingTarget
    weight: float


def build_auxiliary_targets(auxiliary: Mapping[str, AuxiliaryLabels]) -> dict[str, WeightedTarget]:
    """The target of each set of training labels. The categorical ones share a total weight of 1."""
    arrays = {name: load_labels(labels) for name, labels in auxiliary.items()}
    categorical_count = sum(labels.ndim == 1 for labels in arrays.values())
    return {
        name: WeightedTarget(Categorical(tuple(map(str, range(labels.max() + 1)))), 1 / categorical_count)
        if labels.ndim == 1
        else WeightedTarget(LogEnvelope(labels.shape[1]), _ENVELOPE_WEIGHT)
        for name, labels in arrays.items()
    }

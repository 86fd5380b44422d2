"""What is predicted. All that depends on the kind of label goes through `Target`.

Labels pass through these forms:

    labels      as the task holds them, such as class indices
    encoded     as the loss reads them
    outputs     a network's last layer, such as logits
    estimates   what any model computes, such as uncalibrated probabilities
    decoded     what a user gets, such as calibrated probabilities
    predictions in the form of labels

Tensors are used only through their methods, so that tables and data load without torch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from tilenas.core.history import PredictedValue
from tilenas.core.scores import Scores, ValidationScores
from tilenas.utils.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor
else:
    from tilenas.utils import lazy_numpy as np


class Decoder(ABC):
    """The step from a model's estimates to predictions. It is fitted on validation rows and stored."""

    @property
    def threshold(self) -> float | None:
        """For two classes, the second's probability above which it is predicted."""
        return None

    @abstractmethod
    def decode(self, estimates: np.ndarray) -> np.ndarray:
        """(N, outputs) estimates -> (N, outputs) decoded values."""

    @abstractmethod
    def decode_tensor(self, estimates: Tensor) -> Tensor:
        """`decode` in torch, for export."""

    @abstractmethod
    def decide(self, decoded: np.ndarray) -> np.ndarray:
        """Decoded values -> predictions."""

    def get_interval(self, decoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of each decoded value's 90% prediction interval."""
        raise InputError("only a regression has prediction intervals; use predict_proba")


class TrainingTarget(ABC):
    """What a network's head needs. That is all that an auxiliary target supplies."""

    @property
    @abstractmethod
    def output_count(self) -> int:
        """The width of the head."""

    @abstractmethod
    def encode(self, labels: np.ndarray) -> np.ndarray:
        """The training rows' labels as `compute_loss` reads them."""

    @abstractmethod
    def compute_loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """(..., B, output_count) outputs and B encoded labels -> (...) mean losses."""


class Target(TrainingTarget):
    """A task's primary target. A subclass is a frozen dataclass, which records store field by field.

    Attributes:
        kind: Its name in records.
        metric_name: The metric that tables rank by.
        loss_name: The validation loss that chooses among checkpoints, learning rates and candidates.
        worst_scores: The validation scores of a model that diverged.
        export_output_name: The name of an exported network's output.
        has_probabilities: Whether decoded values are probabilities.
        scikit_kind: The kind of scikit-learn model that learns it. A regressor learns `to_estimates`.
        freezes_batch_norm: Whether the noise of batch statistics would limit its accuracy.
    """

    kind: ClassVar[str]
    metric_name: ClassVar[str]
    loss_name: ClassVar[str]
    worst_scores: ClassVar[ValidationScores]
    export_output_name: ClassVar[str]
    scores_type: ClassVar[type[Scores]]
    decoder_type: ClassVar[type[Decoder]]
    has_probabilities: ClassVar[bool]
    scikit_kind: ClassVar[Literal["classifier", "regressor"]] = "regressor"
    freezes_batch_norm: ClassVar[bool] = False

    @property
    @abstractmethod
    def output_names(self) -> tuple[str, ...]:
        """The names of the classes or columns. The task's hash covers them."""

    @property
    def output_count(self) -> int:
        return len(self.output_names)

    @property
    @abstractmethod
    def description(self) -> str:
        """What is predicted, with its unit, for tables and messages."""

    def refit(self, labels: np.ndarray) -> Self:
        """The same target, with whatever it learns from data taken from the training `labels`."""
        return self

    def get_hashed_labels(self, labels: np.ndarray) -> np.ndarray:
        """The labels in the one dtype that the task's hash covers."""
        return labels

    def get_mirror_signs(self) -> np.ndarray:
        """(outputs,) float32: -1 for each output that changes sign when a design is mirrored, else 1."""
        return np.ones(self.output_count, np.float32)

    def get_head_map(self, source: Target) -> np.ndarray | None:
        """The (outputs, source outputs) matrix that adapts a head trained on `source`; None if none does."""
        is_same = type(source) is type(self) and source.output_names == self.output_names
        return np.eye(self.output_count) if is_same else None

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return self.to_estimates(labels)

    @abstractmethod
    def validate_split(self, labels: np.ndarray, task_name: str, split_name: str) -> None:
        """Raise `InputError` if a split with these labels cannot be trained or scored on."""

    def has_same_outputs(self, other: Target) -> bool:
        return other == self

    def require_same_outputs(self, other: Target, task_name: str) -> None:
        """Raise `InputError` unless a model of this target can be scored on `other`."""
        if not self.has_same_outputs(other):
            raise InputError(f"the model predicts {self.description}; {task_name} has {other.description}")

    @abstractmethod
    def get_strata(self, labels: np.ndarray) -> np.ndarray:
        """(N,) int64 groups whose proportions every split keeps."""

    def get_sampling_groups(self, labels: np.ndarray) -> np.ndarray:
        """(N,) int64 groups that training and the validation loss weight equally."""
        return np.zeros(len(labels), np.int64)

    def get_output_offsets(self, labels: np.ndarray) -> np.ndarray:
        """What to add to the outputs to undo that weighting, given the training labels."""
        return np.zeros(self.output_count)

    def activate(self, outputs: Tensor) -> Tensor:
        """(N, output_count) outputs -> estimates."""
        return outputs

    @abstractmethod
    def to_estimates(self, labels: np.ndarray) -> np.ndarray:
        """The (N, output_count) estimates of a perfect model."""

    @abstractmethod
    def score_validation(self, estimates: np.ndarray, labels: np.ndarray) -> ValidationScores:
        """Score estimates that were made without offsets, as during training."""

    @abstractmethod
    def fit_decoder(self, estimates: np.ndarray, labels: np.ndarray) -> Decoder:
        """Fit on the validation split."""

    @abstractmethod
    def score(self, predictions: np.ndarray, labels: np.ndarray, decoder: Decoder) -> Scores:
        """The scores that a record keeps of one split."""

    @abstractmethod
    def select_examples(self, predictions: np.ndarray, labels: np.ndarray, max_count: int) -> np.ndarray:
        """The indices of the test rows that a record keeps for the report; `max_count` or very few."""

    def sample_predicted_values(self, predictions: np.ndarray, labels: np.ndarray) -> list[PredictedValue]:
        """The points of the report's plot of predicted against true values, if it has one."""
        return []

    @abstractmethod
    def tabulate(self, decoded: np.ndarray, decoder: Decoder) -> Mapping[str, np.ndarray]:
        """The columns that `predict` writes, by heading."""

    @abstractmethod
    def get_export_metadata(self, decoder: Decoder) -> dict[str, Any]:
        """The JSON that tells a reader of an exported network what its output means."""

"""The target of a classification: one class for each design."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilenas.core.decision import DecisionRule
from tilenas.core.scores import ClassificationScores, ValidationScores
from tilenas.core.target import Decoder, Target
from tilenas.utils.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor
else:
    from tilenas.utils import lazy_numpy as np

_MAX_MISTAKES = 8


@dataclass(frozen=True)
class Categorical(Target):
    """Labels are (N,) int64 indices into `classes`, and estimates are probabilities."""

    classes: tuple[str, ...]

    kind = "classification"
    metric_name = "balanced_accuracy"
    loss_name = "brier"
    worst_scores = ValidationScores(validation_metric=0.0, validation_loss=2.0)
    export_output_name = "probabilities"
    scores_type = ClassificationScores
    decoder_type = DecisionRule
    has_probabilities = True
    scikit_kind = "classifier"

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.classes

    @property
    def description(self) -> str:
        return f"the classes {', '.join(self.classes[:12])}" + ", ..." * (len(self.classes) > 12)

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def validate_split(self, labels: np.ndarray, task_name: str, split_name: str) -> None:
        if len(self.classes) < 2:
            raise InputError(f"{task_name} needs at least two classes, got {', '.join(self.classes)}")
        counts = np.bincount(labels, minlength=len(self.classes))
        if not counts.all():
            missing = self.classes[int(counts.argmin())]
            raise InputError(
                f"{task_name} has too few rows of class {missing!r}: none in its {split_name} split"
            )

    def require_same_outputs(self, other: Target, task_name: str) -> None:
        if other != self:
            found = other.description.removeprefix("the classes ")
            raise InputError(f"the model's classes are {', '.join(self.classes)}; {task_name} has {found}")

    def get_strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def get_sampling_groups(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def get_output_offsets(self, labels: np.ndarray) -> np.ndarray:
        """The log priors: by Bayes' rule they take balanced logits to the natural class frequencies."""
        return np.log(np.bincount(labels, minlength=len(self.classes)) / len(labels))

    def compute_loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """Cross-entropy."""
        indices = encoded[:, None].expand(*outputs.shape[:-1], 1)
        return -outputs.log_softmax(-1).gather(-1, indices).mean((-2, -1))

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def to_estimates(self, labels: np.ndarray) -> np.ndarray:
        return np.eye(len(self.classes))[labels]

    def score_validation(self, estimates: np.ndarray, labels: np.ndarray) -> ValidationScores:
        """Class-balanced accuracy and Brier score.

        Unlike accuracy the Brier score is smooth, and unlike the log loss a few confident mistakes do not
        dominate it.
        """
        counts = np.bincount(labels)
        weights = 1 / (counts[labels] * np.count_nonzero(counts))
        return ValidationScores(
            validation_metric=float((weights * (estimates.argmax(1) == labels)).sum()),
            validation_loss=float((weights * np.square(estimates - self.to_estimates(labels)).sum(1)).sum()),
        )

    def fit_decoder(self, estimates: np.ndarray, labels: np.ndarray) -> DecisionRule:
        return DecisionRule.fit(estimates, labels)

    def score(self, predictions: np.ndarray, labels: np.ndarray, decoder: Decoder) -> ClassificationScores:
        count = len(self.classes)
        confusion = np.bincount(labels * count + predictions, minlength=count**2).reshape(count, count)
        return ClassificationScores(confusion.tolist())

    def select_examples(self, predictions: np.ndarray, labels: np.ndarray, max_count: int) -> np.ndarray:
        """The first few mistakes."""
        return np.flatnonzero(predictions != labels)[: min(max_count, _MAX_MISTAKES)]

    def tabulate(self, decoded: np.ndarray, decoder: Decoder) -> Mapping[str, np.ndarray]:
        probabilities = {f"p({name})": column for name, column in zip(self.classes, decoded.T, strict=True)}
        return {"label": np.array(self.classes, object)[decoder.decide(decoded)], **probabilities}

    def get_export_metadata(self, decoder: Decoder) -> dict[str, Any]:
        assert isinstance(decoder, DecisionRule)
        rule = "classes[argmax(p / class_thresholds)]"
        if decoder.threshold is not None:
            rule = "classes[1] if p[1] > threshold else classes[0]"
        return {
            "classes": self.classes,
            "threshold": decoder.threshold,
            "class_thresholds": decoder.class_thresholds,
            "rule": rule,
        }

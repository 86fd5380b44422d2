"""The target of a multi-label classification: any number of labels for each design."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from tilenas.core.scores import Z_95, MultiLabelScores, ValidationScores
from tilenas.core.target import Decoder, Target
from tilenas.utils.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor
else:
    from tilenas.utils import lazy_numpy as np

_MAX_MISTAKES = 8


@dataclass(frozen=True)
class LabelThresholds(Decoder):
    """A label is predicted where its probability exceeds its threshold."""

    thresholds: list[float]

    @classmethod
    def fit(cls, estimates: np.ndarray, labels: np.ndarray) -> Self:
        """For each label, the threshold with the best F1 on these rows."""
        return cls(list(map(_choose_f1_threshold, estimates.clip(0, 1).T, labels.T)))

    def decode(self, estimates: np.ndarray) -> np.ndarray:
        return estimates.clip(0, 1)  # a regressor's estimate of 0 or 1 can overshoot

    def decode_tensor(self, estimates: Tensor) -> Tensor:
        return estimates

    def decide(self, decoded: np.ndarray) -> np.ndarray:
        return (decoded > np.array(self.thresholds)).astype(np.uint8)


@dataclass(frozen=True)
class MultiLabel(Target):
    """Labels are (N, len(names)) uint8 indicators, and estimates are independent probabilities."""

    names: tuple[str, ...]

    kind = "multilabel"
    metric_name = "macro_f1"
    loss_name = "brier"
    worst_scores = ValidationScores(validation_metric=0.0, validation_loss=1.0)
    export_output_name = "probabilities"
    scores_type = MultiLabelScores
    decoder_type = LabelThresholds
    has_probabilities = True

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.names

    @property
    def description(self) -> str:
        names = self.names
        return (
            f"labels {', '.join(names)}"
            if len(names) <= 4
            else f"{len(names)} labels, {names[0]} to {names[-1]}"
        )

    def validate_split(self, labels: np.ndarray, task_name: str, split_name: str) -> None:
        if not labels.any():
            raise InputError(f"no row in the {split_name} split of {task_name} has any label")

    def get_strata(self, labels: np.ndarray) -> np.ndarray:
        """Each row's rarest label; rows without labels form one more stratum."""
        order = np.argsort(labels.sum(0), kind="stable")
        return np.where(labels.any(1), labels[:, order].argmax(1), len(order)).astype(np.int64)

    def to_estimates(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.float32)

    def compute_loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """Binary cross-entropy."""
        return (outputs.logaddexp(outputs.new_zeros(())) - outputs * encoded).mean((-2, -1))

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def score_validation(self, estimates: np.ndarray, labels: np.ndarray) -> ValidationScores:
        """Macro F1 at a threshold of 0.5, and the Brier score."""
        scores = self.score(estimates > 0.5, labels, LabelThresholds([]))
        brier = float(np.square(estimates.clip(0, 1) - labels).mean())
        return ValidationScores(validation_metric=scores.macro_f1, validation_loss=brier)

    def fit_decoder(self, estimates: np.ndarray, labels: np.ndarray) -> LabelThresholds:
        return LabelThresholds.fit(estimates, labels)

    def score(self, predictions: np.ndarray, labels: np.ndarray, decoder: Decoder) -> MultiLabelScores:
        predicted, true = predictions.astype(bool), labels.astype(bool)
        counts = np.stack(
            [(predicted & true).sum(0), (predicted & ~true).sum(0), (~predicted & true).sum(0)], 1
        )
        present = true.any(0)
        numerators, denominators = 2.0 * (predicted & true)[:, present], (1.0 * predicted + true)[:, present]
        # Labels without a true row have no F1; if none has any, there is no score.
        macro_f1, half_width = 0.0, 1.0
        if present.any():
            f1 = numerators.mean(0) / denominators.mean(0)
            influence = ((numerators - f1 * denominators) / denominators.mean(0)).mean(1)  # the delta method
            macro_f1 = float(f1.mean())
            half_width = Z_95 * float(influence.std()) / math.sqrt(len(true)) + 0.5 / len(true)
        interval = max(0.0, macro_f1 - half_width), min(1.0, macro_f1 + half_width)
        return MultiLabelScores(
            len(true), macro_f1, interval, int((predicted != true).any(1).sum()), counts.tolist()
        )

    def select_examples(self, predictions: np.ndarray, labels: np.ndarray, max_count: int) -> np.ndarray:
        """The first few rows with a wrong label."""
        return np.flatnonzero((predictions != labels).any(1))[: min(max_count, _MAX_MISTAKES)]

    def tabulate(self, decoded: np.ndarray, decoder: Decoder) -> Mapping[str, np.ndarray]:
        indicators = dict(zip(self.names, decoder.decide(decoded).T, strict=True))
        return indicators | {f"p({name})": column for name, column in zip(self.names, decoded.T, strict=True)}

    def get_export_metadata(self, decoder: Decoder) -> dict[str, Any]:
        assert isinstance(decoder, LabelThresholds)
        return {
            "labels": self.names,
            "thresholds": decoder.thresholds,
            "rule": "labels[i] if p[i] > thresholds[i]",
        }


def _choose_f1_threshold(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The middle of the gap between probabilities at which F1 is highest; 0.5 if no row has the label."""
    if not labels.any():
        return 0.5
    values, rank = np.unique(-probabilities.astype(float), return_inverse=True)
    true_positives, predicted = np.bincount(rank, labels).cumsum(), np.bincount(rank).cumsum()
    best = int((true_positives / (predicted + labels.sum())).argmax())
    return float(
        -(values[best] + values[best + 1]) / 2 if best + 1 < len(values) else -values[best] / 2 - 1e-9
    )

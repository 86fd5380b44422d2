"""Scores as records store them. This module imports no numpy, so that tables print at once."""

from dataclasses import dataclass

Interval = tuple[float, float]  # 95%, over the sampling of the scored rows

Z_95 = 1.959963984540054


@dataclass(frozen=True, kw_only=True)
class ValidationScores:
    """A model's `Target.metric_name` and `Target.loss_name` on validation rows. A lower loss is better."""

    validation_metric: float
    validation_loss: float


class Scores:
    """Results on one split, of the type that the task's `Target` names."""


@dataclass(frozen=True)
class ClassificationScores(Scores):
    """Results on one split: `confusion[true][predicted]` counts rows."""

    confusion: list[list[int]]

    @property
    def size(self) -> int:
        return sum(map(sum, self.confusion))

    @property
    def errors(self) -> int:
        return self.size - sum(row[label] for label, row in enumerate(self.confusion))

    @property
    def accuracy(self) -> float:
        return 1 - self.errors / self.size

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have rows."""
        recalls = [row[label] / sum(row) for label, row in enumerate(self.confusion) if any(row)]
        return sum(recalls) / len(recalls)


@dataclass(frozen=True)
class RegressionScores(Scores):
    """Results on one split. `mse` and `mae` are in the user's units, and are means over the outputs.

    Attributes:
        standardized_mse: Relative to the variance of the training rows.
        r2: The mean over the outputs that vary; for a spectrum, pooled over them. None if none varies.
        output_mse: That of each output.
        interval_coverage: The fraction of the values that lie inside their 90% prediction interval.
        peak_accuracy: For a spectrum, the accuracy of the max-peak class read off the prediction.
    """

    size: int
    mse: float
    mse_interval: Interval
    mae: float
    mae_interval: Interval
    standardized_mse: float
    standardized_mse_interval: Interval
    r2: float | None
    r2_interval: Interval | None
    output_mse: list[float]
    interval_coverage: float
    peak_accuracy: float | None = None


@dataclass(frozen=True)
class MultiLabelScores(Scores):
    """Results on one split.

    Attributes:
        macro_f1: The mean F1 of the labels that some row has.
        errors: The rows with at least one wrong label.
        counts: For each label, its true positives, false positives and false negatives.
    """

    size: int
    macro_f1: float
    macro_f1_interval: Interval
    errors: int
    counts: list[list[int]]

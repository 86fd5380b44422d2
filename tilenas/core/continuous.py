"""The target of a regression: one or more real numbers for each design."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from tilenas.core.history import PredictedValue
from tilenas.core.scaling import RegressionDecoder, Scaling, sample_matrix
from tilenas.core.scores import Z_95, Interval, RegressionScores, ValidationScores
from tilenas.core.target import Decoder, Target
from tilenas.utils.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor
else:
    from tilenas.utils import lazy_numpy as np

MAX_STRATA = 10
MIN_ROWS_PER_STRATUM = 20
_MAX_PREDICTED_VALUES = 600
_MAX_EXAMPLES = 8


@dataclass(frozen=True)
class Regression(Target):
    """What `Continuous` and `Spectrum` have in common.

    Labels are floats in the user's units: (N,) for one output, else (N, outputs). Estimates are z, as
    `scaling` defines it.

    Attributes:
        deviations: Each output's standard deviation over the training rows.
    """

    scaling: Scaling
    deviations: tuple[float, ...]

    metric_name = "mse"
    loss_name = "loss"
    worst_scores = ValidationScores(validation_metric=1e300, validation_loss=1e300)
    export_output_name = "predictions"
    scores_type = RegressionScores
    decoder_type = RegressionDecoder
    has_probabilities = False
    freezes_batch_norm = True

    @property
    def output_units(self) -> tuple[str, ...]:
        """The unit of each output; empty where it has none, or none is known."""
        raise NotImplementedError

    @property
    def has_common_unit(self) -> bool:
        """Whether errors of different outputs can be added. If not, tables rank by the standardised MSE."""
        raise NotImplementedError

    def get_hashed_labels(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.float32, copy=False)

    def validate_split(self, labels: np.ndarray, task_name: str, split_name: str) -> None:
        if not any(self.deviations):
            raise InputError(f"the response of {task_name} is constant over its training rows")
        if len(labels) < 2:
            raise InputError(f"{task_name} has too few rows: {len(labels)} in its {split_name} split")

    def to_estimates(self, labels: np.ndarray) -> np.ndarray:
        return self.scaling.standardize(labels)

    def score_validation(self, estimates: np.ndarray, labels: np.ndarray) -> ValidationScores:
        """The MSE, and the loss: the MSE relative to the training variance."""
        errors = np.square(self.scaling.restore(estimates) - labels.reshape(estimates.shape)).mean(0)
        relative_mse = float(errors @ self._get_output_weights(np.square(self.deviations)))
        return ValidationScores(validation_metric=float(errors.mean()), validation_loss=relative_mse)

    def fit_decoder(self, estimates: np.ndarray, labels: np.ndarray) -> RegressionDecoder:
        return RegressionDecoder.fit(self.scaling, estimates, labels)

    def score(self, predictions: np.ndarray, labels: np.ndarray, decoder: Decoder) -> RegressionScores:
        predictions, labels = (values.reshape(len(values), -1) for values in (predictions, labels))
        varying, errors = np.array(self.deviations) > 0, predictions - labels
        lower, upper = decoder.get_interval(predictions)
        coverage = ((lower <= labels) & (labels <= upper))[:, varying].mean()
        del lower, upper
        absolute = np.abs(errors).mean(1)
        squares, total_squares = (
            np.square(errors, out=errors),
            np.square(labels - labels.mean(0, dtype=float)),
        )
        standardized = squares @ self._get_output_weights(np.square(self.deviations))
        r2_weights = self._get_output_weights(total_squares.mean(0) * varying * (np.ptp(labels, axis=0) > 0))
        unexplained = (
            _estimate_ratio(squares @ r2_weights, total_squares @ r2_weights) if r2_weights.any() else None
        )
        ones = np.ones(len(labels))
        return RegressionScores(
            len(labels),
            *_estimate_ratio(squares.mean(1), ones),
            *_estimate_ratio(absolute, ones),
            *_estimate_ratio(standardized, ones),
            r2=unexplained and 1 - unexplained[0],
            r2_interval=unexplained and (1 - unexplained[1][1], 1 - unexplained[1][0]),
            output_mse=squares.mean(0).tolist(),
            interval_coverage=float(coverage),
        )

    def select_examples(self, predictions: np.ndarray, labels: np.ndarray, max_count: int) -> np.ndarray:
        """The rows with the largest errors."""
        return self._sort_by_error(predictions, labels)[::-1][: min(max_count, _MAX_EXAMPLES)]

    def sample_predicted_values(self, predictions: np.ndarray, labels: np.ndarray) -> list[PredictedValue]:
        rng = np.random.default_rng(0)
        indices = np.sort(rng.choice(labels.size, min(labels.size, _MAX_PREDICTED_VALUES), replace=False))
        outputs, true, predicted = (
            indices % self.output_count,
            labels.flat[indices],
            predictions.flat[indices],
        )
        return list(map(PredictedValue, outputs.tolist(), true.tolist(), predicted.tolist()))

    def tabulate(self, decoded: np.ndarray, decoder: Decoder) -> Mapping[str, np.ndarray]:
        """The outputs, and then the two ends of each one's 90% interval."""
        lower, upper = decoder.get_interval(decoded)
        outputs = list(enumerate(zip(self.output_names, self.output_units, strict=True)))
        columns = {format_heading(name, unit): decoded[:, index] for index, (name, unit) in outputs}
        for index, (name, unit) in outputs:
            columns[format_heading(f"{name} low", unit)] = lower[:, index]
            columns[format_heading(f"{name} high", unit)] = upper[:, index]
        return columns

    def get_export_metadata(self, decoder: Decoder) -> dict[str, Any]:
        return {"outputs": self.output_names, "units": self.output_units}

    def _get_output_weights(self, variances: np.ndarray) -> np.ndarray:
        """The weights that turn the outputs' squared errors into a mean relative to `variances`."""
        inverses = np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
        return inverses / max(1, np.count_nonzero(inverses))

    def _sort_by_error(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        squares = np.square(predictions - labels).reshape(len(labels), -1)
        return np.argsort(squares @ self._get_output_weights(np.square(self.deviations)), kind="stable")


@dataclass(frozen=True)
class Continuous(Regression):
    """Named columns, each standardised on its own."""

    columns: tuple[str, ...]
    units: tuple[str, ...]

    kind = "regression"

    @classmethod
    def fit(cls, labels: np.ndarray, columns: Sequence[str], units: Sequence[str] = ()) -> Self:
        """The target whose scaling suits the training `labels`."""
        values = sample_matrix(labels)
        deviations = tuple((values.std(0) * (np.ptp(values, axis=0) > 0)).tolist())
        return cls(Scaling.fit(labels), deviations, tuple(columns), tuple(units) or ("",) * len(columns))

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.columns

    @property
    def output_units(self) -> tuple[str, ...]:
        return self.units

    @property
    def has_common_unit(self) -> bool:
        return len(self.units) == 1 or (len(set(self.units)) == 1 and all(self.units))

    @property
    def description(self) -> str:
        headings = list(map(format_heading, self.columns, self.units))
        return (
            ", ".join(headings)
            if len(headings) <= 4
            else f"{len(headings)} outputs, {headings[0]} to {headings[-1]}"
        )

    def refit(self, labels: np.ndarray) -> Self:
        return self.fit(labels, self.columns, self.units)

    def has_same_outputs(self, other: Target) -> bool:
        return isinstance(other, Continuous) and (other.columns, other.units) == (self.columns, self.units)

    def get_strata(self, labels: np.ndarray) -> np.ndarray:
        """Quantiles of the first output that varies."""
        column = labels.reshape(len(labels), -1)[:, np.argmax(np.array(self.deviations) > 0)]
        return get_quantile_strata(column.astype(np.float32))

    def compute_loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return (outputs - encoded).square().mean((-2, -1))


def format_heading(name: str, unit: str) -> str:
    """Such as "E1 (Pa)"."""
    return f"{name} ({unit})" if unit else name


def get_quantile_strata(values: np.ndarray) -> np.ndarray:
    """(N,) int64: the quantile of each of `values`, among as many as the row count supports."""
    count = min(MAX_STRATA, max(1, len(values) // MIN_ROWS_PER_STRATUM))
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values).astype(np.int64)


def _estimate_ratio(numerators: np.ndarray, denominators: np.ndarray) -> tuple[float, Interval]:
    """The ratio of two means over rows, and its 95% interval by the delta method on its logarithm."""
    ratio = float(numerators.mean() / denominators.mean())
    if ratio == 0 or len(numerators) < 2:
        return ratio, (ratio, ratio)
    influence = numerators / numerators.mean() - denominators / denominators.mean()
    factor = math.exp(Z_95 * influence.std(ddof=1) / math.sqrt(len(influence)))
    return ratio, (ratio / factor, ratio * factor)

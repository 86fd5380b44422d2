"""Probability calibration and the decision rule, both fitted on validation rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from tilenas.core.target import Decoder

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor
else:
    from tilenas.utils import lazy_numpy as np

_MAX_LOG_ODDS = 15.0  # beyond it float32 probabilities round to 1
# Precision of the Gaussian prior that keeps the fit finite on separable or very few rows.
_PRIOR_PRECISION = 0.25
_SMALLEST_PROBABILITY = 2.0**-126  # the smallest normal float32
# Slightly below 1, so that the most frequent class wins where every ratio is equal.
_PRIOR_EXPONENT = 0.999


@dataclass(frozen=True)
class Calibration:
    """`softmax(scale * log(max(p, floor)) + bias)`: temperature scaling with a bias for each class."""

    scale: float
    bias: list[float]
    floor: float

    @classmethod
    def fit(cls, probabilities: np.ndarray, labels: np.ndarray) -> Self:
        """Minimise the log loss of (N, classes) `probabilities` against (N,) `labels`."""
        from scipy.optimize import minimize
        from scipy.special import log_softmax

        # A forest's zero votes mean "less than the smallest vote", not "impossible".
        floor = 0.0 if probabilities.all() else float(probabilities[probabilities > 0].min()) / 2
        floor = max(floor, _SMALLEST_PROBABILITY)
        logits = np.log(probabilities.clip(floor), dtype=np.float64)
        label_indices = np.arange(len(labels)), labels
        # Centring decouples the scale from the bias, and a constant prediction becomes the class priors.
        centre = logits.mean(0)
        logits -= centre

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            scale = np.exp(parameters[0])
            log_probabilities = log_softmax(scale * logits + parameters[1:], axis=1)
            residuals = np.exp(log_probabilities)
            residuals[label_indices] -= 1
            loss = _PRIOR_PRECISION / 2 * parameters[0] ** 2 - log_probabilities[label_indices].sum()
            scale_gradient = _PRIOR_PRECISION * parameters[0] + scale * (residuals * logits).sum()
            # One pseudo-row, spread over the classes at the mean logits, bounds the bias.
            log_priors = log_softmax(parameters[1:])
            bias_gradient = residuals.sum(0) + _PRIOR_PRECISION * (np.exp(log_priors) - 1 / len(centre))
            return loss - _PRIOR_PRECISION * log_priors.mean(), np.r_[scale_gradient, bias_gradient]

        bounds = [(-8.0, 8.0)] + [(None, None)] * len(centre)
        fitted = minimize(compute_loss, np.r_[0, centre], jac=True, method="L-BFGS-B", bounds=bounds).x
        scale = float(np.exp(fitted[0]))
        return cls(scale, (fitted[1:] - scale * centre).tolist(), floor)

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        """(N, classes) model probabilities -> calibrated float32 probabilities."""
        logits = self.scale * np.log(probabilities.clip(self.floor), dtype=np.float64) + self.bias
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return (odds / odds.sum(1, keepdims=True)).astype(np.float32)


@dataclass(frozen=True)
class DecisionRule(Decoder):
    """Calibrate, then take `argmax(p / class_thresholds)`. Runs of format 1 have no `calibration`."""

    class_thresholds: list[float]
    calibration: Calibration | None = None

    @classmethod
    def fit(cls, estimates: np.ndarray, labels: np.ndarray) -> Self:
        """The rule that maximises balanced accuracy.

        In expectation its thresholds are the class priors. Two classes leave one number, tuned exactly.
        """
        calibration = Calibration.fit(estimates, labels)
        probabilities = calibration.apply(estimates)
        if probabilities.shape[1] == 2:
            threshold = choose_threshold(probabilities, labels)
            return cls([1 - threshold, threshold], calibration)
        priors = probabilities.mean(0, dtype=np.float64) ** _PRIOR_EXPONENT
        return cls((priors / priors.sum()).tolist(), calibration)

    @property
    def threshold(self) -> float | None:
        return self.class_thresholds[1] if len(self.class_thresholds) == 2 else None

    def decode(self, estimates: np.ndarray) -> np.ndarray:
        return self.calibration.apply(estimates) if self.calibration else estimates

    def decode_tensor(self, estimates: Tensor) -> Tensor:
        if (calibration := self.calibration) is None:
            return estimates
        logits = calibration.scale * estimates.clamp_min(calibration.floor).log()
        return (logits + estimates.new_tensor(calibration.bias)).softmax(1)

    def decide(self, decoded: np.ndarray) -> np.ndarray:
        if self.threshold is not None:  # the same rule, rounded as in the export's `p[1] > threshold`
            return (decoded[:, 1] > self.threshold).astype(np.int64)
        return (decoded / np.asarray(self.class_thresholds)).argmax(1)


def choose_threshold(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """For two classes, the threshold on the second's probability with the best balanced accuracy.

    Ties go to fewer errors, then to the widest gap in log-odds, and the threshold lies in the gap's middle.
    """
    logs = np.log(probabilities.astype(np.float64).clip(1e-30))
    log_odds = (logs[:, 1] - logs[:, 0]).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    values, rank = np.unique(log_odds, return_inverse=True)
    below = [np.r_[0, np.bincount(rank[labels == label], minlength=len(values)).cumsum()] for label in (0, 1)]
    negatives, positives = below[0][-1], below[1][-1]
    false_positives, false_negatives = negatives - below[0], below[1]
    edges = np.r_[values[0] - 1, values, values[-1] + 1]
    balanced_errors = false_positives * positives + false_negatives * negatives
    best = np.lexsort((-np.diff(edges), false_positives + false_negatives, balanced_errors))[0]
    return float(1 / (1 + np.exp(-(edges[best] + edges[best + 1]) / 2)))

"""The 95% confidence interval of a balanced accuracy, over the sampling of the test split."""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

from tilenas.core.scores import ClassificationScores

Z_95 = NormalDist().inv_cdf(0.975)
_BISECTION_STEPS = 50


class _Stratum(NamedTuple):
    """A binomial sample of `size` test rows, whose `recall` has `weight` in the balanced accuracy."""

    weight: float
    size: int
    recall: float


def compute_balanced_accuracy_interval(runs: Sequence[ClassificationScores]) -> tuple[float, float]:
    """A 95% interval for the mean balanced accuracy of runs that were scored on the same designs.

    This is the score interval of a weighted sum of proportions, with a continuity correction; for one class
    it is Wilson's. More runs do not narrow it, since they add no test rows.
    """
    sizes = {label: sum(counts) for label, counts in enumerate(runs[0].confusion) if any(counts)}
    classes = [
        _Stratum(1 / len(sizes), size, fmean(run.confusion[label][label] for run in runs) / size)
        for label, size in sizes.items()
    ]
    strata = [stratum for stratum in classes if stratum.size > 1]
    # One row gives no variance estimate. Pooling such classes can only overestimate their variance.
    if recalls := [stratum.recall for stratum in classes if stratum.size == 1]:
        strata.append(_Stratum(len(recalls) / len(sizes), len(recalls), fmean(recalls)))
    complements = [stratum._replace(recall=1 - stratum.recall) for stratum in strata]
    return _compute_lower_bound(strata), 1 - _compute_lower_bound(complements)


def _compute_lower_bound(strata: Sequence[_Stratum]) -> float:
    """The smallest weighted mean of recalls that the score test does not reject."""
    estimate = sum(weight * recall for weight, _, recall in strata)
    steps = [weight / size for weight, size, _ in strata]
    max_step = max(steps)
    max_variances = [weight**2 / size for weight, size, _ in strata]
    total_variance = sum(max_variances)
    # Bessel's correction: each fitted recall takes one degree of freedom, and the constraint returns one.
    variance_factors = [
        stratum.weight**2 / (stratum.size - 1 + variance / total_variance)
        for stratum, variance in zip(strata, max_variances, strict=True)
    ]
    # Bisection on the Lagrange multiplier of the constraint, with [0, inf) mapped to [0, 1).
    accepted, rejected, bound = 0.0, 1.0, estimate
    for _ in range(_BISECTION_STEPS):
        midpoint = (accepted + rejected) / 2
        multiplier = midpoint / (1 - midpoint) / max_step
        mean = variance = 0.0
        for stratum, step, factor in zip(strata, steps, variance_factors, strict=True):
            recall = _fit_constrained_recall(stratum.recall, multiplier * step)
            mean += stratum.weight * recall
            variance += factor * recall * (1 - recall)
        if estimate - mean - max_step / 2 <= Z_95 * sqrt(variance):
            accepted, bound = midpoint, mean
        else:
            rejected = midpoint
    return bound


def _fit_constrained_recall(observed: float, multiplier: float) -> float:
    """The maximum-likelihood recall r in [0, 1], which solves `observed - r = multiplier * r * (1 - r)`."""
    discriminant = (1 - multiplier) ** 2 + 4 * multiplier * (1 - observed)
    return min(1.0, 2 * observed / (1 + multiplier + sqrt(discriminant)))

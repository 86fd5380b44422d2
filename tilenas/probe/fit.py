"""The fraction of walks in their start class after s steps: rho(s) = alpha^s + beta (1 - alpha^(s - 1))."""

import numpy as np

from tilenas.core.probe_result import DecayFit

# With beta near 1 the residual has two minima, so alpha is found by grid search.
_ALPHAS = np.linspace(0, 1, 20_001)


def compute_decay(steps: np.ndarray, alpha: float | np.ndarray, beta: float) -> np.ndarray:
    """rho(s) for steps of 1 or more."""
    return alpha**steps + beta * (1 - alpha ** (steps - 1))


def fit_decay(steps: np.ndarray, inside: np.ndarray, uniform_inside: np.ndarray) -> DecayFit:
    """Estimate beta by counting, and fit alpha by least squares. Without any walk, alpha is None.

    Args:
        steps: (S,) ascending step numbers, from 0.
        inside: (walks, S) whether each walk is in the class there. Those that start outside are left out.
        uniform_inside: Whether each of many uniform designs is in the class.
    """
    beta = float(uniform_inside.mean())
    beta_error = float(np.sqrt(beta * (1 - beta) / len(uniform_inside)))
    positive_steps, inside = steps[1:], inside[inside[:, 0], 1:]
    if not len(inside):
        return DecayFit(
            walks=0, beta=beta, beta_error=beta_error, alpha=None, alpha_error=None, share=[], fit=[]
        )
    fractions = inside.mean(0)
    alpha = float(
        _ALPHAS[np.square(compute_decay(positive_steps, _ALPHAS[:, None], beta) - fractions).sum(1).argmin()]
    )

    # To first order alpha is a weighted sum of the fractions, and so a mean over walks. Its standard error
    # thus accounts for the correlation between the steps of one walk.
    slope = positive_steps * alpha ** (positive_steps - 1) - beta * (positive_steps - 1) * alpha ** (
        positive_steps - 2
    ).clip(0)
    weights = slope / (slope @ slope)
    sampling_error = (inside @ weights).std() / np.sqrt(len(inside))
    propagated_error = beta_error * (weights @ (1 - alpha ** (positive_steps - 1)))
    return DecayFit(
        walks=len(inside),
        beta=beta,
        beta_error=beta_error,
        alpha=round(alpha, 5),
        alpha_error=float(np.hypot(sampling_error, propagated_error)),
        share=[1.0, *fractions.tolist()],
        fit=[1.0, *compute_decay(positive_steps, alpha, beta).tolist()],
    )

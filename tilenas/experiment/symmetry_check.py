"""A test of the declared symmetries against the validation rows, before anything trains on them."""

import dataclasses
from typing import Any

import numpy as np

from tilenas.core.grid import Grid
from tilenas.core.symmetry import get_views, sample_symmetries, transform_designs
from tilenas.core.task import TrainingData
from tilenas.datasets.splits import sample_balanced_rows
from tilenas.utils.errors import InputError

_MAX_ROWS = 4000
_MAX_VALUES = 2_000_000
_MIN_ROWS = 30
_MIN_Z_SCORE = 4.0
_MIN_LOST_SKILL = 0.3  # as a fraction of the reference model's gain over predicting the mean
_MAX_ORIENTATION_EVIDENCE = 0.15  # |P(transformed) - 0.5| up to which a design is typical either way


def check_symmetries(data: TrainingData) -> None:
    """Raise `InputError` for a declared symmetry that the validation rows contradict.

    A small forest is fitted without augmentation. If the symmetry holds, its loss on a transformed
    validation row has the same distribution as on the original, which a paired test checks.
    """
    grid = data.grid
    if not grid.symmetries:
        return
    row_limit = min(_MAX_ROWS, max(200, _MAX_VALUES // data.train.designs[0].size))
    train, validation = (
        sample_balanced_rows(rows, data.target, row_limit) for rows in (data.train, data.validation)
    )
    train_targets, targets = (data.target.to_estimates(rows.labels) for rows in (train, validation))
    forest = _fit_forest(train.designs, train_targets)

    def compute_losses(designs: np.ndarray, signs: np.ndarray | float = 1.0) -> np.ndarray:
        return np.square(_predict(forest, designs) * signs - targets).sum(1)

    losses = compute_losses(validation.designs)
    skills = np.square(train_targets.mean(0) - targets).sum(1) - losses
    for name in grid.symmetries:
        transformed = _apply_symmetry(validation.designs, grid, name)
        is_mirror = name != "shift" and get_views(grid, (name,)).is_mirrored[1]
        increases = compute_losses(transformed, data.target.get_mirror_signs() if is_mirror else 1.0) - losses
        if not _is_significant(increases, skills):
            continue
        # Designs stored in a preferred orientation also score worse when transformed, even if the symmetry
        # holds. Only rows that are typical in both orientations are evidence.
        both = np.concatenate([train.designs, _apply_symmetry(train.designs, grid, name)])
        discriminator = _fit_forest(both, np.repeat([0.0, 1.0], len(train)))
        evidence = [_predict(discriminator, each)[:, 0] - 0.5 for each in (validation.designs, transformed)]
        typical = np.abs(evidence).max(0) < _MAX_ORIENTATION_EVIDENCE
        if _is_significant(increases[typical], skills[typical]):
            raise InputError(
                f"the validation rows contradict the declared symmetry {name}: it raises a reference "
                f"model's squared error from {losses.mean():.3g} to {(losses + increases).mean():.3g}; "
                "remove it from --data.symmetries"
            )


def _is_significant(increases: np.ndarray, skills: np.ndarray) -> bool:
    if len(increases) < _MIN_ROWS:
        return False
    standard_error = increases.std() / np.sqrt(len(increases))
    return bool(increases.mean() > max(_MIN_Z_SCORE * standard_error, _MIN_LOST_SKILL * skills.mean()))


def _apply_symmetry(designs: np.ndarray, grid: Grid, name: str) -> np.ndarray:
    """Each design under the generator `name`, or for "shift" under a random shift."""
    grid = dataclasses.replace(grid, symmetries=(name,))
    _, shifts = sample_symmetries(grid, len(designs), np.random.default_rng(0))
    return transform_designs(
        designs, grid, get_views(grid), np.full(len(designs), int(name != "shift")), shifts
    )


def _compute_features(designs: np.ndarray) -> np.ndarray:
    """Each cell, and its contrast with the next cell along each axis, which trees would not find alone."""
    cells = designs.astype(np.float32)
    contrasts = [np.abs(cells - np.roll(cells, 1, axis)) for axis in (-2, -1)]
    return np.stack([cells, *contrasts], 1).reshape(len(designs), -1)


def _fit_forest(designs: np.ndarray, targets: np.ndarray) -> Any:
    from sklearn.ensemble import ExtraTreesRegressor

    forest = ExtraTreesRegressor(
        40, min_samples_leaf=3, max_leaf_nodes=400, max_features=min(32, designs[0].size), random_state=0
    )
    return forest.fit(_compute_features(designs), targets[:, 0] if targets.shape[1:] == (1,) else targets)


def _predict(forest: Any, designs: np.ndarray) -> np.ndarray:
    return forest.predict(_compute_features(designs)).reshape(len(designs), -1)

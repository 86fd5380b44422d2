"""Stratified splits that never separate a design from its duplicates or symmetric copies."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tilenas.core.grid import Grid
from tilenas.core.symmetry import compute_orbit_keys
from tilenas.core.target import Target
from tilenas.core.task import Split, Task


def assign_splits(keys: np.ndarray, strata: np.ndarray, fractions: Sequence[float], seed: int) -> np.ndarray:
    """The split index (0 to len(fractions) - 1) of each row. Rows with equal `keys` stay together.

    Each stratum is divided by `fractions`, as nearly as whole groups allow, and if possible
    reaches every split.
    """
    _, first_row, group_of_row, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    order = np.random.default_rng(seed).permutation(len(sizes))
    ordered_strata = strata[first_row[order]]
    bounds = np.cumsum(fractions)[:-1] / np.sum(fractions)
    split_of_group = np.empty(len(sizes), np.int64)
    for stratum in np.unique(ordered_strata):
        groups = order[ordered_strata == stratum]
        cumulative_sizes = np.cumsum(sizes[groups])
        cuts = np.searchsorted(cumulative_sizes - sizes[groups] / 2, bounds * cumulative_sizes[-1])
        if len(groups) >= len(fractions):
            rank = np.arange(1, len(fractions))
            cuts = np.maximum.accumulate(np.clip(cuts - rank, 0, len(groups) - len(fractions))) + rank
        split_of_group[groups] = np.searchsorted(cuts, np.arange(len(groups)), side="right")
    return split_of_group[group_of_row]


def split_rows(rows: Split, grid: Grid, target: Target, fractions: Sequence[float], seed: int) -> list[Split]:
    """Divide `rows` into one split for each of `fractions`; each keeps the rows' order."""
    keys = compute_orbit_keys(rows.designs, grid)
    split_indices = assign_splits(keys, target.get_strata(rows.labels), fractions, seed)
    return [rows.take(split_indices == index) for index in range(len(fractions))]


def sample_balanced_rows(rows: Split, target: Target, max_rows: int) -> Split:
    """At most `max_rows` rows, with equally many from each sampling group that has enough."""
    if len(rows) <= max_rows:
        return rows
    order = np.random.default_rng(0).permutation(len(rows))
    groups = target.get_sampling_groups(rows.labels)[order]
    distinct = np.unique(groups)
    kept = [order[groups == group][: max(1, max_rows // len(distinct))] for group in distinct]
    return rows.take(np.sort(np.concatenate(kept)))


def cap_training_rows(task: Task, max_rows: int) -> Task:
    """The task with a stratified sample of about `max_rows` of its training rows."""
    rows, strata = task.train, task.target.get_strata(task.train.labels)
    if len(rows) <= max_rows:
        return task
    is_kept = assign_splits(np.arange(len(rows)), strata, (max_rows, len(rows) - max_rows), 0) == 0
    train = rows.take(is_kept)
    return dataclasses.replace(task, train=train, target=task.target.refit(train.labels))

"""Small tasks whose labels follow a known rule."""

import numpy as np

from tilenas.core.categorical import Categorical
from tilenas.core.grid import Grid
from tilenas.core.learner import StageContext
from tilenas.core.task import Split, Task
from tilenas.datasets.splits import split_rows


def make_task(designs, labels, grid):
    target = Categorical(tuple(map(str, range(labels.max() + 1))))
    splits = split_rows(Split(designs, labels.astype(np.int64)), grid, target, (70, 15, 15), 0)
    return Task("synthetic", "user", grid, target, *splits)


def make_brightness_task(rows=5, columns=5, channels=1, classes=2, count=400, seed=0, **grid_settings):
    """The class sets the designs' mean, which any model can learn."""
    grid = Grid(rows, columns, channels, **grid_settings)
    labels = np.arange(count) % classes
    noise = np.random.default_rng(seed).normal(size=(count, *grid.shape))
    return make_task((noise.T + labels - labels.mean()).T.astype(np.float32), labels, grid)


def make_stripes_task(spacing, count=1500):
    """3x3 values, `spacing` apart, constant along one diagonal or the other: only neighbours tell which."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 2
    stripes = rng.normal(size=(count, 3))[:, np.add.outer(range(3), range(3)) % 3]
    designs = np.where(labels[:, None, None], stripes, stripes[:, ::-1])
    designs = np.kron(designs, np.pad([[1]], (0, spacing - 1)))
    return make_task(
        designs.astype(np.float32), labels, Grid(*designs.shape[1:], periodic=True, symmetries=("shift",))
    )


def make_context(budget, checkpoint_directory, seed=0):
    return StageContext("test", budget, seed, "cpu", checkpoint_directory)

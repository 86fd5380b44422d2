"""The mechanical metamaterial M1 (van Mastrigt et al., arXiv:2202.03049), labelled exactly."""

import math

import numpy as np

from tilenas.core.categorical import Categorical
from tilenas.core.grid import Grid
from tilenas.core.task import Split, Task
from tilenas.datasets.mechanical.constants import CLASS_NAMES, M1_ROW_COUNT, M1_SHAPE, SPLIT_FRACTIONS
from tilenas.datasets.splits import split_rows
from tilenas.utils.errors import require_at_least


def load_m1(seed: int = 0) -> Task:
    """All 32,768 binary 3x5 grids; C where each cell is its row's flag XOR its column's."""
    require_at_least(0, seed=seed)
    grid = Grid(*M1_SHAPE, tiles=(0, 1), symmetries=("mirror-up-down", "mirror-left-right"))
    target = Categorical(CLASS_NAMES)
    bits = np.arange(M1_ROW_COUNT)[:, None] >> np.arange(math.prod(M1_SHAPE)) & 1
    designs = bits.astype(np.uint8).reshape(-1, *M1_SHAPE)
    rows = Split(designs, _compute_labels(designs))
    train, validation, test = split_rows(rows, grid, target, SPLIT_FRACTIONS, seed)
    return Task("m1", "exact", grid, target, train, validation, test, _compute_labels)


def _compute_labels(designs: np.ndarray) -> np.ndarray:
    differs_from_first_row = designs != designs[:, :1]
    return (differs_from_first_row == differs_from_first_row[:, :, :1]).all((1, 2)).astype(np.int64)

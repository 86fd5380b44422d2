import numpy as np
import pytest
import torch

from tilenas.core.grid import Grid
from tilenas.core.symmetry import Views, compute_orbit_keys, get_views, sample_symmetries, transform_designs
from tilenas.datasets.splits import assign_splits

CORNERS = Grid(
    5, 5, tiles=(0, 1, 2, 3), corners=True, periodic=True,
    symmetries=("quarter-turn", "mirror-left-right", "shift"),
)  # fmt: skip
MIRRORS = Grid(7, 5, channels=2, symmetries=("mirror-up-down", "mirror-left-right"))


def make_designs(grid, count=200):
    return np.random.default_rng(0).integers(4, size=(count, *grid.shape), dtype=np.uint8)


def test_corner_tiles_rotate_and_mirror_with_the_design():
    designs = make_designs(CORNERS)
    second = np.ones(len(designs), int)
    rotated = transform_designs(designs, CORNERS, get_views(CORNERS, ("quarter-turn",)), second)
    mirrored = transform_designs(designs, CORNERS, get_views(CORNERS, ("mirror-left-right",)), second)
    assert np.array_equal(rotated, (np.rot90(designs, -1, (1, 2)) + 1) % 4)
    assert np.array_equal(mirrored, np.array([1, 0, 3, 2])[designs[:, :, ::-1]])


@pytest.mark.parametrize(("grid", "order"), [(CORNERS, 8), (MIRRORS, 4), (Grid(3, 3), 1)])
def test_generators_close_to_a_group(grid, order):
    assert len(np.unique(get_views(grid).cells, axis=0)) == order


@pytest.mark.parametrize("grid", [CORNERS, MIRRORS])
def test_numpy_and_torch_agree_and_orbit_keys_ignore_the_symmetry(grid):
    designs = make_designs(grid)
    symmetries = sample_symmetries(grid, len(designs), np.random.default_rng(1))
    transformed = transform_designs(designs, grid, get_views(grid), *symmetries)
    group = Views(*map(torch.from_numpy, get_views(grid)))
    assert np.array_equal(
        transformed, transform_designs(torch.from_numpy(designs), grid, group, *torch.from_numpy(symmetries))
    )
    assert not np.array_equal(transformed, designs)
    assert np.array_equal(compute_orbit_keys(transformed, grid), compute_orbit_keys(designs, grid))
    assert len(np.unique(compute_orbit_keys(designs, grid))) == len(designs)


def test_splits_keep_groups_whole_and_reach_rare_classes():
    keys = np.r_[np.arange(1000) // 2, 1000, 1001, 1002]
    labels = np.r_[np.zeros(1000, int), 1, 1, 1]
    split_indices = assign_splits(keys, labels, (0.7, 0.15, 0.15), seed=0)
    assert np.array_equal(split_indices[:1000:2], split_indices[1:1000:2])
    assert np.bincount(split_indices[:1000]).tolist() == [700, 150, 150]
    assert sorted(split_indices[1000:]) == [0, 1, 2]

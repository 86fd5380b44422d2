"""Reproducible 16x16 layouts of the four SUTD-PRCM families (Zhang et al., arXiv:2203.00002).

These generators differ from the authors' `generate_pattern/`; `docs/metasurfaces.md` compares the two.
Any change to a generator changes the shipped peak indices, which must then be regenerated.
"""

from collections.abc import Callable
from itertools import count

import numpy as np

from tilenas.core.grid import Grid
from tilenas.core.symmetry import compute_orbit_keys
from tilenas.datasets.metasurface.constants import FAMILIES, SIDE, Family
from tilenas.utils.errors import require_at_least, require_positive
from tilenas.utils.limits import MAX_SAMPLES, MAX_VALUES, require_at_most
from tilenas.utils.recipes import make_unknown_name_error

GRID = Grid(SIDE, SIDE, tiles=(0, 1), symmetries=("mirror-up-down", "mirror-left-right"))

_BLOCK_SIZE = 2048
_VERTEX_COUNT = 12
_MAX_SHAPE_COUNT = 96
_UPRIGHT_SHAPES = [
    [[1, 1, 1], [1, 1, 1], [1, 1, 1]],  # square
    [[0, 1, 0], [1, 1, 1], [0, 1, 0]],  # cross
    [[0, 1, 0], [1, 1, 1], [0, 0, 0]],  # triangle
    [[1, 0, 1], [1, 1, 1], [0, 0, 0]],  # U
    [[1, 0, 1], [1, 1, 1], [1, 0, 1]],  # H
]
_SHAPES = np.array([np.rot90(shape, rotation) for shape in _UPRIGHT_SHAPES for rotation in range(4)])


def generate_layouts(family: Family, samples: int, seed: int = 0) -> np.ndarray:
    """The first (samples, 16, 16) uint8 layouts of the seed's sequence; 1 is copper.

    No layout repeats or mirrors an earlier one. The sequence uses a bit generator's raw output,
    which numpy keeps stable across versions, unlike that of `Generator`.
    """
    if family not in FAMILIES:
        raise make_unknown_name_error("family", family, FAMILIES)
    require_positive(samples=samples)
    require_at_most(MAX_SAMPLES, samples=samples)
    require_at_most(MAX_VALUES, **{"samples x pixels": samples * SIDE**2})
    require_at_least(0, seed=seed)
    layouts = np.empty((samples, SIDE, SIDE), np.uint8)
    seen_keys: set[int] = set()
    filled_count, block_indices = 0, count()
    while filled_count < samples:
        block = _GENERATORS[family](np.random.PCG64([seed, FAMILIES.index(family), next(block_indices)]))
        if family != "rdn":  # a collision of 256 random bits is negligibly rare
            block = block[_find_unseen_indices(compute_orbit_keys(block, GRID).tolist(), seen_keys)]
        layouts[filled_count : filled_count + len(block)] = block[: samples - filled_count]
        filled_count += len(block)
    return layouts


def _find_unseen_indices(keys: list[int], seen_keys: set[int]) -> list[int]:
    rows = []
    for row, key in enumerate(keys):
        if key not in seen_keys:
            seen_keys.add(key)
            rows.append(row)
    return rows


def _sample_uniform(bit_generator: np.random.PCG64, low: float, high: float, column_count: int) -> np.ndarray:
    return (
        low
        + (high - low) * (bit_generator.random_raw((_BLOCK_SIZE, column_count)) >> np.uint64(11)) / 2.0**53
    )


def _generate_random_layouts(bit_generator: np.random.PCG64) -> np.ndarray:
    words = bit_generator.random_raw(_BLOCK_SIZE * SIDE * SIDE // 64).astype("<u8")
    return np.unpackbits(words.view(np.uint8)).reshape(-1, SIDE, SIDE)


def _generate_polygons(bit_generator: np.random.PCG64) -> np.ndarray:
    return _filter_connected(_rasterise_polygons(_sample_uniform(bit_generator, 4.5, 10.5, _VERTEX_COUNT)))


def _generate_rings(bit_generator: np.random.PCG64) -> np.ndarray:
    outer = _sample_uniform(bit_generator, 5, 10, _VERTEX_COUNT)
    inner = (
        outer
        * _sample_uniform(bit_generator, 0.01, 0.9, 1)
        * _sample_uniform(bit_generator, 0.6, 1, _VERTEX_COUNT)
    )
    return _filter_connected(_rasterise_polygons(outer) & ~_rasterise_polygons(inner))


def _rasterise_polygons(radii: np.ndarray) -> np.ndarray:
    """The pixels whose centres lie in polygons with vertices at `radii` on evenly spread rays."""
    sector_angle = 2 * np.pi / _VERTEX_COUNT
    x, y = np.mgrid[:SIDE, :SIDE].reshape(2, -1) - (SIDE - 1) / 2
    rotation = np.arctan2(y, x) - sector_angle * np.arange(_VERTEX_COUNT)[:, None]
    angle_from_ray = np.abs((rotation + np.pi) % (2 * np.pi) - np.pi)
    # A pixel is a linear combination of its two adjacent rays, and inside if sum(coefficient / radius) <= 1.
    coefficients = (
        np.hypot(x, y) * np.sin(np.clip(sector_angle - angle_from_ray, 0, None)) / np.sin(sector_angle)
    )
    return (1 / radii @ coefficients <= 1).reshape(-1, SIDE, SIDE)


def _filter_connected(layouts: np.ndarray) -> np.ndarray:
    """The layouts whose metal is one 4-connected component."""
    from scipy import ndimage

    connectivity = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))
    components, _ = ndimage.label(layouts, connectivity)
    return layouts[np.diff(components.max((1, 2)), prepend=0) == 1].astype(np.uint8)


def _generate_patterns(bit_generator: np.random.PCG64) -> np.ndarray:
    """Sample up to 96 shapes at random locations, and keep each that overlaps no earlier one.

    Shapes may touch, as they do in the authors' picture. On its own none resonates below 12 GHz.
    """
    attempt_counts = _sample_uniform(bit_generator, 1, _MAX_SHAPE_COUNT + 1, 1).astype(int)
    shapes, tops, lefts = (
        _sample_uniform(bit_generator, 0, choice_count, _MAX_SHAPE_COUNT).astype(int)
        for choice_count in (len(_SHAPES), SIDE - 2, SIDE - 2)
    )
    # Each row of pixels is a bit mask.
    shape_rows = _SHAPES @ [1, 2, 4]
    rows, layout_indices = np.zeros((_BLOCK_SIZE, SIDE), np.int64), np.arange(_BLOCK_SIZE)[:, None]
    for attempt in range(_MAX_SHAPE_COUNT):
        shape = shape_rows[shapes[:, attempt]] << lefts[:, attempt, None]
        row_indices = layout_indices, tops[:, attempt, None] + np.arange(3)
        overlaps = (shape & rows[row_indices]).any(1, keepdims=True)
        rows[row_indices] |= shape * (~overlaps & (attempt < attempt_counts))
    return (rows[:, :, None] >> np.arange(SIDE) & 1).astype(np.uint8)


_GENERATORS: dict[Family, Callable[[np.random.PCG64], np.ndarray]] = {
    "rdn": _generate_random_layouts,
    "plg": _generate_polygons,
    "plr": _generate_rings,
    "ptn": _generate_patterns,
}

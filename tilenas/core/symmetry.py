"""Symmetries as permutations of cells and of tile values, which numpy and torch apply alike."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tilenas.core.grid import Grid

_GENERATORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mirror-up-down": np.flipud,
    "mirror-left-right": np.fliplr,
    "half-turn": lambda cells: np.rot90(cells, 2),
    "quarter-turn": lambda cells: np.rot90(cells, -1),
    "transpose": np.transpose,
}
_CORNERS = np.array([[0, 1], [3, 2]])
_CELLS_PER_CHUNK = 1 << 17


class Views(NamedTuple):
    """Rotations and mirrors of a design, the identity first.

    View g shows, in cell i, the design's cell `cells[g, i]`, with tile t renamed to `values[g, t]`.
    """

    cells: Any  # (G, rows * columns), numpy or torch
    values: Any  # (G, 4); used for corner tiles only

    @property
    def is_mirrored(self) -> Any:
        """(G,) bool: the views that reverse the order of the corners."""
        return (self.values[:, 1] - self.values[:, 0]) % 4 != 1


@cache
def get_views(grid: Grid, generators: tuple[str, ...] | None = None) -> Views:
    """The group that the grid's symmetries, or the given ones, generate; shifts aside."""
    names = grid.symmetries if generators is None else generators
    transformations = [_GENERATORS[name] for name in _GENERATORS if name in names]
    group = [(np.arange(grid.rows * grid.columns).reshape(grid.rows, grid.columns), _CORNERS)]
    for cells, corners in group:  # the list grows until it is closed
        for transformation in transformations:
            if not any(np.array_equal(transformation(corners), known) for _, known in group):
                group.append((transformation(cells), transformation(corners)))
    return Views(
        np.stack([cells.ravel() for cells, _ in group]),
        np.stack([_CORNERS.ravel()[np.argsort(corners.ravel())] for _, corners in group]),
    )


def get_remaining_views(grid: Grid, pooled: tuple[str, ...]) -> Views:
    """The views that a function must still be averaged over, if `pooled` already leaves it unchanged."""
    group, subgroup = get_views(grid), get_views(grid, pooled)
    first_of_coset: dict[bytes, int] = {}
    for view, cells in enumerate(group.cells):
        first_of_coset.setdefault(min(cells[inner].tobytes() for inner in subgroup.cells), view)
    chosen = list(first_of_coset.values())
    return Views(group.cells[chosen], group.values[chosen])


def get_view_signs(views: Views, mirror_signs: np.ndarray) -> np.ndarray | None:
    """(G, outputs) float32: each output's sign in each of the numpy `views`; None if all are 1."""
    signs = np.where(views.is_mirrored[:, None], mirror_signs, np.float32(1))
    return signs if (signs < 0).any() else None


def transform_designs(designs: Any, grid: Grid, group: Views, view: Any, shift: Any = None) -> Any:
    """Transform design n to view `view[n]`, rolled by `shift[n]` cells counted row by row.

    All arrays are numpy's or all are torch's; corner tiles come back as int64.
    """
    cells = group.cells[view]
    if shift is not None:
        row = (cells // grid.columns + shift[:, None] // grid.columns) % grid.rows
        cells = row * grid.columns + (cells + shift[:, None]) % grid.columns
    flat = designs.reshape(len(designs), grid.channels, -1)
    if isinstance(designs, np.ndarray):
        transformed = np.take_along_axis(flat, cells[:, None], 2)
    else:
        transformed = flat.gather(2, cells[:, None].expand(flat.shape))
    if grid.corners:
        transformed = group.values.reshape(-1)[4 * view[:, None, None] + transformed]
    return transformed.reshape(designs.shape)


def sample_symmetries(grid: Grid, shape: int | tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Uniform samples of the `view` and `shift` of `transform_designs`, stacked."""
    shifts = grid.rows * grid.columns if grid.shifts else 1
    return np.stack([rng.integers(count, size=shape) for count in (len(get_views(grid).cells), shifts)])


def compute_orbit_keys(designs: np.ndarray, grid: Grid) -> np.ndarray:
    """(N,) uint64, equal for duplicates and symmetric copies, and almost surely different otherwise."""
    group = get_views(grid)
    keys = np.full(len(designs), np.iinfo(np.uint64).max, np.uint64)
    step = max(1, _CELLS_PER_CHUNK // int(np.prod(grid.shape)))
    for start in range(0, len(designs), step):
        chunk = designs[start : start + step].reshape(-1, grid.channels, grid.rows * grid.columns)
        for cells, values in zip(*group, strict=True):
            transformed = values[chunk[:, :, cells]] if grid.corners else chunk[:, :, cells]
            np.minimum(
                keys[start : start + step], _hash_designs(transformed, grid), out=keys[start : start + step]
            )
    return keys


def _hash_designs(designs: np.ndarray, grid: Grid) -> np.ndarray:
    # Adding zero makes -0.0 and 0.0 one value.
    bits = (designs.astype(np.float32, order="C") + np.float32(0)).view(np.uint32).astype(np.uint64)
    if not grid.shifts:
        index = np.arange(bits[0].size, dtype=np.uint64).reshape(bits.shape[1:])
        return _mix_bits(bits + (index << np.uint64(32))).sum((1, 2))
    channel = np.arange(grid.channels, dtype=np.uint64)[:, None] << np.uint64(32)
    hashes = _mix_bits(bits + channel).sum(1).reshape(-1, grid.rows, grid.columns)
    # Each cell comes to hash the whole design as seen from there, so their sum ignores shifts.
    for axis in (1, 2):
        for doubling in range((hashes.shape[axis] - 1).bit_length()):
            hashes = _mix_bits(np.uint64(3) * hashes + np.roll(hashes, 1 << doubling, axis))
    return hashes.sum((1, 2))


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """Spread each input bit over the whole word, with the multipliers of SplitMix64."""
    for distance, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(distance))) * np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(31))

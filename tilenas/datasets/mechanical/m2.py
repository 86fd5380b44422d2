"""The mechanical metamaterial M2 (van Mastrigt et al., arXiv:2202.03049), labelled exactly."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tilenas import physics
from tilenas.core.auxiliary import AuxiliaryLabels
from tilenas.core.categorical import Categorical
from tilenas.core.continuous import Continuous
from tilenas.core.grid import Grid
from tilenas.core.symmetry import compute_orbit_keys
from tilenas.core.task import Split, Task
from tilenas.datasets.cache import load_or_generate_arrays
from tilenas.datasets.mechanical.constants import (
    CLASS_NAMES,
    M2_DEFAULT_K,
    M2_DEFAULT_SAMPLES,
    SPLIT_FRACTIONS,
)
from tilenas.datasets.splits import assign_splits
from tilenas.utils.errors import InputError, require_at_least, require_positive
from tilenas.utils.limits import MAX_SAMPLES, require_at_most
from tilenas.utils.progress import track_progress

M2Target = Literal["classification", "regression"]

TARGET = Categorical(CLASS_NAMES)
_TEST_SPLIT_INDEX = 2
_3X3_CELL_COUNT = 4**9
_CHUNK_SIZE = 1 << 18
_MIN_TEST_CELL_COUNT = 20
_TILES_OF_BYTE = (np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3).astype(np.uint8)

logger = logging.getLogger("tilenas")


@dataclass(frozen=True)
class _M2Variant:
    """The definition of one of the two M2 tasks.

    Attributes:
        is_compatible: Whether a cell is of class C, from the a and b of M(n) = a n + b.
        prefilter: A fast filter that removes cells which cannot be of class C.
        is_shift_invariant: Whether a cyclic shift of the cell preserves the label.
    """

    name: str
    is_compatible: Callable[[np.ndarray, np.ndarray], np.ndarray]
    prefilter: Callable[[np.ndarray], np.ndarray]
    is_shift_invariant: bool

    def build_grid(self, k: int) -> Grid:
        symmetries = ("quarter-turn", "mirror-left-right", *["shift"] * self.is_shift_invariant)
        return Grid(k, k, tiles=(0, 1, 2, 3), corners=True, periodic=True, symmetries=symmetries)

    def compute_labels(self, cells: np.ndarray) -> np.ndarray:
        return self.is_compatible(*physics.slope_and_offset(cells)).astype(np.int64)

    def build_rows(self, cells: np.ndarray, a: np.ndarray, b: np.ndarray) -> Split:
        auxiliary: dict[str, AuxiliaryLabels] = {"a": a.clip(0, 2).astype(np.int64)}
        if not self.is_shift_invariant:  # a shift changes b, so augmented cells would have wrong labels
            auxiliary["b"] = b.clip(1, 5).astype(np.int64) - 1
        return Split(cells, self.is_compatible(a, b).astype(np.int64), auxiliary)


_SLOPE_VARIANT = _M2Variant(
    "m2-i", lambda a, b: a > 0, lambda cells: cells[physics.count_strips(cells) > 0], True
)
_OFFSET_VARIANT = _M2Variant("m2-ii", lambda a, b: b > 1, lambda cells: cells, False)


def load_m2_i(
    k: int = M2_DEFAULT_K,
    samples: int = M2_DEFAULT_SAMPLES,
    seed: int = 0,
    min_compatible: int | None = None,
    target: M2Target | None = None,
) -> Task:
    """Uniform k x k cells; C where the number of zero modes grows with the tiling (a > 0)."""
    return _load_m2(_SLOPE_VARIANT, k, samples, seed, min_compatible, target)


def load_m2_ii(
    k: int = M2_DEFAULT_K,
    samples: int = M2_DEFAULT_SAMPLES,
    seed: int = 0,
    min_compatible: int | None = None,
    target: M2Target | None = None,
) -> Task:
    """Uniform k x k cells; C where the tiling has more than one mode apart from its strips (b > 1)."""
    return _load_m2(_OFFSET_VARIANT, k, samples, seed, min_compatible, target)


def generate_cells(k: int, seed: int, start: int, stop: int) -> np.ndarray:
    """Cells `start` to `stop` of the seed's uniform sequence, which at k = 3 is a permutation of all cells.

    numpy promises a stable stream for a bit generator's raw output, but not for `Generator.integers`.
    """
    bit_generator = np.random.PCG64([seed, k])
    words_per_cell = -(-k * k // 32)
    if k == 3:
        words = np.argsort(bit_generator.random_raw(_3X3_CELL_COUNT), kind="stable")[start:stop].astype(
            np.uint64
        )
    else:
        bit_generator.advance(start * words_per_cell)
        words = bit_generator.random_raw((stop - start) * words_per_cell)
    tiles = _TILES_OF_BYTE.view(np.uint32).take(words.astype("<u8", copy=False).view(np.uint8)).view(np.uint8)
    return np.ascontiguousarray(tiles.reshape(-1, 32 * words_per_cell)[:, : k * k]).reshape(-1, k, k)


def _load_m2(
    variant: _M2Variant, k: int, samples: int, seed: int, min_compatible: int | None, target: M2Target | None
) -> Task:
    if not 3 <= k <= 8:
        raise InputError(f"k must be from 3 to 8, got {k}")
    require_positive(samples=samples, min_compatible=min_compatible)
    require_at_most(MAX_SAMPLES // 100, min_compatible=min_compatible)
    require_at_least(0, seed=seed)
    if k == 3:
        samples = min(samples, _3X3_CELL_COUNT)
    grid, cache_key = variant.build_grid(k), f"k{k}-n{samples}-seed{seed}"
    rows = variant.build_rows(
        **load_or_generate_arrays(f"m2-{cache_key}", lambda: _generate_labelled_cells(k, samples, seed))
    )

    def compute_split_indices() -> dict[str, np.ndarray]:
        split_indices = assign_splits(
            compute_orbit_keys(rows.designs, grid), rows.labels, SPLIT_FRACTIONS, seed
        )
        return {"parts": split_indices.astype(np.uint8)}

    cache_name = f"{variant.name}-{cache_key}"
    split_indices = load_or_generate_arrays(f"{cache_name}-split", compute_split_indices)["parts"]
    if min_compatible:
        added = load_or_generate_arrays(
            f"{cache_name}-compatible{min_compatible}",
            lambda: _generate_compatible_cells(variant, rows, split_indices, seed, min_compatible),
        )
        split_indices = np.concatenate([split_indices, added.pop("parts")])
        rows = rows.join(variant.build_rows(**added))
    name = variant.name if k == M2_DEFAULT_K else f"{variant.name}-k{k}"
    _validate_compatible_counts(
        name, samples, _count_compatible_per_split(rows, split_indices), min_compatible
    )
    train, validation, test = (
        rows.take(split_indices == split_index) for split_index in range(len(SPLIT_FRACTIONS))
    )
    if target == "regression":
        return _build_mode_count_task(name, [train.designs, validation.designs, test.designs])
    return Task(name, "exact", grid, TARGET, train, validation, test, variant.compute_labels)


def _build_mode_count_task(name: str, split_cells: list[np.ndarray]) -> Task:
    """The a and b of M(n) = a n + b. A shift changes b, so it is no symmetry here."""
    train, validation, test = (Split(cells, _compute_slope_and_offset(cells)) for cells in split_cells)
    grid, target = (
        _OFFSET_VARIANT.build_grid(train.designs.shape[1]),
        Continuous.fit(train.labels, "ab", ["modes"] * 2),
    )
    return Task(f"{name}-modes", "exact", grid, target, train, validation, test, _compute_slope_and_offset)


def _compute_slope_and_offset(cells: np.ndarray) -> np.ndarray:
    return np.column_stack(physics.slope_and_offset(cells)).astype(np.float32)


def _generate_labelled_cells(k: int, samples: int, seed: int) -> dict[str, np.ndarray]:
    cells = np.empty((samples, k, k), np.uint8)
    a, b = np.empty((2, samples), np.int8)
    with track_progress(f"labelling {k}x{k} cells", samples) as advance:
        for start in range(0, samples, _CHUNK_SIZE):
            stop = min(start + _CHUNK_SIZE, samples)
            cells[start:stop] = generate_cells(k, seed, start, stop)
            a[start:stop], b[start:stop] = physics.slope_and_offset(cells[start:stop])
            advance(stop - start)
    return {"cells": cells, "a": a, "b": b}


def _generate_compatible_cells(
    variant: _M2Variant, rows: Split, split_indices: np.ndarray, seed: int, min_compatible: int
) -> dict[str, np.ndarray]:
    """The C cells that follow `rows` in the seed's sequence, until each split has its required count.

    The given rows keep their splits, so a model trained without these cells can be tested with them.
    """
    k = rows.designs.shape[1]
    grid = variant.build_grid(k)
    required_counts = np.ceil(
        np.round(min_compatible * np.array(SPLIT_FRACTIONS) / SPLIT_FRACTIONS[_TEST_SPLIT_INDEX], 6)
    ).astype(np.int64)
    missing_counts = (required_counts - _count_compatible_per_split(rows, split_indices)).clip(0)
    is_compatible = rows.labels == 1
    split_of_orbit = dict(
        zip(
            compute_orbit_keys(rows.designs[is_compatible], grid).tolist(),
            split_indices[is_compatible],
            strict=True,
        )
    )
    added_cells, added_split_indices = [rows.designs[:0]], [split_indices[:0]]
    start = len(rows)
    with track_progress("generating more C cells", int(missing_counts.sum())) as advance:
        while missing_counts.any() and len(
            cells := generate_cells(k, seed, start, start + min(start, _CHUNK_SIZE))
        ):
            start += len(cells)
            cells = variant.prefilter(cells)
            cells = cells[variant.compute_labels(cells) == 1]
            keys = compute_orbit_keys(cells, grid)
            # A key's low bits are uniform, so they determine the split of an unassigned orbit.
            hashed_split_indices = np.searchsorted(np.cumsum(SPLIT_FRACTIONS[:-1]), keys % 2**32 / 2**32)
            cell_split_indices = np.array(
                list(map(split_of_orbit.get, keys.tolist(), hashed_split_indices)), np.uint8
            )
            for split_index in range(len(SPLIT_FRACTIONS)):
                selected_rows = np.flatnonzero(cell_split_indices == split_index)[
                    : missing_counts[split_index]
                ]
                added_cells.append(cells[selected_rows])
                added_split_indices.append(cell_split_indices[selected_rows])
                missing_counts[split_index] -= len(selected_rows)
                advance(len(selected_rows))
    cells = np.concatenate(added_cells)
    a, b = physics.slope_and_offset(cells)
    return {"cells": cells, "a": a, "b": b, "parts": np.concatenate(added_split_indices)}


def _count_compatible_per_split(rows: Split, split_indices: np.ndarray) -> np.ndarray:
    return np.bincount(split_indices[rows.labels == 1], minlength=len(SPLIT_FRACTIONS))


def _validate_compatible_counts(
    name: str, samples: int, counts: np.ndarray, min_compatible: int | None
) -> None:
    hint = "raise --data.samples, or add C cells with --data.min_compatible 1000"
    if not counts.all():
        raise InputError(
            f"{name}: {samples:,} cells hold {counts.sum()} of class C, too few to split; {hint}"
        )
    if min_compatible and counts[_TEST_SPLIT_INDEX] < min_compatible:
        logger.warning(
            "%s: every C cell is in use, and the test split has %d of them", name, counts[_TEST_SPLIT_INDEX]
        )
    elif not min_compatible and counts[_TEST_SPLIT_INDEX] < _MIN_TEST_CELL_COUNT:
        logger.warning(
            "%s: scores are imprecise with %d C cells in the test split; %s",
            name,
            counts[_TEST_SPLIT_INDEX],
            hint,
        )

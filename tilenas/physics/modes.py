"""Exact zero-mode counts of the M2 metamaterial (van Mastrigt et al., arXiv:2202.03049).

The paper factorises a rigidity matrix with six unknowns a block. Solving the linkage by hand leaves one
unknown for each row and each column: the floppy corner of block (r, c) opens by `u[r] - v[c]`, and the floppy
corners that meet at the inner vertex between rows r, r + 1 and columns c, c + 1 require

    one or three corners    u = v for the row and column of the one block that differs
    a horizontal pair       v[c] = v[c + 1]
    a vertical pair         u[r] = u[r + 1]
    a diagonal pair         u[r] + u[r + 1] = v[c] + v[c + 1]

Each independent solution is a zero mode: the constant one opens no corner, and stands for the
counter-rotating squares that every design allows. docs/mechanical.md has the derivation.
"""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from tilenas.physics.cells import map_cells, to_corner_array
from tilenas.utils.errors import InputError

_PRIME = 2**31 - 1

# The blocks around a vertex whose floppy corner lies on it.
_NW, _NE, _SW, _SE = 1, 2, 4, 8


def count_modes(design: ArrayLike) -> int:
    """Zero modes of a lattice with open edges, not counting the three rigid motions.

    Args:
        design: (rows, columns) floppy corners: 0 top left, 1 top right, 2 bottom right, 3 bottom left.
    """
    design = to_corner_array(design, "design", ("rows", "columns"))
    return int(_count_tiling_modes(design[None], np.ones(1, np.int64))[0, 0])


def mode_scaling(cells: ArrayLike, n: ArrayLike = (2, 3, 4)) -> np.ndarray:
    """Zero modes of each unit cell tiled n x n, on all cores: (N, k, k) -> (N, len(n)) int64.

    Args:
        cells: Floppy corners, as for `count_modes`. Cells need not be square.
        n: The sizes of tiling, in unit cells.
    """
    cells = to_corner_array(cells, "cells", ("N", "k", "k"))
    sizes = np.asarray(n)
    if sizes.ndim != 1 or not sizes.size or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise InputError(f"n must list positive integers, such as (2, 3, 4), got {sizes.tolist()!r}")
    ascending, inverse_indices = np.unique(sizes.astype(np.int64), return_inverse=True)
    return map_cells(lambda chunk: _count_tiling_modes(chunk, ascending)[:, inverse_indices], cells)


def slope_and_offset(cells: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """a and b of M(n) = a n + b for each cell, from n = 3 and 4: at n = 2 some are not yet linear."""
    modes_at_3, modes_at_4 = mode_scaling(cells, (3, 4)).T
    return modes_at_4 - modes_at_3, modes_at_4 - 4 * (modes_at_4 - modes_at_3)


@njit(cache=True, nogil=True)
def _count_tiling_modes(cells: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each tiling contains the previous one, so `sizes` ascend and every vertex is visited once."""
    _, height, width = cells.shape
    # Unknown r is u[r], and unknown first_v + c is v[c].
    first_v, unknown_count = sizes[-1] * height, sizes[-1] * (height + width)
    counts = np.empty((len(cells), len(sizes)), np.int64)
    corner_masks = np.empty((height, width), np.uint8)
    parents = np.empty(unknown_count, np.int64)  # union-find forest of equal unknowns
    sum_parents = np.empty(unknown_count, np.int64)  # the same for the sums of an unknown and the next
    diagonals = np.empty((unknown_count, 2), np.int64)
    for index in range(len(cells)):
        _compute_corner_masks(cells[index], corner_masks)
        for unknown in range(unknown_count):
            parents[unknown] = sum_parents[unknown] = unknown
        merge_count = diagonal_count = 0
        visited_rows = visited_columns = 0
        for step in range(len(sizes)):
            rows, columns = sizes[step] * height, sizes[step] * width
            for i in range(height):
                for j in range(width):
                    corners = corner_masks[i, j]
                    if corners == 0 or corners == _NW | _NE | _SW | _SE:
                        continue
                    for u in range(i, rows - 1, height):
                        for c in range(j, columns - 1, width):
                            if u < visited_rows and c < visited_columns:
                                continue
                            v = first_v + c
                            if corners != _NW | _SE and corners != _NE | _SW:
                                first, second = _get_equal_unknowns(corners, u, v)
                                merge_count += _merge_sets(parents, first, second)
                            elif _merge_sets(sum_parents, u, v):
                                diagonals[diagonal_count, 0], diagonals[diagonal_count, 1] = u, v
                                diagonal_count += 1
            visited_rows, visited_columns = rows - 1, columns - 1
            free_count = rows + columns - merge_count
            counts[index, step] = free_count - _compute_rank(diagonals[:diagonal_count], parents, free_count)
    return counts


@njit(inline="always")
def _compute_corner_masks(cell: np.ndarray, corner_masks: np.ndarray) -> None:
    """Write the bit mask of the floppy corners on each block's bottom right vertex into `corner_masks`."""
    height, width = cell.shape
    for r in range(height):
        below = r + 1 if r + 1 < height else 0
        for c in range(width):
            right = c + 1 if c + 1 < width else 0
            corner_masks[r, c] = (
                _NW * (cell[r, c] == 2)
                + _NE * (cell[r, right] == 3)
                + _SW * (cell[below, c] == 1)
                + _SE * (cell[below, right] == 0)
            )


@njit
def _get_equal_unknowns(corners: int, u: int, v: int) -> tuple[int, int]:
    """The two unknowns that a vertex makes equal, given those of its north-west block."""
    # All four openings always balance, so a mask and its complement give the same constraint.
    if corners & _NW:
        corners ^= _NW | _NE | _SW | _SE
    if corners == _SW | _SE:
        return v, v + 1
    if corners == _NE | _SE:
        return u, u + 1
    return u + (corners in (_SW, _SE)), v + (corners in (_NE, _SE))


@njit
def _find_root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@njit
def _merge_sets(parents: np.ndarray, first: int, second: int) -> bool:
    """Merge the sets of two nodes, and return whether they were distinct."""
    first, second = _find_root(parents, first), _find_root(parents, second)
    parents[max(first, second)] = min(first, second)
    return first != second


@njit
def _compute_rank(diagonals: np.ndarray, parents: np.ndarray, free_count: int) -> int:
    """Rank of the diagonal pairs' equations in the `free_count` distinct unknowns.

    Elimination modulo a prime needs no tolerance. By Hadamard's bound the prime exceeds every minor of
    order 20 or less; a larger one would have to be a multiple of it to give a wrong rank.
    """
    if free_count == 1 or len(diagonals) == 0:
        return 0
    column_of = np.full(len(parents), -1)
    pivot_rows = np.zeros((free_count + 1, free_count), np.int64)  # row p starts at column p, or is zero
    row = pivot_rows[free_count]
    columns = rank = 0
    for diagonal in range(len(diagonals)):
        for term in range(4):
            root = _find_root(parents, diagonals[diagonal, term // 2] + term % 2)
            if column_of[root] < 0:
                column_of[root] = columns
                columns += 1
            row[column_of[root]] += 1 if term < 2 else -1
        for p in range(columns):
            factor, pivot = row[p], pivot_rows[p, p]
            if factor and pivot:
                for j in range(p, columns):
                    row[j] = (pivot * row[j] - factor * pivot_rows[p, j]) % _PRIME
            elif factor:
                for j in range(p, columns):
                    pivot_rows[p, j], row[j] = row[j], 0
                rank += 1
    return rank

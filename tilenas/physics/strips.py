"""The strip rules of van Mastrigt et al.: the slope a of an M2 cell, read from its pattern with no mechanics.

A band of whole rows, wrapping around, carries a mode when every vertex holds an even number of the band's
floppy corners, and no line of vertices has both a lone vertical pair and a lone diagonal pair. So does such a
band of columns. Four corners on one vertex count as two pairs of whichever kind fits, a case that the paper's
wording leaves out.
"""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from tilenas.physics.cells import map_cells, to_corner_array

# Bit flags of a line of vertices. Blocks lie before and after it: above and below, or left and right.
_ODD_BEFORE, _ODD_AFTER, _ODD_TOTAL, _STRAIGHT_PAIR, _DIAGONAL_PAIR = 1, 2, 4, 8, 16


def _compute_vertex_flags(corners: int) -> int:
    """The flags of a vertex, from its floppy corners as bits: two before the line, then the two after it."""
    before, after = corners & 3, corners >> 2
    odd_before, odd_after = before in (1, 2), after in (1, 2)
    if odd_before and odd_after:
        return _ODD_BEFORE | _ODD_AFTER | (_STRAIGHT_PAIR if before == after else _DIAGONAL_PAIR)
    return odd_before * (_ODD_BEFORE | _ODD_TOTAL) | odd_after * (_ODD_AFTER | _ODD_TOTAL)


_VERTEX_FLAGS = np.array([_compute_vertex_flags(corners) for corners in range(16)], np.uint8)


def count_strips(cells: ArrayLike) -> np.ndarray:
    """How many bands carry a mode and cannot be split, which is the slope a: (N, k, k) -> (N,) int64."""
    return map_cells(_count_strips, to_corner_array(cells, "cells", ("N", "k", "k")))


@njit(cache=True, nogil=True)
def _count_strips(cells: np.ndarray) -> np.ndarray:
    _, height, width = cells.shape
    counts = np.empty(len(cells), np.int64)
    row_lines, column_lines = np.empty(height, np.uint8), np.empty(width, np.uint8)
    for index in range(len(cells)):
        column_lines[:] = 0
        for r in range(height):
            line = 0
            # Index -1 wraps around, as the cell is periodic.
            for c in range(width):
                north_west, north_east = cells[index, r - 1, c - 1] == 2, cells[index, r - 1, c] == 3
                south_west, south_east = cells[index, r, c - 1] == 1, cells[index, r, c] == 0
                line |= _VERTEX_FLAGS[north_west + 2 * north_east + 4 * south_west + 8 * south_east]
                column_lines[c] |= _VERTEX_FLAGS[
                    north_west + 2 * south_west + 4 * north_east + 8 * south_east
                ]
            row_lines[r] = line
        counts[index] = _count_bands(row_lines) + _count_bands(column_lines)
    return counts


@njit
def _count_bands(lines: np.ndarray) -> int:
    """From each line at which a band can start, follow it to the first at which it can end."""
    bands = 0
    for start in range(len(lines)):
        if lines[start] & _ODD_AFTER:
            continue
        for depth in range(1, len(lines) + 1):
            line = lines[start + depth - len(lines)]
            if not line & _ODD_BEFORE:
                bands += 1
                break
            if line & _ODD_TOTAL or (line & _STRAIGHT_PAIR and line & _DIAGONAL_PAIR):
                break
    return bands

"""Batched float32 matrix products, vectorised along the columns. Operands are read by stride, uncopied."""

from typing import Any

import numba
import numpy as np
from torch import Tensor

from tilenas.kernels.simd import (
    CACHE_LINE,
    FLOAT,
    LANES,
    VECTOR,
    add_outer,
    clamp_indices,
    fill_like,
    fma,
    inlined,
    load,
    make_range,
    prefetch,
    scale_indices,
    splat,
    store,
)
from tilenas.kernels.threads import get_thread_count, use_numba_threads

# Two accumulator vectors for each row stay in registers, of which AVX-512 has twice as many.
_TILE_ROWS = 8 if LANES == 16 else 6


def multiply_batched(out: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """out[i] = left[i] @ right[i]. The rows of `out` and `right` must be contiguous multiples of `LANES`.

    One thread computes each element, so the result is bit-identical for any thread count.
    """
    # The address of each operand, and its byte strides between matrices, rows and columns.
    layouts = tuple(
        (operand.data_ptr(), *(FLOAT * stride for stride in operand.stride()))
        for operand in (out, left, right)
    )
    sizes = *left.shape, out.shape[2] * FLOAT
    tile_count = -(-sizes[1] // _TILE_ROWS) * -(-sizes[3] // (2 * VECTOR))
    if (threads := get_thread_count(tile_count)) <= 1:
        _multiply_tiles(layouts, sizes, 0, tile_count)
    else:
        with use_numba_threads(threads):
            _multiply_in_parallel(layouts, sizes, np.arange(threads + 1) * tile_count // threads)
    return out


@inlined
def _get_addresses(layout: Any, matrix: int, rows: Any, offsets: Any) -> Any:
    return add_outer(scale_indices(layout[0] + matrix * layout[1], layout[2], rows), offsets)


@inlined
def _multiply_tile(layouts: Any, depth: int, matrix: int, rows: Any, offsets: Any) -> None:
    out, left, right = layouts
    targets, factors = _get_addresses(out, matrix, rows, offsets), _get_addresses(left, matrix, rows, 0)
    total = fill_like(targets, 0.0)
    right_row, column = right[0] + matrix * right[1], 0
    end = right_row + depth * right[2]
    while right_row != end:
        total = fma(splat(add_outer(factors, column)), load(add_outer(right_row, offsets)), total)
        column += left[3]
        right_row += right[2]
    store(targets, total)


@inlined
def _prefetch_rows(layout: Any, matrix: int, rows: int, row_bytes: int, tile: int, tile_count: int) -> None:
    """Prefetch part `tile` of `tile_count` equal parts of a matrix."""
    stride = layout[2]
    if layout[3] > FLOAT:  # transposed
        rows, row_bytes, stride = row_bytes // FLOAT, rows * FLOAT, layout[3]
    for row in range(tile * rows // tile_count, (tile + 1) * rows // tile_count):
        start = layout[0] + matrix * layout[1] + row * stride
        for address in range(start, start + row_bytes, CACHE_LINE):
            prefetch(address)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _multiply_tiles(layouts: Any, sizes: Any, start: int, stop: int) -> None:
    """Compute the tiles from `start` to `stop` of every product."""
    matrix_count, height, depth, row_bytes = sizes
    out, left, right = layouts
    tiles_per_row = -(-row_bytes // (2 * VECTOR))
    tile_count = tiles_per_row * -(-height // _TILE_ROWS)
    for matrix in range(matrix_count):
        for tile in range(start, stop):
            if matrix + 1 < matrix_count:
                _prefetch_rows(out, matrix + 1, height, row_bytes, tile, tile_count)
                _prefetch_rows(left, matrix + 1, height, depth * FLOAT, tile, tile_count)
                _prefetch_rows(right, matrix + 1, depth, row_bytes, tile, tile_count)
            rows = clamp_indices(tile // tiles_per_row * _TILE_ROWS, height, _TILE_ROWS)
            column = tile % tiles_per_row * 2 * VECTOR
            if column + VECTOR < row_bytes:
                _multiply_tile(layouts, depth, matrix, rows, make_range(column, VECTOR, 2))
            else:
                _multiply_tile(layouts, depth, matrix, rows, make_range(column, VECTOR, 1))


@numba.njit(cache=True, nogil=True, parallel=True)
def _multiply_in_parallel(layouts: Any, sizes: Any, tile_bounds: np.ndarray) -> None:
    # A parallel loop cannot capture a tuple of tuples.
    out, left, right = layouts
    for thread in numba.prange(len(tile_bounds) - 1):
        _multiply_tiles((out, left, right), sizes, tile_bounds[thread], tile_bounds[thread + 1])

"""Tables of the byte offset that each tap reads. They encode stride, dilation, padding and odd grids."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tilenas.kernels.primitives import Window
from tilenas.kernels.simd import FLOAT, VECTOR

OUT_OF_BOUNDS = -1
TILE = 4  # pixels
CHUNK = 96  # pixels; seven planes of this size stay in the L1 cache between taps
SPECIALISED_WIDTHS = (3, 5)  # the filter widths that have specialised routines


def compute_pitch(pixels: int) -> int:
    """The bytes of a plane: whole tiles, and one vector of margin that avoids cache set conflicts."""
    return (pixels + -pixels % TILE + 1) * VECTOR


def compute_sources(window: Window, rows: int, columns: int) -> np.ndarray:
    """(output pixels, taps): the input pixel that each tap reads, or `OUT_OF_BOUNDS`."""

    if window.blended_padding:
        inner, wrapped = (
            compute_sources(window._replace(periodic=each, blended_padding=False), rows, columns)
            for each in (False, True)
        )
        return np.hstack([inner, np.where(inner == OUT_OF_BOUNDS, wrapped, OUT_OF_BOUNDS)])

    def compute_axis_sources(size: int, count: int) -> np.ndarray:
        taps = np.arange(count) * window.dilation - window._replace(size=count).margins[0]
        coordinates = np.arange(0, size, window.stride)[:, None] + taps
        return (
            coordinates % size
            if window.periodic
            else np.where((coordinates >= 0) & (coordinates < size), coordinates, OUT_OF_BOUNDS)
        )

    row, column = map(compute_axis_sources, (rows, columns), window.shape)
    row, column = row[:, None, :, None], column[None, :, None, :]
    return np.where(
        (row == OUT_OF_BOUNDS) | (column == OUT_OF_BOUNDS), OUT_OF_BOUNDS, row * columns + column
    ).reshape(-1, window.taps)


def _compute_directed_sources(
    window: Window, rows: int, columns: int, transposed: bool
) -> tuple[np.ndarray, int]:
    """The source table of a convolution or of its transpose, and its number of input pixels."""
    table = compute_sources(window, rows, columns)
    if not transposed:
        return table, rows * columns
    pixel, tap = np.nonzero(table != OUT_OF_BOUNDS)
    inverse = np.full((rows * columns, window.taps), OUT_OF_BOUNDS)
    inverse[table[pixel, tap], tap] = pixel
    return inverse, len(table)


@cache
def list_neighbours(window: Window, rows: int, columns: int, tap_index: int | None = None) -> np.ndarray:
    """For each output pixel, a count and that many offsets: of the whole window, or of tap `tap_index`."""
    table = compute_sources(window, rows, columns)[:, slice(None) if tap_index is None else [tap_index]]
    lists = [line[line != OUT_OF_BOUNDS] * VECTOR for line in table]
    return np.concatenate([[len(offsets), *offsets] for offsets in lists]).astype(np.uint32)


@cache
def list_resize_sources(before: tuple[int, int], after: tuple[int, int]) -> np.ndarray:
    """A `list_neighbours` table from shape `before` to `after`. Each axis is kept, or is 1 in either."""
    offsets = np.arange(before[0] * before[1]).reshape(before) * VECTOR
    offsets = np.broadcast_to(offsets, tuple(map(max, before, after)))
    lists = (offsets.T if after[0] == 1 < after[1] else offsets).reshape(after[0] * after[1], -1)
    return np.insert(lists, 0, lists.shape[1], axis=1).ravel().astype(np.uint32)


class Taps(NamedTuple):
    """A depthwise convolution, tile by tile.

    Attributes:
        table: For each tile, its length in bytes and the offsets of its output pixels; then its lines.
            A line is the offset of `run_length` adjacent weights, and those of the pixels that they
            read: TILE + run_length - 1. Lines that are entirely out of bounds are omitted.
        cost: For two planes, the sum over lines of the greater of memory reads and multiply-adds.
    """

    table: np.ndarray
    run_length: int
    cost: int


@cache
def plan_depthwise(window: Window, rows: int, columns: int, transposed: bool = False) -> Taps:
    """The lowest-cost plan for a depthwise convolution, or for its transpose."""
    table, inputs = _compute_directed_sources(window, rows, columns, transposed)
    # Any pixels can form a tile; grouping equal out-of-bounds patterns omits the most lines.
    plans = [_plan_tiles(table, inputs, [np.lexsort((table == OUT_OF_BOUNDS).T[::-1])], run_length=1)]
    if window.stride == 1 and window.shape[1] in SPECIALISED_WIDTHS:
        # Pixels one dilation apart in a row read the same inputs, each with the next weight.
        grid = np.arange(inputs).reshape(rows, columns)[:, :: -1 if transposed else 1]
        chains = [row[start :: window.dilation] for row in grid for start in range(window.dilation)]
        plans.append(_plan_tiles(table, inputs, chains, run_length=window.shape[1]))
    return min(plans, key=lambda plan: plan.cost)


@cache
def plan_dense(window: Window, rows: int, columns: int, transposed: bool) -> tuple[np.ndarray, int]:
    """A dense convolution as a `Taps` table: tiles of three pixels, and from the given byte on, of two."""
    table, inputs = _compute_directed_sources(window, rows, columns, transposed)
    # Group pixels by out-of-bounds pattern; those with a unique pattern form one more group.
    _, patterns, counts = np.unique(table == OUT_OF_BOUNDS, axis=0, return_inverse=True, return_counts=True)
    patterns = np.where(counts[patterns] == 1, -1, patterns)
    groups = [np.flatnonzero(patterns == pattern) for pattern in np.unique(patterns)]
    ends = [max(len(group) - 2 * (-len(group) % 3), 0) for group in groups]
    triple_chains, pair_chains = zip(
        *(np.split(group, [end]) for group, end in zip(groups, ends, strict=True)), strict=True
    )
    triples, pairs = (
        _plan_tiles(table, inputs, triple_chains, 1, 3).table,
        _plan_tiles(table, inputs, pair_chains, 1, 2).table,
    )
    return np.concatenate([triples, pairs]), triples.nbytes


@cache
def plan_dense_gradient(window: Window, rows: int, columns: int) -> tuple[np.ndarray, int]:
    """For the gradient of a dense convolution's weight, a table and the number of chunks in it.

    For each chunk of output pixels and each tap, it has a length in bytes and pairs of offsets: of an
    output pixel, and of the input pixel that it reads.
    """
    table = compute_sources(window, rows, columns)
    chunks = np.array_split(np.arange(len(table)), -(-len(table) // CHUNK))
    words: list[Any] = []
    for pixels in chunks:
        for read in table[pixels].T:
            pairs = np.column_stack([pixels, read])[read != OUT_OF_BOUNDS] * VECTOR
            words += [[4 * (1 + pairs.size)], pairs.ravel()]
    return np.concatenate(words).astype(np.uint32), len(chunks)


def _plan_tiles(
    table: np.ndarray, inputs: int, chains: Sequence[np.ndarray], run_length: int, size: int = TILE
) -> Taps:
    """Divide `chains` of output pixels into tiles. Absent pixels read or write the plane's margin."""
    words: list[Any] = [[]]
    cost = 0
    for tile in (chain[start : start + size] for chain in chains for start in range(0, len(chain), size)):
        reads = np.full((table.shape[1] // run_length, size + run_length - 1), OUT_OF_BOUNDS)
        for index, pixel in enumerate(tile):
            reads[:, index : index + run_length] = table[pixel].reshape(-1, run_length)
        active_lines = np.flatnonzero((reads != OUT_OF_BOUNDS).any(1))
        offsets = np.where(reads == OUT_OF_BOUNDS, compute_pitch(inputs) - VECTOR, reads * VECTOR)
        lines = np.column_stack([active_lines * run_length * FLOAT, offsets[active_lines]])
        padding = [compute_pitch(len(table)) - VECTOR] * (size - len(tile))
        words += [[4 * (1 + size + lines.size), *(tile * VECTOR), *padding], lines.ravel()]
        cost += 3 * size + len(active_lines) * max(
            1 + 2 * run_length + 3 * reads.shape[1], 2 * size * run_length
        )
    return Taps(np.concatenate(words).astype(np.uint32), run_length, cost)

"""Input validation and multithreaded batching for the M2 labellers."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from tilenas.physics.cores import get_thread_count
from tilenas.utils.errors import InputError

_BLOCKS_PER_CHUNK = 1 << 16


def to_corner_array(values: ArrayLike, name: str, axes: tuple[str, ...]) -> np.ndarray:
    """`values` as contiguous uint8 floppy corners, with one dimension for each of `axes`."""
    expected = f"{name} must have shape ({', '.join(axes)})"
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{expected}, got rows of unequal length") from error
    if array.ndim != len(axes) or 0 in array.shape[-2:]:
        raise InputError(f"{expected}, got {array.shape}")
    if array.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold the numbers 0 to 3, got values of type {array.dtype}")
    if array.dtype != np.uint8 or array.max(initial=0) > 3:
        invalid_values = array[~np.isin(array, range(4))]
        if invalid_values.size:
            raise InputError(f"{name} must hold floppy corners 0 to 3, got {invalid_values[0]}")
    # With one array type for all callers, numba compiles each kernel once.
    return np.require(array, np.uint8, ["C_CONTIGUOUS", "WRITEABLE"])


def map_cells(kernel: Callable[[np.ndarray], np.ndarray], cells: np.ndarray) -> np.ndarray:
    """`kernel(cells)`, in chunks on numba's number of threads. The kernel must release the GIL.

    Unlike `prange`, chunks balance uneven work, compile in a fraction of the time and respond to Ctrl-C.
    """
    if cells.size <= _BLOCKS_PER_CHUNK:
        return kernel(cells)
    chunks = np.array_split(cells, min(len(cells), -(-cells.size // _BLOCKS_PER_CHUNK)))
    with ThreadPoolExecutor(get_thread_count()) as pool:
        return np.concatenate(list(pool.map(kernel, chunks)))

"""The solver's entry points: validation, batching and threading."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from tilenas.physics.cores import get_thread_count
from tilenas.physics.solver.cell import UnitCell
from tilenas.physics.solver.settings import SolverSettings
from tilenas.utils.errors import InputError, require_positive
from tilenas.utils.limits import MAX_VALUES, require_at_most

MAX_FREQUENCIES = 100_000
LAYOUTS_PER_JOB = 16


def reflect(
    layouts: ArrayLike,
    frequencies_ghz: ArrayLike,
    settings: SolverSettings | None = None,
    *,
    direct: bool = False,
    threads: int | None = None,
) -> np.ndarray:
    """Simulate the reflection of a normally incident wave whose electric field lies along axis 0.

    Args:
        layouts: (N, 16, 16), or any other square size; 1 is metal and 0 is bare substrate.
        frequencies_ghz: (F,) frequencies within the settings' band.
        settings: Substrate, pixel size, band and mesh; by default the SUTD-PRCM cell.
        direct: Solve the full system at each frequency, which is slow but needs no band and no margin.
        threads: How many cores to use; by default all, or NUMBA_NUM_THREADS. It never changes the result.

    Returns:
        (N, 2, F) complex r_xx and r_yx, with the phase of the metal's plane and time factor exp(+jwt).
    """
    return _simulate(layouts, frequencies_ghz, settings, direct, threads, polarisations=1)[:, :, 0]


def reflection_matrices(
    layouts: ArrayLike,
    frequencies_ghz: ArrayLike,
    settings: SolverSettings | None = None,
    *,
    direct: bool = False,
    threads: int | None = None,
) -> np.ndarray:
    """Like `reflect`, for both incident polarisations: (N, 2, 2, F), indexed [layout, out, in, frequency]."""
    return _simulate(layouts, frequencies_ghz, settings, direct, threads, polarisations=2)


def validate_layouts(layouts: ArrayLike) -> np.ndarray:
    """Return `layouts` as an array; raise `InputError` unless they are square and binary."""
    pixels = np.asarray(layouts)
    if pixels.ndim != 3 or pixels.shape[1] != pixels.shape[2] or not pixels.shape[1]:
        raise InputError(f"layouts must be square and stacked, such as (N, 16, 16), got {pixels.shape}")
    if (is_invalid := (pixels != 0) & (pixels != 1)).any():
        row = int(is_invalid.any((1, 2)).argmax())
        raise InputError(
            f"layouts must hold only 0 and 1, got {pixels[row][is_invalid[row]][0]} in layout {row}"
        )
    return pixels


def _simulate(
    layouts: ArrayLike,
    frequencies_ghz: ArrayLike,
    settings: SolverSettings | None,
    direct: bool,
    threads: int | None,
    polarisations: int,
) -> np.ndarray:

    from tilenas.physics.solver import methods

    require_positive(threads=threads)
    pixels, frequencies = validate_layouts(layouts), np.atleast_1d(np.asarray(frequencies_ghz, float))
    if frequencies.ndim != 1 or not frequencies.size or not np.isfinite(frequencies).all():
        raise InputError("frequencies_ghz must be a flat list of at least one finite frequency")
    require_at_most(MAX_FREQUENCIES, **{"the number of frequencies": len(frequencies)})
    value_count = len(pixels) * 2 * polarisations * len(frequencies)
    require_at_most(MAX_VALUES, **{"the number of reflection coefficients": value_count})
    cell = UnitCell(settings or SolverSettings(), pixels.shape[1])
    cell.settings.validate_mesh_size(cell.pixels)

    result = np.empty((len(pixels), 2, polarisations, len(frequencies)), complex)
    rows_per_job = LAYOUTS_PER_JOB if cell.pixels * cell.settings.refine <= 16 and not direct else 1
    # Each thread solves whole layouts. BLAS threads would compete with them, and change the rounding.
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        solve = (methods.build_direct_solver if direct else methods.build_sweep_solver)(cell, frequencies)

        def solve_batch(start: int) -> None:
            rows = slice(start, start + rows_per_job)
            responses = solve(cell.build_mesh(pixels[rows]))
            result[rows] = cell.compute_reflection(responses, frequencies)[:, :, :polarisations]

        with ThreadPoolExecutor(threads or get_thread_count()) as pool:
            list(pool.map(solve_batch, range(0, len(pixels), rows_per_job)))
    return result


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the BLAS that compiled kernels call, so that it is found)

    return ThreadpoolController()

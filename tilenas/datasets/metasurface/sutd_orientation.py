"""Decide by simulation whether a stored RDN layout has 1 or 0 for copper."""

import numpy as np

from tilenas.physics.solver.reflection import reflect
from tilenas.utils.progress import track_progress

_BATCH_SIZE = 1024
_LOG_OFFSET = 0.01


def find_upright_rows(layouts: np.ndarray, absorption: np.ndarray, frequencies_ghz: np.ndarray) -> np.ndarray:
    """(N,) bool: whether a layout's simulated spectrum is closer to `absorption` than its inverse's is.

    Args:
        layouts: (N, 16, 16) of 0 and 1, as stored.
        absorption: (N, F) stored 1 - |r_xx|.
        frequencies_ghz: (F,) frequencies of `absorption`.
    """
    upright = np.zeros(len(layouts), bool)
    with track_progress("simulating both readings of each layout", len(layouts)) as advance:
        for start in range(0, len(layouts), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            stored_error, inverted_error = (
                _compute_log_error(reading, absorption[rows], frequencies_ghz)
                for reading in (layouts[rows], 1 - layouts[rows])
            )
            upright[rows] = stored_error < inverted_error
            advance(len(stored_error))
    return upright


def _compute_log_error(
    layouts: np.ndarray, absorption: np.ndarray, frequencies_ghz: np.ndarray
) -> np.ndarray:
    """(N,) mean squared error of the logarithms; on a linear scale one shifted narrow peak dominates."""
    simulated = 1 - np.abs(reflect(layouts, frequencies_ghz)[:, 0])
    ratios = (simulated.clip(0) + _LOG_OFFSET) / (absorption.astype(float).clip(0) + _LOG_OFFSET)
    return np.mean(np.log(ratios) ** 2, axis=1)

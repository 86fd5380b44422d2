"""The thread count of the labellers and the solver."""

import numba


def get_thread_count() -> int:
    """The core count, or NUMBA_NUM_THREADS. `numba.get_num_threads` would reset torch's thread count."""
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]

"""Sets numba's thread count without changing torch's."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba
import torch

# Some numba threading layers are not re-entrant, and one run already uses all cores.
_pool_lock = threading.Lock()


def get_thread_count(work_item_count: int) -> int:
    """The minimum of torch's thread count, numba's pool size and `work_item_count`."""
    pool_size = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return min(torch.get_num_threads(), pool_size, work_item_count)


@contextmanager
def use_numba_threads(threads: int) -> Iterator[None]:
    """Run numba's parallel loops on `threads` threads within the context."""
    with _pool_lock:
        # numba and torch may use the same OpenMP runtime, whose thread count numba sets as it starts.
        torch_threads, numba_threads = torch.get_num_threads(), numba.get_num_threads()
        numba.set_num_threads(threads)
        try:
            yield
        finally:
            numba.set_num_threads(numba_threads)
            if torch.get_num_threads() != torch_threads:
                torch.set_num_threads(torch_threads)

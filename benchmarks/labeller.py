"""The M2 labeller beside the paper's method and a trained network for k = 3 to 8, then two cores against one.

Every method answers task (i). The paper's method, a rank-revealing QR of the rigidity matrix at n = 3 and 4,
takes seconds for one cell, so it gets one cell of each k. The network is the paper's, as the paper runs it:
one view of each cell. How briefly it was trained does not change its speed.
"""

import argparse
import runpy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import tilenas
from tilenas.datasets.mechanical.m2 import generate_cells
from tilenas.physics import count_strips, mode_scaling, slope_and_offset

ORACLE_PATH = Path(__file__).parent.parent / "tests" / "support" / "rigidity_oracle.py"
count_zero_modes = runpy.run_path(str(ORACLE_PATH))["count_zero_modes"]


def measure_microseconds(
    function: Callable[[np.ndarray], object], cells: np.ndarray, clock: Callable[[], float]
) -> float:
    """Microseconds per cell, in the fastest of three passes after a warm-up call."""
    function(cells[:1])
    durations = []
    for _ in range(3):
        start = clock()
        function(cells)
        durations.append(clock() - start)
    return 1e6 * min(durations) / len(cells)


def measure_qr_microseconds(cell: np.ndarray) -> float:
    start = time.process_time()
    counts = [count_zero_modes(np.tile(cell, (n, n))) for n in (3, 4)]
    seconds = time.process_time() - start
    if counts != mode_scaling([cell], (3, 4))[0].tolist():
        raise SystemExit(f"the two methods differ on {cell.tolist()}")
    return 1e6 * seconds


def train_network(k: int) -> Callable[[np.ndarray], np.ndarray]:
    model = {"name": "m2-cnn-i", "average_views": False, "learning_rates": [0.004]}
    with tempfile.TemporaryDirectory() as output_directory:
        data = {"k": k, "min_compatible": 20}
        (run,) = tilenas.train("m2-i", model, data=data, budget="smoke", out=output_directory, device="cpu")
        return tilenas.load_model(run).predict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--k", type=int, nargs="+", default=range(3, 9))
    parser.add_argument("--cells", type=int, default=30_000)
    options = parser.parse_args()

    thread_count, numba.config.NUMBA_NUM_THREADS = numba.config.NUMBA_NUM_THREADS, 1
    torch.set_num_threads(1)
    print("CPU microseconds a cell, on one thread")
    print("k  labeller  strip rules  network          QR  network/labeller  QR/labeller")
    with threadpool_limits(1):
        for k in options.k:
            cells = generate_cells(k, 1, 0, options.cells)
            methods = (slope_and_offset, count_strips, train_network(k))
            exact, strips, network = (
                measure_microseconds(function, cells, time.process_time) for function in methods
            )
            qr = measure_qr_microseconds(cells[0])
            ratios = f"{network / exact:17.1f} {qr / exact:12,.0f}"
            print(f"{k} {exact:9.2f} {strips:12.2f} {network:8.2f} {qr:11,.0f} {ratios}", flush=True)

    if thread_count < 2:
        print("two cores against one: numba has only one thread here")
        return
    cells = generate_cells(5, 1, 0, 10 * options.cells)
    single_thread_time = measure_microseconds(mode_scaling, cells, time.perf_counter)
    numba.config.NUMBA_NUM_THREADS = 2
    two_thread_time = measure_microseconds(mode_scaling, cells, time.perf_counter)
    print(f"two cores against one at k = 5: {single_thread_time / two_thread_time:.2f}")


if __name__ == "__main__":
    main()

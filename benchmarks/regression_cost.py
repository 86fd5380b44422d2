"""What a regression costs: its training step beside a classification's, and its peak memory on a large file.

    python benchmarks/regression_cost.py [step] [memory] [--rows N]

The step is that of one lattice network, on the same random 16x16 designs for every target.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np

GENOTYPE = "sim-rdn-standard"
OUTPUT_COUNT = 128
STEP_COUNT = 25
ROUND_COUNT = 3


def generate_rows(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Binary designs, and spectra with one peak whose frequency follows the fill fraction."""
    designs = np.random.default_rng(0).integers(2, size=(row_count, 16, 16), dtype=np.uint8)
    centers = 64 + 2 * (designs.sum((1, 2), dtype=np.float32) - 128)
    return designs, 1 / (1 + np.square(np.arange(OUTPUT_COUNT, dtype=np.float32) - centers[:, None]) / 9)


def measure_step_seconds(task) -> list[float]:
    """The CPU time from each batch to the next. Its median leaves out the steps that validate."""
    import tilenas
    from tilenas.training.batches import BatchSampler

    times, get_batch = [], BatchSampler.get_batch

    def get_timed_batch(*arguments):
        times.append(time.process_time())
        return get_batch(*arguments)

    budget = {"name": "quick", "training": {"steps": STEP_COUNT}}
    with tempfile.TemporaryDirectory() as out, mock.patch.object(BatchSampler, "get_batch", get_timed_batch):
        tilenas.train(task, GENOTYPE, budget=budget, out=out)
    return np.diff(times).tolist()


def compare_steps() -> None:
    import tilenas

    designs, spectra = generate_rows(6000)
    fill_fractions = designs.mean((1, 2))
    tasks = {
        "two classes": tilenas.from_arrays(designs, fill_fractions > 0.5),
        "one number": tilenas.from_arrays(designs, fill_fractions),
        f"{OUTPUT_COUNT} numbers": tilenas.from_arrays(designs, spectra),
        f"a spectrum of {OUTPUT_COUNT} points": tilenas.from_arrays(designs, spectra, frequencies=[2, 12]),
    }
    seconds = {name: [] for name in tasks}
    for _ in range(ROUND_COUNT):
        for name, task in tasks.items():
            seconds[name] += measure_step_seconds(task)
    for name, values in seconds.items():
        ratio = median(values) / median(seconds["two classes"])
        print(f"{name}: {1000 * median(values):.1f} ms a step, {ratio:.2f} times a classification's")


def measure_memory(row_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "spectra.npz"
        designs, spectra = generate_rows(row_count)
        np.savez(file, designs=designs, labels=spectra)
        del designs, spectra
        options = ["--data.frequencies=2,12", "--model=mlp", "--budget=standard"]
        options.append("--budget.baseline.steps=200")
        command = [sys.executable, "-m", "tilenas", "train", file, *options, "--out", directory]
        start_time = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit("the training failed")
    seconds, peak = time.monotonic() - start_time, usage.ru_maxrss / 2**20
    print(f"{row_count:,} designs with {OUTPUT_COUNT} outputs: peak {peak:.2f} GiB, {seconds:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["memory", "step"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    if "memory" in arguments.parts:
        measure_memory(arguments.rows)
    if "step" in arguments.parts:
        compare_steps()


if __name__ == "__main__":
    main()

"""The solver's speed, or with --accuracy how far its sweep and its mesh are from better ones."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tilenas.datasets.metasurface.constants import FULL_POINTS, LABEL_POINTS
from tilenas.datasets.metasurface.layouts import GRID, generate_layouts
from tilenas.datasets.metasurface.peak_rule import AUTHORS_CUT, find_simulated_peaks, get_frequencies
from tilenas.physics import SolverSettings, compress_spectra, decompose_peaks, reflect

LABEL_GHZ, ALL_GHZ = get_frequencies(LABEL_POINTS), get_frequencies(FULL_POINTS)


def measure_milliseconds(
    function: Callable[[np.ndarray], object], layouts: np.ndarray, clock: Callable[[], float]
) -> float:
    """Milliseconds per layout, in the fastest of three passes after a warm-up call."""
    function(layouts[:1])
    durations = []
    for _ in range(3):
        start = clock()
        function(layouts)
        durations.append(clock() - start)
    return 1e3 * min(durations) / len(layouts)


def print_speed() -> None:
    layouts = generate_layouts("rdn", 2048)
    reflect_single_threaded = partial(reflect, frequencies_ghz=LABEL_GHZ, threads=1)
    sweep = measure_milliseconds(reflect_single_threaded, layouts[:512], time.process_time)
    fine = measure_milliseconds(
        partial(reflect_single_threaded, frequencies_ghz=ALL_GHZ), layouts[:256], time.process_time
    )
    print(f"sweep, 128 frequencies     {sweep:6.2f} ms of CPU a layout")
    print(f"sweep, 1,001 frequencies   {fine:6.2f} ms of CPU a layout")

    # The direct solve tabulates each frequency once a call. That is left out, as it is for the sweep.
    start = time.process_time()
    reflect_single_threaded(layouts[:0], direct=True)
    middle = time.process_time()
    reflect_single_threaded(layouts[:32], direct=True)
    direct = 1e3 * (time.process_time() - middle - (middle - start)) / 32
    print(f"direct, 128 frequencies    {direct:6.0f} ms of CPU a layout, {direct / sweep:.0f}x the sweep")

    one_thread_time, two_thread_time = (
        measure_milliseconds(partial(reflect_single_threaded, threads=n), layouts, time.perf_counter)
        for n in (1, 2)
    )
    speedup = one_thread_time / two_thread_time
    print(f"two cores against one      {speedup:6.2f}x ({1e3 / two_thread_time:,.0f} layouts a second)")


def simulate_absorption(
    layouts: np.ndarray, ghz: np.ndarray, refine: int = 1, direct: bool = False
) -> np.ndarray:
    return 1 - np.abs(reflect(layouts, ghz, SolverSettings(refine=refine), direct=direct)[:, 0])


def compute_labels(label_absorption: np.ndarray) -> np.ndarray:
    return find_simulated_peaks(label_absorption) >= AUTHORS_CUT


def print_accuracy() -> None:
    layouts = generate_layouts("rdn", 200)
    sweep, direct = (reflect(layouts[:100], LABEL_GHZ, direct=direct) for direct in (False, True))
    errors = np.abs(sweep - direct).max((1, 2))
    changed = (compute_labels(1 - np.abs(sweep[:, 0])) != compute_labels(1 - np.abs(direct[:, 0]))).sum()
    print(f"sweep against direct: median {np.median(errors):.0e}, worst {errors.max():.0e}, {changed} labels")

    curves = {refine: simulate_absorption(layouts, ALL_GHZ, refine) for refine in (1, 2, 3)}
    peaks = {refine: ALL_GHZ[curve.argmax(1)] for refine, curve in curves.items()}
    classes = {
        refine: compute_labels(curve[:, ALL_GHZ.searchsorted(LABEL_GHZ)]) for refine, curve in curves.items()
    }
    for refine in (1, 2):
        shift, differing = np.median(np.abs(peaks[refine] / peaks[3] - 1)), classes[refine] != classes[3]
        print(f"refine {refine} against 3: median peak shift {shift:.1%}, {differing.mean():.1%} of labels")

    fits = [decompose_peaks(curve, ALL_GHZ) for curve in curves[1][:50]]
    size, error = np.mean([fit.peaks.size + 2 for fit in fits]), np.median([fit.rms_error for fit in fits])
    print(f"Pearson VII: {size:.0f} numbers on average, median RMS error {error:.4f}")
    for method in ("cosine", "downsample"):
        rms_errors = [
            np.median(compress_spectra(curves[1][:50], size, method).rms_error) for size in (32, 128)
        ]
        print(f"{method}: median RMS error {rms_errors[0]:.4f} with 32 numbers, {rms_errors[1]:.4f} with 128")


def draw_figure(path: Path) -> None:
    from matplotlib.figure import Figure

    from tilenas.drawing.samples import draw_design

    layouts = generate_layouts("rdn", 2)
    figure = Figure((9, 4.6), dpi=100, layout="constrained")
    panels = figure.subplots(len(layouts), 2, width_ratios=(1, 3.6))
    meshes = {refine: simulate_absorption(layouts, ALL_GHZ, refine) for refine in (1, 3)}
    direct = simulate_absorption(layouts, LABEL_GHZ, direct=True)
    for row, (left, right) in enumerate(panels):
        draw_design(left, layouts[row], GRID)
        right.plot(ALL_GHZ, meshes[3][row], color="#d98324", label="sweep, refine 3")
        right.plot(ALL_GHZ, meshes[1][row], color="#1f6fc2", label="sweep, refine 1")
        right.plot(LABEL_GHZ, direct[row], "k.", markersize=3, label="direct, refine 1")
        right.set(xlim=(2, 12), ylabel="1 - |r_xx|")
    panels[0, 1].legend(frameon=False, loc="upper left")
    panels[-1, 1].set_xlabel("frequency (GHz)")
    figure.suptitle("Simulated absorption of the first two sim-rdn layouts")
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--accuracy", action="store_true", help="takes a minute or two")
    choice.add_argument("--picture", type=Path, help="draw the picture of docs/solver.md into this file")
    arguments = parser.parse_args()
    if arguments.accuracy:
        print_accuracy()
    elif arguments.picture:
        draw_figure(arguments.picture)
    else:
        print_speed()

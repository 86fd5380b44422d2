"""Compare the solver's simulated spectra with CST spectra of SUTD-PRCM layouts, family by family."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tilenas.datasets.metasurface.sutd_orientation import find_upright_rows
from tilenas.physics import SolverSettings, reflect

MIN_PEAK_HEIGHT = 0.05
MAX_PEAK_SHIFT = 0.1
THRESHOLD_GHZ = 8.53
CANDIDATE_SHIFTS = np.linspace(-0.05, 0.05, 101)
OVERSAMPLING = 5


@dataclass(frozen=True)
class FamilyAccuracy:
    """The solver's error on one family.

    Attributes:
        squared_errors: (N,) mean squared error of |r_xx| in each row.
        peak_shifts: Simulated / CST frequency - 1, for the rows that `compute_peak_shifts` keeps.
        curve_shifts: (N,) results of `fit_curve_shift`.
        same_class: (N,) whether both highest points lie on the same side of `THRESHOLD_GHZ`.
    """

    squared_errors: np.ndarray
    peak_shifts: np.ndarray
    curve_shifts: np.ndarray
    same_class: np.ndarray


def interpolate_peak_frequencies(absorption: np.ndarray, frequencies_ghz: np.ndarray) -> np.ndarray:
    """(N,) vertex of the parabola through 1 / absorption at each highest point: exact for a Lorentzian."""
    indices = absorption.argmax(1)
    left, centre, right = 1 / np.take_along_axis(absorption, indices[:, None] + [-1, 0, 1], 1).T
    offsets = (left - right) / (2 * (left - 2 * centre + right))
    return np.interp(indices + offsets, np.arange(len(frequencies_ghz)), frequencies_ghz)


def compute_peak_shifts(simulated: np.ndarray, cst: np.ndarray, frequencies_ghz: np.ndarray) -> np.ndarray:
    """Relative shifts of the highest absorption peak, where both spectra have the same one in the band."""
    has_peak = np.ones(len(cst), bool)
    for absorption in (simulated, cst):
        indices = absorption.argmax(1)
        has_peak &= (absorption.max(1) > MIN_PEAK_HEIGHT) & (indices > 0) & (indices < cst.shape[1] - 1)
    simulated_ghz, cst_ghz = (
        interpolate_peak_frequencies(absorption[has_peak], frequencies_ghz) for absorption in (simulated, cst)
    )
    shifts = simulated_ghz / cst_ghz - 1
    return shifts[np.abs(shifts) < MAX_PEAK_SHIFT]


def fit_curve_shift(oversampled: np.ndarray, cst: np.ndarray, frequencies_ghz: np.ndarray) -> float:
    """The s for which one simulated spectrum at f (1 + s) is closest to CST's at f, on a log scale."""
    grid = np.linspace(frequencies_ghz[0], frequencies_ghz[-1], len(oversampled))
    in_band = frequencies_ghz * (1 + CANDIDATE_SHIFTS.max()) < frequencies_ghz[-1]
    shifted = np.interp(np.outer(1 + CANDIDATE_SHIFTS, frequencies_ghz[in_band]), grid, oversampled)
    errors = np.mean(np.log((shifted + 0.01) / (cst[in_band] + 0.01)) ** 2, axis=1)
    return float(CANDIDATE_SHIFTS[errors.argmin()])


def measure_family(path: Path, family: str, refine: int = 1) -> FamilyAccuracy:
    """Simulate the rows of `family` in the file at `path`, and compare them with its spectra."""
    layouts, cst, frequencies_ghz = load_family(path, family)
    grid = np.linspace(frequencies_ghz[0], frequencies_ghz[-1], OVERSAMPLING * (len(frequencies_ghz) - 1) + 1)
    oversampled = 1 - np.abs(reflect(layouts, grid, SolverSettings(refine=refine))[:, 0])
    simulated = oversampled[:, ::OVERSAMPLING]
    classes = [frequencies_ghz[absorption.argmax(1)] >= THRESHOLD_GHZ for absorption in (simulated, cst)]
    return FamilyAccuracy(
        np.mean((simulated - cst) ** 2, axis=1),
        compute_peak_shifts(simulated, cst, frequencies_ghz),
        np.array([fit_curve_shift(*pair, frequencies_ghz) for pair in zip(oversampled, cst, strict=True)]),
        classes[0] == classes[1],
    )


def load_family(path: Path, family: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The family's layouts, their absorption 1 - |r_xx| in CST, and the evenly spaced frequencies in GHz."""
    with np.load(path) as arrays:
        rows = arrays["family"] == family
        return arrays["layouts"][rows], 1 - arrays["abs_rxx"][rows], arrays["frequencies_ghz"]


def print_accuracy(path: Path, refine: int) -> None:
    for family in ("PLG", "PLR", "PTN", "RDN"):
        accuracy = measure_family(path, family, refine)
        errors = accuracy.squared_errors
        low, median, high = np.quantile(accuracy.peak_shifts, [0.25, 0.5, 0.75])
        print(
            f"{family}: {len(errors)} rows, MSE median {np.median(errors):.1e}, mean {errors.mean():.1e}; "
            f"peak shift {median:+.1%} (quartiles {low:+.1%} to {high:+.1%}, {len(accuracy.peak_shifts)} "
            f"rows); curve shift {np.median(accuracy.curve_shifts):+.1%}; "
            f"same class at {THRESHOLD_GHZ} GHz {accuracy.same_class.mean():.1%}"
        )
    upright = find_upright_rows(*load_family(path, "RDN"))
    print(f"RDN: the true layout is preferred to its inverse in {upright.sum()} of {len(upright)} rows")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="an .npz of layouts, abs_rxx, frequencies_ghz and family")
    parser.add_argument("--refine", type=int, default=1, help="mesh cells along a pixel")
    arguments = parser.parse_args()
    print_accuracy(arguments.path, arguments.refine)

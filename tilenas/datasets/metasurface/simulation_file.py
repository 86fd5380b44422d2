"""The HDF5 file of simulated spectra that `tilenas data make` writes, and resumes after an interruption."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from tilenas.core.formats import FORMAT_VERSIONS, migrate
from tilenas.datasets.metasurface.constants import FULL_POINTS, LABEL_POINTS
from tilenas.datasets.metasurface.peak_rule import (
    find_simulated_peaks,
    get_frequencies,
    get_frequency_indices,
)
from tilenas.datasets.metasurface.targets import compute_quantity
from tilenas.datasets.options import Quantity
from tilenas.datasets.peaks import compute_log_envelope
from tilenas.physics.solver.reflection import reflect
from tilenas.physics.solver.settings import SolverSettings
from tilenas.utils.errors import InputError
from tilenas.utils.files import atomic_write_path
from tilenas.utils.limits import MAX_VALUES, require_at_most
from tilenas.utils.progress import track_progress

FORMAT_KIND = "simulation"
FORMAT_NAME = f"tilenas-{FORMAT_KIND}"
ROWS_PER_SAVE = 1024


@dataclass(frozen=True, eq=False)
class Simulation:
    """The inputs of a simulation file.

    Attributes:
        family: Of generated layouts; "own" for a user's.
        points: How many of the band's 1,001 frequencies are stored.
    """

    layouts: np.ndarray
    family: str
    points: int
    settings: SolverSettings

    def __post_init__(self) -> None:
        validate_file_size(len(self.layouts), self.points)


@dataclass(frozen=True, eq=False)
class SimulationFile:
    """The contents of a simulation file, without its spectra.

    Attributes:
        peak_indices: Of the rows that have been simulated.
        recompute_flat_peaks: Whether a peak index of 0 may stand for a spectrum that rounds to a constant.
    """

    simulation: Simulation
    peak_indices: np.ndarray
    recompute_flat_peaks: bool


def validate_file_size(row_count: int, points: int) -> None:
    """Raise `InputError` unless `row_count` spectra of `points` frequencies are within the size limits."""
    if not 2 <= points <= FULL_POINTS:
        raise InputError(f"points must be from 2 to {FULL_POINTS:,} (see docs/limits.md), got {points:,}")
    require_at_most(MAX_VALUES, **{"samples x 2 x points": row_count * 2 * points})


def simulate_to_file(path: Path, simulation: Simulation) -> int:
    """Create or resume the file and simulate its remaining rows. Return the number of rows it already had."""
    layouts, settings = simulation.layouts, simulation.settings
    stored_indices, label_indices = (
        get_frequency_indices(simulation.points),
        get_frequency_indices(LABEL_POINTS),
    )
    solved_indices = np.union1d(stored_indices, label_indices)
    frequencies_ghz = get_frequencies(FULL_POINTS, settings.band_ghz)[solved_indices]
    if path.is_dir():
        raise InputError(f"{path} is a directory; name the file to write, such as {path / 'spectra.h5'}")
    if path.exists():
        _validate_same_simulation(path, simulation)
    else:
        reflect(layouts[:1], frequencies_ghz, settings)  # invalid input must raise before the file is created
        _create_file(path, simulation)
    # Cost grows as about the fourth power of the mesh side; an interruption should lose only seconds.
    batch_size = max(
        16, min(ROWS_PER_SAVE, int(ROWS_PER_SAVE * (16 / layouts.shape[1] / settings.refine) ** 4))
    )
    with h5py.File(path, "r+") as file:
        completed_count = int(file["done"][()])
        with track_progress("simulating layouts", len(layouts), completed_count) as advance:
            for start in range(completed_count, len(layouts), batch_size):
                rows = slice(start, start + batch_size)
                spectra = reflect(layouts[rows], frequencies_ghz, settings)
                file["reflection"][rows] = spectra[:, :, solved_indices.searchsorted(stored_indices)].astype(
                    np.complex64
                )
                absorption = 1 - np.abs(spectra[:, 0, solved_indices.searchsorted(label_indices)])
                file["peaks"][rows] = find_simulated_peaks(absorption)
                # Update the row count only after the rows are flushed to disk.
                file.flush()
                os.fsync(file.id.get_vfd_handle())
                file["done"][()] = start + len(spectra)
                file.flush()
                advance(len(spectra))
    return completed_count


def read_complete_file(path: Path) -> SimulationFile:
    """Read a simulation file; raise `InputError` if it has rows that are not simulated yet."""
    contents = _read_file(path)
    completed_count, row_count = len(contents.peak_indices), len(contents.simulation.layouts)
    if completed_count < row_count:
        raise InputError(
            f"{path} has only {completed_count:,} of its {row_count:,} spectra; "
            "repeat its `tilenas data make` command to finish it"
        )
    return contents


def read_log_envelopes(path: Path) -> np.ndarray:
    """The log envelope of each layout's absorption, from a complete file."""
    with h5py.File(path) as file:
        reflection = file["reflection"]
        starts = range(0, len(reflection), ROWS_PER_SAVE)
        chunks = (reflection[start : start + ROWS_PER_SAVE, 0] for start in starts)
        return np.concatenate([compute_log_envelope(-np.abs(chunk)) for chunk in chunks])


def read_quantity(path: Path, quantity: Quantity) -> np.ndarray:
    """The spectra of a complete file, as `compute_quantity` gives them."""
    with h5py.File(path) as file:
        reflection = file["reflection"]
        starts = range(0, len(reflection), ROWS_PER_SAVE)
        return np.concatenate(
            [compute_quantity(reflection[start : start + ROWS_PER_SAVE], quantity) for start in starts]
        )


def _read_file(path: Path) -> SimulationFile:
    try:
        with h5py.File(path) as file:
            if str(file.attrs.get("format")) != FORMAT_NAME:
                raise InputError(f"{path} was not written by `tilenas data make`")
            header = migrate(dict(file.attrs), FORMAT_KIND, file.attrs["version"], path)
            settings = SolverSettings(**json.loads(header["solver"]))
            points = len(file["frequencies_ghz"])
            simulation = Simulation(file["layouts"][()], header["family"], points, settings)
            peak_indices = file["peaks"][: file["done"][()]]
            return SimulationFile(simulation, peak_indices, header.get("recompute_flat_peaks", False))
    except BlockingIOError as error:
        raise InputError(f"{path} is being written by another process") from error
    except (FileNotFoundError, PermissionError):
        raise
    except (OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged, or was not written by `tilenas data make`") from error


def _validate_same_simulation(path: Path, requested: Simulation) -> None:
    try:
        existing = _read_file(path).simulation
    except InputError as error:
        raise InputError(f"{error}; the file was not modified") from error
    is_equal = {
        "layouts": np.array_equal(existing.layouts, requested.layouts),
        "points": existing.points == requested.points,
        "solver settings": existing.settings == requested.settings,
    }
    if differing := [name for name in is_equal if not is_equal[name]]:
        raise InputError(
            f"{path} was simulated with other {' and '.join(differing)}; choose another file name"
        )


def _create_file(path: Path, simulation: Simulation) -> None:
    row_count = len(simulation.layouts)
    with atomic_write_path(path) as temporary_path, h5py.File(temporary_path, "w") as file:
        file.attrs.update(format=FORMAT_NAME, version=FORMAT_VERSIONS[FORMAT_KIND])
        file.attrs.update(provenance="simulated", family=simulation.family)
        file.attrs["solver"] = json.dumps(dataclasses.asdict(simulation.settings))
        file["layouts"] = simulation.layouts.astype(np.uint8, copy=False)
        file["frequencies_ghz"] = get_frequencies(simulation.points, simulation.settings.band_ghz)
        file["done"] = np.int64(0)
        # Writing the last row allocates all of them. The file's structure then never changes again,
        # so it stays readable if the process is killed.
        file.create_dataset("reflection", (row_count, 2, simulation.points), np.complex64)[-1] = 0
        file.create_dataset("peaks", (row_count,), np.uint8)[-1] = 0

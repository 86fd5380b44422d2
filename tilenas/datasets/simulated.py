"""Simulated counterparts of the SUTD-PRCM tasks: generated layouts labelled by the solver, not by CST."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tilenas.core.task import Task
from tilenas.datasets.cache import load_or_generate_arrays
from tilenas.datasets.metasurface.constants import FAMILIES, LABEL_POINTS, SIMULATED_ROW_COUNTS, Family
from tilenas.datasets.metasurface.layouts import generate_layouts
from tilenas.datasets.metasurface.peak_rule import (
    SUTD_CELL,
    PeakRule,
    build_mirror_symmetric_grid,
    find_simulated_peaks,
    get_frequencies,
)
from tilenas.datasets.metasurface.simulation_file import read_complete_file, read_log_envelopes, read_quantity
from tilenas.datasets.metasurface.targets import SpectrumSource, TargetRequest, compute_quantity
from tilenas.datasets.options import Quantity, TargetKind
from tilenas.datasets.peaks import compute_log_envelope
from tilenas.datasets.splits import split_rows
from tilenas.physics.solver.reflection import reflect
from tilenas.physics.solver.settings import SolverSettings
from tilenas.utils.errors import InputError, require_at_least
from tilenas.utils.files import atomic_write_path
from tilenas.utils.progress import track_progress

SHIPPED_PEAKS = Path(__file__).with_name("simulated_peaks.v1.npz")
SHIPPED_SEED = 0
# Layouts are assigned to the splits cyclically, so a layout's split depends neither on `samples` nor on
# the thresholds. These counts per cycle of 59 give 100,000, 8,000 and 10,000 of 118,000 rows.
SPLIT_RATIO = (50, 4, 5)
_CHUNK_SIZE = 1024
# Part of the cache key of peak indices. Change it whenever `find_simulated_peaks` changes its results.
_PEAK_RULE_VERSION = "peak-rule2"


def _define_loader(family: Family) -> Callable[..., Task]:
    def load_task(
        samples: int = SIMULATED_ROW_COUNTS[family],
        thresholds: list[float] | None = None,
        seed: int = 0,
        target: TargetKind | None = None,
        quantity: Quantity | None = None,
    ) -> Task:
        """Simulated metasurfaces of one family; by default, classes by the highest absorption peak."""
        return _load_simulated_task(family, samples, TargetRequest(target, quantity, thresholds), seed)

    return load_task


load_sim_rdn, load_sim_plg, load_sim_plr, load_sim_ptn = map(_define_loader, FAMILIES)


def load_simulation_task(
    path: str,
    thresholds: list[float] | None = None,
    seed: int = 0,
    target: TargetKind | None = None,
    quantity: Quantity | None = None,
) -> Task:
    """The task in a file that `tilenas data make` wrote; its labeller has the file's solver settings."""
    request = TargetRequest(target, quantity, thresholds)
    require_at_least(0, seed=seed)
    contents = read_complete_file(Path(path))
    simulation, peak_indices = contents.simulation, contents.peak_indices
    if contents.recompute_flat_peaks:
        peak_indices = _recompute_flat_peaks(simulation.layouts, peak_indices, simulation.settings)
    use_authors_cut = simulation.family == "rdn" and simulation.settings == replace(
        SUTD_CELL, refine=simulation.settings.refine
    )
    rule = PeakRule.from_thresholds(thresholds, peak_indices, use_authors_cut, simulation.settings.band_ghz)
    rows = rule.build_rows(
        simulation.layouts, peak_indices, partial(read_log_envelopes, Path(path).absolute())
    )
    splits = split_rows(rows, build_mirror_symmetric_grid(simulation.layouts), rule.target, SPLIT_RATIO, seed)
    settings = simulation.settings
    frequencies = get_frequencies(simulation.points, settings.band_ghz)
    simulate = partial(_simulate_quantity, frequencies=frequencies, settings=settings)
    source = SpectrumSource(frequencies, partial(read_quantity, Path(path)), simulate)
    find_peaks = partial(simulate_peaks, settings=settings)
    task = rule.build_task(Path(path).stem, "simulated", splits, request, source, find_peaks)
    return replace(task, has_fixed_split=False)


def simulate_peaks(layouts: np.ndarray, settings: SolverSettings = SUTD_CELL) -> np.ndarray:
    """(N,) uint8 index of each layout's absorption maximum among the 128 label frequencies."""
    return _simulate_absorption(layouts, find_simulated_peaks, settings)


def write_shipped_peaks() -> None:
    """Simulate the four default tasks again, and replace the peak indices shipped with the package."""
    peak_indices = {
        name: simulate_peaks(generate_layouts(name, SIMULATED_ROW_COUNTS[name], SHIPPED_SEED))
        for name in FAMILIES
    }
    with atomic_write_path(SHIPPED_PEAKS) as temporary_path:
        np.savez_compressed(temporary_path, **peak_indices)  # type: ignore[arg-type]


def _recompute_flat_peaks(
    layouts: np.ndarray, peak_indices: np.ndarray, settings: SolverSettings
) -> np.ndarray:
    """Convert the authors' rule to `find_simulated_peaks`. They can differ only where `peak_indices` is 0.

    Those rows are simulated again, once, because a file need not store the 128 label frequencies.
    """
    corrected, indices = peak_indices.copy(), np.flatnonzero(peak_indices == 0)
    if len(indices):
        candidates = layouts[indices]
        digest = hashlib.sha256(repr((settings, candidates.shape)).encode() + candidates.tobytes())
        name = f"made-{digest.hexdigest()[:16]}-{_PEAK_RULE_VERSION}"
        corrected[indices] = load_or_generate_arrays(
            name, lambda: {"peaks": simulate_peaks(candidates, settings)}
        )["peaks"]
    return corrected


def _simulate_absorption(
    layouts: np.ndarray,
    reduce_spectra: Callable[[np.ndarray], np.ndarray],
    settings: SolverSettings = SUTD_CELL,
) -> np.ndarray:
    """Apply `reduce_spectra` to each layout's absorption at the label frequencies."""
    frequencies = get_frequencies(LABEL_POINTS, settings.band_ghz)
    return _simulate(
        layouts, lambda reflection: reduce_spectra(1 - np.abs(reflection[:, 0])), frequencies, settings
    )


def _simulate_quantity(
    layouts: np.ndarray, quantity: Quantity, frequencies: np.ndarray, settings: SolverSettings = SUTD_CELL
) -> np.ndarray:
    return _simulate(layouts, partial(compute_quantity, quantity=quantity), frequencies, settings)


def _simulate(
    layouts: np.ndarray,
    reduce_reflection: Callable[[np.ndarray], np.ndarray],
    frequencies: np.ndarray,
    settings: SolverSettings,
) -> np.ndarray:
    chunks = [reduce_reflection(np.empty((0, 2, len(frequencies)), complex))]
    with track_progress("simulating layouts", len(layouts)) as advance:
        for start in range(0, len(layouts), _CHUNK_SIZE):
            chunks.append(
                reduce_reflection(reflect(layouts[start : start + _CHUNK_SIZE], frequencies, settings))
            )
            advance(len(chunks[-1]))
    return np.concatenate(chunks)


def _load_simulated_task(family: Family, samples: int, request: TargetRequest, seed: int) -> Task:
    if samples < sum(SPLIT_RATIO):
        raise InputError(f"samples must be at least {sum(SPLIT_RATIO)} to fill three splits, got {samples}")
    layouts = generate_layouts(family, samples, seed)
    peak_indices = _load_peak_indices(family, layouts, seed)
    split_indices = np.resize(np.repeat(range(len(SPLIT_RATIO)), SPLIT_RATIO), samples)
    rule = PeakRule.from_thresholds(
        request.thresholds, peak_indices[split_indices == 0], use_authors_cut=family == "rdn"
    )
    rows = rule.build_rows(layouts, peak_indices, partial(_load_log_envelopes, family, layouts, seed))
    splits = [rows.take(split_indices == split_index) for split_index in range(len(SPLIT_RATIO))]
    frequencies = get_frequencies(LABEL_POINTS)
    simulate = partial(_simulate_quantity, frequencies=frequencies)

    def load_quantity(quantity: Quantity) -> np.ndarray:
        name = f"sim-{family}-n{samples}-seed{seed}-{quantity}"
        return load_or_generate_arrays(name, lambda: {"labels": simulate(layouts, quantity)})["labels"]

    source = SpectrumSource(frequencies, load_quantity, simulate, recipe=repr(SUTD_CELL))
    return rule.build_task(f"sim-{family}", "simulated", splits, request, source, simulate_peaks)


def _load_log_envelopes(family: Family, layouts: np.ndarray, seed: int) -> np.ndarray:
    """The log envelopes, which are too large to ship: simulated on first use, and cached."""
    name = f"sim-{family}-n{len(layouts)}-seed{seed}-outlines"
    arrays = load_or_generate_arrays(
        name, lambda: {"outlines": _simulate_absorption(layouts, compute_log_envelope)}
    )
    return arrays["outlines"]


def _load_peak_indices(family: Family, layouts: np.ndarray, seed: int) -> np.ndarray:
    """The shipped peak indices, followed by simulated and cached ones for any further layouts."""
    with np.load(SHIPPED_PEAKS) as shipped:
        shipped_indices = shipped[family][: len(layouts) if seed == SHIPPED_SEED else 0]
    if len(shipped_indices) == len(layouts):
        return shipped_indices
    name = f"sim-{family}-n{len(layouts)}-seed{seed}-{_PEAK_RULE_VERSION}"
    return load_or_generate_arrays(
        name, lambda: {"peaks": np.append(shipped_indices, simulate_peaks(layouts[len(shipped_indices) :]))}
    )["peaks"]

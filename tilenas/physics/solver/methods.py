"""Two solvers for the sheet's response B^T A^-1 B: a full solve at each frequency, and the fast sweep."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev

from tilenas.physics.solver import kernels
from tilenas.physics.solver.cell import LIGHT_SPEED, UnitCell, compute_wavenumber
from tilenas.utils.errors import InputError

# From meshes (N, side, side) to responses (N, 2, 2, F).
MeshSolver = Callable[[np.ndarray], np.ndarray]

NODE_COUNT = 12
TERM_TOLERANCE = 1e-8
INTERPOLATION_TOLERANCE = 1e-6
KRYLOV_STEPS = 10


def _validate_below_diffraction(cell: UnitCell, low_ghz: float, high_ghz: float) -> None:
    diffraction = LIGHT_SPEED / cell.period
    if not 0 < low_ghz <= high_ghz < diffraction:
        raise InputError(
            f"frequencies must lie between 0 and {diffraction:g} GHz, where diffraction sets in for a period "
            f"of {cell.period:g} mm (see docs/limits.md), got {low_ghz:g} to {high_ghz:g} GHz"
        )


def build_direct_solver(cell: UnitCell, frequencies_ghz: np.ndarray) -> MeshSolver:
    """Solve the whole system at each frequency: slow, and the reference for the fast sweep."""
    _validate_below_diffraction(cell, frequencies_ghz.min(), frequencies_ghz.max())
    tables = [cell.compute_interactions(frequency).ravel() for frequency in frequencies_ghz]

    def solve(meshes: np.ndarray) -> np.ndarray:
        responses = np.zeros((len(meshes), 2, 2, len(tables)), complex)
        for mesh, response in zip(meshes, responses, strict=True):
            kinds, table_indices = kernels.find_unknowns(mesh)
            ports = cell.couplings[kinds]
            for point, table in enumerate(tables):
                response[..., point] = ports.T @ np.linalg.solve(table[table_indices], ports)
        return responses

    return solve


def build_sweep_solver(cell: UnitCell, frequencies_ghz: np.ndarray) -> MeshSolver:
    """Project each layout's system on a few currents once, and solve the small system at each frequency."""
    low, high = cell.settings.band_ghz
    if not low <= frequencies_ghz.min() <= frequencies_ghz.max() <= high:
        raise InputError(
            f"frequencies from {frequencies_ghz.min():g} to {frequencies_ghz.max():g} GHz leave the solver's "
            f"band of {low:g} to {high:g} GHz; set band_ghz"
        )
    model = _get_band_model(cell)
    weights = _pack_into_lanes(model.compute_weights(frequencies_ghz))
    kernel_arguments = (cell.couplings, model.shifted, model.inductance, model.tables, weights, model.steps)

    def solve(meshes: np.ndarray) -> np.ndarray:
        responses = np.zeros((len(meshes), 2, 2, len(frequencies_ghz)), complex)
        for mesh, response in zip(meshes, responses, strict=True):
            kernels.sweep_frequencies(mesh, *kernel_arguments, response)
        return responses

    return solve


class BandModel:
    """The table A(f) over a band, as a short sum of real tables with complex weights that depend on f."""

    def __init__(self, cell: UnitCell) -> None:
        if not cell.settings.margin:
            raise InputError("the fast sweep needs a margin of at least one pixel; use the direct solve")
        self.band = low, high = cell.settings.band_ghz
        _validate_below_diffraction(cell, low, high)
        nodes = chebyshev.chebpts1(NODE_COUNT)
        samples = np.stack(
            [cell.compute_interactions(f).ravel() for f in low + (high - low) * (nodes + 1) / 2], 1
        )
        # The real and imaginary parts at all nodes span only a few tables, and each costs a projection.
        tables, singular_values, _ = np.linalg.svd(samples.view(float), full_matrices=False)
        self.tables = np.ascontiguousarray(tables[:, singular_values > TERM_TOLERANCE * singular_values[0]])
        self.coefficients = chebyshev.chebfit(nodes, samples.T @ self.tables, NODE_COUNT - 1)

        exact = cell.compute_interactions(high).ravel()
        error = np.linalg.norm(self.tables @ self.compute_weights(np.array([high]))[:, 0] - exact)
        if not error < INTERPOLATION_TOLERANCE * np.linalg.norm(exact):
            raise InputError(
                f"{high:g} GHz is too near the diffraction or the surface waves of this {cell.period:g} mm "
                "cell for the fast sweep; lower band_ghz or use the direct solve"
            )

        charge, current = cell.compute_potentials(0.75 * high)
        self.inductance = current.real.ravel()
        # A smaller shift is so ill-conditioned that rounding breaks the mirror symmetry.
        self.shifted = charge.real.ravel() + compute_wavenumber(high) ** 2 * self.inductance
        # A cell that is more wavelengths wide has more resonances in the band.
        wavelengths = cell.period * high / LIGHT_SPEED * math.sqrt((1 + cell.settings.permittivity) / 2)
        self.steps = max(KRYLOV_STEPS, round(KRYLOV_STEPS * (wavelengths / 0.55) ** 2))

    def compute_weights(self, frequencies_ghz: np.ndarray) -> np.ndarray:
        """The (terms, F) complex weight of each table at each frequency."""
        low, high = self.band
        return chebyshev.chebval((2 * frequencies_ghz - low - high) / (high - low), self.coefficients)


_get_band_model = lru_cache(maxsize=4)(BandModel)


def _pack_into_lanes(weights: np.ndarray) -> np.ndarray:
    """Weights as the sweep kernel takes them: in whole groups, with a last row of ones for the ports."""
    padded = np.pad(weights, ((0, 0), (0, -weights.shape[1] % kernels.LANE_COUNT)), mode="edge")
    groups = np.vstack([padded, np.ones_like(padded[0])]).reshape(len(padded) + 1, -1, kernels.LANE_COUNT)
    return np.ascontiguousarray(np.concatenate([groups.real, groups.imag], 2).swapaxes(0, 1))

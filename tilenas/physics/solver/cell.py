"""The empty unit cell: its interaction tables, and the conversion of sheet responses to reflection."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from tilenas.physics.solver.settings import SolverSettings

LIGHT_SPEED = 299.792458  # mm GHz
FREE_SPACE_OHMS = 376.730313668
HARMONICS_PER_CELL = 12

# The only fitted constant: the extra inductance of a corner contact, in units of mu0 times the mesh
# step. It was fitted to the solver's own resonances on refined meshes, and to no outside data.
CONTACT_INDUCTANCE = 0.28

# A rooftop is a unit current from a mesh cell to the next along an axis. The four kinds of unknown
# are sums of rooftops (axis, anchor, weight): along x, along y, and through the two corner contacts.
KINDS = (
    [(0, (0, 0), 1.0)],
    [(1, (0, 0), 1.0)],
    [(0, (0, 0), 0.5), (0, (0, 1), 0.5), (1, (0, 0), 0.5), (1, (1, 0), 0.5)],
    [(0, (0, 0), -0.5), (0, (0, 1), -0.5), (1, (0, 0), 0.5), (1, (1, 0), 0.5)],
)
DIRECTIONS = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0], [-1.0, 1.0]])


def compute_wavenumber(frequency_ghz: float | np.ndarray) -> np.ndarray:
    """The free-space wavenumber, in rad/mm."""
    return 2 * np.pi * np.asarray(frequency_ghz) / LIGHT_SPEED


@dataclass(frozen=True)
class UnitCell:
    """The cell for layouts of `pixels` x `pixels`.

    A table is indexed [kind, kind, du, dv], by the kinds of two unknowns and the offset of the first
    one's anchor from the second's, modulo `side`. Every layout's matrix is a lookup in it.
    """

    settings: SolverSettings
    pixels: int

    @property
    def side(self) -> int:
        """Mesh cells along a period."""
        return self.settings.refine * (self.pixels + 2 * self.settings.margin)

    @property
    def step(self) -> float:
        """Side of a mesh cell."""
        return self.settings.pixel_mm / self.settings.refine

    @property
    def period(self) -> float:
        """Side of the unit cell."""
        return self.side * self.step

    @property
    def permittivity(self) -> complex:
        """The slab's complex relative permittivity."""
        return self.settings.permittivity * (1 - 1j * self.settings.loss_tangent)

    @property
    def couplings(self) -> np.ndarray:
        """(4, 2): how strongly a plane wave along x or y drives each kind of unknown."""
        return DIRECTIONS / self.side

    def build_mesh(self, layouts: np.ndarray) -> np.ndarray:
        """(N, pixels, pixels) layouts -> (N, side, side) bool, with the margin."""
        margin, refine = self.settings.margin, self.settings.refine
        padded = np.pad(layouts.astype(bool), ((0, 0), (margin, margin), (margin, margin)))
        return padded.repeat(refine, 1).repeat(refine, 2)

    def compute_metal_impedance(self, frequency_ghz: float | np.ndarray) -> np.ndarray:
        """The skin-effect surface impedance."""
        mu0 = 4e-7 * np.pi
        ohms = np.sqrt(np.pi * frequency_ghz * 1e9 * mu0 / self.settings.conductivity)
        return (1 + 1j) * ohms / FREE_SPACE_OHMS

    def compute_potentials(self, frequency_ghz: float) -> tuple[np.ndarray, np.ndarray]:
        """The tables of interaction through charge (P) and through current (L)."""
        jk = 1j * compute_wavenumber(frequency_ghz)
        orders = np.arange(HARMONICS_PER_CELL * self.side + 1)
        # The specular order (0, 0) is the port, and so is left out of the sums.
        transverse = ((2 * np.pi / self.period) ** 2 * np.add.outer(orders**2, orders**2)).ravel()[1:]
        air, slab = np.sqrt(transverse + jk**2), np.sqrt(transverse + self.permittivity * jk**2)
        te = 1 / (air / jk + self._compute_slab_admittance(jk / slab, slab, frequency_ghz))
        tm = 1 / (
            jk / air + self._compute_slab_admittance(slab / (jk * self.permittivity), slab, frequency_ghz)
        )

        waves = np.cos(2 * np.pi * np.outer(np.arange(self.side), orders) / self.side) / self.period
        waves[:, 1:] *= 2
        taper = np.sinc(orders / self.side) ** 2

        def sum_harmonics(spectrum: np.ndarray, taper_x: np.ndarray) -> np.ndarray:
            return (waves * taper_x) @ np.append(0, spectrum).reshape(len(orders), -1) @ (waves * taper).T

        scalar = sum_harmonics(jk * (tm - te) / transverse, taper)
        charge = np.empty((2, 2, self.side, self.side), complex)
        for first, second in product(range(2), repeat=2):
            dipole = scalar - np.roll(scalar, -1, first)
            charge[first, second] = dipole - np.roll(dipole, 1, second)
        current = _expand_to_kinds(_build_parallel_table(self.step**2 * sum_harmonics(te / jk, taper**2)))
        current[[2, 3], [2, 3], 0, 0] += CONTACT_INDUCTANCE * self.step
        return _expand_to_kinds(charge), current

    def compute_interactions(self, frequency_ghz: float) -> np.ndarray:
        """The table of the system matrix, A = P - k^2 L + jk zs R, where R is the rooftops' overlap."""
        overlap = np.zeros((self.side, self.side))
        np.add.at(overlap[:, 0], np.array([-1, 0, 1]) % self.side, [1 / 6, 2 / 3, 1 / 6])
        k = compute_wavenumber(frequency_ghz)
        charge, current = self.compute_potentials(frequency_ghz)
        skin = 1j * k * self.compute_metal_impedance(frequency_ghz)
        return charge - k**2 * current + skin * _expand_to_kinds(_build_parallel_table(overlap))

    def compute_reflection(self, responses: np.ndarray, frequencies_ghz: np.ndarray) -> np.ndarray:
        """From the sheet's (..., 2, 2, F) responses B^T A^-1 B to reflection matrices of that shape."""
        jk, index = 1j * compute_wavenumber(frequencies_ghz), np.sqrt(self.permittivity)
        shunt = 1 + self._compute_slab_admittance(1 / index, jk * index, frequencies_ghz)
        xx, yy = (jk * responses[..., axis, axis, :] + shunt for axis in range(2))
        xy = jk * responses[..., 0, 1, :]
        scale = 2 / (xx * yy - xy * xy)
        entries = [scale * yy - 1, -scale * xy, -scale * xy, scale * xx - 1]
        return np.stack(entries, -2).reshape(responses.shape)

    def _compute_slab_admittance(
        self, impedance: np.ndarray, decay: np.ndarray, frequency_ghz: float | np.ndarray
    ) -> np.ndarray:
        """The input admittance of the slab, as a transmission line terminated by the ground plane."""
        ground, tanh = (
            self.compute_metal_impedance(frequency_ghz),
            np.tanh(decay * self.settings.substrate_mm),
        )
        return (impedance + ground * tanh) / (impedance * (ground + impedance * tanh))


def _build_parallel_table(along_x: np.ndarray) -> np.ndarray:
    """The rooftop table [axis, axis, du, dv] of an interaction that is zero between orthogonal currents."""
    table = np.zeros((2, 2, *along_x.shape), along_x.dtype)
    table[0, 0], table[1, 1] = along_x, along_x.T
    return table


def _expand_to_kinds(rooftops: np.ndarray) -> np.ndarray:
    """Expand a table between rooftops into one between the four kinds of unknown."""
    table = np.zeros((4, 4, *rooftops.shape[2:]), rooftops.dtype)
    for first, second in product(range(4), repeat=2):
        for (axis, anchor, weight), (axis2, anchor2, weight2) in product(KINDS[first], KINDS[second]):
            shifted = np.roll(rooftops[axis, axis2], np.subtract(anchor2, anchor), (0, 1))
            table[first, second] += weight * weight2 * shifted
    return table

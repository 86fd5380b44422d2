"""The unit cell's geometry and materials, and how finely it is solved."""

import math
from dataclasses import dataclass

from tilenas.utils.errors import InputError, require_positive
from tilenas.utils.limits import require_at_most

MAX_MESH_SIDE = 80  # a full sheet then has 12,640 unknowns, and each matrix takes over 1 GiB
MAX_PADDED_MESH_SIDE = 160
MIN_PIXEL_MM = 1e-6
MAX_PERMITTIVITY = 1_000_000


@dataclass(frozen=True)
class SolverSettings:
    """The geometry, materials and mesh of a simulation. The defaults describe the SUTD-PRCM cell.

    Args:
        pixel_mm: Side of a pixel.
        margin: Empty pixels on each side of the layout.
        substrate_mm: Thickness of the slab between the pixels and the ground plane.
        permittivity: Relative permittivity of the slab.
        loss_tangent: Loss tangent of the slab.
        conductivity: Of pixels and ground, in S/m; infinity is a perfect conductor.
        band_ghz: Lowest and highest frequency that the fast sweep covers.
        refine: Mesh cells along the side of a pixel.
    """

    pixel_mm: float = 0.5
    margin: int = 2
    substrate_mm: float = 1.0
    permittivity: float = 2.65
    loss_tangent: float = 0.003
    conductivity: float = 5.8e7
    band_ghz: tuple[float, float] = (2.0, 12.0)
    refine: int = 1

    def __post_init__(self) -> None:
        # Settings key the cache of interaction tables, so they must be hashable.
        object.__setattr__(self, "band_ghz", tuple(self.band_ghz))
        require_positive(conductivity=self.conductivity)
        for name in ("pixel_mm", "substrate_mm"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be positive and finite, got {getattr(self, name)}")
        for name, minimum in (("margin", 0), ("permittivity", 1), ("loss_tangent", 0), ("refine", 1)):
            if not minimum <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be finite and at least {minimum}, got {getattr(self, name)}")
        if self.pixel_mm < MIN_PIXEL_MM:
            raise InputError(
                f"pixel_mm must be at least {MIN_PIXEL_MM:g} (see docs/limits.md), got {self.pixel_mm:g}"
            )
        require_at_most(MAX_PERMITTIVITY, permittivity=self.permittivity)
        if self.margin % 1 or self.refine % 1:
            raise InputError(f"margin and refine must be integers, got {self.margin} and {self.refine}")
        if len(self.band_ghz) != 2 or not 0 < self.band_ghz[0] < self.band_ghz[1] < math.inf:
            raise InputError(f"band_ghz must be two ascending positive frequencies, got {self.band_ghz}")

    def validate_mesh_size(self, side: int) -> None:
        """Raise `InputError` if layouts of `side` x `side` pixels give a mesh above the size limits."""
        require_at_most(MAX_MESH_SIDE, **{"layout side x refine": side * self.refine})
        padded_side = (side + 2 * self.margin) * self.refine
        require_at_most(MAX_PADDED_MESH_SIDE, **{"(layout side + 2 x margin) x refine": padded_side})

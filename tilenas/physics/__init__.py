"""Exact labellers and the electromagnetic solver. A name's module is imported when it is first used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilenas.physics.modes import count_modes as count_modes
    from tilenas.physics.modes import mode_scaling as mode_scaling
    from tilenas.physics.modes import slope_and_offset as slope_and_offset
    from tilenas.physics.solver.reflection import reflect as reflect
    from tilenas.physics.solver.reflection import reflection_matrices as reflection_matrices
    from tilenas.physics.solver.settings import SolverSettings as SolverSettings
    from tilenas.physics.spectra import compress_spectra as compress_spectra
    from tilenas.physics.spectra import decompose_peaks as decompose_peaks
    from tilenas.physics.spectra import pearson_vii as pearson_vii
    from tilenas.physics.strips import count_strips as count_strips

_MODULE_BY_NAME = {
    "reflect": "solver.reflection",
    "reflection_matrices": "solver.reflection",
    "SolverSettings": "solver.settings",
    "decompose_peaks": "spectra",
    "pearson_vii": "spectra",
    "compress_spectra": "spectra",
    "count_modes": "modes",
    "mode_scaling": "modes",
    "slope_and_offset": "modes",
    "count_strips": "strips",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__

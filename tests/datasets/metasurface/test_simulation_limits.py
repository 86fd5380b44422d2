"""Sizes above the documented limits are refused before any layout is generated or solved."""

import numpy as np
import pytest

from tilenas import data
from tilenas.datasets.metasurface import layouts
from tilenas.physics import reflect
from tilenas.utils.errors import InputError

HUGE = 10**12
LIMIT_MESSAGE = r"^[^\n]*docs/limits\.md[^\n]*$"


@pytest.mark.parametrize(
    "options",
    [
        {"samples": HUGE},
        {"samples": 20_000_000, "points": 1001},
        {"points": HUGE},
        {"solver": {"refine": HUGE}},
        {"solver": {"margin": HUGE}},
        {"solver": {"permittivity": 1e300}},
        {"solver": {"pixel_mm": 1e-300}},
    ],
    ids=str,
)
def test_make_refuses_sizes_before_generating_layouts(tmp_path, monkeypatch, options):
    monkeypatch.setattr(layouts, "_GENERATORS", {})
    with pytest.raises(InputError, match=LIMIT_MESSAGE):
        data.make(tmp_path / "spectra.h5", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("solver", [{"band_ghz": [2e9, 12e9]}, {"pixel_mm": 1e12}], ids=str)
def test_make_refuses_a_cell_of_many_wavelengths(tmp_path, solver):
    with pytest.raises(InputError, match=LIMIT_MESSAGE):
        data.make(tmp_path / "spectra.h5", samples=3, solver=solver)


def test_make_refuses_a_large_layout_side(tmp_path):
    np.save(tmp_path / "large.npy", np.zeros((3, 500, 500), np.uint8))
    with pytest.raises(InputError, match=LIMIT_MESSAGE):
        data.make(tmp_path / "spectra.h5", layouts=tmp_path / "large.npy")


def test_the_layout_generator_refuses_a_huge_sample_count():
    with pytest.raises(InputError, match=LIMIT_MESSAGE):
        layouts.generate_layouts("rdn", HUGE)


@pytest.mark.parametrize(("row_count", "frequency_count"), [(0, 100_001), (1_000_000, 100_000)])
def test_reflect_refuses_a_huge_result(row_count, frequency_count):
    with pytest.raises(InputError, match=LIMIT_MESSAGE):
        reflect(np.zeros((row_count, 2, 2), bool), np.linspace(2, 12, frequency_count))

"""The documented facts about real SUTD-PRCM rows. The rows are not shipped, so these tests may skip."""

import runpy

import numpy as np
import pytest
from paths import ROOT

from tilenas.datasets.metasurface.layouts import generate_layouts
from tilenas.datasets.metasurface.sutd_orientation import find_upright_rows

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "solver_against_cst.py"))


@pytest.fixture(scope="module")
def cst_path(reference):
    return reference / "metasurface" / "sutd_cst_rows.npz"


def test_the_peak_shift_is_resolved_below_the_frequency_step():
    frequencies_ghz, centres = np.linspace(2, 12, 101), np.array([[6.03], [9.48]])
    cst, simulated = (0.8 / (1 + ((frequencies_ghz - scale * centres) / 0.05) ** 2) for scale in (1, 1.004))
    np.testing.assert_allclose(BENCHMARK["compute_peak_shifts"](simulated, cst, frequencies_ghz), 0.004)


@pytest.mark.parametrize(
    ("family", "median_error", "mean_error", "peak_shift", "curve_shift", "same_class"),
    [
        ("PLG", 4.8e-6, 4.9e-4, 0.004, 0.022, 0.98),
        ("PLR", 7.6e-6, 2.3e-4, 0.008, 0.012, 1.0),
        ("PTN", 1.2e-4, 2.5e-3, -0.014, -0.005, 0.95),
        ("RDN", 1.6e-3, 3.1e-3, -0.007, -0.008, 0.87),
    ],
)
def test_accuracy_is_as_documented(
    cst_path, family, median_error, mean_error, peak_shift, curve_shift, same_class
):
    accuracy = BENCHMARK["measure_family"](cst_path, family)
    assert np.median(accuracy.squared_errors) == pytest.approx(median_error, rel=0.05)
    assert accuracy.squared_errors.mean() == pytest.approx(mean_error, rel=0.05)
    assert np.median(accuracy.peak_shifts) == pytest.approx(peak_shift, abs=0.001)
    assert np.median(accuracy.curve_shifts) == pytest.approx(curve_shift, abs=0.0015)
    assert accuracy.same_class.mean() == pytest.approx(same_class, abs=0.01)


def test_the_solver_distinguishes_real_rdn_layouts_from_their_inverses(cst_path):
    assert find_upright_rows(*BENCHMARK["load_family"](cst_path, "RDN")).all()


def measure_extents(layouts):
    """(N,) longer side of each layout's bounding box, in pixels."""
    return np.array([np.ptp(np.argwhere(layout), axis=0).max() + 1 for layout in layouts])


@pytest.mark.parametrize("family", ["PLG", "PLR"])
def test_real_polygons_fill_12_14_or_16_pixels_and_ours_are_not_scaled(cst_path, family):
    real_layouts = BENCHMARK["load_family"](cst_path, family)[0]
    assert np.isin(measure_extents(real_layouts), (12, 14, 16)).mean() > 0.97
    assert np.isin(measure_extents(generate_layouts(family.lower(), 200)), (12, 14, 16)).mean() < 0.9

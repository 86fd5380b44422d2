import csv
import dataclasses

import numpy as np
import pytest

from tilenas.physics import SolverSettings, reflect, reflection_matrices
from tilenas.physics.solver import kernels
from tilenas.physics.solver.cell import UnitCell
from tilenas.utils.errors import InputError

BAND_GHZ = np.linspace(2, 12, 101)
SPARSE_GHZ = np.array([2.0, 6.1, 8.5, 10.3, 12.0])
LAYOUTS = np.random.default_rng(0).integers(0, 2, (8, 16, 16))
LOSSLESS = SolverSettings(loss_tangent=0, conductivity=np.inf)


def compute_wavenumber(ghz):
    return 2 * np.pi * ghz / 299.792458


def compute_copper_impedance(ghz):
    return (1 + 1j) * np.sqrt(np.pi * ghz * 1e9 * 4e-7 * np.pi / 5.8e7) / 376.730313668


def compute_slab_admittance(ghz):
    index = np.sqrt(2.65 * (1 - 0.003j))
    tangent = 1j * np.tan(compute_wavenumber(ghz) * index)
    return (
        index
        * (1 / index + compute_copper_impedance(ghz) * tangent)
        / (compute_copper_impedance(ghz) + tangent / index)
    )


def compute_admittance(reflection):
    return (1 - reflection) / (1 + reflection)


@pytest.mark.parametrize("direct", [False, True])
def test_a_bare_slab_is_a_shorted_line(direct):
    r_xx, r_yx = reflect(np.zeros((1, 16, 16)), SPARSE_GHZ, direct=direct)[0]
    np.testing.assert_allclose(compute_admittance(r_xx), compute_slab_admittance(SPARSE_GHZ), rtol=1e-12)
    assert not r_yx.any()


def test_a_full_sheet_adds_the_admittance_of_copper():
    r_xx = reflect(np.ones((1, 4, 4)), SPARSE_GHZ, SolverSettings(margin=0), direct=True)[0, 0]
    np.testing.assert_allclose(
        compute_admittance(r_xx),
        compute_slab_admittance(SPARSE_GHZ) + 1 / compute_copper_impedance(SPARSE_GHZ),
        rtol=1e-8,
    )


def test_a_strip_grating_converges_to_its_exact_static_capacitance():
    ghz, period, height = 1.0, 1.0, 5.0
    exact = compute_wavenumber(ghz) * 2 * period / np.pi * np.log(1 / np.sin(np.pi / 4))
    estimates = []
    for refine in (8, 16):
        in_air = dataclasses.replace(LOSSLESS, margin=0, permittivity=1, substrate_mm=height, refine=refine)
        r_xx = reflect([[[1, 1], [0, 0]]], ghz, in_air, direct=True)[0, 0, 0]
        estimates.append(compute_admittance(r_xx).imag + 1 / np.tan(compute_wavenumber(ghz) * height))
    assert estimates[0] == pytest.approx(exact, rel=0.07)
    assert 2 * estimates[1] - estimates[0] == pytest.approx(exact, rel=0.005)


def test_square_patches_resonate_at_the_frequency_of_the_averaged_grid_formula():
    ghz, estimates = np.linspace(11, 13, 401), []
    for refine in (1, 2):
        settings = SolverSettings(pixel_mm=0.1, margin=1, permittivity=10.2, band_ghz=(11, 13), refine=refine)
        estimates.append(ghz[np.abs(np.angle(reflect(np.ones((1, 18, 18)), ghz, settings)[0, 0])).argmin()])
    assert estimates[0] == pytest.approx(11.65, rel=0.035)
    assert 2 * estimates[1] - estimates[0] == pytest.approx(11.65, rel=0.01)


def test_reflection_is_passive():
    matrices = np.moveaxis(reflection_matrices(LAYOUTS, BAND_GHZ), -1, 1)
    gains = np.linalg.svd(matrices, compute_uv=False)
    assert gains.min() < 0.8
    assert gains.max() < 1


def test_a_lossless_cell_reflects_all_power():
    power = (np.abs(reflect(LAYOUTS, BAND_GHZ, LOSSLESS)) ** 2).sum(1)
    np.testing.assert_allclose(power, 1, atol=1e-10)


@pytest.mark.parametrize("axis", [1, 2])
def test_a_mirror_keeps_r_xx_and_negates_r_yx(axis):
    mirrored = reflect(np.flip(LAYOUTS, axis), BAND_GHZ)
    np.testing.assert_allclose(mirrored * [[1], [-1]], reflect(LAYOUTS, BAND_GHZ), atol=1e-7)


def test_transposing_swaps_the_polarisations():
    matrices = reflection_matrices(LAYOUTS, BAND_GHZ)
    np.testing.assert_allclose(reflect(LAYOUTS.swapaxes(1, 2), BAND_GHZ)[:, 0], matrices[:, 1, 1], atol=1e-7)
    assert np.abs(matrices[:, 0, 0] - matrices[:, 1, 1]).max() > 0.5


@pytest.mark.parametrize(("direct", "tolerance"), [(True, 1e-5), (False, 2e-4)])
def test_the_regression_case(direct, tolerance):
    u, v = np.indices((16, 16))
    layouts = [(u * u + 3 * v * v + u * v + u) % 7 < 4]
    kinds, _ = kernels.find_unknowns(UnitCell(SolverSettings(), 16).build_mesh(np.array(layouts))[0])
    assert np.bincount(kinds).tolist() == [65, 71, 18, 12]
    expected = [[-0.50452 + 0.84567j, -0.99666 + 0.00434j], [-0.02196 - 0.01498j, 0.00066 - 0.01889j]]
    np.testing.assert_allclose(reflect(layouts, [8, 11], direct=direct)[0], expected, atol=tolerance)


def test_the_sweep_follows_the_direct_solve_also_on_degenerate_layouts():
    degenerate = np.zeros((6, 16, 16), int)
    degenerate[0, 3, 3] = 1  # no current at all
    degenerate[1, :, 5] = 1  # too few unknowns to reduce
    degenerate[2, :, ::4] = 1  # no current along y
    degenerate[3] = np.indices((16, 16)).sum(0) % 2  # corner contacts only
    degenerate[4] = 1
    degenerate[5, ::3, ::3] = degenerate[5, 1::3, 1::3] = 1  # x and y drive the same currents
    layouts, ghz = np.concatenate([LAYOUTS, degenerate]), BAND_GHZ[::10]
    np.testing.assert_allclose(reflect(layouts, ghz), reflect(layouts, ghz, direct=True), atol=1e-3)


def test_the_sweep_follows_the_direct_solve_on_another_substrate_and_size():
    settings = SolverSettings(1.0, 1, 1.6, permittivity=4.4, loss_tangent=0.02, band_ghz=(3, 11))
    layouts, ghz = LAYOUTS[:, :9, :9], np.linspace(3, 11, 9)
    expected = reflect(layouts, ghz, settings, direct=True)
    np.testing.assert_allclose(reflect(layouts, ghz, settings), expected, atol=2e-3)


def test_neither_threads_nor_the_batch_change_a_result():
    layouts = np.random.default_rng(1).integers(0, 2, (40, 16, 16))
    single_threaded = reflect(layouts, BAND_GHZ, threads=1)
    assert np.array_equal(reflect(layouts, BAND_GHZ, threads=3), single_threaded)
    np.testing.assert_allclose(
        reflect(layouts[21:22], BAND_GHZ[70:71]), single_threaded[21:22, :, 70:71], atol=1e-10
    )
    assert reflect(layouts[:0], BAND_GHZ).shape == (0, 2, len(BAND_GHZ))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: reflect(LAYOUTS[0], SPARSE_GHZ), "square and stacked"),
        (lambda: reflect(LAYOUTS * np.arange(8)[:, None, None], SPARSE_GHZ), "got 2 in layout 2"),
        (lambda: reflect(np.full((1, 4, 4), np.nan), SPARSE_GHZ), "only 0 and 1"),
        (lambda: reflect(LAYOUTS, []), "at least one"),
        (lambda: reflect(LAYOUTS, [5, np.nan]), "finite"),
        (lambda: reflect(LAYOUTS, [8e9]), "band of 2 to 12 GHz"),
        (lambda: reflect(LAYOUTS, [31], direct=True), "diffraction"),
        (lambda: reflect(LAYOUTS[:, :4, :4], [5], SolverSettings(band_ghz=(2, 90))), "diffraction"),
        (lambda: reflect(LAYOUTS, SPARSE_GHZ, SolverSettings(margin=0)), "needs a margin"),
        (lambda: reflect(LAYOUTS, SPARSE_GHZ, SolverSettings(refine=6)), "side x refine must be at most 80"),
        (lambda: reflect(LAYOUTS, SPARSE_GHZ, SolverSettings(margin=500)), "margin.*at most 160"),
        (lambda: reflect(LAYOUTS, SPARSE_GHZ, threads=0), "threads must be positive"),
        (lambda: SolverSettings(pixel_mm=0), "pixel_mm"),
        (lambda: SolverSettings(permittivity=0.5), "permittivity"),
        (lambda: SolverSettings(refine=1.5), "integers"),
        (lambda: SolverSettings(band_ghz=(12, 2)), "ascending"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def read_layouts(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    return rows, np.array([list(row["layout"]) for row in rows], int).reshape(-1, 16, 16)


def test_spectra_match_those_in_the_authors_figure(reference):
    rows, layouts = read_layouts(reference / "metasurface" / "sutd_readme_layouts.csv")
    curves = np.genfromtxt(reference / "metasurface" / "sutd_readme_curves.csv", delimiter=",", names=True)
    ghz, errors = curves["frequency_ghz"], []
    for row, layout in zip(rows, layouts, strict=True):
        if row["name"].startswith("sample"):
            metal = 1 - layout if row["family"] == "RDN" else layout
            at_port = reflect([metal], ghz)[0, 0] * np.exp(-2j * compute_wavenumber(ghz) * 10.705)
            errors += [at_port.real - curves[f"{row['name']}_re"], at_port.imag - curves[f"{row['name']}_im"]]
    assert len(errors) == 8
    assert np.sqrt(np.nanmean(np.square(errors))) < 0.075


def test_in_phase_bands_match_those_of_cst(reference):
    rows, layouts = read_layouts(reference / "metasurface" / "cst_inphase_bands.csv")
    errors = []
    for row, r_xx in zip(rows, reflect(layouts, BAND_GHZ)[:, 0], strict=True):
        in_phase = np.flatnonzero(r_xx.real >= 0)
        runs = np.split(BAND_GHZ[in_phase], np.flatnonzero(np.diff(in_phase) > 1) + 1)
        band = min(runs, key=lambda run: np.abs(run - 10).min())
        errors += [band[0] - float(row["band_lo_ghz"]), band[-1] - float(row["band_hi_ghz"])]
    assert np.abs(errors).mean() < 0.21

import numpy as np
import pytest

from tilenas.datasets.metasurface.layouts import generate_layouts
from tilenas.physics import compress_spectra, decompose_peaks, pearson_vii, reflect
from tilenas.utils.errors import InputError

GHZ = np.linspace(2, 12, 1001)
SYNTHETIC_PEAKS = np.array([[4.0, 0.3, 0.05, 1.5], [8.0, 0.8, 0.3, 3.0], [8.9, 0.4, 0.2, 1.2]])
SPECTRUM = 0.02 + 0.003 * GHZ + sum(pearson_vii(GHZ, *peak) for peak in SYNTHETIC_PEAKS)


@pytest.mark.parametrize("exponent", [1, 2.5, 6])
def test_the_width_is_the_half_width_at_half_height(exponent):
    np.testing.assert_allclose(pearson_vii([6.7, 7, 7.3], 7, 0.8, 0.3, exponent), [0.4, 0.8, 0.4])


def test_synthetic_peaks_are_recovered():
    fit = decompose_peaks(SPECTRUM, GHZ)
    np.testing.assert_allclose(fit.peaks, SYNTHETIC_PEAKS, rtol=1e-3)
    np.testing.assert_allclose(fit.background, [0.02, 0.003], atol=1e-5)


def test_a_fit_with_too_few_peaks_reports_its_residual():
    fit = decompose_peaks(SPECTRUM, GHZ, max_peaks=2)
    residual = fit(GHZ) - SPECTRUM
    assert len(fit.peaks) == 2
    assert fit.max_error == pytest.approx(np.abs(residual).max()) == pytest.approx(0.3, abs=0.03)
    assert fit.rms_error == pytest.approx(np.sqrt(np.mean(residual**2)))


def test_a_straight_line_has_no_peaks():
    assert decompose_peaks(0.01 * GHZ, GHZ).peaks.shape == (0, 4)


def test_simulated_spectra_are_fitted_within_the_papers_ranges():
    for spectrum in 1 - np.abs(reflect(generate_layouts("rdn", 3), GHZ)[:, 0]):
        fit = decompose_peaks(spectrum, GHZ)
        assert fit.rms_error < 0.01
        assert 1 <= len(fit.peaks) <= 6
        assert ((fit.peaks >= [2, 0, 0, 1]) & (fit.peaks <= [12, 1, 5, 6])).all()


@pytest.mark.parametrize("method", ["cosine", "downsample"])
def test_compression_reports_an_error_that_decreases_to_zero(method):
    spectra = np.stack([SPECTRUM, SPECTRUM * np.exp(1j * GHZ)])
    results = [compress_spectra(spectra, size, method) for size in (32, 128, 1001)]
    assert results[0].values.shape == (2, 32)
    assert (results[0].rms_error > 2 * results[1].rms_error).all()
    np.testing.assert_allclose(results[0].max_error, np.abs(results[0].restored - spectra).max(1))
    np.testing.assert_allclose(results[2].rms_error, 0, atol=1e-12)


def test_each_method_is_exact_on_its_own_basis():
    wave = np.cos(np.pi * 3 * (np.arange(100) + 0.5) / 100)
    assert compress_spectra(wave, 4).max_error < 1e-12 < 0.9 < compress_spectra(wave, 3).max_error
    assert compress_spectra(GHZ, 2, "downsample").max_error < 1e-12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: decompose_peaks(SPECTRUM + 0j, GHZ), "must be real"),
        (lambda: decompose_peaks(SPECTRUM, GHZ[:-1]), "one spectrum"),
        (lambda: decompose_peaks(SPECTRUM, GHZ[::-1]), "strictly ascending"),
        (lambda: decompose_peaks(SPECTRUM * np.nan, GHZ), "finite"),
        (lambda: compress_spectra(SPECTRUM, 2000), "from 2 to the 1001"),
        (lambda: compress_spectra(SPECTRUM, 20, "wavelet"), "cosine or downsample"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()

"""Compact representations of a spectrum, with reconstruction errors (Zhang et al., arXiv:2203.00002)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, interpolate, optimize, signal

from tilenas.utils.errors import InputError, require_positive

# The paper's ranges. A peak's centre may be anywhere in the band.
MAX_HEIGHT = 1.0
MAX_WIDTH_GHZ = 5.0
EXPONENT_RANGE = (1.0, 6.0)


def pearson_vii(
    frequencies_ghz: ArrayLike, centre: ArrayLike, height: ArrayLike, width: ArrayLike, exponent: ArrayLike
) -> np.ndarray:
    """A peak with half its `height` at `centre` +- `width`; Lorentzian at exponent 1, Gaussian far above."""
    detuning, power = np.subtract(frequencies_ghz, centre) / width, np.asarray(exponent, float)
    return height * (1 + detuning**2 * (2 ** (1 / power) - 1)) ** -power


@dataclass(frozen=True, eq=False)
class PeakFit:
    """A spectrum as 4 P + 2 numbers. Call it with frequencies to get the fitted curve.

    Attributes:
        peaks: (P, 4) centre (GHz), height, half width (GHz) and exponent of each peak, by ascending centre.
        background: The straight background's value at 0 GHz, and its slope per GHz.
        rms_error: Of the fitted curve against the given spectrum, as is `max_error`.
    """

    peaks: np.ndarray
    background: np.ndarray
    rms_error: float
    max_error: float

    def __call__(self, frequencies_ghz: ArrayLike) -> np.ndarray:
        return _evaluate_curve(np.append(self.background, self.peaks), np.asarray(frequencies_ghz, float))


def decompose_peaks(
    spectrum: ArrayLike, frequencies_ghz: ArrayLike, max_peaks: int = 6, tolerance: float = 0.005
) -> PeakFit:
    """Fit Pearson VII peaks over a straight background, adding each at the largest residual.

    Args:
        spectrum: (F,) real values whose peaks point up and are at most 1 high, such as 1 - |r_xx|.
        frequencies_ghz: (F,) ascending frequencies.
        max_peaks: The maximum number of peaks.
        tolerance: No peak is added once the largest residual is below this value.
    """
    require_positive(max_peaks=max_peaks, tolerance=tolerance)
    values, frequencies = (
        _to_finite_array(spectrum, "spectrum"),
        _to_finite_array(frequencies_ghz, "frequencies_ghz"),
    )
    if np.iscomplexobj(values):
        raise InputError("the spectrum must be real; for a reflection r, pass 1 - abs(r)")
    if values.ndim != 1 or values.shape != frequencies.shape or len(frequencies) < 6:
        raise InputError(
            f"expected one spectrum at 6 or more frequencies, got {values.shape} at {frequencies.shape}"
        )
    if (min_step := np.diff(frequencies).min()) <= 0:
        raise InputError("frequencies_ghz must be strictly ascending")
    lower_bounds = [frequencies[0], 0, min(min_step, MAX_WIDTH_GHZ) / 10, EXPONENT_RANGE[0]]
    upper_bounds = [frequencies[-1], MAX_HEIGHT, MAX_WIDTH_GHZ, EXPONENT_RANGE[1]]

    parameters = np.polynomial.polynomial.polyfit(frequencies, values, 1)
    residual = values - _evaluate_curve(parameters, frequencies)
    for peak_count in range(1, max_peaks + 1):
        if residual.max() < tolerance:
            break
        parameters = optimize.least_squares(
            lambda trial: _evaluate_curve(trial, frequencies) - values,
            np.append(parameters, np.clip(_estimate_peak(residual, frequencies), lower_bounds, upper_bounds)),
            lambda trial: _compute_jacobian(trial, frequencies),
            bounds=([-np.inf] * 2 + lower_bounds * peak_count, [np.inf] * 2 + upper_bounds * peak_count),
            ftol=1e-5,
            x_scale="jac",
        ).x
        residual = values - _evaluate_curve(parameters, frequencies)
    peaks = parameters[2:].reshape(-1, 4)
    rms_error, max_error = _compute_errors(residual)
    return PeakFit(peaks[peaks[:, 0].argsort()], parameters[:2], float(rms_error), float(max_error))


def _estimate_peak(residual: np.ndarray, frequencies: np.ndarray) -> list[float]:
    peak_index = int(residual.argmax())
    # The padding makes a peak of a maximum at the edge of the band.
    points = signal.peak_widths(np.pad(residual.clip(0), 1), [peak_index + 1])[0][0]
    return [
        frequencies[peak_index],
        residual[peak_index],
        points * np.gradient(frequencies)[peak_index] / 2,
        1.2,
    ]


def _evaluate_curve(parameters: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    peaks = pearson_vii(frequencies[..., None], *parameters[2:].reshape(-1, 4).T)
    return parameters[0] + parameters[1] * frequencies + peaks.sum(-1)


def _compute_jacobian(parameters: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """(F, 4 P + 2) derivatives of `_evaluate_curve`."""
    centre, height, width, exponent = parameters[2:].reshape(-1, 4).T
    detuning, root = (frequencies[:, None] - centre) / width, 2 ** (1 / exponent)
    base = 1 + detuning**2 * (root - 1)
    shape = base**-exponent
    centre_gradient = 2 * height * shape * exponent * (root - 1) * detuning / (base * width)
    exponent_gradient = height * shape * (detuning**2 * root * np.log(2) / (exponent * base) - np.log(base))
    peak_gradients = np.stack(
        [centre_gradient, shape, centre_gradient * detuning, exponent_gradient], -1
    ).reshape(len(frequencies), -1)
    return np.column_stack([np.ones_like(frequencies), frequencies, peak_gradients])


@dataclass(frozen=True, eq=False)
class CompressedSpectra:
    """Compressed spectra and their reconstructions.

    Attributes:
        values: (..., size) samples or cosine coefficients.
        restored: (..., F) spectra rebuilt from `values` alone.
        rms_error: (...) of each restored spectrum against the original, as is `max_error`.
    """

    values: np.ndarray
    restored: np.ndarray
    rms_error: np.ndarray
    max_error: np.ndarray


def compress_spectra(
    spectra: ArrayLike, size: int, method: Literal["cosine", "downsample"] = "cosine"
) -> CompressedSpectra:
    """Keep `size` numbers of each spectrum.

    Args:
        spectra: (..., F) real or complex values at evenly spaced frequencies.
        size: From 2 to F.
        method: Keep the first coefficients of the cosine transform, or evenly spread samples,
            which are joined by straight lines.
    """
    original = _to_finite_array(spectra, "spectra")
    points = original.shape[-1]
    if not 2 <= size <= points:
        raise InputError(f"size must be from 2 to the {points} points of a spectrum, got {size}")
    if method == "cosine":
        values = fft.dct(original, norm="ortho")[..., :size].copy()
        restored = fft.idct(values, n=points, norm="ortho")
    elif method == "downsample":
        sample_indices = np.linspace(0, points - 1, size).astype(int)
        values = original[..., sample_indices]
        restored = interpolate.make_interp_spline(sample_indices, values, k=1, axis=-1)(np.arange(points))
    else:
        raise InputError(f"method must be cosine or downsample, got {method!r}")
    return CompressedSpectra(values, restored, *_compute_errors(restored - original))


def _compute_errors(difference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distance = np.abs(difference)
    return np.sqrt((distance**2).mean(-1)), distance.max(-1)


def _to_finite_array(values: ArrayLike, name: str) -> np.ndarray:
    array = np.atleast_1d(values)
    if array.dtype.kind not in "iufc" or not np.isfinite(array).all():
        raise InputError(f"{name} must hold only finite numbers")
    return array.astype(np.result_type(array, float), copy=False)

"""Peak indices and log envelopes of spectra, and classes by peak index."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tilenas.utils.errors import InputError

BAND_COUNT = 32
LABEL_BAND_COUNT = 10
MIN_PROMINENCE = 0.1  # of a peak that earns its band a label, as a fraction of the spectrum's range
_LOG_OFFSET = 0.01


def find_peak_indices(spectra: np.ndarray) -> np.ndarray:
    """(N, F) real spectra -> (N,) int64 index of each one's highest point; ties take the first."""
    return np.argmax(spectra, axis=-1).astype(np.int64)


def compute_log_envelope(spectra: np.ndarray) -> np.ndarray:
    """(N, F) real spectra with upward peaks -> (N, at most 32) float16 log envelopes.

    Each value is the logarithm of a band's maximum, so that secondary peaks and tails contribute too.
    Heights are fractions of the spectrum's range, so the result is invariant to scale and offset.
    """
    point_count = spectra.shape[1]
    heights = spectra.astype(float) - spectra.min(1, keepdims=True)
    band_maxima = np.maximum.reduceat(
        heights, range(0, point_count, math.ceil(point_count / BAND_COUNT)), axis=1
    )
    return np.log(band_maxima / band_maxima.max(1, keepdims=True).clip(1e-300) + _LOG_OFFSET).astype(
        np.float16
    )


def find_threshold_cuts(thresholds: Sequence[float], frequencies: np.ndarray) -> list[int]:
    """For each threshold, in ascending order, the index of the first frequency at or above it."""
    if not len(thresholds):
        raise InputError("thresholds must hold at least one frequency")
    sorted_thresholds = sorted(thresholds)
    # The margin lets a threshold of 8.53 match a grid point that is stored as 8.529999999999999.
    cuts = [int(cut) for cut in np.searchsorted(frequencies, np.array(sorted_thresholds) - 1e-9)]
    for threshold, cut in zip(sorted_thresholds, cuts, strict=True):
        if not 0 < cut < len(frequencies):
            low, high = frequencies[0], frequencies[-1]
            raise InputError(f"thresholds must lie above {low:g} and at most at {high:g}, got {threshold:g}")
    if len(set(cuts)) < len(cuts):
        raise InputError(
            f"thresholds {sorted_thresholds} are too close: two of them have no frequency between them"
        )
    return cuts


def find_median_cut(peak_indices: np.ndarray) -> int:
    """The index that divides `peak_indices` most evenly into those below it and those at or above it."""
    values, counts = np.unique(peak_indices, return_counts=True)
    if len(values) < 2:
        raise InputError("every spectrum peaks at the same frequency, so there is nothing to classify")
    counts_below = np.cumsum(counts)[:-1]
    return int(values[1:][np.abs(counts_below - len(peak_indices) / 2).argmin()])


def choose_peak_cuts(peak_indices: np.ndarray, quantiles: Sequence[float] | None) -> list[int]:
    """The cuts at `quantiles` of the peak indices, or else at their median."""
    if quantiles is None:
        return [find_median_cut(peak_indices)]
    return sorted({int(cut) for cut in np.quantile(peak_indices, quantiles, method="higher")})


def choose_band_cuts(thresholds: Sequence[float] | None, frequencies: np.ndarray) -> list[int]:
    """The cuts at `thresholds`, or else those of `LABEL_BAND_COUNT` equally wide bands."""
    if thresholds is not None:
        return find_threshold_cuts(thresholds, frequencies)
    edges = np.linspace(frequencies[0], frequencies[-1], LABEL_BAND_COUNT + 1)[1:-1]
    return sorted(set(np.searchsorted(frequencies, edges - 1e-9).tolist()))


def mark_peak_bands(spectra: np.ndarray, cuts: Sequence[int]) -> np.ndarray:
    """(N, F) real spectra with upward peaks -> (N, len(cuts) + 1) uint8: the bands that hold a peak.

    A peak is a local maximum, at an end of the spectrum too, whose prominence reaches `MIN_PROMINENCE`.
    """
    from scipy.signal import find_peaks

    marks, curve = np.zeros((len(spectra), len(cuts) + 1), np.uint8), np.zeros(spectra.shape[1] + 2)
    band_of_point = classify_peaks(np.arange(-1, spectra.shape[1] + 1), cuts)
    for row, spectrum in zip(marks, spectra, strict=True):
        curve[1:-1] = spectrum - spectrum.min()
        row[band_of_point[find_peaks(curve, prominence=MIN_PROMINENCE * curve.max())[0]]] = 1
    return marks


def classify_peaks(peak_indices: np.ndarray, cuts: Sequence[int]) -> np.ndarray:
    """(N,) int64: how many of the ascending `cuts` each peak lies at or above."""
    return np.searchsorted(np.asarray(cuts), peak_indices, side="right").astype(np.int64)


def format_class_names(boundaries: Sequence[float], unit: str = " GHz") -> tuple[str, ...]:
    """Names for the classes that the ascending `boundaries` separate."""
    inner_names = [f"peak {low:g} to {high:g}{unit}" for low, high in pairwise(boundaries)]
    return (f"peak below {boundaries[0]:g}{unit}", *inner_names, f"peak from {boundaries[-1]:g}{unit}")


def compute_band_labels(peak_indices: np.ndarray, point_count: int, cuts: Sequence[int] = ()) -> np.ndarray:
    """(N,) int64 band of each peak index, for about 32 equal bands of `point_count` frequencies.

    Every one of `cuts` is the edge of a band, so that the band determines the class.
    """
    width = math.ceil(point_count / BAND_COUNT)
    first_edge = (cuts[0] % width if len(cuts) else 0) or width
    return classify_peaks(peak_indices, sorted({*range(first_edge, point_count, width), *cuts}))

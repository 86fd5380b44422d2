"""Users' spectra: their scale (linear or dB), their frequency axis, and their peaks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tilenas.datasets import peaks
from tilenas.datasets.options import Scale, SpectrumKind
from tilenas.datasets.user.readers.blocks import Block
from tilenas.utils.errors import InputError

MIN_HERTZ = 1e7  # as GHz, this would be extreme ultraviolet
_MAX_AMPLITUDE = 1.5  # 1 for a passive structure, and a margin for measurement error
_MAX_DECIBELS = 3.0  # likewise
_MIN_DECIBELS = -400.0
logger = logging.getLogger("tilenas")


def convert_to_ghz(frequencies: Sequence[float] | np.ndarray) -> np.ndarray:
    """`frequencies` in GHz; they are in Hz if the highest is at least `MIN_HERTZ`."""
    values = np.asarray(frequencies, float)
    return values / 1e9 if values.size and values.max() >= MIN_HERTZ else values


def build_frequency_axis(frequencies: Sequence[float] | None, point_count: int) -> np.ndarray:
    """The ascending frequency of each point in GHz, or its index if `frequencies` is None."""
    if frequencies is None:
        return np.arange(point_count, dtype=float)
    given = convert_to_ghz(frequencies)
    given = given[::-1] if is_descending(frequencies) else given
    axis = np.linspace(given[0], given[1], point_count) if len(given) == 2 else given
    if len(axis) != point_count:
        raise InputError(f"frequencies must be [first,last] or all {point_count} of them; got {len(given)}")
    if not (np.diff(axis) > 0).all():
        raise InputError("frequencies must be strictly increasing or strictly decreasing")
    return axis


def is_descending(frequencies: Sequence[float] | None) -> bool:
    return frequencies is not None and len(frequencies) > 1 and frequencies[0] > frequencies[-1]


@dataclass
class PeakFinder:
    """Reduces the spectra of one file to peak indices and log envelopes, a block at a time.

    The scale is known only after the last block, so each block is reduced under every candidate scale.

    Attributes:
        default_scale: The scale to use where `scale` is None and the values are ambiguous.
        reduces: False to find only the scale.
    """

    kind: SpectrumKind
    frequencies: Sequence[float] | None
    scale: Scale | None = None
    default_scale: Scale | None = None
    reduces: bool = True
    _results: dict[Scale, list[tuple[np.ndarray, np.ndarray]]] = field(default_factory=dict)
    _minimum: float = np.inf
    _maximum: float = -np.inf
    _block_means: list[tuple[float, int]] = field(default_factory=list)
    _first_location: str = ""
    _infinite_location: str = ""

    def add_block(self, block: Block) -> None:
        """Validate and reduce one block of spectra."""
        values = block.values
        if values.ndim == 1 or values.dtype.kind == "U":
            raise InputError(f"a spectrum is a row of numbers, but {block.locate(0)} is {values[0]}")
        is_complex = values.dtype.kind == "c"
        if is_complex and self.scale not in (None, "linear"):
            raise InputError(f"--data.scale {self.scale} does not apply to the complex {block.locate(0)}")
        values = values.astype(np.result_type(values, float))
        values = np.abs(values) if is_complex else values
        # -inf dB is the magnitude 0.
        if (invalid := ~(values < np.inf) | np.isneginf(values).all(1, keepdims=True)).any():
            index = tuple(np.argwhere(invalid)[0])
            raise InputError(f"{block.locate(index[0])} has the label {values[index]}; labels must be finite")
        self._first_location = self._first_location or block.locate(0)
        if (infinite := np.isneginf(values).any(1)).any():
            self._infinite_location = self._infinite_location or block.locate(int(infinite.argmax()))
            values = np.where(np.isneginf(values), min(_MIN_DECIBELS, values[values > -np.inf].min()), values)
        self._minimum, self._maximum = min(self._minimum, values.min()), max(self._maximum, values.max())
        self._block_means.append((values.mean(), len(values)))
        if not self.reduces:
            return
        values = values[:, ::-1] if is_descending(self.frequencies) else values
        scales: list[Scale] = [self.scale] if self.scale else ["linear", "decibels"]
        for scale in dict.fromkeys([*scales, self.default_scale or scales[0]]):
            self._results.setdefault(scale, []).append(self._reduce(values, scale))

    def get_scale(self) -> Scale:
        """The scale of all blocks."""
        scale = self.scale or self._infer_scale() or self.default_scale
        if scale is None:
            raise InputError(
                f"the spectra from {self._first_location} on span {self._minimum:g} to {self._maximum:g}, "
                "so their scale is ambiguous; add --data.scale linear, decibels or return-loss"
            )
        if self._infinite_location and scale != "decibels":
            raise InputError(f"{self._infinite_location} has the label -inf; labels must be finite")
        if scale == "decibels" and self.scale is None and self.kind == "reflection":
            logger.info("the spectra are in dB: their minimum is %g", self._minimum)
        return scale

    def get_results(self) -> tuple[np.ndarray, np.ndarray]:
        """The (N,) peak indices and the (N, bands) log envelopes of all blocks."""
        peak_indices, log_envelopes = zip(*self._results[self.get_scale()], strict=True)
        return np.concatenate(peak_indices), np.concatenate(log_envelopes)

    def _reduce(self, values: np.ndarray, scale: Scale) -> tuple[np.ndarray, np.ndarray]:
        sign = -1 if self.kind == "reflection" else 1
        if scale == "linear":
            curves = -np.abs(values) if sign < 0 else values
            return peaks.find_peak_indices(curves), peaks.compute_log_envelope(curves)
        decibels = values if scale == "decibels" else -values
        # Log envelopes are scale-invariant, and magnitudes relative to the maximum cannot overflow.
        magnitudes = 10 ** ((decibels - decibels.max(1, keepdims=True)) / 20)
        return peaks.find_peak_indices(sign * decibels), peaks.compute_log_envelope(sign * magnitudes)

    def _infer_scale(self) -> Scale | None:
        """The only scale under which the values are physical, if there is one."""
        low, high = self._minimum, self._maximum
        if _MIN_DECIBELS <= low < -_MAX_AMPLITUDE and high <= min(_MAX_DECIBELS, -low / 3):
            return "decibels"
        if self.kind == "peak":  # the scale changes the log envelope, but not the peak
            return "linear"
        if low < 0:
            if low < _MIN_DECIBELS and high <= _MAX_DECIBELS:
                return "decibels"
            is_amplitude = low >= -_MAX_AMPLITUDE and -low / 2 < high <= _MAX_AMPLITUDE
            return "linear" if is_amplitude else None
        # Percentages stay near their maximum between resonances, and return losses near 0.
        means, row_counts = zip(*self._block_means, strict=True)
        return (
            "linear" if high <= _MAX_AMPLITUDE or np.average(means, weights=row_counts) > high / 2 else None
        )

"""The target of a spectral regression: a real or complex curve over frequency for each design."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from tilenas.core.continuous import Regression, format_heading, get_quantile_strata
from tilenas.core.scaling import Scaling, sample_matrix
from tilenas.core.scores import RegressionScores
from tilenas.core.target import Decoder, Target

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor
else:
    from tilenas.utils import lazy_numpy as np

_BLUR_WINDOWS = (1, 3, 9, 27)  # in points of a 128-point spectrum
_LOG_FLOOR = 0.01  # as a fraction of the spectra's range
_LOG_WEIGHT = 2.0
_HEADROOM = 1.25  # a network can exceed the range of the training spectra by this factor
_ROWS_PER_CHUNK = 8192


@dataclass(frozen=True)
class Spectrum(Regression):
    """Labels are (N, outputs): each of `quantities` in turn; if complex, its real and imaginary parts.

    For a real spectrum, z is the height above the training spectra's baseline, as a fraction of their range.

    Attributes:
        frequencies: Ascending or descending, in GHz if `frequency_unit` says so, and otherwise indices.
        quantities: The names of the curves. A real spectrum has one.
        has_dips: Whether the resonances of the first curve (its magnitude, if complex) are minima.
        peak_cuts: The first frequency index of each max-peak class but the lowest.
        odd_quantities: The curves that change sign when a design is mirrored.
        mean_height: The mean of z over the training rows, at which a network starts.
    """

    frequencies: tuple[float, ...]
    frequency_unit: str
    quantities: tuple[str, ...]
    unit: str
    is_complex: bool
    has_dips: bool
    peak_cuts: tuple[int, ...]
    odd_quantities: tuple[str, ...] = ()
    mean_height: float = 0.0

    kind = "spectrum"

    @classmethod
    def fit(
        cls,
        labels: np.ndarray,
        frequencies: Sequence[float],
        quantities: Sequence[str],
        *,
        frequency_unit: str = "GHz",
        unit: str = "",
        is_complex: bool = False,
        has_dips: bool = False,
        peak_cuts: Sequence[int] = (),
        odd_quantities: Sequence[str] = (),
    ) -> Self:
        """The target whose scaling suits the training `labels`. The other arguments are its attributes."""
        axis, curves = tuple(map(float, frequencies)), tuple(quantities)
        cuts, odd = tuple(map(int, peak_cuts)), tuple(odd_quantities)
        unscaled = cls(
            Scaling((), ()), (), axis, frequency_unit, curves, unit, is_complex, has_dips, cuts, odd
        )
        return unscaled.refit(labels)

    def with_peak_cuts(self, peak_cuts: Sequence[int]) -> Self:
        return dataclasses.replace(self, peak_cuts=tuple(map(int, peak_cuts)))

    def refit(self, labels: np.ndarray) -> Self:
        values = sample_matrix(labels)
        deviations, mean_height = values.std(0), 0.0
        if self.is_complex:
            center = values.mean(0) * (self.get_mirror_signs() > 0)
            scale = float(np.sqrt(np.square(values - center).mean()))
        else:
            lowest, highest = float(labels.min()), float(labels.max())
            baseline, scale = (highest, lowest - highest) if self.has_dips else (lowest, highest - lowest)
            center, mean_height = (
                np.full(values.shape[1], baseline),
                (values.mean() - baseline) / (scale or 1),
            )
        return dataclasses.replace(
            self,
            scaling=Scaling(tuple(center.tolist()), (scale,) * len(center)),
            deviations=tuple((deviations * (np.ptp(values, axis=0) > 0)).tolist()),
            mean_height=float(mean_height),
        )

    @property
    def curve_names(self) -> tuple[str, ...]:
        """The real curves that make up a row of labels."""
        prefixes = ("re ", "im ") if self.is_complex else ("",)
        return tuple(prefix + quantity for quantity in self.quantities for prefix in prefixes)

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        digits = next(
            (
                n
                for n in range(6, 17)
                if len({f"{f:.{n}g}" for f in self.frequencies}) == len(self.frequencies)
            ),
            17,
        )
        points = [f"{frequency:.{digits}g} {self.frequency_unit}".strip() for frequency in self.frequencies]
        return tuple(f"{curve} at {point}" for curve in self.curve_names for point in points)

    @property
    def output_units(self) -> tuple[str, ...]:
        return (self.unit,) * self.output_count

    @property
    def has_common_unit(self) -> bool:
        return True

    @property
    def description(self) -> str:
        quantities = format_heading("complex " * self.is_complex + " and ".join(self.quantities), self.unit)
        band = f" from {self.frequencies[0]:g} to {self.frequencies[-1]:g} {self.frequency_unit}"
        return f"{quantities} at {len(self.frequencies)} frequencies" + band * bool(self.frequency_unit)

    def has_same_outputs(self, other: Target) -> bool:
        return (other.output_names, getattr(other, "unit", None)) == (self.output_names, self.unit)

    def find_peaks(self, labels: np.ndarray) -> np.ndarray:
        """(N,) int64: the frequency index of each row's strongest resonance."""
        indices, count = np.empty(len(labels), np.int64), len(self.frequencies)
        for start in range(0, len(labels), _ROWS_PER_CHUNK):
            rows = labels[start : start + _ROWS_PER_CHUNK]
            curves = np.hypot(rows[:, :count], rows[:, count : 2 * count]) if self.is_complex else rows
            indices[start : start + len(rows)] = curves.argmin(1) if self.has_dips else curves.argmax(1)
        return indices

    def get_strata(self, labels: np.ndarray) -> np.ndarray:
        """Bands of the strongest resonance."""
        return get_quantile_strata(self.find_peaks(labels))

    def get_mirror_signs(self) -> np.ndarray:
        signs = [-1 if quantity in self.odd_quantities else 1 for quantity in self.quantities]
        return np.repeat(signs, len(self.frequencies) * (1 + self.is_complex)).astype(np.float32)

    def get_head_map(self, source: Target) -> np.ndarray | None:
        """Linear interpolation between frequencies, if the source has the same curves over this band."""
        if not isinstance(source, Spectrum) or len(source.curve_names) != len(self.curve_names):
            return None
        new, old = np.array(self.frequencies), np.array(source.frequencies)
        margin, order = 0.05 * np.ptp(old), np.argsort(old)
        if (
            source.frequency_unit != self.frequency_unit
            or new.min() < old.min() - margin
            or new.max() > old.max() + margin
        ):
            return None
        weights = np.stack([np.interp(new, old[order], column[order]) for column in np.eye(len(old))], 1)
        return np.kron(np.eye(len(self.curve_names)), weights)

    def activate(self, outputs: Tensor) -> Tensor:
        """A sigmoid for real spectra, so that a network resolves small heights as well as large ones."""
        if self.is_complex:
            return outputs
        start = min(max(self.mean_height, _LOG_FLOOR), 0.5) / _HEADROOM
        return _HEADROOM * (outputs + math.log(start / (1 - start))).sigmoid()

    def compute_loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """The squared error relative to the variance, and for real spectra blurred logarithmic terms.

        Those give a gradient while a narrow peak is still at the wrong frequency.
        """
        estimates = self.activate(outputs)
        loss = (estimates - encoded).square().mean((-2, -1)) / self._mean_variance
        if self.is_complex:
            return loss
        count = len(self.frequencies)
        for window in _BLUR_WINDOWS:
            size = max(1, round(window * count / 128))
            predicted, true = (
                curves.unfold(-1, size, max(1, size // 3)).mean(-1).add(_LOG_FLOOR).log()
                for curves in (estimates, encoded.clamp_min(0))
            )
            loss = loss + _LOG_WEIGHT / len(_BLUR_WINDOWS) * (predicted - true).abs().mean((-2, -1))
        return loss

    def score(self, predictions: np.ndarray, labels: np.ndarray, decoder: Decoder) -> RegressionScores:
        scores = super().score(predictions, labels, decoder)
        if not self.peak_cuts:
            return scores
        predicted, true = (
            np.searchsorted(self.peak_cuts, self.find_peaks(values), side="right")
            for values in (predictions, labels)
        )
        return dataclasses.replace(scores, peak_accuracy=float((predicted == true).mean()))

    def select_examples(self, predictions: np.ndarray, labels: np.ndarray, max_count: int) -> np.ndarray:
        """The best, the median and the worst row."""
        return self._sort_by_error(predictions, labels)[[0, len(labels) // 2, -1]]

    def get_export_metadata(self, decoder: Decoder) -> dict[str, Any]:
        return super().get_export_metadata(decoder) | {
            "frequencies": self.frequencies,
            "curves": self.curve_names,
        }

    @cached_property
    def _mean_variance(self) -> float:
        """Of z."""
        return float(np.square(self.deviations).mean()) / self.scaling.scale[0] ** 2

    def _get_output_weights(self, variances: np.ndarray) -> np.ndarray:
        """One weight for all frequencies, since they have one unit."""
        return np.full(len(variances), 1 / variances.sum() if variances.any() else 0.0)

"""The map between a regression's labels and the standardised values that models estimate."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from tilenas.core.target import Decoder

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor
else:
    from tilenas.utils import lazy_numpy as np

COVERAGE = 0.9
_MAX_FITTED_VALUES = 1 << 22
_MIN_HEAVY_TAIL_KURTOSIS = 25.0  # a Gaussian has 3, and an exponential distribution 9
_MAX_EXPONENT = 30.0


def sample_matrix(labels: np.ndarray) -> np.ndarray:
    """(n, outputs) float64: evenly spaced rows of `labels`, enough for their statistics."""
    return labels[:: math.ceil(labels.size / _MAX_FITTED_VALUES)].reshape(-1, labels[0].size).astype(float)


@dataclass(frozen=True)
class Scaling:
    """For each output, `label = center + scale * sinh(stretch * z) / stretch`, where models estimate z.

    A `stretch` of 0 is the linear limit. A `scale` of 0 is a constant output.
    """

    center: tuple[float, ...]
    scale: tuple[float, ...]
    stretch: tuple[float, ...] = ()

    @classmethod
    def fit(cls, labels: np.ndarray) -> Self:
        """Give each output zero mean and unit variance. A heavy tail is compressed first."""
        values = sample_matrix(labels)
        center, scale = values.mean(0), values.std(0) * (np.ptp(values, axis=0) > 0)
        center = np.where(scale > 0, center, values[0])
        kurtosis = np.square(np.square((values - center) / np.where(scale > 0, scale, 1))).mean(0)
        lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
        # Where half of the rows are all but equal, the tail is the signal and must keep its weight.
        is_heavy = (kurtosis > _MIN_HEAVY_TAIL_KURTOSIS) & (upper - lower > 1e-4 * scale)
        knee = np.where(is_heavy, upper - lower, 1)
        stretch = np.arcsinh((values - median) / knee).std(0) * is_heavy
        center, scale = np.where(is_heavy, median, center), np.where(is_heavy, knee * stretch, scale)
        return cls(
            tuple(center.tolist()), tuple(scale.tolist()), tuple(stretch.tolist()) if is_heavy.any() else ()
        )

    def standardize(self, labels: np.ndarray) -> np.ndarray:
        """Labels -> (N, outputs) float32 z, in chunks, so that only the result is allocated."""
        matrix, scale = labels.reshape(len(labels), -1), np.array(self.scale)
        factor = np.divide(1, scale, out=np.zeros_like(scale), where=scale != 0)
        result, step = np.empty(matrix.shape, np.float32), max(1, (1 << 20) // len(scale))
        for start in range(0, len(matrix), step):
            values = (matrix[start : start + step] - np.array(self.center)) * factor
            if self.stretch:
                values = np.arcsinh(values * self._slopes) / self._slopes
            result[start : start + step] = values
        return result

    def restore(self, estimates: np.ndarray) -> np.ndarray:
        """(N, outputs) z -> float64 values in the user's units."""
        values = estimates.astype(float)
        if self.stretch:
            values = np.sinh((values * self._slopes).clip(-_MAX_EXPONENT, _MAX_EXPONENT)) / self._slopes
        values *= self.scale
        values += self.center
        return values

    def restore_tensor(self, estimates: Tensor) -> Tensor:
        """`restore` in float32."""
        if self.stretch:
            slopes = estimates.new_tensor(self._slopes.tolist())
            stretched = (estimates * slopes).clamp(-_MAX_EXPONENT, _MAX_EXPONENT).sinh() / slopes
            estimates = stretched.where(estimates.new_tensor(self.stretch) > 0, estimates)
        return estimates * estimates.new_tensor(self.scale) + estimates.new_tensor(self.center)

    @property
    def _slopes(self) -> np.ndarray:
        return np.maximum(self.stretch, 1e-8)


@dataclass(frozen=True)
class RegressionDecoder(Decoder):
    """Restores the user's units, and gives each output a split conformal interval (Lei et al., 2018).

    Attributes:
        half_widths: Of each output's 90% interval, in z. None with under 9 validation rows.
    """

    scaling: Scaling
    half_widths: tuple[float, ...] | None

    @classmethod
    def fit(cls, scaling: Scaling, estimates: np.ndarray, labels: np.ndarray) -> Self:
        rank = math.ceil(round((len(labels) + 1) * COVERAGE, 9))
        if rank > len(labels):
            return cls(scaling, None)
        residuals = np.abs(estimates - scaling.standardize(labels))
        return cls(scaling, tuple(np.partition(residuals, rank - 1, axis=0)[rank - 1].tolist()))

    def decode(self, estimates: np.ndarray) -> np.ndarray:
        return self.scaling.restore(estimates)

    def decode_tensor(self, estimates: Tensor) -> Tensor:
        return self.scaling.restore_tensor(estimates)

    def decide(self, decoded: np.ndarray) -> np.ndarray:
        return decoded[:, 0] if decoded.shape[1] == 1 else decoded

    def get_interval(self, decoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.half_widths is None:
            return np.full_like(decoded, -np.inf), np.full_like(decoded, np.inf)
        estimates, offsets = (
            self.scaling.standardize(decoded),
            np.copysign(self.half_widths, self.scaling.scale),
        )
        return self.decode(estimates - offsets), self.decode(estimates + offsets)

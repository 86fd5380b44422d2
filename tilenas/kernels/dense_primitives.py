"""The backend interface for networks of dense convolutions and SiLU."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor, nn

from tilenas.kernels.primitives import Maps

ROWS, COLUMNS = 1, 2  # the axes of the row index and the column index


@dataclass(frozen=True, eq=False)
class BlendedKernel:
    """A convolution kernel whose padding is a weighted mean of periodic and zero padding.

    Attributes:
        periodic_weight: The scalar weight of periodic padding.
        interior_mask: (padded rows, padded columns, 1): one inside the map and zero on the padding.
    """

    weight: Tensor
    periodic_weight: Tensor
    interior_mask: Tensor

    @cached_property
    def stacked(self) -> Tensor:
        """The weights of the taps inside the map, then those of the taps on the padding, along axis 1."""
        return torch.cat([self.weight, self.periodic_weight * self.weight], 1)


class DenseBackend(Protocol[Maps]):
    """Operations on (B, rows, columns, channels) maps, in the backend's own representation."""

    def linear(self, maps: Maps, weight: Tensor, bias: Tensor | None = None) -> Maps:
        """A pointwise convolution with an (out, in) `weight`."""

    def project_blocks(self, maps: Maps, weight: Tensor) -> Maps:
        """A 2x2 convolution at stride 2 with zero padding, and an (out, 4 * in) `weight`."""

    def convolve_dense(self, maps: Maps, kernel: Tensor | BlendedKernel, periodic: bool) -> Maps:
        """A size-preserving convolution with an (out, rows, columns, in) `kernel`.

        A window of size two covers a pixel and the next.
        """

    def convolve_depthwise(self, maps: Maps, kernel: Tensor, periodic: bool) -> Maps:
        """A size-preserving depthwise convolution with a (channels, rows, columns, 1) `kernel`."""

    def norm_silu(self, maps: Maps, norm: nn.BatchNorm2d) -> Maps:
        """silu(norm(maps))."""

    def add(self, *terms: Maps) -> Maps:
        """The sum of maps of one shape."""

    def add_scaled(self, maps: Maps, term: Maps, scale: Tensor) -> Maps:
        """maps + scale * term, for a scalar `scale`."""

    def add_broadcast(self, maps: Maps, term: Maps) -> Maps:
        """maps + term, where `term` is broadcast along its axes of length one."""

    def mean(self, maps: Maps, axes: Sequence[int]) -> Maps:
        """The mean over `axes`, from `ROWS` and `COLUMNS`, which keep length one."""

    def mix_pixels(self, maps: Maps, weight: Tensor) -> Maps:
        """Multiply the pixels of each channel by a (pixels, pixels) `weight`."""

    def reshape_to_column(self, maps: Maps) -> Maps:
        """(B, rows, columns, channels) -> (B, rows * columns, 1, channels)."""

    def flatten(self, maps: Maps) -> Maps:
        """(B, rows, columns, channels) -> (B, 1, 1, rows * columns * channels)."""

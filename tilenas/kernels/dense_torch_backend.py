"""`DenseBackend` on torch operators, for any device and precision, and for export."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tilenas.kernels.dense_primitives import COLUMNS, ROWS, BlendedKernel
from tilenas.kernels.padding import PeriodicPadding, pad_maps
from tilenas.kernels.primitives import Window


class DenseTorchBackend:
    """`DenseBackend` on (B, rows, columns, channels) tensors."""

    def linear(self, maps: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return functional.linear(maps, weight, bias)

    def project_blocks(self, maps: Tensor, weight: Tensor) -> Tensor:
        _, rows, columns, channels = maps.shape
        if rows % 2 or columns % 2:
            maps = functional.pad(maps, (0, 0, 0, columns % 2, 0, rows % 2))
        blocks = maps.reshape(-1, (rows + 1) // 2, 2, (columns + 1) // 2, 2 * channels).transpose(2, 3)
        return functional.linear(blocks.flatten(3), weight)

    def convolve_dense(self, maps: Tensor, kernel: Tensor | BlendedKernel, periodic: bool) -> Tensor:
        if not isinstance(kernel, BlendedKernel):
            return _convolve(maps, kernel, periodic)
        padding_scale = kernel.interior_mask + kernel.periodic_weight * (1 - kernel.interior_mask)
        return _convolve(maps, kernel.weight, periodic, padding_scale)

    def convolve_depthwise(self, maps: Tensor, kernel: Tensor, periodic: bool) -> Tensor:
        return _convolve(maps, kernel, periodic)

    def norm_silu(self, maps: Tensor, norm: nn.BatchNorm2d) -> Tensor:
        return functional.silu(norm(maps.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)

    def add(self, *terms: Tensor) -> Tensor:
        return sum(terms[1:], terms[0])

    def add_scaled(self, maps: Tensor, term: Tensor, scale: Tensor) -> Tensor:
        return torch.addcmul(maps, term, scale)

    def add_broadcast(self, maps: Tensor, term: Tensor) -> Tensor:
        return maps + term

    def mean(self, maps: Tensor, axes: Sequence[int]) -> Tensor:
        return maps.mean(tuple(axes), keepdim=True)

    def mix_pixels(self, maps: Tensor, weight: Tensor) -> Tensor:
        return functional.linear(maps.flatten(1, 2).mT, weight).mT.reshape(maps.shape)

    def reshape_to_column(self, maps: Tensor) -> Tensor:
        return maps.flatten(1, 2).unsqueeze(COLUMNS)

    def flatten(self, maps: Tensor) -> Tensor:
        return maps.flatten(1)[:, None, None]


def _convolve(maps: Tensor, kernel: Tensor, periodic: bool, padding_scale: Tensor | None = None) -> Tensor:
    """Apply a dense or depthwise `kernel`. `padding_scale` multiplies the periodically padded maps."""
    rows, columns = kernel.shape[1:3]
    if rows == columns == 1:
        return functional.linear(maps, kernel.flatten(1))
    margins, padding = (Window(rows).margins, Window(columns).margins), (0, 0)
    if periodic and maps.requires_grad:
        maps = PeriodicPadding.apply(maps, *margins, (ROWS, COLUMNS))
    elif periodic:
        maps = pad_maps(maps, *margins, periodic=True, axes=(ROWS, COLUMNS))
    elif rows % 2 and columns % 2:
        padding = (rows // 2, columns // 2)
    else:
        maps = functional.pad(maps, (0, 0, *margins[1], *margins[0]))
    maps = maps if padding_scale is None else maps * padding_scale
    filters, groups = kernel.permute(0, 3, 1, 2), maps.shape[3] // kernel.shape[3]
    result = functional.conv2d(maps.permute(0, 3, 1, 2), filters, padding=padding, groups=groups)
    return result.permute(0, 2, 3, 1)

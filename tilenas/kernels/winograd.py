"""3x3 convolutions with fewer multiplications, for a CPU (Lavin and Gray, arXiv:1509.09308).

Maps and kernels are transformed to *points*. At each point the convolution is one matrix product over
the channels, and a third transform gives the output. Six pixels take 8 points for their 18 taps.
"""

from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from tilenas.kernels.dispatch import can_use_kernels

# The interpolation nodes. With more, float32 would lose too much precision.
_NODES = (0, 1, -1, 0.5, -2, 2, -0.5)
_MAX_RUN_LENGTH = len(_NODES) - 1
# On larger maps the transforms cost more than they save.
_MAX_SIDE_BY_STRIDE = {1: 32, 2: 4}
_MAX_KRONECKER_POINTS = 64


class _Transforms(NamedTuple):
    """The three matrices of one axis."""

    maps: np.ndarray
    kernels: np.ndarray
    products: np.ndarray


class WinogradConvolution(nn.Conv2d):
    """A 3x3 convolution with one pixel of zero padding. Its channels are multiples of 16."""

    @classmethod
    def from_convolution(cls, layer: nn.Conv2d) -> Self:
        """An equivalent layer that holds the parameters of `layer`. It consumes no random numbers."""
        result = cls(layer.in_channels, layer.out_channels, 3, layer.stride[0], padding=1, device="meta")
        result.weight, result.bias = layer.weight, layer.bias
        return result

    def forward(self, maps: Tensor) -> Tensor:
        stride = self.stride[0]
        if not can_use_kernels(maps) or max(maps.shape[2:]) > _MAX_SIDE_BY_STRIDE[stride]:
            return super().forward(maps)
        rows, columns = (_get_transforms(side, stride) for side in maps.shape[2:])
        products = _PointProducts.apply(
            _transform(maps.permute(0, 2, 3, 1), rows.maps, columns.maps),
            _transform(self.weight.permute(0, 2, 3, 1), rows.kernels, columns.kernels),
        )
        outputs = _transform(products, rows.products, columns.products)
        return (outputs if self.bias is None else outputs + self.bias).permute(0, 3, 1, 2)


def _transform(values: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """Apply a matrix to each middle axis of (N, rows, columns, channels)."""
    shape = (len(values), len(rows), len(columns), values.shape[3])
    if max(rows.shape) * max(columns.shape) <= _MAX_KRONECKER_POINTS:
        return _ConstantProduct.apply(np.kron(rows, columns), values.flatten(1, 2)).view(shape)
    intermediate = _ConstantProduct.apply(rows, values.flatten(2)).view(-1, *values.shape[2:])
    return _ConstantProduct.apply(columns, intermediate).view(shape)


class _ConstantProduct(torch.autograd.Function):
    """A constant matrix times each of a stack."""

    @staticmethod
    def forward(ctx: Any, matrix: np.ndarray, stack: Tensor) -> Tensor:
        ctx.matrix = matrix
        result = stack.new_empty(len(stack), len(matrix), stack.shape[2])
        return _multiply_batches(result, stack.new_tensor(matrix).expand(len(stack), -1, -1), stack)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _ConstantProduct.apply(ctx.matrix.T, gradient)


class _PointProducts(torch.autograd.Function):
    """The product over channels at each point."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, kernels: Tensor) -> Tensor:
        ctx.save_for_backward(maps, kernels)
        # On channels-last memory, `channel_shuffle` is torch's fastest transposition.
        transposed = torch.channel_shuffle(kernels.view(1, 1, 1, -1).permute(0, 3, 1, 2), len(kernels))
        return _multiply_at_points(maps, transposed.view(*kernels.shape[1:], -1).permute(2, 0, 1, 3))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        maps, kernels = ctx.saved_tensors
        return _multiply_at_points(gradient, kernels), _multiply_at_points(gradient.transpose(0, 3), maps)


def _multiply_at_points(left: Tensor, right: Tensor) -> Tensor:
    """(N, rows, columns, K) by (K, rows, columns, M) -> (N, rows, columns, M)."""
    result = left.new_empty(*left.shape[:3], right.shape[3])
    _multiply_batches(*(each.flatten(1, 2).transpose(0, 1) for each in (result, left, right)))
    return result


def _multiply_batches(out: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Equivalent to `torch.bmm`, which is several times slower on AMD CPUs."""
    from tilenas.kernels.products import multiply_batched

    return multiply_batched(out, left, right if right.stride(2) == 1 else right.contiguous())


@cache
def _get_transforms(side: int, stride: int) -> _Transforms:
    if stride > 1 or side == 1:
        return _build_direct_transforms(side, stride)
    if side == 2:  # both pixels use the middle tap, which saves one of four products
        matrices = [[1, 1], [0, 1], [1, 0]], [[0, 1, 0], [0, -1, 1], [1, -1, 0]], [[1, 1, 0], [1, 0, 1]]
        return _Transforms(*map(np.array, matrices))
    runs = np.array_split(np.arange(side), -(-side // _MAX_RUN_LENGTH))
    maps, kernels, products = zip(*(_build_toom_cook_transforms(run, side) for run in runs), strict=True)
    return _Transforms(np.vstack(maps), np.vstack(kernels), np.hstack(products))


def _build_direct_transforms(side: int, stride: int) -> _Transforms:
    """One point for each tap that reads the map and not its padding."""
    pixels = np.arange(0, side, stride)[:, None] + np.arange(-1, 2)
    outputs, taps = np.nonzero((pixels >= 0) & (pixels < side))
    return _Transforms(np.eye(side)[pixels[outputs, taps]], np.eye(3)[taps], np.eye(len(pixels))[:, outputs])


def _build_toom_cook_transforms(run: np.ndarray, side: int) -> _Transforms:
    """The outputs in `run` from two points more: one for each node, and one at infinity."""

    def build_evaluation_matrix(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_NODES[: len(run) + 1], terms, increasing=True), np.eye(terms)[-1]])

    window = np.eye(len(run) + 2, side, run[0] - 1)
    interpolation = np.linalg.inv(build_evaluation_matrix(len(window)))
    return _Transforms(
        interpolation.T @ window,
        build_evaluation_matrix(3),
        np.eye(side)[:, run] @ build_evaluation_matrix(len(run)).T,
    )

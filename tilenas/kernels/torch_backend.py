"""`Backend` on torch operators, for any device and precision, and for export.

Kernel launches dominate GPU time, so each primitive processes a whole stack of edges in a few launches.
No primitive synchronises with the device or copies to it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tilenas.kernels.padding import pad_maps
from tilenas.kernels.primitives import Pooling, Window
from tilenas.utils.errors import InputError


def _pad_for_window(maps: Tensor, window: Window) -> tuple[Tensor, int]:
    """Return the periodically padded `maps`, and the zero padding that remains to be applied."""
    if window.periodic:
        return pad_maps(maps, window.margins, window.margins, periodic=True), 0
    return maps, window.margins[0]


def call_with_shape_check(module: nn.Module, maps: Tensor, stride: int) -> Tensor:
    """Call a user-defined operation, and raise `InputError` unless its output shape matches `stride`."""
    result = module(maps)
    expected = (maps.shape[1], *Window(1, stride).get_output_shape(*maps.shape[2:]))
    if result.shape[1:] != expected:
        raise InputError(
            f"the operation {type(module).__name__} must turn {tuple(maps.shape[1:])} maps into {expected} "
            f"at stride {stride}, but gave {tuple(result.shape[1:])}"
        )
    return result


class TorchBackend:
    """`Backend` on (B, C, H, W) tensors. Create one for each forward pass."""

    def __init__(self) -> None:
        self.last_relu: tuple[Tensor, Tensor] | None = None

    def stem(self, images: Tensor, weight: Tensor, window: Window) -> Tensor:
        images, padding = _pad_for_window(images, window)
        return functional.conv2d(images, weight, padding=padding)

    def relu(self, maps: Tensor) -> Tensor:
        if self.last_relu is None or self.last_relu[0] is not maps:
            self.last_relu = maps, maps.relu()
        return self.last_relu[1]

    def project(self, stack: Tensor, weight: Tensor) -> Tensor:
        edges, outputs, inputs = weight.shape
        if edges == 1:
            return functional.conv2d(stack, weight.view(outputs, inputs, 1, 1))
        batch, _, rows, columns = stack.shape
        return (weight @ stack.reshape(batch, edges, inputs, -1)).view(batch, -1, rows, columns)

    def halve(self, stack: Tensor, even: Tensor, odd: Tensor, periodic: bool) -> Tensor:
        rows, columns = stack.shape[2:]
        if rows % 2 or columns % 2:
            stack = pad_maps(stack, (0, rows % 2), (0, columns % 2), periodic)
        halves = [
            self.project(stack[:, :, start::2, start::2], weight).unflatten(1, weight.shape[:2])
            for start, weight in enumerate((even, odd))
        ]
        return torch.cat(halves, 2).flatten(1, 2)

    def convolve(
        self, stack: Tensor, depthwise: Tensor, pointwise: Tensor, window: Window, norm: nn.BatchNorm2d | None
    ) -> Tensor:
        stack, padding = _pad_for_window(self.relu(stack) if norm is None else norm(stack).relu(), window)
        stack = functional.conv2d(
            stack, depthwise, None, window.stride, padding, window.dilation, groups=depthwise.shape[0]
        )
        return self.project(stack, pointwise)

    def pool(self, stack: Tensor, pooling: Pooling, window: Window) -> Tensor:
        stack, padding = _pad_for_window(stack, window)
        ceil_mode = window.size % 2 == 0 and not window.periodic
        if pooling == "max":
            return functional.max_pool2d(stack, window.size, window.stride, padding, ceil_mode=ceil_mode)
        return functional.avg_pool2d(
            stack, window.size, window.stride, padding, ceil_mode=ceil_mode, count_include_pad=False
        )

    def call(self, stack: Tensor, modules: Sequence[nn.Module], stride: int) -> Tensor:
        edges = zip(modules, stack.chunk(len(modules), 1), strict=True)
        return torch.cat([call_with_shape_check(module, maps, stride) for module, maps in edges], 1)

    def mix(
        self,
        terms: Sequence[Tensor],
        norm: nn.BatchNorm2d | None,
        weights: Tensor | None,
        addend: Tensor | None,
    ) -> Tensor:
        stack = torch.cat(list(terms), 1) if len(terms) > 1 else terms[0]
        if weights is None:
            stack = stack if norm is None else norm(stack)
        else:
            # Folded into the scale of one batch norm over all terms, the weights need no extra pass.
            scales = weights.reshape(-1, 1).expand(-1, stack.shape[1] // weights.numel()).flatten()
            if norm is None:
                stack = stack * scales.view(-1, 1, 1)
            else:
                stack = functional.batch_norm(
                    stack, None, None, scales.contiguous(), training=True, eps=norm.eps
                )
            if len(terms) > 1:
                stack = stack.unflatten(1, (len(terms), -1)).sum(1)
        return stack if addend is None else addend + stack

    def repeat(self, maps: Tensor, edges: int) -> Tensor:
        return maps[:, None].expand(-1, edges, -1, -1, -1).flatten(1, 2) if edges > 1 else maps

    def split(self, stack: Tensor, channels: int) -> tuple[Tensor, Tensor]:
        first, rest = stack.split([channels, stack.shape[1] - channels], 1)
        return first, rest

    def concatenate(self, parts: Sequence[Tensor], groups: int = 1) -> Tensor:
        maps = torch.cat(list(parts), 1)
        return maps.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2) if groups > 1 else maps

    def average(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))

"""Zero and periodic padding of torch tensors."""

from typing import Any

import torch
from torch import Tensor

Margins = tuple[int, int]  # the padding before and after, along one axis


def pad_maps(
    maps: Tensor, rows: Margins, columns: Margins, periodic: bool, axes: tuple[int, int] = (2, 3)
) -> Tensor:
    """Pad the row axis and the column axis, `axes`, with zeros or periodically. Margins may have any size."""
    for axis, (before, after) in zip(axes, (rows, columns), strict=True):
        if before or after:
            size = maps.shape[axis]
            prefix = [maps.narrow(axis, size - before % size, before % size)] if before % size else []
            suffix = [maps.narrow(axis, 0, after % size)] if after % size else []
            prefix, suffix = prefix + [maps] * (before // size), [maps] * (after // size) + suffix
            if not periodic:
                prefix, suffix = ([torch.zeros_like(part) for part in parts] for parts in (prefix, suffix))
            maps = torch.cat([*prefix, maps, *suffix], axis)
    return maps


class PeriodicPadding(torch.autograd.Function):
    """Periodic `pad_maps` by at most one period. Autograd alone would allocate a full map for each margin."""

    @staticmethod
    def forward(context: Any, maps: Tensor, rows: Margins, columns: Margins, axes: tuple[int, int]) -> Tensor:
        context.margins = dict(zip(axes, (rows, columns), strict=True))
        return pad_maps(maps, rows, columns, periodic=True, axes=axes)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = gradient.clone()
        for axis, (before, after) in context.margins.items():
            size = gradient.shape[axis] - before - after
            if before:
                gradient.narrow(axis, size, before).add_(gradient.narrow(axis, 0, before))
            if after:
                gradient.narrow(axis, before, after).add_(gradient.narrow(axis, before + size, after))
            gradient = gradient.narrow(axis, before, size)
        return gradient, None, None, None

"""The operations of a lattice cell.

Every operation is linear, and is followed by batch norm and SiLU. A weighted sum of operations is thus
one 3x3 convolution plus a few pooled terms, and the supernet costs little more than a single network.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tilenas.kernels.dense_primitives import COLUMNS, ROWS, DenseBackend
from tilenas.kernels.primitives import Maps


class Operation(NamedTuple):
    """A convolution, optionally plus a `PooledTerm`.

    Attributes:
        window: Rows and columns of the convolution.
        pool: The axis along which a mean is taken, mixed across channels and broadcast back.
        mix: Whether the means are first mixed across positions by a learned matrix.
    """

    window: tuple[int, int] = (1, 1)
    separable: bool = False
    pool: int | None = None
    mix: bool = False

    @property
    def term_count(self) -> int:
        """The number of channel-mixing matrices that its output sums."""
        return math.prod(self.window) + bool(self.pool)


_WINDOWS = ((2, 2), (3, 3), (3, 1), (1, 3))
OPERATIONS = {
    "pointwise": Operation(),
    **{f"conv_{rows}x{columns}": Operation((rows, columns)) for rows, columns in _WINDOWS},
    **{f"separable_{rows}x{columns}": Operation((rows, columns), True) for rows, columns in _WINDOWS},
    "row_pool": Operation(pool=COLUMNS),
    "column_pool": Operation(pool=ROWS),
    "mix_rows": Operation(pool=COLUMNS, mix=True),
    "mix_columns": Operation(pool=ROWS, mix=True),
}
SKIP, NONE = "skip", "none"
OPEN_SUFFIX = "_open"  # marks a convolution that pads with zeros even on a periodic grid


class Shape(NamedTuple):
    """The shape of one design's maps."""

    rows: int
    columns: int
    channels: int


class PooledTerm(NamedTuple):
    """A mean along `axis`, mixed across positions by `position_weight` and across channels by `weight`."""

    axis: int
    weight: Tensor
    position_weight: Tensor | None


class LinearOperation(nn.Module):
    """One `Operation` with its weights."""

    def __init__(self, operation: Operation, shape: Shape, periodic: bool) -> None:
        super().__init__()
        self.operation, self.periodic = operation, periodic
        width = shape.channels
        window = (1, 1) if operation.separable else operation.window
        self.dense = create_weight(width, *window, width)
        self.depthwise = create_weight(width, *operation.window, 1) if operation.separable else None
        self.pooled = create_weight(width, width) if operation.pool else None
        self.positions = create_position_weight(operation, shape) if operation.mix else None

    def forward(self, backend: DenseBackend[Maps], maps: Maps) -> Maps:
        filtered = maps
        if self.depthwise is not None:
            filtered = backend.convolve_depthwise(maps, self.depthwise, self.periodic)
        result = backend.convolve_dense(filtered, self.dense, self.periodic)
        if self.operation.pool is None or self.pooled is None:
            return result
        return add_pooled_terms(
            backend, result, maps, [PooledTerm(self.operation.pool, self.pooled, self.positions)]
        )


class NormSiLU(nn.Module):
    """Batch norm, then SiLU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, backend: DenseBackend[Maps], maps: Maps) -> Maps:
        return backend.norm_silu(maps, self.norm)


def add_pooled_terms(
    backend: DenseBackend[Maps], result: Maps, maps: Maps, terms: Sequence[PooledTerm]
) -> Maps:
    """Add `terms`, evaluated on `maps`, to `result`. Each axis is averaged and broadcast once."""
    for axis in sorted({term.axis for term in terms}):
        means = backend.mean(maps, [axis])
        mixed = [_mix_means(backend, means, term) for term in terms if term.axis == axis]
        result = backend.add_broadcast(result, backend.add(*mixed))
    return result


def _mix_means(backend: DenseBackend[Maps], means: Maps, term: PooledTerm) -> Maps:
    if term.position_weight is not None:
        means = backend.mix_pixels(means, term.position_weight)
    return backend.linear(means, term.weight)


def create_weight(outputs: int, *inputs: int) -> nn.Parameter:
    bound = 1 / math.sqrt(math.prod(inputs))
    return nn.Parameter(torch.empty(outputs, *inputs).uniform_(-bound, bound))


def create_position_weight(operation: Operation, shape: Shape) -> nn.Parameter:
    """A newly initialised square matrix over the rows, or the columns, that remain after pooling."""
    count = shape.rows if operation.pool == COLUMNS else shape.columns
    return create_weight(count, count)

"""The layers around the cells: pooling of views, grid reductions and heads."""

import math
from typing import cast

from torch import Tensor, nn

from tilenas.core.grid import Grid
from tilenas.core.symmetry import get_views
from tilenas.kernels.dense_primitives import COLUMNS, ROWS, DenseBackend
from tilenas.kernels.primitives import Maps
from tilenas.search_spaces.encoding import Encoding
from tilenas.search_spaces.lattice.operations import NormSiLU, Shape

CELLS_PER_STAGE = 2
ENCODINGS: tuple[Encoding, ...] = ("pixels", "plaquettes")
POOLINGS = ("mean", "soft_or")
_HEAD_MEAN_AXES = {"mean": (ROWS, COLUMNS), "flatten": (), "rows_or": (COLUMNS,), "columns_or": (ROWS,)}
HEADS = tuple(_HEAD_MEAN_AXES)

# For each way to reduce the grid: the layers before the second and the third stage.
REDUCTIONS = {
    "keep": ("keep", "keep"),
    "halve": ("halve", "halve"),
    "sum_rows": ("sum_rows", "keep"),
    "sum_columns": ("sum_columns", "keep"),
}


def get_axis_swaps(grid: Grid) -> tuple[str, ...]:
    """The symmetry that exchanges rows and columns, if `grid` has one.

    A network is evaluated on all powers of that symmetry, so it need only detect features along one axis.
    """
    if "quarter-turn" in grid.symmetries or len(get_views(grid).cells) == 8:
        return ("quarter-turn",)
    return ("transpose",) if "transpose" in grid.symmetries else ()


def pool_views(logits: Tensor, pooling: str) -> Tensor:
    """(views, B, outputs) -> (B, outputs)."""
    return logits.logsumexp(0) if pooling == "soft_or" else logits.mean(0)


def pool_positions(logits: Tensor) -> Tensor:
    """(B, outputs, rows, columns) -> (B, outputs), by a soft OR: the log-sum-exp."""
    logits = logits.flatten(2)
    return logits.logsumexp(2) if logits.shape[2] > 1 else logits[:, :, 0]


class Chain(nn.Sequential):
    """`nn.Sequential` for layers that take a backend."""

    def forward(self, backend: DenseBackend[Maps], maps: Maps) -> Maps:  # type: ignore[override]
        for layer in self:
            maps = layer(backend, maps)
        return maps


class PointwiseBlock(nn.ModuleList):
    """A linear layer, batch norm and SiLU. With `halve`, the layer reads each 2x2 block of pixels."""

    def __init__(self, inputs: int, outputs: int, halve: bool = False) -> None:
        super().__init__([nn.Linear(4 * inputs if halve else inputs, outputs, bias=False), NormSiLU(outputs)])
        self.halve = halve

    def forward(self, backend: DenseBackend[Maps], maps: Maps) -> Maps:
        linear, norm_silu = self
        weight = cast(Tensor, linear.weight)
        return norm_silu(
            backend, backend.project_blocks(maps, weight) if self.halve else backend.linear(maps, weight)
        )


class Reduction(nn.Module):
    """Halves the grid, or averages each row or column into a single column, and widens the channels."""

    def __init__(self, name: str, shape: Shape, base_width: int) -> None:
        super().__init__()
        self.name, (rows, columns, channels) = name, shape
        if name == "halve":
            self.shape = Shape(math.ceil(rows / 2), math.ceil(columns / 2), channels + base_width)
        else:
            self.shape = Shape(rows if name == "sum_rows" else columns, 1, channels + base_width // 2)
        self.mix = PointwiseBlock(channels, self.shape.channels, halve=name == "halve")

    def forward(self, backend: DenseBackend[Maps], maps: Maps) -> Maps:
        if self.name != "halve":
            maps = backend.reshape_to_column(
                backend.mean(maps, [COLUMNS if self.name == "sum_rows" else ROWS])
            )
        return self.mix(backend, maps)


class Head(nn.Module):
    """Maps -> logits at each remaining position, which `pool_positions` combines.

    "mean" averages all positions and "flatten" concatenates them. "rows_or" computes logits from each
    row's mean, and "columns_or" from each column's.
    """

    def __init__(self, name: str, shape: Shape, outputs: int) -> None:
        super().__init__()
        self.axes = _HEAD_MEAN_AXES[name]
        width, positions = shape.channels, shape.rows * shape.columns
        self.narrow: nn.Module = Chain()
        if name == "flatten":
            # On a large grid, fewer channels per position bound the head's parameter count.
            narrow_channels = min(width, max(1, 8 * width // positions))
            self.narrow = PointwiseBlock(width, narrow_channels) if narrow_channels < width else Chain()
            self.hidden = Chain(
                PointwiseBlock(narrow_channels * positions, 2 * width), PointwiseBlock(2 * width, 2 * width)
            )
        else:
            self.hidden = Chain(PointwiseBlock(width, width))
        self.logits = nn.Linear(width if self.axes else 2 * width, outputs)

    def extract_features(self, backend: DenseBackend[Maps], maps: Maps) -> Maps:
        """The input of the output layer, `logits`."""
        pooled = backend.mean(maps, self.axes) if self.axes else backend.flatten(self.narrow(backend, maps))
        return self.hidden(backend, pooled)

    def forward(self, backend: DenseBackend[Maps], maps: Maps) -> Maps:
        return backend.linear(self.extract_features(backend, maps), self.logits.weight, self.logits.bias)

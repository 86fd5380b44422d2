"""The input layers of a network: from raw designs to feature maps."""

from typing import Literal

import torch
from torch import Tensor, nn

from tilenas.core.grid import Grid
from tilenas.core.symmetry import Views
from tilenas.kernels.padding import pad_maps

Encoding = Literal["pixels", "plaquettes"]


class Encoder(nn.Module):
    """Raw designs of any dtype -> (B, channels, rows, columns) floats. It has no parameters.

    "pixels" gives standardised values or one-hot tiles. "plaquettes" gives the values at each cell's
    top-left vertex: the four corners for corner tiles, otherwise the four cells.

    Args:
        encoding: By default plaquettes for corner tiles, and pixels for all else.
        margin: Repeat the first row and column of a periodic grid after the last, so that a network
            with zero padding receives both the periodic neighbours and the position of the boundary.
    """

    tiles: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, grid: Grid, encoding: Encoding | None = None, margin: bool = False) -> None:
        super().__init__()
        self.grid = grid
        self.plaquettes = grid.corners if encoding is None else encoding == "plaquettes"
        self.margin = int(margin and grid.periodic)
        cells = 4 if self.plaquettes and not grid.corners else 1
        self.channels = cells * grid.channels * max(1, len(grid.tiles))
        self.rows, self.columns = grid.rows + self.margin, grid.columns + self.margin
        for name, values in (("tiles", grid.tiles), ("mean", grid.mean), ("spread", grid.spread)):
            self.register_buffer(name, torch.tensor([*map(float, values)]).view(-1, 1, 1), persistent=False)

    def forward(self, designs: Tensor) -> Tensor:
        grid = self.grid
        maps = designs.reshape(-1, grid.channels, grid.rows, grid.columns).to(self.tiles.dtype)
        if grid.tiles:
            maps = (maps[:, :, None] == self.tiles).flatten(1, 2).to(maps.dtype)
        elif grid.mean:
            maps = (maps - self.mean) / self.spread
        if self.plaquettes:
            padded = pad_maps(maps, (1, 0), (1, 0), grid.periodic)
            # The cells whose top-left, top-right, bottom-right and bottom-left corner the vertex is.
            neighbours = [
                padded[:, :, 1:, 1:],
                padded[:, :, 1:, :-1],
                padded[:, :, :-1, :-1],
                padded[:, :, :-1, 1:],
            ]
            if grid.corners:
                neighbours = [cell[:, corner : corner + 1] for corner, cell in enumerate(neighbours)]
            maps = torch.cat(neighbours, 1)
        return pad_maps(maps, (0, self.margin), (0, self.margin), periodic=True)


class AllViews(nn.Module):
    """(B, ...) raw designs -> (views * B, ...), one view after another."""

    cells: Tensor
    values: Tensor

    def __init__(self, grid: Grid, group: Views) -> None:
        super().__init__()
        self.grid, self.count = grid, len(group.cells)
        self.register_buffer("cells", torch.tensor(group.cells), persistent=False)
        self.register_buffer("values", torch.tensor(group.values), persistent=False)

    def forward(self, designs: Tensor) -> Tensor:
        if self.count == 1:
            return designs
        grid = self.grid
        transformed = designs.reshape(-1, grid.channels, grid.rows * grid.columns)[:, :, self.cells].movedim(
            2, 0
        )
        if grid.corners:
            transformed = self.values.gather(1, transformed.reshape(self.count, -1).long())
        return transformed.reshape(-1, *grid.shape)

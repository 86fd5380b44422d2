"""The lattice supernet.

Operations and encodings are mixed by their outputs. The outputs of reductions, heads and poolings cannot
be added, so their losses are mixed: the gradient for each option is then its loss on held-out rows.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tilenas.core.symmetry import get_views
from tilenas.kernels.dense_primitives import BlendedKernel, DenseBackend
from tilenas.kernels.dispatch import run_dense_network
from tilenas.kernels.primitives import Maps
from tilenas.search_spaces.encoding import AllViews, Encoder
from tilenas.search_spaces.lattice.choices import FIRST_STAGE, LatticeChoices
from tilenas.search_spaces.lattice.layers import (
    CELLS_PER_STAGE,
    ENCODINGS,
    REDUCTIONS,
    Head,
    Reduction,
    get_axis_swaps,
    pool_positions,
    pool_views,
)
from tilenas.search_spaces.lattice.mixture import MergedWeights, MixedLinear
from tilenas.search_spaces.lattice.operations import NormSiLU, Shape, create_weight
from tilenas.search_spaces.space import Supernet, Weights, count_parameters


class MergedCell(NamedTuple):
    """The weights of a `MixedCell` at given architecture weights."""

    first: MergedWeights
    second: MergedWeights
    residual_scale: Tensor

    def list_inputs(self) -> list[Tensor | BlendedKernel]:
        """The tensors that the backend reads."""
        return [*self.first.list_inputs(), *self.second.list_inputs(), self.residual_scale]


MergedCells = Mapping[nn.Module, MergedCell]


class MixedCell(nn.Module):
    """A residual cell of two mixtures."""

    def __init__(self, names: tuple[str, ...], shape: Shape, periodic: bool) -> None:
        super().__init__()
        self.first = MixedLinear(names, shape, periodic, skip=True)
        self.second = MixedLinear(names, shape, periodic, skip=False)
        self.first_norm, self.second_norm = NormSiLU(shape.channels), NormSiLU(shape.channels)

    def merge(self, first: Tensor, second: Tensor, periodic_weights: Tensor | None) -> MergedCell:
        """`first` and `second` are the nodes' mixture weights; `periodic_weights` has one value for each."""
        first_periodic, second_periodic = (None, None) if periodic_weights is None else periodic_weights
        # Batch norm cancels any overall scale, so the weight of none is applied after it.
        return MergedCell(
            self.first.merge(first, first_periodic),
            self.second.merge(second, second_periodic),
            1 - second[-1],
        )

    def forward(self, backend: DenseBackend[Maps], maps: Maps, merged: MergedCell) -> Maps:
        node = self.first_norm(backend, self.first(backend, maps, merged.first))
        node = self.second_norm(backend, self.second(backend, node, merged.second))
        return backend.add_scaled(maps, node, merged.residual_scale)

    def estimate_parameters(self, first: Tensor, second: Tensor) -> Tensor:
        return (1 - second[-1]) * (first @ self.first.sizes) + second @ self.second.sizes


class Stages(nn.Module):
    """The first stage, or the two stages that follow one kind of reduction."""

    def __init__(self, lattice_choices: LatticeChoices, name: str, shape: Shape) -> None:
        super().__init__()
        self.name, width = name, shape.channels
        self.stack = nn.ModuleList()
        for reduction in REDUCTIONS.get(name, ("keep",)):
            if reduction != "keep":
                layer = Reduction(reduction, shape, width)
                self.stack.append(layer)
                shape = layer.shape
            for _ in range(CELLS_PER_STAGE):
                self.stack.append(
                    MixedCell(lattice_choices.get_operations(name), shape, lattice_choices.grid.periodic)
                )
        self.shape = shape

    def merge(self, weights: Weights) -> Iterator[tuple[nn.Module, MergedCell]]:
        """Each cell with its merged weights."""
        padding = weights.get(f"{self.name}: padding")
        node_weights = self._get_node_weights(weights)
        periodic_weights = iter(() if padding is None else padding[:, 0].reshape(-1, 2))
        for cell in self._list_cells():
            yield cell, cell.merge(*next(node_weights), next(periodic_weights, None))

    def forward(self, backend: DenseBackend[Maps], maps: Maps, merged: MergedCells) -> Maps:
        for layer in self.stack:
            maps = layer(backend, maps, merged[layer]) if layer in merged else layer(backend, maps)
        return maps

    def estimate_parameters(self, weights: Weights) -> Tensor:
        cells = self._list_cells()
        sizes = [
            cell.estimate_parameters(*mixture_weights)
            for cell, mixture_weights in zip(cells, self._get_node_weights(weights), strict=True)
        ]
        return torch.stack(sizes).sum() + count_parameters(self) - sum(map(count_parameters, cells))

    def _list_cells(self) -> list[MixedCell]:
        return [layer for layer in self.stack if isinstance(layer, MixedCell)]

    def _get_node_weights(self, weights: Weights) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(weights[f"{self.name}: node 1"], weights[f"{self.name}: node 2"], strict=True)


class _Branch(nn.Module):
    """One kind of reduction, the stages after it, and a head of each kind."""

    head_sizes: Tensor

    def __init__(self, lattice_choices: LatticeChoices, name: str, shape: Shape, outputs: int) -> None:
        super().__init__()
        self.stages = Stages(lattice_choices, name, shape)
        self.heads = nn.ModuleList(
            Head(head, self.stages.shape, outputs) for head in lattice_choices.get_heads(name)
        )
        sizes = torch.tensor([float(count_parameters(head)) for head in self.heads])
        self.register_buffer("head_sizes", sizes, persistent=False)

    def forward(self, backend: DenseBackend[Maps], maps: Maps, merged: MergedCells) -> list[Maps]:
        maps = self.stages(backend, maps, merged)
        return [head(backend, maps) for head in self.heads]

    def get_head_weights(self, weights: Weights) -> Tensor:
        return weights[f"{self.stages.name}: head"][0]

    def estimate_parameters(self, weights: Weights) -> Tensor:
        return self.stages.estimate_parameters(weights) + self.get_head_weights(weights) @ self.head_sizes


class LatticeSupernet(Supernet):
    """A shared first stage, then a branch for each reduction."""

    def __init__(self, lattice_choices: LatticeChoices, width: int, outputs: int) -> None:
        super().__init__()
        grid, self.poolings, self.outputs = lattice_choices.grid, lattice_choices.poolings, outputs
        self.all_views = AllViews(grid, get_views(grid, get_axis_swaps(grid)))
        encoders = [Encoder(grid, encoding) for encoding in ENCODINGS]
        self.encoders = nn.ModuleList(encoders)
        self.stems = nn.ParameterList(create_weight(width, encoder.channels) for encoder in encoders)
        self.stem_norm = NormSiLU(width)
        shape = Shape(grid.rows, grid.columns, width)
        self.first_stage = Stages(lattice_choices, FIRST_STAGE, shape)
        # Each pooling has its own logits, since a mean and a soft OR need different values.
        self.branches = [
            _Branch(lattice_choices, name, shape, len(self.poolings) * outputs)
            for name in lattice_choices.reductions
        ]
        self.registered_branches = nn.ModuleList(self.branches)

    def forward(self, designs: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
        """For M combinations of pooling, reduction and head: (M, B, outputs) logits and (M,) weights."""
        designs = self.all_views(designs)
        encoded = torch.cat([encoder(designs) for encoder in self.encoders], 1)
        stems = [
            mixture_weight * stem / stem.norm()
            for mixture_weight, stem in zip(weights["encoding"][0], self.stems, strict=True)
        ]
        logits = torch.stack(self._compute_head_logits(encoded, torch.cat(stems, 1), weights))
        by_view = logits.unflatten(1, (self.all_views.count, -1)).transpose(0, 1).split(self.outputs, -1)
        pooled = [pool_views(part, name) for part, name in zip(by_view, self.poolings, strict=True)]
        weighted_branches = zip(weights["reduction"][0], self.branches, strict=True)
        head_weights = torch.cat(
            [
                mixture_weight * branch.get_head_weights(weights)
                for mixture_weight, branch in weighted_branches
            ]
        )
        return torch.cat(pooled), torch.outer(weights["pooling"][0], head_weights).flatten()

    def _compute_head_logits(self, images: Tensor, stem_weight: Tensor, weights: Weights) -> list[Tensor]:
        """Encoded designs -> the logits of each head of each branch."""
        all_stages = self.first_stage, *(branch.stages for branch in self.branches)
        merged = {cell: merged_cell for stages in all_stages for cell, merged_cell in stages.merge(weights)}

        def compute_logits(backend: DenseBackend[Maps], maps: Maps) -> list[Maps]:
            maps = self.stem_norm(backend, backend.linear(maps, stem_weight))
            maps = self.first_stage(backend, maps, merged)
            return [logits for branch in self.branches for logits in branch(backend, maps, merged)]

        inputs = [stem_weight, *(tensor for cell in merged.values() for tensor in cell.list_inputs())]
        logit_maps = run_dense_network(self, compute_logits, images, inputs, (MixedLinear,))
        return list(map(pool_positions, logit_maps))

    def loss(self, designs: Tensor, weights: Weights, criterion: Callable[[Tensor], Tensor]) -> Tensor:
        logits, mixture_weights = self(designs, weights)
        # Average the mixture weights with a uniform distribution, so that low-probability branches
        # still receive gradients.
        mixture_weights = mixture_weights + (1 / len(mixture_weights) - mixture_weights.detach()) / 2
        return (mixture_weights * criterion(logits)).sum()

    def expected_parameters(self, weights: Weights) -> Tensor:
        branches = weights["reduction"][0] @ torch.stack(
            [branch.estimate_parameters(weights) for branch in self.branches]
        )
        return self.first_stage.estimate_parameters(weights) + branches

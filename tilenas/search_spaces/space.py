"""The interface between the search and a search space."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor, nn

from tilenas.core.genotype import Genotype
from tilenas.core.grid import Grid

Weights = Mapping[str, Tensor]  # choice name -> (rows, options) probabilities


def count_parameters(module: nn.Module) -> int:
    """The total number of elements in the parameters of `module`."""
    return sum(parameter.numel() for parameter in module.parameters())


@dataclass(frozen=True)
class Choice:
    """A table of architecture weights, each row of which is a distribution over the options.

    Attributes:
        edges: Whether it weights a node's incoming edges. A strategy may omit such choices, and then
            every edge has weight one.
        structural: Whether it has one row and affects the whole network. Its second-best option is then
            also retrained briefly.
    """

    rows: tuple[str, ...]
    options: tuple[str, ...]
    edges: bool = False
    structural: bool = False


class Supernet(nn.Module):
    """The weight-sharing network of a space. The architecture weights are an argument, not parameters.

    `forward(designs, weights)` maps raw designs to (B, outputs) logits, always with batch statistics.
    It must not synchronise with a GPU, so that a CUDA graph can capture it.
    """

    def loss(self, designs: Tensor, weights: Weights, criterion: Callable[[Tensor], Tensor]) -> Tensor:
        """The loss that both the network weights and the architecture weights minimise."""
        return criterion(self(designs, weights))

    def expected_parameters(self, weights: Weights) -> Tensor:
        """A differentiable estimate of the derived network's parameter count, for the size penalty."""
        raise NotImplementedError(
            f"{type(self).__name__} does not implement expected_parameters, which max_parameters requires"
        )


class SearchSpace(Protocol):
    """A frozen dataclass of settings, with these methods."""

    def choices(self, grid: Grid) -> dict[str, Choice]:
        """The tables of architecture weights, by name."""

    def supernet(self, grid: Grid, outputs: int) -> Supernet:
        """Build a newly initialised supernet."""

    def derive(self, weights: Mapping[str, np.ndarray], grid: Grid) -> Genotype:
        """The most probable genotype, constrained so that it does not consist of skips and dropped edges."""

    def widths(self, max_parameters: int | None) -> Sequence[int]:
        """The candidate widths, ascending. A derived network takes the greatest within `max_parameters`."""

    def network(self, genotype: Genotype, grid: Grid, outputs: int) -> nn.Module:
        """Build a network from raw designs to (B, outputs) logits, independent of the space's settings."""

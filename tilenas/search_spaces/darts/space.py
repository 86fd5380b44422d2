"""The settings of the DARTS space, and the derivation of a genotype from architecture weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from tilenas.core.genotype import Cell, Edge, Genotype
from tilenas.core.grid import Grid
from tilenas.search_spaces.darts.network import NORMAL, REDUCTION, DerivedNetwork
from tilenas.search_spaces.darts.operations import (
    NONE,
    OPERATIONS,
    SKIP,
    OperationConfig,
    count_operation_parameters,
)
from tilenas.search_spaces.darts.supernet import (
    EDGES,
    EDGES_PER_NODE,
    NODES,
    DartsSupernet,
    get_edge_choice_name,
)
from tilenas.search_spaces.space import Choice, Supernet
from tilenas.utils.errors import InputError
from tilenas.utils.limits import MAX_DEPTH, MAX_WIDTH, require_at_most
from tilenas.utils.recipes import make_unknown_name_error

MAX_SKIP_COUNT = 2
MIN_PARAMETRIC_OPERATION_COUNT = 2


@dataclass(frozen=True)
class DartsSpace:
    """A stack of normal and reduction cells, each with two inputs and four nodes.

    Attributes:
        width: Channels of the first cell; each reduction cell doubles them.
        depth: The number of cells.
        operations: The candidates on each edge: "none", and names from `OPERATIONS`.
        partial_channels: The supernet sends one channel in this many through the operations (PC-DARTS: 4).
        min_edge_score: A node's second edge is dropped if it scores less than this.
    """

    width: int = 16
    depth: int = 8
    operations: tuple[str, ...] = (
        NONE,
        "max_pool_3x3",
        "avg_pool_3x3",
        SKIP,
        "separable_3x3",
        "separable_5x5",
        "dilated_3x3",
        "dilated_5x5",
    )
    partial_channels: int = 1
    min_edge_score: float = 0.0

    def __post_init__(self) -> None:
        for name in ("width", "depth", "partial_channels"):
            if getattr(self, name) < 1:
                raise InputError(f"the space's {name} must be positive, got {getattr(self, name)}")
        require_at_most(MAX_WIDTH, width=self.width)
        require_at_most(MAX_DEPTH, depth=self.depth)
        if self.width % self.partial_channels:
            raise InputError(
                f"width must be a multiple of partial_channels ({self.partial_channels}), got {self.width}"
            )
        if not 0 <= self.min_edge_score <= 1:
            raise InputError(f"min_edge_score must be from 0 to 1, got {self.min_edge_score}")
        for name in self.operations:
            if name != NONE and name not in OPERATIONS.entries:
                raise make_unknown_name_error("operation", name, [NONE, *OPERATIONS.entries])
        if len(set(self.operations)) < len(self.operations) or not set(self.operations) - {NONE}:
            raise InputError(f"operations must be distinct and more than none, got {list(self.operations)}")

    def get_stack(self, grid: Grid) -> tuple[str, ...]:
        """The cells in order.

        DARTS reduces after a third and after two thirds of them. Here at most every other cell reduces,
        and none reduces a map to a single pixel.
        """
        thirds = [self.depth // 3, 2 * self.depth // 3] if self.depth >= 4 else [1]
        side = max(grid.rows, grid.columns)
        reduction_indices = [index for halvings, index in enumerate(thirds) if side > 2 << halvings]
        return tuple(REDUCTION if index in reduction_indices else NORMAL for index in range(self.depth))

    def choices(self, grid: Grid) -> dict[str, Choice]:
        """For each kind of cell in the stack, its operations and each node's edges."""
        cells = dict.fromkeys(self.get_stack(grid))
        rows = tuple(f"{source}-{node}" for source, node in EDGES)
        return {cell: Choice(rows, self.operations) for cell in cells} | {
            get_edge_choice_name(cell, node): Choice((str(node),), tuple(map(str, range(node))), edges=True)
            for cell in cells
            for node in NODES
        }

    def supernet(self, grid: Grid, outputs: int) -> Supernet:
        """Build a supernet, which does not depend on the parameter limit."""
        stack = self.get_stack(grid)
        return DartsSupernet(grid, outputs, self.width, stack, self.operations, self.partial_channels)

    def derive(self, weights: Mapping[str, np.ndarray], grid: Grid) -> Genotype:
        """Keep each node's two best edges, by operation probability (excluding none) times edge weight.

        As far as the operations allow, the normal cell has at most two skips and at least two
        operations with weights.
        """
        stack = self.get_stack(grid)
        cells = {cell: self._derive_cell(cell, weights) for cell in dict.fromkeys(stack)}
        return Genotype("darts", self.width, cells, stack)

    def _derive_cell(self, cell: str, weights: Mapping[str, np.ndarray]) -> Cell:
        names = np.array([name for name in self.operations if name != NONE])
        edges = np.concatenate(
            [np.ravel(weights.get(get_edge_choice_name(cell, n), np.ones(n))) for n in NODES]
        )
        scores = np.asarray(weights[cell], float)[:, np.array(self.operations) != NONE] * edges[:, None]
        best = scores.max(1)
        kept = []
        for node in NODES:
            incoming = [row for row, edge in enumerate(EDGES) if edge[1] == node]
            first, *others = sorted(incoming, key=lambda row: -best[row])[:EDGES_PER_NODE]
            kept += sorted([first] + [row for row in others if best[row] >= self.min_edge_score])
        scores = scores[kept]
        chosen = scores.argmax(1)
        if cell == NORMAL:
            config = OperationConfig(self.width, 1, periodic=False)
            has_parameters = np.array([count_operation_parameters(name, config) > 0 for name in names])
            _enforce_min_operation_count(scores, chosen, has_parameters, MIN_PARAMETRIC_OPERATION_COUNT)
            _enforce_min_operation_count(scores, chosen, names != SKIP, len(kept) - MAX_SKIP_COUNT)
        selected_edges = [(*EDGES[row], str(name)) for row, name in zip(kept, names[chosen], strict=True)]
        return Cell(
            tuple(
                tuple(Edge(name, source) for source, to, name in selected_edges if to == node)
                for node in NODES
            )
        )

    def widths(self, max_parameters: int | None) -> Sequence[int]:
        """`width`, or with `max_parameters` every width up to it."""
        return [self.width] if max_parameters is None else range(1, self.width + 1)

    def network(self, genotype: Genotype, grid: Grid, outputs: int) -> nn.Module:
        """Build the network of any genotype of this space."""
        return DerivedNetwork(genotype, grid, outputs)


def _enforce_min_operation_count(
    scores: np.ndarray, chosen: np.ndarray, eligible: np.ndarray, min_count: int
) -> None:
    """Modify `chosen` so that `min_count` edges have an `eligible` operation, at the least loss of score."""
    if not eligible.any():
        return
    substitutes = np.where(eligible, scores, -1.0).argmax(1)
    rows = np.arange(len(chosen))
    losses = np.where(eligible[chosen], -np.inf, scores[rows, chosen] - scores[rows, substitutes])
    for row in np.argsort(losses, kind="stable")[:min_count]:
        if not eligible[chosen[row]]:
            chosen[row] = substitutes[row]

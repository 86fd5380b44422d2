"""The weight-sharing network of the DARTS space."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from tilenas.core.grid import Grid
from tilenas.kernels.primitives import Backend, Maps, Window
from tilenas.search_spaces.darts.network import Body, Mixing, Nodes, get_edge_config
from tilenas.search_spaces.darts.operations import (
    NONE,
    OperationConfig,
    build_operation,
    count_operation_parameters,
)
from tilenas.search_spaces.encoding import Encoder
from tilenas.search_spaces.space import Supernet, Weights, count_parameters

NODES = range(2, 6)  # states 0 and 1 are the cell's inputs
EDGES = tuple((source, node) for node in NODES for source in range(node))  # the rows of a cell's weights
EDGES_PER_NODE = 2


def get_edge_choice_name(cell: str, node: int) -> str:
    """The name of the choice among a node's incoming edges."""
    return f"{cell}_node_{node}"


class OutgoingEdges(nn.Module):
    """Every operation on every outgoing edge of one state.

    Attributes:
        slices: For each key of `Mixing` that it reads, (terms, edges) indices into the cell's flattened
            weight table. The table's last column is the weight of the edge itself.
    """

    def __init__(self, cell: str, source: int, names: Sequence[str], config: OperationConfig) -> None:
        super().__init__()
        rows = [row for row, edge in enumerate(EDGES) if edge[0] == source]
        self.config = config._replace(edges=len(rows))
        operations = {
            column: build_operation(name, self.config) for column, name in enumerate(names) if name != NONE
        }
        self.operations = nn.ModuleList(operations.values())
        self.key = f"{cell}/{source}"
        self.groups = {
            f"{self.key}/normalised": [each for each in operations.values() if each.norm is not None],
            f"{self.key}/direct": [each for each in operations.values() if each.norm is None],
        }
        columns = {
            key: [column for column, each in operations.items() if each in group]
            for key, group in self.groups.items()
        } | {f"{self.key}/bypass": [len(names)]}
        self.slices = {
            key: [[row * (len(names) + 1) + column for row in rows] for column in group]
            for key, group in columns.items()
            if group
        }

    def forward(self, backend: Backend[Maps], state: Maps, mixing: Mixing, addend: Maps | None) -> Maps:
        """Add the contributions of `state` to `addend`, the stack of partial node sums."""
        stack = backend.repeat(state, self.config.edges)
        for key, group in self.groups.items():
            if group:
                addend = backend.mix(
                    [each(backend, stack) for each in group], group[0].norm, mixing[key], addend
                )
        assert addend is not None
        return addend

    def forward_bypass(
        self, backend: Backend[Maps], state: Maps, mixing: Mixing, addend: Maps | None
    ) -> Maps:
        """`forward` for the channels that bypass the operations in PC-DARTS."""
        if self.config.stride == 2:
            state = backend.pool(state, "max", Window(2, 2, self.config.periodic))
        return backend.mix(
            [backend.repeat(state, self.config.edges)], None, mixing[f"{self.key}/bypass"], addend
        )


class MixedNodes(Nodes):
    """Nodes that sum every operation on every earlier state."""

    count = len(NODES)

    def __init__(
        self, cell: str, config: OperationConfig, names: Sequence[str], partial_channels: int
    ) -> None:
        super().__init__()
        self.cell, self.config, self.partial_channels = cell, config, partial_channels
        self.sampled_channels = config.channels // partial_channels
        self.outgoing_edges = [
            OutgoingEdges(
                cell, source, names, get_edge_config(config, source)._replace(channels=self.sampled_channels)
            )
            for source in range(NODES[-1])
        ]
        self.registered_fans = nn.ModuleList(self.outgoing_edges)

    def forward(self, backend: Backend[Maps], inputs: list[Maps], mixing: Mixing) -> list[Maps]:
        states = list(inputs)
        mixed = bypassed = None
        for source, outgoing in enumerate(self.outgoing_edges):
            state = states[source]
            if self.partial_channels > 1:
                state, rest = backend.split(state, self.sampled_channels)
                bypassed = outgoing.forward_bypass(backend, rest, mixing, bypassed)
            mixed = outgoing(backend, state, mixing, mixed)
            if source == 0:
                continue
            node, mixed = backend.split(mixed, self.sampled_channels)
            if bypassed is not None:
                # The shuffle is the same on every edge, so it is done once, on their sum.
                rest, bypassed = backend.split(bypassed, self.config.channels - self.sampled_channels)
                node = backend.concatenate([node, rest], groups=self.partial_channels)
            states.append(node)
        return states[2:]


class WeightTable(nn.Module):
    """Converts the architecture weights of one cell type to `Mixing` slices and a parameter estimate."""

    indices: Tensor
    sizes: Tensor
    operation_mask: Tensor
    membership: Tensor

    def __init__(self, cells: Sequence[MixedNodes], names: Sequence[str]) -> None:
        super().__init__()
        self.cell = cells[0].cell
        slices = {
            key: torch.tensor(indices)
            for outgoing in cells[0].outgoing_edges
            for key, indices in outgoing.slices.items()
        }
        self.shapes = {key: indices.shape for key, indices in slices.items()}
        derived = [cell.config._replace(searching=False) for cell in cells]
        from_input, from_node = (
            [
                sum(count_operation_parameters(name, get_edge_config(config, source)) for config in derived)
                for name in names
            ]
            for source in (0, 2)
        )
        buffers = {
            "indices": torch.cat([indices.flatten() for indices in slices.values()]),
            "sizes": torch.tensor([from_input if source < 2 else from_node for source, _ in EDGES]).float(),
            "operation_mask": torch.tensor([name != NONE for name in names]).float(),
            "membership": torch.tensor([[edge[1] == node for edge in EDGES] for node in NODES]).float(),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def compute_scores(self, weights: Weights) -> Tensor:
        """(edges, operations + 1): each operation's probability times its edge's weight, then that weight."""
        operations = weights[self.cell]
        names = {node: get_edge_choice_name(self.cell, node) for node in NODES}
        edges = [weights[name][0] if name in weights else operations.new_ones(n) for n, name in names.items()]
        return nn.functional.pad(operations, (0, 1), value=1.0) * torch.cat(edges)[:, None]

    def get_mixing(self, weights: Weights) -> Mixing:
        values = self.compute_scores(weights).to(self.sizes.dtype).flatten().index_select(0, self.indices)
        slices = values.split([shape.numel() for shape in self.shapes.values()])
        return {
            key: values_slice.view(shape)
            for (key, shape), values_slice in zip(self.shapes.items(), slices, strict=True)
        }

    def expected_parameters(self, weights: Weights) -> Tensor:
        """The expectation if each node samples its edges and operations in proportion to their scores."""
        scores = self.compute_scores(weights)[:, :-1] * self.operation_mask
        size, total = ((self.membership * each.sum(1)).sum(1) for each in (scores * self.sizes, scores))
        return EDGES_PER_NODE * (size / total.clamp_min(1e-12)).sum()


class DartsSupernet(Supernet):
    """The weight-sharing network of DARTS; of PC-DARTS when `partial_channels` is above 1."""

    def __init__(
        self,
        grid: Grid,
        outputs: int,
        width: int,
        stack: Sequence[str],
        operations: Sequence[str],
        partial_channels: int,
    ) -> None:
        super().__init__()
        cells: list[MixedNodes] = []

        def build_nodes(name: str, config: OperationConfig) -> MixedNodes:
            cells.append(MixedNodes(name, config, operations, partial_channels))
            return cells[-1]

        self.encoder = Encoder(grid, margin=not grid.shifts)
        self.body = Body(
            self.encoder.channels, OperationConfig(width, 1, grid.shifts, searching=True), stack, build_nodes
        )
        self.head = nn.Linear(self.body.features, outputs)
        self.tables = [
            WeightTable([cell for cell in cells if cell.cell == name], operations)
            for name in dict.fromkeys(stack)
        ]
        self.registered_tables = nn.ModuleList(self.tables)
        # A derived network has the same layers outside the nodes, plus an affine norm on each cell input.
        self.fixed_parameter_count = count_parameters(self) + sum(
            4 * cell.config.channels - count_parameters(cell) for cell in cells
        )

    def train(self, mode: bool = True) -> Self:
        """Stay in training mode, so that batch norms in a user's operations use batch statistics too."""
        return super().train(True)

    def forward(self, designs: Tensor, weights: Weights) -> Tensor:
        mixing = {
            key: values_slice
            for table in self.tables
            for key, values_slice in table.get_mixing(weights).items()
        }
        return self.head(self.body(self.encoder(designs), mixing))

    def expected_parameters(self, weights: Weights) -> Tensor:
        sizes = [table.expected_parameters(weights) for table in self.tables]
        return self.fixed_parameter_count + torch.stack(sizes).sum()

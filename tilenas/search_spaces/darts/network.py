"""The cell stack common to the supernet and the derived network, and the derived network."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor, nn

from tilenas.core.genotype import Cell, Genotype
from tilenas.core.grid import Grid
from tilenas.kernels.dispatch import can_run_fused, get_engine
from tilenas.kernels.primitives import Backend, Maps, Window
from tilenas.kernels.torch_backend import TorchBackend
from tilenas.search_spaces.darts.operations import (
    Operation,
    OperationConfig,
    Projection,
    build_operation,
    create_convolution_weight,
)
from tilenas.search_spaces.encoding import Encoder
from tilenas.utils.errors import InputError
from tilenas.utils.limits import MAX_WIDTH, require_at_most

NORMAL, REDUCTION = "normal", "reduction"
STEM_MULTIPLIER = 3

Mixing = Mapping[str, Tensor]  # a supernet's architecture weights, in the slices that its cells read


class Nodes(nn.Module):
    """The nodes of a cell. Its config has the stride of the edges that leave the cell's two inputs."""

    count: int

    def forward(self, backend: Backend[Maps], inputs: list[Maps], mixing: Mixing) -> list[Maps]:
        raise NotImplementedError


def get_edge_config(cell_config: OperationConfig, source: int) -> OperationConfig:
    """Only the edges from a cell's inputs have its stride."""
    return cell_config if source < 2 else cell_config._replace(stride=1)


class Layer(nn.Module):
    """A cell: it projects both inputs to its width, and concatenates its nodes."""

    def __init__(self, older: Projection, newer: Projection, nodes: Nodes) -> None:
        super().__init__()
        self.older, self.newer, self.nodes = older, newer, nodes

    def forward(self, backend: Backend[Maps], older: Maps, newer: Maps, mixing: Mixing) -> Maps:
        projected = [
            (self.older(backend, older), self.older.norm),
            (self.newer(backend, newer), self.newer.norm),
        ]
        inputs = [backend.mix([maps], norm, None, None) for maps, norm in projected]
        return backend.concatenate(self.nodes(backend, inputs, mixing))


class Body(nn.Module):
    """Encoded designs -> (B, features): a stem, the cells and a global average."""

    def __init__(
        self,
        channels: int,
        first_config: OperationConfig,
        stack: Sequence[str],
        build_nodes: Callable[[str, OperationConfig], Nodes],
    ) -> None:
        super().__init__()
        older = newer = STEM_MULTIPLIER * first_config.channels
        self.window = Window(3, periodic=first_config.periodic)
        self.stem = create_convolution_weight(newer, channels, 3, 3, inputs=9 * channels)
        self.norm = nn.BatchNorm2d(newer, track_running_stats=not first_config.searching)
        layers, config = [], first_config
        for name in stack:
            stride = 2 if name == REDUCTION else 1
            # `config` still has the previous cell's stride, which the older input needs.
            config = config._replace(channels=stride * config.channels)
            projections = Projection(older, config), Projection(newer, config._replace(stride=1))
            config = config._replace(stride=stride)
            layers.append(Layer(*projections, build_nodes(name, config)))
            older, newer = newer, layers[-1].nodes.count * config.channels
        self.layers = nn.ModuleList(layers)
        self.features = newer

    def extract_features(self, backend: Backend[Maps], images: Maps, mixing: Mixing) -> Maps:
        maps = backend.mix([backend.stem(images, self.stem, self.window)], self.norm, None, None)
        older = backend.relu(maps)
        for layer in self.layers:
            newer = backend.relu(maps)
            older, maps = newer, layer(backend, older, newer, mixing)
        return backend.average(maps)

    def forward(self, images: Tensor, mixing: Mixing) -> Tensor:
        if not can_run_fused(images):
            return self.extract_features(TorchBackend(), images, mixing)
        (features,) = get_engine(self)(self.extract_features, images, mixing)
        return features.flatten(1)


class DerivedNodes(Nodes):
    """The nodes of a genotype's cell."""

    def __init__(self, cell: Cell, config: OperationConfig) -> None:
        super().__init__()
        self.count = len(cell.nodes)
        self.sources = [[edge.source for edge in node] for node in cell.nodes]
        self.edges = nn.ModuleList(
            build_operation(edge.operation, get_edge_config(config, edge.source))
            for node in cell.nodes
            for edge in node
        )

    def forward(self, backend: Backend[Maps], inputs: list[Maps], mixing: Mixing) -> list[Maps]:
        states, edges = list(inputs), iter(list[Operation](self.edges))  # type: ignore[arg-type]
        for sources in self.sources:
            incoming = zip(sources, edges, strict=False)
            (first, norm), *others = [(edge(backend, states[source]), edge.norm) for source, edge in incoming]
            node = backend.mix([first], norm, None, None)
            for term, norm in others:
                node = backend.mix([term], norm, None, node)
            states.append(node)
        return states[2:]


class DerivedNetwork(nn.Module):
    """Raw designs -> (B, outputs) logits, through the cells of a genotype."""

    def __init__(self, genotype: Genotype, grid: Grid, outputs: int) -> None:
        super().__init__()
        for name in genotype.stack:
            if name not in (NORMAL, REDUCTION) or name not in genotype.cells:
                raise InputError(f"a darts genotype stacks its own normal and reduction cells, got {name!r}")
            if (genotype.cells[name].inputs, genotype.cells[name].output) != (2, "concatenate"):
                raise InputError(f"the darts cell {name!r} must have two inputs and concatenate its nodes")
        require_at_most(MAX_WIDTH, last_cell_width=genotype.width << genotype.stack.count(REDUCTION))
        self.encoder = Encoder(grid, margin=not grid.shifts)
        self.body = Body(
            self.encoder.channels,
            OperationConfig(genotype.width, 1, grid.shifts),
            genotype.stack,
            lambda name, config: DerivedNodes(genotype.cells[name], config),
        )
        self.head = nn.Linear(self.body.features, outputs)

    def forward(self, designs: Tensor) -> Tensor:
        return self.head(self.body(self.encoder(designs), {}))

"""The network of a lattice genotype."""

from typing import Any

from torch import Tensor, nn

from tilenas.core.genotype import Cell, Genotype
from tilenas.core.grid import Grid
from tilenas.core.symmetry import get_views
from tilenas.kernels.dense_primitives import DenseBackend
from tilenas.kernels.dispatch import run_dense_network
from tilenas.kernels.primitives import Maps
from tilenas.search_spaces.encoding import AllViews, Encoder
from tilenas.search_spaces.heads import Heads
from tilenas.search_spaces.lattice.layers import (
    ENCODINGS,
    HEADS,
    POOLINGS,
    REDUCTIONS,
    Chain,
    Head,
    PointwiseBlock,
    Reduction,
    get_axis_swaps,
    pool_positions,
    pool_views,
)
from tilenas.search_spaces.lattice.operations import (
    OPEN_SUFFIX,
    OPERATIONS,
    SKIP,
    LinearOperation,
    NormSiLU,
    Shape,
)
from tilenas.utils.errors import InputError
from tilenas.utils.recipes import make_unknown_name_error


class ResidualCell(nn.Module):
    def __init__(self, cell: Cell, shape: Shape, periodic: bool) -> None:
        super().__init__()
        is_chain = [[edge.source for edge in node] for node in cell.nodes] == [
            [n] for n in range(len(cell.nodes))
        ]
        if not is_chain or (cell.inputs, cell.output) != (1, "residual"):
            raise InputError(
                "a lattice cell must be a residual chain in which each node reads the one before"
            )
        self.chain = Chain()
        for ((name, _),) in cell.nodes:
            if name != SKIP:
                operation = OPERATIONS[
                    _require_known_name("lattice operation", name.removesuffix(OPEN_SUFFIX), OPERATIONS)
                ]
                self.chain.append(
                    LinearOperation(operation, shape, periodic and not name.endswith(OPEN_SUFFIX))
                )
                self.chain.append(NormSiLU(shape.channels))

    def forward(self, backend: DenseBackend[Maps], maps: Maps) -> Maps:
        return backend.add(maps, self.chain(backend, maps))


class LatticeNetwork(nn.Module):
    """Encoding, residual cells with reductions between them, and a head, pooled over some views."""

    def __init__(self, genotype: Genotype, grid: Grid, outputs: int) -> None:
        super().__init__()
        options = genotype.options
        self.pooled = get_axis_swaps(grid)
        self.pooling = _require_known_name("pooling", options.get("pooling", "mean"), POOLINGS)
        self.all_views = AllViews(grid, get_views(grid, self.pooled))
        self.encoder = Encoder(grid, _require_known_name("encoding", options.get("encoding"), ENCODINGS))
        shape = Shape(grid.rows, grid.columns, genotype.width)
        self.body = nn.ModuleList([PointwiseBlock(self.encoder.channels, shape.channels)])
        for name in genotype.stack:
            if name in genotype.cells:
                self.body.append(ResidualCell(genotype.cells[name], shape, grid.periodic))
            elif _require_known_name("lattice layer", name, REDUCTIONS) != "keep":
                reduction = Reduction(name, shape, genotype.width)
                self.body.append(reduction)
                shape = reduction.shape
        self.body.append(Head(_require_known_name("head", options.get("head"), HEADS), shape, outputs))
        self.outputs = outputs

    def forward(self, designs: Tensor) -> Tensor:
        *backbone, head = list[Any](self.body)
        # `Heads` concatenates these on each access, so they are read once and passed as inputs.
        weight, bias = head.logits.weight, head.logits.bias
        inputs = [weight, bias] if isinstance(head.logits, Heads) else []

        def compute_logits(backend: DenseBackend[Maps], maps: Maps) -> list[Maps]:
            for layer in backbone:
                maps = layer(backend, maps)
            return [backend.linear(head.extract_features(backend, maps), weight, bias)]

        images = self.encoder(self.all_views(designs))
        (logit_maps,) = run_dense_network(self.body, compute_logits, images, inputs, (Heads,))
        logits = pool_positions(logit_maps)
        if not self.pooled:
            return logits
        return pool_views(logits.reshape(self.all_views.count, -1, self.outputs), self.pooling)


def _require_known_name(kind: str, name: Any, names: Any) -> Any:
    if name not in names:
        raise make_unknown_name_error(kind, str(name), names)
    return name

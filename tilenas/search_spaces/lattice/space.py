"""The settings of the lattice space, and the derivation of a genotype from architecture weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from tilenas.core.genotype import Cell, Edge, Genotype
from tilenas.core.grid import Grid
from tilenas.search_spaces.lattice.choices import FIRST_STAGE, LatticeChoices
from tilenas.search_spaces.lattice.layers import CELLS_PER_STAGE, REDUCTIONS
from tilenas.search_spaces.lattice.network import LatticeNetwork
from tilenas.search_spaces.lattice.operations import NONE, OPEN_SUFFIX, OPERATIONS
from tilenas.search_spaces.lattice.supernet import LatticeSupernet
from tilenas.search_spaces.space import Choice, Supernet
from tilenas.utils.errors import require_positive
from tilenas.utils.limits import MAX_WIDTH, require_at_most
from tilenas.utils.recipes import make_unknown_name_error

_MAX_FITTED_WIDTH = 512


@dataclass(frozen=True)
class LatticeSpace:
    """Three stages of two residual cells, with a searched encoding, reduction, head and pooling of views.

    Attributes:
        width: Channels of the derived network's first stage, unless a parameter limit sets them.
        search_width: The same for the supernet.
        operations: The candidates, beside skip and none.
    """

    width: int = 24
    search_width: int = 8
    operations: tuple[str, ...] = tuple(OPERATIONS)

    def __post_init__(self) -> None:
        require_positive(width=self.width, search_width=self.search_width)
        require_at_most(MAX_WIDTH, width=self.width, search_width=self.search_width)
        for name in self.operations:
            if name not in OPERATIONS:
                raise make_unknown_name_error("lattice operation", name, OPERATIONS)

    def choices(self, grid: Grid) -> dict[str, Choice]:
        return LatticeChoices(grid, self.operations).build_tables()

    def supernet(self, grid: Grid, outputs: int) -> Supernet:
        return LatticeSupernet(LatticeChoices(grid, self.operations), self.search_width, outputs)

    def derive(self, weights: Mapping[str, np.ndarray], grid: Grid) -> Genotype:
        """Select the most probable option of each choice, except that each stage keeps its first cell."""
        lattice_choices = LatticeChoices(grid, self.operations)
        choices = lattice_choices.build_tables()

        def select_option(name: str, row: int = 0, options: slice = slice(None)) -> str:
            return choices[name].options[int(weights[name][row, options].argmax())]

        def select_edge(part: str, row: int, node: int) -> Edge:
            is_required = node == 2 and row % CELLS_PER_STAGE == 0
            name = select_option(f"{part}: node {node}", row, slice(-1 if is_required else None))
            padded = (
                name in OPERATIONS and OPERATIONS[name].window != (1, 1) and f"{part}: padding" in choices
            )
            return Edge(
                name
                + OPEN_SUFFIX * (padded and select_option(f"{part}: padding", 2 * row + node - 1) == "open"),
                node - 1,
            )

        reduction = select_option("reduction")
        cells, stack = {}, []
        for part in (FIRST_STAGE, reduction):
            for row, name in enumerate(lattice_choices.get_cell_names(part)):
                stage, index = divmod(row, CELLS_PER_STAGE)
                if part != FIRST_STAGE and index == 0 and REDUCTIONS[part][stage] != "keep":
                    stack.append(REDUCTIONS[part][stage])
                if select_edge(part, row, 2).operation != NONE:
                    cells[name] = Cell(
                        ((select_edge(part, row, 1),), (select_edge(part, row, 2),)), 1, "residual"
                    )
                    stack.append(name)
        options = {
            "encoding": select_option("encoding"),
            "head": select_option(f"{reduction}: head"),
            "pooling": select_option("pooling"),
        }
        return Genotype("lattice", self.width, cells, tuple(stack), options)

    def widths(self, max_parameters: int | None) -> Sequence[int]:
        return [self.width] if max_parameters is None else range(2, _MAX_FITTED_WIDTH + 1)

    def network(self, genotype: Genotype, grid: Grid, outputs: int) -> nn.Module:
        return LatticeNetwork(genotype, grid, outputs)

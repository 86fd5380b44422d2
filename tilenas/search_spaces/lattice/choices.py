"""The options of a lattice search on a given grid: those that keep its declared symmetries exact."""

from dataclasses import dataclass

from tilenas.core.grid import Grid
from tilenas.kernels.dense_primitives import COLUMNS, ROWS
from tilenas.search_spaces.lattice.layers import (
    CELLS_PER_STAGE,
    ENCODINGS,
    HEADS,
    POOLINGS,
    REDUCTIONS,
    get_axis_swaps,
)
from tilenas.search_spaces.lattice.operations import NONE, OPERATIONS, SKIP
from tilenas.search_spaces.space import Choice

PADDINGS = ("periodic", "open")
FIRST_STAGE = "first stage"  # precedes the reduction; each reduction has its own later cells


@dataclass(frozen=True)
class LatticeChoices:
    """The options of each choice, given the operations that the space allows."""

    grid: Grid
    allowed: tuple[str, ...]

    @property
    def reductions(self) -> tuple[str, ...]:
        excluded = {"halve": self.grid.shifts, "sum_columns": bool(get_axis_swaps(self.grid))}
        return tuple(name for name in REDUCTIONS if not excluded.get(name))

    @property
    def poolings(self) -> tuple[str, ...]:
        return POOLINGS if get_axis_swaps(self.grid) else POOLINGS[:1]

    def get_heads(self, reduction: str) -> tuple[str, ...]:
        one_axis = reduction.startswith("sum") or bool(get_axis_swaps(self.grid))
        excluded = {"flatten": self.grid.shifts, "columns_or": one_axis}
        return tuple(name for name in HEADS if not excluded.get(name))

    def get_operations(self, part: str) -> tuple[str, ...]:
        """The operations with weights that are valid in `part`: `FIRST_STAGE`, or the name of a reduction."""

        def is_valid(name: str) -> bool:
            operation = OPERATIONS[name]
            # A sum leaves one column, so operations along a row or across columns are degenerate.
            along_rows = operation.window[1] > 1 or operation.pool == (ROWS if operation.mix else COLUMNS)
            return not (self.grid.shifts and operation.mix) and not (part.startswith("sum") and along_rows)

        return tuple(filter(is_valid, self.allowed)) or ("pointwise",)

    def get_cell_names(self, part: str) -> tuple[str, ...]:
        first, stages = (0, 1) if part == FIRST_STAGE else (CELLS_PER_STAGE, 2)
        return tuple(f"cell {first + number + 1}" for number in range(stages * CELLS_PER_STAGE))

    def build_tables(self) -> dict[str, Choice]:
        """All tables of architecture weights. "none" drops a whole cell, so only the second node has it."""
        choices = {
            "encoding": Choice(("input",), ENCODINGS, structural=True),
            "reduction": Choice(("grid",), self.reductions, structural=True),
            "pooling": Choice(("views",), self.poolings, structural=True),
        }
        for part in (FIRST_STAGE, *self.reductions):
            cells, operations = self.get_cell_names(part), self.get_operations(part)
            choices[f"{part}: node 1"] = Choice(cells, (*operations, SKIP))
            choices[f"{part}: node 2"] = Choice(cells, (*operations, NONE))
            if self.grid.periodic and not self.grid.shifts:
                choices[f"{part}: padding"] = Choice(
                    tuple(f"{c} node {n}" for c in cells for n in (1, 2)), PADDINGS
                )
            if part != FIRST_STAGE:
                choices[f"{part}: head"] = Choice(("head",), self.get_heads(part))
        return choices

"""An architecture as plain data: everything needed to rebuild a network, or to draw it."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

from tilenas.core.formats import Document, from_builtins, read_json, write_json
from tilenas.utils.errors import InputError
from tilenas.utils.limits import MAX_DEPTH, MAX_WIDTH, require_at_most

SPACE_SETTINGS = "space_settings"  # the option that holds, as JSON, the settings of a plugin's space


class Edge(NamedTuple):
    """An operation on a state. The cell's inputs are the first states, and its nodes the later ones."""

    operation: str
    source: int


@dataclass(frozen=True)
class Cell:
    """Nodes that each sum one or more edges.

    Attributes:
        inputs: How many earlier cells' outputs it reads.
        output: "concatenate" joins all nodes; "residual" adds the last node to the input.
    """

    nodes: tuple[tuple[Edge, ...], ...]
    inputs: int = 2
    output: Literal["concatenate", "residual"] = "concatenate"

    def __post_init__(self) -> None:
        if not self.nodes:
            raise InputError("a cell needs at least one node")
        for state, edges in enumerate(self.nodes, self.inputs):
            if not edges or not all(0 <= edge.source < state for edge in edges):
                raise InputError(f"node {state} must read states 0 to {state - 1}, got {list(edges)}")


@dataclass(frozen=True)
class Genotype:
    """A network of one search space.

    Attributes:
        width: Channels of the first cell.
        stack: The layers in order: names from `cells`, or of the space's fixed layers, such as "halve".
        options: The space's choices outside the cells, such as the encoding and the head.
    """

    space: str
    width: int
    cells: dict[str, Cell]
    stack: tuple[str, ...]
    options: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.width, int) or self.width < 1:
            raise InputError(f"a genotype's width must be a positive whole number, got {self.width!r}")
        require_at_most(MAX_WIDTH, width=self.width)
        edge_count = max((sum(map(len, cell.nodes)) for cell in self.cells.values()), default=0)
        require_at_most(MAX_DEPTH, depth=len(self.stack), edges_per_cell=edge_count)

    def to_dict(self) -> Document:
        """The genotype as JSON data."""
        return asdict(self)

    @classmethod
    def from_dict(cls, document: Document) -> Self:
        """The inverse of `to_dict`."""
        return from_builtins(document, cls, "the genotype")

    def save(self, path: str | Path) -> None:
        """Write versioned JSON."""
        write_json(Path(path), "genotype", self)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` wrote."""
        return cls.from_dict(read_json(Path(path), "genotype"))

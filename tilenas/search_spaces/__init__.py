"""Search spaces: candidate operations, and the macro-architectures that contain them."""

from pathlib import Path
from typing import TYPE_CHECKING

from tilenas.utils.recipes import Registry

if TYPE_CHECKING:
    from tilenas.search_spaces.space import SearchSpace

SPACES: "Registry[SearchSpace]" = Registry(
    "search space",
    {
        "darts": "tilenas.search_spaces.darts:DartsSpace",
        "lattice": "tilenas.search_spaces.lattice:LatticeSpace",
    },
)

# Searched genotypes, which `train` accepts by name.
SHIPPED_GENOTYPES = Path(__file__).parent / "genotypes"

"""Search strategies, the loop that they share, and the choice among their candidates."""

from typing import TYPE_CHECKING

from tilenas.utils.recipes import Registry

if TYPE_CHECKING:
    from tilenas.nas.strategy import RandomSearch, Strategy

STRATEGIES: "Registry[Strategy | RandomSearch]" = Registry(
    "strategy",
    {
        "gaea": "tilenas.nas.gaea:Gaea",
        "gaea-single-level": "tilenas.nas.gaea:SingleLevelGaea",
        "darts": "tilenas.nas.darts:Darts",
        "darts-second-order": "tilenas.nas.darts:SecondOrderDarts",
        "random": "tilenas.nas.strategy:RandomSearch",
    },
)

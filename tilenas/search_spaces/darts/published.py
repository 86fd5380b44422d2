"""The network that Zhang et al. found for SUTD-PRCM (arXiv:2203.00002)."""

from tilenas.core.genotype import Cell, Edge, Genotype

SUTD_CELL = Genotype(
    space="darts",
    width=16,
    cells={
        "normal": Cell(
            (
                (Edge("separable_3x3", 1),),
                (Edge("skip", 2),),
                (Edge("separable_3x3", 2), Edge("dilated_5x5", 0)),
                (Edge("separable_5x5", 3), Edge("separable_3x3", 2)),
            )
        ),
        "reduction": Cell(
            (
                (Edge("avg_pool_3x3", 1),),
                (Edge("skip", 2), Edge("max_pool_3x3", 1)),
                (Edge("dilated_3x3", 2), Edge("skip", 3)),
                (Edge("skip", 4),),
            )
        ),
    },
    stack=("normal", "normal", "reduction", "normal", "normal", "reduction", "normal", "normal"),
)

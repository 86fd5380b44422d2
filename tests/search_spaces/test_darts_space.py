from dataclasses import replace

import numpy as np
import pytest
import torch
from paths import ROOT
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from tilenas.core.genotype import Cell, Edge, Genotype
from tilenas.core.grid import Grid
from tilenas.search_spaces import SPACES
from tilenas.search_spaces.darts import SUTD_CELL, DartsSpace
from tilenas.search_spaces.space import count_parameters
from tilenas.utils.errors import InputError

GRID = Grid(16, 16)
RECIPES = ROOT / "search_spaces"


def make_uniform_weights(space, grid=GRID):
    choices = space.choices(grid).items()
    return {name: np.full((len(c.rows), len(c.options)), 1 / len(c.options)) for name, c in choices}


def sample_weights(space, seed, grid=GRID):
    random = np.random.default_rng(seed)
    return {
        name: random.dirichlet(row[0] * 0 + 1, len(row))
        for name, row in make_uniform_weights(space, grid).items()
    }


def to_tensors(weights, device="cpu"):
    return {
        name: torch.tensor(table, device=device).float().requires_grad_() for name, table in weights.items()
    }


def list_operations(cell):
    return [edge.operation for node in cell.nodes for edge in node]


@pytest.mark.parametrize(
    ("partial_channels", "channels", "classes", "size"),
    [(1, 3, 10, 1_930_618), (4, 3, 10, 299_578), (1, 1, 2, 1_927_698), (4, 1, 2, 296_658)],
)
def test_supernets_have_the_published_sizes(partial_channels, channels, classes, size):
    space = DartsSpace(partial_channels=partial_channels)
    assert count_parameters(space.supernet(Grid(16, 16, channels), classes)) == size


def test_architecture_weights_have_the_published_counts():
    space = DartsSpace()
    sizes = {name: table.size for name, table in make_uniform_weights(space).items()}
    assert sizes["normal"] + sizes["reduction"] == 224
    assert sum(sizes.values()) == 252


def test_published_cell_has_the_published_size_and_cost():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = DartsSpace().network(SUTD_CELL, GRID, 2).eval()
        network(torch.zeros(1, 16, 16))
    assert count_parameters(network) == 233_682
    assert round(counter.get_total_flops() / 2e6, 2) == 10.44


@pytest.mark.parametrize(
    ("depth", "side", "stack"),
    [(1, 6, "n"), (2, 6, "nr"), (3, 6, "nrn"), (4, 6, "nrrn"), (8, 16, "nnrnnrnn"), (8, 4, "nnrnnnnn")],
)
def test_shallow_stacks_and_small_grids_reduce_less(depth, side, stack):
    assert "".join(name[0] for name in DartsSpace(depth=depth).get_stack(Grid(side, side))) == stack


@pytest.mark.parametrize(("depth", "grid"), [(1, Grid(5, 5)), (4, Grid(3, 3, channels=4))])
def test_a_single_design_gives_finite_gradients_and_derived_logits(depth, grid):
    space, design = DartsSpace(2, depth), torch.randn(1, *grid.shape)
    weights = to_tensors(sample_weights(space, 0, grid))
    loss = space.supernet(grid, 10).loss(design, weights, torch.sum)
    assert all(each.isfinite().all() for each in torch.autograd.grad(loss, list(weights.values())))
    genotype = space.derive(sample_weights(space, 0, grid), grid)
    assert space.network(genotype, grid, 10)(design).shape == (1, 10)


def test_nodes_keep_the_best_edges_by_probability_times_edge_weight():
    space = DartsSpace()
    weights, column = make_uniform_weights(space), space.operations.index
    rows = space.choices(GRID)["normal"].rows
    for row, name, probability in [("0-4", "none", 0.9), ("1-4", "dilated_5x5", 0.5), ("2-4", "skip", 0.6)]:
        weights["normal"][rows.index(row)] = (1 - probability) / 7
        weights["normal"][rows.index(row), column(name)] = probability
    assert space.derive(weights, GRID).cells["normal"].nodes[2] == (Edge("dilated_5x5", 1), Edge("skip", 2))
    weights["normal_node_4"] = np.array([[0.3, 0.3, 0.01, 0.39]])
    assert [edge.source for edge in space.derive(weights, GRID).cells["normal"].nodes[2]] == [1, 3]


@pytest.mark.parametrize("dominant_operation", ["none", "skip", "max_pool_3x3"])
def test_collapsed_weights_give_a_cell_with_parametric_operations(dominant_operation):
    space = DartsSpace()
    weights = {
        "normal": sample_weights(space, 0)["normal"] / 100,
        "reduction": make_uniform_weights(space)["reduction"],
    }
    weights["normal"][:, space.operations.index(dominant_operation)] += 0.99
    names = list_operations(space.derive(weights, GRID).cells["normal"])
    assert len(names) == 8
    assert "none" not in names
    assert names.count("skip") <= 2
    assert sum(name.startswith(("separable", "dilated")) for name in names) >= 2
    assert dominant_operation == "none" or names.count(dominant_operation) == (
        2 if dominant_operation == "skip" else 6
    )


def test_random_weights_give_distinct_genotypes_that_round_trip_through_json():
    space = DartsSpace()
    genotypes = [space.derive(sample_weights(space, seed), GRID) for seed in range(10)]
    assert len({str(each) for each in genotypes}) == 10
    assert all(Genotype.from_dict(each.to_dict()) == each for each in genotypes)


def test_min_edge_score_drops_edges_but_keeps_one_for_each_node():
    space = DartsSpace(min_edge_score=1e-3)
    weights = make_uniform_weights(space) | {"normal_node_2": np.array([[1e-6, 1]])}
    assert [len(node) for node in space.derive(weights, GRID).cells["normal"].nodes] == [1, 2, 2, 2]
    assert len(list_operations(DartsSpace().derive(weights, GRID).cells["normal"])) == 8
    assert len(list_operations(DartsSpace(min_edge_score=1).derive(weights, GRID).cells["normal"])) == 4


def test_expected_parameters_of_one_hot_weights_equal_the_derived_count():
    space = DartsSpace(8, 5, partial_channels=4)
    genotype, supernet = space.derive(sample_weights(space, 3), GRID), space.supernet(GRID, 2)
    weights = {name: np.ones_like(table) for name, table in make_uniform_weights(space).items()}
    for name, cell in genotype.cells.items():
        weights[name][:] = np.array(space.operations) == "none"
        for node, edges in enumerate(cell.nodes, 2):
            for edge in edges:
                row = space.choices(GRID)[name].rows.index(f"{edge.source}-{node}")
                weights[name][row] = np.array(space.operations) == edge.operation
    size = count_parameters(space.network(genotype, GRID, 2))
    assert supernet.expected_parameters(to_tensors(weights)).item() == pytest.approx(size)
    uniform_weights = to_tensors(make_uniform_weights(space))
    (gradient,) = torch.autograd.grad(
        supernet.expected_parameters(uniform_weights), uniform_weights["normal"]
    )
    assert (gradient[:, space.operations.index("separable_5x5")] > 0).all()
    assert (gradient[:, space.operations.index("skip")] < 0).all()


def test_max_parameters_allows_every_smaller_width():
    space = DartsSpace(4)
    assert list(space.widths(None)) == [4]
    sizes = [count_parameters(space.network(replace(SUTD_CELL, width=w), GRID, 2)) for w in space.widths(10)]
    assert len(sizes) == 4
    assert sizes == sorted(set(sizes))


def test_torch_backend_batches_edges_and_never_synchronises():
    """The meta device has no values, so a pass that would synchronise with a GPU fails here."""
    convolutions = []

    class ConvolutionCounter(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            if function is torch.ops.aten.convolution.default and arguments[-1] > 1:
                convolutions.append(function)
            return function(*arguments, **(keywords or {}))

    space = DartsSpace(4, 1)
    supernet, weights = space.supernet(GRID, 2).to("meta"), to_tensors(make_uniform_weights(space), "meta")
    with ConvolutionCounter():
        (supernet(torch.zeros(2, 16, 16, device="meta"), weights).sum()).backward()
    supernet.expected_parameters(weights)
    assert len(convolutions) == 5 * 6  # states times depthwise convolutions on an edge


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"depth": 0}, "depth must be positive"),
        ({"width": 6, "partial_channels": 4}, "multiple of partial_channels"),
        ({"operations": ("separable_3x4",)}, "did you mean separable_3x3"),
        ({"operations": ("none",)}, "more than none"),
        ({"operations": ("skip", "skip")}, "distinct"),
        ({"min_edge_score": -1}, "from 0 to 1"),
    ],
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises(InputError, match=message):
        DartsSpace(**settings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stack": ("normal", "halve")}, "got 'halve'"),
        ({"cells": {"normal": Cell(((Edge("skip", 0),),), inputs=1)}}, "two inputs"),
        (
            {"cells": {"normal": Cell(((Edge("warp", 0),),))}, "stack": ("normal",)},
            "unknown operation 'warp'",
        ),
    ],
)
def test_invalid_genotypes_raise(changes, message):
    with pytest.raises(InputError, match=message):
        DartsSpace().network(replace(SUTD_CELL, **changes), GRID, 2)


def test_sutd_recipe_is_pc_darts_with_a_ninth_operation():
    space, _ = SPACES.create(RECIPES / "sutd.yaml")
    assert set(space.operations) - set(DartsSpace().operations) == {"separable_7x7"}
    assert (len(space.operations), space.partial_channels) == (9, 4)

import copy
import itertools

import numpy as np
import pytest
import torch
from lattice_oracle import replace_with_reference_mixtures

from tilenas.core.categorical import Categorical
from tilenas.core.genotype import Genotype
from tilenas.core.grid import Grid
from tilenas.core.symmetry import get_views, sample_symmetries, transform_designs
from tilenas.search_spaces.lattice import LatticeSpace
from tilenas.search_spaces.space import count_parameters
from tilenas.training.predictor import Predictor
from tilenas.training.size import fit_width
from tilenas.utils.errors import InputError

DIHEDRAL_SYMMETRIES = ("quarter-turn", "mirror-left-right")
CORNERS = {"tiles": (0, 1, 2, 3), "corners": True, "periodic": True}
GRIDS = {
    "torus": Grid(5, 5, symmetries=(*DIHEDRAL_SYMMETRIES, "shift"), **CORNERS),
    "periodic": Grid(4, 4, symmetries=DIHEDRAL_SYMMETRIES, **CORNERS),
    "mirrors": Grid(7, 5, channels=2, symmetries=("mirror-up-down", "mirror-left-right")),
    "diagonal": Grid(3, 3, tiles=(0, 1, 2, 3), symmetries=("transpose", "half-turn")),
}
SPACE = LatticeSpace(width=5, search_width=4)
parametrize_grids = pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)


def sample_weights(grid, rng):
    return {
        name: rng.dirichlet(np.ones(len(c.options)), len(c.rows)) for name, c in SPACE.choices(grid).items()
    }


def sample_designs(grid, rng, count=12):
    return rng.integers(4, size=(count, *grid.shape), dtype=np.uint8)


@parametrize_grids
def test_merged_supernet_matches_the_reference(grid):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    merged = SPACE.supernet(grid, 3).double()
    designs = torch.from_numpy(sample_designs(grid, rng))
    weights = {
        name: torch.tensor(table, requires_grad=True) for name, table in sample_weights(grid, rng).items()
    }
    results = []
    for supernet in (merged, replace_with_reference_mixtures(copy.deepcopy(merged))):
        loss = supernet.loss(designs, weights, lambda logits: logits.sin().mean((1, 2)))
        results.append([loss, *torch.autograd.grad(loss, [*weights.values(), *supernet.parameters()])])
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-7)


@parametrize_grids
def test_every_network_is_exactly_invariant(grid):
    rng = np.random.default_rng(1)
    for _ in range(8):
        network = SPACE.network(SPACE.derive(sample_weights(grid, rng), grid), grid, 2)
        predictor = Predictor(network, grid, Categorical(("a", "b")), average_views=True).double()
        designs = sample_designs(grid, rng)
        transformed = transform_designs(
            designs, grid, get_views(grid), *sample_symmetries(grid, len(designs), rng)
        )
        before, after = predictor(torch.from_numpy(np.concatenate([designs, transformed]))).chunk(2)
        torch.testing.assert_close(before, after, rtol=0, atol=1e-10)
        assert before.std(0).min() > 1e-5
        assert predictor.view_count == len(get_views(grid).cells)


def test_network_is_not_shift_invariant_without_the_shift_symmetry():
    grid, rng = GRIDS["periodic"], np.random.default_rng(2)
    network = SPACE.network(SPACE.derive(sample_weights(grid, rng), grid), grid, 2)
    designs = torch.from_numpy(sample_designs(grid, rng))
    before, after = network(torch.cat([designs, designs.roll(1, 1)])).chunk(2)
    assert (before - after).abs().max() > 1e-3


@pytest.mark.parametrize("limit", [2_000, 8_000, 70_000])
def test_fit_width_selects_the_greatest_width_within_the_limit(limit):
    grid = GRIDS["periodic"]
    genotype = fit_width(
        SPACE, SPACE.derive(sample_weights(grid, np.random.default_rng(3)), grid), grid, 2, limit
    )
    wider = Genotype.from_dict(genotype.to_dict() | {"width": genotype.width + 1})
    assert (
        count_parameters(SPACE.network(genotype, grid, 2))
        <= limit
        < count_parameters(SPACE.network(wider, grid, 2))
    )


def test_a_collapse_to_skip_and_none_still_gives_a_cell_in_every_stage():
    grid = GRIDS["mirrors"]
    tables = sample_weights(grid, np.random.default_rng(4))
    for name, table in tables.items():
        table[:, -1] += 10 * ("node" in name)
    genotype = SPACE.derive(tables, grid)
    assert list(genotype.cells) == ["cell 1", "cell 3", "cell 5"]
    assert all(cell.nodes[1][0].operation not in ("skip", "none") for cell in genotype.cells.values())


def test_a_genotype_builds_on_any_grid():
    rng = np.random.default_rng(5)
    for source, target in itertools.permutations(GRIDS.values(), 2):
        network = SPACE.network(SPACE.derive(sample_weights(source, rng), source), target, 10)
        assert network(torch.from_numpy(sample_designs(target, rng))).shape == (12, 10)


def test_an_unknown_operation_in_a_genotype_raises():
    grid = GRIDS["torus"]
    fields = SPACE.derive(sample_weights(grid, np.random.default_rng(6)), grid).to_dict()
    fields["cells"]["cell 1"]["nodes"] = [[["conv_9x9", 0]]]
    with pytest.raises(InputError, match="conv_9x9"):
        SPACE.network(Genotype.from_dict(fields), grid, 2)

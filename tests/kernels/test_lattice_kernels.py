"""Lattice networks and supernets on the fused backend, against the torch backend in float64."""

import copy
import gc
import random
import weakref

import numba
import pytest
import torch
from torch import nn

from tilenas.core.genotype import Cell, Edge, Genotype
from tilenas.core.grid import Grid
from tilenas.kernels.dense_torch_backend import DenseTorchBackend
from tilenas.kernels.dispatch import run_dense_network
from tilenas.search_spaces.heads import attach_heads
from tilenas.search_spaces.lattice import LatticeSpace, layers
from tilenas.search_spaces.lattice.operations import OPEN_SUFFIX, OPERATIONS, SKIP, NormSiLU

GRIDS = {
    "periodic": Grid(5, 5, periodic=True, symmetries=("quarter-turn",)),
    "open": Grid(4, 6),
    "odd": Grid(7, 3, periodic=True),
    "channels": Grid(3, 5, channels=3),
    "small": Grid(3, 3, periodic=True),
    "large": Grid(11, 13),
}
needs_two_threads = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def build_random_network(grid, seed):
    """A network with every operation once. Four consecutive seeds cover every reduction and head."""
    rng = random.Random(seed)
    names = [name + rng.choice(["", OPEN_SUFFIX]) for name in OPERATIONS] + [SKIP]
    rng.shuffle(names)
    cells = {
        f"cell {n}": Cell(((Edge(names[n], 0),), (Edge(names[n + 1], 1),)), 1, "residual")
        for n in range(0, len(names), 2)
    }
    stack = list(cells)
    stack[5:5], stack[3:3] = ([name] for name in list(layers.REDUCTIONS.values())[seed % 4][::-1])
    options = {
        "encoding": rng.choice(layers.ENCODINGS),
        "head": layers.HEADS[(seed + seed // 4) % 4],
        "pooling": rng.choice(layers.POOLINGS),
    }
    genotype = Genotype("lattice", rng.randint(2, 9), cells, tuple(stack), options)
    return perturb_parameters(LatticeSpace().network(genotype, grid, 3))


@torch.no_grad()
def perturb_parameters(network):
    """Add noise, since scales of one and biases of zero hide bugs."""
    for parameter in network.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return network


def compute_logits_and_gradients(network, designs):
    logits = network(designs)
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return [logits.detach(), *torch.autograd.grad(logits.sin().sum(), trainable)]


def assert_close(actual, expected, tolerance):
    """Compare relative to each tensor's norm, with a floor for near-zero gradients, as of a pre-norm bias."""
    sizes = [each.double().norm() for each in expected]
    for one, other, size in zip(actual, expected, sizes, strict=True):
        assert (one - other).double().norm() <= tolerance * (size + 0.01 * sum(sizes) / len(sizes))


def assert_identical(first, second):
    assert all(torch.equal(one, other) for one, other in zip(first, second, strict=True))


@pytest.mark.parametrize(("seed", "grid"), list(enumerate(sorted([*GRIDS] * 4))))
def test_fused_network_matches_the_torch_backend(seed, grid):
    grid = GRIDS[grid]
    fused = build_random_network(grid, seed)
    reference = copy.deepcopy(fused).double()
    for training, batch in ((True, 11 + seed), (False, 1 + seed)):
        designs = torch.randn(batch, *grid.shape)
        actual, expected = (
            compute_logits_and_gradients(each.train(training), designs) for each in (fused, reference)
        )
        assert_close(actual[:1], expected[:1], 2e-5)
        assert_close(actual[1:], expected[1:], 5e-4)
        for one, other in zip(fused.buffers(), reference.buffers(), strict=True):
            assert torch.allclose(one.double(), other.double(), atol=1e-5)
    with torch.no_grad():
        assert torch.equal(fused(designs), actual[0])


def test_only_float32_cpu_input_without_gradient_uses_the_fused_backend():
    network, designs, calls = build_random_network(GRIDS["open"], 0), torch.randn(4, 4, 6), []
    network.body[0].register_forward_hook(lambda _, arguments, output: calls.append(type(arguments[0])))
    network(designs)
    assert DenseTorchBackend not in calls
    network(designs.clone().requires_grad_())
    network.double()(designs)
    assert calls.count(DenseTorchBackend) == 2


def test_gradients_propagate_through_frozen_layers():
    fused, designs = build_random_network(GRIDS["odd"], 1), torch.randn(9, 7, 3)
    for parameter in list(fused.parameters())[::2]:
        parameter.requires_grad_(False)
    assert_close(
        compute_logits_and_gradients(fused, designs),
        compute_logits_and_gradients(copy.deepcopy(fused).double(), designs),
        5e-4,
    )


def test_fused_network_with_several_heads_matches_the_torch_backend():
    fused = build_random_network(GRIDS["open"], 2)
    attach_heads(fused, f"body.{len(fused.body) - 1}.logits", {"primary": 2, "auxiliary": 1})
    for _ in range(2):  # the second pass reuses the recording with new weights
        reference, designs = copy.deepcopy(perturb_parameters(fused)).double(), torch.randn(9, 4, 6)
        assert_close(*(compute_logits_and_gradients(each, designs) for each in (fused, reference)), 5e-4)


def test_silu_and_its_derivative_are_accurate_to_float32_rounding():
    layer = NormSiLU(4001).eval()
    values = torch.cat([torch.linspace(-20, 20, 3997), torch.tensor([-1e6, -200, 200, 1e6])])
    layer.norm.bias.data = values.clone()
    images = torch.zeros(1, len(values), 1, 1)
    (maps,) = run_dense_network(layer, lambda backend, maps: [layer(backend, maps)], images, [], ())
    actual = maps.flatten()
    expected = nn.functional.silu(inputs := values.double().requires_grad_())
    assert torch.allclose(actual.double(), expected, rtol=4e-7, atol=1e-18)
    derivatives = torch.autograd.grad([actual.sum(), expected.sum()], [layer.norm.bias, inputs])
    assert torch.allclose(derivatives[0].double(), derivatives[1], rtol=0, atol=2e-6)


def run_on_one_and_two_threads(function):
    before = torch.get_num_threads()
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            yield function()
    finally:
        torch.set_num_threads(before)


@needs_two_threads
def test_network_is_bit_identical_across_thread_counts():
    network, designs = build_random_network(GRIDS["periodic"], 1), torch.randn(259, 5, 5)

    def step():
        clone = copy.deepcopy(network)
        return [*compute_logits_and_gradients(clone, designs), *clone.buffers()]

    assert_identical(*run_on_one_and_two_threads(step))


def test_nan_propagates_and_does_not_persist_in_reused_memory():
    network, designs = build_random_network(GRIDS["open"], 1), torch.randn(5, 4, 6)
    clean, designs_with_nan = compute_logits_and_gradients(network, designs), torch.randn(30, 4, 6)
    designs_with_nan[7, 1, 1] = torch.nan
    assert compute_logits_and_gradients(network, designs_with_nan)[0].isnan().all()
    assert_identical(compute_logits_and_gradients(network, designs), clean)


def test_copy_is_independent_and_loads_a_state_and_a_deleted_network_is_freed():
    network, designs = build_random_network(GRIDS["open"], 2).eval(), torch.randn(4, 4, 6)
    logits = network(designs).detach()
    clone, body = copy.deepcopy(network), weakref.ref(network.body)
    changed = perturb_parameters(network)(designs).detach()
    assert torch.equal(clone(designs), logits) and not torch.equal(changed, logits)
    clone.load_state_dict(network.state_dict())
    del network
    gc.collect()
    assert body() is None
    assert torch.equal(clone(designs), changed)


SUPERNET_GRIDS = {**GRIDS, "torus": Grid(4, 4, periodic=True, symmetries=("shift",))}


def sample_weights(space, grid):
    return {
        name: torch.randn(len(c.rows), len(c.options)).softmax(1) for name, c in space.choices(grid).items()
    }


def compute_supernet_results(supernet, designs, weights):
    """The logits, and the gradients of the architecture weights and of the trainable parameters."""
    dtype = next(supernet.parameters()).dtype
    weights = {name: table.to(dtype, copy=True).requires_grad_() for name, table in weights.items()}
    logits, mixture_weights = supernet(designs, weights)
    trainable = [*weights.values(), *(each for each in supernet.parameters() if each.requires_grad)]
    return [
        logits.detach(),
        *torch.autograd.grad(mixture_weights @ logits.sin().sum((1, 2)), trainable, materialize_grads=True),
    ]


@pytest.mark.parametrize(
    ("grid", "operations"),
    [
        ("periodic", tuple(OPERATIONS)),
        ("channels", tuple(OPERATIONS)),
        ("torus", tuple(OPERATIONS)),
        ("odd", ("conv_1x3", "mix_rows")),
    ],
)
def test_fused_supernet_matches_the_torch_backend(grid, operations):
    space, grid = LatticeSpace(search_width=3, operations=operations), SUPERNET_GRIDS[grid]
    fused, designs = perturb_parameters(space.supernet(grid, 2)), torch.randn(19, *grid.shape)
    reference, weights = copy.deepcopy(fused).double(), sample_weights(space, grid)
    for requires_grad in (True, False):
        actual, expected = (
            compute_supernet_results(each.requires_grad_(requires_grad), designs, weights)
            for each in (fused, reference)
        )
        assert_close(actual[:1], expected[:1], 2e-5)
        assert_close(actual[1:], expected[1:], 5e-4)
    assert_close(list(fused.buffers()), list(reference.buffers()), 1e-5)


@needs_two_threads
def test_supernet_is_bit_identical_across_thread_counts():
    space, grid = LatticeSpace(), GRIDS["periodic"]
    supernet, designs, weights = (
        space.supernet(grid, 2),
        torch.randn(35, 5, 5),
        sample_weights(space, grid),
    )
    assert_identical(
        *run_on_one_and_two_threads(lambda: compute_supernet_results(supernet, designs, weights))
    )

"""The fused and torch backends, against an oracle written in ordinary torch.nn."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import darts_oracle
import numba
import pytest
import torch
from torch import nn

from tilenas.core.genotype import Cell, Edge
from tilenas.core.grid import Grid
from tilenas.search_spaces.darts import OPERATIONS, SUTD_CELL, DartsSpace
from tilenas.utils.errors import InputError

SHIFT_INVARIANT = {"periodic": True, "symmetries": ("shift",)}
SMALL_GENOTYPE = replace(SUTD_CELL, width=4, stack=("normal", "reduction", "normal"))


def sample_weights(space, grid, edges=True):
    return {
        name: torch.randn(len(choice.rows), len(choice.options)).softmax(1).requires_grad_()
        for name, choice in space.choices(grid).items()
        if edges or not choice.edges
    }


def compute_relative_error(actual, reference):
    actual, reference = (
        torch.cat([each.flatten().double() for each in side]) for side in (actual, reference)
    )
    return float(((actual - reference).norm() / reference.norm()).detach())


def get_flat_gradient(tensor):
    """Zeros for a parameter that nothing reads, as in the published reduction cell."""
    return (torch.zeros_like(tensor) if tensor.grad is None else tensor.grad).flatten()


def assert_matches_oracle(actual, oracle, designs, weights=None):
    """Logits, all gradients and running statistics agree with the oracle's in float64."""
    is_float64 = next(actual.parameters()).dtype == torch.float64
    with torch.no_grad():
        for parameter in actual.parameters():
            parameter += 0.1 * torch.randn_like(parameter)  # scales of one and biases of zero hide bugs
    darts_oracle.copy_state(actual, oracle.double())
    reference_weights = {
        name: each.detach().double().requires_grad_() for name, each in (weights or {}).items()
    }
    logits = actual(designs, weights) if weights else actual(designs)
    expected = oracle(designs, reference_weights)
    direction = torch.randn_like(expected)
    for each in (logits, expected):
        (each * direction).sum().backward()
    assert compute_relative_error([logits], [expected]) < (1e-10 if is_float64 else 2e-5)
    tolerance = 1e-6 if is_float64 else 2e-3
    for name, each in reference_weights.items():
        assert compute_relative_error([weights[name].grad], [each.grad]) < tolerance, name
    pairs = list(darts_oracle.pair_tensors(actual, oracle))
    assert {id(each) for each in actual.parameters()} <= {id(tensor) for tensor, _ in pairs}
    for tensor, parts in pairs:
        if tensor.requires_grad:
            reference = torch.cat([get_flat_gradient(part) for part in parts])
            assert (get_flat_gradient(tensor) - reference).norm() < tolerance * (reference.norm() + 0.05)
        else:
            assert tensor.grad is None
            assert torch.allclose(
                tensor.flatten().double(), torch.cat([part.flatten() for part in parts]).double(), atol=1e-5
            )


@pytest.fixture(autouse=True)
def set_seed():
    """Under some seeds a ReLU's input rounds to the other side of zero, which changes gradients by 1%."""
    torch.manual_seed(1)


@pytest.fixture
def custom_operation(monkeypatch):
    def full_3x3(channels, stride, periodic):
        mode = "circular" if periodic else "zeros"
        convolution = nn.Conv2d(channels, channels, 3, stride, 1, padding_mode=mode, bias=False)
        return nn.Sequential(nn.Tanh(), convolution, nn.BatchNorm2d(channels))

    monkeypatch.setitem(OPERATIONS.entries, "full_3x3", full_3x3)
    return "full_3x3"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["fused", "torch"])
@pytest.mark.parametrize(
    ("space", "grid", "batch", "edges"),
    [
        (DartsSpace(4, 4), Grid(7, 5), 11, True),
        (DartsSpace(3, 3), Grid(3, 3, **SHIFT_INVARIANT), 16, False),
        (DartsSpace(2, 2), Grid(13, 12, channels=4), 2, False),
        (DartsSpace(8, 3, partial_channels=4), Grid(5, 6, periodic=True), 9, True),
        (DartsSpace(4, 2, partial_channels=2), Grid(5, 7, **SHIFT_INVARIANT), 5, False),
        (DartsSpace(5, 2, ("separable_7x7", "none")), Grid(4, 3, **SHIFT_INVARIANT), 20, True),
    ],
)
def test_supernet_matches_the_oracle(space, grid, batch, edges, dtype):
    actual = space.supernet(grid, 3).to(dtype)
    weights = {
        name: each.detach().to(dtype).requires_grad_()
        for name, each in sample_weights(space, grid, edges).items()
    }
    assert_matches_oracle(
        actual, darts_oracle.build_supernet(space, grid, 3), torch.randn(batch, *grid.shape), weights
    )


def test_architecture_step_matches_the_oracle_without_parameter_gradients():
    space, grid = DartsSpace(4, 3), Grid(6, 6, tiles=(0, 1, 2, 3), corners=True, **SHIFT_INVARIANT)
    actual = space.supernet(grid, 2).requires_grad_(False)
    designs = torch.randint(4, (12, 6, 6))
    assert_matches_oracle(
        actual, darts_oracle.build_supernet(space, grid, 2), designs, sample_weights(space, grid)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["fused", "torch"])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("grid", [Grid(7, 5, channels=2), Grid(5, 5, **SHIFT_INVARIANT)])
def test_derived_network_matches_the_oracle(grid, training, dtype):
    genotype = replace(SUTD_CELL, width=3, stack=("normal", "reduction", "reduction", "normal"))
    actual = DartsSpace().network(genotype, grid, 10).to(dtype)
    actual(torch.randn(8, *grid.shape))
    oracle = darts_oracle.build_network(genotype, grid, 10)
    assert_matches_oracle(actual.train(training), oracle.train(training), torch.randn(13, *grid.shape))


def test_custom_operation_trains_in_supernet_and_derived_network(custom_operation):
    space, grid = DartsSpace(4, 2, ("skip", custom_operation, "dilated_3x3")), Grid(5, 4, **SHIFT_INVARIANT)
    designs = torch.randn(10, 5, 4)
    actual, oracle = space.supernet(grid, 2), darts_oracle.build_supernet(space, grid, 2)
    assert_matches_oracle(actual, oracle, designs, sample_weights(space, grid))
    cell = Cell(((Edge(custom_operation, 0), Edge("skip", 1)), *SUTD_CELL.cells["normal"].nodes[1:]))
    genotype = replace(SMALL_GENOTYPE, cells={"normal": cell, "reduction": cell})
    assert_matches_oracle(
        space.network(genotype, grid, 2), darts_oracle.build_network(genotype, grid, 2), designs
    )


def test_custom_operation_with_wrong_output_shape_raises(monkeypatch):
    monkeypatch.setitem(OPERATIONS.entries, "strideless", lambda channels, stride, periodic: nn.Tanh())
    space, grid = DartsSpace(2, 2, ("strideless",)), Grid(4, 4)
    with pytest.raises(InputError, match=r"Tanh must turn \(4, 4, 4\) maps into \(4, 2, 2\)"):
        space.supernet(grid, 2)(torch.randn(2, 4, 4), sample_weights(space, grid))


def compute_logits_and_gradients(network, designs, *weights):
    logits = network(designs, *weights)
    return [logits, *torch.autograd.grad(logits.square().sum(), list(network.body.parameters()))]


def assert_identical(first, second):
    assert all(torch.equal(one, other) for one, other in zip(first, second, strict=True))


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
def test_results_are_bit_identical_across_thread_counts():
    space, grid = DartsSpace(4, 2), Grid(5, 5)
    supernet, designs, weights = (
        space.supernet(grid, 2),
        torch.randn(37, 5, 5),
        sample_weights(space, grid),
    )
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            results.append(compute_logits_and_gradients(supernet, designs, weights))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert_identical(*results)


def test_passes_may_overlap_and_come_from_several_threads():
    network = DartsSpace().network(SMALL_GENOTYPE, Grid(5, 5), 2).eval()
    batches = [torch.randn(size, 5, 5) for size in (40, 3, 17, 64)]
    sequential_results = [compute_logits_and_gradients(network, designs) for designs in batches]
    losses = [network(designs).square().sum() for designs in batches]
    for loss, expected in zip(losses, sequential_results, strict=True):
        assert_identical(torch.autograd.grad(loss, list(network.body.parameters())), expected[1:])
    with ThreadPoolExecutor(4) as pool:
        for result, expected in zip(
            pool.map(compute_logits_and_gradients, [network] * 8, batches * 2),
            sequential_results * 2,
            strict=True,
        ):
            assert_identical(result, expected)


def test_nan_propagates_and_does_not_persist_in_reused_memory():
    space, grid = DartsSpace(3, 2), Grid(3, 5)
    supernet, designs, weights = (
        space.supernet(grid, 2),
        torch.randn(5, 3, 5),
        sample_weights(space, grid),
    )
    clean = compute_logits_and_gradients(supernet, designs, weights)
    designs_with_nan = torch.randn(30, 3, 5)
    designs_with_nan[7, 1, 1] = torch.nan
    assert compute_logits_and_gradients(supernet, designs_with_nan, weights)[0].isnan().all()
    assert_identical(compute_logits_and_gradients(supernet, designs, weights), clean)


def test_second_backward_pass_raises():
    loss = DartsSpace().network(SMALL_GENOTYPE, Grid(4, 4), 2)(torch.randn(4, 4, 4)).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="one backward pass"):
        loss.backward()


def test_copy_is_independent_and_a_deleted_network_is_freed():
    network, designs = DartsSpace().network(SMALL_GENOTYPE, Grid(4, 4), 2).eval(), torch.randn(4, 4, 4)
    logits = network(designs).detach()
    clone, body = copy.deepcopy(network), weakref.ref(network.body)
    nn.init.zeros_(network.body.stem)
    assert not torch.equal(network(designs), logits)
    del network
    gc.collect()
    assert body() is None
    assert torch.equal(clone.to(memory_format=torch.channels_last)(designs), logits)


def test_batch_norm_can_be_recalibrated():
    fused = DartsSpace().network(SMALL_GENOTYPE, Grid(4, 4), 2)
    torch_network, batches = copy.deepcopy(fused).double(), list(torch.randn(3, 9, 4, 4))
    for network in (fused, torch_network):
        torch.optim.swa_utils.update_bn(batches, network)
    assert compute_relative_error(fused.body.buffers(), torch_network.body.buffers()) < 1e-6


def test_export_has_a_dynamic_batch_size():
    network = DartsSpace().network(SMALL_GENOTYPE, Grid(3, 5, **SHIFT_INVARIANT), 2).eval()
    dynamic_shapes = ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(network, (torch.randn(2, 3, 5),), dynamic_shapes=dynamic_shapes).module()
    for designs in (torch.randn(1, 3, 5), torch.randn(37, 3, 5)):
        assert torch.allclose(exported(designs), network(designs), atol=1e-5)

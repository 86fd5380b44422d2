import copy

import pytest
import torch
from torch import nn

from tilenas.training.optimizers import Muon, build_optimizers, orthogonalize


@pytest.mark.parametrize("shape", [(2, 6, 20), (2, 20, 6)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    core = left.mT @ orthogonalize(left * torch.logspace(3, 1, 6) @ right) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, values.diag_embed(), atol=1e-3, rtol=0)
    assert values.min() > 0.6 and values.max() < 1.25
    assert not orthogonalize(torch.zeros(shape)).any()


def test_muon_follows_torchs_own_on_a_flattened_convolution():
    torch.manual_seed(0)
    kernels = [nn.Parameter(torch.randn(8, 3, 3, 4)) for _ in range(2)]
    start = kernels[1].detach().flatten(1).clone()
    matrix = nn.Parameter(start.clone())
    optimizer = Muon([[kernel] for kernel in kernels], torch.tensor(0.1), 0.05)
    reference_optimizer = torch.optim.Muon([matrix], 0.1, weight_decay=0.05, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        kernels[0].grad, kernels[1].grad = torch.randn(2, 8, 3, 3, 4)
        matrix.grad = kernels[1].grad.flatten(1).clone()
        optimizer.step()
        reference_optimizer.step()
    assert (kernels[1].flatten(1) - matrix).norm() < 0.05 * (matrix - start).norm()  # torch's is in bfloat16


@pytest.mark.parametrize(("name", "muon_shapes"), [("muon", [(129, 8)]), ("adamw", [])])
def test_every_weight_moves_and_only_small_matrices_go_to_muon(name, muon_shapes):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, 129), nn.Linear(129, 129), nn.Linear(129, 2))
    before = copy.deepcopy(network)
    optimizers = build_optimizers(network, name, torch.tensor(0.01), 0)
    network(torch.randn(4, 8)).square().sum().backward()
    for optimizer in optimizers:
        optimizer.step()
    assert [group["shape"] for muon in optimizers[1:] for group in muon.param_groups] == muon_shapes
    assert not any(map(torch.equal, network.parameters(), before.parameters()))

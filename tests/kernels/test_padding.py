import numpy as np
import pytest
import torch

from tilenas.kernels.padding import PeriodicPadding, pad_maps


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize(("rows", "columns"), [((0, 0), (0, 1)), ((1, 2), (3, 3)), ((5, 4), (0, 7))])
def test_padding_of_any_size_matches_numpy(rows, columns, periodic):
    maps = torch.randn(2, 1, 2, 3)
    expected = np.pad(maps.numpy(), ((0, 0), (0, 0), rows, columns), "wrap" if periodic else "constant")
    assert np.array_equal(pad_maps(maps, rows, columns, periodic).numpy(), expected)


def test_periodic_padding_has_the_correct_gradient():
    maps = torch.randn(1, 3, 2, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(PeriodicPadding.apply, (maps, (1, 1), (0, 1), (1, 2)))

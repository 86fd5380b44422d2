import numba
import pytest
import torch

from tilenas.kernels.products import multiply_batched
from tilenas.kernels.winograd import WinogradConvolution


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 16), (7, 5, 48), (17, 33, 64)])
def test_batched_products_match_torch(rows, depth, columns):
    torch.manual_seed(0)
    left, right = torch.randn(3, depth, rows).mT, torch.randn(3, depth, columns)
    wider = torch.full((3, rows, columns + 16), 7.0)
    torch.testing.assert_close(multiply_batched(wider[:, :, :columns], left, right), left @ right)
    assert (wider[:, :, columns:] == 7).all()


@pytest.mark.parametrize(
    ("shape", "stride"),
    [(shape, 1) for shape in ((1, 6), (2, 4), (3, 2), (4, 7), (5, 5), (6, 3), (7, 1), (8, 6))]
    + [(shape, 1) for shape in ((1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (13, 3), (16, 4), (32, 7))]
    + [(shape, 2) for shape in ((1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (3, 3), (4, 3))],
    ids=str,
)
def test_winograd_convolution_and_gradients_match_torch(shape, stride, monkeypatch):
    torch.manual_seed(0)
    layer = WinogradConvolution(32, 48, 3, stride, padding=1)
    maps = torch.randn(4, 32, *shape, requires_grad=True)

    def append_gradients(outputs):
        return outputs, *torch.autograd.grad(outputs.square().sum(), (maps, layer.weight, layer.bias))

    expected = append_gradients(torch.nn.Conv2d.forward(layer, maps))
    monkeypatch.delattr(torch.nn.Conv2d, "_conv_forward")  # prevents a fallback to torch
    for actual, reference in zip(append_gradients(layer(maps)), expected, strict=True):
        assert actual.shape == reference.shape and (actual - reference).norm() < 2e-5 * reference.norm()


def test_winograd_layer_takes_over_the_parameters_without_consuming_random_numbers():
    layer, random_state = torch.nn.Conv2d(16, 32, 3, 2, padding=1, bias=False), torch.get_rng_state()
    converted = WinogradConvolution.from_convolution(layer)
    assert converted.weight is layer.weight and converted.bias is None and converted.stride == (2, 2)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
def test_products_are_bit_identical_across_thread_counts():
    left, right = torch.randn(2, 37, 9), torch.randn(2, 9, 48)
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            results.append(multiply_batched(torch.full((2, 37, 48), torch.nan), left, right))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)

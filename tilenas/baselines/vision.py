"""torchvision's networks, changed for small grids as in Zhang et al. (arXiv:2203.00002).

The first convolution has stride 1, the first pool is removed, and a linear head reads the flattened maps.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision import models

from tilenas.core.grid import Grid
from tilenas.kernels.winograd import WinogradConvolution
from tilenas.search_spaces.encoding import Encoder
from tilenas.training.networks import NetworkLearner


class _SmallGridNetwork(nn.Module):
    def __init__(self, grid: Grid, stem_channels: int, layers: list[nn.Module], outputs: int) -> None:
        super().__init__()
        self.encoder = Encoder(grid, margin=True)
        stem = nn.Conv2d(self.encoder.channels, stem_channels, 7, padding=3, bias=False)
        self.features = nn.Sequential(stem, *layers).to(memory_format=torch.channels_last)
        with torch.no_grad():
            inputs = self.features.eval()(self.encoder(torch.zeros(1, *grid.shape))).numel()
        self.head = nn.Linear(inputs, outputs)
        self.train()

    def forward(self, designs: Tensor) -> Tensor:
        return self.head(self.features(self.encoder(designs)).flatten(1))


def _adapt_resnet(resnet: models.ResNet, grid: Grid, outputs: int) -> nn.Module:
    layers = [resnet.bn1, resnet.relu, resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4]
    network = _SmallGridNetwork(grid, resnet.conv1.out_channels, layers, outputs)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
            network.set_submodule(name, WinogradConvolution.from_convolution(layer))
    return network


@dataclass(frozen=True)
class Resnet18S(NetworkLearner):
    """ResNet-18."""

    # One learning rate: below the paper budget, trials are too short to rank two.
    learning_rates: tuple[float, ...] = (8e-3,)
    batch_size: int | None = None

    def network(self, grid: Grid, outputs: int) -> nn.Module:
        return _adapt_resnet(models.resnet18(zero_init_residual=True), grid, outputs)


@dataclass(frozen=True)
class Resnet34S(Resnet18S):
    """ResNet-34."""

    def network(self, grid: Grid, outputs: int) -> nn.Module:
        return _adapt_resnet(models.resnet34(zero_init_residual=True), grid, outputs)


@dataclass(frozen=True)
class SqueezeNet1S(NetworkLearner):
    """SqueezeNet 1.0. Its pools are padded, so that 16x16 becomes 4x4 and any grid size is valid."""

    # Without batch norm, training fails at a learning rate of 4e-3 on metasurfaces.
    learning_rates: tuple[float, ...] = (1e-3, 2e-3)
    batch_size: int | None = None

    def network(self, grid: Grid, outputs: int) -> nn.Module:
        stem, relu, _first_pool, *rest = models.squeezenet1_0().features
        layers = [
            nn.MaxPool2d(3, 2, padding=1) if isinstance(layer, nn.MaxPool2d) else layer for layer in rest
        ]
        return _SmallGridNetwork(grid, stem.out_channels, [relu, *layers], outputs)

"""The networks that the two papers propose."""

from dataclasses import dataclass
from itertools import pairwise

from torch import nn

from tilenas.baselines.mlp import build_dense_layers
from tilenas.core.grid import Grid
from tilenas.search_spaces.encoding import Encoder
from tilenas.training.networks import NetworkLearner
from tilenas.utils.errors import require_positive
from tilenas.utils.limits import MAX_PARAMETERS, MAX_WIDTH, require_at_most


@dataclass(frozen=True)
class SutdCell(NetworkLearner):
    """The cell that Zhang et al. (arXiv:2203.00002) found with GAEA."""

    learning_rates: tuple[float, ...] = (8e-3, 2e-2)

    def applies_to(self, task_name: str) -> bool:
        return task_name.startswith(("sutd-", "sim-", "mnist16"))

    def network(self, grid: Grid, outputs: int) -> nn.Module:
        from tilenas.search_spaces.darts import SUTD_CELL, DartsSpace

        return DartsSpace().network(SUTD_CELL, grid, outputs)


@dataclass(frozen=True)
class _MechanicalCnn(NetworkLearner):
    """The CNNs of van Mastrigt et al. (arXiv:2202.03049): 2x2 filters and one hidden layer."""

    filters: int = 20
    hidden: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(filters=self.filters, hidden=self.hidden)
        require_at_most(MAX_WIDTH, filters=self.filters)
        require_at_most(MAX_PARAMETERS, hidden=self.hidden)


@dataclass(frozen=True)
class M1Cnn(_MechanicalCnn):
    """For M1: stride 1 and no padding."""

    def applies_to(self, task_name: str) -> bool:
        return task_name == "m1"

    def network(self, grid: Grid, outputs: int) -> nn.Module:
        encoder = Encoder(grid, "pixels")
        inputs = self.filters * (encoder.rows - 1) * (encoder.columns - 1)
        convolution = nn.Conv2d(encoder.channels, self.filters, 2)
        return nn.Sequential(
            encoder, convolution, nn.ReLU(), *build_dense_layers(inputs, (self.hidden,), outputs)
        )


@dataclass(frozen=True)
class M2CnnI(_MechanicalCnn):
    """For M2's task (i). The paper's 2x2 filters of stride 2 on pixels are 1x1 filters on plaquettes."""

    def applies_to(self, task_name: str) -> bool:
        return task_name.partition("-k")[0] == "m2-i"

    def network(self, grid: Grid, outputs: int) -> nn.Module:
        return self._build_on_plaquettes(grid, (self.filters,), outputs)

    def _build_on_plaquettes(self, grid: Grid, filters: tuple[int, ...], outputs: int) -> nn.Module:
        encoder = Encoder(grid, "plaquettes", margin=True)
        layers = [encoder, nn.Conv2d(encoder.channels, filters[0], 1), nn.ReLU()]
        for in_width, out_width in pairwise(filters):
            layers += [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(in_width, out_width, 2), nn.ReLU()]
        inputs = filters[-1] * encoder.rows * encoder.columns
        return nn.Sequential(*layers, *build_dense_layers(inputs, (self.hidden,), outputs))


@dataclass(frozen=True)
class M2CnnII(M2CnnI):
    """For M2's task (ii): two more convolutions, with four and eight times the filters."""

    hidden: int = 1000
    learning_rates: tuple[float, ...] = (5e-4, 2e-3)

    def applies_to(self, task_name: str) -> bool:
        return task_name.partition("-k")[0] == "m2-ii"

    def network(self, grid: Grid, outputs: int) -> nn.Module:
        return self._build_on_plaquettes(grid, (self.filters, 4 * self.filters, 8 * self.filters), outputs)

"""Multilayer perceptrons."""

from dataclasses import dataclass
from itertools import pairwise

from torch import nn

from tilenas.core.grid import Grid
from tilenas.search_spaces.encoding import Encoder
from tilenas.training.networks import NetworkLearner
from tilenas.utils.errors import require_positive
from tilenas.utils.limits import MAX_DEPTH, MAX_PARAMETERS, require_at_most


def build_dense_layers(inputs: int, hidden: tuple[int, ...], outputs: int) -> list[nn.Module]:
    """Flatten, then linear layers with ReLU between them."""
    layers: list[nn.Module] = [nn.Flatten()]
    for in_width, out_width in pairwise((inputs, *hidden)):
        linear = nn.Linear(in_width, out_width)
        # With torch's default scale the signal dies out in a deep stack.
        nn.init.kaiming_normal_(linear.weight, nonlinearity="relu")
        layers += [linear, nn.ReLU()]
    return [*layers, nn.Linear((inputs, *hidden)[-1], outputs)]


@dataclass(frozen=True)
class Mlp(NetworkLearner):
    """A small MLP."""

    hidden: tuple[int, ...] = (256, 128)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(hidden=min(self.hidden, default=None))
        require_at_most(MAX_PARAMETERS, hidden=max(self.hidden, default=None))
        require_at_most(MAX_DEPTH, depth=len(self.hidden))

    def network(self, grid: Grid, outputs: int) -> nn.Module:
        encoder = Encoder(grid)
        inputs = encoder.channels * encoder.rows * encoder.columns
        return nn.Sequential(encoder, *build_dense_layers(inputs, self.hidden, outputs))


@dataclass(frozen=True)
class DeepMlp(Mlp):
    """The deep MLP of the SUTD-PRCM authors' code (Zhang et al., arXiv:2203.00002)."""

    hidden: tuple[int, ...] = (256, 512, 1024, 2048, 1024, 512, 256, 128, 64, 128, 64, 128, 64, 128)
    learning_rates: tuple[float, ...] = (2e-4, 1e-3)

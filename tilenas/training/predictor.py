"""A trained network as an `Estimator`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tilenas.core.grid import Grid
from tilenas.core.symmetry import get_remaining_views, get_view_signs, get_views
from tilenas.core.target import Decoder, Target
from tilenas.search_spaces.encoding import AllViews
from tilenas.search_spaces.space import count_parameters
from tilenas.training.checkpoint import save_tensors
from tilenas.training.loop import predict_in_batches
from tilenas.training.size import count_multiply_adds

WEIGHTS_FILE = "weights.safetensors"


class Predictor(nn.Module):
    """Raw designs -> estimates, with the network's outputs averaged over views.

    A network that pools over some symmetries itself names them in its attribute `pooled`.

    Attributes:
        log_shares: `Target.get_output_offsets`, under its name in weights files.
    """

    log_shares: Tensor
    view_signs: Tensor | None

    def __init__(self, network: nn.Module, grid: Grid, target: Target, average_views: bool) -> None:
        super().__init__()
        pooled = getattr(network, "pooled", ())
        self.network, self.target = network, target
        averaged = get_remaining_views(grid, pooled) if average_views else get_views(grid, ())
        self.all_views = AllViews(grid, averaged)
        self.view_count = self.all_views.count * len(get_views(grid, pooled).cells)
        self.register_buffer("log_shares", torch.zeros(target.output_count, dtype=torch.float32))
        signs = get_view_signs(averaged, target.get_mirror_signs())
        self.register_buffer(
            "view_signs", None if signs is None else torch.tensor(signs[:, None]), persistent=False
        )

    def forward(self, designs: Tensor) -> Tensor:
        outputs = self.network(self.all_views(designs))
        by_view = outputs.reshape(self.all_views.count, -1, self.target.output_count)
        if self.view_signs is not None:
            by_view = by_view * self.view_signs
        return self.target.activate(by_view.mean(0) + self.log_shares)


class DecodingPredictor(nn.Module):
    """A `Predictor` followed by its `Decoder`: the module that is exported."""

    def __init__(self, predictor: Predictor, decoder: Decoder) -> None:
        super().__init__()
        self.predictor, self.decoder = predictor, decoder

    def forward(self, designs: Tensor) -> Tensor:
        return self.decoder.decode_tensor(self.predictor(designs))


@dataclass(frozen=True)
class NetworkEstimator:
    """A trained network."""

    predictor: Predictor
    grid: Grid

    @property
    def parameters(self) -> int:
        return count_parameters(self.predictor)

    @cached_property
    def multiply_adds(self) -> int:
        return count_multiply_adds(self.predictor, self.grid)

    @property
    def views(self) -> int:
        return self.predictor.view_count

    @property
    def device(self) -> str:
        return str(self.predictor.log_shares.device)

    def estimate(self, designs: np.ndarray) -> np.ndarray:
        return predict_in_batches(self.predictor, designs, self.views).numpy()

    def save(self, run_directory: Path) -> None:
        save_tensors(run_directory / WEIGHTS_FILE, self.predictor.state_dict())

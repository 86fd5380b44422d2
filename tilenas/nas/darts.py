"""DARTS (Liu et al., arXiv:1806.09055), with the paper's settings as defaults."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from tilenas.nas.strategy import Objective, Strategy, compute_gradients


@dataclass(frozen=True)
class Darts(Strategy):
    """First order: Adam on the logits, with the network weights held fixed."""

    rate: float = 3e-4
    edge_weights: bool = False
    warm_up: float = 0.0
    batch_size: int | None = 64
    weight_optimizer: Literal["muon", "adamw", "sgd"] = "sgd"
    weight_rate: float = 0.025

    def initial_logits(self, rows: int, options: int) -> Tensor:
        return 1e-3 * torch.randn(rows, options)

    def optimizer(self, logits: list[Tensor]) -> torch.optim.Optimizer:
        on_gpu = logits[0].is_cuda
        return torch.optim.Adam(
            logits, self.rate, (0.5, 0.999), weight_decay=1e-3, fused=True, capturable=on_gpu
        )

    def direction(self, probabilities: Tensor, gradient: Tensor) -> Tensor:
        """The chain rule through the softmax."""
        return probabilities * (gradient - (probabilities * gradient).sum(-1, keepdim=True))


@dataclass(frozen=True)
class SecondOrderDarts(Darts):
    """Differentiates through one plain gradient step of the weights (the paper's equations 6 to 8).

    Attributes:
        radius: Length of the finite difference that stands for the Hessian product.
        mixed_precision: Off, because bfloat16 would round that difference away.
    """

    radius: float = 0.01
    mixed_precision: bool = False

    passes: ClassVar[int] = 10

    def gradient(self, objective: Objective) -> list[Tensor]:
        probabilities, parameters, training_loss, validation_loss, learning_rate = objective
        initial_values = [parameter.detach().clone() for parameter in parameters]

        @torch.no_grad()
        def set_parameters(direction: list[Tensor], distance: Tensor | float) -> None:
            for parameter, origin, step in zip(parameters, initial_values, direction, strict=True):
                parameter.copy_(origin + distance * step)

        set_parameters(compute_gradients(training_loss, parameters, probabilities), -learning_rate)
        both = compute_gradients(validation_loss, probabilities + parameters, [])
        direct, through_weights = both[: len(probabilities)], both[len(probabilities) :]
        distance = self.radius / torch.nn.utils.get_total_norm(through_weights).clamp_min(1e-12)
        set_parameters(through_weights, distance)
        gradients_plus = compute_gradients(training_loss, probabilities, parameters)
        set_parameters(through_weights, -distance)
        gradients_minus = compute_gradients(training_loss, probabilities, parameters)
        set_parameters(through_weights, 0.0)
        return [
            d - learning_rate * (a - b) / (2 * distance)
            for d, a, b in zip(direct, gradients_plus, gradients_minus, strict=True)
        ]

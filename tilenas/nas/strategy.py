"""What a strategy supplies to the search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from tilenas.utils.errors import InputError, require_at_least, require_positive
from tilenas.utils.limits import MAX_BATCH_SIZE, MAX_CANDIDATES, require_at_most


class Objective(NamedTuple):
    """One step's losses, as functions of the current parameters and probabilities."""

    probabilities: list[Tensor]
    parameters: list[Tensor]
    training_loss: Callable[[], Tensor]
    validation_loss: Callable[[], Tensor]
    weight_rate: Tensor


def compute_gradients(loss: Callable[[], Tensor], inputs: list[Tensor], frozen: list[Tensor]) -> list[Tensor]:
    """The gradient of `loss` for `inputs`. Freezing the rest spares the kernels their gradients."""
    for tensor in frozen:
        tensor.requires_grad_(False)
    result = torch.autograd.grad(loss(), inputs, materialize_grads=True)
    for tensor in frozen:
        tensor.requires_grad_(True)
    return list(result)


@dataclass(frozen=True)
class Strategy:
    """The base of the strategies that train a supernet. Probabilities are the softmax of logits.

    Attributes:
        rate: The learning rate of the architecture step.
        edge_weights: Also learn a weight for each edge into a node, where the space has them.
        warm_up: The fraction of the steps that train the network weights alone.
        epochs: Passes over the weight step's rows; by default the budget decides.
        size_penalty: Coefficient of `loss * max(0, log(expected_parameters / max_parameters))`.
        batch_size: By default the budget's.
        weight_rate: The network weights' learning rate, with cosine decay to `final_weight_rate`.
        mixed_precision: Search in bfloat16 on a GPU.
    """

    rate: float
    edge_weights: bool = True
    warm_up: float = 0.4
    epochs: float | None = None
    size_penalty: float = 0.1
    batch_size: int | None = None
    weight_optimizer: Literal["muon", "adamw", "sgd"] = "muon"
    weight_rate: float = 2e-2
    final_weight_rate: float = 1e-3
    weight_decay: float = 3e-4
    gradient_clip: float = 5.0
    mixed_precision: bool = True

    bilevel: ClassVar[bool] = True  # the two steps draw from different halves of the training rows
    passes: ClassVar[int] = 2  # cost of `gradient` in forward passes, for the compute count

    def __post_init__(self) -> None:
        require_positive(rate=self.rate, epochs=self.epochs, batch_size=self.batch_size)
        require_positive(weight_rate=self.weight_rate, gradient_clip=self.gradient_clip)
        require_at_most(MAX_BATCH_SIZE, batch_size=self.batch_size)
        if not 0 <= self.warm_up < 1:
            raise InputError(f"warm_up must lie in [0, 1), got {self.warm_up}")
        require_at_least(0, size_penalty=self.size_penalty, weight_decay=self.weight_decay)
        require_at_least(0, final_weight_rate=self.final_weight_rate)

    def initial_logits(self, rows: int, options: int) -> Tensor:
        """Uniform probabilities."""
        return torch.zeros(rows, options)

    def optimizer(self, logits: list[Tensor]) -> torch.optim.Optimizer:
        """The optimiser of the logits, which steps along `direction`."""
        return torch.optim.SGD(logits, lr=self.rate)

    def gradient(self, objective: Objective) -> list[Tensor]:
        """The gradient with respect to the probabilities; here with the network weights held fixed."""
        return compute_gradients(objective.validation_loss, objective.probabilities, objective.parameters)

    def direction(self, probabilities: Tensor, gradient: Tensor) -> Tensor:
        """The value that the optimiser receives as the logits' gradient."""
        raise NotImplementedError

    def project(self, logits: Tensor, edges: bool) -> Tensor:
        """The logits to keep after a step."""
        return logits


@dataclass(frozen=True)
class RandomSearch:
    """Random architectures, each trained briefly (Li and Talwalkar, 2019). It needs no supernet.

    Attributes:
        draws: The number of candidates; as the control of `run` it continues until the compute is equal.
    """

    draws: int = 16

    def __post_init__(self) -> None:
        require_positive(draws=self.draws)
        require_at_most(MAX_CANDIDATES, draws=self.draws)

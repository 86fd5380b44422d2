"""Muon and AdamW, and the assignment of parameters to them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from tilenas.search_spaces.heads import Heads

OptimizerName = Literal["muon", "adamw"]
Matrix = Sequence[Tensor]  # parameters whose rows, stacked, form one weight matrix

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
# Orthogonalising costs ten times a matrix's shorter side for each weight; past this it outweighs the step.
_MAX_SHORT_SIDE = 128


class Muon(torch.optim.Optimizer):
    """Momentum, with each matrix's singular values brought near one (Jordan et al., 2024).

    Updates have AdamW's usual size (Liu et al., arXiv:2502.16982), so the two share one learning rate.
    Unlike torch's own, this takes convolutions, batches the matrices of one shape and stays in float32,
    which makes it cheap on a CPU.
    """

    def __init__(self, matrices: Sequence[Matrix], learning_rate: Tensor, weight_decay: float) -> None:
        by_shape = defaultdict[tuple[int, int], list[Tensor]](list)
        for matrix in matrices:
            by_shape[_get_shape(matrix)] += matrix
        groups = [{"params": parameters, "shape": shape} for shape, parameters in by_shape.items()]
        super().__init__(groups, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            parameters, learning_rate, shape = group["params"], group["lr"], group["shape"]
            rows = [(torch.zeros_like(p) if p.grad is None else p.grad).flatten(1) for p in parameters]
            gradients = torch.cat(rows).view(-1, *shape)
            state = self.state[parameters[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            nesterov = gradients.lerp_(state["momentum"].lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM)
            scaled = orthogonalize(nesterov) * (0.2 * math.sqrt(max(shape)) * learning_rate)
            updates = scaled.flatten(0, 1).split(list(map(len, parameters)))
            torch._foreach_mul_(parameters, 1 - learning_rate * group["weight_decay"])
            torch._foreach_sub_(
                parameters, [u.reshape(p.shape) for u, p in zip(updates, parameters, strict=True)]
            )


def orthogonalize(matrices: Tensor) -> Tensor:
    """(N, rows, columns) with the same singular vectors and singular values near 1, by Newton-Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(
            gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear
        )
    return matrices


def build_optimizers(
    network: nn.Module, name: OptimizerName, learning_rate: Tensor, weight_decay: float
) -> list[torch.optim.Optimizer]:
    """Optimisers that read the tensor `learning_rate`. AdamW takes what Muon does not."""
    muon_matrices, adamw_weights = list[Matrix](), list[Tensor]()
    for matrix in _list_matrices(network):
        if name == "muon" and 2 < min(_get_shape(matrix)) <= _MAX_SHORT_SIDE:
            muon_matrices.append(matrix)
        else:
            adamw_weights += matrix
    vectors = [parameter for parameter in network.parameters() if parameter.ndim < 2]
    groups = [
        {"params": adamw_weights, "weight_decay": weight_decay},
        {"params": vectors, "weight_decay": 0.0},
    ]
    adamw = torch.optim.AdamW(
        groups, lr=learning_rate, betas=(0.9, 0.99), fused=True, capturable=learning_rate.is_cuda
    )
    return [adamw, Muon(muon_matrices, learning_rate, weight_decay)] if muon_matrices else [adamw]


def _list_matrices(network: nn.Module) -> list[Matrix]:
    """The weight matrices. A network's heads read the same features, and so form one."""
    heads = [module for module in network.modules() if isinstance(module, Heads)]
    owners = {parameter: module for module in heads for parameter in module.parameters()}
    matrices = defaultdict[object, list[Tensor]](list)
    for parameter in network.parameters():
        if parameter.ndim >= 2:
            matrices[owners.get(parameter, id(parameter))].append(parameter)
    return list(matrices.values())


def _get_shape(matrix: Matrix) -> tuple[int, int]:
    return sum(map(len, matrix)), matrix[0][0].numel()

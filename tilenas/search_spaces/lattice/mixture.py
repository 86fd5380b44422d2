"""The weighted sum of all lattice operations, computed as one convolution and a few pooled terms.

The dense operations are windows on one shared kernel (as in Stamoulis et al., arXiv:1904.02877), and the
separable ones on another. Every tap and pooled term is normalised, so only the mixture weights set its
magnitude: the network weights cannot compensate for a change in them.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tilenas.kernels.dense_primitives import BlendedKernel, DenseBackend
from tilenas.kernels.primitives import Maps
from tilenas.search_spaces.lattice.operations import (
    OPERATIONS,
    LinearOperation,
    PooledTerm,
    Shape,
    add_pooled_terms,
    create_position_weight,
    create_weight,
)
from tilenas.search_spaces.space import count_parameters

_DENSE, _SEPARABLE, _IDENTITY = range(3)


def normalise_matrices(weights: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Scale each square matrix over `axes` to the norm of the identity."""
    return weights * (
        math.sqrt(weights.shape[axes[0]]) / torch.linalg.vector_norm(weights, dim=axes, keepdim=True)
    )


class MergedWeights(NamedTuple):
    """The weights of a `MixedLinear` at given mixture weights."""

    kernel: Tensor | BlendedKernel
    pooled_terms: list[PooledTerm]

    def list_inputs(self) -> list[Tensor | BlendedKernel]:
        """The tensors that the backend reads."""
        pooled = (weight for term in self.pooled_terms for weight in term[1:] if weight is not None)
        return [self.kernel, *pooled]


class MixedLinear(nn.Module):
    """Mixture weights are in the order of `names`, then one for skip, which is used only if `skip` is set."""

    gains: Tensor
    identity: Tensor
    interior_mask: Tensor
    sizes: Tensor

    def __init__(self, names: tuple[str, ...], shape: Shape, periodic: bool, skip: bool) -> None:
        super().__init__()
        self.periodic, self.skip, self.operations = periodic, skip, [OPERATIONS[name] for name in names]
        width = shape.channels
        margins = [int(any(op.window[axis] > 1 for op in self.operations)) for axis in (0, 1)]
        window = [2 * cells + 1 for cells in margins]
        self.dense = create_weight(width, *window, width)
        self.pointwise, self.depthwise = create_weight(width, 1, 1, width), create_weight(1, *window, width)
        self.pooled = nn.ParameterList(create_weight(width, width) for op in self.operations if op.pool)
        self.positions = nn.ParameterList(
            create_position_weight(op, shape) for op in self.operations if op.mix
        )

        gains = torch.zeros(len(names) + 1, 3, *window)  # per mixture weight, kernel and tap
        gains[-1, _IDENTITY, margins[0], margins[1]] = skip
        for gain, op in zip(gains, self.operations, strict=False):
            rows, columns = (
                slice(margin - (n - 1) // 2, margin + n // 2 + 1)
                for margin, n in zip(margins, op.window, strict=True)
            )
            gain[_SEPARABLE if op.separable else _DENSE, rows, columns] = op.term_count**-0.5
        with torch.device("meta"):
            sizes = [
                count_parameters(LinearOperation(op, shape, periodic)) + 2 * width for op in self.operations
            ]
        buffers = {
            "gains": gains,
            "identity": torch.eye(width)[:, None, None].repeat(1, *window, 1),
            "interior_mask": functional.pad(
                torch.ones(*shape[:2], 1), (0, 0, margins[1], margins[1], margins[0], margins[0])
            ),
            "sizes": torch.tensor([*sizes, 0.0]),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def merge(self, mixture_weights: Tensor, periodic_weight: Tensor | None) -> MergedWeights:
        """Merge the operations. `periodic_weight` weights periodic padding, if padding is searched."""
        kernels = normalise_matrices(
            torch.stack([self.dense, self.pointwise * self.depthwise, self.identity]), (1, 4)
        )
        gains = (mixture_weights.view(-1, 1, 1, 1) * self.gains).sum(0)
        kernel = (gains[:, None, :, :, None] * kernels).sum(0)
        pooled, positions, terms = iter(self.pooled), iter(self.positions), []
        for op, mixture_weight in zip(self.operations, mixture_weights, strict=False):
            if op.pool:
                weights = mixture_weight * op.term_count**-0.5 * normalise_matrices(next(pooled), (0, 1))
                terms.append(
                    PooledTerm(
                        op.pool, weights, normalise_matrices(next(positions), (0, 1)) if op.mix else None
                    )
                )
        if periodic_weight is None:
            return MergedWeights(kernel, terms)
        return MergedWeights(BlendedKernel(kernel, periodic_weight, self.interior_mask), terms)

    def forward(self, backend: DenseBackend[Maps], maps: Maps, merged: MergedWeights) -> Maps:
        result = backend.convolve_dense(maps, merged.kernel, self.periodic)
        return add_pooled_terms(backend, result, maps, merged.pooled_terms)

"""A reference lattice mixture: each operation is computed separately, in (B, C, H, W) layout."""

import math
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from tilenas.search_spaces.lattice.mixture import MixedLinear


class UnmergedWeights(NamedTuple):
    mixture_weights: torch.Tensor
    periodic_weight: torch.Tensor | None

    def list_inputs(self):
        return []


class ReferenceMixture(nn.Module):
    """Uses the parameters of a `MixedLinear`. It supports only the torch backend."""

    def __init__(self, merged):
        super().__init__()
        self.merged, self.sizes = merged, merged.sizes

    def merge(self, mixture_weights, periodic_weight):
        return UnmergedWeights(mixture_weights, periodic_weight)

    def forward(self, backend, maps, unmerged):
        mixture_weights, periodic_weight = unmerged
        merged, x = self.merged, maps.permute(0, 3, 1, 2)
        width, root = x.shape[1], math.sqrt(x.shape[1])
        middle = [size // 2 for size in merged.dense.shape[1:3]]
        pooled, positions = iter(merged.pooled), iter(merged.positions)
        total = mixture_weights[-1] * x if merged.skip else 0
        for index, op in enumerate(merged.operations):
            before = [(size - 1) // 2 for size in op.window]
            after = [size // 2 for size in op.window]
            taps = [slice(m - b, m + a + 1) for m, b, a in zip(middle, before, after, strict=True)]
            source = x
            margins = (before[1], after[1], before[0], after[0])
            if any(margins):
                source = functional.pad(x, margins, "circular" if merged.periodic else "constant")
                if periodic_weight is not None:
                    source = periodic_weight * source + (1 - periodic_weight) * functional.pad(x, margins)
            if op.separable:
                depthwise = merged.depthwise[:, taps[0], taps[1]].permute(3, 0, 1, 2)
                pointwise = merged.pointwise.permute(0, 3, 1, 2)
                depthwise = depthwise * root / (pointwise * depthwise.transpose(0, 1)).norm(dim=(0, 1))
                y = functional.conv2d(functional.conv2d(source, depthwise, groups=width), pointwise)
            else:
                kernel = merged.dense[:, taps[0], taps[1]].permute(0, 3, 1, 2)
                y = functional.conv2d(source, kernel * root / kernel.norm(dim=(0, 1)))
            if op.pool:
                means, weights = x.mean(op.pool + 1, keepdim=True), next(pooled)
                if op.mix:
                    formula, matrix = "bchw,gh->bcgw" if op.pool == 2 else "bchw,vw->bchv", next(positions)
                    means = torch.einsum(formula, means, matrix * math.sqrt(len(matrix)) / matrix.norm())
                y = y + functional.conv2d(means, weights[:, :, None, None] * root / weights.norm())
            total = total + mixture_weights[index] / math.sqrt(op.term_count) * y
        return total.permute(0, 2, 3, 1)


def replace_with_reference_mixtures(supernet):
    """Replace every `MixedLinear` of `supernet` with a `ReferenceMixture`, in place."""
    for module in list(supernet.modules()):
        for name, child in list(module.named_children()):
            if isinstance(child, MixedLinear):
                setattr(module, name, ReferenceMixture(child))
    return supernet

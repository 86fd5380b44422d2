"""Parameter and multiply-add counts, and the width that a parameter limit allows."""

import bisect
import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from tilenas.core.genotype import Genotype
from tilenas.core.grid import Grid
from tilenas.search_spaces.space import SearchSpace, Supernet, count_parameters
from tilenas.utils.limits import MAX_PARAMETERS, require_at_most

_TRACED_ROWS = 2


def check_network_size(build: Callable[[], nn.Module]) -> None:
    """Raise `InputError` if `build()` would exceed `MAX_PARAMETERS`, without allocating its weights."""
    with torch.device("meta"):
        require_at_most(MAX_PARAMETERS, parameter_count=count_parameters(build()))


class ForwardTrace(TorchDispatchMode):
    """Observes one thread's operators. `FlopCounterMode` would also hook the modules of other threads.

    Attributes:
        flops: Floating-point operations so far, by torch's own formulas.
        samples: Whether any operator drew random numbers.
    """

    flops = 0
    samples = False

    @property
    def multiply_adds(self) -> int:
        """For one design."""
        return self.flops // (2 * _TRACED_ROWS)

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = operator(*args, **kwargs or {})
        if formula := flop_registry.get(operator.overloadpacket):
            self.flops += formula(*args, **kwargs or {}, out_val=result)
        self.samples |= torch.Tag.nondeterministic_seeded in operator.tags
        return result


def trace_forward(
    network: nn.Module, grid: Grid, weights: Mapping[str, Tensor] | None = None, training: bool = False
) -> ForwardTrace:
    """Trace a forward pass on `_TRACED_ROWS` designs; a supernet needs `weights`."""
    # On the meta device nothing is computed, and fused kernels fall back to their plain definitions.
    meta_network = copy.deepcopy(network).to("meta").train(training)
    designs = torch.zeros(_TRACED_ROWS, *grid.shape, device="meta")
    with torch.no_grad(), ForwardTrace() as trace:
        if isinstance(meta_network, Supernet) and weights is not None:
            meta_network.loss(designs, {name: table.to("meta") for name, table in weights.items()}, torch.sum)
        else:
            meta_network(designs)
    return trace


def count_multiply_adds(network: nn.Module, grid: Grid, weights: Mapping[str, Tensor] | None = None) -> int:
    """Multiply-adds of one design's forward pass; a supernet needs `weights`."""
    return trace_forward(network, grid, weights).multiply_adds


def fit_width(
    space: SearchSpace, genotype: Genotype, grid: Grid, output_count: int, max_parameters: int | None
) -> Genotype | None:
    """The genotype at the greatest width within the limit; None if even the narrowest is too large."""

    def count_at_width(width: int) -> int:
        with torch.device("meta"):
            return count_parameters(
                space.network(dataclasses.replace(genotype, width=width), grid, output_count)
            )

    widths = space.widths(max_parameters)
    if max_parameters is None:
        return dataclasses.replace(genotype, width=widths[-1])
    if count_at_width(widths[0]) > max_parameters:
        return None
    return dataclasses.replace(
        genotype, width=widths[bisect.bisect_right(widths, max_parameters, key=count_at_width) - 1]
    )

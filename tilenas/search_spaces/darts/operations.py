"""The candidate operations of a cell's edges."""

from functools import partial
from typing import NamedTuple

import torch
from torch import nn

from tilenas.kernels.primitives import Backend, Maps, Pooling, Window
from tilenas.search_spaces.space import count_parameters
from tilenas.utils.recipes import Registry

NONE, SKIP = "none", "skip"


class OperationConfig(NamedTuple):
    """The shape and mode of an operation.

    Attributes:
        edges: The number of edges that it processes at once, each with its own weights.
        searching: Whether it is in a supernet, whose batch norms have no parameters or running statistics.
    """

    channels: int
    stride: int
    periodic: bool
    edges: int = 1
    searching: bool = False

    def build_norm(self) -> nn.BatchNorm2d:
        """A batch norm for the whole stack of edges."""
        stateful = not self.searching
        return nn.BatchNorm2d(self.edges * self.channels, affine=stateful, track_running_stats=stateful)


def create_convolution_weight(*shape: int, inputs: int) -> nn.Parameter:
    """A weight initialised as by `nn.Conv2d`, with fan-in `inputs`."""
    return nn.Parameter(torch.empty(shape).uniform_(-(inputs**-0.5), inputs**-0.5))


class Operation(nn.Module):
    """An operation on a `Backend`. The cell applies its `norm`, if any, to the result of `forward`."""

    def __init__(self, config: OperationConfig, normalised: bool) -> None:
        super().__init__()
        self.norm = config.build_norm() if normalised else None

    def forward(self, backend: Backend[Maps], stack: Maps) -> Maps:
        raise NotImplementedError


class Pool(Operation):
    """3x3 pooling. A supernet normalises it, so that its scale matches that of the convolutions."""

    def __init__(self, pooling: Pooling, config: OperationConfig) -> None:
        super().__init__(config, normalised=config.searching)
        self.pooling = pooling
        self.window = Window(3, config.stride, config.periodic)

    def forward(self, backend: Backend[Maps], stack: Maps) -> Maps:
        return backend.pool(stack, self.pooling, self.window)


class Projection(Operation):
    """A pointwise convolution. At stride 2, half of its channels read the even pixels and half the odd."""

    def __init__(self, inputs: int, config: OperationConfig) -> None:
        super().__init__(config, normalised=True)
        self.periodic = config.periodic
        shape = (config.edges, config.channels // config.stride, inputs)
        self.weight = create_convolution_weight(*shape, inputs=inputs)
        self.odd_weight = create_convolution_weight(*shape, inputs=inputs) if config.stride == 2 else None

    def forward(self, backend: Backend[Maps], stack: Maps) -> Maps:
        if self.odd_weight is None:
            return backend.project(stack, self.weight)
        return backend.halve(stack, self.weight, self.odd_weight, self.periodic)


class Skip(Operation):
    """The identity, or at stride 2 a ReLU and a halving projection."""

    def __init__(self, config: OperationConfig) -> None:
        super().__init__(config, normalised=False)
        self.halving = Projection(config.channels, config) if config.stride == 2 else None
        if self.halving is not None:
            self.norm, self.halving.norm = self.halving.norm, None

    def forward(self, backend: Backend[Maps], stack: Maps) -> Maps:
        return stack if self.halving is None else self.halving(backend, backend.relu(stack))


class Convolution(Operation):
    """ReLU, a depthwise and a pointwise convolution, and batch norm."""

    def __init__(self, size: int, dilation: int, config: OperationConfig) -> None:
        super().__init__(config, normalised=True)
        self.window = Window(size, config.stride, config.periodic, dilation)
        self.depthwise = create_convolution_weight(
            config.edges * config.channels, 1, size, size, inputs=size * size
        )
        self.pointwise = create_convolution_weight(
            config.edges, config.channels, config.channels, inputs=config.channels
        )

    def forward(self, backend: Backend[Maps], stack: Maps) -> Maps:
        return backend.convolve(stack, self.depthwise, self.pointwise, self.window, None)


class Separable(Convolution):
    """Two convolutions in a row, of which the first has the stride."""

    def __init__(self, size: int, config: OperationConfig) -> None:
        super().__init__(size, 1, config._replace(stride=1))
        self.first = Convolution(size, 1, config)

    def forward(self, backend: Backend[Maps], stack: Maps) -> Maps:
        stack = self.first(backend, stack)
        return backend.convolve(stack, self.depthwise, self.pointwise, self.window, self.first.norm)


class CustomOperation(Operation):
    """User-defined modules, one for each edge."""

    opaque = True  # the fused engine runs its submodules with torch

    def __init__(self, name: str, config: OperationConfig) -> None:
        super().__init__(config, normalised=False)
        self.stride = config.stride
        factory = OPERATIONS[name]
        self.edges = nn.ModuleList(
            factory(config.channels, config.stride, config.periodic) for _ in range(config.edges)
        )

    def forward(self, backend: Backend[Maps], stack: Maps) -> Maps:
        return backend.call(stack, list(self.edges), self.stride)


class BuiltInFactory(partial):
    """Builds an `Operation` from an `OperationConfig`. A user's factory builds a module for one edge."""


OPERATIONS: Registry[nn.Module] = Registry(
    "operation",
    {
        "max_pool_3x3": BuiltInFactory(Pool, "max"),
        "avg_pool_3x3": BuiltInFactory(Pool, "average"),
        SKIP: BuiltInFactory(Skip),
        "separable_3x3": BuiltInFactory(Separable, 3),
        "separable_5x5": BuiltInFactory(Separable, 5),
        "separable_7x7": BuiltInFactory(Separable, 7),
        "dilated_3x3": BuiltInFactory(Convolution, 3, 2),
        "dilated_5x5": BuiltInFactory(Convolution, 5, 2),
    },
)
"""Register a `(channels, stride, periodic) -> nn.Module` here to add an operation.

The module takes (B, channels, H, W) maps to (B, channels, ceil(H / stride), ceil(W / stride)).
"""


def build_operation(name: str, config: OperationConfig) -> Operation:
    """Build the operation `name`, newly initialised."""
    factory = OPERATIONS[name]
    return factory(config) if isinstance(factory, BuiltInFactory) else CustomOperation(name, config)


def count_operation_parameters(name: str, config: OperationConfig) -> int:
    """The parameter count of the operation `name`, without allocating or initialising it."""
    with torch.device("meta"):
        return 0 if name == NONE else count_parameters(build_operation(name, config))

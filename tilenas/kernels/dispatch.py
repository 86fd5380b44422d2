"""Selects between the torch backends and the fused kernels. Importing this module compiles nothing."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from tilenas.kernels.dense_primitives import BlendedKernel, DenseBackend
from tilenas.kernels.dense_torch_backend import DenseTorchBackend

if TYPE_CHECKING:
    from tilenas.kernels.fused import FusedEngine

# Stored outside the networks, so that `deepcopy` of a network does not copy raw addresses.
_engines: "WeakKeyDictionary[nn.Module, FusedEngine]" = WeakKeyDictionary()


def can_use_kernels(maps: Tensor) -> bool:
    """Whether `maps` is a non-empty float32 CPU tensor, outside tracing and compilation."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(maps) is not Tensor:
        return False
    return maps.is_cpu and maps.dtype is torch.float32 and len(maps) > 0


def can_run_fused(images: Tensor) -> bool:
    """Whether a recorded program can take `images`. Programs compute no input gradient."""
    return can_use_kernels(images) and not images.requires_grad


def get_engine(network: nn.Module, excluded_types: tuple[type, ...] = ()) -> "FusedEngine":
    """Return the engine of `network`, which is created on first use and freed with the network."""
    if network not in _engines:
        # The import compiles or loads the numba routines, which a GPU run does not need.
        from tilenas.kernels.fused import FusedEngine

        _engines[network] = FusedEngine(network, excluded_types)
    return _engines[network]


def run_dense_network(
    network: nn.Module,
    forward: Callable[[DenseBackend[Any], Any], Sequence[Any]],
    images: Tensor,
    inputs: Sequence[Tensor | BlendedKernel],
    excluded_types: tuple[type, ...],
) -> Sequence[Tensor]:
    """Evaluate `forward(backend, maps)` on the backend that suits `images`.

    `images` and each result are (B, channels, rows, columns).

    Args:
        network: Owns the parameters and batch norms that `forward` reads.
        forward: The fused backend calls it only to record a program, so it must not compute with tensors.
        inputs: All other tensors that `forward` reads, in the same order on each call.
        excluded_types: Module types whose parameters `forward` reads only through `inputs`.
    """
    if not can_run_fused(images):
        results = forward(DenseTorchBackend(), images.permute(0, 2, 3, 1).contiguous())
        return [maps.permute(0, 3, 1, 2) for maps in results]

    def record_forward(recorder: Any, stack: Sequence[Any], _: Any) -> Sequence[Any]:
        from tilenas.kernels.dense_recorder import DenseRecorder

        return forward(DenseRecorder(recorder.tape), stack[0])

    tensors = (each.stacked if isinstance(each, BlendedKernel) else each for each in inputs)
    return get_engine(network, excluded_types)(record_forward, images, dict(enumerate(tensors)))

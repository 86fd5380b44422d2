"""The memory of one forward and backward pass, and transfers between it and torch."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tilenas.kernels import interpreter
from tilenas.kernels.program import (
    BATCH_SIZE,
    BLOCK,
    BLOCK_COUNT,
    BLOCK_STRIDE,
    FIRST_TENSOR,
    GRADIENTS,
    MASK,
    MOMENTA,
    SHARED,
    THREAD,
    Code,
)
from tilenas.kernels.simd import CACHE_LINE, FLOAT, LANES, VECTOR
from tilenas.kernels.tape import Planes
from tilenas.kernels.threads import get_thread_count
from tilenas.kernels.torch_backend import call_with_shape_check


class Workspace:
    """Lays out the blocks, the threads' scratch memory and the shared tables in one array.

    Args:
        free_arrays: Holds the array of an earlier pass. Reusing it saves a page fault for every 4 kB.

    Attributes:
        transfer_tensors: The next inputs or outputs of the program: images, features or their gradients.
    """

    gradients: Tensor
    transfer_tensors: tuple[Tensor, ...]

    def __init__(
        self,
        code: Code,
        images: Tensor,
        tensors: Sequence[Tensor],
        momenta: Sequence[float],
        free_arrays: list[np.ndarray],
    ) -> None:
        self.code, self.transfer_tensors, self.batch, self.free_arrays = (
            code,
            (images,),
            len(images),
            free_arrays,
        )
        self.blocks, sizes = -(-self.batch // LANES), code.sizes
        threads, blocks_size = get_thread_count(self.blocks), self.blocks * sizes[BLOCK]
        self.memory = _acquire_array(
            free_arrays, CACHE_LINE + blocks_size + threads * sizes[THREAD] + sizes[SHARED]
        )
        self.start = -self.memory.ctypes.data % CACHE_LINE
        origin = self.memory.ctypes.data + self.start
        *self.scratch, shared = (origin + blocks_size + index * sizes[THREAD] for index in range(threads + 1))
        mask = (np.arange(self.blocks * LANES) < self.batch).astype(np.float32)
        momentum_array = np.array(momenta, np.float32)
        self.keep_alive = (
            list(map(Tensor.untyped_storage, tensors)),
            mask,
            momentum_array,
        )  # referenced by `bases`
        bases = self.bases = [0] * FIRST_TENSOR + list(map(Tensor.data_ptr, tensors))
        bases[BLOCK], bases[BLOCK_STRIDE], bases[SHARED] = origin, sizes[BLOCK], shared
        bases[BATCH_SIZE], bases[BLOCK_COUNT] = self.batch, self.blocks
        bases[MASK], bases[MOMENTA] = mask.ctypes.data, momentum_array.ctypes.data
        self.graphs: dict[Planes, tuple[Tensor, Tensor]] = {}

    def release(self) -> None:
        """Return the array to `free_arrays`."""
        self.free_arrays[:] = [self.memory]
        del self.memory

    def run(self, first: int, stop: int, gradients: Tensor | None = None) -> None:
        """Run the phases from `first` to `stop`. Each host function receives this workspace."""
        if gradients is not None:
            self.gradients, self.bases[GRADIENTS] = gradients, gradients.data_ptr()
        for last, host in self.code.hosts.items():
            if first <= last < stop:
                interpreter.run_phases(self.code, first, last + 1, self.bases, self.scratch)
                host(self)
                first = last + 1

    def view(self, maps: Planes) -> np.ndarray:
        """(blocks, lanes, channels, pixels)."""
        offset = self.start + maps.address.buffer.offset + maps.address.offset
        strides = self.code.sizes[BLOCK], FLOAT, maps.pitch, VECTOR
        shape = self.blocks, LANES, maps.channels, maps.pixels
        return np.ndarray(shape, np.float32, self.memory, offset, strides)

    def read(self, maps: Planes) -> Tensor:
        """A (B, channels, rows, columns) copy."""
        values = self.view(maps).copy().reshape(-1, maps.channels, maps.rows, maps.columns)
        return torch.from_numpy(values[: self.batch])

    def write(self, maps: Planes, tensor: Tensor) -> None:
        view = self.view(maps)
        values = np.zeros(view.shape, np.float32)
        values.reshape(-1, *tensor.shape[1:])[: self.batch] = tensor.detach().float().numpy()
        view[:] = values

    def receive(self, maps: Sequence[Planes]) -> None:
        for each, tensor in zip(maps, self.transfer_tensors, strict=True):
            self.write(each, tensor)

    def send(self, maps: Sequence[Planes]) -> None:
        self.transfer_tensors = tuple(map(self.read, maps))

    def call(self, module: nn.Module, stride: int, maps: Planes, out: Planes, keep_graph: bool) -> None:
        """Run a torch module; with `keep_graph`, keep its autograd graph for the backward pass."""
        with torch.set_grad_enabled(keep_graph):
            leaf = self.read(maps).requires_grad_(keep_graph)
            result = call_with_shape_check(module, leaf.clone(), stride)  # the module may work in place
        if keep_graph:
            self.graphs[out] = leaf, result
        self.write(out, result)

    def call_backward(
        self,
        module: nn.Module,
        forward_output: Planes,
        gradient: Planes,
        out: Planes,
        gradient_offsets: Mapping[str, int],
    ) -> None:
        """The backward pass of the `call` that wrote `forward_output`. `gradient_offsets` are in bytes."""
        leaf, result = self.graphs.pop(forward_output)
        inputs = [leaf, *map(module.get_parameter, gradient_offsets)]
        if result.requires_grad:
            input_gradient, *gradients = torch.autograd.grad(
                result, inputs, self.read(gradient), materialize_grads=True
            )
        else:
            input_gradient, *gradients = map(torch.zeros_like, inputs)
        self.write(out, input_gradient)
        for offset, values in zip(gradient_offsets.values(), gradients, strict=True):
            self.gradients.narrow(0, offset // FLOAT, values.numel()).add_(values.flatten())


def _acquire_array(free_arrays: list[np.ndarray], size: int) -> np.ndarray:
    """Pop a free array of at least `size` bytes, or allocate one. Thread-safe."""
    try:
        memory = free_arrays.pop()
    except IndexError:
        return np.zeros(size, np.uint8)
    return memory if memory.size >= size else np.zeros(size, np.uint8)

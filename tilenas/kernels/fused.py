"""A network body as one autograd function, which runs a program recorded from its forward pass."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tilenas.kernels.program import Code
from tilenas.kernels.recorder import Recorder
from tilenas.kernels.tape import Planes, Tape, Term, Value
from tilenas.kernels.workspace import Workspace


class Recording(NamedTuple):
    """A forward pass in the phases before `backward_start`, and its backward pass in the rest."""

    code: Code
    backward_start: int


def record_program(
    forward: Callable[..., Any], shape: Sequence[int], inputs: Mapping[Any, Tensor], tape: Tape
) -> Recording:
    """Trace `forward` and its gradient for images of `shape`: (channels, rows, columns)."""
    program, images = tape.program, tape.allocate(*shape)

    def add_transfer(step: Callable[..., None], maps: list[Planes]) -> int:
        return program.call_host(partial(step, maps=maps), *(each.address for each in maps))

    add_transfer(Workspace.receive, [images])
    features = forward(Recorder(tape), [Value(images, requires_grad=False)], inputs)
    backward_start = add_transfer(Workspace.send, [value.planes for value in features])
    gradients = [tape.allocate_like(value.planes) for value in features]
    add_transfer(Workspace.receive, gradients)
    for value, gradient in zip(features, gradients, strict=True):
        value.gradient.append(Term(gradient))
    tape.backward()
    program.call_host(lambda workspace: None)
    return Recording(program.finish(), backward_start)


class FusedFunction(torch.autograd.Function):
    """Runs a recorded program, as a function of the tensors that require gradients.

    The workspace is kept until the backward pass, of which there can be only one.
    """

    @staticmethod
    def forward(
        context: Any, workspace: Workspace, backward_start: int, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        workspace.run(0, backward_start)
        features, workspace.transfer_tensors = workspace.transfer_tensors, ()
        if tensors:
            context.workspace, context.backward_start = workspace, backward_start
            context.save_for_backward(*tensors)
        else:
            workspace.release()
        return features

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        workspace, context.workspace = context.workspace, None
        if workspace is None:
            raise RuntimeError("the fused kernels allow one backward pass for each forward pass")
        tensors = context.saved_tensors
        gradients = output_gradients[0].new_zeros(sum(map(Tensor.numel, tensors)))
        workspace.transfer_tensors = output_gradients
        workspace.run(context.backward_start, len(workspace.code.phases), gradients)
        workspace.release()
        return None, None, *torch._utils._unflatten_dense_tensors(gradients, tensors)


class FusedEngine:
    """Runs one body on the CPU kernels, and caches its recordings and its workspace memory.

    It holds no reference to the body, so that it can be the value of a weak dictionary keyed by the body.

    Args:
        excluded_types: Module types whose parameters reach the kernels only through `inputs`.
    """

    def __init__(self, body: nn.Module, excluded_types: tuple[type, ...]) -> None:
        self.norms = [
            module
            for module in _list_fused_modules(body)
            if isinstance(module, nn.BatchNorm2d) and module.track_running_stats
        ]
        # Tensors may be replaced between passes, so each pass reads the modules' own dictionaries.
        skipped = {
            inner for each in body.modules() if isinstance(each, excluded_types) for inner in each.modules()
        }
        self.tensor_slots: list[tuple[Any, str]] = [
            (module._parameters, name)
            for module in body.modules()
            if module not in skipped
            for name, _ in module.named_parameters(recurse=False)
        ]
        self.tensor_slots += [
            (norm._buffers, name) for norm in self.norms for name in ("running_mean", "running_var")
        ]
        self.recordings: dict[Any, Recording] = {}
        self.free_arrays: list[np.ndarray] = []

    def __call__(
        self, forward: Callable[..., Any], images: Tensor, inputs: Mapping[Any, Tensor]
    ) -> tuple[Tensor, ...]:
        tensors = [table[name] for table, name in self.tensor_slots] + list(inputs.values())
        if {(tensor.dtype, tensor.is_cpu) for tensor in tensors} != {(torch.float32, True)}:
            raise RuntimeError("float32 CPU input requires float32 CPU parameters and buffers")
        grad_enabled = torch.is_grad_enabled()
        requires_grad = tuple([grad_enabled and tensor.requires_grad for tensor in tensors])
        tracked_norms = tuple(norm for norm in self.norms if norm.training)
        key = (
            images.shape[1:],
            tuple(tensor.shape for tensor in inputs.values()),
            requires_grad,
            tracked_norms,
        )
        if key not in self.recordings:
            self.recordings[key] = record_program(
                forward, images.shape[1:], inputs, Tape(tensors, requires_grad, tracked_norms)
            )
        code, backward_start = self.recordings[key]
        tensors = list(map(Tensor.contiguous, tensors))
        workspace = Workspace(code, images, tensors, _advance_batch_counters(tracked_norms), self.free_arrays)
        return FusedFunction.apply(workspace, backward_start, *compress(tensors, requires_grad))


def _list_fused_modules(module: nn.Module) -> list[nn.Module]:
    """`module` and its descendants, except the descendants of `opaque` modules, which torch runs."""
    inner = [] if getattr(module, "opaque", False) else module.children()
    return [module, *(each for child in inner for each in _list_fused_modules(child))]


def _advance_batch_counters(norms: Sequence[Any]) -> list[float]:
    """Increment `num_batches_tracked` of `norms` and return their momenta, as `nn.BatchNorm2d` does."""
    if norms:
        torch._foreach_add_([norm.num_batches_tracked for norm in norms], 1)
    return [1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum for norm in norms]

"""Seeded random numbers that leave the caller's generator and other threads untouched."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

Module = TypeVar("Module", bound=nn.Module)


class PrivateGenerator(TorchDispatchMode):
    """Inside the `with` block, this thread's CPU sampling uses a generator of its own.

    torch's layers take no generator argument, so it is passed to each sampling operator here.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in operator.tags and kwargs.get("generator") is None:
            device = kwargs.get("device") or getattr(args[0], "device", "cpu")
            if torch.device(device).type == "cpu" and (overload := _find_generator_overload(operator)):
                return overload(*args, **kwargs | {"generator": self.generator})
        return operator(*args, **kwargs)


def _find_generator_overload(operator: Any) -> Any:
    """The overload of `operator` with the same arguments and a `generator` keyword, or None."""

    def get_names(overload: Any) -> set[str]:
        return {argument.name for argument in overload._schema.arguments}

    packet, expected = operator.overloadpacket, get_names(operator) | {"generator"}
    overloads = [operator, *(getattr(packet, name) for name in packet.overloads())]
    return next((overload for overload in overloads if get_names(overload) == expected), None)


def build_with_seed(build: Callable[[], Module], seed: int) -> Module:
    """Return `build()` in float32, with its weights drawn from a private generator seeded with `seed`."""
    with PrivateGenerator(seed):
        return build().float()


class StepRandomness:
    """Seeds dropout and other sampling layers from the seed and the step, so that resuming is exact.

    Args:
        enabled: Whether the network samples at all; if not, its steps skip the dispatch overhead.
    """

    def __init__(self, enabled: bool, seed: int, device: str) -> None:
        self.enabled, self.seed, self.device = enabled, seed, device

    def seed_step(self, step: int) -> AbstractContextManager[Any]:
        """The context in which to run training step `step`."""
        if not self.enabled:
            return nullcontext()
        step_seed = int(np.random.SeedSequence([self.seed, step]).generate_state(1)[0])
        if self.device == "cpu":
            return PrivateGenerator(step_seed)
        with torch.cuda.device(self.device):  # a CUDA graph can read only the device's default generator
            torch.cuda.manual_seed(step_seed)
        return nullcontext()

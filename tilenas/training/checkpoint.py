"""Tensors on disk: a finished network's weights, and checkpoints from which training resumes exactly."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from tilenas.core.formats import FORMAT_VERSIONS, Document, from_builtins, migrate, to_builtins
from tilenas.utils.errors import InputError
from tilenas.utils.files import atomic_write_path

State = TypeVar("State")

CHECKPOINT_INTERVAL_SECONDS = 20.0
_MODULE_PREFIX = "state/"


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Document | None = None) -> None:
    """Write a safetensors file, with the JSON `metadata` in its header."""
    contiguous = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, value in tensors.items()
    }
    header = json.dumps({"version": str(FORMAT_VERSIONS["weights"]), "notes": metadata or {}})
    with atomic_write_path(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(contiguous, {"tilenas": header}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Document]:
    """The tensors and metadata that `save_tensors` wrote."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("tilenas", "{}"))
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return migrate(tensors, "weights", header.get("version"), path), header["notes"]


class Checkpoint(Generic[State]):
    """Keeps a loop's modules, optimisers, running time and `state`, a mutable dataclass, in one file."""

    def __init__(
        self, directory: Path, modules: nn.Module, optimizers: list[torch.optim.Optimizer], state: State
    ) -> None:
        """If `directory` has a checkpoint, load it into `modules`, `optimizers` and `self.state`."""
        self.path = directory / "checkpoint.safetensors"
        self.modules, self.optimizers, self.state = modules, optimizers, state
        self.start_time = self.save_time = time.monotonic()
        if self.path.exists():
            self._restore()

    @property
    def seconds(self) -> float:
        """Wall time so far, over all attempts."""
        return time.monotonic() - self.start_time

    def save_if_due(self) -> None:
        """Call it between steps."""
        if time.monotonic() - self.save_time >= CHECKPOINT_INTERVAL_SECONDS:
            self.save()

    def save(self) -> None:
        """Replace the file atomically."""
        tensors = dict(self.modules.state_dict(prefix=_MODULE_PREFIX))
        for optimizer_index, optimizer in enumerate(self.optimizers):
            for index, slots in optimizer.state_dict()["state"].items():
                tensors |= {f"{optimizer_index}/{index}/{slot}": value for slot, value in slots.items()}
        save_tensors(self.path, tensors, to_builtins(self.state) | {"seconds": self.seconds})
        self.save_time = time.monotonic()

    def _restore(self) -> None:
        tensors, metadata = load_tensors(self.path)
        self.start_time -= metadata.pop("seconds")
        self.state = from_builtins(metadata, type(self.state), str(self.path))
        self.modules.load_state_dict(_select_by_prefix(tensors, _MODULE_PREFIX))
        for optimizer_index, optimizer in enumerate(self.optimizers):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            slots: dict[int, dict[str, Tensor]] = {}
            for name, value in _select_by_prefix(tensors, f"{optimizer_index}/").items():
                index, slot = name.split("/")
                parameter = parameters[int(index)]
                # Fused AdamW pairs a weight with its moments by memory offset, so their strides must match.
                if value.shape == parameter.shape:
                    value = torch.empty_like(parameter).copy_(value)
                slots.setdefault(int(index), {})[slot] = value
            learning_rates = [group["lr"] for group in optimizer.param_groups]
            optimizer.load_state_dict(optimizer.state_dict() | {"state": slots})
            for group, learning_rate in zip(optimizer.param_groups, learning_rates, strict=True):
                group["lr"] = learning_rate  # loading copies it, but the schedule writes to the original


def _select_by_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

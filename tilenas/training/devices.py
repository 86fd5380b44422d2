"""Device selection and arithmetic precision."""

import logging
import platform
from contextlib import AbstractContextManager
from typing import Any

import torch

from tilenas.utils.errors import InputError

logger = logging.getLogger("tilenas")


def choose_device(device: Any) -> str:
    """Validate a device name or `torch.device`; "auto" is the GPU if torch can run on it, else the CPU."""
    name = str(device)
    if name.partition(":")[0] == "cpu":
        return "cpu"
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        if gpu_count and (failure := _test_gpu("cuda")):
            logger.warning("using the CPU, because this torch cannot run on the GPU: %s", failure)
            return "cpu"
        return "cuda" if gpu_count else "cpu"
    available = ["cpu", *["cuda"] * bool(gpu_count), *(f"cuda:{index}" for index in range(gpu_count))]
    if name not in available:
        raise InputError(f"device {name!r} is not available here; choose from auto, {', '.join(available)}")
    if failure := _test_gpu(name):
        raise InputError(f"this torch cannot run on device {name!r}: {failure}")
    return name


def _test_gpu(device: str) -> str | None:
    """Launch one kernel, and return the first line of the error if that fails."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError) as error:  # torch asserts where it was built without CUDA
        return str(error).partition("\n")[0]
    return None


def describe_hardware(device: str) -> str:
    """The name of `device` in records."""
    if device != "cpu":
        return torch.cuda.get_device_name(device)
    from llvmlite.binding import get_host_cpu_name

    threads = torch.get_num_threads()
    return f"{platform.machine()} CPU ({get_host_cpu_name()}), {threads} thread{'s' * (threads > 1)}"


def autocast(device: str, mixed_precision: bool) -> AbstractContextManager[Any]:
    """bfloat16 arithmetic if `mixed_precision` is set and `device` is a GPU that supports it."""
    device_type = torch.device(device).type
    enabled = mixed_precision and device_type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return torch.autocast(device_type, torch.bfloat16, enabled=enabled, cache_enabled=False)

"""CUDA graphs."""

from collections.abc import Callable

import torch

_WARM_UP_STEPS = 2  # optimisers and cuDNN allocate on their first calls, which a graph cannot hold


class CudaGraphStep:
    """Calls `step`; on a GPU it records the step's kernels once, and then only replays them.

    So `step` must read and write the same tensors every time, and never wait for the device.
    """

    def __init__(self, step: Callable[[], object], device: str | torch.device) -> None:
        self.step = step
        self.stream = torch.cuda.Stream(device) if torch.device(device).type == "cuda" else None
        self.graph: torch.cuda.CUDAGraph | None = None
        self.call_count = 0
        if self.stream is not None:
            torch.backends.cudnn.deterministic = True

    def __call__(self) -> None:
        self.call_count += 1
        if self.stream is None:
            self.step()
            return
        with torch.cuda.device(self.stream.device):
            if self.call_count <= _WARM_UP_STEPS:
                self.stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self.stream):
                    self.step()
                torch.cuda.current_stream().wait_stream(self.stream)
                return
            if self.graph is None:
                self.graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                    self.step()
            self.graph.replay()

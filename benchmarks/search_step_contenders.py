"""Times one implementation for search_step.py, which runs this file. Prints a line of JSON.

A search step is Adam on the architecture's logits with one batch, then SGD on the weights with another.
Plain torch gets the same optimisers as tilenas, and likewise skips unused gradients.
"""

import json
import resource
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import cross_entropy

ADAM = {"lr": 3e-4, "betas": (0.5, 0.999), "weight_decay": 1e-3}
SGD = {"lr": 0.025, "momentum": 0.9, "weight_decay": 3e-4}
CLIP = 5.0
COLD_STEP_SECONDS = 25  # a longer first step of NNI is the measurement, since start-up is then negligible

Step = Callable[[], None]


@dataclass(frozen=True)
class Workload:
    rows: int
    columns: int
    batch: int
    width: int
    depth: int
    device: str
    threads: int
    seconds: float
    clock: str
    partial_channels: int = 1
    retrain: bool = False

    def sample_batch(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Random binary designs and labels."""
        designs = torch.randint(2, (self.batch, 1, self.rows, self.columns), device=self.device)
        return designs.float(), torch.randint(2, (self.batch,), device=self.device)


def build_nni_step(implementation: str, workload: Workload) -> Step:
    """NNI's own DARTS supernet in a bare loop, without Lightning's overhead."""
    warnings.simplefilter("ignore")
    from nni.nas.hub.pytorch import DARTS
    from nni.nas.strategy import DARTS as Strategy

    space = DARTS(width=workload.width, num_cells=workload.depth, dataset="cifar")
    space.stem[0] = nn.Conv2d(1, space.stem[0].out_channels, 3, padding=1, bias=False)
    space.classifier = nn.Linear(space.classifier.in_features, 2)
    network = Strategy().mutate_model(space).train()
    if implementation.endswith("channels-last"):
        network.to(memory_format=torch.channels_last)
    logits = [each for name, each in network.named_parameters() if "_arch_alpha" in name]
    parameters = [each for name, each in network.named_parameters() if "_arch_alpha" not in name]
    adam, sgd = torch.optim.Adam(logits, **ADAM), torch.optim.SGD(parameters, **SGD)

    def step() -> None:
        for optimiser in (adam, sgd):
            designs, labels = workload.sample_batch()
            optimiser.zero_grad()
            cross_entropy(network(designs), labels).backward()
            if optimiser is sgd:
                nn.utils.clip_grad_norm_(parameters, CLIP)
            optimiser.step()

    return step


def build_own_step(implementation: str, workload: Workload) -> Step:
    """A search or retraining step of tilenas, or of the oracle that its tests use."""
    import darts_oracle

    from tilenas.core.grid import Grid
    from tilenas.search_spaces.darts import SUTD_CELL, DartsSpace
    from tilenas.training.cuda_graphs import CudaGraphStep
    from tilenas.training.devices import autocast

    grid, is_tilenas = Grid(workload.rows, workload.columns), implementation.startswith("tilenas")
    space = DartsSpace(workload.width, workload.depth, partial_channels=workload.partial_channels)
    if workload.retrain:
        network = (space.network if is_tilenas else darts_oracle.build_network)(SUTD_CELL, grid, 2)
    else:
        network = space.supernet(grid, 2) if is_tilenas else darts_oracle.build_supernet(space, grid, 2)
    network.to(workload.device)
    if implementation.endswith("channels-last"):
        network.to(memory_format=torch.channels_last)
    logits = {
        name: nn.Parameter(1e-3 * torch.randn(len(choice.rows), len(choice.options), device=workload.device))
        for name, choice in space.choices(grid).items()
        if workload.partial_channels > 1 or not choice.edges
    }
    parameters = list(network.parameters())
    adam = torch.optim.Adam(logits.values(), **ADAM, fused=True, capturable=workload.device == "cuda")
    sgd = torch.optim.SGD(parameters, **SGD, fused=True)

    def backward(learning_weights: bool) -> None:
        for parameter in parameters:
            parameter.requires_grad_(learning_weights)
        with torch.set_grad_enabled(not learning_weights):
            weights = [] if workload.retrain else [{name: each.softmax(1) for name, each in logits.items()}]
        designs, labels = workload.sample_batch()
        with autocast(workload.device, mixed_precision=implementation.endswith("bfloat16")):
            loss = cross_entropy(network(designs, *weights), labels)
        loss.backward()

    def step() -> None:
        if not workload.retrain:
            adam.zero_grad()
            backward(learning_weights=False)
            adam.step()
        sgd.zero_grad()
        backward(learning_weights=True)
        nn.utils.clip_grad_norm_(parameters, CLIP)
        sgd.step()

    return CudaGraphStep(step, workload.device) if is_tilenas else step


def get_peak_bytes(device: str) -> int:
    """Peak resident memory of the process, or on a GPU torch's peak allocation."""
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(implementation: str, workload: Workload) -> None:
    torch.set_num_threads(workload.threads)
    torch.manual_seed(0)
    step = (build_nni_step if implementation.startswith("nni") else build_own_step)(implementation, workload)
    clock = time.perf_counter if workload.clock == "wall" else time.process_time

    def time_step() -> float:
        start = clock()
        step()
        if workload.device == "cuda":
            torch.cuda.synchronize()
        return clock() - start

    before = get_peak_bytes(workload.device)
    # A CUDA graph is captured on the third call.
    warm_up = [time_step() for _ in range(4 if workload.device == "cuda" else 1)]
    cold = implementation.startswith("nni") and warm_up[0] > COLD_STEP_SECONDS
    times = warm_up if cold else [time_step()]
    while sum(times) < workload.seconds:
        times.append(time_step())
    peak = get_peak_bytes(workload.device)
    result = {"seconds": statistics.median(times), "steps": len(times), "peak": peak, "growth": peak - before}
    print(json.dumps(result | {"cold": cold}))


if __name__ == "__main__":
    main(sys.argv[1], Workload(**json.loads(sys.argv[2])))

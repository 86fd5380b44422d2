"""Time the lattice space beside plain torch, in one process.

python benchmarks/lattice_step.py [--threads N] [--device cuda]. A GAEA step is compared with the oracle that
runs each operation on its own. On a CPU, derived networks are also compared with the torch backend.
The last line is the smallest ratio of the search steps.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch

from tilenas.core.budget import BUDGETS
from tilenas.core.genotype import Cell, Edge, Genotype
from tilenas.core.learner import StageContext
from tilenas.core.task import TrainingData
from tilenas.datasets import load_task
from tilenas.nas.gaea import Gaea
from tilenas.nas.loop import SupernetSearch
from tilenas.search_spaces.lattice import LatticeSpace, layers
from tilenas.training.batches import BatchSampler
from tilenas.training.cuda_graphs import CudaGraphStep
from tilenas.training.loop import predict_in_batches
from tilenas.training.optimizers import build_optimizers
from tilenas.training.size import fit_width

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from lattice_oracle import replace_with_reference_mixtures

# Task, parameter limit, the operation of each stage, reduction and head.
NETWORKS = [
    ("m2-ii", 15_000, ("conv_2x2", "conv_3x1", "conv_3x1"), "sum_rows", "flatten"),
    ("m2-ii", 70_000, ("conv_2x2", "conv_3x1", "conv_3x1"), "sum_rows", "flatten"),
    ("m2-i", 15_000, ("conv_2x2", "separable_3x3", "row_pool"), "keep", "rows_or"),
    ("sim-rdn", 115_000, ("conv_3x3",) * 3, "halve", "mean"),
]

Step = Callable[[], object]


def build_search_step(data: TrainingData, device: str, reference: bool) -> Step:
    context = StageContext("benchmark", BUDGETS["standard"], 0, device, Path())
    search = SupernetSearch(data, LatticeSpace(), Gaea(), 70_000, True, context)
    if reference:
        search.supernet = replace_with_reference_mixtures(search.supernet)
    search.weight_sampler.seek(0)
    search.architecture_sampler.seek(0)

    def update() -> None:
        search.update_architecture()
        search.update_weights()

    step = update if reference else CudaGraphStep(update, device)
    return lambda: (step(), search.loss_sum.item())  # synchronises with the device


def build_network_steps(
    data: TrainingData, limit: int, operations: tuple[str, ...], reduction: str, head: str
) -> dict[str, Step]:
    """A training step on 256 designs, and the logits of 1,024."""
    cells = {name: Cell(((Edge(name, 0),), (Edge(name, 1),)), 1, "residual") for name in operations}
    first, second, third = ([name] * layers.CELLS_PER_STAGE for name in operations)
    early, late = layers.REDUCTIONS[reduction]
    options = {"encoding": "plaquettes", "head": head, "pooling": "soft_or"}
    genotype = Genotype("lattice", 8, cells, (*first, early, *second, late, *third), options)
    space, output_count = LatticeSpace(), data.target.output_count
    network = space.network(
        fit_width(space, genotype, data.grid, output_count, limit), data.grid, output_count
    )
    optimizers = build_optimizers(network, "muon", torch.tensor(1e-3), 0.05)
    batches = BatchSampler(data, data.train, False, 256, (0,), "cpu")
    batches.seek(0)

    def train() -> None:
        designs, criterion = batches.get_batch()
        network.zero_grad()
        criterion(network.train()(designs)).backward()
        for optimizer in optimizers:
            optimizer.step()

    return {"train": train, "predict": lambda: predict_in_batches(network.eval(), data.train.designs[:1024])}


def time_step(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def compare_steps(label: str, reference: Step, fused: Step) -> float:
    """Print and return the ratio of the median times. `reference` runs on the torch backend."""
    with mock.patch("tilenas.kernels.dispatch.can_run_fused", return_value=False):
        torch_time = statistics.median([time_step(reference) for _ in range(8)][3:])
    fused_time = statistics.median([time_step(fused) for _ in range(8)][3:])
    ratio = torch_time / fused_time
    print(f"{label:<25} plain torch {torch_time:.3f} s, tilenas {fused_time:.3f} s: {ratio:.1f}x", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    tasks = {
        name: load_task(name, {"samples": 20_000}).training_data for name in ("m2-i", "m2-ii", "sim-rdn")
    }
    torch.set_num_threads(arguments.threads)
    for task, limit, *architecture in NETWORKS if arguments.device == "cpu" else []:
        for kind, step in build_network_steps(tasks[task], limit, *architecture).items():
            compare_steps(f"{kind:<8}{task:<9}{limit:,}", step, step)
    ratios = []
    for task, data in tasks.items():
        oracle, fused = (build_search_step(data, arguments.device, reference) for reference in (True, False))
        ratios.append(compare_steps(f"search  {task}", oracle, fused))
    print(f"ratio {min(ratios):.2f}")


if __name__ == "__main__":
    main()

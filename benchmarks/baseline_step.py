"""Time the ResNet baselines with Winograd convolutions and with torch's, in one process.

python benchmarks/baseline_step.py [--threads N]. A step is the forward and backward pass of 256 designs.
"""

import argparse
import timeit
from unittest import mock

import torch
from torch import Tensor, nn

from tilenas.baselines import BASELINES
from tilenas.datasets import load_task


def time_step(network: nn.Module, designs: Tensor) -> float:
    return min(timeit.repeat(lambda: network(designs).square().mean().backward(), number=1, repeat=3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    for name in ("m2-ii", "sim-rdn"):
        task = load_task(name, {"samples": 2000})
        torch.set_num_threads(threads)
        designs = torch.tensor(task.train.designs[:256])
        for model in ("resnet18s", "resnet34s"):
            network = BASELINES[model]().network(task.grid, task.target.output_count)
            with mock.patch("tilenas.kernels.winograd.can_use_kernels", return_value=False):
                torch_seconds = time_step(network, designs)
            tilenas_seconds = time_step(network, designs)
            timings = f"plain torch {torch_seconds:.2f} s, tilenas {tilenas_seconds:.2f} s"
            print(f"{name:<9}{model:<14}{timings}: {torch_seconds / tilenas_seconds:.1f}x")


if __name__ == "__main__":
    main()

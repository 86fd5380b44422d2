"""Starting a network from the weights of a finished run."""

import torch
from torch import nn

from tilenas.core.learner import InitialWeights
from tilenas.core.target import Target
from tilenas.training.checkpoint import load_tensors
from tilenas.training.predictor import WEIGHTS_FILE


@torch.no_grad()
def load_initial_weights(
    network: nn.Module, output_layer: str | None, target: Target, initial: InitialWeights
) -> None:
    """Copy each stored tensor that has the shape of its namesake in `network`; the others stay random.

    The primary head, which is the first rows of `output_layer`, is copied only if `target` can map it.
    """
    stored = load_tensors(initial.run_directory / WEIGHTS_FILE)[0]
    head_map = target.get_head_map(initial.target)
    for name, tensor in network.state_dict().items():
        source = stored.get(f"network.{name}")
        if source is None:
            continue
        if name.rpartition(".")[0] != output_layer:
            if source.shape == tensor.shape:
                tensor.copy_(source)
        elif head_map is not None and source.shape[1:] == tensor.shape[1:]:
            tensor[: len(head_map)] = torch.tensordot(torch.from_numpy(head_map).to(source), source, 1)

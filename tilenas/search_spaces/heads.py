"""A network as a backbone and one head for each target.

A space or a baseline builds a network with one output layer for all targets. `attach_heads` replaces that
layer with a head for each, and everything before it is the backbone.
"""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

OutputLayer = nn.Linear | nn.Conv2d


class Heads(nn.Module):
    """One layer for each target, on the same features. Their outputs are concatenated, in order.

    `weight` and `bias` are those of the equivalent single layer, so that all heads cost one product.
    """

    def __init__(self, layer: OutputLayer, output_counts: Mapping[str, int]) -> None:
        """Each head starts from its rows of `layer`."""
        super().__init__()
        self.layers = nn.ModuleList(copy.deepcopy(layer) for _ in output_counts)
        sizes = list(output_counts.values())
        for head, rows in zip(self.layers, layer.weight.detach().split(sizes), strict=True):
            head.register_parameter("weight", nn.Parameter(rows.clone()))
            head.register_parameter("bias", None)
        self.bias = layer.bias

    @property
    def weight(self) -> Tensor:
        return torch.cat([head.get_parameter("weight") for head in self.layers])

    def forward(self, features: Tensor) -> Tensor:
        if isinstance(self.layers[0], nn.Linear):
            return functional.linear(features, self.weight, self.bias)
        outputs = torch.cat([head(features) for head in self.layers], 1)
        return outputs if self.bias is None else outputs + self.bias[:, None, None]

    def extract_primary_layer(self) -> nn.Module:
        """The first head, with its part of `bias`."""
        layer = self.layers[0]
        if self.bias is not None:
            layer.bias = nn.Parameter(self.bias.detach()[: len(layer.get_parameter("weight"))].clone())
        return layer


def find_output_layer(network: nn.Module, wider_network: nn.Module) -> str | None:
    """The name of the one layer in which `network` differs from the same network with more outputs.

    None if several layers differ, or if the one is no plain linear layer or convolution.
    """
    wider_shapes = {name: tensor.shape for name, tensor in wider_network.state_dict().items()}
    state = network.state_dict()
    names = {
        name.rpartition(".")[0] for name, tensor in state.items() if tensor.shape != wider_shapes.get(name)
    }
    if len(names) != 1 or len(state) != len(wider_shapes):
        return None
    (name,) = names
    return name if name and type(network.get_submodule(name)) in (nn.Linear, nn.Conv2d) else None


def attach_heads(network: nn.Module, layer_name: str, output_counts: Mapping[str, int]) -> None:
    """Replace the output layer `layer_name` of `network` with a head for each target."""
    layer = network.get_submodule(layer_name)
    assert isinstance(layer, OutputLayer)
    network.set_submodule(layer_name, Heads(layer, output_counts))


def drop_auxiliary_heads(network: nn.Module) -> None:
    """Keep only the first head of `network`, as its output layer."""
    for name, module in list(network.named_modules()):
        if isinstance(module, Heads):
            network.set_submodule(name, module.extract_primary_layer())

import dataclasses

import numpy as np
import pytest
import torch
from synthetic_tasks import make_brightness_task, make_context
from torch import nn

from tilenas.search_spaces.heads import attach_heads, drop_auxiliary_heads, find_output_layer
from tilenas.training.networks import NetworkLearner


def build_linear(outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(25, 4), nn.ReLU(), nn.Linear(4, outputs))


def build_convolution(outputs):
    return nn.Sequential(nn.Unflatten(1, (1, 5)), nn.Conv2d(1, outputs, 5), nn.Flatten())


@pytest.mark.parametrize("build", [build_linear, build_convolution])
def test_heads_compute_the_outputs_of_the_layer_that_they_replace(build):
    network, designs = build(5), torch.randn(3, 5, 5)
    expected = network(designs)
    attach_heads(network, find_output_layer(build(2), network), {"label": 2, "band": 3})
    torch.testing.assert_close(network(designs), expected)
    drop_auxiliary_heads(network)
    primary_only = build(2)
    primary_only.load_state_dict(network.state_dict())
    torch.testing.assert_close(primary_only(designs), expected[:, :2])


def test_a_network_without_one_output_layer_learns_the_primary_target_alone(tiny_budget, tmp_path):
    class NormalisedOutputs(NetworkLearner):
        def network(self, grid, outputs):
            return build_linear(outputs).append(nn.BatchNorm1d(outputs))

    data = make_brightness_task().training_data
    train = dataclasses.replace(data.train, auxiliary={"parity": np.arange(len(data.train)) % 2})
    learner = NormalisedOutputs(learning_rates=(0.02,))
    estimator, report = learner.fit(
        dataclasses.replace(data, train=train), make_context(tiny_budget, tmp_path)
    )
    assert report.extra_targets == []
    assert (estimator.estimate(data.validation.designs).argmax(1) == data.validation.labels).mean() > 0.8

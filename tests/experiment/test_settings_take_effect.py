"""Every setting either takes effect or is refused, and a run says what it ran on."""

import dataclasses
import json
import logging

import numpy as np
import pytest
import torch
from synthetic_tasks import make_brightness_task

import tilenas
from tilenas import InputError

RNG = np.random.default_rng(0)
DESIGNS = RNG.integers(0, 2, (3000, 6, 6)).astype(np.uint8)
SMALL_MLP = {"name": "mlp", "hidden": [8], "learning_rates": [1e-2]}


def train(task, model, out, **arguments):
    (record,) = tilenas.train(task, model, out=out, **{"budget": "smoke"} | arguments).values()
    return record


def test_a_named_step_count_outlasts_the_epoch_limit_and_a_plateau(tmp_path):
    task = tilenas.from_arrays(DESIGNS[:100], RNG.integers(0, 2, 100))
    record = train(task, SMALL_MLP, tmp_path, budget={"name": "smoke", "baseline.steps": 600})
    assert record.curve[-1].step == 600 and not record.still_improving


@pytest.mark.parametrize(
    ("model", "option"),
    [("mlp", "training.steps"), ("mlp", "trees"), ("svm-linear", "trees"), ("m2-i-quick", "trial.steps")],
)
def test_a_budget_option_without_effect_is_refused(model, option, tmp_path):
    with pytest.raises(InputError, match=f"--budget.{option} has no effect"):
        train("m1", model, tmp_path, budget={"name": "smoke", option: 50})
    assert not list(tmp_path.iterdir())


def test_a_diverging_trial_loses(tmp_path, tiny_budget):
    model = SMALL_MLP | {"learning_rates": [1e30, 1e-2]}
    assert train(make_brightness_task(), model, tmp_path, budget=tiny_budget).tuned == {"learning_rate": 1e-2}


def test_several_seeds_give_one_run_each(tmp_path):
    records = tilenas.train(make_brightness_task(), "majority", seed=[0, np.int64(1), 2], out=tmp_path)
    assert [record.seed for record in records.values()] == [0, 1, 2]


def test_another_version_does_not_reuse_a_run(tmp_path, monkeypatch):
    train(make_brightness_task(), "majority", tmp_path)
    monkeypatch.setattr(tilenas, "__version__", "99.0")
    assert train(make_brightness_task(), "majority", tmp_path).versions["tilenas"] == "99.0"


def test_boosted_trees_stop_on_the_validation_split(tmp_path):
    task = tilenas.from_arrays(
        DESIGNS[:400], RNG.integers(0, 2, 400), symmetries=["quarter-turn", "transpose"]
    )
    model = {"name": "boosted-trees", "leaves": [31]}
    assert not train(task, model, tmp_path, budget={"name": "smoke", "trees": 10}).still_improving


@pytest.mark.parametrize("symmetry", ["quarter-turn", "mirror-up-down", "shift"])
def test_a_contradicted_symmetry_stops_the_run(symmetry, tmp_path):
    labels = DESIGNS[:, :2].sum((1, 2)) > 6
    task = tilenas.from_arrays(DESIGNS, labels, symmetries=["mirror-left-right", symmetry], periodic=True)
    with pytest.raises(InputError, match=f"contradict the declared symmetry {symmetry}"):
        train(task, "majority", tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_true_symmetry_passes_when_designs_are_stored_in_one_orientation(tmp_path):
    designs = DESIGNS.copy()
    designs[:, 3:] = 0
    labels = designs.sum((1, 2)) > 9
    task = tilenas.from_arrays(designs, labels, symmetries=["quarter-turn", "shift"], periodic=True)
    assert train(task, "svm-linear", tmp_path).test.balanced_accuracy > 0.9


@pytest.fixture
def mock_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda *_: "mock GPU")

    def set_error(error):
        def launch_kernel(*size, device):
            if error:
                raise error
            return torch.zeros(size)

        monkeypatch.setattr(torch, "ones", launch_kernel)

    return set_error


@pytest.mark.parametrize("device", ["auto", "cuda:1"])
def test_a_scikit_learn_run_on_a_gpu_host_names_the_cpu(device, mock_gpus, tmp_path):
    mock_gpus(None)
    assert "CPU" in train(make_brightness_task(), "majority", tmp_path, device=device).hardware


def test_a_gpu_without_kernels_is_passed_over(mock_gpus, tmp_path, caplog):
    mock_gpus(RuntimeError("CUDA error: no kernel image is available\nCompile with ..."))
    with caplog.at_level(logging.WARNING, "tilenas"):
        train(make_brightness_task(), "majority", tmp_path)
    assert "using the CPU" in caplog.text and "no kernel image" in caplog.text
    with pytest.raises(InputError, match=r"no kernel image is available$"):
        train(make_brightness_task(), "majority", tmp_path, device="cuda")


PLUGIN = """
from dataclasses import dataclass
from torch import nn
from tilenas import BASELINES, SPACES
from tilenas.search_spaces.lattice import LatticeSpace
from tilenas.training.networks import NetworkLearner

class Scale(nn.Module):
    def forward(self, designs):
        return designs.float().flatten(1) * 1

@BASELINES.register("scaled")
@dataclass(frozen=True)
class Scaled(NetworkLearner):
    def network(self, grid, outputs):
        return nn.Sequential(Scale(), nn.Dropout(0.2), nn.Linear(25, outputs))

@SPACES.register("hidden")
@dataclass(frozen=True)
class Hidden(LatticeSpace):
    units: int = 3
    def network(self, genotype, grid, outputs):
        return nn.Sequential(Scale(), nn.Linear(25, self.units), nn.Linear(self.units, outputs))
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    for registry in (tilenas.BASELINES, tilenas.SPACES):
        monkeypatch.setattr(registry, "entries", dict(registry.entries))
    (tmp_path / "plugin.py").write_text(PLUGIN)
    return tmp_path / "plugin.py"


def test_an_edited_plugin_is_refused(plugin, tiny_budget, tmp_path):
    train(make_brightness_task(), "scaled", tmp_path, budget=tiny_budget, plugins=[plugin])
    assert tilenas.load_model(tmp_path, [plugin]).record.test.accuracy > 0.6
    plugin.write_text(PLUGIN.replace("* 1", "* -1"))
    with pytest.raises(InputError, match="differ from the 1 that"):
        tilenas.load_model(tmp_path, [plugin])


def test_dropout_follows_the_seed_and_not_the_global_generator(plugin, tiny_budget, tmp_path):
    curves = []
    for global_seed in (1, 2):
        state = torch.manual_seed(global_seed).get_state()
        out = tmp_path / str(global_seed)
        curves.append(
            train(make_brightness_task(), "scaled", out, budget=tiny_budget, plugins=[plugin]).curve
        )
        assert torch.equal(torch.get_rng_state(), state)
    assert curves[0] == curves[1]


def test_a_plugin_space_trains_its_own_network(plugin, tiny_budget, tmp_path):
    space = {"name": "hidden", "units": 5, "search_width": 4}
    budget = dataclasses.replace(tiny_budget, candidates=1)
    (record,) = tilenas.search(
        make_brightness_task(), space=space, budget=budget, out=tmp_path, plugins=[plugin]
    ).values()
    assert record.parameters == tilenas.load_model(tmp_path, [plugin]).estimator.parameters == 26 * 5 + 6 * 2


@pytest.mark.parametrize(
    ("task", "arguments"),
    [
        ("m2-ii", {"data": {"samples": 10**12}}),
        ("sim-rdn", {"budget": {"name": "smoke", "samples": 10**12}}),
        ("m1", {"max_parameters": 10**12}),
        ("m1", {"space": {"name": "lattice", "width": 100_000}}),
        ("m1", {"space": {"name": "lattice", "width": 4000}}),
        ("m1", {"space": {"name": "darts", "depth": 100_000}}),
        ("m1", {"baselines": [{"name": "mlp", "hidden": [100_000, 100_000]}]}),
        ("m1", {"retraining": {"batch_size": 10**9}}),
    ],
    ids=str,
)
def test_an_absurd_size_is_refused_before_anything_is_written(task, arguments, tmp_path):
    with pytest.raises(InputError, match=r"must be at most .* \(see docs/limits.md\)"):
        tilenas.run(task, **{"budget": "smoke", "out": tmp_path} | arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "change", [{"width": 1_000_000}, {"stack": ["cell 1"] * 200_000}], ids=["wide", "deep"]
)
def test_an_absurd_genotype_is_refused(change, tmp_path):
    from tilenas.search_spaces import SHIPPED_GENOTYPES

    genotype = json.loads((SHIPPED_GENOTYPES / "m2-i-quick.json").read_text())
    (tmp_path / "genotype.json").write_text(json.dumps(genotype | change))
    with pytest.raises(InputError, match="must be at most"):
        train("m1", str(tmp_path / "genotype.json"), tmp_path)


def test_an_absurd_fold_count_is_refused(tmp_path):
    with pytest.raises(InputError, match="folds must be at most"):
        train("m1", "majority", tmp_path, folds=10**12)

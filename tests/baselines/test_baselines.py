import dataclasses

import numpy as np
import pytest
import torch
from synthetic_tasks import make_brightness_task, make_task

import tilenas
from tilenas.baselines import BASELINES
from tilenas.core.budget import StageLimits
from tilenas.core.grid import Grid
from tilenas.training.size import count_multiply_adds, count_parameters
from tilenas.utils.errors import InputError

SUTD = Grid(16, 16)
M2 = Grid(5, 5, tiles=(0, 1, 2, 3), corners=True, periodic=True)
MIRRORS = ("mirror-up-down", "mirror-left-right")


@pytest.mark.parametrize(
    ("name", "grid", "parameters", "millions_of_multiply_adds"),
    [
        ("sutd-cell", SUTD, 233_682, 10.4),
        ("resnet18s", SUTD, 11_174_338, 139.2),
        ("resnet34s", SUTD, 21_282_498, 290.2),
        ("squeezenet1s", SUTD, 742_306, 51.0),
        ("mlp-deep", SUTD, 5_659_074, 5.7),
        ("m2-cnn-i", M2, 72_402, 0.1),
        ("m2-cnn-ii", M2, 5_820_942, 7.8),
    ],
)
def test_published_sizes_and_any_grid(name, grid, parameters, millions_of_multiply_adds):
    learner = BASELINES[name]()
    network = learner.network(grid, 2)
    assert count_parameters(network) == parameters
    assert round(count_multiply_adds(network, grid) / 1e6, 1) == millions_of_multiply_adds
    for odd in (Grid(3, 3), Grid(7, 5, channels=4, periodic=True)):
        assert learner.network(odd, 10)(torch.zeros(2, *odd.shape)).shape == (2, 10)


@pytest.mark.parametrize(
    "model",
    [
        "forest", "boosted-trees", "svm-linear", "svm-logistic", "svm-rbf", "mlp", "m1-cnn",
        {"name": "svm-rbf", "exact_rows": 100, "landmarks": 50},
    ],
    ids=str,
)  # fmt: skip
def test_a_baseline_learns_is_symmetric_and_reloads_unchanged(model, tiny_budget, tmp_path):
    task = make_brightness_task(classes=3, symmetries=MIRRORS)
    budget = dataclasses.replace(tiny_budget, baseline=StageLimits(100, 1e12, 100))
    ((run_directory, record),) = tilenas.train(task, model, budget=budget, out=tmp_path).items()
    assert record.test.balanced_accuracy > 0.8
    assert record.tuned and record.views == 4 and record.parameters > 0
    loaded, designs = tilenas.load_model(run_directory), task.test.designs
    assert (loaded.predict(designs) != task.test.labels).sum() == record.test.errors
    np.testing.assert_allclose(
        loaded.predict_proba(designs[:, ::-1]), loaded.predict_proba(designs), atol=1e-5
    )


def test_with_rare_positives_the_table_shows_what_accuracy_hides(tiny_budget, tmp_path):
    rng = np.random.default_rng(0)
    labels = (np.arange(2000) % 20 == 0).astype(int)
    task = make_task((rng.normal(size=(3, 3, 2000)) + labels).T.astype("f"), labels, Grid(3, 3))
    budget = dataclasses.replace(tiny_budget, baseline=StageLimits(100, 1e12, 100))
    runs = {
        name: tilenas.train(task, name, budget=budget, out=tmp_path)
        for name in ("majority", "svm-logistic", "mlp")
    }
    (majority,) = runs.pop("majority").values()
    assert (majority.test.accuracy, majority.test.balanced_accuracy) == (0.95, 0.5)
    for ((run_directory, record),) in (run.items() for run in runs.values()):
        assert record.test.balanced_accuracy > 0.8
        # Training was balanced, but the probabilities are back at the class priors.
        assert tilenas.load_model(run_directory).predict_proba(task.test.designs)[
            :, 1
        ].mean() == pytest.approx(0.05, abs=0.03)


def test_cross_validation_holds_out_every_row_once_with_the_same_class_priors(tiny_budget, tmp_path):
    task = make_brightness_task()
    (record,) = tilenas.train(task, "svm-linear", folds=5, budget=tiny_budget, out=tmp_path).values()
    assert [[sum(row) for row in fold.confusion] for fold in record.folds] == [[34, 34]] * 5
    assert min(fold.accuracy for fold in record.folds) > 0.8
    with pytest.raises(InputError, match="100 folds need 100 distinct designs"):
        tilenas.train(
            make_brightness_task(count=200), "majority", folds=100, budget=tiny_budget, out=tmp_path
        )


def test_a_stored_model_with_foreign_objects_is_refused(tiny_budget, tmp_path):
    import skops.io

    (run_directory,) = tilenas.train(make_brightness_task(), "majority", budget=tiny_budget, out=tmp_path)
    skops.io.dump({"estimator": make_brightness_task}, run_directory / "model.skops")
    with pytest.raises(InputError, match="cannot be opened safely"):
        tilenas.load_model(run_directory)

"""Each kind of target, from training to the files that users get."""

import csv
import dataclasses
import itertools
import json

import numpy as np
import onnxruntime
import pytest
import torch

import tilenas
from tilenas import InputError
from tilenas.core.budget import StageLimits
from tilenas.export import export
from tilenas.predict import predict
from tilenas.training import checkpoint
from tilenas.training.cuda_graphs import CudaGraphStep

RNG = np.random.default_rng(0)
DESIGNS = RNG.integers(0, 2, (900, 4, 4)).astype(np.uint8)
FILL, TOP = DESIGNS.mean((1, 2)), DESIGNS[:, :2].mean((1, 2))
FREQUENCIES = np.linspace(2, 12, 24)
REFLECTION = 1 - 0.9 / (1 + 1j * (FREQUENCIES - 2 - 10 * FILL[:, None]) / 4)
CASES = {
    "one output": (1e10 * (3 + FILL), {"units": ["Pa"], "target": "regression"}),
    "columns": (np.c_[1e-9 * TOP, np.full(900, 7e-9), np.exp(14 * FILL)], {}),
    "spectrum": (abs(REFLECTION), {"frequencies": [2, 12], "spectrum": "reflection", "target": "regression"}),
    "complex": (REFLECTION, {"frequencies": [2, 12]}),
    "multilabel": (np.c_[FILL > 0.5, TOP > 0.5, TOP < 0.3], {"target": "multilabel"}),
}
MLP = {"name": "mlp", "hidden": [32], "learning_rates": [1e-2]}


def make_task(case, row_count=900):
    labels, options = CASES[case]
    return tilenas.from_arrays(
        DESIGNS[:row_count], labels[:row_count], symmetries=["mirror-left-right"], **options
    )


def get_skill(record):
    return getattr(record.test, "macro_f1", None) or record.test.r2


@pytest.fixture(scope="module")
def budget(tiny_budget):
    limits = StageLimits(400, 1e12, 100)
    return dataclasses.replace(tiny_budget, baseline=limits, trees=15, candidates=1, augmented_rows=600)


def train(task, model, budget, out, **arguments):
    ((run_directory, record),) = tilenas.train(task, model, budget=budget, out=out, **arguments).items()
    return run_directory, record


@pytest.mark.parametrize("case", CASES)
def test_a_network_learns_and_its_exports_reproduce_predict(case, budget, tmp_path):
    task = make_task(case)
    run_directory, record = train(task, MLP, budget, tmp_path)
    assert get_skill(record) > 0.8
    designs = task.test.designs.astype(np.float32)
    np.save(tmp_path / "new.npy", designs)
    decoded = tilenas.load_model(run_directory).decode(designs)
    with predict(run_directory, tmp_path / "new.npy", out=tmp_path).open() as file:
        columns = np.array(list(csv.reader(file))[1:], float)[:, 1:]
    offset = decoded.shape[1] * (case == "multilabel")
    session = onnxruntime.InferenceSession(export(run_directory, "onnx", tmp_path))
    program = torch.export.load(export(run_directory, "pt2", tmp_path)).module()
    for outputs in (
        columns[:, offset : offset + decoded.shape[1]],
        session.run(None, {"designs": designs})[0],
        program(torch.from_numpy(designs)).detach().numpy(),
    ):
        assert (abs(outputs - decoded) <= 1e-4 * abs(decoded).max(0)).all()
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["tilenas.json"])
    assert metadata.get("outputs", metadata.get("labels")) == list(task.target.output_names)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "space"), [("one output", "lattice"), ("spectrum", "darts"), ("multilabel", "darts")]
)
def test_an_interrupted_search_resumes_to_the_same_result(case, space, budget, tmp_path, monkeypatch):
    arguments = {"task": make_task(case), "space": space, "budget": budget}
    ((reference, expected),) = tilenas.search(**arguments, out=tmp_path / "uninterrupted").items()
    monkeypatch.setattr(checkpoint, "CHECKPOINT_INTERVAL_SECONDS", 0)
    calls, take_step = itertools.count(1), CudaGraphStep.__call__
    interrupted_calls = [3, 20, 42, 43]  # the last two come after batch norm is frozen

    def step_or_interrupt(self):
        take_step(self)
        if next(calls) in interrupted_calls:
            raise KeyboardInterrupt

    monkeypatch.setattr(CudaGraphStep, "__call__", step_or_interrupt)
    for _ in interrupted_calls:
        with pytest.raises(KeyboardInterrupt):
            tilenas.search(**arguments, out=tmp_path / "interrupted")
    ((resumed, record),) = tilenas.search(**arguments, out=tmp_path / "interrupted").items()
    assert (record.test, record.curve) == (expected.test, expected.curve)
    assert (resumed / "weights.safetensors").read_bytes() == (reference / "weights.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("model", "case"),
    [
        *itertools.product(["forest", "boosted-trees", "ridge", "svm-linear", "svm-rbf"], ["one output"]),
        *itertools.product(["forest", "svm-linear", "ridge"], ["spectrum", "multilabel"]),
        ({"name": "svm-rbf", "exact_rows": 100, "landmarks": 100}, "columns"),
    ],
    ids=str,
)
def test_a_scikit_learn_baseline_learns_and_reloads(model, case, budget, tmp_path):
    task = make_task(case)
    run_directory, record = train(task, model, budget, tmp_path)
    loaded = tilenas.load_model(run_directory)
    assert get_skill(record) > 0.5
    assert (
        task.target.score(loaded.predict(task.test.designs), task.test.labels, loaded.decoder) == record.test
    )


@pytest.mark.slow
def test_the_control_and_the_large_networks_fit_a_spectrum(budget, tmp_path):
    baselines = ["resnet18s", "squeezenet1s", "sutd-cell"]
    short_budget = dataclasses.replace(budget, baseline=StageLimits(8, 1e12, 100))
    task = make_task("spectrum", 300)
    runs = tilenas.run(task, budget=short_budget, baselines=baselines, control=True, out=tmp_path)
    assert {record.model for record in runs.values()} == {"lattice/gaea", "lattice/random", *baselines}
    for run_directory, record in runs.items():
        errors = tilenas.load_model(run_directory).predict(task.test.designs) - task.test.labels
        assert np.square(errors).mean() == pytest.approx(record.test.mse, rel=1e-3)


def test_the_mean_baseline_predicts_the_mean_of_a_skewed_and_of_a_constant_column(budget, tmp_path):
    task = make_task("columns")
    predictions = tilenas.load_model(train(task, "mean", budget, tmp_path)[0]).predict(DESIGNS[:2])
    assert task.target.scaling.stretch[2] > 0 and (predictions[:, 1] == 7e-9).all()
    np.testing.assert_allclose(predictions[0], task.train.labels.mean(0), rtol=1e-5)


@pytest.mark.parametrize(("model", "case"), [("majority", "columns"), ("svm-logistic", "spectrum")])
def test_a_classifier_is_refused_on_a_regression(model, case, budget, tmp_path):
    with pytest.raises(InputError, match=f"{model} cannot predict"):
        train(make_task(case), model, budget, tmp_path)


def test_the_unit_of_the_response_does_not_change_the_fit(budget, tmp_path):
    tasks = [
        tilenas.from_arrays(DESIGNS, factor * FILL, target="regression") for factor in (1, 2.0**33, 2.0**-30)
    ]
    scores = [train(task, MLP, budget, tmp_path)[1].test for task in tasks]
    assert [each.r2 for each in scores] == pytest.approx([scores[0].r2] * 3)
    assert scores[1].mse == pytest.approx(scores[0].mse * 2.0**66)


def test_scores_match_scikit_learn_and_intervals_cover_nine_rows_in_ten(budget, tmp_path):
    from sklearn import metrics

    designs = RNG.integers(0, 2, (20_000, 6, 6))
    labels = np.c_[designs.sum((1, 2)), 100 * designs[:, 0, 0]] + RNG.standard_t(5, (20_000, 2))
    task = tilenas.from_arrays(designs, labels, split=np.arange(20_000) % 3)
    run_directory, record = train(task, "ridge", budget, tmp_path)
    model, true = tilenas.load_model(run_directory), task.test.labels
    predicted, (lower, upper) = model.predict(task.test.designs), model.predict_interval(task.test.designs)
    assert record.test.mse == pytest.approx(metrics.mean_squared_error(true, predicted))
    assert record.test.mae == pytest.approx(metrics.mean_absolute_error(true, predicted))
    assert record.test.r2 == pytest.approx(metrics.r2_score(true, predicted))
    assert ((lower <= true) & (true <= upper)).mean(0) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("model", ["ridge", MLP], ids=["ridge", "mlp"])
def test_a_mirror_negates_the_predicted_cross_polar_reflection(model, budget, tmp_path):
    task = tilenas.load_task("sim-rdn", {"samples": 118, "target": "regression", "quantity": "reflection"})
    designs, signs = task.test.designs, np.repeat([1, -1], 256)
    np.testing.assert_allclose(task.labeller(designs[:, ::-1]), task.test.labels * signs, atol=1e-4)
    trained = tilenas.load_model(train(task, model, budget, tmp_path)[0])
    assert abs(trained.predict(designs)[:, 256:]).max() > 0
    np.testing.assert_allclose(trained.predict(designs[:, ::-1]), trained.predict(designs) * signs, atol=1e-5)


def test_evaluate_matches_columns_by_name_and_refuses_other_outputs(budget, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("train.npz", x=DESIGNS[:500], fill=FILL[:500], top=TOP[:500])
    np.savez("new.npz", x=DESIGNS[500:], top=TOP[500:], fill=FILL[500:], other=TOP[500:])
    run_directory, _ = train("train.npz", "ridge", budget, "runs", data={"labels": "fill,top"})
    (record,) = tilenas.evaluate(run_directory, "new.npz", data={"labels": "top,fill"}).values()
    assert record.test.r2 > 0.99 and record.test.size + record.excluded_rows == 400
    with pytest.raises(InputError, match=r"the model predicts fill, top; new.npz has fill, other"):
        tilenas.evaluate(run_directory, "new.npz", data={"labels": "fill,other"})


def test_the_regressor_keeps_the_shape_and_the_units_of_y(budget):
    labels = np.c_[1e10 * FILL, TOP]
    limits = StageLimits(100, 1e12, 100)
    model = tilenas.SearchRegressor(budget=dataclasses.replace(budget, training=limits)).fit(DESIGNS, labels)
    lower, upper = model.predict_interval(DESIGNS)
    assert model.score(DESIGNS, labels) > 0.8 and model.predict(DESIGNS).shape == labels.shape
    assert ((lower < labels) & (labels < upper)).mean() > 0.8

"""The rows of a user's file on which a trained model is scored."""

from pathlib import Path

import numpy as np
import pytest

from tilenas import load_task
from tilenas.datasets.user.evaluation import read_evaluation_rows
from tilenas.datasets.user.inputs import list_input_files
from tilenas.utils.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.integers(2, size=(90, 3, 5), dtype=np.uint8)
Y = np.arange(len(X)) % 3
SPECTRA = RNG.random((len(X), 37))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_training_task(labels, /, **options):
    np.savez("train.npz", x=X, y=labels, f=np.linspace(2e9, 12e9, 37))
    return load_task("train.npz", options)


def read_new_rows(task, options=None, **arrays):
    np.savez("new.npz", **arrays)
    options = options or {}
    return read_evaluation_rows("new.npz", task.source | options, task.grid, task.target, options.keys())


def test_a_file_is_read_whole_unless_it_names_test_rows():
    task = load_training_task(Y, designs="x", labels="y")
    rows, is_test = read_new_rows(task, cells=X[:4].reshape(4, -1), kind=[2, 2, 2, 2])
    assert np.array_equal(rows.designs, X[:4]) and rows.labels.tolist() == [2] * 4 and not is_test
    rows, is_test = read_new_rows(task, x=X, y=Y, is_test=np.arange(len(X)) >= 80)
    assert np.array_equal(rows.labels, Y[80:]) and is_test
    rows, _ = read_new_rows(task, x_test=np.ones((4, 6, 6)), y_test=Y[:4])
    assert rows.designs.shape == (4, 6, 6)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (RNG.normal(size=len(X)) * 1e-7, {"quantiles": [0.3, 0.7]}),
        (RNG.normal(size=len(X)) * 1e11, {"quantiles": [0.5]}),
        (SPECTRA, {"spectrum": "peak"}),
        (SPECTRA, {"spectrum": "peak", "frequencies": "f", "quantiles": [0.3, 0.5, 0.7]}),
        (SPECTRA, {"spectrum": "reflection", "frequencies": [2, 12], "thresholds": [8.53]}),
    ],
)
def test_new_labels_are_binned_at_the_boundaries_of_the_run(labels, options):
    task = load_training_task(labels, **options)
    expected = {
        design.tobytes(): label
        for split in task.splits.values()
        for design, label in zip(split.designs, split.labels, strict=True)
    }
    for count in (4, len(X)):
        rows, _ = read_new_rows(task, x=X[:count], y=labels[:count])
        assert rows.labels.tolist() == [expected[design.tobytes()] for design in X[:count]]


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"x": X, "y": Y + 1}, {}, "row 2 .* class '3'; the model's classes are 0, 1, 2"),
        ({"x": 2 * X, "y": Y}, {}, "expected 0, 1"),
        ({"x": np.stack([X, X], 1), "y": Y}, {}, "2 channels, but the model takes 1"),
        ({"x": X, "y": Y}, {"labels": "typo"}, "no array 'typo'"),
        ({"x": X, "y": Y}, {"quantiles": [0.5]}, "not ranges of a response"),
    ],
)
def test_rows_that_do_not_fit_the_model_are_refused(arrays, options, message):
    with pytest.raises(InputError, match=message):
        read_new_rows(load_training_task(Y), options, **arrays)


def test_the_labels_file_of_the_run_is_not_paired_with_new_designs():
    np.save("x.npy", X)
    np.save("y.npy", Y)
    task = load_task("x.npy", {"labels": "y.npy"})
    assert np.array_equal(read_new_rows(task, x=X, y=Y[::-1])[0].labels, Y[::-1])
    assert np.array_equal(read_evaluation_rows("x.npy", task.source, task.grid, task.target, ())[0].labels, Y)


def test_input_files_are_listed():
    source = {"name": "a.npz", "labels": "y.csv", "frequencies": "f", "channel_files": ["b.npy"]}
    assert list_input_files(source) == [Path("a.npz"), Path("y.csv"), Path("b.npy")]
    assert list_input_files({"name": "m1", "samples": 100}) == []

import csv
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.io

import tilenas
from tilenas.cli import main
from tilenas.datasets.user.readers import arrays
from tilenas.predict import predict
from tilenas.utils.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.integers(2, size=(150, 3, 5))
FLAT = X.reshape(len(X), -1)
NAMES = np.array(["-1", "=cmd()", 'très "dur",\r@x'])
Y = NAMES[X[:, 0, 0] + X[:, 2, 4]]


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_budget):
    out, task = tmp_path_factory.mktemp("runs"), tilenas.from_arrays(X, Y)
    return {
        model: next(iter(tilenas.train(task, model, budget=tiny_budget, out=out)))
        for model in ("forest", "mlp")
    }


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["forest", "mlp"])
def test_the_csv_holds_predictions_with_formulas_escaped(runs, tmp_path, monkeypatch, name):
    monkeypatch.setattr(arrays, "CELLS_PER_BLOCK", 600)
    np.save(tmp_path / "new.npy", X)
    output_path = predict(runs[name], tmp_path / "new.npy", out=tmp_path)
    assert output_path == tmp_path / "new-predictions.csv"
    header, *rows = read_csv_rows(output_path)
    model = tilenas.load_model(runs[name])
    assert header == ["row", "label", *(f"p({name})" for name in NAMES)]
    assert [row[0] for row in rows] == list(map(str, range(len(X))))
    assert [row[1] for row in rows] == [["-1", "'=cmd()", NAMES[2]][label] for label in model.predict(X)]
    assert np.array([row[2:] for row in rows], float) == pytest.approx(model.predict_proba(X), abs=1e-6)


FILES = {
    "labelled.npz": lambda path: np.savez(path, x=X.astype(float), y=Y, other=np.zeros((4, 9, 9))),
    "split.npz": lambda path: np.savez(path, x_train=X[:100], y_train=Y[:100], x_test=X[100:]),
    "flat.npy": lambda path: np.save(path, FLAT),
    "rows-last.mat": lambda path: scipy.io.savemat(path, {"cells": X.transpose(1, 2, 0)}),
    "bare.txt": lambda path: np.savetxt(path, FLAT),
    "one-hot.txt": lambda path: np.savetxt(path, np.c_[FLAT, np.eye(3)[np.arange(len(X)) % 3]]),
    "blank-labels.csv": lambda path: pd.DataFrame(FLAT).add_prefix("p").assign(label=None).to_csv(path),
    "digits.txt": lambda path: path.write_text("\n".join("".join(map(str, row)) for row in FLAT)),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_predictions(runs, tmp_path, name):
    FILES[name](tmp_path / name)
    rows = read_csv_rows(predict(runs["mlp"], tmp_path / name, out=tmp_path))[1:]
    expected = tilenas.load_model(runs["mlp"]).predict_proba(X)
    assert np.array([row[2:] for row in rows], float) == pytest.approx(expected, abs=1e-6)


def test_a_single_design_is_predicted(runs, tmp_path):
    np.save(tmp_path / "one.npy", X[0])
    np.savetxt(tmp_path / "one.txt", FLAT[:1])
    first, second = (
        read_csv_rows(predict(runs["mlp"], tmp_path / name, out=tmp_path)) for name in ("one.npy", "one.txt")
    )
    assert len(first) == 2 and first == second


def test_a_file_is_read_like_the_training_file(tmp_path, tiny_budget, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("first.txt", np.c_[X[:, 1, 1], FLAT], "%d")
    np.savetxt("bare.txt", FLAT, "%d")
    [run] = tilenas.train("first.txt", "mlp", data={"labels": "0", "shape": [3, 5]}, budget=tiny_budget)
    assert main(["predict", str(run), "first.txt"]) == main(["predict", str(run), "bare.txt"]) == 0
    assert read_csv_rows(tmp_path / "first-predictions.csv") == read_csv_rows(
        tmp_path / "bare-predictions.csv"
    )
    with pytest.raises(InputError, match="holds your data"):
        predict(run, "bare.txt", out="first.txt")


def replace_cell(value):
    designs = X.astype(float)
    designs[140, 1, 2] = value
    return designs


@pytest.mark.parametrize(
    ("designs", "options", "message"),
    [
        (replace_cell(2), {}, r"row 140 .* has 2 in cell \(1, 2\); expected 0, 1"),
        (replace_cell(0.5), {}, "row 140 .* has 0.5"),
        (replace_cell(np.nan), {}, "row 140 .* nan"),
        (X.transpose(0, 2, 1), {}, "are 5x3, but the model takes 3x5"),
        (X, {"quantiles": [0.5]}, "unknown predict data setting 'quantiles'"),
    ],
)
def test_an_error_preserves_the_existing_output(runs, tmp_path, monkeypatch, designs, options, message):
    monkeypatch.setattr(arrays, "CELLS_PER_BLOCK", 600)
    np.save(tmp_path / "new.npy", designs)
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(InputError, match=message):
        predict(runs["mlp"], tmp_path / "new.npy", out=tmp_path / "out.csv", data=options)
    assert (tmp_path / "out.csv").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_neither_the_input_nor_the_model_is_overwritten(runs, tmp_path):
    np.savetxt(tmp_path / "new.csv", FLAT)
    for out in (tmp_path / "new.csv", runs["forest"] / "model.skops"):
        with pytest.raises(InputError, match="choose another --out"):
            predict(runs["mlp"], tmp_path / "new.csv", out=out)


def test_memory_does_not_grow_with_the_file(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CELLS_PER_BLOCK", 15_000)
    peaks = []
    for copies in (20, 200):
        np.savez(tmp_path / "many.npz", x=np.tile(X, (copies, 1, 1)))
        tracemalloc.start()
        predict(runs["mlp"], tmp_path / "many.npz", out=tmp_path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]

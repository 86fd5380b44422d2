"""`evaluate` scores every unseen row, and no other."""

import json
import logging
import shutil

import numpy as np
import pytest

import tilenas
from tilenas import InputError
from tilenas.predict import predict

RNG = np.random.default_rng(0)
DESIGNS = RNG.integers(0, 2, (1200, 8, 8)).astype(np.uint8)
COIN_FLIPS = RNG.integers(0, 2, 1200)
BUDGET = {"name": "smoke", "trees": 10}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("first.npz", x=DESIGNS[:400], y=COIN_FLIPS[:400])


def train_forest(task="first.npz", **data):
    (run_directory,) = tilenas.train(task, "forest", data=data, budget=BUDGET)
    return run_directory


def evaluate(run_directory, task, **data):
    (record,) = tilenas.evaluate(run_directory, task, data=data, out="scores").values()
    return record


def remove_fitted_keys(run_directory):
    """Make the run look like one of version 0.1.0."""
    (run_directory / "fitted_keys.npz").unlink()
    record = json.loads((run_directory / "record.json").read_text())
    del record["task"]["working_directory"]
    (run_directory / "record.json").write_text(json.dumps(record))


def test_training_rows_in_a_grown_file_are_left_out(caplog):
    run_directory = train_forest()
    np.savez("grown.npz", x=DESIGNS[:600], y=COIN_FLIPS[:600])
    with caplog.at_level(logging.WARNING, "tilenas"):
        record = evaluate(run_directory, "grown.npz")
    assert record.test.size == 200 + 60 and record.test.balanced_accuracy < 0.6
    assert record.excluded_rows == 340 and "left out 340 of 600 rows" in caplog.text
    assert (run_directory / "fitted_keys.npz").stat().st_size <= 8 * 340 + 1000


@pytest.mark.parametrize("declared_in", ["training", "evaluation"])
def test_symmetric_copies_of_training_rows_are_left_out(declared_in):
    symmetries = {"symmetries": ["mirror-up-down", "shift"], "periodic": True}
    run_directory = train_forest(**symmetries if declared_in == "training" else {})
    np.savez("moved.npz", x=np.roll(DESIGNS[:400, ::-1], 3, 2), y=COIN_FLIPS[:400])
    record = evaluate(run_directory, "moved.npz", **symmetries if declared_in == "evaluation" else {})
    assert (record.test.size, record.excluded_rows) == (60, 340)


def test_a_larger_sample_of_a_built_in_task_is_scored_on_unseen_rows_only():
    run_directory = train_forest("m2-ii", samples=1000)
    larger = tilenas.load_task("m2-ii", {"samples": 2000})
    fitted = tilenas.load_task("m2-ii", {"samples": 1000})
    seen = {design.tobytes() for rows in (fitted.train, fitted.validation) for design in rows.designs}
    unseen_count = sum(design.tobytes() not in seen for design in larger.test.designs)
    record = evaluate(run_directory, "m2-ii", samples=2000)
    assert record.test.size == unseen_count < len(larger.test)
    assert record.task.hash != larger.hash


def test_a_file_of_training_rows_alone_is_refused():
    run_directory, task = train_forest(), tilenas.load_task("first.npz")
    np.savez("seen.npz", x=task.train.designs, y=task.train.labels)
    with pytest.raises(InputError, match="trained or tuned on all 280 rows"):
        evaluate(run_directory, "seen.npz")


def test_a_run_without_keys_rebuilds_them_from_any_directory_or_says_so(tmp_path, monkeypatch, caplog):
    run_directory = train_forest().absolute()
    remove_fitted_keys(run_directory)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    np.savez("grown.npz", x=DESIGNS[:600], y=COIN_FLIPS[:600])
    assert evaluate(run_directory, "grown.npz").excluded_rows == 340
    (tmp_path / "first.npz").unlink()
    with caplog.at_level(logging.WARNING, "tilenas"):
        assert evaluate(run_directory, "grown.npz").excluded_rows is None
    assert "could not be checked" in caplog.text


@pytest.mark.parametrize(("row_count", "labels"), [(500, COIN_FLIPS[400:900]), (4, [1, 1, 1, 1])])
def test_a_file_without_a_split_is_scored_whole(row_count, labels):
    np.savez("holdout.npz", x=DESIGNS[400 : 400 + row_count], y=labels)
    record = evaluate(train_forest(), "holdout.npz")
    assert [sum(row) for row in record.test.confusion] == np.bincount(labels, minlength=2).tolist()
    assert tilenas.leaderboard.leaderboard("scores")[0].test_size == row_count


def test_a_file_with_test_rows_is_scored_on_those_and_shares_their_table():
    np.savez("own.npz", x=DESIGNS[400:], y=COIN_FLIPS[400:], split=np.arange(800) % 3)
    record = evaluate(train_forest(), "own.npz")
    assert record.test.size == 266 and record.task.hash == tilenas.load_task("own.npz").hash


@pytest.mark.parametrize("options", [{"thresholds": [30.5]}, {"quantiles": [0.3, 0.6]}])
def test_a_response_is_cut_at_the_boundaries_of_the_run(options):
    response = DESIGNS.sum((1, 2)) + np.random.default_rng(1).random(1200)
    np.savez("response.npz", x=DESIGNS[:400], y=response[:400])
    np.savez("shifted.npz", x=DESIGNS[400:], y=response[400:] + 2)
    boundaries = options.get("thresholds") or np.quantile(
        response[:400], options["quantiles"], method="higher"
    )
    record = evaluate(train_forest("response.npz", **options), "shifted.npz")
    expected = np.bincount(np.searchsorted(boundaries, response[400:] + 2))
    assert [sum(row) for row in record.test.confusion] == expected.tolist()


def test_a_built_in_task_is_cut_at_the_frequency_of_the_run():
    run_directory = train_forest("sim-rdn", samples=600, thresholds=[11.2])
    record = evaluate(run_directory, "sim-plr", samples=600)
    assert record.task.classes == tilenas.Record.load(run_directory).task.classes


@pytest.mark.parametrize("route", ["parent", "symbolic link", "hard link", "moved project", "run outside"])
def test_training_data_is_never_overwritten(route, tmp_path, monkeypatch):
    project = tmp_path / "project"
    project.mkdir()
    monkeypatch.chdir(project)
    np.savetxt("data.csv", np.c_[DESIGNS.reshape(-1, 64), COIN_FLIPS + 2][:200], "%d", ",")
    np.save(tmp_path / "new.npy", DESIGNS[200:210])
    out = "../runs" if route == "run outside" else "runs"
    tilenas.train("data.csv", "majority", budget="smoke", out=out)
    monkeypatch.chdir(tmp_path)
    if route == "moved project":
        project = shutil.move(project, tmp_path / "renamed")
    target = project / "data.csv"
    content = target.read_bytes()
    if route.endswith("link"):
        target = tmp_path / "link.csv"
        (target.symlink_to if route == "symbolic link" else target.hardlink_to)(project / "data.csv")
    with pytest.raises(InputError, match="holds your data"):
        predict(project / out, "new.npy", out=target)
    assert target.read_bytes() == content

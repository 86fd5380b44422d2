import dataclasses
import errno
import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from small_runs import SMALL_RUN_OPTIONS
from synthetic_tasks import make_brightness_task
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tilenas
from tilenas.core.budget import StageLimits
from tilenas.training import checkpoint
from tilenas.training.cuda_graphs import CudaGraphStep
from tilenas.utils.errors import InputError


def read_results(out):
    """Everything that runs stored, apart from clock readings."""
    stored = {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("weights.safetensors")}
    for path in out.rglob("record.json"):
        record = json.loads(path.read_text())
        stored[str(path.relative_to(out))] = record | {"seconds": None, "predict_seconds": None}
    assert stored
    return stored


@pytest.fixture(scope="module")
def uninterrupted_run_directory(tiny_budget, tmp_path_factory):
    out = tmp_path_factory.mktemp("uninterrupted")
    tilenas.search(make_brightness_task(), space="darts", strategy="darts", budget=tiny_budget, out=out)
    return out


def test_a_repeatedly_interrupted_run_ends_as_the_uninterrupted_one(
    uninterrupted_run_directory, tiny_budget, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_INTERVAL_SECONDS", 0)
    calls, take_step = itertools.count(1), CudaGraphStep.__call__
    interrupted_calls = [4, 12, 15, 23, 45]  # in the search, in both candidates and in the training

    def step_or_interrupt(self):
        take_step(self)
        if next(calls) in interrupted_calls:
            raise KeyboardInterrupt

    monkeypatch.setattr(CudaGraphStep, "__call__", step_or_interrupt)
    arguments = {"space": "darts", "strategy": "darts", "budget": tiny_budget, "out": tmp_path}
    for _ in interrupted_calls:
        with pytest.raises(KeyboardInterrupt):
            tilenas.search(make_brightness_task(), **arguments)
    (run_directory,) = tilenas.search(make_brightness_task(), **arguments)
    assert read_results(tmp_path) == read_results(uninterrupted_run_directory)
    assert (
        next(calls) <= (2 * 4 + 2 * 3 + 30) + 2 * len(interrupted_calls) + 1
    )  # only an interrupted step is taken twice
    assert not (run_directory / "unfinished").exists()


def test_weights_in_another_memory_layout_continue_exactly(tiny_budget, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_INTERVAL_SECONDS", 0)
    model = {"name": "squeezenet1s", "optimizer": "adamw", "learning_rates": [1e-3], "batch_size": 8}
    budget = dataclasses.replace(tiny_budget, baseline=StageLimits(4, 1e12, 1))
    calls, take_step = itertools.count(1), CudaGraphStep.__call__

    def step_or_interrupt(self):
        take_step(self)
        if next(calls) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(CudaGraphStep, "__call__", step_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        tilenas.train(make_brightness_task(), model, budget=budget, out=tmp_path / "interrupted")
    for out in ("interrupted", "uninterrupted"):
        tilenas.train(make_brightness_task(), model, budget=budget, out=tmp_path / out)
    assert read_results(tmp_path / "interrupted") == read_results(tmp_path / "uninterrupted")


def test_a_full_disk_leaves_the_last_good_checkpoint(
    uninterrupted_run_directory, tiny_budget, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_INTERVAL_SECONDS", 0)
    writes, write_bytes = itertools.count(1), Path.write_bytes

    def write_until_disk_is_full(path, content):
        if next(writes) == 3:
            write_bytes(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_until_disk_is_full)
    arguments = {"space": "darts", "strategy": "darts", "budget": tiny_budget, "out": tmp_path}
    with pytest.raises(OSError, match="No space"):
        tilenas.search(make_brightness_task(), **arguments)
    (kept,) = tmp_path.rglob("*.safetensors")
    assert checkpoint.load_tensors(kept)[1]["step"] == 2
    tilenas.search(make_brightness_task(), **arguments)
    assert read_results(tmp_path) == read_results(uninterrupted_run_directory)


def test_tensorboard_holds_the_curves_the_architecture_weights_and_their_entropy(uninterrupted_run_directory):
    (curves,) = uninterrupted_run_directory.rglob("tensorboard")
    search, training = (EventAccumulator(str(curves / stage)).Reload() for stage in ("search", "training"))
    assert search.Scalars("entropy")[-1].value == pytest.approx(np.log(8), abs=0.01)
    assert sum(tag.endswith("/separable_3x3") for tag in search.Tags()["scalars"]) >= 14
    assert training.Scalars("validation_balanced_accuracy")[-1].step == 30


def test_a_genotype_repeats_its_result_and_carries_to_another_task(
    uninterrupted_run_directory, tiny_budget, tmp_path
):
    (genotype,) = uninterrupted_run_directory.rglob("genotype.json")
    (run_directory,) = tilenas.train(make_brightness_task(), str(genotype), budget=tiny_budget, out=tmp_path)
    assert (run_directory / "weights.safetensors").read_bytes() == (
        genotype.parent / "weights.safetensors"
    ).read_bytes()
    (other,) = tilenas.train(
        make_brightness_task(7, 4, 2, 3), str(genotype), budget=tiny_budget, out=tmp_path
    ).values()
    assert other.genotype == tilenas.Genotype.load(genotype) and len(other.test.confusion) == 3


def test_a_model_is_scored_on_another_task_without_training(uninterrupted_run_directory, tmp_path):
    model, larger = tilenas.load_model(uninterrupted_run_directory), make_brightness_task(count=1000, seed=1)
    (record,) = tilenas.evaluate(uninterrupted_run_directory, larger, out=tmp_path).values()
    assert record.test.errors == (model.predict(larger.test.designs) != larger.test.labels).sum()
    assert (record.model, record.task.hash) == ("darts/darts from synthetic", larger.hash)
    (wider,) = tilenas.evaluate(
        uninterrupted_run_directory, make_brightness_task(8, 8), out=tmp_path
    ).values()
    assert wider.test.accuracy > 0.7
    with pytest.raises(InputError, match="has 0, 1, 2"):
        tilenas.evaluate(uninterrupted_run_directory, make_brightness_task(classes=3), out=tmp_path)


def test_a_finished_run_is_reused_and_any_change_starts_another(tiny_budget, tmp_path):
    task = make_brightness_task()
    (run_directory,) = tilenas.train(task, "mlp", budget=tiny_budget, out=tmp_path)
    modification_times = {path: path.stat().st_mtime_ns for path in run_directory.rglob("*")}
    changed = dataclasses.replace(task, train=task.train.take(slice(1, None)))
    variants = [
        (task, "mlp", 0),
        (changed, "mlp", 0),
        (task, "mlp", 1),
        (task, {"name": "mlp", "decay": 0.3}, 0),
    ]
    run_directories = [
        next(iter(tilenas.train(t, m, seed=s, budget=tiny_budget, out=tmp_path))) for t, m, s in variants
    ]
    assert run_directories[0] == run_directory and len(set(run_directories)) == 4
    assert modification_times == {path: path.stat().st_mtime_ns for path in run_directory.rglob("*")}


def test_two_processes_cannot_write_one_run(tiny_budget, tmp_path):
    (run_directory,) = tilenas.train(make_brightness_task(), "majority", budget=tiny_budget, out=tmp_path)
    (run_directory / "record.json").unlink()
    with FileLock(run_directory / ".lock"), pytest.raises(InputError, match="another process is writing"):
        tilenas.train(make_brightness_task(), "majority", budget=tiny_budget, out=tmp_path)


@pytest.mark.parametrize(
    "text", ["__import__('os').getcwd()", "[]", '{"format": "tilenas-genotype", "version": 1}']
)
def test_a_genotype_file_is_only_ever_parsed_as_data(text, tmp_path):
    (tmp_path / "genotype.json").write_text(text)
    with pytest.raises(InputError, match=r"not valid JSON|not a tilenas genotype|missing required field"):
        tilenas.train("m1", str(tmp_path / "genotype.json"), out=tmp_path)


def start_process(out, *arguments):
    """The command line in a process of its own, which takes a checkpoint at every step."""
    program = (
        "import tilenas.training.checkpoint as c, tilenas.cli; c.CHECKPOINT_INTERVAL_SECONDS = 0;"
        "raise SystemExit(tilenas.cli.main())"
    )
    command = [sys.executable, "-c", program, *arguments, *SMALL_RUN_OPTIONS, "--out", str(out)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("space", ["lattice", "darts"])
def test_one_seed_gives_one_result_in_any_process_however_often_it_is_killed(space, tmp_path):
    arguments = ("run", "m2-ii", "--space", space, "--control", "--baselines", "forest,mlp")
    assert start_process(tmp_path / "uninterrupted", *arguments).wait() == 0
    signals_by_file = {
        "*gaea*/unfinished/search/checkpoint*": 2,
        "*gaea*/unfinished/search.json": 9,
        "*gaea*/unfinished/candidate-2/checkpoint*": 15,
        "*gaea*/unfinished/training/checkpoint*": 9,
        "*random*/unfinished/candidate-2/checkpoint*": 9,
        "*random*/unfinished/training/checkpoint*": 2,
        "forest*/unfinished/tuning.json": 9,
        "mlp*/unfinished/learning-rate*.json": 15,
    }
    for pattern, signal in signals_by_file.items():
        process = start_process(tmp_path / "interrupted", *arguments)
        while not any((tmp_path / "interrupted" / "m2-ii").glob(pattern)):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.002)
        process.send_signal(signal)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (-9 if signal == 9 else 130)
    assert start_process(tmp_path / "interrupted", *arguments).wait() == 0
    assert read_results(tmp_path / "interrupted") == read_results(tmp_path / "uninterrupted")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads VmHWM from /proc")
@pytest.mark.parametrize("space", ["lattice", "darts"])
def test_peak_memory_is_flat_over_epochs(space, tmp_path):
    # A child process inherits its parent's ru_maxrss, whereas VmHWM is reset by exec.
    program = (
        "import sys, tilenas; steps = int(sys.argv[1]);"
        "budget = {'name': 'smoke', 'samples': 600, 'candidates': 1, 'trial.steps': 2};"
        "budget |= {stage: {'steps': steps, 'epochs': 1000} for stage in ('search', 'training')};"
        "tilenas.search('m2-ii', space=sys.argv[2], budget=budget, out=sys.argv[3]);"
        "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    )
    _, short, long = (
        int(subprocess.check_output([sys.executable, "-c", program, str(steps), space, tmp_path]))
        for steps in (2, 15, 150)  # the first fills the caches
    )
    assert long < 1.1 * short

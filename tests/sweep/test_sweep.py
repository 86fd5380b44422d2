import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from paths import ROOT

import tilenas
from tilenas.cli import main
from tilenas.core.probe_result import ProbeResult
from tilenas.sweep import SweepError, sweep
from tilenas.sweep.executors import allocate_workers
from tilenas.sweep.jobs import plan_jobs
from tilenas.sweep.recipe import SweepRecipe, expand_setting
from tilenas.utils.errors import InputError
from tilenas.utils.recipes import build_from_settings, read_yaml

TASK = {"name": "m2-ii", "samples": 600}
PLUGIN = """
import dataclasses, os, signal, time
import tilenas

Majority = tilenas.BASELINES["majority"]

@tilenas.BASELINES.register("faulty")
@dataclasses.dataclass(frozen=True)
class Faulty(Majority):
    fault: str = "raise"

    def fit(self, data, context):
        if self.fault == "raise":
            raise RuntimeError(f"failed on {os.environ['NUMBA_NUM_THREADS']} threads")
        if self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "wait":
            (context.checkpoint_directory / f"pid-{os.getpid()}").touch()
            time.sleep(120)
        return super().fit(data, context)
"""


@pytest.fixture
def write_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plugin.py").write_text(PLUGIN)
    monkeypatch.setattr(tilenas.BASELINES, "entries", dict(tilenas.BASELINES.entries))
    monkeypatch.setattr("tilenas.cli.output.configure_progress", lambda: None)
    monkeypatch.setattr(logging.getLogger("tilenas"), "propagate", True)

    def write_file(**settings):
        defaults = {"tasks": [TASK], "models": ["majority"], "budget": "smoke"}
        Path("sweep.yaml").write_text(yaml.safe_dump(defaults | settings))
        return "sweep.yaml"

    return write_file


def test_each_expands_at_any_depth_and_lists_are_single_values():
    setting = {"a": {"each": [1, 2]}, "b": {"c": {"each": [[3, 4], {"each": [5]}]}}, "d": [6, 7]}
    assert expand_setting(setting) == [
        {"a": a, "b": {"c": c}, "d": [6, 7]} for a in (1, 2) for c in ([3, 4], 5)
    ]


def test_a_grid_has_one_job_for_each_distinct_run(tmp_path):
    grid = SweepRecipe(
        tasks=[TASK | {"k": {"each": [4, 5]}}],
        models=["m2-cnn-i", {"name": "m2-cnn-i", "hidden": {"each": [10, 100]}}],
        searches=[{}, {"control": True}],
        seeds=[0, 1],
    )
    jobs = plan_jobs(grid, tmp_path / "runs", "cpu")
    assert sorted(len(job.run_directories) for job in jobs) == [1] * 8 + [2] * 4
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((20, 8, 0, None, None), (8, 1)),
        ((2, 8, 0, None, None), (2, 4)),
        ((20, 8, 0, None, 4), (2, 4)),
        ((20, 8, 0, 3, None), (3, 2)),
        ((20, 8, 2, None, None), (2, 4)),
        ((20, 2, 0, None, 4), (1, 4)),
    ],
)
def test_cores_are_divided_among_workers(arguments, expected):
    assert allocate_workers(*arguments) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": [1]}, "did you mean seeds"),
        ({"seeds": [0, -1]}, "seed must"),
        ({"seeds": ["a"]}, "seeds must be"),
        ({"models": []}, "at least one"),
        ({"models": ["majority", "forrest"]}, "did you mean forest"),
        ({"models": [{"name": "m2-cnn-i", "hiden": 3}]}, "did you mean hidden"),
        ({"models": [{"name": "m2-cnn-i", "hidden": [3, 4]}]}, "hidden must be int"),
        ({"models": [{"name": "m2-cnn-i", "hidden": {"each": 3}}]}, "list of values"),
        ({"searches": [{"stratgy": "gaea"}]}, "did you mean strategy"),
        ({"searches": [{"space": "latice"}]}, "did you mean lattice"),
        ({"tasks": [TASK, {"name": "m2-i", "k": 9}]}, "3 to 8"),
        ({"budget": "quik"}, "did you mean quick"),
    ],
)
def test_a_typo_is_rejected_before_anything_starts(write_recipe, settings, message):
    with pytest.raises(InputError, match=message):
        sweep(write_recipe(**settings))
    assert not Path("runs").exists()


def test_bad_options_are_rejected(write_recipe, monkeypatch):
    monkeypatch.setenv("PATH", "")
    for options, message in [
        ({"workers": 0}, "workers"),
        ({"sbatch": {"time": 5}}, "need --slurm"),
        ({"slurm": True}, "sbatch is not on the PATH"),
    ]:
        with pytest.raises(InputError, match=message):
            sweep(write_recipe(), **options)


def test_a_finished_run_starts_no_job(write_recipe, caplog):
    records = tilenas.train(TASK, "majority", budget="smoke")
    assert sweep(write_recipe()) == records
    with caplog.at_level(logging.INFO, "tilenas"):
        assert sweep(write_recipe(seeds=[0, 1]), dry_run=True) == records
    assert caplog.text.count("would run") == 1
    assert not Path("runs/sweep-logs").exists()


def test_a_run_of_another_tilenas_version_is_not_finished(write_recipe, monkeypatch):
    records = tilenas.train(TASK, "majority", budget="smoke")
    assert sweep(write_recipe(), dry_run=True) == records
    monkeypatch.setattr(tilenas, "__version__", "99.0.0")
    assert sweep(write_recipe(), dry_run=True) == {}


@pytest.fixture
def without_env_and_sigusr2(tmp_path, monkeypatch):
    """As on Windows, neither this process nor its children have the `env` program or SIGUSR2."""
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    (site_directory / "sitecustomize.py").write_text("import signal; vars(signal).pop('SIGUSR2', None)")
    monkeypatch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(site_directory))
    monkeypatch.delattr(signal, "SIGUSR2", raising=False)


@pytest.mark.slow
def test_one_failure_does_not_stop_the_rest(write_recipe, without_env_and_sigusr2):
    path = write_recipe(models=["faulty", "majority"], plugins=["plugin.py"], probe_walks=5)
    with pytest.raises(SweepError, match=r"1 of 2 jobs failed.*RuntimeError: failed on 3 threads") as caught:
        sweep(path, workers=2, threads=3)
    ((run, record),) = caught.value.records.items()
    assert record.model == "majority"
    assert ProbeResult.load(run).walks == 5


@pytest.mark.slow
def test_a_killed_job_is_reported_and_the_next_one_runs(write_recipe, capsys):
    models = [{"name": "faulty", "fault": {"each": ["kill", "none"]}}]
    assert main(["sweep", write_recipe(models=models, plugins=["plugin.py"]), "--workers", "1"]) == 1
    assert "cancelled or killed" in capsys.readouterr().err
    assert len(list(Path("runs").rglob("record.json"))) == 1
    assert len(list(Path("runs/sweep-logs").glob("*.out"))) == 2


@pytest.mark.slow
def test_stopping_a_sweep_ends_its_jobs_with_one_line(write_recipe):
    path = write_recipe(models=[{"name": "faulty", "fault": "wait"}], plugins=["plugin.py"])
    with subprocess.Popen(
        [sys.executable, "-m", "tilenas", "sweep", path], stderr=subprocess.PIPE
    ) as process:
        while not (markers := list(Path().rglob("pid-*"))):
            assert process.poll() is None
            time.sleep(0.1)
        process.terminate()
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int(markers[0].name.removeprefix("pid-")), 0)


@pytest.mark.parametrize("path", sorted(ROOT.glob("sweeps/*.yaml")), ids=lambda path: path.stem)
def test_shipped_recipes_are_valid(path, tmp_path):
    settings = read_yaml(path)
    small_options = {"m1": {}, "m2-i": {"samples": 300, "min_compatible": 2}}
    tasks = [{"name": task} if isinstance(task, str) else task for task in settings["tasks"]]
    settings["tasks"] = [task | small_options.get(task["name"], {"samples": 300}) for task in tasks]
    assert plan_jobs(build_from_settings(SweepRecipe, settings, "sweep"), tmp_path, "cpu")

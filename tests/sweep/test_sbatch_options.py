"""What a sweep passes to Slurm, with mock commands that log their arguments."""

import contextlib
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from submitit.core.utils import DelayedSubmission

from tilenas.sweep import SweepError, sweep
from tilenas.utils.errors import InputError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the mock commands are shell scripts")

MOCK_COMMANDS = {
    "sbatch": 'cp "$1" submitted.sh; echo "Submitted batch job 7 on cluster remote"',
    "srun": "",
    "squeue": 'echo "CLUSTER: remote"',
    "scancel": "",
}


@pytest.fixture
def submit_sweep(tmp_path, monkeypatch):
    """Submit two jobs that never start, and interrupt the sweep after its first call of squeue."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("SBATCH_CLUSTERS", raising=False)
    for name, body in MOCK_COMMANDS.items():
        Path(name).write_text(f'#!/bin/sh\necho "$@" >> {name}.log\n{body}\n')
        Path(name).chmod(0o755)
    Path("sweep.yaml").write_text("tasks: [{name: m2-ii, samples: 600}]\nmodels: [majority]\nseeds: [0, 1]")

    def interrupt_after_squeue(seconds):
        if Path("squeue.log").exists():
            raise KeyboardInterrupt

    monkeypatch.setattr(time, "sleep", interrupt_after_squeue)

    def submit(**sbatch):
        with contextlib.suppress(KeyboardInterrupt):
            sweep("sweep.yaml", slurm=True, sbatch=sbatch)
        lines = Path("submitted.sh").read_text().splitlines()
        return SimpleNamespace(
            directives=[line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH")],
            submission=DelayedSubmission.load("runs/sweep-logs/7_0_submitted.pkl"),
        )

    return submit


@pytest.mark.parametrize("source", ["option", "environment"])
def test_the_cluster_reaches_squeue_and_scancel(submit_sweep, source, monkeypatch):
    if source == "option":
        assert "--clusters=remote" in submit_sweep(clusters="remote").directives
    else:
        monkeypatch.setenv("SBATCH_CLUSTERS", "remote")
        submit_sweep()
    assert "--clusters=remote" in Path("squeue.log").read_text().split()
    assert Path("scancel.log").read_text().split() == ["--clusters=remote", "7"]


@pytest.mark.parametrize(
    ("sbatch", "substring", "expected"),
    [
        ({}, "requeue", ["--requeue"]),
        ({"requeue": "false"}, "requeue", ["--no-requeue"]),
        ({"requeue": False}, "requeue", ["--no-requeue"]),
        ({"no-requeue": "true"}, "requeue", ["--no-requeue"]),
        ({"exclusive": "False"}, "exclusive", []),
        ({"exclusive": "yes"}, "exclusive", ["--exclusive"]),
        ({"exclusive": "user"}, "exclusive", ["--exclusive=user"]),
        ({"kill_on_invalid_dep": "false"}, "invalid", ["--kill-on-invalid-dep=no"]),
        ({"nice": "0"}, "nice", ["--nice=0"]),
    ],
)
def test_a_boolean_is_written_as_sbatch_expects_it(submit_sweep, sbatch, substring, expected):
    assert [line for line in submit_sweep(**sbatch).directives if substring in line] == expected


def test_a_job_does_not_requeue_itself_if_requeue_is_false(submit_sweep):
    with pytest.raises(RuntimeError, match="requeue is false"):
        submit_sweep(requeue="false").submission.function.checkpoint()


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [
        (None, 240),
        (60, 60),
        ("30:30", 31),
        ("2:00:00", 120),
        ("1-12", 2160),
        ("1-0:30", 1470),
        ("0", 525_600),
    ],
)
def test_submitit_knows_the_time_limit(submit_sweep, limit, minutes):
    submitted = submit_sweep(**({"time": limit} if limit else {}))
    assert submitted.submission._timeout_min == minutes
    assert f"--time={limit or minutes}" in submitted.directives
    assert submitted.submission.function.checkpoint().function == submitted.submission.function


@pytest.mark.parametrize(
    ("sbatch", "message"),
    [
        ({"time": "2h"}, "time must be"),
        ({"requeue": "maybe"}, "true or false"),
        ({"clusters": "a,b"}, "one cluster"),
        ({"parsable": "true"}, "does not support"),
        ({"nodes": 2}, "sets sbatch's nodes"),
    ],
)
def test_an_invalid_option_submits_nothing(submit_sweep, sbatch, message):
    with pytest.raises(InputError, match=message):
        submit_sweep(**sbatch)
    assert not Path("sbatch.log").exists()


def test_jobs_that_leave_the_queue_without_a_result_fail(submit_sweep, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with pytest.raises(SweepError, match=r"2 of 2 jobs failed.*cancelled or killed"):
        submit_sweep()

"""A sweep on a real one-node Slurm. It runs in a network namespace that has only a loopback device."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from tilenas.core.record import load_records

pytestmark = pytest.mark.slow

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={directory}
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=3
PartitionName=test Nodes=ALL Default=YES State=UP
"""
# Its first attempt at a run waits to be interrupted, and a later one finishes.
PLUGIN = """
import dataclasses, os, time
import tilenas

@tilenas.BASELINES.register("blocking")
@dataclasses.dataclass(frozen=True)
class Blocking(tilenas.BASELINES["majority"]):
    def fit(self, data, context):
        marker = context.checkpoint_directory / "waiting"
        if not marker.exists():
            marker.touch()
            time.sleep(300)
        return super().fit(data, context)
"""
RECIPE = """
tasks: [{name: m2-ii, samples: 600}]
models: [blocking]
seeds: [0, 1, 2]
budget: smoke
plugins: [plugin.py]
"""


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"condition still false after {timeout_seconds} s"
        time.sleep(0.3)


class Cluster(ExitStack):
    """Starts commands in the namespace, and terminates them all on exit."""

    def __init__(self):
        super().__init__()
        self.prefix = []

    def start(self, *command, **options):
        process = self.enter_context(subprocess.Popen([*self.prefix, *command], text=True, **options))
        self.callback(process.terminate)
        return process

    def run_command(self, *command):
        return subprocess.run([*self.prefix, *command], capture_output=True, text=True).stdout.split()


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "unshare", "nsenter", "ip"))):
        pytest.skip("needs Debian's slurmctld, slurmd, slurm-client and iproute2")
    if os.geteuid() or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs root, for slurmd and a network namespace")
    slurm_directory = tmp_path_factory.mktemp("slurm")
    (slurm_directory / "slurm.conf").write_text(
        CONFIGURATION.format(host=socket.gethostname().split(".")[0], directory=slurm_directory)
    )
    monkeypatch.setenv("SLURM_CONF", str(slurm_directory / "slurm.conf"))
    with Cluster() as cluster:
        # getaddrinfo resolves nothing on a host whose only address is 127.0.0.1.
        script = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo up && exec sleep infinity"
        namespace_process = cluster.start("unshare", "--net", "sh", "-c", script, stdout=subprocess.PIPE)
        assert namespace_process.stdout.readline() == "up\n"
        cluster.prefix = ["nsenter", f"--net=/proc/{namespace_process.pid}/ns/net"]
        cluster.start("slurmctld", "-D")
        cluster.start("slurmd", "-D")
        wait_until(lambda: cluster.run_command("sinfo", "--noheader", "--format=%T") == ["idle"], 40)
        yield cluster
        cluster.run_command("scancel", "--me")
        wait_until(lambda: not cluster.run_command("squeue", "--noheader"), 40)


def test_requeued_jobs_continue_and_a_cancelled_one_waits_for_the_next_sweep(cluster, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "sweep.yaml").write_text(RECIPE)
    runs = tmp_path / "runs"

    def start_sweep(*options):
        command = (sys.executable, "-m", "tilenas", "sweep", "sweep.yaml", "--slurm", "--threads", "1")
        return cluster.start(*command, *options, cwd=tmp_path, stderr=subprocess.PIPE)

    first = start_sweep("--sbatch.time", "10")
    wait_until(lambda: len(list(runs.rglob("waiting"))) == 3 or first.poll() is not None)
    assert first.poll() is None, first.stderr.read()
    requeued, signalled, cancelled = sorted(
        cluster.run_command("squeue", "--array", "--noheader", "--format=%i")
    )
    assert cluster.run_command("squeue", "--noheader", "--format=%l") == ["10:00"] * 3
    cluster.run_command("scontrol", "requeue", requeued)
    cluster.run_command("scancel", "--signal=USR2", signalled)  # as shortly before the time limit
    cluster.run_command("scancel", cancelled)

    def start_pending_jobs():
        """Skip Slurm's two-minute delay of requeued jobs; return whether the sweep has exited."""
        for job in cluster.run_command("squeue", "--array", "--noheader", "--states=PENDING", "--format=%i"):
            cluster.run_command("scontrol", "update", f"JobId={job}", "StartTime=now")
        return first.poll() is not None

    wait_until(start_pending_jobs)
    assert first.returncode == 1
    assert "1 of 3 jobs failed" in first.stderr.read()
    assert sorted(record.seed for record in load_records(runs).values()) == [0, 1]
    for job in (requeued, signalled):
        assert "continuing" in (runs / "sweep-logs" / f"{job}_0_log.out").read_text()

    rejected_sweep = start_sweep("--sbatch.partition", "absent")
    assert "Slurm refused the sweep" in rejected_sweep.communicate(timeout=180)[1].splitlines()[-1]

    second = start_sweep()
    assert "already finished: 2" in second.communicate(timeout=180)[1]
    assert second.returncode == 0
    assert len(load_records(runs)) == 3

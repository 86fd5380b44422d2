"""Running jobs as local processes, with the standard library only, and helpers for all executors."""

import json
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import torch

from tilenas.sweep.jobs import Job
from tilenas.training.devices import choose_device

# An executor yields every job as it ends, with its failure message or None.
JobOutcomes = Generator[tuple[Job, str | None], None, None]

TERMINATE_TIMEOUT_SECONDS = 10
_THREAD_POOLS = ("OMP", "MKL", "OPENBLAS", "NUMBA")
logger = logging.getLogger("tilenas")


def allocate_workers(
    job_count: int, core_count: int, gpu_count: int, workers: int | None, threads: int | None
) -> tuple[int, int]:
    """Return (workers, threads for each). Small networks scale best with one thread or GPU a job."""
    workers = min(job_count, workers or gpu_count or max(1, core_count // (threads or 1)))
    return workers, threads or max(1, core_count // workers)


def build_job_environment(threads: int) -> dict[str, str]:
    """Environment variables of a job's interpreter. Thread pools read their sizes as they are imported."""
    return {f"{pool}_NUM_THREADS": str(threads) for pool in _THREAD_POOLS} | {"PYTHONIOENCODING": "utf-8"}


@dataclass(frozen=True)
class _LocalProcess:
    job: Job
    process: subprocess.Popen[bytes]
    log_path: Path
    result_path: Path

    def read_failure(self) -> str | None:
        """The failure message of a process that has exited, or None if its job succeeded."""
        if self.result_path.exists():
            reason = json.loads(self.result_path.read_bytes())
        else:
            reason = f"it crashed, or was cancelled or killed, with exit status {self.process.returncode}"
        return reason and f"{reason} (log: {self.log_path})"


def run_locally(
    jobs: list[Job], log_directory: Path, device: str, workers: int | None, threads: int | None
) -> JobOutcomes:
    """Run each job in its own process, so that a crash does not affect the others."""
    gpu_count = torch.cuda.device_count() if choose_device(device) == "cuda" else 0
    gpu_ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count)))).split(",")[
        :gpu_count
    ]
    workers, threads = allocate_workers(len(jobs), torch.get_num_threads(), len(gpu_ids), workers, threads)
    logger.info("workers: %d, threads for each: %d, logs: %s", workers, threads, log_directory)
    log_directory.mkdir(parents=True, exist_ok=True)
    environment = {**os.environ, **build_job_environment(threads)}
    pending_jobs = jobs[::-1]
    running: dict[int, _LocalProcess] = {}
    with tempfile.TemporaryDirectory(prefix="tilenas-sweep-") as temporary_directory:
        try:
            while pending_jobs or running:
                for worker in range(workers):
                    if worker in running and running[worker].process.poll() is not None:
                        exited = running.pop(worker)
                        yield exited.job, exited.read_failure()
                    if worker not in running and pending_jobs:
                        environment["CUDA_VISIBLE_DEVICES"] = gpu_ids[worker % gpu_count] if gpu_ids else ""
                        job_path = Path(temporary_directory, f"{len(pending_jobs)}.pickle")
                        running[worker] = _start_process(
                            pending_jobs.pop(), job_path, log_directory, environment
                        )
                time.sleep(0.1)
        finally:
            _stop_processes([each.process for each in running.values()])


def _start_process(
    job: Job, job_path: Path, log_directory: Path, environment: dict[str, str]
) -> _LocalProcess:
    job_path.write_bytes(pickle.dumps(job))
    result_path = job_path.with_suffix(".json")
    run_directory = job.run_directories[0]
    log_path = log_directory / f"{run_directory.parent.name}-{run_directory.name}.out"
    command = [sys.executable, "-u", "-m", "tilenas.sweep.worker", str(job_path), str(result_path)]
    with log_path.open("ab") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
    return _LocalProcess(job, process, log_path, result_path)


def _stop_processes(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + TERMINATE_TIMEOUT_SECONDS
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

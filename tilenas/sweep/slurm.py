"""Running jobs as one Slurm job array, through submitit."""

import logging
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from tilenas.sweep.executors import JobOutcomes, build_job_environment
from tilenas.sweep.jobs import Job
from tilenas.utils.errors import InputError

SLURM_THREADS = 4
# A job that runs out of time is requeued and continues, so a short limit costs little and queues well.
SBATCH_DEFAULTS = {"job_name": "tilenas", "time": 240}
MAX_TIMEOUT_REQUEUES = 20
_RESERVED = ("array", "cpus_per_task", "error", "nodes", "ntasks", "ntasks_per_node", "output", "signal")
# These replace the script, or the line from which the job ID is read.
_UNSUPPORTED = ("parsable", "quiet", "wait", "wrap")
_BOOLEANS = {"true": True, "false": False}
# Other options can take "yes" or "0" as their value.
_FLAG_BOOLEANS = _BOOLEANS | {"yes": True, "no": False, "on": True, "off": False, "1": True, "0": False}
_FLAGS = (
    *("contiguous", "exclusive", "hold", "no_kill", "no_requeue", "overcommit", "oversubscribe"),
    *("reboot", "requeue", "spread_job", "use_min_nodes"),
)
# Booleans that sbatch takes as a value: (false, true).
_BOOLEAN_VALUES = {"kill_on_invalid_dep": ("no", "yes"), "wait_all_nodes": ("0", "1")}
_UNLIMITED_MINUTES = 525_600
logger = logging.getLogger("tilenas")


@dataclass(frozen=True)
class SbatchOptions:
    """Validated options for sbatch.

    Attributes:
        directives: The #SBATCH lines; True writes a flag without a value.
        time_limit_minutes: submitit compares the run time with it to distinguish timeout from pre-emption.
        cluster_flags: The arguments that direct squeue and scancel to the cluster of the jobs.
    """

    directives: dict[str, Any]
    time_limit_minutes: int
    cluster_flags: list[str]


def parse_sbatch_options(sbatch: dict[str, Any]) -> SbatchOptions:
    """Validate the user's options for sbatch, and add the defaults."""
    user_options = {name.replace("-", "_"): value for name, value in sbatch.items() if value is not None}
    if reserved := [name for name in _RESERVED if name in user_options]:
        raise InputError(f"the sweep sets sbatch's {reserved[0]} itself; see --threads and --workers")
    options = SBATCH_DEFAULTS | {name: _parse_boolean(name, value) for name, value in user_options.items()}
    if unsupported := [name for name in _UNSUPPORTED if options.get(name)]:
        raise InputError(f"a sweep does not support sbatch's {unsupported[0]}")
    requeue, no_requeue = options.pop("requeue", True), options.pop("no_requeue", False)
    options["requeue" if requeue and not no_requeue else "no_requeue"] = True
    # sbatch accepts the prefix --cluster, and its environment variable overrides a script's directive.
    cluster = os.environ.get("SBATCH_CLUSTERS") or options.get("clusters") or options.get("cluster")
    if cluster and (cluster == "all" or isinstance(cluster, bool | list) or "," in str(cluster)):
        # Job IDs are unique only within a cluster, so scancel could otherwise cancel an unrelated job.
        raise InputError(f"--sbatch.clusters must name one cluster, got {cluster}")
    return SbatchOptions(
        {name: value for name, value in options.items() if value is not False},
        _parse_time_limit(str(options["time"])),
        [f"--clusters={cluster}"] if cluster else [],
    )


def _parse_boolean(name: str, value: Any) -> Any:
    """`value` as a bool where it spells one; the command line gives "true" for a flag without a value."""
    spellings = _FLAG_BOOLEANS if name in _FLAGS else _BOOLEANS
    parsed = spellings.get(str(value).lower(), value)
    if name in ("requeue", "no_requeue") and not isinstance(parsed, bool):
        raise InputError(f"--sbatch.{name} must be true or false, got {value!r}")
    return _BOOLEAN_VALUES[name][parsed] if name in _BOOLEAN_VALUES and isinstance(parsed, bool) else parsed


def _parse_time_limit(text: str) -> int:
    """The minutes, rounded up, of a time limit in any of Slurm's formats."""
    if text.lower() in ("infinite", "unlimited", "-1"):
        return _UNLIMITED_MINUTES
    match = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text)
    if not match:
        raise InputError(f"--sbatch.time must be M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, got {text!r}")
    fields = [int(field) for field in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86_400 + sum(
        field * unit for field, unit in zip(fields, units, strict=False)
    )
    return math.ceil(seconds / 60) or _UNLIMITED_MINUTES


@dataclass(frozen=True)
class _SlurmTask:
    """A job with the `checkpoint` method that submitit calls at pre-emption or timeout."""

    job: Job
    requeue: bool

    def __call__(self) -> str | None:
        return self.job()

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """The submission to requeue. The run directory holds all progress."""
        if not self.requeue:
            raise RuntimeError("the job was pre-empted or reached its time limit, and requeue is false")
        return submitit.helpers.DelayedSubmission(self)


def run_on_slurm(
    jobs: list[Job], log_directory: Path, options: SbatchOptions, workers: int | None, threads: int | None
) -> JobOutcomes:
    """One job array, with at most `workers` of its jobs running at once."""
    for command in ("sbatch", "srun", "squeue", "scancel"):
        if not shutil.which(command):
            raise InputError(f"{command} is not on the PATH; --slurm needs a node that can submit to Slurm")
    threads = threads or SLURM_THREADS
    variables = [f"{name}={value}" for name, value in build_job_environment(threads).items()]
    python = shlex.join(["env", *variables, sys.executable])
    executor = submitit.SlurmExecutor(log_directory, MAX_TIMEOUT_REQUEUES, python=python)
    executor.update_parameters(
        time=options.time_limit_minutes,
        cpus_per_task=threads,
        srun_args=[f"--cpus-per-task={threads}"],
        array_parallelism=workers or len(jobs),
        stderr_to_stdout=True,
        additional_parameters=options.directives,
    )
    tasks = [_SlurmTask(job, "requeue" in options.directives) for job in jobs]
    try:
        queued = list(zip(jobs, executor.submit_array(tasks), strict=True))
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(f"Slurm refused the sweep: {' '.join(str(error).split())}") from error
    array_id = queued[0][1].job_id.partition("_")[0]
    logger.info("Slurm job: %s, logs: %s", array_id, log_directory)
    start_time, absent_before = time.monotonic(), set[str]()
    try:
        while queued:
            time.sleep(min(60, max(1, (time.monotonic() - start_time) / 10)))
            absent = _find_absent_jobs({submitted.job_id for _, submitted in queued}, options.cluster_flags)
            for job, submitted in list(queued):
                # Polling twice lets a network file system publish the result of a job that has exited.
                if submitted.job_id in absent and (
                    submitted.paths.result_pickle.exists() or submitted.job_id in absent_before
                ):
                    queued.remove((job, submitted))
                    yield job, _read_failure(submitted)
            absent_before = absent
    finally:
        if queued:
            subprocess.run(["scancel", *options.cluster_flags, array_id], check=False)


def _find_absent_jobs(job_ids: set[str], cluster_flags: list[str]) -> set[str]:
    """Use squeue: submitit's sacct never reports a cancelled job on a cluster without accounting."""
    command = ["squeue", *cluster_flags, "--me", "--all", "--array", "--noheader", "--format=%i"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    if listing.returncode:
        logger.warning("squeue failed, and will be retried: %s", " ".join(listing.stderr.split()))
        return set()
    return job_ids - set(listing.stdout.split())


def _read_failure(submitted: submitit.Job[str | None]) -> str | None:
    if not submitted.paths.result_pickle.exists():
        reason: str | None = "it was cancelled or killed"
    elif submitted.exception():
        reason = "it could not start"
    else:
        reason = submitted.result()
    return reason and f"{reason} (log: {submitted.paths.stdout})"

"""The sweep command."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from tilenas.core.record import RECORD_FILE, Record
from tilenas.sweep.recipe import SweepRecipe, expand_settings
from tilenas.utils.errors import InputError, require_positive
from tilenas.utils.progress import track_progress
from tilenas.utils.recipes import build_from_settings, read_yaml, validate_spec_size

LOG_DIRECTORY = "sweep-logs"
logger = logging.getLogger("tilenas")


class SweepError(InputError):
    """Raised once every job has ended, if some failed.

    Attributes:
        failures: The reason for each failed job, by run directory.
        records: The finished runs.
    """

    def __init__(self, failures: dict[Path, str], records: dict[Path, Record], job_count: int) -> None:
        run_directory, reason = next(iter(failures.items()))
        super().__init__(
            f"{len(failures)} of {job_count} jobs failed, and the same command tries them again; "
            f"the first was {run_directory}: {reason}"
        )
        self.failures, self.records = failures, records


def sweep(
    recipe: str | Path,
    *,
    out: str | Path = "runs",
    workers: int | None = None,
    threads: int | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    slurm: bool = False,
    sbatch: dict[str, Any] | None = None,
    dry_run: bool = False,
) -> dict[Path, Record]:
    """Run a grid of tasks, models, searches, settings and seeds.

    Args:
        recipe: A YAML file with tasks, models or searches, and optionally seeds, budget, probe_walks
            and plugins.
        out: The output directory. Finished runs in it are skipped, and interrupted ones resume.
        workers: Concurrent jobs; by default one for each GPU, or else for each core. On Slurm, all.
        threads: Cores for each job; by default divided equally. On Slurm, 4.
        device: auto, cpu or cuda.
        slurm: Submit one Slurm job array, and wait for it.
        sbatch: Options for sbatch, as in --sbatch.partition gpu --sbatch.gres gpu:1 --sbatch.time 60.
        dry_run: Check the recipe and list the jobs, but start none.

    Returns:
        Each finished run's record, by run directory.

    Raises:
        SweepError: Some jobs failed; all the others have run.
    """
    require_positive(workers=workers, threads=threads)
    if sbatch and not slurm:
        raise InputError("options for sbatch need --slurm")
    settings = build_from_settings(SweepRecipe, read_yaml(Path(recipe)), "sweep")
    for spec in expand_settings([*settings.tasks, *settings.models, settings.budget]):
        validate_spec_size(spec, "sweep")

    from tilenas.sweep.executors import run_locally
    from tilenas.sweep.jobs import plan_jobs
    from tilenas.sweep.slurm import parse_sbatch_options, run_on_slurm

    sbatch_options = parse_sbatch_options(sbatch or {}) if slurm else None
    jobs = plan_jobs(settings, Path(out), device)
    pending_jobs = [job for job in jobs if not job.is_finished()]
    logger.info("jobs: %d, already finished: %d", len(jobs), len(jobs) - len(pending_jobs))
    failures = {}
    if dry_run:
        for job in pending_jobs:
            logger.info("would run %s", " and ".join(map(str, job.run_directories)))
    elif pending_jobs:
        log_directory = Path(out) / LOG_DIRECTORY
        outcomes = (
            run_on_slurm(pending_jobs, log_directory, sbatch_options, workers, threads)
            if sbatch_options
            else run_locally(pending_jobs, log_directory, device, workers, threads)
        )
        with closing(outcomes), track_progress("sweep", len(pending_jobs)) as advance:
            for job, failure in outcomes:
                if failure:
                    failures[job.run_directories[0]] = failure
                    logger.error("failed %s: %s", job.run_directories[0], failure)
                else:
                    logger.info("finished %s", job.run_directories[0])
                advance(1)
    run_directories = [
        run_directory
        for job in jobs
        for run_directory in job.run_directories
        if (run_directory / RECORD_FILE).exists()
    ]
    records = {run_directory: Record.load(run_directory) for run_directory in run_directories}
    if failures:
        raise SweepError(failures, records, len(jobs))
    return records

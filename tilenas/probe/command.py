"""The probe command, which writes its results to the run directories."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from tilenas.core.probe_result import ProbeResult
from tilenas.core.record import PROBE_PICTURE, Record, has_model_file, load_records
from tilenas.experiment.sources import reload_task
from tilenas.utils.errors import InputError, require_positive
from tilenas.utils.files import atomic_write_path
from tilenas.utils.limits import MAX_WALKS, require_at_most

if TYPE_CHECKING:
    from tilenas.core.task import Task

logger = logging.getLogger("tilenas")


@dataclass(frozen=True)
class ProbedRun:
    """A run directory, its record and its probe result."""

    run: Path
    record: Record
    result: ProbeResult


@dataclass(frozen=True)
class ProbedRuns:
    """Probed runs, by task, model, size and seed."""

    runs: list[ProbedRun]


def probe(
    run: str | Path,
    walks: int = 1000,
    seed: int = 0,
    start_class: str | None = None,
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
) -> ProbedRuns:
    """Walk at random out of one class, and compare where the model and the labeller leave it.

    Args:
        run: A finished run, or a directory of runs. Each gets a probe.json and a probe.svg.
        walks: The number of random walks.
        seed: The seed of the walks, which are the same for every model of a task.
        start_class: The class that the walks start in; by default the last, which is C in M1 and M2.
        device: auto, cpu or cuda.
        plugins: The Python files that the runs were made with, if any.
    """
    require_positive(walks=walks)
    require_at_most(MAX_WALKS, walks=walks)
    if seed < 0:
        raise InputError(f"seed must not be negative, got {seed}")
    records = _filter_supported_runs(load_records(run))

    from tilenas.drawing.probe import draw_probe_figure
    from tilenas.experiment.model import load_model
    from tilenas.probe.walks import ProbeDataset

    def get_sort_key(run_directory: Path) -> tuple[str, int, str, str, int, int]:
        record = records[run_directory]
        task = record.task
        return task.name, task.train_size, task.hash, record.model, record.parameters, record.seed

    probed_runs = []
    for _, group in groupby(
        sorted(records, key=get_sort_key), lambda run_directory: records[run_directory].task.hash
    ):
        run_directories = list(group)
        dataset = ProbeDataset.generate(
            _require_task(records[run_directories[0]], run_directories[0]), walks, seed, start_class
        )
        for run_directory in run_directories:
            logger.info("probing %s", run_directory)
            result = dataset.evaluate_model(load_model(run_directory, plugins, device).predict)
            with atomic_write_path(run_directory / PROBE_PICTURE) as temporary_path:
                draw_probe_figure(result).savefig(temporary_path, format="svg", metadata={"Date": None})
            result.save(run_directory)
            probed_runs.append(ProbedRun(run_directory, records[run_directory], result))
    return ProbedRuns(probed_runs)


def _filter_supported_runs(records: dict[Path, Record]) -> dict[Path, Record]:
    """Return the runs that can be probed. The others are skipped; if there is none, raise."""
    skip_reasons = {}
    for run_directory, record in records.items():
        if record.task.provenance not in ("exact", "simulated"):
            skip_reasons[run_directory] = f"{record.task.name} has no labeller for new designs"
        elif record.task.target.kind != "classification":
            skip_reasons[run_directory] = f"{record.task.name} has no class boundary"
        elif not record.task.source:
            skip_reasons[run_directory] = f"{record.task.name} was made in Python and cannot be loaded again"
        elif "trained_on" in record.settings or not has_model_file(run_directory):
            skip_reasons[run_directory] = "it holds only scores, and no model"
    for run_directory, reason in skip_reasons.items():
        if len(skip_reasons) == len(records):
            raise InputError(f"cannot probe {run_directory}: {reason}")
        logger.warning("not probing %s: %s", run_directory, reason)
    return {
        run_directory: record
        for run_directory, record in records.items()
        if run_directory not in skip_reasons
    }


def _require_task(record: Record, run_directory: Path) -> "Task":
    if (task := reload_task(record, run_directory)) is None:
        raise InputError(
            f"the data of {record.task.name} is missing or has changed since the run, so it cannot be probed"
        )
    return task

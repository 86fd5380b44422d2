"""Scoring a trained model on another task, without the rows that it was trained or tuned on."""

import dataclasses
import hashlib
import inspect
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilenas.core.budget import get_budget
from tilenas.core.record import Record, TaskSummary, find_run
from tilenas.core.task import Split, Task
from tilenas.datasets import TASKS, DataSpec, load_task
from tilenas.datasets.options import check_options, get_given_options
from tilenas.datasets.user.evaluation import read_evaluation_rows
from tilenas.datasets.user.model_classes import parse_boundaries
from tilenas.datasets.user.tasks import is_simulation_file
from tilenas.experiment.model import Model, build_learner, load_model
from tilenas.experiment.overlap import find_fitted_rows, load_lineage_keys
from tilenas.experiment.run_directory import check_output_directory, get_run_directory, load_or_execute_run
from tilenas.experiment.scoring import run_test, score_rows
from tilenas.experiment.sources import resolve_sources, summarize_task
from tilenas.training.devices import choose_device
from tilenas.utils.errors import InputError
from tilenas.utils.recipes import Spec, read_recipe

logger = logging.getLogger("tilenas")


@dataclass(frozen=True)
class _EvaluationRows:
    """The rows to score. A file that is scored whole has no validation rows."""

    summary: TaskSummary
    test: Split
    validation: Split | None = None


def evaluate_run(
    run: str | Path,
    task: Spec | Task,
    data: DataSpec,
    out: str | Path,
    device: str,
    plugins: Sequence[str | Path],
) -> tuple[Path, Record]:
    """Score the model of `run` on `task` with its own decision rule, and store the record below `out`."""
    run_directory, device, out = find_run(run), choose_device(device), check_output_directory(out)
    model = load_model(run_directory, plugins)
    source = model.record
    rows = _load_rows(model, run_directory, task, data)
    _check_compatible(model, rows)
    rows, excluded_count = _exclude_fitted_rows(rows, model, run_directory)

    grid = dataclasses.replace(model.grid, rows=rows.summary.grid.rows, columns=rows.summary.grid.columns)
    estimator = build_learner(source).load(run_directory, grid, model.target, device)
    model = dataclasses.replace(model, estimator=estimator, grid=grid, target=rows.summary.target)
    name = f"{source.model} from {source.task.name}"
    trained_on = source.task.source | {"name": source.task.name, "hash": source.task.hash}
    settings = source.settings | {"trained_on": trained_on}
    identity = settings | {"trained_with": source.versions.get("tilenas"), "excluded_rows": excluded_count}
    output_directory = get_run_directory(out, rows.summary, name, identity, source.seed)

    def build_record() -> Record:
        return dataclasses.replace(
            source,
            task=rows.summary,
            model=name,
            settings=settings,
            validation=score_rows(model, rows.validation) if rows.validation else source.validation,
            excluded_rows=excluded_count,
            curve=[],
            architecture_history=[],
            candidates=[],
            folds=[],
            **vars(run_test(model, rows.test)),
        )

    return output_directory, load_or_execute_run(output_directory, build_record)


def _load_rows(model: Model, run_directory: Path, task: Spec | Task, data: DataSpec) -> _EvaluationRows:
    max_samples = get_budget(model.record.budget).samples
    if isinstance(task, Task):
        return _get_held_out_rows(load_task(task, data))
    options = read_recipe(task) | get_given_options(data)
    name = options["name"]
    if name not in TASKS.entries and (Path(name).suffix or Path(name).exists()):
        return _read_file_rows(model, run_directory, options, max_samples)
    if name in TASKS.entries:
        accepted = inspect.signature(TASKS[name]).parameters
        options = {
            key: value for key, value in _get_target_options(model).items() if key in accepted
        } | options
    return _get_held_out_rows(load_task(options, max_samples=max_samples))


def _get_held_out_rows(task: Task) -> _EvaluationRows:
    return _EvaluationRows(summarize_task(task), task.test, task.validation)


def _get_target_options(model: Model, factor: float = 1.0) -> dict[str, Any]:
    """The data options that give a built-in or simulated task the model's target.

    Class boundaries in GHz are multiplied by `factor`.
    """
    source, names = model.record.task.source, model.target.output_names
    options: dict[str, Any] = {name: source[name] for name in ("target", "quantity") if name in source}
    if names[0].startswith("peak below ") and names[0].endswith(" GHz"):
        options["thresholds"] = (factor * parse_boundaries(names, "peak below ")).tolist()
    return options


def _read_file_rows(
    model: Model, run_directory: Path, given: dict[str, Any], max_samples: int | None
) -> _EvaluationRows:
    path = Path(given["name"])
    if is_simulation_file(path):
        # Class names round a frequency to 6 digits, and a threshold moves up to the next frequency.
        task = load_task(_get_target_options(model, 1 - 1e-5) | given)
        rows, summary = task.train.join(task.validation).join(task.test), summarize_task(task)
        return _EvaluationRows(dataclasses.replace(summary, hash=_hash_rows(rows, task.classes)), rows)

    explicit = check_options({k: v for k, v in given.items() if k != "name"}, "file", "data file")
    sources = list(resolve_sources(model.record, run_directory))
    inherited = next((each for each in sources if Path(each["name"]).exists()), model.record.task.source)
    if inherited.get("name") in TASKS.entries:
        inherited = {}
    rows, is_own_split = read_evaluation_rows(path, inherited | explicit, model.grid, model.target, explicit)
    source = {"name": str(path)} | explicit
    if is_own_split:
        # With the task's own hash, the score joins the table of the models that were trained on it.
        with suppress(InputError):
            task = load_task(inherited | source, max_samples=max_samples)
            if _hash_rows(task.test, task.classes) == _hash_rows(rows, model.classes):
                return _get_held_out_rows(task)
    grid = dataclasses.replace(
        model.grid,
        rows=rows.designs.shape[-2],
        columns=rows.designs.shape[-1],
        periodic=model.grid.periodic or bool(explicit.get("periodic")),
        symmetries=tuple(dict.fromkeys([*model.grid.symmetries, *explicit.get("symmetries", ())])),
    )
    name, rows_hash = path.resolve().stem, _hash_rows(rows, model.classes)
    train_size = model.record.task.train_size
    summary = TaskSummary(name, rows_hash, "user", model.target, grid, train_size, source)
    return _EvaluationRows(summary, rows)


def _check_compatible(model: Model, rows: _EvaluationRows) -> None:
    task, grid = rows.summary, model.grid
    model.target.require_same_outputs(task.target, task.name)
    if grid.channels != task.grid.channels or grid.corners != task.grid.corners:
        raise InputError(f"{task.name} has other channels or tiles than {model.record.task.name}")
    if (invalid := grid.find_invalid_values(rows.test.designs)).any():
        raise InputError(
            f"{task.name} contains {rows.test.designs[invalid][0]}; expected {grid.format_valid_values()}"
        )


def _exclude_fitted_rows(
    rows: _EvaluationRows, model: Model, run_directory: Path
) -> tuple[_EvaluationRows, int | None]:
    """The rows that the model has not seen, and the number of test rows left out (None if unknown)."""
    if all(rows.summary.grid.shape != grid.shape for grid in model.record.lineage_grids):
        return rows, 0
    lineage = load_lineage_keys(run_directory, model.record)

    def keep_unseen(split: Split) -> Split:
        return split.take(~np.logical_or(*find_fitted_rows(split.designs, lineage, rows.summary.grid)))

    summary, test = rows.summary, keep_unseen(rows.test)
    if not len(test):
        raise InputError(
            f"the model was trained or tuned on all {len(rows.test):,} rows to score in {summary.name}, "
            "or on their symmetric copies"
        )
    if excluded_count := len(rows.test) - len(test):
        logger.warning(
            "left out %d of %d rows: the model was trained or tuned on them, or on their symmetric copies",
            excluded_count,
            len(rows.test),
        )
        # Another hash, so that tables do not rank this score against scores on the whole test split.
        source = summary.source | {"excluded_rows": excluded_count}
        summary = dataclasses.replace(summary, hash=_hash_rows(test, summary.classes), source=source)
    return _EvaluationRows(summary, test, rows.validation and keep_unseen(rows.validation)), (
        None if any(keys is None for keys in lineage) else excluded_count
    )


def _hash_rows(rows: Split, classes: Sequence[str]) -> str:
    digest = hashlib.sha256(repr((rows.designs.shape, tuple(classes))).encode())
    for array in (rows.designs, rows.labels):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]

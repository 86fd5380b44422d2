"""A run's reference to its task, and the way back to that task from any working directory."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilenas.core.record import Record, TaskSummary
from tilenas.datasets import TASKS, load_task
from tilenas.utils.errors import InputError

if TYPE_CHECKING:
    from tilenas.core.task import Task


def summarize_task(task: "Task") -> TaskSummary:
    """What a record keeps of `task`."""
    is_file = bool(task.source) and task.source["name"] not in TASKS.entries
    directory = str(Path.cwd()) if is_file else None
    return TaskSummary(
        task.name, task.hash, task.provenance, task.target, task.grid, len(task.train), task.source, directory
    )


def reload_task(record: Record, run_directory: Path) -> "Task | None":
    """The task that the run was trained on; None if its data is missing or has changed."""
    for source in resolve_sources(record, run_directory):
        with suppress(InputError, OSError):
            if (task := load_task(source)).hash == record.task.hash:
                return task
    return None


def resolve_sources(record: Record, run_directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the run's `load_task` arguments, with paths resolved against each plausible directory.

    The paths are relative to the directory in which the run was made. That directory may have moved along
    with the run, and version 1 records do not name it, so the run's ancestors are candidates too.
    """
    source = record.task.source
    if not source:
        return
    ancestors = [*run_directory.resolve().parents, *run_directory.absolute().parents]
    recorded = [Path(record.task.working_directory)] if record.task.working_directory else []
    seen = []
    for directory in [*recorded, Path.cwd(), *ancestors]:
        resolved = {name: _resolve_path(value, directory, name) for name, value in source.items()}
        if resolved not in seen:
            seen.append(resolved)
            yield resolved


def _resolve_path(value: Any, directory: Path, option: str) -> Any:
    """`value` as an absolute path if it names a file in `directory`; array and column names are kept."""
    if isinstance(value, list):
        return [_resolve_path(item, directory, option) for item in value]
    if isinstance(value, str) and value and os.path.exists(path := directory / value):  # noqa: PTH110 (Path.exists raises on long names)
        return str(path) if path.suffix or option in ("name", "source", "test") else value
    return value

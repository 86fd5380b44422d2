"""Built-in tasks and users' own files, loaded by `load_task`."""

import dataclasses
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilenas.datasets.options import DataOptions, check_options, get_given_options
from tilenas.datasets.registry import TASKS
from tilenas.utils.errors import InputError
from tilenas.utils.limits import MAX_SAMPLES, require_at_most
from tilenas.utils.recipes import check_settings, make_unknown_name_error, read_recipe

if TYPE_CHECKING:
    from tilenas.core.task import Task

__all__ = ["TASKS", "DataOptions", "DataSpec", "load_task"]

DataSpec = DataOptions | dict[str, Any] | None  # a dict holds options parsed from JSON or YAML


def load_task(
    task: "str | Path | Mapping[str, Any] | Task",
    data: DataOptions | Mapping[str, Any] | None = None,
    max_samples: int | None = None,
) -> "Task":
    """Load a built-in task, a recipe or a data file.

    Args:
        task: A name from `TASKS`, a YAML recipe, a data file, a mapping such as `Task.source`, or a `Task`.
        data: Options, which override the recipe's.
        max_samples: A budget's cap on generated designs or else on training rows; `samples` overrides it.
    """
    from tilenas.core.task import Task
    from tilenas.datasets.splits import cap_training_rows

    overrides = get_given_options(data)
    if isinstance(task, Task):
        if overrides:
            raise InputError(f"a Task is complete and takes no data options, got {', '.join(overrides)}")
        return task
    options = read_recipe(task) | overrides
    name = options.pop("name")
    max_samples = options.pop("max_samples", max_samples)
    if name in TASKS.entries:
        loader = TASKS[name]
        if samples := inspect.signature(loader).parameters.get("samples"):
            if max_samples and max_samples < samples.default:
                options.setdefault("samples", max_samples)
            max_samples = None
        options = check_settings(loader, options, name)
        require_at_most(MAX_SAMPLES, samples=options.get("samples"))
        loaded_task = loader(**options)
    elif Path(name).suffix or Path(name).exists():
        from tilenas.datasets.user.tasks import load_file_task

        options = check_options(options, "file", "data file")
        loaded_task = load_file_task(Path(name), options)
    else:
        raise make_unknown_name_error("task", name, [*TASKS.entries, "a recipe", "a data file"])
    source = {"name": name, **options}
    if max_samples and len(loaded_task.train) > max_samples:
        loaded_task = cap_training_rows(loaded_task, max_samples)
        source["max_samples"] = max_samples
    return dataclasses.replace(loaded_task, source=source)

"""`train --init`: starting from a finished run without scoring the rows that its lineage has seen."""

import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from tilenas.core.formats import Document
from tilenas.core.learner import InitialWeights
from tilenas.core.record import Ancestor, Record, find_run
from tilenas.core.symmetry import compute_orbit_keys
from tilenas.core.task import Task
from tilenas.datasets import TASKS, DataSpec
from tilenas.datasets.splits import assign_splits
from tilenas.experiment.model import load_model
from tilenas.experiment.overlap import FittedKeys, find_fitted_rows, load_lineage_keys
from tilenas.experiment.sources import resolve_sources
from tilenas.training.predictor import WEIGHTS_FILE
from tilenas.utils.errors import InputError
from tilenas.utils.recipes import Spec

_TRAIN, _VALIDATION, _TEST = range(3)
logger = logging.getLogger("tilenas")


@dataclass(frozen=True)
class ParentRun:
    """The run that a training starts from. `lineage_keys` has its own keys, and then its ancestors'."""

    run_directory: Path
    record: Record
    lineage_keys: list[FittedKeys | None]

    @classmethod
    def load(cls, run: str | Path, plugins: Sequence[str | Path]) -> Self:
        """Raise `InputError` unless `run` holds a network that loads."""
        run_directory = find_run(run)
        record = load_model(run_directory, plugins).record
        if not (run_directory / WEIGHTS_FILE).exists():
            raise InputError(f"--init needs a network, and {run_directory} holds {record.model}")
        return cls(run_directory, record, load_lineage_keys(run_directory, record))

    @property
    def initial_weights(self) -> InitialWeights:
        return InitialWeights(self.run_directory, self.record.task.target)

    @property
    def ancestors(self) -> list[Ancestor]:
        """Those of the new run."""
        task = self.record.task
        return [Ancestor(self.record.model, task.name, task.hash, task.grid), *self.record.ancestors]

    def describe(self) -> Document:
        """The entry `init` of the new run's settings."""
        digest = hashlib.sha256((self.run_directory / WEIGHTS_FILE).read_bytes()).hexdigest()[:16]
        return {"task": self.record.task.name, "weights": digest}

    def inherit_data_options(self, task: Spec | Task, data: DataSpec) -> Spec | Task:
        """The run's own recipe, with its data options, if `task` only names the run's data."""
        if data or not isinstance(task, str | Path):
            return task
        for source in resolve_sources(self.record, self.run_directory):
            name = source["name"]
            if name == task or (name not in TASKS.entries and Path(name).resolve() == Path(task).resolve()):
                return {key: value for key, value in source.items() if key not in ("samples", "max_samples")}
        return task

    def adapt_task(self, task: Task) -> Task:
        """`task` with no test row that the lineage was fitted on, and no validation row that it trained on.

        A split that tilenas drew is drawn again around those rows. Any other split only loses them.
        """
        old, new = self.record.task.grid, task.grid
        if (old.channels, old.tiles, old.corners) != (new.channels, new.tiles, new.corners):
            raise InputError(
                f"--init needs the same channels and tiles: {self.record.task.name} has {old.channels} "
                f"channels of {old.format_valid_values()}, and {task.name} has {new.channels} of "
                f"{new.format_valid_values()}"
            )
        was_trained, _ = find_fitted_rows(task.validation.designs, self.lineage_keys, new)
        is_seen_in_test = np.logical_or(*find_fitted_rows(task.test.designs, self.lineage_keys, new))
        if not was_trained.any() and not is_seen_in_test.any():
            return task
        if task.has_fixed_split:
            splits = [task.train, task.validation.take(~was_trained), task.test.take(~is_seen_in_test)]
        else:
            rows = task.train.join(task.validation).join(task.test)
            split_indices = self._draw_split(task, rows.designs, task.target.get_strata(rows.labels))
            splits = [rows.take(split_indices == index) for index in range(3)]
        train, validation, test = splits
        logger.warning(
            "%d validation and %d test rows of %s were used by the run that this one starts from; "
            "%d rows now validate and %d test",
            *(was_trained.sum(), is_seen_in_test.sum(), task.name, len(validation), len(test)),
        )
        if not len(test) or not len(validation):
            raise InputError(f"{task.name} has no rows left to validate and test on that --init has not seen")
        target = task.target.refit(train.labels)
        return dataclasses.replace(task, target=target, train=train, validation=validation, test=test)

    def _draw_split(self, task: Task, designs: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """Seen rows keep their role. Unseen ones first fill the test and validation splits."""
        was_trained, was_validated = find_fitted_rows(designs, self.lineage_keys, task.grid)
        split_indices = np.where(was_validated & ~was_trained, _VALIDATION, _TRAIN)
        unseen = np.flatnonzero(~was_trained & ~was_validated)
        missing_validation = max(0, len(task.validation) - int((split_indices == _VALIDATION).sum()))
        spare = max(0, len(unseen) - missing_validation - len(task.test))
        sizes = np.array([spare, missing_validation, len(task.test)])
        if len(unseen):
            keys, filled = compute_orbit_keys(designs[unseen], task.grid), np.flatnonzero(sizes)
            split_indices[unseen] = filled[assign_splits(keys, strata[unseen], sizes[filled].tolist(), 0)]
        return split_indices

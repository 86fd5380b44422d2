"""Executing plans on one task."""

import dataclasses
import importlib.metadata
import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import tilenas
from tilenas.core.budget import Budget
from tilenas.core.formats import Document
from tilenas.core.learner import StageContext
from tilenas.core.record import CURVES_DIRECTORY, GENOTYPE_FILE, RECORD_FILE, Record
from tilenas.core.task import Task
from tilenas.datasets import DataSpec, load_task
from tilenas.experiment.fine_tuning import ParentRun
from tilenas.experiment.overlap import FittedKeys, save_lineage_keys
from tilenas.experiment.plans import Plan
from tilenas.experiment.plugins import hash_plugins
from tilenas.experiment.run_directory import (
    WORK_DIRECTORY,
    check_output_directory,
    get_run_directory,
    load_or_execute_run,
)
from tilenas.experiment.scoring import cross_validate, fit_model, run_test
from tilenas.experiment.sources import summarize_task
from tilenas.experiment.symmetry_check import check_symmetries
from tilenas.nas.selection import Search
from tilenas.nas.strategy import RandomSearch
from tilenas.training.devices import choose_device
from tilenas.utils.errors import InputError
from tilenas.utils.recipes import Spec


@dataclass(frozen=True)
class Runner:
    """What the runs of one command and seed share."""

    task: Task
    budget: Budget
    seed: int
    output_directory: Path
    device: str
    plugin_digests: list[str]
    parent: ParentRun | None = None

    @classmethod
    def prepare(
        cls,
        task: Spec | Task,
        data: DataSpec,
        budget: Budget,
        seed: int | Sequence[int],
        out: str | Path,
        device: str,
        plugins: Sequence[str | Path],
        parent: ParentRun | None = None,
    ) -> list[Self]:
        """One runner for each seed. The task is loaded once, after the cheap checks."""
        seeds = list(dict.fromkeys(seed if isinstance(seed, Iterable) else [seed]))
        if not seeds or not all(0 <= each < 2**32 for each in seeds):
            raise InputError(f"seed must lie between 0 and 2**32 - 1, got {seed}")
        device, output_directory = choose_device(device), check_output_directory(out)
        loaded = load_task(parent.inherit_data_options(task, data) if parent else task, data, budget.samples)
        loaded, digests = parent.adapt_task(loaded) if parent else loaded, hash_plugins(plugins)
        return [cls(loaded, budget, int(each), output_directory, device, digests, parent) for each in seeds]

    def check_plans(self, plans: Sequence[Plan], folds: int | None = None) -> None:
        """Before any training, refuse unsuitable or oversized models, and contradicted symmetries."""
        pending = [plan for plan in plans if not (self.get_run_directory(plan, folds) / RECORD_FILE).exists()]
        for plan in pending:
            if not plan.method.supports(self.task.target):
                raise InputError(
                    f"{plan.model} cannot predict {self.task.target.description}; see docs/baselines.md"
                )
            plan.method.check_size(self.task.training_data)
        if pending and self.task.provenance == "user":
            check_symmetries(self.task.training_data)

    def execute_plan(self, plan: Plan, folds: int | None = None) -> tuple[Path, Record]:
        """Start, resume or reuse the run of `plan`."""
        directory = self.get_run_directory(plan, folds)
        return directory, load_or_execute_run(
            directory, lambda: self._train_and_score(plan, folds, directory)
        )

    def get_run_directory(self, plan: Plan, folds: int | None = None) -> Path:
        """Where the run of `plan` is, or will be."""
        summary, settings = summarize_task(self.task), self._get_settings(plan, folds)
        return get_run_directory(self.output_directory, summary, plan.model, settings, self.seed)

    def _get_settings(self, plan: Plan, folds: int | None) -> Document:
        optional = {
            "folds": folds,
            "plugins": self.plugin_digests,
            "init": self.parent and self.parent.describe(),
        }
        return plan.settings | {name: value for name, value in optional.items() if value}

    def _train_and_score(self, plan: Plan, folds: int | None, run_directory: Path) -> Record:
        data, method = self.task.training_data, plan.method
        directories = run_directory / WORK_DIRECTORY, run_directory / CURVES_DIRECTORY
        initial_weights = self.parent.initial_weights if self.parent else None
        context = StageContext(plan.model, self.budget, self.seed, self.device, *directories, initial_weights)
        selection = method.select(data, context) if isinstance(method, Search) else None
        learner = selection.learner if selection else method
        fold_scores = cross_validate(learner, data, folds, context) if folds else []
        model, report, validation = fit_model(learner, data, context)
        is_control = isinstance(method, Search) and isinstance(method.strategy, RandomSearch)
        record = Record(
            task=summarize_task(self.task),
            model=plan.model,
            searched=model.genotype is not None and not is_control,
            budget=self.budget.name,
            seed=self.seed,
            settings=self._get_settings(plan, folds),
            validation=validation,
            decoder=model.decoder,
            genotype=model.genotype,
            folds=fold_scores,
            versions=_get_versions(),
            **vars(report),
            **vars(run_test(model, self.task.test)),
        )
        model.estimator.save(run_directory)
        inherited_keys = self.parent.lineage_keys if self.parent else []
        save_lineage_keys(run_directory, [FittedKeys(data.grid, *data.orbit_keys), *inherited_keys])
        if model.genotype:
            model.genotype.save(run_directory / GENOTYPE_FILE)
        if self.parent:
            # The cost of a model includes that of the weights it starts from.
            earlier = self.parent.record
            return dataclasses.replace(
                record,
                searched=earlier.searched,
                seconds=report.seconds + earlier.seconds,
                compute=(report.compute or 0) + (earlier.compute or 0),
                search_compute=earlier.search_compute,
                ancestors=self.parent.ancestors,
                excluded_rows=None if any(keys is None for keys in inherited_keys) else 0,
            )
        if selection is None:
            return record
        return dataclasses.replace(
            record,
            seconds=report.seconds + selection.seconds,
            compute=(report.compute or 0) + selection.compute,
            search_compute=selection.compute,
            architecture_history=selection.history,
            candidates=selection.candidates,
        )


def _get_versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("torch", "numpy", "scikit-learn")}
    return {"tilenas": tilenas.__version__, "python": platform.python_version()} | libraries

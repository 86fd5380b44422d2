"""Expansion of a recipe into validated jobs, and the execution of one job."""

import dataclasses
import logging
import sys
import traceback
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from tilenas.core.budget import Budget, get_budget, reject_unused_options
from tilenas.core.probe_result import ProbeResult
from tilenas.core.record import PROBE_FILE, RECORD_FILE
from tilenas.experiment import run, train
from tilenas.experiment.commands import DEFAULT_SPACE
from tilenas.experiment.plans import Plan, plan_control, plan_model, plan_search
from tilenas.experiment.plugins import load_plugins
from tilenas.experiment.runner import Runner
from tilenas.probe import probe
from tilenas.sweep.recipe import SweepRecipe, expand_setting, expand_settings
from tilenas.utils.errors import InputError
from tilenas.utils.recipes import Spec, build_from_settings, read_recipe


@dataclass(frozen=True)
class SearchChoice:
    """One entry of a recipe's `searches`; the fields are arguments of `tilenas run`."""

    space: Spec = DEFAULT_SPACE
    strategy: Spec = "gaea"
    max_parameters: int | None = None
    retraining: dict[str, Any] | None = None
    control: bool = False


@dataclass(frozen=True)
class Job:
    """A command that writes `run_directories`: one run, or a search and its control."""

    command: partial[Any]
    run_directories: tuple[Path, ...]
    probe_walks: int | None

    def is_finished(self) -> bool:
        """Whether every run has its record, and its probe result if one is requested."""
        return all(
            (run_directory / RECORD_FILE).exists() and not self._needs_probe(run_directory)
            for run_directory in self.run_directories
        )

    def __call__(self) -> str | None:
        """Run the command and the probes; return a one-line failure message, or None."""
        logger = logging.getLogger("tilenas")
        logger.addHandler(logging.StreamHandler(sys.stdout))
        logger.setLevel(logging.INFO)
        probe_options = {name: self.command.keywords[name] for name in ("device", "plugins")}
        try:
            self.command()
            for run_directory in filter(self._needs_probe, self.run_directories):
                probe(run_directory, walks=self.probe_walks or 0, **probe_options)
        except Exception as error:
            traceback.print_exc()
            prefix = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            return prefix + " ".join(str(error).split())
        return None if self.is_finished() else "its data, genotype or plugins changed while it waited"

    def _needs_probe(self, run_directory: Path) -> bool:
        if self.probe_walks is None:
            return False
        return (
            not (run_directory / PROBE_FILE).exists()
            or ProbeResult.load(run_directory).walks < self.probe_walks
        )


def plan_jobs(recipe: SweepRecipe, out: Path, device: str) -> list[Job]:
    """Validate every setting, then load every task, which caches its data for all jobs."""
    load_plugins(recipe.plugins)
    budgets = [get_budget(budget) for budget in expand_setting(recipe.budget)]
    methods = [_plan_methods(recipe, budget) for budget in budgets]
    for spec, choices in zip(expand_setting(recipe.budget), methods, strict=True):
        reject_unused_options(
            spec, [name for _, plans in choices for name in plans[0].method.get_budget_fields()]
        )
    jobs: dict[Path, Job] = {}
    for task, (budget, choices) in product(expand_settings(recipe.tasks), zip(budgets, methods, strict=True)):
        # The run directory's name does not depend on the device, which a login node may lack.
        runners = Runner.prepare(task, None, budget, recipe.seeds, out, "cpu", recipe.plugins)
        runner = runners[0]
        if recipe.probe_walks and (
            runner.task.labeller is None or runner.task.target.kind != "classification"
        ):
            raise InputError(f"probe_walks needs a labeller of classes, and {runner.task.name} has none")
        runner.check_plans([plans[0] for _, plans in choices])
        for (command, plans), seed_runner in product(choices, runners):
            run_directories = tuple(map(seed_runner.get_run_directory, plans))
            arguments = {"budget": budget, "seed": seed_runner.seed, "out": out, "device": device}
            bound_command = partial(command, runner.task.source, plugins=recipe.plugins, **arguments)
            # Two entries can resolve to the same run, which only one process can write.
            if run_directories[0] not in jobs or len(run_directories) > len(
                jobs[run_directories[0]].run_directories
            ):
                jobs[run_directories[0]] = Job(bound_command, run_directories, recipe.probe_walks)
    return list(jobs.values())


def _plan_methods(recipe: SweepRecipe, budget: Budget) -> list[tuple[partial[Any], list[Plan[Any]]]]:
    """Return each command with its plans. Recipe files are read now, so later edits have no effect."""
    methods: list[tuple[partial[Any], list[Plan[Any]]]] = []
    for settings in expand_settings(recipe.searches):
        choice = build_from_settings(SearchChoice, settings, "search")
        search = dataclasses.replace(
            choice, space=read_recipe(choice.space), strategy=read_recipe(choice.strategy)
        )
        plan = plan_search(search.space, search.strategy, search.max_parameters, search.retraining, budget)
        has_control = search.control and plan.settings["strategy"]["name"] != "random"
        plans = [plan, plan_control(plan, budget)] if has_control else [plan]
        methods.append((partial(run, baselines=[], **vars(search)), plans))
    for model in map(read_recipe, expand_settings(recipe.models)):
        methods.append((partial(train, model=model), [plan_model(model, budget)]))
    return methods

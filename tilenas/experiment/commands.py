"""The commands that train and score. They import torch only when called, so that help comes at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilenas.core.budget import Budget, get_budget, reject_unused_options
from tilenas.core.genotype import Genotype
from tilenas.core.learner import StageContext
from tilenas.core.record import Record
from tilenas.core.task import Task, TrainingData
from tilenas.datasets import DataOptions, DataSpec
from tilenas.experiment.model import TrainedModel
from tilenas.experiment.plugins import load_plugins
from tilenas.search_spaces import SPACES
from tilenas.utils.errors import InputError, require_at_least
from tilenas.utils.limits import MAX_FOLDS, check_setting_limits, require_at_most
from tilenas.utils.recipes import Spec, read_recipe

DEFAULT_SPACE = "lattice"


def run(
    task: Spec | Task,
    *,
    data: DataSpec = None,
    space: Spec = DEFAULT_SPACE,
    strategy: Spec = "gaea",
    max_parameters: int | list[int] | None = None,
    retraining: dict[str, Any] | None = None,
    baselines: list[Spec] | None = None,
    control: bool | None = None,
    budget: Spec | Budget = "quick",
    seed: int | list[int] = 0,
    out: str | Path = "runs",
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
) -> dict[Path, Record]:
    """Search, retrain, and compare with the baselines.

    Args:
        task: A built-in name such as m2-ii, a recipe, or a data file.
        data: Settings of the task.
        space: lattice, darts, or a recipe; change a setting with --space.NAME VALUE.
        strategy: gaea, gaea-single-level, darts, darts-second-order, random, or a recipe; likewise.
        max_parameters: A limit on the network's size; several limits give one search each.
        retraining: How the found architecture is trained; change a setting with --retraining.NAME VALUE.
        baselines: Names or recipes to compare with, in place of the budget's.
        control: Whether to add random search of equal compute; by default, from the quick budget up.
        budget: smoke, quick, standard or paper; change a part with --budget.NAME VALUE.
        seed: Fixes the result; several seeds give one run each.
        out: The directory for the runs. Finished runs in it are reused, and interrupted ones resume.
        device: auto, cpu, cuda, or cuda:N for one of several GPUs.
        plugins: Your Python files that register operations, spaces, strategies or models.

    Returns:
        Each run's record, by its run directory.
    """
    resolved_budget = get_budget(budget)
    limits: list[Any] = list(max_parameters) if isinstance(max_parameters, Sequence) else [max_parameters]
    _check_limits(task, data, *(baselines or ()))
    if read_recipe(space)["name"] in SPACES.entries:
        check_setting_limits(read_recipe(space))
    for limit in limits:
        check_setting_limits({"max_parameters": limit})

    from tilenas.experiment.plans import Plan, plan_control, plan_model, plan_search
    from tilenas.experiment.runner import Runner

    load_plugins(plugins)
    searches = [
        plan_search(space, strategy, limit, retraining, resolved_budget) for limit in limits or [None]
    ]
    baseline_plans = [
        plan_model(model, resolved_budget)
        for model in (resolved_budget.baselines if baselines is None else baselines)
    ]
    plans: list[Plan[Any]] = [*searches, *baseline_plans]
    used_fields = [field for plan in plans for field in plan.method.get_budget_fields()]
    used_fields += ["baselines"] * (baselines is None) + ["control"] * (control is None)
    reject_unused_options(budget, used_fields)
    runners = Runner.prepare(task, data, resolved_budget, seed, out, device, plugins)
    if baselines is None:
        name, target = runners[0].task.name, runners[0].task.target
        baseline_plans = [
            plan for plan in baseline_plans if plan.method.applies_to(name) and plan.method.supports(target)
        ]
    runners[0].check_plans([*searches, *baseline_plans])

    records = {}
    for runner in runners:
        for plan in searches:
            run_directory, record = runner.execute_plan(plan)
            records[run_directory] = record
            if record.searched and (resolved_budget.control if control is None else control):
                spent = record.search_compute, record.compute or 0
                records.update([runner.execute_plan(plan_control(plan, resolved_budget, *spent))])
        records.update(runner.execute_plan(plan) for plan in baseline_plans)
    return records


def search(
    task: Spec | Task,
    *,
    data: DataSpec = None,
    space: Spec = DEFAULT_SPACE,
    strategy: Spec = "gaea",
    max_parameters: int | list[int] | None = None,
    retraining: dict[str, Any] | None = None,
    budget: Spec | Budget = "quick",
    seed: int | list[int] = 0,
    out: str | Path = "runs",
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
) -> dict[Path, Record]:
    """Search, retrain and score, with nothing to compare. The arguments are those of `run`."""
    return run(**locals(), baselines=[], control=False)


def train(
    task: Spec | Task,
    model: Spec | Genotype | None = None,
    *,
    init: str | Path | None = None,
    data: DataSpec = None,
    folds: int | None = None,
    budget: Spec | Budget = "quick",
    seed: int | list[int] = 0,
    out: str | Path = "runs",
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
) -> dict[Path, Record]:
    """Train and score one model. The other arguments are those of `run`.

    Args:
        model: A baseline, a shipped genotype, a genotype's .json file, or a recipe; change a setting with
            --model.NAME VALUE.
        init: A finished run whose architecture and weights to start from, in place of a model.
        folds: Also cross-validate on this many stratified folds of the training and validation rows.
    """
    resolved_budget = get_budget(budget)
    require_at_least(2, folds=folds)
    require_at_most(MAX_FOLDS, folds=folds)
    if init is None and model is None:
        raise InputError("one of these arguments is required: --model, --init")
    if init is not None and folds:
        raise InputError("--folds does not go with --init, whose run may have trained on the folds' rows")
    _check_limits(task, data, *[model] if model and init is None else [])

    from tilenas.experiment.fine_tuning import ParentRun
    from tilenas.experiment.plans import plan_fine_tuning, plan_model
    from tilenas.experiment.runner import Runner

    load_plugins(plugins)
    if (parent := None if init is None else ParentRun.load(init, plugins)) is not None:
        plan = plan_fine_tuning(parent.record, model, resolved_budget)
    else:
        plan = plan_model(model or "", resolved_budget)
    reject_unused_options(budget, plan.method.get_budget_fields())
    runners = Runner.prepare(task, data, resolved_budget, seed, out, device, plugins, parent)
    runners[0].check_plans([plan], folds)
    return dict(runner.execute_plan(plan, folds) for runner in runners)


def evaluate(
    run: str | Path,
    task: Spec | Task,
    *,
    data: DataSpec = None,
    out: str | Path = "runs",
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
) -> dict[Path, Record]:
    """Score a trained model on another task, with no further training.

    Rows that the model was trained or tuned on are left out.

    Args:
        run: The directory of a finished run.
        task: A built-in name, a recipe, or a data file, which is scored whole unless it has test rows.
        data: Settings of the task, in addition to those of the run.
    """
    from tilenas.experiment.evaluation import evaluate_run

    return dict([evaluate_run(run, task, data, out, device, plugins)])


def fit_searched(
    data: TrainingData,
    *,
    checkpoint_directory: Path,
    space: Spec | None = None,
    strategy: Spec = "gaea",
    max_parameters: int | None = None,
    budget: Spec | Budget = "quick",
    seed: int = 0,
    device: str = "auto",
) -> TrainedModel:
    """Search and retrain with no test split and no record; `checkpoint_directory` must be empty."""
    from tilenas.experiment.plans import plan_search
    from tilenas.experiment.scoring import fit_model
    from tilenas.experiment.symmetry_check import check_symmetries
    from tilenas.training.devices import choose_device

    resolved_budget = get_budget(budget)
    plan = plan_search(space or DEFAULT_SPACE, strategy, max_parameters, None, resolved_budget)
    reject_unused_options(budget, plan.method.get_budget_fields())
    plan.method.check_size(data)
    check_symmetries(data)
    context = StageContext(plan.model, resolved_budget, seed, choose_device(device), checkpoint_directory)
    return fit_model(plan.method.select(data, context).learner, data, context).model


def _check_limits(task: Spec | Task, data: DataSpec, *models: Spec | Genotype) -> None:
    """Refuse an oversized task or genotype file before the seconds that importing torch takes."""
    if not isinstance(task, Task):
        given = vars(data) if isinstance(data, DataOptions) else data or {}
        check_setting_limits(read_recipe(task) | given)
    for model in models:
        if not isinstance(model, Genotype) and (name := read_recipe(model)["name"]).lower().endswith(".json"):
            Genotype.load(name)

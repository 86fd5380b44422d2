"""From the user's request to validated plans, before any data is generated or any directory written."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from tilenas.baselines import BASELINES
from tilenas.core.budget import Budget
from tilenas.core.formats import Document
from tilenas.core.genotype import Genotype
from tilenas.core.learner import Learner
from tilenas.core.record import Record
from tilenas.nas import STRATEGIES
from tilenas.nas.selection import Search
from tilenas.nas.strategy import RandomSearch
from tilenas.search_spaces import SHIPPED_GENOTYPES, SPACES
from tilenas.training.networks import NetworkLearner
from tilenas.training.searched import GenotypeLearner, Retraining
from tilenas.utils.errors import InputError, require_positive
from tilenas.utils.limits import MAX_PARAMETERS, require_at_most
from tilenas.utils.recipes import Spec, build_from_settings, make_unknown_name_error, read_recipe

Method = TypeVar("Method", Learner, Search)


@dataclass(frozen=True)
class Plan(Generic[Method]):
    """One run, apart from its task and seed. `model` and `settings` are as in its `Record`."""

    model: str
    settings: Document
    method: Method


def plan_search(
    space: Spec, strategy: Spec, max_parameters: int | None, retraining: dict[str, Any] | None, budget: Budget
) -> Plan[Search]:
    """A search. The user's settings of the space override the budget's smaller defaults."""
    require_positive(max_parameters=max_parameters)
    require_at_most(MAX_PARAMETERS, max_parameters=max_parameters)
    max_parameters = max_parameters and int(max_parameters)
    requested = read_recipe(space)
    search_space, space_settings = SPACES.create(budget.spaces.get(requested["name"], {}) | requested)
    search_strategy, strategy_settings = STRATEGIES.create(strategy)
    config = build_from_settings(Retraining, retraining or {}, "retraining")
    settings = _to_json(
        budget=_select_fields(budget, "search", "trial", "training", "search_batch", "candidates"),
        space=space_settings,
        strategy=strategy_settings,
        max_parameters=max_parameters,
        retraining=dataclasses.asdict(config),
    )
    method = Search(search_space, search_strategy, max_parameters, config, space_settings=settings["space"])
    return Plan(f"{space_settings['name']}/{strategy_settings['name']}", settings, method)


def plan_control(
    searched: Plan[Search], budget: Budget, search_compute: int = 0, total_compute: int = 0
) -> Plan[Search]:
    """Random search in the same space and under the same limit, until it has spent the given compute."""
    method = dataclasses.replace(
        searched.method,
        strategy=RandomSearch(budget.candidates),
        min_search_compute=search_compute,
        min_total_compute=total_compute,
    )
    settings = searched.settings | {
        "strategy": {"name": "random", "same_compute_as": searched.settings["strategy"]}
    }
    return Plan(f"{settings['space']['name']}/random", settings, method)


def plan_model(model: Spec | Genotype, budget: Budget) -> Plan[Learner]:
    """A baseline, or a genotype: the object, a file, or the name of one that ships with the package."""
    if isinstance(model, Genotype):
        return _plan_genotype("genotype", model, Retraining(), budget)
    settings = read_recipe(model)
    name = settings.pop("name")
    if name in BASELINES.entries:
        learner, model_settings = BASELINES.create({"name": name, **settings})
        fields = ("trial", "baseline") if isinstance(learner, NetworkLearner) else ("trees", "augmented_rows")
        return Plan(name, _to_json(budget=_select_fields(budget, *fields), model=model_settings), learner)
    shipped = {path.stem: path for path in sorted(SHIPPED_GENOTYPES.glob("*.json"))}
    path = shipped.get(name, Path(name))
    if path.suffix.lower() != ".json":
        raise make_unknown_name_error(
            "model", name, [*BASELINES.entries, *shipped, "a genotype's .json file"]
        )
    genotype = Genotype.load(path)
    return _plan_genotype(
        path.stem, genotype, build_from_settings(Retraining, settings, "retraining"), budget
    )


def plan_fine_tuning(parent: Record, model: Spec | Genotype | None, budget: Budget) -> Plan[Learner]:
    """The model of `parent`, with any settings that `model` changes."""
    changes = dict(model) if isinstance(model, dict) else {"name": model} if model else {}
    original = parent.settings.get("model") or parent.settings["retraining"]
    if changes.pop("name", original.get("name")) != original.get("name"):
        raise InputError(f"--init trains the architecture of its run, {parent.model}; leave out --model")
    # How far the weights should move depends on how far the tasks differ, which validation rows can tell.
    highest_rate = max(original["learning_rates"])
    settings = original | {"learning_rates": [highest_rate / factor for factor in (1, 4, 16)]} | changes
    name = parent.model if parent.ancestors else f"{parent.model} fine-tuned"
    if parent.genotype is None:
        return dataclasses.replace(plan_model(settings, budget), model=name)
    return _plan_genotype(
        name, parent.genotype, build_from_settings(Retraining, settings, "retraining"), budget
    )


def _plan_genotype(name: str, genotype: Genotype, config: Retraining, budget: Budget) -> Plan[Learner]:
    settings = _to_json(
        budget=_select_fields(budget, "trial", "training"),
        genotype=dataclasses.asdict(genotype),
        retraining=dataclasses.asdict(config),
    )
    return Plan(name, settings, GenotypeLearner.from_config(genotype, config))


def _select_fields(budget: Budget, *names: str) -> Document:
    """Only the fields that shape a run, so that it is reused when another field of the budget changes."""
    return {name: value for name, value in dataclasses.asdict(budget).items() if name in ("name", *names)}


def _to_json(**settings: object) -> Document:
    return json.loads(json.dumps(settings, default=str))

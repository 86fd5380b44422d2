"""The schema of a sweep recipe, and its expansion into single choices."""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from tilenas.utils.errors import InputError, require_positive
from tilenas.utils.limits import require_at_most
from tilenas.utils.recipes import Spec

MAX_SWEEP_JOBS = 10_000


@dataclass(frozen=True)
class SweepRecipe:
    """Every model and search runs on every task, at every budget and seed.

    Attributes:
        models: As `tilenas train --model` takes them.
        searches: Each gives some of space, strategy, max_parameters, retraining and control.
        probe_walks: Probe each finished run with this many walks.
    """

    tasks: list[Spec] = field(default_factory=list)
    models: list[Spec] = field(default_factory=list)
    searches: list[dict[str, Any]] = field(default_factory=list)
    seeds: list[int] = field(default_factory=lambda: [0])
    budget: Spec = "quick"
    probe_walks: int | None = None
    plugins: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not (self.tasks and self.seeds and (self.models or self.searches)):
            raise InputError("a sweep needs at least one task, one seed, and one model or search")
        require_positive(probe_walks=self.probe_walks)
        axes = (self.tasks, [*self.models, *self.searches], [self.budget], self.seeds)
        job_count = math.prod(sum(map(_count_choices, axis)) for axis in axes)
        # Python cannot format an integer of thousands of digits.
        require_at_most(MAX_SWEEP_JOBS, **{"jobs in a sweep": job_count if job_count < 1e30 else math.inf})


def _count_choices(setting: Any) -> int:
    """`len(expand_setting(setting))`, without the expansion."""
    if not isinstance(setting, dict):
        return 1
    if "each" not in setting:
        return math.prod(map(_count_choices, setting.values()))
    return sum(map(_count_choices, _get_alternatives(setting)))


def _get_alternatives(setting: dict[str, Any]) -> list[Any]:
    if len(setting) > 1 or not isinstance(setting["each"], list) or not setting["each"]:
        raise InputError(
            f"'each' must be the only key, with a list of values, as in {{each: [1, 2]}}; got {setting}"
        )
    return setting["each"]


def expand_setting(setting: Any) -> list[Any]:
    """Expand `setting` into its alternatives: `{each: [...]}`, at any depth, yields each of its values.

    Any other list is one value, since some settings (thresholds, learning rates) are lists.
    """
    if not isinstance(setting, dict):
        return [setting]
    if "each" not in setting:
        return [
            dict(zip(setting, values, strict=True))
            for values in product(*map(expand_setting, setting.values()))
        ]
    return expand_settings(_get_alternatives(setting))


def expand_settings(settings: list[Any]) -> list[Any]:
    """Concatenate the expansions of `settings`."""
    return [choice for setting in settings for choice in expand_setting(setting)]

"""How much data and training a run gets. Nothing here depends on the clock, so a seed fixes the result."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tilenas.utils.errors import InputError, require_at_least, require_positive
from tilenas.utils.limits import (
    MAX_BATCH_SIZE,
    MAX_CANDIDATES,
    MAX_SAMPLES,
    MAX_TREES,
    require_at_most,
)
from tilenas.utils.recipes import Spec, check_settings, make_unknown_name_error, read_recipe


@dataclass(frozen=True)
class StageLimits:
    """Training ends at whichever of these limits comes first; None is no limit.

    Attributes:
        steps: Batches.
        multiply_adds: Compute, which keeps large networks and large grids within the budget's time.
        epochs: Passes over the rows, which keeps small datasets quick.
        early_stopping: Whether a plateau of the validation score ends training before the limit.
    """

    steps: int | None
    multiply_adds: float | None
    epochs: float | None
    early_stopping: bool = True

    def __post_init__(self) -> None:
        require_positive(steps=self.steps, multiply_adds=self.multiply_adds, epochs=self.epochs)
        if not any(
            math.isfinite(limit or math.inf) for limit in (self.steps, self.multiply_adds, self.epochs)
        ):
            raise InputError("a stage needs a finite limit on its steps, multiply_adds or epochs")

    def count_steps(self, step_multiply_adds: int, batch_size: int, row_count: int) -> int:
        """The number of steps that these limits allow."""
        by_compute = (self.multiply_adds or math.inf) / max(1, step_multiply_adds)
        by_epochs = (self.epochs or math.inf) * row_count / batch_size
        return max(1, int(min(self.steps or math.inf, by_compute, by_epochs)))


@dataclass(frozen=True)
class Budget:
    """The scale of a run.

    Attributes:
        samples: Cap on generated designs, or else on training rows; None takes all.
        search: For the supernet.
        trial: For each candidate's short retraining, and for each learning rate that a baseline tries.
        training: For the final training of a genotype.
        baseline: For that of a neural baseline, which may take more steps if they are cheap.
        search_batch: Rows in a batch of the search, unless the strategy names a size.
        candidates: Architectures that the search hands to short retraining.
        trees: Size of a forest; boosting may take three times as many rounds.
        augmented_rows: Symmetric copies bring a scikit-learn model's training rows up to this many.
        baselines: What `run` compares with, where they apply to the task.
        control: Whether `run` adds random search of equal compute.
        spaces: Smaller default settings for a search space, by its name.
    """

    name: str
    samples: int | None
    search: StageLimits
    trial: StageLimits
    training: StageLimits
    baseline: StageLimits
    search_batch: int
    candidates: int
    trees: int
    augmented_rows: int
    baselines: tuple[str, ...]
    control: bool = True
    spaces: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_positive(samples=self.samples, candidates=self.candidates, trees=self.trees)
        require_at_least(2, search_batch=self.search_batch, augmented_rows=self.augmented_rows)
        require_at_most(MAX_SAMPLES, samples=self.samples, augmented_rows=self.augmented_rows)
        require_at_most(MAX_BATCH_SIZE, search_batch=self.search_batch)
        require_at_most(MAX_CANDIDATES, candidates=self.candidates)
        require_at_most(MAX_TREES, trees=self.trees)


_FAST_BASELINES = ("majority", "mean", "ridge", "forest", "svm-linear", "mlp")
_ALL_BASELINES = (
    *_FAST_BASELINES,
    *("boosted-trees", "svm-logistic", "svm-rbf", "mlp-deep", "resnet18s", "resnet34s", "squeezenet1s"),
    *("sutd-cell", "m1-cnn", "m2-cnn-i", "m2-cnn-ii"),
)

BUDGETS = {
    "smoke": Budget(
        "smoke",
        samples=4_000,
        search=StageLimits(16, 2e10, 10),
        trial=StageLimits(15, 1e10, 5),
        training=StageLimits(120, 6e10, 20),
        baseline=StageLimits(200, 6e10, 20),
        search_batch=64,
        candidates=2,
        trees=30,
        augmented_rows=8_000,
        baselines=_FAST_BASELINES,
        control=False,
        spaces={"darts": {"width": 8, "depth": 2}, "lattice": {"width": 8}},
    ),
    "quick": Budget(
        "quick",
        samples=120_000,
        search=StageLimits(400, 8e11, 30),
        trial=StageLimits(400, 3e11, 15),
        training=StageLimits(2_500, 3e12, 60),
        baseline=StageLimits(4_000, 3e12, 60),
        search_batch=128,
        candidates=4,
        trees=60,
        augmented_rows=60_000,
        baselines=(*_FAST_BASELINES, "boosted-trees"),
        spaces={"darts": {"width": 8, "depth": 2}, "lattice": {"width": 12}},
    ),
    "standard": Budget(
        "standard",
        samples=None,
        search=StageLimits(1_800, 2.5e13, 60),
        trial=StageLimits(700, 1.5e12, 40),
        training=StageLimits(30_000, 2e14, 200),
        baseline=StageLimits(200_000, 2e14, 200),
        search_batch=128,
        candidates=4,
        trees=200,
        augmented_rows=400_000,
        baselines=_ALL_BASELINES,
        spaces={"darts": {"depth": 5}},
    ),
    "paper": Budget(
        "paper",
        samples=None,
        search=StageLimits(10_000, 1e15, 100),
        trial=StageLimits(4_000, 2e14, 60),
        training=StageLimits(150_000, 2e16, 600),
        baseline=StageLimits(600_000, 2e16, 600),
        search_batch=256,
        candidates=8,
        trees=500,
        augmented_rows=1_600_000,
        baselines=_ALL_BASELINES,
        spaces={"lattice": {"search_width": 12}},
    ),
}


def get_budget(budget: Spec | Budget) -> Budget:
    """A named budget, with any changes that a recipe or mapping makes, such as {"training.steps": 500}.

    The limits named for a stage replace all of its own, and early stopping too, so that they bind.
    """
    if isinstance(budget, Budget):
        return budget
    changes = read_recipe(budget)
    name = changes.pop("name")
    if name not in BUDGETS:
        raise make_unknown_name_error("budget", name, BUDGETS)
    base, stage_limits = BUDGETS[name], {}
    for stage in ("search", "trial", "training", "baseline"):
        limits = changes.pop(stage, {})
        if not isinstance(limits, dict):
            raise InputError(
                f"give {stage}.steps, {stage}.multiply_adds or {stage}.epochs, got {stage} {limits!r}"
            )
        limits = limits | {
            key.partition(".")[2]: changes.pop(key) for key in list(changes) if key.startswith(f"{stage}.")
        }
        named = check_settings(StageLimits, limits, stage)
        unlimited = {"steps": None, "multiply_adds": None, "epochs": None, "early_stopping": False}
        replaced = unlimited if named.keys() - {"early_stopping"} else {}
        stage_limits[stage] = dataclasses.replace(getattr(base, stage), **replaced | named)
    return dataclasses.replace(base, **stage_limits, **check_settings(Budget, changes, "budget"))


def reject_unused_options(budget: Spec | Budget, used_fields: Iterable[str]) -> None:
    """Raise `InputError` if `budget` sets a field outside `used_fields`, which would have no effect.

    A recipe file or a `Budget` may serve many commands, so only options given directly are checked.
    """
    used = sorted({"samples", *used_fields})
    for option in budget if isinstance(budget, Mapping) else ():
        if option != "name" and option.partition(".")[0] not in used:
            raise InputError(
                f"--budget.{option} has no effect here; these models use only the budget's {', '.join(used)}"
            )

"""The network of a genotype, as a `Learner`."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Self

from torch import nn

from tilenas.core.budget import Budget, StageLimits
from tilenas.core.genotype import SPACE_SETTINGS, Genotype
from tilenas.core.grid import Grid
from tilenas.search_spaces import SPACES
from tilenas.training.loop import TrainingConfig
from tilenas.training.networks import NetworkLearner


@dataclass(frozen=True)
class Retraining(TrainingConfig):
    """How a searched architecture is trained. Its learning rate is not tuned: the search has that compute."""

    learning_rates: tuple[float, ...] = (2e-2,)


@dataclass(frozen=True)
class GenotypeLearner(Retraining, NetworkLearner):
    """Trains an architecture from scratch."""

    genotype: Genotype = field(kw_only=True)

    @classmethod
    def from_config(cls, genotype: Genotype, config: Retraining) -> Self:
        return cls(genotype=genotype, **dataclasses.asdict(config))

    def get_limits(self, budget: Budget) -> StageLimits:
        return budget.training

    def get_budget_fields(self) -> tuple[str, ...]:
        return ("trial", "training") if len(self.learning_rates) > 1 else ("training",)

    def network(self, grid: Grid, outputs: int) -> nn.Module:
        settings = json.loads(self.genotype.options.get(SPACE_SETTINGS, "{}"))
        space, _ = SPACES.create({**settings, "name": self.genotype.space})
        return space.network(self.genotype, grid, outputs)

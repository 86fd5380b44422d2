"""From a space and a strategy to one architecture: propose candidates, train each briefly, keep the best."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tilenas.core.formats import load_or_compute_json
from tilenas.core.genotype import SPACE_SETTINGS, Genotype
from tilenas.core.history import Candidate, SearchSnapshot
from tilenas.core.learner import StageContext
from tilenas.core.target import Target
from tilenas.core.task import TrainingData
from tilenas.nas.loop import SearchResult, SupernetSearch
from tilenas.nas.proposals import WeightTables, generate_perturbed_weights, generate_random_weights
from tilenas.nas.strategy import RandomSearch, Strategy
from tilenas.search_spaces import SPACES
from tilenas.search_spaces.space import SearchSpace, count_parameters
from tilenas.training.searched import GenotypeLearner, Retraining
from tilenas.training.size import check_network_size, fit_width
from tilenas.utils.errors import InputError

# Proposals in a row that may be duplicates, or too large, before the space counts as exhausted.
MAX_CONSECUTIVE_REJECTIONS = 100

Proposal = tuple[WeightTables, Genotype]


@dataclass(frozen=True)
class Selection:
    """The outcome of a search, and its cost. `candidates` has the best first."""

    learner: GenotypeLearner
    candidates: list[Candidate]
    history: list[SearchSnapshot]
    seconds: float
    compute: int


@dataclass(frozen=True)
class Search:
    """What to search and how.

    Attributes:
        retraining: The settings of the candidates' short training and of the final training.
        min_search_compute: The multiply-adds that the control must spend on its trials.
        min_total_compute: Likewise, on those together with the best candidate's planned final training.
        space_settings: The recipe of `space`: its registered name and its settings.
    """

    space: SearchSpace
    strategy: Strategy | RandomSearch
    max_parameters: int | None = None
    retraining: Retraining = field(default_factory=Retraining)
    min_search_compute: int = 0
    min_total_compute: int = 0
    space_settings: dict[str, Any] = field(default_factory=dict)

    def supports(self, target: Target) -> bool:
        return True

    def get_budget_fields(self) -> tuple[str, ...]:
        """The fields of `Budget` that affect the search."""
        fields = ["trial", "training", "spaces"]
        if isinstance(self.strategy, Strategy):
            fields += ["candidates", *["search"] * (not self.strategy.epochs)]
            fields += ["search_batch"] * (not self.strategy.batch_size)
        return tuple(fields)

    def check_size(self, data: TrainingData) -> None:
        """Raise `InputError` if the supernet or a typical derived network would exceed the size limit."""
        weights = generate_random_weights(self.space.choices(data.grid), np.random.default_rng(0))
        for _, genotype in itertools.islice(self._derive_distinct(weights, data), 1):
            GenotypeLearner.from_config(genotype, self.retraining).check_size(data)
        if isinstance(self.strategy, Strategy):
            check_network_size(lambda: self.space.supernet(data.grid, data.target.output_count))

    @torch.inference_mode(False)
    def select(self, data: TrainingData, context: StageContext) -> Selection:
        """Run or resume the search."""
        rng, choices = np.random.default_rng([context.seed, 3]), self.space.choices(data.grid)
        random_proposals = self._derive_distinct(generate_random_weights(choices, rng), data)
        if (first := next(random_proposals, None)) is None:
            limit = self.max_parameters
            raise InputError(f"max_parameters {limit} is below the smallest network of this space")
        best_weights: WeightTables | None = None
        proposals: Iterator[Proposal] = itertools.chain([first], random_proposals)
        if isinstance(self.strategy, RandomSearch):
            result, min_candidates = SearchResult([], 0.0, 0), self.strategy.draws
        else:
            result, min_candidates = (
                self._train_supernet(self.strategy, data, context),
                context.budget.candidates,
            )
            weights = generate_perturbed_weights(result.history, choices, lambda: best_weights, rng)
            proposals = self._derive_distinct(weights, data)

        candidates: list[Candidate] = []
        seconds, compute = result.seconds, result.compute
        for number, (tables, genotype) in enumerate(proposals, 1):
            learner = GenotypeLearner.from_config(genotype, self.retraining)
            stage = context.create_substage(f"candidate {number}", write_curves=False)
            trial = learner.run_trial(data, learner.learning_rates[0], stage)
            seconds, compute = seconds + trial.seconds, compute + trial.compute
            with torch.device("meta"):
                size = count_parameters(learner.network(data.grid, data.target.output_count))
            candidate = Candidate(genotype=genotype, parameters=size, **dataclasses.asdict(trial.scores))
            candidates = sorted([*candidates, candidate], key=lambda each: each.validation_loss)
            if candidates[0] is candidate:
                best_weights, best_learner = tables, learner
                final_compute = learner.plan_final_training(data, context).compute
            required_compute = max(self.min_search_compute, self.min_total_compute - final_compute)
            if number >= min_candidates and compute >= required_compute:
                break
        if not candidates:
            raise InputError(f"the search found no network within max_parameters {self.max_parameters}")
        return Selection(best_learner, candidates, result.history, seconds, compute)

    def _train_supernet(self, strategy: Strategy, data: TrainingData, context: StageContext) -> SearchResult:
        def run_search() -> SearchResult:
            with_auxiliary, stage = self.retraining.extra_targets, context.create_substage("search")
            return SupernetSearch(
                data, self.space, strategy, self.max_parameters, with_auxiliary, stage
            ).run()

        return load_or_compute_json(context.checkpoint_directory / "search.json", SearchResult, run_search)

    def _derive_genotype(self, tables: WeightTables, data: TrainingData) -> Genotype:
        """The genotype for `tables`. It names a plugin's space wherever that builds its own network."""
        genotype, settings = self.space.derive(tables, data.grid), dict(self.space_settings)
        name = settings.pop("name", genotype.space)
        named_space = SPACES[genotype.space] if genotype.space in SPACES.entries else None
        if name == genotype.space or getattr(named_space, "network", None) is type(self.space).network:
            return genotype
        options = genotype.options | {SPACE_SETTINGS: json.dumps(settings)}
        return dataclasses.replace(genotype, space=name, options=options)

    def _derive_distinct(self, weights: Iterable[WeightTables], data: TrainingData) -> Iterator[Proposal]:
        """The distinct genotypes of `weights`, each at the greatest width within `max_parameters`."""
        seen: list[Genotype] = []
        rejection_count, output_count = 0, data.target.output_count
        for tables in weights:
            derived, fitted = self._derive_genotype(tables, data), None
            if derived not in seen:
                seen.append(derived)
                fitted = fit_width(self.space, derived, data.grid, output_count, self.max_parameters)
            rejection_count = 0 if fitted else rejection_count + 1
            if fitted:
                yield tables, fitted
            elif rejection_count == MAX_CONSECUTIVE_REJECTIONS:
                return

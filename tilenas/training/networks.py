"""Any network as a `Learner`."""

import dataclasses
import logging
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from tilenas.core.budget import Budget, StageLimits
from tilenas.core.formats import load_or_compute_json
from tilenas.core.grid import Grid
from tilenas.core.learner import FitReport, StageContext
from tilenas.core.scores import ValidationScores
from tilenas.core.target import Target
from tilenas.core.task import TrainingData
from tilenas.datasets.splits import sample_balanced_rows
from tilenas.search_spaces.heads import attach_heads, drop_auxiliary_heads, find_output_layer
from tilenas.training.batches import get_output_counts
from tilenas.training.checkpoint import load_tensors
from tilenas.training.initial_weights import load_initial_weights
from tilenas.training.loop import TrainingConfig, TrainingPlan, plan_training, train_network, validate_network
from tilenas.training.predictor import WEIGHTS_FILE, NetworkEstimator, Predictor
from tilenas.training.randomness import build_with_seed
from tilenas.training.size import check_network_size
from tilenas.utils.errors import DivergenceError, InputError

logger = logging.getLogger("tilenas")


@dataclass(frozen=True)
class TrialResult:
    """The scores after a short training, and its cost."""

    scores: ValidationScores
    seconds: float
    compute: int


@dataclass(frozen=True)
class NetworkLearner(TrainingConfig):
    """The base of every neural model: a subclass defines `network`."""

    def network(self, grid: Grid, outputs: int) -> nn.Module:
        """A freshly initialised network from raw designs to (B, outputs).

        To learn auxiliary targets, only one `nn.Linear` or `nn.Conv2d` of it may depend on `outputs`.
        """
        raise NotImplementedError

    def applies_to(self, task_name: str) -> bool:
        return True

    def supports(self, target: Target) -> bool:
        return True

    def get_limits(self, budget: Budget) -> StageLimits:
        """The limits of the final training."""
        return budget.baseline

    def get_budget_fields(self) -> tuple[str, ...]:
        return ("trial", "baseline") if len(self.learning_rates) > 1 else ("baseline",)

    def check_size(self, data: TrainingData) -> None:
        check_network_size(lambda: self.network(data.grid, data.target.output_count))

    @torch.inference_mode(False)
    def fit(self, data: TrainingData, context: StageContext) -> tuple[NetworkEstimator, FitReport]:
        if self.batch_size is None:  # chosen once, so that the trials have the final training's batches
            batch_size = self.plan_final_training(data, context).batch_size
            estimator, report = dataclasses.replace(self, batch_size=batch_size).fit(data, context)
            return estimator, dataclasses.replace(report, tuned=report.tuned | {"batch_size": batch_size})
        learning_rate, trials = self.learning_rates[0], {}
        if len(self.learning_rates) > 1:
            for rate in self.learning_rates:
                stage = context.create_substage(f"learning rate {rate:g}", write_curves=False)
                trials[rate] = self.run_trial(data, rate, stage)
            learning_rate = min(trials, key=lambda rate: trials[rate].scores.validation_loss)
        network, config = self._build_network(data, context)
        limits, stage = self.get_limits(context.budget), context.create_substage("training")
        report = train_network(network, data, config, learning_rate, limits, stage)

        drop_auxiliary_heads(network)
        predictor = self._build_predictor(data.grid, data.target)
        predictor.network.load_state_dict(network.state_dict())
        predictor.log_shares.copy_(torch.from_numpy(data.target.get_output_offsets(data.train.labels)))
        return NetworkEstimator(predictor.to(context.device), data.grid), dataclasses.replace(
            report,
            seconds=report.seconds + sum(trial.seconds for trial in trials.values()),
            compute=(report.compute or 0) + sum(trial.compute for trial in trials.values()),
            tuned={"learning_rate": learning_rate} if trials else {},
        )

    def run_trial(self, data: TrainingData, learning_rate: float, context: StageContext) -> TrialResult:
        """Train briefly. A trial that diverges gets the worst scores, and is charged its planned compute."""

        def compute_result() -> TrialResult:
            (network, config), limits = self._build_network(data, context), context.budget.trial
            plan, start_time = plan_training(network, data, config, limits), time.monotonic()
            row_count = (limits.steps or plan.steps) * (self.batch_size or plan.batch_size) // 8
            rows = sample_balanced_rows(data.validation, data.target, max(2000, row_count))
            try:
                report = train_network(network, data, config, learning_rate, limits, context)
                return TrialResult(
                    validate_network(network, rows, data.target), report.seconds, report.compute or 0
                )
            except DivergenceError:
                logger.warning("%s diverged, and is ranked last", context.label)
                return TrialResult(data.target.worst_scores, time.monotonic() - start_time, plan.compute)

        directory = context.checkpoint_directory
        result = load_or_compute_json(
            directory.with_name(f"{directory.name}.json"), TrialResult, compute_result
        )
        if directory.exists():
            shutil.rmtree(directory)
        return result

    def plan_final_training(self, data: TrainingData, context: StageContext) -> TrainingPlan:
        """The length of the final training, if it does not stop early."""
        network, config = self._build_network(data, context)
        return plan_training(network, data, config, self.get_limits(context.budget))

    def load(self, run_directory: Path, grid: Grid, target: Target, device: str) -> NetworkEstimator:
        predictor = self._build_predictor(grid, target)
        try:
            predictor.load_state_dict(load_tensors(run_directory / WEIGHTS_FILE)[0])
        except RuntimeError as error:
            shape = "x".join(map(str, grid.shape))
            raise InputError(
                f"the weights in {run_directory} do not fit this network on {shape} designs"
            ) from error
        return NetworkEstimator(predictor.to(device), grid)

    def _build_network(self, data: TrainingData, context: StageContext) -> tuple[nn.Module, TrainingConfig]:
        """A network with a head for each target that it can learn, and the config that trains those."""
        output_counts = get_output_counts(data, self.extra_targets)
        output_count = sum(output_counts.values())
        network = build_with_seed(lambda: self.network(data.grid, output_count), context.seed)
        if len(output_counts) == 1 and context.initial_weights is None:
            return network, self
        with torch.device("meta"):
            layer_name = find_output_layer(network, self.network(data.grid, output_count + 1))
        if layer_name is None and len(output_counts) > 1:
            return dataclasses.replace(self, extra_targets=False)._build_network(data, context)
        if context.initial_weights:
            load_initial_weights(network, layer_name, data.target, context.initial_weights)
        if layer_name and len(output_counts) > 1:
            attach_heads(network, layer_name, output_counts)
        return network, self

    def _build_predictor(self, grid: Grid, target: Target) -> Predictor:
        network = build_with_seed(lambda: self.network(grid, target.output_count), 0)
        return Predictor(network, grid, target, self.average_views).eval()

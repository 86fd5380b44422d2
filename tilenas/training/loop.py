"""The training loop: a constant learning rate until the validation loss plateaus, then a linear decay."""

import copy
import dataclasses
import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from tilenas.core.budget import StageLimits
from tilenas.core.history import CurvePoint
from tilenas.core.learner import FitReport, StageContext
from tilenas.core.scores import ValidationScores
from tilenas.core.target import Target
from tilenas.core.task import Split, TrainingData
from tilenas.datasets.splits import sample_balanced_rows
from tilenas.training.batches import BatchSampler, choose_batch_size, get_output_counts
from tilenas.training.checkpoint import Checkpoint
from tilenas.training.cuda_graphs import CudaGraphStep
from tilenas.training.curves import open_curve_writer
from tilenas.training.devices import autocast
from tilenas.training.optimizers import OptimizerName, build_optimizers
from tilenas.training.randomness import StepRandomness
from tilenas.training.size import count_multiply_adds, trace_forward
from tilenas.utils.errors import DivergenceError, InputError, require_positive
from tilenas.utils.limits import MAX_BATCH_SIZE, require_at_most
from tilenas.utils.progress import track_progress

_CHECK_COUNT = 30
_MIN_STEPS_BETWEEN_CHECKS = 25
_WARM_UP_FRACTION = 0.03
_MIN_STEPS_AT_AUTOMATIC_BATCH_SIZE = 4000
_FREEZING_DECAY = 0.15  # batch norm is frozen once the learning rate is below this fraction of its peak
_STATISTICS_BATCHES = 40
_IMPROVEMENT_RATIO = 0.998  # a check improves if its loss is below this fraction of the best so far


@dataclass(frozen=True)
class TrainingConfig:
    """How a network is trained; the budget says for how long.

    Attributes:
        optimizer: "muon" takes the small weight matrices and leaves the rest to AdamW.
        learning_rates: Each gets a short trial, and the validation loss picks one.
        batch_size: None takes 256, or down to 64 where the budget's compute affords few steps.
        decay: The fraction of the steps over which the learning rate falls to zero.
        patience: Checks without improvement (of about 30 in all) after which the decay starts early.
        extra_targets: Also learn the task's auxiliary targets.
        average_views: Average predictions over the task's rotations and mirrors.
        mixed_precision: Train in bfloat16 on a GPU.
    """

    optimizer: OptimizerName = "muon"
    learning_rates: tuple[float, ...] = (1e-3, 4e-3)
    weight_decay: float = 0.05
    batch_size: int | None = 256
    decay: float = 0.5
    patience: int = 7
    extra_targets: bool = True
    average_views: bool = True
    mixed_precision: bool = True

    def __post_init__(self) -> None:
        lowest_rate = min(self.learning_rates, default=0)
        require_positive(learning_rates=lowest_rate, batch_size=self.batch_size, patience=self.patience)
        require_at_most(MAX_BATCH_SIZE, batch_size=self.batch_size)
        if not 0 <= self.decay < 1 or not self.weight_decay >= 0:
            got = f"{self.decay} and {self.weight_decay}"
            raise InputError(f"decay must lie in [0, 1) and weight_decay must not be negative, got {got}")


@dataclass(frozen=True)
class TrainingPlan:
    """The length of a training that does not stop early; `step_cost` is in multiply-adds."""

    steps: int
    batch_size: int
    step_cost: int

    @property
    def compute(self) -> int:
        return self.steps * self.step_cost


@dataclass
class TrainerState:
    """The progress of a training, which checkpoints store. `stale_checks` counts towards `patience`."""

    end_step: int
    decay_start_step: int
    step: int = 0
    stale_checks: int = 0
    has_frozen_statistics: bool = False
    curve: list[CurvePoint] = field(default_factory=list)


def plan_training(
    network: nn.Module, data: TrainingData, config: TrainingConfig, limits: StageLimits
) -> TrainingPlan:
    """The steps that `limits` allow. The backward pass counts as two forward passes."""
    row_cost = 3 * count_multiply_adds(network, data.grid)
    affordable = (limits.multiply_adds or math.inf) / max(1, row_cost * _MIN_STEPS_AT_AUTOMATIC_BATCH_SIZE)
    automatic = next((size for size in (256, 128) if size <= affordable), 64)
    batch_size = choose_batch_size(len(data.train), config.batch_size or automatic)
    step_cost = batch_size * row_cost
    return TrainingPlan(limits.count_steps(step_cost, batch_size, len(data.train)), batch_size, step_cost)


def train_network(
    network: nn.Module,
    data: TrainingData,
    config: TrainingConfig,
    learning_rate: float,
    limits: StageLimits,
    context: StageContext,
) -> FitReport:
    """Train in place, resuming from any checkpoint, and keep the weights with the lowest validation loss."""
    plan, device, target = plan_training(network, data, config, limits), context.device, data.target
    sampler = BatchSampler(data, data.train, config.extra_targets, plan.batch_size, (context.seed,), device)
    check_interval = max(_MIN_STEPS_BETWEEN_CHECKS, math.ceil(plan.steps / _CHECK_COUNT))
    check_row_count = max(1000, check_interval * plan.batch_size // 4)
    check_rows = sample_balanced_rows(data.validation, target, check_row_count)
    early_stopping = limits.early_stopping or config.patience != TrainingConfig.patience
    is_stochastic = trace_forward(network, data.grid, training=True).samples
    randomness = StepRandomness(is_stochastic, context.seed, device)

    best_network = copy.deepcopy(network.to(device))
    modules = nn.ModuleDict({"network": network, "best": best_network})
    loss_sum = torch.zeros((), dtype=torch.float32, device=device)
    modules.register_buffer("loss_sum", loss_sum)
    current_rate = torch.tensor(learning_rate, dtype=torch.float32, device=device)
    optimizers = build_optimizers(network, config.optimizer, current_rate, config.weight_decay)
    initial_state = TrainerState(plan.steps, plan.steps - int(config.decay * plan.steps))
    checkpoint = Checkpoint(context.checkpoint_directory, modules, optimizers, initial_state)
    state = checkpoint.state

    def update_weights() -> None:
        designs, criterion = sampler.get_batch()
        for optimizer in optimizers:
            optimizer.zero_grad()
        with autocast(device, config.mixed_precision):
            loss = criterion(network(designs))
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        loss_sum.add_(loss.detach())

    def run_validation_check() -> CurvePoint:
        step_count = state.step - (state.curve[-1].step if state.curve else 0)
        train_loss = pop_mean_loss(loss_sum, step_count, state.step, context)
        scores = validate_network(network, check_rows, target)
        best_loss = min((point.validation_loss for point in state.curve), default=math.inf)
        state.curve.append(CurvePoint(step=state.step, train_loss=train_loss, **dataclasses.asdict(scores)))
        if scores.validation_loss <= best_loss:
            best_network.load_state_dict(network.state_dict())
        if state.step <= state.decay_start_step:
            improved = scores.validation_loss < _IMPROVEMENT_RATIO * best_loss
            state.stale_checks = 0 if improved else state.stale_checks + 1
            if early_stopping and state.stale_checks >= config.patience:
                state.decay_start_step = state.step
                state.end_step = min(plan.steps, round(state.step / (1 - config.decay)))
        return state.curve[-1]

    take_step, is_frozen = CudaGraphStep(update_weights, device), False
    with (
        track_progress(context.label, plan.steps, state.step) as advance,
        open_curve_writer(context.curves_directory, state.step) as write_scalars,
    ):
        while state.step < state.end_step:
            warm_up = (state.step + 1) / (1 + _WARM_UP_FRACTION * plan.steps)
            decay = (state.end_step - state.step) / max(1, state.end_step - state.decay_start_step)
            current_rate.fill_(learning_rate * min(1, warm_up, decay))
            if target.freezes_batch_norm and not is_frozen and decay < _FREEZING_DECAY:
                _freeze_batch_norm(network, sampler, state)
                take_step, is_frozen = CudaGraphStep(update_weights, device), True
            sampler.seek(state.step)
            with randomness.seed_step(state.step):
                take_step()
            state.step += 1
            if state.step % check_interval == 0 or state.step == state.end_step:
                point = run_validation_check()
                scalars = {
                    "train_loss": point.train_loss,
                    f"validation_{target.metric_name}": point.validation_metric,
                    f"validation_{target.loss_name}": point.validation_loss,
                }
                write_scalars(state.step, scalars)
            checkpoint.save_if_due()
            advance(1)
    checkpoint.save()
    network.load_state_dict(best_network.state_dict())
    return FitReport(
        seconds=checkpoint.seconds,
        compute=state.step * plan.step_cost,
        epochs=state.step * plan.batch_size / len(data.train),
        still_improving=state.stale_checks < config.patience,
        extra_targets=list(get_output_counts(data, config.extra_targets))[1:],
        curve=state.curve,
    )


def _freeze_batch_norm(network: nn.Module, sampler: BatchSampler, state: TrainerState) -> None:
    """Average each batch norm's statistics over many batches, and from now on train with those."""
    norms = [module for module in network.modules() if isinstance(module, _BatchNorm)]
    if not state.has_frozen_statistics:
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None  # a cumulative average
        with torch.no_grad():
            for offset in range(_STATISTICS_BATCHES if norms else 0):
                sampler.seek(state.step + offset)
                network(sampler.get_batch()[0])
        state.has_frozen_statistics = True
    for norm in norms:
        norm.eval()


def pop_mean_loss(loss_sum: Tensor, step_count: int, step: int, context: StageContext) -> float:
    """Return `loss_sum / step_count` and reset the sum; raise `DivergenceError` if it is not finite."""
    loss = loss_sum.item() / step_count
    if not math.isfinite(loss):
        raise DivergenceError(
            f"{context.label}: the loss became {loss} by step {step}; try a lower learning rate"
        )
    loss_sum.zero_()
    return loss


def validate_network(network: nn.Module, rows: Split, target: Target) -> ValidationScores:
    """Score the primary head of a network in training, on one view of each row."""
    modes = {module: module.training for module in network.modules()}
    outputs = predict_in_batches(network.eval(), rows.designs)[:, : target.output_count]
    for module, is_training in modes.items():
        module.training = is_training
    if not outputs.isfinite().all():
        raise DivergenceError("the network's outputs are not finite; try a lower learning rate")
    return target.score_validation(target.activate(outputs).numpy(), rows.labels)


def predict_in_batches(network: nn.Module, designs: np.ndarray, view_count: int = 1) -> Tensor:
    """The network's outputs on the CPU, computed in batches small enough to stay in cache."""
    device = next(network.parameters()).device
    cells_per_batch = 1 << (20 if device.type == "cuda" else 15)
    size = max(8, cells_per_batch // (view_count * designs.shape[-2] * designs.shape[-1]))
    with torch.no_grad():
        batches = (designs[start : start + size] for start in range(0, max(1, len(designs)), size))
        return torch.cat([network(torch.tensor(batch, device=device)) for batch in batches]).cpu()

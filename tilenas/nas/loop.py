"""The search loop: an architecture step on one batch, then a weight step on another."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tilenas.core.history import ChoiceWeights, SearchSnapshot
from tilenas.core.learner import StageContext
from tilenas.core.task import TrainingData
from tilenas.datasets.splits import split_rows
from tilenas.nas.strategy import Objective, Strategy
from tilenas.search_spaces.space import SearchSpace
from tilenas.training.batches import BatchSampler, choose_batch_size, get_output_counts
from tilenas.training.checkpoint import Checkpoint
from tilenas.training.cuda_graphs import CudaGraphStep
from tilenas.training.curves import open_curve_writer
from tilenas.training.devices import autocast
from tilenas.training.loop import pop_mean_loss
from tilenas.training.optimizers import build_optimizers
from tilenas.training.randomness import PrivateGenerator, StepRandomness
from tilenas.training.size import trace_forward
from tilenas.utils.progress import track_progress

_SNAPSHOT_COUNT = 12


@dataclass
class SearchState:
    """The progress of a search, which checkpoints store."""

    step: int
    history: list[SearchSnapshot]


@dataclass(frozen=True)
class SearchResult:
    """The course of a supernet's training, and its cost."""

    history: list[SearchSnapshot]
    seconds: float
    compute: int


class SupernetSearch:
    """A supernet, its architecture logits, and the two steps that update them."""

    def __init__(
        self,
        data: TrainingData,
        space: SearchSpace,
        strategy: Strategy,
        max_parameters: int | None,
        with_auxiliary: bool,
        context: StageContext,
    ) -> None:
        self.strategy, self.max_parameters, self.context = strategy, max_parameters, context
        self.grid, device = data.grid, context.device
        self.choices = {
            name: choice
            for name, choice in space.choices(data.grid).items()
            if strategy.edge_weights or not choice.edges
        }
        output_count = sum(get_output_counts(data, with_auxiliary).values())
        with PrivateGenerator(context.seed):
            supernet = space.supernet(data.grid, output_count)
            tables = [strategy.initial_logits(len(c.rows), len(c.options)) for c in self.choices.values()]
        self.supernet = supernet.to(device, torch.float32)
        self.logits = nn.ParameterList(tables).to(device, torch.float32)
        self.parameters: list[Tensor] = list(self.supernet.parameters())

        halves = [data.train] * 2
        if strategy.bilevel:
            disjoint = split_rows(data.train, data.grid, data.target, (1, 1), context.seed)
            halves = disjoint if all(map(len, disjoint)) else halves
        self.row_count = len(halves[0])
        max_batch_size = strategy.batch_size or context.budget.search_batch
        self.batch_size = choose_batch_size(len(data.train), max_batch_size)
        self.weight_sampler, self.architecture_sampler = (
            BatchSampler(data, rows, with_auxiliary, self.batch_size, (context.seed, 1 + index), device)
            for index, rows in enumerate(halves)
        )
        self.weight_rate = torch.tensor(strategy.weight_rate, dtype=torch.float32, device=device)
        self.loss_sum = torch.zeros((), dtype=torch.float32, device=device)
        self.architecture_optimizer = strategy.optimizer(list(self.logits))
        name, learning_rate, decay = strategy.weight_optimizer, self.weight_rate, strategy.weight_decay
        self.weight_optimizers: list[torch.optim.Optimizer] = (
            [torch.optim.SGD(self.parameters, learning_rate, momentum=0.9, weight_decay=decay, fused=True)]
            if name == "sgd"
            else build_optimizers(self.supernet, name, learning_rate, decay)
        )

    def get_probabilities(self) -> dict[str, Tensor]:
        """The architecture weights, detached from the logits."""
        return {
            name: table.detach().softmax(-1) for name, table in zip(self.choices, self.logits, strict=True)
        }

    def update_architecture(self) -> None:
        """Take one step on the logits, leaving the network weights unchanged."""
        weights = {name: table.requires_grad_() for name, table in self.get_probabilities().items()}
        objective = Objective(
            list(weights.values()),
            self.parameters,
            lambda: self._compute_loss(self.weight_sampler, weights),
            lambda: self._add_size_penalty(self._compute_loss(self.architecture_sampler, weights), weights),
            self.weight_rate,
        )
        gradients = self.strategy.gradient(objective)
        with torch.no_grad():
            for logits, table, gradient in zip(self.logits, weights.values(), gradients, strict=True):
                logits.grad = self.strategy.direction(table, gradient).contiguous()
            self.architecture_optimizer.step()
            for logits, choice in zip(self.logits, self.choices.values(), strict=True):
                logits.copy_(self.strategy.project(logits, choice.edges))

    def update_weights(self) -> None:
        """Take one step on the network weights, leaving the logits unchanged."""
        for optimizer in self.weight_optimizers:
            optimizer.zero_grad()
        loss = self._compute_loss(self.weight_sampler, self.get_probabilities())
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, self.strategy.gradient_clip, foreach=True)
        for optimizer in self.weight_optimizers:
            optimizer.step()
        self.loss_sum += loss.detach()

    def run(self) -> SearchResult:
        """Search, resuming from any checkpoint."""
        strategy, context = self.strategy, self.context
        trace = trace_forward(self.supernet, self.grid, self.get_probabilities(), training=True)
        forward_cost = self.batch_size * trace.multiply_adds
        randomness = StepRandomness(trace.samples, context.seed, context.device)
        step_cost = (3 + strategy.passes) * forward_cost
        steps = context.budget.search.count_steps(step_cost, self.batch_size, self.row_count)
        if strategy.epochs:
            steps = math.ceil(strategy.epochs * self.row_count / self.batch_size)
        warm_up_steps = int(strategy.warm_up * steps)

        modules = nn.ModuleDict({"supernet": self.supernet, "logits": self.logits})
        modules.register_buffer("loss_sum", self.loss_sum)
        optimizers = [*self.weight_optimizers, self.architecture_optimizer]
        initial_state = SearchState(0, [self._take_snapshot(0)])
        checkpoint = Checkpoint(context.checkpoint_directory, modules, optimizers, initial_state)
        state = checkpoint.state
        update_architecture = CudaGraphStep(self.update_architecture, context.device)
        update_weights = CudaGraphStep(self.update_weights, context.device)
        with (
            track_progress(context.label, steps, state.step) as advance,
            open_curve_writer(context.curves_directory, state.step) as write_scalars,
        ):
            for step in range(state.step, steps):
                cosine = (1 + math.cos(math.pi * step / steps)) / 2
                self.weight_rate.fill_(
                    cosine * strategy.weight_rate + (1 - cosine) * strategy.final_weight_rate
                )
                self.weight_sampler.seek(step)
                with randomness.seed_step(step):
                    if step >= warm_up_steps:
                        self.architecture_sampler.seek(step)
                        update_architecture()
                    update_weights()
                state.step = step + 1
                if state.step % math.ceil(steps / _SNAPSHOT_COUNT) == 0 or state.step == steps:
                    loss = pop_mean_loss(
                        self.loss_sum, state.step - state.history[-1].step, state.step, context
                    )
                    state.history.append(self._take_snapshot(state.step))
                    write_scalars(state.step, {"train_loss": loss, **_flatten_snapshot(state.history[-1])})
                checkpoint.save_if_due()
                advance(1)
        compute = forward_cost * (3 * steps + strategy.passes * (steps - warm_up_steps))
        return SearchResult(state.history, checkpoint.seconds, compute)

    def _compute_loss(self, sampler: BatchSampler, weights: dict[str, Tensor]) -> Tensor:
        designs, criterion = sampler.get_batch()
        with autocast(self.context.device, self.strategy.mixed_precision):
            return self.supernet.loss(designs, weights, criterion)

    def _add_size_penalty(self, loss: Tensor, weights: dict[str, Tensor]) -> Tensor:
        if self.max_parameters is None:
            return loss
        excess = (self.supernet.expected_parameters(weights) / self.max_parameters).log().relu()
        # In proportion to the loss, so that one setting suits easy and hard tasks alike.
        return loss + self.strategy.size_penalty * loss.detach() * excess

    def _take_snapshot(self, step: int) -> SearchSnapshot:
        tables = {name: table.cpu().double().numpy() for name, table in self.get_probabilities().items()}
        entropies = np.concatenate([-(table * np.log(table.clip(1e-30))).sum(1) for table in tables.values()])
        weights = {
            name: ChoiceWeights(choice.rows, choice.options, tables[name].round(8).tolist())
            for name, choice in self.choices.items()
        }
        return SearchSnapshot(step, float(entropies.mean()), weights)


def _flatten_snapshot(snapshot: SearchSnapshot) -> dict[str, float]:
    """The snapshot's values by TensorBoard tag."""
    return {"entropy": snapshot.entropy} | {
        f"{name}, {row}/{option}": probability
        for name, table in snapshot.weights.items()
        for row, probabilities in zip(table.rows, table.probabilities, strict=True)
        for option, probability in zip(table.options, probabilities, strict=True)
    }

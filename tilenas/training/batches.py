"""Balanced, augmented batches that stay on the device and depend only on seed and step."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tilenas.core.auxiliary import load_labels
from tilenas.core.symmetry import Views, get_view_signs, get_views, sample_symmetries, transform_designs
from tilenas.core.task import PRIMARY, Split, TrainingData

Criterion = Callable[[Tensor], Tensor]  # (..., B, outputs) outputs of all heads -> (...) losses

_STEPS_PER_BLOCK = 128  # the indices of this many batches are sampled at once


def get_output_counts(data: TrainingData, with_auxiliary: bool) -> dict[str, int]:
    """The width of each head, the primary one first."""
    return {
        name: each.target.output_count for name, each in data.get_training_targets(with_auxiliary).items()
    }


def choose_batch_size(row_count: int, max_batch_size: int) -> int:
    """A small dataset gets smaller batches, and so more steps in an epoch."""
    return min(max_batch_size, max(32, row_count // 256 * 8))


class BatchSampler:
    """Samples from `rows`, a subset of the training rows of `data`.

    Call `seek(step)` and then `get_batch()`. Only the second belongs in a CUDA graph.
    """

    def __init__(
        self,
        data: TrainingData,
        rows: Split,
        with_auxiliary: bool,
        batch_size: int,
        seed: tuple[int, ...],
        device: str,
    ) -> None:
        def to_tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(np.require(array, requirements=["C", "W"]))

        self.grid, self.batch_size, self.seed = data.grid, batch_size, seed
        self.designs = to_tensor(rows.designs).to(device)
        targets, labels = data.get_training_targets(with_auxiliary), {PRIMARY: rows.labels, **rows.auxiliary}
        self.targets = list(targets.values())
        self.encoded_labels = [
            to_tensor(target.encode(load_labels(labels[name]))).to(device)
            for name, (target, _) in targets.items()
        ]
        self.views = Views(*(torch.from_numpy(table).to(device) for table in get_views(data.grid)))
        signs = get_view_signs(get_views(data.grid), data.target.get_mirror_signs())
        self.view_signs = None if signs is None else to_tensor(signs).to(device)
        groups = data.target.get_sampling_groups(rows.labels)
        self.rows_by_group = np.argsort(groups, kind="stable")
        _, self.group_starts, self.group_sizes = np.unique(
            groups[self.rows_by_group], return_index=True, return_counts=True
        )
        self.indices = torch.zeros(3, batch_size, dtype=torch.int64, device=device)  # row, view, shift
        self.block_indices = self.indices[None]
        self.block = -1

    def seek(self, step: int) -> None:
        """Select the rows and symmetries of `step`."""
        block, offset = divmod(step, _STEPS_PER_BLOCK)
        if block != self.block:
            rng = np.random.default_rng([*self.seed, block])
            shape = (_STEPS_PER_BLOCK, self.batch_size)
            groups = np.arange(np.prod(shape)).reshape(shape) % len(self.group_sizes)
            rows = self.rows_by_group[self.group_starts[groups] + rng.integers(self.group_sizes[groups])]
            indices = np.stack([rows, *sample_symmetries(self.grid, shape, rng)], axis=1)
            self.block_indices, self.block = torch.from_numpy(indices).to(self.indices.device), block
        self.indices.copy_(self.block_indices[offset])

    def get_batch(self) -> tuple[Tensor, Criterion]:
        """The selected raw designs, and the weighted sum of their targets' losses."""
        rows, view, shift = self.indices
        designs, labels = self.designs[rows], [encoded[rows] for encoded in self.encoded_labels]
        if self.grid.symmetries:
            shifts = shift if self.grid.shifts else None
            designs = transform_designs(designs, self.grid, self.views, view, shifts)
        if self.view_signs is not None:
            labels[0] = labels[0] * self.view_signs[view]

        def compute_loss(outputs: Tensor) -> Tensor:
            heads = outputs.float().split([target.output_count for target, _ in self.targets], -1)
            primary, *auxiliary = (
                weight * target.compute_loss(head, encoded)
                for (target, weight), head, encoded in zip(self.targets, heads, labels, strict=True)
            )
            return sum(auxiliary, primary)

        return designs, compute_loss

"""The designs that a probe classifies, with their true labels. They do not depend on the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from tilenas.core.grid import Grid
from tilenas.core.probe_result import DecayFit, ProbeResult
from tilenas.core.symmetry import compute_orbit_keys
from tilenas.core.task import Split, Task
from tilenas.probe.fit import fit_decay
from tilenas.utils.errors import InputError
from tilenas.utils.progress import track_progress
from tilenas.utils.recipes import make_unknown_name_error

Labeller = Callable[[np.ndarray], np.ndarray]
_CHUNK_SIZE = 1 << 16


@dataclass(frozen=True)
class _SampleCounts:
    """The number of designs that are labelled for each walk, by purpose."""

    steps: int
    uniform: int
    neighbours: int
    start_attempts: int


_EXACT_COUNTS = _SampleCounts(steps=64, uniform=200, neighbours=50, start_attempts=20_000)
# A simulation takes milliseconds. Its walks start from test layouts, which also belong to the task's family.
_SIMULATED_COUNTS = _SampleCounts(steps=14, uniform=2, neighbours=3, start_attempts=0)


@dataclass(frozen=True)
class ProbeDataset:
    """Walks out of `class_index`, uniform designs, and one-step neighbours of the walks' starts.

    Attributes:
        steps: The steps at which the walks are classified, from 0.
        walk_designs: The designs at those steps, grouped by walk.
    """

    task: Task
    seed: int
    class_index: int
    steps: np.ndarray
    walk_designs: Split
    uniform: Split
    neighbours: Split

    @classmethod
    def generate(cls, task: Task, walks: int, seed: int, start_class: str | None = None) -> Self:
        """Generate `walks` walks, each of as many steps as a design has cells."""
        grid, labeller = task.grid, task.labeller
        if labeller is None or len(grid.tiles) < 2:
            raise InputError(f"a probe needs a labeller and designs made of tiles, which {task.name} lacks")
        if start_class is not None and start_class not in task.classes:
            raise make_unknown_name_error("class", start_class, task.classes)
        class_index = task.classes.index(start_class or task.classes[-1])
        sample_counts = _SIMULATED_COUNTS if task.provenance == "simulated" else _EXACT_COUNTS
        rng = np.random.default_rng(seed)

        starts = _sample_start_designs(
            task, labeller, class_index, walks, walks * sample_counts.start_attempts, rng
        )
        steps = _select_steps(starts[0].size, sample_counts.steps)
        current, snapshots = starts, []
        for step in range(1, steps[-1] + 1):
            current = mutate_one_cell(current, grid, rng)
            if step in steps:
                snapshots.append(current)
        walk_designs = np.stack([starts, *snapshots], 1).reshape(-1, *grid.shape)
        uniform = _sample_uniform_designs(grid, walks * sample_counts.uniform, rng)
        neighbours = mutate_one_cell(starts.repeat(sample_counts.neighbours, 0), grid, rng)
        labelled = (Split(designs, labeller(designs)) for designs in (walk_designs, uniform, neighbours))
        return cls(task, seed, class_index, steps, *labelled)

    def evaluate_model(self, predict: Labeller) -> ProbeResult:
        """Compare `predict`, which returns class indices, with the labeller."""
        is_misclassified = predict(self.neighbours.designs) != self.neighbours.labels
        return ProbeResult(
            start_class=self.task.classes[self.class_index],
            provenance=self.task.provenance,
            seed=self.seed,
            steps=self.steps.tolist(),
            walks=len(self.walk_designs) // len(self.steps),
            exact=self._fit_labels(self.walk_designs.labels, self.uniform.labels),
            model=self._fit_labels(predict(self.walk_designs.designs), predict(self.uniform.designs)),
            neighbours=len(is_misclassified),
            neighbour_error=float(is_misclassified.mean()),
        )

    def _fit_labels(self, walk_designs: np.ndarray, uniform: np.ndarray) -> DecayFit:
        return fit_decay(
            self.steps,
            walk_designs.reshape(-1, len(self.steps)) == self.class_index,
            uniform == self.class_index,
        )


def mutate_one_cell(designs: np.ndarray, grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """Return copies of `designs` in which one random cell is changed to another tile."""
    tiles = np.array(sorted(grid.tiles), np.uint8)
    flat = designs.reshape(len(designs), -1).copy()
    cell_indices = np.arange(len(flat)), rng.integers(flat.shape[1], size=len(flat))
    tile_offsets = rng.integers(1, len(tiles), size=len(flat))
    flat[cell_indices] = tiles[(np.searchsorted(tiles, flat[cell_indices]) + tile_offsets) % len(tiles)]
    return flat.reshape(designs.shape)


def _select_steps(last_step: int, max_count: int) -> np.ndarray:
    """Return 0 to `last_step`, subsampled geometrically if there are more than `max_count`."""
    positive_steps = (
        np.arange(1, last_step + 1)
        if last_step <= max_count
        else np.geomspace(1, last_step, max_count).round()
    )
    return np.union1d([0], positive_steps).astype(np.int64)


def _sample_uniform_designs(grid: Grid, design_count: int, rng: np.random.Generator) -> np.ndarray:
    return np.array(grid.tiles, np.uint8)[
        rng.integers(len(grid.tiles), size=(design_count, *grid.shape), dtype="u1")
    ]


def _sample_start_designs(
    task: Task,
    labeller: Labeller,
    class_index: int,
    design_count: int,
    max_attempts: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample unseen uniform designs of the class, for up to `max_attempts`; then use test designs."""
    grid = task.grid
    seen = task.train.join(task.validation)
    seen_keys = compute_orbit_keys(seen.designs[seen.labels == class_index], grid)
    starts = task.test.designs[:0]
    with track_progress("drawing starts", design_count) as advance:
        while max_attempts > 0 and len(starts) < design_count:
            designs = _sample_uniform_designs(grid, min(max_attempts, _CHUNK_SIZE), rng)
            max_attempts -= len(designs)
            designs = designs[labeller(designs) == class_index]
            designs = designs[~np.isin(compute_orbit_keys(designs, grid), seen_keys)][
                : design_count - len(starts)
            ]
            starts = np.concatenate([starts, designs])
            advance(len(designs))
    test_designs = rng.permutation(task.test.designs[task.test.labels == class_index])
    return np.resize(np.concatenate([starts, test_designs]), (design_count, *grid.shape))

"""Finding the rows that a run was trained or tuned on, so that they are never scored."""

import dataclasses
import logging
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tilenas.core.grid import Grid
from tilenas.core.record import FITTED_KEYS_FILE, Record
from tilenas.core.symmetry import compute_orbit_keys, get_views, transform_designs
from tilenas.experiment.sources import reload_task
from tilenas.utils.errors import InputError
from tilenas.utils.files import atomic_write_path

logger = logging.getLogger("tilenas")


class FittedKeys(NamedTuple):
    """The orbit keys, under `grid`, of the designs that one run was trained and validated on."""

    grid: Grid
    train: np.ndarray
    validation: np.ndarray


def save_lineage_keys(run_directory: Path, lineage: Sequence[FittedKeys | None]) -> None:
    """Store the keys of a run and then of its ancestors, in eight bytes for each row."""
    arrays = {
        f"{split}_{generation}": getattr(keys, split)
        for generation, keys in enumerate(lineage)
        for split in ("train", "validation") * (keys is not None)
    }
    with atomic_write_path(run_directory / FITTED_KEYS_FILE) as temporary_path:
        np.savez(temporary_path, **arrays)


def load_lineage_keys(run_directory: Path, record: Record) -> list[FittedKeys | None]:
    """The keys of a run and of its ancestors, with None for a run whose rows are unknown.

    A run that stores none gets those of its task, if that still loads with the same content.
    """
    path, grids = run_directory / FITTED_KEYS_FILE, record.lineage_grids
    lineage: list[FittedKeys | None] = [None] * len(grids)
    if path.exists():
        try:
            with np.load(path) as arrays:
                for generation, grid in enumerate(grids):
                    if (train := arrays.get(f"train_{generation}")) is not None:
                        lineage[generation] = FittedKeys(grid, train, arrays[f"validation_{generation}"])
        except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is damaged: {error}") from error
    elif (task := reload_task(record, run_directory)) is not None:
        lineage[0] = FittedKeys(task.grid, *task.training_data.orbit_keys)
    task_names = [record.task.name, *(ancestor.task for ancestor in record.ancestors)]
    for name, keys in zip(task_names, lineage, strict=True):
        if keys is None:
            logger.warning(
                "overlap with the training rows of %s could not be checked: %s stores no keys for them, and "
                "that data is missing or has changed",
                *(name, run_directory),
            )
    return lineage


def find_fitted_rows(
    designs: np.ndarray, lineage: Sequence[FittedKeys | None], grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """Two (N,) masks: the designs that any run of `lineage` was trained on, and those it was validated on.

    Copies under that run's symmetries, or under those of `grid`, count too.
    """
    was_trained, was_validated = np.zeros((2, len(designs)), bool)
    for fitted in lineage:
        if fitted is not None and len(designs) and designs.shape[1:] == fitted.grid.shape:
            for keys in _iterate_keys(designs, fitted.grid, grid):
                was_trained |= np.isin(keys, fitted.train)
                was_validated |= np.isin(keys, fitted.validation)
    return was_trained, was_validated


def _iterate_keys(designs: np.ndarray, model_grid: Grid, task_grid: Grid) -> Iterator[np.ndarray]:
    """The designs' keys under `model_grid`, once for each symmetry of `task_grid` that those do not cover."""
    extra = tuple(name for name in task_grid.symmetries if name not in model_grid.symmetries)
    if not extra:
        yield compute_orbit_keys(designs, model_grid)
        return
    grid = dataclasses.replace(task_grid, corners=model_grid.corners and task_grid.periodic)
    views = get_views(grid, (*model_grid.symmetries, *extra))
    for view in range(len(views.cells)):
        for shift in range(grid.rows * grid.columns if "shift" in extra else 1):
            symmetries = np.full((2, len(designs)), [[view], [shift]])
            yield compute_orbit_keys(transform_designs(designs, grid, views, *symmetries), model_grid)

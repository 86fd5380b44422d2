"""Tasks from users' own files and arrays."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast, get_args

import h5py
import numpy as np

from tilenas.core.grid import Grid
from tilenas.core.symmetry import compute_orbit_keys
from tilenas.core.task import Split, Task, TrainingData
from tilenas.datasets.options import (
    DataOptions,
    ValueKind,
    build_options,
    get_given_options,
    get_option_names,
)
from tilenas.datasets.user.collect import SPLIT_FRACTIONS, Rows, choose_split_indices, partition_rows
from tilenas.datasets.user.file_rows import build_label_rule, build_layout, read_rows
from tilenas.datasets.user.inputs import is_data_file
from tilenas.datasets.user.labels import LabelledRows, LabelRule, validate_class_count
from tilenas.datasets.user.readers import Block, Layout, read_blocks
from tilenas.datasets.user.readers.arrays import ArrayFile
from tilenas.datasets.user.readers.blocks import CELLS_PER_BLOCK, format_list, format_shape
from tilenas.datasets.user.readers.containers import translate_read_errors, wrap_array
from tilenas.datasets.user.readers.names import infer_grid_shape, sort_name_indices
from tilenas.utils.errors import InputError, require_at_least
from tilenas.utils.recipes import build_from_settings, make_unknown_name_error

MAX_GUESSED_TILES = 16
MAX_FRACTIONAL_LEVELS = 3

logger = logging.getLogger("tilenas")


def load_file_task(file: Path, settings: Mapping[str, Any]) -> Task:
    """The task in an array file, a table or an image directory. `settings` come from `check_options`."""
    if is_simulation_file(file):
        from tilenas.datasets.simulated import load_simulation_task

        return build_from_settings(
            load_simulation_task, {"path": str(file), **get_given_options(settings)}, "simulated file"
        )
    options = build_options(settings)
    layout = build_layout(options)
    if options.test and (is_data_file(options.labels) or options.channel_files or options.split is not None):
        raise InputError(
            "--data.test needs the labels and all channels inside both files, and replaces --data.split"
        )
    rows = Rows(build_label_rule(file, options))
    read_rows(file, options.labels, layout, rows)
    if options.test:
        _add_test_file(rows, Path(options.test), layout)
    name = file.resolve().name if file.is_dir() else Path(file.name.removesuffix(".gz")).stem
    return _build_task(rows, name, options)


def from_arrays(
    designs: Any, labels: Any, *, name: str = "arrays", split: Any = None, **options: Any
) -> Task:
    """A task for `run`, `search` or `train`, from arrays in memory, which are not modified.

    Args:
        designs: (N, rows, columns), (N, channels, rows, columns) or flat (N, pixels).
        labels: (N,) numbers or text, or (N, columns) one-hot rows, responses or spectra.
        name: The task's name in tables and run directories.
        split: (N,) "train", "validation" and "test", or 0, 1 and 2; by default 70/15/15.
        options: The fields of `DataOptions` that do not concern files, such as `quantiles` or `periodic`.
    """
    accepted = get_option_names("arrays")
    for option in options:
        if option not in accepted:
            raise make_unknown_name_error("from_arrays option", option, ["name", "split", *accepted])
    given = DataOptions(**options)
    return _build_task(_collect_array_rows(designs, labels, split, given), name, given)


def build_training_data(designs: Any, labelled: LabelledRows, options: DataOptions) -> TrainingData:
    """Only training and validation rows, for a caller that keeps its own test rows."""
    rows = _collect_array_rows(designs, np.arange(len(labelled.labels)), None, options)
    validate_class_count(labelled.target, "the arrays")
    train_fraction, validation_fraction, test_fraction = SPLIT_FRACTIONS
    fractions = (train_fraction + test_fraction, validation_fraction)
    grid, (train, validation, _) = _build_splits(rows, labelled, options, fractions)
    target = labelled.target.refit(train.labels)
    target.validate_split(validation.labels, "the arrays", "validation")
    return TrainingData(grid, target, train, validation)


def iterate_array_blocks(designs: Any, layout: Layout) -> Iterator[Block]:
    """The blocks of in-memory `designs`, read as an unlabelled file."""
    file = ArrayFile("the designs", {"designs": wrap_array(_convert_designs(designs))})
    return file.read_blocks(dataclasses.replace(layout, designs="designs", labelled=False))


def _collect_array_rows(designs: Any, labels: Any, split: Any, options: DataOptions) -> Rows:
    """Validate and collect in-memory arrays with the reader of array files."""
    rows = Rows(LabelRule(options, cast("Sequence[float] | None", options.frequencies)))
    layout = Layout(**vars(options))
    given = {"labels": labels} | ({} if split is None else {"split": split})
    arrays = {"designs": wrap_array(_convert_designs(designs))}
    for name, values in given.items():
        _require_same_order(designs, values, name)
        arrays[name] = wrap_array(_convert_to_array(values, name))
    layout = dataclasses.replace(
        layout, designs="designs", labels="labels", split=None if split is None else "split"
    )
    rows.extend(ArrayFile("the arrays", arrays).read_blocks(layout))
    # A data frame or a series names its columns.
    names = [str(name) for name in getattr(labels, "columns", [getattr(labels, "name", None) or ""])]
    rows.label_names = tuple(names if options.column is None or len(names) == 1 else [names[options.column]])
    return rows


def _convert_designs(designs: Any) -> np.ndarray:
    """`designs` as an array. A data frame's column names order and shape the pixels as a table's do."""
    array = _convert_to_array(designs, "designs")
    if not hasattr(designs, "columns") or array.ndim != 2:
        return array
    names = [str(name) for name in designs.columns]
    order = sort_name_indices(names)
    array = array if order == sorted(order) else array[:, order]
    shape = infer_grid_shape([names[index] for index in order])
    return array if shape is None else array.reshape(len(array), *shape)


def _require_same_order(designs: Any, values: Any, name: str) -> None:
    """Refuse pandas objects whose indexes hold the same ids in different orders."""
    if hasattr(designs, "iloc") and hasattr(values, "iloc"):
        first, second = designs.index, values.index
        if not first.equals(second) and len(first) == len(second) and first.isin(second).all():
            raise InputError(
                f"the designs and the {name} have the same index in different orders; pass "
                f"{name}.loc[designs.index] to join by index, or {name}.to_numpy() to join by position"
            )


def _convert_to_array(values: Any, name: str) -> np.ndarray:
    """Lists, tensors, sparse matrices and data frames as an array of numbers or text."""
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if array.dtype == object:
            array = np.array(np.where(np.equal(array, np.array(None)), np.nan, array).tolist())
    except (TypeError, ValueError) as error:
        shapes = [np.shape(np.asarray(row, object)) for row in values]
        row = next((row for row, shape in enumerate(shapes) if shape != shapes[0]), None)
        cause = (
            error
            if row is None
            else f"row {row} is {format_shape(shapes[row])}, row 0 {format_shape(shapes[0])}"
        )
        raise InputError(f"the {name} cannot be converted to one array: {cause}") from error
    return array.astype(str) if array.dtype == object else array


def _infer_grid(rows: Rows, options: DataOptions) -> Grid:
    """The grid of the designs. By default, at most `MAX_GUESSED_TILES` distinct uint8 values are tiles."""
    values = options.values
    if values not in (None, *get_args(ValueKind)):
        raise InputError(f"values must be tiles or amounts, got {values!r}")
    is_uint8 = rows.designs.dtype == np.uint8
    if values == "tiles" and not is_uint8:
        raise InputError("tiles must be integers from 0 to 255, and these designs have other values")
    distinct_values = tuple(np.flatnonzero(rows.values).tolist())
    if is_uint8 and len(distinct_values) == 1:
        raise InputError(
            f"every cell of every design is {distinct_values[0]}; expected at least two distinct values"
        )
    has_tiles = values == "tiles" or (
        values is None and is_uint8 and len(distinct_values) <= MAX_GUESSED_TILES
    )
    levels = () if has_tiles or values == "amounts" else _find_levels(rows.designs)
    *channels, height, width = rows.designs.shape[1:]
    return Grid(
        height,
        width,
        channels[0] if channels else 1,
        tiles=distinct_values if has_tiles else (),
        periodic=options.periodic or False,
        symmetries=tuple(dict.fromkeys(() if options.symmetries is None else options.symmetries)),
        levels=levels,
        value_range=() if has_tiles or levels else (float(rows.designs.min()), float(rows.designs.max())),
    )


def _find_levels(designs: np.ndarray) -> tuple[float, ...]:
    """The distinct values of `designs` if they are codes, such as -1 and 1; empty for grey levels."""
    cells, levels = designs.reshape(-1), np.empty(0, designs.dtype)
    for start in range(0, len(cells), CELLS_PER_BLOCK):
        levels = np.union1d(levels, cells[start : start + CELLS_PER_BLOCK])
        are_integers = np.array_equal(levels, levels.round())
        if len(levels) > (MAX_GUESSED_TILES if are_integers else MAX_FRACTIONAL_LEVELS):
            return ()
    return tuple(map(float, levels))


def _add_channel_statistics(grid: Grid, train: np.ndarray) -> Grid:
    """`grid` with the per-channel mean and standard deviation of `train`, unless it has tiles."""
    if grid.tiles:
        return grid
    pixels = train.reshape(len(train), grid.channels, -1)
    mean = pixels.mean((0, 2), dtype=np.float64)
    step = max(1, CELLS_PER_BLOCK // train[0].size)
    squares = sum(
        ((pixels[start : start + step] - mean[:, None]) ** 2).sum((0, 2))
        for start in range(0, len(pixels), step)
    )
    spread = np.sqrt(squares / pixels[:, 0].size)
    spread[spread <= 1e-7 * np.abs(mean)] = 1  # a constant channel
    return dataclasses.replace(grid, mean=tuple(mean.tolist()), spread=tuple(spread.tolist()))


def is_simulation_file(path: Path) -> bool:
    """Whether `tilenas data make` wrote `path`."""
    if not (path.is_file() and h5py.is_hdf5(path)):
        return False
    with translate_read_errors(path), h5py.File(path) as file:
        return str(file.attrs.get("format")) == "tilenas-simulation"


def _add_test_file(rows: Rows, path: Path, layout: Layout) -> None:
    count = len(rows.designs)
    split_indices = np.concatenate(rows.split_indices) if rows.split_indices else np.zeros(count, np.int8)
    if (split_indices == 2).any():
        raise InputError("--data.test does not apply, because the first file already has test rows")
    rows.extend(read_blocks(path, dataclasses.replace(layout, split="none")))
    rows.split_indices = [split_indices, np.full(len(rows.designs) - count, 2)]


def _build_splits(
    rows: Rows, labelled: LabelledRows, options: DataOptions, fractions: Sequence[int]
) -> tuple[Grid, list[Split]]:
    """The grid with the training statistics, and the train, validation and test splits."""
    grid = _infer_grid(rows, options)
    split_indices = choose_split_indices(
        rows, labelled, compute_orbit_keys(rows.designs, grid), options.seed, fractions
    )
    splits = partition_rows(rows.designs, labelled, split_indices)
    return _add_channel_statistics(grid, splits[0].designs), splits


def _build_task(rows: Rows, name: str, options: DataOptions) -> Task:
    require_at_least(0, seed=options.seed)
    labelled = rows.build_labels()
    validate_class_count(labelled.target, name)
    grid, (train, validation, test) = _build_splits(rows, labelled, options, SPLIT_FRACTIONS)
    target, is_fixed = labelled.target.refit(train.labels), bool(rows.split_indices)
    task = Task(name, "user", grid, target, train, validation, test, has_fixed_split=is_fixed)
    logger.info(
        "%s: %s designs of %s; predicting %s; %d rows to train, %d to validate, %d to test",
        name,
        format_shape(grid.shape),
        f"tiles {format_list(map(str, grid.tiles))}" if grid.tiles else "amounts",
        target.description,
        *map(len, task.splits.values()),
    )
    return task

"""The input and output of every reader: a file's `Layout`, and its rows as `Block`s."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tilenas.core.grid import Grid
from tilenas.datasets.options import DataOptions
from tilenas.utils.errors import InputError
from tilenas.utils.limits import MAX_VALUES

CELLS_PER_BLOCK = 1 << 19
MIN_PIXELS = 9

DESIGN_NAMES = {"x", "design", "pattern", "layout", "image", "img", "grid", "pixel", "input"}
LABEL_NAMES = {"y", "label", "class", "classe", "target", "category", "response", "output"}
SPLIT_FIELD_NAMES = {"split", "set", "subset", "part", "partition", "usage"}
INDEX_NAMES = {"", "id", "index", "idx", "row", "no", "name", "sample", "unnamed0"}
SPLITS = ("train", "validation", "test")
SPLIT_INDICES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}

Role = Literal["designs", "labels", "split"]
RowLocator = Callable[[int], str]  # row index -> its location in the file, for messages


@dataclass(frozen=True)
class Layout(DataOptions):
    """The data options of one file, and the caller's requirements for reading it.

    Attributes:
        labelled: Whether to read the file's own labels.
        expected_shape: The input shape of a trained model, which resolves ambiguous shapes.
        is_streaming: Whether blocks are discarded after use, so that no size limit and no split applies.
        is_joined: Whether the file is one of several, so that blocks carry ids, and an option that does
            not apply to this file may be meant for another.
        label_position: Which end of a table with no header holds a label column that resembles the pixels.
    """

    labelled: bool = True
    expected_shape: tuple[int, ...] | None = None
    is_streaming: bool = False
    is_joined: bool = False
    label_position: Literal["first", "last", "unknown"] | None = None

    def __post_init__(self) -> None:
        if self.shape is not None and not (len(self.shape) in (2, 3) and min(self.shape) > 0):
            raise InputError(
                f"shape must be [rows,columns] or [channels,rows,columns], got {list(self.shape)}"
            )

    @property
    def requested_shape(self) -> tuple[int, ...] | None:
        """`shape` as a tuple."""
        return None if self.shape is None else tuple(self.shape)

    def accepts_pixel_count(self, pixel_count: int) -> bool:
        """Whether a flat row of this many values can be a design."""
        if shape := self.requested_shape or self.expected_shape:
            return pixel_count == math.prod(shape)
        return pixel_count >= MIN_PIXELS and math.isqrt(pixel_count) ** 2 == pixel_count


@dataclass(frozen=True)
class Block:
    """Consecutive rows of one role.

    Attributes:
        values: Designs as (N, rows, columns) or (N, channels, rows, columns); all else (N,) or (N, columns).
        locate: Gives the location of row i of the block, such as "line 12 of a.csv".
        columns: The names of a table's label columns, or that of the labels' array.
        progress: For designs, the fraction of their file or array that has been read.
        ids: (N,) ids of the rows, from the column or array `id_name`.
        frequencies: For spectra, the frequencies in the table's header.
    """

    role: Role
    values: np.ndarray
    locate: RowLocator
    columns: tuple[str, ...] = ()
    progress: float = 1.0
    ids: np.ndarray | None = None
    id_name: str = ""
    frequencies: tuple[float, ...] | None = None


def normalise_name(name: str) -> str:
    """A name without case, punctuation, plural or the groups that hold it, for the sets above."""
    characters = re.sub(r"[\W_]+", "", name.rsplit("/", 1)[-1].casefold())
    return characters if characters.endswith("ss") else characters.removesuffix("s")


def format_list(items: Iterable[str], max_count: int = 12) -> str:
    """Join at most `max_count` of `items` with commas, and count the rest."""
    texts = list(items)
    return ", ".join(texts[:max_count]) + (
        f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    )


def format_shape(shape: Iterable[int]) -> str:
    """Format `shape` as in "9000x6x6"."""
    return "x".join(map(str, shape)) or "1"


def validate_value_count(cells: int, name: str) -> None:
    """Raise `InputError` if `cells` exceeds `MAX_VALUES`."""
    if cells > MAX_VALUES:
        raise InputError(
            f"{name} holds {cells:,} values, past the limit of {MAX_VALUES:,}; use fewer designs"
        )


def build_reshaper(
    stored_shape: tuple[int, ...], layout: Layout, name: str
) -> Callable[[np.ndarray], np.ndarray]:
    """A function that reshapes (N, *stored_shape) designs to (N, [channels,] rows, columns)."""
    shape, channels_last = stored_shape, False
    if len(stored_shape) == 1:
        shape = _infer_unflattened_shape(stored_shape[0], layout, name)
        channels_last = layout.channels == "last"
        if channels_last:
            shape = (*shape[-2:], *shape[:-2])
    elif len(stored_shape) == 3:
        channels_last = _has_channels_last(stored_shape, layout, name)
    if layout.channels and len(shape) != 3:
        raise InputError(f"--data.channels does not apply: the designs in {name} have no channel axis")
    output_shape = (shape[2], *shape[:2]) if channels_last else shape
    output_shape = _drop_single_channel(output_shape)
    for required_shape, origin in (
        (layout.requested_shape, "--data.shape says"),
        (layout.expected_shape, "the model takes"),
    ):
        if required_shape and output_shape != _drop_single_channel(required_shape):
            raise InputError(
                f"the designs in {name} are {format_shape(output_shape)}, "
                f"but {origin} {format_shape(required_shape)}"
            )
    if len(output_shape) > 3 or min(output_shape[-2:]) < 3 or 0 in output_shape:
        raise InputError(
            f"the designs in {name} are {format_shape(output_shape)}, but must be grids of at least 3x3"
        )

    def reshape(block: np.ndarray) -> np.ndarray:
        block = block.reshape(len(block), *shape)
        return (np.moveaxis(block, 3, 1) if channels_last else block).reshape(len(block), *output_shape)

    return reshape


def _drop_single_channel(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[1:] if len(shape) == 3 and shape[0] == 1 else shape


def _infer_unflattened_shape(pixel_count: int, layout: Layout, name: str) -> tuple[int, ...]:
    shape = layout.requested_shape or layout.expected_shape
    if layout.accepts_pixel_count(pixel_count):
        return shape or (math.isqrt(pixel_count),) * 2
    found = f"each design in {name} has {pixel_count} values"
    if shape:
        origin = "--data.shape says" if layout.requested_shape else "the model takes"
        raise InputError(f"{found}, but {origin} {format_shape(shape)}")
    raise InputError(f"{found}, which is not a square of 3x3 or more; add --data.shape [rows,columns]")


def _has_channels_last(stored_shape: tuple[int, ...], layout: Layout, name: str) -> bool:
    first, middle, last = stored_shape
    if layout.channels:
        return layout.channels == "last"
    if required_shape := layout.requested_shape or layout.expected_shape:
        return _drop_single_channel(stored_shape) != _drop_single_channel(
            required_shape
        ) and last == math.prod(required_shape[:-2])
    if first == last:
        return False
    if min(first, last) < 3:
        return last < first
    # Channels tend to be few, and grids square. If the two heuristics disagree, the axis is ambiguous.
    heuristics = [(first <= 4, last <= 4), (middle == last, middle == first)]
    votes = {at_end for at_start, at_end in heuristics if at_start != at_end}
    if len(votes) != 1:
        raise InputError(
            f"the designs in {name} are {format_shape(stored_shape)}, and either end could be the channels; "
            "add --data.channels first or --data.channels last"
        )
    return votes.pop()


def to_canonical_dtype(block: Block) -> np.ndarray:
    """A block's designs as uint8 where the values allow it, else as float32; NaN and infinity are refused."""
    values = block.values
    if values.dtype in (np.uint8, np.bool_):
        return np.ascontiguousarray(values, np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):
        as_float32 = values.astype(np.float32, order="C")
        as_uint8 = as_float32.astype(np.uint8)
    if np.array_equal(as_float32, as_uint8):
        return as_uint8
    if not np.isfinite(as_float32).all():
        index = tuple(np.argwhere(~np.isfinite(as_float32))[0].tolist())
        raise InputError(
            f"{block.locate(index[0])} has {values[index]} in cell {index[1:]}; designs must be finite"
        )
    as_float32 += 0  # makes -0.0 and 0.0 one value
    return as_float32


def validate_designs(block: Block, grid: Grid) -> np.ndarray:
    """A block's designs, if a model of this grid accepts all their values."""
    designs = to_canonical_dtype(block)
    if (invalid := grid.find_invalid_values(designs)).any():
        index = tuple(np.argwhere(invalid)[0].tolist())
        raise InputError(
            f"{block.locate(index[0])} has {designs[index]:g} in cell {index[1:]}; "
            f"expected {grid.format_valid_values()}"
        )
    return designs

"""Find the row axis of a design array: the first, or the last as in MATLAB."""

import math
from itertools import pairwise

from tilenas.datasets.user.readers.blocks import Layout, format_shape
from tilenas.utils.errors import InputError

Shape = tuple[int, ...]


def rank_row_counts(shape: Shape, layout: Layout) -> tuple[int, int]:
    """The sizes of the first and last axes, with the more likely row count first."""
    first_fits, last_fits = _fits_design(shape[1:], layout), _fits_design(shape[:-1], layout)
    is_last = last_fits and not first_fits and (layout.shape is not None or shape[-1] > shape[0])
    return (shape[-1], shape[0]) if is_last else (shape[0], shape[-1])


def find_row_count(shape: Shape, label_sizes: list[int], layout: Layout, name: str) -> int | None:
    """The number of designs in an array of `shape`, given the axis sizes of its labels; None if none fits."""
    counts = [count for count in dict.fromkeys(rank_row_counts(shape, layout)) if count in label_sizes]
    if len(counts) < 2:
        return counts[0] if counts else None
    first_fits, last_fits = _fits_design(shape[1:], layout), _fits_design(shape[:-1], layout)
    if counts[0] == shape[-1]:
        is_certain = layout.shape is not None or label_sizes[0] == counts[0]
    else:
        is_certain = first_fits > last_fits or (first_fits == last_fits and shape[0] > shape[-1])
    if not is_certain:
        raise InputError(
            f"{name} could hold {shape[0]} designs of {format_shape(shape[1:])} or {shape[-1]} designs of "
            f"{format_shape(shape[:-1])}; add --data.shape [rows,columns]"
        )
    return counts[0]


def _fits_design(shape: Shape, layout: Layout) -> bool:
    """Whether `shape` has the requested size or, without a request, is square."""
    if layout.shape or len(shape) == 1:
        return layout.accepts_pixel_count(math.prod(shape))
    return any(rows == columns for rows, columns in pairwise(shape))

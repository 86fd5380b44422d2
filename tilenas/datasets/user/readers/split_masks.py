"""Splits that are given as masks or index lists, such as is_test and train_idx."""

import numpy as np

from tilenas.datasets.user.readers.blocks import RowLocator, format_list, normalise_name
from tilenas.datasets.user.readers.names import parse_split_name
from tilenas.utils.errors import InputError

MASK_VALUES = {
    **dict.fromkeys(("1", "1.0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "false", "no"), False),
}
_MASK_STEMS = {
    normalise_name(stem)
    for stem in ("", "is", "in", "ids", "idx", "index", "indices", "mask", "rows", "set", "flag", "is_set")
}


def get_mask_split_index(name: str) -> int | None:
    """The split index of a name such as is_test or train_idx; None for any other name."""
    split_index, stem = parse_split_name(name)
    return split_index if normalise_name(stem) in _MASK_STEMS else None


def combine_masks(masks: dict[str, np.ndarray], locate: RowLocator) -> np.ndarray:
    """Each row's split index, from (N,) boolean masks by name.

    Rows in no mask are training rows; if the only mask is that of the training rows, they are test rows.
    """
    numbers = np.array([get_mask_split_index(name) for name in masks])
    stacked = np.stack(list(masks.values()))
    counts = stacked.sum(0)
    invalid = counts != 1 if 0 in numbers and len(masks) > 1 else counts > 1
    if invalid.any():
        row = int(invalid.argmax())
        raise InputError(
            f"{locate(row)} is in {'several' if counts[row] else 'none'} of {format_list(masks)}; "
            "see --data.split none"
        )
    return np.where(counts, numbers[stacked.argmax(0)], 2 if 0 in numbers else 0)


def combine_split_arrays(arrays: dict[str, np.ndarray], row_count: int, file: str) -> np.ndarray:
    """Each row's split index, from masks or index lists. A .mat file counts from 1, unless it lists a 0."""
    masks = {
        name: rows == 1
        for name, rows in arrays.items()
        if len(rows) == row_count and np.isin(rows, (0, 1)).all()
    }
    lists = {name: rows for name, rows in arrays.items() if name not in masks}
    indices = np.arange(row_count) + (
        file.lower().endswith(".mat") and not any(0 in rows for rows in lists.values())
    )
    for name, rows in lists.items():
        if not np.isin(rows, indices).all():
            raise InputError(f"{name} in {file} names rows that do not exist")
        masks[name] = np.isin(indices, rows)
    return combine_masks(masks, lambda row: f"row {row} of {file}")

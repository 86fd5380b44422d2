"""Designs whose channels are in several files."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tilenas.datasets.user.readers.blocks import (
    Block,
    Layout,
    build_reshaper,
    format_shape,
    to_canonical_dtype,
    validate_value_count,
)
from tilenas.datasets.user.readers.identifiers import RowIds, match_rows
from tilenas.utils.errors import InputError

Reader = Callable[[Path, Layout, int | None], Iterator[Block]]


def stack_channel_files(
    read: Reader, path: Path, channel_paths: Sequence[Path], layout: Layout, count: int | None
) -> Iterator[Block]:
    """The blocks of `path`, with the designs of each of `channel_paths` appended as channels.

    The files are held in memory, because their rows may be in different orders.
    """

    def get_file_shape(shape: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return shape[-2:] if shape and math.prod(shape[:-2]) <= 1 + len(channel_paths) else None

    file_shape = get_file_shape(layout.requested_shape)
    file_layout = dataclasses.replace(
        layout,
        shape=None if file_shape is None else list(file_shape),
        expected_shape=get_file_shape(layout.expected_shape),
        is_joined=True,
    )
    blocks = []
    for block in read(path, file_layout, count):
        if block.role == "designs":
            blocks.append(dataclasses.replace(block, values=to_canonical_dtype(block)))
        else:
            yield block
    row_count, grid_shape = sum(len(block.values) for block in blocks), blocks[0].values.shape[-2:]
    ids, channels = RowIds.from_blocks(path, blocks), []
    unlabelled = dataclasses.replace(file_layout, designs=None, labels=None, split="none", labelled=False)
    for other in channel_paths:
        other_blocks = [
            dataclasses.replace(block, values=to_canonical_dtype(block))
            for block in read(other, unlabelled, row_count)
        ]
        order = match_rows(ids, RowIds.from_blocks(other, other_blocks), layout)
        values = np.concatenate([block.values for block in other_blocks])
        if (len(values), values.shape[-2:]) != (row_count, grid_shape):
            raise InputError(
                f"{other} has {len(values)} designs of {format_shape(values.shape[-2:])}, "
                f"but {path} has {row_count} of {format_shape(grid_shape)}"
            )
        channels.append((values if order is None else values[order]).reshape(row_count, -1, *grid_shape))
    channel_count = blocks[0].values[0].size // math.prod(grid_shape) + sum(
        channel.shape[1] for channel in channels
    )
    validate_value_count(row_count * channel_count * math.prod(grid_shape), f"{path} with its channel files")
    stacked = dataclasses.replace(
        layout, channels="first", shape=layout.shape if len(layout.shape or ()) == 3 else None
    )
    reshape, start = build_reshaper((channel_count, *grid_shape), stacked, f"{path} and its channel files"), 0
    for block in blocks:
        rows = slice(start, start := start + len(block.values))
        first = block.values.reshape(len(block.values), -1, *grid_shape)
        values = np.concatenate([first, *(channel[rows] for channel in channels)], axis=1)
        yield dataclasses.replace(block, values=reshape(values))

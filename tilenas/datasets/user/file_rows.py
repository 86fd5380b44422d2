"""All rows of a user's file, joined with the files that hold its labels, frequencies and channels."""

import dataclasses
from pathlib import Path

import numpy as np

from tilenas.datasets.options import DataOptions
from tilenas.datasets.user.collect import Rows
from tilenas.datasets.user.inputs import is_data_file
from tilenas.datasets.user.labels import LabelRule
from tilenas.datasets.user.readers import Layout, read_blocks, read_label_blocks, read_vector
from tilenas.datasets.user.readers.identifiers import RowIds, match_rows
from tilenas.utils.errors import InputError


def build_layout(options: DataOptions) -> Layout:
    """The layout of the designs' file."""
    has_label_file = is_data_file(options.labels)
    if options.ids is not None and not (has_label_file or options.channel_files):
        raise InputError(
            "--data.ids applies only with a second file in --data.labels or --data.channel_files"
        )
    layout = Layout(**vars(options), labelled=not has_label_file, is_joined=has_label_file)
    return dataclasses.replace(layout, labels=None) if has_label_file else layout


def build_label_rule(path: Path, options: DataOptions) -> LabelRule:
    """The label rule of `options`, with `frequencies` resolved to numbers."""
    return LabelRule(options, read_frequencies(path, options))


def read_frequencies(path: Path, options: DataOptions) -> list[float] | None:
    """`options.frequencies`, which may be numbers, a file, or an array of `path` or of the labels' file."""
    given = options.frequencies
    if not isinstance(given, str):
        return given
    try:
        return [float(field) for field in given.strip("[]").split(",")]
    except ValueError:
        layout = Layout(encoding=options.encoding, decimal=options.decimal, is_joined=True)
    if is_data_file(given):
        return read_vector(Path(given), None, layout).tolist()
    try:
        return read_vector(path, given, layout).tolist()
    except InputError:
        if not is_data_file(options.labels):
            raise
    return read_vector(Path(str(options.labels)), given, layout).tolist()


def read_rows(path: Path, label_file: str | None, layout: Layout, rows: Rows) -> None:
    """Fill the empty `rows` from `path`. `label_file` is used if `layout.labelled` is false."""
    if layout.labelled:
        rows.extend(read_blocks(path, layout))
        return
    label_rows = Rows(rows.rule)
    label_rows.extend(read_label_blocks(Path(str(label_file)), layout, path))
    if label_rows.split_indices:
        layout = dataclasses.replace(layout, split=None)  # the option named a column of the labels' file
    rows.extend(read_blocks(path, layout, label_rows.label_count))
    label_ids = RowIds.from_blocks(label_file, label_rows.id_blocks)
    if path.is_dir() and layout.ids is None and not label_ids.is_named and label_ids.is_positional:
        raise InputError(
            f"{label_file} has no column of file names to join it with the images in {path}; name one with "
            "--data.ids NAME, or add --data.ids none if its rows are in the order of the file names"
        )
    order = match_rows(RowIds.from_blocks(path, rows.id_blocks), label_ids, layout)
    if label_rows.label_count != len(rows.designs):
        is_one_more = label_rows.label_count == len(rows.designs) + 1
        raise InputError(
            f"{path} has {len(rows.designs)} designs, but {label_file} has {label_rows.label_count} labels"
            + "; if its first line is a header, start it with a word such as 'label'" * is_one_more
        )
    rows.attach_labels(label_rows, np.arange(len(rows.designs)) if order is None else order)

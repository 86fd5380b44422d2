"""The header and columns of a table that holds only labels."""

import dataclasses

import numpy as np

from tilenas.datasets.user.readers.blocks import LABEL_NAMES, Layout, normalise_name
from tilenas.datasets.user.readers.columns import Columns, find_id_column, find_split_columns, is_index_column
from tilenas.datasets.user.readers.identifiers import rank_id_name
from tilenas.datasets.user.readers.text import Table, parse_number


def extract_numeric_header(table: Table, layout: Layout) -> tuple[Table, tuple[float, ...] | None]:
    """Make the first row the header if it is one although it holds numbers, and return its frequencies.

    Such a row starts with the name of an index, as pandas writes it, or is the frequency axis of spectra.
    """
    if table.header is not None or len(table.sample) < 2 or len(table.sample[0]) < 2:
        return table, None
    first_row = [column[0] for column in table.sample]
    has_index = rank_id_name(first_row[0]) is not None and first_row[0] not in table.sample[0][1:]
    columns = table.sample[has_index:]
    numbers = np.array(
        [[parse_number(cell, table.decimal_comma) for cell in cells] for cells in columns], float
    ).T
    has_spectra = layout.spectrum or layout.frequencies is not None or layout.target == "regression"
    is_axis = bool(has_spectra) and _is_frequency_axis(numbers[0], numbers[1:])
    if not (has_index or is_axis):
        return table, None
    next(table.rows)
    table = dataclasses.replace(table, header=first_row, sample=[column[1:] for column in table.sample])
    is_counter = np.array_equal(numbers[0], np.arange(len(columns)))
    return table, tuple(numbers[0].tolist()) if is_axis and not is_counter else None


def _is_frequency_axis(row: np.ndarray, spectra: np.ndarray) -> bool:
    """Whether `row` is monotonic, and either evenly spaced or mostly above every value of `spectra`."""
    if len(row) < 3 or not np.isfinite(row).all() or row.min() < 0:
        return False
    steps = np.diff(row)
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    return bool(np.ptp(steps) <= 0.15 * abs(steps.mean()) or not (spectra >= np.median(row)).any())


def find_label_file_columns(table: Table, layout: Layout) -> Columns:
    """The column with a standard name for labels, or else all but the ids and the split."""
    if len(table.sample) == 1:
        return Columns([], [0], [], None)
    id_column = find_id_column(table, layout)
    unassigned = [
        column
        for column in range(len(table.sample))
        if column != id_column and not is_index_column(table, column)
    ]
    split, split_columns = find_split_columns(table, unassigned, layout, needs_labels=True)
    unassigned = [column for column in unassigned if column not in split_columns] or [len(table.sample) - 1]
    labels = [
        column for column in unassigned if normalise_name(table.get_column_name(column)) in LABEL_NAMES
    ][:1] or unassigned
    return Columns([], labels, split, None, None if id_column in labels else id_column)

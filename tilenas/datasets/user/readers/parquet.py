"""A Parquet file as a table, read by pyarrow."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tilenas.datasets.user.readers.blocks import CELLS_PER_BLOCK, Layout, validate_value_count
from tilenas.datasets.user.readers.compression import validate_expansion_ratio
from tilenas.datasets.user.readers.containers import translate_read_errors
from tilenas.datasets.user.readers.text import SAMPLE_ROWS, Row, Table, normalise_cell
from tilenas.utils.errors import InputError

MAX_ROW_VALUES = 2**22


@contextmanager
def open_parquet(path: Path, layout: Layout) -> Iterator[Table]:
    """The file's columns. A column of lists becomes one column for each element: x_0_0, x_0_1 and so on."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with translate_read_errors(path, (pa.ArrowException,)):
        file = pq.ParquetFile(path)
    with file:
        row_count = file.metadata.num_rows
        if not row_count:
            raise InputError(f"{path} is empty")
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        value_count = sum(
            group.column(column_index).num_values
            for group in groups
            for column_index in range(group.num_columns)
        )
        if not layout.is_streaming:
            validate_value_count(max(value_count, row_count), str(path))
        validate_expansion_ratio(sum(group.total_byte_size for group in groups), path.stat().st_size, path)
        if value_count > MAX_ROW_VALUES * row_count:
            raise InputError(f"{path} is past the limit of {MAX_ROW_VALUES:,} values in a row")
        header: list[str] = []
        rows_read = 0

        def read_rows() -> Iterator[Row]:
            nonlocal rows_read
            batch_size = max(1, CELLS_PER_BLOCK * row_count // max(value_count, 1))
            with translate_read_errors(path, (pa.ArrowException,)):
                for batch in file.iter_batches(batch_size, use_threads=False):
                    names, cells = _flatten_batch(batch, path)
                    if header and names != header:
                        raise InputError(f"the lists in {path} change their length at row {rows_read}")
                    header[:] = names
                    yield from enumerate(cells.tolist(), rows_read)
                    rows_read += len(cells)

        rows = read_rows()
        head = list(itertools.islice(rows, SAMPLE_ROWS))
        sample = list(zip(*(map(normalise_cell, cells) for _, cells in head), strict=True))
        body = itertools.chain(head, rows)
        yield Table(str(path), header, sample, body, False, lambda: rows_read / row_count, "row")


def _flatten_batch(batch: Any, path: Path) -> tuple[list[str], np.ndarray]:
    """The column names, and the (rows, columns) cells as text."""
    import pyarrow as pa
    import pyarrow.compute as pc

    names, columns = [], []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        shape = []
        while isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            lengths = pc.unique(pc.list_value_length(column)).to_pylist()
            if len(lengths) != 1 or not lengths[0]:
                raise InputError(
                    f"the lists in column {name} of {path} must have one length, got {lengths[:4]}"
                )
            shape.append(lengths[0])
            column = column.flatten()
        if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
            raise InputError(f"column {name} of {path} holds {column.type}; expected numbers, text or lists")
        title = "" if re.fullmatch(r"__index_level_\d+__", name) else name
        names += ["_".join([title, *map(str, index)]) for index in np.ndindex(*shape)]
        text = column.cast(pa.string()).fill_null("")
        columns.append(text.to_numpy(zero_copy_only=False).reshape(len(batch), -1))
    return names, np.concatenate(columns, axis=1)

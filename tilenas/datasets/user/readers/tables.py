"""A table's rows as blocks of numbers, with the line number in each error."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter

import numpy as np

from tilenas.datasets.user.readers.blocks import (
    CELLS_PER_BLOCK,
    Block,
    Layout,
    Role,
    RowLocator,
    build_reshaper,
    validate_value_count,
)
from tilenas.datasets.user.readers.columns import Columns, find_columns, is_mask_column
from tilenas.datasets.user.readers.label_tables import extract_numeric_header, find_label_file_columns
from tilenas.datasets.user.readers.names import find_complex_components
from tilenas.datasets.user.readers.split_masks import MASK_VALUES, combine_masks
from tilenas.datasets.user.readers.text import (
    Row,
    Table,
    is_missing,
    is_number,
    normalise_cell,
    parse_complex,
    parse_digit_string,
    parse_number,
)
from tilenas.utils.errors import InputError

logger = logging.getLogger("tilenas")


def read_table_blocks(table: Table, layout: Layout) -> Iterator[Block]:
    """The designs, labels and split of every row."""
    columns = find_columns(table, layout)
    as_digits = len(columns.designs) == 1
    pixel_count = _infer_digit_count(table, columns.designs[0]) if as_digits else len(columns.designs)
    reshape = build_reshaper(columns.shape or (pixel_count,), layout, table.name)
    if columns.labels and layout.labels is None:
        first, last = table.get_column_name(columns.labels[0]), table.get_column_name(columns.labels[-1])
        logger.info(
            "%s: the labels are column %s", table.name, first if first == last else f"{first} to {last}"
        )
    cells = 0
    for rows, locate in _iterate_batches(table, pixel_count):
        cells += len(rows) * pixel_count
        if not layout.is_streaming:  # text has no header that gives its size
            validate_value_count(cells, table.name)
        if as_digits:
            designs = _parse_digits(rows, columns.designs[0], pixel_count, locate)
        else:
            designs = _parse_numbers(table, rows, columns.designs, locate)
        yield _attach_ids(
            Block("designs", reshape(designs), locate, progress=table.get_progress()), table, rows, columns
        )
        if columns.labels:
            yield _read_values("labels", table, rows, columns.labels, locate)
        if columns.split:
            yield _read_split(table, rows, columns.split, locate)


def read_table_label_blocks(table: Table, layout: Layout) -> Iterator[Block]:
    """The labels and split of a table that holds no designs."""
    table, frequencies = extract_numeric_header(table, layout)
    if layout.split != "none" and str(layout.split).casefold() not in map(str.casefold, table.header or ()):
        layout = dataclasses.replace(layout, split=layout.split and "none")  # it is in the designs' file
    columns = find_label_file_columns(table, layout)
    cell_count = 0
    for rows, locate in _iterate_batches(table, 0):
        validate_value_count(cell_count := cell_count + len(rows) * len(columns.labels), table.name)
        block = _read_values("labels", table, rows, columns.labels, locate)
        yield _attach_ids(dataclasses.replace(block, frequencies=frequencies), table, rows, columns)
        if columns.split:
            yield _read_split(table, rows, columns.split, locate)


def _attach_ids(block: Block, table: Table, rows: list[Row], columns: Columns) -> Block:
    if columns.ids is None:
        return block
    ids = np.array([normalise_cell(cells[columns.ids]) for _, cells in rows])
    return dataclasses.replace(block, ids=ids, id_name=table.header[columns.ids] if table.header else "")


def _read_split(table: Table, rows: list[Row], columns: list[int], locate: RowLocator) -> Block:
    if not is_mask_column(table, columns[0]):
        return _read_values("split", table, rows, columns, locate)
    masks = {}
    for column_index in columns:
        flags = [MASK_VALUES.get(normalise_cell(cells[column_index]).lower()) for _, cells in rows]
        if None in flags:
            row = flags.index(None)
            raise InputError(
                f"{locate(row)} has {rows[row][1][column_index]!r} "
                f"in column {table.get_column_name(column_index)}; expected 0 or 1"
            )
        masks[table.get_column_name(column_index)] = np.array(flags)
    return Block("split", combine_masks(masks, locate), locate)


def _iterate_batches(table: Table, pixel_count: int) -> Iterator[tuple[list[Row], RowLocator]]:
    size = max(
        1, CELLS_PER_BLOCK // 4 // max(len(table.sample), pixel_count, 16)
    )  # a cell is a Python string here
    while rows := list(itertools.islice(table.rows, size)):
        yield rows, _build_locator(np.array([line for line, _ in rows]), table.row_unit, table.name)


def _build_locator(lines: np.ndarray, unit: str, name: str) -> RowLocator:
    return lambda row: f"{unit} {lines[row]} of {name}"


def _infer_digit_count(table: Table, column: int) -> int:
    lengths = [len(digits) for digits in map(parse_digit_string, table.sample[column]) if digits]
    if not lengths:
        raise InputError(
            f"column {table.get_column_name(column)} of {table.name} must hold strings of 9 or more digits, "
            f"got {table.sample[column][0][:40]!r}; a spreadsheet keeps those only in cells formatted as text"
        )
    # Lost zeros make strings shorter, so a length that many rows reach is the true one.
    return int(np.quantile(lengths, 0.8, method="lower"))


def _parse_digits(rows: list[Row], column: int, pixel_count: int, locate: RowLocator) -> np.ndarray:
    strings = [parse_digit_string(normalise_cell(cells[column])) or "" for _, cells in rows]
    for row, digits in enumerate(strings):
        if len(digits) != pixel_count:
            raise InputError(
                f"{locate(row)} has the design {rows[row][1][column][:40]!r}, "
                f"which is not {pixel_count} digits; "
                "a spreadsheet keeps leading zeros and long strings only in cells formatted as text"
            )
    return np.frombuffer("".join(strings).encode(), np.uint8).reshape(len(rows), pixel_count) - ord("0")


def _parse_numbers(table: Table, rows: list[Row], columns: list[int], locate: RowLocator) -> np.ndarray:
    get_cells = itemgetter(*columns)
    cells = list(itertools.chain.from_iterable(get_cells(row) for _, row in rows))
    joined = ";".join(cells)
    if len(joined) == 2 * len(cells) - 1 and joined.isascii() and joined[::2].isdecimal():
        return np.frombuffer(joined.encode(), np.uint8)[::2].reshape(len(rows), -1) - ord("0")
    if "_" not in joined and not (table.decimal_comma and "." in joined):
        point_cells = [cell.replace(",", ".") for cell in cells] if table.decimal_comma else cells
        with suppress(ValueError):  # the slow path below accepts more formats, and locates the error
            return np.fromiter(map(float, point_cells), float, len(cells)).reshape(len(rows), -1)
    numbers = [parse_number(normalise_cell(cell), table.decimal_comma) for cell in cells]
    if None in numbers:
        row, column = divmod(column_index := numbers.index(None), len(columns))
        raise _make_number_error(table, cells[column_index], columns[column], locate(row))
    return np.array(numbers).reshape(len(rows), -1)


def _read_values(role: Role, table: Table, rows: list[Row], columns: list[int], locate: RowLocator) -> Block:
    if len(columns) > 1:
        names = tuple(table.header[column_index] for column_index in columns) if table.header else ()
        if any(
            parse_complex(normalise_cell(cells[column_index])) is not None
            for _, cells in rows
            for column_index in columns[:: len(columns) // 2]
        ):
            return Block(role, _parse_complex_cells(table, rows, columns, locate), locate)
        numbers = _parse_numbers(table, rows, columns, locate)
        if len(names) > 2 and (components := find_complex_components(names)):
            return Block(role, numbers[:, components[0]] + 1j * numbers[:, components[1]], locate)
        return Block(role, numbers, locate, names)
    cells = [cells[columns[0]] for _, cells in rows]
    if table.is_numeric(columns[0]):  # it stays text, because later rows may hold words
        for row, cell in enumerate(cells):
            if "," in cell or (table.decimal_comma and "." in cell):
                if (number := parse_number(normalise_cell(cell), table.decimal_comma)) is None:
                    raise _make_number_error(table, cell, columns[0], locate(row))
                cells[row] = repr(number)
    return Block(role, np.array(cells), locate, (table.header[columns[0]],) if table.header else ())


def _parse_complex_cells(table: Table, rows: list[Row], columns: list[int], locate: RowLocator) -> np.ndarray:
    values = np.empty((len(rows), len(columns)), complex)
    for row, (_, cells) in enumerate(rows):
        for index, column_index in enumerate(columns):
            cell = normalise_cell(cells[column_index])
            if (value := parse_complex(cell)) is None and (value := parse_number(cell)) is None:
                raise _make_number_error(table, cell, column_index, locate(row))
            values[row, index] = value
    return values


def _make_number_error(table: Table, cell: str, column: int, location: str) -> InputError:
    cell = normalise_cell(cell)
    if is_missing(cell):
        return InputError(
            f"{location} has no value in column {table.get_column_name(column)}" + f" ({cell})" * bool(cell)
        )
    mark = "comma" if table.decimal_comma else "point"
    advice = f" with a decimal {mark}; see --data.decimal" if is_number(cell) else ""
    return InputError(
        f"{location} has {cell[:40]!r} in column {table.get_column_name(column)}, "
        f"which is not a number{advice}"
    )

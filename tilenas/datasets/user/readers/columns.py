"""Identify a table's design, label and split columns."""

import fnmatch
import re
from dataclasses import dataclass

from tilenas.datasets.user.readers.blocks import (
    DESIGN_NAMES,
    INDEX_NAMES,
    LABEL_NAMES,
    MIN_PIXELS,
    SPLIT_FIELD_NAMES,
    SPLIT_INDICES,
    Layout,
    format_list,
    normalise_name,
)
from tilenas.datasets.user.readers.identifiers import find_id_name, get_id_names
from tilenas.datasets.user.readers.names import group_name_families, infer_grid_shape, sort_name_indices
from tilenas.datasets.user.readers.split_masks import MASK_VALUES, get_mask_split_index
from tilenas.datasets.user.readers.text import Table, parse_digit_string, parse_number
from tilenas.utils.errors import InputError


@dataclass(frozen=True)
class Columns:
    """Column indices. A single design column holds digit strings; `shape` comes from names like r2c5."""

    designs: list[int]
    labels: list[int]
    split: list[int]
    shape: tuple[int, ...] | None
    ids: int | None = None


def find_columns(table: Table, layout: Layout) -> Columns:
    """Take the columns that the user named, and infer the others from their names and contents."""
    designs = _select_columns(table, layout.designs, "designs")
    labels = _select_columns(table, layout.labels, "labels")
    split = _select_columns(table, None if layout.split == "none" else layout.split, "split")
    if len({*designs, *labels, *split}) < len(designs + labels + split):
        raise InputError(f"designs, labels and split must be different columns of {table.name}")
    assigned = {*designs, *labels}
    ids = find_id_column(table, layout) if layout.is_joined else None
    unassigned = [column for column in range(len(table.sample)) if column not in assigned]
    needs_labels = layout.labelled and not labels
    split, split_columns = find_split_columns(table, unassigned, layout, needs_labels)
    unassigned = [column for column in unassigned if column not in split or layout.split is None]
    only_pixels = table.header is None and not layout.labelled and layout.accepts_pixel_count(len(unassigned))
    ids = None if only_pixels or ids in assigned else ids
    unassigned = [
        column
        for column in unassigned
        if only_pixels or (column not in (*split_columns, ids) and not is_index_column(table, column))
    ]
    if not designs:
        designs = _find_digit_column(table, unassigned) or _find_pixel_family(table, unassigned)
    if not designs:
        designs = _find_pixels_by_position(table, unassigned, layout, needs_labels)
    if needs_labels:
        labels = _find_label_columns(
            table, [column for column in unassigned if column not in set(designs)], layout
        )
    shape = infer_grid_shape([table.get_column_name(column) for column in designs])
    return Columns(designs, labels if layout.labelled else [], split, shape, ids)


def find_id_column(table: Table, layout: Layout) -> int | None:
    """The column that identifies each row, for joining with another file."""
    for name in get_id_names(layout):
        if name.isdecimal() and int(name) < len(table.sample):
            return int(name)
    for column, cells in enumerate(table.sample):
        if layout.ids in (None, "none") and all(cell.lower().endswith(".png") for cell in cells):
            return column
    if table.header is None:
        is_key = not table.is_numeric(0) and 2 < len(table.sample[0]) == len(set(table.sample[0]))
        return 0 if len(table.sample) > 1 and (is_key or is_index_column(table, 0)) else None
    filled = [
        title for column, title in enumerate(table.header) if title or (column == 0 and any(table.sample[0]))
    ]
    title = find_id_name(filled, layout)
    return None if title is None else table.header.index(title)


def find_split_columns(
    table: Table, unassigned: list[int], layout: Layout, needs_labels: bool
) -> tuple[list[int], list[int]]:
    """The split column or the masks to use, and all the columns among `unassigned` that describe a split."""
    named = [column for column in unassigned if _is_split_column(table, column)]
    masks = [column for column in unassigned if is_mask_column(table, column)]
    if needs_labels and masks:  # a column such as "valid" is the label if no other can be
        rest = [
            column
            for column in unassigned
            if column not in named + masks and not is_index_column(table, column)
        ]
        pixels = _group_column_families(table, rest)
        is_pixels = [
            len(family) >= MIN_PIXELS or parse_digit_string(table.sample[family[0]][0]) for family in pixels
        ]
        if len(masks) == 1 and len(pixels) < 2 and all(is_pixels):
            masks = []
    if layout.split == "none" or layout.is_streaming:
        return [], named + masks
    if layout.split is not None:
        split = _select_columns(table, layout.split, "split")
        if len(split) > 1 and not set(split) <= set(masks):
            raise InputError(f"split must be one column of {table.name}, or masks such as is_test")
        return split, named + masks + split
    if (
        not named
        and len(masks) == 1
        and normalise_name(title := table.get_column_name(masks[0])) in ("valid", "isvalid")
    ):
        raise InputError(
            f"column {title} of {table.name} could mark validation rows or valid designs; "
            f"add --data.split {title} or --data.split none"
        )
    return named[:1] or masks, named + masks


def is_mask_column(table: Table, column: int) -> bool:
    """Whether a column such as is_test marks the rows of one split."""
    cells = {cell.lower() for cell in table.sample[column]} - {""}
    return (
        get_mask_split_index(table.get_column_name(column)) is not None
        and bool(cells)
        and cells <= MASK_VALUES.keys()
    )


def describe_columns(table: Table) -> str:
    """Describe the columns for an error message."""
    if table.header is None:
        return f"it has {len(table.sample)} columns, numbered from 0, and no header"
    families = _group_column_families(table, list(range(len(table.sample))))
    names = [
        f"{table.get_column_name(family[0])} to {table.get_column_name(family[-1])}"
        if len(family) > 3
        else format_list(map(table.get_column_name, family))
        for family in families
    ]
    return f"its columns are {format_list(names)}"


def _select_columns(table: Table, given: str | None, role: str) -> list[int]:
    """The columns for a name, a pattern such as p*, an index, a range such as 0:256, or a list of those."""
    if given is None:
        return []
    names = [name.casefold() for name in table.header or []]
    all_columns = range(len(table.sample))
    chosen: list[int] = []
    for item in [given] if given.casefold() in names else [item.strip() for item in given.split(",")]:
        if item.casefold() in names:
            found = [names.index(item.casefold())]
        elif re.fullmatch(r"-?\d+", item):
            found = [all_columns[int(item)]] if -len(all_columns) <= int(item) < len(all_columns) else []
        elif ends := re.fullmatch(r"(-?\d+)?:(-?\d+)?", item):
            found = list(all_columns[slice(*(int(end) if end else None for end in ends.groups()))])
        else:
            found = _sort_columns(
                table,
                [column for column, name in enumerate(names) if fnmatch.fnmatchcase(name, item.casefold())],
            )
        if not found:
            raise InputError(f"{table.name} has no column {item!r} for the {role}; {describe_columns(table)}")
        chosen += found
    return chosen


def _is_split_column(table: Table, column: int) -> bool:
    cells = {cell.lower() for cell in table.sample[column]}
    named = table.header is not None and normalise_name(table.header[column]) in SPLIT_FIELD_NAMES
    if named and normalise_name(table.get_column_name(column)) == "split":
        return True
    return bool(cells & SPLIT_INDICES.keys()) if named else cells <= SPLIT_INDICES.keys()


def is_index_column(table: Table, column: int) -> bool:
    """Whether a column is empty, or holds row indices or row names."""
    cells = table.sample[column]
    if not any(cells) and not (table.header and table.header[column]):
        return True
    if table.header is not None:
        unique = len(set(cells)) == len(cells)
        return unique and normalise_name(table.header[column]) in INDEX_NAMES
    counts = [tuple(str(first + row) for row in range(len(cells))) for first in (0, 1)]
    return column == 0 and len(cells) > 2 and cells in counts


def _find_digit_column(table: Table, unassigned: list[int]) -> list[int]:
    if sum(map(table.is_numeric, unassigned)) >= MIN_PIXELS:
        # Beside what may be pixels, a string of digits must be too long for a measurement.
        unassigned = [column for column in unassigned if len(table.sample[column][0]) > 15]
    named = [
        column
        for column in unassigned
        if normalise_name(table.get_column_name(column)) in DESIGN_NAMES and table.is_numeric(column)
    ]
    found = [column for column in unassigned if any(map(parse_digit_string, table.sample[column]))]
    # Designs use few different digits, whereas a modulus in pascals uses all ten.
    low_cardinality = [
        column for column in found if not set("".join(table.sample[column])) >= set("0123456789")
    ]
    for choices in (named, found, low_cardinality):
        if len(choices) == 1:
            return choices
    if found:
        raise InputError(
            f"{table.name} has several columns of digits; {describe_columns(table)}; add --data.designs NAME"
        )
    return []


def _group_column_families(table: Table, columns: list[int]) -> list[list[int]]:
    """Columns whose names differ only in their numbers."""
    families = group_name_families([table.get_column_name(column) for column in columns])
    return [[columns[index] for index in family] for family in families]


def _sort_columns(table: Table, columns: list[int]) -> list[int]:
    return [
        columns[index] for index in sort_name_indices([table.get_column_name(column) for column in columns])
    ]


def _find_pixel_family(table: Table, unassigned: list[int]) -> list[int]:
    if table.header is None:
        return []
    families = [family for family in _group_column_families(table, unassigned) if len(family) >= MIN_PIXELS]
    families = [family for family in families if not _is_one_hot(table, family)] or families
    if len(families) > 1:
        raise InputError(
            f"{table.name} has several groups of columns that could be the pixels; "
            f"{describe_columns(table)}; "
            "add an option such as --data.designs 'p*'"
        )
    # Where the labels are numbered along with the pixels, only their positions distinguish them.
    other_count = len(unassigned) - len(families[0]) if families else 0
    return _sort_columns(table, families[0]) if other_count else []


def _find_pixels_by_position(
    table: Table, unassigned: list[int], layout: Layout, needs_labels: bool
) -> list[int]:
    named = [column for column in unassigned if normalise_name(table.get_column_name(column)) in LABEL_NAMES]
    numeric = _sort_columns(
        table, [column for column in unassigned if column not in named and table.is_numeric(column)]
    )
    if len(numeric) < MIN_PIXELS:
        raise InputError(
            f"{table.name} has neither a column for each pixel nor one of digit strings; "
            f"{describe_columns(table)}"
        )
    has_labels = not needs_labels or len(numeric) < len(unassigned)
    if has_labels and layout.accepts_pixel_count(len(numeric)):
        return numeric
    if layout.labels is None and (needs_labels or layout.expected_shape or layout.label_position):
        for extra in range(1, len(numeric) - MIN_PIXELS + 1):
            if not layout.accepts_pixel_count(len(numeric) - extra):
                continue
            if extra == 1:
                return numeric[1:] if _is_label_first(table, numeric, layout) else numeric[:-1]
            if _is_one_hot(table, numeric[-extra:]):
                return numeric[:-extra]
            if _is_one_hot(table, numeric[:extra]):
                return numeric[extra:]
    if has_labels:
        return numeric
    raise InputError(
        f"it is not clear which columns of {table.name} are the labels; {describe_columns(table)}; "
        "add --data.labels with a name, a number, a range such as 256:259 or a file, "
        "and --data.shape [rows,columns] unless the designs are square"
    )


def _is_label_first(table: Table, columns: list[int], layout: Layout) -> bool:
    """The label is the last column, unless the first is the one that differs from the pixels."""
    first, *middle, last = (
        {parse_number(cell, table.decimal_comma) for cell in table.sample[column]} for column in columns
    )
    pixels = set().union(*middle)

    def are_integers(values: set[float | None]) -> bool:
        return all(value is None or value.is_integer() for value in values)

    def differs_from_pixels(values: set[float | None]) -> bool:
        if not are_integers(pixels):
            return are_integers(values) and len(values) > 1
        return not are_integers(values) or (len(pixels) <= 16 and not values <= pixels)

    if differs_from_pixels(first) != differs_from_pixels(last):
        return differs_from_pixels(first)
    if layout.label_position == "unknown":
        raise InputError(
            f"{table.name} has one column more than the pixels, which could be the first or the last; "
            "add --data.labels 0 or --data.labels -1"
        )
    if layout.label_position:
        return layout.label_position == "first"
    if len(first) == 1 < min(len(middle[0]), len(last)) and len(table.sample[0]) >= 30:
        raise InputError(
            f"the labels in {table.name} could be the last column, or the first with the rows sorted by it; "
            "add --data.labels -1 or --data.labels 0"
        )
    # Among grey levels, the labels are the column with the smaller numbers; an empty margin is no label.
    return len(pixels) > 16 and len(first) > 1 and (len(last) == 1 or len(first) < len(last) / 2)


def _is_one_hot(table: Table, columns: list[int]) -> bool:
    """Whether at least 90% of the sampled rows are one-hot; an invalid row is reported later."""
    rows = list(zip(*(table.sample[column] for column in columns), strict=True))
    expected_row = sorted([1.0] + [0.0] * (len(columns) - 1))
    one_hot_count = sum(
        sorted(parse_number(cell, table.decimal_comma) or 0.0 for cell in row) == expected_row for row in rows
    )
    return len(columns) > 1 and all(map(table.is_numeric, columns)) and one_hot_count >= 0.9 * len(rows)


def _find_label_columns(table: Table, unassigned: list[int], layout: Layout) -> list[int]:
    named = [column for column in unassigned if normalise_name(table.get_column_name(column)) in LABEL_NAMES]
    filled = [column for column in unassigned if any(table.sample[column])]
    one_hot = [
        _sort_columns(table, family)
        for family in [filled, *_group_column_families(table, filled)]
        if _is_one_hot(table, family)
    ]
    for choices in (named, unassigned, filled):
        if len(choices) == 1:
            return choices
    if one_hot:
        return one_hot[0]
    if layout.target in ("regression", "multilabel") and len(_group_column_families(table, filled)) == 1:
        return filled  # such as y0, y1, ...
    problem = "several columns that could be the labels" if unassigned else "no column left for the labels"
    raise InputError(f"{table.name} has {problem}; {describe_columns(table)}; add --data.labels NAME or FILE")

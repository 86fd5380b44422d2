"""Users' files in any format as one stream of blocks, so that no reader holds more than a few rows."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from tilenas.datasets.user.readers.arrays import ArrayFile
from tilenas.datasets.user.readers.blocks import Block, Layout, to_canonical_dtype, validate_designs
from tilenas.datasets.user.readers.channels import stack_channel_files
from tilenas.datasets.user.readers.columns import find_columns
from tilenas.datasets.user.readers.containers import is_array_file, open_arrays
from tilenas.datasets.user.readers.excel import open_worksheet
from tilenas.datasets.user.readers.images import read_image_blocks
from tilenas.datasets.user.readers.parquet import open_parquet
from tilenas.datasets.user.readers.tables import read_table_blocks, read_table_label_blocks
from tilenas.datasets.user.readers.text import Table, open_table, parse_number
from tilenas.utils.errors import InputError

__all__ = [
    "Block",
    "Layout",
    "find_unnamed_label_column",
    "read_blocks",
    "read_label_blocks",
    "read_vector",
    "to_canonical_dtype",
    "validate_designs",
]

_UNSUPPORTED_FORMATS = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), "save the sheet as .xlsx or CSV"),
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".pth", ".joblib"), "pickles can run code; save it as .npz"),
    **dict.fromkeys((".feather", ".json"), "save it as Parquet, CSV or .npz"),
    **dict.fromkeys((".bz2", ".xz", ".tar", ".tgz", ".7z"), "extract it first"),
    ".png": "name the directory of the images",
}
_TABLE_OPENERS = {".xlsx": open_worksheet, ".xlsm": open_worksheet, ".parquet": open_parquet}


def read_blocks(path: Path, layout: Layout, count: int | None = None) -> Generator[Block, None, None]:
    """The rows of a file of designs. `count` is the number of labels, where another file holds them."""
    if layout.channel_files:
        yield from stack_channel_files(_read_file, path, list(map(Path, layout.channel_files)), layout, count)
    else:
        yield from _read_file(path, layout, count)


def read_label_blocks(path: Path, layout: Layout, design_path: Path) -> Iterator[Block]:
    """The rows of a file of labels, which belong to the designs in `design_path`."""

    def get_design_shape() -> tuple[int, ...] | None:
        if design_path.is_dir() or _is_table(design_path):
            return None
        with open_arrays(design_path) as arrays:
            return ArrayFile(str(design_path), arrays).get_design_shape(layout)

    if _is_table(path):
        with _open_any_table(path, layout) as table:
            yield from read_table_label_blocks(table, layout)
    else:
        with open_arrays(path) as arrays:
            yield from ArrayFile(str(path), arrays, layout.encoding).read_label_blocks(
                layout, get_design_shape
            )


def read_vector(path: Path, name: str | None, layout: Layout) -> np.ndarray:
    """One small array of a file by name; without `name`, the one row or column of numbers that it holds."""
    if name is not None and (path.is_dir() or _is_table(path)):
        raise InputError(f"{path} has no array {name!r}; give the numbers themselves, or a file of them")
    if not _is_table(path):
        with open_arrays(path) as arrays:
            return ArrayFile(str(path), arrays).read_vector(name)
    with _open_any_table(path, layout) as table:
        blocks = [block for block in read_table_label_blocks(table, layout) if block.role == "labels"]
    values = np.concatenate([block.values for block in blocks]).squeeze()
    numbers = [parse_number(str(value).strip()) for value in values.ravel().tolist()]
    if values.ndim != 1 or None in numbers:
        raise InputError(f"{path} must hold one row or one column of numbers")
    return np.array(numbers)


def find_unnamed_label_column(path: Path, layout: Layout) -> int | None:
    """The index of the label column of a table with no header; None for any other file."""
    if not _is_table(path):
        return None
    with _open_any_table(path, layout) as table:
        if table.header is not None:
            return None
        columns = find_columns(table, layout)
    return columns.labels[0] if len(columns.labels) == 1 else None


def _read_file(path: Path, layout: Layout, count: int | None) -> Iterator[Block]:
    if path.is_dir():
        _reject_options(path, layout, "encoding", "decimal", "sheet")
        yield from read_image_blocks(path, layout)
    elif _is_table(path):
        with _open_any_table(path, layout) as table:
            yield from read_table_blocks(table, layout)
    else:
        with open_arrays(path) as arrays:
            has_bytes = any(array.dtype.kind == "S" for array in arrays.values())
            _reject_options(path, layout, "decimal", "sheet", *(() if has_bytes else ("encoding",)))
            yield from ArrayFile(str(path), arrays, layout.encoding).read_blocks(layout, count)


def _open_any_table(path: Path, layout: Layout) -> AbstractContextManager[Table]:
    opener = _TABLE_OPENERS.get(path.suffix.lower(), open_table)
    unused = {open_worksheet: ("encoding",), open_parquet: ("encoding", "decimal", "sheet")}
    _reject_options(path, layout, *unused.get(opener, ("sheet",)))
    return opener(path, layout)


def _reject_options(path: Path, layout: Layout, *options: str) -> None:
    for option in options:
        if getattr(layout, option) and not layout.is_joined:
            kind = "workbooks" if option == "sheet" else "tables of text"
            raise InputError(f"--data.{option} applies to {kind}, and {path} is not one")


def _is_table(path: Path) -> bool:
    if not path.is_file():
        raise InputError(
            f"{path} is a directory, not a data file" if path.is_dir() else f"there is no file {path}"
        )
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    if advice := _UNSUPPORTED_FORMATS.get(path.suffix.lower()):
        raise InputError(f"{path} is in a format that tilenas does not read; {advice}")
    return not is_array_file(path)

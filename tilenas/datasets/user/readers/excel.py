"""An .xlsx worksheet as a table, read by openpyxl."""

import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from tilenas.datasets.user.readers.blocks import Layout, format_list
from tilenas.datasets.user.readers.compression import validate_expansion_ratio
from tilenas.datasets.user.readers.containers import translate_read_errors
from tilenas.datasets.user.readers.text import Row, Table, build_table
from tilenas.utils.errors import InputError

MAX_SHEET_ROWS = 2**20  # the format's own limit
_PARSE_ERRORS = (KeyError, IndexError, SyntaxError, TypeError)  # XML parsers raise SyntaxError


@contextmanager
def open_worksheet(path: Path, layout: Layout) -> Iterator[Table]:
    """The worksheet that `layout.sheet` names, or the only one with content. Formulas give stored results."""
    import openpyxl

    with translate_read_errors(path, _PARSE_ERRORS):
        with zipfile.ZipFile(path) as archive:
            validate_expansion_ratio(
                sum(item.file_size for item in archive.infolist()), path.stat().st_size, path
            )
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
    with closing(workbook):
        sheets = {sheet.title: sheet for sheet in workbook.worksheets}
        if layout.sheet is None:
            titles = [title for title, sheet in sheets.items() if next(_read_rows(sheet, path), None)]
        else:
            titles = [title for title in sheets if title.casefold() == layout.sheet.casefold()]
        if not titles and layout.sheet is None:
            raise InputError(f"{path} is empty")
        if len(titles) != 1:
            raise InputError(
                f"{path} has the sheets {format_list(sheets)}; choose one with --data.sheet NAME"
            )
        yield build_table(_read_rows(sheets[titles[0]], path), str(path), layout, lambda: 0.0, is_text=False)


def _read_rows(sheet: Any, path: Path) -> Iterator[Row]:
    sheet.reset_dimensions()  # the declared dimensions may be absent or wrong
    with translate_read_errors(path, _PARSE_ERRORS):
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > MAX_SHEET_ROWS:
                raise InputError(f"{path} has a row past the limit of {MAX_SHEET_ROWS:,} rows in a sheet")
            cells = ["" if value is None else str(value) for value in values]
            if any(map(str.strip, cells)):
                yield number, cells

"""A text file as a header and rows of cells, in any dialect that spreadsheets and scripts write."""

import csv
import io
import itertools
import json
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

from tilenas.datasets.user.readers.blocks import DESIGN_NAMES, LABEL_NAMES, MIN_PIXELS, Layout, normalise_name
from tilenas.datasets.user.readers.compression import open_bytes
from tilenas.datasets.user.readers.identifiers import rank_id_name
from tilenas.utils.errors import InputError

Row = tuple[int, list[str]]  # the line's number, and its cells

SAMPLE_ROWS = 100
MAX_LINE_LENGTH = 2**24
MISSING_VALUES = {"", "nan", "na", "n/a", "null", "<na>", "?"}
_SPREADSHEET_ERROR = re.compile(r"#(n/a|[a-z/0]+[!?]|#+)")
_NUMBER = r"[-+]?((\d+|[1-9]\d{{0,2}}([{group} '\u2019]\d{{3}})+)({mark}\d*)?|{mark}\d+)(e[-+]?\d+)?"
_POINT_NUMBER = re.compile(_NUMBER.format(group=",", mark=r"\."), re.ASCII)
_COMMA_NUMBER = re.compile(_NUMBER.format(group=".", mark=","), re.ASCII)
_COMPLEX = re.compile(
    r"\(?[-+]?{0} ?[-+] ?{0}[ij]\)?".format(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"), re.IGNORECASE
)
_NUMERIC_WORDS = {
    "true": 1.0,
    "false": 0.0,
    **{word: float(word) for word in ("nan", "inf", "-inf", "infinity")},
}
_DIGITS = re.compile(rf"""['="]*([0-9]{{{MIN_PIXELS},}})"?""")  # spreadsheets escape text as '01 or ="01"
logger = logging.getLogger("tilenas")


def normalise_cell(cell: str) -> str:
    """`cell` in Unicode NFC form, without surrounding whitespace or zero-width characters."""
    return unicodedata.normalize("NFC", cell).strip("\0\ufeff\u200b").strip()


def is_missing(cell: str) -> bool:
    """Whether a normalised cell denotes a missing value."""
    return cell.lower() in MISSING_VALUES or bool(_SPREADSHEET_ERROR.fullmatch(cell.lower()))


def is_number(cell: str) -> bool:
    """Whether a normalised cell is a number, with either decimal mark."""
    return parse_number(cell) is not None or parse_number(cell, decimal_comma=True) is not None


@lru_cache(1 << 12)
def parse_number(cell: str, decimal_comma: bool = False) -> float | None:
    """The value of a normalised cell, which may group thousands or be TRUE or FALSE; None for other text."""
    cell = re.sub(r"\s", " ", cell.lower().replace("\N{MINUS SIGN}", "-"))
    if not (_COMMA_NUMBER if decimal_comma else _POINT_NUMBER).fullmatch(cell):
        return _NUMERIC_WORDS.get(cell)
    stripped = re.sub("[. '\u2019]" if decimal_comma else "[, '\u2019]", "", cell)
    return float(stripped.replace(",", "."))


def parse_complex(cell: str) -> complex | None:
    """The value of a normalised cell such as 0.9-0.1i or (0.9-0.1j); None for other text."""
    if not _COMPLEX.fullmatch(cell):
        return None
    return complex(cell.lower().strip("()").replace(" ", "").replace("i", "j"))


def parse_digit_string(cell: str) -> str | None:
    """The digits of a normalised cell that holds a whole design."""
    found = _DIGITS.fullmatch(cell)
    return found[1] if found else None


@dataclass(frozen=True)
class Table:
    """An open table.

    Attributes:
        header: The columns' names; None if it has no header.
        sample: The normalised cells of the first rows, by column.
        rows: Every data row, each as wide as the table.
        get_progress: Returns the fraction of the file that has been read.
        row_unit: The word for a row in error messages.
    """

    name: str
    header: list[str] | None
    sample: list[tuple[str, ...]]
    rows: Iterator[Row]
    decimal_comma: bool
    get_progress: Callable[[], float]
    row_unit: str = "line"

    def get_column_name(self, column: int) -> str:
        """A column's name, or else its index."""
        return self.header[column] if self.header and self.header[column] else str(column)

    def is_numeric(self, column: int) -> bool:
        """Whether most of a column's first cells are numbers."""
        return _is_mostly_numeric(self.sample[column])


@contextmanager
def open_table(path: Path, layout: Layout) -> Iterator[Table]:
    """Read the start of a table, to infer its separator, header and decimal mark."""
    try:
        with open_bytes(path) as (stream, get_progress):
            encoding = layout.encoding or json.detect_encoding(stream.read(4))  # UTF-8, -16 or -32
            stream.seek(0)
            with io.TextIOWrapper(stream, encoding) as text:
                yield _parse_text(text, str(path), layout, get_progress)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}); if it is a table, save it as UTF-8 "
            "or name its encoding, as in --data.encoding cp1252"
        ) from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"unknown text encoding {encoding!r}") from error


def _read_lines(text: IO[str], name: str) -> Iterator[str]:
    while line := text.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise InputError(f"{name} has a line past the limit of {MAX_LINE_LENGTH:,} characters")
        yield line


def _parse_text(text: IO[str], name: str, layout: Layout, get_progress: Callable[[], float]) -> Table:
    separator = _infer_separator(
        list(itertools.islice(filter(str.strip, _read_lines(text, name)), SAMPLE_ROWS))
    )
    text.seek(0)
    return build_table(
        _parse_rows(_read_lines(text, name), separator, name), name, layout, get_progress, separator
    )


def build_table(
    rows: Iterator[Row],
    name: str,
    layout: Layout,
    get_progress: Callable[[], float],
    separator: str | None = ",",
    is_text: bool = True,
) -> Table:
    """Find the header and decimal mark of `rows`. Unless `is_text`, rows omit their trailing empty cells."""
    head = list(itertools.islice(rows, SAMPLE_ROWS))
    if not head:
        raise InputError(f"{name} is empty")
    normalised = [[normalise_cell(cell) for cell in cells] for _, cells in head]
    # Later rows win a tie, because titles come first.
    width = Counter(_get_filled_width(cells) for cells in reversed(normalised)).most_common(1)[0][0]
    padded = [(cells + [""] * width)[:width] for cells in normalised]
    start = _find_first_data_row(padded)
    if start == len(head):
        raise InputError(f"{name} has no rows of numbers; it starts with {' '.join(normalised[0])[:60]!r}")
    header_row = max(range(start), key=lambda row: _rank_header(normalised[row]), default=None)
    header = None
    if header_row is not None and 2 * _get_filled_width(normalised[header_row]) > width:
        header = [normalised[header_row][0].lstrip("#% "), *normalised[header_row][1:]]
        header = header[1:] if separator is None and not header[0] and len(header) > width else header
        width = max(width, _get_filled_width(header))
        header = (header + [""] * width)[:width]
    if skipped := [head[row][0] for row in range(start) if row != header_row or header is None]:
        logger.info("%s: skipped the preamble on lines %s", name, skipped)
    body: Iterator[Row] = itertools.chain(head[start:], rows)
    if not is_text:
        body = ((line, cells + [""] * (width - len(cells))) for line, cells in body)
    raw_header = head[header_row][1] if header and header_row is not None else None
    sample = list(zip(*((cells + [""] * width)[:width] for cells in normalised[start:]), strict=True))
    comma = layout.decimal == "comma" if layout.decimal else _has_decimal_comma(sample, separator, name)
    return Table(
        name,
        header,
        sample,
        _validate_row_widths(body, width, raw_header, name),
        comma,
        get_progress,
        "line" if is_text else "row",
    )


def _infer_separator(lines: list[str]) -> str | None:
    """The first delimiter that occurs in most lines; None for whitespace-separated text."""
    stripped = [re.sub(r'"[^"]*"', "", line) for line in lines]
    for mark in "\t;,|":
        if 2 * sum(mark in line for line in stripped) > len(stripped):
            # In "0,5 0,25 ..." the commas are decimal marks.
            spaced = mark == "," and len(re.findall(r"\d +[-\d]", stripped[-1])) >= MIN_PIXELS - 1
            return None if spaced else mark
    return None


def _parse_rows(lines: Iterable[str], separator: str | None, name: str) -> Iterator[Row]:
    if separator is None:
        lines = (_quote_comsol_names(line).replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator or " ", skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and cells[0].strip() not in ("```", "\x1a"):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"line {reader.line_num} of {name} cannot be read; check for an unclosed quote: {error}"
        ) from error


def _quote_comsol_names(line: str) -> str:
    """COMSOL's header starts with %, and separates names such as "Gap (Hz)" by two or more spaces."""
    if not line.startswith("%"):
        return line
    names = re.split(r"\s{2,}", line[1:].strip())
    if len(names) < MIN_PIXELS or any(re.search(r"\d [a-z]+\d", name) for name in names):
        # Single spaces separate the names, except before a unit.
        names = re.split(r"\s+(?![\s(])", line[1:].strip())
    return " ".join(name if " " not in name or '"' in name else f'"{name}"' for name in names)


def _get_filled_width(cells: list[str]) -> int:
    return next((len(cells) - offset for offset, cell in enumerate(reversed(cells)) if cell.strip()), 0)


def _is_mostly_numeric(cells: Iterable[str]) -> bool:
    votes = [
        is_number(cell) or bool(parse_digit_string(cell) or _COMPLEX.fullmatch(cell))
        for cell in cells
        if not is_missing(cell)
    ]
    return 2 * sum(votes) > len(votes)


def _find_first_data_row(rows: list[list[str]]) -> int:
    """Rows above the data have text where the later rows have numbers."""
    later = rows[len(rows) // 2 :][-10:]
    numeric = [
        column_index
        for column_index, column in enumerate(zip(*later, strict=True))
        if _is_mostly_numeric(column)
    ]
    if not numeric:
        if len(rows[0]) > 1:  # ids beside text labels
            for index, row in enumerate(rows):
                if any(cell.lower().endswith(".png") for cell in row):
                    return index
                if all(row[1:]) and (
                    rank_id_name(row[0]) is not None or normalise_name(row[-1]) in LABEL_NAMES
                ):
                    return index + 1
        if len(rows[0]) > 1 or len(rows) == 1:
            return len(rows)
        return int(rows.count(rows[0]) == 1)  # a column of text labels, whose name occurs only once
    for index, row in enumerate(rows):
        mismatch_count = sum(not _is_mostly_numeric([row[column_index]]) for column_index in numeric)
        has_text = any(not is_missing(cell) and not _is_mostly_numeric([cell]) for cell in row)
        has_design = len(numeric) < MIN_PIXELS and any(map(parse_digit_string, row))
        is_title = (
            has_text
            and not has_design
            and (2 * mismatch_count > len(numeric) or mismatch_count >= MIN_PIXELS)
        )
        # pandas calls unnamed columns 0, 1, 2, ...
        is_counter = (
            index == 0
            and _is_counter_row(row)
            and not any(map(_is_counter_row, later[-1:] if len(rows) > 1 else []))
        )
        if not is_title and not is_counter:
            return index
    return len(rows)


def _is_counter_row(row: list[str]) -> bool:
    numbers = [int(cell) for cell in row if cell.isdecimal() and len(cell) < MIN_PIXELS][:-1] or [2]
    return numbers[0] < 2 and numbers[: MIN_PIXELS - 1] == list(
        range(numbers[0], numbers[0] + MIN_PIXELS - 1)
    )


def _rank_header(cells: list[str]) -> tuple[int, bool]:
    """A header has more different cells than a title, a row of groups or a row of units."""
    return len(set(cells) - {""}), any(normalise_name(cell) in DESIGN_NAMES | LABEL_NAMES for cell in cells)


def _has_decimal_comma(sample: list[tuple[str, ...]], separator: str | None, name: str) -> bool:
    marked = [
        cell for column in sample for cell in column if ("," in cell or "." in cell) and is_number(cell)
    ]
    commas = sum(parse_number(cell) is None for cell in marked)
    points = sum(parse_number(cell, decimal_comma=True) is None for cell in marked)
    # 1.234 is ambiguous only between semicolons, which is how locales with a decimal comma save tables.
    ambiguous = [cell for cell in marked if "," in cell or separator == ";"]
    if ambiguous and not commas and not points:
        raise InputError(
            f"the mark in {ambiguous[0]!r} in {name} could separate decimals or thousands; "
            "add --data.decimal comma or --data.decimal point"
        )
    return commas > points


def _validate_row_widths(
    rows: Iterable[Row], width: int, header: list[str] | None, name: str
) -> Iterator[Row]:
    for line, cells in rows:
        if cells == header:  # tables that were concatenated
            continue
        if len(cells) != width:
            if len(cells) < width or _get_filled_width(cells) > width:
                found = len(cells) if len(cells) < width else _get_filled_width(cells)
                cause = "is truncated or ragged" if found < width else "is ragged"
                raise InputError(f"line {line} of {name} {cause}: it has {found} cells, not {width}")
            cells = cells[:width]
        yield line, cells

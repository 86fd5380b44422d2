"""Tables for a terminal of any width."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.table import Table as RichTable
from rich.text import Text

from tilenas.leaderboard.columns import Column
from tilenas.leaderboard.encoding import replace_unencodable
from tilenas.leaderboard.row import Row
from tilenas.leaderboard.table import LEGEND, Table, build_tables

_COLUMN_GAP = 2
_MIN_MODEL_WIDTH = 14
_STYLES = {"searched": "bold", "cited": "italic"}


def build_terminal_tables(rows: Iterable[Row]) -> list[RenderableType]:
    """Build the renderables for `Console.print`: a table for each task, and a legend."""
    tables = build_tables(rows)
    return [*map(_FittedTable, tables), Text(LEGEND, style="dim")] if tables else []


@dataclass(frozen=True)
class _FittedTable:
    """A table that is split by columns where rich would otherwise truncate numbers."""

    table: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # Replacements change the width of a cell, so they precede the layout.
        table = _replace_unencodable_cells(self.table, options.encoding)
        rank, model = table.names
        yield Text(table.title, style="bold")
        yield Text(table.subtitle)
        available_width = options.max_width - _measure_columns([rank])
        if _measure_columns([model, *table.scores, *table.costs]) - _COLUMN_GAP <= available_width:
            column_groups = [table.scores + table.costs]
        else:
            numeric_width = available_width - min(_measure_column(model), _MIN_MODEL_WIDTH)
            column_groups = _split_columns(table.scores, numeric_width) + _split_columns(
                table.costs, numeric_width
            )
        for columns in column_groups:
            yield Text()
            yield self._build_subtable(
                table,
                columns,
                max(1, min(_measure_column(model), available_width - _measure_columns(columns))),
            )
        yield Text()
        for note in table.notes:
            yield Text(note, style="dim")
        yield Text()

    @staticmethod
    def _build_subtable(table: Table, columns: Sequence[Column], model_width: int) -> RichTable:
        subtable = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, _COLUMN_GAP - 1, 0, 0)
        )
        visible_columns = [*table.names, *columns]
        for column in visible_columns:
            subtable.add_column(
                Text(_wrap_heading(column)),
                justify="right" if column.numeric else "left",
                width=model_width if column is table.names[1] else _measure_column(column),
                overflow="fold",
            )
        for index, row in enumerate(table.rows):
            rank, model, *numbers = (column.cells[index] for column in visible_columns)
            if max(map(cell_len, model.split(" "))) > model_width:
                # Let a long setting wrap before its value, and not within it.
                model = model.replace("=", "= ")
            if any(numbers):
                subtable.add_row(*map(Text, [rank, model, *numbers]), style=_STYLES.get(row.kind))
        return subtable


def _replace_unencodable_cells(table: Table, encoding: str) -> Table:
    names, scores, costs = (
        [
            replace(
                column,
                heading=replace_unencodable(column.heading, encoding),
                cells=[replace_unencodable(cell, encoding) for cell in column.cells],
            )
            for column in group
        ]
        for group in (table.names, table.scores, table.costs)
    )
    return replace(table, names=names, scores=scores, costs=costs)


def _wrap_heading(column: Column) -> str:
    return column.heading.replace(" ", "\n").replace("-", "-\n")


def _measure_column(column: Column) -> int:
    return max(map(cell_len, [*_wrap_heading(column).splitlines(), *column.cells]))


def _measure_columns(columns: Iterable[Column]) -> int:
    return sum(_measure_column(column) + _COLUMN_GAP for column in columns)


def _split_columns(columns: Sequence[Column], available_width: int) -> list[list[Column]]:
    column_groups: list[list[Column]] = []
    for column in columns:
        if column_groups and _measure_columns([*column_groups[-1], column]) <= available_width:
            column_groups[-1].append(column)
        else:
            column_groups.append([column])
    return column_groups

"""Terminal output of the commands' results and progress."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from tilenas.core.record import Record
from tilenas.leaderboard import Row, build_rows, leaderboard, render
from tilenas.leaderboard.encoding import ASCII_FALLBACK
from tilenas.utils import progress


def print_leaderboard(
    directory: str | Path, format: Literal["table", "md", "csv", "tex", "json"] = "table"
) -> None:
    """Rank the finished runs in a directory, by task.

    Args:
        directory: The directory that contains the runs, at any depth.
        format: table, md, csv, tex or json.
    """
    rows = leaderboard(directory)
    if format == "table":
        _print_rows(rows)
    else:
        sys.stdout.write(render(rows, format))


def configure_stdout() -> None:
    """Replace the characters that the encoding of stdout lacks, instead of raising UnicodeEncodeError."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=ASCII_FALLBACK)


def configure_progress() -> None:
    """Send log lines to stderr, with bars where it is a terminal."""
    logger = logging.getLogger("tilenas")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    if sys.stderr.isatty():
        progress.set_display(_display_progress_bar)


@contextmanager
def _display_progress_bar(description: str, total: int, completed: int) -> Iterator[progress.Advance]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
    )
    with bars.Progress(
        *columns, bars.TimeRemainingColumn(), console=Console(stderr=True), transient=True
    ) as display:
        task = display.add_task(description, total=total, completed=completed)
        yield lambda amount: display.advance(task, amount)


def print_result(result: Any) -> None:
    """Print what a command returned."""
    if isinstance(result, Path):
        print(result)
    elif isinstance(result, dict) and all(isinstance(value, Record) for value in result.values()):
        _print_rows(build_rows(result.values()))
    elif result is not None:
        from tilenas.cli.summaries import print_summary

        print_summary(result)


def _print_rows(rows: list[Row]) -> None:
    from rich.console import Console

    from tilenas.leaderboard.terminal import build_terminal_tables

    console = Console(highlight=False, width=None if sys.stdout.isatty() else 110)
    for table in build_terminal_tables(rows):
        console.print(table)

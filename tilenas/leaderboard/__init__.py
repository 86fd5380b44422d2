"""Tables of finished runs. No numerical library is imported, to keep start-up fast."""

from pathlib import Path

from tilenas.core.record import load_records
from tilenas.leaderboard.formats import render
from tilenas.leaderboard.grouping import build_rows
from tilenas.leaderboard.row import Row, group_by_task

__all__ = ["Row", "build_rows", "group_by_task", "leaderboard", "render"]


def leaderboard(directory: str | Path) -> list[Row]:
    """Rank the finished runs in a directory, by task.

    Args:
        directory: The directory that contains the runs, at any depth.
    """
    return build_rows(load_records(directory).values())

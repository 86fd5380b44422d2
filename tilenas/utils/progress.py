"""Progress reporting for long jobs: log lines by default, progress bars on the command line."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

Advance = Callable[[int], None]
Display = Callable[[str, int, int], AbstractContextManager[Advance]]

LOG_INTERVAL_SECONDS = 20
logger = logging.getLogger("tilenas")


@contextmanager
def _log_progress(description: str, total: int, completed: int) -> Iterator[Advance]:
    start_time = last_log_time = time.monotonic()
    initial_completed = completed

    def advance(amount: int) -> None:
        nonlocal completed, last_log_time
        completed += amount
        now = time.monotonic()
        if now - last_log_time > LOG_INTERVAL_SECONDS and initial_completed < completed < total:
            remaining = timedelta(
                seconds=round((now - start_time) * (total - completed) / (completed - initial_completed))
            )
            logger.info("%s: %d%%, %s left", description, 100 * completed // total, remaining)
            last_log_time = now

    yield advance


_display: Display = _log_progress


def set_display(display: Display) -> None:
    """Show all later progress with `display`."""
    global _display
    _display = display


def track_progress(description: str, total: int, completed: int = 0) -> AbstractContextManager[Advance]:
    """Use as `with track_progress("labelling", row_count) as advance: ...; advance(len(chunk))`."""
    return _display(description, total, completed)

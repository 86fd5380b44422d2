"""Atomic writes, and the cache directory."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

PARTIAL_PREFIX = ".partial-"


def get_cache_directory() -> Path:
    """The directory of generated and downloaded data: TILENAS_CACHE, or the user's cache directory."""
    return Path(os.environ.get("TILENAS_CACHE") or platformdirs.user_cache_dir("tilenas"))


@contextmanager
def atomic_write_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)

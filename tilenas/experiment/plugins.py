"""Users' Python files that register operations, spaces, strategies or models."""

import hashlib
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from tilenas.baselines import BASELINES
from tilenas.search_spaces import SPACES
from tilenas.utils.errors import InputError

_loaded_digests: dict[Path, str] = {}  # of each plugin file, as it was when this process last ran it


def hash_plugins(paths: Sequence[str | Path]) -> list[str]:
    """The sorted digests of the files' contents."""
    return sorted(hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16] for path in paths)


def load_plugins(paths: Sequence[str | Path]) -> None:
    """Run each file."""
    for path in paths:
        runpy.run_path(str(path))
        (_loaded_digests[Path(path).resolve()],) = hash_plugins([path])


def verify_plugins(expected_digests: Sequence[str], paths: Sequence[str | Path], run_directory: Path) -> None:
    """Raise `InputError` if the code that would build a run's model differs from what it was trained with.

    Without `paths`, that code is whatever this process has already registered.
    """
    if not expected_digests:
        return
    available = hash_plugins(paths) or [*_loaded_digests.values(), *hash_plugins(_find_imported_plugins())]
    if available and not set(expected_digests) <= set(available):
        files = ", ".join(map(str, paths)) or "loaded in this process"
        raise InputError(
            f"the plugins {files} differ from the {len(expected_digests)} that {run_directory} was trained "
            "with; restore those files, or train again"
        )


def _find_imported_plugins() -> list[str]:
    """The files of imported modules that have registered a model, a space or an operation."""
    from tilenas.search_spaces.darts import OPERATIONS

    entries = [entry for registry in (BASELINES, SPACES, OPERATIONS) for entry in registry.entries.values()]
    names = {getattr(entry, "__module__", "tilenas") for entry in entries}
    modules = [sys.modules.get(name) for name in names if name.partition(".")[0] != "tilenas"]
    return [
        file for module in modules if (file := getattr(module, "__file__", None)) and Path(file).is_file()
    ]

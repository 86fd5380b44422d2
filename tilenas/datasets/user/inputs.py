"""The files that a task's data options name. This module imports no reader."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilenas.datasets.registry import TASKS

DATA_FILE_SUFFIXES = (
    *(".npy", ".npz", ".h5", ".hdf5", ".mat"),
    *(".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".gz", ".zip"),
)


def is_data_file(option: object) -> bool:
    """Whether the value of `labels` or `frequencies` names a file, rather than an array or a column."""
    if not isinstance(option, str | Path) or len(str(option)) > 4096:
        return False
    path = Path(option)
    has_suffix = any(map(str.isalpha, path.suffix)) and len(path.name) < 256
    return path.suffix.lower() in DATA_FILE_SUFFIXES or (has_suffix and path.is_file())


def list_images(directory: Path, suffixes: tuple[str, ...] = (".png",)) -> list[Path]:
    """The images in `directory` and two levels of subdirectories, without hidden files."""
    paths = [path for pattern in ("*", "*/*", "*/*/*") for path in directory.glob(pattern)]
    return [
        path
        for path in paths
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]


def list_input_files(source: Mapping[str, Any]) -> list[Path]:
    """Every file and directory that a task's `source` names, as written there; `list_images` expands one."""
    names = [source.get(key) for key in ("test", "source")]
    names += [source[key] for key in ("labels", "frequencies") if is_data_file(source.get(key))]
    names += source.get("channel_files") or []
    if source.get("name") not in TASKS.entries:
        names.insert(0, source.get("name"))
    return [Path(name) for name in names if name]

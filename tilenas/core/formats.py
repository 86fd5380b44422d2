"""The versions of the stored formats, their migrations, and versioned JSON files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tilenas.utils.errors import InputError
from tilenas.utils.files import atomic_write_path

T = TypeVar("T")
Document = dict[str, Any]  # parsed JSON, or the header of a binary file

FORMAT_VERSIONS = {
    "record": 2,
    "genotype": 1,
    "probe": 1,
    "weights": 1,
    "model": 2,
    "simulation": 2,
    "export": 1,
    "stage": 1,
}


def _migrate_record_from_1(record: Document) -> Document:
    """Version 2 names the kind of target, and stores the whole decision rule as `decoder`."""
    threshold, class_count = record.get("threshold"), len(record["task"]["classes"])
    thresholds = [1.0] * class_count if threshold is None else [1 - threshold, threshold]
    task = record["task"] | {"target": "classification"}
    return record | {"task": task, "decoder": {"class_thresholds": thresholds}}


def _migrate_model_from_1(model: Document) -> Document:
    """Version 2 can hold the principal components that a regressor's outputs weight."""
    return model | {"basis": None}


def _migrate_simulation_from_1(header: Document) -> Document:
    """Version 1 gave a spectrum that rounds to flat the peak index 0, so the reader must recompute those."""
    return header | {"recompute_flat_peaks": True}


# (format, version) -> the function that gives the next version
_MIGRATIONS: dict[tuple[str, int], Callable[[Document], Document]] = {
    ("record", 1): _migrate_record_from_1,
    ("model", 1): _migrate_model_from_1,
    ("simulation", 1): _migrate_simulation_from_1,
}


def migrate(document: Document, kind: str, version: object, path: Path) -> Document:
    """Bring `document`, read from `path` in format `kind` at `version`, to the current version."""
    current = FORMAT_VERSIONS[kind]
    if str(version) not in map(str, range(1, current + 1)):
        raise InputError(f"{path} has {kind} format {version}, but this tilenas reads up to format {current}")
    for step in range(int(str(version)), current):
        try:
            document = _MIGRATIONS[kind, step](document)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is not a complete {kind}: {error}") from error
    return document


def to_builtins(value: object) -> Any:
    """Dataclasses, at any depth of `value`, as the types that `json` writes."""
    return msgspec.to_builtins(value, enc_hook=lambda scalar: scalar.item())  # numpy's scalars


def from_builtins(
    value: object, result_type: type[T], name: str, hook: Callable[[type, Any], Any] | None = None
) -> T:
    """The inverse of `to_builtins`, with type checks. `hook` builds abstract types; `name` is for errors."""
    try:
        return msgspec.convert(value, result_type, dec_hook=hook)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise InputError(f"{name} is malformed: {error}") from error


def write_json(path: Path, kind: str, content: object) -> None:
    """Store a dataclass or mapping under a header that names the format `kind` and its version."""
    document = {"format": f"tilenas-{kind}", "version": FORMAT_VERSIONS[kind], **to_builtins(content)}
    # One line for each key: full indentation would triple the size of a search's record.
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    with atomic_write_path(path) as temporary_path:
        temporary_path.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


def read_json(path: Path, kind: str) -> Document:
    """The content that `write_json` stored, migrated, and without its header."""
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(document, dict) or document.pop("format", None) != f"tilenas-{kind}":
        raise InputError(f"{path} is not a tilenas {kind} file")
    return migrate(document, kind, document.pop("version", None), path)


def load_or_compute_json(path: Path, result_type: type[T], compute: Callable[[], T]) -> T:
    """The dataclass stored at `path`; `compute` runs only if an earlier attempt did not store it."""
    if not path.exists():
        write_json(path, "stage", compute())
    return from_builtins(read_json(path, "stage"), result_type, str(path))

"""Apply the layout of a run's training file to a new file, where compatible."""

import dataclasses
import logging
from collections.abc import Mapping
from contextlib import closing, suppress
from itertools import combinations
from pathlib import Path
from typing import Any, Literal

from tilenas.datasets.options import DataOptions, get_given_options
from tilenas.datasets.user.readers import Layout, find_unnamed_label_column, read_blocks
from tilenas.utils.errors import InputError

logger = logging.getLogger("tilenas")


def find_label_position(source: Mapping[str, Any]) -> Literal["first", "last", "unknown"]:
    """The position of the label column, if the run's training file is a table with no header."""
    path = Path(str(source.get("name")))
    if "labels" not in source and path.is_file():
        with suppress(InputError, OSError):
            layout = Layout(shape=source.get("shape"), decimal=source.get("decimal"))
            if (column := find_unnamed_label_column(path, layout)) is not None:
                return "first" if column == 0 else "last"
    return "unknown"


def resolve_layout(path: Path, layout: Layout, hints: DataOptions) -> Layout:
    """`layout` with the largest subset of the run's options `hints` with which `path` yields a first block.

    If no subset fits, the error is that of `layout` with the hinted shape alone.
    """
    given = get_given_options(hints)
    errors = {}
    for size in range(len(given), -1, -1):
        for names in combinations(given, size):
            subset = {name: given[name] for name in names}
            candidate = dataclasses.replace(layout, **subset)
            try:
                with closing(read_blocks(path, candidate)) as blocks:
                    next(block for block in blocks if block.role == "designs")
            except InputError as error:
                errors[names] = error
                continue
            if subset.keys() - {"shape"}:
                logger.info("reading %s like the training file: %s", path, subset)
            return candidate
    raise errors.get(("shape",), errors[()])

"""Join the rows of two files by their ids."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tilenas.datasets.user.readers.blocks import INDEX_NAMES, Block, Layout, format_list, normalise_name
from tilenas.utils.errors import InputError

_ID_NAME = re.compile(r"(design|sample|pattern|layout|image|img|case|run|sim|simulation|cell|uu|u)?id")
_FILE_NAMES = {"file", "filename", "filepath", "path", "imagename", "imagepath"}
_UNNAMED = {"", "unnamed0"}


def rank_id_name(name: str) -> int | None:
    """The priority of `name` as a name for ids, from 0 (highest); None if it is not such a name."""
    name = normalise_name(name)
    tests = (_ID_NAME.fullmatch(name), name in _FILE_NAMES, name in INDEX_NAMES - _UNNAMED, name in _UNNAMED)
    return next((rank for rank, matches in enumerate(tests) if matches), None)


def find_id_name(names: Iterable[str], layout: Layout) -> str | None:
    """The name that `--data.ids` gives if it is among `names`, else the id name of the highest priority."""
    ranks = {name: -1 if name.casefold() in get_id_names(layout) else rank_id_name(name) for name in names}
    ranked = {name: rank for name, rank in ranks.items() if rank is not None}
    return min(ranked, key=ranked.__getitem__, default=None)


def get_id_names(layout: Layout) -> list[str]:
    """The names in `--data.ids`, which has several if the files name their ids differently."""
    return [] if layout.ids is None else [name.strip() for name in layout.ids.casefold().split(",")]


@dataclass(frozen=True)
class RowIds:
    """The ids of one file's rows. `name` is that of their column or array; `values` is None without ids."""

    file: str
    name: str
    values: list[str] | None

    @classmethod
    def from_blocks(cls, file: object, blocks: Sequence[Block]) -> "RowIds":
        """Concatenate the ids of `blocks`."""
        if not blocks or any(block.ids is None for block in blocks):
            return cls(str(file), "", None)
        values = [_normalise_id(value) for block in blocks for value in np.asarray(block.ids).tolist()]
        return cls(str(file), blocks[0].id_name, values)

    @property
    def is_named(self) -> bool:
        """False for no ids, and for an unnamed column such as the index that pandas writes."""
        return self.values is not None and normalise_name(self.name) not in _UNNAMED

    @property
    def is_positional(self) -> bool:
        """Whether the ids, if any, state no more than each row's position."""
        return self.values is None or (not self.is_named and self.values in _list_counters(len(self.values)))


def match_rows(designs: RowIds, other: RowIds, layout: Layout) -> np.ndarray | None:
    """For each design, the index of its row in the other file; None if the rows pair by position."""
    if layout.ids == "none" or (designs.values is not None and designs.values == other.values):
        return None
    if layout.ids is not None and designs.values is None and other.values is None:
        raise InputError(f"neither {designs.file} nor {other.file} has the ids {layout.ids!r}")
    if designs.is_positional or other.is_positional:
        positional, keyed = (designs, other) if designs.is_positional else (other, designs)
        keys = keyed.values or []
        counters = _list_counters(len(keys))
        counter = next((counter for counter in counters if set(counter) == set(keys)), None)
        if counter is None or keys == counter or (positional.values is None and not keyed.is_named):
            return None
        if layout.ids is None and not (keyed.is_named and positional.values == counter):
            raise InputError(
                f"the ids in {keyed.file} are row numbers out of order, "
                f"and {positional.file} has no named ids; "
                f"add --data.ids {keyed.name or 0} to join by them, or --data.ids none to join by position"
            )
        numbered = RowIds(positional.file, "", counter)
        designs, other = (numbered, other) if positional is designs else (designs, numbered)
    return _join_ids(designs, other)


def _join_ids(designs: RowIds, other: RowIds) -> np.ndarray:
    advice = "correct them, or join by position with --data.ids none"
    for ids in (designs, other):
        if repeated := [repr(value) for value, count in Counter(ids.values).items() if count > 1]:
            raise InputError(f"{ids.file} repeats the ids {format_list(repeated, 5)}; {advice}")
    for present, absent in ((designs, other), (other, designs)):
        known = set(absent.values or ())
        if missing := [repr(value) for value in present.values or () if value not in known]:
            raise InputError(
                f"{absent.file} lacks the ids {format_list(missing, 5)} of {present.file}; {advice}"
            )
    rows = {value: row for row, value in enumerate(other.values or ())}
    return np.array([rows[value] for value in designs.values or ()])


def _list_counters(count: int) -> list[list[str]]:
    return [list(map(str, range(start, start + count))) for start in (0, 1)]


def _normalise_id(value: object) -> str:
    """7, 7.0, "007" and "images/007.png" are one id."""
    text = str(value).strip()
    if text.lower().endswith(".png"):
        text = re.split(r"[/\\]", text)[-1][:-4]
    number = re.fullmatch(r"(\d+)(\.0*)?", text)
    return number[1].lstrip("0") or "0" if number else text

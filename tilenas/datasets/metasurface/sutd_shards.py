"""Locate the shards of a SUTD-PRCM release in a directory or a zip, each exactly once."""

import hashlib
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from tilenas.datasets.metasurface.constants import Family
from tilenas.utils.errors import InputError

_FULL_PATTERN = re.compile(
    r"(?:^|/)Data_(?P<shard>\d+)/Integrate_(?P<role>image|curve)_(?P<number>\d+)\.npy$"
)
_COMPACT_PATTERN = re.compile(r"(?:^|/)(?P<split>train|test)_(?P<role>image|curve)data_(?P<number>\d+)\.npy$")
# Cross-polar curves, a part of the band, or too few points: none gives the authors' label.
_UNSUPPORTED_CURVES_PATTERN = re.compile(r"B2NES|751to1001|B1NES32")
_FULL_LIST = "/full_data_list"
# The authors' README has users link shards into these directories, under new Data_* names.
_SUBSET_LISTS = ("/train_data_list", "/valid_data_list", "/test_data_list")


class Shard(NamedTuple):
    """Two files with a row each for the same samples.

    Attributes:
        number: In the full release; None in a compact one.
        test: Whether a compact release names these as its test rows.
    """

    image: str
    curve: str
    number: int | None
    test: bool


def find_shards(source: Path, family: Family) -> list[Shard]:
    """The family's shards at any depth: of the full release if it is there, or else of a compact one."""
    names = [name for name in _list_npy_files(source) if _belongs_to_family(source, name, family)]
    shards = _find_full_shards(source, names) or _find_compact_shards(source, names)
    if not shards:
        raise InputError(
            f"{source} holds no {family.upper()} data: expected Data_*/Integrate_curve_*.npy of the full "
            "release, or train_curvedata_*.npy of the compact B1NES128 or B1NES1001"
        )
    return shards


@contextmanager
def open_shard_file(source: Path, name: str) -> Iterator[IO[bytes]]:
    """Open the file `name` of a directory or zip; an error in decoding it becomes an `InputError`."""
    try:
        if source.is_dir():
            with (source / name).open("rb") as stream:
                yield stream
        else:
            with zipfile.ZipFile(source) as archive, archive.open(name) as member:
                yield member
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{name} in {source} is truncated or damaged: {error}") from error


def _list_npy_files(source: Path) -> list[str]:
    if source.is_dir():
        return sorted(path.relative_to(source).as_posix() for path in _walk_npy_files(source, ()))
    if not source.exists():
        raise InputError(f"there is no directory or zip {source}")
    try:
        with zipfile.ZipFile(source) as archive:
            return sorted(name for name in archive.namelist() if name.endswith(".npy"))
    except zipfile.BadZipFile as error:
        raise InputError(f"{source} is not a directory or a complete zip") from error


def _walk_npy_files(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Like `rglob`, but follow symbolic links, except those that lead back to one of `ancestors`."""
    target = directory.resolve()
    if any(ancestor.is_relative_to(target) for ancestor in ancestors):
        return
    try:
        is_directory = {path: path.is_dir() for path in directory.iterdir()}
    except PermissionError:
        if not ancestors:
            raise
        return
    for path in is_directory:
        if is_directory[path]:
            yield from _walk_npy_files(path, (*ancestors, target))
        elif path.suffix == ".npy" and path.is_file():
            yield path


def _get_absolute_path(source: Path, name: str) -> str:
    return (source.absolute() / name).as_posix()


def _belongs_to_family(source: Path, name: str, family: Family) -> bool:
    """The last *DATASET name on the path decides, or else that on the link's target; with none, True."""
    for path in (_get_absolute_path(source, name), str((source / name).resolve())):
        if dataset_names := re.findall("[A-Z]{3}DATASET", path):
            return dataset_names[-1] == f"{family.upper()}DATASET"
    return True


def _find_full_shards(source: Path, names: list[str]) -> list[Shard]:
    pairs: dict[tuple[str, int, int], dict[str, str]] = defaultdict(dict)
    for name in names:
        if match := _FULL_PATTERN.search(path := _get_absolute_path(source, name)):
            pairs[path[: match.start()], int(match["shard"]), int(match["number"])][match["role"]] = name
    shard_lists: dict[str, list[Shard]] = defaultdict(list)
    for (directory, directory_number, file_number), pair in sorted(pairs.items()):
        if len(pair) < 2:
            raise InputError(f"shard {directory_number} in {directory} lacks its image or its curve file")
        number = file_number if directory.endswith(_SUBSET_LISTS) else directory_number
        shard_lists[directory].append(Shard(pair["image"], pair["curve"], number, False))
    return sorted(_merge_shard_lists(source, shard_lists), key=lambda shard: shard.number or 0)


def _merge_shard_lists(source: Path, shard_lists: dict[str, list[Shard]]) -> list[Shard]:
    """Concatenate the lists, `full_data_list` first, without the shards whose layouts an earlier one has."""
    if len(shard_lists) == 1:
        return next(iter(shard_lists.values()))
    merged: list[Shard] = []
    known_digests: set[bytes] = set()
    for directory in sorted(shard_lists, key=lambda path: not path.endswith(_FULL_LIST)):
        digests = {shard: _hash_file(source, shard.image) for shard in shard_lists[directory]}
        added = [shard for shard, digest in digests.items() if digest not in known_digests]
        for shard in added:
            if conflict := next((other for other in merged if other.number == shard.number), None):
                raise InputError(
                    f"{source} holds two different shards numbered {shard.number}, {conflict.image} and "
                    f"{shard.image}; name the directory of one release with --data.source"
                )
        merged += added
        known_digests.update(digests.values())
    return merged


def _hash_file(source: Path, name: str) -> bytes:
    with open_shard_file(source, name) as stream:
        return hashlib.sha256(stream.read()).digest()


def _find_compact_shards(source: Path, names: list[str]) -> list[Shard]:
    files: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for name in names:
        paths = f"{_get_absolute_path(source, name)} {(source / name).resolve()}"
        if (match := _COMPACT_PATTERN.search(name)) and not _UNSUPPORTED_CURVES_PATTERN.search(paths):
            files[name[: match.start()], match["split"], match["role"]].append(name)
    # Keyed by target, so that a directory and a link to it count as one release.
    directories = sorted({(source / directory).resolve(): directory for directory, _, _ in files}.values())
    if not directories:
        return []
    if len(directories) > 1:
        raise InputError(f"{source} holds several compact releases; name one of {', '.join(directories)}")
    shards = []
    for split in ("train", "test"):
        images, curves = files[directories[0], split, "image"], files[directories[0], split, "curve"]
        if not images or len(images) != len(curves):
            raise InputError(f"{source} has {len(images)} {split} image files and {len(curves)} curve files")
        for image, curve in zip(images, curves, strict=True):
            shards.append(Shard(image, curve, None, split == "test"))
    return shards

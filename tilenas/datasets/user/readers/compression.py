"""Open a table that may be compressed, after refusing decompression bombs."""

import gzip
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, cast

from tilenas.datasets.user.readers.blocks import format_list
from tilenas.datasets.user.readers.containers import translate_read_errors
from tilenas.utils.errors import InputError

MAX_EXPANSION_RATIO = 200
UNCHECKED_BYTES = 2**26
_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".dat", ".data", ".tab")


def validate_expansion_ratio(expanded_bytes: int, compressed_bytes: int, path: Path) -> None:
    """Raise `InputError` if `path` expands by more than `MAX_EXPANSION_RATIO`."""
    if expanded_bytes > max(UNCHECKED_BYTES, MAX_EXPANSION_RATIO * compressed_bytes):
        raise InputError(
            f"{path} expands to more than {MAX_EXPANSION_RATIO} times its size, past the limit "
            "(see docs/limits.md); save it as an uncompressed CSV file"
        )


@contextmanager
def open_bytes(path: Path) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
    """Yield the bytes of a plain, gzip or zip table, and a function that gives the fraction read."""
    size, suffix = path.stat().st_size, path.suffix.lower()
    with ExitStack() as stack:
        stream = raw = cast(IO[bytes], stack.enter_context(path.open("rb")))
        if suffix in (".gz", ".zip"):
            with translate_read_errors(path):
                if suffix == ".gz":
                    _require_text(path.stem, path)
                    stream = cast(IO[bytes], stack.enter_context(gzip.open(raw)))
                else:
                    archive = stack.enter_context(zipfile.ZipFile(raw))
                    stream = stack.enter_context(archive.open(_find_member(archive, path)))
                # Headers can misstate the size. Inflating is much cheaper than parsing, and finds corruption.
                while stream.read(2**20):
                    validate_expansion_ratio(stream.tell(), raw.tell(), path)
                stream.seek(0)
        yield stream, lambda: raw.tell() / size


def _find_member(archive: zipfile.ZipFile, path: Path) -> str:
    names = [
        member.filename
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    if len(names) != 1:
        raise InputError(
            f"{path} must hold one table, got {format_list(names, 4) or 'no file'}; extract it first"
        )
    _require_text(names[0], path)
    return names[0]


def _require_text(name: str, path: Path) -> None:
    if PurePosixPath(name).suffix.lower() not in _TEXT_SUFFIXES:
        raise InputError(f"{path} holds {name}, which is not a text table; extract it first")

"""A directory of PNG images as designs, read by Pillow."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tilenas.datasets.user.inputs import list_images
from tilenas.datasets.user.readers.blocks import (
    CELLS_PER_BLOCK,
    SPLIT_INDICES,
    Block,
    Layout,
    build_reshaper,
    format_shape,
    validate_value_count,
)
from tilenas.datasets.user.readers.containers import translate_read_errors
from tilenas.utils.errors import InputError

MAX_IMAGE_PIXELS = 2**24
_OTHER_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")


def read_image_blocks(directory: Path, layout: Layout) -> Iterator[Block]:
    """The images of `directory`, laid out as [SPLIT/][CLASS/]NAME.png, in natural order of their paths."""
    for option in ("designs", "labels", "channels"):
        if getattr(layout, option) is not None:
            raise InputError(
                f"--data.{option} {getattr(layout, option)} does not apply to the images in {directory}"
            )
    if others := list_images(directory, _OTHER_IMAGE_SUFFIXES):
        raise InputError(f"{others[0]} is not a PNG image; convert it, or remove it from {directory}")
    paths = sorted(list_images(directory), key=_get_natural_key)
    if not paths:
        raise InputError(f"{directory} is a directory with no PNG images; name a data file")
    names = [path.relative_to(directory) for path in paths]
    has_split = all(len(name.parts) > 1 and name.parts[0].lower() in SPLIT_INDICES for name in names)
    if layout.labelled and (unclassified := [name for name in names if len(name.parts) != has_split + 2]):
        raise InputError(
            f"{directory / unclassified[0]} is not directly in a class subdirectory; put each image in the "
            "subdirectory of its class, or add --data.labels FILE with a column of file names"
        )
    mode, shape = _inspect_images(paths, layout)
    reshape = build_reshaper(shape, layout, str(directory))
    step = max(1, CELLS_PER_BLOCK // int(np.prod(shape)))
    for start in range(0, len(paths), step):
        batch = names[start : start + step]

        def locate(row: int, start: int = start) -> str:
            return str(paths[start + row])

        pixels = np.stack([_read_pixels(directory / name, mode) for name in batch])
        ids, progress = np.array([name.as_posix() for name in batch]), (start + len(batch)) / len(paths)
        yield Block("designs", reshape(pixels), locate, progress=progress, ids=ids, id_name="file")
        if layout.labelled:
            yield Block("labels", np.array([name.parent.name for name in batch]), locate)
        if has_split and layout.split != "none" and not layout.is_streaming:
            yield Block("split", np.array([name.parts[0] for name in batch]), locate)


def _get_natural_key(path: Path) -> list[str | int]:
    """Sort 2.png before 10.png."""
    return [int(field) if index % 2 else field for index, field in enumerate(re.split(r"(\d+)", str(path)))]


@contextmanager
def _open_image(path: Path) -> Iterator[Any]:
    from PIL import Image

    message = f"{path} is past the limit of {MAX_IMAGE_PIXELS:,} pixels in an image (see docs/limits.md)"
    try:
        with translate_read_errors(path, (SyntaxError,)), warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path, formats=["PNG"]) as image:
                if image.width * image.height > MAX_IMAGE_PIXELS:
                    raise InputError(message)
                yield image
    except Image.DecompressionBombError as error:
        raise InputError(message) from error


def _inspect_images(paths: list[Path], layout: Layout) -> tuple[str, tuple[int, ...]]:
    """The Pillow mode with the fewest channels that holds every image, and the shape of one design."""
    modes, has_colour, has_alpha = set(), False, False
    with _open_image(paths[0]) as image:
        shape = image.size[::-1]
    for path in paths:
        if not layout.is_streaming:
            validate_value_count(
                len(paths) * shape[0] * shape[1] * (1 + 2 * has_colour + has_alpha), str(path.parent)
            )
        with _open_image(path) as image:
            if image.size[::-1] != shape:
                found = format_shape(image.size[::-1])
                raise InputError(f"{path} is {found}, but {paths[0]} is {format_shape(shape)}")
            modes.add(image.mode)
            if image.mode not in ("1", "L", "I;16"):
                pixels = np.asarray(image.convert("RGBA"))
                has_colour |= bool((pixels[..., :3] != pixels[..., :1]).any())
                has_alpha |= bool((pixels[..., 3] != 255).any())
    if "I;16" in modes and len(modes) > 1:
        raise InputError(f"the images beside {paths[0]} mix 16-bit and 8-bit grey levels; use one bit depth")
    mode = ("RGB" if has_colour else "L") + "A" * has_alpha
    requested = layout.requested_shape or layout.expected_shape or ()
    if len(requested) == 3 and len(mode) < requested[0] <= 4:  # a few images may use fewer channels
        mode = ("LA", "RGB", "RGBA")[requested[0] - 2]
    elif modes in ({"1"}, {"I;16"}):
        return modes.pop(), shape
    return mode, shape if mode == "L" else (len(mode), *shape)


def _read_pixels(path: Path, mode: str) -> np.ndarray:
    """(rows, columns), or (channels, rows, columns)."""
    with _open_image(path) as image:
        pixels = np.asarray((image.convert("RGBA") if image.mode == "P" else image).convert(mode))
    return pixels if pixels.ndim == 2 else np.moveaxis(pixels, 2, 0)

"""MNIST at 16x16 in black and white: the control of Zhang et al. (arXiv:2203.00002)."""

from http.client import HTTPException
from pathlib import Path

import numpy as np
from filelock import FileLock

from tilenas.core.categorical import Categorical
from tilenas.core.grid import Grid
from tilenas.core.task import Split, Task
from tilenas.datasets.splits import split_rows
from tilenas.utils.errors import InputError, require_at_least
from tilenas.utils.files import get_cache_directory

GRID = Grid(16, 16, tiles=(0, 1))
TARGET = Categorical(tuple("0123456789"))
# A quarter of the maximum intensity: at half, downsampling breaks thin strokes.
_INTENSITY_THRESHOLD = 64


def load_mnist16(seed: int = 0) -> Task:
    """The ten digits, with MNIST's own test set; a tenth of its training set is the validation split."""
    require_at_least(0, seed=seed)
    cache_directory = get_cache_directory()
    cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_directory / "MNIST.lock"):
        train_and_validation, test = (
            _load_digits(cache_directory, train=True),
            _load_digits(cache_directory, train=False),
        )
    train, validation = split_rows(train_and_validation, GRID, TARGET, (9, 1), seed)
    return Task("mnist16", "published", GRID, TARGET, train, validation, test)


def _load_digits(cache_directory: Path, train: bool) -> Split:
    from torchvision.datasets import MNIST
    from torchvision.transforms.functional import resize

    try:
        digits = MNIST(cache_directory, train=train, download=True)
    # torchvision raises the same errors for a failed download as for a damaged file.
    except (RuntimeError, OSError, HTTPException, AssertionError, ValueError, KeyError, TypeError) as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raw_directory = cache_directory / "MNIST" / "raw"
        raise InputError(
            f"could not download or read MNIST; put its four unpacked idx files in {raw_directory}, "
            f"or empty that directory and try again ({cause})"
        ) from error
    binary_images = [
        resize(images, list(GRID.shape)) >= _INTENSITY_THRESHOLD for images in digits.data.split(4096)
    ]
    return Split(np.concatenate(binary_images).astype(np.uint8), digits.targets.numpy())

"""Generated arrays, cached in HDF5. A file lock makes concurrent processes generate them only once."""

from collections.abc import Callable

import h5py
import numpy as np
from filelock import FileLock

from tilenas.utils.files import atomic_write_path, get_cache_directory

FORMAT_VERSION = 1


def load_or_generate_arrays(
    name: str, generate: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Load the cache entry `name`, calling `generate` on a miss. `name` must encode every input of it."""
    path = get_cache_directory() / f"{name}.v{FORMAT_VERSION}.h5"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                arrays = generate()
                with atomic_write_path(path) as temporary_path, h5py.File(temporary_path, "w") as file:
                    for key, array in arrays.items():
                        file.create_dataset(key, data=array, fletcher32=True)
    try:
        with h5py.File(path) as file:
            return {key: array[()] for key, array in file.items()}
    except OSError as error:
        raise OSError(f"the cached file {path} is damaged; delete it to regenerate it") from error

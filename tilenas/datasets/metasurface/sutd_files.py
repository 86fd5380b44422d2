"""The files of SUTD-PRCM (Zhang et al., IEEE Access 10, 73533), read by shard from a directory or a zip.

Their layout is taken from the authors' code and from users' reports; the real files have not been tried.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tilenas.datasets.cache import load_or_generate_arrays
from tilenas.datasets.metasurface.constants import FULL_POINTS, LABEL_POINTS, SIDE, Family
from tilenas.datasets.metasurface.peak_rule import find_authors_peaks, get_frequencies, get_frequency_indices
from tilenas.datasets.metasurface.sutd_orientation import find_upright_rows
from tilenas.datasets.metasurface.sutd_shards import Shard, find_shards, open_shard_file
from tilenas.datasets.metasurface.targets import compute_quantity
from tilenas.utils.errors import InputError
from tilenas.utils.progress import track_progress

# Row ranges of the full RDN release, as first and last (shard, row), that are stored without inversion.
_RDN_UPRIGHT_RANGES = (((81, 816), (83, 903)), ((86, 612), (88, 124)))


@dataclass(frozen=True, eq=False)
class Release:
    """One family's rows, in the files' order.

    Attributes:
        layouts: (N, 16, 16) uint8, with 1 for copper.
        absorption: (N, 128) float16 1 - |r_xx| at the label frequencies, the labels of a regression.
        peaks: (N,) uint8 peak indices, by the authors' rule on the stored values.
        test: (N,) bool; all false in the full release, whose test rows are not published.
        solver_upright: (N,) bool, true where the solver chose the layout as stored and not its inverse;
            None except in the compact RDN release.
    """

    layouts: np.ndarray
    absorption: np.ndarray
    peaks: np.ndarray
    test: np.ndarray
    solver_upright: np.ndarray | None = None


def read_release(source: Path, family: Family) -> Release:
    """The family's compact or full release, which is read only once while its files stay the same."""
    shards = find_shards(source, family)
    names = [name for shard in shards for name in (shard.image, shard.curve)]
    files = [source / name for name in names] if source.is_dir() else [source]
    file_stats = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    needs_solver = family == "rdn" and shards[0].number is None

    def read_arrays() -> dict[str, np.ndarray]:
        shard_arrays = []
        with track_progress(f"reading {source.name}", len(shards)) as advance:
            for shard in shards:
                shard_arrays.append(_read_shard(source, shard, family))
                advance(1)
        arrays = {name: np.concatenate([entry[name] for entry in shard_arrays]) for name in shard_arrays[0]}
        if needs_solver:
            upright = find_upright_rows(
                arrays["layouts"], arrays["absorption"], get_frequencies(LABEL_POINTS)
            )
            arrays |= {"layouts": _restore_rdn_layouts(arrays["layouts"], upright), "solver_upright": upright}
        return arrays

    cache_name = f"sutd-{family}-{hashlib.sha256(repr(file_stats).encode()).hexdigest()[:16]}"
    # A compact RDN entry without this suffix has every row inverted, and must not be reused.
    return Release(
        **load_or_generate_arrays(
            f"{cache_name}-solver-oriented" if needs_solver else cache_name, read_arrays
        )
    )


def read_reflection(source: Path, family: Family) -> np.ndarray:
    """The complex spectra at the label frequencies, from a release that `read_release` has accepted."""
    shards, labels = find_shards(source, family), []
    if shards[0].number is None:
        raise InputError(
            f"{source} is a compact release, without complex spectra; name a full one with --data.source"
        )
    with track_progress(f"reading {source.name}", len(shards)) as advance:
        for shard in shards:
            reflection = _load_array(source, shard.curve)[:, :, get_frequency_indices(LABEL_POINTS)]
            labels.append(compute_quantity(reflection, "reflection"))
            advance(1)
    return np.concatenate(labels)


def _load_array(source: Path, name: str) -> np.ndarray:
    with open_shard_file(source, name) as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
    if array.dtype.kind not in "biufc" or array.ndim < 2:
        raise InputError(f"{name} in {source} must hold rows of numbers, got {array.dtype} {array.shape}")
    return array


def _read_shard(source: Path, shard: Shard, family: Family) -> dict[str, np.ndarray]:
    """The arrays of a `Release`. Compact RDN layouts are returned as stored."""
    absorption = _extract_absorption(_load_array(source, shard.curve), shard, f"{shard.curve} in {source}")
    images, location = _load_array(source, shard.image), f"{shard.image} in {source}"
    if len(images) != len(absorption) or images.size != len(images) * SIDE**2:
        raise InputError(
            f"{location} must hold {len(absorption)} rows of {SIDE**2} pixels, got {images.shape}"
        )
    if not ((images == 0) | (images == 1)).all():
        raise InputError(f"{location} must hold only 0 and 1")
    layouts = (images == 1).reshape(-1, SIDE, SIDE).astype(np.uint8)
    if family == "rdn" and shard.number is not None:
        upright = np.array([_is_upright(shard.number, row) for row in range(len(layouts))], bool)
        layouts = _restore_rdn_layouts(layouts, upright)
    return {
        "layouts": layouts,
        "absorption": absorption.astype(np.float16),
        "peaks": find_authors_peaks(absorption),
        "test": np.full(len(layouts), shard.test),
    }


def _restore_rdn_layouts(stored_layouts: np.ndarray, upright: np.ndarray) -> np.ndarray:
    """Undo `flipud(1 - layout)` in the rows where `upright` is false."""
    return np.where(upright[:, None, None], stored_layouts, 1 - stored_layouts[:, ::-1])


def _is_upright(shard: int, row: int) -> bool:
    return any(first <= (shard, row) <= last for first, last in _RDN_UPRIGHT_RANGES)


def _extract_absorption(curves: np.ndarray, shard: Shard, location: str) -> np.ndarray:
    """(N, 128) 1 - |r_xx|, which a compact release stores and the full one implies."""
    if shard.number is not None:
        if curves.shape[1:] != (2, FULL_POINTS) or not np.iscomplexobj(curves):
            raise InputError(f"{location} must be complex (N, 2, 1001), got {curves.dtype} {curves.shape}")
        absorption = 1 - np.abs(curves[:, 0, get_frequency_indices(LABEL_POINTS)])
    else:
        points = curves.shape[-1]
        has_one_curve = curves.size == len(curves) * points and curves.dtype.kind == "f"
        if not has_one_curve or points not in (LABEL_POINTS, FULL_POINTS):
            raise InputError(
                f"{location} must be real (N, 1, 128 or 1001), got {curves.dtype} {curves.shape}"
            )
        label_indices = get_frequency_indices(LABEL_POINTS) if points == FULL_POINTS else np.arange(points)
        absorption = curves[..., label_indices].reshape(-1, LABEL_POINTS)
    if not (is_finite := np.isfinite(absorption).all(1)).all():
        raise InputError(f"row {is_finite.argmin()} of {location} is not finite")
    return absorption

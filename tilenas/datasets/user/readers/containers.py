"""The named arrays in NumPy, HDF5 and MATLAB files, listed from headers and read in slices."""

import math
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.lib import format as npy_format

from tilenas.utils.errors import InputError

_READ_ERRORS = (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error, RuntimeError)


@dataclass(frozen=True)
class StoredArray:
    """An array that may still be on disk. `read(axis, start, stop)` gives a slice along one axis."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int, int, int], np.ndarray]


def wrap_array(array: Any) -> StoredArray:
    """Wrap any object that supports numpy slicing."""
    return StoredArray(
        array.shape, array.dtype, lambda axis, start, stop: _slice_axis(array, axis, start, stop)
    )


def _slice_axis(array: Any, axis: int, start: int, stop: int) -> Any:
    return array[(slice(None),) * axis + (slice(start, stop),)]


def decode_strings(values: np.ndarray, encoding: str, name: str) -> np.ndarray:
    """The byte strings of the array `name` as text."""
    try:
        return np.strings.decode(values, encoding)
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {encoding} text ({error}); name its encoding, as in --data.encoding cp1252"
        ) from error
    except LookupError as error:
        raise InputError(f"unknown text encoding {encoding!r}") from error


def is_array_file(path: Path) -> bool:
    """Whether `open_arrays` is the reader for this file."""
    return path.suffix.lower() in (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf") or h5py.is_hdf5(path)


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, StoredArray]]:
    """The file's arrays by name."""
    suffix = path.suffix.lower()
    with ExitStack() as stack:
        with translate_read_errors(path):
            if suffix == ".npy":
                arrays = {path.stem: _open_npy(path)}
            elif suffix == ".npz":
                archive = stack.enter_context(zipfile.ZipFile(path))
                members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
                arrays = {
                    member.filename[:-4]: _open_npz_member(stack.enter_context(archive.open(member)))
                    for member in members
                }
                if arrays.keys() >= {"data", "format", "shape"}:
                    arrays = {path.stem: _wrap_sparse(_load_sparse_npz(path))}
            elif suffix == ".mat" and not h5py.is_hdf5(path):
                arrays = _load_matlab_v5(path)
            else:
                arrays = _list_hdf5_arrays(stack.enter_context(h5py.File(path)))
        yield {name: _wrap_read_errors(array, path) for name, array in arrays.items()}


@contextmanager
def translate_read_errors(path: Path, errors: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Re-raise a library's read errors, and the types in `errors`, as a one-line `InputError`."""
    try:
        yield
    except (InputError, PermissionError):
        raise
    except _READ_ERRORS + errors as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is truncated, corrupt or not a {path.suffix} file: {cause}") from error


def _wrap_read_errors(array: StoredArray, path: Path) -> StoredArray:
    def read(axis: int, start: int, stop: int) -> np.ndarray:
        with translate_read_errors(path):
            return array.read(axis, start, stop)

    return StoredArray(array.shape, array.dtype, read)


def _read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if npy_format.read_magic(file) == (1, 0):
        return npy_format.read_array_header_1_0(file)
    return npy_format.read_array_header_2_0(file)


def _open_npy(path: Path) -> StoredArray:
    with path.open("rb") as file:
        shape, fortran, dtype = _read_npy_header(file)
        available_bytes = path.stat().st_size - file.tell()

    def read(axis: int, start: int, stop: int) -> np.ndarray:
        if available_bytes < (expected_bytes := math.prod(shape) * dtype.itemsize):
            row = "" if fortran else f" in row {available_bytes * shape[0] // expected_bytes} of {shape[0]}"
            raise InputError(
                f"{path} is truncated{row}: it has {available_bytes:,} of {expected_bytes:,} bytes"
            )
        # Map the file for each slice, because the pages of a persistent map count as resident memory.
        return np.array(_slice_axis(np.load(path, mmap_mode="r"), axis, start, stop))

    return StoredArray(shape, dtype, read)


def _open_npz_member(file: IO[bytes]) -> StoredArray:
    shape, fortran, dtype = _read_npy_header(file)
    data_offset = file.tell()
    major_axis = len(shape) - 1 if fortran else 0

    def read_range(start: int, stop: int) -> np.ndarray:
        row_bytes = math.prod(shape) // shape[major_axis] * dtype.itemsize
        file.seek(data_offset + start * row_bytes)
        slice_shape = (*shape[:major_axis], stop - start, *shape[major_axis + 1 :])
        values = np.frombuffer(file.read((stop - start) * row_bytes), dtype)
        return values.reshape(slice_shape, order="F" if fortran else "C")

    @cache
    def read_all() -> np.ndarray:
        return read_range(0, shape[major_axis])

    def read(axis: int, start: int, stop: int) -> np.ndarray:
        # A zip member can only be streamed in the order in which it was stored.
        return read_range(start, stop) if axis == major_axis else _slice_axis(read_all(), axis, start, stop)

    return StoredArray(shape, dtype, read)


def _load_sparse_npz(path: Path) -> Any:
    from scipy.sparse import load_npz

    with translate_read_errors(path, (KeyError,)):
        return load_npz(path)


def _wrap_sparse(matrix: Any) -> StoredArray:
    """A scipy.sparse matrix, which is made dense a slice at a time."""
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # conversions do not validate the indices

    @cache
    def convert(axis: int) -> Any:
        return matrix.tocsc() if axis else matrix.tocsr()

    return StoredArray(
        matrix.shape, matrix.dtype, lambda axis, *rows: _slice_axis(convert(axis), axis, *rows).toarray()
    )


def _list_hdf5_arrays(file: h5py.File) -> dict[str, StoredArray]:
    arrays = {}

    def add_array(name: str, item: Any) -> None:
        if "MATLAB_sparse" in item.attrs and "data" in item:
            from scipy.sparse import csc_matrix

            shape = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
            arrays[name] = _wrap_sparse(csc_matrix((item["data"][()], item["ir"][()], item["jc"][()]), shape))
        if "MATLAB_sparse" in item.parent.attrs:
            return
        if not isinstance(item, h5py.Dataset) or item.shape is None or name.startswith("#"):
            return
        if "MATLAB_class" in item.attrs:
            arrays[name] = _open_matlab_v73(item)
        elif (
            h5py.check_ref_dtype(item.dtype) and "MATLAB_class" in item.parent.attrs
        ):  # a struct array's field
            arrays[name] = wrap_array(
                _stack_cells([_read_matlab_v73_value(file[cell]) for cell in item[()].T.flat])
            )
        elif h5py.check_string_dtype(item.dtype):
            arrays[name] = StoredArray(
                item.shape, np.dtype(bytes), lambda *bounds: _slice_axis(item, *bounds).astype(bytes)
            )
        else:
            arrays[name] = wrap_array(item)

    file.visititems(add_array)
    return arrays


def _open_matlab_v73(item: h5py.Dataset) -> StoredArray:
    """MATLAB 7.3 stores the axes in reverse, text as UTF-16 numbers and cells as references."""
    kind = np.bytes_(item.attrs["MATLAB_class"])
    if kind in (b"char", b"cell"):
        return wrap_array(_read_matlab_v73_value(item))
    fields = item.dtype.names == ("real", "imag")

    def read(axis: int, start: int, stop: int) -> np.ndarray:
        values = _slice_axis(item, item.ndim - 1 - axis, start, stop).T
        return values["real"] + 1j * values["imag"] if fields else values

    return StoredArray(item.shape[::-1], np.dtype(complex) if fields else item.dtype, read)


def _read_matlab_v73_value(item: Any) -> np.ndarray:
    if not isinstance(item, h5py.Dataset):
        return np.array(None)
    kind = np.bytes_(item.attrs.get("MATLAB_class", b""))
    if item.attrs.get("MATLAB_empty"):
        return np.array([""] if kind == b"char" else [])
    values = item[()].T
    if kind == b"char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in values])
    return (
        _stack_cells([_read_matlab_v73_value(item.file[cell]) for cell in values.flat])
        if kind == b"cell"
        else values
    )


def _stack_cells(cells: list[np.ndarray]) -> np.ndarray:
    """Stack MATLAB cells of one shape and kind; other cells give an object array."""
    if len({(cell.shape, cell.dtype.kind == "U") for cell in cells}) != 1:
        return np.empty(len(cells), object)
    return np.stack(cells).reshape(len(cells), *(size for size in cells[0].shape if size != 1))


def _load_matlab_v5(path: Path) -> dict[str, StoredArray]:
    """The format has no partial reads, but holds at most 4 GiB a variable, which is within the size limit."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError, MatReadWarning
    from scipy.sparse import issparse

    with path.open("rb") as file:
        if file.read(20).startswith((b"# Created by Octave", b"# name:", b"Octave-1-")):
            raise InputError(f"{path} is in Octave's own format; in Octave, write it with save -v7")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", MatReadWarning)  # each opaque object is called "None"
            pending = list(loadmat(path).items())
    except (MatReadError, IndexError, TypeError) as error:
        raise ValueError(error) from error
    arrays = {}
    for name, value in pending:  # the list grows by the fields of each struct
        if issparse(value):
            arrays[name] = _wrap_sparse(value)
        if name.startswith("__") or type(value) is not np.ndarray:
            continue
        if value.dtype.names and value.size == 1:
            pending += [(f"{name}/{field}", value[field].item()) for field in value.dtype.names]
        elif value.dtype.names:  # each field of a struct array is like a cell array
            pending += [(f"{name}/{field}", value[field]) for field in value.dtype.names]
        elif value.dtype == object:
            cells = [cell.toarray() if issparse(cell) else np.asarray(cell) for cell in value.flat]
            arrays[name] = wrap_array(_stack_cells(cells))
        else:
            arrays[name] = wrap_array(value)
    return arrays

"""Read a file's design, label and split arrays in blocks of rows."""

import dataclasses
import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

import numpy as np

from tilenas.datasets.user.readers.array_selection import ArraySelector
from tilenas.datasets.user.readers.blocks import (
    CELLS_PER_BLOCK,
    INDEX_NAMES,
    LABEL_NAMES,
    SPLIT_FIELD_NAMES,
    Block,
    Layout,
    Role,
    build_reshaper,
    format_shape,
    normalise_name,
    validate_value_count,
)
from tilenas.datasets.user.readers.containers import StoredArray, decode_strings
from tilenas.datasets.user.readers.identifiers import find_id_name, get_id_names, rank_id_name
from tilenas.datasets.user.readers.names import find_complex_components, parse_split_name
from tilenas.datasets.user.readers.row_axis import find_row_count, rank_row_counts
from tilenas.datasets.user.readers.split_masks import combine_split_arrays, get_mask_split_index
from tilenas.utils.errors import InputError

_FREQUENCY_NAMES = {"f", "freq", "frequency", "frequencie", "frequenciesghz"}


def _get_squeezed_shape(array: StoredArray) -> list[int]:
    """The shape without the axes of length 1 that MATLAB adds."""
    return [size for size in array.shape if size != 1]


@dataclass(frozen=True)
class ArrayFile(ArraySelector):
    """Reads named arrays in blocks. `encoding` is that of their byte strings."""

    encoding: str | None = None

    def read_blocks(self, layout: Layout, count: int | None = None) -> Iterator[Block]:
        """All rows. `count` is the number of labels that another file holds."""
        split_groups = self._group_by_split(layout)
        if layout.split not in (None, "none") and None not in split_groups:
            raise InputError(
                f"--data.split does not apply: the arrays of {self.name} are already split by name"
            )
        for split_index, names in split_groups.items():
            designs = self._select_array(
                "designs", layout.designs, names, self._find_design_candidates(names, layout)
            )
            if not self._is_numeric(designs) or len(self.arrays[designs].shape) not in (2, 3, 4):
                raise InputError(
                    f"{self._format_location(designs)} is not grids of real numbers; "
                    f"{self._describe_contents()}"
                )
            if not (layout.is_streaming or layout.expected_shape):
                validate_value_count(math.prod(self.arrays[designs].shape), f"{designs} in {self.name}")
            other_names = {stem: name for stem, name in names.items() if name != designs}
            if layout.labelled:
                count = yield from self._read_labels(other_names, layout, designs)
            count = yield from self._read_designs(designs, other_names, layout, count)
            if not (layout.is_streaming or layout.expected_shape) and layout.split != "none":
                if split_index is None:
                    yield from self._read_split(other_names, layout, count)
                else:
                    yield Block("split", np.full(count, split_index), str)
            count = None

    def read_label_blocks(
        self, layout: Layout, get_design_shape: Callable[[], tuple[int, ...] | None]
    ) -> Iterator[Block]:
        """The labels and split of a label file. The designs' shape determines a matrix's row axis."""
        names = {name: name for name in self.arrays}
        candidates = [
            name for name, array in self.arrays.items() if len(_get_squeezed_shape(array)) in (1, 2)
        ]
        metadata = SPLIT_FIELD_NAMES | _FREQUENCY_NAMES
        candidates = [
            name
            for name in candidates
            if normalise_name(name) not in metadata
            and name.casefold() not in get_id_names(layout)
            and rank_id_name(name) is get_mask_split_index(name) is None
        ] or candidates
        name, imaginary = self._select_label_arrays(None, names, candidates, has_option=False)
        sizes = _get_squeezed_shape(self.arrays[name])
        shape = get_design_shape() if len(sizes) == 2 else None
        count = (shape and find_row_count(shape, sizes, layout, "the designs' file")) or sizes[0]
        del names[name]
        blocks = self._read_label_values(name, imaginary, self.arrays[name].shape.index(count))
        yield from self._attach_ids(blocks, names, layout, count)
        if layout.split is None or layout.split in names:
            yield from self._read_split(names, layout, count)

    def get_design_shape(self, layout: Layout) -> tuple[int, ...] | None:
        """The stored shape of the designs; None if they are split by name."""
        if (names := self._group_by_split(layout).get(None)) is None:
            return None
        candidates = self._find_design_candidates(names, layout)
        return self.arrays[self._select_array("designs", layout.designs, names, candidates)].shape

    def read_vector(self, name: str | None) -> np.ndarray:
        """A small array, flattened. Without `name`, the file's frequencies."""
        standard_names = [name for name in self.arrays if normalise_name(name) in _FREQUENCY_NAMES]
        candidates = standard_names or [
            name for name, array in self.arrays.items() if len(_get_squeezed_shape(array)) == 1
        ]
        name = self._select_array("frequencies", name, {name: name for name in self.arrays}, candidates)
        array = self.arrays[name]
        validate_value_count(math.prod(array.shape), self._format_location(name))
        if len(_get_squeezed_shape(array)) != 1 or array.dtype.kind not in "iuf":
            raise InputError(
                f"{name} in {self.name} must be one row of numbers, got {format_shape(array.shape)}"
            )
        return array.read(0, 0, array.shape[0]).ravel()

    def _read_labels(
        self, names: dict[str, str], layout: Layout, designs: str
    ) -> Generator[Block, None, int]:
        shape = self.arrays[designs].shape
        row_counts = rank_row_counts(shape, layout)
        vectors = [
            name
            for stem, name in names.items()
            if len(_get_squeezed_shape(self.arrays[name])) in (1, 2)
            and name != layout.split
            and normalise_name(stem) not in SPLIT_FIELD_NAMES | INDEX_NAMES
            and (stem != name or parse_split_name(name)[0] in (None, parse_split_name(designs)[0]))
        ]
        candidates = [name for name in vectors if normalise_name(parse_split_name(name)[1]) in LABEL_NAMES]
        for row_count in row_counts:
            candidates = candidates or [name for name in vectors if row_count in self.arrays[name].shape]
        requested = [name.strip() for name in (layout.labels or "").split(",")]
        if len(requested) > 1 and layout.labels not in names and not find_complex_components(requested):
            return (yield from self._read_label_columns(requested, names, layout, designs))
        name, imaginary = self._select_label_arrays(layout.labels, names, candidates or vectors)
        sizes, stored = _get_squeezed_shape(self.arrays[name]) or [1], self.arrays[name].shape or (1,)
        count = find_row_count(shape, sizes, layout, self._format_location(designs))
        if count is None or len(sizes) > 2:
            raise InputError(
                f"{self.name} needs one label for each design, but {designs} is {format_shape(shape)} "
                f"and {name} is {format_shape(stored)}"
            )
        yield from self._read_label_values(name, imaginary, stored.index(count))
        return count

    def _read_label_columns(
        self, requested: list[str], names: dict[str, str], layout: Layout, designs: str
    ) -> Generator[Block, None, int]:
        """Several arrays with one number for each design, as the columns of the labels."""
        selected = [self._select_array("labels", name, names, []) for name in requested]
        sizes = _get_squeezed_shape(self.arrays[selected[0]])
        count = find_row_count(self.arrays[designs].shape, sizes, layout, self._format_location(designs))
        if count is None or any(_get_squeezed_shape(self.arrays[name]) != [count] for name in selected):
            raise InputError(
                "labels must be one array, two named like real,imag, or several with one number for each "
                f"design; got {layout.labels!r}"
            )
        streams = [
            self._read_values("labels", name, self.arrays[name].shape.index(count)) for name in selected
        ]
        for blocks in zip(*streams, strict=True):
            values = np.column_stack([block.values for block in blocks])
            yield Block("labels", values, blocks[0].locate, tuple(requested))
        return count

    def _read_label_values(self, name: str, imaginary: str | None, axis: int) -> Iterator[Block]:
        blocks = self._read_values("labels", name, axis)
        if imaginary is None:
            return blocks
        pairs = zip(blocks, self._read_values("labels", imaginary, axis), strict=True)
        return (
            dataclasses.replace(real, values=real.values + 1j * other.values, columns=())
            for real, other in pairs
        )

    def _attach_ids(
        self, blocks: Iterator[Block], names: dict[str, str], layout: Layout, count: int
    ) -> Iterator[Block]:
        vectors = [stem for stem, name in names.items() if _get_squeezed_shape(self.arrays[name]) == [count]]
        stem = find_id_name(filter(None, vectors), layout) if layout.is_joined else None
        if stem is None:
            yield from blocks
            return
        axis, start = self.arrays[names[stem]].shape.index(count), 0
        ids = np.concatenate([block.values for block in self._read_values("labels", names[stem], axis)])
        for block in blocks:
            yield dataclasses.replace(
                block, ids=ids[start : (start := start + len(block.values))], id_name=stem
            )

    def _read_designs(
        self, name: str, others: dict[str, str], layout: Layout, count: int | None
    ) -> Generator[Block, None, int]:
        array, location = self.arrays[name], self._format_location(name)
        if array.shape == layout.expected_shape:
            yield Block("designs", array.read(0, 0, array.shape[0])[None], lambda _: location)
            return 1
        first, last = array.shape[1:], array.shape[:-1]
        if layout.expected_shape:
            rows_last = not layout.accepts_pixel_count(math.prod(first)) and layout.accepts_pixel_count(
                math.prod(last)
            )
        elif count in (array.shape[0], array.shape[-1]):
            rows_last = count != array.shape[0]
        else:
            rows_last = rank_row_counts(array.shape, layout)[0] != array.shape[0]
        axis = len(array.shape) - 1 if rows_last else 0
        reshape = build_reshaper(last if rows_last else first, layout, location)
        for block in self._attach_ids(
            self._read_rows("designs", name, axis), others, layout, array.shape[axis]
        ):
            yield dataclasses.replace(block, values=reshape(block.values))
        return array.shape[axis]

    def _read_split(self, names: dict[str, str], layout: Layout, count: int) -> Iterator[Block]:
        standard_names = [
            name
            for name in names
            if normalise_name(name) in SPLIT_FIELD_NAMES and count in self.arrays[name].shape
        ]
        mask_names = [name for name in names if get_mask_split_index(name) is not None]
        if layout.split and set(layout.split.split(",")) <= set(mask_names):
            mask_names = layout.split.split(",")
        elif layout.split or standard_names:
            name = self._select_array("split", layout.split, names, standard_names)
            if _get_squeezed_shape(self.arrays[name]) != [count]:
                raise InputError(
                    f"{self._format_location(name)} must name the split of each of the {count} designs"
                )
            yield from self._read_values("split", name, self.arrays[name].shape.index(count))
            return
        if mask_names:
            yield Block(
                "split",
                combine_split_arrays({name: self._read_flat(name) for name in mask_names}, count, self.name),
                str,
            )

    def _read_flat(self, name: str) -> np.ndarray:
        array = self.arrays[name]
        if not self._is_numeric(name) or not array.shape:
            raise InputError(f"{self._format_location(name)} must be a list of row indices or a boolean mask")
        return array.read(0, 0, array.shape[0]).ravel().astype(float)

    def _read_values(self, role: Role, name: str, axis: int) -> Iterator[Block]:
        array = self.arrays[name]
        if array.dtype.kind not in "biufcSU":
            raise InputError(
                f"{self._format_location(name)} holds objects, which are never unpickled; "
                "save numbers or plain text, as with labels.astype(str)"
            )
        validate_value_count(math.prod(array.shape), self._format_location(name))
        names = (parse_split_name(name.rpartition("/")[2])[1],) if len(self.arrays) > 1 else ()
        for block in self._read_rows(role, name, axis):
            values = block.values.reshape(len(block.values), -1)
            if values.dtype.kind == "S":
                values = decode_strings(values, self.encoding or "utf-8", self._format_location(name))
            yield Block(role, values[:, 0] if values.shape[1] == 1 else values, block.locate, names)

    def _read_rows(self, role: Role, name: str, axis: int) -> Iterator[Block]:
        array, location = self.arrays[name], self._format_location(name)
        if 0 in array.shape:
            raise InputError(f"{location} is empty")
        count = array.shape[axis]
        step = max(1, CELLS_PER_BLOCK * count // math.prod(array.shape))
        for start in range(0, count, step):

            def locate(row: int, start: int = start) -> str:
                return f"row {start + row} of {location}"

            stop = min(start + step, count)
            yield Block(
                role, np.moveaxis(array.read(axis, start, stop), axis, 0), locate, progress=stop / count
            )

    def _format_location(self, name: str) -> str:
        return self.name if len(self.arrays) == 1 else f"{name} in {self.name}"

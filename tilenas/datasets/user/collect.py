"""Collect blocks into rows and split them, with one copy of the designs in memory."""

import bisect
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tilenas.core.auxiliary import LazyRows
from tilenas.core.grid import Grid
from tilenas.core.task import Split
from tilenas.datasets.options import Scale
from tilenas.datasets.splits import assign_splits
from tilenas.datasets.user.labels import LabelledRows, LabelRule, validate_class_sizes
from tilenas.datasets.user.readers import Block, to_canonical_dtype, validate_designs
from tilenas.datasets.user.readers.blocks import (
    CELLS_PER_BLOCK,
    SPLIT_INDICES,
    SPLITS,
    RowLocator,
    format_shape,
)
from tilenas.datasets.user.readers.text import normalise_cell
from tilenas.datasets.user.responses import RawLabels, build_response_labels
from tilenas.datasets.user.spectra import PeakFinder
from tilenas.utils.errors import InputError

SPLIT_FRACTIONS = (70, 15, 15)
DROPPED = -1
logger = logging.getLogger("tilenas")


@dataclass
class Rows:
    """The rows read so far.

    Attributes:
        labels: Each block's labels, as `LabelRule.reduce` gives them.
        label_names: The names of the labels' columns, or of their array.
        scale: That of spectra which are kept whole.
        log_envelopes: The log envelopes of each file's spectra, if the labels are spectra.
        split_indices: Each block's split indices, if the data defines a split.
        values: Which of 0 to 255 occur, while the designs are uint8.
        id_blocks: The blocks of designs or labels that have ids, without their values.
        grid: The grid of a trained model, whose channels and values the designs must have.
    """

    rule: LabelRule
    designs: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    labels: list[np.ndarray] = field(default_factory=list)
    log_envelopes: list[np.ndarray] = field(default_factory=list)
    split_indices: list[np.ndarray] = field(default_factory=list)
    values: np.ndarray = field(default_factory=lambda: np.zeros(256, bool))
    label_count: int = 0
    label_width: int = 1
    label_names: tuple[str, ...] = ()
    scale: Scale | None = None
    id_blocks: list[Block] = field(default_factory=list)
    grid: Grid | None = None
    _locators: list[tuple[int, RowLocator]] = field(default_factory=list)

    def extend(self, blocks: Iterable[Block]) -> None:
        """Validate and append each block of one file."""
        finder = None
        for block in blocks:
            if block.ids is not None:
                self.id_blocks.append(replace(block, values=np.empty(0)))
            if block.role == "designs":
                self._add_designs(block)
            elif block.role == "split":
                self.split_indices.append(_parse_split_indices(block))
            else:
                if finder is None:
                    self._read_label_header(block)
                self._count_labels(block)
                if self.rule.options.spectrum:
                    finder = finder or self._create_peak_finder()
                    finder.add_block(block)
                if finder is None or not finder.reduces:
                    self.labels.append(self.rule.reduce(block).copy())  # a view would keep the block alive
        if finder and not finder.reduces:
            if self.scale not in (None, scale := finder.get_scale()):
                raise InputError(f"the spectra of one file are {self.scale}, and those of the other {scale}")
            self.scale = scale
        elif finder:
            positions, log_envelopes = finder.get_results()
            self.labels.append(positions)
            self.log_envelopes.append(log_envelopes)

    def attach_labels(self, other: "Rows", order: np.ndarray) -> None:
        """Take the labels and split of `other`, whose row `order[i]` belongs to design i."""
        if self.split_indices and other.split_indices:
            if not np.array_equal(
                np.concatenate(self.split_indices), np.concatenate(other.split_indices)[order]
            ):
                raise InputError("the designs' file and the labels' file have different splits; keep one")
        elif other.split_indices:
            self.split_indices = [np.concatenate(other.split_indices)[order]]
        self.labels = [other.take_raw_labels().values[order]]
        self.label_names, self.scale = other.label_names, other.scale
        self.log_envelopes = [np.concatenate(other.log_envelopes)[order]] if other.log_envelopes else []
        self.rule, self.label_count, self.label_width = other.rule, other.label_count, other.label_width
        self._locators = [(0, lambda row: other.locate(int(order[row])))]

    def locate(self, row: int) -> str:
        """The location of the label of `row` in the input files."""
        start, locate = self._locators[bisect.bisect_right(self._locators, row, key=lambda item: item[0]) - 1]
        return locate(row - start)

    def build_labels(self) -> LabelledRows:
        """The target and the labels of all rows."""
        raw = self.take_raw_labels()
        if (labelled := self.rule.classify(raw.values, self.label_width, self.locate)) is None:
            return build_response_labels(raw, self.rule)
        if not self.log_envelopes:
            return labelled
        envelopes = LazyRows(
            partial(np.asarray, np.concatenate(self.log_envelopes)), np.arange(self.label_count)
        )
        return replace(labelled, auxiliary=labelled.auxiliary | {"spectrum": envelopes})

    def take_raw_labels(self) -> RawLabels:
        """All rows' labels. Their blocks are freed."""
        self.labels = [np.concatenate(self.labels)] if len(self.labels) > 1 else self.labels
        return RawLabels(self.labels.pop(), self.label_names, self.scale, self.locate)

    def _create_peak_finder(self) -> PeakFinder:
        rule, options = self.rule, self.rule.options
        reduces = bool(rule.is_classification)
        return PeakFinder(
            options.spectrum or "peak", rule.frequencies, options.scale, rule.default_scale, reduces
        )

    def _read_label_header(self, block: Block) -> None:
        names, column = block.columns, self.rule.options.column
        if column is not None and block.values.ndim > 1:
            width = block.values.shape[1]
            names = (
                names[column % width] if len(names) == width else f"{next(iter(names), 'y')}{column % width}",
            )
        if not self.label_count:
            self.rule, self.label_names = self.rule.resolve_target(block), names
        elif self.rule.is_classification is False and len(names) > 1 and names != self.label_names:
            raise InputError(f"{block.locate(0)} has other label columns than the rows before it")
        header, given = block.frequencies, self.rule.frequencies
        if header and given is None:
            self.rule = replace(self.rule, frequencies=header)
        elif (
            header and given is not None and len(given) and (header[0] > header[-1]) != (given[0] > given[-1])
        ):
            raise InputError("--data.frequencies and the header of the spectra run in opposite directions")

    def _count_labels(self, block: Block) -> None:
        width = block.values[0].size
        is_wide = self.rule.options.spectrum or self.rule.is_classification is False
        if self.label_count and is_wide and width != self.label_width:
            kind = "frequencies" if self.rule.options.spectrum else "labels"
            raise InputError(
                f"{block.locate(0)} has {width} {kind}, but earlier rows have {self.label_width}"
            )
        self._locators.append((self.label_count, block.locate))
        self.label_count += len(block.values)
        self.label_width = width

    def _add_designs(self, block: Block) -> None:
        channel_count = block.values.shape[1] if block.values.ndim == 4 else 1
        if self.grid and channel_count != self.grid.channels:
            raise InputError(
                f"{block.locate(0)} has {channel_count} channels, but the model takes {self.grid.channels}; "
                "see --data.channels and --data.channel_files"
            )
        designs, count = (
            validate_designs(block, self.grid) if self.grid else to_canonical_dtype(block),
            len(self.designs),
        )
        if count and designs.shape[1:] != self.designs.shape[1:]:
            found, previous = format_shape(designs.shape[1:]), format_shape(self.designs.shape[1:])
            raise InputError(f"{block.locate(0)} is a {found} design, but those before it are {previous}")
        if designs.dtype == np.uint8 and not self.values[designs.min() : int(designs.max()) + 1].all():
            self.values |= np.bincount(designs.ravel(), minlength=256) > 0
        try:
            self.designs = self.designs.astype(np.result_type(self.designs, designs), copy=False)
            # `resize` remaps the pages, whereas concatenating the blocks would double the memory.
            self.designs.resize((count + len(designs), *designs.shape[1:]), refcheck=False)
        except MemoryError as error:
            raise InputError(f"out of memory at {block.locate(0)}; use fewer designs") from error
        self.designs[count:] = designs


def _parse_split_indices(block: Block) -> np.ndarray:
    index_of_name = SPLIT_INDICES | {"0": 0, "1": 1, "2": 2}
    distinct, rows = np.unique(block.values, return_inverse=True)
    names = [normalise_cell(str(value)).lower().removesuffix(".0") for value in distinct.tolist()]
    split_indices = np.array([index_of_name.get(name, DROPPED) for name in names], np.int8)[rows]
    if (split_indices == DROPPED).any():
        row = int(split_indices.argmin())
        raise InputError(
            f"{block.locate(row)} names the split {names[rows[row]]!r}; use train, validation and test, "
            "or 0, 1 and 2, or ignore it with --data.split none"
        )
    return split_indices


def choose_split_indices(
    rows: Rows, labelled: LabelledRows, keys: np.ndarray, seed: int | None, split_fractions: Sequence[int]
) -> np.ndarray:
    """Each row's split index. Copies of one design have equal `keys` and get the same split."""
    _, first_rows, orbits = np.unique(keys, return_index=True, return_inverse=True)
    strata = labelled.target.get_strata(labelled.labels)
    if (is_conflicting := strata != strata[first_rows[orbits]]).any():
        row = int(is_conflicting.argmax())
        logger.warning(
            "%d rows repeat a design, or a symmetric copy, with another label; the first is %s (see %s)",
            is_conflicting.sum(),
            rows.locate(row),
            rows.locate(first_rows[orbits[row]]),
        )
    if not rows.split_indices:
        validate_class_sizes(labelled, orbits, np.arange(len(keys)), len(split_fractions), rows.locate)
        return assign_splits(keys, strata, split_fractions, seed or 0)
    split_indices = np.concatenate(rows.split_indices).astype(np.int64)
    if not (split_indices == 0).any():
        raise InputError("your split has no training rows")
    # Keep every test row, and drop its copies in earlier splits, which would leak into training.
    last_split = np.zeros(len(first_rows), np.int64)
    np.maximum.at(last_split, orbits, split_indices)
    if (is_leaked := split_indices < last_split[orbits]).any():
        logger.warning(
            "dropped %d rows whose design, or a symmetric copy, is also in a later split; the first is %s",
            is_leaked.sum(),
            rows.locate(int(is_leaked.argmax())),
        )
        split_indices[is_leaked] = DROPPED
        if not (split_indices == 0).any():
            raise InputError("every training design is also in the validation or test split")
    destinations = [0] + [split_index for split_index in (1, 2) if not (split_indices == split_index).any()]
    if len(destinations) > 1:
        train = np.flatnonzero(split_indices == 0)
        validate_class_sizes(labelled, orbits, train, len(destinations), rows.locate)
        held_out_fractions = [split_fractions[split_index] for split_index in destinations[1:]]
        split_fractions = [sum(split_fractions) - sum(held_out_fractions), *held_out_fractions]
        split_indices[train] = np.array(destinations)[
            assign_splits(keys[train], strata[train], split_fractions, seed or 0)
        ]
        logger.info(
            "took the %s split from your training rows",
            " and ".join(SPLITS[split_index] for split_index in destinations[1:]),
        )
    elif seed is not None:
        raise InputError("--data.seed does not apply, because the data defines all three splits")
    return split_indices


def partition_rows(designs: np.ndarray, labelled: LabelledRows, split_indices: np.ndarray) -> list[Split]:
    """The train, validation and test splits. Overwrites `designs`, which becomes the training designs."""
    held_out = [designs[split_indices == split_index] for split_index in (1, 2)]
    train = np.flatnonzero(split_indices == 0)
    step = max(1, CELLS_PER_BLOCK // designs[0].size)
    for start in range(0, len(train), step):
        moved = train[start : start + step]
        designs[start : start + len(moved)] = designs[moved]
    designs.resize((len(train), *designs.shape[1:]), refcheck=False)
    return [
        labelled.build_split(split_designs, np.flatnonzero(split_indices == split_index))
        for split_index, split_designs in enumerate([designs, *held_out])
    ]

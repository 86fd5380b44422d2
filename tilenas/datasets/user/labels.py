"""Convert raw labels (numbers, text, one-hot rows, a response or a spectrum) to classes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import get_args

import numpy as np

from tilenas.core.auxiliary import AuxiliaryLabels
from tilenas.core.categorical import Categorical
from tilenas.core.target import Target
from tilenas.core.task import Split
from tilenas.datasets import peaks
from tilenas.datasets.options import DataOptions, Scale, SpectrumKind, TargetKind
from tilenas.datasets.user.readers.blocks import Block, RowLocator, format_list
from tilenas.datasets.user.readers.text import is_missing, normalise_cell, parse_number
from tilenas.datasets.user.spectra import build_frequency_axis, convert_to_ghz
from tilenas.utils.errors import InputError

MAX_CLASSES = 1000
MAX_FRACTIONAL_CLASSES = 10
MAX_DOUBLE_PRECISION_COLUMNS = 16
BINNING_HINT = "add --data.quantiles [0.5] or --data.thresholds [...]"

logger = logging.getLogger("tilenas")


@dataclass(frozen=True)
class LabelledRows:
    """The labels of all rows for the primary target and for each auxiliary target."""

    labels: np.ndarray
    target: Target
    auxiliary: dict[str, AuxiliaryLabels] = field(default_factory=dict)

    def build_split(self, designs: np.ndarray, indices: np.ndarray) -> Split:
        """The split of the rows at `indices`, whose designs are `designs`."""
        auxiliary = {name: labels[indices] for name, labels in self.auxiliary.items()}
        return Split(designs, self.labels[indices], auxiliary)


@dataclass(frozen=True)
class LabelRule:
    """Converts raw labels to a target and its labels.

    Attributes:
        frequencies: `options.frequencies` as numbers, or those in the header of the spectra.
        default_scale: The scale of spectra whose values are ambiguous, if `options.scale` is None.
    """

    options: DataOptions = field(default_factory=DataOptions)
    frequencies: Sequence[float] | None = None
    default_scale: Scale | None = None

    def __post_init__(self) -> None:
        options = self.options
        if options.thresholds is not None and options.quantiles is not None:
            raise InputError("give thresholds or quantiles, not both")
        if options.thresholds is not None and not (
            len(options.thresholds) and np.isfinite(options.thresholds).all()
        ):
            raise InputError(f"thresholds must be one or more finite numbers, got {options.thresholds}")
        if options.quantiles is not None and not (
            len(options.quantiles) and all(0 < q < 1 for q in options.quantiles)
        ):
            raise InputError(
                f"quantiles must be one or more numbers between 0 and 1, got {options.quantiles}"
            )
        if options.spectrum not in (None, *get_args(SpectrumKind)):
            raise InputError(f"spectrum must be peak or reflection, got {options.spectrum!r}")
        if options.spectrum and options.column is not None:
            raise InputError("give column or spectrum, not both")
        if options.target not in (None, *get_args(TargetKind)):
            raise InputError(
                f"target must be one of {format_list(get_args(TargetKind))}, got {options.target!r}"
            )
        if options.quantity is not None:
            raise InputError("quantity applies to the built-in metasurface tasks and to simulated files")
        is_spectrum = options.spectrum or self.frequencies is not None
        if self.is_classification is False and self.has_boundaries and not is_spectrum:
            raise InputError(f"thresholds and quantiles make classes, and do not go with {options.target}")
        if options.units is not None and (self.is_classification or options.target == "multilabel"):
            raise InputError("units apply to a regression; add --data.target regression")
        if self.frequencies is not None and not options.spectrum and self.is_classification:
            raise InputError("frequencies apply to a spectrum; add --data.spectrum peak or reflection")
        if options.scale not in (None, *get_args(Scale)):
            raise InputError(f"scale must be one of {format_list(get_args(Scale))}, got {options.scale!r}")
        if options.scale is not None and not options.spectrum:
            raise InputError("scale applies to a spectrum; add --data.spectrum peak or reflection")

    @property
    def has_boundaries(self) -> bool:
        """Whether the labels are binned at thresholds or quantiles."""
        return self.options.thresholds is not None or self.options.quantiles is not None

    @property
    def is_classification(self) -> bool | None:
        """Whether the options ask for classes; None if the labels decide."""
        if self.options.target is not None:
            return self.options.target == "classification"
        return True if self.has_boundaries or self.options.spectrum else None

    def resolve_target(self, first_block: Block) -> "LabelRule":
        """The rule, as a regression if the labels are several columns of numbers and not one-hot."""
        values = first_block.values
        if self.is_classification is not None or self.options.column is not None:
            return self
        if values.ndim == 1 or values.dtype.kind == "U" or _is_one_hot(values).mean() >= 0.5:
            return self
        if np.isin(values, (0, 1)).all():
            raise InputError(
                f"{first_block.locate(0)} has {values.shape[1]} labels of 0 and 1, which are not one-hot; "
                "add --data.target multilabel, or choose one with --data.column 0 and so on"
            )
        return replace(self, options=replace(self.options, target="regression"))

    def reduce(self, block: Block) -> np.ndarray:
        """What must be kept of each row: for classes, one value. `PeakFinder` reduces spectra to classes."""
        values = block.values
        width = values.shape[1] if values.ndim > 1 else 1
        if self.options.column is not None:
            if not -width <= self.options.column < width:
                raise InputError(
                    f"column must be 0 to {width - 1} for these labels, got {self.options.column}"
                )
            values = values.reshape(len(values), width)[:, self.options.column]
        if values.dtype.kind in "fc" and not np.isfinite(values).all():
            index = tuple(np.argwhere(~np.isfinite(values))[0])
            raise InputError(f"{block.locate(index[0])} has the label {values[index]}; labels must be finite")
        if self.is_classification is False:
            is_wide = values.dtype.kind in "fc" and values[0].size > MAX_DOUBLE_PRECISION_COLUMNS
            return (
                values.astype(np.complex64 if values.dtype.kind == "c" else np.float32) if is_wide else values
            )
        if values.dtype.kind == "c":
            raise InputError("the labels are complex numbers; for spectra, add --data.spectrum reflection")
        return values if values.ndim == 1 else self._decode_one_hot(block)

    def _decode_one_hot(self, block: Block) -> np.ndarray:
        values = block.values
        is_one_hot = _is_one_hot(values)
        if is_one_hot.mean() < 0.5 or self.has_boundaries:
            raise InputError(
                f"{block.locate(int(is_one_hot.argmin()))} has {values.shape[1]} labels, which are not "
                "one-hot; choose one with --data.column 0 and so on, "
                "or add --data.spectrum peak or reflection"
            )
        if not is_one_hot.all():
            raise InputError(
                f"{block.locate(int(is_one_hot.argmin()))} must have exactly one 1 among its one-hot labels"
            )
        if len(block.columns) < 2:
            return values.argmax(1)
        return np.array(_strip_common_prefix(block.columns))[values.argmax(1)]

    def classify(self, values: np.ndarray, width: int, locate: RowLocator) -> LabelledRows | None:
        """The classes of all rows' reduced values, or None if they are not classes.

        `width` is that of a row before `reduce`.
        """
        if self.is_classification is False:
            return None
        if self.options.spectrum:
            return self._classify_peaks(values, width)
        if values.dtype.kind == "U":
            values = parse_text_labels(values, locate, require_numbers=self.has_boundaries)
        if self.has_boundaries:
            return self._classify_responses(values)
        if (
            self.is_classification is None
            and values.dtype.kind != "U"
            and len(np.unique(values)) > 2 * MAX_CLASSES
        ):
            return None  # without formatting a name for each of a million values
        names, labels = format_labels(values)
        if values.dtype.kind != "U":
            are_integers = values.dtype.kind != "f" or not any("." in name or "e-" in name for name in names)
            if len(names) > (
                min(MAX_CLASSES, max(10, len(values) // 3)) if are_integers else MAX_FRACTIONAL_CLASSES
            ):
                if self.is_classification is None:
                    return None
                span = f"{len(names)} different values from {names[0]} to {names[-1]}"
                raise InputError(f"the labels are a continuous response, with {span}; {BINNING_HINT}")
        elif len(names) > MAX_CLASSES:
            raise InputError(
                f"the labels name {len(names)} classes, more than {MAX_CLASSES}: {format_list(names, 3)}"
            )
        elif len({name.casefold() for name in names}) < len(names):
            logger.warning(
                "labels that differ only in case count as different classes: %s", format_list(names)
            )
        if self.options.units is not None or self.frequencies is not None:
            raise InputError(
                "the labels are classes, without units or frequencies; add --data.target regression"
            )
        return LabelledRows(labels.astype(np.int64), Categorical(names))

    def _classify_responses(self, values: np.ndarray) -> LabelledRows:
        # In single precision, so that a value on a boundary has one class whatever the file's dtype.
        values = values.astype(np.float32)
        if self.options.quantiles is not None:
            bounds = np.quantile(values, sorted(self.options.quantiles), method="higher")
        else:
            bounds = np.sort(np.array(self.options.thresholds, np.float32))
        bound_names = [_format_number(bound) for bound in bounds]
        names = (
            f"below {bound_names[0]}",
            *(f"{low} to {high}" for low, high in pairwise(bound_names)),
            f"from {bound_names[-1]}",
        )
        labels = np.searchsorted(bounds, values, side="right").astype(np.int64)
        if not (counts := np.bincount(labels, minlength=len(names))).all():
            span = f"{_format_number(values.min())} to {_format_number(values.max())}"
            raise InputError(
                f"no response falls in the class {names[counts.argmin()]!r}; the responses range from {span}"
            )
        return LabelledRows(labels, Categorical(names))

    def _classify_peaks(self, peak_indices: np.ndarray, point_count: int) -> LabelledRows:
        frequencies = build_frequency_axis(self.frequencies, point_count)
        if self.options.thresholds is not None:
            if self.frequencies is None:
                raise InputError(
                    "thresholds on a spectrum need its band; add --data.frequencies [first,last]"
                )
            cuts = peaks.find_threshold_cuts(convert_to_ghz(self.options.thresholds).tolist(), frequencies)
        else:
            cuts = peaks.choose_peak_cuts(peak_indices, self.options.quantiles)
        names = peaks.format_class_names(
            frequencies[cuts].tolist(), "" if self.frequencies is None else " GHz"
        )
        auxiliary: dict[str, AuxiliaryLabels] = {
            "band": peaks.compute_band_labels(peak_indices, point_count, cuts)
        }
        return LabelledRows(peaks.classify_peaks(peak_indices, cuts), Categorical(names), auxiliary)


def validate_class_count(target: Target, task_name: str) -> None:
    """Raise `InputError` if all labels are of one class."""
    if isinstance(target, Categorical) and target.output_count < 2:
        raise InputError(
            f"every label in {task_name} is {target.output_names[0]!r}; a task needs at least two classes"
        )


def validate_class_sizes(
    labelled: LabelledRows, orbits: np.ndarray, indices: np.ndarray, min_count: int, locate: RowLocator
) -> None:
    """Raise `InputError` unless each class has `min_count` distinct `orbits` among the rows at `indices`."""
    if not isinstance(labelled.target, Categorical):
        return
    class_count, classes = labelled.target.output_count, labelled.target.get_strata(labelled.labels)
    pairs = np.sort(orbits[indices] * class_count + classes[indices])  # np.unique's hash table is far slower
    distinct = pairs[np.diff(pairs, prepend=-1) > 0]
    sizes = np.bincount(distinct % class_count, minlength=class_count)
    if sizes.min() < min_count:
        smallest = int(sizes.argmin())
        members = np.flatnonzero(classes == smallest)
        location = f" (first at {locate(int(members[0]))})" if len(members) else ""
        kind = "designs" if len(indices) == len(orbits) else "training designs"
        raise InputError(
            f"class {labelled.target.output_names[smallest]!r}{location} is too small to split: "
            f"it needs {min_count} different {kind} and has {sizes[smallest]}"
        )


def format_labels(values: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The names of the sorted distinct `values`, and each row's index among them."""
    if values.dtype.kind == "f" and not np.array_equal(values, values.round()):
        values = values.astype(np.float32)  # 0.1 is one class whatever its precision
    distinct, labels = np.unique(values, return_inverse=True)
    return tuple(
        str(value) if values.dtype.kind == "U" else _format_number(value) for value in distinct
    ), labels


def _is_one_hot(values: np.ndarray) -> np.ndarray:
    return ((values == 1).sum(1) == 1) & ((values == 0).sum(1) == values.shape[1] - 1)


def _strip_common_prefix(names: tuple[str, ...]) -> list[str]:
    """The class names of one-hot columns: is_soft and is_stiff give soft and stiff; y0 gives 0."""
    letters = takewhile(lambda column: len(set(column)) == 1, zip(*names, strict=False))
    prefix = "".join(column[0] for column in letters)
    is_numbered = all(name[len(prefix) :].isdecimal() for name in names)
    prefix_length = len(prefix.rstrip("0123456789")) if is_numbered else max(map(prefix.rfind, "_ =:")) + 1
    return [name[prefix_length:] for name in names]


def parse_text_labels(cells: np.ndarray, locate: RowLocator, require_numbers: bool) -> np.ndarray:
    """Text labels, as numbers if they all are, so that "1", "1.0" and 1 are one class."""
    distinct, first_rows, rows = np.unique(cells, return_index=True, return_inverse=True)
    texts = [normalise_cell(text) for text in distinct.tolist()]
    if missing := [row for text, row in zip(texts, first_rows, strict=True) if is_missing(text)]:
        cell = normalise_cell(str(cells[min(missing)]))
        raise InputError(f"{locate(min(missing))} has no label" + f" ({cell})" * bool(cell))
    numbers = np.array([parse_number(text) for text in texts], float)  # None becomes NaN
    is_invalid = ~np.isfinite(numbers)[rows]
    if not is_invalid.any():
        return numbers[rows]
    if require_numbers:
        row = int(is_invalid.argmax())
        raise InputError(
            f"{locate(row)} has the response {texts[rows[row]][:40]!r}, which is not a finite number"
        )
    return np.array(texts)[rows]


def _format_number(value: np.generic) -> str:
    """The shortest representation: 3, 0.25 or 3.2e+10."""
    number = value.item()
    if isinstance(value, np.float32) and (abs(number) >= 2**24 or not number.is_integer()):
        return str(value)
    return str(int(number)) if float(number).is_integer() else str(np.float32(number))

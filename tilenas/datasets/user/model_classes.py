"""Map new labels to the indices of a trained model's classes, whose names state any boundaries."""

import re

import numpy as np

from tilenas.datasets import peaks
from tilenas.datasets.user.collect import Rows
from tilenas.datasets.user.labels import format_labels, parse_text_labels
from tilenas.datasets.user.readers.blocks import format_list
from tilenas.datasets.user.spectra import build_frequency_axis, convert_to_ghz
from tilenas.utils.errors import InputError

_LOWER_BOUND = re.compile(r"(?:peak )?(?:from )?(-?\d[\d.]*(?:e[-+]\d+)?)(?: to \S+)?(?: GHz)?")


def assign_model_classes(rows: Rows, classes: tuple[str, ...], check_thresholds: bool) -> np.ndarray:
    """The (N,) index in `classes` of each label. With `check_thresholds`, the rule's must be the model's."""
    values, rule = np.concatenate(rows.labels), rows.rule
    if rule.options.spectrum:
        return peaks.classify_peaks(values, _find_peak_cuts(rows, classes, check_thresholds))
    is_text = values.dtype.kind == "U"
    are_class_names = is_text and bool(np.isin(values, classes).all())
    if is_text and not are_class_names:
        values = parse_text_labels(values, rows.locate, require_numbers=rule.has_boundaries)
    if rule.has_boundaries and not are_class_names:
        bounds = parse_boundaries(classes, "below ").astype(np.float32)
        if check_thresholds and rule.options.thresholds is not None:
            _require_equal(np.sort(np.array(rule.options.thresholds, np.float32)), bounds, classes)
        return np.searchsorted(bounds, values.astype(np.float32), side="right").astype(np.int64)
    names, labels = format_labels(values)
    indices = np.array([classes.index(name) if name in classes else -1 for name in names], np.int64)[labels]
    if (indices < 0).any():
        row = int(indices.argmin())
        raise InputError(
            f"{rows.locate(row)} has the class {names[labels[row]]!r}; "
            f"the model's classes are {format_list(classes)}"
        )
    return indices


def parse_boundaries(classes: tuple[str, ...], prefix: str) -> np.ndarray:
    """The boundaries that the names of `classes` state; the first name must start with `prefix`."""
    matches = [match for name in classes[1:] if (match := _LOWER_BOUND.fullmatch(name))]
    if not classes[0].startswith(prefix) or len(matches) != len(classes) - 1:
        raise InputError(
            f"the model's classes ({format_list(classes)}) are not ranges of "
            f"{'a peak frequency' if prefix.startswith('peak') else 'a response'}; give class names as labels"
        )
    return np.array([float(match[1]) for match in matches])


def _find_peak_cuts(rows: Rows, classes: tuple[str, ...], check_thresholds: bool) -> list[int]:
    bounds, rule = parse_boundaries(classes, "peak below "), rows.rule
    if not classes[0].endswith(" GHz"):  # the run had no frequencies, so the boundaries are indices
        if bounds[-1] >= rows.label_width:
            raise InputError(
                f"the spectra have {rows.label_width} points, too few for {format_list(classes)}"
            )
        return bounds.astype(int).tolist()
    if rule.frequencies is None:
        raise InputError("the model's classes are in GHz; add --data.frequencies [first,last]")
    axis = build_frequency_axis(rule.frequencies, rows.label_width)
    # Class names round a frequency to 6 digits, so compare them with frequencies rounded likewise.
    rounded, bounds = (
        np.array([float(f"{value:g}") for value in frequencies])
        for frequencies in (axis, convert_to_ghz(bounds))
    )
    cuts = np.searchsorted(rounded, bounds)
    if not ((cuts > 0) & (cuts < len(axis))).all():
        raise InputError(
            f"the spectra span {axis[0]:g} to {axis[-1]:g} GHz, too narrow a band for {format_list(classes)}"
        )
    is_ambiguous = (np.searchsorted(rounded, bounds, side="right") - cuts > 1).any()
    if rule.options.thresholds is not None and (check_thresholds or is_ambiguous):
        exact_cuts = peaks.find_threshold_cuts(convert_to_ghz(rule.options.thresholds).tolist(), axis)
        _require_equal(rounded[exact_cuts], rounded[cuts], classes)
        return exact_cuts
    if is_ambiguous:
        raise InputError(
            f"several frequencies round to a boundary of {format_list(classes)}; "
            "add the exact --data.thresholds"
        )
    return cuts.tolist()


def _require_equal(requested: np.ndarray, expected: np.ndarray, classes: tuple[str, ...]) -> None:
    if not np.array_equal(requested, expected):
        raise InputError(
            f"--data.thresholds differ from the boundaries of the model's {format_list(classes)}"
        )

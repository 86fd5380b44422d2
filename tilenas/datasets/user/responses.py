"""Convert raw labels to the targets other than classes: columns, spectra and several labels."""

import re
from dataclasses import dataclass

import numpy as np

from tilenas.core.continuous import Continuous
from tilenas.core.multilabel import MultiLabel
from tilenas.core.scaling import sample_matrix
from tilenas.core.spectrum import Spectrum
from tilenas.core.target import Target
from tilenas.datasets import peaks
from tilenas.datasets.options import Scale
from tilenas.datasets.user.labels import LabelledRows, LabelRule, parse_text_labels
from tilenas.datasets.user.readers.blocks import LABEL_NAMES, RowLocator, format_list, normalise_name
from tilenas.datasets.user.readers.text import normalise_cell
from tilenas.datasets.user.spectra import build_frequency_axis, convert_to_ghz, is_descending
from tilenas.utils.errors import InputError
from tilenas.utils.limits import MAX_OUTPUTS, require_at_most

DEFAULT_NAME = "y"
_NAME_AND_UNIT = re.compile(r"(.+?)\s*(?:\s\((.+)\)|\[(\D.*)\])")


@dataclass(frozen=True)
class RawLabels:
    """The labels of all rows, as the files hold them.

    Attributes:
        values: (N,) or (N, columns).
        names: The columns' names, or one name for all of them, or none.
        scale: That of spectra with the option `spectrum`.
    """

    values: np.ndarray
    names: tuple[str, ...]
    scale: Scale | None
    locate: RowLocator


def build_response_labels(raw: RawLabels, rule: LabelRule) -> LabelledRows:
    """The regression or multi-label target of `raw`, fitted to all rows."""
    options, values = rule.options, raw.values
    require_at_most(MAX_OUTPUTS, outputs=values[0].size)
    is_spectrum = bool(options.spectrum) or rule.frequencies is not None or values.dtype.kind == "c"
    if is_spectrum and values.ndim == 1:
        raise InputError(f"a spectrum is a row of numbers, but {raw.locate(0)} is {values[0]}")
    if options.target == "multilabel":
        return _mark_peak_bands(raw, rule) if is_spectrum else _build_indicators(raw)
    if is_spectrum:
        return _build_spectra(raw, rule)
    if values.dtype.kind == "U":
        if values.ndim > 1:
            raise InputError(f"a regression needs numbers, but {raw.locate(0)} holds text")
        values = parse_text_labels(values, raw.locate, require_numbers=True)
    values = values if values.dtype.kind == "f" else values.astype(float)
    names, units = zip(*map(_split_unit, _name_columns(raw)), strict=True)
    return LabelledRows(values, Continuous.fit(values, names, _get_units(rule, len(names)) or units))


def match_model_outputs(raw: RawLabels, rule: LabelRule, target: Target, file_name: str) -> np.ndarray:
    """The labels of `raw` as the outputs of a trained model's `target`, in their order."""
    if isinstance(target, MultiLabel) and raw.values.ndim == 1:
        return _parse_label_lists(raw, target.names)[0]
    labelled = build_response_labels(raw, rule)
    found, labels = labelled.target, labelled.labels
    if type(found) is type(target) and found.output_count == target.output_count:
        if isinstance(found, Spectrum) and isinstance(target, Spectrum):
            if found.unit == target.unit and np.allclose(found.frequencies, target.frequencies, rtol=1e-5):
                return labels
        elif _are_generic(found.output_names) or _are_generic(target.output_names):
            return labels
        elif (order := _match_names(found, target)) is not None:
            return labels[:, order] if labels.ndim > 1 else labels
    raise InputError(f"the model predicts {target.description}; {file_name} has {found.description}")


def _are_generic(names: tuple[str, ...]) -> bool:
    return all(normalise_name(name.rstrip("0123456789")) in LABEL_NAMES for name in names)


def _match_names(found: Target, target: Target) -> list[int] | None:
    """For each output of `target`, the index of its namesake in `found`; None if names or units differ."""
    names, expected = ([name.casefold() for name in each.output_names] for each in (found, target))
    if sorted(names) != sorted(expected):
        return None
    order = list(map(names.index, expected))
    if isinstance(found, Continuous) and isinstance(target, Continuous):
        pairs = zip((found.units[index] for index in order), target.units, strict=True)
        return None if any(unit and other and unit != other for unit, other in pairs) else order
    return order


def _get_array_name(raw: RawLabels) -> str:
    """The one name of all columns, unless it is as generic as "labels"."""
    return raw.names[0] if len(raw.names) == 1 and not _are_generic(raw.names) else ""


def _name_columns(raw: RawLabels) -> list[str]:
    count = raw.values[0].size
    if len(raw.names) == count == len(set(raw.names)) > 1 and all(raw.names):
        return list(raw.names)
    stem = _get_array_name(raw) or DEFAULT_NAME
    return [stem] if count == 1 else [f"{stem}{index}" for index in range(count)]


def _split_unit(heading: str) -> tuple[str, str]:
    """The name and the unit of a heading such as "E1 (Pa)" or "E1[Pa]"."""
    match = _NAME_AND_UNIT.fullmatch(heading)
    return (match[1], match[2] or match[3]) if match else (heading, "")


def _get_units(rule: LabelRule, count: int) -> list[str]:
    units = list(rule.options.units or ())
    if len(units) not in (0, 1, count):
        raise InputError(f"units must be one unit, or one for each of the {count} outputs, got {units}")
    return units * count if len(units) == 1 else units


def _has_dips(raw: RawLabels, rule: LabelRule) -> bool:
    """Whether the resonances are minima: as `spectrum` says, or else on the side of the longer tail."""
    if rule.options.spectrum:
        return (rule.options.spectrum == "reflection") != (raw.scale == "return-loss")
    values = sample_matrix(np.abs(raw.values) if raw.values.dtype.kind == "c" else raw.values)
    return bool(values.mean() < np.median(values))


def _convert_thresholds(rule: LabelRule) -> list[float] | None:
    if rule.options.thresholds is None:
        return None
    if rule.frequencies is None:
        raise InputError("thresholds on a spectrum need its band; add --data.frequencies [first,last]")
    return convert_to_ghz(rule.options.thresholds).tolist()


def _build_spectra(raw: RawLabels, rule: LabelRule) -> LabelledRows:
    """The columns stay in the file's order, which is that of the predictions."""
    values, is_complex = raw.values, raw.values.dtype.kind == "c"
    axis, step = (
        build_frequency_axis(rule.frequencies, values.shape[1]),
        -1 if is_descending(rule.frequencies) else 1,
    )
    labels = (
        np.hstack([values.real, values.imag])
        if is_complex
        else values.astype(np.result_type(values, "f"), copy=False)
    )
    target = Spectrum.fit(
        labels,
        axis[::step].tolist(),
        [_get_array_name(raw) or rule.options.spectrum or "spectrum"],
        frequency_unit="" if rule.frequencies is None else "GHz",
        unit=next(iter(_get_units(rule, 1)), "dB" if raw.scale in ("decibels", "return-loss") else ""),
        is_complex=is_complex,
        has_dips=_has_dips(raw, rule),
    )
    if (thresholds := _convert_thresholds(rule)) is not None:
        cuts = [cut if step > 0 else len(axis) - cut for cut in peaks.find_threshold_cuts(thresholds, axis)]
    else:
        indices = target.find_peaks(labels)
        cuts = peaks.choose_peak_cuts(indices, rule.options.quantiles) if np.ptp(indices) else []
    return LabelledRows(labels, target.with_peak_cuts(sorted(cuts)))


def _mark_peak_bands(raw: RawLabels, rule: LabelRule) -> LabelledRows:
    values = raw.values[:, ::-1] if is_descending(rule.frequencies) else raw.values
    if raw.scale in ("decibels", "return-loss"):
        values = 10 ** (values / (20 if raw.scale == "decibels" else -20))
    has_dips = rule.options.spectrum == "reflection" if rule.options.spectrum else _has_dips(raw, rule)
    values = np.abs(values) if values.dtype.kind == "c" or rule.options.spectrum == "reflection" else values
    axis = build_frequency_axis(rule.frequencies, values.shape[1])
    cuts = peaks.choose_band_cuts(_convert_thresholds(rule), axis)
    names = peaks.format_class_names(axis[cuts].tolist(), "" if rule.frequencies is None else " GHz")
    return LabelledRows(peaks.mark_peak_bands(-values if has_dips else values, cuts), MultiLabel(names))


def _build_indicators(raw: RawLabels) -> LabelledRows:
    if raw.values.ndim == 1:
        labels, names = _parse_label_lists(raw, None)
        return LabelledRows(labels, MultiLabel(names))
    if (is_invalid := (raw.values != 0) & (raw.values != 1)).any():
        row, column = np.argwhere(is_invalid)[0]
        raise InputError(f"{raw.locate(row)} has the label {raw.values[row, column]}; expected 0 or 1")
    return LabelledRows(raw.values.astype(np.uint8), MultiLabel(tuple(_name_columns(raw))))


def _parse_label_lists(raw: RawLabels, names: tuple[str, ...] | None) -> tuple[np.ndarray, tuple[str, ...]]:
    """Indicators for cells such as "soft;auxetic". Without `names`, those are all that occur, sorted."""
    cells, rows = np.unique(raw.values.astype(str), return_inverse=True)
    label_sets = [set(map(normalise_cell, re.split("[;,|]", cell))) - {""} for cell in cells.tolist()]
    found = sorted(set().union(*label_sets))
    require_at_most(MAX_OUTPUTS, outputs=len(found))
    if unknown := names and [name for name in found if name not in names]:
        raise InputError(f"the model's labels are {format_list(names or ())}, without {format_list(unknown)}")
    names = names or tuple(found)
    return np.array([[name in labels for name in names] for labels in label_sets], np.uint8)[rows], names

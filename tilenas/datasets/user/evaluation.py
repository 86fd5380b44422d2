"""The rows of a user's file on which a trained model is scored."""

import dataclasses
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np

from tilenas.core.categorical import Categorical
from tilenas.core.grid import Grid
from tilenas.core.target import Target
from tilenas.core.task import Split
from tilenas.datasets.options import (
    DataOptions,
    build_options,
    get_given_options,
    get_option_names,
)
from tilenas.datasets.user.collect import Rows
from tilenas.datasets.user.file_rows import build_label_rule, build_layout, read_frequencies, read_rows
from tilenas.datasets.user.inputs import is_data_file
from tilenas.datasets.user.labels import LabelRule
from tilenas.datasets.user.model_classes import assign_model_classes
from tilenas.datasets.user.responses import match_model_outputs
from tilenas.datasets.user.run_layout import find_label_position, resolve_layout
from tilenas.utils.errors import InputError
from tilenas.utils.recipes import build_from_settings


def read_evaluation_rows(
    path: str | Path,
    options: Mapping[str, Any],
    grid: Grid,
    target: Target,
    explicit: Collection[str] | None = None,
) -> tuple[Split, bool]:
    """The rows to score, and whether they are the file's own test rows rather than all of its rows.

    Args:
        options: The run's `source`, overridden by the user's data options.
        grid: The model's grid. The designs must have its channels and values, but may differ in size.
        target: The model's. Its classes give the label indices and the boundaries of a response or peak.
        explicit: The keys of `options` that the user gave. These always apply. The run's own apply where
            they fit, and its second files (labels, test, channels) only to its own data file. With None,
            every option may be omitted where it does not fit, and every file is read.
    """
    path = Path(path)
    given, inherited = _select_options(path, options, explicit)
    if not isinstance(target, Categorical):
        given = dataclasses.replace(given, target="multilabel" if target.has_probabilities else "regression")
    elif given.target is None:
        given = dataclasses.replace(given, target="classification")
    rule = _build_rule(path, given, inherited, options)
    layout = dataclasses.replace(build_layout(given), label_position=find_label_position(options))
    hints = {name: getattr(layout, name) for name in get_option_names("layout") if name in inherited}
    if "shape" in inherited or given.shape is None:
        hints["shape"] = grid.shape
    base_layout = dataclasses.replace(layout, **dict.fromkeys(hints, cast(Any, None)))
    rows = Rows(rule, grid=grid)
    source = path if given.test is None else Path(given.test)
    read_rows(source, given.labels, resolve_layout(source, base_layout, DataOptions(**hints)), rows)
    if isinstance(target, Categorical):
        labels = assign_model_classes(
            rows, target.classes, "thresholds" not in inherited and explicit is not None
        )
    else:
        labels = match_model_outputs(rows.take_raw_labels(), rows.rule, target, str(path))
    is_test = (
        np.concatenate(rows.split_indices) == 2
        if rows.split_indices and given.test is None
        else np.zeros(0, bool)
    )
    if is_test.any():
        return Split(rows.designs[is_test], labels[is_test]), True
    return Split(rows.designs, labels), given.test is not None


def _select_options(
    path: Path, options: Mapping[str, Any], explicit: Collection[str] | None
) -> tuple[DataOptions, set[str]]:
    """The options that apply to `path`, and the names of those that come from the run."""
    selected = get_given_options({name: options.get(name) for name in get_option_names("file")})
    inherited = selected.keys() - set(explicit or ())
    training_path = Path(str(options.get("name")))
    is_training_file = training_path.exists() and path.exists() and path.samefile(training_path)
    if explicit is not None and not is_training_file:
        stale = {"test", "channel_files"} | ({"labels"} if is_data_file(selected.get("labels")) else set())
        selected = {name: value for name, value in selected.items() if name not in stale & inherited}
    if "ids" in inherited and not (is_data_file(selected.get("labels")) or "channel_files" in selected):
        del selected["ids"]
    # Selectors become strings first, so that a column name such as "007" is not parsed as a number.
    return build_from_settings(
        DataOptions, get_given_options(build_options(selected)), "data file"
    ), inherited & selected.keys()


def _build_rule(path: Path, given: DataOptions, inherited: set[str], source: Mapping[str, Any]) -> LabelRule:
    if given.thresholds is not None:  # the boundaries come from the classes, so one of the two is enough
        given = dataclasses.replace(given, quantiles=None)
    if "frequencies" in inherited:
        try:
            frequencies = read_frequencies(path, given)
        except InputError:
            frequencies = None  # the array is in the run's own files only
            with suppress(InputError):
                run_options = dataclasses.replace(given, labels=source.get("labels"))
                frequencies = read_frequencies(Path(str(source.get("name"))), run_options)
            if frequencies is None:
                raise
        given = dataclasses.replace(given, frequencies=frequencies)
    rule = build_label_rule(path, given)
    if "scale" not in inherited:
        return rule
    return LabelRule(dataclasses.replace(given, scale=None), rule.frequencies, default_scale=given.scale)

"""The options of a task's data, and the scopes in which each applies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, make_dataclass
from functools import cache
from typing import Any, Literal, get_type_hints

from tilenas.utils.recipes import check_settings

Scale = Literal["linear", "decibels", "return-loss"]
SpectrumKind = Literal["peak", "reflection"]
TargetKind = Literal["classification", "regression", "multilabel"]
Quantity = Literal["absorption", "reflection"]
ValueKind = Literal["tiles", "amounts"]

# The options that "file" (a data file), "arrays" (`from_arrays`) and "predict" accept. "layout" marks those
# that a run tries on a new file. A built-in task accepts the parameters of its loader.
Scope = Literal["file", "arrays", "predict", "layout"]


def _tag_scopes(*scopes: Scope) -> dict[str, tuple[Scope, ...]]:
    return {"scopes": scopes}


@dataclass(frozen=True)
class DataOptions:
    """Settings of a task. Each task takes those that apply to it, and rejects the others.

    Args:
        target: What to predict: classification, regression or multilabel. By default classes, unless the
            labels are a continuous response with no thresholds or quantiles.
        quantity: The spectrum of a metasurface regression: absorption, or the complex reflection.
        units: The unit of your response, or one for each of its columns.
        samples: How many designs to generate (built-in tasks).
        seed: Seed of the generated designs and of the split; the run's seed does not change the data.
        k: Side of an M2 unit cell, 3 to 8.
        min_compatible: Add further M2 cells of class C until the test split holds this many, and the other
            splits as many in proportion.
        thresholds: Class boundaries of a continuous response, or of the highest peak's frequency in GHz.
        source: A directory or zip with SUTD-PRCM files that you already have.
        periodic: Whether the neighbours in your designs wrap around the edges.
        symmetries: Transformations that preserve your labels: mirror-up-down, mirror-left-right,
            half-turn, quarter-turn, transpose, shift.
        designs: The array or the columns that hold your designs: a name, 'p*', or a range such as 0:256.
        labels: The array, the columns or the second file that holds your labels; real,imag for two arrays.
        ids: The column or array that joins the rows of two files; "none" joins them by position.
        channel_files: Additional files, each with one or more channels of the same designs.
        sheet: The worksheet to read, if a workbook has several.
        split: The array or column that puts each row in train, validation or test; "none" ignores it.
        test: A second file like the first, which holds your test rows.
        shape: The [rows,columns] or [channels,rows,columns] of flat designs that are not square.
        channels: Whether your designs have their channel axis first or last.
        values: Whether cells hold categorical tiles or amounts; by default up to 16 integers are tiles.
        column: Which of several responses to use, counted from 0.
        quantiles: Class boundaries of a response or a peak as fractions of all rows; [0.5] is the median.
        spectrum: Your labels are spectra: classify by their highest "peak", or that of 1 - |"reflection"|.
        frequencies: The spectra's band in GHz or Hz: [first,last], all of them, an array's name or a file.
        scale: Whether real spectra are linear, decibels or a positive return-loss, where that is ambiguous.
        encoding: The encoding of a table or of byte strings, such as cp1252, if it is not Unicode.
        decimal: A table's decimal mark, where its first rows are ambiguous.
    """

    samples: int | None = None
    seed: int | None = field(default=None, metadata=_tag_scopes("file", "arrays"))
    k: int | None = None
    min_compatible: int | None = None
    thresholds: list[float] | None = field(default=None, metadata=_tag_scopes("file", "arrays"))
    source: str | None = None
    periodic: bool | None = field(default=None, metadata=_tag_scopes("file", "arrays"))
    symmetries: list[str] | None = field(default=None, metadata=_tag_scopes("file", "arrays"))
    designs: str | None = field(default=None, metadata=_tag_scopes("file", "predict", "layout"))
    labels: str | None = field(default=None, metadata=_tag_scopes("file", "predict", "layout"))
    split: str | None = field(default=None, metadata=_tag_scopes("file", "layout"))
    test: str | None = field(default=None, metadata=_tag_scopes("file"))
    shape: list[int] | None = field(default=None, metadata=_tag_scopes("file", "arrays", "layout"))
    channels: Literal["first", "last"] | None = field(
        default=None, metadata=_tag_scopes("file", "arrays", "predict", "layout")
    )
    values: ValueKind | None = field(default=None, metadata=_tag_scopes("file", "arrays"))
    column: int | None = field(default=None, metadata=_tag_scopes("file", "arrays"))
    quantiles: list[float] | None = field(default=None, metadata=_tag_scopes("file", "arrays"))
    spectrum: SpectrumKind | None = field(default=None, metadata=_tag_scopes("file", "arrays"))
    frequencies: list[float] | str | None = field(default=None, metadata=_tag_scopes("file", "arrays"))
    encoding: str | None = field(default=None, metadata=_tag_scopes("file", "predict", "layout"))
    decimal: Literal["point", "comma"] | None = field(
        default=None, metadata=_tag_scopes("file", "predict", "layout")
    )
    ids: str | None = field(default=None, metadata=_tag_scopes("file", "predict"))
    channel_files: list[str] | None = field(default=None, metadata=_tag_scopes("file", "predict"))
    sheet: str | None = field(default=None, metadata=_tag_scopes("file", "predict", "layout"))
    scale: Scale | None = field(default=None, metadata=_tag_scopes("file", "arrays"))
    target: TargetKind | None = field(default=None, metadata=_tag_scopes("file", "arrays"))
    quantity: Quantity | None = field(default=None, metadata=_tag_scopes("file"))
    units: list[str] | None = field(default=None, metadata=_tag_scopes("file", "arrays"))


_SELECTORS = {"designs", "labels", "split", "ids"}  # these may also be an integer column index


def get_option_names(scope: Scope) -> list[str]:
    """The names of the options that apply in `scope`."""
    return [option.name for option in fields(DataOptions) if scope in option.metadata.get("scopes", ())]


def get_given_options(data: DataOptions | Mapping[str, Any] | None) -> dict[str, Any]:
    """The options of `data` that are not None."""
    options = vars(data) if isinstance(data, DataOptions) else data or {}
    return {name: value for name, value in options.items() if value is not None}


def check_options(settings: Mapping[str, Any], scope: Scope, owner: str) -> dict[str, Any]:
    """`settings` converted to the options' types. Raises `InputError` for an option outside `scope`."""
    return check_settings(_build_schema(scope), settings, owner)


def build_options(settings: Mapping[str, Any]) -> DataOptions:
    """`DataOptions` from checked `settings`, with column indices as strings."""
    given = get_given_options(settings)
    given.update({name: str(given[name]) for name in _SELECTORS & given.keys()})
    return DataOptions(**given)


@cache
def _build_schema(scope: Scope) -> type:
    hints = get_type_hints(DataOptions) | dict.fromkeys(_SELECTORS, str | int | None)
    return make_dataclass("Schema", [(name, hints[name]) for name in get_option_names(scope)])

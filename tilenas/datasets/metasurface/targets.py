"""The metasurface tasks' spectra and peak bands, as alternatives to the max-peak class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tilenas.core.auxiliary import LazyRows
from tilenas.core.grid import Grid
from tilenas.core.multilabel import MultiLabel
from tilenas.core.spectrum import Spectrum
from tilenas.core.target import Target
from tilenas.core.task import Provenance, Split, Task
from tilenas.datasets import peaks
from tilenas.datasets.options import Quantity, TargetKind
from tilenas.utils.errors import InputError


def compute_quantity(reflection: np.ndarray, quantity: Quantity) -> np.ndarray:
    """(N, 2, F) complex r_xx and r_yx -> the float32 labels of a `Spectrum` of `quantity`."""
    if quantity == "absorption":
        return (1 - np.abs(reflection[:, 0])).astype(np.float32)
    parts = np.stack([reflection.real, reflection.imag], 2)
    return parts.reshape(len(reflection), 4 * reflection.shape[2]).astype(np.float32)


@dataclass(frozen=True)
class TargetRequest:
    """The data options that choose a metasurface task's target."""

    target: TargetKind | None = None
    quantity: Quantity | None = None
    thresholds: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.quantity and self.target != "regression":
            raise InputError("quantity applies to a regression; add --data.target regression")

    @property
    def is_classification(self) -> bool:
        return self.target in (None, "classification")


@dataclass(frozen=True)
class SpectrumSource:
    """Where a task's spectra come from.

    Attributes:
        load: The labels of all rows for a quantity, as `compute_quantity` gives them.
        simulate: The same for any layouts, if the solver made the task.
        recipe: For simulated spectra, what identifies them beside the layouts.
    """

    frequencies: np.ndarray
    load: Callable[[Quantity], np.ndarray]
    simulate: Callable[[np.ndarray, Quantity], np.ndarray] | None = None
    recipe: str = ""


def build_spectral_task(
    name: str,
    provenance: Provenance,
    grid: Grid,
    class_splits: Sequence[Split],
    class_boundaries: Sequence[float],
    request: TargetRequest,
    source: SpectrumSource,
) -> Task:
    """The task of `request`, on the rows of the max-peak task's `class_splits`."""
    quantity, frequencies = request.quantity or "absorption", source.frequencies
    envelopes = [rows for split in class_splits if isinstance(rows := split.auxiliary["spectrum"], LazyRows)]
    is_multilabel = request.target == "multilabel"
    cuts = peaks.choose_band_cuts(request.thresholds if is_multilabel else class_boundaries, frequencies)

    def to_labels(spectra: np.ndarray) -> np.ndarray:
        return peaks.mark_peak_bands(spectra, cuts) if is_multilabel else spectra

    labels = to_labels(source.load(quantity))
    train, validation, test = (
        Split(split.designs, labels[rows.indices], {"spectrum": rows} if is_multilabel else {})
        for split, rows in zip(class_splits, envelopes, strict=True)
    )
    target: Target
    if is_multilabel:
        suffix, target = "peaks", MultiLabel(peaks.format_class_names(frequencies[cuts].tolist()))
    elif quantity == "absorption":
        suffix = "spectrum"
        target = Spectrum.fit(train.labels, frequencies.tolist(), ["1 - |r_xx|"], peak_cuts=cuts)
    else:
        suffix = "reflection"
        target = Spectrum.fit(
            *(train.labels, frequencies.tolist(), ["r_xx", "r_yx"]),
            is_complex=True,
            has_dips=True,
            peak_cuts=cuts,
            odd_quantities=["r_yx"],
        )
    simulate = source.simulate
    labeller = None if simulate is None else lambda layouts: to_labels(simulate(layouts, quantity))
    splits = train, validation, test
    return Task(f"{name}-{suffix}", provenance, grid, target, *splits, labeller, label_recipe=source.recipe)

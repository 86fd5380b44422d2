"""Max-peak classification as Zhang et al. define it, shared by the real and the simulated metasurfaces."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tilenas.core.auxiliary import LazyRows
from tilenas.core.categorical import Categorical
from tilenas.core.grid import Grid
from tilenas.core.task import Provenance, Split, Task
from tilenas.datasets import peaks
from tilenas.datasets.metasurface.constants import FULL_POINTS, LABEL_POINTS
from tilenas.datasets.metasurface.layouts import GRID
from tilenas.datasets.metasurface.targets import SpectrumSource, TargetRequest, build_spectral_task
from tilenas.physics.solver.settings import SolverSettings

AUTHORS_CUT = 83  # 8.53 GHz; the paper's text says 8.3, but its code and class counts agree on this
SUTD_CELL = SolverSettings()
_AUTHORS_DECIMALS = 3
_SOLVER_DECIMALS = 9  # further digits are floating-point error, which must not decide a label


def get_frequency_indices(points: int) -> np.ndarray:
    """Indices into the 1,001 frequencies of the authors' subset of `points` frequencies."""
    return np.linspace(0, FULL_POINTS - 1, points).astype(int)


def get_frequencies(points: int, band_ghz: tuple[float, float] = SUTD_CELL.band_ghz) -> np.ndarray:
    """The frequencies at `get_frequency_indices(points)`, in GHz."""
    return np.linspace(*band_ghz, FULL_POINTS)[get_frequency_indices(points)]


def find_authors_peaks(absorption: np.ndarray) -> np.ndarray:
    """(N,) uint8 peak indices, from 1 - |r_xx| at the 128 label frequencies. The rounding is the authors'."""
    return peaks.find_peak_indices(np.round(absorption, _AUTHORS_DECIMALS)).astype(np.uint8)


def find_simulated_peaks(absorption: np.ndarray) -> np.ndarray:
    """`find_authors_peaks`, except that a spectrum which rounds to a constant gets its true maximum."""
    is_flat = np.ptp(np.round(absorption, _AUTHORS_DECIMALS), axis=-1) == 0
    true_maxima = peaks.find_peak_indices(np.round(absorption, _SOLVER_DECIMALS))
    return np.where(is_flat, true_maxima, find_authors_peaks(absorption)).astype(np.uint8)


def build_mirror_symmetric_grid(layouts: np.ndarray) -> Grid:
    """The grid of these layouts. Either mirror preserves r_xx; a quarter turn does not."""
    return dataclasses.replace(GRID, rows=layouts.shape[1], columns=layouts.shape[2])


@dataclass(frozen=True)
class PeakRule:
    """A mapping from peak indices among the 128 label frequencies to classes.

    Attributes:
        cuts: The first peak index of each class but the lowest.
        default_cut: The cut that applies when no thresholds are given.
    """

    cuts: tuple[int, ...]
    default_cut: int
    band_ghz: tuple[float, float]

    @classmethod
    def from_thresholds(
        cls,
        thresholds: Sequence[float] | None,
        peak_indices: np.ndarray,
        use_authors_cut: bool,
        band_ghz: tuple[float, float] = SUTD_CELL.band_ghz,
    ) -> "PeakRule":
        """Cut at `thresholds` in GHz, else at `AUTHORS_CUT` if `use_authors_cut`, else at the median."""
        default_cut = AUTHORS_CUT if use_authors_cut else peaks.find_median_cut(peak_indices)
        grid = get_frequencies(LABEL_POINTS, band_ghz)
        cuts = [default_cut] if thresholds is None else peaks.find_threshold_cuts(thresholds, grid)
        return cls(tuple(cuts), default_cut, band_ghz)

    @property
    def target(self) -> Categorical:
        """The classes, named by their boundaries."""
        return Categorical(
            peaks.format_class_names(get_frequencies(LABEL_POINTS, self.band_ghz)[list(self.cuts)].tolist())
        )

    def classify_peaks(self, peak_indices: np.ndarray) -> np.ndarray:
        """(N,) int64 class indices."""
        return peaks.classify_peaks(peak_indices, self.cuts)

    def build_rows(
        self, layouts: np.ndarray, peak_indices: np.ndarray, load_envelopes: Callable[[], np.ndarray]
    ) -> Split:
        """The labelled layouts, with peak bands and log envelopes as auxiliary labels."""
        band = peaks.compute_band_labels(peak_indices, LABEL_POINTS, (self.default_cut, *self.cuts))
        envelopes = LazyRows(load_envelopes, np.arange(len(layouts)))
        return Split(layouts, self.classify_peaks(peak_indices), {"band": band, "spectrum": envelopes})

    def build_task(
        self,
        name: str,
        provenance: Provenance,
        splits: Sequence[Split],
        request: TargetRequest,
        source: SpectrumSource,
        find_peaks: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> Task:
        """The requested task on these three splits. Thresholds other than the default appear in its name."""
        boundaries = get_frequencies(LABEL_POINTS, self.band_ghz)[list(self.cuts)].tolist()
        if self.cuts != (self.default_cut,):
            name += "".join(f"-{boundary:g}" for boundary in boundaries) + "ghz"
        train, validation, test = splits
        grid = build_mirror_symmetric_grid(train.designs)
        if not request.is_classification:
            return build_spectral_task(name, provenance, grid, splits, boundaries, request, source)
        labeller = None if find_peaks is None else lambda layouts: self.classify_peaks(find_peaks(layouts))
        return Task(name, provenance, grid, self.target, train, validation, test, labeller)

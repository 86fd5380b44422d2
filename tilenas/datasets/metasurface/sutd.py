"""The tasks on the real SUTD-PRCM data. It never falls back on simulation."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tilenas.core.symmetry import compute_orbit_keys
from tilenas.core.task import Task
from tilenas.datasets.metasurface.constants import FAMILIES, LABEL_POINTS, SUTD_ROW_COUNTS, Family
from tilenas.datasets.metasurface.layouts import GRID
from tilenas.datasets.metasurface.peak_rule import AUTHORS_CUT, PeakRule, get_frequencies
from tilenas.datasets.metasurface.sutd_files import Release, read_reflection, read_release
from tilenas.datasets.metasurface.sutd_links import find_fetched_archive
from tilenas.datasets.metasurface.targets import SpectrumSource, TargetRequest
from tilenas.datasets.options import Quantity, TargetKind
from tilenas.datasets.peaks import compute_log_envelope
from tilenas.datasets.splits import assign_splits
from tilenas.utils.errors import InputError, require_at_least

# The paper's RDN rows at or above 8.53 GHz, and below. Its test counts come from a cut one point higher.
PAPER_TRAIN_COUNTS, PAPER_TEST_COUNTS = (55_364, 52_636), (1_508, 1_492)
VALIDATION_FRACTION = 8 / 108
logger = logging.getLogger("tilenas")


def _define_loader(family: Family) -> Callable[..., Task]:
    def load_task(
        source: str | None = None,
        thresholds: list[float] | None = None,
        seed: int = 0,
        target: TargetKind | None = None,
        quantity: Quantity | None = None,
    ) -> Task:
        """One family of SUTD-PRCM; by default, classes by the highest absorption peak."""
        return _load_published_task(family, source, TargetRequest(target, quantity, thresholds), seed)

    return load_task


load_sutd_rdn, load_sutd_plg, load_sutd_plr, load_sutd_ptn = map(_define_loader, FAMILIES)


def open_release(family: Family, source: str | None) -> Release:
    """The release in the given directory or zip, or else the one that was fetched."""
    return read_release(_find_release(family, source), family)


def _find_release(family: Family, source: str | None) -> Path:
    path = Path(source).expanduser() if source else find_fetched_archive(family)
    if path is None:
        raise InputError(
            f"sutd-{family} needs the SUTD-PRCM files: run `tilenas data fetch sutd-{family}`, or name your "
            f"directory or zip with --data.source (sim-{family} is simulated, and needs no download)"
        )
    return path


def compare_with_paper(family: Family, release: Release) -> list[str]:
    """Lines that compare the release's counts with the published ones."""
    lines = [f"rows: {_format_count(len(release.peaks), SUTD_ROW_COUNTS[family])}"]
    if family != "rdn":  # the paper gives class counts for no other family
        return lines
    if release.solver_upright is not None:
        lines.append(_describe_orientation(release.solver_upright))
    if release.test.any():
        comparisons = [
            ("training rows", release.peaks[~release.test], AUTHORS_CUT, PAPER_TRAIN_COUNTS),
            ("test rows", release.peaks[release.test], AUTHORS_CUT, PAPER_TEST_COUNTS),
            (
                "test rows, cut as the paper's were,",
                release.peaks[release.test],
                AUTHORS_CUT + 1,
                PAPER_TEST_COUNTS,
            ),
        ]
    else:
        total_counts = (
            PAPER_TRAIN_COUNTS[0] + PAPER_TEST_COUNTS[0],
            PAPER_TRAIN_COUNTS[1] + PAPER_TEST_COUNTS[1],
        )
        comparisons = [("all rows", release.peaks, AUTHORS_CUT, total_counts)]
    for rows, peak_indices, cut, (high, low) in comparisons:
        upper_count = int((peak_indices >= cut).sum())
        lower_count = len(peak_indices) - upper_count
        counts = f"{_format_count(upper_count, high)}; below it: {_format_count(lower_count, low)}"
        lines.append(f"{rows} with a peak from point {cut}: {counts}")
    return lines


def _describe_orientation(upright: np.ndarray) -> str:
    return (
        f"the solver changed the reading of {upright.sum():,} of {len(upright):,} layouts: "
        "they match their spectra as stored, and the others inverted"
    )


def _format_count(actual: int, published: int) -> str:
    if actual == published:
        return f"{actual:,}, as published"
    return f"{actual:,} ({actual - published:+,} on the published {published:,})"


def _load_published_task(family: Family, source: str | None, request: TargetRequest, seed: int) -> Task:
    require_at_least(0, seed=seed)
    name, release = f"sutd-{family}", open_release(family, source)
    if len(release.peaks) != SUTD_ROW_COUNTS[family]:
        logger.warning("%s: %s", name, compare_with_paper(family, release)[0])
    if release.solver_upright is not None:
        logger.info("%s: %s", name, _describe_orientation(release.solver_upright))
    keys = compute_orbit_keys(release.layouts, GRID)
    test = release.test
    if not test.any():
        test_fraction = sum(PAPER_TEST_COUNTS) / SUTD_ROW_COUNTS["rdn"] if family == "rdn" else 0.1
        test = (
            assign_splits(
                keys, _compute_strata(family, release.peaks), (1 - test_fraction, test_fraction), seed
            )
            == 1
        )
    is_duplicate = ~test & np.isin(keys, keys[test])
    if is_duplicate.any():
        logger.info(
            "%s: left out %d training rows that repeat or mirror a test row", name, is_duplicate.sum()
        )
    kept_rows = np.flatnonzero(~test & ~is_duplicate)

    split_fractions = (1 - VALIDATION_FRACTION, VALIDATION_FRACTION)
    is_validation = (
        assign_splits(
            keys[kept_rows], _compute_strata(family, release.peaks[kept_rows]), split_fractions, seed
        )
        == 1
    )
    rule = PeakRule.from_thresholds(
        request.thresholds, release.peaks[kept_rows], use_authors_cut=family == "rdn"
    )
    rows = rule.build_rows(release.layouts, release.peaks, partial(compute_log_envelope, release.absorption))

    def load_quantity(quantity: Quantity) -> np.ndarray:
        if quantity == "absorption":
            return release.absorption.astype(np.float32)
        return read_reflection(_find_release(family, source), family)

    return rule.build_task(
        name,
        "published",
        [rows.take(selection) for selection in (kept_rows[~is_validation], kept_rows[is_validation], test)],
        request,
        SpectrumSource(get_frequencies(LABEL_POINTS), load_quantity),
    )


def _compute_strata(family: Family, peak_indices: np.ndarray) -> np.ndarray:
    """The default classes, which stratify the splits. Thresholds must not move a row to another split."""
    return PeakRule.from_thresholds(None, peak_indices, use_authors_cut=family == "rdn").classify_peaks(
        peak_indices
    )

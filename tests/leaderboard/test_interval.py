import functools

import numpy as np
import pytest
from record_factories import make_scores
from scipy.stats import binomtest

from tilenas.core.scores import ClassificationScores
from tilenas.leaderboard.interval import compute_balanced_accuracy_interval


@functools.cache
def compute_interval(sizes_and_hits):
    confusion = [[0] * len(sizes_and_hits) for _ in sizes_and_hits]
    for label, (size, hits) in enumerate(sizes_and_hits):
        confusion[label][label], confusion[label][label - 1] = hits, size - hits
    return compute_balanced_accuracy_interval([ClassificationScores(confusion)])


def simulate_intervals(sizes, recalls, draw_count):
    """The coverage, and the mean width over that of the normal interval with the true variance."""
    sizes, recalls = np.broadcast_arrays(sizes, recalls)
    draws = np.random.default_rng(0).binomial(sizes, recalls, (draw_count, len(sizes))).tolist()
    low, high = np.array(
        [compute_interval(tuple(sorted(zip(sizes.tolist(), hits, strict=True)))) for hits in draws]
    ).T
    standard_error = np.sqrt((recalls * (1 - recalls) / sizes).sum()) / len(sizes)
    coverage = np.mean((low <= recalls.mean()) & (recalls.mean() <= high))
    return coverage, np.mean(high - low) / (2 * 1.96 * standard_error)


@pytest.mark.parametrize(
    ("sizes", "recalls"),
    [
        ([3] * 20, 0.5),
        ([3] * 20, 0.9),
        ([1] * 20, 0.7),
        ([300, 200], (0.7, 0.8)),
        ([150_000, 690], (0.9998, 0.99)),
    ],
)
def test_the_interval_covers_93_percent_and_is_not_needlessly_wide(sizes, recalls):
    coverage, relative_width = simulate_intervals(sizes, recalls, 600)
    assert coverage >= 0.93
    assert relative_width < 1.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "sizes",
    [[3] * 20, [1] * 20, [2] * 50, [3] * 2, [5] * 8, [30] * 3, [1, 2, 3, 4], [1000, 5], [200, 2, 2, 2]],
    ids=lambda sizes: f"{len(sizes)}x{max(sizes)}",
)
def test_coverage_holds_over_class_counts_sizes_and_recalls(sizes):
    for recalls in (0.1, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, np.linspace(0.3, 0.99, len(sizes))):
        assert simulate_intervals(sizes, recalls, 2000)[0] >= 0.93, recalls


@pytest.mark.parametrize("hits", [0, 3, 685, 686])
def test_the_interval_of_one_class_is_wilsons_with_continuity_correction(hits):
    expected = binomtest(hits, 686).proportion_ci(method="wilsoncc")
    assert compute_balanced_accuracy_interval(
        [ClassificationScores([[hits, 686 - hits], [0, 0]])]
    ) == pytest.approx(expected, abs=1e-9)


def test_more_seeds_on_the_same_test_designs_do_not_narrow_the_interval():
    assert compute_balanced_accuracy_interval(
        [make_scores(30, 20)] * 5
    ) == compute_balanced_accuracy_interval([make_scores(30, 20)])

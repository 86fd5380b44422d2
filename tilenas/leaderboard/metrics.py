"""A row's metrics from its runs' scores, for each type of `Scores`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import TypeVar

from tilenas.core.continuous import Regression
from tilenas.core.record import Record
from tilenas.core.scores import ClassificationScores, Interval, MultiLabelScores, RegressionScores, Scores
from tilenas.core.target import Target
from tilenas.leaderboard.interval import compute_balanced_accuracy_interval
from tilenas.leaderboard.row import RankedMetric, Row

S = TypeVar("S", bound=Scores)


def compute_optional_mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are not None."""
    present_values = [value for value in values if value is not None]
    return fmean(present_values) if present_values else None


def get_ranked_value(scores: Scores, target: Target) -> float:
    """The metric that tables rank by."""
    if isinstance(scores, RegressionScores):
        return scores.standardized_mse if _is_standardized(target) else scores.mse
    if isinstance(scores, MultiLabelScores):
        return scores.macro_f1
    assert isinstance(scores, ClassificationScores)
    return scores.balanced_accuracy


def add_metrics(row: Row, runs: Sequence[Record]) -> Row:
    """`row` with the means of the scores of `runs`, which have one task."""
    target, tests = runs[0].task.target, [run.test for run in runs]
    values = [get_ranked_value(scores, target) for scores in tests]
    validation = fmean(get_ranked_value(run.validation, target) for run in runs)
    if classifications := _select(tests, ClassificationScores):
        name, interval = "balanced accuracy", compute_balanced_accuracy_interval(classifications)
        row = replace(
            _add_accuracies(row, classifications, interval), validation_balanced_accuracy=validation
        )
    elif multilabels := _select(tests, MultiLabelScores):
        name, interval = "macro F1", _average_intervals(each.macro_f1_interval for each in multilabels)
        row = replace(
            row,
            macro_f1=fmean(values),
            macro_f1_sd=_compute_standard_deviation(values),
            macro_f1_low=interval[0],
            macro_f1_high=interval[1],
            errors=fmean(each.errors for each in multilabels),
            test_size=multilabels[0].size,
        )
    else:
        regressions = _select(tests, RegressionScores)
        name, interval = "MSE", _average_intervals(each.mse_interval for each in regressions)
        if _is_standardized(target):
            name = "standardised MSE"
            interval = _average_intervals(each.standardized_mse_interval for each in regressions)
        row = _add_errors(row, regressions, target)
    is_error = isinstance(tests[0], RegressionScores)
    ranked = RankedMetric(
        name, is_error, fmean(values), _compute_standard_deviation(values), interval, validation
    )
    fold_mean = compute_optional_mean(get_ranked_value(fold, target) for run in runs for fold in run.folds)
    return replace(
        row, target=target.kind, quantity=target.description, ranked=ranked, cross_validation=fold_mean
    )


def _add_accuracies(row: Row, tests: Sequence[ClassificationScores], interval: Interval) -> Row:
    balanced, plain = [each.balanced_accuracy for each in tests], [each.accuracy for each in tests]
    return replace(
        row,
        balanced_accuracy=fmean(balanced),
        balanced_accuracy_sd=_compute_standard_deviation(balanced),
        balanced_accuracy_low=interval[0],
        balanced_accuracy_high=interval[1],
        accuracy=fmean(plain),
        accuracy_sd=_compute_standard_deviation(plain),
        errors=fmean(each.errors for each in tests),
        test_size=tests[0].size,
    )


def _add_errors(row: Row, tests: Sequence[RegressionScores], target: Target) -> Row:
    assert isinstance(target, Regression)
    mse_low, mse_high = _average_intervals(each.mse_interval for each in tests)
    mae_low, mae_high = _average_intervals(each.mae_interval for each in tests)
    r2_intervals = [each.r2_interval for each in tests if each.r2_interval]
    r2_low, r2_high = _average_intervals(r2_intervals) if r2_intervals else (None, None)
    return replace(
        row,
        unit=target.output_units[0] if target.has_common_unit else "",
        mse=fmean(each.mse for each in tests),
        mse_sd=_compute_standard_deviation([each.mse for each in tests]),
        mse_low=mse_low,
        mse_high=mse_high,
        standardized_mse=fmean(each.standardized_mse for each in tests),
        mae=fmean(each.mae for each in tests),
        mae_low=mae_low,
        mae_high=mae_high,
        r2=compute_optional_mean(each.r2 for each in tests),
        r2_low=r2_low,
        r2_high=r2_high,
        peak_accuracy=compute_optional_mean(each.peak_accuracy for each in tests),
        interval_coverage=fmean(each.interval_coverage for each in tests),
        test_size=tests[0].size,
    )


def _is_standardized(target: Target) -> bool:
    return isinstance(target, Regression) and not target.has_common_unit


def _select(scores: Sequence[Scores], scores_type: type[S]) -> list[S]:
    return [each for each in scores if isinstance(each, scores_type)]


def _average_intervals(intervals: Iterable[Interval]) -> Interval:
    """More seeds do not narrow an interval, since they add no test rows."""
    lows, highs = zip(*intervals, strict=True)
    return fmean(lows), fmean(highs)


def _compute_standard_deviation(values: Sequence[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None

"""From a learner to a trained model and its scores."""

import dataclasses
import functools
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilenas.core.formats import load_or_compute_json
from tilenas.core.history import Example, PredictedValue
from tilenas.core.learner import FitReport, Learner, StageContext
from tilenas.core.scores import Scores
from tilenas.core.symmetry import compute_orbit_keys
from tilenas.core.task import Split, TrainingData
from tilenas.datasets.splits import assign_splits, split_rows
from tilenas.experiment.model import TrainedModel
from tilenas.training.devices import describe_hardware
from tilenas.utils.errors import InputError

_MAX_EXAMPLE_VALUES = 8192  # design values, over all examples of a record
_MIN_DESIGNS_PER_GROUP = 4


class FitResult(NamedTuple):
    """A trained model, the course of its fit, and its scores on the validation split."""

    model: TrainedModel
    report: FitReport
    validation: Scores


@dataclass(frozen=True)
class TestResult:
    """The fields of a `Record` that come from the test rows, the model's size and the hardware."""

    test: Scores
    mistakes: list[Example]
    predicted_values: list[PredictedValue]
    predict_seconds: float
    parameters: int
    multiply_adds: int | None
    views: int
    hardware: str


def fit_model(learner: Learner, data: TrainingData, context: StageContext) -> FitResult:
    """Fit the estimator, and then its decoder on the validation split."""
    estimator, report = learner.fit(data, context)
    estimates, labels = estimator.estimate(data.validation.designs), data.validation.labels
    decoder = data.target.fit_decoder(estimates, labels)
    model = TrainedModel(estimator, decoder, data.grid, data.target, getattr(learner, "genotype", None))
    predictions = decoder.decide(decoder.decode(estimates))
    return FitResult(model, report, data.target.score(predictions, labels, decoder))


def score_rows(model: TrainedModel, rows: Split) -> Scores:
    """The scores of `model` on `rows`."""
    return model.target.score(model.predict(rows.designs), rows.labels, model.decoder)


def run_test(model: TrainedModel, test: Split) -> TestResult:
    """Score and time `model` on the test rows."""
    start_time = time.perf_counter()
    predictions = model.predict(test.designs)
    seconds = time.perf_counter() - start_time
    example_rows = model.target.select_examples(
        predictions, test.labels, _MAX_EXAMPLE_VALUES // test.designs[0].size
    )
    return TestResult(
        test=model.target.score(predictions, test.labels, model.decoder),
        mistakes=[
            Example(test.designs[row].tolist(), test.labels[row].tolist(), predictions[row].tolist())
            for row in example_rows
        ],
        predicted_values=model.target.sample_predicted_values(predictions, test.labels),
        predict_seconds=seconds / len(test),
        parameters=int(model.estimator.parameters),
        multiply_adds=model.estimator.multiply_adds,
        views=model.estimator.views,
        hardware=describe_hardware(model.estimator.device),
    )


def cross_validate(learner: Learner, data: TrainingData, folds: int, context: StageContext) -> list[Scores]:
    """Stratified folds of the training and validation rows. Each fit validates on a tenth of its own rows."""
    rows, target = data.train.join(data.validation), data.target
    keys = compute_orbit_keys(rows.designs, data.grid)
    fold_of_row = assign_splits(keys, target.get_strata(rows.labels), [1] * folds, context.seed)
    groups, required_count = target.get_sampling_groups(rows.labels), max(folds, _MIN_DESIGNS_PER_GROUP)
    for group in np.unique(groups):
        if (count := len(np.unique(keys[groups == group]))) < required_count:
            owner = f" of each class; {target.output_names[group]!r}" if groups.any() else "; the task"
            raise InputError(f"{folds} folds need {required_count} distinct designs{owner} has {count}")

    def score_fold(fold: int) -> Scores:
        train, validation = split_rows(
            rows.take(fold_of_row != fold), data.grid, target, (9, 1), context.seed
        )
        fold_data = dataclasses.replace(data, train=train, validation=validation)
        model = fit_model(learner, fold_data, context.create_substage(f"fold {fold + 1}")).model
        return score_rows(model, rows.take(fold_of_row == fold))

    paths = [context.checkpoint_directory / f"fold-{fold + 1}.json" for fold in range(folds)]
    return [
        load_or_compute_json(path, target.scores_type, functools.partial(score_fold, fold))
        for fold, path in enumerate(paths)
    ]

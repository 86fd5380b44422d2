"""Any scikit-learn estimator as a `Learner`, with the balancing and symmetries that networks get."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags
from sklearn.utils.class_weight import compute_sample_weight

from tilenas.baselines.model_file import MODEL_FILE, StoredModel
from tilenas.core.formats import load_or_compute_json
from tilenas.core.grid import Grid
from tilenas.core.learner import FitReport, StageContext
from tilenas.core.symmetry import get_view_signs, get_views, sample_symmetries, transform_designs
from tilenas.core.target import Target
from tilenas.core.task import Split, TrainingData
from tilenas.datasets.splits import sample_balanced_rows
from tilenas.search_spaces.encoding import Encoder
from tilenas.utils.errors import InputError
from tilenas.utils.progress import track_progress

Hyperparameters = dict[str, object]

_ROWS_PER_CHUNK = 8192
_TUNING_FRACTION = 0.2  # of the budget's augmented rows
MAX_COMPONENTS = 16  # for regressors that learn one output at a time


class WeightedRows(NamedTuple):
    """(N, features) inputs, their encoded labels, and (N,) weights that balance the sampling groups.

    `validation` encodes validation rows in the same way.
    """

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    validation: Callable[[], "WeightedRows"] | None = None


@dataclass(frozen=True)
class _TuningResult:
    hyperparameters: Hyperparameters
    seconds: float


@dataclass(frozen=True)
class ScikitLearner:
    """The base of every scikit-learn model: a subclass defines `size`, and `estimator` or `regressor`.

    Attributes:
        average_views: Average predictions over the task's rotations and mirrors.
    """

    average_views: bool = True

    def estimator(self, context: StageContext, **settings: Any) -> Any:
        """An unfitted classifier whose `fit` takes `sample_weight`, with one combination of `tuning`."""
        raise NotImplementedError

    def regressor(self, context: StageContext, **settings: Any) -> Any:
        """Likewise an unfitted regressor, for every other target. It learns `Target.to_estimates`."""
        raise NotImplementedError

    def size(self, estimator: Any) -> tuple[int, int | None]:
        """A fitted estimator's parameter count, and its multiply-adds for one row (None for trees)."""
        raise NotImplementedError

    def tuning(self) -> Mapping[str, Sequence[object]]:
        """The values to try for each hyperparameter, on a subset of the training rows."""
        return {}

    def trusted_types(self) -> list[str]:
        """Types that the stored model may hold, beyond those that skops trusts."""
        return []

    def fit_estimator(self, estimator: Any, train: WeightedRows, data: TrainingData) -> Any:
        """Fit `estimator` to the augmented rows `train`. `train.validation` gives rows for early stopping."""
        return estimator.fit(train.features, train.labels, sample_weight=train.weights)

    def is_still_improving(self, estimator: Any) -> bool:
        """Whether the fit ended at its iteration limit rather than at a plateau."""
        return False

    def applies_to(self, task_name: str) -> bool:
        return True

    def supports(self, target: Target) -> bool:
        """A subclass that defines only `estimator` does not inherit a regressor, which is another model."""
        owners = [each for each in type(self).__mro__ if {"estimator", "regressor"} & vars(each).keys()]
        if target.scikit_kind == "regressor":
            return "regressor" in vars(owners[0])
        return type(self).estimator is not ScikitLearner.estimator

    def get_budget_fields(self) -> tuple[str, ...]:
        return "trees", "augmented_rows"

    def check_size(self, data: TrainingData) -> None:
        pass  # the budget's limits bound these models

    def fit(self, data: TrainingData, context: StageContext) -> tuple["ScikitEstimator", FitReport]:
        with track_progress(context.label, 2) as advance:
            path = context.checkpoint_directory / "tuning.json"
            tuned = load_or_compute_json(path, _TuningResult, lambda: self._tune(data, context))
            advance(1)
            start_time = time.monotonic()
            fitted = self._fit_augmented(tuned.hyperparameters, data, context.budget.augmented_rows, context)
        seconds = tuned.seconds + time.monotonic() - start_time
        still_improving = any(map(self.is_still_improving, fitted.members))
        return fitted, FitReport(seconds, still_improving=still_improving, tuned=tuned.hyperparameters)

    def load(self, run_directory: Path, grid: Grid, target: Target, device: str) -> "ScikitEstimator":
        stored = StoredModel.load(run_directory / MODEL_FILE, self.trusted_types())
        if stored.shape != grid.shape:
            raise InputError(
                f"the model in {run_directory} takes designs of shape {stored.shape}, not {grid.shape}"
            )
        return ScikitEstimator(self, grid, target, stored)

    def _tune(self, data: TrainingData, context: StageContext) -> _TuningResult:
        start_time, row_count = time.monotonic(), int(_TUNING_FRACTION * context.budget.augmented_rows)
        train = sample_balanced_rows(data.train, data.target, row_count)
        validation = sample_balanced_rows(data.validation, data.target, max(2000, row_count // 4))
        subset = dataclasses.replace(data, train=train, validation=validation)

        def compute_validation_loss(hyperparameters: Hyperparameters) -> float:
            fitted = self._fit_augmented(hyperparameters, subset, row_count, context)
            estimates = fitted.estimate_balanced(validation.designs)
            return data.target.score_validation(estimates, validation.labels).validation_loss

        combinations = list(ParameterGrid(self.tuning()))
        best = min(combinations, key=compute_validation_loss) if len(combinations) > 1 else combinations[0]
        return _TuningResult(best, time.monotonic() - start_time)

    def _fit_augmented(
        self, hyperparameters: Hyperparameters, data: TrainingData, row_count: int, context: StageContext
    ) -> "ScikitEstimator":
        target, rng = data.target, np.random.default_rng(context.seed)
        rows, views = _augment_rows(data, row_count, rng)
        validation_rows = sample_balanced_rows(data.validation, target, max(2000, len(rows) // 8))
        get_validation = functools.cache(lambda: _encode_rows(validation_rows, data))
        train = _encode_rows(rows, data)._replace(validation=get_validation)
        if target.scikit_kind == "regressor":
            if (signs := get_view_signs(get_views(data.grid), target.get_mirror_signs())) is not None:
                train = train._replace(labels=train.labels * signs[views])
            stored = self._fit_regressor(lambda: self.regressor(context, **hyperparameters), train, data)
            return ScikitEstimator(self, data.grid, target, stored)
        estimator = self.fit_estimator(self.estimator(context, **hyperparameters), train, data)
        priors = np.exp(target.get_output_offsets(data.train.labels))
        fitted = ScikitEstimator(
            self, data.grid, target, StoredModel(data.grid.shape, estimator, None, priors)
        )
        if hasattr(estimator, "predict_proba"):
            return fitted
        margins = fitted.estimate_balanced(data.validation.designs)
        calibration = LogisticRegression(class_weight="balanced", max_iter=500)
        calibration.fit(margins, data.validation.labels)
        return dataclasses.replace(fitted, stored=dataclasses.replace(fitted.stored, calibration=calibration))

    def _fit_regressor(
        self, build: Callable[[], Any], train: WeightedRows, data: TrainingData
    ) -> StoredModel:
        """One regressor for all outputs if it can learn several, else one for each output or component."""
        output_count = data.target.output_count
        if output_count > 1 and get_tags(build()).target_tags.multi_output:
            return StoredModel(data.grid.shape, self.fit_estimator(build(), train, data), None, None)
        mean, components = np.zeros(output_count), np.eye(output_count)
        if output_count > MAX_COMPONENTS:
            pca = PCA(min(MAX_COMPONENTS, len(train.labels)), svd_solver="randomized", random_state=0)
            mean, components = pca.fit(train.labels).mean_, pca.components_

        def project(rows: WeightedRows, component: np.ndarray) -> WeightedRows:
            get_validation = rows.validation
            validation = get_validation and (lambda: project(get_validation(), component))
            return rows._replace(labels=rows.labels @ component - mean @ component, validation=validation)

        regressors = [
            self.fit_estimator(build(), project(train, component), data) for component in components
        ]
        return StoredModel(data.grid.shape, regressors, None, None, np.vstack([components, mean]))


@dataclass(frozen=True)
class ScikitEstimator:
    """A fitted scikit-learn model."""

    learner: ScikitLearner
    grid: Grid
    target: Target
    stored: StoredModel

    device: ClassVar[str] = "cpu"

    @property
    def members(self) -> list[Any]:
        """The fitted scikit-learn objects."""
        return [self.stored.estimator] if self.stored.basis is None else self.stored.estimator

    @property
    def parameters(self) -> int:
        return sum(self.learner.size(member)[0] for member in self.members) + self._basis_size

    @property
    def multiply_adds(self) -> int | None:
        counts = [count for member in self.members if (count := self.learner.size(member)[1]) is not None]
        return (sum(counts) + self._basis_size) * self.views if counts else None

    @property
    def views(self) -> int:
        return len(get_views(self.grid).cells) if self.learner.average_views else 1

    @property
    def _basis_size(self) -> int:
        basis = self.stored.basis
        return basis.size if basis is not None and basis.shape[1] > MAX_COMPONENTS else 0

    def estimate_balanced(self, designs: np.ndarray) -> np.ndarray:
        """Estimates that assume equally frequent sampling groups, averaged over views."""
        views, means, chunk_size = get_views(self.grid), [], _ROWS_PER_CHUNK // self.views
        signs = get_view_signs(views, self.target.get_mirror_signs())
        for start in range(0, len(designs), chunk_size):
            chunk = designs[start : start + chunk_size]
            chunk = chunk.astype(np.int64) if self.grid.corners else chunk
            view = np.repeat(np.arange(self.views), len(chunk))
            copies = transform_designs(np.concatenate([chunk] * self.views), self.grid, views, view)
            outputs = self._compute_outputs(_compute_features(copies, self.grid))
            outputs = outputs if signs is None else outputs * signs[view]
            means.append(outputs.reshape(self.views, len(chunk), -1).mean(0))
        calibration = self.stored.calibration
        return (
            np.concatenate(means) if calibration is None else calibration.predict_proba(np.concatenate(means))
        )

    def estimate(self, designs: np.ndarray) -> np.ndarray:
        estimates = self.estimate_balanced(designs)
        if self.stored.shares is not None:  # Bayes' rule
            estimates = estimates * self.stored.shares
            estimates /= estimates.sum(1, keepdims=True)
        return estimates.astype(np.float32)

    def _compute_outputs(self, features: np.ndarray) -> np.ndarray:
        estimator, basis = self.stored.estimator, self.stored.basis
        if basis is not None:
            return (
                np.column_stack([member.predict(features) for member in estimator]) @ basis[:-1] + basis[-1]
            )
        if self.target.scikit_kind == "regressor":
            return estimator.predict(features)
        return (getattr(estimator, "predict_proba", None) or estimator.decision_function)(features)

    def save(self, run_directory: Path) -> None:
        self.stored.save(run_directory / MODEL_FILE)


def _encode_rows(rows: Split, data: TrainingData) -> WeightedRows:
    weights = compute_sample_weight("balanced", data.target.get_sampling_groups(rows.labels))
    return WeightedRows(_compute_features(rows.designs, data.grid), data.target.encode(rows.labels), weights)


def _augment_rows(data: TrainingData, row_count: int, rng: np.random.Generator) -> tuple[Split, np.ndarray]:
    """Each training row in a random view, with more views of the smaller groups up to about `row_count`.

    Returns the rows, with their labels unchanged, and the index of each one's view.
    """
    grid, rows, groups = data.grid, data.train, data.target.get_sampling_groups(data.train.labels)
    views, group_sizes = get_views(grid), np.bincount(groups)
    symmetry_count = len(views.cells) * (grid.rows * grid.columns if grid.shifts else 1)
    copy_counts = np.clip(np.round(row_count / len(group_sizes) / group_sizes), 1, symmetry_count)
    indices = np.repeat(np.arange(len(rows)), copy_counts.astype(np.int64)[groups])
    designs, view_indices = rows.designs[indices], np.zeros(len(indices), np.int64)
    for start in range(0, len(designs) if grid.symmetries else 0, _ROWS_PER_CHUNK):
        chunk = designs[start : start + _ROWS_PER_CHUNK]
        view, shift = sample_symmetries(grid, len(chunk), rng)
        chunk[:], view_indices[start : start + len(chunk)] = (
            transform_designs(chunk, grid, views, view, shift),
            view,
        )
    return Split(designs, rows.labels[indices]), view_indices


def _compute_features(designs: np.ndarray, grid: Grid) -> np.ndarray:
    """(N, features) float32: the networks' encoding, flattened."""
    encoder = Encoder(grid)
    features = np.empty((len(designs), encoder.channels * grid.rows * grid.columns), np.float32)
    for start in range(0, len(designs), _ROWS_PER_CHUNK):
        rows = slice(start, start + _ROWS_PER_CHUNK)
        features[rows] = encoder(torch.from_numpy(designs[rows])).flatten(1).numpy()
    return features

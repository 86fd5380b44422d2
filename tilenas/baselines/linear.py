"""Baselines without hidden structure: the constant predictions, and ridge regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import Ridge

from tilenas.baselines.scikit import ScikitLearner, WeightedRows
from tilenas.core.learner import StageContext
from tilenas.core.task import TrainingData
from tilenas.utils.errors import require_positive


@dataclass(frozen=True)
class _Constant(ScikitLearner):
    average_views: bool = False

    def get_budget_fields(self) -> tuple[str, ...]:
        return ()

    def size(self, estimator: Any) -> tuple[int, int | None]:
        return 0, 0


@dataclass(frozen=True)
class Majority(_Constant):
    """Always the most frequent class: the accuracy that any model must beat."""

    def estimator(self, context: StageContext, **settings: Any) -> Any:
        return DummyClassifier(strategy="prior")


@dataclass(frozen=True)
class Mean(_Constant):
    """Always the mean of the training labels: the error that any model must beat."""

    def regressor(self, context: StageContext, **settings: Any) -> Any:
        return DummyRegressor(strategy="constant")

    def fit_estimator(self, estimator: Any, train: WeightedRows, data: TrainingData) -> Any:
        # The mean in the user's units, which is not that of the estimates where a tail is compressed.
        (mean,) = data.target.to_estimates(data.train.labels.mean(0, keepdims=True, dtype=float))
        return estimator.set_params(constant=mean).fit(train.features, train.labels)


@dataclass(frozen=True)
class RidgeRegression(ScikitLearner):
    """Least squares with an L2 penalty.

    Attributes:
        penalties: Values of alpha to try.
    """

    penalties: tuple[float, ...] = (0.1, 10.0, 1000.0)

    def __post_init__(self) -> None:
        require_positive(penalties=min(self.penalties, default=0))

    def get_budget_fields(self) -> tuple[str, ...]:
        return ("augmented_rows",)

    def tuning(self) -> Mapping[str, Sequence[object]]:
        return {"alpha": self.penalties}

    def regressor(self, context: StageContext, **settings: Any) -> Any:
        return Ridge(**settings)

    def fit_estimator(self, estimator: Any, train: WeightedRows, data: TrainingData) -> Any:
        # One-hot features are collinear, and their Gram matrix is too ill-conditioned for float32.
        return estimator.fit(train.features.astype(float), train.labels)

    def size(self, estimator: Any) -> tuple[int, int | None]:
        return estimator.coef_.size + estimator.intercept_.size, estimator.coef_.size

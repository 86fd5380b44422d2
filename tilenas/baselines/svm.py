"""Support-vector machines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from tilenas.baselines.scikit import ScikitLearner, WeightedRows
from tilenas.core.learner import StageContext
from tilenas.core.task import TrainingData
from tilenas.utils.errors import require_positive
from tilenas.utils.limits import MAX_LANDMARKS, require_at_most

_ROWS_PER_CHUNK = 10_000
_EPOCHS = 3
_EPSILON = 0.02  # errors below it cost an SVR nothing, in units of the standardised label


@dataclass(frozen=True)
class LinearSvm(ScikitLearner):
    """A linear SVM with the squared hinge loss, or for regression the squared error.

    Attributes:
        costs: Values of C to try.
    """

    costs: tuple[float, ...] = (0.01, 1.0)

    def __post_init__(self) -> None:
        require_positive(costs=min(self.costs, default=0))

    def tuning(self) -> Mapping[str, Sequence[object]]:
        return {"C": self.costs}

    def get_budget_fields(self) -> tuple[str, ...]:
        return ("augmented_rows",)

    def estimator(self, context: StageContext, **settings: Any) -> Any:
        return LinearSVC(dual=False, random_state=context.seed, **settings)

    def regressor(self, context: StageContext, **settings: Any) -> Any:
        return LinearSVR(
            loss="squared_epsilon_insensitive", dual=False, random_state=context.seed, **settings
        )

    def size(self, estimator: Any) -> tuple[int, int | None]:
        return estimator.coef_.size + estimator.intercept_.size, estimator.coef_.size


@dataclass(frozen=True)
class LogisticSvm(LinearSvm):
    """The same with the logistic loss."""

    def estimator(self, context: StageContext, **settings: Any) -> Any:
        return LogisticRegression(max_iter=2000, **settings)


@dataclass(frozen=True)
class RbfSvm(LinearSvm):
    """An SVM with a Gaussian kernel: exact on small sets, and by Nystroem's method on large ones.

    Attributes:
        sharpness: Values of gamma to try, in units of scikit-learn's "scale".
        exact_rows: The most rows for which the kernel is exact.
        landmarks: Rows on which the approximate kernel is centred.
    """

    costs: tuple[float, ...] = (1.0, 10.0)
    sharpness: tuple[float, ...] = (0.5, 2.0)
    exact_rows: int = 10_000
    landmarks: int = 1_000

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(sharpness=min(self.sharpness, default=0), landmarks=self.landmarks)
        require_at_most(MAX_LANDMARKS, landmarks=self.landmarks)

    def tuning(self) -> Mapping[str, Sequence[object]]:
        return {"C": self.costs, "gamma": self.sharpness}

    def estimator(self, context: StageContext, **settings: Any) -> Any:
        return SVC(random_state=context.seed, **settings)

    def regressor(self, context: StageContext, **settings: Any) -> Any:
        return SVR(epsilon=_EPSILON, **settings)

    def fit_estimator(self, estimator: Any, train: WeightedRows, data: TrainingData) -> Any:
        features, labels, weights, _ = train
        gamma = estimator.gamma / (features.shape[1] * float(features[:_ROWS_PER_CHUNK].var()) or 1)
        if len(labels) <= self.exact_rows:
            return super().fit_estimator(estimator.set_params(gamma=gamma), train, data)
        seed = getattr(estimator, "random_state", 0)
        kernel = Nystroem(gamma=gamma, n_components=self.landmarks, random_state=seed).fit(features)
        if isinstance(estimator, SVR):
            return make_pipeline(kernel, _fit_least_squares(kernel, train, estimator.C))
        linear = SGDClassifier(alpha=1 / (estimator.C * len(labels)), average=True, random_state=seed)
        rng = np.random.default_rng(seed)
        for _ in range(_EPOCHS):
            # In chunks, because all the rows' kernel values would not fit in memory.
            for rows in np.array_split(rng.permutation(len(labels)), len(labels) // _ROWS_PER_CHUNK + 1):
                linear.partial_fit(
                    kernel.transform(features[rows]), labels[rows], np.unique(labels), weights[rows]
                )
        return make_pipeline(kernel, linear)

    def size(self, estimator: Any) -> tuple[int, int | None]:
        if isinstance(estimator, SVC | SVR):
            products = estimator.support_vectors_.size + estimator.dual_coef_.size
            return products + estimator.intercept_.size, products
        kernel, linear = estimator
        # The kernel's normalisation is linear, so it could be folded into the coefficients.
        products = kernel.components_.size + linear.coef_.size
        return products + linear.intercept_.size, products


def _fit_least_squares(kernel: Nystroem, train: WeightedRows, cost: float) -> Ridge:
    """A least-squares SVR on the kernel's features, from normal equations that are summed in chunks."""
    mean, size = train.labels.mean(), len(kernel.components_)
    gram, moments = np.eye(size) / (2 * cost), np.zeros(size)
    for start in range(0, len(train.labels), _ROWS_PER_CHUNK):
        features = kernel.transform(train.features[start : start + _ROWS_PER_CHUNK]).astype(float)
        gram += features.T @ features
        moments += features.T @ (train.labels[start : start + _ROWS_PER_CHUNK] - mean)
    linear = Ridge()
    linear.coef_, linear.intercept_, linear.n_features_in_ = (
        np.linalg.solve(gram, moments),
        np.array(mean),
        size,
    )
    return linear

"""Tree ensembles. A split counts as two parameters, its feature and its threshold."""

import importlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from sklearn import ensemble
from sklearn.base import is_classifier

from tilenas.baselines.scikit import Hyperparameters, ScikitLearner, WeightedRows
from tilenas.core.learner import StageContext
from tilenas.core.task import TrainingData
from tilenas.utils.errors import require_at_least, require_positive

MAX_FOREST_VALUES = 2**27  # 1 GiB


@dataclass(frozen=True)
class Forest(ScikitLearner):
    """A random forest.

    Attributes:
        leaf_rows: Smallest leaves to try.
        max_leaves: Of one tree; it bounds the memory on large tasks.
    """

    leaf_rows: tuple[int, ...] = (1, 5)
    max_leaves: int = 30_000

    def __post_init__(self) -> None:
        require_at_least(1, leaf_rows=min(self.leaf_rows, default=0))
        require_at_least(2, max_leaves=self.max_leaves)

    def tuning(self) -> Mapping[str, Sequence[object]]:
        return {"min_samples_leaf": self.leaf_rows}

    def estimator(self, context: StageContext, **settings: Any) -> Any:
        return ensemble.RandomForestClassifier(**self._get_settings(context), **settings)

    def regressor(self, context: StageContext, **settings: Any) -> Any:
        # A third of the features for each split, as Breiman advises for regression.
        return ensemble.RandomForestRegressor(max_features=1 / 3, **self._get_settings(context), **settings)

    def fit_estimator(self, estimator: Any, train: WeightedRows, data: TrainingData) -> Any:
        if train.labels.ndim > 1:  # every node holds a value for each output
            affordable = MAX_FOREST_VALUES // (2 * estimator.n_estimators * train.labels.shape[1])
            estimator.set_params(max_leaf_nodes=max(2, min(self.max_leaves, affordable)))
        return super().fit_estimator(estimator, train, data)

    def size(self, estimator: Any) -> tuple[int, int | None]:
        leaves = sum(int(tree.get_n_leaves()) for tree in estimator.estimators_)
        splits = leaves - len(estimator.estimators_)
        values_per_leaf = len(estimator.classes_) - 1 if is_classifier(estimator) else estimator.n_outputs_
        return 2 * splits + leaves * values_per_leaf, None

    def _get_settings(self, context: StageContext) -> Hyperparameters:
        return {
            "n_estimators": context.budget.trees,
            "max_leaf_nodes": self.max_leaves,
            "n_jobs": torch.get_num_threads(),
            "random_state": context.seed,
        }

    def trusted_types(self) -> list[str]:
        return ["sklearn.tree._tree.Tree"]


@dataclass(frozen=True)
class BoostedTrees(ScikitLearner):
    """Gradient-boosted trees, which stop when the validation loss stops improving.

    Attributes:
        leaves: Tree sizes to try.
    """

    leaves: tuple[int, ...] = (15, 63)
    learning_rate: float = 0.2

    def __post_init__(self) -> None:
        require_at_least(2, leaves=min(self.leaves, default=0))
        require_positive(learning_rate=self.learning_rate)

    def tuning(self) -> Mapping[str, Sequence[object]]:
        return {"max_leaf_nodes": self.leaves}

    def estimator(self, context: StageContext, **settings: Any) -> Any:
        return ensemble.HistGradientBoostingClassifier(**self._get_settings(context), **settings)

    def regressor(self, context: StageContext, **settings: Any) -> Any:
        return ensemble.HistGradientBoostingRegressor(**self._get_settings(context), **settings)

    def _get_settings(self, context: StageContext) -> Hyperparameters:
        return {
            "learning_rate": self.learning_rate,
            "max_iter": 3 * context.budget.trees,
            "l2_regularization": 1.0,
            "early_stopping": True,
            "random_state": context.seed,
        }

    def fit_estimator(self, estimator: Any, train: WeightedRows, data: TrainingData) -> Any:
        assert train.validation is not None
        validation = train.validation()
        return estimator.fit(
            train.features,
            train.labels,
            train.weights,
            X_val=validation.features,
            y_val=validation.labels,
            sample_weight_val=validation.weights,
        )

    def is_still_improving(self, estimator: Any) -> bool:
        return bool(estimator.n_iter_ == estimator.max_iter)

    def size(self, estimator: Any) -> tuple[int, int | None]:
        leaves = [int(tree.get_n_leaf_nodes()) for trees in estimator._predictors for tree in trees]
        return sum(3 * count - 2 for count in leaves), None

    def trusted_types(self) -> list[str]:
        # scikit-learn 1.6 stores its compiled losses under the bare module name `_loss`.
        sys.modules.setdefault("_loss", importlib.import_module("sklearn._loss._loss"))
        losses = ["_loss.CyHalfBinomialLoss", "_loss.CyHalfMultinomialLoss"]
        return ["sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor", *losses]

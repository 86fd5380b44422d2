"""The search as scikit-learn estimators."""

import tempfile
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from tilenas.core.budget import Budget
from tilenas.core.categorical import Categorical
from tilenas.core.continuous import Continuous
from tilenas.datasets.options import DataOptions, ValueKind
from tilenas.datasets.user.labels import LabelledRows
from tilenas.datasets.user.readers import Layout, validate_designs
from tilenas.datasets.user.tasks import build_training_data, iterate_array_blocks
from tilenas.experiment import fit_searched
from tilenas.utils.recipes import Spec

if TYPE_CHECKING:
    import torch


class _SearchEstimator(BaseEstimator):
    """Searches for a network and trains it, on 85% of the rows; the rest choose among candidates.

    X holds grids, or flat rows of pixels. `space`, `strategy`, `max_parameters`, `budget` and `device`
    are as in `tilenas.run`; `shape`, `channels`, `values`, `periodic` and `symmetries` as in `DataOptions`.

    Attributes:
        genotype_: The architecture found.
        model_: The trained network with its grid and decoder.
    """

    def __init__(
        self,
        *,
        space: Spec | None = None,
        strategy: Spec = "gaea",
        max_parameters: int | None = None,
        budget: Spec | Budget = "quick",
        shape: Sequence[int] | None = None,
        channels: Literal["first", "last"] | None = None,
        values: ValueKind | None = None,
        periodic: bool = False,
        symmetries: Sequence[str] = (),
        random_state: int | np.random.RandomState | None = 0,
        device: "str | torch.device" = "auto",
    ) -> None:
        self.space = space
        self.strategy = strategy
        self.max_parameters = max_parameters
        self.budget = budget
        self.shape = shape
        self.channels = channels
        self.values = values
        self.periodic = periodic
        self.symmetries = symmetries
        self.random_state = random_state
        self.device = device

    def _fit_network(self, X: Any, labelled: LabelledRows) -> None:
        X = self._validate_designs(X, reset=True)
        state = self.random_state
        seed = int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1))
        options = DataOptions(
            shape=None if self.shape is None else list(map(int, self.shape)),
            channels=self.channels,
            values=self.values,
            periodic=bool(self.periodic),
            symmetries=list(self.symmetries),
            seed=seed,
        )
        data = build_training_data(X, labelled, options)
        with tempfile.TemporaryDirectory(prefix="tilenas-") as directory:
            self.model_ = fit_searched(
                data,
                checkpoint_directory=Path(directory),
                space=self.space,
                strategy=self.strategy,
                max_parameters=self.max_parameters,
                budget=self.budget,
                seed=seed,
                device=str(self.device),
            )
        self.genotype_ = self.model_.genotype
        self.n_features_in_ = int(np.prod(data.grid.shape))

    def _decode(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        X, grid = self._validate_designs(X, reset=False), self.model_.grid
        blocks = iterate_array_blocks(X, Layout(expected_shape=grid.shape, channels=self.channels))
        return np.concatenate([self.model_.decode(validate_designs(block, grid)) for block in blocks])

    def _validate_designs(self, X: Any, reset: bool) -> Any:
        """Record or check a data frame's column names, and densify a sparse matrix."""
        # `ensure_2d=False` skips the check of the feature count: a grid and its flat row are one design.
        validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)
        return X.toarray() if sparse.issparse(X) else X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.sparse = True
        return tags


class SearchClassifier(ClassifierMixin, _SearchEstimator):
    """The search as a classifier. `classes_` has the labels, in the order of `predict_proba`'s columns."""

    def fit(self, X: Any, y: Any) -> Self:
        """Search and train. `y` holds one label for each row: numbers, text or booleans."""
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        names, labels = np.unique(y, return_inverse=True)
        self._fit_network(X, LabelledRows(labels.astype(np.int64), Categorical(tuple(map(str, names)))))
        self.classes_ = names
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """(N, classes) probabilities, calibrated on the validation rows."""
        return self._decode(X)

    def predict(self, X: Any) -> np.ndarray:
        """Labels, by the rule with the best balanced accuracy; a rare class need not be the likeliest."""
        probabilities = self._decode(X)
        return self.classes_[self.model_.decoder.decide(probabilities)]


class SearchRegressor(MultiOutputMixin, RegressorMixin, _SearchEstimator):
    """The search as a regressor of one or more outputs."""

    def fit(self, X: Any, y: Any) -> Self:
        """Search and train. `y` is (N,) or (N, outputs), in any units."""
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y")
        names = [f"y{index}" for index in range(y[0].size)]
        self._fit_network(X, LabelledRows(y, Continuous.fit(y, names)))
        self.output_shape_ = y.shape[1:]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Values in the units and the shape of the `y` that was fitted."""
        return self._decode(X).reshape(-1, *self.output_shape_)

    def predict_interval(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of each value's 90% prediction interval, shaped like `predict`."""
        decoded = self._decode(X)
        lower, upper = self.model_.decoder.get_interval(decoded)
        return lower.reshape(-1, *self.output_shape_), upper.reshape(-1, *self.output_shape_)

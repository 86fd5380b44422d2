import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from tilenas import InputError, SearchClassifier, estimator

X = np.random.default_rng(0).integers(2, size=(400, 3, 4))
Y = np.where(X.sum((1, 2)) > 6, "stiff", "soft")


@pytest.fixture(scope="module")
def unfitted(tiny_budget):
    return SearchClassifier(budget=dataclasses.replace(tiny_budget, candidates=1), shape=(3, 4))


@pytest.fixture(scope="module")
def fitted(unfitted):
    return clone(unfitted).fit(X, Y)


def test_cross_validation_beats_the_majority(unfitted):
    assert is_classifier(unfitted)
    assert (
        cross_val_score(unfitted, X, Y, cv=2, scoring="balanced_accuracy", error_score="raise").mean() > 0.65
    )


def test_flat_rows_and_other_label_types_give_the_same_model(unfitted, fitted):
    flat = pd.DataFrame(X.reshape(len(X), -1).astype(float))
    other = clone(unfitted).fit(flat, pd.Series(Y == "stiff"))
    assert other.genotype_ == fitted.genotype_
    assert np.array_equal(other.predict_proba(flat), fitted.predict_proba(X))
    assert other.predict(X).dtype == bool and np.array_equal(
        other.predict(X), fitted.predict(flat) == "stiff"
    )


def test_a_fitted_estimator_travels_between_joblib_workers(fitted):
    assert np.array_equal(
        pickle.loads(pickle.dumps(fitted)).predict_proba(X[:1]), fitted.predict_proba(X[:1])
    )


def test_no_row_is_set_aside_for_a_test(unfitted, fitted, monkeypatch):
    seen = []
    monkeypatch.setattr(estimator, "fit_searched", lambda data, **_: seen.append(data) or fitted.model_)
    clone(unfitted).fit(X, Y)
    assert len(seen[0].train) + len(seen[0].validation) == len(X)
    assert len(seen[0].validation) == pytest.approx(0.15 * len(X), abs=3)


def test_misuse_is_refused(unfitted, fitted):
    with pytest.raises(NotFittedError):
        unfitted.predict(X)
    with pytest.raises(ValueError, match="continuous"):
        clone(unfitted).fit(X, X.mean((1, 2)))
    with pytest.raises(InputError, match="at least two classes"):
        clone(unfitted).fit(X, ["soft"] * len(X))
    with pytest.raises(InputError, match="the model takes 3x4"):
        fitted.predict(X[:, :, :3])


def test_columns_in_another_order_are_refused(unfitted):
    frame = pd.DataFrame(X.reshape(len(X), -1), columns=[f"p{index}" for index in range(12)])
    model = clone(unfitted).fit(frame, Y)
    assert model.feature_names_in_.tolist() == list(frame)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[sorted(frame)])


@pytest.mark.slow
def test_threads_give_one_result_and_leave_the_global_generator_alone(unfitted, fitted):
    state = torch.manual_seed(123).get_state()
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda _: clone(unfitted).fit(X, Y), range(3)))
    assert all(np.array_equal(model.predict_proba(X), fitted.predict_proba(X)) for model in models)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.inference_mode])
def test_it_fits_sparse_rows_with_numpy_settings_and_gradients_off(grad_mode, unfitted):
    model = clone(unfitted).set_params(
        max_parameters=np.int64(3000),
        random_state=np.int64(1),
        shape=np.array([3, 4]),
        space={"name": "lattice", "search_width": np.int64(4)},
        device=torch.device("cpu"),
    )
    rows = sparse.csr_matrix(X.reshape(len(X), -1))
    with grad_mode():
        assert model.fit(rows, Y).score(rows, Y) > 0.65


@pytest.mark.parametrize("space", ["lattice", "darts"])
def test_it_fits_with_a_float64_default_dtype(space, unfitted):
    torch.set_default_dtype(torch.float64)
    try:
        assert clone(unfitted).set_params(space=space).fit(X, Y).score(X, Y) > 0.65
    finally:
        torch.set_default_dtype(torch.float32)

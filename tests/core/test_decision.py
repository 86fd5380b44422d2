"""Calibration and the decision rule."""

import numpy as np
import pytest

import tilenas

RNG = np.random.default_rng(0)
DESIGNS = RNG.integers(0, 2, (5000, 8, 8)).astype(np.uint8)
RESPONSE = DESIGNS.sum((1, 2)) + RNG.normal(0, 1.5, 5000)


def train(model, quantiles, out):
    task = tilenas.from_arrays(DESIGNS, RESPONSE, quantiles=quantiles)
    ((run_directory, record),) = tilenas.train(task, model, budget="smoke", out=out).items()
    return task, tilenas.load_model(run_directory), record


@pytest.mark.parametrize("model", ["forest", "svm-logistic", "mlp"])
def test_three_unequal_classes_are_decided_for_balanced_accuracy(model, tmp_path):
    task, loaded, record = train(model, [0.8, 0.95], tmp_path)
    assert record.test.balanced_accuracy > {"forest": 0.45, "svm-logistic": 0.7, "mlp": 0.6}[model]
    assert (loaded.predict(task.test.designs) != task.test.labels).sum() == record.test.errors


@pytest.mark.parametrize("model", ["forest", "boosted-trees", "mlp"])
def test_the_mean_probability_of_a_rare_class_is_its_frequency(model, tmp_path):
    task, loaded, _ = train(model, [0.9], tmp_path)
    assert loaded.predict_proba(task.test.designs)[:, 1].mean() == pytest.approx(0.1, abs=0.02)


def test_the_majority_baseline_predicts_the_most_frequent_of_three_classes(tmp_path):
    task, loaded, _ = train("majority", [0.1, 0.8], tmp_path)
    assert (loaded.predict(task.test.designs) == 1).all()
    np.testing.assert_allclose(loaded.predict_proba(DESIGNS[:1]), [[0.1, 0.7, 0.2]], atol=0.005)


def test_calibration_recovers_a_known_temperature_and_bias():
    from scipy.special import softmax

    from tilenas.core.decision import Calibration

    logits = 2 * RNG.normal(size=(20_000, 3))
    true_probabilities = softmax(0.5 * logits + [0, -1, 1], axis=1)
    labels = (RNG.random((20_000, 1)) > true_probabilities.cumsum(1)).sum(1)
    calibration = Calibration.fit(softmax(logits, axis=1), labels)
    np.testing.assert_allclose(calibration.apply(softmax(logits, axis=1)), true_probabilities, atol=0.02)

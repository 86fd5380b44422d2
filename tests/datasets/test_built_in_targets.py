"""The built-in tasks' regression and multi-label targets."""

import numpy as np
import pytest

from tilenas import InputError, load_task
from tilenas.data import make
from tilenas.physics import reflect, slope_and_offset


def test_a_simulated_spectrum_has_the_rows_and_the_peaks_of_the_class_task():
    classes, task = (load_task("sim-rdn", {"samples": 118, "target": kind}) for kind in (None, "regression"))
    assert (task.name, task.provenance) == ("sim-rdn-spectrum", "simulated")
    assert np.array_equal(task.train.designs, classes.train.designs)
    expected = 1 - abs(reflect(task.test.designs, task.target.frequencies)[:, 0])
    np.testing.assert_allclose(task.test.labels, expected, atol=1e-6)
    # The classes round the spectra first, which can move a peak by one point.
    assert ((task.target.find_peaks(task.train.labels) >= 83) == classes.train.labels).mean() > 0.97
    assert task.target.peak_cuts == (83,)


def test_the_band_of_the_highest_peak_is_always_labelled():
    options = {"samples": 354, "thresholds": [7, 9]}
    classes, task = (load_task("sim-rdn", options | {"target": kind}) for kind in (None, "multilabel"))
    assert task.train.labels[np.arange(len(task.train)), classes.train.labels].all()
    assert task.train.labels.sum(1).max() > 1
    assert np.array_equal(task.labeller(task.test.designs), task.test.labels)


def test_a_simulation_file_gives_its_own_frequencies(tmp_path):
    make(tmp_path / "made.h5", samples=80, points=20)
    task = load_task(tmp_path / "made.h5", {"target": "regression", "quantity": "reflection"})
    assert task.train.labels.shape[1] == 4 * 20
    np.testing.assert_allclose(task.labeller(task.test.designs), task.test.labels, atol=1e-5)


def test_m2_predicts_a_and_b_without_the_shift_symmetry():
    task = load_task("m2-i", {"samples": 3000, "k": 3, "target": "regression"})
    assert task.target.output_names == ("a", "b") and not task.grid.shifts
    assert np.array_equal(task.test.labels.T, slope_and_offset(task.test.designs))


def test_a_quantity_needs_a_regression():
    with pytest.raises(InputError, match=r"add --data.target regression"):
        load_task("sim-rdn", {"samples": 118, "quantity": "reflection"})

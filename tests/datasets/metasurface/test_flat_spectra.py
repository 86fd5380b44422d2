"""A simulated spectrum that rounds to a constant is labelled by its true maximum."""

import h5py
import numpy as np
import pytest

from tilenas import data
from tilenas.datasets import load_task, simulated
from tilenas.datasets.cache import load_or_generate_arrays
from tilenas.datasets.metasurface import sutd_files
from tilenas.datasets.metasurface.layouts import generate_layouts
from tilenas.physics import SolverSettings, reflect

LABEL_GHZ = np.linspace(2, 12, 1001)[np.linspace(0, 1000, 128).astype(int)]
ROW_COUNT = 177


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILENAS_CACHE", str(tmp_path / "cache"))


def simulate_absorption(layouts):
    return 1 - np.abs(reflect(layouts, LABEL_GHZ)[:, 0])


def assert_flat_rows_are_in_the_upper_class(task):
    absorption = simulate_absorption(task.train.designs)
    is_flat = np.ptp(absorption.round(3), axis=1) == 0
    assert is_flat.sum() > 5
    assert (absorption[is_flat].argmax(1) == 127).all()
    assert task.train.labels[is_flat].all()
    assert np.array_equal(task.labeller(task.train.designs), task.train.labels)
    cut = np.abs(LABEL_GHZ - float(task.classes[1].split()[2])).argmin()
    assert np.array_equal(task.train.labels[~is_flat], absorption[~is_flat].round(3).argmax(1) >= cut)


def test_shipped_peaks_use_the_true_maximum():
    assert_flat_rows_are_in_the_upper_class(load_task("sim-ptn", {"samples": ROW_COUNT}))
    with np.load(simulated.SHIPPED_PEAKS) as shipped:
        assert all(peak_indices.min() > 0 for peak_indices in shipped.values())


def test_peaks_cached_under_the_authors_rule_are_not_reused():
    peak_indices = simulate_absorption(generate_layouts("ptn", ROW_COUNT, seed=3)).round(3).argmax(1)
    load_or_generate_arrays(f"sim-ptn-n{ROW_COUNT}-seed3", lambda: {"peaks": peak_indices.astype(np.uint8)})
    assert_flat_rows_are_in_the_upper_class(load_task("sim-ptn", {"samples": ROW_COUNT, "seed": 3}))


def test_simulation_files_of_both_versions_use_the_true_maximum(tmp_path, monkeypatch):
    path = data.make(tmp_path / "patterns.h5", family="ptn", samples=ROW_COUNT, points=2).path
    task = load_task(path)
    assert_flat_rows_are_in_the_upper_class(task)

    with h5py.File(path, "r+") as file:
        assert file["peaks"][()].min() > 0
        file.attrs["version"] = 1
        file["peaks"][:] = simulate_absorption(file["layouts"][()]).round(3).argmax(1)
    content = path.read_bytes()
    assert load_task(path).hash == task.hash
    monkeypatch.setattr(simulated, "reflect", None)
    assert load_task(path).hash == task.hash
    assert path.read_bytes() == content


def test_floating_point_error_of_a_lossless_cell_is_no_peak():
    lossless = SolverSettings(loss_tangent=0, conductivity=np.inf)
    assert simulated.simulate_peaks(np.zeros((1, 16, 16)), lossless).tolist() == [0]


def test_real_data_keeps_the_authors_rule(tmp_path):
    directory = tmp_path / "Data_001"
    directory.mkdir()
    np.save(directory / "Integrate_image_1.npy", np.zeros((1, 256), np.uint8))
    np.save(directory / "Integrate_curve_1.npy", np.tile(np.linspace(1, 0.9996, 1001) + 0j, (1, 2, 1)))
    assert sutd_files.read_release(tmp_path, "ptn").peaks.tolist() == [0]


@pytest.mark.parametrize(
    ("samples", "expected"), [(118_000, "05e52daa2eda2c7d"), (4_000, "8e49422054fc635c")]
)
def test_sim_rdn_keeps_its_hash(samples, expected):
    assert load_task("sim-rdn", {"samples": samples}).hash == expected

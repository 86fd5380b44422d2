import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
from paths import ROOT
from scipy import ndimage

from tilenas import data
from tilenas.core.symmetry import compute_orbit_keys
from tilenas.datasets import load_task, peaks, simulated
from tilenas.datasets.metasurface import simulation_file
from tilenas.datasets.metasurface.constants import FAMILIES
from tilenas.datasets.metasurface.layouts import generate_layouts
from tilenas.physics import SolverSettings, reflect
from tilenas.utils.errors import InputError

LABEL_GHZ = np.linspace(2, 12, 1001)[np.linspace(0, 1000, 128).astype(int)]


def compute_authors_peaks(layouts):
    return np.round(1 - np.abs(reflect(layouts, LABEL_GHZ)[:, 0]), 3).argmax(-1)


def test_a_threshold_belongs_to_the_class_above_it():
    cuts = peaks.find_threshold_cuts([12, 8.53, 8.54], LABEL_GHZ)
    assert cuts == [83, 84, 127]
    assert peaks.classify_peaks(np.array([0, 82, 83, 84, 126, 127]), cuts).tolist() == [0, 0, 1, 2, 2, 3]


def test_ties_take_the_first_peak_and_the_median_cut_leaves_no_class_empty():
    assert peaks.find_peak_indices(np.array([[0, 2, 1, 2]])).tolist() == [1]
    assert peaks.find_median_cut(np.array([0, 0, 0, 0, 5, 9])) == 5
    assert peaks.find_median_cut(np.array([1, 5, 9, 9, 9, 9])) == 9
    assert peaks.find_median_cut(np.arange(10)) == 5


@pytest.mark.parametrize("family", FAMILIES)
def test_a_seed_gives_one_sequence_of_layouts(family):
    layouts = generate_layouts(family, 2500)
    assert np.array_equal(generate_layouts(family, 30), layouts[:30])
    assert not np.array_equal(generate_layouts(family, 30, seed=1), layouts[:30])
    assert np.unique(layouts).tolist() == [0, 1]


def test_polygons_are_filled_and_rings_mostly_have_a_hole():
    for family, min_fraction, max_fraction in (("plg", 0, 0), ("plr", 0.7, 0.97)):
        layouts = generate_layouts(family, 300)
        assert all(ndimage.label(layout)[1] == 1 for layout in layouts)
        has_hole = [(ndimage.binary_fill_holes(layout) != layout).any() for layout in layouts]
        assert min_fraction <= np.mean(has_hole) <= max_fraction


def test_patterns_consist_of_complete_shapes():
    layouts = generate_layouts("ptn", 2000)
    component_sizes = np.concatenate(
        [np.bincount(ndimage.label(layout)[0].ravel())[1:] for layout in layouts]
    )
    assert set(component_sizes[component_sizes < 8]) == {4, 5, 7}


@pytest.mark.parametrize(
    ("family", "sizes"),
    [("rdn", [100_000, 8_000, 10_000]), ("plg", [30_000]), ("plr", [60_000]), ("ptn", [60_000])],
)
def test_default_tasks_need_no_solver_and_the_solver_agrees_with_them(family, sizes, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(simulated, "reflect", None)
        task = load_task(f"sim-{family}")
    actual_sizes = [len(split) for split in task.splits.values()]
    assert sizes in (actual_sizes, [sum(actual_sizes)])
    assert (task.name, task.provenance) == (f"sim-{family}", "simulated")
    assert (np.bincount(task.train.labels) / len(task.train)).min() > 0.35

    rows = task.train.join(task.validation).join(task.test)
    assert len(np.unique(compute_orbit_keys(rows.designs, task.grid))) == len(rows)
    sample = rows.take(slice(None, None, len(rows) // 40))
    peak_indices = compute_authors_peaks(sample.designs)
    peak_indices[peak_indices == 0] = 127  # these sampled spectra round to a constant, and rise up to 12 GHz
    cut = np.abs(LABEL_GHZ - float(task.classes[1].split()[2])).argmin()
    assert cut == 83 or family != "rdn"
    assert np.array_equal(sample.labels, peak_indices >= cut)
    assert np.array_equal(sample.auxiliary["band"], peaks.compute_band_labels(peak_indices, 128, [cut]))
    assert np.array_equal(task.labeller(sample.designs[:, ::-1]), sample.labels)


def test_shipped_peaks_are_small_and_can_be_regenerated(tmp_path, monkeypatch):
    assert simulated.SHIPPED_PEAKS.stat().st_size < 1e6
    with np.load(simulated.SHIPPED_PEAKS) as shipped:
        expected = {family: shipped[family][:70].tolist() for family in FAMILIES}
    monkeypatch.setattr(simulated, "SIMULATED_ROW_COUNTS", dict.fromkeys(FAMILIES, 70))
    monkeypatch.setattr(simulated, "SHIPPED_PEAKS", tmp_path / "peaks.npz")
    simulated.write_shipped_peaks()
    with np.load(tmp_path / "peaks.npz") as regenerated:
        assert {family: values.tolist() for family, values in regenerated.items()} == expected

    extended_task = load_task("sim-rdn", {"samples": 177})
    assert np.array_equal(
        extended_task.train.labels, compute_authors_peaks(extended_task.train.designs) >= 83
    )


def test_another_seed_is_simulated_once(monkeypatch):
    task = load_task("sim-rdn", {"samples": 177, "seed": 3})
    assert np.array_equal(task.train.labels, compute_authors_peaks(task.train.designs) >= 83)
    monkeypatch.setattr(simulated, "reflect", None)
    assert load_task("sim-rdn", {"samples": 177, "seed": 3}).hash == task.hash


def test_a_log_envelope_is_the_same_in_any_unit_and_keeps_a_narrow_peak():
    spectra = np.zeros((2, 101))
    spectra[0, [9, 100]] = 1, 0.09
    expected = np.full((2, 26), 0.01)
    expected[0, [2, 25]] = 1.01, 0.1
    for scaled in (spectra, 1e-40 * spectra, 30 * spectra - 70, (200 * spectra).astype(np.uint8)):
        np.testing.assert_allclose(np.exp(peaks.compute_log_envelope(scaled)), expected, rtol=5e-3)


def test_spectra_are_simulated_once_when_first_needed_and_stay_with_their_layouts(monkeypatch):
    rows = load_task("sim-rdn", {"samples": 236}).validation
    expected = peaks.compute_log_envelope(1 - np.abs(reflect(rows.designs, LABEL_GHZ)[:, 0]))
    np.testing.assert_allclose(rows.auxiliary["spectrum"].values, expected, atol=0.01)
    monkeypatch.setattr(simulated, "reflect", None)
    reloaded = load_task("sim-rdn", {"samples": 236, "thresholds": [9]}).validation
    assert np.array_equal(reloaded.auxiliary["spectrum"].values, rows.auxiliary["spectrum"].values)


def test_samples_and_thresholds_move_no_layout_to_another_split():
    small = load_task("sim-rdn", {"samples": 590})
    large = load_task("sim-rdn", {"samples": 5900, "thresholds": [10, 7]})
    assert large.name == "sim-rdn-7.03-10.03ghz"
    assert large.classes == ("peak below 7.03 GHz", "peak 7.03 to 10.03 GHz", "peak from 10.03 GHz")
    for split_name, split in small.splits.items():
        assert np.array_equal(large.splits[split_name].designs[: len(split)], split.designs)
    for task in (small, large):
        bands = task.train.auxiliary["band"]
        assert len(set(zip(bands, task.train.labels, strict=True))) == len(set(bands)) > 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": [8.53e9]}, "at most at 12"),
        ({"thresholds": [8.5, 8.51]}, "too close"),
        ({"thresholds": []}, "at least one"),
        ({"thresholds": [2.05]}, "too few rows"),
        ({"samples": 10}, "at least 59"),
        ({"seed": -1}, "seed must be at least 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        load_task("sim-rdn", {"samples": 590} | options)


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("datasets/sim-*.yaml")), ids=lambda p: p.stem)
def test_recipes_load(recipe):
    assert recipe.stem.startswith(load_task(recipe, max_samples=2000).source["name"])


def read_arrays(path):
    with h5py.File(path) as file:
        return {name: array[()] for name, array in file.items()}


def test_a_simulation_file_holds_spectra_and_is_a_task(tmp_path):
    result = data.make(tmp_path / "spectra.h5", samples=120, points=32)
    file = read_arrays(result.path)
    assert np.array_equal(file["layouts"], generate_layouts("rdn", 120, seed=1))
    np.testing.assert_allclose(
        file["reflection"], reflect(file["layouts"], file["frequencies_ghz"]), atol=1e-6
    )
    task = load_task(result.path)
    assert (task.name, task.provenance, task.classes[1]) == ("spectra", "simulated", "peak from 8.53 GHz")
    assert task.grid.symmetries == ("mirror-up-down", "mirror-left-right")
    assert np.array_equal(task.train.labels, compute_authors_peaks(task.train.designs) >= 83)
    absorption = 1 - np.abs(reflect(task.train.designs, file["frequencies_ghz"])[:, 0])
    np.testing.assert_allclose(
        task.train.auxiliary["spectrum"].values, peaks.compute_log_envelope(absorption), atol=0.01
    )
    assert len(load_task(result.path, {"thresholds": [7.5, 9.5]}).classes) == 3


def test_own_layouts_are_simulated_and_labelled_with_their_own_settings(tmp_path):
    layouts = np.random.default_rng(0).integers(0, 2, (40, 8, 8))
    np.save(tmp_path / "own.npy", np.concatenate([layouts, layouts[:, ::-1]]))
    settings = SolverSettings(pixel_mm=2, margin=1, band_ghz=(1, 6))
    data.make(tmp_path / "own.h5", layouts=tmp_path / "own.npy", solver=settings)
    file, task = read_arrays(tmp_path / "own.h5"), load_task(tmp_path / "own.h5")
    np.testing.assert_allclose(
        file["reflection"][:40], reflect(layouts, file["frequencies_ghz"], settings), atol=1e-6
    )
    assert task.grid.shape == (8, 8)
    assert np.array_equal(task.labeller(task.train.designs), task.train.labels)
    assert not np.isin(
        compute_orbit_keys(task.test.designs, task.grid), compute_orbit_keys(task.train.designs, task.grid)
    ).any()


def test_make_resumes_after_an_interrupt(tmp_path, monkeypatch):
    expected = read_arrays(data.make(tmp_path / "uninterrupted.h5", samples=70).path)
    monkeypatch.setattr(simulation_file, "ROWS_PER_SAVE", 16)
    calls = []

    def interrupt_fourth_call(layouts, *args):
        calls.append(len(layouts))
        if len(calls) == 4:
            raise KeyboardInterrupt
        return reflect(layouts, *args)

    monkeypatch.setattr(simulation_file, "reflect", interrupt_fourth_call)
    with pytest.raises(KeyboardInterrupt):
        data.make(tmp_path / "interrupted.h5", samples=70)
    with pytest.raises(InputError, match="only 32 of its 70"):
        load_task(tmp_path / "interrupted.h5")
    assert data.make(tmp_path / "interrupted.h5", samples=70).notes == ["32 rows were already there"]
    assert sum(calls[4:]) == 70 - 32
    np.testing.assert_equal(read_arrays(tmp_path / "interrupted.h5"), expected)


@pytest.mark.slow
def test_make_resumes_after_sigkill(tmp_path):
    path = tmp_path / "killed.h5"
    script = "import sys; from tilenas import data; data.make(sys.argv[1], samples=6000)"

    def read_completed_count():
        with h5py.File(path, locking=False) as file:
            return file["done"][()]

    with subprocess.Popen([sys.executable, "-c", script, path]) as process:
        while process.poll() is None and not (path.exists() and read_completed_count()):
            time.sleep(0.05)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert 0 < read_completed_count() < 6000
    data.make(path, samples=6000)
    np.testing.assert_equal(
        read_arrays(path), read_arrays(data.make(tmp_path / "uninterrupted.h5", samples=6000).path)
    )


def test_make_overwrites_nothing(tmp_path):
    (tmp_path / "notes.h5").write_text("mine")
    data.make(tmp_path / "spectra.h5", samples=5)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name, options, message in [
        ("notes.h5", {}, "was not modified"),
        ("", {}, "is a directory"),
        ("spectra.h5", {"seed": 2}, "other layouts"),
        ("spectra.h5", {"solver": SolverSettings(substrate_mm=2)}, "other solver settings"),
        ("new.h5", {"solver": SolverSettings(margin=0)}, "needs a margin"),
        ("new.h5", {"points": 5000}, "points must be"),
        ("new.h5", {"layouts": tmp_path / "spectra.h5"}, "cannot be combined with layouts"),
    ]:
        with pytest.raises(InputError, match=message):
            data.make(tmp_path / name, samples=5, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_file_from_a_later_version_is_refused(tmp_path):
    with h5py.File(data.make(tmp_path / "spectra.h5", samples=5).path, "r+") as file:
        file.attrs["version"] = 3
    with pytest.raises(InputError, match="has simulation format 3"):
        load_task(tmp_path / "spectra.h5")

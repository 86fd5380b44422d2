"""Users' arrays, in memory and in NumPy, HDF5 and MATLAB files."""

import io
import tracemalloc
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from tilenas.core.symmetry import compute_orbit_keys
from tilenas.datasets import DataOptions, load_task
from tilenas.datasets.user.readers import arrays
from tilenas.datasets.user.tasks import from_arrays
from tilenas.utils.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.integers(2, size=(60, 5, 7), dtype=np.uint8)
Y = np.arange(60) % 3
TEXT_LABELS = np.array(["auxetic", "soft", "très dur"])[Y]
RESPONSE = RNG.random(60)
SPLIT_INDICES = np.repeat([0, 1, 2], [36, 12, 12])
HASH = from_arrays(X, Y).hash


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "CELLS_PER_BLOCK", 500)


def save_npz(directory, **content):
    np.savez(directory / "data.npz", **content)
    return directory / "data.npz"


def save_hdf5(directory, **content):
    with h5py.File(directory / "data.h5", "w") as file:
        file.update(content)
    return directory / "data.h5"


def save_matlab_v5(directory, **content):
    scipy.io.savemat(directory / "data.mat", content, do_compression=True)
    return directory / "data.mat"


def save_matlab_v73(directory, **content):
    """As `save -v7.3` writes: a text header, reversed axes, and a cell array as references."""

    def store(group, name, values, kind):
        group[name] = np.atleast_2d(values).T
        group[name].attrs["MATLAB_class"] = np.bytes_(kind)
        return group[name].ref

    with h5py.File(directory / "data.mat", "w", userblock_size=512) as file:
        cells = file.create_group("#refs#")
        for name, values in content.items():
            if values.dtype.kind == "U":
                codes = [np.array([ord(letter) for letter in word], np.uint16) for word in values]
                references = [store(cells, str(row), code, "char") for row, code in enumerate(codes)]
                store(file, name, np.array(references, h5py.ref_dtype), "cell")
            else:
                store(file, name, values.astype(float), "double")
    with (directory / "data.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return directory / "data.mat"


def get_class_names(task, designs=X):
    """The class name of each design, in whichever split it is."""
    names = {
        design.tobytes(): task.classes[label]
        for split in task.splits.values()
        for design, label in zip(split.designs, split.labels, strict=True)
    }
    return np.array([names[design.tobytes()] for design in designs])


def test_default_split_is_70_15_15_and_preserves_labels():
    task = from_arrays(X, TEXT_LABELS)
    assert (get_class_names(task) == TEXT_LABELS).all()
    assert [len(split) for split in task.splits.values()] == [42, 9, 9]
    assert (task.grid.shape, task.grid.tiles, task.provenance) == ((5, 7), (0, 1), "user")
    assert not task.grid.periodic and not task.grid.symmetries


@pytest.mark.parametrize("save", [save_npz, save_hdf5, save_matlab_v5, save_matlab_v73])
@pytest.mark.parametrize(
    "designs",
    [X, X.astype(bool), X.astype(">i8"), np.asfortranarray(X, float), X.transpose(1, 2, 0), X[..., None]],
    ids=["uint8", "bool", "big-endian", "fortran", "rows-last", "one-channel"],
)
def test_every_container_and_dtype_gives_one_hash(tmp_path, save, designs):
    assert load_task(save(tmp_path, cells=designs, stiff=Y * 1.0, pitch=np.array([2.5]))).hash == HASH


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (save_npz, TEXT_LABELS),
        (save_npz, np.strings.encode(TEXT_LABELS, "utf-8")),
        (save_hdf5, np.array(TEXT_LABELS.tolist(), h5py.string_dtype())),
        (save_matlab_v5, TEXT_LABELS),
        (save_matlab_v5, TEXT_LABELS.astype(object)),
        (save_matlab_v73, TEXT_LABELS),
    ],
)
def test_text_labels_round_trip_in_every_container(tmp_path, save, words):
    assert load_task(save(tmp_path, x=X, y=words)).hash == from_arrays(X, TEXT_LABELS).hash


def test_matlab_structs_and_cell_arrays_of_grids(tmp_path):
    cells = np.empty(60, object)
    cells[:] = list(X)
    assert load_task(save_matlab_v5(tmp_path, study={"cells": cells, "kind": Y})).hash == HASH


@pytest.mark.parametrize("name", ["y.npy", "y.txt"])
def test_labels_are_read_from_a_second_file(tmp_path, name):
    np.save(tmp_path / "x.npy", X)
    (np.save if name == "y.npy" else np.savetxt)(tmp_path / name, Y)
    assert load_task(tmp_path / "x.npy", DataOptions(labels=str(tmp_path / name))).hash == HASH
    (np.save if name == "y.npy" else np.savetxt)(tmp_path / name, Y[:-1])
    with pytest.raises(InputError, match=r"has 60 designs, but .* has 59 labels"):
        load_task(tmp_path / "x.npy", {"labels": str(tmp_path / name)})


def test_equal_labels_in_any_form_give_one_hash():
    for labels in (np.eye(3)[Y], Y.astype(str), Y[:, None], Y.astype(np.float32), pd.Series(Y, dtype=object)):
        assert from_arrays(X, labels).hash == HASH
    assert from_arrays(pd.DataFrame(X.reshape(60, -1)), list(Y), shape=(5, 7)).hash == HASH
    assert from_arrays(X, Y / 10).hash == from_arrays(X, (Y / 10).astype(np.float32)).hash


def test_a_response_is_binned_at_thresholds_or_quantiles():
    task = from_arrays(X, np.stack([Y, RESPONSE], 1), column=1, thresholds=[0.7, 0.3])
    expected = np.where(RESPONSE < 0.3, "below 0.3", np.where(RESPONSE < 0.7, "0.3 to 0.7", "from 0.7"))
    assert (get_class_names(task) == expected).all()
    halves = from_arrays(X, RESPONSE, quantiles=[0.5])
    assert ((get_class_names(halves) == halves.classes[1]) == (np.median(RESPONSE) < RESPONSE)).all()


def test_a_spectrum_becomes_the_max_peak_task(tmp_path):
    ghz, centres = np.linspace(2, 12, 101), 3 + 2 * (np.arange(60) % 4)
    absorbed = 0.9 / (1 + (ghz - centres[:, None]) ** 2)
    path = save_npz(tmp_path, x=X, r=(1 - absorbed) * np.exp(1j * ghz), f=ghz)
    task = load_task(path, {"spectrum": "reflection", "frequencies": "f", "thresholds": [8]})
    assert (get_class_names(task) == np.where(centres < 8, "peak below 8 GHz", "peak from 8 GHz")).all()
    assert from_arrays(X, absorbed, spectrum="peak", frequencies=[2, 12], thresholds=[8]).hash == task.hash
    median = from_arrays(X, absorbed, spectrum="peak", frequencies=[2, 12])
    assert median.classes == ("peak below 7 GHz", "peak from 7 GHz")
    for split in task.splits.values():
        assert np.array_equal(ghz[::4][split.auxiliary["spectrum"].values.argmax(1)] > 8, split.labels)


def test_grey_designs_are_standardised_by_their_training_rows():
    grey = RNG.random((60, 4, 6, 6)) * np.array([1, 10, 100, 0])[:, None, None]
    task = from_arrays(grey, Y)
    assert task.train.designs.dtype == np.float32 and not task.grid.tiles
    assert task.grid.mean == pytest.approx(task.train.designs.mean((0, 2, 3)), rel=1e-5)
    assert task.grid.spread == pytest.approx([*task.train.designs.std((0, 2, 3))[:3], 1], rel=1e-5)
    assert from_arrays(grey.transpose(0, 2, 3, 1), Y).hash == task.hash


def test_a_fraction_in_the_last_block_converts_all_designs_to_float():
    designs = X.astype(float)
    designs[-1, 0, 0] = 0.5
    task = from_arrays(designs, Y)
    assert (get_class_names(task, designs.astype(np.float32)) == Y.astype(str)).all()


def test_few_distinct_integers_are_tiles_by_default():
    tiles = RNG.choice([1, 2, 7], size=(60, 3, 3))
    assert from_arrays(tiles, Y).grid.tiles == (1, 2, 7)
    assert from_arrays(tiles, Y, values="amounts").grid.mean
    many = RNG.integers(30, size=(60, 3, 3))
    assert not from_arrays(many, Y).grid.tiles
    assert len(from_arrays(many, Y, values="tiles").grid.tiles) == 30


def test_duplicates_and_symmetric_copies_get_the_same_split():
    designs = np.concatenate([X, X, X[:, ::-1], np.roll(X, 2, 2)])
    task = from_arrays(designs, np.tile(Y, 4), periodic=True, symmetries=["mirror-up-down", "shift"])
    originals = [{design.tobytes() for design in split.designs} for split in task.splits.values()]
    for design in X:
        copies = {copy.tobytes() for copy in (design, design[::-1], np.roll(design, 2, 1))}
        assert sorted(len(copies & split_designs) for split_designs in originals) == [0, 0, 3]


@pytest.mark.parametrize(
    "content",
    [
        {"x": X, "y": Y, "split": SPLIT_INDICES},
        {"x": X, "y": Y, "Set": np.array(["Train", "val", "test"])[SPLIT_INDICES]},
        {
            "x": X,
            "y": Y,
            "train_idx": np.arange(36),
            "val_idx": np.arange(36, 48),
            "is_test": SPLIT_INDICES == 2,
        },
        *(
            {
                form.format(name, word): values[split_index == SPLIT_INDICES]
                for split_index, word in enumerate(words)
                for name, values in pair
            }
            for form, words, pair in [
                ("{}_{}", ("train", "valid", "test"), (("x", X), ("y", Y))),
                ("{}{}", ("Train", "Validation", "Test"), (("X", X), ("Y", Y))),
                ("{1}/{0}", ("train", "val", "test"), (("cells", X), ("strain", Y))),
            ]
        ),
    ],
)
def test_the_users_own_split_is_kept(tmp_path, content):
    task = load_task(save_npz(tmp_path, **content))
    for split_index, split in enumerate(task.splits.values()):
        assert np.array_equal(split.designs, X[split_index == SPLIT_INDICES]) and np.array_equal(
            split.labels, Y[split_index == SPLIT_INDICES]
        )


def test_a_split_can_be_ignored(tmp_path):
    assert load_task(save_npz(tmp_path, x=X, y=Y, split=SPLIT_INDICES), {"split": "none"}).hash == HASH
    halves = {"x_train": X[:40], "y_train": Y[:40], "x_test": X[40:], "y_test": Y[40:]}
    assert load_task(save_npz(tmp_path, **halves), {"split": "none"}).hash == HASH


def test_validation_comes_from_training_rows_and_copies_of_test_rows_are_dropped(tmp_path, caplog):
    np.savez(tmp_path / "test.npz", x=X[48:], y=Y[48:])
    task = load_task(save_npz(tmp_path, x=X[:51], y=Y[:51]), {"test": str(tmp_path / "test.npz")})
    assert np.array_equal(task.test.designs, X[48:])
    seen = compute_orbit_keys(task.train.join(task.validation).designs, task.grid)
    assert sorted(seen) == sorted(compute_orbit_keys(X[:48], task.grid))
    assert "dropped 3 rows" in caplog.text and "row 48 of y" in caplog.text


def replace_value(array, index, value):
    changed = array.astype(np.result_type(array, np.asarray(value)))
    changed[index] = value
    return changed


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({"x": replace_value(X, (41, 2, 3), np.nan), "y": Y}, {}, r"row 41 of x .* nan in cell \(2, 3\)"),
        ({"x": replace_value(X, (7, 0, 0), 1e300), "y": Y}, {}, r"row 7 of x .* 1e\+300"),
        ({"x": X, "y": replace_value(Y, 9, np.inf)}, {}, "row 9 of y .* inf"),
        ({"x": X, "y": replace_value(TEXT_LABELS, 9, " ")}, {}, "row 9 of y .* no label"),
        ({"x": X, "y": Y[:-1]}, {}, "x is 60x5x7 and y is 59"),
        ({"x": X, "y": Y * 0}, {}, "every label .* is '0'"),
        ({"x": X, "y": replace_value(Y, [13, 20], 5)}, {}, "class '5' .*row 13 of y.* has 2"),
        ({"x": X, "y": replace_value(np.eye(3)[Y], 31, 1)}, {}, "row 31 of y .* exactly one 1"),
        ({"x": X, "y": RESPONSE}, {"target": "classification"}, "continuous response.*--data.quantiles"),
        ({"x": X, "y": np.stack([RESPONSE] * 3, 1)}, {"quantiles": [0.5]}, "3 labels.*--data.column"),
        ({"x": X, "y": RESPONSE}, {"thresholds": [3]}, "no response falls in the class 'from 3'"),
        ({"x": X, "y": TEXT_LABELS}, {"quantiles": [0.5]}, "row 0 of y .* not a finite number"),
        ({"x": X, "y": TEXT_LABELS.astype(object)}, {}, "never unpickled"),
        ({"x": X[:0], "y": Y[:0]}, {}, "is empty"),
        ({"x": X * 0, "y": Y}, {}, "every cell of every design is 0"),
        ({"x": X[:, :2], "y": Y}, {}, "at least 3x3"),
        ({"x": X.reshape(60, -1), "y": Y}, {}, "35 values.*--data.shape"),
        ({"x": np.zeros((60, 4, 4, 8)), "y": Y}, {}, "--data.channels first"),
        ({"x": X}, {}, r"no labels; it holds x \(60x5x7 uint8\); add --data.labels"),
        ({"a": X, "b": X, "y": Y}, {}, r"designs \(a, b\).*--data.designs"),
        ({"x": X, "e": Y, "g": Y}, {}, r"labels \(e, g\).*--data.labels"),
        ({"x": X, "y": Y, "n": 3}, {"designs": "n"}, "n in .* is not grids"),
        ({"x": X, "y": Y}, {"labels": "z"}, "no array 'z'"),
        ({"x": X, "y": Y, "split": replace_value(SPLIT_INDICES, 4, 7)}, {}, "row 4 of split .* '7'"),
        ({"x": X, "y": Y, "split": SPLIT_INDICES}, {"seed": 1}, "seed does not apply"),
        ({"x": X, "y": Y}, {"shape": [7, 5]}, "are 5x7, but --data.shape says 7x5"),
        ({"x": X, "y": Y}, {"channels": "last"}, "no channel axis"),
        ({"x": X, "y": Y}, {"encoding": "cp1252"}, "applies to tables"),
        ({"x": X, "y": Y}, {"frequencies": [2, 12]}, "are classes, without units or frequencies"),
        ({"x": X, "y": Y}, {"column": 1}, "column must be 0 to 0"),
        ({"x": X, "y": Y}, {"k": 3}, "unknown data file setting 'k'"),
    ],
)
def test_invalid_input_raises_a_one_line_error(tmp_path, content, options, message):
    with pytest.raises(InputError, match=message) as caught:
        load_task(save_npz(tmp_path, **content), options)
    assert "\n" not in str(caught.value)


def test_ragged_lists_are_refused_by_row():
    with pytest.raises(InputError, match="row 2 is 4x7, row 0 5x7"):
        from_arrays([X[0], X[1], X[2, :4]], [0, 1, 0])


@pytest.mark.parametrize("save", [save_npz, save_hdf5, save_matlab_v5, save_matlab_v73])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.5, 0.95])
def test_a_truncated_file_is_reported(tmp_path, save, fraction):
    path = save(tmp_path, x=X, y=Y)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated" if fraction else "is empty"):
        load_task(path)


def test_a_truncated_npy_file_reports_the_row(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated in row 58 of 60"):
        load_task(tmp_path / "x.npy", {"labels": str(tmp_path / "y.npy")})


def test_the_size_limit_is_enforced_from_the_header(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": (10**7, 64, 64)}
    )
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match="past the limit"):
        load_task(tmp_path / "huge.npz")


def test_wide_dtypes_are_converted_block_by_block(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CELLS_PER_BLOCK", 1 << 16)
    designs = RNG.integers(2, size=(16_000, 16, 16)).astype(float)
    path = save_npz(tmp_path, x=designs, y=np.arange(len(designs)) % 2)
    tracemalloc.start()
    load_task(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < designs.nbytes / 2


def test_from_arrays_rejects_an_option_that_does_not_apply():
    for option in ("sheet", "samples", "quantile"):
        with pytest.raises(InputError, match=f"unknown from_arrays option '{option}'"):
            from_arrays(X, Y, **{option: 1})


def test_the_source_keeps_a_column_index_as_given(tmp_path):
    np.savetxt(tmp_path / "t.txt", np.c_[Y, X.reshape(60, -1)], "%d")
    task = load_task(tmp_path / "t.txt", {"labels": 0, "shape": "5,7"})
    assert task.source == {"name": str(tmp_path / "t.txt"), "labels": 0, "shape": [5, 7]}
    assert task.hash == HASH


def test_third_party_files_load_unmodified(reference):
    directory = reference / "own_data"
    options = {"labels": str(directory / "physics_vec_single.npy"), "column": 0, "quantiles": [0.5]}
    weave = load_task(directory / "weave_pattern_single.npy", options)
    assert weave.grid.shape == (6, 6) and sum(map(len, weave.splits.values())) == 9000
    assert np.bincount(weave.train.labels) / len(weave.train) == pytest.approx([0.5, 0.5], abs=0.005)
    digits = np.loadtxt(directory / "semeion.data")
    assert (
        load_task(directory / "semeion.data").hash
        == from_arrays(digits[:, :256], digits[:, 256:].argmax(1)).hash
    )
    with pytest.raises(InputError, match=r"no stack of designs.*img \(45x118 uint8\)"):
        load_task(directory / "device1.mat")

"""Inputs that are easy to misread, through the public API."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import tilenas
from tilenas import from_arrays, load_task
from tilenas.predict import predict
from tilenas.utils.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.integers(2, size=(120, 4, 4), dtype=np.uint8)
FLAT = X.reshape(len(X), -1)
Y = X[:, 0, 1].astype(int)
HASH = from_arrays(X, Y).hash
IDS = np.array([f"d{index}" for index in range(len(X))])
ORDER = RNG.permutation(len(X))
PIXELS = pd.DataFrame(FLAT).add_prefix("p")
GHZ = np.linspace(2, 12, 101)
REFLECTION = 1 - 0.9 / (1 + 1j * (GHZ - RNG.uniform(3, 11, (len(X), 1))) / 0.3)
MAGNITUDE = np.abs(REFLECTION)
DECIBELS = 20 * np.log10(MAGNITUDE)
SPECTRUM = {"spectrum": "reflection", "frequencies": [2, 12]}
SPECTRUM_TASK = from_arrays(X, MAGNITUDE, **SPECTRUM)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tilenas.datasets.user.readers.arrays.CELLS_PER_BLOCK", 500)
    monkeypatch.setattr("tilenas.datasets.user.readers.tables.CELLS_PER_BLOCK", 4000)
    np.save("x.npy", X)


def load_arrays(options=None, **arrays):
    np.savez("data.npz", **arrays)
    return load_task("data.npz", options)


def load_table(frame, **options):
    frame.to_csv("data.csv", index=False)
    return load_task("data.csv", options)


def test_decibels_give_the_classes_and_log_envelopes_of_linear_spectra():
    task = load_arrays(SPECTRUM, x=X, s11=DECIBELS)
    assert task.hash == SPECTRUM_TASK.hash
    np.testing.assert_allclose(
        task.train.auxiliary["spectrum"].values, SPECTRUM_TASK.train.auxiliary["spectrum"].values, atol=0.01
    )
    linear, decibels = (from_arrays(X, values, spectrum="peak") for values in (MAGNITUDE, DECIBELS))
    np.testing.assert_allclose(
        decibels.train.auxiliary["spectrum"].values, linear.train.auxiliary["spectrum"].values, atol=0.01
    )


def test_the_scale_is_inferred_once_for_the_whole_file():
    decibels = DECIBELS.copy()
    decibels[:20] = decibels[:20] / 100 + 0.05  # whole blocks that resemble signed amplitudes
    decibels[50, decibels[50].argmin()] = -np.inf
    assert load_arrays(SPECTRUM, x=X, s11=decibels).hash == SPECTRUM_TASK.hash


def test_an_ambiguous_scale_requires_the_scale_option():
    for values, scale in ((DECIBELS / 25, "decibels"), (-MAGNITUDE, "linear"), (-DECIBELS, "return-loss")):
        with pytest.raises(InputError, match=r"--data\.scale"):
            from_arrays(X, values, **SPECTRUM)
        assert from_arrays(X, values, scale=scale, **SPECTRUM).hash == SPECTRUM_TASK.hash
    for values in (MAGNITUDE * RNG.choice([-1, 1], MAGNITUDE.shape), 100 * MAGNITUDE):
        assert from_arrays(X, values, **SPECTRUM).hash == SPECTRUM_TASK.hash


def test_real_spectra_have_the_same_classes_in_decibels(reference):
    path = reference / "metasurface" / "sutd_cst_rows.npz"
    options = {"labels": "abs_rxx", "spectrum": "reflection", "frequencies": "2,12", "thresholds": [8.53]}
    arrays = dict(np.load(path))
    arrays["abs_rxx"] = 20 * np.log10(arrays["abs_rxx"])
    assert load_arrays(options, **arrays).hash == load_task(path, options).hash


@pytest.mark.parametrize("frequencies", ["f", "12,2", "f.npy", "f.csv"])
def test_frequencies_may_descend_be_in_hertz_or_be_in_a_file(frequencies):
    hertz = GHZ[::-1] * 1e9
    np.save("f.npy", hertz)
    pd.DataFrame({"frequency": hertz}).to_csv("f.csv")
    task = load_arrays(SPECTRUM | {"frequencies": frequencies}, x=X, y=MAGNITUDE[:, ::-1], f=hertz)
    assert task.hash == SPECTRUM_TASK.hash


def test_real_and_imaginary_parts_make_one_spectrum():
    scipy.io.savemat("parts.mat", {"pattern": X, "real": REFLECTION.real, "imag": REFLECTION.imag})
    assert load_task("parts.mat", SPECTRUM | {"labels": "real,imag"}).hash == SPECTRUM_TASK.hash
    components = [
        pd.DataFrame(REFLECTION.real).add_prefix("re"),
        pd.DataFrame(REFLECTION.imag).add_prefix("im"),
    ]
    task = load_table(pd.concat([PIXELS, *components], axis=1), labels="re*,im*", **SPECTRUM)
    assert task.hash == SPECTRUM_TASK.hash


@pytest.mark.parametrize("pattern", ["{0.real:.9f}{0.imag:+.9f}i", "{0}"])
def test_a_table_may_hold_complex_numbers(tmp_path, pattern):
    (tmp_path / "y.csv").write_text("\n".join(",".join(map(pattern.format, row)) for row in REFLECTION))
    assert load_task("x.npy", SPECTRUM | {"labels": "y.csv"}).hash == SPECTRUM_TASK.hash


@pytest.mark.parametrize("index", [False, True])
def test_a_header_of_frequencies_is_the_frequency_axis(index):
    pd.DataFrame(MAGNITUDE, columns=GHZ.round(1)).to_csv("y.csv", index=index)
    assert load_task("x.npy", {"labels": "y.csv", "spectrum": "reflection"}).hash == SPECTRUM_TASK.hash


def test_an_unnamed_series_is_a_labels_file():
    pd.Series(Y).to_csv("y.csv")
    assert load_task("x.npy", {"labels": "y.csv"}).hash == HASH


@pytest.mark.parametrize("designs", ["x.csv", "x.npz"])
@pytest.mark.parametrize("labels", ["y.csv", "y.npz"])
@pytest.mark.parametrize("names", [Y, np.array(["soft", "stiff"])[Y]], ids=["numbers", "text"])
def test_two_files_are_joined_by_id(designs, labels, names):
    PIXELS.assign(id=IDS).to_csv("x.csv")
    np.savez("x.npz", x=X, ids=IDS)
    pd.DataFrame({"id": IDS[ORDER], "label": names[ORDER]}).to_csv("y.csv", index=False)
    np.savez("y.npz", id=IDS[ORDER], stiffness=names[ORDER])
    assert load_task(designs, {"labels": labels}).hash == from_arrays(X, names).hash


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (IDS[:-1], "y.csv lacks the ids 'd119'"),
        (np.append(IDS, "extra"), "x.csv lacks the ids 'extra'"),
        (np.append(IDS[1:], "d7"), "y.csv repeats the ids 'd7'"),
    ],
)
def test_missing_and_repeated_ids_are_reported(ids, message):
    PIXELS.assign(id=IDS).to_csv("x.csv", index=False)
    pd.DataFrame({"id": ids, "label": np.resize(Y, len(ids))}).to_csv("y.csv", index=False)
    with pytest.raises(InputError, match=message):
        load_task("x.csv", {"labels": "y.csv"})


def test_shuffled_row_numbers_in_one_file_require_the_ids_option():
    pd.DataFrame({"id": ORDER, "label": Y[ORDER]}).to_csv("y.csv", index=False)
    with pytest.raises(InputError, match=r"--data\.ids id .* --data\.ids none"):
        load_task("x.npy", {"labels": "y.csv"})
    assert load_task("x.npy", {"labels": "y.csv", "ids": "id"}).hash == HASH
    assert load_task("x.npy", {"labels": "y.csv", "ids": "none"}).hash == from_arrays(X, Y[ORDER]).hash


def test_pandas_objects_in_different_orders_are_refused():
    with pytest.raises(InputError, match=r"labels\.loc\[designs\.index\]"):
        from_arrays(PIXELS, pd.Series(Y).iloc[ORDER])


@pytest.mark.parametrize(
    "axis", [(0, 0.25, 0.5, 0.75), (-2, -1, 0, 1), (-0.5, -0.25, 0, 0.25), (0, 5e-7, 1e-6, 2e-6)]
)
def test_coordinates_in_column_names_sort_as_numbers(axis):
    frame = PIXELS.set_axis([f"x{row:g}_y{column:g}" for row in axis for column in axis], axis=1)
    assert load_table(frame[sorted(frame)].assign(label=Y)).hash == HASH
    assert from_arrays(frame[sorted(frame)], Y).hash == HASH


@pytest.mark.parametrize("pattern", ["p{2}", "pixel-{2}", "p{0}.{1}", "p{0}-{1}", "({0},{1})"])
def test_data_frames_order_their_columns_as_tables_do(pattern):
    designs = RNG.integers(2, size=(len(X), 12, 12))
    names = [pattern.format(*divmod(index, 12), index) for index in range(144)]
    frame = pd.DataFrame(designs.reshape(len(X), -1), columns=names)[sorted(names)]
    assert (
        from_arrays(frame, Y).hash == load_table(frame.assign(label=Y)).hash == from_arrays(designs, Y).hash
    )


def test_the_row_axis_may_be_last_when_the_spectra_match_both_ends():
    spectra = np.eye(4)[2 * Y + 1]
    options, expected = {"spectrum": "peak"}, from_arrays(X, spectra, spectrum="peak").hash
    scipy.io.savemat("last.mat", {"patterns": X.transpose(1, 2, 0), "spectra": spectra})
    assert load_task("last.mat", options).hash == expected
    np.save("y.npy", spectra.T)
    options |= {"labels": "y.npy"}
    with pytest.raises(InputError, match=r"4 designs of 4x120 or .*; add --data\.shape"):
        load_task("last.mat", options)
    assert load_task("last.mat", options | {"shape": [4, 4]}).hash == expected


ROWS = np.arange(len(X))


@pytest.mark.parametrize(
    ("masks", "options"),
    [
        ({"is_test": ROWS >= 100}, {}),
        ({"is_test": (ROWS >= 100) * 1}, {"split": "is_test"}),
        ({"isTrain": ROWS < 100}, {}),
        ({"train": ROWS < 80, "is_val": (ROWS >= 80) & (ROWS < 100), "test_mask": ROWS >= 100}, {}),
    ],
)
def test_mask_columns_are_a_split(masks, options):
    assert np.array_equal(load_table(PIXELS.assign(stiffness=Y, **masks), **options).test.designs, X[100:])
    assert np.array_equal(load_arrays(options, x=X, y=Y, **masks).test.designs, X[100:])
    pd.DataFrame({"stiffness": Y} | masks).to_csv("y.csv", index=False)
    assert np.array_equal(load_task("x.npy", options | {"labels": "y.csv"}).test.designs, X[100:])


def test_a_column_named_valid_is_the_label_or_requires_the_split_option():
    assert load_table(PIXELS.assign(is_valid=Y)).hash == HASH
    with pytest.raises(InputError, match=r"--data\.split is_valid or --data\.split none"):
        load_table(PIXELS.assign(label=Y, is_valid=ROWS >= 100))


@pytest.mark.parametrize("options", [{}, {"designs": "X"}, {"designs": "X", "labels": "y"}])
def test_unsuffixed_arrays_are_the_training_split_if_test_arrays_exist(options):
    task = load_arrays(options, X=X[:100], y=Y[:100], X_test=X[100:], y_test=Y[100:])
    assert np.array_equal(task.test.designs, X[100:])


def test_byte_strings_need_their_encoding():
    names = np.array(["é", "a"])[Y]
    encoded = np.strings.encode(names, "cp1252")
    np.savez("data.npz", x=X, y=encoded)
    with h5py.File("data.h5", "w") as file:
        file.update(x=X, y=encoded)
    pd.DataFrame({"label": names}).to_csv("y.csv", index=False, encoding="cp1252")
    for path, options in (("data.npz", {}), ("data.h5", {}), ("x.npy", {"labels": "y.csv"})):
        with pytest.raises(InputError, match=r"--data\.encoding"):
            load_task(path, options)
        assert load_task(path, options | {"encoding": "cp1252"}).hash == from_arrays(X, names).hash


@pytest.mark.parametrize(("separator", "label"), [("   ", "Band gap (Hz)"), (" ", "Gap (Hz)")])
def test_a_comsol_header_may_have_spaces_in_names(separator, label):
    header = "Model: a.mph\n" + separator.join([*PIXELS, label])
    np.savetxt("comsol.txt", np.c_[FLAT, Y], "%d", "   ", header=header, comments="% ")
    assert load_task("comsol.txt").hash == HASH


def test_sparse_matrices_are_read():
    matrix = scipy.sparse.csc_matrix(FLAT * 1.0)
    scipy.io.savemat("old.mat", {"X": matrix, "y": Y[:, None]})
    with h5py.File("new.mat", "w") as file:
        file.update({"X/data": matrix.data, "X/ir": matrix.indices, "X/jc": matrix.indptr, "y": Y})
        file["X"].attrs["MATLAB_sparse"] = len(X)
    scipy.sparse.save_npz("x.npz", matrix)
    np.save("y.npy", Y)
    tasks = [load_task("old.mat"), load_task("new.mat"), load_task("x.npz", {"labels": "y.npy"})]
    assert {task.hash for task in tasks} == {from_arrays(matrix, Y).hash} == {HASH}


def test_a_struct_array_is_read():
    structs = np.zeros((1, len(X)), [("pattern", "O"), ("label", "O")])
    for index in ROWS:
        structs[0, index] = X[index], Y[index]
    scipy.io.savemat("structs.mat", {"data": structs})
    assert load_task("structs.mat").hash == HASH


def test_octave_text_is_refused_with_advice(tmp_path):
    (tmp_path / "octave.mat").write_text("# Created by Octave 9\n# name: X\n# type: scalar\n1\n")
    with pytest.raises(InputError, match="save -v7"):
        load_task("octave.mat")


@pytest.fixture
def train(tiny_budget):
    return lambda task, **data: next(iter(tilenas.train(task, "forest", data=data, budget=tiny_budget)))


def test_an_ambiguous_label_column_follows_training_or_requires_the_labels_option(train):
    np.savetxt("first.csv", np.c_[Y, FLAT], "%d", ",")
    np.savetxt("last.csv", np.c_[FLAT, Y], "%d", ",")
    run = train(from_arrays(X, Y))
    with pytest.raises(InputError, match=r"--data\.labels 0 or --data\.labels -1"):
        predict(run, "first.csv")
    assert predict(run, "first.csv", data={"labels": "0"}).read_text() == predict(run, "x.npy").read_text()
    run = train("last.csv")
    assert predict(run, "last.csv").read_text() == predict(run, "x.npy").read_text()


GREY = RNG.integers(256, size=X.shape)


@pytest.mark.parametrize(
    ("trained", "values", "new", "message"),
    [
        (2.0 * X - 1, None, X, "expected -1, 1"),
        (255 * X, "amounts", X, "scale of 0 to 255"),
        (GREY / 255, None, GREY, "scale of 0 to 1"),
    ],
)
def test_values_in_another_encoding_are_refused(train, trained, values, new, message):
    run = train(from_arrays(trained, Y, values=values))
    np.save("new.npy", new)
    with pytest.raises(InputError, match=message):
        predict(run, "new.npy")
    model = tilenas.load_model(run)
    with pytest.raises(InputError):
        model.predict(new)
    assert len(model.predict(trained)) == len(X)


def test_grey_designs_with_few_levels_accept_other_levels():
    for task in (from_arrays(GREY // 52 / 4, Y), from_arrays(X, Y, values="amounts")):
        assert not task.grid.find_invalid_values(GREY / 250).any()

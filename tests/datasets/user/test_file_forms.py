"""Image directories, workbooks, Parquet, compressed tables and channel files, through the public API."""

import gzip
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tilenas
from tilenas import from_arrays, load_task
from tilenas.predict import predict
from tilenas.utils.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.integers(2, size=(120, 4, 4), dtype=np.uint8)
SECOND = RNG.integers(2, size=X.shape, dtype=np.uint8)
Y = np.repeat(["soft", "stiff"], 60)
HASH = from_arrays(X, Y).hash
ORDER = RNG.permutation(len(X))
TABLE = pd.DataFrame(X.reshape(len(X), -1)).add_prefix("p").assign(label=Y)
WRITERS = {
    "t.xlsx": pd.DataFrame.to_excel,
    "t.parquet": pd.DataFrame.to_parquet,
    "t.csv.gz": pd.DataFrame.to_csv,
    "t.zip": pd.DataFrame.to_csv,
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_images(designs, subdirectories=("",), mode=None):
    for index, (design, subdirectory) in enumerate(
        zip(designs, np.resize(subdirectories, len(designs)), strict=True)
    ):
        path = Path("images", subdirectory, f"{index}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(design).convert(mode).save(path)


@pytest.mark.parametrize("name", WRITERS)
def test_every_table_form_holds_designs_or_labels(name):
    WRITERS[name](TABLE, name)
    task = load_task(name)
    assert (task.name, task.hash) == ("t", HASH)
    np.savez("x.npz", x=X, id=np.arange(len(X)))
    WRITERS[name](pd.DataFrame({"id": ORDER, "stiffness": Y[ORDER]}), name)
    assert load_task("x.npz", {"labels": name}).hash == HASH


@pytest.mark.parametrize("name", WRITERS)
def test_a_corrupt_table_or_an_empty_cell_is_reported(name):
    WRITERS[name](TABLE.assign(p3=TABLE.p3.where(TABLE.index != 110)), name)
    with pytest.raises(InputError, match=r"(row|line) 11\d of .* no value in column p3"):
        load_task(name)
    Path(name).write_bytes(Path(name).read_bytes()[:-60])
    with pytest.raises(InputError, match="truncated, corrupt"):
        load_task(name)


def test_grey_values_round_trip_in_binary_tables():
    grey = RNG.normal(size=(len(X), 16)).astype(np.float32)
    for name, write in WRITERS.items():
        write(pd.DataFrame(grey).add_prefix("p").assign(label=Y), name)
        assert load_task(name).hash == from_arrays(grey, Y).hash


def test_a_parquet_column_may_hold_whole_designs():
    for designs in (X, X.reshape(len(X), -1)):
        pd.DataFrame({"design": designs.tolist(), "label": Y}).to_parquet("t.parquet")
        assert load_task("t.parquet").hash == HASH


def test_several_sheets_require_the_sheet_option():
    with pd.ExcelWriter("t.xlsx") as writer:
        TABLE[:5].to_excel(writer, sheet_name="Draft")
        TABLE.to_excel(writer, sheet_name="Final")
    with pytest.raises(InputError, match=r"Draft, Final; .* --data\.sheet"):
        load_task("t.xlsx")
    assert load_task("t.xlsx", {"sheet": "final"}).hash == HASH


def test_a_zip_must_hold_one_table():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("a.csv", TABLE.to_csv())
        archive.writestr("__MACOSX/._a.csv", "metadata")
    assert load_task("t.zip").hash == HASH
    with zipfile.ZipFile("t.zip", "a") as archive:
        archive.writestr("b.csv", "1")
    with pytest.raises(InputError, match=r"one table, got a\.csv, b\.csv"):
        load_task("t.zip")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.zip", "t.xlsx"])
def test_a_decompression_bomb_is_refused(monkeypatch, name):
    monkeypatch.setattr("tilenas.datasets.user.readers.compression.UNCHECKED_BYTES", 2**20)
    content = b"0," * 2**21
    if name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(content))
    else:
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("t.csv", content)
    with pytest.raises(InputError, match="past the limit"):
        load_task(name)


@pytest.mark.parametrize("side", [5000, 100_000])
def test_an_oversized_image_header_is_refused(side):
    write_images(X[:1], ["soft"])
    path = Path("images/soft/0.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(InputError, match="past the limit"):
        load_task("images")


@pytest.mark.parametrize(("mode", "maximum"), [("1", 1), ("L", 255), ("P", 255), ("RGBA", 255)])
def test_subdirectories_name_the_classes_of_images(mode, maximum):
    write_images(255 * X, Y, mode)
    assert load_task("images").hash == from_arrays(maximum * X, Y).hash


def test_colour_images_keep_their_channels_and_split_directories():
    colour = RNG.integers(256, size=(len(X), 4, 5, 3), dtype=np.uint8)
    write_images(colour, [f"{'train' if row % 4 else 'test'}/{label}" for row, label in enumerate(Y)])
    assert np.array_equal(load_task("images").test.designs, colour[::4].transpose(0, 3, 1, 2))


@pytest.mark.parametrize(("pattern", "header"), [("{}.png", True), ("images/{}.png", False), ("{}", True)])
def test_images_are_joined_with_a_labels_table_by_name(pattern, header):
    write_images(X)
    labels = pd.DataFrame({"file": map(pattern.format, ORDER), "label": Y[ORDER]})
    labels.to_csv("y.csv", index=False, header=header)
    assert load_task("images", {"labels": "y.csv"}).hash == HASH


def test_images_without_usable_labels_are_refused():
    write_images(X)
    with pytest.raises(InputError, match="class subdirectory"):
        load_task("images")
    np.save("y.npy", Y)
    with pytest.raises(InputError, match="no column of file names"):
        load_task("images", {"labels": "y.npy"})
    assert load_task("images", {"labels": "y.npy", "ids": "none"}).hash == HASH
    Image.new("L", (5, 4)).save("images/7.png")
    with pytest.raises(InputError, match=r"7\.png is 4x5, but .* is 4x4"):
        load_task("images", {"labels": "y.npy", "ids": "none"})


def test_channels_may_be_in_two_files():
    expected = from_arrays(np.stack([X, SECOND], 1), Y).hash
    np.savez("a.npz", x=X, y=Y, id=np.arange(len(X)))
    np.save("b.npy", SECOND)
    pd.DataFrame(SECOND.reshape(len(X), -1)).add_prefix("p").rename_axis("id").iloc[ORDER].to_csv("b.csv")
    for name in ("b.npy", "b.csv"):
        assert load_task("a.npz", {"channel_files": name}).hash == expected
    np.save("b.npy", SECOND[1:])
    with pytest.raises(InputError, match=r"119 designs of 4x4, but a\.npz has 120"):
        load_task("a.npz", {"channel_files": "b.npy"})


def test_predict_names_images_and_overwrites_no_input(tiny_budget):
    write_images(X)
    np.save("b.npy", SECOND)
    [run] = tilenas.train(from_arrays(np.stack([X, SECOND], 1), Y), "forest", budget=tiny_budget)
    data = {"channel_files": ["b.npy"]}
    table = pd.read_csv(predict(run, "images", data=data))
    assert table.file.tolist() == [f"{index}.png" for index in range(len(X))]
    expected = tilenas.load_model(run).predict_proba(np.stack([X, SECOND], 1))
    np.testing.assert_allclose(table["p(soft)"], expected[:, 0], atol=1e-6)
    for out in ("b.npy", "images/3.png"):
        with pytest.raises(InputError, match="choose another --out"):
            predict(run, "images", data=data, out=out)

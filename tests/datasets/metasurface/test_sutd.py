"""The real files are not available, so these tests write their own in the documented layouts."""

import http.server
import shutil
import threading
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tilenas import data
from tilenas.datasets import load_task
from tilenas.datasets.metasurface import download, sutd, sutd_files, sutd_links
from tilenas.datasets.metasurface.layouts import generate_layouts
from tilenas.physics import reflect
from tilenas.utils import progress
from tilenas.utils.errors import InputError

LABEL_INDICES = np.linspace(0, 1000, 128).astype(int)
ROW_COUNT, TEST_ROW_COUNT = 150, 30


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILENAS_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def samples():
    layouts = generate_layouts("rdn", ROW_COUNT, seed=7)
    return layouts, reflect(layouts, np.linspace(2, 12, 1001))


def compute_authors_peaks(curves):
    return np.round(1 - abs(curves[:, 0]), 3)[:, LABEL_INDICES].argmax(-1)


def to_stored_layouts(layouts, family):
    return (1 - layouts[:, ::-1] if family == "RDN" else layouts).reshape(-1, 256)


def write_shard(root, number, images, curves):
    directory = root / "full_data_list" / f"Data_{number:03}"
    directory.mkdir(parents=True)
    np.save(directory / f"Integrate_image_{number}.npy", images)
    np.save(directory / f"Integrate_curve_{number}.npy", curves)


def write_full(root, layouts, curves, family="RDN"):
    release_directory = root / f"{family}DATASET"
    for number, rows in enumerate(np.array_split(np.arange(len(layouts)), 3), 1):
        images = to_stored_layouts(layouts[rows], family).astype(np.int64 if number == 2 else np.uint8)
        write_shard(release_directory / release_directory.name, number, images, curves[rows])
    return release_directory


def write_compact(root, layouts, curves, family="RDN", name="B1NES128"):
    directory = root / f"{family}DATASET.{name}"
    directory.mkdir(parents=True)
    absorption = (1 - abs(curves[:, :1]))[:, :, slice(None) if name == "B1NES1001" else LABEL_INDICES]
    for split, rows in (("train", slice(-TEST_ROW_COUNT)), ("test", slice(-TEST_ROW_COUNT, None))):
        count = len(layouts[rows])
        np.save(
            directory / f"{split}_imagedata_{count}.npy",
            to_stored_layouts(layouts[rows], family).astype(float),
        )
        np.save(directory / f"{split}_curvedata_{count}.npy", np.asfortranarray(absorption[rows]))
        np.save(directory / f"{split}_curvedata_{count}.feat.onehot.npy", np.zeros(count))
    return directory


def write_compact_1001(root, *samples):
    return write_compact(root, *samples, name="B1NES1001")


def create_zip(directory):
    return Path(
        shutil.make_archive(str(directory.parent / "download"), "zip", directory.parent, directory.name)
    )


def get_labels_by_layout(task):
    splits = task.splits.values()
    return {x.tobytes(): y for split in splits for x, y in zip(split.designs, split.labels, strict=True)}


@pytest.mark.parametrize("pack", [Path, create_zip])
@pytest.mark.parametrize("write", [write_full, write_compact, write_compact_1001])
def test_every_format_gives_true_layouts_and_the_authors_labels(tmp_path, samples, write, pack):
    layouts, curves = samples
    task = load_task("sutd-rdn", {"source": str(pack(write(tmp_path, layouts, curves)))})
    assert get_labels_by_layout(task) == dict(
        zip(map(bytes, layouts), compute_authors_peaks(curves) >= 83, strict=True)
    )
    assert (task.name, task.provenance, task.labeller) == ("sutd-rdn", "published", None)
    assert task.grid.symmetries == ("mirror-up-down", "mirror-left-right")
    assert write is write_full or np.array_equal(task.test.designs, layouts[-TEST_ROW_COUNT:])
    assert np.mean((task.train.auxiliary["spectrum"].values.argmax(1) > 20) == task.train.labels) > 0.9


@pytest.mark.parametrize("write", [write_full, write_compact])
def test_a_regression_keeps_each_spectrum_with_its_layout(tmp_path, samples, write):
    layouts, curves = samples
    options = {"source": str(write(tmp_path, layouts, curves)), "target": "regression"}
    spectra = get_labels_by_layout(load_task("sutd-rdn", options))
    expected = curves[:, :, LABEL_INDICES]
    np.testing.assert_allclose([spectra[bytes(x)] for x in layouts], 1 - abs(expected[:, 0]), atol=1e-3)
    if write is write_compact:
        with pytest.raises(InputError, match="full"):
            load_task("sutd-rdn", options | {"quantity": "reflection"})
        return
    spectra = get_labels_by_layout(load_task("sutd-rdn", options | {"quantity": "reflection"}))
    parts = np.reshape([spectra[bytes(x)] for x in layouts], (-1, 2, 2, 128))
    np.testing.assert_allclose(parts[:, :, 0] + 1j * parts[:, :, 1], expected, atol=1e-3)


def test_peaks_are_compared_after_rounding(tmp_path):
    curves = np.ones((2, 2, 1001), complex)
    curves[:, 0, LABEL_INDICES[10]] = 0.5
    curves[:, 0, LABEL_INDICES[100]] = [0.4996j, 0.4994j]
    curves[:, 0, LABEL_INDICES[50] + 1] = curves[:, 1, LABEL_INDICES[60]] = 0
    write_shard(tmp_path, 1, np.zeros((2, 256), np.uint8), curves)
    assert sutd_files.read_release(tmp_path, "plg").peaks.tolist() == [10, 100]


def test_the_exceptional_rdn_rows_stay_as_stored_and_one_shard_is_held_at_a_time(tmp_path):
    curves = np.ones((1000, 2, 1001), np.complex64)
    for number in (81, 82, 83, 84, 88):
        write_shard(tmp_path, number, np.ones((1000, 256), np.uint8), curves)
    tracemalloc.start()
    layouts = sutd_files.read_release(tmp_path, "rdn").layouts
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.flatnonzero(layouts.all((1, 2))).tolist() == [*range(816, 2904), *range(4000, 4125)]
    assert peak < 1.9 * curves.nbytes


def test_other_families_are_not_inverted_and_are_cut_at_the_training_median(tmp_path, samples):
    layouts, curves = samples
    write_compact(tmp_path, layouts, curves, "PTN")
    write_full(tmp_path, 1 - layouts, curves, "PLG")
    task = load_task("sutd-ptn", {"source": str(tmp_path)})
    assert set(get_labels_by_layout(task)) == set(map(bytes, layouts))
    assert task.train.join(task.validation).labels.mean() == pytest.approx(0.5, abs=0.02)
    finer = load_task("sutd-ptn", {"source": str(tmp_path), "thresholds": [7.5, 9]})
    assert len(finer.classes) == 3
    assert np.array_equal(finer.validation.designs, task.validation.designs)
    with pytest.raises(InputError, match="holds no RDN data"):
        load_task("sutd-rdn", {"source": str(tmp_path)})


def test_a_mirror_image_of_a_test_row_is_not_trained_on(tmp_path, samples):
    layouts, curves = (array.copy() for array in samples)
    layouts[0], curves[0] = layouts[-1, :, ::-1], curves[-1]
    task = load_task("sutd-rdn", {"source": str(write_compact(tmp_path, layouts, curves))})
    assert set(get_labels_by_layout(task)) == set(map(bytes, layouts[1:]))


def test_changed_files_are_read_again(tmp_path, samples):
    directory = write_compact(tmp_path, *samples)
    before = sutd_files.read_release(directory, "rdn").layouts
    np.save(directory / "test_imagedata_30.npy", np.zeros((30, 256), np.uint8))
    assert np.ptp(before[-1]) == 1
    assert np.ptp(sutd_files.read_release(directory, "rdn").layouts[-1]) == 0


def test_counts_are_compared_with_the_published_ones():
    peak_indices = np.repeat([83, 82, 84, 83, 0], [55_363, 52_637, 1_508, 39, 1_453])
    release = sutd_files.Release(None, None, peak_indices, np.arange(111_000) >= 108_000)
    rows, train, test, papers_cut = sutd.compare_with_paper("rdn", release)
    assert rows == "rows: 111,000, as published"
    assert "55,363 (-1 on the published 55,364)" in train
    assert "1,547 (+39 on the published 1,508)" in test
    assert "1,508, as published; below it: 1,492, as published" in papers_cut


def test_without_the_files_the_task_says_how_to_get_them():
    with pytest.raises(InputError, match="tilenas data fetch sutd-plr"):
        load_task("sutd-plr")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("test_curvedata_30.npy", Path.unlink, "1 test image files and 0 curve files"),
        ("test_curvedata_30.npy", lambda path: path.write_bytes(path.read_bytes()[:900]), "truncated"),
        ("test_curvedata_30.npy", lambda path: np.save(path, np.zeros((30, 1, 32))), "128 or 1001"),
        ("test_curvedata_30.npy", lambda path: np.save(path, np.full((30, 1, 128), np.nan)), "not finite"),
        ("test_imagedata_30.npy", lambda path: np.save(path, np.zeros((29, 256))), "30 rows of 256"),
        ("test_imagedata_30.npy", lambda path: np.save(path, np.full((30, 256), 2)), "only 0 and 1"),
        ("test_imagedata_30.npy", lambda path: np.save(path, np.array([{}])), "allow_pickle"),
    ],
)
def test_damaged_files_are_named(tmp_path, samples, name, damage, message):
    directory = write_compact(tmp_path, *samples)
    damage(directory / name)
    with pytest.raises(InputError, match=message):
        load_task("sutd-rdn", {"source": str(directory)})


@pytest.mark.parametrize("name", ["B2NES128", "B1NES128.751to1001"])
def test_releases_of_other_curves_are_refused(tmp_path, samples, name):
    with pytest.raises(InputError, match="holds no RDN data"):
        load_task("sutd-rdn", {"source": str(write_compact(tmp_path, *samples, name=name))})


def test_show_distinguishes_correct_from_transposed_layouts(tmp_path, samples):
    layouts, curves = samples
    errors = []
    for name, metal in (("right", layouts), ("wrong", layouts.swapaxes(1, 2))):
        options = {"source": str(write_compact(tmp_path / name, metal, curves))}
        summary = data.show("sutd-rdn", data=options, out=tmp_path / "rows.svg", per_class=2)
        errors.append(float(summary.notes[-1].split()[-2]))
    assert errors[0] == 0 < 0.03 < errors[1]
    assert "stored" in summary.picture.read_text()


@pytest.fixture
def server(monkeypatch):
    """A loopback server that sends the queued (status, announced length, body) replies in turn."""
    replies = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, length, body = replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "INITIAL_BACKOFF_SECONDS", 0)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(
            sutd_links, "get_download_url", lambda *_: f"http://127.0.0.1:{http_server.server_port}/data.zip"
        )
        yield replies
        http_server.shutdown()


def build_reply(body, fault=None):
    page = b"\n<!DOCTYPE html><html>Too many downloads</html>"
    return {
        None: (200, len(body), body),
        "truncated": (200, len(body), body[:1000]),
        "corrupt": (200, len(body), body[:-5000] + bytes(100) + body[-4900:]),
        "web page": (200, len(page), page),
        "busy": (503, 0, b""),
    }[fault]


@pytest.mark.parametrize(("release", "write"), [("compact", write_compact), ("full", write_full)])
def test_fetch_retries_until_it_has_an_intact_zip(tmp_path, samples, server, monkeypatch, release, write):
    body, bars = create_zip(write(tmp_path, *samples)).read_bytes(), []

    @contextmanager
    def record_progress(description, total, done):
        bars.append([description, total, steps := []])
        yield steps.append

    monkeypatch.setattr(progress, "_display", record_progress)
    server += [build_reply(body, fault) for fault in ("busy", "web page", "corrupt", "truncated", None)]
    result = data.fetch("sutd-rdn", release=release, retries=4)
    assert (result.path.read_bytes() == body, result.rows, server) == (True, ROW_COUNT, [])
    _, total, steps = [bar for bar in bars if bar[0].startswith("downloading")][-1]
    assert total == sum(steps) == len(body)

    assert data.fetch("sutd-rdn", release=release, retries=0).path == result.path
    assert len(get_labels_by_layout(load_task("sutd-rdn"))) == ROW_COUNT
    assert [row.task for row in data.list_tasks() if row.availability == "fetched"] == ["sutd-rdn"]


@pytest.mark.parametrize("release", ["compact", "full"])
@pytest.mark.parametrize("fault", ["truncated", "corrupt", "web page"])
def test_a_bad_download_is_never_stored(tmp_path, samples, server, release, fault):
    server += [build_reply(create_zip(write_compact(tmp_path, *samples)).read_bytes(), fault)] * 2
    with pytest.raises(
        InputError, match=f"could not download.*{'web page' * (fault == 'web page')}"
    ) as error:
        data.fetch("sutd-rdn", release=release, retries=1)
    assert "\n" not in str(error.value)
    assert not server
    assert sutd_links.find_fetched_archive("rdn") is None


def test_a_zip_of_something_else_is_not_kept(tmp_path, samples, server):
    server.append(build_reply(create_zip(write_compact(tmp_path, *samples, "PLG")).read_bytes()))
    with pytest.raises(InputError, match="holds no RDN data"):
        data.fetch("sutd-rdn")
    assert sutd_links.find_fetched_archive("rdn") is None


def test_another_checksum_is_only_a_warning(tmp_path, samples, server, caplog):
    server.append(build_reply(create_zip(write_compact(tmp_path, *samples)).read_bytes()))
    assert data.fetch("sutd-rdn", url=sutd_links.get_download_url()).rows == ROW_COUNT
    assert "checksum" in caplog.text

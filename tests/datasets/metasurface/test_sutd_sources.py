"""SUTD-PRCM sources: upright rows of compact RDN, linked shards, and servers without Range support."""

import hashlib
import http.server
import logging
import shutil
import threading

import numpy as np
import pytest

from tilenas import data
from tilenas.datasets import load_task
from tilenas.datasets.cache import load_or_generate_arrays
from tilenas.datasets.metasurface import download, sutd, sutd_files
from tilenas.datasets.metasurface.layouts import generate_layouts
from tilenas.physics import SolverSettings, reflect
from tilenas.utils.errors import InputError

LABEL_GHZ = np.linspace(2, 12, 1001)[np.linspace(0, 1000, 128).astype(int)]
UPRIGHT_ROWS = [3, 4, 5, 40, 95]
SHARD_ROWS = 15


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILENAS_CACHE", str(tmp_path / "cache"))


def create_zip(directory):
    shutil.make_archive(str(directory), "zip", directory.parent, directory.name)
    return directory.with_name(f"{directory.name}.zip")


@pytest.fixture(scope="module")
def compact_rdn(tmp_path_factory):
    """A zip and its true layouts. A thicker slab models the difference between solver and CST."""
    layouts = generate_layouts("rdn", 100, seed=7)
    absorption = 1 - np.abs(reflect(layouts, LABEL_GHZ, SolverSettings(substrate_mm=1.1))[:, :1])
    stored = 1 - layouts[:, ::-1]
    stored[UPRIGHT_ROWS] = layouts[UPRIGHT_ROWS]
    directory = tmp_path_factory.mktemp("compact") / "RDNDATASET.B1NES128"
    directory.mkdir()
    for split, rows in (("train", slice(80)), ("test", slice(80, None))):
        np.save(directory / f"{split}_imagedata_1.npy", stored[rows].reshape(-1, 256))
        np.save(directory / f"{split}_curvedata_1.npy", absorption[rows])
    return create_zip(directory), layouts


def test_the_solver_chooses_each_compact_rdn_reading_and_the_count_is_stated(compact_rdn, caplog):
    path, layouts = compact_rdn
    release = sutd_files.read_release(path, "rdn")
    assert np.array_equal(release.layouts, layouts)
    assert "5 of 100 layouts" in " ".join(sutd.compare_with_paper("rdn", release))
    with caplog.at_level(logging.INFO, "tilenas"):
        assert np.array_equal(load_task("sutd-rdn", {"source": str(path)}).test.designs, layouts[80:])
    assert "5 of 100 layouts" in caplog.text


def test_a_cache_entry_with_every_row_inverted_is_not_reused(compact_rdn):
    path, layouts = compact_rdn
    state = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns)]
    stale = dict.fromkeys(["layouts", "absorption", "peaks", "test"], np.zeros(100))
    load_or_generate_arrays(
        f"sutd-rdn-{hashlib.sha256(repr(state).encode()).hexdigest()[:16]}", lambda: stale
    )
    assert np.array_equal(sutd_files.read_release(path, "rdn").layouts, layouts)


def write_linked_release(root, family="PLG", numbers=(1, 2, 3, 4), seed=0):
    """Write four shards and the links of the authors' README; return the directory and stored layouts."""
    directory, generator = root / f"{family}DATASET", np.random.default_rng(seed)
    layouts = generator.integers(0, 2, (4, SHARD_ROWS, 256), np.uint8)
    links = [f"{split}_data_list/Data_00{index}" for split in ("train", "valid") for index in (1, 2)]
    for number, images, link in zip(numbers, layouts, links, strict=True):
        shard = directory / "full_data_list" / f"Data_{number:03}"
        shard.mkdir(parents=True)
        np.save(shard / f"Integrate_image_{number}.npy", images)
        np.save(shard / f"Integrate_curve_{number}.npy", generator.random((SHARD_ROWS, 2, 1001)) + 0j)
        (directory / link).parent.mkdir(exist_ok=True)
        (directory / link).symlink_to(f"../full_data_list/{shard.name}")
    return directory, layouts.reshape(-1, 16, 16)


@pytest.mark.parametrize("form", ["copy", "zip", "link", "linked shards"])
def test_each_shard_is_read_once(tmp_path, form):
    directory, layouts = write_linked_release(tmp_path / "original")
    source = tmp_path / "source"
    source.mkdir()
    if form == "link":
        (source / "data").symlink_to(directory)
        (directory / "cycle").symlink_to(source)
    elif form == "linked shards":
        for name in ("train_data_list", "valid_data_list"):
            (source / name).symlink_to(directory / name)
    else:
        shutil.copytree(directory, source / directory.name)
    release = sutd_files.read_release(create_zip(source) if form == "zip" else source, "plg")
    assert np.array_equal(release.layouts, layouts)


def test_renamed_rdn_shards_keep_their_orientation(tmp_path):
    directory, stored = write_linked_release(tmp_path, "RDN", (1, 2, 82, 84))
    copy = shutil.copytree(directory / "valid_data_list", tmp_path / "copy" / "valid_data_list")
    layouts = sutd_files.read_release(copy, "rdn").layouts
    assert np.array_equal(layouts[:SHARD_ROWS], stored[2 * SHARD_ROWS : 3 * SHARD_ROWS])
    assert np.array_equal(layouts[SHARD_ROWS:], 1 - stored[3 * SHARD_ROWS :, ::-1])


def test_a_link_does_not_hide_the_family(tmp_path):
    (tmp_path / "data").symlink_to(write_linked_release(tmp_path / "original")[0])
    with pytest.raises(InputError, match="holds no RDN data"):
        sutd_files.read_release(tmp_path / "data", "rdn")


def test_two_different_releases_are_refused(tmp_path):
    for seed in (0, 1):
        write_linked_release(tmp_path / f"copy{seed}", seed=seed)
    with pytest.raises(InputError, match="two different shards numbered 1"):
        sutd_files.read_release(tmp_path, "plg")


def test_a_compact_release_and_a_link_to_it_are_one_release(tmp_path, compact_rdn):
    for name in ("first", "second"):
        (tmp_path / name).symlink_to(compact_rdn[0].with_suffix(""))
    assert len(sutd_files.read_release(tmp_path, "rdn").peaks) == 100


@pytest.mark.parametrize("supports_range", [False, True])
def test_fetch_resumes_or_restarts_after_a_broken_transfer(tmp_path, monkeypatch, supports_range):
    body = create_zip(write_linked_release(tmp_path)[0] / "full_data_list").read_bytes()
    range_headers = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            range_headers.append(header := self.headers["Range"])
            offset = int(header[6:-1]) if header and supports_range else 0
            self.send_response(206 if offset else 200)
            self.send_header("Content-Length", str(len(body) - offset))
            if offset:
                self.send_header("Content-Range", f"bytes {offset}-{len(body) - 1}/{len(body)}")
            self.end_headers()
            self.wfile.write(body[:-1000] if len(range_headers) == 1 else body[offset:])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "INITIAL_BACKOFF_SECONDS", 0)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/data.zip"
            path = data.fetch("sutd-plg", release="full", url=url, retries=1).path
        finally:
            server.shutdown()
    assert path.read_bytes() == body
    assert any(range_headers)
    assert bool(range_headers[-1]) == supports_range
    assert not list(path.parent.glob("*.part"))

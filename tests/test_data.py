import inspect
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from tilenas import data
from tilenas.core.grid import Grid
from tilenas.datasets import TASKS, load_task
from tilenas.datasets.metasurface import constants
from tilenas.drawing.samples import draw_design
from tilenas.utils.errors import InputError


def test_the_list_has_every_task_at_its_default_size():
    rows = {row.task: row.rows for row in data.list_tasks()}
    assert list(rows) == list(TASKS.entries)
    for name in [name for name in rows if name.startswith(("m2-", "sim-"))]:
        assert rows[name] == inspect.signature(TASKS[name]).parameters["samples"].default
    assert {family: rows[f"sutd-{family}"] for family in constants.FAMILIES} == constants.SUTD_ROW_COUNTS
    assert rows["m1"] == sum(map(len, load_task("m1").splits.values()))


def test_listing_imports_no_slow_library():
    script = "import sys; from tilenas import data; data.list_tasks(); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "tilenas.data" in modules.split()
    assert not {"numba", "scipy", "h5py", "matplotlib", "torch"} & set(modules.split())


def test_show_summarises_a_simulated_task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary = data.show("sim-rdn", data={"samples": 590}, per_class=1)
    assert (summary.provenance, summary.design) == ("simulated", "16x16")
    assert summary.sizes == {"train": 500, "validation": 40, "test": 50}
    class_prior = load_task("sim-rdn", {"samples": 590}).test.labels.mean()
    assert summary.class_priors["peak from 8.53 GHz"]["test"] == class_prior
    assert (tmp_path / "sim-rdn-samples.png").read_bytes().startswith(b"\x89PNG")


def test_show_takes_a_simulation_file(tmp_path):
    data_file = data.make(tmp_path / "rings.h5", family="plr", samples=40)
    summary = data.show(str(data_file.path), out=tmp_path / "rings.svg", per_class=1)
    assert "rings (simulated)" in summary.picture.read_text()


def test_show_takes_a_users_file_and_keeps_its_text_as_text(tmp_path):
    designs = np.random.default_rng(0).normal(size=(40, 2, 5, 7))
    np.savez(tmp_path / "mine.npz", designs=designs, labels=["$x^$", "plain"] * 20)
    summary = data.show(str(tmp_path / "mine.npz"), out=tmp_path / "mine.svg", per_class=2)
    assert (summary.provenance, summary.design, summary.notes) == ("user", "2x5x7", [])
    assert "$x^$" in summary.picture.read_text()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.show("m1", out="picture.txt"), "must end in"),
        (lambda: data.show("m1", per_class=0), "per_class"),
        (lambda: data.fetch("sim-rdn"), "choose from sutd-rdn"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def draw_figure(design, grid):
    figure = Figure((2, 2), dpi=60)
    draw_design(figure.add_axes((0, 0, 1, 1)), design, grid)
    return figure


def test_a_linkage_has_the_bars_hinges_and_floppy_corners_of_its_blocks():
    design = np.zeros((3, 4), np.uint8)
    design[0, 3], design[2, 1] = 1, 3
    grid = Grid(3, 4, tiles=(0, 1, 2, 3), corners=True, periodic=True)
    _, bars, hinges, floppy = draw_figure(design, grid).axes[0].collections
    assert sum(len(bar) == 2 for bar in bars.get_segments()) == 3 * 12
    assert len(hinges.get_offsets()) == 7 * 9 - 12
    assert np.round(floppy.get_offsets()[[0, 3, 9]]).tolist() == [[0, 0], [4, 0], [1, 3]]


@pytest.mark.parametrize("grid", [Grid(4, 4, tiles=(0, 7)), Grid(4, 4), Grid(4, 4, mean=(1,), spread=(3,))])
def test_the_first_row_of_pixels_is_drawn_dark_at_the_top(grid):
    design = np.zeros((4, 4), np.uint8)
    design[0, 3] = 7
    canvas = FigureCanvasAgg(draw_figure(design, grid))
    canvas.draw()
    brightness = np.asarray(canvas.buffer_rgba())[15::30, 15::30, :3].sum(-1)
    assert np.array_equal(brightness < brightness.mean(), design == 7)

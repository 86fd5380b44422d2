import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from rigidity_oracle import count_zero_modes

from tilenas.datasets.mechanical.m2 import generate_cells
from tilenas.physics import count_modes, count_strips, mode_scaling, slope_and_offset
from tilenas.utils.errors import InputError


def test_counts_match_those_of_the_authors_code():
    with Path(__file__).with_name("mode_counts.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 114
    for row in rows:
        cell = np.array(list(row["design"]), int).reshape(int(row["k"]), -1)
        assert mode_scaling([cell])[0].tolist() == [int(row[n]) for n in ("M2", "M3", "M4")], row


def test_counts_match_the_tilings_of_bossart_et_al(reference):
    tilings = json.loads((reference / "m2" / "bossart_mode_counts.json").read_text())["tilings"]
    assert sum(len(tiling["sizes"]) for tiling in tilings) == 240
    for tiling in tilings:
        lattice = np.tile(tiling["design"], (16, 16))
        assert [count_modes(lattice[:size, :size]) for size in tiling["sizes"]] == tiling["modes"]


def test_counts_match_the_rigidity_matrix_on_any_shape():
    rng = np.random.default_rng(0)
    counts = set()
    for _ in range(120):
        # Repeats of a small motif, with a few defects, have many more modes than uniform designs.
        design = np.tile(rng.integers(4, size=rng.integers(1, 5, 2)), (7, 7))
        design = np.where(rng.random(design.shape) < 0.03, rng.integers(4), design)
        design = design[: rng.integers(1, 8), : rng.integers(1, 8)]
        counts.add(count_modes(design))
        assert count_modes(design) == count_zero_modes(design), design
    assert len(counts) > 6


def test_every_3x3_cell_gives_the_known_figures_and_obeys_the_strip_rules():
    cells = generate_cells(3, 0, 0, 4**9)
    assert len(np.unique(cells.reshape(-1, 9) @ 4 ** np.arange(9))) == 4**9
    modes_at_2, modes_at_3, modes_at_4 = mode_scaling(cells).T
    a, b = slope_and_offset(cells)
    assert np.bincount(a).tolist() == [243_256, 17_808, 1_080]
    assert np.bincount(b).tolist() == [0, 77_816, 104_208, 56_520, 19_400, 3_780, 384, 36]
    assert np.count_nonzero(modes_at_3 - modes_at_2 != modes_at_4 - modes_at_3) == 1_060
    assert np.array_equal(count_strips(cells), a)


@pytest.mark.parametrize("k", range(4, 9))
def test_strip_rules_give_the_slope(k):
    cells = generate_cells(k, 1, 0, 20_000)
    a, _ = slope_and_offset(cells)
    assert a.any()
    assert np.array_equal(count_strips(cells), a)


def test_scaling_counts_each_tiling_in_the_requested_order():
    cells = np.random.default_rng(1).integers(4, size=(200, 2, 3))
    sizes = (5, 1, 3, 1)
    expected = [[count_modes(np.tile(cell, (n, n))) for n in sizes] for cell in cells]
    assert mode_scaling(cells, sizes).tolist() == expected
    assert mode_scaling(cells[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: count_modes([[0, 4]]), "0 to 3, got 4"),
        (lambda: count_modes([[256, 0]]), "0 to 3, got 256"),
        (lambda: count_modes([[0.5]]), "got 0.5"),
        (lambda: count_modes([[np.nan]]), "got nan"),
        (lambda: count_modes([["1"]]), "type"),
        (lambda: count_modes([[0, 1], [2]]), "unequal"),
        (lambda: count_modes([[]]), "shape"),
        (lambda: mode_scaling([[0, 1], [2, 3]]), r"shape \(N, k, k\)"),
        (lambda: count_strips(np.full((1, 3, 3), 7, np.uint8)), "got 7"),
        *((lambda n=n: mode_scaling([[[0]]], n), "n must") for n in (3, (), (0, 1), (2.5,))),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_importing_physics_loads_no_compiler():
    code = "import sys, tilenas.physics; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

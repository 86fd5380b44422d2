from itertools import combinations

import numpy as np
import pytest
from paths import ROOT

from tilenas import physics
from tilenas.core.symmetry import compute_orbit_keys, get_views, sample_symmetries, transform_designs
from tilenas.datasets import load_task
from tilenas.datasets.mechanical.m2 import generate_cells
from tilenas.utils.errors import InputError


def assert_valid_splits(task):
    """Labels are the labeller's, and no orbit is in two splits."""
    for split in task.splits.values():
        assert np.array_equal(task.labeller(split.designs), split.labels)
    for first, second in combinations(task.splits.values(), 2):
        assert not np.isin(
            compute_orbit_keys(first.designs, task.grid), compute_orbit_keys(second.designs, task.grid)
        ).any()


def count_compatible(task):
    return [int(split.labels.sum()) for split in task.splits.values()]


def test_m1_holds_every_grid_and_c_is_row_xor_column():
    task = load_task("m1")
    assert_valid_splits(task)
    rows = task.train.join(task.validation).join(task.test)
    flags = np.arange(256)[:, None] >> np.arange(8) & 1
    expected = {(bits[:3, None] ^ bits[3:]).astype(np.uint8).tobytes() for bits in flags}
    assert {design.tobytes() for design in rows.designs[rows.labels == 1]} == expected
    assert (len(rows), len(expected)) == (2**15, 128)


@pytest.mark.parametrize(("name", "class_prior"), [("m2-i", 0.0046), ("m2-ii", 0.295)])
def test_m2_has_the_papers_split_and_class_prior(name, class_prior):
    task = load_task(name, {"samples": 20_000})
    assert_valid_splits(task)
    assert [len(split) for split in task.splits.values()] == pytest.approx([15_300, 1_700, 3_000], abs=2)
    assert sum(count_compatible(task)) / 20_000 == pytest.approx(
        class_prior, abs=3 * (class_prior / 20_000) ** 0.5
    )


@pytest.mark.parametrize(("name", "auxiliary"), [("m2-i", {"a"}), ("m2-ii", {"a", "b"})])
def test_a_tasks_symmetries_keep_its_labels_and_auxiliary_labels(name, auxiliary):
    task = load_task(name, {"k": 4, "samples": 3_000})
    rows, grid = task.train, task.grid
    transformed = transform_designs(
        rows.designs, grid, get_views(grid), *sample_symmetries(grid, len(rows), np.random.default_rng(0))
    )
    a, b = physics.slope_and_offset(transformed)
    targets = {"a": a.clip(0, 2), "b": b.clip(1, 5) - 1}
    assert len(get_views(grid).cells) == 8
    assert np.array_equal(task.labeller(transformed), rows.labels)
    assert set(rows.auxiliary) == auxiliary
    assert all(np.array_equal(targets[key], rows.auxiliary[key]) for key in auxiliary)


def test_a_shift_changes_label_ii():
    task = load_task("m2-ii", {"samples": 20_000})
    assert not task.grid.shifts
    assert (task.labeller(np.roll(task.test.designs, 1, 1)) != task.test.labels).mean() > 0.05


def test_cells_depend_only_on_seed_and_index():
    assert "".join(map(str, generate_cells(5, 0, 0, 1).ravel())) == "2012310231012032122332223"
    for k in range(3, 9):
        assert np.array_equal(generate_cells(k, 0, 0, 50)[20:], generate_cells(k, 0, 20, 50))
        assert not np.array_equal(generate_cells(k, 0, 0, 50), generate_cells(k, 1, 0, 50))


def test_both_tasks_use_one_cached_labelling(monkeypatch):
    options = {"k": 4, "samples": 777}
    first = load_task("m2-i", options)
    monkeypatch.setattr(physics, "slope_and_offset", None)
    assert load_task("m2-i", options).hash == first.hash
    assert load_task("m2-ii", options).name == "m2-ii-k4"


@pytest.mark.parametrize(("name", "k"), [("m2-i", 3), ("m2-i", 5), ("m2-i", 7), ("m2-ii", 8)])
def test_min_compatible_fills_every_split_with_distinct_cells(name, k):
    task = load_task(name, {"k": k, "samples": 300, "min_compatible": 30})
    assert_valid_splits(task)
    assert count_compatible(task) == [153, 17, 30]
    designs = np.concatenate([split.designs for split in task.splits.values()])
    assert len(np.unique(designs, axis=0)) == len(designs)


def test_min_compatible_moves_no_row_to_another_split():
    plain = load_task("m2-i", {"samples": 20_000})
    filled = load_task("m2-i", {"samples": 20_000, "min_compatible": 50})
    for split_name, split in plain.splits.items():
        assert np.array_equal(filled.splits[split_name].designs[: len(split)], split.designs)


def test_min_compatible_stops_when_cells_are_exhausted(caplog):
    task = load_task("m2-i", {"k": 3, "samples": 300, "min_compatible": 5_000})
    assert sum(count_compatible(task)) == 18_888
    assert "every C cell is in use" in caplog.text


def test_few_compatible_cells_log_a_warning(caplog):
    load_task("m2-i", {"samples": 20_000})
    assert "min_compatible" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 7, "samples": 500}, "too few to split.*min_compatible"),
        ({"k": 9}, "3 to 8, got 9"),
        ({"samples": 0}, "samples must be positive"),
        ({"min_compatible": 0}, "min_compatible must be positive"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        load_task("m2-i", options)


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("datasets/m2-*.yaml")), ids=lambda path: path.stem)
def test_a_recipe_gives_the_task_it_is_named_after(recipe):
    assert load_task(recipe, {"samples": 300, "min_compatible": 2}).name == recipe.stem

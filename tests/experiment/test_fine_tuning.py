"""`train --init`."""

import dataclasses

import numpy as np
import pytest

import tilenas
from tilenas import InputError
from tilenas.core.budget import StageLimits

RNG = np.random.default_rng(0)
DESIGNS = RNG.integers(0, 2, (1400, 6, 6)).astype(np.uint8)
RESPONSE = (DESIGNS[:, 1:] != DESIGNS[:, :-1]).sum((1, 2)) + RNG.normal(0, 0.01, 1400)
GENOTYPE = tilenas.Genotype.from_dict(
    {
        "space": "lattice",
        "width": 8,
        "cells": {"a": {"nodes": [[["conv_3x1", 0]], [["pointwise", 1]]], "inputs": 1, "output": "residual"}},
        "stack": ["a"],
        "options": {"encoding": "pixels", "head": "mean"},
    }
)


def train(task, budget, out, model=None, steps=10, **arguments):
    budget = dataclasses.replace(budget, samples=None, training=StageLimits(steps, None, None))
    ((run_directory, record),) = tilenas.train(task, model, budget=budget, out=out, **arguments).items()
    return run_directory, record


def make_task(rows, **options):
    return tilenas.from_arrays(DESIGNS[rows], RESPONSE[rows], **options)


@pytest.fixture(scope="module")
def parent(tiny_budget, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parent")
    np.savez(directory / "first.npz", x=DESIGNS[:600], y=RESPONSE[:600])
    data = {"symmetries": ["mirror-up-down"]}
    return train(str(directory / "first.npz"), tiny_budget, directory, GENOTYPE, steps=150, data=data)


def test_training_longer_keeps_the_task_and_its_options(parent, tiny_budget, tmp_path):
    run_directory, first = parent
    _, record = train(first.task.source["name"], tiny_budget, tmp_path, init=run_directory)
    _, from_scratch = train(first.task.source, tiny_budget, tmp_path, GENOTYPE)
    assert record.task.hash == first.task.hash and record.compute > first.compute
    assert record.test.r2 > 0.9 > 0.6 > from_scratch.test.r2


def test_no_row_that_the_lineage_has_seen_is_scored(parent, tiny_budget, tmp_path):
    child, record = train(make_task(slice(1000)), tiny_budget, tmp_path, init=parent[0])
    assert record.test.size == pytest.approx(150, abs=5)
    grandchild, record = train(make_task(slice(1000, 1200)), tiny_budget, tmp_path, init=child)
    assert len(record.ancestors) == 2
    np.savez(tmp_path / "all.npz", x=DESIGNS, y=RESPONSE)
    (scored,) = tilenas.evaluate(grandchild, str(tmp_path / "all.npz"), out=tmp_path).values()
    unseen_count = tilenas.Record.load(child).test.size + record.test.size + 200
    assert (scored.test.size, scored.excluded_rows) == (unseen_count, 1400 - unseen_count)


def test_a_split_of_the_user_only_loses_the_seen_rows(parent, tiny_budget, tmp_path):
    split = np.r_[np.full(600, 2), np.arange(300) % 3]
    _, record = train(make_task(slice(900), split=split), tiny_budget, tmp_path, init=parent[0])
    assert (record.task.train_size, record.test.size) == (100, 100 + parent[1].test.size)


def test_another_target_and_grid_size_get_a_new_head_on_the_same_backbone(parent, tiny_budget, tmp_path):
    designs = RNG.integers(0, 2, (500, 8, 7))
    task = tilenas.from_arrays(designs, (designs[:, 1:] != designs[:, :-1]).sum((1, 2)), quantiles=[0.5])
    _, record = train(task, tiny_budget, tmp_path, {"learning_rates": [0.02]}, steps=25, init=parent[0])
    assert record.genotype == GENOTYPE and record.test.balanced_accuracy > 0.85


def test_a_spectrum_head_is_interpolated_to_other_frequencies(tiny_budget, tmp_path):
    def make_spectra(rows, frequencies):
        spectra = 1 / (1 + (frequencies - 2 - 10 * DESIGNS[rows].mean((1, 2))[:, None]) ** 2)
        return tilenas.from_arrays(DESIGNS[rows], spectra, frequencies=frequencies)

    first, _ = train(make_spectra(slice(600), np.linspace(2, 12, 30)), tiny_budget, tmp_path, GENOTYPE, 150)
    task, settings = make_spectra(slice(600, 900), np.linspace(11, 3, 19)), {"learning_rates": [1e-9]}
    assert train(task, tiny_budget, tmp_path, settings, steps=1, init=first)[1].test.r2 > 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "mlp"}, "leave out --model"),
        ({"folds": 3}, "--folds does not go with --init"),
        ({"task": tilenas.from_arrays(3 * DESIGNS, RESPONSE)}, "same channels and tiles"),
    ],
)
def test_what_cannot_start_from_a_run_is_refused(arguments, message, parent, tiny_budget, tmp_path):
    with pytest.raises(InputError, match=message):
        train(**{"task": make_task(slice(900))} | arguments, budget=tiny_budget, out=tmp_path, init=parent[0])


def test_a_run_without_a_network_is_refused(tiny_budget, tmp_path):
    run_directory, _ = train(make_task(slice(100)), tiny_budget, tmp_path, "mean")
    with pytest.raises(InputError, match="--init needs a network"):
        train(make_task(slice(100)), tiny_budget, tmp_path, init=run_directory)

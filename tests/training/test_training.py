import dataclasses

import numpy as np
import pytest
import torch
from synthetic_tasks import make_brightness_task, make_context, make_task

from tilenas.baselines.mlp import Mlp
from tilenas.core.auxiliary import LazyRows
from tilenas.core.budget import StageLimits
from tilenas.core.categorical import Categorical
from tilenas.core.decision import choose_threshold
from tilenas.core.grid import Grid
from tilenas.core.task import Split, TrainingData
from tilenas.search_spaces.encoding import Encoder
from tilenas.training.batches import BatchSampler
from tilenas.training.loop import validate_network

MLP = Mlp(hidden=(64,), learning_rates=(1e-2,))


def test_a_plaquette_holds_the_four_corners_round_a_vertex():
    cells = np.random.default_rng(0).integers(4, size=(3, 5, 5))
    pixels = np.zeros((3, 10, 10))
    for corner, (row, column) in enumerate([(0, 0), (0, 1), (1, 1), (1, 0)]):
        pixels[:, row::2, column::2] = cells == corner
    padded = torch.tensor(np.pad(pixels, ((0, 0), (1, 1), (1, 1)), "wrap"))
    expected = torch.pixel_unshuffle(padded[:, None], 2)[:, [3, 2, 0, 1]]
    grid = Grid(5, 5, tiles=(0, 1, 2, 3), corners=True, periodic=True)
    assert torch.equal(Encoder(grid, margin=True)(torch.tensor(cells)), expected.float())


def test_batches_are_balanced_augmented_and_fixed_by_the_step():
    designs = np.zeros((100, 3, 3), np.uint8)
    designs[:3, 0, 0] = 1
    rows = Split(designs, (np.arange(100) < 3).astype(np.int64))
    sampler = BatchSampler(
        TrainingData(Grid(3, 3, symmetries=("quarter-turn",)), Categorical(("0", "1")), rows, rows),
        rows,
        True,
        200,
        (0,),
        "cpu",
    )

    def get_designs(step):
        sampler.seek(step)
        return sampler.get_batch()[0]

    first = get_designs(300)
    assert first.sum() == 100 and first.sum(0).count_nonzero() == 4
    assert not torch.equal(first, get_designs(0)) and torch.equal(first, get_designs(300))


def test_the_threshold_is_the_best_for_balanced_accuracy():
    rng = np.random.default_rng(0)
    labels = (rng.random(500) < 0.1).astype(int)
    second = 1 / (1 + np.exp(3 - 2 * labels - rng.normal(size=500)))
    probabilities = np.stack([1 - second, second], 1)

    def balanced(threshold):
        return sum(((second > threshold)[labels == label] == label).mean() for label in (0, 1))

    assert balanced(choose_threshold(probabilities, labels)) == max(map(balanced, second))
    assert choose_threshold(np.array([[0.99, 0.01], [0.01, 0.99]]), np.array([0, 1])) == pytest.approx(0.5)


def test_training_stops_at_a_plateau_and_keeps_the_best_weights(tiny_budget, tmp_path):
    rng = np.random.default_rng(0)
    data = make_task(rng.normal(size=(300, 4, 4)).astype("f"), np.arange(300) % 2, Grid(4, 4)).training_data
    budget = dataclasses.replace(tiny_budget, baseline=StageLimits(800, 1e12, 1000))
    estimator, report = MLP.fit(data, make_context(budget, tmp_path))
    scores = [point.validation_loss for point in report.curve]
    assert not report.still_improving and report.curve[-1].step < 800
    assert (
        validate_network(estimator.predictor.network, data.validation, data.target).validation_loss
        == min(scores)
        < scores[-1]
    )


def test_a_short_run_is_marked_and_its_compute_counted(tiny_budget, tmp_path):
    data = make_brightness_task().training_data
    step_cost = 3 * 32 * (25 * 64 + 64 * 2)
    budget = dataclasses.replace(tiny_budget, baseline=StageLimits(1000, 10.5 * step_cost, 1000))
    _, report = MLP.fit(data, make_context(budget, tmp_path))
    assert (report.still_improving, report.compute, report.epochs) == (
        True,
        10 * step_cost,
        320 / len(data.train),
    )


@pytest.mark.parametrize(
    ("affordable_rows", "given", "used"),
    [(1_024_000, None, 256), (1_023_999, None, 128), (1000, None, 64), (1000, 256, 256)],
)
def test_an_automatic_batch_shrinks_with_the_compute(affordable_rows, given, used, tiny_budget, tmp_path):
    designs = np.random.default_rng(0).normal(size=(14_000, 4, 4)).astype("f")
    data = make_task(designs, np.arange(14_000) % 2, Grid(4, 4)).training_data
    row_cost = 3 * (16 * 64 + 64 * 2)
    limits = StageLimits(3, affordable_rows * row_cost, 1)
    budget = dataclasses.replace(tiny_budget, trial=StageLimits(1, 1000 * row_cost, 1), baseline=limits)
    learner = dataclasses.replace(MLP, batch_size=given, learning_rates=(1e-3, 1e-2))
    _, report = learner.fit(data, make_context(budget, tmp_path))
    assert report.compute == (1 + 1 + 3) * used * row_cost
    assert report.tuned.get("batch_size") == (None if given else used)


def test_a_spectrum_is_learned_row_by_row_and_at_unit_scale():
    heights = np.arange(10.0)
    table = 50 + 7 * np.outer(heights[::-1], [1, -1, 1])
    spectra = LazyRows(lambda: table, np.arange(10)[::-1])
    rows = Split(
        np.multiply.outer(heights, np.ones((3, 3))), np.arange(10) % 2, auxiliary={"spectrum": spectra}
    )
    rows = rows.take(slice(6, None)).join(rows.take(slice(6)))
    sampler = BatchSampler(
        TrainingData(Grid(3, 3), Categorical(("0", "1")), rows, rows), rows, True, 64, (0,), "cpu"
    )
    sampler.seek(0)
    designs, criterion = sampler.get_batch()
    exact = (designs[:, 0, :1].float() - heights.mean()) / heights.std() * torch.tensor([0, 0, 1, -1, 1])
    perfect, wrong = criterion(torch.stack([exact, -exact]))
    assert perfect == pytest.approx(np.log(2)) and wrong > perfect + 1


def test_extra_targets_shape_the_training_but_not_the_size(tiny_budget, tmp_path):
    data = make_brightness_task().training_data
    train = dataclasses.replace(
        data.train, auxiliary={"corner": (data.train.designs[:, 0, 0] > 0).astype(np.int64)}
    )
    data = dataclasses.replace(data, train=train)
    (with_auxiliary, report), (plain, plain_report) = (
        dataclasses.replace(MLP, extra_targets=used).fit(
            data, make_context(tiny_budget, tmp_path / str(used))
        )
        for used in (True, False)
    )
    assert (report.extra_targets, plain_report.extra_targets) == (["corner"], [])
    assert with_auxiliary.parameters == plain.parameters
    assert report.curve[0].train_loss > plain_report.curve[0].train_loss + 0.2

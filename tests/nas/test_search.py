import copy
import dataclasses

import numpy as np
import pytest
import torch
from synthetic_tasks import make_brightness_task, make_context, make_stripes_task

import tilenas
from tilenas.core.budget import StageLimits
from tilenas.nas import STRATEGIES
from tilenas.nas.darts import Darts, SecondOrderDarts
from tilenas.nas.gaea import Gaea
from tilenas.nas.loop import SupernetSearch
from tilenas.nas.selection import Search
from tilenas.nas.strategy import Objective
from tilenas.search_spaces.darts import DartsSpace
from tilenas.search_spaces.lattice import LatticeSpace
from tilenas.utils.errors import InputError

SMALL_DARTS = DartsSpace(width=4, depth=2)


def build_search(strategy, budget, run_directory, space=SMALL_DARTS, task=None, limit=None):
    data = (task or make_brightness_task()).training_data
    return SupernetSearch(data, space, strategy, limit, True, make_context(budget, run_directory))


def get_only_record(records):
    (record,) = records.values()
    return record


@pytest.mark.parametrize("name", [name for name in STRATEGIES.entries if name != "random"])
def test_each_step_updates_only_its_own_weights(name, tiny_budget, tmp_path):
    search = build_search(STRATEGIES[name](), tiny_budget, tmp_path)
    search.weight_sampler.seek(0)
    search.architecture_sampler.seek(0)

    def flatten_weights():
        return [
            torch.cat([t.detach().flatten() for t in group]) for group in (search.parameters, search.logits)
        ]

    start = flatten_weights()
    search.update_architecture()
    middle = flatten_weights()
    search.update_weights()
    end = flatten_weights()
    assert torch.equal(start[0], middle[0]) and not torch.equal(start[1], middle[1])
    assert torch.equal(middle[1], end[1]) and not torch.equal(middle[0], end[0])


@pytest.mark.parametrize("scale", [1.0, 1e6])
def test_gaea_is_the_exponentiated_gradient_and_cannot_overflow(scale):
    strategy, start = Gaea(rate=0.1), torch.tensor([[0.5, 0.3, 0.2]], dtype=torch.float64)
    gradient = scale * torch.tensor([[2.0, -1.0, 0.5]], dtype=torch.float64)
    logits = start.log()
    logits.grad = strategy.direction(start, gradient)
    strategy.optimizer([logits]).step()
    expected = (start * (-0.1 * gradient).exp()).clamp_min(1e-5) if scale == 1 else torch.eye(3)[1:2].double()
    torch.testing.assert_close(strategy.project(logits, False).exp(), expected / expected.sum())


def test_darts_follows_the_gradient_of_the_logits():
    logits, gradient = torch.randn(2, 5, requires_grad=True), torch.randn(2, 5)
    (logits.softmax(-1) * gradient).sum().backward()
    torch.testing.assert_close(Darts().direction(logits.softmax(-1), gradient), logits.grad)


def test_second_order_matches_the_exact_unrolled_gradient():
    torch.manual_seed(0)
    weights, mixture_weights = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 4), (3,))
    )
    train_rows, validation_rows = torch.randn(2, 4, 20, dtype=torch.float64)
    rate = torch.tensor(0.3, dtype=torch.float64)

    def loss(weights, rows):
        return (mixture_weights @ (weights @ rows).tanh() - rows[0]).square().mean()

    (inner,) = torch.autograd.grad(loss(weights, train_rows), weights, create_graph=True)
    (exact,) = torch.autograd.grad(loss(weights - rate * inner, validation_rows), mixture_weights)
    objective = Objective(
        [mixture_weights],
        [weights],
        lambda: loss(weights, train_rows),
        lambda: loss(weights, validation_rows),
        rate,
    )
    torch.testing.assert_close(SecondOrderDarts(radius=1e-5).gradient(objective)[0], exact)
    assert not torch.allclose(Darts().gradient(objective)[0], exact, rtol=1e-2)


def test_a_constant_added_to_one_edges_logits_leaves_the_cell(tiny_budget, tmp_path):
    search = build_search(Darts(), tiny_budget, tmp_path)

    def derive_cell():
        return SMALL_DARTS.derive(
            {name: p.numpy() for name, p in search.get_probabilities().items()}, search.grid
        )

    with torch.no_grad():
        search.logits[0].normal_()
        before = derive_cell()
        for edge in range(14):
            search.logits[0][edge] += 10
            assert derive_cell() == before
            search.logits[0][edge] -= 10


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (DartsSpace(width=4, depth=1, operations=("none", "skip", "dilated_3x3")), "dilated_3x3"),
        (LatticeSpace(search_width=4, operations=("pointwise", "row_pool", "conv_3x3")), "conv_3x3"),
    ],
    ids=["darts", "lattice"],
)
def test_the_operation_that_a_task_needs_wins_and_the_entropy_falls(space, expected, tiny_budget, tmp_path):
    # The DARTS stem is a 3x3 convolution, so there the cells must lie further apart than it can see.
    task = make_stripes_task(spacing=4 if isinstance(space, DartsSpace) else 1)
    budget = dataclasses.replace(tiny_budget, search=StageLimits(60, 1e12, 100))
    history = build_search(Gaea(rate=2.0, warm_up=0), budget, tmp_path, space, task).run().history
    table = history[-1].weights["normal" if isinstance(space, DartsSpace) else "first stage: node 1"]
    assert table.options[np.mean(table.probabilities, 0).argmax()] == expected
    assert history[-1].entropy < 0.95 * history[0].entropy


@pytest.mark.parametrize("space", [SMALL_DARTS, LatticeSpace(search_width=4)], ids=["darts", "lattice"])
def test_a_limit_steers_the_search_towards_small_operations(space, tiny_budget, tmp_path):
    def expected_size(penalty):
        strategy = Gaea(rate=1.0, size_penalty=penalty, warm_up=0)
        search = build_search(strategy, tiny_budget, tmp_path, space, limit=500)
        search.run()
        return search.supernet.expected_parameters(search.get_probabilities())

    assert expected_size(3.0) < 0.9 * expected_size(0.0)


@pytest.mark.slow
@pytest.mark.parametrize("space", ["darts", "lattice"])
def test_several_limits_give_a_front_and_each_is_met(space, tiny_budget, tmp_path):
    records = tilenas.search(
        make_brightness_task(),
        space={"name": space, "width": 8},
        max_parameters=[2500, 9000],
        budget=tiny_budget,
        out=tmp_path,
    )
    for record, limit in zip(records.values(), (2500, 9000), strict=True):
        assert max(record.parameters, *(c.parameters for c in record.candidates)) <= limit
    small, large = records.values()
    assert small.parameters < large.parameters


def test_a_limit_below_the_smallest_network_is_refused(tiny_budget, tmp_path):
    with pytest.raises(InputError, match="max_parameters 20 is below"):
        tilenas.search(make_brightness_task(), max_parameters=20, budget=tiny_budget, out=tmp_path)


@pytest.mark.parametrize(
    ("space", "shape", "channels", "classes"),
    [
        ("darts", (3, 3), 1, 2), ("darts", (5, 5), 4, 10), ("darts", (6, 6), 1, 10), ("darts", (7, 5), 4, 2),
        ("lattice", (3, 3), 4, 10), ("lattice", (7, 5), 1, 2),
    ],
)  # fmt: skip
def test_small_and_odd_grids_with_any_channels_and_classes(
    space, shape, channels, classes, tiny_budget, tmp_path
):
    space = {"name": space, "depth": 3} if space == "darts" else space
    budget = dataclasses.replace(tiny_budget, training=StageLimits(60, 1e12, 100))
    record = get_only_record(
        tilenas.search(
            make_brightness_task(*shape, channels, classes), space=space, budget=budget, out=tmp_path
        )
    )
    assert len(record.test.confusion) == classes
    assert record.test.balanced_accuracy > 1 / classes + 0.2


def test_three_distinct_candidates_come_with_scores_and_the_best_is_kept(tiny_budget, tmp_path):
    budget = dataclasses.replace(tiny_budget, candidates=3)
    record = get_only_record(
        tilenas.search(make_brightness_task(), space="darts", budget=budget, out=tmp_path)
    )
    genotypes = [candidate.genotype for candidate in record.candidates]
    scores = [candidate.validation_loss for candidate in record.candidates]
    assert len({repr(genotype) for genotype in genotypes}) == len(set(scores)) == 3
    assert record.genotype == genotypes[int(np.argmin(scores))]


@pytest.mark.parametrize("operation", ["skip", "none"])
def test_a_search_that_collapses_still_gives_a_useful_network(operation, tiny_budget, tmp_path):
    preferred_index = SMALL_DARTS.operations.index(operation)

    class Collapsing(Gaea):
        def project(self, logits, edges):
            return logits if edges else logits + 5 * (torch.arange(logits.shape[1]) == preferred_index)

    data, context = make_brightness_task().training_data, make_context(tiny_budget, tmp_path)
    selection = Search(SMALL_DARTS, Collapsing()).select(data, context)
    assert min(row[preferred_index] for row in selection.history[-1].weights["normal"].probabilities) > 0.99
    kept = [edge.operation for node in selection.learner.genotype.cells["normal"].nodes for edge in node]
    assert "none" not in kept and kept.count("skip") <= 2
    estimator, _ = selection.learner.fit(data, context)
    assert (estimator.estimate(data.validation.designs).argmax(1) == data.validation.labels).mean() > 0.8


def test_scrambling_the_test_labels_changes_neither_cell_nor_weights(tiny_budget, tmp_path):
    task = make_brightness_task()
    test = copy.deepcopy(task.test)
    np.random.default_rng(0).shuffle(test.labels)
    runs = [
        tilenas.search(t, budget=tiny_budget, out=tmp_path)
        for t in (task, dataclasses.replace(task, test=test))
    ]
    original, scrambled = map(get_only_record, runs)
    assert (original.genotype, original.curve, original.threshold) == (
        scrambled.genotype,
        scrambled.curve,
        scrambled.threshold,
    )
    assert (
        len({(run_directory / "weights.safetensors").read_bytes() for run in runs for run_directory in run})
        == 1
    )
    assert original.test != scrambled.test


@pytest.mark.slow
def test_the_control_is_random_search_of_equal_compute(tiny_budget, tmp_path):
    budget = dataclasses.replace(tiny_budget, control=True, training=tiny_budget.trial)
    searched, control = tilenas.run(
        make_brightness_task(), max_parameters=3000, baselines=[], budget=budget, out=tmp_path
    ).values()
    assert (control.model, control.searched, control.architecture_history) == ("lattice/random", False, [])
    assert 0 < searched.search_compute <= control.search_compute
    assert searched.compute <= control.compute < 1.5 * searched.compute
    assert control.parameters <= 3000 and len(control.candidates) > len(searched.candidates)
    assert all(budget.control for name, budget in tilenas.core.budget.BUDGETS.items() if name != "smoke")


def test_a_loss_that_is_not_finite_stops_the_run_and_exports_nothing(tiny_budget, tmp_path):
    strategy = {"name": "darts", "weight_rate": 1e30}
    with pytest.raises(InputError, match=r"loss became (nan|inf)"):
        tilenas.search(make_brightness_task(), strategy=strategy, budget=tiny_budget, out=tmp_path)
    assert not list(tmp_path.rglob("*.json"))

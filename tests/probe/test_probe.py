import dataclasses
import shutil

import numpy as np
import pytest

import tilenas
from tilenas.cli.summaries import print_summary
from tilenas.core.probe_result import ProbeResult
from tilenas.core.record import Record
from tilenas.core.symmetry import compute_orbit_keys
from tilenas.datasets import load_task
from tilenas.drawing.probe import draw_probe_figure
from tilenas.probe import probe
from tilenas.probe.fit import fit_decay
from tilenas.probe.walks import ProbeDataset, mutate_one_cell
from tilenas.utils.errors import InputError


@pytest.mark.parametrize(("name", "alpha", "beta"), [("m2-i", 0.612, 0.00457), ("m2-ii", 0.846, 0.2945)])
def test_the_true_alpha_and_beta_are_the_papers(name, alpha, beta):
    task = load_task(name, {"samples": 20_000})
    result = ProbeDataset.generate(task, 1000, 0).evaluate_model(task.labeller)
    exact = result.exact
    assert exact.alpha == pytest.approx(alpha, abs=0.015)
    assert exact.beta == pytest.approx(beta, abs=3 * exact.beta_error)
    assert result.steps == list(range(26))
    assert (result.model, result.neighbour_error) == (exact, 0)


def test_the_standard_error_is_the_standard_deviation_of_repeated_fits():
    rng, steps = np.random.default_rng(0), np.arange(13)

    def fit_random_walks():
        in_class = steps < rng.geometric(1 - 0.7, (400, 1))
        return fit_decay(steps, in_class, np.zeros(10, bool))

    fits = [fit_random_walks() for _ in range(100)]
    alphas = [fit.alpha for fit in fits]
    assert np.mean(alphas) == pytest.approx(0.7, abs=0.005)
    assert np.std(alphas) == pytest.approx(np.mean([fit.alpha_error for fit in fits]), rel=0.2)


def test_a_step_changes_one_cell_to_any_other_tile():
    grid = load_task("m2-ii", {"samples": 600}).grid
    stepped = mutate_one_cell(np.full((3000, 5, 5), 2, np.uint8), grid, np.random.default_rng(0))
    assert ((stepped != 2).sum((1, 2)) == 1).all()
    assert (stepped != 2).any(0).all()
    assert np.bincount(stepped[stepped != 2]).tolist() == pytest.approx([1000, 1000, 0, 1000], abs=90)


def test_walks_start_from_unseen_designs_of_the_class():
    task = load_task("m1")
    dataset = ProbeDataset.generate(task, 30, 0)
    starts = dataset.walk_designs.take(np.s_[:: len(dataset.steps)])
    assert starts.labels.tolist() == [1] * 30
    assert np.isin(
        compute_orbit_keys(starts.designs, task.grid), compute_orbit_keys(task.test.designs, task.grid)
    ).all()
    # One flip always breaks M1's rule.
    assert not dataset.neighbours.labels.any()
    assert dataset.evaluate_model(lambda designs: np.ones(len(designs))).neighbour_error == 1


def test_a_simulated_task_needs_few_simulations():
    batch_sizes = []

    def label_by_denser_half(layouts):
        batch_sizes.append(len(layouts))
        return (layouts[:, :, :8].sum((1, 2)) > layouts[:, :, 8:].sum((1, 2))).astype(int)

    task = dataclasses.replace(load_task("sim-rdn", {"samples": 590}), labeller=label_by_denser_half)
    dataset = ProbeDataset.generate(task, 40, 0)
    assert sum(batch_sizes) <= 20 * 40
    assert dataset.steps[[0, 1, -1]].tolist() == [0, 1, 256]
    legend = draw_probe_figure(dataset.evaluate_model(label_by_denser_half)).axes[0].get_legend()
    assert legend.get_texts()[0].get_text().startswith("simulated")


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory, tiny_budget):
    output_directory = tmp_path_factory.mktemp("runs")
    for model in ("majority", "forest"):
        tilenas.train("m2-ii", model, budget=tiny_budget, out=output_directory)
    return output_directory


@pytest.fixture
def runs_directory(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / "runs")


def replace_task_fields(run, **changes):
    record = Record.load(run)
    dataclasses.replace(record, task=dataclasses.replace(record.task, **changes)).save(run)


def test_every_run_of_a_directory_is_probed_on_the_same_walks(runs_directory, capsys):
    probes = probe(runs_directory, walks=20)
    forest, majority = probes.runs
    assert forest.result.exact == majority.result.exact
    assert (majority.result.model.alpha, majority.result.model.beta) == (None, 0)
    for each in probes.runs:
        assert ProbeResult.load(each.run) == each.result
        assert "</svg>" in (each.run / "probe.svg").read_text()
    print_summary(probes)
    assert len(capsys.readouterr().out.splitlines()) == 3


def test_runs_without_a_labeller_are_skipped(runs_directory):
    forest, majority = sorted(runs_directory.glob("*/*"))
    replace_task_fields(forest, provenance="user")
    assert [each.run for each in probe(runs_directory, walks=5, start_class="I").runs] == [majority]
    with pytest.raises(InputError, match="no labeller"):
        probe(forest)


def test_a_run_that_was_published_without_its_model_is_skipped(runs_directory):
    forest, majority = sorted(runs_directory.glob("*/*"))
    (forest / "model.skops").unlink()
    assert [each.run for each in probe(runs_directory, walks=5, start_class="I").runs] == [majority]
    with pytest.raises(InputError, match="holds only scores"):
        tilenas.load_model(forest)


def test_changed_data_and_bad_options_are_rejected(runs_directory):
    for options, message in [({"walks": 0}, "walks"), ({"seed": -1}, "seed"), ({"start_class": "X"}, "I, C")]:
        with pytest.raises(InputError, match=message):
            probe(runs_directory, **options)
    run = next(runs_directory.glob("*/*"))
    replace_task_fields(run, hash="other")
    with pytest.raises(InputError, match="has changed"):
        probe(run)

"""What an earlier release stored, and what is published, must keep working."""

import numpy as np
import pytest
from paths import ROOT

import tilenas
from tilenas.core.budget import BUDGETS
from tilenas.core.record import load_records
from tilenas.datasets.mechanical.m2 import generate_cells
from tilenas.experiment.plans import plan_model
from tilenas.leaderboard import build_rows
from tilenas.physics import slope_and_offset


def test_a_run_of_the_first_release_opens_and_still_labels_exactly():
    model = tilenas.load_model(ROOT / "tests" / "stored" / "run-0.1.0")
    cells = generate_cells(5, seed=1, start=0, stop=3000)
    compatible = slope_and_offset(cells)[0] > 0
    assert compatible.any() and (model.predict(cells) == compatible).all()
    assert build_rows([model.record])[0].parameters == model.estimator.parameters == 4904
    assert plan_model("m2-i-quick", BUDGETS["quick"]).method.genotype == model.genotype


@pytest.mark.parametrize("task", ["m2-i", "m2-ii", "sim-rdn"])
def test_the_shipped_genotype_is_that_of_the_published_search_that_validated_best(task):
    def get_selection_key(run):
        return run.validation.balanced_accuracy, -min(point.validation_loss for point in run.curve)

    runs = load_records(ROOT / "results" / task).values()
    best = max(
        (run for run in runs if (run.model, run.budget) == ("lattice/gaea", "standard")),
        key=get_selection_key,
    )
    assert plan_model(f"{task}-standard", BUDGETS["standard"]).method.genotype == best.genotype


def test_a_model_stored_with_scikit_learn_1_6_predicts_as_before():
    run_directory = ROOT / "tests" / "stored" / "boosted-trees-scikit-learn-1.6"
    designs = np.random.default_rng(0).integers(2, size=(300, 4, 4))
    probabilities = tilenas.load_model(run_directory).predict_proba(designs)
    np.testing.assert_allclose(probabilities, np.load(run_directory / "probabilities.npy"), atol=1e-6)

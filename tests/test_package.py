"""The import structure of the package."""

import graphlib
import importlib

import grimp
import pytest

# What the documentation of version 0.1.0 imports.
RELEASED_NAMES = {
    "tilenas": "BASELINES SPACES STRATEGIES InputError SearchClassifier evaluate from_arrays load_model run "
    "search train",
    "tilenas.baselines.scikit": "ScikitLearner",
    "tilenas.baselines.trees": "Forest",
    "tilenas.data": "fetch list_tasks make show",
    "tilenas.datasets.simulated": "write_shipped_peaks",
    "tilenas.drawing.network": "genotype_svg",
    "tilenas.export": "export",
    "tilenas.leaderboard": "leaderboard render",
    "tilenas.nas.gaea": "Gaea",
    "tilenas.nas.strategy": "Strategy",
    "tilenas.physics": "SolverSettings compress_spectra count_modes count_strips decompose_peaks "
    "mode_scaling reflect slope_and_offset",
    "tilenas.predict": "predict",
    "tilenas.probe": "probe",
    "tilenas.report": "report",
    "tilenas.report.front": "front_figure",
    "tilenas.search_spaces.darts": "OPERATIONS DartsSpace",
    "tilenas.search_spaces.encoding": "Encoder",
    "tilenas.search_spaces.lattice": "LatticeSpace",
    "tilenas.sweep": "sweep",
    "tilenas.training.networks": "NetworkLearner",
}


@pytest.mark.parametrize("module_name", RELEASED_NAMES)
def test_released_names_can_be_imported(module_name):
    module = importlib.import_module(module_name)
    assert [name for name in RELEASED_NAMES[module_name].split() if not hasattr(module, name)] == []


def test_imports_form_no_cycle():
    graph = grimp.build_graph("tilenas", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError, which names the modules

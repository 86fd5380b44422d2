"""Search for small, accurate neural networks for metamaterial design.

Public names are imported on first use, so that importing the package costs nothing.
"""

import importlib
from typing import Any

__version__ = "0.2.0"

_PUBLIC = {
    "tilenas.experiment": ("run", "search", "train", "evaluate", "load_model"),
    "tilenas.datasets": ("load_task", "DataOptions", "TASKS"),
    "tilenas.datasets.user.tasks": ("from_arrays",),
    "tilenas.search_spaces": ("SPACES",),
    "tilenas.nas": ("STRATEGIES",),
    "tilenas.baselines": ("BASELINES",),
    "tilenas.estimator": ("SearchClassifier", "SearchRegressor"),
    "tilenas.utils.errors": ("InputError",),
    "tilenas.core.genotype": ("Genotype",),
    "tilenas.core.record": ("Record",),
    "tilenas.core.task": ("Task",),
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
# Each holds the command of its own name, as in `from tilenas.export import export`.
_MODULES = ("data", "export", "leaderboard", "physics", "predict", "probe", "report", "sweep")

__all__ = sorted([*_MODULE_OF, *_MODULES])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"tilenas.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'tilenas' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)

"""The loaders of the built-in tasks, by task name."""

from typing import TYPE_CHECKING

from tilenas.datasets.metasurface.constants import FAMILIES
from tilenas.utils.recipes import Registry

if TYPE_CHECKING:
    from tilenas.core.task import Task

# A loader takes keywords named as in DataOptions. One that generates its designs takes `samples`.
TASKS: "Registry[Task]" = Registry(
    "task",
    {
        "m1": "tilenas.datasets.mechanical.m1:load_m1",
        "m2-i": "tilenas.datasets.mechanical.m2:load_m2_i",
        "m2-ii": "tilenas.datasets.mechanical.m2:load_m2_ii",
        **{f"sim-{family}": f"tilenas.datasets.simulated:load_sim_{family}" for family in FAMILIES},
        **{f"sutd-{family}": f"tilenas.datasets.metasurface.sutd:load_sutd_{family}" for family in FAMILIES},
        "mnist16": "tilenas.datasets.mnist:load_mnist16",
    },
)

import dataclasses
import os
import signal

import pytest
from paths import ROOT

from tilenas.core.budget import BUDGETS, StageLimits


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's data cache."""
    os.environ["TILENAS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def interruptible_children():
    """A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def reference():
    """Outside data to check against, which is not part of the project."""
    directory = ROOT.parent / "shared" / "reference"
    if not directory.is_dir():
        pytest.skip("the outside reference data is not beside this checkout")
    return directory


@pytest.fixture(scope="session")
def tiny_budget():
    """Just enough steps to pass through every stage."""
    return dataclasses.replace(
        BUDGETS["smoke"],
        samples=600,
        search=StageLimits(4, 1e12, 100),
        trial=StageLimits(3, 1e12, 100),
        training=StageLimits(30, 1e12, 100),
        baseline=StageLimits(30, 1e12, 100),
        trees=5,
        augmented_rows=1000,
        spaces={"darts": {"width": 4, "depth": 2}, "lattice": {"width": 6, "search_width": 4}},
    )
